"""Move a whole subgroup out of its community, into a neighbouring community or a new one.

A subgroup is scored as one contracted vertex, by the formula in `select_best_community`. A new
community has the score 0.
"""

import numpy as np

from athena_analytics.algorithms.communities.contraction import split_groups_into_blocks
from athena_analytics.algorithms.communities.level import (
    TOLERANCE,
    Accumulator,
    Level,
    accumulate_row,
    allocate_accumulators,
    int64,
    prefetch_next_rows,
    select_best_community,
)
from athena_analytics.algorithms.communities.membership import (
    Groups,
    compute_volumes,
    list_members,
    renumber_communities,
)
from athena_analytics.algorithms.communities.moves import LocalMover
from athena_analytics.graph.types import Mask, Membership, Scores
from athena_analytics.runtime.compilation import leaf_kernel
from athena_analytics.runtime.parallel import run_blocks


def move_subgroups(
    mover: LocalMover,
    subgroup_labels: Membership,
    margin: float,
    membership: Membership,
    community_count: int,
) -> tuple[int, int]:
    """Move each subgroup whose gain exceeds `margin` times its inner weight.

    Args:
        mover: Provides the level, the visit order and the progress callback.
        subgroup_labels: Shape (n,). Each vertex's subgroup, or -1. A subgroup must lie within one
            community.
        margin: The minimum gain of a move, as a fraction of the subgroup's inner weight.
        membership: Shape (n,). Each vertex's community. It is updated in place.
        community_count: The number of communities in `membership`.

    Returns:
        The number of subgroups moved, and the new number of communities.
    """
    labelled_vertices = mover.order[(subgroup_labels >= 0)[mover.order]]
    if not len(labelled_vertices):
        return 0, community_count
    subgroup_membership = subgroup_labels + 1
    subgroup_count = renumber_communities(
        subgroup_membership, len(subgroup_labels) + 1, labelled_vertices
    )
    groups = list_members(subgroup_membership, subgroup_count, labelled_vertices)
    # Community `community_count + g` is reserved as the new community of subgroup g.
    community_bound = community_count + subgroup_count
    volume = compute_volumes(mover.level, membership, community_bound)
    accumulators = allocate_accumulators(community_bound)
    is_candidate = np.ones(subgroup_count, np.bool_)
    blocks = split_groups_into_blocks(groups)

    def evaluate_range(start_group: int, stop_group: int, thread: int, *, apply_moves: bool) -> int:
        mover.report_progress()
        return _evaluate_subgroups(
            mover.level,
            groups,
            subgroup_membership,
            start_group,
            stop_group,
            membership,
            volume,
            margin,
            accumulators[thread],
            is_candidate,
            apply_moves,
        )

    # Threads only filter the candidates. One thread then rechecks and moves them, in order.
    run_blocks(
        lambda block, thread: evaluate_range(*blocks[block], thread, apply_moves=False), len(blocks)
    )
    move_count = evaluate_range(0, subgroup_count, 0, apply_moves=True)
    if move_count:
        community_count = renumber_communities(membership, community_bound, mover.order)
    return move_count, community_count


@leaf_kernel
def _evaluate_subgroups(
    level: Level,
    groups: Groups,
    subgroup_membership: Membership,
    start_group: int,
    stop_group: int,
    membership: Membership,
    volume: Scores,
    margin: float,
    accumulator: Accumulator,
    is_candidate: Mask,
    apply_moves: bool,
) -> int:
    """Clear `is_candidate` for each subgroup in [`start_group`, `stop_group`) that should stay.

    If `apply_moves`, also move the others, updating `membership` and `volume`. Return the number
    of subgroups moved.
    """
    move_count = 0
    for group in range(start_group, stop_group):
        if not is_candidate[group]:
            continue
        start = groups.starts[group]
        stop = groups.starts[group + 1]
        candidate_count = int64(0)
        strength = 0.0
        inner_weight = 0.0
        weight_between_members = 0.0  # Each edge is counted from both endpoints.
        for i in range(start, stop):
            prefetch_next_rows(level, groups.members, i, membership)
            v = int64(groups.members[i])
            candidate_count = accumulate_row(level, v, membership, accumulator, candidate_count)
            strength += level.strength[v]
            inner_weight += level.inner_weight[v]
            for e in range(level.indptr[v], level.indptr[v + 1]):
                is_member = subgroup_membership[level.indices[e]] == group
                weight_between_members += level.weights[e] * is_member
        current_community = int64(membership[groups.members[start]])
        penalty = level.penalty[groups.members[start]]
        cut_weight = accumulator.weights[current_community] - weight_between_members
        stay_score = cut_weight - penalty * strength * (volume[current_community] - strength)
        min_score = stay_score + margin * (inner_weight + weight_between_members / 2)
        best_community, _ = select_best_community(
            accumulator,
            candidate_count,
            current_community,
            strength,
            max(min_score, 0.0),
            volume,
            penalty,
        )
        if best_community == current_community and min_score < -TOLERANCE * strength:
            best_community = len(volume) - len(is_candidate) + group  # Its reserved community.
        is_candidate[group] = best_community != current_community
        if apply_moves and best_community != current_community:
            volume[current_community] -= strength
            volume[best_community] += strength
            for i in range(start, stop):
                membership[groups.members[i]] = best_community
            move_count += 1
    return move_count
