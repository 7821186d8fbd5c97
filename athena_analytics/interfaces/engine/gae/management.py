"""The APIs that start and stop engines, of the self-managed platform and of the managed one."""

from flask import Blueprint, request

from athena_analytics.interfaces.engine.gae.bodies import CreateEngineBody
from athena_analytics.interfaces.engine.gae.services import ServiceRegistry
from athena_analytics.interfaces.engine.gae.user_engine import UserEngineRegistry
from athena_analytics.interfaces.engine.workspace import EngineRuntime
from athena_analytics.interfaces.web.application import JsonObject
from athena_analytics.interfaces.web.inputs import parse_body

# A managed engine's routes are under this prefix and its id.
MANAGED_ENGINE_PREFIX = "/graph-analytics/engines"

_MANAGEMENT_API_PREFIX = "/graph-analytics/api/graphanalytics/v1"


def create_self_managed_blueprint(user_engines: UserEngineRegistry) -> Blueprint:
    """Return the blueprint of the self-managed platform, which calls an engine a service."""
    blueprint = Blueprint("platform", __name__)

    @blueprint.post("/graphanalytics")
    def start_service() -> JsonObject:
        service_id = _get_services(user_engines).start_service()
        return {"serviceInfo": _serialize_service(service_id, "DEPLOYED")}

    @blueprint.post("/list_services")
    def list_services() -> JsonObject:
        ids = _get_services(user_engines).list_service_ids()
        return {"services": [_serialize_service(service_id, "DEPLOYED") for service_id in ids]}

    @blueprint.delete("/service/<service_id>")
    def stop_service(service_id: str) -> JsonObject:
        short_id = service_id.rpartition("-")[2]
        _get_services(user_engines).stop_service(short_id)
        return {"serviceInfo": _serialize_service(short_id, "UNINSTALLED")}

    return blueprint


def create_managed_blueprint(user_engines: UserEngineRegistry, runtime: EngineRuntime) -> Blueprint:
    """Return the blueprint of the managed platform. Its only engine size is that of `runtime`."""
    blueprint = Blueprint("management", __name__, url_prefix=_MANAGEMENT_API_PREFIX)
    memory_gibibytes = max(round(runtime.memory_budget.limit_bytes / 2**30), 1)
    engine_size = {
        "id": f"e{memory_gibibytes}",
        "cpu_size": runtime.threads_per_job,
        "memory_size": memory_gibibytes,
    }

    def serialize_engine(service_id: str) -> JsonObject:
        status = {"is_started": True, "succeeded": True, "endpoint": _build_engine_url(service_id)}
        return {"id": service_id, "type_id": "gral", "size_id": engine_size["id"], "status": status}

    @blueprint.get("/api-version")
    def get_api_version() -> JsonObject:
        return {"major": 1, "minor": 0, "patch": 0}

    @blueprint.get("/enginetypes")
    def list_engine_types() -> JsonObject:
        return {"items": [{"id": "gral", "is_default": True}]}

    @blueprint.get("/enginesizes")
    def list_engine_sizes() -> JsonObject:
        return {"items": [engine_size | {"is_default": True}]}

    @blueprint.get("/engines")
    def list_engines() -> JsonObject:
        service_ids = _get_services(user_engines).list_service_ids()
        return {"items": [serialize_engine(service_id) for service_id in service_ids]}

    @blueprint.post("/engines")
    def start_engine() -> JsonObject:
        parse_body(CreateEngineBody)
        return serialize_engine(_get_services(user_engines).start_service())

    @blueprint.get("/engines/<name>")
    def get_engine(name: str) -> JsonObject:
        _get_services(user_engines).require_service(name)
        return serialize_engine(name)

    @blueprint.delete("/engines/<name>")
    def stop_engine(name: str) -> JsonObject:
        _get_services(user_engines).stop_service(name)
        return {}

    return blueprint


def _get_services(user_engines: UserEngineRegistry) -> ServiceRegistry:
    """Return the services of the current request's user."""
    return user_engines.get_current_engine().services


def _build_engine_url(service_id: str) -> str:
    """Return the URL of the engine `service_id` at the current request's host, such as a proxy.

    The headers need not be trusted, because the URL is returned only to the client that sent them.
    """
    is_https = request.headers.get("X-Forwarded-Proto", "").startswith("https")
    scheme = "https" if is_https else request.scheme
    return f"{scheme}://{request.host}{MANAGED_ENGINE_PREFIX}/{service_id}"


def _serialize_service(service_id: str, status: str) -> dict[str, str]:
    return {
        "serviceId": f"arangodb-gral-{service_id}",
        "type": "gral",
        "status": status,
        "description": "athena-analytics engine",
        "namespace": "arango",
        "managingEntity": "ACP",
    }
