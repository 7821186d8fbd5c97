"""The refinement phase of the Leiden method, which grows subgroups inside each community.

Traag, Waltman and van Eck, "From Louvain to Leiden: Guaranteeing Well-Connected Communities", 2019.
This variant merges greedily, where the paper draws at random.
"""

import numpy as np

from athena_analytics.algorithms.communities.contraction import (
    extract_subgraph,
    split_groups_into_blocks,
)
from athena_analytics.algorithms.communities.level import (
    Accumulator,
    Level,
    accumulate_row,
    int64,
    select_best_community,
    sum_rows,
)
from athena_analytics.algorithms.communities.membership import (
    Groups,
    build_inverse_index,
    list_members,
    make_singletons,
)
from athena_analytics.algorithms.communities.moves import LocalMover
from athena_analytics.graph.types import Membership, Vertices
from athena_analytics.runtime.compilation import kernel
from athena_analytics.runtime.parallel import run_blocks


def refine_communities(
    mover: LocalMover, membership: Membership, community_count: int
) -> Membership:
    """Divide each of the `community_count` communities of `membership` into connected subgroups.

    Return, for each vertex of `mover.level`, the vertex that represents its subgroup.
    """
    groups = list_members(membership, community_count, mover.order)
    member_index = build_inverse_index(groups.members, len(membership))
    blocks = split_groups_into_blocks(groups)
    subgroups = np.empty_like(membership)

    def refine_block(block: int, _thread: int) -> None:
        mover.report_progress()
        _fill_subgroups(mover.level, groups, *blocks[block], member_index, subgroups)

    run_blocks(refine_block, len(blocks))
    return subgroups


@kernel
def _fill_subgroups(
    level: Level,
    groups: Groups,
    start_group: int,
    stop_group: int,
    member_index: Vertices,
    subgroups: Membership,
) -> None:
    """Fill `subgroups` for the members of the communities in [`start_group`, `stop_group`)."""
    for community in range(start_group, stop_group):
        start = groups.starts[community]
        stop = groups.starts[community + 1]
        subgraph = extract_subgraph(level, groups.members, start, stop, member_index)
        for i, representative in enumerate(_merge_singletons(subgraph)):
            subgroups[groups.members[start + i]] = groups.members[start + representative]


@kernel
def _merge_singletons(subgraph: Level) -> Membership:
    """Merge each singleton of `subgraph` into its best subgroup; return each vertex's subgroup.

    Both must be well connected to their community C, which is all of `subgraph`. A set S is well
    connected if

        weight(S, C - S) >= penalty * volume(S) * (volume(C) - volume(S))
    """
    vertex_count = len(subgraph.strength)
    penalty = subgraph.penalty[0]
    subgroups = make_singletons(vertex_count)
    accumulator = Accumulator(np.zeros(vertex_count), np.empty(vertex_count + 1, np.int32))
    volume = subgraph.strength.copy()
    community_volume = volume.sum()
    cut_weight = np.empty(vertex_count)
    # The volume of a well-connected subgroup. Any other has infinity, and so is never selected.
    eligible_volume = np.empty(vertex_count)
    has_other_members = np.zeros(vertex_count, np.bool_)
    sum_rows(subgraph, int64(0), vertex_count, cut_weight)
    for v in range(vertex_count):
        is_well_connected = cut_weight[v] >= penalty * volume[v] * (community_volume - volume[v])
        eligible_volume[v] = volume[v] if is_well_connected else np.inf
    for v in range(vertex_count):
        if has_other_members[v] or eligible_volume[v] == np.inf:
            continue
        candidate_count = accumulate_row(subgraph, v, subgroups, accumulator, int64(0))
        target, weight = select_best_community(
            accumulator, candidate_count, v, volume[v], 0.0, eligible_volume, penalty
        )
        if target != v:
            subgroups[v] = target
            has_other_members[target] = True
            volume[target] += volume[v]
            cut_weight[target] += cut_weight[v] - 2 * weight
            expected_weight = penalty * volume[target] * (community_volume - volume[target])
            is_well_connected = cut_weight[target] >= expected_weight
            eligible_volume[target] = volume[target] if is_well_connected else np.inf
    return subgroups
