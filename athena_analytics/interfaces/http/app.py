"""The admin service's Flask application and entry point."""

import threading
from contextlib import closing

from flask import Flask, g, request
from werkzeug.exceptions import ServiceUnavailable

from athena_analytics.errors import ErrorCode
from athena_analytics.interfaces.http.routes import caller, dashboard, lookups, probes, runs, search
from athena_analytics.interfaces.http.routes.openapi import API_PREFIX, Problem
from athena_analytics.interfaces.http.worker.launcher import Launcher
from athena_analytics.interfaces.web.application import JsonObject, create_base_app
from athena_analytics.interfaces.web.credentials import Authenticator
from athena_analytics.interfaces.web.index_builder import IndexBuilder
from athena_analytics.interfaces.web.lookup_audit import LookupAudit
from athena_analytics.interfaces.web.serving import MAX_BLOCKING_REQUESTS, open_listener, serve_app
from athena_analytics.pipeline import wiring
from athena_analytics.settings.job import JobSettings
from athena_analytics.settings.service import ServiceSettings
from athena_analytics.stores.result_store import Storage

MAX_BODY_BYTES = 2**20


def serve_admin_api(
    settings: JobSettings, service_settings: ServiceSettings, host: str, port: int
) -> None:
    """Serve the admin API on `host` and `port` until SIGTERM or SIGINT.

    Invalid `settings` raise at start-up. An unreachable store does not.
    """
    wiring.check_request(settings.override_stages(None, {}))
    storage = wiring.open_storage(settings)
    listener = open_listener(host, port, has_api_key=service_settings.has_credentials)
    with listener, closing(Launcher(storage)) as launcher, closing(IndexBuilder(storage)):
        serve_app(create_app(settings, service_settings, storage, launcher), listener)


def create_app(
    settings: JobSettings, service_settings: ServiceSettings, storage: Storage, launcher: Launcher
) -> Flask:
    """Return the admin application with all its routes.

    Args:
        settings: The settings of every run, before a trigger's overrides.
        service_settings: The credentials. With none, only loopback requests are accepted.
        storage: The run log and the result store.
        launcher: Starts the triggered runs.
    """
    authenticator = Authenticator(service_settings)
    audit = LookupAudit()

    def authenticate_request() -> None:
        g.caller = authenticator.identify_caller(request.headers.get)

    def make_error_body(status: int, message: str, code: ErrorCode) -> JsonObject:
        if status in (401, 403):
            audit.count_refusal(code)
        return Problem(error=message, code=code).model_dump(exclude_none=True)

    app = create_base_app(
        authenticate_request if authenticator.is_required else None, MAX_BODY_BYTES, make_error_body
    )
    if not authenticator.is_required:
        app.before_request(authenticate_request)
    _limit_concurrent_api_requests(app)
    app.register_blueprint(probes.create_blueprint(settings, storage, audit))
    app.register_blueprint(runs.create_blueprint(settings, storage, launcher))
    app.register_blueprint(caller.create_blueprint(storage))
    app.register_blueprint(lookups.create_blueprint(storage, audit))
    app.register_blueprint(
        dashboard.create_blueprint(settings, has_api_key=authenticator.is_required)
    )
    if service_settings.athena_url:
        app.register_blueprint(
            search.create_blueprint(str(service_settings.athena_url), storage, audit)
        )
    return app


def _limit_concurrent_api_requests(app: Flask) -> None:
    """Make `app` reject an API request with 503 while `MAX_BLOCKING_REQUESTS` are in progress.

    Otherwise requests that block on an unresponsive database would occupy every server thread, and
    the liveness probe would fail.
    """
    request_slots = threading.Semaphore(MAX_BLOCKING_REQUESTS)

    @app.before_request
    def acquire_slot() -> None:
        if request.path.startswith(API_PREFIX):
            g.has_request_slot = request_slots.acquire(blocking=False)
            if not g.has_request_slot:
                raise ServiceUnavailable(
                    f"The limit of {MAX_BLOCKING_REQUESTS} concurrent API requests is reached; "
                    "retry later."
                )

    @app.teardown_request
    def release_slot(_: BaseException | None) -> None:
        if g.pop("has_request_slot", False):
            request_slots.release()
