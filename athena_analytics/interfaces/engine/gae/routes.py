"""GAE's URL routing and error bodies."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple

from flask import Blueprint, Flask, g, request

from athena_analytics.interfaces.engine.gae import management
from athena_analytics.interfaces.engine.gae.algorithms import ALGORITHM_BY_ROUTE
from athena_analytics.interfaces.engine.gae.bodies import LoginBody
from athena_analytics.interfaces.engine.gae.databases import DatabasePolicy
from athena_analytics.interfaces.engine.gae.user_engine import UserEngine, UserEngineRegistry
from athena_analytics.interfaces.engine.login import Authenticator
from athena_analytics.interfaces.engine.workspace import EngineRuntime, ResourceNotFoundError
from athena_analytics.interfaces.web.access import public
from athena_analytics.interfaces.web.application import JsonObject
from athena_analytics.interfaces.web.inputs import parse_body

_ROOT_PATH_SEGMENTS = ("v1", "gral", "_open", "_platform", "gen-ai", "graph-analytics")
_MAX_SERVICE_ID_CHARACTERS = 100


class _Route(NamedTuple):
    """A route of the engine API.

    Attributes:
        handler: Takes the user's UserEngine and the parameters of `path`.
        error_fields: The fields of the success response that an error body also has.
    """

    method: str
    path: str
    handler: Callable[..., Any]
    error_fields: JsonObject


def is_gae_request() -> bool:
    """Return whether the current request's path is under a GAE prefix, even if it has no route."""
    return request.path.split("/")[1] in _ROOT_PATH_SEGMENTS


def make_error_body(status: int, message: str) -> JsonObject:
    """Return GAE's error body: the current route's error fields, with `status` and `message`."""
    return {**g.get("error_fields", {}), "error_code": status, "error_message": message}


def register_routes(
    app: Flask,
    runtime: EngineRuntime,
    database_policy: DatabasePolicy,
    authenticator: Authenticator,
) -> None:
    """Add GAE's login route, engine API and platform APIs to `app`."""
    user_engines = UserEngineRegistry(runtime, database_policy)

    @app.post("/_open/auth")
    @public
    def issue_token() -> JsonObject:
        body = parse_body(LoginBody)
        return {"jwt": authenticator.issue_token(body.username, body.password)}

    engine_api = _create_engine_blueprint(user_engines)
    app.register_blueprint(engine_api, url_prefix="/v1")
    app.register_blueprint(engine_api, url_prefix="/gral/<service>/v1", name="gral")
    app.register_blueprint(
        engine_api, url_prefix=f"{management.MANAGED_ENGINE_PREFIX}/<service>/v1", name="managed"
    )
    self_managed_api = management.create_self_managed_blueprint(user_engines)
    app.register_blueprint(self_managed_api, url_prefix="/_platform/acp/v1")
    app.register_blueprint(self_managed_api, url_prefix="/gen-ai/v1", name="gen-ai")
    app.register_blueprint(management.create_managed_blueprint(user_engines, runtime))


def _create_engine_blueprint(user_engines: UserEngineRegistry) -> Blueprint:
    """Return the blueprint of the engine API, which dispatches to the current user's engine."""
    blueprint = Blueprint("gae", __name__)

    def dispatch_request(route: _Route, service: str = "", **path_arguments: str) -> Any:
        g.error_fields = route.error_fields
        g.service_id = service[:_MAX_SERVICE_ID_CHARACTERS] or None
        return route.handler(user_engines.get_current_engine(), **path_arguments)

    for route in _list_routes():
        view = partial(dispatch_request, route)
        endpoint_name = f"{route.method} {route.path}"
        blueprint.add_url_rule(f"/{route.path}", endpoint_name, view, methods=[route.method])

    @blueprint.errorhandler(ResourceNotFoundError)
    def handle_not_found(error: ResourceNotFoundError) -> tuple[JsonObject, int]:
        status = 400 if request.path.endswith("/storeresults") else 404
        return make_error_body(404, str(error)), status

    return blueprint


def _list_routes() -> list[_Route]:
    job_fields: JsonObject = {"job_id": 0}
    load_fields = job_fields | {"graph_id": 0}
    failed_job_fields = job_fields | {"error": True}
    job_status_fields = load_fields | failed_job_fields | {"progress": 0, "total": 1}
    algorithm_routes = [
        _Route("POST", path, partial(UserEngine.run_algorithm, algorithm=algorithm), job_fields)
        for path, algorithm in ALGORITHM_BY_ROUTE.items()
    ]
    return [
        *algorithm_routes,
        _Route("POST", "aggregatecomponents", UserEngine.aggregate_components, job_fields),
        _Route("POST", "storeresults", UserEngine.store_results, job_fields),
        _Route("POST", "loaddata", UserEngine.load_collections, load_fields),
        _Route("POST", "loaddataaql", UserEngine.load_query_results, load_fields),
        _Route("GET", "jobs", UserEngine.list_jobs, {}),
        _Route("GET", "jobs/<number>", UserEngine.get_job, job_status_fields),
        _Route("DELETE", "jobs/<number>", UserEngine.delete_job, failed_job_fields),
        _Route("GET", "graphs", UserEngine.list_graphs, {}),
        _Route("GET", "graphs/<name>", UserEngine.get_graph, {"graph": None}),
        _Route("DELETE", "graphs/<name>", UserEngine.delete_graph, {"graph_id": 0}),
        _Route("GET", "version", _get_version, {}),
    ]


def _get_version(_: UserEngine) -> JsonObject:
    return {"version": version("athena-analytics"), "apiMinVersion": 1, "apiMaxVersion": 1}
