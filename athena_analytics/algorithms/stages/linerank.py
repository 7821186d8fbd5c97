"""LineRank.

Kang, Papadimitriou, Sun and Tong, "Centralities in Large Networks: Algorithms and Observations",
2011.
"""

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.catalogue.ranks import LinerankParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.support.directions import compute_row_sums, get_adjacency
from athena_analytics.algorithms.support.iteration import compute_norm, iterate_until_converged
from athena_analytics.algorithms.support.matrix_vector import BlockedMatrix
from athena_analytics.algorithms.support.summaries import summarise_scores
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.runtime.progress import Progress


def compute_linerank(
    graph: NumberedGraph, params: LinerankParams, progress: Progress
) -> StageResult:
    """Return, for each vertex of `graph`, the total line-graph PageRank of its incident edges.

    In the line graph, the edge (u, v) links to each edge (v, w). It is never built, because all
    edges that leave v have the same rank r(v). With d as `params.damping`:

        r(v) = d * (sum over edges (u, v) of r(u)) / out_degree(v) + (1 - d + d * dangling) / m

    `dangling` is the rank of the edges into vertices without an outgoing edge in the `paper`
    variant, and 0 in the others. In the `gae` variant ranks propagate backwards, and r(v) is the
    rank of the edges that enter v. Weights are ignored. O(n + m) time per round.
    """
    progress("linerank")
    view = get_adjacency(graph, "in" if params.variant == "gae" else "out")
    matrix = BlockedMatrix(view, np.ones(graph.vertex_count))
    edge_count = max(len(view.indices), 1)
    multiplicities = compute_row_sums(view)  # The number of edges whose rank is r(v).
    out_degrees = compute_row_sums(get_adjacency(graph, "out"))
    dangling_vertices = np.flatnonzero(out_degrees == 0)
    transition_probabilities = params.damping / np.maximum(out_degrees, 1)
    # The norm of a change is taken over the edges.
    norm_weights = multiplicities if params.norm == "sum" else np.sign(multiplicities)
    ranks = np.full(graph.vertex_count, 1 / edge_count)

    def run_round() -> float:
        nonlocal ranks
        previous_ranks = ranks
        incoming_ranks = matrix.multiply_vector(ranks)
        dangling_rank = incoming_ranks[dangling_vertices].sum() if params.variant == "paper" else 0
        restart_rank = (1 - params.damping + params.damping * dangling_rank) / edge_count
        ranks = transition_probabilities * incoming_ranks + restart_rank
        return compute_norm((ranks - previous_ranks) * norm_weights, params)

    rounds, converged = iterate_until_converged("linerank", run_round, params, progress)
    scores = multiplicities * ranks + matrix.multiply_vector(ranks)
    summary = summarise_scores(graph, scores)
    return StageResult({"linerank": pa.array(scores)}, rounds, converged, summary)
