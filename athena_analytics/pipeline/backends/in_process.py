"""The steps that are shared by the back ends that hold all vertices in this process."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.catalogue.stage import StageRequest
from athena_analytics.algorithms.communities.modularity import compute_modularity_from_strengths
from athena_analytics.algorithms.support.scopes import split_graph
from athena_analytics.analysis.entity_changes import EntityChanges
from athena_analytics.analysis.links import TopicLinks
from athena_analytics.analysis.previous import assemble_entity_table
from athena_analytics.analysis.schemas import STORED_ENTITIES, get_column_array
from athena_analytics.analysis.summaries import (
    TOPIC_OUTLINE_COLUMNS,
    count_topics,
    find_collections,
    summarise_topics,
)
from athena_analytics.analysis.topic_tree import AFFINITY_METHOD, GROUPED_BY_KEY, TopicTree
from athena_analytics.analysis.vertex_metrics import VertexMetrics
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.pipeline.backends.backend import (
    BackendResult,
    RunContext,
    RunMetrics,
    StageOutput,
)
from athena_analytics.pipeline.loading.aliases import read_aliases
from athena_analytics.pipeline.loading.previous_result import AlignedVertices
from athena_analytics.runtime import resource_limits
from athena_analytics.sources.vertex_loading import load_vertices


@dataclass(frozen=True)
class TopicAnalysis:
    """The topics of the current run, and the metrics that were computed from the edges.

    Attributes:
        tree: The topics, with their ids.
        next_id: The lowest topic id that is still unused.
        vertex_metrics: The degree, weight and bridge metrics of each vertex.
        links: The strongest links of each topic.
        get_graph: Returns the whole graph. It is called only if a stage runs.
        weights_as_of: The timestamp to which the weights are decayed, or None without decay.
        converged: Whether the community search converged, or None if there was no search.
        details: The `backend_details` of the run record.
    """

    tree: TopicTree
    next_id: int
    vertex_metrics: VertexMetrics
    links: TopicLinks
    get_graph: Callable[[], NumberedGraph]
    weights_as_of: float | None
    converged: bool | None = None
    details: dict[str, Any] = field(default_factory=dict)


def read_vertices(context: RunContext) -> pa.Table:
    """Return the vertex table of `context.source`, with the additional column `alias_of`."""
    vertices = load_vertices(context.source, context.vertex_attributes, context.run.report_progress)
    aliases = read_aliases(
        context.aliases, vertices.to_batches(), context.run.add_warning, is_scoped=context.is_scoped
    )
    return vertices.append_column("alias_of", aliases.to_column(0, len(vertices)))


def can_warm_start(context: RunContext, method: str = AFFINITY_METHOD) -> bool:
    """Return whether a search by `method` may start from the stored topics.

    Otherwise the search starts from scratch, and only reuses the stored ids. Another method's
    communities may each be centred on a person, and the hysteresis of a warm start would keep them.
    """
    previous_record = context.previous_run.record
    details = previous_record.backend_details if previous_record else {}
    return not context.settings.fresh and details.get(GROUPED_BY_KEY) == method


def build_result(
    context: RunContext, aligned: AlignedVertices, analysis: TopicAnalysis
) -> BackendResult:
    """Write the entities and topics of `analysis` to the snapshot, and return the run's result.

    `aligned` has the vertices and their stored rows, from which the changes are counted.
    """
    vertices, previous = aligned
    tree = analysis.tree
    vertex_metrics = analysis.vertex_metrics
    context.run.report_progress("describing topics")
    collections = find_collections(vertices)
    with ThreadPoolExecutor(1) as pool:
        topics_future = pool.submit(
            summarise_topics,
            vertices,
            tree,
            vertex_metrics,
            analysis.links,
            context.previous_run.topics,
            collections,
        )
        entities = assemble_entity_table(vertices, tree, vertex_metrics)
        context.snapshot.append_rows("entities", entities)
    topics = topics_future.result()
    context.snapshot.append_rows("topics", topics)
    entities = entities.select(STORED_ENTITIES.names)
    topic_counts, isolated_count = count_topics(topics)
    metrics = RunMetrics(
        topic_counts=topic_counts,
        lone_count=isolated_count,
        modularity=compute_modularity_from_strengths(
            tree.paths[0], vertex_metrics.internal_weight[0], vertex_metrics.weight
        ),
        largest_share=int(tree.sizes.max()) / len(vertices) if len(tree.ids) else None,
        bridge_count=int(np.count_nonzero(vertex_metrics.bridge_score)),
        moved=previous.count_moved_vertices(tree),
        written=previous.count_changed_entities(entities, tree),
        removed=len(previous.removed_rows),
        converged=analysis.converged,
        weights_as_of=analysis.weights_as_of,
        backend_details=analysis.details,
    )
    get_graph = analysis.get_graph  # The closures must not keep the rest of `analysis` alive.

    @cache
    def get_scope_graphs() -> list[NumberedGraph]:
        community_ids = pa.json_(pa.large_string()).wrap_array(
            get_column_array(entities, "community_id")
        )
        graph = get_graph().copy_with_attribute("community_id", community_ids)
        if context.is_undirected:
            graph = graph.to_undirected()
        return [graph] if context.scope_count == 1 else split_graph(graph, context.scope_count)

    def run_scope_stage(request: StageRequest, scope_index: int) -> StageOutput:
        return _run_stage(context, get_scope_graphs()[scope_index], request)

    return BackendResult(
        metrics,
        analysis.next_id,
        topics.select(TOPIC_OUTLINE_COLUMNS),
        compute_movement=partial(EntityChanges.from_entities, entities, tree, previous),
        run_stage=run_scope_stage,
    )


def require_stage_memory(context: RunContext, additional_bytes: int) -> None:
    """Raise an error if allocating `additional_bytes` for a stage would exceed the memory limit."""
    required_bytes = resource_limits.get_resident_memory() + additional_bytes
    resource_limits.require_memory("the stage", required_bytes, context.settings.memory_limit)


def _run_stage(context: RunContext, graph: NumberedGraph, request: StageRequest) -> StageOutput:
    if context.scope_count == 1:  # Scopes that share a batch are too small to need the check.
        arc_count = graph.edge_count if graph.directed else 2 * graph.edge_count
        require_stage_memory(
            context, request.params.estimate_memory_bytes(graph.vertex_count, arc_count)
        )
    result = request.stage.run(graph, request.params, context.run.report_progress)
    return StageOutput([pa.table(result.columns)], result.rounds, result.converged, result.summary)
