"""The numbers of edges that a run added and removed. An edge is its endpoints and its relation."""

import numpy as np
import pyarrow as pa

from athena_analytics.analysis.entity_changes import add_change_kind
from athena_analytics.analysis.schemas import TEXT, get_column_array
from athena_analytics.graph.id_index import hash_strings
from athena_analytics.graph.types import Hashes, Mask
from athena_analytics.runtime.compilation import kernel
from athena_analytics.snapshot.history_schema import (
    CHANGES,
    EDGE_CHANGE_KINDS,
    concatenate_with_schema,
)
from athena_analytics.snapshot.packing import SnapshotTables
from athena_analytics.snapshot.scope_batch import decode_scopes, encode_scopes

BYTES_PER_EDGE = 9  # For each edge of either graph.

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def count_edge_changes(
    previous: SnapshotTables,
    current: SnapshotTables,
    edge_counts: tuple[int, int],
    scope_count: int,
) -> pa.Table:
    """Return a `CHANGES` row for the added and the removed edges of each scope that has any.

    `edge_counts` has the numbers of edges in `previous` and in `current`.
    """
    scope_bits = (scope_count - 1).bit_length()
    previous_keys = _compute_sorted_keys(previous, edge_counts[0], scope_bits)
    current_keys = _compute_sorted_keys(current, edge_counts[1], scope_bits)
    is_removed, is_added = _mark_unmatched_keys(previous_keys, current_keys)
    tables = []
    for kind, keys in zip(
        EDGE_CHANGE_KINDS, (current_keys[is_added], previous_keys[is_removed]), strict=True
    ):
        scope_indices, counts = np.unique(keys & np.uint64(2**scope_bits - 1), return_counts=True)
        scopes = encode_scopes(scope_indices) if scope_bits else pa.nulls(len(counts), TEXT)
        rows = add_change_kind(kind, pa.table({"scope": scopes}))
        tables.append(rows.drop_columns("count").append_column("count", pa.array(counts)))
    return concatenate_with_schema(CHANGES, *tables)


def _compute_sorted_keys(tables: SnapshotTables, edge_count: int, scope_bits: int) -> Hashes:
    """Return a hash of each edge of `tables`, with its scope index in the low `scope_bits`."""
    entities = tables.read_table("entities", ["_id", "scope"])
    id_hashes = hash_strings(get_column_array(entities, "_id"))
    scope_indices = decode_scopes(entities["scope"]).astype(np.uint64)
    keys = np.empty(edge_count, np.uint64)
    start = 0
    for batch in tables.read_batches("edges", ["source", "target", "relation"]):
        sources = np.asarray(batch["source"])
        relations = batch["relation"].dictionary_encode()
        # The appended element is the hash of a missing relation.
        relation_hashes = np.append(hash_strings(relations.dictionary.cast(TEXT)), np.uint64(0))
        # Clipping lets a run replace a result whose edges refer to missing entities.
        hashes = id_hashes.take(sources, mode="clip") * _MULTIPLIER
        hashes += id_hashes.take(batch["target"], mode="clip")
        hashes = hashes * _MULTIPLIER + relation_hashes.take(relations.indices.fill_null(-1))
        if scope_bits:
            hashes = hashes << np.uint64(scope_bits) | scope_indices.take(sources, mode="clip")
        keys[start : start + len(batch)] = hashes
        start += len(batch)
    keys[:start].sort()
    return keys[:start]


@kernel
def _mark_unmatched_keys(left: Hashes, right: Hashes) -> tuple[Mask, Mask]:
    """Return masks of the multiset differences `left - right` and `right - left`, both sorted."""
    is_left_only = np.ones(len(left), np.bool_)
    is_right_only = np.ones(len(right), np.bool_)
    i = 0
    j = 0
    while i < len(left) and j < len(right):
        if left[i] < right[j]:
            i += 1
        elif right[j] < left[i]:
            j += 1
        else:
            is_left_only[i] = False
            is_right_only[j] = False
            i += 1
            j += 1
    return is_left_only, is_right_only
