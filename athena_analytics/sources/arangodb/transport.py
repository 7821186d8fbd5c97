"""HTTP requests to one ArangoDB server, without retries."""

import base64
import ssl
import sys
from typing import Any, NamedTuple
from urllib.parse import quote

import requests
from pydantic_core import to_json
from requests.adapters import HTTPAdapter

from athena_analytics.errors import ErrorCode
from athena_analytics.hints import Hint
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.sources.arangodb.errors import ArangoError

_CONNECT_TIMEOUT_SECONDS = 5.0
_CHUNK_BYTES = 1 << 20
_MAX_POOLED_CONNECTIONS = 32


class Request(NamedTuple):
    """An HTTP request. `path` is relative to the database, and `body` is sent as JSON."""

    method: str
    path: str
    body: Any = None
    params: dict[str, Any] | None = None
    headers: dict[str, str] | None = None


class Transport:
    """A connection pool to `host`. `timeout_hints` are added to the error for a timeout."""

    def __init__(
        self, settings: ArangoSettings, host: str, timeout_hints: tuple[Hint, ...]
    ) -> None:
        self.host = host
        self._settings = settings
        self._timeout_hints = timeout_hints
        self._database_url = f"{host}/_db/{quote(settings.database, safe='')}"
        self._session = requests.Session()
        self._session.mount(host, HTTPAdapter(pool_maxsize=_MAX_POOLED_CONNECTIONS))
        # Otherwise REQUESTS_CA_BUNDLE overrides `ca_file`, and a proxy receives the password.
        self._session.trust_env = False
        self._session.verify = str(settings.ca_file) if settings.ca_file else True

    def send_request(self, request: Request, timeout_seconds: float) -> tuple[int, bytes]:
        """Send `request` exactly once, and return the status and the body of the response.

        Raises:
            ArangoError: The connection failed, or no data arrived for `timeout_seconds`.
        """
        headers = {"authorization": self._get_authorization(), "content-type": "application/json"}
        outer_exception = sys.exception()
        try:
            with self._session.request(
                request.method,
                self._database_url + request.path,
                params=request.params,
                data=None if request.body is None else to_json(request.body, inf_nan_mode="null"),
                headers=headers | (request.headers or {}),
                timeout=(min(_CONNECT_TIMEOUT_SECONDS, timeout_seconds), timeout_seconds),
                allow_redirects=False,
                stream=True,
            ) as response:
                return response.status_code, b"".join(response.iter_content(_CHUNK_BYTES))
        except requests.ReadTimeout:
            raise ArangoError(
                f"The request to ArangoDB at {self.host} timed out after "
                f"{timeout_seconds:g} seconds",
                *self._timeout_hints,
                code=ErrorCode.TIMEOUT,
                is_transient=True,
            ) from None
        except requests.RequestException as error:
            raise self._make_connection_error(error, outer_exception) from None

    def _get_authorization(self) -> str:
        """Return the value of the Authorization header. A token takes precedence."""
        settings = self._settings
        if settings.token is not None:
            return f"bearer {settings.token.get_secret_value()}"
        credentials = settings.user.encode() + b":" + settings.read_password()
        return f"Basic {base64.b64encode(credentials).decode()}"

    def _make_connection_error(
        self, error: BaseException, outer_exception: BaseException | None
    ) -> ArangoError:
        """Return the exception for the root cause of `error`. A TLS failure is not transient.

        `outer_exception` is what the caller was handling during the request, and is not a cause.
        """
        while (cause := error.__cause__ or error.__context__) and cause is not outer_exception:
            error = cause
        if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
            tls_reason = getattr(error, "verify_message", None) or error.reason
            return ArangoError(
                f"The TLS connection to {self.host} failed ({tls_reason}); check that the server "
                "uses TLS, and set ARANGODB_CA_FILE to its CA certificate.",
                code=ErrorCode.CONNECTION_FAILED,
            )
        reason = getattr(error, "strerror", None) or "the connection was closed or timed out"
        return ArangoError(
            f"The connection to ArangoDB at {self.host} failed ({reason}); "
            "check ARANGODB_URL, and that the server is running.",
            code=ErrorCode.CONNECTION_FAILED,
            is_transient=True,
        )
