"""Local moving: move single vertices of a level to their best neighbouring community.

With w(v, c) the weight from vertex v to community c, and k its strength, v moves from its
community a to the community c with the highest score, if that exceeds both thresholds:

    score(c) = w(v, c) - penalty * k * volume(c)
    score(c) > stay_bias * w(v, a) - penalty * k * (volume(a) - k)
    score(c) > cohesion * inner_weight(v)

This is the local moving phase of Blondel, Guillaume, Lambiotte and Lefebvre, "Fast Unfolding of
Communities in Large Networks", 2008, with the stay bias and the cohesion threshold added.

Threads only propose moves, while the membership is read-only. One thread then applies the moves in
a fixed order, so the result does not depend on the thread count.
"""

from typing import NamedTuple

import numpy as np

from athena_analytics.algorithms.communities.contraction import contract_level
from athena_analytics.algorithms.communities.level import (
    Accumulator,
    Level,
    accumulate_row,
    allocate_accumulators,
    int64,
    prefetch_next_rows,
    select_best_community,
)
from athena_analytics.algorithms.communities.membership import (
    build_inverse_index,
    compute_volumes,
    make_singletons,
    renumber_communities,
)
from athena_analytics.graph.types import Mask, Membership, Scores, Vertices
from athena_analytics.runtime.compilation import leaf_kernel, prefetch
from athena_analytics.runtime.parallel import run_ranges
from athena_analytics.runtime.progress import Progress

MAX_SWEEPS = 32
# The default stay bias. Without one, community boundaries would drift for negligible gains.
DEFAULT_STAY_BIAS = 1.001

_BATCHES_PER_UNCHECKED_SWEEP = 32
_MAX_UNCHECKED_SWEEPS = 12
# In a component with fewer CSR entries, distributing a batch to threads costs more than it saves.
_MIN_ENTRIES_FOR_UNCHECKED_SWEEPS = 200_000
# Unchecked sweeps stop once a smaller fraction of the vertices moves in one sweep.
_MIN_MOVED_FRACTION = 0.05
# With more communities, accumulators and volumes exceed the CPU cache and are prefetched.
_MAX_CACHED_COMMUNITIES = 100_000
_TARGET_ENTRIES_PER_CHUNK = 40_000
_MAX_CHUNK_COUNT = 64


class MoveRule(NamedTuple):
    """The thresholds that a move must exceed.

    Attributes:
        cohesion: The minimum score of a move, as a fraction of the vertex's `inner_weight`.
        stay_bias: The factor applied to the weight from a vertex to its current community.
        split_bias: The factor applied to the weight that splitting a community would cut.
    """

    cohesion: float
    stay_bias: float = DEFAULT_STAY_BIAS
    split_bias: float = 1.0


class LocalMover:
    """Runs local moving on one level.

    Args:
        level: The graph whose vertices are moved.
        order: Shape (n,). The order in which moves are applied.
        rule: The thresholds for a move.
        progress: The progress callback, which raises to cancel the search.
        components: Shape (n,). The connected component of each vertex, if the result for each
            component must be independent of the others.

    Attributes:
        reached_sweep_limit: Whether any call ended at its sweep limit with vertices still moving.
    """

    def __init__(
        self,
        level: Level,
        order: Vertices,
        rule: MoveRule,
        progress: Progress,
        components: Membership | None = None,
    ) -> None:
        self.level = level
        self.order = order
        self.rule = rule
        self.progress = progress
        self.reached_sweep_limit = False
        self._components = np.zeros(len(order), np.int32) if components is None else components
        self._order_index = build_inverse_index(order, len(order))

    def propagate_labels(
        self, max_sweeps: int = MAX_SWEEPS, *, allow_unchecked: bool
    ) -> Membership:
        """Return the communities that local moving finds from singletons, with numbers below n.

        While most vertices still move, rechecking each proposed move would serialise the work. If
        `allow_unchecked`, a large component therefore starts with sweeps that skip that check.
        `max_sweeps` limits the unchecked and the exact sweeps separately.
        """
        community_bound = len(self.order)
        membership = make_singletons(community_bound)
        if allow_unchecked:
            entry_counts = np.bincount(self._components, np.diff(self.level.indptr))
            max_unchecked_sweeps = min(max_sweeps - 1, _MAX_UNCHECKED_SWEEPS)
            for component in np.flatnonzero(entry_counts >= _MIN_ENTRIES_FOR_UNCHECKED_SWEEPS):
                vertices = self.order[self._components[self.order] == component]
                community_bound = self._run_unchecked_sweeps(
                    vertices, membership, community_bound, max_unchecked_sweeps
                )
        # The last sweeps are exact: only those stop two neighbours from swapping labels forever.
        self.improve_membership(membership, community_bound, max_sweeps)
        return membership

    def improve_membership(
        self, membership: Membership, community_bound: int, max_sweeps: int = MAX_SWEEPS
    ) -> int:
        """Apply moves that each raise modularity to `membership`, and return their count.

        Community numbers must be below `community_bound`. Every vertex is evaluated once, and again
        after a neighbour has moved, for at most `max_sweeps` sweeps.
        """
        volume = compute_volumes(self.level, membership, community_bound)
        accumulators = allocate_accumulators(community_bound)
        is_active = np.ones(len(membership), np.bool_)
        move_count = 0
        for _ in range(max_sweeps):
            vertices = np.flatnonzero(is_active).astype(np.int32)
            is_active[:] = False
            proposed_moves, _ = self._propose_moves(vertices, membership, volume, accumulators)
            vertices = vertices[proposed_moves != membership[vertices]]
            if not len(vertices):
                break
            vertices = self.order[np.sort(self._order_index[vertices])]
            is_active[vertices] = True
            move_count += sweep_vertices(
                self.level, vertices, membership, volume, self.rule, accumulators[0], is_active
            )
        else:
            self.reached_sweep_limit = True
        return move_count

    def contract_communities(self, membership: Membership, community_count: int) -> LocalMover:
        """Return a mover whose vertices are the `community_count` communities of `membership`.

        It visits them in ascending order.
        """
        components = np.zeros(community_count, np.int32)
        components[membership] = self._components
        level = contract_level(self.level, membership, community_count)
        order = make_singletons(community_count)
        return LocalMover(level, order, self.rule, self.progress, components)

    def report_progress(self) -> None:
        """Call `progress`, which raises if the run has been canceled."""
        self.progress("finding communities")

    def _run_unchecked_sweeps(
        self, vertices: Vertices, membership: Membership, community_count: int, max_sweeps: int
    ) -> int:
        """Move `vertices` in batches without rechecking, and return the new `community_count`.

        A vertex is not revisited once its best community has most of its weight.
        """
        min_move_count = _MIN_MOVED_FRACTION * len(vertices)
        for _ in range(max_sweeps):
            volume = compute_volumes(self.level, membership, community_count)
            accumulators = allocate_accumulators(community_count)
            move_count = 0
            batches_to_revisit = []
            for batch in np.array_split(vertices, _BATCHES_PER_UNCHECKED_SWEEP):
                proposed_moves, has_majority = self._propose_moves(
                    batch, membership, volume, accumulators
                )
                move_count += _apply_moves(self.level, batch, proposed_moves, membership, volume)
                batches_to_revisit.append(batch[~has_majority])
            vertices = np.concatenate(batches_to_revisit)
            # Dense numbers keep more of each accumulator in the CPU cache.
            community_count = renumber_communities(membership, community_count, self.order)
            if move_count < min_move_count:
                break
        return community_count

    def _propose_moves(
        self,
        vertices: Vertices,
        membership: Membership,
        volume: Scores,
        accumulators: list[Accumulator],
    ) -> tuple[Membership, Mask]:
        """Return the best community of each of `vertices`, and whether it has a weight majority."""
        self.report_progress()
        proposed_moves = np.empty_like(vertices)
        has_majority = np.empty(len(vertices), np.bool_)

        def propose_range(start: int, stop: int, thread: int) -> None:
            _fill_proposed_moves(
                self.level,
                vertices[start:stop],
                membership,
                volume,
                self.rule,
                accumulators[thread],
                proposed_moves[start:stop],
                has_majority[start:stop],
            )

        vertex_count = len(membership)
        total_work = len(self.level.indices) + vertex_count + 1
        min_chunk_size = 1 + _TARGET_ENTRIES_PER_CHUNK * vertex_count // total_work
        chunk_size = max(min_chunk_size, len(vertices) // _MAX_CHUNK_COUNT)
        run_ranges(propose_range, len(vertices), chunk_size)
        return proposed_moves, has_majority


@leaf_kernel
def sweep_vertices(
    level: Level,
    vertices: Vertices,
    membership: Membership,
    volume: Scores,
    rule: MoveRule,
    accumulator: Accumulator,
    is_active: Mask,
) -> int:
    """Move each active vertex of `vertices` to its best community, and return the move count.

    `membership` and `volume` are updated after each move. `is_active`, of shape (n,), is cleared
    for an evaluated vertex, and set for the neighbours of a moved vertex in other communities.
    """
    move_count = 0
    for i in range(len(vertices)):
        v = int64(vertices[i])
        if not is_active[v]:
            continue
        is_active[v] = False
        best_community, _ = _find_best_community(level, v, membership, volume, rule, accumulator)
        if best_community != membership[v]:
            volume[membership[v]] -= level.strength[v]
            volume[best_community] += level.strength[v]
            membership[v] = best_community
            move_count += 1
            for e in range(np.uint64(level.indptr[v]), np.uint64(level.indptr[v + 1])):
                u = np.uint32(level.indices[e])
                is_active[u] |= membership[u] != best_community
    return move_count


@leaf_kernel
def _fill_proposed_moves(
    level: Level,
    vertices: Vertices,
    membership: Membership,
    volume: Scores,
    rule: MoveRule,
    accumulator: Accumulator,
    proposed_moves: Membership,
    has_majority: Mask,
) -> None:
    """Fill `proposed_moves` and `has_majority`, which have one entry for each of `vertices`."""
    for i in range(len(vertices)):
        prefetch_next_rows(level, vertices, i, membership)
        if len(volume) > _MAX_CACHED_COMMUNITIES and i + 1 < len(vertices):
            for e in range(level.indptr[vertices[i + 1]], level.indptr[vertices[i + 1] + 1]):
                community = membership[np.uint32(level.indices[np.uint64(e)])]
                prefetch(accumulator.weights, community)
                prefetch(volume, community)
        v = int64(vertices[i])
        best_community, weight = _find_best_community(
            level, v, membership, volume, rule, accumulator
        )
        proposed_moves[i] = best_community
        has_majority[i] = 2 * weight > level.strength[v]


@leaf_kernel
def _apply_moves(
    level: Level,
    vertices: Vertices,
    proposed_moves: Membership,
    membership: Membership,
    volume: Scores,
) -> int:
    """Apply the `proposed_moves` of `vertices` without rechecking, and return the move count.

    A move to a community that has become empty is skipped.
    """
    move_count = 0
    for i in range(len(vertices)):
        v = vertices[i]
        target_community = proposed_moves[i]
        if target_community != membership[v] and volume[target_community] > 0:
            volume[membership[v]] -= level.strength[v]
            volume[target_community] += level.strength[v]
            membership[v] = target_community
            move_count += 1
    return move_count


@leaf_kernel
def _find_best_community(
    level: Level,
    v: int,
    membership: Membership,
    volume: Scores,
    rule: MoveRule,
    accumulator: Accumulator,
) -> tuple[int, float]:
    """Return the best community for `v` under `rule`, and the weight from `v` to it."""
    candidate_count = accumulate_row(level, v, membership, accumulator, int64(0))
    current_community = int64(membership[v])
    strength = level.strength[v]
    penalty = level.penalty[v]
    expected_weight = penalty * strength * (volume[current_community] - strength)
    stay_score = rule.stay_bias * accumulator.weights[current_community] - expected_weight
    min_score = max(stay_score, rule.cohesion * level.inner_weight[v])
    return select_best_community(
        accumulator, candidate_count, current_community, strength, min_score, volume, penalty
    )
