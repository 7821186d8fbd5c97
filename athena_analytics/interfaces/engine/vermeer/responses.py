"""The JSON representation of tasks and graphs in Vermeer's responses."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from athena_analytics.interfaces.engine.jobs import EngineJob
from athena_analytics.interfaces.engine.vermeer.values import OUTPUT_PHASE
from athena_analytics.interfaces.engine.workspace import GraphEntry
from athena_analytics.interfaces.web.application import JsonObject
from athena_analytics.pipeline.loading.graph import EDGE_PHASE

type TaskType = Literal["load", "reload", "compute"]

WORKER_NAME = "athena-analytics"

_SPACE_NAME = "$DEFAULT"
_ZERO_TIMESTAMP = "0001-01-01T00:00:00Z"  # Go's zero value, which means that a time is not set.
_LOAD_FLAG_BY_GRAPH_FIELD = {
    "use_out_edges": "load.use_outedge",
    "use_out_degree": "load.use_out_degree",
    "use_property": "load.use_property",
}


@dataclass(frozen=True)
class TaskMetadata:
    """Vermeer's metadata of a job.

    Attributes:
        params: The raw parameters. For a reload, they include the inherited ones.
        is_synchronous: Whether the client waits for the task in its creating request.
        warnings: The warnings about `params`. The job has those of its execution.
        statistics: The requested statistics by name, which the job adds.
    """

    task_type: TaskType
    params: dict[str, str]
    is_synchronous: bool
    warnings: list[str]
    statistics: dict[str, Any] = field(default_factory=dict)


class TaskStatus(NamedTuple):
    """Vermeer's coarse `status` of a task, and its `state`, which also names the running phase."""

    status: str
    state: str


def serialize_task(job: EngineJob[TaskMetadata]) -> JsonObject:
    """Return Vermeer's JSON object for `job`, with passwords masked.

    A field that Vermeer and its clients name differently appears under both names.
    """
    metadata = job.metadata
    status, state = get_task_status(job)
    task = {
        "id": job.id,
        "status": status,
        "state": state,
        "task_type": metadata.task_type,
        "type": metadata.task_type,
        "graph_name": job.graph_name,
        "space_name": _SPACE_NAME,
        "create_user": "anonymous",
        "create_type": "sync" if metadata.is_synchronous else "async",
        "create_time": format_timestamp(job.created_at),
        "start_time": format_timestamp(job.started_at),
        "update_time": format_timestamp(job.finished_at or job.started_at or job.created_at),
        "params": {
            name: "***" if "password" in name.lower() else value
            for name, value in metadata.params.items()
        },
        "workers": [{"name": WORKER_NAME, "state": state, "status": status}],
    }
    optional_fields = {
        "error_message": job.error_message,
        "statistics_result": dict(metadata.statistics),
        "warnings": metadata.warnings + job.warnings,
    }
    return task | {name: value for name, value in optional_fields.items() if value}


def get_task_status(job: EngineJob[TaskMetadata]) -> TaskStatus:
    """Return Vermeer's status and state for the state and the phase of `job`."""
    is_compute_task = job.metadata.task_type == "compute"
    match job.state:
        case "running" if is_compute_task:
            is_writing = job.progress.phase == OUTPUT_PHASE
            return TaskStatus("computing", "output" if is_writing else "step_doing")
        case "running":
            is_loading_edges = job.progress.phase == EDGE_PHASE
            return TaskStatus("loading", "load_edge" if is_loading_edges else "load_vertex")
        case "done":
            status = "complete" if is_compute_task else "loaded"
        case "failed":
            status = "error"
        case job_state:
            status = job_state
    return TaskStatus(status, status)


def serialize_graph(entry: GraphEntry[TaskMetadata]) -> JsonObject:
    """Return Vermeer's JSON object for `entry`. The counts are 0 until the graph is loaded."""
    # In this order, a load that is read as finished has already stored its graph.
    is_loading = entry.load_job.is_active
    graph = entry.graph
    if is_loading:
        status = "loading"
    elif graph:
        status = "loaded"
    else:
        status = "error"
    vertex_count = graph.vertex_count if graph else 0
    edge_count = graph.edge_count if graph else 0
    worker = {
        "Name": WORKER_NAME,
        "VertexCount": vertex_count,
        "EdgeCount": edge_count,
        "VertIdStart": 0,
        "IsSelf": False,
        "ScatterOffset": 0,
    }
    load_flags = {
        field_name: entry.metadata.params.get(parameter) == "1"
        for field_name, parameter in _LOAD_FLAG_BY_GRAPH_FIELD.items()
    }
    return {
        "name": entry.name,
        "status": status,
        "state": status,
        "space_name": _SPACE_NAME,
        "create_time": format_timestamp(entry.created_at),
        "update_time": format_timestamp(entry.load_job.finished_at or entry.load_job.created_at),
        "vertex_count": vertex_count,
        "edge_count": edge_count,
        "workers": [worker],
        "worker_group": "$",
        "on_disk": False,
        "backend_option": {"vertex_data_backend": "mem"},
        **load_flags,
    }


def format_timestamp(timestamp: datetime | None) -> str:
    """Return `timestamp` in RFC 3339 format, or Go's zero time if it is None."""
    return timestamp.isoformat(timespec="microseconds") if timestamp else _ZERO_TIMESTAMP
