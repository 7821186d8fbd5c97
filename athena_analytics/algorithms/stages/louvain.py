"""The Louvain method.

Blondel, Guillaume, Lambiotte and Lefebvre, "Fast Unfolding of Communities in Large Networks", 2008.
`communities.modularity` has the objective, and `communities.moves` the gain of a move.
"""

from athena_analytics.algorithms.catalogue.communities import LouvainParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.communities.membership import renumber_communities
from athena_analytics.algorithms.support.hierarchy import (
    build_base_mover,
    build_hierarchy_result,
    compute_level_modularity,
)
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Membership
from athena_analytics.runtime.progress import Progress


def compute_louvain(graph: NumberedGraph, params: LouvainParams, progress: Progress) -> StageResult:
    """Return communities of `graph` with high modularity, by local moving and contraction.

    Direction and self-loops are ignored, and parallel edges are summed. `params.seed` alone sets
    the visit order, so the result does not depend on the thread count. A round is one level. As in
    the paper, a community may be disconnected, which `leiden` prevents.
    """
    mover = build_base_mover(graph, params, progress)
    modularity = compute_level_modularity(mover.level, params.resolution)
    dendrogram: list[Membership] = []
    reached_sweep_limit = False
    is_finished = False
    while not is_finished and len(dendrogram) < params.max_levels:
        membership = mover.propagate_labels(params.max_sweeps, allow_unchecked=True)
        reached_sweep_limit |= mover.reached_sweep_limit
        community_count = renumber_communities(membership, len(membership), mover.order)
        has_merges = community_count < len(membership)
        if has_merges or not dendrogram:
            dendrogram.append(membership)
            mover = mover.contract_communities(membership, community_count)
        previous_modularity = modularity
        modularity = compute_level_modularity(mover.level, params.resolution)
        is_finished = not has_merges or modularity - previous_modularity <= params.tolerance
    converged = is_finished and not reached_sweep_limit
    return build_hierarchy_result("louvain", dendrogram, mover.level, len(dendrogram), converged)
