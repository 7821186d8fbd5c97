"""CSR views of an edge list. No view depends on the order of the edges."""

import math

import numpy as np

from athena_analytics.graph.csr_builder import CsrArrays, EdgeArrays, build_csr
from athena_analytics.graph.types import Adjacency, Membership, Scores, Undirected, Vertices
from athena_analytics.runtime.compilation import kernel, prefetch

_NOT_A_MEMBER = -2  # Differs from every group, including -1.
# Prefetch distances, in vertices. Each lookup depends on the result of the one before it.
_INDPTR_PREFETCH_DISTANCE = 16
_ROW_PREFETCH_DISTANCE = 8
_NEIGHBOUR_PREFETCH_DISTANCE = 2
_MAX_PREFETCHED_NEIGHBOURS = 64


def build_adjacency(
    vertex_count: int,
    rows: Vertices,
    columns: Vertices,
    weight: Scores | None,
    *,
    is_symmetric: bool = False,
) -> Adjacency:
    """Return the adjacency matrix with an entry `(rows[e], columns[e])` for each edge `e`.

    Parallel edges and self-loops are kept. If `is_symmetric`, each edge except a self-loop also
    produces the transposed entry.
    """
    edges = _to_edge_arrays(rows, columns, weight, is_symmetric=is_symmetric)
    dtype = None if weight is None else np.float64
    return Adjacency(*build_csr(vertex_count, edges, dtype, 1.0))


def simplify_adjacency(view: Adjacency) -> Adjacency:
    """Return a copy of `view` without self-loops, and with the minimum weight of parallel edges."""
    csr = CsrArrays(view.indptr.copy(), view.indices.copy(), view.weights.copy())
    return Adjacency(*_simplify_in_place(csr, should_sum=False))


def build_undirected_view(
    vertex_count: int,
    source: Vertices,
    target: Vertices,
    weight: Scores | None,
    unit: float | None = None,
) -> Undirected:
    """Return the undirected view of the edges from `source` to `target`.

    Weights are divided by `unit`, which defaults to the `compute_weight_unit` of `weight`.
    """
    edges = _to_edge_arrays(source, target, weight, is_symmetric=True)
    csr = build_csr(vertex_count, edges, np.float32, unit or compute_weight_unit(weight))
    return Undirected(*_simplify_in_place(csr, should_sum=True))


def compute_weight_unit(weight: Scores | None) -> float:
    """Return the largest power of two that is at most `max(weight)`, or 1 if none is positive.

    The undirected view divides weights by this unit. Dividing by a power of two is exact.
    """
    max_weight = 1.0 if weight is None else float(weight.max(initial=0))
    _, exponent = math.frexp(max_weight or 1.0)
    return math.ldexp(1, exponent - 1)


def extract_group_subgraph(view: Undirected, members: Vertices, groups: Membership) -> Undirected:
    """Return the subgraph of `view` induced by `members`, without edges between different `groups`.

    Vertex `members[i]` becomes vertex `i`. The members of each group must be in ascending order.
    """
    # A vertex's group and new index are adjacent, so that a neighbour costs one memory access.
    group_and_index = np.full((len(groups), 2), _NOT_A_MEMBER, np.int32)
    group_and_index[members, 0] = groups[members]
    group_and_index[members, 1] = np.arange(len(members))
    return Undirected(*_copy_internal_edges(view, members, group_and_index))


@kernel
def _copy_internal_edges(
    view: Undirected, members: Vertices, group_and_index: Vertices
) -> CsrArrays:
    """Copy the entries in the rows `members` whose endpoints are in the same group.

    `group_and_index` has shape (n, 2), with the group and the new index of each vertex.
    """
    capacity = 1
    for v in members:
        capacity += view.indptr[v + 1] - view.indptr[v]
    indptr = np.zeros(len(members) + 1, np.int64)
    indices = np.empty(capacity, np.int32)
    weights = np.empty(capacity, np.float32)
    last = len(members) - 1
    entry_count = 0
    for i, v in enumerate(members):
        prefetch(view.indptr, members[min(i + _INDPTR_PREFETCH_DISTANCE, last)])
        upcoming_offset = view.indptr[members[min(i + _ROW_PREFETCH_DISTANCE, last)]]
        prefetch(view.indices, upcoming_offset)
        prefetch(view.weights, upcoming_offset)
        upcoming_vertex = members[min(i + _NEIGHBOUR_PREFETCH_DISTANCE, last)]
        start = view.indptr[upcoming_vertex]
        stop = min(view.indptr[upcoming_vertex + 1], start + _MAX_PREFETCHED_NEIGHBOURS)
        for e in range(start, stop):
            prefetch(group_and_index, 2 * np.int64(view.indices[e]))

        # To avoid a branch, every entry is written, and an external one is then overwritten.
        for e in range(view.indptr[v], view.indptr[v + 1]):
            u = view.indices[e]
            indices[entry_count] = group_and_index[u, 1]
            weights[entry_count] = view.weights[e]
            entry_count += group_and_index[u, 0] == group_and_index[v, 0]
        indptr[i + 1] = entry_count
    return CsrArrays(indptr, indices[:entry_count], weights[:entry_count])


def _to_edge_arrays(
    rows: Vertices, columns: Vertices, weight: Scores | None, *, is_symmetric: bool
) -> EdgeArrays:
    return EdgeArrays(rows, columns, np.empty(0) if weight is None else weight, is_symmetric)


def _simplify_in_place(csr: CsrArrays, *, should_sum: bool) -> CsrArrays:
    """Apply `_merge_parallel_edges` to `csr`, and shrink its arrays.

    The arrays are reallocated, so no other view of them may exist.
    """
    _merge_parallel_edges(csr, should_sum)
    for array in (csr.indices, csr.weights):
        array.resize(min(len(array), csr.indptr[-1]), refcheck=False)
    return csr


@kernel
def _merge_parallel_edges(csr: CsrArrays, should_sum: bool) -> None:
    """Remove the self-loops of `csr`, and merge each run of parallel edges into one entry.

    The merged weight is the run's sum if `should_sum`, and otherwise its first weight.
    """
    indptr, indices, weights = csr
    row_start = 0
    entry_count = 0
    for v in range(len(indptr) - 1):
        previous_neighbour = -1
        merged_weight = 0.0
        for e in range(np.uint64(row_start), np.uint64(indptr[v + 1])):
            u = indices[e]
            if u == v:
                continue
            is_new = u != previous_neighbour
            previous_neighbour = u
            entry_count += is_new
            indices[np.uint64(entry_count - 1)] = u
            if len(weights):
                merged_weight = weights[e] if is_new else merged_weight + should_sum * weights[e]
                weights[np.uint64(entry_count - 1)] = merged_weight
        row_start = indptr[v + 1]
        indptr[v + 1] = entry_count
