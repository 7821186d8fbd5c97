"""Breadth-first search."""

import pyarrow as pa

from athena_analytics.algorithms.catalogue.paths import BfsParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.support.directions import get_adjacency
from athena_analytics.algorithms.support.inputs import find_vertex
from athena_analytics.algorithms.support.shortest_paths import compute_depths
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.runtime.progress import Progress


def compute_bfs(graph: NumberedGraph, params: BfsParams, progress: Progress) -> StageResult:
    """Return the minimum number of edges from `params.source` to each vertex of `graph`, or null.

    `rounds` is the maximum depth in the result, and `converged` is false if `params.max_rounds`
    excluded a reachable vertex. O(n + m) time.
    """
    source = find_vertex(graph, params.source)
    progress("bfs")
    depth = compute_depths(get_adjacency(graph, params.direction), source)
    max_depth = int(depth.max())
    rounds = min(max_depth, params.max_rounds or max_depth)
    is_unreached = (depth < 0) | (depth > rounds)
    column = pa.array(depth, pa.int64(), mask=is_unreached)
    summary = {"reached": len(column) - column.null_count, "max": rounds}
    return StageResult({"bfs": column}, rounds, converged=rounds == max_depth, summary=summary)
