"""Requests to one database, with retries and with failover between coordinators."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

import tenacity
from pydantic_core import from_json

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.hints import Hint
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.sources.arangodb import errors
from athena_analytics.sources.arangodb.errors import ArangoError
from athena_analytics.sources.arangodb.transport import Request, Transport

_FAIL_FAST_SECONDS = 5.0
_RESPONSE_GRACE_SECONDS = 15.0
_RETRY_BACKOFF = tenacity.wait_random_exponential(multiplier=0.02, max=2)
_EXTRA_ATTEMPTS = 2  # In addition to one attempt for each coordinator.
_FAILOVER_STATUSES = (0, 502, 503, 504)  # 0 stands for a request that got no response.
_UNAUTHORIZED_STATUS = 401


def build_api_path(*segments: str) -> str:
    """Return the path under /_api that consists of `segments`, each percent-encoded."""
    return "/_api/" + "/".join(quote(segment, safe="") for segment in segments)


class TrafficCounter:
    """Thread-safe counts of the documents that a client has read, received and written."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts = Counter[str]()

    def add_counts(self, **counts: int) -> None:
        """Add `counts`, whose keys are among `read`, `received` and `written`."""
        with self._lock:
            self._counts.update(counts)

    def pop_counts(self) -> dict[str, int]:
        """Return the counts under their field names in a run record, and reset them to zero."""
        with self._lock:
            counts = self._counts
            self._counts = Counter()
        return {f"documents_{kind}": counts[kind] for kind in ("read", "received", "written")}


class Client:
    """A thread-safe connection to one database. A failed request raises `ArangoError`.

    The client uses one coordinator until that fails, and then the next.

    Args:
        settings: The coordinators, the database, the credentials and the time limits.
        fail_fast: Whether to stop retrying within seconds, as an interactive caller needs. Every
            client does so until it has received its first response.
        for_lease: Whether to wait only a fifth of the lease's time to live for a response.

    Attributes:
        query_seconds: The server-side time limit of a query. The response timeout is always
            longer, so that a slow query is not mistaken for a dead coordinator.
        host_index: The index of the current coordinator in `settings.hosts`.
    """

    def __init__(
        self, settings: ArangoSettings, *, fail_fast: bool = False, for_lease: bool = False
    ) -> None:
        self.settings = settings
        self.traffic = TrafficCounter()
        self.host_index = 0
        self._fails_fast = fail_fast
        self._is_for_lease = for_lease
        self._has_received_response = False
        self._timeout_hints: tuple[Hint, ...]
        if for_lease:
            self.query_seconds = settings.lease_seconds / 10
            grace_seconds = self.query_seconds
            self._timeout_hints = (Hint("raise {}", "lease_seconds"),)
        elif fail_fast:
            self.query_seconds = _FAIL_FAST_SECONDS
            grace_seconds = _FAIL_FAST_SECONDS
            self._timeout_hints = ()
        else:
            self.query_seconds = settings.query_seconds
            grace_seconds = _RESPONSE_GRACE_SECONDS
            self._timeout_hints = (Hint("raise {}", "query_seconds"),)
        self._timeout_seconds = self.query_seconds + grace_seconds
        self._transports = [
            Transport(settings, host, self._timeout_hints) for host in settings.hosts
        ]

    def pin_coordinator(self) -> Client:
        """Return a new client that uses only this client's current coordinator."""
        host = self.settings.hosts[self.host_index]
        client = Client(self.settings.model_copy(update={"url": host}), fail_fast=self._fails_fast)
        client._has_received_response = self._has_received_response
        return client

    def send_with_retries(
        self, operation: str, method: str, path: str, body: Any = None, **options: Any
    ) -> Any:
        """Send an idempotent request with retries, and return its parsed JSON response.

        The arguments are those of `send_raw_request`.
        """
        return self.call_with_retries(
            lambda: self.send_without_retries(operation, method, path, body, **options)
        )

    def send_without_retries(
        self, operation: str, method: str, path: str, body: Any = None, **options: Any
    ) -> Any:
        """Send a request without retries, and return its parsed JSON response.

        The arguments are those of `send_raw_request`.
        """
        try:
            return from_json(self.send_raw_request(operation, method, path, body, **options))
        except ValueError:
            raise self.make_invalid_response_error() from None

    def release_resource(self, path: str, host_index: int | None = None) -> None:
        """Delete the resource at `path`, such as a cursor, and ignore a failure.

        Retries end within seconds, because the server also expires the resource by itself.
        `host_index` selects a coordinator other than the current one.
        """
        delete = partial(
            self.send_raw_request, "clean up", "delete", path, host_index=host_index, fail_fast=True
        )
        with suppress(ArangoError):
            self.call_with_retries(delete, fail_fast=True)

    def send_raw_request(
        self,
        operation: str,
        method: str,
        path: str,
        body: Any = None,
        *,
        params: dict[str, Any] | None = None,
        headers: dict[str, str] | None = None,
        host_index: int | None = None,
        fail_fast: bool = False,
        written_collection: str | None = None,
    ) -> bytes:
        """Send a request without retries, and return the unparsed body of its response.

        Args:
            operation: A verb phrase that describes the request in errors, such as "read Tools".
            method: The HTTP method.
            path: The path, relative to the database.
            body: The value to send as JSON, if any.
            params: The parameters of the query string.
            headers: Additional HTTP headers.
            host_index: The coordinator to use instead of the current one.
            fail_fast: Whether to wait at most `_FAIL_FAST_SECONDS` for the response.
            written_collection: The collection that the request modifies. The server reports
                missing write access with the same error as a temporary shortage of replicas, so
                after that error the user's access to this collection is checked.
        """
        if host_index is None:
            host_index = self.host_index
        timeout_seconds = self._timeout_seconds
        if fail_fast:
            timeout_seconds = min(timeout_seconds, _FAIL_FAST_SECONDS)
        request = Request(method, path, body, params, headers)
        try:
            status, content = self._transports[host_index].send_request(request, timeout_seconds)
            self._has_received_response = True
            if not 200 <= status < 300:
                raise self._make_response_error(operation, status, content)
        except ArangoError as error:
            if error.is_transient and error.status in _FAILOVER_STATUSES:
                self.host_index = (host_index + 1) % len(self._transports)
            if error.error_number == errors.READ_ONLY and written_collection:
                self.require_write_access(written_collection)
            raise
        return content

    def require_write_access(self, collection: str) -> None:
        """Raise `AnalyticsError` if the server reports that the user may only read `collection`."""
        user = self.settings.user
        path = build_api_path("user", user, "database", self.settings.database, collection)
        try:
            access_level = self.send_with_retries("read the user's access level", "get", path)[
                "result"
            ]
        except ArangoError as error:
            if error.is_transient:
                raise
            return  # The server does not disclose access levels.
        # "none" is not rejected: it is an unknown user's level on a server without authentication.
        if access_level == "ro":
            raise AnalyticsError(
                f"User {user!r} has read-only access to {collection}; grant Read/Write on it.",
                code=ErrorCode.PERMISSION_DENIED,
            )

    def call_with_retries[T](self, function: Callable[[], T], *, fail_fast: bool = False) -> T:
        """Return the result of `function`, retrying transient errors with exponential backoff.

        There is at least one attempt for each coordinator. Retries end after
        `settings.retry_seconds`, or with `fail_fast` after a few attempts or seconds.
        """

        def should_stop(state: tenacity.RetryCallState) -> bool:
            host_count = len(self._transports)
            if state.attempt_number < host_count:
                return False
            elapsed_seconds = state.seconds_since_start or 0
            has_used_attempts = state.attempt_number >= host_count + _EXTRA_ATTEMPTS
            if fail_fast or self._fails_fast or not self._has_received_response:
                return has_used_attempts or elapsed_seconds >= _FAIL_FAST_SECONDS
            return has_used_attempts and elapsed_seconds >= self.settings.retry_seconds

        retrier = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_retryable),
            wait=_RETRY_BACKOFF,
            stop=should_stop,
            reraise=True,
        )
        try:
            return retrier(function)
        except ArangoError as error:
            error.is_retry_exhausted = True
            raise

    def make_query_timeout_error(self, operation: str) -> ArangoError:
        """Return the exception for a query that the server killed after `query_seconds`.

        It is transient only for a query about the lease, which reads a single document.
        """
        return ArangoError(
            f"The ArangoDB query to {operation} exceeded its time limit of "
            f"{self.query_seconds:g} seconds",
            *self._timeout_hints,
            code=ErrorCode.TIMEOUT,
            error_number=errors.QUERY_KILLED,
            is_transient=self._is_for_lease,
        )

    def make_invalid_response_error(self) -> ArangoError:
        """Return the exception for a response that does not follow ArangoDB's protocol."""
        host = self.settings.hosts[self.host_index]
        return ArangoError(
            f"{host} sent an invalid response for an ArangoDB server; check ARANGODB_URL.",
            code=ErrorCode.CONNECTION_FAILED,
        )

    def _make_response_error(self, operation: str, status: int, content: bytes) -> ArangoError:
        """Return the exception for a response with the error `status` and the body `content`."""
        if status == _UNAUTHORIZED_STATUS:
            return self._make_authentication_error()
        try:
            body = dict(from_json(content))
        except ValueError, TypeError:
            body = {}
        if body.get("errorNum") == errors.DATABASE_NOT_FOUND:
            return ArangoError(
                f"Database {self.settings.database!r} does not exist; check ARANGODB_DATABASE.",
                code=ErrorCode.GRAPH_NOT_FOUND,
                error_number=errors.DATABASE_NOT_FOUND,
            )
        error = errors.make_arango_error(operation, body, status)
        if "errorNum" in body or error.is_transient:
            return error
        return self.make_invalid_response_error()

    def _make_authentication_error(self) -> ArangoError:
        settings = self.settings
        if settings.token is not None:
            message = (
                f"ArangoDB rejected the token of user {settings.user!r}; log in again, and check "
                f"that the user has access to database {settings.database!r}."
            )
        else:
            variable = "ARANGODB_PASSWORD_FILE" if settings.password_file else "ARANGODB_PASSWORD"
            message = (
                f"ArangoDB rejected the credentials of user {settings.user!r}; check ARANGODB_USER "
                f"and {variable}, and that the user has access to database {settings.database!r} "
                "(ARANGODB_DATABASE)."
            )
        return ArangoError(
            message, code=ErrorCode.AUTHENTICATION_FAILED, status=_UNAUTHORIZED_STATUS
        )


def _is_retryable(error: BaseException) -> bool:
    return isinstance(error, ArangoError) and error.is_transient and not error.is_retry_exhausted
