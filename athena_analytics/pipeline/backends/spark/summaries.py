"""Build the topic table, with one task per task group of whole communities."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.limits import MAX_TOPIC_LINKS
from athena_analytics.analysis.links import TopicLinks
from athena_analytics.analysis.summaries import index_collections, summarise_topics
from athena_analytics.graph.arrays import (
    Array,
    factorize_values,
    get_arrays,
    rank_within_runs,
    select_top_per_group,
)
from athena_analytics.pipeline.backends.spark.cluster import Cluster, TaskInput
from athena_analytics.pipeline.backends.spark.graph import StagedGraph
from athena_analytics.pipeline.backends.spark.tables import StagedTable
from athena_analytics.pipeline.backends.spark.topics import StagedTree
from athena_analytics.pipeline.backends.spark.vertex_metrics import StagedVertexMetrics


def stage_topic_summaries(
    cluster: Cluster,
    graph: StagedGraph,
    tree: StagedTree,
    vertex_metrics: StagedVertexMetrics,
    previous_outline: pa.Table,
) -> StagedTable:
    """Stage the `TOPICS` row of each topic in `tree`, with one shard per task group.

    `previous_outline` has the `TOPIC_OUTLINE_COLUMNS` of the previous run's topics.
    """
    summary_table = cluster.create_table("summaries", tree.member_table.shard_count)
    outline_table = cluster.create_table("outline", 1)
    outline_table.write_shard(0, previous_outline.select(["community_id", "name_ids", "scope"]))

    def summarise_task_group(task_group: int, _: TaskInput) -> None:
        members = tree.member_table.read_column(task_group, "vertex")
        group_tree, topic_keys = tree.extract_tree(members)
        pair_counts = vertex_metrics.link_table.read_shard(task_group)
        links, linked_ids = _select_strongest_links(pair_counts, topic_keys, tree)
        vertices = graph.look_up_vertices(members)
        summaries = summarise_topics(
            vertices,
            group_tree,
            vertex_metrics.look_up_metrics(members),
            links,
            outline_table.read_shard(0),
            index_collections(vertices["_id"].combine_chunks(), graph.collections),
            linked_ids,
        )
        summary_table.write_shard(task_group, summaries)

    cluster.run_job("describing topics", (summary_table.shard_count, summarise_task_group))
    return summary_table


def _select_strongest_links(
    link_rows: pa.Table, topic_keys: Array, tree: StagedTree
) -> tuple[TopicLinks, pa.Array]:
    """Return the `MAX_TOPIC_LINKS` strongest links in `link_rows` for each of `topic_keys`.

    The id that sorts first wins a tie. The links are indexes into the ids that are also returned.
    """
    topics = np.asarray(pc.index_in(link_rows["topic"], pa.array(topic_keys)))
    sibling_keys, pair_counts = get_arrays(link_rows, "sibling", "pair_count")
    unique_sibling_keys, siblings = factorize_values(sibling_keys)
    sibling_ids = tree.look_up_ids(unique_sibling_keys)
    id_ranks = np.asarray(pc.rank(sibling_ids))[siblings]
    best_rows = select_top_per_group(topics, pair_counts, id_ranks, MAX_TOPIC_LINKS)
    cells = (topics[best_rows], rank_within_runs(topics[best_rows]))
    linked_topics = np.full((len(topic_keys), MAX_TOPIC_LINKS), -1, np.int32)
    linked_topics[cells] = siblings[best_rows]
    linked_pair_counts = np.zeros((len(topic_keys), MAX_TOPIC_LINKS), np.int64)
    linked_pair_counts[cells] = pair_counts[best_rows]
    return TopicLinks(linked_topics, linked_pair_counts), sibling_ids
