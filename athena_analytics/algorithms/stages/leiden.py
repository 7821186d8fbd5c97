"""The Leiden method, with greedy refinement.

Traag, Waltman and van Eck, "From Louvain to Leiden: Guaranteeing Well-Connected Communities", 2019.
`communities.modularity` has the objective, and `support.refinement` the refinement phase.
"""

import numpy as np

from athena_analytics.algorithms.catalogue.communities import LeidenParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.communities.contraction import contract_level
from athena_analytics.algorithms.communities.level import Level
from athena_analytics.algorithms.communities.membership import (
    find_connected_components,
    renumber_communities,
)
from athena_analytics.algorithms.communities.moves import LocalMover
from athena_analytics.algorithms.support.hierarchy import (
    build_base_mover,
    build_hierarchy_result,
    compute_level_modularity,
)
from athena_analytics.algorithms.support.refinement import refine_communities
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Membership
from athena_analytics.runtime.progress import Progress


def compute_leiden(graph: NumberedGraph, params: LeidenParams, progress: Progress) -> StageResult:
    """Return connected communities of `graph` with high modularity.

    Unlike `louvain`, each level contracts refined subgroups, which can still change community. A
    round is one pass through all levels, starting from the previous pass's result. It has
    converged when a pass gains at most `params.tolerance`.
    """
    mover = build_base_mover(graph, params, progress)
    modularity = compute_level_modularity(mover.level, params.resolution)
    membership = mover.propagate_labels(params.max_sweeps, allow_unchecked=True)
    rounds = 0
    while True:
        dendrogram, top_level = _run_pass(mover, membership, params)
        rounds += 1
        previous_modularity = modularity
        modularity = compute_level_modularity(top_level, params.resolution)
        converged = modularity - previous_modularity <= params.tolerance
        if converged or rounds == params.passes:
            return build_hierarchy_result("leiden", dendrogram, top_level, rounds, converged)
        membership = dendrogram[-1]
        for parents in reversed(dendrogram[:-1]):
            membership = membership[parents]
        mover.improve_membership(membership, len(top_level.strength), params.max_sweeps)


def _run_pass(
    mover: LocalMover, membership: Membership, params: LeidenParams
) -> tuple[list[Membership], Level]:
    """Refine, contract and move, level by level, from a `membership` that local moving produced.

    Return the dendrogram and its top level, as `build_hierarchy_result` takes them.
    """
    dendrogram: list[Membership] = []
    community_count = renumber_communities(membership, len(membership), mover.order)
    while len(dendrogram) + 1 < params.max_levels:
        subgroups = refine_communities(mover, membership, community_count)
        subgroup_count = renumber_communities(subgroups, len(membership), mover.order)
        if subgroup_count == len(membership):
            break
        dendrogram.append(subgroups)
        mover = mover.contract_communities(subgroups, subgroup_count)
        contracted_membership = np.empty(subgroup_count, np.int32)
        contracted_membership[subgroups] = membership
        membership = contracted_membership
        mover.improve_membership(membership, community_count, params.max_sweeps)
        community_count = renumber_communities(membership, community_count, mover.order)
    components, component_count = find_connected_components(mover.level, membership)
    if dendrogram and component_count == len(membership):
        return dendrogram, mover.level
    return [*dendrogram, components], contract_level(mover.level, components, component_count)
