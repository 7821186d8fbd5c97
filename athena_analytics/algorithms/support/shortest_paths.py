"""Single-source shortest paths, by breadth-first search and by Dijkstra's algorithm."""

import numpy as np

from athena_analytics.algorithms.support.heap import (
    Heap,
    allocate_heap,
    push_entry,
    remove_min_entry,
)
from athena_analytics.graph.types import Adjacency, Scores, Vertices
from athena_analytics.runtime.compilation import kernel, leaf_kernel, prefetch

# The relative difference up to which two path lengths are equal. It covers the rounding error of
# paths with thousands of edges, and still distinguishes integers below 10**12.
TIE_TOLERANCE = 1e-12


def compute_distances(view: Adjacency, source: int) -> Scores:
    """Return the distance from `source` to each vertex of `view`, or infinity if unreachable.

    If `view` is unweighted, the distance is the number of edges.
    """
    vertex_count = len(view.indptr) - 1
    if not len(view.weights):
        depth = compute_depths(view, source)
        return np.where(depth < 0, np.inf, depth)
    distance = np.full(vertex_count, np.inf)
    order = np.empty(vertex_count, np.int32)
    run_dijkstra(view, np.int32(source), distance, order, allocate_dijkstra_heap(view))
    return distance


def compute_depths(view: Adjacency, source: int) -> Vertices:
    """Return the minimum number of edges from `source` to each vertex, or -1 if unreachable."""
    depth = np.full(len(view.indptr) - 1, -1, np.int32)
    _run_bfs(view, source, depth, np.empty_like(depth))
    return depth


@kernel
def run_dijkstra(
    view: Adjacency, source: np.int32, distance: Scores, order: Vertices, heap: Heap
) -> int:
    """Search the weighted `view` from `source`, and return the number of reached vertices.

    Dijkstra, "A Note on Two Problems in Connexion with Graphs", 1959. An improved vertex is pushed
    again, and its stale heap entries are skipped. O(m log m) time.

    Args:
        view: The graph, with non-negative weights.
        source: The start vertex.
        distance: Shape (n,), filled with infinity. Only the entries of reached vertices are
            written, so a short search is cheap to reset.
        order: Shape (n,). Receives the reached vertices, in order of distance.
        heap: An empty heap from `allocate_dijkstra_heap`. It is empty again on return.
    """
    indptr, indices, weights = view
    distance[source] = 0.0
    push_entry(heap, 0, 0.0, source)
    heap_size = 1
    reached_count = 0
    while heap_size:
        path_length = heap.keys[0]
        v = heap.vertices[0]
        # The row of `v` is loaded while the heap is being restored.
        start = indptr[v]
        stop = indptr[v + 1]
        prefetch(indices, start)
        prefetch(weights, start)
        prefetch(weights, stop - 1)
        is_stale = path_length > distance[v]
        remove_min_entry(heap, heap_size)
        heap_size -= 1
        prefetch(indptr, heap.vertices[0])
        if is_stale:
            continue
        order[reached_count] = v
        reached_count += 1
        for e in range(start, stop):
            prefetch(distance, indices[e])
        for e in range(start, stop):
            w = indices[e]
            new_distance = path_length + weights[e]
            if new_distance < distance[w]:
                distance[w] = new_distance
                push_entry(heap, heap_size, new_distance, w)
                heap_size += 1
    return reached_count


def allocate_dijkstra_heap(view: Adjacency) -> Heap:
    """Return a heap for `run_dijkstra`, which pushes the source and at most one entry per edge."""
    return allocate_heap(len(view.weights) + 1)


@leaf_kernel
def prefetch_queued_rows(view: Adjacency, queue: Vertices, head: int, tail: int) -> None:
    """Prefetch the rows of `view` for vertices a few entries after `head` in `queue[:tail]`."""
    if head + 8 < tail:
        prefetch(view.indptr, queue[head + 8])
        row_start = view.indptr[queue[head + 4]]
        prefetch(view.indices, row_start)
        prefetch(view.indices, row_start + 15)


@kernel
def _run_bfs(view: Adjacency, source: int, depth: Vertices, queue: Vertices) -> None:
    """Fill `depth`, which must be all -1, by breadth-first search from `source`."""
    indptr, indices, _ = view
    depth[source] = 0
    queue[0] = source
    head = 0
    tail = 1
    while head < tail:
        prefetch_queued_rows(view, queue, head, tail)
        v = queue[head]
        head += 1
        for e in range(indptr[v], indptr[v + 1]):
            w = indices[e]
            if depth[w] < 0:
                depth[w] = depth[v] + 1
                queue[tail] = w
                tail += 1
