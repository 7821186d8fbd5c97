"""Vermeer's URL routing, error bodies and cluster routes (one master and one worker)."""

from datetime import UTC, datetime
from importlib.metadata import version

from flask import Blueprint, Flask, Response, request

from athena_analytics.interfaces.engine.vermeer.graphs import create_graph_blueprint
from athena_analytics.interfaces.engine.vermeer.paths import TaskLocations
from athena_analytics.interfaces.engine.vermeer.responses import (
    WORKER_NAME,
    TaskMetadata,
    format_timestamp,
)
from athena_analytics.interfaces.engine.vermeer.tasks import create_task_blueprint
from athena_analytics.interfaces.engine.workspace import EngineRuntime, Workspace
from athena_analytics.interfaces.web.access import public
from athena_analytics.interfaces.web.application import JsonObject


def make_error_body(status: int, message: str) -> JsonObject:
    """Return Vermeer's error body. `errcode` is -1 if `status` means that no view was called."""
    return {"errcode": -1 if status in (401, 403, 404, 405) else 1, "message": message}


def register_routes(app: Flask, runtime: EngineRuntime, locations: TaskLocations) -> None:
    """Add Vermeer's routes to `app`, at the root and under `/api/v1`."""
    workspace: Workspace[TaskMetadata] = Workspace(runtime, "vermeer")
    blueprint = Blueprint("vermeer", __name__)
    node_fields = {
        "grpc_peer": "",
        "version": version("athena-analytics"),
        "launch_time": format_timestamp(datetime.now(UTC)),
    }

    @blueprint.get("/healthcheck")
    @public
    def check_health() -> JsonObject:
        return {"code": 200}

    @blueprint.get("/workers")
    @public
    def list_workers() -> JsonObject:
        worker_fields = {"id": 1, "name": WORKER_NAME, "ip_addr": "127.0.0.1", "state": "READY"}
        return {"workers": [node_fields | worker_fields]}

    @blueprint.get("/master")
    @public
    def get_master() -> JsonObject:
        return {"master": node_fields | {"ip_addr": request.host, "debug_mod": "release"}}

    @app.after_request
    def replace_405_status(response: Response) -> Response:
        """Return 400 for a method that a Vermeer route does not allow, as Vermeer does."""
        if response.status_code == 405 and "errcode" in (response.json or ()):
            response.status_code = 400
        return response

    blueprint.register_blueprint(create_task_blueprint(workspace, locations))
    blueprint.register_blueprint(create_graph_blueprint(workspace))
    app.register_blueprint(blueprint)
    app.register_blueprint(blueprint, url_prefix="/api/v1", name="api")
