"""Distances from many sources, summed per vertex so that no distance matrix is stored.

A weighted view uses Dijkstra's algorithm from each source. An unweighted view runs 64 breadth-first
searches at once, one per bit of a word: Then et al., "The More the Merrier: Efficient Multi-Source
Graph Traversal", 2014.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from athena_analytics.algorithms.catalogue.fields import AllPairsParams
from athena_analytics.algorithms.support.all_pairs import MultiSourceSearch, run_searches
from athena_analytics.algorithms.support.fixed_point_sums import (
    add_term,
    allocate_sums,
    choose_unit,
    decode_sums,
)
from athena_analytics.algorithms.support.heap import Heap
from athena_analytics.algorithms.support.shortest_paths import (
    allocate_dijkstra_heap,
    prefetch_queued_rows,
    run_dijkstra,
)
from athena_analytics.graph.types import Adjacency, Counts, Mask, Scores, Vertices
from athena_analytics.runtime.compilation import kernel, leaf_kernel
from athena_analytics.runtime.parallel import get_thread_count
from athena_analytics.runtime.progress import Progress

_SOURCES_PER_WORD = 64
_DIJKSTRA_SECONDS_PER_VISIT = 35e-9
_BFS_SECONDS_PER_VISIT = 10e-9
# The columns of `_BfsState.bitsets`.
_SEEN = 0
_ARRIVING = 1


class DistanceSums(NamedTuple):
    """Aggregates of the distances from the sources to each vertex.

    Attributes:
        reach_counts: Shape (n,). The number of other sources from which the vertex is reachable.
        total_distances: Shape (n,). The sum of the distances from those sources.
        max_distances: Shape (n,). The maximum of those distances.
        is_complete: False if the depth limit excluded a path.
    """

    reach_counts: Counts
    total_distances: Scores
    max_distances: Scores
    is_complete: bool


class _PartialSums(NamedTuple):
    """One thread's contribution to `DistanceSums`."""

    reach_counts: Counts
    total_distances: Counts  # Shape (n, 2), in fixed point.
    max_distances: Scores
    is_truncated: Mask  # Shape (1,), so that a kernel can write it.


class _BfsState(NamedTuple):
    """One thread's scratch space for a batch of searches. A bitset has one bit per search.

    Attributes:
        bitsets: Shape (n, 2). For each vertex, the searches that have seen it, and those that
            arrive at the current depth. All zero between batches.
        frontier: Shape (n,). The vertices to expand.
        frontier_bitsets: Shape (n,). The searches that continue from each entry of `frontier`.
        next_frontier: Shape (n,). The vertices that the current expansion reaches.
        visited: Shape (n,). The vertices whose `bitsets` must be cleared after the batch.
    """

    bitsets: NDArray[np.uint64]
    frontier: Vertices
    frontier_bitsets: NDArray[np.uint64]
    next_frontier: Vertices
    visited: Vertices


def sum_distances(
    stage_name: str,
    view: Adjacency,
    sources: Vertices,
    params: AllPairsParams,
    progress: Progress,
    *,
    max_depth: int | None = None,
) -> DistanceSums:
    """Search `view` from each of `sources`, and return the distances aggregated per vertex.

    `max_depth` limits the number of edges on a path, and applies only to an unweighted `view`.
    `stage_name`, `params` and `progress` are as for `run_searches`.
    """
    vertex_count = len(view.indptr) - 1
    partial_sums = [_allocate_partial_sums(vertex_count) for _ in range(get_thread_count())]
    if len(view.weights):
        max_path_length = min(view.weights.sum(), vertex_count * view.weights.max())
        unit = choose_unit(max_path_length * len(sources))
        search = _build_dijkstra_search(view, unit, partial_sums)
    else:
        unit = 1.0
        search = _build_bfs_search(view, max_depth or vertex_count, partial_sums)
    run_searches(stage_name, search, sources, params, progress)
    reach_counts, total_distances, max_distances, is_truncated = partial_sums[0]
    for thread_sums in partial_sums[1:]:
        reach_counts += thread_sums.reach_counts
        total_distances += thread_sums.total_distances
        np.maximum(max_distances, thread_sums.max_distances, out=max_distances)
        is_truncated |= thread_sums.is_truncated
    return DistanceSums(
        reach_counts, decode_sums(total_distances, unit), max_distances, not is_truncated[0]
    )


def _allocate_partial_sums(vertex_count: int) -> _PartialSums:
    return _PartialSums(
        reach_counts=np.zeros(vertex_count, np.int64),
        total_distances=allocate_sums(vertex_count),
        max_distances=np.zeros(vertex_count),
        is_truncated=np.zeros(1, np.bool_),
    )


def _build_dijkstra_search(
    view: Adjacency, unit: float, partial_sums: list[_PartialSums]
) -> MultiSourceSearch:
    """Return a search of the weighted `view` that adds to each thread's `partial_sums`."""
    vertex_count = len(view.indptr) - 1
    scratch_arrays = [
        (
            np.full(vertex_count, np.inf),
            np.empty(vertex_count, np.int32),
            allocate_dijkstra_heap(view),
        )
        for _ in partial_sums
    ]

    def search_sources(sources: Vertices, thread: int) -> int:
        return _add_weighted_distances(
            view, sources, unit, *scratch_arrays[thread], partial_sums[thread]
        )

    return MultiSourceSearch(search_sources, _DIJKSTRA_SECONDS_PER_VISIT)


def _build_bfs_search(
    view: Adjacency, max_depth: int, partial_sums: list[_PartialSums]
) -> MultiSourceSearch:
    """Return a search of `view` up to `max_depth` that adds to each thread's `partial_sums`."""
    states = [_allocate_bfs_state(len(view.indptr) - 1) for _ in partial_sums]

    def search_sources(sources: Vertices, thread: int) -> int:
        return _add_unweighted_distances(
            view, sources, max_depth, states[thread], partial_sums[thread]
        )

    return MultiSourceSearch(search_sources, _BFS_SECONDS_PER_VISIT, batch_size=_SOURCES_PER_WORD)


def _allocate_bfs_state(vertex_count: int) -> _BfsState:
    frontier, next_frontier, visited = np.empty((3, vertex_count), np.int32)
    bitsets = np.zeros((vertex_count, 2), np.uint64)
    frontier_bitsets = np.empty(vertex_count, np.uint64)
    return _BfsState(bitsets, frontier, frontier_bitsets, next_frontier, visited)


@kernel
def _add_weighted_distances(
    view: Adjacency,
    sources: Vertices,
    unit: float,
    distance: Scores,
    order: Vertices,
    heap: Heap,
    sums: _PartialSums,
) -> int:
    """Add the distances from `sources` to `sums`, and return the number of visits.

    `distance`, `order` and `heap` are scratch space for `run_dijkstra`.
    """
    visit_count = 0
    for source in sources:
        reached_count = run_dijkstra(view, source, distance, order, heap)
        for i in range(reached_count):
            v = order[i]
            sums.reach_counts[v] += v != source
            add_term(sums.total_distances, v, distance[v], unit)
            sums.max_distances[v] = max(sums.max_distances[v], distance[v])
            distance[v] = np.inf
            visit_count += 1 + view.indptr[v + 1] - view.indptr[v]
    return visit_count


@kernel
def _add_unweighted_distances(
    view: Adjacency, sources: Vertices, max_depth: int, state: _BfsState, sums: _PartialSums
) -> int:
    """Add the depths from `sources`, up to `max_depth`, to `sums`; return the number of visits."""
    bitsets, frontier, frontier_bitsets, next_frontier, visited = state
    visit_count = 0
    for batch_start in range(0, len(sources), _SOURCES_PER_WORD):
        frontier_size = min(_SOURCES_PER_WORD, len(sources) - batch_start)
        visited_count = frontier_size
        for i in range(frontier_size):
            source = sources[batch_start + i]
            source_bit = np.uint64(1) << np.uint64(i)
            frontier[i] = source
            visited[i] = source
            frontier_bitsets[i] = source_bit
            bitsets[source, _SEEN] = source_bit
        depth = 0
        while frontier_size:
            frontier_size, level_visits = _expand_frontier(view, state, frontier_size)
            visit_count += level_visits
            depth += 1
            for i in range(frontier_size):
                w = next_frontier[i]
                arriving_bits = bitsets[w, _ARRIVING]
                if bitsets[w, _SEEN] == arriving_bits:  # This is the first visit in the batch.
                    visited[visited_count] = w
                    visited_count += 1
                frontier[i] = w
                frontier_bitsets[i] = arriving_bits
                bitsets[w, _ARRIVING] = 0
                if depth <= max_depth:
                    arrival_count = _count_bits(arriving_bits)
                    sums.reach_counts[w] += arrival_count
                    sums.total_distances[w, 0] += arrival_count * depth  # The unit is 1.
                    sums.max_distances[w] = max(sums.max_distances[w], depth)
            if frontier_size and depth > max_depth:
                sums.is_truncated[0] = True
                break
        for i in range(visited_count):
            bitsets[visited[i], _SEEN] = 0
    return visit_count


@leaf_kernel
def _expand_frontier(view: Adjacency, state: _BfsState, frontier_size: int) -> tuple[int, int]:
    """Advance the first `frontier_size` vertices of `state.frontier` by one edge.

    Return the size of `state.next_frontier`, and the number of visits.
    """
    indptr, indices, _ = view
    bitsets, frontier, frontier_bitsets, next_frontier, _ = state
    next_size = 0
    visit_count = frontier_size
    for i in range(frontier_size):
        prefetch_queued_rows(view, frontier, i, frontier_size)
        v = frontier[i]
        visit_count += indptr[v + 1] - indptr[v]
        for e in range(indptr[v], indptr[v + 1]):
            w = indices[e]
            new_bits = frontier_bitsets[i] & ~bitsets[w, _SEEN]
            if new_bits:
                if not bitsets[w, _ARRIVING]:
                    next_frontier[next_size] = w
                    next_size += 1
                bitsets[w, _SEEN] |= new_bits
                bitsets[w, _ARRIVING] |= new_bits
    return next_size, visit_count


@leaf_kernel
def _count_bits(word: np.uint64) -> int:
    """Return the number of set bits in `word`."""
    bit_count = 0
    while word:  # LLVM compiles this loop to one popcount instruction.
        word &= word - np.uint64(1)
        bit_count += 1
    return bit_count
