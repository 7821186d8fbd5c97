"""Build the entity table shard by shard, and compare each shard with its stored rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from athena_analytics.analysis.entity_changes import EntityChanges
from athena_analytics.analysis.previous import assemble_entity_table
from athena_analytics.analysis.topic_tree import TopicTree
from athena_analytics.pipeline.backends.spark.cluster import Cluster, TaskInput
from athena_analytics.pipeline.backends.spark.graph import StagedGraph
from athena_analytics.pipeline.backends.spark.previous_topics import compute_ids_digest
from athena_analytics.pipeline.backends.spark.tables import StagedTable, VertexTable
from athena_analytics.pipeline.backends.spark.topics import StagedTree
from athena_analytics.pipeline.backends.spark.vertex_metrics import StagedVertexMetrics


class EntityTotals(NamedTuple):
    """Counts of entities, and the checksum of their community ids. They add up modulo 2**64."""

    bridge_count: int
    moved_count: int
    written_count: int
    removed_count: int
    ids_digest: int


@dataclass(frozen=True)
class StagedEntities:
    """The entities of the current run.

    Attributes:
        table: The `ENTITIES` rows.
        community_ids: The integer community id of each vertex, in the column `community`.
        movement: How the entities moved between topics since the previous run.
        totals: The totals over all shards.
    """

    table: StagedTable
    community_ids: VertexTable
    movement: EntityChanges
    totals: EntityTotals


def stage_entities(
    cluster: Cluster, graph: StagedGraph, tree: StagedTree, vertex_metrics: StagedVertexMetrics
) -> StagedEntities:
    """Stage a row for each vertex of `graph`, from its topics in `tree` and `vertex_metrics`."""
    table = cluster.create_vertex_table("entities", like=graph.vertices)
    community_ids = cluster.create_vertex_table("community-ids", like=graph.vertices)

    def write_entities(shard: int, _: TaskInput) -> tuple[EntityChanges, EntityTotals]:
        vertices = table.list_vertices(shard)
        previous = graph.read_previous_result(shard)
        metrics = vertex_metrics.look_up_metrics(vertices)
        # Bridges refer to foreign communities by leader. Those leaders are included in the tree,
        # so that the references can be converted to its topic indexes.
        is_bridge = metrics.bridge_score > 0
        foreign_leaders = [
            metrics.most_adjacent_community[is_bridge],
            metrics.next_community[is_bridge],
        ]
        extended_tree, _keys = tree.extract_tree(np.concatenate([vertices, *foreign_leaders]))
        foreign_topics = extended_tree.paths[0, len(vertices) :]
        metrics.most_adjacent_community[is_bridge], metrics.next_community[is_bridge] = np.split(
            foreign_topics, 2
        )
        shard_tree = TopicTree(extended_tree.paths[:, : len(vertices)], extended_tree.ids)

        entities = assemble_entity_table(graph.look_up_vertices(vertices), shard_tree, metrics)
        table.write_shard(shard, entities)
        community_ids.write_shard(shard, {"community": entities["community_id"].cast("int64")})
        totals = EntityTotals(
            bridge_count=int(is_bridge.sum()),
            moved_count=previous.count_moved_vertices(shard_tree),
            written_count=previous.count_changed_entities(entities, shard_tree),
            removed_count=len(previous.removed_rows),
            ids_digest=compute_ids_digest(graph, shard, shard_tree.get_level(0)),
        )
        return EntityChanges.from_entities(entities, shard_tree, previous), totals

    results = cluster.run_job(
        "comparing with the stored result", (table.shard_count, write_entities)
    )
    movements, shard_totals = zip(*results, strict=True)
    totals = EntityTotals(*(sum(values) % 2**64 for values in zip(*shard_totals, strict=True)))
    return StagedEntities(table, community_ids, EntityChanges.from_shards(movements), totals)
