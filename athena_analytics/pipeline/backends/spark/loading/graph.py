"""Run the loading jobs in order, and combine their results into a `StagedGraph`."""

from athena_analytics.analysis.schemas import STORED_ENTITIES, to_record_batch
from athena_analytics.analysis.summaries import MAX_COLLECTIONS
from athena_analytics.pipeline.backends.backend import GraphCounts, RunContext
from athena_analytics.pipeline.backends.spark.cluster import Cluster
from athena_analytics.pipeline.backends.spark.graph import StagedGraph
from athena_analytics.pipeline.backends.spark.loading.edges import number_edges
from athena_analytics.pipeline.backends.spark.loading.input_files import write_input_files
from athena_analytics.pipeline.backends.spark.loading.reading import stage_source
from athena_analytics.pipeline.backends.spark.loading.vertices import (
    ShardSummary,
    choose_splitters,
    sort_vertices,
)
from athena_analytics.pipeline.loading.aliases import read_aliases
from athena_analytics.runtime.filesystems import remove_directory


def load_staged_graph(cluster: Cluster, context: RunContext) -> StagedGraph:
    """Stage the graph of `context.source`, and the stored entities of the previous run."""
    input_directory = cluster.create_directory("input")
    source = stage_source(
        cluster, context.source, input_directory, context.vertex_attributes, context.edge_attributes
    )
    stored_batches = context.previous_run.tables.read_batches("entities", STORED_ENTITIES.names)
    stored_files = write_input_files(
        stored_batches, input_directory, cluster.max_task_vertices, cluster.progress
    )
    splitters = choose_splitters(cluster, source)
    vertices, stored_entities, shard_summaries = sort_vertices(
        cluster, splitters, source.vertex_files, stored_files, context.vertex_attributes
    )
    edges, edge_totals, max_weight = number_edges(
        cluster, splitters, vertices, source.edge_files, context.edge_attributes
    )
    remove_directory(input_directory)
    vertex_batches = (
        to_record_batch(vertices.read_shard(shard)) for shard in range(vertices.shard_count)
    )
    aliases = read_aliases(
        context.aliases, vertex_batches, context.run.add_warning, is_scoped=context.is_scoped
    )
    vertex_digest = sum(summary.digest for summary in shard_summaries)
    counts = GraphCounts(
        vertex_count=vertices.vertex_count,
        edge_count=edge_totals.edge_count,
        skipped_edges=edge_totals.dangling_count,
        untimed_edges=edge_totals.untimed_count,
        digest=(vertex_digest + edge_totals.endpoint_digest) % 2**64,
        weights_digest=edge_totals.value_digest,
        diagnostics=source.diagnostics,
    )
    return StagedGraph(
        vertices=vertices,
        collections=_merge_collection_names(shard_summaries),
        edges=edges,
        counts=counts,
        stored_entities=stored_entities,
        is_first_run=context.previous_run.is_first_run,
        aliases=aliases,
        weights=edges,
        max_weight=max_weight,
    )


def _merge_collection_names(summaries: list[ShardSummary]) -> list[str]:
    """Return the sorted collection names of all `summaries`, or none if unknown or too many."""
    names: set[str] = set()
    for summary in summaries:
        if summary.collection_names is None:
            return []
        names.update(summary.collection_names)
    return sorted(names) if len(names) <= MAX_COLLECTIONS else []
