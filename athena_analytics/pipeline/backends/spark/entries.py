"""Sparse matrices in coordinate (COO) format within one task, and the summing of duplicates."""

from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike
from scipy import sparse

from athena_analytics.graph.arrays import Array, get_arrays, select_elements
from athena_analytics.graph.csr_builder import EdgeArrays, build_csr
from athena_analytics.graph.types import Offsets, Scores, Undirected, Vertices
from athena_analytics.runtime.compilation import kernel

FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 / the golden ratio, for hashing.
_SLOTS_PER_ENTRY = 4


class Entries(NamedTuple):
    """Matrix entries as parallel arrays, in any order. Entries with equal coordinates add up."""

    row: Array
    column: Array
    weight: Array

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        """Return the entries in the columns `row`, `column` and `weight` of `table`."""
        return cls(*get_arrays(table, *cls._fields))

    def to_columns(self) -> dict[str, Any]:
        """Return the columns that `from_table` reads."""
        return self._asdict()

    def select_entries(self, selector: Array) -> Entries:
        """Return the entries that `selector`, a mask or an array of indexes, selects."""
        return Entries(*select_elements(selector, *self))

    def append_transpose(self) -> Entries:
        """Return these entries, followed by a copy with `row` and `column` swapped."""
        rows = np.append(self.row, self.column)
        columns = np.append(self.column, self.row)
        return Entries(rows, columns, np.tile(self.weight, 2))


def sum_duplicates(entries: Entries, row_count: int, column_count: int) -> Entries:
    """Merge the `entries` with equal coordinates, and sort the result by row and column.

    Entries with weight 0 are kept.
    """
    coordinates = (entries.row, entries.column)
    weights = entries.weight.astype(np.float64)
    matrix = sparse.csr_array((weights, coordinates), (row_count, column_count))
    rows = np.repeat(np.arange(row_count, dtype=np.int32), np.diff(matrix.indptr))
    return Entries(rows, matrix.indices.astype(np.int32), matrix.data)


def sum_duplicates_by_row(entries: Entries, row_count: int) -> Entries:
    """Merge the `entries` with equal coordinates, and sort the result by row only.

    This is faster than `sum_duplicates`. The columns of a row are in order of first occurrence.
    """
    rows = to_kernel_array(entries.row, np.int32)
    columns = to_kernel_array(entries.column, np.int32)
    weights = to_kernel_array(entries.weight, np.float64)
    row_lengths = np.bincount(rows, minlength=row_count)
    indptr = np.append(0, np.cumsum(row_lengths))
    columns, weights = _sort_by_row(indptr.copy(), rows, columns, weights)
    slots = np.full(_SLOTS_PER_ENTRY * int(row_lengths.max(initial=0)), -1, np.int64)
    rows = np.empty_like(columns)
    merged_count = _merge_row_duplicates(indptr, slots, rows, columns, weights)
    return Entries(rows[:merged_count], columns[:merged_count], weights[:merged_count])


def build_subgraph_view(vertices: Array, pairs: Entries) -> Undirected:
    """Return the undirected view of `pairs`, in which `vertices[i]` becomes vertex `i`.

    `vertices` is ascending and contains every endpoint. `pairs` has each pair once.
    """
    vertex_set = pa.array(vertices)
    source = np.array(pc.index_in(pairs.row, vertex_set), np.int32)
    target = np.array(pc.index_in(pairs.column, vertex_set), np.int32)
    edges = EdgeArrays(source, target, pairs.weight.astype(np.float64), is_symmetric=True)
    return Undirected(*build_csr(len(vertices), edges, np.float32, 1.0))


def to_kernel_array(values: Array, dtype: DTypeLike) -> Array:
    """Return `values` as a writable, contiguous array of `dtype`, copying only if necessary.

    numba would compile a kernel again for a read-only or strided argument.
    """
    return np.require(values, dtype, ("C_CONTIGUOUS", "WRITEABLE"))


@kernel
def _sort_by_row(
    cursors: Offsets, rows: Vertices, columns: Vertices, weights: Scores
) -> tuple[Vertices, Scores]:
    """Return `columns` and `weights` stably sorted by `rows`, with a counting sort.

    `cursors` initially has the offset of each row, and is overwritten. Moving the values is faster
    than reading them through a sorted index.
    """
    sorted_columns = np.empty(len(rows), np.int32)
    sorted_weights = np.empty(len(rows), np.float64)
    for e in range(len(rows)):
        offset = cursors[rows[e]]
        cursors[rows[e]] = offset + 1
        sorted_columns[offset] = columns[e]
        sorted_weights[offset] = weights[e]
    return sorted_columns, sorted_weights


@kernel
def _merge_row_duplicates(
    indptr: Offsets, slots: Offsets, rows: Vertices, columns: Vertices, weights: Scores
) -> int:
    """Sum the `weights` of equal `columns` in each CSR row in place, and return the new length.

    `rows` receives the row of each merged entry. `slots` is a hash table with linear probing,
    initially -1, that maps a column to its index in the output. An index below the current row's
    first one marks a free slot, so the table never needs to be cleared.
    """
    merged_count = 0
    for row in range(len(indptr) - 1):
        row_start = merged_count
        slot_count = np.uint64(_SLOTS_PER_ENTRY * (indptr[row + 1] - indptr[row]))
        for e in range(indptr[row], indptr[row + 1]):
            column_hash = np.uint64(columns[e]) * FIBONACCI_MULTIPLIER >> np.uint64(32)
            slot = column_hash * slot_count >> np.uint64(32)
            while slots[slot] >= row_start and columns[slots[slot]] != columns[e]:
                slot = (slot + np.uint64(1)) % slot_count
            if slots[slot] >= row_start:
                weights[slots[slot]] += weights[e]
            else:
                slots[slot] = merged_count
                rows[merged_count] = row
                columns[merged_count] = columns[e]
                weights[merged_count] = weights[e]
                merged_count += 1
    return merged_count
