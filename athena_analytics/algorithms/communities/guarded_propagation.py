"""Guarded label propagation: an initial clustering, then refinement rounds until a fixed point.

The two guards are the volume penalty of modularity, which stops one label from spreading over the
graph, and the cohesion threshold, which keeps small dense groups apart. `moves` has the formulas.
"""

from typing import NamedTuple

import numpy as np

from athena_analytics.algorithms.communities.level import Level
from athena_analytics.algorithms.communities.membership import (
    compute_visit_order,
    find_connected_components,
    make_singletons,
    renumber_communities,
)
from athena_analytics.algorithms.communities.moves import DEFAULT_STAY_BIAS, LocalMover, MoveRule
from athena_analytics.algorithms.communities.splits import CommunitySplitter
from athena_analytics.algorithms.communities.subgroups import move_subgroups
from athena_analytics.graph.types import Hashes, Membership
from athena_analytics.runtime.progress import Progress

# A group joins a community only for a score above this fraction of its inner weight.
COHESION = 0.1
_EAGER_ROUND_COUNT = 3
_MAX_VERTEX_PASSES = 4


class Hysteresis(NamedTuple):
    """The gain that a change to the current clustering needs. It keeps topic ids stable.

    Attributes:
        stay_bias: The factor applied to the weight from a vertex to its current community.
        subgroup_margin: The minimum gain of a subgroup's move, as a fraction of its inner weight.
        split_bias: The factor applied to the weight that splitting a community would cut.
    """

    stay_bias: float
    subgroup_margin: float
    split_bias: float = 1.0


# For a search from singletons.
COLD_START_HYSTERESIS = Hysteresis(stay_bias=DEFAULT_STAY_BIAS, subgroup_margin=COHESION)
# For a search from the previous run's communities.
WARM_START_HYSTERESIS = Hysteresis(stay_bias=1.5, subgroup_margin=0.5, split_bias=1.5)


class Communities(NamedTuple):
    """The result of a community search.

    Attributes:
        membership: Shape (n,). Each vertex's community, numbered from 0.
        converged: Whether the last round changed nothing.
        rounds: The number of refinement rounds.
    """

    membership: Membership
    converged: bool
    rounds: int


def search_level(
    level: Level,
    hashes: Hashes,
    initial_membership: Membership | None,
    *,
    eager: bool,
    max_rounds: int,
    progress: Progress,
    components: Membership | None = None,
    hysteresis: Hysteresis = COLD_START_HYSTERESIS,
) -> Communities:
    """Return connected communities of `level`, which may be a subgraph or a contracted graph.

    Args:
        level: The graph to cluster, with its `penalty` filled.
        hashes: Shape (n,). The hash of each vertex's id, which determines the visit order.
        initial_membership: Shape (n,), with -1 for a new vertex; or None to start from singletons.
        eager: Whether the first three rounds move a subgroup for any positive gain. Set it when
            there are no topic ids to preserve.
        max_rounds: The maximum number of refinement rounds.
        progress: The progress callback, which raises to cancel the search.
        components: As for `LocalMover`.
        hysteresis: The gain that a move needs.
    """
    if len(hashes) == 0:
        return Communities(np.empty(0, np.int32), converged=True, rounds=0)
    split_rule = MoveRule(COHESION, split_bias=hysteresis.split_bias)
    mover = LocalMover(level, compute_visit_order(hashes), split_rule, progress, components)
    clustering = _Clustering(mover)
    # The splitter has already copied `split_rule`, so its clusters do not depend on the stay bias.
    mover.rule = MoveRule(COHESION, hysteresis.stay_bias)
    if initial_membership is None:
        clustering.initialise_by_propagation()
    else:
        clustering.initialise_from_membership(initial_membership)
    for round_number in range(1, max_rounds + 1):
        is_eager_round = eager and round_number <= _EAGER_ROUND_COUNT
        subgroup_margin = 0.0 if is_eager_round else hysteresis.subgroup_margin
        if clustering.run_round(subgroup_margin):
            return Communities(clustering.membership, converged=True, rounds=round_number)
    connected_membership, _ = find_connected_components(level, clustering.membership)
    return Communities(connected_membership, converged=False, rounds=max_rounds)


class _Clustering:
    """A clustering under refinement. Between steps, its communities are numbered in visit order."""

    membership: Membership
    community_count: int

    def __init__(self, mover: LocalMover) -> None:
        self._mover = mover
        self._splitter = CommunitySplitter(mover)

    def initialise_by_propagation(self) -> None:
        """Set `membership` by multilevel label propagation from singletons."""
        membership = self._mover.propagate_labels(allow_unchecked=True)
        self._set_membership(membership, len(membership))
        self._merge_communities(allow_unchecked=True)

    def initialise_from_membership(self, initial_membership: Membership) -> None:
        """Set `membership` to `initial_membership`, with a singleton for each entry of -1."""
        vertex_count = len(initial_membership)
        first_unused_number = int(initial_membership.max()) + 1
        singletons = first_unused_number + make_singletons(vertex_count)
        membership = np.where(initial_membership < 0, singletons, initial_membership)
        self._set_membership(membership, first_unused_number + vertex_count)

    def run_round(self, subgroup_margin: float) -> bool:
        """Move vertices, split, move subgroups and merge; return whether this is a fixed point.

        `subgroup_margin` is as in `Hysteresis`. Every change raises modularity, so the rounds
        cannot cycle.
        """
        are_vertices_stable = any(self._move_vertices() == 0 for _ in range(_MAX_VERTEX_PASSES))
        count_before_splits = self.community_count
        self.community_count = self._splitter.split_communities(
            self.membership, self.community_count
        )
        change_count = self.community_count - count_before_splits
        for subgroup_labels in self._splitter.subgroups[::-1]:
            move_count, self.community_count = move_subgroups(
                self._mover, subgroup_labels, subgroup_margin, self.membership, self.community_count
            )
            change_count += move_count
        change_count += self._merge_communities(allow_unchecked=False)
        return are_vertices_stable and change_count == 0

    def _move_vertices(self) -> int:
        """Run local moving on `membership`, and return the number of moves."""
        move_count = self._mover.improve_membership(self.membership, self.community_count)
        self._set_membership(self.membership, self.community_count)
        return move_count

    def _merge_communities(self, *, allow_unchecked: bool) -> int:
        """Contract and propagate until no communities merge; return the decrease in their count."""
        initial_count = self.community_count
        mover = self._mover
        level_membership = self.membership
        while True:
            mover = mover.contract_communities(level_membership, self.community_count)
            level_membership = mover.propagate_labels(allow_unchecked=allow_unchecked)
            merged_count = renumber_communities(level_membership, self.community_count, mover.order)
            if merged_count == self.community_count:
                return initial_count - merged_count
            self.membership = level_membership[self.membership]
            self.community_count = merged_count

    def _set_membership(self, membership: Membership, community_bound: int) -> None:
        """Store `membership`, whose numbers are below `community_bound`, and renumber it."""
        self.membership = membership
        self.community_count = renumber_communities(membership, community_bound, self._mover.order)
