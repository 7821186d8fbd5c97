"""Betweenness centrality.

    betweenness(v) = sum over s != v != t of sigma(s, t | v) / sigma(s, t)

sigma(s, t) is the number of shortest paths from s to t, and sigma(s, t | v) the number of those
that contain v. Brandes, "A Faster Algorithm for Betweenness Centrality", 2001.
"""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.catalogue.centrality import BetweennessParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.support.all_pairs import MultiSourceSearch, run_searches
from athena_analytics.algorithms.support.directions import get_adjacency
from athena_analytics.algorithms.support.fixed_point_sums import (
    add_term,
    allocate_sums,
    choose_unit,
    decode_sums,
)
from athena_analytics.algorithms.support.heap import Heap
from athena_analytics.algorithms.support.sampling import (
    list_edge_sample_warnings,
    sample_edges,
    sample_vertices,
)
from athena_analytics.algorithms.support.shortest_paths import (
    TIE_TOLERANCE,
    allocate_dijkstra_heap,
    prefetch_queued_rows,
    run_dijkstra,
)
from athena_analytics.algorithms.support.summaries import build_warnings_entry, summarise_scores
from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Adjacency, Counts, Offsets, Scores, Vertices
from athena_analytics.hints import Hint
from athena_analytics.runtime.compilation import kernel, leaf_kernel, prefetch
from athena_analytics.runtime.parallel import get_thread_count
from athena_analytics.runtime.progress import Progress

_DIJKSTRA_SECONDS_PER_VISIT = 40e-9
_BFS_SECONDS_PER_VISIT = 10e-9
# The indices of `_PartialScores.status`.
_STATUS_LENGTH = 3
_MAX_REACHED_COUNT, _IS_TRUNCATED, _HAS_OVERFLOW = range(_STATUS_LENGTH)


class _ShortestPathDag(NamedTuple):
    """One thread's directed acyclic graph of the shortest paths from its current source.

    Attributes:
        order: Shape (n,). The reached vertices, in order of distance.
        level: Shape (n,). 0 for an unvisited vertex. Otherwise its depth plus 1, or 1 if weighted.
        path_counts: Shape (n,). The number of shortest paths to each vertex.
        successor_offsets: Shape (n + 1,). The range in `successors` of each entry of `order`.
        successors: Shape (m,). The targets of the edges that are on a shortest path.
        distance: Shape (n,) if weighted, or else empty.
        heap: The priority queue of a weighted search.
    """

    order: Vertices
    level: Vertices
    path_counts: Scores
    successor_offsets: Offsets
    successors: Vertices
    distance: Scores
    heap: Heap


class _PartialScores(NamedTuple):
    """One thread's contribution to the scores.

    Attributes:
        sums: Shape (n, 2). The scores, in fixed point.
        unit: The fixed-point unit of `sums`.
        includes_source: Whether a path counts for its first vertex.
        includes_target: Whether a path counts for its last vertex.
        status: Shape (3,). The maximum number of vertices reached from one source, whether the
            depth limit excluded a path, and whether a path count overflowed.
    """

    sums: Counts
    unit: float
    includes_source: bool
    includes_target: bool
    status: Counts


def compute_betweenness(
    graph: NumberedGraph, params: BetweennessParams, progress: Progress
) -> StageResult:
    """Return the betweenness of each vertex of `graph`, scaled as in NetworkX.

    Self-loops and parallel edges are ignored. A sample of `params.k` sources yields an unbiased
    estimate. If the search is undirected, each pair counts once. Weighted paths tie if their
    lengths differ only by rounding. `converged` is false if `params.max_rounds` excluded a path.
    O(k m) time, with a logarithmic factor if weighted, and O(n + m) memory per thread.

    Raises:
        InputError: A weight is 0 and `params.weighted` is true, or a path count overflows.
    """
    progress("betweenness")
    vertex_count = graph.vertex_count
    sampled_graph = sample_edges(graph, params.sample_rate, params.seed)
    view = get_adjacency(sampled_graph, params.direction, weighted=params.weighted, simple=True)
    if not view.weights.all():
        raise InputError(
            "betweenness with weighted=true requires positive weights, but an edge has weight 0.",
            code=ErrorCode.INVALID_VALUE,
        )
    sources = sample_vertices(graph, params.k, params.seed)
    scores, status = _sum_dependencies(view, sources, params, progress)
    scores *= _compute_sample_scale(vertex_count, sources, params)
    if params.normalized:
        population = (
            vertex_count if params.normalize_by == "vertices" else int(status[_MAX_REACHED_COUNT])
        )
        endpoint_count = population if params.endpoints else population - 1
        scores /= max(endpoint_count * (endpoint_count - 1), 1)
    elif params.direction == "both" or not graph.directed:
        scores /= 2
    summary = summarise_scores(graph, scores) | {"sources": len(sources)}
    summary |= build_warnings_entry(
        list_edge_sample_warnings(graph, sampled_graph, params.sample_rate)
    )
    columns = {"betweenness": pa.array(scores)}
    return StageResult(columns, converged=not status[_IS_TRUNCATED], summary=summary)


def _sum_dependencies(
    view: Adjacency, sources: Vertices, params: BetweennessParams, progress: Progress
) -> tuple[Scores, Counts]:
    """Return the unscaled scores from `sources`, and the maximum of the threads' `status`."""
    vertex_count = len(view.indptr) - 1
    is_weighted = len(view.weights) > 0
    max_depth = params.max_rounds or vertex_count
    unit = choose_unit(vertex_count * len(sources))
    dags = [_allocate_dag(view) for _ in range(get_thread_count())]
    partial_scores = [
        _PartialScores(
            allocate_sums(vertex_count),
            unit,
            includes_source=params.endpoints,
            includes_target=params.endpoints and params.last_endpoint,
            status=np.zeros(_STATUS_LENGTH, np.int64),
        )
        for _ in range(get_thread_count())
    ]

    def search_sources(chunk: Vertices, thread: int) -> int:
        thread_scores = partial_scores[thread]
        if is_weighted:
            visit_count = _add_weighted_scores(view, chunk, dags[thread], thread_scores)
        else:
            visit_count = _add_unweighted_scores(
                view, chunk, max_depth, dags[thread], thread_scores
            )
        if thread_scores.status[_HAS_OVERFLOW]:
            raise InputError(
                "The number of shortest paths between two vertices exceeds the limit of 1e308",
                Hint("limit the path length with {}", "betweenness.max_rounds", "N"),
                code=ErrorCode.LIMIT_EXCEEDED,
            )
        return visit_count

    seconds_per_visit = _DIJKSTRA_SECONDS_PER_VISIT if is_weighted else _BFS_SECONDS_PER_VISIT
    search = MultiSourceSearch(search_sources, seconds_per_visit)
    run_searches("betweenness", search, sources, params, progress)
    sums = partial_scores[0].sums
    for thread_scores in partial_scores[1:]:
        sums += thread_scores.sums
    statuses = np.array([thread_scores.status for thread_scores in partial_scores], np.int64)
    status: Counts = statuses.max(axis=0)
    return decode_sums(sums, unit), status


def _allocate_dag(view: Adjacency) -> _ShortestPathDag:
    vertex_count = len(view.indptr) - 1
    return _ShortestPathDag(
        order=np.empty(vertex_count, np.int32),
        level=np.zeros(vertex_count, np.int32),
        path_counts=np.zeros(vertex_count),
        successor_offsets=np.zeros(vertex_count + 1, np.int64),
        successors=np.empty(len(view.indices), np.int32),
        distance=np.full(vertex_count if len(view.weights) else 0, np.inf),
        heap=allocate_dijkstra_heap(view),
    )


def _compute_sample_scale(
    vertex_count: int, sources: Vertices, params: BetweennessParams
) -> Scores:
    """Return, per vertex, the ratio of all its eligible sources to those among `sources`."""
    eligible_count = vertex_count
    sampled_counts = np.full(vertex_count, float(len(sources)))
    if not params.endpoints:  # A source does not contribute to its own score.
        sampled_counts[sources] -= 1
        eligible_count -= 1
    return np.asarray(eligible_count / np.maximum(sampled_counts, 1))


@kernel
def _add_unweighted_scores(
    view: Adjacency,
    sources: Vertices,
    max_depth: int,
    dag: _ShortestPathDag,
    scores: _PartialScores,
) -> int:
    """Add to `scores` the paths from `sources` of up to `max_depth` edges; return the visits."""
    indptr, indices, _ = view
    order, level, path_counts, successor_offsets, successors = dag[:5]
    visit_count = 0
    for source in sources:
        order[0] = source
        level[source] = 1
        path_counts[source] = 1.0
        head = 0
        reached_count = 1
        successor_count = 0
        while head < reached_count:
            prefetch_queued_rows(view, order, head, reached_count)
            v = order[head]
            next_level = level[v] + 1
            path_count = path_counts[v]
            for e in range(indptr[v], indptr[v + 1]):
                w = indices[e]
                if level[w] == 0:
                    if next_level > max_depth + 1:
                        scores.status[_IS_TRUNCATED] = 1
                        break
                    order[reached_count] = w
                    level[w] = next_level
                    reached_count += 1
                if level[w] == next_level:
                    path_counts[w] += path_count
                    successors[successor_count] = w
                    successor_count += 1
            head += 1
            successor_offsets[head] = successor_count
            visit_count += 1 + indptr[v + 1] - indptr[v]
        _accumulate_dependencies(dag, reached_count, scores)
    return visit_count


@kernel
def _add_weighted_scores(
    view: Adjacency, sources: Vertices, dag: _ShortestPathDag, scores: _PartialScores
) -> int:
    """Add to `scores` the weighted shortest paths from `sources`; return the number of visits."""
    indptr, indices, weights = view
    order, level, path_counts, successor_offsets, successors, distance, heap = dag
    visit_count = 0
    for source in sources:
        reached_count = run_dijkstra(view, source, distance, order, heap)
        path_counts[source] = 1.0
        successor_count = 0
        for i in range(reached_count):
            prefetch_queued_rows(view, order, i, reached_count)
            v = order[i]
            # An edge whose weight is lost in rounding must not lead back to a visited vertex.
            level[v] = 1
            for e in range(indptr[v], indptr[v + 1]):
                w = indices[e]
                is_shortest = distance[v] + weights[e] <= distance[w] * (1 + TIE_TOLERANCE)
                if is_shortest and not level[w]:
                    path_counts[w] += path_counts[v]
                    successors[successor_count] = w
                    successor_count += 1
            successor_offsets[i + 1] = successor_count
            visit_count += 1 + indptr[v + 1] - indptr[v]
        for i in range(reached_count):
            distance[order[i]] = np.inf
        _accumulate_dependencies(dag, reached_count, scores)
    return visit_count


@leaf_kernel
def _accumulate_dependencies(
    dag: _ShortestPathDag, reached_count: int, scores: _PartialScores
) -> None:
    """Add the dependencies of the first `reached_count` vertices of `dag` to `scores`; reset `dag`.

    The vertices are processed in reverse order of distance, with Brandes's recurrence:

        delta(v) = sigma(v) * sum over successors w of (1 + delta(w)) / sigma(w)
    """
    order, level, path_counts, successor_offsets, successors = dag[:5]
    for i in range(reached_count - 1, 0, -1):
        v = order[i]
        prefetch_vertex = order[max(i - 8, 0)]
        prefetch(path_counts, prefetch_vertex)
        prefetch(scores.sums, 2 * np.int64(prefetch_vertex))
        if math.isinf(path_counts[v]):
            scores.status[_HAS_OVERFLOW] = 1
            break
        successor_sum = 0.0
        for j in range(successor_offsets[i], successor_offsets[i + 1]):
            successor_sum += path_counts[successors[j]]
        dependency = path_counts[v] * successor_sum
        # From here on, this entry is the term of `v` in its predecessors' sums.
        path_counts[v] = (1 + dependency) / path_counts[v]
        if dependency or scores.includes_target:
            add_term(scores.sums, v, dependency + scores.includes_target, scores.unit)
    if scores.includes_source:
        add_term(scores.sums, order[0], reached_count - 1.0, scores.unit)
    scores.status[_MAX_REACHED_COUNT] = max(scores.status[_MAX_REACHED_COUNT], reached_count)
    for i in range(reached_count):
        v = order[i]
        level[v] = 0
        path_counts[v] = 0.0
