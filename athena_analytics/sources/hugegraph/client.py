"""HTTP requests to one graph of a HugeGraph server. A failed request raises `InputError`."""

import re
from collections.abc import Iterator
from functools import cached_property
from http import HTTPStatus
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth
from urllib3 import Retry

from athena_analytics.errors import ErrorCode, InputError, UsageError
from athena_analytics.runtime.urls import Url
from athena_analytics.settings.hugegraph import HugeGraphSettings

# A vertex, an edge or a schema entry, as the server sends it.
type Element = dict[str, Any]

_DEFAULT_PAGE_ROWS = 5000
_CONNECT_TIMEOUT_SECONDS = 10
_READ_TIMEOUT_SECONDS = 120
_MAX_SERVER_MESSAGE_LENGTH = 200
# A busy server responds with 503. Every request of this client is idempotent.
_RETRY_POLICY = Retry(
    total=4,
    allowed_methods=None,
    status_forcelist=[HTTPStatus.SERVICE_UNAVAILABLE],
    backoff_factor=0.5,
    raise_on_status=False,
)
_ACCESS_ERROR_CODES: dict[int, ErrorCode] = {
    HTTPStatus.UNAUTHORIZED: ErrorCode.AUTHENTICATION_FAILED,
    HTTPStatus.FORBIDDEN: ErrorCode.PERMISSION_DENIED,
}


class HugeGraphClient:
    """A client for `graph`, which is `hugegraph://NAME` or `hugegraph://SPACE/NAME`."""

    def __init__(self, settings: HugeGraphSettings, graph: Url) -> None:
        self.graph = graph
        self._server_url = settings.url.rstrip("/")
        self._session = requests.Session()
        self._session.mount(self._server_url, HTTPAdapter(max_retries=_RETRY_POLICY))
        password = settings.password.get_secret_value()
        self._session.auth = HTTPBasicAuth(settings.user.encode(), password.encode())

    @cached_property
    def schema(self) -> dict[str, list[Element]]:
        """The graph's `propertykeys`, `vertexlabels` and `edgelabels`."""
        return dict(self.send_request("GET", "schema"))

    def list_property_names(self, element_type: str) -> list[str]:
        """Return the property names of all labels of `element_type`: "vertex" or "edge"."""
        labels = self.schema[f"{element_type}labels"]
        return [name for label in labels for name in label["properties"]]

    def iter_pages(
        self, resource: str, page_rows: int = _DEFAULT_PAGE_ROWS
    ) -> Iterator[list[Element]]:
        """Yield all of `resource`, which is "vertices" or "edges", in pages of `page_rows`.

        The pages are not a consistent snapshot.
        """
        page_token = ""
        while page_token is not None:
            parameters = {"page": page_token, "limit": page_rows}
            response = self.send_request("GET", f"graph/{resource}", params=parameters)
            page_token = response["page"]
            yield response[resource]

    def send_request(self, method: str, route: str, **request_options: Any) -> Any:
        """Send a request to `route`, relative to the graph's URL, and return its JSON response."""
        return self._request_json(method, f"{self._graph_url}/{route}", **request_options)

    @cached_property
    def _graph_url(self) -> str:
        """The graph's HTTP URL. The first access verifies that the server has the graph."""
        if not re.fullmatch(r"https?://[^\s@?#]+", self._server_url):
            raise UsageError(
                "Set HUGEGRAPH_URL to the server's URL, as http://HOST:PORT without credentials.",
                code=ErrorCode.INVALID_SETTING,
            )
        # Servers before 1.7 have no graph spaces. Later ones keep the old paths for the default.
        space = self.graph.authority
        space_path = "" if space == "DEFAULT" else f"/graphspaces/{space}"
        graphs_url = f"{self._server_url}{space_path}/graphs"
        # A request for a missing graph may only yield an internal server error, so list them.
        if self.graph.key not in self._request_json("GET", graphs_url)["graphs"]:
            reason = "the graph does not exist, or the user is not permitted to list it"
            raise self._make_error(reason, ErrorCode.GRAPH_NOT_FOUND)
        return f"{graphs_url}/{self.graph.key}"

    def _request_json(self, method: str, url: str, **request_options: Any) -> Any:
        """Send a request to `url` without following redirects, and return its JSON response."""
        timeout = (_CONNECT_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS)
        try:
            response = self._session.request(
                method, url, timeout=timeout, allow_redirects=False, **request_options
            )
            if code := _ACCESS_ERROR_CODES.get(response.status_code):
                reason = "access is denied; check the user, the password and the permissions"
                raise self._make_error(reason, code)
            body = response.json()
        except requests.JSONDecodeError:
            reason = "the response is truncated or not JSON; check HUGEGRAPH_URL"
            raise self._make_error(reason, ErrorCode.SERVER_ERROR) from None
        except OSError:
            reason = "the connection failed or was closed; check HUGEGRAPH_URL"
            raise self._make_error(reason, ErrorCode.CONNECTION_FAILED) from None
        if response.status_code >= HTTPStatus.MULTIPLE_CHOICES:
            details = body.get("message") if isinstance(body, dict) else None
            message = " ".join(str(details or "").split())[:_MAX_SERVER_MESSAGE_LENGTH]
            reason = f"the server responded with HTTP {response.status_code} {message}"
            raise self._make_error(reason.rstrip(" ."), ErrorCode.SERVER_ERROR)
        return body

    def _make_error(self, reason: str, code: ErrorCode) -> InputError:
        return InputError(f"Cannot access {self.graph}: {reason}.", code=code)
