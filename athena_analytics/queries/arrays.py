"""Array operations that several queries share."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from athena_analytics.analysis.schemas import get_column_array

type IndexArray = NDArray[np.integer[Any]]
type FloatArray = NDArray[np.float64]
type BoolArray = NDArray[np.bool_]

_MANTISSA_SCALE = 2**30


def get_numeric_column(table: pa.Table, name: str) -> NDArray[Any]:
    """Return the numeric column `name` of `table`, without a copy if possible. Nulls become NaN."""
    values: NDArray[Any] = get_column_array(table, name).to_numpy(zero_copy_only=False)
    return values


def select_top_indices(values: FloatArray, count: int) -> IndexArray:
    """Return the indices of the `count` highest `values`, by descending value and then by index."""
    threshold = np.partition(values, -count)[-count] if count < len(values) else -np.inf
    indices = np.flatnonzero(values >= threshold)
    return indices[np.argsort(-values[indices], kind="stable")[:count]]


def argsort_by_rank(ranks: FloatArray | IndexArray, table: pa.Table) -> IndexArray:
    """Return the row indices of `table`, sorted by `ranks` and then by each column in turn."""
    ranked = table.add_column(0, "rank", pa.array(ranks))
    order = pc.sort_indices(ranked, [(name, "ascending") for name in ranked.column_names])
    return np.array(order, np.int64)


def round_mantissas(values: NDArray[Any]) -> FloatArray:
    """Round `values` to 30 significant bits, so that summation order cannot break a tie."""
    mantissas, exponents = np.frexp(values)
    rounded_mantissas = np.round(mantissas * _MANTISSA_SCALE) / _MANTISSA_SCALE
    rounded_values: FloatArray = np.ldexp(rounded_mantissas, exponents)
    return rounded_values


def concatenate_indices(arrays: Sequence[IndexArray]) -> IndexArray:
    """Concatenate `arrays`, which may be an empty list."""
    return np.concatenate([np.empty(0, np.int32), *arrays])


def sort_unique(values: IndexArray) -> IndexArray:
    """Return the distinct non-negative `values` in order. `np.unique` hashes, and is far slower."""
    values = np.sort(values)
    unique_values: IndexArray = values[np.diff(values, prepend=-1) > 0]
    return unique_values


def select_deepest_topics(topics_by_level: list[IndexArray]) -> IndexArray:
    """Return each entity's deepest topic in `topics_by_level`, where -1 means no topic."""
    return reduce(lambda parents, topics: np.where(topics < 0, parents, topics), topics_by_level)
