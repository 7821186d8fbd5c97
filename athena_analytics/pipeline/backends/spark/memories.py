"""Stage the affinities of the graph's memories, as `algorithms/communities/memories.py` defines.

Executors select the small, sparse components. The driver then processes them one task group at a
time, so that only it needs the embedding model.
"""

from dataclasses import dataclass

import numpy as np

from athena_analytics.algorithms.communities.conversations import Edges
from athena_analytics.analysis.vertex_metrics import to_hub_degrees
from athena_analytics.graph.arrays import Array
from athena_analytics.graph.memory_shape import has_memory_density
from athena_analytics.pipeline.backends.backend import RunContext
from athena_analytics.pipeline.backends.memory_affinities import build_memory_affinities
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleOutput,
    TaskInput,
    TaskOutput,
)
from athena_analytics.pipeline.backends.spark.entries import Entries, build_subgraph_view
from athena_analytics.pipeline.backends.spark.graph import StagedGraph
from athena_analytics.pipeline.backends.spark.group_totals import GroupTotals, compute_group_totals
from athena_analytics.pipeline.backends.spark.matrix import StagedMatrix, build_matrix
from athena_analytics.pipeline.backends.spark.tables import StagedTable, VertexTable

_ACTIVITY = "comparing names"


@dataclass(frozen=True)
class HubDegrees:
    """Each vertex's degree in `row_totals`, except that the sorted `hubs` have `values`."""

    row_totals: VertexTable
    hubs: Array
    values: Array

    def look_up_degrees(self, vertices: Array) -> Array:
        """Return the result of `to_hub_degrees` for `vertices`."""
        degrees = np.array(self.row_totals.look_up_values("degree", vertices))
        is_hub = np.isin(vertices, self.hubs)
        degrees[is_hub] = self.values[np.searchsorted(self.hubs, vertices[is_hub])]
        return degrees


def stage_memories(
    cluster: Cluster,
    context: RunContext,
    graph: StagedGraph,
    adjacency: StagedMatrix,
    cooccurrences: StagedMatrix,
    component_leaders: VertexTable,
) -> tuple[StagedMatrix | None, HubDegrees]:
    """Return the affinity matrix of the memories, or None if there is none, and the hub degrees.

    `adjacency` and `cooccurrences` are the matrices of `graph`, and `component_leaders` has its
    connected components.
    """
    hubs = [np.empty(0, np.int32)]
    hub_degrees = [np.empty(0, np.int32)]
    components = compute_group_totals(cluster, adjacency, component_leaders)
    is_candidate = has_memory_density(
        components.read_column("size"), components.read_column("entry_count")
    )
    task_groups = np.unique(components.read_column("task_group")[is_candidate])
    if not (context.model.is_enabled and len(task_groups)):
        return None, HubDegrees(adjacency.row_totals, *hubs, *hub_degrees)

    pair_table = _stage_candidate_pairs(cluster, adjacency, components, task_groups)
    cooccurrence_table = _stage_candidate_pairs(cluster, cooccurrences, components, task_groups)
    affinity_table = cluster.create_table("memories", len(task_groups))
    shards = []
    for shard in range(len(task_groups)):
        pairs = Entries.from_table(pair_table.read_shard(shard))
        vertices = np.union1d(pairs.row, pairs.column)
        view = build_subgraph_view(vertices, pairs)
        source, target, weight = Entries.from_table(cooccurrence_table.read_shard(shard))
        endpoints = np.searchsorted(vertices, [source, target]).astype(np.int32)
        memories = build_memory_affinities(
            context,
            view,
            Edges(endpoints[0], endpoints[1], weight.astype(np.float64)),
            graph.vertices.look_up_rows(vertices, "_id", "name", "statements"),
        )
        if memories is None:
            continue
        source, target, weight = memories.edges
        entries = Entries(vertices[source], vertices[target], weight.astype(np.float32))
        affinity_table.write_shard(shard, entries.to_columns())
        shards.append(shard)
        degrees = np.diff(view.indptr).astype(np.int32)[memories.vertices]
        raised_degrees = to_hub_degrees(degrees, memories.hub_ratios)
        hubs.append(vertices[memories.vertices][raised_degrees > degrees])
        hub_degrees.append(raised_degrees[raised_degrees > degrees])

    def read_affinities(task: int) -> Entries:
        return Entries.from_table(affinity_table.read_shard(shards[task])).append_transpose()

    matrix = None
    if shards:
        matrix = build_matrix(
            cluster, _ACTIVITY, adjacency.vertex_count, len(shards), read_affinities
        )
    all_hubs, order = np.unique(np.concatenate(hubs), return_index=True)
    return matrix, HubDegrees(adjacency.row_totals, all_hubs, np.concatenate(hub_degrees)[order])


def _stage_candidate_pairs(
    cluster: Cluster, matrix: StagedMatrix, components: GroupTotals, task_groups: Array
) -> StagedTable:
    """Stage the pairs of `matrix` inside the sparse `components`, with a shard per task group."""
    table = cluster.create_table("candidate-pairs", len(task_groups))

    def route_pairs(shard: int, _: TaskInput) -> TaskOutput:
        block = matrix.read_block(shard).select_upper_triangle()
        sizes, entry_counts, row_groups = (
            components.look_up_by_vertex(name, block.vertices)
            for name in ("size", "entry_count", "task_group")
        )
        block = block.filter_entries(has_memory_density(sizes, entry_counts)[block.row])
        block = block.filter_entries(block.mark_internal_entries(components.leaders))
        receivers = np.searchsorted(task_groups, row_groups[block.row])
        return {"pairs": ShuffleOutput(receivers, block.to_entries().to_columns())}

    def write_pairs(shard: int, inputs: TaskInput) -> None:
        table.write_shard(shard, inputs["pairs"])

    cluster.run_job(_ACTIVITY, (matrix.shard_count, route_pairs), (len(task_groups), write_pairs))
    return table
