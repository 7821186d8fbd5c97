"""The `Backend` interface, and the types of its input and its result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from athena_analytics.algorithms.catalogue.stage import StageRequest
from athena_analytics.analysis.entity_changes import EntityChanges
from athena_analytics.pipeline.embedding_model import RunModel
from athena_analytics.settings.job import JobSettings
from athena_analytics.snapshot.packing import SnapshotTables, TableWriter
from athena_analytics.sources.source import Source
from athena_analytics.stores.result_store import ReportingRun
from athena_analytics.stores.run_log import RunLog
from athena_analytics.stores.run_record import RunRecord


@dataclass(frozen=True)
class GraphCounts:
    """The size and the checksums of a loaded graph.

    Attributes:
        vertex_count: The number of vertices.
        edge_count: The number of edges that were loaded.
        skipped_edges: The number of edges that were skipped because an endpoint is missing.
        untimed_edges: The number of loaded edges without a timestamp.
        digest: The sum, modulo 2**64, of the vertices' hashes and the edges' endpoint checksum.
        weights_digest: The checksum of the edges including their values.
        diagnostics: What the readers of a split `Source` returned, for its report.
    """

    vertex_count: int
    edge_count: int
    skipped_edges: int
    untimed_edges: int
    digest: int
    weights_digest: int
    diagnostics: Sequence[Any] = ()


@dataclass(frozen=True)
class PreviousRun:
    """The stored result of the previous run, for the scopes of one batch.

    Attributes:
        record: The record of that run, or None if the scopes are new.
        next_id: The lowest topic id that may be assigned.
        tables: The stored tables.
        is_first_run: Whether the store is empty, in which case the source's ids are adopted.
        topics_future: The stored topics, which are read concurrently with the graph.
    """

    record: RunRecord | None
    next_id: int
    tables: SnapshotTables
    is_first_run: bool
    topics_future: Future[pa.Table]

    @property
    def topics(self) -> pa.Table:
        """The `TOPIC_OUTLINE_COLUMNS` of the stored topics. This blocks until they are read."""
        return self.topics_future.result()


@dataclass(frozen=True)
class RunContext:
    """The inputs and callbacks with which a back end analyses one batch of scopes.

    Attributes:
        settings: The settings of the run.
        source: The graph of the batch.
        aliases: A graph whose edges are the pairs of ids that denote the same entity, or None.
        run_log: The records of all runs.
        previous_run: The stored result of the batch's scopes.
        stages: The requested stages.
        run: Receives progress, timings and warnings.
        snapshot: Receives the tables `edges`, `entities` and `topics`.
        on_loaded: Must be called once the graph is read. It raises if the run must not continue.
        model: The embedding model.
        is_scoped: Whether the graph is partitioned by owner.
        scope_count: The number of scopes in the batch.
    """

    settings: JobSettings
    source: Source
    aliases: Source | None
    run_log: RunLog
    previous_run: PreviousRun
    stages: Sequence[StageRequest]
    run: ReportingRun
    snapshot: TableWriter
    on_loaded: Callable[[GraphCounts], None]
    model: RunModel
    is_scoped: bool = False
    scope_count: int = 1

    @property
    def is_undirected(self) -> bool:
        """Whether stages treat the edges as undirected. It is valid once the edges are read."""
        return self.settings.undirected or not self.source.is_directed

    @property
    def vertex_attributes(self) -> list[str]:
        """The names of the vertex attributes that `stages` read."""
        return list_vertex_attributes(self.stages)

    @property
    def edge_attributes(self) -> list[str]:
        """The names of the edge attributes that `stages` read."""
        return list_edge_attributes(self.stages)


def list_vertex_attributes(stages: Sequence[StageRequest]) -> list[str]:
    """Return the sorted names of the vertex attributes that `stages` read."""
    return sorted({name for stage in stages for name in stage.params.get_vertex_attributes()})


def list_edge_attributes(stages: Sequence[StageRequest]) -> list[str]:
    """Return the sorted names of the edge attributes that `stages` read."""
    return sorted({name for stage in stages for name in stage.params.get_edge_attributes()})


@dataclass(frozen=True)
class RunMetrics:
    """The metrics of a batch's result. Each is named as the `RunRecord` field that it feeds."""

    topic_counts: list[int]
    modularity: float | None
    largest_share: float | None
    bridge_count: int
    moved: int
    written: int
    removed: int
    converged: bool | None
    weights_as_of: float | None
    lone_count: int = 0  # Isolated vertices, which `topic_counts` excludes.
    backend_details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class StageOutput:
    """The result of one stage. `values` has a row per vertex, in order, in one or more chunks."""

    values: Iterable[pa.Table]
    rounds: int | None
    converged: bool
    summary: dict[str, Any]


@dataclass(frozen=True)
class BackendResult:
    """What a back end returns in addition to the tables that it wrote to the snapshot.

    Attributes:
        metrics: The metrics for the run record.
        next_id: The lowest topic id that the next batch or run may assign.
        topics: The `TOPIC_OUTLINE_COLUMNS` of the new topics.
        compute_movement: Computes how the entities moved between topics since the previous run.
        run_stage: Runs a requested stage on the scope with the given index in the batch.
    """

    metrics: RunMetrics
    next_id: int
    topics: pa.Table
    compute_movement: Callable[[], EntityChanges]
    run_stage: Callable[[StageRequest, int], StageOutput]


class Backend(ABC):
    """A strategy that assigns a community to each vertex."""

    name: str

    @abstractmethod
    def compute_result(self, context: RunContext) -> AbstractContextManager[BackendResult]:
        """Return a context manager that computes the result, and releases its resources on exit.

        Raises:
            BackendUnavailableError: On entry, if the next back end should be tried. This must
            happen before
                the loaded graph is reported to `context`.
        """
