"""Single-source shortest paths, by Dijkstra's algorithm or, with a hop limit, by Bellman-Ford."""

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.catalogue.paths import SsspParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.support.directions import get_adjacency
from athena_analytics.algorithms.support.inputs import find_vertex
from athena_analytics.algorithms.support.shortest_paths import TIE_TOLERANCE, compute_distances
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Adjacency, Mask, Scores, Vertices
from athena_analytics.runtime.compilation import kernel
from athena_analytics.runtime.progress import Progress


def compute_sssp(graph: NumberedGraph, params: SsspParams, progress: Progress) -> StageResult:
    """Return the distance from `params.source` to each vertex of `graph`, or null if unreachable.

    With `params.max_rounds`, only paths of at most that many edges count, and `converged` is false
    if a longer path would change a distance.
    """
    source = find_vertex(graph, params.source)
    progress("sssp")
    view = get_adjacency(graph, params.direction, weighted=params.weighted)
    if params.max_rounds:
        distance, rounds, converged = _run_bellman_ford(view, source, params.max_rounds, progress)
    else:
        distance = compute_distances(view, source)
        rounds = None
        converged = True
    is_reached = np.isfinite(distance)
    summary = {"reached": int(is_reached.sum()), "max": float(distance[is_reached].max())}
    return StageResult({"sssp": pa.array(distance, mask=~is_reached)}, rounds, converged, summary)


def _run_bellman_ford(
    view: Adjacency, source: int, max_rounds: int, progress: Progress
) -> tuple[Scores, int, bool]:
    """Return the distances over paths of up to `max_rounds` edges, the rounds, and convergence.

    Each round applies this recurrence (Bellman, "On a Routing Problem", 1958):

        d(r + 1, w) = min(d(r, w), min over edges (v, w) of d(r, v) + weight(v, w))
    """
    vertex_count = len(view.indptr) - 1
    distance = np.full(vertex_count, np.inf)
    distance[source] = 0
    is_queued = np.zeros(vertex_count, np.bool_)
    queue = np.empty(vertex_count, np.int32)
    queue[0] = source
    queue_length = 1

    def run_round(distance: Scores) -> int:
        frontier = queue[:queue_length].copy()
        return _relax_edges(view, frontier, distance[frontier], distance, is_queued, queue)

    for round_index in range(max_rounds):
        progress("sssp", round_index, max_rounds)
        queue_length = run_round(distance)
        if queue_length == 0:
            return distance, round_index, True
    # One extra round, on a copy, detects whether a longer path would be shorter.
    converged = run_round(distance.copy()) == 0
    return distance, max_rounds, converged


@kernel
def _relax_edges(
    view: Adjacency,
    frontier: Vertices,
    frontier_distances: Scores,
    distance: Scores,
    is_queued: Mask,
    queue: Vertices,
) -> int:
    """Relax the edges of `frontier`, write the improved vertices to `queue`, and count them.

    `frontier_distances` has the distances of `frontier` before this round, so that a path grows by
    one edge only. `is_queued`, of shape (n,), is all false between calls.
    """
    indptr, indices, weights = view
    queue_length = 0
    for i, v in enumerate(frontier):
        for e in range(indptr[v], indptr[v + 1]):
            w = indices[e]
            edge_length = weights[e] if len(weights) else 1.0
            new_distance = frontier_distances[i] + edge_length
            if new_distance < distance[w] * (1 - TIE_TOLERANCE):
                distance[w] = new_distance
                if not is_queued[w]:
                    is_queued[w] = True
                    queue[queue_length] = w
                    queue_length += 1
    for i in range(queue_length):
        is_queued[queue[i]] = False
    return queue_length
