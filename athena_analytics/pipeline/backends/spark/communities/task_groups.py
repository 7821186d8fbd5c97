"""Run the local search on task groups: sets of whole communities that each fit one task.

A move between two communities of one task group does not change the score of any other community.
Task groups can therefore be searched in parallel, each to convergence, and their gains add up.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from athena_analytics.algorithms.communities import Communities, Level, search_level
from athena_analytics.analysis.stable_ids import find_first_members
from athena_analytics.graph.arrays import Array, copy_arrays, factorize_values, get_arrays
from athena_analytics.graph.types import Undirected
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleOutput,
    TaskInput,
    TaskOutput,
)
from athena_analytics.pipeline.backends.spark.communities.level import StagedLevel
from athena_analytics.pipeline.backends.spark.entries import (
    FIBONACCI_MULTIPLIER,
    Entries,
    build_subgraph_view,
)
from athena_analytics.pipeline.backends.spark.group_totals import SEARCH_ACTIVITY
from athena_analytics.pipeline.backends.spark.matrix import MatrixBlock, StagedMatrix
from athena_analytics.pipeline.backends.spark.tables import VertexTable
from athena_analytics.runtime.progress import ignore_progress

_MIN_BUCKETS = 1024
_BUCKETS_PER_TASK = 16
_REFINEMENT_RESOLUTION_FACTOR = 8


@dataclass(frozen=True)
class HashPartitioner:
    """Maps a community to a bucket by a hash of its leader, and the bucket to a task group.

    Attributes:
        salt: Varies the hash function.
        bucket_task_groups: The task group of each bucket, or -1 if the bucket exceeds one task.
    """

    salt: int
    bucket_task_groups: Array

    @property
    def task_group_count(self) -> int:
        """The number of task groups, which is at least 1."""
        return int(self.bucket_task_groups.max(initial=0)) + 1

    @property
    def has_oversized_buckets(self) -> bool:
        """Whether some communities are in no task group."""
        return bool(self.bucket_task_groups.min() < 0)

    def find_buckets(self, leaders: Array) -> Array:
        """Return the bucket of each of `leaders`."""
        hashes = (leaders.astype(np.uint64) + np.uint64(self.salt << 32)) * FIBONACCI_MULTIPLIER
        hashes = (hashes ^ (hashes >> np.uint64(32))) * FIBONACCI_MULTIPLIER
        return np.asarray(hashes >> np.uint64(32), np.int64) % len(self.bucket_task_groups)

    def find_task_groups(self, leaders: Array) -> Array:
        """Return the task group of each of `leaders`, or -1 if its bucket is oversized."""
        return np.asarray(self.bucket_task_groups[self.find_buckets(leaders)])


_SINGLE_TASK_GROUP = HashPartitioner(0, np.zeros(1, np.int64))


class RoutingPlan(NamedTuple):
    """The assignment of a matrix's pairs to task groups.

    Attributes:
        task_group_count: The number of task groups.
        route_entries: Returns the task group of each entry of a block, or -1 to omit the entry.
        get_default_leaders: Returns the leaders that vertices get if they have no routed pair. By
            default such a vertex is its own leader.
    """

    task_group_count: int
    route_entries: Callable[[MatrixBlock], Array]
    get_default_leaders: Callable[[Array], Array] = np.copy


class SearchOptions(NamedTuple):
    """The parameters of the local search in each task group.

    Attributes:
        is_eager: Whether a subgroup may move for any positive gain.
        max_rounds: The limit on the rounds of the local search.
        is_refinement: Whether to search each community for subgroups, from singletons and at a
            higher resolution.
    """

    is_eager: bool
    max_rounds: int
    is_refinement: bool = False


def route_to_single_task(block: MatrixBlock) -> Array:
    """Return task group 0 for every entry of `block`."""
    return np.zeros(len(block.row), np.int32)


def build_partitioner(
    cluster: Cluster, level: StagedLevel, leaders: VertexTable, salt: int
) -> HashPartitioner:
    """Pack the communities of `leaders` into task groups that each fit one task.

    A different `salt` puts different communities into the same task group.
    """
    matrix = level.matrix
    capacity = cluster.max_task_entries
    bucket_count = max(_MIN_BUCKETS, _BUCKETS_PER_TASK * matrix.entry_count // capacity)
    hasher = HashPartitioner(salt, np.zeros(bucket_count, np.int64))

    def count_bucket_entries(shard: int, _: TaskInput) -> Array:
        block = matrix.read_block(shard)
        vertex_buckets = hasher.find_buckets(leaders.look_up_values("leader", block.vertices))
        neighbour_buckets = hasher.find_buckets(leaders.look_up_values("leader", block.neighbours))
        buckets = vertex_buckets[block.row]
        is_internal = buckets == neighbour_buckets[block.column]
        entry_counts = np.bincount(buckets, minlength=bucket_count)
        internal_counts = np.bincount(buckets[is_internal], minlength=bucket_count)
        return np.stack([entry_counts, internal_counts])

    block_counts = cluster.run_job(SEARCH_ACTIVITY, (matrix.shard_count, count_bucket_entries))
    entry_counts, internal_counts = sum(block_counts, np.zeros((2, 1), int))
    bucket_task_groups = np.full(bucket_count, -1)
    task_group = 0
    load = 0
    for bucket in np.flatnonzero(internal_counts <= capacity):
        if load and load + entry_counts[bucket] > capacity:
            task_group += 1
            load = 0
        bucket_task_groups[bucket] = task_group
        load += entry_counts[bucket]
    return HashPartitioner(salt, bucket_task_groups)


def search_task_groups(
    cluster: Cluster,
    level: StagedLevel,
    leaders: VertexTable | None,
    options: SearchOptions,
    partitioner: HashPartitioner = _SINGLE_TASK_GROUP,
    fallback_leaders: VertexTable | None = None,
) -> VertexTable:
    """Run the local search on each task group of `level`.

    Args:
        cluster: Runs the job.
        level: The graph to search.
        leaders: The initial communities, or None to search the whole level from singletons.
        options: The parameters of the local search.
        partitioner: Assigns the communities of `leaders` to task groups.
        fallback_leaders: The result for the vertices whose community is in no task group.

    Returns:
        Connected communities, each led by its lowest vertex.
    """
    row_totals = level.matrix.row_totals

    def route_entries(block: MatrixBlock) -> Array:
        if leaders is None:
            return route_to_single_task(block)
        vertex_leaders = leaders.look_up_values("leader", block.vertices)
        neighbour_leaders = leaders.look_up_values("leader", block.neighbours)
        task_groups = partitioner.find_task_groups(vertex_leaders)[block.row]
        if options.is_refinement:
            is_internal = vertex_leaders[block.row] == neighbour_leaders[block.column]
        else:
            neighbour_task_groups = partitioner.find_task_groups(neighbour_leaders)
            is_internal = task_groups == neighbour_task_groups[block.column]
        return np.where(is_internal, task_groups, -1)

    def get_default_leaders(vertices: Array) -> Array:
        if leaders is None or fallback_leaders is None:
            return vertices
        is_oversized = partitioner.find_task_groups(leaders.look_up_values("leader", vertices)) < 0
        return np.where(is_oversized, fallback_leaders.look_up_values("leader", vertices), vertices)

    def search_subgraph(vertices: Array, view: Undirected) -> Communities:
        strengths, loops = copy_arrays(row_totals.look_up_rows(vertices), "strength", "loop")
        resolution_factor = _REFINEMENT_RESOLUTION_FACTOR if options.is_refinement else 1
        penalties = level.compute_penalties(vertices) * resolution_factor
        initial_membership = None
        if leaders and not options.is_refinement:
            _, leader_indexes = factorize_values(leaders.look_up_values("leader", vertices))
            initial_membership = np.array(leader_indexes)
        return search_level(
            Level(*view, strengths, loops / 2, penalties),
            np.array(level.vertices.look_up_values("hash", vertices)),
            initial_membership,
            eager=options.is_eager,
            max_rounds=options.max_rounds,
            progress=ignore_progress,
        )

    plan = RoutingPlan(partitioner.task_group_count, route_entries, get_default_leaders)
    new_leaders, _converged = run_local_searches(cluster, level.matrix, plan, search_subgraph)
    return new_leaders


def run_local_searches(
    cluster: Cluster,
    matrix: StagedMatrix,
    plan: RoutingPlan,
    search_subgraph: Callable[[Array, Undirected], Communities],
) -> tuple[VertexTable, bool]:
    """Route the pairs of `matrix` by `plan`, and call `search_subgraph` in each task group.

    `search_subgraph` receives the task group's ascending vertices, and their subgraph.

    Returns:
        The leader of each vertex, and whether every search converged.
    """
    leaders = cluster.create_vertex_table("leaders", like=matrix.row_totals)

    def route_pairs(shard: int, _: TaskInput) -> TaskOutput:
        block = matrix.read_block(shard).select_upper_triangle()
        task_groups = plan.route_entries(block)
        is_routed = task_groups >= 0
        pairs = block.filter_entries(is_routed).to_entries()
        return {"pairs": ShuffleOutput(task_groups[is_routed], pairs.to_columns())}

    def search_task_group(_task_group: int, inputs: TaskInput) -> TaskOutput:
        pairs = Entries.from_table(inputs["pairs"])
        vertices = np.sort(factorize_values(np.append(pairs.row, pairs.column))[0])
        view = build_subgraph_view(vertices, pairs)
        membership, converged, _rounds = search_subgraph(vertices, view)
        community_leaders = vertices[find_first_members(membership[None])]
        rows = {"vertex": vertices, "leader": community_leaders[membership]}
        return {
            "leaders": ShuffleOutput(leaders.find_shards(vertices), rows),
            "status": ShuffleOutput(0, {"converged": [converged]}),
        }

    def write_leaders(shard: int, inputs: TaskInput) -> bool:
        vertices, vertex_leaders = get_arrays(inputs["leaders"], "vertex", "leader")
        shard_leaders = np.array(plan.get_default_leaders(leaders.list_vertices(shard)))
        shard_leaders[leaders.to_row_indexes(shard, vertices)] = vertex_leaders
        leaders.write_shard(shard, {"leader": shard_leaders})
        return all(inputs["status"]["converged"].to_pylist())

    converged_by_shard = cluster.run_job(
        SEARCH_ACTIVITY,
        (matrix.shard_count, route_pairs),
        (plan.task_group_count, search_task_group),
        (matrix.shard_count, write_leaders),
    )
    return leaders, all(converged_by_shard)
