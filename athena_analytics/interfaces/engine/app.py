"""The engine's Flask application and entry point. It serves both protocols on one port."""

from flask import Flask
from werkzeug.exceptions import Unauthorized

from athena_analytics.algorithms.catalogue import get_all_stages
from athena_analytics.errors import ErrorCode
from athena_analytics.interfaces.engine.arango_users import ArangoAuthenticator
from athena_analytics.interfaces.engine.gae import routes as gae_routes
from athena_analytics.interfaces.engine.gae.databases import DatabasePolicy
from athena_analytics.interfaces.engine.hint_format import format_engine_setting
from athena_analytics.interfaces.engine.login import Authenticator
from athena_analytics.interfaces.engine.metrics import register_metrics
from athena_analytics.interfaces.engine.vermeer import routes as vermeer_routes
from athena_analytics.interfaces.engine.vermeer.paths import TaskLocations
from athena_analytics.interfaces.engine.workspace import EngineRuntime
from athena_analytics.interfaces.web.access import request_has_key
from athena_analytics.interfaces.web.application import JsonObject, create_base_app
from athena_analytics.interfaces.web.serving import open_listener, serve_app
from athena_analytics.runtime.resource_limits import use_single_malloc_arena
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.settings.engine import EngineSettings
from athena_analytics.settings.job import JobSettings
from athena_analytics.settings.service import ServiceSettings

_MAX_BODY_BYTES = 2**20


def serve_engine(settings: EngineSettings, host: str, port: int) -> None:
    """Serve the GAE and Vermeer APIs on `host` and `port` until SIGTERM or SIGINT."""
    use_single_malloc_arena()
    job_settings = JobSettings.from_environment()
    arango_settings = ArangoSettings.from_environment()
    allowed_databases = settings.engine_databases or (arango_settings.database,)
    arango_authenticator = None
    if settings.engine_login == "arangodb":
        arango_authenticator = ArangoAuthenticator(arango_settings, allowed_databases)
    authenticator = Authenticator(ServiceSettings.from_environment().api_key, arango_authenticator)
    database_policy = DatabasePolicy(arango_settings, allowed_databases, job_settings.selection)
    listener = open_listener(host, port, has_api_key=bool(authenticator.api_key))
    runtime = EngineRuntime(settings, job_settings)
    try:
        locations = TaskLocations(settings.data_dir, settings.engine_locations)
        serve_app(_create_app(runtime, authenticator, database_policy, locations), listener)
    finally:
        runtime.job_queue.close()


def _create_app(
    runtime: EngineRuntime,
    authenticator: Authenticator,
    database_policy: DatabasePolicy,
    locations: TaskLocations,
) -> Flask:
    """Return the application with the routes of both protocols and of the metrics."""
    for stage in get_all_stages().values():
        stage.params.model_rebuild()  # Otherwise two concurrent first requests could both build it.

    def authenticate_request() -> None:
        assert authenticator.api_key
        # ArangoDB's permissions do not cover the data directory that Vermeer's clients share.
        if not (
            request_has_key(authenticator.api_key)
            or authenticator.authenticate_request(allow_arango_users=gae_routes.is_gae_request())
        ):
            raise Unauthorized(
                "The API key is missing or invalid; send it as X-API-Key or as a bearer token."
            )

    app = create_base_app(
        authenticate_request if authenticator.api_key else None,
        _MAX_BODY_BYTES,
        _make_error_body,
        format_engine_setting,
    )
    register_metrics(app, runtime)
    gae_routes.register_routes(app, runtime, database_policy, authenticator)
    vermeer_routes.register_routes(app, runtime, locations)
    return app


def _make_error_body(status: int, message: str, _code: ErrorCode) -> JsonObject:
    """Return the error body of the current request's protocol. Neither has a field for the code."""
    if gae_routes.is_gae_request():
        return gae_routes.make_error_body(status, message)
    return vermeer_routes.make_error_body(status, message)
