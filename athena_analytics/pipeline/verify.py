"""Read-only verification of the stored result against the graph, scope by scope."""

from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.clustering import Clustering
from athena_analytics.analysis.schemas import get_column_array
from athena_analytics.errors import CorruptDataError, NotInResultError
from athena_analytics.pipeline.commit import StoredResult
from athena_analytics.pipeline.recount import MAX_LISTED_ITEMS, Recount, recount_batch
from athena_analytics.pipeline.scopes.batch_source import (
    BatchSource,
    InvalidScopesError,
    estimate_size,
)
from athena_analytics.pipeline.scopes.batching import get_method_key, make_batches
from athena_analytics.pipeline.scopes.discovery import open_scopes
from athena_analytics.runtime import resource_limits
from athena_analytics.runtime.progress import Progress
from athena_analytics.scopes import ALL_SCOPES, Scope, ScopeFilter
from athena_analytics.snapshot.catalogue import ScopeEntry
from athena_analytics.snapshot.packing import SnapshotTables, open_partitions
from athena_analytics.snapshot.scope_batch import merge_partitions, read_partition
from athena_analytics.sources.scoped_source import ScanRequest, ScopedSource, ScopeSummary
from athena_analytics.sources.source import Source
from athena_analytics.stores.result_store import Storage, require_owners, require_result
from athena_analytics.stores.run_record import RunRecord

_CHECKED_TABLES = ("entities", "topics")


@dataclass
class Verification:
    """A summary of the stored result, and its differences from the current graph.

    If several scopes were checked, no field names an entity.

    Attributes:
        record: The record of the stored result.
        collections: The vertex count of each collection.
        edge_count: The number of edges that were checked.
        communities: The `TOPICS` rows of the largest communities.
        bridges: The entities with the highest bridge scores.
        drift: A message for each way in which the graph has changed since the run.
        drift_explains_mismatches: Whether the drift may be the cause of the mismatches.
        mismatch_count: The number of vertices whose stored values do not match the graph.
        mismatches: A message for each of the first `MAX_LISTED_ITEMS` of those.
        topic_errors: A message for each violation by a topic.
    """

    record: RunRecord
    collections: Counter[str] = field(default_factory=Counter)
    edge_count: int = 0
    communities: list[dict[str, Any]] = field(default_factory=list)
    bridges: list[dict[str, Any]] = field(default_factory=list)
    drift: list[str] = field(default_factory=list)
    drift_explains_mismatches: bool = False
    mismatch_count: int = 0
    mismatches: list[str] = field(default_factory=list)
    topic_errors: list[str] = field(default_factory=list)

    def add_counts(self, recount: Recount) -> None:
        """Add the vertex and edge counts of `recount`."""
        self.collections.update(_count_by_collection(get_column_array(recount.vertices, "_id")))
        self.edge_count += recount.scan.counts.edge_count

    def add_entity_findings(self, recount: Recount, tables: SnapshotTables) -> None:
        """Set the findings from the `recount` and `tables` of the only scope, naming entities."""
        scores = recount.bridge_scores
        top_rows = np.argsort(-scores, kind="stable")[:MAX_LISTED_ITEMS]
        top_rows = top_rows[scores[top_rows] > 0]
        bridges = recount.vertices.select(["_id", "name"]).take(top_rows)
        self.bridges = bridges.append_column("bridge_score", [scores[top_rows]]).to_pylist()
        self.communities = _list_largest_communities(tables.read_table("topics"))
        self.mismatch_count = len(recount.mismatch_scopes)
        self.mismatches = recount.mismatches
        self.topic_errors = [message for _, message in recount.topic_errors]

    def add_scope_findings(
        self, recount: Recount, scopes: list[Scope], ignored_scopes: set[Scope]
    ) -> None:
        """Add the findings of `recount` for `scopes` except `ignored_scopes`, naming no entity."""
        for index, count in Counter(recount.mismatch_scopes.tolist()).items():
            if scopes[index] not in ignored_scopes:
                self.mismatch_count += count
                if len(self.mismatches) < MAX_LISTED_ITEMS:
                    self.mismatches.append(f"{count:,} in {scopes[index]}")
        self.topic_errors += [
            f"{message}, in {scopes[index]}"
            for index, message in recount.topic_errors
            if scopes[index] not in ignored_scopes
        ]


def verify_result(
    source: Source, storage: Storage, progress: Progress, scope_filter: ScopeFilter = ALL_SCOPES
) -> Verification:
    """Compare the scopes of `storage` that match `scope_filter` with the graph in `source`.

    In a partitioned graph, a scope that has changed since its run is skipped and reported as drift.

    Raises:
        CorruptDataError: If a stored blob is missing or fails its checksum.
        NotInResultError: If `scope_filter` matches no stored scope.
    """
    stored = StoredResult.from_store(storage.results, scope_filter)
    verification = Verification(require_result(stored.head.record))
    if stored.damaged_keys:
        raise CorruptDataError("The stored result is damaged; the next run repairs it.")
    require_owners(stored.catalogue, scope_filter)
    entries = stored.catalogue.list_entries(scope_filter)
    if scope_filter.is_restrictive and not entries:
        raise NotInResultError(f"The stored result has no scope with {scope_filter}.")
    if stored.catalogue.root.partitioning.is_scoped:
        _verify_scoped_graph(verification, source, stored, progress)
    elif entries:
        _verify_unscoped_graph(verification, source, stored, entries[0], progress)
    source.build_report()
    for run in storage.log.list_runs(1):
        if run.partly_stored and not run.is_finished:
            verification.drift.append(f"run {run.id} is writing newer results")
            verification.drift_explains_mismatches = True
    return verification


def _verify_unscoped_graph(
    verification: Verification,
    source: Source,
    stored: StoredResult,
    entry: ScopeEntry,
    progress: Progress,
) -> None:
    """Add to `verification` the findings for a graph whose only scope is that of `entry`."""
    tables = _read_checked_tables(stored, [entry])
    recount = recount_batch(source, tables, entry.figures, stored.store, progress)
    verification.add_counts(recount)
    verification.add_entity_findings(recount, tables)
    drift = _describe_drift(verification.record, recount, is_legacy=stored.head.is_legacy)
    if drift:
        verification.drift.append(drift)
        verification.drift_explains_mismatches = True


def _describe_drift(record: RunRecord, recount: Recount, *, is_legacy: bool) -> str | None:
    """Return how the graph of `recount` differs from the digests in `record`, or None."""
    counts = recount.scan.counts
    if f"{counts.digest:016x}" != record.graph_digest:
        return (
            f"the vertices or edges differ: the graph had {record.vertex_count:,} vertices and "
            f"{record.edge_count:,} edges, and now has {counts.vertex_count:,} and "
            f"{counts.edge_count:,}"
        )
    # The legacy formats computed the digest of the edge values differently.
    if not is_legacy and record.weights_digest not in (None, f"{counts.weights_digest:016x}"):
        return "the endpoints are unchanged, but some edges' weights, relations or times differ"
    if ids_digest := record.backend_details.get("ids_digest"):
        source_clustering = Clustering.from_community_ids(
            get_column_array(recount.vertices, "community_id")
        )
        if ids_digest != source_clustering.compute_digest(recount.scan.vertex_hashes):
            return "the precomputed ids have changed"
    return None


def _verify_scoped_graph(
    verification: Verification, source: Source, stored: StoredResult, progress: Progress
) -> None:
    """Add to `verification` the findings for the unchanged scopes, and a count of the others."""
    partitioning = stored.catalogue.root.partitioning
    vertex_attributes = ["topic_path"] if source.is_live else []
    request = ScanRequest(stored.scope_filter, vertex_attributes, (), partitioning, progress)
    scoped_source = open_scopes(source, request)
    entries = stored.catalogue.list_entries(stored.scope_filter)
    if scoped_source is None:
        if entries:
            verification.drift.append("the graph has no owner attribute")
        return
    summaries = scoped_source.summaries
    with closing(scoped_source):
        unchanged_entries = [
            entry for entry in entries if _is_source_unchanged(entry, summaries.get(entry.scope))
        ]
        modified_scopes = _verify_batches(
            verification, source, scoped_source, stored, unchanged_entries, progress
        )
    scope_count = len({entry.scope for entry in entries}.union(summaries))
    skipped_count = scope_count - len(unchanged_entries) + len(modified_scopes)
    if skipped_count:
        verification.drift.append(
            f"{skipped_count:,} of {scope_count:,} scopes have changed or await a run, and were "
            "not checked"
        )


def _verify_batches(
    verification: Verification,
    source: Source,
    scoped_source: ScopedSource,
    stored: StoredResult,
    entries: list[ScopeEntry],
    progress: Progress,
) -> set[Scope]:
    """Verify the scopes of `entries`, and return those that were modified while being read."""
    is_single_scope = len(stored.catalogue.list_entries(stored.scope_filter, limit=2)) == 1
    # No result is written back to a vertex that several scopes can share.
    store = None if scoped_source.partitioning.shares_vertices else stored.store
    summaries = scoped_source.summaries
    graph_size = source.estimate_graph_size()
    entries_by_method: dict[tuple[object, ...], dict[Scope, ScopeEntry]] = defaultdict(dict)
    for entry in entries:
        entries_by_method[get_method_key(entry)][entry.scope] = entry

    modified_scopes: set[Scope] = set()
    for entry_by_scope in entries_by_method.values():
        memory_limit = resource_limits.get_memory_limit()
        for scopes in make_batches(entry_by_scope, summaries, graph_size, memory_limit):
            batch_entries = [entry_by_scope[scope] for scope in scopes]
            size = estimate_size([summaries[scope] for scope in scopes], graph_size)
            batch = BatchSource(source, scoped_source, scopes, size)
            tables = _read_checked_tables(stored, batch_entries)
            try:
                recount = recount_batch(batch, tables, batch_entries[0].figures, store, progress)
            except InvalidScopesError:
                modified_scopes.update(scopes)
                continue
            modified_scopes |= scoped_source.find_modified_scopes(scopes)
            verification.add_counts(recount)
            if is_single_scope and not modified_scopes:
                verification.add_entity_findings(recount, tables)
            else:
                verification.add_scope_findings(recount, scopes, modified_scopes)
    return modified_scopes


def _is_source_unchanged(entry: ScopeEntry, summary: ScopeSummary | None) -> bool:
    """Return whether `entry` and `summary` have the same digest, ignoring stage attributes."""
    if summary is None or entry.source_digest is None:
        return False
    return entry.source_digest.partition("/")[0] == summary.digest.partition("/")[0]


def _read_checked_tables(stored: StoredResult, entries: list[ScopeEntry]) -> SnapshotTables:
    """Return the `_CHECKED_TABLES` of the partitions of `entries`, merged into one batch."""
    references = [entry.partition for entry in entries if entry.partition]
    partitions = open_partitions(references, stored.catalogue.read_blobs)
    if len(partitions) == 1:
        return partitions[0]
    decoded = [read_partition(partition, _CHECKED_TABLES) for partition in partitions]
    return merge_partitions(decoded, _CHECKED_TABLES)


def _list_largest_communities(topics: pa.Table) -> list[dict[str, Any]]:
    communities = topics.filter(topics["parent"].is_null())
    order = pc.sort_indices(communities, [("size", "descending"), ("community_id", "ascending")])
    return list(communities.take(order[:MAX_LISTED_ITEMS]).to_pylist())


def _count_by_collection(ids: pa.Array) -> dict[str, int]:
    """Return the number of `ids` for each prefix before a slash, which is empty without a slash."""
    names = pc.replace_substring_regex(ids, r"(?s)^(?:([^/]*)/)?.*$", r"\1", max_replacements=1)
    return {row["values"]: row["counts"] for row in pc.value_counts(names).to_pylist()}
