"""Search inside each community, to split it and to find subgroups that could gain by leaving it.

Both results depend only on the community's members. Communities are therefore examined in parallel,
each on a copy of its induced subgraph, and again only after their members have changed.
"""

import numpy as np
from numpy.typing import NDArray

from athena_analytics.algorithms.communities.contraction import (
    contract_rows,
    extract_subgraph,
    split_groups_into_blocks,
)
from athena_analytics.algorithms.communities.level import TOLERANCE, Accumulator, Level, int64
from athena_analytics.algorithms.communities.membership import (
    Groups,
    build_inverse_index,
    compute_volumes,
    find_connected_components,
    list_members,
    make_singletons,
    renumber_communities,
)
from athena_analytics.algorithms.communities.moves import (
    MAX_SWEEPS,
    LocalMover,
    MoveRule,
    sweep_vertices,
)
from athena_analytics.graph.types import Mask, Membership, Vertices
from athena_analytics.runtime.compilation import kernel
from athena_analytics.runtime.parallel import run_blocks

_SUBGROUP_LEVEL_COUNT = 4


class CommunitySplitter:
    """Splits communities on the level of `mover`, with the rule that it has at construction.

    Attributes:
        subgroups: Shape (4, n), from the finest level to the coarsest. Each entry is the label of
            the vertex's subgroup, or -1 if that subgroup cannot gain by leaving its community,
            whatever the other communities are. A label is a vertex of the same community.
    """

    def __init__(self, mover: LocalMover) -> None:
        self._level = mover.level
        self._order = mover.order
        self._rule = mover.rule
        self._report_progress = mover.report_progress
        self._examined_membership = np.full(len(mover.order), -1, np.int32)
        self.subgroups = np.full((_SUBGROUP_LEVEL_COUNT, len(mover.order)), -1, np.int32)

    def split_communities(self, membership: Membership, community_count: int) -> int:
        """Split the communities of `membership` in place, and return the new `community_count`.

        Splitting repeats until every community is connected and no split raises modularity.
        """
        while True:
            is_changed = _find_changed_vertices(
                self._examined_membership, membership, community_count
            )
            changed_vertices = self._order[is_changed[self._order]]
            if not len(changed_vertices):
                return community_count
            self._examined_membership[:] = membership
            groups = list_members(membership, community_count, changed_vertices)
            if self._examine_groups(groups, membership) == 0:
                return community_count
            community_bound = community_count + len(membership)
            community_count = renumber_communities(membership, community_bound, self._order)

    def _examine_groups(self, groups: Groups, membership: Membership) -> int:
        """Examine `groups` in parallel, update `membership`, and return the number of splits."""
        member_index = build_inverse_index(groups.members, len(membership))
        blocks = split_groups_into_blocks(groups)

        def examine_block(block: int, _thread: int) -> int:
            self._report_progress()
            return _examine_communities(
                self._level,
                groups,
                *blocks[block],
                member_index,
                self._rule,
                membership,
                self.subgroups,
            )

        return sum(run_blocks(examine_block, len(blocks)))


def cluster_groups(level: Level, groups: Groups, rule: MoveRule) -> Membership:
    """Return a clustering of each of `groups`, from one multilevel propagation under `rule`.

    This is a fast approximation of the full search. The result has shape (n,). A cluster's number
    is an index into its group's range of `groups.members`, and a vertex in no group has 0.
    """
    member_index = build_inverse_index(groups.members, len(level.strength))
    blocks = split_groups_into_blocks(groups)
    clusters = np.zeros_like(member_index)
    unused_subgroups = np.empty((_SUBGROUP_LEVEL_COUNT, len(member_index)), np.int32)

    def cluster_block(block: int, _thread: int) -> None:
        _fill_clusters(
            level, groups, *blocks[block], member_index, rule, clusters, unused_subgroups
        )

    run_blocks(cluster_block, len(blocks))
    return clusters


@kernel
def _fill_clusters(
    level: Level,
    groups: Groups,
    start_group: int,
    stop_group: int,
    member_index: Vertices,
    rule: MoveRule,
    clusters: Membership,
    subgroups: NDArray[np.int32],
) -> None:
    """Fill `clusters` for the members of the groups in [`start_group`, `stop_group`)."""
    for group in range(start_group, stop_group):
        start = groups.starts[group]
        stop = groups.starts[group + 1]
        members = groups.members[start:stop]
        subgraph = extract_subgraph(level, groups.members, start, stop, member_index)
        local_clusters, _ = _cluster_subgraph(subgraph, rule, members, subgroups)
        for i, v in enumerate(members):
            clusters[v] = start + local_clusters[i]


@kernel
def _find_changed_vertices(
    previous_membership: Membership, membership: Membership, community_count: int
) -> Mask:
    """Return a mask of the vertices whose community has other members than previously.

    A vertex whose `previous_membership` is -1 counts as changed.
    """
    # The previous community that all members of a community come from, or else -1.
    origins = make_singletons(community_count)
    sizes = np.zeros(community_count, np.int32)
    previous_sizes = np.zeros(len(membership) + 1, np.int32)
    for v in range(len(membership)):
        community = membership[v]
        previous_community = previous_membership[v]
        has_one_origin = sizes[community] == 0 or origins[community] == previous_community
        origins[community] = previous_community if has_one_origin else -1
        sizes[community] += 1
        previous_sizes[previous_community] += 1
    is_changed = np.empty(len(membership), np.bool_)
    for v in range(len(membership)):
        community = membership[v]
        is_changed[v] = (
            origins[community] < 0 or sizes[community] != previous_sizes[previous_membership[v]]
        )
    return is_changed


@kernel
def _examine_communities(
    level: Level,
    groups: Groups,
    start_group: int,
    stop_group: int,
    member_index: Vertices,
    rule: MoveRule,
    membership: Membership,
    subgroups: NDArray[np.int32],
) -> int:
    """Examine the communities in [`start_group`, `stop_group`), and return the number of splits.

    The clusters of a split community get unused numbers in `membership`, below the community count
    plus n. The columns of `subgroups` are rewritten for all members.
    """
    community_count = len(groups.starts) - 1
    split_count = 0
    for community in range(start_group, stop_group):
        start = groups.starts[community]
        stop = groups.starts[community + 1]
        members = groups.members[start:stop]
        for v in members:
            for depth in range(_SUBGROUP_LEVEL_COUNT):
                subgroups[depth, v] = -1
        if len(members) < 2:
            continue
        subgraph = extract_subgraph(level, groups.members, start, stop, member_index)
        clusters, cluster_count = find_connected_components(
            subgraph, np.zeros(len(members), np.int32)
        )
        if cluster_count == 1:
            clusters, cluster_count = _cluster_subgraph(subgraph, rule, members, subgroups)
        if cluster_count > 1:
            split_count += 1
            for i, v in enumerate(members):
                membership[v] = community_count + start + clusters[i]
    return split_count


@kernel
def _cluster_subgraph(
    subgraph: Level, rule: MoveRule, members: Vertices, subgroups: NDArray[np.int32]
) -> tuple[Membership, int]:
    """Cluster `subgraph` by multilevel propagation from singletons.

    `members` has the vertex of the whole level for each vertex of `subgraph`. The clusters of each
    level are recorded in `subgroups`.

    Returns:
        The cluster of each vertex, and the cluster count, which is 1 unless the clusters have a
        higher modularity than their union.
    """
    vertex_count = len(members)
    accumulator = Accumulator(
        np.zeros(vertex_count, np.float64), np.empty(vertex_count + 1, np.int32)
    )
    level = subgraph
    clusters = make_singletons(vertex_count)
    depth = 0
    while True:
        membership = make_singletons(len(level.strength))
        cluster_count = _sweep_until_stable(level, membership, rule, accumulator)
        if cluster_count == 1:
            return clusters, 1
        if cluster_count == len(membership):
            break
        level = _contract_serially(level, membership, cluster_count, accumulator)
        labels = _label_movable_clusters(level, members)
        for i in range(vertex_count):
            clusters[i] = membership[clusters[i]]
            subgroups[min(depth, _SUBGROUP_LEVEL_COUNT - 1), members[i]] = labels[clusters[i]]
        depth += 1
    cluster_count = _sweep_until_stable(subgraph, clusters, rule, accumulator)
    contracted = _contract_serially(subgraph, clusters, cluster_count, accumulator)
    return clusters, cluster_count if _has_modularity_gain(contracted, rule.split_bias) else 1


@kernel
def _sweep_until_stable(
    level: Level, membership: Membership, rule: MoveRule, accumulator: Accumulator
) -> int:
    """Run local moving on one thread, renumber `membership`, and return its community count."""
    order = make_singletons(len(membership))
    volume = compute_volumes(level, membership, len(membership))
    is_active = np.empty(len(membership), np.bool_)
    for v in order:
        is_active[v] = True
    for _ in range(MAX_SWEEPS):
        if sweep_vertices(level, order, membership, volume, rule, accumulator, is_active) == 0:
            break
    return renumber_communities(membership, len(membership), order)


@kernel
def _contract_serially(
    level: Level, membership: Membership, community_count: int, accumulator: Accumulator
) -> Level:
    """Return the result of `contract_level`, computed on one thread."""
    groups = list_members(membership, community_count, make_singletons(len(membership)))
    return contract_rows(level, membership, groups, int64(0), community_count, accumulator)


@kernel
def _label_movable_clusters(contracted: Level, members: Vertices) -> Membership:
    """Return a label from `members` for each vertex of `contracted` that could leave, or else -1.

    `contracted` has one vertex per cluster of a community. The score of leaving is bounded by the
    case in which all of the cluster's external edges lead to one community of volume 0.
    """
    labels = make_singletons(len(contracted.strength))
    volume = 0.0
    for strength in contracted.strength:
        volume += strength
    for cluster, strength in enumerate(contracted.strength):
        cut_weight = 0.0
        for e in range(contracted.indptr[cluster], contracted.indptr[cluster + 1]):
            cut_weight += contracted.weights[e]
        external_weight = strength - 2 * contracted.inner_weight[cluster] - cut_weight
        stay_score = cut_weight - contracted.penalty[cluster] * strength * (volume - strength)
        labels[cluster] = members[cluster] if external_weight > stay_score else -1
    return labels


@kernel
def _has_modularity_gain(contracted: Level, split_bias: float) -> bool:
    """Return whether the vertices of `contracted` have a higher modularity apart than merged.

    That holds if the expected weight between them, the sum over i < j of penalty * k_i * k_j,
    exceeds `split_bias` times the actual weight.
    """
    expected_weight = 0.0
    preceding_volume = 0.0
    for cluster, strength in enumerate(contracted.strength):
        expected_weight += contracted.penalty[cluster] * strength * preceding_volume
        preceding_volume += strength
    cut_weight = 0.0
    for weight in contracted.weights:
        cut_weight += weight / 2
    return expected_weight - split_bias * cut_weight > TOLERANCE * expected_weight
