"""The HDFS client's exceptions become LocationErrors, and other exceptions propagate."""

import errno

import pytest

from athena_analytics.errors import ErrorCode
from athena_analytics.runtime import filesystems
from athena_analytics.runtime.filesystems import LocationError, parse_location
from tests.support.servers.hdfs import HdfsDirectory, run_hdfs_cluster

pytestmark = pytest.mark.hdfs

URL = parse_location("hdfs://127.0.0.1:1/edges.csv")
RPC_MESSAGE = "fatal RPC error: a.b.Error Too old.\n\tat a.b"


@pytest.fixture(autouse=True)
def client_errors():
    return pytest.importorskip("hdfs_native.error")


@pytest.mark.parametrize(
    ("class_name", "message", "expected_code", "expected_pattern"),
    [
        ("SASLError", "", ErrorCode.PERMISSION_DENIED, "HADOOP_USER_NAME"),
        ("GSSAPIError", "", ErrorCode.PERMISSION_DENIED, "HADOOP_USER_NAME"),
        ("NoSASLMechanism", "", ErrorCode.PERMISSION_DENIED, "HADOOP_USER_NAME"),
        ("FatalRPCError", RPC_MESSAGE, ErrorCode.SERVER_ERROR, r": Too old\.$"),
        ("BlocksNotFound", "", ErrorCode.CONNECTION_FAILED, "edges.csv"),
        ("ChecksumError", "", ErrorCode.IO_ERROR, "ChecksumError"),
    ],
)
def test_client_exception_becomes_location_error(
    client_errors, class_name, message, expected_code, expected_pattern
):
    with (
        pytest.raises(LocationError, match=expected_pattern) as raised,
        filesystems.translate_io_errors(URL),
    ):
        raise getattr(client_errors, class_name)(message)
    assert raised.value.code == expected_code


def test_local_permission_error_is_not_attributed_to_hdfs():
    with pytest.raises(LocationError) as raised, filesystems.translate_io_errors(URL):
        raise PermissionError(errno.EACCES, "Permission denied")
    assert raised.value.code == ErrorCode.PERMISSION_DENIED
    assert "HADOOP_USER_NAME" not in str(raised.value)


def test_unrelated_exception_propagates():
    with pytest.raises(RuntimeError, match="unrelated"), filesystems.translate_io_errors(URL):
        raise RuntimeError("unrelated")


@pytest.mark.usefixtures("hdfs")
def test_data_node_failure_after_open_is_connection_error(tmp_path):
    with run_hdfs_cluster(tmp_path) as (process, address):
        url = parse_location(HdfsDirectory(address).put_object("edges.csv", b"a,b\n"))
        with filesystems.open_input(url) as file:
            process.kill()
            process.wait()
            with pytest.raises(LocationError) as raised:
                file.read()
    assert raised.value.code == ErrorCode.CONNECTION_FAILED
