"""Aggregate groups of vertices, such as communities or components, and pack them into tasks.

A task group is a set of whole groups that one task processes together.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.communities.modularity import compute_modularity_terms
from athena_analytics.graph.arrays import Array, aggregate_by, factorize_values, get_arrays
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleOutput,
    TaskInput,
    TaskOutput,
)
from athena_analytics.pipeline.backends.spark.matrix import StagedMatrix
from athena_analytics.pipeline.backends.spark.tables import StagedTable, VertexTable

SEARCH_ACTIVITY = "finding communities"
_AGGREGATES = dict.fromkeys(("size", "entry_count", "internal_weight", "volume"), "sum")
_BLOCKS_PER_REDUCER = 16


@dataclass(frozen=True)
class GroupTotals:
    """The totals of each group of vertices that have the same leader.

    Attributes:
        leaders: The `leader` of each vertex.
        table: One shard with a row per group, sorted by `leader`. A row has the group's vertex
            count `size`, the `entry_count` and `internal_weight` of the entries inside it, its
            `volume`, and the index of its `task_group`.
        task_group_count: The number of task groups. Each fits one task, unless it consists of a
            single group that does not.
    """

    leaders: VertexTable
    table: StagedTable
    task_group_count: int

    def read_column(self, name: str) -> Array:
        """Return column `name` of `table`, with one value per group."""
        return self.table.read_column(0, name)

    def look_up_by_leader(self, name: str, leaders: Array) -> Array:
        """Return column `name` of `table` for the group of each of `leaders`."""
        all_leaders, values = self.table.read_columns(0, "leader", name)
        unique_leaders, leader_indexes = factorize_values(leaders)
        return np.asarray(values[np.searchsorted(all_leaders, unique_leaders)][leader_indexes])

    def look_up_by_vertex(self, name: str, vertices: Array) -> Array:
        """Return column `name` of `table` for the group that contains each of `vertices`."""
        return self.look_up_by_leader(name, self.leaders.look_up_values("leader", vertices))

    def compute_modularity(self) -> float | None:
        """Return the modularity of the groups as communities, or None if the total weight is 0."""
        internal_weights, volumes = self.table.read_columns(0, "internal_weight", "volume")
        if not volumes.any():
            return None
        return float(compute_modularity_terms(internal_weights, volumes, volumes.sum()).sum())


def compute_group_totals(
    cluster: Cluster, matrix: StagedMatrix, leaders: VertexTable
) -> GroupTotals:
    """Aggregate `matrix` over the groups that `leaders` defines.

    The diagonal is ignored, so `matrix` must not be a contracted one.
    """
    reducer_count = matrix.shard_count // _BLOCKS_PER_REDUCER + 1

    def aggregate_block(shard: int, _: TaskInput) -> TaskOutput:
        block = matrix.read_block(shard)
        internal = block.filter_entries(block.mark_internal_entries(leaders))
        row_count = len(block.vertices)
        internal_weights = np.bincount(internal.row, internal.weight, row_count)
        vertex_totals = {
            "leader": leaders.look_up_values("leader", block.vertices),
            "size": (np.arange(row_count) < block.own_count).astype(np.int64),
            "entry_count": np.bincount(internal.row, minlength=row_count),
            "internal_weight": internal_weights.astype(np.float64),
            "volume": np.bincount(block.row, block.weight, row_count).astype(np.float64),
        }
        partial_totals = aggregate_by(vertex_totals, "leader", **_AGGREGATES)
        reducers = np.asarray(partial_totals["leader"]) % reducer_count
        return {"totals": ShuffleOutput(reducers, partial_totals)}

    def merge_totals(_task: int, inputs: TaskInput) -> pa.Table:
        return aggregate_by(inputs["totals"], "leader", **_AGGREGATES)

    chunks = cluster.run_job(
        SEARCH_ACTIVITY, (matrix.shard_count, aggregate_block), (reducer_count, merge_totals)
    )
    totals = pa.concat_tables(chunks).sort_by("leader")
    sizes, entry_counts = get_arrays(totals, "size", "entry_count")
    loads = np.maximum(entry_counts / cluster.max_task_entries, sizes / cluster.max_task_vertices)
    task_groups = _assign_task_groups(loads)
    table = cluster.create_table("groups", 1)
    table.write_shard(0, totals.append_column("task_group", [task_groups]))
    return GroupTotals(leaders, table, int(task_groups.max(initial=0)) + 1)


def _assign_task_groups(loads: Array) -> Array:
    """Return a task group for each of `loads`, by next-fit bin packing with a capacity of 1."""
    cumulative_loads = np.cumsum(loads)
    task_groups = np.empty(len(loads), np.int32)
    start = 0
    task_group = 0
    while start < len(loads):
        max_cumulative_load = cumulative_loads[start] - loads[start] + 1
        stop = max(start + 1, int(np.searchsorted(cumulative_loads, max_cumulative_load, "right")))
        task_groups[start:stop] = task_group
        start = stop
        task_group += 1
    return task_groups
