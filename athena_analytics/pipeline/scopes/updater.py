"""Analysis of the changed scopes of a partitioned graph, with failures isolated by scope."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import structlog

from athena_analytics.errors import (
    AnalyticsError,
    BackendUnavailableError,
    CorruptDataError,
    ErrorCode,
)
from athena_analytics.pipeline.batch_analysis import Batch, BatchAnalyser, ScopeResult
from athena_analytics.pipeline.failures import to_analytics_error
from athena_analytics.pipeline.job import Job
from athena_analytics.pipeline.scopes.batch_source import (
    BatchSource,
    CommunityClaims,
    InvalidScopesError,
    estimate_size,
)
from athena_analytics.pipeline.scopes.batching import get_method_key, make_batches
from athena_analytics.pipeline.scopes.pruning import PrunedSource
from athena_analytics.pipeline.stage_reports import StageRunner
from athena_analytics.scopes import Scope
from athena_analytics.snapshot.catalogue import Catalogue, ScopeEntry, ScopeMetrics
from athena_analytics.snapshot.history_schema import HISTORY_SCHEMAS
from athena_analytics.snapshot.packing import PackedPartition, SnapshotTables, open_partitions
from athena_analytics.snapshot.schema import EDGES
from athena_analytics.snapshot.scope_batch import merge_partitions, read_partition
from athena_analytics.sources.scoped_source import ScopedSource
from athena_analytics.stores.run_record import RunRecord
from athena_analytics.stores.scope_records import make_scope_record

log = structlog.get_logger()

_PREVIOUS_TABLES = ("entities", "topics", *HISTORY_SCHEMAS)
_MAX_NAMED_SCOPES = 5
_DAMAGED_MESSAGE = "Its stored result is damaged beyond repair; `forget` it, and run again."


class ScopeUpdater:
    """Analyses scopes in batches, and continues with the others if a scope fails.

    Attributes:
        entries: The catalogue entry of each scope, updated in place. Initially, it has the stored
            entries of the scopes that still exist.
        errors: The error message of each scope that failed.
    """

    def __init__(
        self,
        job: Job,
        analyser: BatchAnalyser,
        scoped_source: ScopedSource,
        catalogue: Catalogue,
        entries: dict[Scope, ScopeEntry],
        settings_digest: str | None,
    ) -> None:
        self.entries = entries
        self.errors: dict[Scope, str] = {}
        self._job = job
        self._analyser = analyser
        self._run = analyser.run
        self._scoped_source = scoped_source
        self._catalogue = catalogue
        self._settings_digest = settings_digest
        self._graph_size = job.source.estimate_graph_size()
        self._claims: CommunityClaims | None = None
        is_precomputed = job.settings.backend[0] == "precomputed"
        if is_precomputed or analyser.is_first_run:  # The source's community ids are inherited.
            self._claims = CommunityClaims(is_strict=is_precomputed)
            # A new id must not collide with one that a later batch inherits.
            analyser.next_id = max(analyser.next_id, scoped_source.max_community_id + 1)

    def update_scopes(self, scopes: Sequence[Scope]) -> None:
        """Analyse `scopes`, and replace their `entries`."""
        scopes_by_method = defaultdict(list)
        for scope in scopes:
            scopes_by_method[get_method_key(self.entries.get(scope))].append(scope)
        summaries = self._scoped_source.summaries
        memory_limit = self._job.settings.memory_limit
        done_count = 0
        for group in scopes_by_method.values():
            for batch_scopes in make_batches(group, summaries, self._graph_size, memory_limit):
                self._run.report_progress("analysing scopes", done_count, len(scopes))
                self._update_batch(batch_scopes)
                done_count += len(batch_scopes)
        for scope, error in self.errors.items():
            log.error("scope failed", tenant=scope.tenant, user=scope.user, error=error)
            self.entries[scope] = self._make_failed_entry(scope, error)

    def _update_batch(self, scopes: list[Scope]) -> None:
        """Analyse `scopes` as one batch, and retry without those that fail."""
        while scopes:
            try:
                self._analyse_batch(scopes)
                return
            except InvalidScopesError as exception:
                self.errors |= exception.errors
            except (BackendUnavailableError, MemoryError) as exception:
                self.errors |= dict.fromkeys(
                    scopes, to_analytics_error(exception).format_redacted_message()
                )
            scopes = [scope for scope in scopes if scope not in self.errors]

    def _analyse_batch(self, scopes: list[Scope]) -> None:
        summaries = [self._scoped_source.summaries[scope] for scope in scopes]
        size = estimate_size(summaries, self._graph_size)
        source = BatchSource(self._job.source, self._scoped_source, scopes, size, self._claims)
        batch = self._make_batch(source, scopes)
        backends = self._job.make_backends(self._job.settings.backend)
        try:
            results = self._analyser.analyse_batch(batch, backends)
        except CorruptDataError:  # The tables of a single scope are decoded lazily.
            raise InvalidScopesError(dict.fromkeys(scopes, _DAMAGED_MESSAGE)) from None

        # A scope that was modified while it was read could revert, and match its digest again.
        modified_scopes = self._scoped_source.find_modified_scopes(scopes)
        context = self._dump_context()
        for index, (scope, result) in enumerate(zip(scopes, results, strict=True)):
            edge_counts = {name: int(counts[index]) for name, counts in source.edge_counts.items()}
            expires_at = float(source.expires_at[index])
            is_repeatable = result.is_repeatable and scope not in modified_scopes
            self.entries[scope] = ScopeEntry(
                scope=scope,
                partition=result.partition,
                figures=replace(result.metrics, **edge_counts),  # type: ignore[arg-type]
                context=context,
                updated_at=self._run.record.started_at.timestamp(),
                stages=result.stages,
                source_digest=summaries[index].digest,
                settings_digest=self._settings_digest if is_repeatable else None,
                expires_at=expires_at if math.isfinite(expires_at) else None,
            )

    def _make_batch(self, source: BatchSource, scopes: list[Scope]) -> Batch:
        """Return the batch of `scopes`, which have a stored partition either all or none."""
        first_entry = self.entries.get(scopes[0])
        if first_entry is None or not first_entry.partition:
            return Batch(source, len(scopes))
        record = make_scope_record(first_entry, self._catalogue.root)
        return Batch(source, len(scopes), record, self._read_stored_tables(scopes))

    def _read_stored_tables(self, scopes: list[Scope]) -> SnapshotTables:
        """Return the merged tables of `scopes`, or raise `InvalidScopesError` for damaged ones."""
        partitions = self._open_partitions(scopes)
        if len(scopes) == 1:
            return partitions[0]
        decoded_partitions = []
        errors = {}
        for scope, partition in zip(scopes, partitions, strict=True):
            try:
                tables = read_partition(partition, _PREVIOUS_TABLES)
            except CorruptDataError:
                errors[scope] = _DAMAGED_MESSAGE
                continue
            try:
                tables["edges"] = partition.read_table("edges")
            except CorruptDataError:
                # They only serve to count changes, and this run replaces them.
                tables["edges"] = EDGES.empty_table()
            decoded_partitions.append(tables)
        if errors:
            raise InvalidScopesError(errors)
        return merge_partitions(decoded_partitions, [*_PREVIOUS_TABLES, "edges"])

    def _open_partitions(self, scopes: list[Scope]) -> list[PackedPartition]:
        references = filter(None, (self.entries[scope].partition for scope in scopes))
        return open_partitions(list(references), self._catalogue.read_blobs)

    def _make_failed_entry(self, scope: Scope, error: str) -> ScopeEntry:
        """Return the entry of `scope` with `error`, and its stored result less any deleted data."""
        record = self._run.record
        empty_entry = ScopeEntry(
            scope,
            None,
            ScopeMetrics(),
            self._dump_context(),
            record.started_at.timestamp(),
            error=error,
        )
        entry = self.entries.get(scope)
        if entry is None or entry.partition is None:
            return empty_entry
        entry = replace(entry, error=error, source_digest=None, settings_digest=None)
        try:
            result = self._analyse_pruned_scope(entry)
        except (
            CorruptDataError,
            BackendUnavailableError,
        ):  # The partition may contain deleted data, so it is dropped.
            self._analyser.removed_count += entry.figures.vertex_count
            return empty_entry
        if result is None:
            return entry
        # The partition has the changes of this run, but weights decayed with the previous settings.
        context = RunRecord.model_validate_json(entry.context).model_copy(
            update={"id": record.id, "started_at": record.started_at, "finished_at": None}
        )
        return replace(
            entry,
            context=context.dump_context(),
            partition=result.partition,
            figures=result.metrics,
            stages=result.stages,
            written_digest=None,
        )

    def _analyse_pruned_scope(self, entry: ScopeEntry) -> ScopeResult | None:
        """Return the stored topics of `entry` without deleted data, or None if there is none."""
        [partition] = self._open_partitions([entry.scope])
        record = make_scope_record(entry, self._catalogue.root)
        selection = record.selection or self._job.source.selection
        source = PrunedSource(partition, self._scoped_source, entry.scope, selection)
        # A newly converted result has no context, and its labels may have other owners' names.
        if source.is_complete and self._catalogue.root.context is not None:
            return None
        analyser = self._analyser
        stage_requests = [
            request
            for request in analyser.stage_runner.requests
            if request.stage.name in entry.stages
        ]
        pruning_analyser = replace(
            analyser,
            settings=analyser.settings.model_copy(update={"fresh": False}),
            stage_runner=StageRunner(self._run, stage_requests, must_redact=True),
        )
        batch = Batch(source, 1, record, partition)
        [result] = pruning_analyser.analyse_batch(batch, self._job.make_backends(["precomputed"]))
        analyser.removed_count = pruning_analyser.removed_count
        analyser.written_count = pruning_analyser.written_count
        return result

    def _dump_context(self) -> str:
        record: RunRecord = self._run.record.model_copy(update={"directed": self._job.is_directed})
        return record.dump_context()


def make_scope_failure(errors: Mapping[Scope, str]) -> AnalyticsError:
    """Return the error of a run with the scope `errors`. It names the first few scopes."""
    named_scopes = sorted(errors)[:_MAX_NAMED_SCOPES]
    summary = f"Scopes that failed and keep their last result: {len(errors):,}."
    details = [f"For {scope}: {errors[scope]}" for scope in named_scopes]
    if len(named_scopes) < len(errors):
        details.append("`scopes` lists the others.")
    distinct_messages = dict.fromkeys(errors[scope] for scope in named_scopes)
    error = AnalyticsError(" ".join([summary, *details]), code=ErrorCode.SCOPE_FAILED)
    return error.with_redacted_message(" ".join([summary, *distinct_messages]))
