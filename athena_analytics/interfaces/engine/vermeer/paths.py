"""Resolving the files and graphs that a task names, within the allowed locations."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, NamedTuple

from athena_analytics.errors import ErrorCode, InputError, UsageError
from athena_analytics.interfaces.engine.vermeer.params import TaskParams
from athena_analytics.runtime.filesystems import Url, list_directory, parse_location
from athena_analytics.runtime.urls import is_url, make_hugegraph_url
from athena_analytics.settings.hugegraph import HugeGraphSettings
from athena_analytics.sources.files.streams import format_excerpt
from athena_analytics.sources.hugegraph.client import HugeGraphClient

type _ParameterPrefix = Literal["load", "output"]

_MAX_FILES = 10_000
_MAX_PATH_CHARACTERS = 1000
_MAX_RANGE_DIGITS = 18  # The length of a `range` must fit in an int64.
_RANGE_PATTERN = re.compile(r"(.*)\[ *([0-9]+) *, *([0-9]+) *\]", re.DOTALL)


class FilePattern(NamedTuple):
    """The file names made of `prefix` and each of `numbers`, zero-padded to `width` digits.

    With the default `numbers` and `width`, the only name is `prefix`.
    """

    prefix: str
    numbers: range = range(1)
    width: int = 0

    def generate_names(self) -> Iterator[str]:
        """Yield the file names in the order of `numbers`."""
        for number in self.numbers:
            yield f"{self.prefix}{number:0{self.width}}" if self.width else self.prefix


class LocalPathResolver:
    """Resolves file names inside `data_directory`. If that is None, it rejects every name."""

    def __init__(self, data_directory: Path | None) -> None:
        self._root = data_directory and data_directory.resolve()

    def resolve_path(self, name: str) -> Path:
        """Return the path of `name`, with `..` and symlinks resolved.

        Call it immediately before opening the file, because a symlink may have changed.

        Raises:
            UsageError: The path is not valid, or is outside the data directory.
        """
        if self._root is None:
            raise UsageError(
                "Local files are not supported until the operator sets --data-dir.",
                code=ErrorCode.PERMISSION_DENIED,
            )
        if "\0" in name or len(name) > _MAX_PATH_CHARACTERS:
            raise UsageError(
                f"The path {format_excerpt(name)!r} contains a NUL character, or is longer than "
                f"{_MAX_PATH_CHARACTERS:,} characters."
            )
        path = Path(os.path.realpath(self._root / name))
        # A symlink loop stops `realpath` early, and the unresolved remainder may contain a symlink.
        if self._root not in path.parents or Path(os.path.realpath(path)) != path:
            raise UsageError(
                f"{format_excerpt(name)!r} is outside the engine's --data-dir.",
                code=ErrorCode.PERMISSION_DENIED,
            )
        return path

    def parse_patterns(self, value: str, parameter: str) -> list[FilePattern]:
        """Parse the `value` of `parameter`: a path, or JSON such as `{"worker": "part_[0,29]"}`.

        The engine is the only worker, so the addresses are ignored and never contacted.
        """
        patterns = [_parse_file_pattern(path) for path in _parse_path_list(value, parameter)]
        file_counts = [len(pattern.numbers) for pattern in patterns]
        if not all(file_counts) or sum(file_counts) > _MAX_FILES:
            raise UsageError(
                f"{parameter}: each range must be ascending, and all ranges together may name at "
                f"most {_MAX_FILES:,} files."
            )
        for pattern in patterns:
            self.resolve_path(next(pattern.generate_names()))  # Reject a bad path early.
        return patterns

    def expand_patterns(self, patterns: list[FilePattern]) -> list[str]:
        """Return one name for each distinct file that `patterns` include."""
        name_by_path = {
            self.resolve_path(name): name
            for pattern in patterns
            for name in pattern.generate_names()
        }
        return list(name_by_path.values())


class RemotePathResolver:
    """Resolves the file names of an `hdfs` task. It validates a name before any network request.

    Args:
        allowed_urls: The directories whose files a task may access.
        name_node: The address or URL of the name node for names that are not URLs.
    """

    def __init__(self, allowed_urls: Sequence[Url], name_node: str) -> None:
        self._allowed_urls = allowed_urls
        self._root = name_node if is_url(name_node) else f"hdfs://{name_node}"
        # Responses echo a task's parameters, so credentials are rejected even in an unused URL.
        parse_location(self._root)

    def resolve_path(self, name: str) -> Url:
        """Return the URL of `name`, which is a URL or a path on the name node.

        Raises:
            UsageError: The URL is not valid, or is not below an allowed directory.
        """
        if len(name) > _MAX_PATH_CHARACTERS:
            raise UsageError(
                f"A path has {len(name):,} characters, and the limit is {_MAX_PATH_CHARACTERS:,}.",
                code=ErrorCode.LIMIT_EXCEEDED,
            )
        url = parse_location(name if is_url(name) else f"{self._root}/{name}")
        if not (isinstance(url, Url) and any(map(url.is_below, self._allowed_urls))):
            raise _make_location_error(url)
        return url

    def parse_patterns(self, value: str, parameter: str) -> list[FilePattern]:
        """Parse the path `value`. As in Vermeer, its file name may have wildcards but no range."""
        return [FilePattern(str(self.resolve_path(value)))]

    def expand_patterns(self, patterns: list[FilePattern]) -> list[str]:
        """Return the URLs of the files that match `patterns`.

        Wildcards skip Hadoop's marker and incomplete files, whose names start with `_` or `.`.
        """
        file_urls = []
        for pattern in patterns:
            url = self.resolve_path(pattern.prefix)
            names = [url.name]
            if "*" in url.name or "[" in url.name:
                names = [
                    name
                    for name in list_directory(url.parent)
                    if not name.startswith(("_", ".")) and fnmatchcase(name, url.name)
                ]
            if not 0 < len(names) <= _MAX_FILES:
                raise InputError(
                    f"{url} matches {len(names):,} files, but must match 1 to {_MAX_FILES:,}.",
                    code=ErrorCode.LIMIT_EXCEEDED if names else ErrorCode.FILE_NOT_FOUND,
                )
            file_urls += [str(url.parent / name) for name in names]
        return file_urls


class TaskLocations:
    """The locations that tasks may access: `data_directory`, and those that `urls` name."""

    def __init__(self, data_directory: Path | None, urls: Sequence[str]) -> None:
        self._local_resolver = LocalPathResolver(data_directory)
        self._allowed_urls = [url for url in map(parse_location, urls) if isinstance(url, Url)]

    def select_resolver(
        self, params: TaskParams, prefix: _ParameterPrefix
    ) -> LocalPathResolver | RemotePathResolver:
        """Return the path resolver for the storage type in the parameter `{prefix}.type`."""
        if params.get_value(f"{prefix}.type") != "hdfs":
            return self._local_resolver
        if not self._allowed_urls:
            raise UsageError(
                f"{prefix}.type hdfs is not supported until the operator sets ENGINE_LOCATIONS.",
                code=ErrorCode.PERMISSION_DENIED,
            )
        name_node = params.get_value(f"{prefix}.hdfs_namenode", str, "")
        return RemotePathResolver(self._allowed_urls, name_node)

    def create_hugegraph_client(
        self, params: TaskParams, prefix: _ParameterPrefix
    ) -> HugeGraphClient:
        """Return a client for the graph in the parameter `{prefix}.hugegraph_name`.

        Credentials in `params` replace the operator's.

        Raises:
            UsageError: The graph is not among the allowed URLs.
        """
        qualified_name = params.require_string(f"{prefix}.hugegraph_name")
        # Vermeer's format is SPACE/NAME/g, where `g` is the name of the vertex store.
        graph_space, _, graph_name = re.sub(r"(/.+)/g$", r"\1", qualified_name).partition("/")
        url = make_hugegraph_url(graph_space, graph_name)
        if url not in self._allowed_urls:
            raise _make_location_error(url)
        user = params.get_value(f"{prefix}.hugegraph_username")
        password = params.get_value(f"{prefix}.hugegraph_password")
        credentials = {"user": user, "password": password or ""} if user or password else {}
        return HugeGraphClient(HugeGraphSettings.from_environment(**credentials), url)


def _make_location_error(location: Path | Url) -> UsageError:
    return UsageError(
        f"{format_excerpt(location)!r} is outside the engine's ENGINE_LOCATIONS.",
        code=ErrorCode.PERMISSION_DENIED,
    )


def _parse_file_pattern(path: str) -> FilePattern:
    """Parse a `path` that may end in an inclusive range, `[FIRST,LAST]`.

    The range is empty if it is descending, or if its bounds have too many digits.
    """
    match = _RANGE_PATTERN.fullmatch(path)
    if match is None:
        return FilePattern(path)
    prefix, first, last = match.groups()
    if max(len(first), len(last)) > _MAX_RANGE_DIGITS:
        return FilePattern(prefix, range(0), len(last))
    return FilePattern(prefix, range(int(first), int(last) + 1), len(last))


def _parse_path_list(value: str, parameter: str) -> list[str]:
    """Return the paths in `value`: one path, or a JSON object from worker addresses to paths."""
    if not value.lstrip().startswith("{"):
        return [value]
    try:
        # Parsed as pairs, so that both paths of a duplicate address are kept.
        paths = [path for _, path in json.loads(value, object_pairs_hook=tuple)]
        # `encode` raises ValueError for an unpaired surrogate.
        if paths and all(isinstance(path, str) and path.encode() for path in paths):
            return paths
    except ValueError, RecursionError:
        pass
    raise UsageError(f'{parameter} must be JSON such as {{"127.0.0.1": "edges_[0,9]"}}.')
