"""Triangle counting. Each triangle is enumerated once, from its vertex of minimum degree.

Schank and Wagner, "Finding, Counting and Listing All Triangles in Large Graphs, an Experimental
Study", 2005.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.catalogue.structure import TriangleCountParams
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Counts, Offsets, Undirected, Vertices
from athena_analytics.runtime.compilation import kernel, prefetch
from athena_analytics.runtime.parallel import get_thread_count, run_ranges
from athena_analytics.runtime.progress import Progress

_Bytes = NDArray[np.uint8]

_MAX_VERTICES_PER_CHUNK = 16_384
_MAX_STEPS_PER_CHUNK = 2**28
_PADDING_ENTRIES = 16  # For the branchless append, and to keep threads on separate cache lines.


class _OrientedGraph(NamedTuple):
    """A CSR graph with each edge once, directed from the lower to the higher (degree, vertex)."""

    indptr: Offsets
    indices: Vertices
    weights: _Bytes


def compute_triangle_count(
    graph: NumberedGraph, params: TriangleCountParams, progress: Progress
) -> StageResult:
    """Return the number of triangles at each vertex, reading `graph` as simple and undirected."""
    counts = count_edges_among_neighbours(graph.undirected, progress, weighted=False)
    summary = {"triangles": int(counts.sum()) // 3, "max": int(counts.max(initial=0))}
    return StageResult({"triangle_count": pa.array(counts)}, summary=summary)


def count_edges_among_neighbours(view: Undirected, progress: Progress, *, weighted: bool) -> Counts:
    """Return, for each vertex of `view`, the number of edges between two of its neighbours.

    If `weighted`, return the sum of those edges' weights, which must be integers from 1 to 255.
    O(m ** 1.5) time in the worst case, for any degree distribution.
    """
    vertex_count = len(view.indptr) - 1
    oriented = _orient_edges(view, weighted, progress)
    max_out_degree = int(np.diff(oriented.indptr).max(initial=0))
    counts = np.zeros((get_thread_count(), vertex_count), np.int64)
    dense_rows = np.zeros((get_thread_count(), vertex_count), np.uint8)
    closing_edges = np.empty((get_thread_count(), max_out_degree + _PADDING_ENTRIES), np.int64)

    def count_range(start: int, stop: int, thread: int) -> None:
        progress("triangles", start, vertex_count)
        _count_triangles(
            oriented, start, stop, dense_rows[thread], closing_edges[thread], counts[thread]
        )

    max_steps_per_vertex = 1 + max_out_degree**2
    chunk_size = min(_MAX_VERTICES_PER_CHUNK, 1 + _MAX_STEPS_PER_CHUNK // max_steps_per_vertex)
    run_ranges(count_range, vertex_count, range_size=chunk_size)
    return np.asarray(counts.sum(axis=0))


def _orient_edges(view: Undirected, weighted: bool, progress: Progress) -> _OrientedGraph:
    """Return `view` oriented by degree. Its weights are 1 unless `weighted`."""
    degrees = np.diff(view.indptr).astype(np.int32)
    is_forward = np.empty(len(view.indices), np.uint8)
    indptr = np.zeros_like(view.indptr)

    def mark_range(start: int, stop: int, _thread: int) -> None:
        progress("triangles: ordering", start, len(degrees))
        _mark_forward_edges(view, degrees, start, stop, is_forward, indptr[1:])

    run_ranges(mark_range, len(degrees))
    np.cumsum(indptr, out=indptr)
    edge_count = indptr[-1]
    oriented = _OrientedGraph(indptr, np.empty(edge_count, np.int32), np.ones(edge_count, np.uint8))

    def copy_range(start: int, stop: int, _thread: int) -> None:
        _copy_forward_edges(view, is_forward, weighted, start, stop, oriented)

    run_ranges(copy_range, len(degrees))
    return oriented


@kernel
def _mark_forward_edges(
    view: Undirected,
    degrees: Vertices,
    start: int,
    stop: int,
    is_forward: _Bytes,
    out_degrees: Counts,
) -> None:
    """Fill `is_forward` for each entry, and `out_degrees` for each row, in [`start`, `stop`)."""
    indptr, indices, _ = view
    last_entry = np.uint64(len(indices) - 1)
    for v in range(start, stop):
        sort_key = np.int64(degrees[v]) << 32 | v
        out_degree = 0
        for e in range(np.uint64(indptr[v]), np.uint64(indptr[v + 1])):
            prefetch(degrees, indices[min(e + np.uint64(48), last_entry)])
            u = np.uint32(indices[e])
            neighbour_sort_key = np.int64(degrees[u]) << 32 | u
            is_forward[e] = neighbour_sort_key > sort_key
            out_degree += is_forward[e]
        out_degrees[v] = out_degree


@kernel
def _copy_forward_edges(
    view: Undirected,
    is_forward: _Bytes,
    weighted: bool,
    start: int,
    stop: int,
    oriented: _OrientedGraph,
) -> None:
    """Copy the forward edges of the rows in [`start`, `stop`) from `view` to `oriented`.

    To avoid a branch, every entry is written, and a backward one is then overwritten.
    """
    e = np.uint64(view.indptr[start])
    write_offset = np.uint64(oriented.indptr[start])
    end_offset = np.uint64(oriented.indptr[stop])
    while write_offset < end_offset:
        oriented.indices[write_offset] = view.indices[e]
        if weighted:
            oriented.weights[write_offset] = view.weights[e]
        write_offset += is_forward[e]
        e += np.uint64(1)


@kernel
def _count_triangles(
    oriented: _OrientedGraph,
    start: int,
    stop: int,
    dense_row: _Bytes,
    closing_edges: Offsets,
    counts: Counts,
) -> None:
    """Find each path u -> v -> w that has an edge u -> w, for u in [`start`, `stop`).

    The weight of the opposite edge is added to `counts` for each of the three vertices.
    `dense_row`, of shape (n,), has the row of u while it is processed, and is otherwise all zero.
    `closing_edges` is scratch space for more than one row.
    """
    indptr, indices, weights = oriented
    last_entry = np.uint64(len(indices) - 1)
    for u in range(start, stop):
        row = range(np.uint64(indptr[u]), np.uint64(indptr[u + 1]))
        for uw in row:
            dense_row[np.uint32(indices[uw])] = weights[uw]
        for uv in row:
            prefetch(indptr, indices[min(uv + np.uint64(16), last_entry)])
            prefetch_vertex = np.uint32(indices[min(uv + np.uint64(8), last_entry)])
            prefetch(indices, indptr[prefetch_vertex])
            prefetch(indices, indptr[prefetch_vertex] + 12)
            prefetch(weights, indptr[prefetch_vertex])
            prefetch(counts, prefetch_vertex)
            v = np.uint32(indices[uv])
            triangle_count = 0
            for vw in range(np.uint64(indptr[v]), np.uint64(indptr[v + 1])):
                closing_edges[np.uint64(triangle_count)] = vw
                triangle_count += dense_row[np.uint32(indices[vw])] != 0
            for i in range(triangle_count):
                closing_edge = np.uint64(closing_edges[i])
                w = np.uint32(indices[closing_edge])
                counts[u] += weights[closing_edge]
                counts[v] += dense_row[w]
                counts[w] += weights[uv]
        for uw in row:
            dense_row[np.uint32(indices[uw])] = 0
