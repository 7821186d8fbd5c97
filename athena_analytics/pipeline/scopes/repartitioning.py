"""Migration of the stored result to new scopes, when the graph's owner attributes have changed."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.regrouping import assign_scopes
from athena_analytics.analysis.schemas import TEXT, get_column_array, get_keys
from athena_analytics.errors import AnalyticsError, ErrorCode, UsageError
from athena_analytics.pipeline.commit import StoredResult
from athena_analytics.pipeline.scopes.discovery import check_partitioning
from athena_analytics.scopes import Partitioning, Scope
from athena_analytics.snapshot.catalogue import Catalogue
from athena_analytics.snapshot.history_schema import HISTORY_SCHEMAS
from athena_analytics.snapshot.packing import open_partitions
from athena_analytics.snapshot.scope_batch import encode_scopes, merge_partitions, read_partition
from athena_analytics.sources.scoped_source import ScopedSource
from athena_analytics.sources.source import Source
from athena_analytics.stores.conversion import build_catalogue
from athena_analytics.stores.run_record import RunRecord

# Stage tables are not migrated, because every scope is analysed again.
_MIGRATED_TABLES = ("entities", "edges", "topics", *HISTORY_SCHEMAS)


def align_partitioning(
    stored: StoredResult, source: Source, scoped_source: ScopedSource | None
) -> StoredResult:
    """Return `stored` with the partitioning of `scoped_source`, or as one scope if that is None.

    Raises:
        AnalyticsError: If `check_partitioning` rejects the partitioning of `source`, or if a
            refresh would require a new partitioning.
    """
    partitioning = scoped_source.partitioning if scoped_source else Partitioning()
    record = stored.head.record
    is_aligned = stored.catalogue.root.partitioning.names == partitioning.names
    if stored.scope_filter.is_restrictive:
        if not scoped_source:
            raise UsageError(
                "The graph has no tenant or user attribute, so a run cannot be restricted to a "
                "tenant or user.",
                code=ErrorCode.NOT_SCOPED,
            )
        if record and (stored.head.is_legacy or not is_aligned):
            raise AnalyticsError(
                "The stored result is partitioned differently; run the whole graph first.",
                code=ErrorCode.PARTITIONING_CHANGED,
            )
        return stored

    def count_vertices() -> int:
        if scoped_source is None:
            return source.estimate_graph_size().vertex_count
        return sum(summary.vertex_count for summary in scoped_source.summaries.values())

    check_partitioning(source.selection, partitioning, stored.catalogue, count_vertices)
    if record is None or is_aligned:
        return stored
    catalogue = _repartition_catalogue(stored.catalogue, record, scoped_source)
    return replace(stored, catalogue=catalogue)


def _repartition_catalogue(
    catalogue: Catalogue, record: RunRecord, scoped_source: ScopedSource | None
) -> Catalogue:
    """Return `catalogue` split into the scopes of `scoped_source`, or merged if that is None.

    An entity stays in its scope if that still has it, and otherwise moves to the first scope that
    has its id. An id that was stored in several scopes never moves, as it may be another owner's.
    """
    entries = [entry for entry in catalogue.list_entries() if entry.partition]
    references = [entry.partition for entry in entries if entry.partition]
    partitions = open_partitions(references, catalogue.read_blobs)
    tables = merge_partitions(
        [read_partition(partition, _MIGRATED_TABLES) for partition in partitions], _MIGRATED_TABLES
    )
    entities = tables.read_table("entities", ["_id", "scope"])
    ids = get_column_array(entities, "_id")
    first_rows = np.asarray(pc.index_in(ids, ids))
    is_unique = np.bincount(first_rows, minlength=len(ids))[first_rows] == 1

    if scoped_source is None:
        partitioning = Partitioning()
        scopes = [Scope()]
        new_codes = pc.if_else(is_unique, encode_scopes(np.zeros(len(ids), np.int32)), None)
    else:
        partitioning = scoped_source.partitioning
        scopes = sorted(scoped_source.summaries)
        vertices = _read_vertex_scopes(scoped_source, scopes)
        index_by_scope = {scope: index for index, scope in enumerate(scopes)}
        # A stored scope that no longer exists gets an index that no vertex has.
        entry_indexes = [index_by_scope.get(entry.scope, len(scopes)) for entry in entries]
        same_scope_codes = encode_scopes(entry_indexes).take(entities["scope"].cast(pa.int32()))
        same_scope_keys = get_keys(pa.table({"_id": ids, "scope": same_scope_codes}))
        is_in_same_scope = pc.is_in(same_scope_keys, get_keys(vertices))
        first_scope_codes = vertices["scope"].take(
            pc.index_in(ids, get_column_array(vertices, "_id"))
        )
        moved_codes = pc.if_else(is_unique, first_scope_codes, None)
        new_codes = pc.if_else(is_in_same_scope, same_scope_codes, moved_codes)

    if entries:
        metrics = entries[0].figures
        record = record.model_copy(
            update={"backend": metrics.backend, "backend_details": metrics.backend_details}
        )
    return build_catalogue(record, assign_scopes(tables, new_codes), scopes, partitioning)


def _read_vertex_scopes(scoped_source: ScopedSource, scopes: list[Scope]) -> pa.Table:
    """Return the `_id` and the `scope` code of each vertex of `scopes`, sorted by scope."""
    chunks = [pa.schema({"_id": TEXT, "scope": TEXT}).empty_table()]
    for batch, scope_indexes in scoped_source.read_vertices(scopes):
        chunks.append(pa.table({"_id": batch["_id"], "scope": encode_scopes(scope_indexes)}))
    return pa.concat_tables(chunks).sort_by("scope")
