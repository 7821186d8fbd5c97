"""Personalized PageRank, whose random walk restarts at the source vertices.

Page, Brin, Motwani and Winograd, "The PageRank Citation Ranking: Bringing Order to the Web", 1999.
"""

from dataclasses import replace

import numpy as np

from athena_analytics.algorithms.catalogue.fields import Direction
from athena_analytics.algorithms.catalogue.ranks import PersonalizedPagerankParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.stages.pagerank import iterate_pagerank
from athena_analytics.algorithms.support.inputs import find_vertex
from athena_analytics.algorithms.support.summaries import build_warnings_entry
from athena_analytics.errors import UsageError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Mask
from athena_analytics.runtime.progress import Progress


def compute_personalized_pagerank(
    graph: NumberedGraph, params: PersonalizedPagerankParams, progress: Progress
) -> StageResult:
    """Return the PageRank of `graph`, personalized to the vertices in `params.source`.

    In the formula of `iterate_pagerank`, both the restart weights and the dangling weights are
    uniform over the sources, and 0 elsewhere.
    """
    is_source = np.zeros(graph.vertex_count, np.bool_)
    is_source[_find_sources(graph, params.source)] = True
    restart_weights = is_source / is_source.sum()
    if params.start == "source":
        initial_ranks = restart_weights
    else:
        initial_ranks = np.full(graph.vertex_count, 1 / graph.vertex_count)
    result = iterate_pagerank(
        "personalized_pagerank",
        graph,
        params,
        progress,
        initial_ranks=initial_ranks,
        restart_weights=restart_weights,
        dangling_weights=restart_weights,
        direction=params.direction,
    )
    warnings = _list_direction_warnings(graph, is_source, params.direction)
    return replace(result, summary=result.summary | build_warnings_entry(warnings))


def _find_sources(graph: NumberedGraph, source_ids: str | tuple[str, ...]) -> list[int]:
    """Return the vertices with `source_ids`. A string that is not an id is split at commas."""
    if isinstance(source_ids, str):
        try:
            return [find_vertex(graph, source_ids)]
        except UsageError:
            source_ids = tuple(item.strip() for item in source_ids.strip(", ").split(","))
    return [find_vertex(graph, source_id) for source_id in source_ids]


def _list_direction_warnings(
    graph: NumberedGraph, is_source: Mask, direction: Direction
) -> list[str]:
    """Return a warning if the sources have edges to other vertices, but none in `direction`."""
    if direction == "both" or not graph.directed:
        return []
    starts_at_source = is_source[graph.source]
    ends_at_source = is_source[graph.target]
    has_outgoing = (starts_at_source & ~ends_at_source).any()
    has_incoming = (ends_at_source & ~starts_at_source).any()
    has_edge_in_direction = has_outgoing if direction == "out" else has_incoming
    if has_edge_in_direction or not (has_outgoing or has_incoming):
        return []
    return [
        f"With direction={direction}, no edge leads from the source to another vertex, so all "
        "other ranks are 0. Set direction=both to also follow the source's edges in reverse."
    ]
