"""The k-core decomposition, by repeatedly removing (peeling) the vertices of minimum degree.

Seidman, "Network Structure and Minimum Degree", 1983.
"""

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.catalogue.structure import KcoreParams
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Undirected, Vertices
from athena_analytics.runtime.compilation import kernel, prefetch
from athena_analytics.runtime.progress import Progress


def compute_kcore(graph: NumberedGraph, params: KcoreParams, progress: Progress) -> StageResult:
    """Return each vertex's core number: the maximum minimum degree of a subgraph that contains it.

    Direction and parallel edges of `graph` are ignored. It takes O(n + m) time: a vertex is scanned
    once per round until it is removed, and the number of those rounds is bounded by its degree.
    """
    view = graph.undirected
    degrees = np.diff(view.indptr).astype(np.int32)
    if params.self_loops:
        degrees[np.unique(graph.source[graph.source == graph.target])] += 1
    remaining = np.arange(graph.vertex_count, dtype=np.int32)
    queue = np.empty(graph.vertex_count + 1, np.int32)
    degrees_in_core = None
    rounds = 0
    while len(remaining):
        progress("kcore", graph.vertex_count - len(remaining), graph.vertex_count)
        min_degree = int(degrees[remaining].min())
        if params.k is not None and min_degree >= params.k and degrees_in_core is None:
            degrees_in_core = np.where(degrees >= params.k, degrees, 0)
        _peel_vertices(view, remaining, min_degree, degrees, queue)
        remaining = remaining[degrees[remaining] > min_degree]
        rounds += 1

    core_numbers = degrees
    columns = {"kcore": pa.array(core_numbers, pa.int64())}
    summary = {"max": int(core_numbers.max(initial=0))}
    if params.k is not None:
        if degrees_in_core is None:  # The k-core is empty.
            degrees_in_core = np.zeros_like(degrees)
        columns["kcore_degree"] = pa.array(degrees_in_core, pa.int64())
        summary["core_size"] = int((core_numbers >= params.k).sum())
    return StageResult(columns, rounds, summary=summary)


@kernel
def _peel_vertices(
    view: Undirected, remaining: Vertices, min_degree: int, degrees: Vertices, queue: Vertices
) -> None:
    """Remove vertices of `remaining` until the others' `degrees` all exceed `min_degree`.

    No degree is decremented below `min_degree`, so that of a removed vertex is its core number.
    `queue` is scratch space of shape (n + 1,), for branchless appends.
    """
    indptr, indices, _ = view
    head = tail = 0
    for v in remaining:
        queue[tail] = v
        tail += degrees[v] == min_degree
    while head < tail:
        prefetch(indptr, queue[min(head + 8, tail - 1)])
        prefetch_offset = indptr[queue[min(head + 4, tail - 1)]]
        prefetch(indices, prefetch_offset)
        prefetch(indices, prefetch_offset + 16)
        next_vertex = queue[min(head + 1, tail - 1)]
        v = queue[head]
        head += 1
        for e in range(np.uint64(indptr[next_vertex]), np.uint64(indptr[next_vertex + 1])):
            prefetch(degrees, indices[e])
        for e in range(np.uint64(indptr[v]), np.uint64(indptr[v + 1])):
            u = np.uint32(indices[e])
            old_degree = degrees[u]
            degrees[u] = old_degree - (old_degree > min_degree)
            queue[np.uint64(tail)] = u
            tail += old_degree == min_degree + 1
