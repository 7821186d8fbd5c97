"""Closeness centrality.

The correction for disconnected graphs is from Wasserman and Faust, "Social Network Analysis", 1994.
"""

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.catalogue.centrality import ClosenessParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.support.directions import REVERSE_DIRECTION, get_adjacency
from athena_analytics.algorithms.support.sampled_distances import sample_distances
from athena_analytics.algorithms.support.sampling import list_edge_sample_warnings, sample_edges
from athena_analytics.algorithms.support.summaries import build_warnings_entry, summarise_scores
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.runtime.progress import Progress


def compute_closeness(
    graph: NumberedGraph, params: ClosenessParams, progress: Progress
) -> StageResult:
    """Return the closeness of each vertex of `graph`.

    With r other vertices connected to v in `params.direction`, at a total distance of s:

        closeness(v) = r / s, or 0 if s is 0

    `params.wf_improved` multiplies that by r / (n - 1). With `params.k`, r and s are estimated from
    a sample. `converged` is false if `params.max_rounds` excluded a path. O(k m) time, and O(n)
    memory per thread.
    """
    progress("closeness")
    sampled_graph = sample_edges(graph, params.sample_rate, params.seed)
    view = get_adjacency(
        sampled_graph, REVERSE_DIRECTION[params.direction], weighted=params.weighted
    )
    sample = sample_distances(
        "closeness", graph, view, params, progress, max_depth=params.max_rounds
    )
    sums = sample.sums
    scores = sums.reach_counts / np.where(sums.total_distances > 0, sums.total_distances, np.inf)
    if params.wf_improved:
        scores *= sums.reach_counts / np.maximum(sample.sample_sizes, 1)
    warnings = list_edge_sample_warnings(graph, sampled_graph, params.sample_rate) + sample.warnings
    summary = summarise_scores(graph, scores) | {"sources": sample.initial_sample_size}
    summary |= sample.summarise_sample() | build_warnings_entry(warnings)
    return StageResult({"closeness": pa.array(scores)}, converged=sums.is_complete, summary=summary)
