"""The sequence of jobs that computes a run's result on a cluster.

The driver holds one row per topic. It streams the vertices and edges, one shard at a time.
"""

from dataclasses import replace

from athena_analytics.algorithms.catalogue.stage import StageRequest
from athena_analytics.analysis.summaries import TOPIC_OUTLINE_COLUMNS, count_topics
from athena_analytics.analysis.topic_tree import AFFINITY_METHOD, GROUPED_BY_KEY
from athena_analytics.pipeline.backends.backend import (
    BackendResult,
    RunContext,
    RunMetrics,
    StageOutput,
)
from athena_analytics.pipeline.backends.in_process import can_warm_start
from athena_analytics.pipeline.backends.spark.affinity import StagedAffinities, build_affinities
from athena_analytics.pipeline.backends.spark.cluster import Cluster, TaskInput
from athena_analytics.pipeline.backends.spark.communities.components import (
    find_communities_by_component,
)
from athena_analytics.pipeline.backends.spark.communities.search import StagedCommunities
from athena_analytics.pipeline.backends.spark.decay import decay_staged_weights
from athena_analytics.pipeline.backends.spark.entities import stage_entities
from athena_analytics.pipeline.backends.spark.graph import StagedGraph
from athena_analytics.pipeline.backends.spark.group_totals import (
    SEARCH_ACTIVITY,
    compute_group_totals,
)
from athena_analytics.pipeline.backends.spark.loading.graph import load_staged_graph
from athena_analytics.pipeline.backends.spark.previous_topics import (
    PreviousTopics,
    compute_search_fingerprint,
    stage_previous_topics,
)
from athena_analytics.pipeline.backends.spark.stages import StageInputs, run_cluster_stage
from athena_analytics.pipeline.backends.spark.summaries import stage_topic_summaries
from athena_analytics.pipeline.backends.spark.tables import VertexTable
from athena_analytics.pipeline.backends.spark.topics import build_staged_tree
from athena_analytics.pipeline.backends.spark.vertex_metrics import stage_vertex_metrics


def compute_on_cluster(cluster: Cluster, context: RunContext) -> BackendResult:
    """Analyse `context.source` on `cluster`, and copy the staged tables to `context.snapshot`."""
    graph = load_staged_graph(cluster, context)
    context.on_loaded(graph.counts)
    with context.run.measure_time("communities"):
        graph = decay_staged_weights(cluster, graph, context.source.selection)
        adjacency = graph.build_undirected_matrix(cluster)
        previous_topics = stage_previous_topics(cluster, graph)
        affinities = build_affinities(cluster, context, graph, adjacency)
        affinity_matrix, memory_matrix, hub_degrees, _ = affinities
        if memory_matrix and context.model.is_changed_since(context.previous_run.record):
            context = replace(context, settings=context.settings.model_copy(update={"fresh": True}))
        search_result = _find_or_reuse_communities(
            cluster, context, graph, affinities, previous_topics
        )
        leaders = _assign_alias_leaders(cluster, graph, search_result.leaders)
        communities = compute_group_totals(cluster, affinity_matrix, leaders)
    with context.run.measure_time("topics"):
        tree = build_staged_tree(cluster, context, graph, affinities, communities, previous_topics)
    affinity_matrix.delete_files()
    with context.run.measure_time("bridges"):
        vertex_metrics = stage_vertex_metrics(
            cluster, adjacency, graph.unit, tree, communities, hub_degrees
        )
        if memory_matrix:
            memory_metrics = stage_vertex_metrics(
                cluster, memory_matrix, graph.unit, tree, communities, hub_degrees
            )
            vertex_metrics = replace(vertex_metrics, memory_metrics=memory_metrics)
    entities = stage_entities(cluster, graph, tree, vertex_metrics)
    summaries = stage_topic_summaries(
        cluster, graph, tree, vertex_metrics, context.previous_run.topics
    )
    output_tables = {"edges": graph.edges, "entities": entities.table, "topics": summaries}
    for name, table in output_tables.items():
        for shard in range(table.shard_count):
            cluster.progress(f"writing the {name}", shard, table.shard_count)
            context.snapshot.append_rows(name, table.read_shard(shard))
    details = {
        GROUPED_BY_KEY: AFFINITY_METHOD,
        **context.model.make_details(has_semantic_edges=memory_matrix is not None),
        "rounds": search_result.rounds,
        "blocks": adjacency.shard_count,
        "hubs": len(adjacency.hubs),
        "shuffled_bytes": cluster.shuffled_bytes,
        "fingerprint": compute_search_fingerprint(
            context.settings, graph, entities.totals.ids_digest
        ),
    }

    def run_stage(request: StageRequest, _scope_index: int) -> StageOutput:
        inputs = StageInputs(graph, adjacency, entities.community_ids, context.is_undirected)
        output = run_cluster_stage(cluster, inputs, request)
        context.run.update_record(
            backend_details=details | {"shuffled_bytes": cluster.shuffled_bytes}
        )
        return output

    community_sizes = communities.read_column("size")
    vertex_count = graph.counts.vertex_count
    outline = context.snapshot.to_reader().read_table("topics", TOPIC_OUTLINE_COLUMNS)
    topic_counts, isolated_count = count_topics(outline)
    metrics = RunMetrics(
        topic_counts=topic_counts,
        lone_count=isolated_count,
        modularity=compute_group_totals(cluster, adjacency, leaders).compute_modularity(),
        largest_share=int(community_sizes.max()) / vertex_count if vertex_count else None,
        bridge_count=entities.totals.bridge_count,
        moved=entities.totals.moved_count,
        written=entities.totals.written_count,
        removed=entities.totals.removed_count,
        converged=search_result.converged,
        weights_as_of=graph.weights_as_of,
        backend_details=details,
    )
    return BackendResult(metrics, tree.next_id, outline, lambda: entities.movement, run_stage)


def _find_or_reuse_communities(
    cluster: Cluster,
    context: RunContext,
    graph: StagedGraph,
    affinities: StagedAffinities,
    previous_topics: PreviousTopics,
) -> StagedCommunities:
    """Return the communities of `affinities`, which are the previous ones if no input has changed.

    The distributed search stops when a round gains little, not at a fixed point. Repeating it on an
    unchanged graph would therefore move a few more vertices in every run.
    """
    settings = context.settings
    if not (previous_topics.has_topics and can_warm_start(context)):
        return find_communities_by_component(cluster, settings, graph.vertices, affinities, None)
    previous_paths = previous_topics.path_table
    previous_record = context.previous_run.record
    needs_distributed_search = not cluster.fits_in_task(affinities.matrix.entry_count)
    if needs_distributed_search and previous_record and previous_record.converged:
        fingerprint = compute_search_fingerprint(settings, graph, previous_topics.ids_digest)
        if fingerprint == previous_record.backend_details.get("fingerprint"):
            return StagedCommunities(previous_paths, converged=True, rounds=0)
    return find_communities_by_component(
        cluster, settings, graph.vertices, affinities, previous_paths
    )


def _assign_alias_leaders(
    cluster: Cluster, graph: StagedGraph, leaders: VertexTable
) -> VertexTable:
    """Return a copy of `leaders` in which each alias has the leader of its representative.

    Only representatives have pairs during the search.
    """
    new_leaders = cluster.create_vertex_table("leaders", like=leaders)

    def write_leaders(shard: int, _: TaskInput) -> None:
        representatives = graph.resolve_aliases(leaders.list_vertices(shard))
        shard_leaders = leaders.look_up_values("leader", representatives)
        new_leaders.write_shard(shard, {"leader": shard_leaders})

    cluster.run_job(SEARCH_ACTIVITY, (leaders.shard_count, write_leaders))
    return new_leaders
