"""The JSON representation of jobs and graphs in GAE's responses."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from athena_analytics.interfaces.engine.jobs import EngineJob
from athena_analytics.interfaces.engine.workspace import GraphEntry
from athena_analytics.interfaces.web.application import JsonObject
from athena_analytics.pipeline.loading.graph import EDGE_PHASE

SUCCESS_FIELDS = {"error_code": 0, "error_message": ""}


@dataclass(frozen=True)
class GraphOrigin:
    """The database and the collections from which a graph was loaded. The load adds the latter."""

    database: str
    collections: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class JobMetadata:
    """GAE's metadata of a job.

    Attributes:
        service_id: The service or engine id in the URL that created the job, if any.
        comp_type: The kind of computation, or an empty string for a load.
        total_steps: The value that the job's `progress` field reaches when it is done.
        origin: The origin of the job's graph.
    """

    service_id: str | None
    comp_type: str
    total_steps: int
    origin: GraphOrigin


def serialize_job(job: EngineJob[JobMetadata]) -> JsonObject:
    """Return GAE's JSON object for `job`."""
    # A worker may change these fields concurrently, so each is read once.
    state = job.state
    result = job.result
    has_failed = state in ("failed", "canceled")
    runtime_seconds = 0.0
    if job.started_at:
        end_time = job.finished_at or datetime.now(UTC)
        runtime_seconds = (end_time - job.started_at).total_seconds()
    return {
        "job_id": job.id,
        "graph_id": int(job.graph_name),
        "total": job.metadata.total_steps,
        "progress": job.metadata.total_steps if state == "done" else _count_completed_steps(job),
        "error": has_failed,
        "error_code": int(has_failed),
        "error_message": job.error_message if has_failed else "",
        "source_job": "",
        "comp_type": job.metadata.comp_type,
        "memory_usage": result.values.nbytes if result else 0,
        "runtime_in_microseconds": round(runtime_seconds * 1e6),
        "warnings": job.warnings,
    }


def serialize_graph(entry: GraphEntry[JobMetadata]) -> JsonObject:
    """Return GAE's JSON object for `entry`. All sizes are 0 until the graph is loaded."""
    vertex_count = edge_count = vertex_bytes = edge_bytes = 0
    if graph := entry.graph:
        vertex_count = graph.vertex_count
        edge_count = graph.edge_count
        vertex_arrays = (graph.ids, *graph.attributes.values())
        edge_arrays = (graph.source, graph.target, *graph.edge_attributes.values())
        vertex_bytes = sum(array.nbytes for array in vertex_arrays)
        edge_bytes = sum(array.nbytes for array in edge_arrays)
    return {
        "graph_id": int(entry.name),
        "number_of_vertices": vertex_count,
        "number_of_edges": edge_count,
        "memory_usage": vertex_bytes + edge_bytes,
        "memory_per_vertex": vertex_bytes // max(vertex_count, 1),
        "memory_per_edge": edge_bytes // max(edge_count, 1),
    }


def _count_completed_steps(job: EngineJob[JobMetadata]) -> int:
    """Return the progress of an unfinished `job`. It is below the total, which means done."""
    progress = job.progress
    if progress.phase == EDGE_PHASE:
        return 1
    if not progress.total:
        return 0
    total_steps = job.metadata.total_steps
    return min(total_steps * progress.completed // progress.total, total_steps - 1)
