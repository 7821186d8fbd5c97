"""Build a compressed sparse row (CSR) matrix from an edge list, in parallel.

Writing each edge directly to its row would cause one cache miss per edge. Instead, the edges are
first scattered into about a thousand buckets of consecutive rows, and each bucket is then sorted in
cache by an LSD radix sort. The temporary memory is two bytes per entry.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from athena_analytics.graph.types import Counts, Offsets, Scores, Vertices
from athena_analytics.runtime.compilation import kernel
from athena_analytics.runtime.parallel import get_thread_count, run_blocks, run_ranges

_MAX_BUCKETS = 1024
_EDGES_PER_BUCKET = 16_384
_MAX_LOCAL_ROW_BITS = 16  # A row's index within its bucket is stored as uint16.
_DIGIT_BITS = 11


class EdgeArrays(NamedTuple):
    """An edge list as parallel arrays of shape (m,).

    `weights` is empty if every weight is 1. If `is_symmetric`, each edge except a self-loop also
    produces the transposed entry.
    """

    rows: Vertices
    columns: Vertices
    weights: Scores
    is_symmetric: bool


class CsrArrays(NamedTuple):
    """A CSR matrix, in which each row is sorted by column and then by weight."""

    indptr: Offsets
    indices: Vertices
    weights: NDArray[Any]


def build_csr(
    vertex_count: int, edges: EdgeArrays, dtype: type[np.floating[Any]] | None, unit: float
) -> CsrArrays:
    """Sort `edges` into a square CSR matrix with `vertex_count` rows. Duplicates are not merged.

    Weights are divided by `unit` and stored as `dtype`, or omitted if `dtype` is None. A positive
    weight that would underflow `dtype` becomes its smallest positive value.
    """
    edge_count = len(edges.rows)
    target_bucket_count = min(_MAX_BUCKETS, 1 + edge_count // _EDGES_PER_BUCKET)
    row_bits = min(_MAX_LOCAL_ROW_BITS, (vertex_count // target_bucket_count).bit_length())
    bucket_count = (vertex_count >> row_bits) + 1

    # The edges are split into one chunk per thread, and each chunk has its own slice of a bucket.
    chunk_size = 1 + edge_count // get_thread_count()
    sizes = np.zeros((get_thread_count(), bucket_count), np.int64)

    def count_chunk(start: int, stop: int, _thread: int) -> None:
        _count_bucket_entries(edges, start, stop, row_bits, sizes[start // chunk_size])

    run_ranges(count_chunk, edge_count, chunk_size)
    bucket_offsets = np.append(0, np.cumsum(sizes.sum(axis=0)))
    cursors = bucket_offsets[:-1] + np.cumsum(sizes, axis=0) - sizes

    entry_count = bucket_offsets[-1]
    weights = np.empty(entry_count, dtype) if dtype else np.empty(0)
    csr = CsrArrays(np.zeros(vertex_count + 1, np.int64), np.empty(entry_count, np.int32), weights)
    local_rows = np.empty(entry_count, np.uint16)
    min_weight = float(np.finfo(weights.dtype).smallest_subnormal)
    column_bits = vertex_count.bit_length()

    def scatter_chunk(start: int, stop: int, _thread: int) -> None:
        chunk_cursors = cursors[start // chunk_size]
        _scatter_edges(
            edges, start, stop, row_bits, chunk_cursors, unit, min_weight, csr, local_rows
        )

    def sort_bucket(bucket: int, _thread: int) -> None:
        start = bucket_offsets[bucket]
        stop = bucket_offsets[bucket + 1]
        _sort_bucket(csr, local_rows, start, stop, bucket, row_bits, column_bits)

    run_ranges(scatter_chunk, edge_count, chunk_size)
    run_blocks(sort_bucket, bucket_count)
    np.cumsum(csr.indptr, out=csr.indptr)
    return csr


@kernel
def _count_bucket_entries(
    edges: EdgeArrays, start: int, stop: int, row_bits: int, bucket_sizes: Counts
) -> None:
    """Count the entries of edges `start:stop` in `bucket_sizes[row >> row_bits]`."""
    for e in range(start, stop):
        row = edges.rows[e]
        column = edges.columns[e]
        bucket_sizes[row >> row_bits] += 1
        bucket_sizes[column >> row_bits] += edges.is_symmetric and row != column


@kernel
def _scatter_edges(
    edges: EdgeArrays,
    start: int,
    stop: int,
    row_bits: int,
    cursors: Counts,
    unit: float,
    min_weight: float,
    csr: CsrArrays,
    local_rows: NDArray[np.uint16],
) -> None:
    """Write the entries of edges `start:stop` to `csr`, at the offsets `cursors[bucket]`.

    `local_rows` receives the low `row_bits` bits of each entry's row.
    """
    for e in range(start, stop):
        row = edges.rows[e]
        column = edges.columns[e]
        weight = edges.weights[e] if len(edges.weights) else 1.0
        weight = max(weight / unit, min_weight) if weight > 0 else 0.0
        for _ in range(2 if edges.is_symmetric and row != column else 1):
            bucket = np.uint32(row >> row_bits)
            offset = np.uint64(cursors[bucket])
            cursors[bucket] += 1
            local_rows[offset] = row & ((1 << row_bits) - 1)
            csr.indices[offset] = column
            if len(csr.weights):
                csr.weights[offset] = weight
            row, column = column, row


@kernel
def _sort_bucket(
    csr: CsrArrays,
    local_rows: NDArray[np.uint16],
    start: int,
    stop: int,
    bucket: int,
    row_bits: int,
    column_bits: int,
) -> None:
    """Sort the entries `start:stop` of `csr` in place by row, column and weight.

    The length of each row r of `bucket` is stored in `csr.indptr[r + 1]`.
    """
    indices = csr.indices[start:stop]
    weights = csr.weights[start:stop]
    size = len(indices)
    is_weighted = len(weights) > 0
    keys = np.empty(size, np.int64)
    next_keys = np.empty(size, np.int64)
    values = weights
    next_values = np.empty(len(weights), weights.dtype)
    for i in range(size):
        local_row = np.int64(local_rows[np.uint64(start + i)])
        keys[i] = local_row << column_bits | indices[i]
        csr.indptr[np.uint64((bucket << row_bits) + local_row + 1)] += 1

    # One counting sort per digit of the key, from the least significant.
    digit_mask = (1 << _DIGIT_BITS) - 1
    for shift in range(0, column_bits + row_bits, _DIGIT_BITS):
        digit_offsets = np.zeros(digit_mask + 2, np.uint64)
        for i in range(size):
            digit_offsets[(keys[i] >> shift & digit_mask) + 1] += np.uint64(1)
        for i in range(digit_mask):
            digit_offsets[i + 1] += digit_offsets[i]
        for i in range(size):
            digit = keys[i] >> shift & digit_mask
            offset = digit_offsets[digit]
            digit_offsets[digit] = offset + np.uint64(1)
            next_keys[offset] = keys[i]
            if is_weighted:
                next_values[offset] = values[i]
        keys, next_keys = next_keys, keys
        values, next_values = next_values, values
    for i in range(size):
        indices[i] = keys[i] & ((1 << column_bits) - 1)
    for i in range(len(weights)):
        weights[i] = values[i]

    # Sort each run of parallel edges by weight.
    run_start = 0
    for i in range(1, len(weights) + 1):
        if i == size or keys[i] != keys[i - 1]:
            if i - run_start > 1:
                _sort_range(weights, run_start, i)
            run_start = i


@kernel
def _sort_range(values: NDArray[Any], start: int, stop: int) -> None:
    """Sort `values[start:stop]` in place with Shellsort.

    Almost all ranges are very short, and this compiles much faster than numba's `sort`.
    """
    gap = stop - start
    while gap > 1:
        gap = max(1, gap * 5 // 11)  # Each gap is the previous one divided by 2.2.
        for i in range(start + gap, stop):
            value = values[i]
            j = i
            while j - gap >= start and values[j - gap] > value:
                values[j] = values[j - gap]
                j -= gap
            values[j] = value
