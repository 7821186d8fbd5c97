"""Operations on a membership: an int32 array of shape (n,) with each vertex's group number."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.communities.level import Level
from athena_analytics.graph.types import Counts, Hashes, Membership, Offsets, Scores, Vertices
from athena_analytics.runtime.compilation import kernel, prefetch

_VISIT_ORDER_BITS = 4


class Groups(NamedTuple):
    """Vertex lists in CSR format: group g is `members[starts[g] : starts[g + 1]]`."""

    starts: Offsets
    members: Vertices


def compute_visit_order(hashes: Hashes) -> Vertices:
    """Return the vertices in a pseudorandom order that depends only on their id `hashes`.

    Adding a vertex therefore reorders no others. Only the top four bits of a hash are used, and
    vertices with equal bits stay in ascending order, which improves cache locality.
    """
    buckets = (hashes >> np.uint64(64 - _VISIT_ORDER_BITS)).astype(np.uint8)
    return np.argsort(buckets, kind="stable").astype(np.int32)


def build_inverse_index(vertices: Vertices, vertex_count: int) -> Vertices:
    """Return the index in `vertices` of each of `vertex_count` vertices, or -1 if it is absent."""
    inverse_index = np.full(vertex_count, -1, np.int32)
    inverse_index[vertices] = make_singletons(len(vertices))
    return inverse_index


def intersect_memberships(first: Membership, second: Membership) -> Membership:
    """Return the common refinement of `first` and `second`, numbered from 0.

    Two vertices share a group if they share one in both. -1 is treated as an ordinary group.
    """
    packed_pairs = pa.array((first.astype(np.int64) << 32) + second)
    return np.array(packed_pairs.dictionary_encode().indices, np.int32)


def count_largest_overlap(membership: Membership, groups: Membership, group_count: int) -> Counts:
    """Return, for each of `group_count` `groups`, its largest overlap with one community.

    Vertices whose `membership` is -1 are not counted.
    """
    intersections = intersect_memberships(membership, groups)
    overlap_sizes = np.bincount(intersections, membership >= 0).astype(np.int64)
    group_by_intersection = np.zeros(len(intersections), np.int64)
    group_by_intersection[intersections] = groups
    max_overlaps = np.zeros(group_count, np.int64)
    np.maximum.at(max_overlaps, group_by_intersection[: len(overlap_sizes)], overlap_sizes)
    return max_overlaps


@kernel
def make_singletons(vertex_count: int) -> Membership:
    """Return `arange(vertex_count)` as int32: one community per vertex, or the identity order."""
    membership = np.empty(vertex_count, np.int32)
    for v in range(vertex_count):
        membership[v] = v
    return membership


@kernel
def renumber_communities(membership: Membership, community_bound: int, order: Vertices) -> int:
    """Renumber `membership` in place from 0, by first occurrence in `order`; return the count.

    The old numbers must be below `community_bound`. A community that has no member in `order`
    becomes -1.
    """
    one_based_numbers = np.zeros(community_bound, np.int32)
    community_count = 0
    for v in order:
        if one_based_numbers[membership[v]] == 0:
            community_count += 1
            one_based_numbers[membership[v]] = community_count
    for v in range(len(membership)):
        membership[v] = one_based_numbers[membership[v]] - 1
    return community_count


@kernel
def list_members(membership: Membership, group_count: int, vertices: Vertices) -> Groups:
    """Return `vertices` in `group_count` groups by `membership`, with a stable counting sort."""
    starts = np.zeros(group_count + 2, np.int64)
    for v in vertices:
        starts[membership[v] + 2] += 1
    for group in range(group_count):
        starts[group + 2] += starts[group + 1]
    members = np.empty(len(vertices), np.int32)
    for v in vertices:
        members[starts[membership[v] + 1]] = v
        starts[membership[v] + 1] += 1
    return Groups(starts[:-1], members)


@kernel
def compute_volumes(level: Level, membership: Membership, community_count: int) -> Scores:
    """Return the sum of `level.strength` in each of `community_count` communities."""
    volume = np.zeros(community_count, np.float64)
    for v in range(len(membership)):
        volume[membership[v]] += level.strength[v]
    return volume


@kernel
def find_connected_components(level: Level, membership: Membership) -> tuple[Membership, int]:
    """Return each vertex's connected component inside its community, and the component count.

    The breadth-first search follows only edges of positive weight whose endpoints have the same
    `membership`. Components are numbered in order of their smallest vertex.
    """
    components = np.empty(len(membership), np.int32)
    queue = np.empty(len(membership), np.int32)
    for v in range(len(membership)):
        components[v] = -1
    component_count = 0
    head = tail = 0
    for root in range(len(membership)):
        if components[root] < 0:
            components[root] = component_count
            queue[tail] = root
            tail += 1
            while head < tail < len(membership):
                v = queue[head]
                head += 1
                prefetch(level.indptr, queue[min(head + 16, tail - 1)])
                prefetch_offset = level.indptr[queue[min(head + 8, tail - 1)]]
                prefetch(level.indices, prefetch_offset)
                prefetch(level.indices, prefetch_offset + 16)
                prefetch(level.weights, prefetch_offset)
                for e in range(level.indptr[v], level.indptr[v + 1]):
                    u = level.indices[e]
                    if (
                        components[u] < 0
                        and membership[u] == membership[v]
                        and level.weights[e] > 0
                    ):
                        components[u] = component_count
                        queue[tail] = u
                        tail += 1
            component_count += 1
    return components, component_count
