"""64-bit hashes of table rows, and binary search among sorted hashes."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from athena_analytics.graph.id_index import hash_strings
from athena_analytics.graph.types import Counts, Hashes

_GOLDEN_RATIO_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def combine_hashes(hashes: Hashes, integers: np.ndarray) -> Hashes:
    """Return an order-dependent multiply-xorshift hash of each pair of `hashes` and `integers`."""
    mixed: Hashes = hashes * _GOLDEN_RATIO_MULTIPLIER + integers.astype(np.uint64, copy=False)
    mixed ^= mixed >> np.uint64(31)
    mixed *= _GOLDEN_RATIO_MULTIPLIER
    return mixed ^ (mixed >> np.uint64(29))


def hash_rows(columns: Iterable[pa.Array]) -> Hashes:
    """Return a hash of each row of one or more `columns` of strings, JSON, floats or booleans."""
    hashes = np.zeros(1, np.uint64)
    for values in columns:
        hashes = combine_hashes(hashes, _hash_values(values))
    return hashes


def find_hashes(sorted_hashes: Hashes, hashes: Hashes) -> Counts:
    """Return the index of each of `hashes` in `sorted_hashes`, or -1."""
    if not len(sorted_hashes):
        return np.full(len(hashes), -1)
    indexes = np.searchsorted(sorted_hashes, hashes).clip(max=len(sorted_hashes) - 1)
    return np.where(sorted_hashes[indexes] == hashes, indexes, -1)


def _hash_values(values: pa.Array) -> Hashes:
    """Return a hash of each of `values`, which is 0 for null."""
    if values.null_count == len(values):
        return np.zeros(len(values), np.uint64)
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if pa.types.is_floating(values.type) or pa.types.is_boolean(values.type):
        bits = np.asarray(values.cast(pa.float64()).fill_null(0)).view(np.uint64)
        hashes = combine_hashes(bits ^ (bits >> np.uint64(32)), np.ones(1))
    else:
        hashes = hash_strings(values.cast(pa.large_string())) | np.uint64(1)
    if values.null_count:
        hashes = hashes * np.asarray(values.is_valid())
    return hashes
