"""Workspaces of graphs and jobs, and the job queue and memory budget that they share."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.catalogue.stage import StageRequest, StageResult
from athena_analytics.analysis.schemas import TEXT
from athena_analytics.errors import AnalyticsError, ErrorCode, UsageError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.id_index import IdIndex
from athena_analytics.interfaces.engine.jobs import EngineJob, JobFunction, JobQueue
from athena_analytics.interfaces.engine.memory_budget import MemoryBudget, release_unused_memory
from athena_analytics.runtime.parallel import use_threads
from athena_analytics.settings.engine import EngineSettings
from athena_analytics.settings.job import JobSettings

COMPONENT_STAGES = ("wcc", "scc")
MAX_QUOTED_CHARACTERS = 100  # The max length of a client's string in an error message.

_MAX_GRAPHS = 1000
_MAX_JOB_ID_DIGITS = 20

type GraphLoader = Callable[[EngineJob[Any]], NumberedGraph]


class ResourceNotFoundError(UsageError):
    """The workspace has no such graph or job."""

    code = ErrorCode.NOT_FOUND


@dataclass(eq=False)
class GraphEntry[Metadata]:
    """A named graph in a workspace.

    Attributes:
        load_job: The latest load, which may be active or may have failed.
        metadata: The metadata of the load that produced `graph`, or of `load_job` if none has.
        graph: The graph, or None until a load has succeeded.
    """

    name: str
    load_job: EngineJob[Metadata]
    metadata: Metadata
    graph: NumberedGraph | None = None
    created_at: datetime = field(default_factory=lambda: datetime.now(UTC))

    def require_graph(self) -> NumberedGraph:
        """Return the graph, or raise UsageError if it is loading or was never loaded."""
        self.require_not_loading()
        if self.graph is None:
            raise UsageError(
                f"Graph {self.name} was not loaded: {self.load_job.error_message}",
                code=ErrorCode.CONFLICT,
            )
        return self.graph

    def require_not_loading(self) -> None:
        """Raise UsageError if `load_job` is active."""
        if self.load_job.is_active:
            raise UsageError(
                f"Graph {self.name} is still loading; wait for job {self.load_job.id}.",
                code=ErrorCode.CONFLICT,
            )


class EngineRuntime:
    """The job queue and the memory budget that all workspaces share.

    `job_settings` supplies the thread count of one job and the memory limit of the process.
    """

    def __init__(self, settings: EngineSettings, job_settings: JobSettings) -> None:
        self.max_finished_jobs = settings.engine_keep_jobs
        self.threads_per_job = job_settings.threads
        self.workspaces: list[Workspace[Any]] = []
        # The first kernel call loads numba's runtime, which must be part of the baseline memory.
        IdIndex(pa.array(["any"], TEXT))
        evictors = (self._evict_cached_views, self._evict_results)
        self.memory_budget = MemoryBudget(job_settings.memory_limit, evictors)
        self.job_queue = JobQueue(
            settings.engine_workers, settings.engine_queue, self._prune_workspaces
        )

    @contextmanager
    def run_stage(
        self, job: EngineJob[Any], graph: NumberedGraph, request: StageRequest, extra_bytes: int = 0
    ) -> Iterator[StageResult]:
        """Run the stage of `request` on `graph`, yield its result, and add its warnings to `job`.

        The stage's memory and `extra_bytes` stay reserved until the block exits. Connected
        components are labelled with vertex indices, which take far less memory than ids.
        """
        if request.stage.name in COMPONENT_STAGES:
            graph = copy.copy(graph)  # The cached views are shared: they do not depend on the ids.
            graph.ids = pa.array(np.arange(graph.vertex_count, dtype=np.int32))
        stage_bytes = request.params.estimate_memory_bytes(graph.vertex_count, graph.edge_count)
        with self.memory_budget.reserve_bytes(stage_bytes + extra_bytes, job.report_progress):
            result = request.stage.run(graph, request.params, job.report_progress)
            job.raise_if_canceled()
            job.warnings += result.summary.get("warnings", ())
            yield result

    def _evict_cached_views(self) -> None:
        for workspace in list(self.workspaces):
            with workspace.lock:
                for entry in workspace.list_entries():
                    if entry.graph:
                        entry.graph = _copy_without_views(entry.graph)

    def _evict_results(self) -> None:
        for workspace in list(self.workspaces):
            for job in workspace.list_jobs():
                if job.is_result_evictable:
                    job.result = None

    def _prune_workspaces(self) -> None:
        for workspace in list(self.workspaces):
            workspace.prune_jobs()


class Workspace[Metadata]:
    """One user's graphs by name and jobs by id, in one `protocol`. Job ids start at 1.

    Every method is atomic. Hold `lock` to make a sequence of calls atomic.
    """

    def __init__(self, runtime: EngineRuntime, protocol: str) -> None:
        self.runtime = runtime
        self.protocol = protocol
        self.lock = threading.RLock()
        self._entries: dict[str, GraphEntry[Metadata]] = {}
        self._jobs: dict[int, EngineJob[Metadata]] = {}
        self._last_job_id = 0
        runtime.workspaces.append(self)

    def list_entries(self) -> list[GraphEntry[Metadata]]:
        """Return the entries of all graphs, including those that are loading or failed to load."""
        with self.lock:
            return list(self._entries.values())

    def list_jobs(self) -> list[EngineJob[Metadata]]:
        """Return the jobs, oldest first."""
        with self.lock:
            return list(self._jobs.values())

    def find_entry(self, graph_name: str) -> GraphEntry[Metadata] | None:
        """Return the entry of the graph `graph_name`, or None."""
        return self._entries.get(graph_name)

    def get_entry(self, graph_name: str) -> GraphEntry[Metadata]:
        """Return the entry of the graph `graph_name`, or raise ResourceNotFoundError."""
        entry = self.find_entry(graph_name)
        if entry is None:
            raise ResourceNotFoundError(
                f"Graph {graph_name[:MAX_QUOTED_CHARACTERS]} does not exist."
            )
        return entry

    def get_job(self, job_id: int | str) -> EngineJob[Metadata]:
        """Return the job `job_id`, which may be a URL segment, or raise ResourceNotFoundError."""
        id_string = str(job_id)[:_MAX_JOB_ID_DIGITS]
        job = self._jobs.get(int(id_string)) if id_string.isdecimal() else None
        if job is None:
            raise ResourceNotFoundError(f"Job {id_string} does not exist.")
        return job

    def submit_job(
        self, graph_name: str, metadata: Metadata, function: JobFunction
    ) -> EngineJob[Metadata]:
        """Queue and return a job that calls `function`. Raise AnalyticsError on a full queue."""

        def run_with_thread_limit(job: EngineJob[Any]) -> None:
            with use_threads(self.runtime.threads_per_job):
                function(job)

        with self.lock:
            job = EngineJob(self._last_job_id + 1, graph_name, metadata)
            self.runtime.job_queue.enqueue_job(job, run_with_thread_limit)
            self._last_job_id = job.id
            self._jobs[job.id] = job
            return job

    def submit_load(
        self, graph_name: str, metadata: Metadata, loader: GraphLoader
    ) -> EngineJob[Metadata]:
        """Queue and return a job that stores the graph from `loader` under `graph_name`.

        An existing graph of that name is replaced only if the load succeeds.
        """

        def load_and_register(job: EngineJob[Any]) -> None:
            graph = loader(job)
            with self.lock:
                job.raise_if_canceled()  # Deleting the graph during the load cancels the job.
                entry = self._entries[graph_name]
                entry.graph = graph
                entry.metadata = metadata

        with self.lock:
            entry = self.find_entry(graph_name)
            if entry:
                entry.require_not_loading()
            elif len(self._entries) >= _MAX_GRAPHS:
                raise AnalyticsError(
                    f"The limit of {_MAX_GRAPHS:,} graphs is reached; delete a graph.",
                    code=ErrorCode.LIMIT_EXCEEDED,
                )
            job = self.submit_job(graph_name, metadata, load_and_register)
            if entry and entry.graph:
                entry.load_job = job
            else:
                self._entries[graph_name] = GraphEntry(graph_name, job, metadata)
            return job

    def delete_graph(self, graph_name: str) -> None:
        """Remove the graph `graph_name` and cancel its load.

        Other active jobs on the graph keep it in memory until they finish.
        """
        with self.lock:
            self.runtime.job_queue.cancel_job(self.get_entry(graph_name).load_job)
            self._entries.pop(graph_name).graph = None
        release_unused_memory()

    def delete_job(self, job: EngineJob[Metadata]) -> None:
        """Cancel `job`, and remove it and its result."""
        with self.lock:
            self.runtime.job_queue.cancel_job(job)
            self._jobs.pop(job.id, None)
            job.result = None
        release_unused_memory()

    def prune_jobs(self) -> None:
        """Discard expired results, and remove all but the most recently finished jobs."""
        with self.lock:
            now = datetime.now(UTC)
            finished_jobs = [job for job in self._jobs.values() if not job.is_active]
            for job in finished_jobs:
                if job.result_expires_at and job.result_expires_at < now:
                    job.result = None
                    job.result_expires_at = None
            finished_jobs.sort(key=lambda job: job.finished_at or now)
            for job in finished_jobs[: -self.runtime.max_finished_jobs]:
                del self._jobs[job.id]


def _copy_without_views(graph: NumberedGraph) -> NumberedGraph:
    """Return a shallow copy of `graph` without cached views. Running jobs keep the original."""
    return NumberedGraph(
        graph.ids,
        graph.source,
        graph.target,
        graph.weight,
        attributes=graph.attributes,
        edge_attributes=graph.edge_attributes,
    )
