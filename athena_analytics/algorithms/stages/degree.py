"""Degree: the number of edges at each vertex."""

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.catalogue.ranks import DegreeParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.support.directions import compute_row_sums, get_adjacency
from athena_analytics.algorithms.support.summaries import summarise_scores
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Counts, Scores, Vertices
from athena_analytics.runtime.compilation import kernel
from athena_analytics.runtime.parallel import run_blocks
from athena_analytics.runtime.progress import Progress


def compute_degree(graph: NumberedGraph, params: DegreeParams, progress: Progress) -> StageResult:
    """Return the number of edges at each vertex of `graph`, or their weight if `params.weighted`.

    Parallel edges count separately, and a self-loop is both incoming and outgoing. In an undirected
    graph all three columns are equal. `params.normalized` divides by n - 1, and scores the vertex
    of a one-vertex graph 1, as NetworkX does. O(n + m) time.
    """
    progress("degree")
    in_degree, out_degree = _sum_weights(graph) if params.weighted else _count_edges(graph)
    total_degree = in_degree + out_degree
    if not graph.directed:
        in_degree = out_degree = total_degree
    selected_degree = {"in": in_degree, "out": out_degree, "both": total_degree}[params.direction]
    columns = {"degree": selected_degree, "degree_in": in_degree, "degree_out": out_degree}
    if params.normalized:
        divisor = graph.vertex_count - 1
        columns = {
            name: values / divisor if divisor else np.ones(1) for name, values in columns.items()
        }
    return StageResult(
        {name: pa.array(values) for name, values in columns.items()},
        summary=summarise_scores(graph, columns["degree"]),
    )


def _count_edges(graph: NumberedGraph) -> list[Counts]:
    """Return the in-degrees and the out-degrees of `graph`.

    A view is used only if it is cached, since building one costs more than counting.
    """

    def count_direction(*, incoming: bool) -> Counts:
        if view := graph.get_cached_adjacency(transpose=incoming):
            return np.diff(view.indptr)
        endpoints = graph.target if incoming else graph.source
        return _count_occurrences(endpoints, graph.vertex_count).astype(np.int64)

    return run_blocks(lambda block, _: count_direction(incoming=block == 0), 2)


def _sum_weights(graph: NumberedGraph) -> list[Scores]:
    """Return the incoming and the outgoing weight of each vertex, reading `graph` as directed.

    The sums run over sorted views, so their rounding does not depend on the order of the edges.
    """
    if not graph.directed:
        graph = NumberedGraph(graph.ids, graph.source, graph.target, graph.weight)
    return [
        compute_row_sums(get_adjacency(graph, direction, weighted=True))
        for direction in ("in", "out")
    ]


@kernel
def _count_occurrences(endpoints: Vertices, vertex_count: int) -> Vertices:
    """Return how often each of `vertex_count` vertices occurs in `endpoints`."""
    # These counts are half the size of those of `np.bincount`, so more of them stay in cache.
    counts = np.zeros(vertex_count, np.int32)
    for v in endpoints:
        counts[np.uint32(v)] += 1
    return counts
