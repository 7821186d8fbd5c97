"""Split the communities into subtopics, one task group per task, and assign ids to all topics.

The key of a topic is `level << 32 | first_member`, so the key of a community is its leader.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.communities.subtopics import KEEP_SUBDIVIDED_THRESHOLD
from athena_analytics.analysis.schemas import TEXT
from athena_analytics.analysis.stable_ids import (
    TopicCounts,
    find_first_members,
    hide_superseded_members,
    match_topic_ids,
)
from athena_analytics.analysis.topic_tree import (
    Overlaps,
    TopicTree,
    build_topic_paths,
    compute_topic_levels,
    compute_topic_sizes,
    count_overlaps,
)
from athena_analytics.analysis.vertex_metrics import exclude_hubs
from athena_analytics.graph.arrays import Array, factorize_values, get_arrays
from athena_analytics.pipeline.backends.backend import RunContext
from athena_analytics.pipeline.backends.in_process import can_warm_start
from athena_analytics.pipeline.backends.spark.affinity import StagedAffinities
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleOutput,
    TaskInput,
    TaskOutput,
)
from athena_analytics.pipeline.backends.spark.entries import Entries, build_subgraph_view
from athena_analytics.pipeline.backends.spark.graph import StagedGraph
from athena_analytics.pipeline.backends.spark.group_totals import GroupTotals
from athena_analytics.pipeline.backends.spark.previous_topics import PreviousTopics
from athena_analytics.pipeline.backends.spark.tables import StagedTable, VertexTable
from athena_analytics.runtime.progress import ignore_progress

# A community is split in a single task. Its pair count is limited to this multiple of the edges per
# task, or to `_MIN_PAIR_LIMIT` if that is higher.
_PAIR_LIMIT_FACTOR = 4
_MIN_PAIR_LIMIT = 1_000_000
_KEY_MEMBER_BITS = 32
KEY_MEMBER_MASK = (1 << _KEY_MEMBER_BITS) - 1


@dataclass(frozen=True)
class StagedTree:
    """The topic tree of the current run.

    Attributes:
        path_table: The first member of each vertex's topic at each level, or -1, as `level0`,
            `level1` and so on.
        id_table: One shard, with the `key` and the `id` of each topic, sorted by key.
        member_table: One shard per task group, with each `vertex` in it, in ascending order.
        depth: The number of levels.
        next_id: The lowest topic id that is still unused.
    """

    path_table: VertexTable
    id_table: StagedTable
    member_table: StagedTable
    depth: int
    next_id: int

    def extract_tree(self, vertices: Array) -> tuple[TopicTree, Array]:
        """Return the topic tree restricted to `vertices`, and the key of each topic in it."""
        paths = np.full((self.depth, len(vertices)), -1, np.int32)
        keys = np.empty(0, np.int64)
        for level in range(self.depth):
            leaders = self.path_table.look_up_values(f"level{level}", vertices)
            has_topic = leaders >= 0
            unique_leaders, leader_indexes = factorize_values(leaders[has_topic])
            paths[level, has_topic] = len(keys) + leader_indexes
            keys = np.append(keys, _make_topic_keys(level, unique_leaders))
        return TopicTree(paths, self.look_up_ids(keys)), keys

    def look_up_ids(self, keys: Array) -> pa.Array:
        """Return the id of the topic with each of `keys`, as a string."""
        all_keys, ids = self.id_table.read_columns(0, "key", "id")
        return pa.array(ids[np.searchsorted(all_keys, keys)]).cast(TEXT)


def build_staged_tree(
    cluster: Cluster,
    context: RunContext,
    graph: StagedGraph,
    affinities: StagedAffinities,
    communities: GroupTotals,
    previous_topics: PreviousTopics,
) -> StagedTree:
    """Find the subtopics of `communities` in `affinities`, and assign stable ids.

    Each task group runs the local tree construction. One task then matches all topics with
    `previous_topics`, from their sizes and overlaps.
    """
    settings = context.settings
    matrix = affinities.matrix
    hub_degrees = affinities.hub_degrees
    next_id = context.previous_run.next_id
    is_warm_start = previous_topics.has_topics and can_warm_start(context)
    path_table = cluster.create_vertex_table("paths", like=graph.vertices)
    id_table = cluster.create_table("ids", 1)
    member_table = cluster.create_table("members", communities.task_group_count)
    max_entries = 0
    if settings.levels > 1:
        max_entries = 2 * max(_PAIR_LIMIT_FACTOR * cluster.max_task_edges, _MIN_PAIR_LIMIT)
        _warn_of_oversized_communities(context, communities, max_entries)

    def route_communities(shard: int, _: TaskInput) -> TaskOutput:
        block = matrix.read_block(shard)
        leaders = communities.leaders.look_up_values("leader", block.vertices)
        task_groups = communities.look_up_by_leader("task_group", leaders)
        sizes = communities.look_up_by_leader("size", leaders)
        entry_counts = communities.look_up_by_leader("entry_count", leaders)
        is_splittable = (sizes > KEEP_SUBDIVIDED_THRESHOLD[0]) & (entry_counts <= max_entries)
        pairs = block.filter_entries(is_splittable[block.row]).select_upper_triangle()
        pairs = pairs.filter_entries(pairs.mark_internal_entries(communities.leaders))
        own_rows = slice(block.own_count)
        members = {"vertex": block.vertices[own_rows], "leader": leaders[own_rows]}
        return {
            "pairs": ShuffleOutput(task_groups[pairs.row], pairs.to_entries().to_columns()),
            "members": ShuffleOutput(task_groups[own_rows], members),
        }

    def split_communities(task_group: int, inputs: TaskInput) -> TaskOutput:
        vertices, leaders = get_arrays(inputs["members"], "vertex", "leader")
        member_table.write_shard(task_group, {"vertex": vertices})
        # Only representatives are searched. An alias gets the path of its representative.
        representatives, representative_indexes = np.unique(
            graph.resolve_aliases(vertices), return_inverse=True
        )
        _, membership = factorize_values(leaders[np.searchsorted(vertices, representatives)])
        paths = build_topic_paths(
            build_subgraph_view(representatives, Entries.from_table(inputs["pairs"])),
            np.array(graph.vertices.look_up_values("hash", representatives)),
            np.array(membership),
            previous_topics.look_up_paths(representatives) if is_warm_start else None,
            previous_topics.read_topic_counts().sizes,
            levels=settings.levels,
            max_rounds=settings.max_rounds,
            progress=ignore_progress,
        ).take(representative_indexes, axis=1)

        topic_leaders = vertices[find_first_members(paths)]
        keys = _make_topic_keys(compute_topic_levels(paths), topic_leaders)
        leader_paths = np.full((settings.levels, len(vertices)), -1, np.int32)
        leader_paths[: len(paths)] = np.append(topic_leaders, -1)[paths]
        level_columns = {f"level{level}": values for level, values in enumerate(leader_paths)}
        path_rows = {"vertex": vertices} | level_columns
        degrees = exclude_hubs(
            hub_degrees.row_totals.look_up_values("degree", vertices),
            hub_degrees.look_up_degrees(vertices),
        )
        previous_paths = hide_superseded_members(
            paths[0], previous_topics.look_up_paths(vertices), degrees
        )
        new_topics, old_topics, counts = count_overlaps(paths, previous_paths)
        overlap_rows = {"key": keys[new_topics], "old_topic": old_topics, "count": counts}
        return {
            "paths": ShuffleOutput(path_table.find_shards(vertices), path_rows),
            "topics": ShuffleOutput(0, {"key": keys, "size": compute_topic_sizes(paths)}),
            "overlaps": ShuffleOutput(0, overlap_rows),
        }

    def write_paths_and_ids(shard: int, inputs: TaskInput) -> tuple[int, int] | None:
        path_table.write_shard(shard, inputs["paths"].sort_by("vertex").drop_columns("vertex"))
        if shard > 0:
            return None
        keys, sizes = get_arrays(inputs["topics"].sort_by("key"), "key", "size")
        levels = keys >> _KEY_MEMBER_BITS
        overlap_keys, old_topics, counts = get_arrays(
            inputs["overlaps"], "key", "old_topic", "count"
        )
        ids, new_next_id = match_topic_ids(
            Overlaps(np.searchsorted(keys, overlap_keys), old_topics, counts),
            TopicCounts(sizes, levels, keys & KEY_MEMBER_MASK),
            previous_topics.read_topic_counts(),
            next_id,
        )
        id_table.write_shard(0, {"key": keys, "id": ids})
        return int(levels.max(initial=0)) + 1, new_next_id

    results = cluster.run_job(
        "finding topics",
        (matrix.shard_count, route_communities),
        (member_table.shard_count, split_communities),
        (path_table.shard_count, write_paths_and_ids),
    )
    depth, new_next_id = results[0]
    return StagedTree(path_table, id_table, member_table, depth, new_next_id)


def _warn_of_oversized_communities(
    context: RunContext, communities: GroupTotals, max_entries: int
) -> None:
    """Add a warning to the run if any of `communities` has more than `max_entries` entries."""
    entry_counts = communities.read_column("entry_count")
    oversized_count = np.count_nonzero(entry_counts > max_entries)
    if oversized_count:
        max_pairs = int(entry_counts.max()) // 2
        context.run.add_warning(
            f"{oversized_count:,} communities exceed the limit of {max_entries // 2:,} pairs for "
            f"one Spark task, and have no subtopics. The largest has {max_pairs:,} pairs. To split "
            "them all, set ATHENA_ANALYTICS_SPARK_TASK_EDGES to "
            f"{max_pairs // _PAIR_LIMIT_FACTOR + 1}."
        )


def _make_topic_keys(levels: Array | int, first_vertices: Array) -> Array:
    return np.asarray(np.asarray(levels, np.int64) << _KEY_MEMBER_BITS | first_vertices)
