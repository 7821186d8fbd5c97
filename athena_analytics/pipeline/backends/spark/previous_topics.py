"""Number the previous run's topics across all shards, so that any task can warm-start from them."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.clustering import Clustering
from athena_analytics.analysis.schemas import TEXT, get_column_array
from athena_analytics.analysis.stable_ids import TopicCounts, find_first_members, parse_integer_ids
from athena_analytics.analysis.topic_tree import TopicPaths, TopicTree
from athena_analytics.graph.arrays import Array, aggregate_by, copy_arrays
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleOutput,
    TaskInput,
    TaskOutput,
)
from athena_analytics.pipeline.backends.spark.graph import StagedGraph
from athena_analytics.pipeline.backends.spark.tables import StagedTable, VertexTable
from athena_analytics.settings.job import JobSettings

_FINGERPRINT_HEX_DIGITS = 16


@dataclass(frozen=True)
class PreviousTopics:
    """The stored topics, with the same topic indexes as in the `local` back end's initial tree.

    Attributes:
        path_table: Each vertex's topic at each level, as `topic0`, `topic1` and so on, and the
            `leader` of its community. A new vertex is its own leader.
        topic_table: One shard, with the `id`, `level`, `size` and `first_member` of each topic.
        depth: The number of levels.
        has_topics: Whether there is any topic.
        ids_digest: The checksum of the mapping from vertices to community ids.
    """

    path_table: VertexTable
    topic_table: StagedTable
    depth: int
    has_topics: bool
    ids_digest: int

    def look_up_paths(self, vertices: Array) -> TopicPaths:
        """Return the topics of `vertices`, with shape `(depth, len(vertices))` and -1 for none."""
        names = [f"topic{level}" for level in range(self.depth)]
        return np.stack([self.path_table.look_up_values(name, vertices) for name in names])

    def read_topic_counts(self) -> TopicCounts:
        """Return the size, the level and the id of each topic."""
        return TopicCounts(*copy_arrays(self.topic_table.read_shard(0), "size", "level", "id"))


def stage_previous_topics(cluster: Cluster, graph: StagedGraph) -> PreviousTopics:
    """Stage the stored topics of `graph`, numbered by level and then by first member."""
    shard_count = graph.vertices.shard_count
    path_table = cluster.create_vertex_table("previous-paths", like=graph.vertices)
    topic_table = cluster.create_table("previous-topics", 1)

    def send_shard_topics(shard: int, _: TaskInput) -> TaskOutput:
        tree = graph.read_previous_result(shard).seed_tree
        topics = {
            "path": _format_topic_paths(tree),
            "id": parse_integer_ids(tree.ids),
            "level": tree.levels,
            "size": tree.sizes,
            "first_member": path_table.list_vertices(shard)[find_first_members(tree.paths)],
            "shard": np.full(len(tree.ids), shard, np.int32),
        }
        return {"topics": ShuffleOutput(0, topics)}

    def number_topics(_task: int, inputs: TaskInput) -> TaskOutput:
        shard_topics = inputs["topics"]
        topics = aggregate_by(
            shard_topics, "path", id="min", level="min", size="sum", first_member="min"
        )
        topics = topics.sort_by([("level", "ascending"), ("first_member", "ascending")])
        topic_table.write_shard(0, topics.drop_columns("path"))
        indexes = {"topic": pc.index_in(shard_topics["path"], get_column_array(topics, "path"))}
        return {"indexes": ShuffleOutput(np.asarray(shard_topics["shard"]), indexes)}

    def write_paths(shard: int, inputs: TaskInput) -> tuple[int, int]:
        tree = graph.read_previous_result(shard).seed_tree
        levels, topic_leaders = topic_table.read_columns(0, "level", "first_member")
        paths = np.full((levels.max(initial=0) + 1, tree.paths.shape[1]), -1, np.int32)
        # The local topic -1 selects the appended -1.
        paths[: len(tree.paths)] = np.append(inputs["indexes"]["topic"], -1)[tree.paths]
        leaders = path_table.list_vertices(shard)
        has_community = paths[0] >= 0
        leaders[has_community] = topic_leaders[paths[0][has_community]]
        topic_columns = {f"topic{level}": topics for level, topics in enumerate(paths)}
        path_table.write_shard(shard, {"leader": leaders} | topic_columns)
        return len(paths), compute_ids_digest(graph, shard, tree.get_level(0))

    results = cluster.run_job(
        "reading the stored topics",
        (shard_count, send_shard_topics),
        (1, number_topics),
        (shard_count, write_paths),
    )
    depths, digests = zip(*results, strict=True)
    return PreviousTopics(
        path_table=path_table,
        topic_table=topic_table,
        depth=depths[0],
        has_topics=len(topic_table.read_shard(0)) > 0,
        ids_digest=sum(digests) % 2**64,
    )


def compute_ids_digest(graph: StagedGraph, shard: int, communities: Clustering) -> int:
    """Return the checksum of the `communities` of `shard`. Those of all shards add modulo 2**64."""
    return int(communities.compute_digest(graph.vertices.read_column(shard, "hash")), 16)


def compute_search_fingerprint(settings: JobSettings, graph: StagedGraph, ids_digest: int) -> str:
    """Return a checksum of `graph`, the community ids in `ids_digest`, and the search `settings`.

    Run records store it. It excludes the current time, so that decay alone triggers no search.
    """
    parts: list[object] = [
        graph.counts.weights_digest,
        ids_digest,
        settings.resolution,
        graph.counts.digest,
        *(array.tolist() for array in graph.aliases),
    ]
    if graph.weights_as_of is not None:
        parts += [settings.half_life, settings.as_of]
    return hashlib.sha256(repr(tuple(parts)).encode()).hexdigest()[:_FINGERPRINT_HEX_DIGITS]


def _format_topic_paths(tree: TopicTree) -> pa.Array:
    """Return, for each topic of `tree`, its ancestors' ids and its own, joined by newlines.

    An id alone is no unique key, because an interrupted run may have stored it for two topics.
    """
    parents = pa.array(tree.parents, mask=tree.parents < 0)
    separator = pa.scalar("\n", TEXT)
    paths = tree.ids
    for _ in range(1, len(tree.paths)):
        child_paths = pc.binary_join_element_wise(paths.take(parents), tree.ids, separator)
        paths = pc.coalesce(child_paths, tree.ids)
    return paths
