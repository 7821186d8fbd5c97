"""Selection, grouping and ranking over NumPy arrays and Arrow tables."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from athena_analytics.graph.types import Counts, Mask

type Array = NDArray[Any]
type TableLike = pa.Table | dict[str, Any]  # A table, or its columns by name.


def to_table(rows: TableLike) -> pa.Table:
    """Return `rows` as a table.

    A table is returned unchanged: `pa.table` would pass it through a stream, which corrupts empty
    chunks.
    """
    return pa.table(rows) if isinstance(rows, dict) else rows


def get_arrays(table: pa.Table | pa.RecordBatch, *names: str) -> list[Array]:
    """Return the columns `names` of `table` as NumPy arrays, which may be read-only."""
    return [np.asarray(table[name]) for name in names]


def copy_arrays(table: pa.Table, *names: str) -> list[Array]:
    """Return the columns `names` of `table` as writable arrays. `np.array` would not copy them."""
    return [values.copy() for values in get_arrays(table, *names)]


def select_elements(selector: Array, *arrays: Array) -> list[Array]:
    """Index each of `arrays` by `selector`, a mask or an array of indexes.

    If a mask selects every element, the arrays are returned without a copy.
    """
    if selector.dtype == np.bool_:
        if selector.all():
            return list(arrays)
        selector = np.flatnonzero(selector)  # NumPy would scan the mask again for each array.
    return [values.take(selector) for values in arrays]


def aggregate_by(rows: TableLike, *keys: str, **functions: str) -> pa.Table:
    """Group `rows` by the columns `keys`, and return one row per group.

    `functions` maps a column to an Arrow aggregate function, as in `size="sum"`. The aggregated
    column keeps its name.
    """
    # A single thread makes the order of floating-point additions deterministic.
    groups = to_table(rows).group_by(keys, use_threads=False)
    table = groups.aggregate(list(functions.items()))
    return table.rename_columns(
        {f"{name}_{function}": name for name, function in functions.items()}
    )


def factorize_values(values: Array) -> tuple[Array, Array]:
    """Return `(unique, codes)` such that `unique[codes]` equals `values`.

    `unique` is in order of first occurrence. Both arrays are read-only.
    """
    encoded = pa.array(values).dictionary_encode()
    return np.asarray(encoded.dictionary), np.asarray(encoded.indices)


def group_indexes_by_key(keys: Array, key_count: int) -> list[Counts]:
    """Return, for each key in `range(key_count)`, the ascending indexes at which `keys` has it."""
    order = np.argsort(keys.astype(np.min_scalar_type(key_count)), kind="stable")
    group_ends = np.cumsum(np.bincount(keys, minlength=key_count))
    return np.split(order, group_ends[:-1])


def mark_run_starts(keys: Array) -> Mask:
    """Return a mask of the elements of `keys` that begin a run of equal values."""
    is_start = np.ones(len(keys), np.bool_)
    is_start[1:] = keys[1:] != keys[:-1]
    return is_start


def rank_within_runs(sorted_keys: Array) -> Counts:
    """Return, for each element of `sorted_keys`, the number of equal elements before it."""
    indexes = np.arange(len(sorted_keys))
    run_starts = np.maximum.accumulate(indexes * mark_run_starts(sorted_keys))
    return np.asarray(indexes - run_starts)


def select_top_per_group(groups: Array, values: Array, tie_breakers: Array, count: int) -> Counts:
    """Return the indexes of the `count` highest `values` in each of `groups`.

    The result is sorted by group, then by descending value, then by ascending `tie_breakers`.
    """
    order = np.lexsort((tie_breakers, -values, groups))
    return order[rank_within_runs(groups[order]) < count]
