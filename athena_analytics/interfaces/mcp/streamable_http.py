"""MCP over Streamable HTTP. It keeps no session, so each request has its own credential."""

import signal
import sys

import structlog
import uvicorn
from mcp.server.transport_security import TransportSecuritySettings
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from werkzeug.exceptions import Forbidden

from athena_analytics.errors import ErrorCode
from athena_analytics.interfaces.mcp.server import RequestContext, create_server
from athena_analytics.interfaces.web.access import reject_cross_site_request
from athena_analytics.interfaces.web.credentials import AuthenticationError, Authenticator, Caller
from athena_analytics.interfaces.web.lookup_audit import LookupAudit
from athena_analytics.interfaces.web.serving import get_listener_url, open_listener
from athena_analytics.settings.service import ServiceSettings
from athena_analytics.stores.result_store import Storage

log = structlog.get_logger()

_CALLER_KEY = "athena_analytics.caller"
_MAX_BODY_BYTES = 2**20
_SHUTDOWN_TIMEOUT_SECONDS = 5


def serve_http(storage: Storage, settings: ServiceSettings, host: str, port: int) -> None:
    """Serve `/mcp`, `/health` and `/metrics` on `host` and `port` until SIGTERM or SIGINT."""
    config = uvicorn.Config(
        _create_app(storage, Authenticator(settings)),
        log_config=None,
        access_log=False,
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    with open_listener(host, port, has_api_key=settings.has_credentials) as listener:
        # uvicorn raises the signal again once it has shut down.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: sys.exit(0))
        log.info("listening", url=get_listener_url(listener))
        uvicorn.Server(config).run([listener])


def _create_app(storage: Storage, authenticator: Authenticator) -> ASGIApp:
    audit = LookupAudit()
    mcp_app = create_server(storage, _get_caller, audit).streamable_http_app(
        json_response=True,
        stateless_http=True,
        max_request_body_size=_MAX_BODY_BYTES,
        # `select_app` makes this check where no credential protects the server.
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
    )

    def refuse_request(status: int, message: str, code: ErrorCode) -> Response:
        audit.count_refusal(code)
        body = {"success": False, "error": message, "code": code}
        return JSONResponse(body, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)

    def select_app(request: Request) -> ASGIApp:
        path = request.scope["path"]
        if path == "/health":
            return JSONResponse({"status": "ok"})
        if path == "/metrics":
            return Response(generate_latest(audit.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
        get_header = request.headers.get
        try:
            if not authenticator.is_required:
                reject_cross_site_request("http", get_header("Host", ""), get_header("Origin"))
            request.scope[_CALLER_KEY] = authenticator.identify_caller(get_header)
        except AuthenticationError as error:
            return refuse_request(401, str(error), error.code)
        except Forbidden as error:
            return refuse_request(403, str(error.description), ErrorCode.PERMISSION_DENIED)
        return mcp_app

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        app = select_app(Request(scope)) if scope["type"] == "http" else mcp_app
        await app(scope, receive, send)

    return handle_request


def _get_caller(context: RequestContext) -> Caller:
    assert context.request is not None
    caller: Caller = context.request.scope[_CALLER_KEY]
    return caller
