"""The HDFS client, which needs neither Java nor Hadoop, and the classification of its errors."""

import os
import re
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

import pyarrow as pa
from pyarrow.fs import FileInfo, FileSelector, FileType
lazy import hdfs_native
lazy from hdfs_native import error as hdfs_errors

from athena_analytics.errors import ErrorCode
from athena_analytics.runtime.filesystems.failures import ClassifiedError, Failure
from athena_analytics.runtime.urls import Url

_NANOSECONDS_PER_MILLISECOND = 10**6

_ACCESS_DENIED = Failure(
    ErrorCode.PERMISSION_DENIED,
    "access is denied; check HADOOP_USER_NAME or the Kerberos ticket, and their permissions",
)
_CONNECTION_FAILED = Failure(
    ErrorCode.CONNECTION_FAILED,
    "the connection to the server failed or was interrupted; check the cluster and retry",
)
_UNKNOWN_NAME_NODE = Failure(
    ErrorCode.INVALID_SETTING,
    "no name node is configured for it; add the port to the URL, or set HADOOP_CONF_DIR",
)
_CLIENT_NOT_INSTALLED = Failure(
    ErrorCode.MISSING_DEPENDENCY, "HDFS needs the extra `hdfs` of athena-analytics"
)


def get_client(url: Url) -> tuple[Any, str]:
    """Return the file system of `url`, and the path of `url` in it."""
    environment = frozenset(item for item in os.environ.items() if item[0].startswith("HADOOP_"))
    return _create_client(url.authority, environment, os.getpid()), f"/{url.key}"


def get_error_types() -> tuple[type[Exception], ...]:
    """Return the exception classes that the client raises in addition to OSError."""
    return (hdfs_errors.HdfsError,) if find_spec("hdfs_native") else ()


def classify_error(url: Url, error: Exception) -> Failure | None:
    """Return the cause of `error`, or None for an OSError that is not specific to HDFS.

    `error` is an OSError, or an instance of a class from `get_error_types`.
    """
    message = str(error).partition("\n")[0]  # The other lines are the server's stack trace.
    match error:
        case OSError() if "(os error" in message:
            return _CONNECTION_FAILED
        # An AccessControlException has no errno, unlike a PermissionError on a local file.
        case PermissionError() if not error.errno:
            return _ACCESS_DENIED
        case OSError():
            return None
        case hdfs_errors.SASLError() | hdfs_errors.GSSAPIError() | hdfs_errors.NoSASLMechanism():
            return _ACCESS_DENIED
        case hdfs_errors.RPCError() | hdfs_errors.FatalRPCError():
            server_message = re.sub(r"^(fatal )?RPC error: \S+ ", "", message).rstrip(".")
            return Failure(ErrorCode.SERVER_ERROR, f"the server responded: {server_message}")
        case hdfs_errors.InvalidArgument():
            return _UNKNOWN_NAME_NODE
        case hdfs_errors.DataTransferError() | hdfs_errors.BlocksNotFound():
            return _CONNECTION_FAILED
        case _:
            return Failure(ErrorCode.IO_ERROR, f"the client failed with {type(error).__name__}")


@lru_cache(maxsize=16)
def _create_client(name_node: str, _environment: object, _process_id: int) -> _HdfsFileSystem:
    """Return a client for `name_node`. The other parameters are only part of the cache key."""
    return _HdfsFileSystem(name_node)


class _HdfsFileSystem:
    """Implements the methods of `pyarrow.fs.FileSystem` that this package uses."""

    def __init__(self, name_node: str) -> None:
        if not find_spec("hdfs_native"):
            raise ClassifiedError(_CLIENT_NOT_INSTALLED)
        # By default the client waits minutes for a failover, which only a name service supports.
        has_port = ":" in name_node
        config = {"dfs.client.failover.max.attempts": "3"} if has_port else {}
        self._client = hdfs_native.Client(f"hdfs://{name_node}" if name_node else None, config)
        # The replication factor and the block size are the cluster's defaults.
        self._write_options = hdfs_native.WriteOptions(overwrite=True, create_parent=True)

    def get_file_info(self, path: str | FileSelector) -> Any:
        if isinstance(path, FileSelector):
            return [FileInfo(status.path) for status in self._client.list_status(path.base_dir)]
        try:
            status = self._client.get_file_info(path)
        except FileNotFoundError:
            return FileInfo(path, FileType.NotFound)
        file_type = FileType.Directory if status.isdir else FileType.File
        mtime_ns = status.modification_time * _NANOSECONDS_PER_MILLISECOND
        return FileInfo(path, file_type, mtime_ns=mtime_ns)

    def open_input_file(self, path: str) -> pa.NativeFile:
        return pa.PythonFile(self._client.read(path), "r")

    def open_output_stream(self, path: str, compression: None) -> Any:
        return self._client.create(path, self._write_options)

    def move(self, source: str, destination: str) -> None:
        self._client.rename(source, destination, overwrite=True)

    def create_dir(self, path: str) -> None:
        self._client.mkdirs(path, create_parent=True)

    def delete_file(self, path: str) -> None:
        self._client.delete(path)

    def delete_dir(self, path: str) -> None:
        self._client.delete(path, recursive=True)
