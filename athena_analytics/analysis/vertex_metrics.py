"""The connectivity of each vertex to its own topics and to other communities.

All metrics are defined on the undirected graph without self-loops, in which parallel edges are
merged into one pair.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from athena_analytics.analysis.topic_tree import TopicPaths
from athena_analytics.graph.types import Counts, Membership, Scores, Undirected, Vertices
from athena_analytics.runtime.compilation import leaf_kernel, prefetch
from athena_analytics.runtime.parallel import get_thread_count, run_ranges

# A pair with a vertex of higher degree is discounted, since it is weak evidence of a shared topic.
_HUB_DEGREE_THRESHOLD = 30
# Weights are capped at this, so that their sums over a topic cannot overflow.
_MAX_WEIGHT = 1e290
_PREFETCH_DISTANCE = 32  # In edges.
# The columns of the weight accumulator of `_measure_vertex_range`.
_WEIGHT, _DISCOUNTED_WEIGHT = range(2)


class VertexMetrics(NamedTuple):
    """Arrays of shape (vertex_count,), or (level_count, vertex_count) for metrics within a topic.

    The hub-discounted weight of a pair (v, u) for v is its weight times the squared
    `compute_hub_factor` of u. An edge to a person, which nearly every entity has, thus barely
    counts for their topic.

    Attributes:
        degree: The number of neighbours.
        weight: The sum of the weights of all pairs.
        discounted_weight: The hub-discounted sum of the weights of all pairs.
        internal_degree: For each level, the number of neighbours in the same topic.
        internal_weight: For each level, the weight to the same topic.
        internal_discounted_weight: For each level, the hub-discounted weight to the same topic.
        bridge_score: The number of other communities that contain a neighbour.
        most_adjacent_community: The other community with the most neighbours, or -1. On a tie, it
            is the one that occurs first among the neighbours.
        most_adjacent_count: The number of neighbours in that community.
        next_community: The other community with the highest hub-discounted weight, or -1. Ties are
            broken in the same way.
        next_weight: The weight to `next_community`.
        next_discounted_weight: The hub-discounted weight to `next_community`.
        memory_centrality: For each level, the centrality of a vertex of a memory, and else 0.
        memory_importance: The importance of a vertex of a memory, and else 0.
    """

    degree: Vertices
    weight: Scores
    discounted_weight: Scores
    internal_degree: NDArray[np.int32]
    internal_weight: Scores
    internal_discounted_weight: Scores
    bridge_score: Vertices
    most_adjacent_community: Membership
    most_adjacent_count: Vertices
    next_community: Membership
    next_weight: Scores
    next_discounted_weight: Scores
    memory_centrality: Scores
    memory_importance: Scores

    @classmethod
    def allocate_arrays(cls, paths: TopicPaths) -> Self:
        """Return the output arrays of `measure_vertices`, sized for `paths`."""
        vertex_count = paths.shape[1]
        return cls(
            degree=np.zeros(vertex_count, np.int32),
            weight=np.zeros(vertex_count),
            discounted_weight=np.zeros(vertex_count),
            internal_degree=np.zeros(paths.shape, np.int32),
            internal_weight=np.zeros(paths.shape),
            internal_discounted_weight=np.zeros(paths.shape),
            bridge_score=np.zeros(vertex_count, np.int32),
            most_adjacent_community=np.full(vertex_count, -1, np.int32),
            most_adjacent_count=np.zeros(vertex_count, np.int32),
            next_community=np.full(vertex_count, -1, np.int32),
            next_weight=np.zeros(vertex_count),
            next_discounted_weight=np.zeros(vertex_count),
            memory_centrality=np.zeros(paths.shape),
            memory_importance=np.zeros(vertex_count),
        )

    def compute_centrality(self) -> Scores:
        """Return how representative each vertex is of its topic, as (level_count, vertex_count).

        It is the weight to the topic, times the cube of the fraction of the hub-discounted weight
        that is within the topic. This keeps a global hub out of the label of its own topic. In a
        memory, it is `memory_centrality`.
        """
        centrality = self.internal_weight * self._to_fraction(self.internal_discounted_weight) ** 3
        return np.where(self.memory_centrality > 0, self.memory_centrality, centrality)

    def apply_memory_affinities(self, affinity_metrics: VertexMetrics) -> None:
        """Rank the vertices of memories by `affinity_metrics`, their metrics on the affinities.

        Most edges of a memory lead to a speaker, whose community says nothing about a subject. So:

        - The centrality is the affinity to the topic, times its fraction of all affinity, times
          the root of the weight.
        - `next_community` is the other community with the highest affinity. If the edges favour
          another, `next_weight` is unknown.
        - The importance is the lower of the affinities to the own community and to that one.
        """
        internal_affinity = affinity_metrics.internal_weight
        total_affinity = np.where(affinity_metrics.weight > 0, affinity_metrics.weight, 1)
        fractions = internal_affinity / total_affinity
        self.memory_centrality[:] = internal_affinity * fractions * np.sqrt(self.weight)
        self.memory_importance[:] = np.minimum(internal_affinity[0], affinity_metrics.next_weight)
        is_replaced = affinity_metrics.next_community >= 0
        is_replaced &= affinity_metrics.next_community != self.next_community
        self.next_community[is_replaced] = affinity_metrics.next_community[is_replaced]
        self.next_weight[is_replaced] = np.nan

    def compute_importance(self) -> Scores:
        """Return the importance of each bridge, which is highest for an even split of its weight.

        It is 2ab / (a + b) * (4ab / k**2) ** 2 * h**2, where k is the total hub-discounted weight,
        a that to its own community, b that to `next_community`, and h its own `compute_hub_factor`.
        In a memory, it is `memory_importance`.
        """
        own_fraction = self._to_fraction(self.internal_discounted_weight[0])
        next_fraction = self._to_fraction(self.next_discounted_weight)
        fraction_sum = np.where(next_fraction > 0, own_fraction + next_fraction, 1)
        harmonic_mean = 2 * own_fraction * next_fraction / fraction_sum
        evenness = 4 * own_fraction * next_fraction
        hub_factors = compute_hub_factor(self.degree)
        importance = harmonic_mean * evenness**2 * self.discounted_weight * hub_factors**2
        return np.where(self.memory_importance > 0, self.memory_importance, importance)

    def _to_fraction(self, discounted_weights: Scores) -> Scores:
        """Return `discounted_weights` as fractions of each vertex's total hub-discounted weight."""
        return discounted_weights / np.where(self.discounted_weight > 0, self.discounted_weight, 1)


def compute_hub_factor(degree: Vertices) -> Scores:
    """Return `min(1, _HUB_DEGREE_THRESHOLD / degree)` for each vertex."""
    return _HUB_DEGREE_THRESHOLD / np.maximum(degree, _HUB_DEGREE_THRESHOLD)


def to_hub_degrees(degree: Vertices, hub_ratios: Scores) -> Vertices:
    """Return each `degree`, raised so that a vertex with `hub_ratios` above 1 counts as a hub."""
    return np.maximum(degree, _HUB_DEGREE_THRESHOLD * hub_ratios).astype(np.int32)


def exclude_hubs(degree: Vertices, hub_degrees: Vertices) -> Vertices:
    """Return each `degree`, or 0 for a hub. `hub_degrees` is from `to_hub_degrees`."""
    return np.where(hub_degrees > _HUB_DEGREE_THRESHOLD, 0, degree)


def measure_vertices(
    view: Undirected,
    weight_unit: Scores | float,
    paths: TopicPaths,
    degree: Vertices,
    metrics: VertexMetrics,
    vertices: range,
) -> None:
    """Compute the metrics of `vertices`, and write them into `metrics`.

    A vertex without a community is not a bridge, and does not make its neighbours bridges. A pair
    of weight 0 still counts as a neighbour.

    Args:
        view: An undirected graph that contains every pair of each of `vertices`.
        weight_unit: The true weight of a weight of 1 in `view`, for all `vertices` or for each.
        paths: The topic of each vertex at each level.
        degree: The degree in the whole graph of every vertex of `paths`, or its hub degree.
        metrics: The output, from `VertexMetrics.allocate_arrays`.
        vertices: The range of vertices to measure.
    """
    scratch_shape = (get_thread_count(), paths[0].max(initial=-1) + 2)
    adjacent_communities = np.zeros(scratch_shape, np.int64)
    neighbour_counts = np.zeros(scratch_shape, np.int64)
    weight_sums = np.zeros((*scratch_shape, 2))
    # Interleaved, so that one memory access fetches a neighbour's path and degree.
    vertex_rows = np.empty((len(degree), len(paths) + 1), np.int32)
    vertex_rows[:, :-1] = paths.T
    vertex_rows[:, -1] = degree

    def measure_block(start: int, stop: int, thread: int) -> None:
        _measure_vertex_range(
            view,
            vertex_rows,
            vertices.start + start,
            vertices.start + stop,
            adjacent_communities[thread],
            neighbour_counts[thread],
            weight_sums[thread],
            metrics,
        )

    run_ranges(measure_block, len(vertices))
    for values in metrics:
        if values.dtype == np.float64:
            weights = values[..., vertices.start : vertices.stop]
            with np.errstate(over="ignore"):
                np.multiply(weights, weight_unit, out=weights)
            np.minimum(weights, _MAX_WEIGHT, out=weights)


@leaf_kernel
def _measure_vertex_range(
    view: Undirected,
    vertex_rows: Vertices,
    start: int,
    stop: int,
    adjacent_communities: Counts,
    neighbour_counts: Counts,
    weight_sums: Scores,
    metrics: VertexMetrics,
) -> None:
    """Write the `metrics` of the vertices `start:stop`, in the weight unit of `view`.

    `vertex_rows` is (vertex_count, level_count + 1): the path of each vertex, and then its degree.
    `neighbour_counts` (community_count + 1,) and `weight_sums` (community_count + 1, 2) form a
    sparse accumulator. Only the entries listed in `adjacent_communities` are reset after a vertex,
    so the cost does not depend on the number of communities.
    """
    last_edge = len(view.indices) - 1
    level_count = vertex_rows.shape[1] - 1
    for v in range(start, stop):
        own_community = vertex_rows[v, 0]
        adjacent_count = 0
        total_weight = 0.0
        total_discounted_weight = 0.0
        for edge in range(view.indptr[v], view.indptr[v + 1]):
            upcoming = view.indices[np.uint64(min(edge + _PREFETCH_DISTANCE, last_edge))]
            prefetch(vertex_rows, np.int64(upcoming) * (level_count + 1))
            u = np.uint32(view.indices[np.uint64(edge)])
            weight = view.weights[np.uint64(edge)]
            community = vertex_rows[u, 0]
            factor = _HUB_DEGREE_THRESHOLD / max(vertex_rows[u, level_count], _HUB_DEGREE_THRESHOLD)
            discounted_weight = weight * factor**2
            total_weight += weight
            total_discounted_weight += discounted_weight
            if own_community < 0 or community < 0:
                continue
            if community != own_community:
                # A branch-free append, which takes effect only on the first occurrence.
                adjacent_communities[adjacent_count] = community
                adjacent_count += neighbour_counts[community] == 0
                neighbour_counts[community] += 1
                weight_sums[community, _WEIGHT] += weight
                weight_sums[community, _DISCOUNTED_WEIGHT] += discounted_weight
                continue
            for level in range(level_count):
                if vertex_rows[v, level] < 0 or vertex_rows[u, level] != vertex_rows[v, level]:
                    break
                metrics.internal_degree[level, v] += 1
                metrics.internal_weight[level, v] += weight
                metrics.internal_discounted_weight[level, v] += discounted_weight

        metrics.degree[v] = view.indptr[v + 1] - view.indptr[v]
        metrics.bridge_score[v] = adjacent_count
        metrics.weight[v] = total_weight
        metrics.discounted_weight[v] = total_discounted_weight
        for i in range(adjacent_count):
            community = adjacent_communities[i]
            if neighbour_counts[community] > metrics.most_adjacent_count[v]:
                metrics.most_adjacent_community[v] = community
                metrics.most_adjacent_count[v] = neighbour_counts[community]
            if (
                i == 0
                or weight_sums[community, _DISCOUNTED_WEIGHT] > metrics.next_discounted_weight[v]
            ):
                metrics.next_community[v] = community
                metrics.next_weight[v] = weight_sums[community, _WEIGHT]
                metrics.next_discounted_weight[v] = weight_sums[community, _DISCOUNTED_WEIGHT]
            neighbour_counts[community] = 0
            weight_sums[community, _WEIGHT] = 0
            weight_sums[community, _DISCOUNTED_WEIGHT] = 0
