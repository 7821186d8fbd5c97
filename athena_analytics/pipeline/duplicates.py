"""The duplicate search of a batch, for its partitions and for the run record."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from athena_analytics.analysis import duplicates
from athena_analytics.analysis.duplicates import INPUT_COLUMNS, find_duplicates
from athena_analytics.analysis.name_normalization import compute_name_keys
from athena_analytics.analysis.speakers import read_speakers
from athena_analytics.graph.hashing import hash_ids
from athena_analytics.snapshot.packing import SnapshotTables
from athena_analytics.snapshot.schema import DUPLICATES
from athena_analytics.snapshot.scope_batch import decode_scopes


class BatchDuplicates(NamedTuple):
    """The rows of the table `duplicates` as `pairs`, and their `counts` for each scope."""

    pairs: pa.Table
    counts: list[int]


def find_batch_duplicates(
    tables: SnapshotTables, vertex_count: int, scope_count: int
) -> BatchDuplicates:
    """Return the likely duplicates among the entities in `tables`.

    If `vertex_count` exceeds `MAX_FULL_SEARCH_VERTICES` in a single scope, no pairs are returned,
    and only those with equal names are counted.
    """
    if scope_count == 1 and vertex_count > duplicates.MAX_FULL_SEARCH_VERTICES:
        return BatchDuplicates(DUPLICATES.empty_table(), [_count_same_name_pairs(tables)])
    entities = tables.read_table("entities", INPUT_COLUMNS)
    pairs = find_duplicates(entities, read_speakers(tables))
    pair_scopes = decode_scopes(entities["scope"])[np.asarray(pairs["first"])]
    return BatchDuplicates(pairs, np.bincount(pair_scopes, minlength=scope_count).tolist())


def _count_same_name_pairs(tables: SnapshotTables) -> int:
    """Return the number of same-name pairs in `tables`, holding only repeated names in memory."""
    hashes_by_batch = [
        hash_ids(compute_name_keys(pa.table(batch)).fill_null(""))
        for batch in tables.read_batches("entities", ["_id", "name", "scope"])
    ]
    sorted_hashes = np.sort(np.concatenate(hashes_by_batch))
    repeated_hashes = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
    repeated_hashes = np.setdiff1d(repeated_hashes, hash_ids(pa.array([""])))
    if not len(repeated_hashes):
        return 0
    batches = tables.read_batches("entities", INPUT_COLUMNS)
    candidates = [
        batch.filter(np.isin(hashes, repeated_hashes))
        for batch, hashes in zip(batches, hashes_by_batch, strict=True)
    ]
    return len(find_duplicates(pa.Table.from_batches(candidates), same_names_only=True))
