"""PageRank, by power iteration.

Page, Brin, Motwani and Winograd, "The PageRank Citation Ranking: Bringing Order to the Web", 1999.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.algorithms.catalogue.fields import Direction
from athena_analytics.algorithms.catalogue.ranks import PagerankParams, WeightedWalkParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.support.attribute_weights import (
    fill_missing_weights,
    reweight_edges,
)
from athena_analytics.algorithms.support.directions import compute_row_sums, get_adjacency
from athena_analytics.algorithms.support.inputs import read_attribute_numbers
from athena_analytics.algorithms.support.iteration import compute_norm, iterate_until_converged
from athena_analytics.algorithms.support.matrix_vector import BlockedMatrix
from athena_analytics.algorithms.support.summaries import summarise_scores
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Scores
from athena_analytics.runtime.progress import Progress


def compute_pagerank(
    graph: NumberedGraph, params: PagerankParams, progress: Progress
) -> StageResult:
    """Return the PageRank of each vertex of `graph`, by the formula of `iterate_pagerank`.

    Parallel edges are summed, and self-loops count. The rank of a dangling vertex, which has no
    outgoing weight, is distributed uniformly. The values of `params.start_attribute` are not
    rescaled: they affect the first rounds, and the limit only at damping 1. Each round takes
    O(n + m) time.
    """
    uniform = np.broadcast_to(1 / max(graph.vertex_count, 1), graph.vertex_count)
    restart_weights = (
        uniform if params.restart == "uniform" else 1 / _compute_collection_sizes(graph)
    )
    initial_ranks = restart_weights
    if attribute := params.start_attribute:
        initial_ranks = fill_missing_weights(
            read_attribute_numbers(graph, attribute), restart_weights, attribute
        )
    return iterate_pagerank(
        "pagerank",
        graph,
        params,
        progress,
        initial_ranks=initial_ranks,
        restart_weights=restart_weights,
        dangling_weights=uniform,
    )


def iterate_pagerank(
    stage_name: str,
    graph: NumberedGraph,
    params: WeightedWalkParams,
    progress: Progress,
    *,
    initial_ranks: Scores,
    restart_weights: Scores,
    dangling_weights: Scores,
    direction: Direction = "out",
) -> StageResult:
    """Iterate from `initial_ranks` until convergence, and return the result of `stage_name`.

        ranks = (1 - d) * restart_weights + d * (P @ ranks + dangling_rank * dangling_weights)

    d is `params.damping`, P is the transition matrix of `graph` in `direction`, and `dangling_rank`
    is the total rank of the vertices without outgoing weight. All vectors have shape (n,).
    """
    progress(stage_name)
    if params.weighted and params.weight_attribute:
        graph = reweight_edges(graph, params.weight_attribute)
    view = get_adjacency(graph, direction, weighted=params.weighted)
    out_weights = compute_row_sums(view)
    transition_matrix = BlockedMatrix(view, out_weights)
    dangling_vertices = np.flatnonzero(out_weights == 0)
    ranks = initial_ranks.copy()
    next_ranks = np.empty(graph.vertex_count)

    def run_round() -> float:
        nonlocal ranks, next_ranks
        dangling_rank = ranks[dangling_vertices].sum()

        def update_block(block: slice) -> float:
            next_ranks[block] += dangling_rank * dangling_weights[block]
            next_ranks[block] *= params.damping
            next_ranks[block] += (1 - params.damping) * restart_weights[block]
            return compute_norm(next_ranks[block] - ranks[block], params)

        block_changes = transition_matrix.multiply_by_block(ranks, next_ranks, update_block)
        ranks, next_ranks = next_ranks, ranks
        return compute_norm(block_changes, params)

    rounds, converged = iterate_until_converged(stage_name, run_round, params, progress)
    summary = summarise_scores(graph, ranks)
    return StageResult({stage_name: pa.array(ranks)}, rounds, converged, summary)


def _compute_collection_sizes(graph: NumberedGraph) -> Scores:
    """Return the size of each vertex's collection. All ids without a `/` form one collection."""
    ids = graph.ids.cast(pa.large_string())
    collection_names = pc.replace_substring_regex(ids, "(?s)^[^/]*$|/.*", "")
    codes = collection_names.dictionary_encode().indices.to_numpy()
    return np.asarray(np.bincount(codes)[codes], np.float64)
