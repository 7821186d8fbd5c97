"""One level of a multilevel graph, and the kernels that score a vertex's neighbouring communities.

A vertex of a level is either a vertex of the input graph or a contracted group of them. Throughout
this package, n is the number of vertices of a level, and 2m the total strength of a connected
component.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from athena_analytics.graph.types import Membership, Offsets, Scores, Undirected, Vertices
from athena_analytics.runtime.compilation import leaf_kernel, prefetch
from athena_analytics.runtime.parallel import get_thread_count, run_ranges

# Scores that differ by less than this fraction of a vertex's strength tie, as weights are float32.
TOLERANCE = 2e-7

# Kernels cast integer arguments to this type. A literal or an int32 would recompile the callee.
int64 = cast(Callable[[Any], int], np.int64)


class Level(NamedTuple):
    """A symmetric graph without self-loops, in compressed sparse row (CSR) format.

    Attributes:
        indptr: Shape (n + 1,). The offset of each row in `indices` and `weights`.
        indices: The neighbour of each entry.
        weights: The weight of each entry.
        strength: Shape (n,). The weighted degree of each vertex in the whole graph.
        inner_weight: Shape (n,). The weight of the edges inside the group that a vertex
            represents, each counted once.
        penalty: Shape (n,). The resolution divided by the 2m of the vertex's connected component.
    """

    indptr: Offsets
    indices: Vertices
    weights: NDArray[np.float32]
    strength: Scores
    inner_weight: Scores
    penalty: Scores


class Accumulator(NamedTuple):
    """A sparse accumulator of edge weight by community, private to one thread.

    Attributes:
        weights: Shape (community count,). All zero between uses.
        communities: Shape (community count + 1,). Starts with the communities whose weight is
            positive, in order of first occurrence. The caller keeps their count.
    """

    weights: Scores
    communities: Membership


def build_base_level(view: Undirected) -> Level:
    """Return the level that has the vertices of `view`. The caller must fill its `penalty`."""
    vertex_count = len(view.indptr) - 1
    level = Level(
        *view,
        strength=np.empty(vertex_count),
        inner_weight=np.zeros(vertex_count),
        penalty=np.empty(vertex_count),
    )
    run_ranges(lambda start, stop, _: sum_rows(level, start, stop, level.strength), vertex_count)
    return level


def allocate_accumulators(community_count: int) -> list[Accumulator]:
    """Return one empty accumulator for `community_count` communities per thread."""
    return [
        Accumulator(np.zeros(community_count), np.empty(community_count + 1, np.int32))
        for _ in range(get_thread_count())
    ]


@leaf_kernel
def accumulate_row(
    level: Level, v: int, membership: Membership, accumulator: Accumulator, candidate_count: int
) -> int:
    """Add the edge weights of `v` to `accumulator`, by the `membership` of each neighbour.

    `candidate_count` is the number of communities already in `accumulator`. Return the new number.
    """
    for e in range(np.uint64(level.indptr[v]), np.uint64(level.indptr[v + 1])):
        community = np.uint32(membership[np.uint32(level.indices[e])])
        old_weight = accumulator.weights[community]
        new_weight = old_weight + level.weights[e]
        accumulator.weights[community] = new_weight
        # Branchless append: whether a community is new cannot be predicted.
        accumulator.communities[np.uint64(candidate_count)] = community
        candidate_count += (old_weight == 0) & (new_weight > 0)
    return candidate_count


@leaf_kernel
def select_best_community(
    accumulator: Accumulator,
    candidate_count: int,
    current_community: int,
    strength: float,
    min_score: float,
    volume: Scores,
    penalty: float,
) -> tuple[int, float]:
    """Select the highest-scoring of the `candidate_count` communities in `accumulator`; clear it.

    The score of community c is proportional to the modularity gain of joining it:

        score(c) = accumulator.weights[c] - penalty * strength * volume[c]

    (Barber and Clark, "Detecting Network Communities by Propagating Labels under Constraints",
    2009). A tie goes to the community that occurred first, so community numbers never matter.

    Returns:
        The best other community if its score exceeds `min_score`, or else `current_community`;
        and the accumulated weight of the selected community.
    """
    best_community = current_community
    best_weight = accumulator.weights[current_community]
    min_score += TOLERANCE * strength
    for i in range(candidate_count):
        community = np.uint32(accumulator.communities[i])
        weight = accumulator.weights[community]
        accumulator.weights[community] = 0
        score = weight - penalty * strength * volume[community]
        if score > min_score and community != current_community:
            best_community = int(community)
            best_weight = weight
            min_score = score + TOLERANCE * strength
    return best_community, best_weight


@leaf_kernel
def prefetch_next_rows(level: Level, vertices: Vertices, i: int, membership: Membership) -> None:
    """Prefetch the data of the vertices after `vertices[i]`.

    Each load needs the result of the previous one, so the prefetch distances are staggered.
    """
    if i + 12 < len(vertices):
        prefetch(level.indptr, vertices[i + 12])
        prefetch(level.strength, vertices[i + 12])
        prefetch(level.inner_weight, vertices[i + 12])
        prefetch(level.penalty, vertices[i + 12])
        prefetch(membership, vertices[i + 12])
        row_start = level.indptr[vertices[i + 6]]
        for cache_line_offset in (0, 16):
            prefetch(level.indices, row_start + cache_line_offset)
            prefetch(level.weights, row_start + cache_line_offset)
        v = vertices[i + 2]
        for e in range(level.indptr[v], min(level.indptr[v + 1], level.indptr[v] + 64)):
            prefetch(membership, level.indices[np.uint64(e)])


@leaf_kernel
def sum_rows(level: Level, start: int, stop: int, row_sums: Scores) -> None:
    """Set `row_sums[v]` to the total weight of row v of `level`, for v in [`start`, `stop`)."""
    for v in range(start, stop):
        total = 0.0
        for e in range(np.uint64(level.indptr[v]), np.uint64(level.indptr[v + 1])):
            total += level.weights[e]
        row_sums[v] = total
