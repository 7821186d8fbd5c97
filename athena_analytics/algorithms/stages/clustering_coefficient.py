"""The local clustering coefficient.

Watts and Strogatz, "Collective Dynamics of 'Small-World' Networks", 1998.
"""

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.catalogue.structure import ClusteringCoefficientParams
from athena_analytics.algorithms.stages.triangle_count import count_edges_among_neighbours
from athena_analytics.graph import views
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Undirected
from athena_analytics.runtime.progress import Progress


def compute_clustering_coefficient(
    graph: NumberedGraph, params: ClusteringCoefficientParams, progress: Progress
) -> StageResult:
    """Return the edge density among the neighbours of each vertex of `graph`.

    With d neighbours in either direction, and t edges among them:

        coefficient(v) = t / (d * (d - 1) / 2)

    With `params.directed`, t counts directed edges and the denominator is d * (d - 1). Parallel
    edges, self-loops and weights are ignored. The summary's `transitivity` is the sum of the
    numerators over the sum of the denominators, and its `mean` counts a vertex with d < 2 as 0.
    """
    is_directed = params.directed and graph.directed
    view = _build_reciprocity_view(graph) if is_directed else graph.undirected
    edge_counts = count_edges_among_neighbours(view, progress, weighted=is_directed)
    degrees = np.diff(view.indptr)
    max_edge_counts = degrees * (degrees - 1) / (1 if is_directed else 2)
    scores = edge_counts / np.maximum(max_edge_counts, 1)
    summary = {
        "mean": float(scores.mean()) if len(scores) else None,
        "transitivity": float(edge_counts.sum() / max(max_edge_counts.sum(), 1)),
    }
    return StageResult({"clustering_coefficient": pa.array(scores)}, summary=summary)


def _build_reciprocity_view(graph: NumberedGraph) -> Undirected:
    """Return the undirected view of `graph` with weight 2 for a reciprocal pair, or else 1."""
    indptr, targets, _ = graph.simple_outgoing
    sources = np.repeat(np.arange(graph.vertex_count, dtype=np.int32), np.diff(indptr))
    return views.build_undirected_view(graph.vertex_count, sources, targets, None)
