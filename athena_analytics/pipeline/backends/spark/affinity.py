"""Stage the affinity matrix, which `algorithms/communities/affinity.py` defines.

A time window is the set of timestamp keys that differ only in their low `TIMESTAMP_WINDOW_BITS`
bits. Every conversation lies within one window.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from athena_analytics.algorithms.communities.affinity import (
    MAX_DISCOUNT_FACTOR,
    compute_discount_factors,
)
from athena_analytics.algorithms.communities.conversation_keys import TIME_COLUMNS, ConversationKeys
from athena_analytics.algorithms.communities.conversations import (
    TIMESTAMP_WINDOW_BITS,
    Edges,
    find_conversations,
)
from athena_analytics.analysis.schemas import to_record_batch
from athena_analytics.graph.arrays import Array, copy_arrays, get_arrays
from athena_analytics.pipeline.backends.backend import RunContext
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleOutput,
    TaskInput,
    TaskOutput,
)
from athena_analytics.pipeline.backends.spark.components import find_components
from athena_analytics.pipeline.backends.spark.entries import Entries
from athena_analytics.pipeline.backends.spark.graph import StagedGraph
from athena_analytics.pipeline.backends.spark.matrix import StagedMatrix, build_matrix
from athena_analytics.pipeline.backends.spark.memories import HubDegrees, stage_memories
from athena_analytics.pipeline.backends.spark.tables import VertexTable

_ACTIVITY = "computing affinities"


class StagedAffinities(NamedTuple):
    """The affinities of a graph.

    Attributes:
        matrix: The affinities of all components, with aliases merged.
        memory_matrix: Only those of the memories, or None if there are no semantic edges.
        hub_degrees: The degrees by which hubs are discounted.
        component_leaders: The connected components of `matrix`, if they are known.
    """

    matrix: StagedMatrix
    memory_matrix: StagedMatrix | None
    hub_degrees: HubDegrees
    component_leaders: VertexTable | None


def build_affinities(
    cluster: Cluster, context: RunContext, graph: StagedGraph, adjacency: StagedMatrix
) -> StagedAffinities:
    """Stage the affinities of `graph`, whose undirected matrix is `adjacency`."""
    cooccurrences, discount_table = _find_cooccurrences(cluster, graph, adjacency)
    component_leaders = find_components(cluster, adjacency, ignore_zero_weights=True)
    memory_matrix, hub_degrees = stage_memories(
        cluster, context, graph, adjacency, cooccurrences, component_leaders
    )
    matrix = _discount_pairs(cluster, adjacency, cooccurrences, discount_table)
    cooccurrences.delete_files()
    if memory_matrix:
        matrix = _replace_memory_rows(cluster, matrix, memory_matrix)
    if not len(graph.aliases.positions):
        return StagedAffinities(matrix, memory_matrix, hub_degrees, component_leaders)
    return StagedAffinities(
        _merge_aliases(cluster, graph, matrix), memory_matrix, hub_degrees, None
    )


def _discount_pairs(
    cluster: Cluster,
    adjacency: StagedMatrix,
    cooccurrences: StagedMatrix,
    discount_table: VertexTable,
) -> StagedMatrix:
    """Stage the sum of both matrices, times the capped product of each pair's discount factors."""
    input_blocks = [
        (matrix, shard)
        for matrix in (adjacency, cooccurrences)
        for shard in range(matrix.shard_count)
    ]

    def read_input_block(task: int) -> Entries:
        matrix, shard = input_blocks[task]
        return matrix.read_block(shard).to_entries()

    def discount_weights(pairs: Entries) -> Array:
        factors = discount_table.look_up_values("factor", pairs.row)
        factors = factors * discount_table.look_up_values("factor", pairs.column)
        # A positive weight must not underflow to 0.
        min_weights = np.finfo(np.float32).smallest_subnormal * (pairs.weight > 0)
        return np.asarray(
            np.maximum(pairs.weight * np.minimum(factors, MAX_DISCOUNT_FACTOR), min_weights)
        )

    return build_matrix(
        cluster,
        _ACTIVITY,
        adjacency.vertex_count,
        len(input_blocks),
        read_input_block,
        transform_weights=discount_weights,
    )


def _replace_memory_rows(
    cluster: Cluster, matrix: StagedMatrix, memory_matrix: StagedMatrix
) -> StagedMatrix:
    """Stage `matrix` with each row that has entries in `memory_matrix` replaced by that row."""

    def read_entries(task: int) -> Entries:
        if task >= matrix.shard_count:
            return memory_matrix.read_block(task - matrix.shard_count).to_entries()
        entries = matrix.read_block(task).to_entries()
        return entries.select_entries(
            memory_matrix.row_totals.look_up_values("degree", entries.row) == 0
        )

    task_count = matrix.shard_count + memory_matrix.shard_count
    return build_matrix(cluster, _ACTIVITY, matrix.vertex_count, task_count, read_entries)


def _merge_aliases(cluster: Cluster, graph: StagedGraph, matrix: StagedMatrix) -> StagedMatrix:
    """Stage `matrix` with the pairs of each alias moved to its representative."""

    def merge_block_aliases(shard: int) -> Entries:
        rows, columns, weights = matrix.read_block(shard).to_entries()
        pairs = Entries(graph.resolve_aliases(rows), graph.resolve_aliases(columns), weights)
        return pairs.select_entries(pairs.row != pairs.column)

    return build_matrix(
        cluster, _ACTIVITY, matrix.vertex_count, matrix.shard_count, merge_block_aliases
    )


def _find_cooccurrences(
    cluster: Cluster, graph: StagedGraph, adjacency: StagedMatrix
) -> tuple[StagedMatrix, VertexTable]:
    """Return the matrix of co-occurrence edges, and the discount `factor` of each vertex.

    All edges of one time window are shuffled to the same task.
    """
    task_count = graph.edges.shard_count
    row_totals = adjacency.row_totals
    cooccurrence_table = cluster.create_table("cooccurrences", task_count)
    discount_table = cluster.create_vertex_table("discounts", like=row_totals)
    import_windows = _find_import_windows(cluster, graph)

    def route_edges(shard: int, _: TaskInput) -> TaskOutput:
        edge_indexes, keys = _read_mentions(graph, shard)
        is_routed = ~np.isin(keys >> TIMESTAMP_WINDOW_BITS, import_windows)
        keys = keys[is_routed]
        edges = graph.read_entries(shard).select_entries(edge_indexes[is_routed])
        rows = edges.to_columns() | {"timestamp_key": keys}
        return {"edges": ShuffleOutput((keys >> TIMESTAMP_WINDOW_BITS) % task_count, rows)}

    def write_cooccurrences(task: int, inputs: TaskInput) -> TaskOutput:
        rows, columns, weights, keys = copy_arrays(
            inputs["edges"], *Entries._fields, "timestamp_key"
        )
        vertices, endpoints = np.unique(np.append(rows, columns), return_inverse=True)
        source, target = np.split(endpoints.astype(np.int32), 2)
        degrees = np.array(row_totals.look_up_values("degree", vertices))
        edges, speaker_counts = find_conversations(
            Edges(source, target, weights), ConversationKeys([keys]), degrees
        )
        weights = (edges.weight / graph.unit).astype(np.float32)
        entries = Entries(vertices[edges.source], vertices[edges.target], weights)
        cooccurrence_table.write_shard(task, entries.to_columns())
        is_speaker = speaker_counts > 0
        speakers = {"vertex": vertices[is_speaker], "count": speaker_counts[is_speaker]}
        return {"speakers": ShuffleOutput(row_totals.find_shards(speakers["vertex"]), speakers)}

    def write_discounts(shard: int, inputs: TaskInput) -> None:
        speakers, counts = get_arrays(inputs["speakers"], "vertex", "count")
        speaker_counts = row_totals.sum_by_vertex(shard, speakers, counts)
        degrees = row_totals.look_up_values("degree", row_totals.list_vertices(shard))
        discount_table.write_shard(
            shard, {"factor": compute_discount_factors(degrees, speaker_counts)}
        )

    def read_cooccurrences(task: int) -> Entries:
        return Entries.from_table(cooccurrence_table.read_shard(task)).append_transpose()

    cluster.run_job(
        _ACTIVITY,
        (task_count, route_edges),
        (task_count, write_cooccurrences),
        (row_totals.shard_count, write_discounts),
    )
    matrix = build_matrix(
        cluster, _ACTIVITY, adjacency.vertex_count, task_count, read_cooccurrences
    )
    return matrix, discount_table


def _find_import_windows(cluster: Cluster, graph: StagedGraph) -> Array:
    """Return the time windows with more edges than a task can hold, which are bulk imports."""
    capacity = cluster.max_task_entries
    task_count = graph.edges.shard_count

    def count_frequent_windows(shard: int, _: TaskInput) -> Counter[int]:
        edge_windows = _read_mentions(graph, shard)[1] >> TIMESTAMP_WINDOW_BITS
        windows, counts = np.unique(edge_windows, return_counts=True)
        is_frequent = counts > capacity // task_count
        items = zip(windows[is_frequent].tolist(), counts[is_frequent].tolist(), strict=True)
        return Counter(dict(items))

    counters = cluster.run_job(_ACTIVITY, (task_count, count_frequent_windows))
    totals = sum(counters, Counter[int]())
    return np.array([window for window, count in totals.items() if count > capacity], np.uint32)


def _read_mentions(graph: StagedGraph, shard: int) -> tuple[Array, Array]:
    """Return `ConversationKeys.list_mentions` of the edges in `shard`."""
    edges = graph.edges.read_shard(shard).select([*TIME_COLUMNS, "sources"])
    return ConversationKeys.from_batch(to_record_batch(edges)).list_mentions()
