"""Distance sums from an adaptive sample of sources, which grows until it suffices for every vertex.

A fixed sample misses the vertices that are reachable from few others. So the sample is doubled
repeatedly, and a vertex stops accumulating once enough sources have reached it. The idea is from
Cohen, Delling, Pajor and Werneck, "Computing Classic Closeness Centrality, at Scale", 2014.
"""

from typing import Any, NamedTuple

import numpy as np

from athena_analytics.algorithms.catalogue.fields import AllPairsParams
from athena_analytics.algorithms.support.distance_sums import DistanceSums, sum_distances
from athena_analytics.algorithms.support.sampling import sample_vertices
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Adjacency, Counts, Mask
from athena_analytics.runtime.progress import Progress

# A vertex is undersampled if fewer sources than this, or than half of the sample, reach it.
_MIN_REACH_COUNT = 10
_MAX_UNDERSAMPLED_FRACTION = 0.1


class SampledDistances(NamedTuple):
    """The distance sums of each vertex, and the size of the sample that they come from.

    Attributes:
        sums: The distance sums.
        sample_sizes: Shape (n,). The number of sources in each vertex's sample, excluding itself.
        initial_sample_size: The number of sources before the sample grew.
        warnings: Reasons why the sums may be unreliable.
    """

    sums: DistanceSums
    sample_sizes: Counts
    initial_sample_size: int
    warnings: list[str]

    def summarise_sample(self) -> dict[str, Any]:
        """Return the summary entry `exact`, the number of exact vertices; or {} if not sampled."""
        vertex_count = len(self.sample_sizes)
        if self.initial_sample_size >= vertex_count:
            return {}
        return {"exact": int((self.sample_sizes == vertex_count - 1).sum())}


def sample_distances(
    stage_name: str,
    graph: NumberedGraph,
    view: Adjacency,
    params: AllPairsParams,
    progress: Progress,
    *,
    max_depth: int | None = None,
) -> SampledDistances:
    """Sum the distances in `view` to each vertex, from at least `params.k / 2` sources or from all.

    A source that reaches a vertex also reaches its descendants. So no path to an unfinished vertex
    contains a finished one, and later searches omit the finished vertices, which keeps the time at
    O(k m). That does not hold under a `max_depth`, with which the sample stays at `params.k`.
    """
    vertex_count = graph.vertex_count
    sources = sample_vertices(graph, params.k, params.seed)
    sums = sum_distances(stage_name, view, sources, params, progress, max_depth=max_depth)
    initial_size = len(sources)
    is_sampled = np.zeros(vertex_count, np.bool_)
    is_sampled[sources] = True
    sample_sizes = initial_size - is_sampled.astype(np.int64)
    if initial_size == vertex_count:
        return SampledDistances(sums, sample_sizes, initial_size, [])
    if max_depth:
        warnings = _list_undersampling_warnings(view, sums, initial_size, max_depth)
        return SampledDistances(sums, sample_sizes, initial_size, warnings)

    sampling_order = sources
    current_size = initial_size
    while current_size < vertex_count:
        is_unfinished = 2 * (sums.reach_counts + is_sampled) < initial_size
        if not is_unfinished.any():
            break
        view = _filter_edges_by_target(view, is_unfinished)
        if not len(view.indices):
            sample_sizes[is_unfinished] = vertex_count - 1
            break
        if len(sampling_order) < vertex_count:
            sampling_order = sample_vertices(graph, 0, params.seed)
        sources = sampling_order[current_size : 2 * current_size]
        current_size += len(sources)
        is_sampled[sources] = True
        sample_sizes[is_unfinished] = current_size - is_sampled[is_unfinished]
        has_edges = np.diff(view.indptr)[sources] > 0
        new_sums = sum_distances(stage_name, view, sources[has_edges], params, progress)
        sums.reach_counts[:] += new_sums.reach_counts
        sums.total_distances[:] += new_sums.total_distances
        np.maximum(sums.max_distances, new_sums.max_distances, out=sums.max_distances)
    return SampledDistances(sums, sample_sizes, initial_size, [])


def _filter_edges_by_target(view: Adjacency, target_mask: Mask) -> Adjacency:
    """Return `view` with only the edges whose target is in `target_mask`."""
    edge_indices = np.flatnonzero(target_mask[view.indices])
    weights = view.weights[edge_indices] if len(view.weights) else view.weights
    indptr = np.searchsorted(edge_indices, view.indptr)
    return Adjacency(indptr, view.indices[edge_indices], weights)


def _list_undersampling_warnings(
    view: Adjacency, sums: DistanceSums, sample_size: int, max_depth: int
) -> list[str]:
    """Return a warning if over 10% of the vertices with an edge into them are undersampled."""
    is_reachable = np.zeros(len(sums.reach_counts), np.bool_)
    is_reachable[view.indices] = True
    min_reach_count = min(_MIN_REACH_COUNT, (sample_size + 1) // 2)
    is_undersampled = is_reachable & (sums.reach_counts < min_reach_count)
    undersampled_fraction = is_undersampled.sum() / max(int(is_reachable.sum()), 1)
    if undersampled_fraction <= _MAX_UNDERSAMPLED_FRACTION:
        return []
    return [
        f"The sample is too small for reliable scores: with k={sample_size} and "
        f"max_rounds={max_depth}, {undersampled_fraction:.0%} of the reachable vertices are "
        f"reached by fewer than {min_reach_count} sources."
    ]
