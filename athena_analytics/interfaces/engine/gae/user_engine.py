"""One user's graphs, jobs and services, and the GAE requests that act on them."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from flask import g

from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.interfaces.engine.core import Core, Workspace
from athena_analytics.interfaces.engine.gae import bodies, loads
from athena_analytics.interfaces.engine.gae.algorithms import (
    Algorithm,
    JobResult,
    aggregate,
    loaded_attribute,
)
from athena_analytics.interfaces.engine.gae.databases import Databases
from athena_analytics.interfaces.engine.gae.responses import (
    FINE,
    JobInfo,
    Origin,
    show_graph,
    show_job,
)
from athena_analytics.interfaces.engine.gae.services import Services
from athena_analytics.interfaces.engine.gae.storing import store, warn_if_loaded_from
from athena_analytics.interfaces.engine.jobs import Job, Work
from athena_analytics.interfaces.engine.login import current_caller
from athena_analytics.interfaces.web.inputs import read_body

Reply = dict[str, Any]

_AGGREGATION_BYTES = 96  # For each vertex.


class UserEngine:
    """GAE as one user sees it. Its ids count from 1, and name nothing of another user's."""

    def __init__(self, space: Workspace[JobInfo], databases: Databases) -> None:
        self.space, self._databases, self._core = space, databases, space.core
        self.services = Services(space)
        self._last_graph = 0

    def load_collections(self) -> Reply:
        body = read_body(bodies.LoadData)
        arango = self._databases.settings_for(body, current_caller())
        return self._load(body, partial(loads.load_collections, body, arango, self._core.memory))

    def load_queries(self) -> Reply:
        body = read_body(bodies.LoadDataAql)
        arango = self._databases.settings_for(body, current_caller())
        return self._load(body, partial(loads.load_queries, body, arango, self._core.memory))

    def compute(self, algorithm: Algorithm) -> Reply:
        body = read_body(algorithm.body)
        entry = self.space.entry(str(body.graph_id))
        graph = entry.ready()
        wanted = algorithm.request(body, graph)

        def work(job: Job[JobInfo]) -> None:
            with self._core.computed(job, graph, wanted) as result:
                job.result = algorithm.result(graph, result.columns[algorithm.stage])
            if not result.converged:
                job.warnings.append("maximum_supersteps ended it before the values had settled.")

        return self._submit(entry.load, algorithm.comp_type, algorithm.total, work)

    def aggregate(self) -> Reply:
        body = read_body(bodies.Aggregate)
        name = str(body.graph_id)
        graph, source = self.space.entry(name).ready(), self.space.job(body.job_id)
        if source.info.comp_type not in ("WCC", "SCC") or source.graph != name:
            raise UsageError(f"Job {source.id} is no WCC or SCC job on graph {name}.")
        components = _result(source).values
        attribute = loaded_attribute(body.aggregation_attribute, graph)

        def work(job: Job[JobInfo]) -> None:
            with self._core.memory.reserved(_AGGREGATION_BYTES * len(components), job.progress):
                job.result = aggregate(graph, components, attribute)

        return self._submit(source, "ComponentsAggregation", 1, work)

    def store(self) -> Reply:
        body = read_body(bodies.StoreResults)
        jobs = [self.space.job(number) for number in body.job_ids]
        arango = self._databases.settings_for(body, current_caller())
        self._databases.check_target(body.target_collection)
        results = dict(zip(body.attribute_names, map(_result, jobs), strict=True))
        if len({len(result.ids) for result in results.values()}) > 1:
            raise UsageError("These jobs differ in their number of results; store them separately.")

        def work(job: Job[JobInfo]) -> None:
            warn_if_loaded_from(body, [one.info.origin for one in jobs], results, job)
            store(results, body.target_collection, arango, job)

        return self._submit(jobs[0], "Store Operation", 1, work)

    def jobs(self) -> list[Reply]:
        return [show_job(job) for job in self.space.jobs()]

    def job(self, number: str) -> Reply:
        return show_job(self.space.job(number))

    def delete_job(self, number: str) -> Reply:
        job = self.space.job(number)
        self.space.delete_job(job)
        return {"job_id": job.id, "error": False, **FINE}

    def graphs(self) -> list[Reply]:
        self._forget_failures()
        return [show_graph(entry) for entry in self.space.entries()]

    def graph(self, name: str) -> Reply:
        self._forget_failures()
        graph = show_graph(self.space.entry(name))
        # One client looks for the counts here.
        size = {"vertex_count": graph["number_of_vertices"], "edge_count": graph["number_of_edges"]}
        return {"graph": graph, **size, **FINE}

    def delete_graph(self, name: str) -> Reply:
        self.space.delete_graph(name)
        return {"graph_id": int(name), **FINE}

    def _load(self, body: bodies.Transfer, read: Callable[[Job[Any]], NumberedGraph]) -> Reply:
        self._forget_failures()
        info = JobInfo(g.service, "", 2, Origin(body.database))
        with self.space.lock:
            job = self.space.load(str(self._last_graph + 1), info, read)
            self._last_graph += 1
        return {"job_id": job.id, "graph_id": int(job.graph), **FINE}

    def _submit(self, earlier: Job[JobInfo], comp_type: str, total: int, work: Work) -> Reply:
        """Queue a job on the same graph as an earlier one."""
        info = JobInfo(g.service, comp_type, total, earlier.info.origin)
        job = self.space.submit(earlier.graph, info, work)
        return {"job_id": job.id, **FINE}

    def _forget_failures(self) -> None:
        """Delete graphs whose load failed. GAE has no status, so they would look empty."""
        with self.space.lock:
            for entry in self.space.entries():
                if not entry.load.active and entry.graph is None:
                    self.space.delete_graph(entry.name)


class UserEngines:
    """Makes an engine for each user at that user's first request."""

    def __init__(self, core: Core, databases: Databases) -> None:
        self._core, self._databases = core, databases
        self._by_user: dict[str | None, UserEngine] = {None: self._make()}
        self._lock = threading.Lock()

    def current(self) -> UserEngine:
        """Return the engine of the user who sent the current request."""
        user = current_caller().user
        with self._lock:
            if user not in self._by_user:
                self._by_user[user] = self._make()
            return self._by_user[user]

    def _make(self) -> UserEngine:
        return UserEngine(Workspace(self._core, "gae"), self._databases)


def _result(job: Job[JobInfo]) -> JobResult:
    result: JobResult | None = job.result
    if job.state != "done" or result is None:
        raise UsageError(
            f"Job {job.id} has no results{' yet' if job.active else ''}.", code=ErrorCode.CONFLICT
        )
    return result
