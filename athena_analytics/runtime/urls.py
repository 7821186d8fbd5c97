"""Parse the URLs that a setting accepts instead of a path. `filesystems` opens them."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Self

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from athena_analytics.errors import UsageError

_URL_PATTERN = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.-]+)://([^/]*)(.*)", re.DOTALL)
# `Path` collapses the two slashes after a URL's scheme into one.
_COLLAPSED_URL_PATTERN = re.compile(r"(s3[an]?|hdfs|hugegraph|https?|gs|abfss?):/", re.IGNORECASE)
_AUTHORITY_PATTERNS = {
    "s3": re.compile(r"[\w.-]+", re.ASCII),
    "hdfs": re.compile(r"([\w.-]+(:[0-9]{1,5})?)?", re.ASCII),
}
FILE_SYSTEM_SCHEMES = frozenset(_AUTHORITY_PATTERNS)
_HUGEGRAPH_PATTERN = re.compile(r"(\w+)(?:/(\w+))?/?", re.ASCII)


@dataclass(frozen=True)
class Url:
    """An `s3://`, `hdfs://` or `hugegraph://` URL, with the parts of `Path`'s API that do no I/O.

    Attributes:
        scheme: The scheme, in lower case.
        authority: The S3 bucket, the HDFS name node, or the HugeGraph graph space.
        key: The path without leading and trailing slashes, or the name of the HugeGraph graph.
            It is not percent-decoded: `%20` is not a space.
    """

    scheme: str
    authority: str
    key: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}/{self.key}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}".strip("/"))

    @property
    def parent(self) -> Self:
        """The URL without the last segment of `key`."""
        return replace(self, key=self.key.rpartition("/")[0])

    @property
    def name(self) -> str:
        """The last segment of `key`."""
        return self.key.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        """The last file extension of `name`, with its dot."""
        return PurePosixPath(self.key).suffix

    @property
    def suffixes(self) -> list[str]:
        """All file extensions of `name`, with their dots."""
        return PurePosixPath(self.key).suffixes

    def absolute(self) -> Self:
        """Return this URL, which is always absolute. This mirrors `Path.absolute`."""
        return self

    def is_below(self, directory: Url) -> bool:
        """Return whether this URL is inside `directory`, at any depth."""
        is_same_store = (self.scheme, self.authority) == (directory.scheme, directory.authority)
        return is_same_store and PurePosixPath(directory.key) in PurePosixPath(self.key).parents


Location = Path | Url


def is_url(value: object) -> bool:
    """Return whether `value`, a string or a `Path` made from one, is a URL of any scheme."""
    text = str(value)
    return bool(_URL_PATTERN.match(text) or _COLLAPSED_URL_PATTERN.match(text))


def parse_location(value: str | os.PathLike[str] | Url) -> Location:
    """Parse `value` as a `Url` if it has a scheme, and otherwise as a `Path`.

    Raises:
        UsageError: The URL is invalid. The message never quotes it, as it may contain a secret.
    """
    if isinstance(value, Url):
        return value
    text = os.fspath(value)
    if not is_url(text):
        return Path(text)
    url_match = _URL_PATTERN.fullmatch(text)
    if not url_match:
        raise UsageError("A URL needs two slashes after its scheme, and a Python Path drops one.")
    scheme, authority, path = url_match.groups()
    scheme = scheme.lower()
    if scheme == "hugegraph":
        graph_match = _HUGEGRAPH_PATTERN.fullmatch(authority + path)
        if not graph_match:
            raise UsageError(
                "A HugeGraph URL must have the form hugegraph://NAME; "
                "set the server's address in HUGEGRAPH_URL."
            )
        return make_hugegraph_url(graph_match[1], graph_match[2])
    if scheme not in _AUTHORITY_PATTERNS:
        raise UsageError(f"{scheme}:// is not supported; use a path, or an s3:// or hdfs:// URL.")
    # A password may contain a slash, which moves the `@` from the authority into the path.
    has_login = "@" in authority or (":" in authority and "@" in path)
    if has_login or "?" in text:
        raise UsageError(
            "A URL must not contain a login or a query; set the AWS_* or Hadoop variables instead."
        )
    if not _AUTHORITY_PATTERNS[scheme].fullmatch(authority):
        raise UsageError("A URL must have the form s3://bucket/path or hdfs://host:port/path.")
    segments = [segment for segment in path.split("/") if segment]
    if "." in segments or ".." in segments or not path.isprintable():
        raise UsageError("A URL's path must not contain `.`, `..` or a control character.")
    return Url(scheme, authority, "/".join(segments))


def make_hugegraph_url(space_or_name: str, name: str | None) -> Url:
    """Return the URL of the HugeGraph graph `name` in the graph space `space_or_name`.

    Without `name`, `space_or_name` names a graph in the space `DEFAULT`.
    """
    if name:
        return Url("hugegraph", space_or_name, name)
    return Url("hugegraph", "DEFAULT", space_or_name)


def _validate_location(value: Any) -> Location:
    if not isinstance(value, str | os.PathLike | Url):
        raise ValueError("it must be a path or a URL")
    return parse_location(value)


# The pydantic type of a setting that holds a location. It is serialised as a JSON string.
LocationSetting = Annotated[
    Location,
    PlainValidator(_validate_location),
    PlainSerializer(lambda location: str(location), when_used="json"),
    WithJsonSchema({"type": "string"}),
]
