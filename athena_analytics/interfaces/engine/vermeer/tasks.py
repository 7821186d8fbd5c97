"""Vermeer's routes that create, list and cancel tasks, and page through their values."""

import threading
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Literal, Self

from flask import Blueprint
from pydantic import AliasChoices, BaseModel, Field, RootModel, model_validator

from athena_analytics.errors import AnalyticsError, ErrorCode, UsageError
from athena_analytics.interfaces.engine.jobs import EngineJob
from athena_analytics.interfaces.engine.vermeer.computing import RESULT_TTL, ComputeTask
from athena_analytics.interfaces.engine.vermeer.loads import LoadTask
from athena_analytics.interfaces.engine.vermeer.params import TaskParams
from athena_analytics.interfaces.engine.vermeer.paths import TaskLocations
from athena_analytics.interfaces.engine.vermeer.responses import (
    TaskMetadata,
    TaskType,
    get_task_status,
    serialize_task,
)
from athena_analytics.interfaces.engine.vermeer.values import VertexValues
from athena_analytics.interfaces.engine.workspace import Workspace
from athena_analytics.interfaces.web.application import JsonObject
from athena_analytics.interfaces.web.inputs import parse_body, parse_query
from athena_analytics.interfaces.web.serving import MAX_BLOCKING_REQUESTS

_MAX_PARAMS_CHARACTERS = 32_768  # A finished task retains its parameters.
_CANCEL_TIMEOUT_SECONDS = 5
_SCHEDULING_PARAMETERS = ("cron_expr", "preorders")


class _TaskBody(BaseModel):
    task_type: TaskType
    graph: Annotated[str, Field(min_length=1, max_length=256, pattern=r"^[^/\x00-\x1f]+$")]
    params: dict[str, str] | None = None

    @model_validator(mode="after")
    def _validate_params_size(self) -> Self:
        character_count = sum(len(name) + len(value) for name, value in (self.params or {}).items())
        if character_count > _MAX_PARAMS_CHARACTERS:
            raise ValueError(
                f"params has {character_count:,} characters, and the limit is "
                f"{_MAX_PARAMS_CHARACTERS:,}"
            )
        return self


class _TaskBatchBody(RootModel[list[_TaskBody]]):
    root: list[_TaskBody] = Field(max_length=1000)


class _VermeerQuery(BaseModel):
    """The base of query strings, in which an empty value means absent."""

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_values(cls, data: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in data.items() if value}


class _TaskListQuery(_VermeerQuery):
    type: Literal["all", "todo"] = "all"
    limit: int = Field(100, ge=1)


class _ValuesQuery(_VermeerQuery):
    cursor: int = Field(0, ge=0, validation_alias=AliasChoices("cursor", "index"))
    limit: int = Field(1000, ge=1, le=100_000)


def create_task_blueprint(
    workspace: Workspace[TaskMetadata], locations: TaskLocations
) -> Blueprint:
    """Return the blueprint of the routes for the tasks in `workspace`, which use `locations`."""
    blueprint = Blueprint("tasks", __name__)
    # Each synchronous request occupies a server thread, and status requests need threads too.
    sync_request_slots = threading.Semaphore(MAX_BLOCKING_REQUESTS)

    @blueprint.post("/tasks/create")
    def create_task() -> JsonObject:
        return _make_task_response(_submit_task(workspace, locations, parse_body(_TaskBody)))

    @blueprint.post("/tasks/create/sync")
    def create_task_and_wait() -> tuple[JsonObject, int]:
        body = parse_body(_TaskBody)
        if not sync_request_slots.acquire(blocking=False):
            raise AnalyticsError(
                f"The limit of {MAX_BLOCKING_REQUESTS} concurrent synchronous requests is reached; "
                "use /tasks/create.",
                code=ErrorCode.BUSY,
            )
        try:
            job = _submit_task(workspace, locations, body, is_synchronous=True)
            job.wait_until_finished()
        finally:
            sync_request_slots.release()
        if job.state == "done":
            return _make_task_response(job), 200
        return _make_task_response(job) | {"errcode": 1, "message": job.error_message}, 400

    @blueprint.post("/tasks/create/batch")
    def create_task_batch() -> list[JsonObject]:
        responses = []
        for body in parse_body(_TaskBatchBody).root:
            try:
                responses.append(_make_task_response(_submit_task(workspace, locations, body)))
            except AnalyticsError as error:
                responses.append({"errcode": 1, "message": str(error)})
        return responses

    @blueprint.get("/tasks")
    def list_tasks() -> JsonObject:
        query = parse_query(_TaskListQuery)
        jobs = workspace.list_jobs()[::-1]
        if query.type == "todo":
            jobs = [job for job in jobs if job.state == "waiting"]
        return {"errcode": 0, "tasks": [serialize_task(job) for job in jobs[: query.limit]]}

    @blueprint.get("/task/<number>")
    def get_task(number: str) -> JsonObject:
        return _make_task_response(workspace.get_job(number))

    @blueprint.get("/task/cancel/<number>")
    def cancel_task(number: str) -> tuple[JsonObject, int]:
        job = workspace.get_job(number)
        was_active = job.is_active
        if was_active:
            workspace.runtime.job_queue.cancel_job(job)
            # The wait lets the client delete the graph in its next request.
            job.wait_until_finished(_CANCEL_TIMEOUT_SECONDS)
        if not was_active or job.state in ("done", "failed"):
            return {"errcode": -1, "message": f"task already {get_task_status(job).status}"}, 400
        return {"errcode": 0, "message": "cancel task: ok"}, 200

    @blueprint.route("/tasks/value/<number>", methods=["GET", "POST"])
    def get_task_values(number: str) -> JsonObject:
        return _read_value_page(workspace.get_job(number), parse_query(_ValuesQuery))

    return blueprint


def _submit_task(
    workspace: Workspace[TaskMetadata],
    locations: TaskLocations,
    body: _TaskBody,
    is_synchronous: bool = False,
) -> EngineJob[TaskMetadata]:
    """Validate the task in `body`, queue it in `workspace`, and return its job."""
    graph_name = body.graph
    raw_params = body.params or {}
    for parameter in _SCHEDULING_PARAMETERS:
        if raw_params.get(parameter):
            raise UsageError(
                f"{parameter} is not supported; tasks start in FIFO order.",
                code=ErrorCode.UNSUPPORTED,
            )
    if body.task_type == "reload":
        raw_params = workspace.get_entry(graph_name).metadata.params | raw_params
    params = TaskParams(raw_params)

    def build_metadata(warnings: list[str]) -> TaskMetadata:
        if unused_names := params.list_unused_names():
            warnings = [*warnings, f"Not used: {', '.join(unused_names)}."]
        return TaskMetadata(body.task_type, raw_params, is_synchronous, warnings)

    if body.task_type == "compute":
        graph = workspace.get_entry(graph_name).require_graph()
        compute_task = ComputeTask(params, graph, locations)
        function = partial(compute_task.execute_job, workspace.runtime)
        return workspace.submit_job(graph_name, build_metadata(compute_task.warnings), function)

    load_task = LoadTask(params, locations)
    loader = partial(load_task.load_graph, workspace.runtime.memory_budget)
    with workspace.lock:
        entry = workspace.find_entry(graph_name)
        is_name_taken = entry and (entry.load_job.is_active or entry.graph)
        if body.task_type == "load" and is_name_taken:
            raise UsageError(
                f"Graph {graph_name} already exists; reload it, or delete it first.",
                code=ErrorCode.CONFLICT,
            )
        return workspace.submit_load(graph_name, build_metadata(load_task.warnings), loader)


def _make_task_response(job: EngineJob[TaskMetadata]) -> JsonObject:
    return {"errcode": 0, "task": serialize_task(job)}


def _read_value_page(job: EngineJob[TaskMetadata], query: _ValuesQuery) -> JsonObject:
    """Return the page of the values of `job` that `query` selects, and renew their expiry time."""
    if job.state != "done":
        raise UsageError(
            f"Task {job.id} has no values; its status is {get_task_status(job).status}.",
            code=ErrorCode.CONFLICT,
        )
    result: VertexValues | None = job.result
    if result is None:
        raise UsageError(
            f"Task {job.id} has no values. They are retained only if output.need_query is 1, "
            "expire ten minutes after the last read, and may be evicted once their graph is "
            "deleted.",
            code=ErrorCode.NOT_FOUND,
        )
    job.result_expires_at = datetime.now(UTC) + RESULT_TTL
    value_count = len(result.vertex_ids)
    if query.cursor > value_count:
        raise UsageError(f"cursor {query.cursor} exceeds the number of values, {value_count}.")
    if query.cursor == value_count:
        return {"errcode": 0, "message": "EOF"}
    vertex_ids, strings = result.format_rows(query.cursor, query.limit)
    vertices = [
        {"ID": vertex_id, "Value": string}
        for vertex_id, string in zip(vertex_ids.to_pylist(), strings.to_pylist(), strict=True)
    ]
    return {"errcode": 0, "vertices": vertices, "cursor": query.cursor + len(vertices)}
