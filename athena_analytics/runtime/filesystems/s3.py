"""The S3 client, and the classification of its errors.

Each process reads credentials from its own environment. Messages never quote the body of the
server's response, which may contain the access key.
"""

import os
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

lazy from pyarrow.fs import S3FileSystem

from athena_analytics.errors import ErrorCode
from athena_analytics.runtime.filesystems.failures import FILE_NOT_FOUND, ClassifiedError, Failure
from athena_analytics.runtime.urls import Url

_CONNECT_TIMEOUT_SECONDS = 10
_READ_TIMEOUT_SECONDS = 60

CONNECTION_FAILED = Failure(
    ErrorCode.CONNECTION_FAILED,
    "the connection to the server failed or was interrupted; check the endpoint and retry",
)
_ACCESS_DENIED = Failure(
    ErrorCode.PERMISSION_DENIED,
    "access is denied; check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and their permissions",
)
_BUCKET_NOT_FOUND = Failure(ErrorCode.FILE_NOT_FOUND, "its bucket does not exist")
_WRONG_REGION = Failure(
    ErrorCode.INVALID_SETTING, "its bucket is in another region; set AWS_REGION"
)
_INVALID_ENDPOINT = Failure(
    ErrorCode.INVALID_SETTING,
    "AWS_ENDPOINT_URL must have the form https://host:port, without a login",
)
# Arrow raises a plain OSError for every server error, so only the message distinguishes them.
_FAILURES_BY_PATTERN = {
    "ACCESS_DENIED|SIGNATURE_DOES_NOT_MATCH|INVALID_ACCESS_KEY_ID|Token|HTTP status 40[13]": (
        _ACCESS_DENIED
    ),
    "NO_SUCH_BUCKET": _BUCKET_NOT_FOUND,
    "NO_SUCH_KEY|RESOURCE_NOT_FOUND": FILE_NOT_FOUND,
    "NETWORK_CONNECTION|REQUEST_TIMEOUT": CONNECTION_FAILED,
    "HTTP status 301|Redirect|AuthorizationHeaderMalformed": _WRONG_REGION,
}


def get_client(url: Url) -> tuple[Any, str]:
    """Return the `pyarrow.fs` file system of `url`, and the path of `url` in it."""
    environment = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _create_client(environment, os.getpid()), f"{url.authority}/{url.key}".rstrip("/")


def classify_error(url: Url, error: Exception) -> Failure | None:
    """Return the cause of `error`, which I/O at `url` raised, or None if it is no S3 error."""
    if (isinstance(error, FileNotFoundError) or not url.key) and _is_bucket_missing(url):
        return _BUCKET_NOT_FOUND
    error_match = re.search(r"AWS Error (.*?) during", str(error))
    if not error_match:
        return None
    aws_error = error_match[1]
    for pattern, failure in _FAILURES_BY_PATTERN.items():
        if re.search(pattern, aws_error):
            return failure
    return Failure(ErrorCode.SERVER_ERROR, f"the server responded with {aws_error}")


def _is_bucket_missing(url: Url) -> bool:
    with suppress(OSError):
        client, _ = get_client(url)
        return bool(client.get_file_info(url.authority).type.name == "NotFound")
    return False


@lru_cache(maxsize=1)
def _create_client(environment: frozenset[tuple[str, str]], _process_id: int) -> Any:
    """Return a client for the `AWS_*` variables in `environment`, cached per process."""
    variables = dict(environment)
    endpoint = variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL")
    if endpoint and not re.fullmatch(r"https?://[^\s@?]+", endpoint):
        raise ClassifiedError(_INVALID_ENDPOINT)
    return S3FileSystem(
        endpoint_override=endpoint.rstrip("/") if endpoint else None,
        region=variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION") or None,
        tls_ca_file_path=variables.get("AWS_CA_BUNDLE") or None,
        connect_timeout=_CONNECT_TIMEOUT_SECONDS,
        request_timeout=_READ_TIMEOUT_SECONDS,
    )
