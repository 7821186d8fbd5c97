"""The analysis of one batch of scopes. `BatchAnalyser.analyse_batch` lists its steps."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import pyarrow as pa
import structlog

from athena_analytics.analysis.summaries import TOPIC_OUTLINE_COLUMNS
from athena_analytics.errors import BackendUnavailableError
from athena_analytics.pipeline.backends.backend import (
    Backend,
    BackendResult,
    GraphCounts,
    PreviousRun,
    RunContext,
)
from athena_analytics.pipeline.batch_metrics import (
    get_single_scope_metrics,
    measure_batch_scopes,
    sum_content_counts,
)
from athena_analytics.pipeline.comparison import write_history_tables
from athena_analytics.pipeline.duplicates import BatchDuplicates, find_batch_duplicates
from athena_analytics.pipeline.embedding_model import RunModel
from athena_analytics.pipeline.stage_reports import StageOutcome, StageRunner
from athena_analytics.settings.embeddings import MODEL_KEY
from athena_analytics.settings.job import JobSettings
from athena_analytics.snapshot.blobs import BlobSpool
from athena_analytics.snapshot.catalogue import PartitionRef, ScopeEntry, ScopeMetrics
from athena_analytics.snapshot.packing import (
    SnapshotTables,
    SnapshotWriter,
    TableWriter,
    pack_tables,
)
from athena_analytics.snapshot.scope_batch import BatchTables, split_batch
from athena_analytics.sources.source import Source
from athena_analytics.stores.result_store import ReportingRun
from athena_analytics.stores.run_log import RunLog
from athena_analytics.stores.run_record import RunRecord

log = structlog.get_logger()

# The backends whose converged result another run on the same input would reproduce.
REPEATABLE_BACKENDS = ("local", "spark")
# The change kinds for the vertices, communities and bridges of a whole scope.
_ADDITION_KINDS = ("arrived", "born", "bridge_gained")
_REMOVAL_KINDS = ("left", "gone", "bridge_lost")


@dataclass(frozen=True)
class Batch:
    """The input of one analysis.

    Attributes:
        source: The graph of all scopes of the batch.
        scope_count: The number of scopes.
        stored_record: The record of their stored result, or None if they are new.
        stored_tables: The tables of their stored result.
        on_loaded: Called after the graph has been read. It raises to reject the graph.
    """

    source: Source
    scope_count: int = 1
    stored_record: RunRecord | None = None
    stored_tables: SnapshotTables = field(default_factory=pack_tables)
    on_loaded: Callable[[GraphCounts], None] = lambda _: None


@dataclass(frozen=True)
class ScopeResult:
    """The output of the analysis for one scope.

    Attributes:
        partition: The new partition, whose blobs are in the analyser's spool.
        metrics: The metrics for its catalogue entry.
        stages: The names of the stages that have values in it.
        is_repeatable: Whether another run on the same input would produce the same partition.
    """

    partition: PartitionRef
    metrics: ScopeMetrics
    stages: tuple[str, ...]
    is_repeatable: bool


class _BatchOutput:
    """The destination of a batch's tables, and the counts of its graph once that is loaded.

    A single scope is streamed to its partition writer. Several scopes are collected in
    `buffered_tables` first, and then split among their writers.
    """

    def __init__(self, batch: Batch, spool: BlobSpool, *, stores_edges: bool) -> None:
        excluded_tables = () if stores_edges else ("edges",)
        self.writers = [SnapshotWriter(spool, excluded_tables) for _ in range(batch.scope_count)]
        self.buffered_tables = BatchTables() if batch.scope_count > 1 else None
        self.tables: TableWriter = self.buffered_tables or self.writers[0]
        self.graph_counts: GraphCounts  # Set by `accept_graph`, which every backend calls.
        self._batch = batch

    def accept_graph(self, counts: GraphCounts) -> None:
        """Store `counts`, and pass them to the batch's `on_loaded`."""
        self.graph_counts = counts
        self._batch.on_loaded(counts)

    def start_duplicate_search(self, executor: Executor) -> Future[BatchDuplicates]:
        """Start `find_batch_duplicates` on `executor`, for the tables written so far."""
        vertex_count = self.graph_counts.vertex_count
        tables = self.tables.to_reader()
        return executor.submit(find_batch_duplicates, tables, vertex_count, len(self.writers))

    def measure_scopes(self, result: BackendResult) -> list[ScopeMetrics]:
        """Return the metrics of each scope in `result`."""
        if self.buffered_tables is None:
            return [get_single_scope_metrics(result, self.graph_counts)]
        selection = self._batch.source.selection
        return measure_batch_scopes(self.buffered_tables, len(self.writers), selection)

    def flush_tables(self) -> None:
        """Split all buffered tables among the partition writers."""
        if self.buffered_tables is not None:
            split_batch(self.buffered_tables, self.writers)

    def write_duplicates(self, pairs: pa.Table) -> None:
        """Write `pairs` as the table `duplicates`, after `flush_tables` has written the others."""
        self.tables.append_rows("duplicates", pairs)
        if self.buffered_tables is not None:
            split_batch(self.buffered_tables, self.writers, ["duplicates"])


@dataclass
class BatchAnalyser:
    """Analyses the batches of one run, and accumulates `next_id` and the counts over them."""

    run: ReportingRun
    settings: JobSettings
    aliases: Source | None
    run_log: RunLog
    model: RunModel
    stage_runner: StageRunner
    spool: BlobSpool
    stores_edges: bool
    is_scoped: bool
    is_first_run: bool
    next_id: int
    moved_count: int = 0
    written_count: int = 0
    removed_count: int = 0
    change_counts: Counter[str] = field(default_factory=Counter)

    def analyse_batch(self, batch: Batch, backends: Iterable[Backend]) -> list[ScopeResult]:
        """Return the result of each scope of `batch`, from the first available of `backends`.

        Raises:
            BackendUnavailableError: If none of `backends` is available.
        """
        output = _BatchOutput(batch, self.spool, stores_edges=self.stores_edges)
        with ExitStack() as exit_stack:
            executor = exit_stack.enter_context(ThreadPoolExecutor(1))
            context = self._create_context(batch, output, executor)
            backend_name, result = self._run_backend(context, backends, exit_stack)
            duplicate_search = output.start_duplicate_search(executor)
            stage_outcomes = self.stage_runner.run_stages(result, output.writers)
            change_counts = write_history_tables(context, result, output.graph_counts.edge_count)
            scope_metrics = output.measure_scopes(result)
            output.flush_tables()
            duplicates = duplicate_search.result()
            output.write_duplicates(duplicates.pairs)
        self._accumulate_counts(result, scope_metrics, change_counts)
        return _finish_partitions(
            output.writers, backend_name, result, scope_metrics, duplicates.counts, stage_outcomes
        )

    def count_removals(
        self, old_entries: Sequence[ScopeEntry], new_entries: Sequence[ScopeEntry]
    ) -> None:
        """Count as removed the contents that `old_entries` have in excess of `new_entries`."""
        old_counts = sum_content_counts([entry.figures for entry in old_entries])
        new_counts = sum_content_counts([entry.figures for entry in new_entries])
        self.removed_count += old_counts[0] - new_counts[0]
        for kind, old_count, new_count in zip(_REMOVAL_KINDS, old_counts, new_counts, strict=True):
            self.change_counts[kind] += max(old_count - new_count, 0)
        old_edge_count = sum(entry.figures.edge_count for entry in old_entries)
        new_edge_count = sum(entry.figures.edge_count for entry in new_entries)
        self.change_counts["removed_edges"] += max(old_edge_count - new_edge_count, 0)

    def _create_context(self, batch: Batch, output: _BatchOutput, executor: Executor) -> RunContext:
        """Return the backend's input for `batch`, and start reading its topics on `executor`."""
        stored_topics = executor.submit(
            batch.stored_tables.read_table, "topics", TOPIC_OUTLINE_COLUMNS
        )
        previous_result = PreviousRun(
            batch.stored_record, self.next_id, batch.stored_tables, self.is_first_run, stored_topics
        )
        return RunContext(
            self.settings,
            batch.source,
            self.aliases,
            self.run_log,
            previous_result,
            self.stage_runner.requests,
            self.run,
            output.tables,
            output.accept_graph,
            self.model,
            self.is_scoped,
            batch.scope_count,
        )

    def _run_backend(
        self, context: RunContext, backends: Iterable[Backend], exit_stack: ExitStack
    ) -> tuple[str, BackendResult]:
        """Return the name and the result of the first available of `backends`.

        The result stays valid until `exit_stack` closes.
        """
        reasons: list[str] = []
        for backend in backends:
            self.run.update_record(backend=backend.name)
            if reasons:
                self.run.update_record(fallback_reason=" ".join(reasons))
            try:
                return backend.name, exit_stack.enter_context(backend.compute_result(context))
            except BackendUnavailableError as error:
                reasons.append(f"{backend.name} is unavailable: {error}")
                log.warning("back end unavailable", backend=backend.name, reason=str(error))
        self.run.update_record(backend=None)
        raise BackendUnavailableError(" ".join(reasons))

    def _accumulate_counts(
        self,
        result: BackendResult,
        scope_metrics: Sequence[ScopeMetrics],
        change_counts: dict[str, int] | None,
    ) -> None:
        """Add one batch to the totals. Without `change_counts`, all of its contents are new."""
        if change_counts is None:
            content_counts = sum_content_counts(scope_metrics)
            change_counts = dict(zip(_ADDITION_KINDS, content_counts, strict=True))
            change_counts["added_edges"] = sum(metrics.edge_count for metrics in scope_metrics)
        self.change_counts.update(change_counts)
        self.next_id = result.next_id
        self.moved_count += result.metrics.moved
        self.written_count += result.metrics.written
        self.removed_count += result.metrics.removed


def _finish_partitions(
    writers: Sequence[SnapshotWriter],
    backend_name: str,
    result: BackendResult,
    scope_metrics: Sequence[ScopeMetrics],
    duplicate_counts: Sequence[int],
    stage_outcomes: Sequence[StageOutcome],
) -> list[ScopeResult]:
    """Finish `writers`, and return their results. Each sequence has one element per scope."""
    converged = result.metrics.converged
    backend_details = result.metrics.backend_details
    is_search_repeatable = (
        backend_name in REPEATABLE_BACKENDS
        and bool(converged)
        and backend_details.get("topics_converged", True)
        and backend_details[MODEL_KEY] is not None  # The model may be available to the next run.
    )
    scope_results = []
    for writer, metrics, duplicate_count, stage_outcome in zip(
        writers, scope_metrics, duplicate_counts, stage_outcomes, strict=True
    ):
        metrics = replace(
            metrics,
            duplicate_count=duplicate_count,
            converged=converged,
            backend=backend_name,
            backend_details=backend_details,
        )
        is_repeatable = is_search_repeatable and stage_outcome.is_repeatable
        scope_results.append(
            ScopeResult(
                writer.finish_partition(), metrics, stage_outcome.stage_names, is_repeatable
            )
        )
    return scope_results
