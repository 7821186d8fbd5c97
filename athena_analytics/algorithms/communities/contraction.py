"""Derive smaller levels: contract each group to one vertex, or extract one group's subgraph."""

from itertools import pairwise

import numpy as np

from athena_analytics.algorithms.communities.level import (
    Accumulator,
    Level,
    accumulate_row,
    allocate_accumulators,
    int64,
    prefetch_next_rows,
)
from athena_analytics.algorithms.communities.membership import Groups, list_members, make_singletons
from athena_analytics.graph.types import Membership, Vertices
from athena_analytics.runtime.compilation import kernel
from athena_analytics.runtime.parallel import run_blocks

_TARGET_BLOCK_COUNT = 32
_MIN_BLOCK_MEMBERS = 256


def contract_level(level: Level, membership: Membership, community_count: int) -> Level:
    """Return the level with one vertex for each of the `community_count` communities of `level`.

    This is the aggregation phase of the Louvain method. Edges between two communities of
    `membership` are summed, and edges inside one are added to its `inner_weight`.
    """
    if community_count == 0:
        return level
    groups = list_members(membership, community_count, make_singletons(len(membership)))
    blocks = split_groups_into_blocks(groups)
    accumulators = allocate_accumulators(community_count)

    def contract_block(block: int, thread: int) -> Level:
        return contract_rows(level, membership, groups, *blocks[block], accumulators[thread])

    chunks = run_blocks(contract_block, len(blocks))
    row_lengths = [np.diff(chunk.indptr) for chunk in chunks]
    indptr = np.cumsum(np.concatenate([[0], *row_lengths]))
    _, *other_fields = zip(*chunks, strict=True)
    return Level(indptr, *map(np.concatenate, other_fields))


def split_groups_into_blocks(groups: Groups) -> list[tuple[int, int]]:
    """Split `groups` into (start, stop) ranges with similar member counts, for parallel work."""
    member_count = len(groups.members)
    block_size = max(member_count // _TARGET_BLOCK_COUNT, _MIN_BLOCK_MEMBERS)
    first_groups = np.searchsorted(groups.starts, np.arange(0, member_count, block_size))
    group_count = len(groups.starts) - 1
    return list(pairwise(sorted({*first_groups.tolist(), group_count})))


@kernel
def contract_rows(
    level: Level,
    membership: Membership,
    groups: Groups,
    start_group: int,
    stop_group: int,
    accumulator: Accumulator,
) -> Level:
    """Return the rows [`start_group`, `stop_group`) of the contraction of `level`.

    `groups` lists the members of each community of `membership`. The neighbours in a row are in
    order of first occurrence, not sorted.
    """
    capacity = 0
    for i in range(groups.starts[start_group], groups.starts[stop_group]):
        capacity += level.indptr[groups.members[i] + 1] - level.indptr[groups.members[i]]
    row_count = stop_group - start_group
    indptr = np.zeros(row_count + 1, np.int64)
    indices = np.empty(capacity, np.int32)
    weights = np.empty(capacity, np.float32)
    strength = np.zeros(row_count, np.float64)
    inner_weight = np.zeros(row_count, np.float64)
    penalty = np.zeros(row_count, np.float64)
    entry_count = np.uint64(0)
    for row, group in enumerate(range(start_group, stop_group)):
        neighbour_count = int64(0)
        for i in range(groups.starts[group], groups.starts[group + 1]):
            prefetch_next_rows(level, groups.members, i, membership)
            v = int64(groups.members[i])
            neighbour_count = accumulate_row(level, v, membership, accumulator, neighbour_count)
            strength[row] += level.strength[v]
            inner_weight[row] += level.inner_weight[v]
            penalty[row] = level.penalty[v]
        # Each edge inside the group was accumulated from both endpoints.
        inner_weight[row] += accumulator.weights[group] / 2
        for i in range(neighbour_count):
            community = np.uint32(accumulator.communities[i])
            if community != group:
                indices[entry_count] = community
                weights[entry_count] = accumulator.weights[community]
                entry_count += np.uint64(1)
            accumulator.weights[community] = 0
        indptr[row + 1] = entry_count
    return Level(
        indptr, indices[:entry_count], weights[:entry_count], strength, inner_weight, penalty
    )


@kernel
def extract_subgraph(
    level: Level, members: Vertices, start: int, stop: int, member_index: Vertices
) -> Level:
    """Return the subgraph of `level` that `members[start:stop]` induce, numbered in that order.

    `member_index` has the index in `members` of each vertex of `level`, or -1. The vertices keep
    the `strength`, `inner_weight` and `penalty` that they have in `level`.
    """
    vertex_count = stop - start
    capacity = 1  # The branchless append writes one entry past the end.
    for i in range(start, stop):
        capacity += level.indptr[members[i] + 1] - level.indptr[members[i]]
    indptr = np.zeros(vertex_count + 1, np.int64)
    strength = np.empty(vertex_count, np.float64)
    inner_weight = np.empty(vertex_count, np.float64)
    penalty = np.empty(vertex_count, np.float64)
    indices = np.empty(capacity, np.int32)
    weights = np.empty(capacity, np.float32)
    entry_count = np.uint64(0)
    for i in range(start, stop):
        prefetch_next_rows(level, members, i, member_index)
        v = members[i]
        for e in range(np.uint64(level.indptr[v]), np.uint64(level.indptr[v + 1])):
            local_neighbour = member_index[np.uint32(level.indices[e])] - start
            weight = level.weights[e]
            indices[entry_count] = local_neighbour
            weights[entry_count] = weight
            # The unsigned comparison also rejects a negative index.
            entry_count += np.uint64(np.uint64(local_neighbour) < np.uint64(vertex_count))
        indptr[i - start + 1] = entry_count
        strength[i - start] = level.strength[v]
        inner_weight[i - start] = level.inner_weight[v]
        penalty[i - start] = level.penalty[v]
    return Level(
        indptr, indices[:entry_count], weights[:entry_count], strength, inner_weight, penalty
    )
