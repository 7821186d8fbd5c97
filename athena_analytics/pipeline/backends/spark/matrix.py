"""A staged sparse matrix over the vertices, in blocks that each fit one task.

A block has the rows of a range of vertices. The row of a hub would overload one block, so it is
distributed instead: each of its entries is stored in the block of the neighbour.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from athena_analytics.graph.arrays import Array, factorize_values, get_arrays, select_elements
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleOutput,
    TaskInput,
    TaskOutput,
)
from athena_analytics.pipeline.backends.spark.entries import Entries, sum_duplicates
from athena_analytics.pipeline.backends.spark.tables import StagedTable, VertexTable

_SAMPLE_SIZE = 1024  # Entries per task, from which hubs and block bounds are estimated.
_HUB_FRACTION = 0.25  # A hub's row has more than this fraction of a block's capacity.


class MatrixBlock(NamedTuple):
    """One block of a `StagedMatrix`, with its entries sorted by row and neighbour.

    Entry e links `vertices[row[e]]` to `neighbours[column[e]]`, and has the weight `weight[e]`.

    Attributes:
        vertices: The block's own range of vertices, followed by all hubs.
        own_count: The length of that range. Higher values of `row` belong to hubs.
        neighbours: The distinct neighbours of all entries.
    """

    vertices: Array
    own_count: int
    neighbours: Array
    row: Array
    column: Array
    weight: Array

    def filter_entries(self, mask: Array) -> MatrixBlock:
        """Return the block with only the entries at which `mask` is true."""
        row, column, weight = select_elements(mask, self.row, self.column, self.weight)
        return self._replace(row=row, column=column, weight=weight)

    def select_upper_triangle(self) -> MatrixBlock:
        """Return the entries above the diagonal. Over all blocks, those are each pair once."""
        return self.filter_entries(self.vertices.take(self.row) < self.neighbours.take(self.column))

    def select_hub_rows(self) -> MatrixBlock:
        """Return the entries that belong to the rows of hubs."""
        return self.filter_entries(self.row >= self.own_count)

    def to_entries(self) -> Entries:
        """Return the entries with vertex positions as their coordinates."""
        return Entries(self.vertices.take(self.row), self.neighbours.take(self.column), self.weight)

    def look_up_endpoints(self, table: VertexTable, name: str) -> tuple[Array, Array]:
        """Return column `name` of `table` for each entry's vertex, and for its neighbour."""
        vertex_values = table.look_up_values(name, self.vertices).take(self.row)
        return vertex_values, self.look_up_neighbours(table, name)

    def look_up_neighbours(self, table: VertexTable, name: str) -> Array:
        """Return column `name` of `table` for each entry's neighbour."""
        if len(self.column) < len(self.neighbours):
            return table.look_up_values(name, self.neighbours.take(self.column))
        return table.look_up_values(name, self.neighbours).take(self.column)

    def mark_internal_entries(self, leaders: VertexTable) -> Array:
        """Return a mask of the entries whose endpoints have the same `leader` in `leaders`."""
        return np.asarray(np.equal(*self.look_up_endpoints(leaders, "leader")))


@dataclass(frozen=True)
class StagedMatrix:
    """A square sparse matrix in the staging directory. Its blocks exclude the diagonal.

    Attributes:
        row_totals: For each row, its sum `strength`, its diagonal element `loop`, and its `degree`,
            which is the number of off-diagonal entries. Its shards define the blocks.
        hubs: The vertices whose rows are distributed, in ascending order.
        entry_table: The `row`, `column` and `weight` of each `MatrixBlock`.
        neighbour_table: The `neighbours` of each `MatrixBlock`, in the column `vertex`.
        entry_count: The number of off-diagonal entries.
        total_weight: The sum of all entries, including the diagonal.
    """

    row_totals: VertexTable
    hubs: Array
    entry_table: StagedTable
    neighbour_table: StagedTable
    entry_count: int
    total_weight: float

    @property
    def shard_count(self) -> int:
        """The number of blocks."""
        return self.row_totals.shard_count

    @property
    def vertex_count(self) -> int:
        """The number of rows."""
        return self.row_totals.vertex_count

    def read_block(self, shard: int) -> MatrixBlock:
        """Return the block with index `shard`."""
        own_vertices = self.row_totals.list_vertices(shard)
        return MatrixBlock(
            np.append(own_vertices, self.hubs),
            len(own_vertices),
            self.neighbour_table.read_column(shard, "vertex"),
            *self.entry_table.read_columns(shard, "row", "column", "weight"),
        )

    def delete_files(self) -> None:
        """Delete the matrix from the staging directory."""
        for table in (self.row_totals, self.entry_table, self.neighbour_table):
            table.delete_files()


def build_matrix(
    cluster: Cluster,
    activity: str,
    vertex_count: int,
    task_count: int,
    produce_entries: Callable[[int], Entries],
    dtype: DTypeLike = np.float32,
    transform_weights: Callable[[Entries], Array] = lambda entries: entries.weight,
) -> StagedMatrix:
    """Stage the matrix that is the sum of `produce_entries(task)` over `range(task_count)`.

    Args:
        cluster: Runs the jobs.
        activity: Names the jobs in progress reports.
        vertex_count: The number of rows and of columns.
        task_count: The number of tasks that produce entries.
        produce_entries: Returns the entries of one task. It is called twice for each.
        dtype: The type of the stored weights.
        transform_weights: Returns new weights for the summed off-diagonal entries.
    """

    def sample_rows(task: int, _: TaskInput) -> tuple[int, Array]:
        rows = produce_entries(task).row
        sample_size = _SAMPLE_SIZE if len(rows) else 0
        return len(rows), np.random.default_rng(task).choice(rows, sample_size)

    samples = cluster.run_job(activity, (task_count, sample_rows))
    bounds, hubs = _plan_blocks(samples, vertex_count, cluster.max_task_entries)
    shard_count = len(bounds) - 1
    row_totals = VertexTable(cluster.create_directory("row-totals"), shard_count, bounds)
    entry_table = cluster.create_table("entries", shard_count)
    neighbour_table = cluster.create_table("neighbours", shard_count)

    def route_entries(task: int, _: TaskInput) -> TaskOutput:
        entries = produce_entries(task)
        routing_keys = np.where(np.isin(entries.row, hubs), entries.column, entries.row)
        shards = row_totals.find_shards(routing_keys)
        return {"entries": ShuffleOutput(shards, entries.to_columns())}

    def write_block(shard: int, inputs: TaskInput) -> TaskOutput:
        own_vertices = row_totals.list_vertices(shard)
        vertices = np.append(own_vertices, hubs)
        row_count = len(vertices)
        rows, columns, weights = Entries.from_table(inputs["entries"])
        is_hub_entry = np.isin(rows, hubs)
        is_diagonal = rows == columns
        local_rows = row_totals.to_row_indexes(shard, rows)
        local_rows[is_hub_entry] = len(own_vertices) + np.searchsorted(hubs, rows[is_hub_entry])
        loops = np.bincount(local_rows[is_diagonal], weights[is_diagonal], row_count)
        loops = loops.astype(np.float64)

        merged = Entries(local_rows, columns, weights).select_entries(~is_diagonal)
        merged = sum_duplicates(merged, row_count, vertex_count)
        weights = merged.weight.astype(dtype)
        weights = transform_weights(Entries(vertices[merged.row], merged.column, weights))
        weights = weights.astype(dtype)
        neighbours, local_columns = factorize_values(merged.column)
        neighbour_table.write_shard(shard, {"vertex": neighbours})
        entry_table.write_shard(shard, Entries(merged.row, local_columns, weights).to_columns())
        partial_totals = {
            "vertex": vertices,
            "loop": loops,
            "strength": loops + np.bincount(merged.row, weights, row_count),
            "degree": np.bincount(merged.row, minlength=row_count).astype(np.int32),
        }
        return {"totals": ShuffleOutput(row_totals.find_shards(vertices), partial_totals)}

    def write_row_totals(shard: int, inputs: TaskInput) -> tuple[int, float]:
        totals = {
            name: row_totals.sum_by_vertex(shard, *get_arrays(inputs["totals"], "vertex", name))
            for name in ("strength", "loop", "degree")
        }
        row_totals.write_shard(shard, totals)
        return len(entry_table.read_shard(shard)), float(totals["strength"].sum())

    results = cluster.run_job(
        activity,
        (task_count, route_entries),
        (shard_count, write_block),
        (shard_count, write_row_totals),
    )
    entry_counts, block_weights = zip(*results, strict=True)
    return StagedMatrix(
        row_totals, hubs, entry_table, neighbour_table, sum(entry_counts), sum(block_weights)
    )


def _plan_blocks(
    samples: list[tuple[int, Array]], vertex_count: int, capacity: int
) -> tuple[Array, Array]:
    """Return the block bounds and the hubs. Each block gets about `capacity` entries plus vertices.

    `samples` has, for each task, its entry count and the rows of a sample of its entries.
    """
    sampled_rows = np.concatenate([rows for _, rows in samples])
    sample_weights = np.concatenate(
        [np.full(len(rows), entry_count / _SAMPLE_SIZE) for entry_count, rows in samples]
    )
    rows, row_indexes = np.unique(sampled_rows, return_inverse=True)
    row_lengths = np.bincount(row_indexes, sample_weights)
    shard_count = int((row_lengths.sum() + vertex_count) // capacity) + 1
    is_hub = (row_lengths > _HUB_FRACTION * capacity) & (shard_count > 1)

    # The entries of hubs are assumed to be distributed evenly over the vertices.
    load_per_vertex = 1 + row_lengths[is_hub].sum() / max(vertex_count, 1)
    breakpoints = np.concatenate(([0], rows[~is_hub] + 1, [vertex_count]))
    cumulative_entries = np.cumsum(np.concatenate(([0], row_lengths[~is_hub], [0])))
    cumulative_load = load_per_vertex * breakpoints + cumulative_entries
    target_loads = np.arange(1, shard_count) * cumulative_load[-1] / shard_count
    inner_bounds = np.interp(target_loads, cumulative_load, breakpoints)
    bounds = np.concatenate(([0], inner_bounds, [vertex_count])).astype(np.int64)
    return bounds, rows[is_hub]
