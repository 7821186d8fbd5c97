"""Prometheus metrics of the engine's process, graphs, jobs and requests."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, get_args

from flask import Flask, Response, request
from prometheus_client import CollectorRegistry, Counter, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_LATEST
from prometheus_client.registry import Collector

from athena_analytics.interfaces.engine.jobs import JobState
from athena_analytics.interfaces.engine.workspace import EngineRuntime, Workspace

_METRIC_PREFIX = "memos_analytics_engine_"


def register_metrics(app: Flask, runtime: EngineRuntime) -> None:
    """Make `app` count its requests, and serve them and the state of `runtime` at /metrics."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_WorkspaceCollector(runtime))
    request_counter = Counter(
        f"{_METRIC_PREFIX}requests", "Requests handled.", ["route", "status"], registry=registry
    )

    @app.after_request
    def count_request(response: Response) -> Response:
        route = request.url_rule.rule if request.url_rule else "unknown"
        request_counter.labels(route, response.status_code).inc()
        return response

    @app.get("/metrics")
    @app.get("/api/v1/metrics")
    def get_metrics() -> Response:
        return Response(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)


class _WorkspaceCollector(Collector):
    """Collects the counts of graphs, vertices, edges and jobs, summed for each protocol."""

    def __init__(self, runtime: EngineRuntime) -> None:
        self._runtime = runtime

    def collect(self) -> Iterator[Metric]:
        graph_gauge = _make_gauge("graphs", "Loaded graphs.", ["protocol"])
        vertex_gauge = _make_gauge("vertices", "Loaded vertices.", ["protocol"])
        edge_gauge = _make_gauge("edges", "Loaded edges.", ["protocol"])
        job_gauge = _make_gauge("jobs", "Active and retained jobs.", ["protocol", "state"])
        workspaces_by_protocol: dict[str, list[Workspace[Any]]] = defaultdict(list)
        for workspace in self._runtime.workspaces:
            workspaces_by_protocol[workspace.protocol].append(workspace)
        for protocol, workspaces in workspaces_by_protocol.items():
            entries = [entry for workspace in workspaces for entry in workspace.list_entries()]
            graphs = [graph for entry in entries if (graph := entry.graph)]
            graph_gauge.add_metric([protocol], len(graphs))
            vertex_gauge.add_metric([protocol], sum(graph.vertex_count for graph in graphs))
            edge_gauge.add_metric([protocol], sum(graph.edge_count for graph in graphs))
            states = [job.state for workspace in workspaces for job in workspace.list_jobs()]
            for state in get_args(JobState):
                job_gauge.add_metric([protocol, state], states.count(state))
        yield from (graph_gauge, vertex_gauge, edge_gauge, job_gauge)


def _make_gauge(name: str, help_text: str, label_names: list[str]) -> GaugeMetricFamily:
    return GaugeMetricFamily(_METRIC_PREFIX + name, help_text, labels=label_names)
