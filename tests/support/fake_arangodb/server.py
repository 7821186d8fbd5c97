"""The HTTP layer of the fake server: authentication, routing and fault injection."""

import base64
import contextlib
import re
import secrets
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import jwt

from tests.support.fake_arangodb import catalog, cursors, documents, faults
from tests.support.fake_arangodb.database import Database, User
from tests.support.fake_arangodb.errors import ServerError
from tests.support.fake_arangodb.pregel import Pregel
from tests.support.fake_arangodb.values import dump_json, parse_json

FULL_VERSIONS = {"3.10": "3.10.14", "3.11": "3.11.14", "3.12": "3.12.10"}
ROOT_PASSWORD = "fake-sésame"
TOKEN_TTL_SECONDS = 3600

_SHUTDOWN_POLL_SECONDS = 0.01
# The responses of these endpoints have no `error` and `code` fields.
_UNWRAPPED_PATH_PATTERN = re.compile("/_api/(document|version|control_pregel)")


class Request:
    """A received request. `path` omits `/_db/<name>`, and `body` is the parsed `content`."""

    def __init__(self, method, target, headers, content):
        url = urlsplit(target)
        database_name, self.path = re.fullmatch(r"(?:/_db/([^/]+))?(.*)", url.path).groups()
        self.database_name = database_name and unquote(database_name)
        self.method = method
        self.params = dict(parse_qsl(url.query))
        self.headers = {name.lower(): value for name, value in headers.items()}
        self.user = None  # Set by authentication.
        self.is_response_truncated = False
        self.is_malformed = False
        try:
            self.body = parse_json(content) if content else None
        except ValueError:
            self.body = None
            self.is_malformed = True

    def get_flag(self, name, default=False):
        """Return the query parameter `name` as a boolean, or `default` if it is absent."""
        return self.params[name].lower() in ("1", "true") if name in self.params else default

    def get_injected_error_number(self, document):
        """Return None. A fault replaces this method to make the write of `document` fail."""


@dataclass
class FaultInjection:
    """A scheduled `fault`. `affected_count` is the number of requests that it has affected."""

    fault: Callable
    predicate: Callable
    remaining_skips: int
    max_count: float
    affected_count: int = 0


class FakeArangoDB:
    """A fake ArangoDB server on loopback, which serves for the duration of a `with` block.

    Args:
        version: A key of `FULL_VERSIONS`.
        is_cluster: Whether to behave as a coordinator of a cluster.
        database: The name of the only database.
        port: The port to listen on, or 0 for a free one.
        ssl_context: Enables HTTPS.

    Attributes:
        users: The accounts, by name.
        requests: Every request received so far.
        clock_offset: Seconds added to the server's clock, to expire cursors, tokens and leases.
        peers: The other coordinators, to which requests for their cursors are forwarded.
        on_document_written: Called after each write, while its transaction holds the lock.
    """

    def __init__(
        self, version="3.12", *, is_cluster=False, database="athena_ltm", port=0, ssl_context=None
    ):
        self.version = FULL_VERSIONS[version]
        self.minor_version = tuple(map(int, version.split(".")))
        self.is_cluster = is_cluster
        self.database = Database(database, is_sharded=is_cluster)
        self.users = {"root": User(ROOT_PASSWORD)}
        self.on_document_written = lambda: time.sleep(0)  # Yields to other threads.
        self.cursors = {}
        self.requests = []
        self.pregel = Pregel(self)
        self.peers = []
        self.stopped = threading.Event()
        self.clock_offset = 0
        self.fail_on_warning = False
        self._token_secret = jwt.Key.from_secret(secrets.token_bytes(32), "HS256")
        self._injections = []
        self._lock = threading.Lock()
        self._routes = _build_routes(self.pregel)
        self._http = _HttpServer(port, self)
        if ssl_context:
            self._http.socket = ssl_context.wrap_socket(self._http.socket, server_side=True)
        scheme = "https" if ssl_context else "http"
        self.url = f"{scheme}://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        serve = self._http.serve_forever
        threading.Thread(target=serve, args=(_SHUTDOWN_POLL_SECONDS,), daemon=True).start()
        return self

    def __exit__(self, *exception_info):
        self.stop_serving()

    @property
    def env(self):
        """The environment variables that connect the job to this server as root."""
        return {
            "ARANGODB_URL": self.url,
            "ARANGODB_PASSWORD": self.users["root"].password,
            "ARANGODB_DATABASE": self.database.name,
        }

    def stop_serving(self):
        """Stop listening, and close all open connections."""
        self._http.shutdown()
        self._http.server_close()
        for connection in list(self._http.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.stopped.set()

    def get_time(self):
        """Return the server's time, in seconds since the epoch."""
        return time.time() + self.clock_offset

    def inject_fault(self, fault, predicate=faults.match_any_request, *, skip=0, times=1):
        """Apply `fault` to `times` requests that match `predicate`, after skipping `skip` of them.

        Returns:
            The `FaultInjection`, which counts the affected requests.
        """
        injection = FaultInjection(fault, predicate, skip, times)
        self._injections.append(injection)
        return injection

    def clear_faults(self):
        """Remove all injected faults."""
        self._injections.clear()

    def handle_request(self, request):
        """Record `request`, and return its response, which an injected fault may replace."""
        with self._lock:
            self.requests.append(request)
            fault = self._select_fault(request)
        return fault(self, request) if fault else self.execute_request(request)

    def execute_request(self, request):
        """Execute `request` without any fault, and return the status and body of its response."""
        try:
            if (request.method, request.path) == ("POST", "/_open/auth"):
                return 200, {"jwt": self._issue_token(request.body or {})}
            request.user = self._authenticate_user(request)
            if request.database_name not in (None, self.database.name):
                if request.user is not self.users.get("root"):
                    raise ServerError(401, 11, "not authorized to execute this request")
                raise ServerError(404, 1228, "database not found")
            if request.is_malformed:
                raise ServerError(400, 600, "VPackError error")
            return self._route_request(request)
        except ServerError as error:
            return error.status, error.body

    def _route_request(self, request):
        for methods, pattern, handler in self._routes:
            if request.method in methods and (match := re.fullmatch(pattern, request.path)):
                segments = [unquote(segment) for segment in match.groups() if segment is not None]
                status, body = handler(self, request, *segments)
                if _UNWRAPPED_PATH_PATTERN.match(request.path):
                    return status, body
                return status, {**body, "error": False, "code": status}
        if request.path.startswith("/_api/control_pregel") and not self.pregel.is_supported:
            raise ServerError(501, 9, f"'{request.path}' not implemented")
        raise ServerError(404, 404, f"unknown path '{request.path}'")

    def _select_fault(self, request):
        """Return the first injected fault that applies to `request`, or None."""
        for injection in list(self._injections):
            if injection.affected_count < injection.max_count and injection.predicate(request):
                injection.remaining_skips -= 1
                if injection.remaining_skips < 0:
                    injection.affected_count += 1
                    return injection.fault
        return None

    def _issue_token(self, credentials):
        user = self.users.get(credentials.get("username"))
        if user is None or user.password != credentials.get("password"):
            raise ServerError(401, 401, "Wrong credentials")
        claims = {
            "iss": "arangodb",
            "preferred_username": credentials["username"],
            "exp": int(self.get_time()) + TOKEN_TTL_SECONDS,
        }
        return jwt.encode(claims, self._token_secret)

    def _authenticate_user(self, request):
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            user = self._find_user_by_token(credentials)
        else:
            user = self._find_user_by_password(credentials)
        if user is None or user.database == "none":
            raise ServerError(401, 11, "not authorized to execute this request")
        return user

    def _find_user_by_token(self, token):
        try:
            claims = jwt.decode(token, self._token_secret, ["HS256"])
        except jwt.InvalidTokenError:
            return None
        if claims["exp"] <= self.get_time():
            return None
        return self.users.get(claims["preferred_username"])

    def _find_user_by_password(self, encoded_credentials):
        name, _, password = base64.b64decode(encoded_credentials).partition(b":")
        user = self.users.get(name.decode(errors="replace"))
        return user if user and user.password.encode() == password else None


def _build_routes(pregel):
    """Return the methods, path pattern and handler of each endpoint. `*` is one path segment."""
    routes = [
        ("GET", "version", catalog.get_version),
        ("GET", "user/*/database/*(?:/*)?", catalog.get_access_level),
        ("GET", "collection", catalog.list_collections),
        ("POST", "collection", catalog.create_collection),
        ("GET", "collection/*(?:/(count|properties))?", catalog.get_collection),
        ("DELETE", "collection/*", catalog.drop_collection),
        ("GET", "index", catalog.list_indexes),
        ("POST", "index", catalog.create_index),
        ("GET", "gharial/*", catalog.get_graph),
        ("POST", "gharial", catalog.create_graph),
        ("POST", "cursor", cursors.create_cursor),
        ("POST PUT", "cursor/*(?:/*)?", cursors.fetch_batch),
        ("DELETE", "cursor/*", cursors.delete_cursor),
        ("POST", "explain", cursors.explain_query),
        ("GET", "document/*/*", documents.read_document),
        ("POST PUT PATCH DELETE", "document/*(?:/*)?", documents.write_documents),
    ]
    if pregel.is_supported:
        routes += [
            ("POST", "control_pregel", pregel.start_job),
            ("GET", "control_pregel", pregel.list_jobs),
            ("GET", "control_pregel/*", pregel.poll_job),
            ("DELETE", "control_pregel/*", pregel.cancel_job),
        ]
    return [
        (methods.split(), "/_api/" + path.replace("*", "([^/]+)"), handler)
        for methods, path, handler in routes
    ]


class _HttpServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port, fake_server):
        super().__init__(("127.0.0.1", port), _RequestHandler)
        self.fake_server = fake_server
        self.connections = set()


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with contextlib.suppress(OSError):  # Some tests kill the client.
            super().handle()
        self.server.connections.discard(self.connection)

    def _serve_request(self):
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = Request(self.command, self.path, self.headers, content)
        response = self.server.fake_server.handle_request(request)
        self.close_connection = response is None or request.is_response_truncated
        if response is None:
            return
        status, body = response
        if type(body) is not bytes:
            body = dump_json(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if request.is_response_truncated else body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve_request

    def log_message(self, *arguments):
        pass
