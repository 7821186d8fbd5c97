"""The distributed `triangle_count` stage, by the forward algorithm (Schank and Wagner, 2005).

Each pair is oriented from its endpoint of lower degree to that of higher degree, so a triangle is
found once, from its lowest corner. A vertex then has at most sqrt(2m) successors, and a hub has
almost none. A task intersects its successor lists with those of one other block at a time.
"""

import numpy as np

from athena_analytics.algorithms.catalogue.structure import TriangleCountParams
from athena_analytics.graph.arrays import Array, aggregate_by, get_arrays, group_indexes_by_key
from athena_analytics.graph.types import Counts, Offsets, Vertices
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleOutput,
    TaskInput,
    TaskOutput,
)
from athena_analytics.pipeline.backends.spark.matrix import StagedMatrix
from athena_analytics.pipeline.backends.spark.stages.inputs import StagedResult, StageInputs
from athena_analytics.pipeline.backends.spark.tables import StagedTable, VertexTable
from athena_analytics.runtime.compilation import kernel

_STAGE_NAME = "triangle_count"


def count_triangles(
    cluster: Cluster, stage_inputs: StageInputs, params: TriangleCountParams
) -> StagedResult:
    """Count the triangles through each vertex of `stage_inputs.adjacency`."""
    matrix = stage_inputs.adjacency
    shard_count = matrix.shard_count
    count_table = cluster.create_vertex_table(_STAGE_NAME, like=matrix.row_totals)
    row_end_table, arc_table = _orient_pairs(cluster, matrix)

    def intersect_block(shard: int, _: TaskInput) -> TaskOutput:
        rows, successors = arc_table.read_columns(shard, "row", "successor")
        row_ends = row_end_table.read_column(shard, "row_end")
        arc_triangles = np.zeros(len(rows), np.int64)
        arcs_by_shard = group_indexes_by_key(row_end_table.find_shards(successors), shard_count)
        for target_shard, arcs in enumerate(arcs_by_shard):
            if len(arcs):
                _count_common_successors(
                    arcs,
                    rows,
                    row_ends,
                    successors,
                    row_end_table.to_row_indexes(target_shard, successors[arcs]),
                    row_end_table.read_column(target_shard, "row_end"),
                    arc_table.read_column(target_shard, "successor"),
                    arc_triangles,
                )
        # A triangle is counted on both arcs that leave its lowest corner.
        row_triangles = np.bincount(rows, arc_triangles, len(row_ends)).astype(np.int64) // 2
        corners = {
            "vertex": np.append(successors, row_end_table.list_vertices(shard)),
            "count": np.append(arc_triangles, row_triangles),
        }
        sums = aggregate_by(corners, "vertex", count="sum")
        sums = sums.filter(np.asarray(sums["count"]) > 0)
        return {"counts": ShuffleOutput(count_table.find_shards(np.asarray(sums["vertex"])), sums)}

    def write_counts(shard: int, inputs: TaskInput) -> tuple[int, int]:
        counts = count_table.sum_by_vertex(shard, *get_arrays(inputs["counts"], "vertex", "count"))
        count_table.write_shard(shard, {_STAGE_NAME: counts})
        return int(counts.sum()), int(counts.max(initial=0))

    results = cluster.run_job(
        _STAGE_NAME, (shard_count, intersect_block), (shard_count, write_counts)
    )
    row_end_table.delete_files()
    arc_table.delete_files()
    corner_counts, max_counts = zip(*results, strict=True)
    summary = {"triangles": sum(corner_counts) // 3, "max": max(max_counts)}
    return StagedResult(count_table, summary=summary)


def _orient_pairs(cluster: Cluster, matrix: StagedMatrix) -> tuple[VertexTable, StagedTable]:
    """Stage the pairs of `matrix` as arcs from the lower to the higher (degree, position).

    Returns:
        Each vertex's `row_end`, which is the offset after its last arc, and the arcs. An arc has a
        `row` relative to its shard and a `successor`, and arcs are sorted by both.
    """
    shard_count = matrix.shard_count
    rank_table = cluster.create_vertex_table("ranks", like=matrix.row_totals)
    row_end_table = cluster.create_vertex_table("row-ends", like=matrix.row_totals)
    arc_table = cluster.create_table("arcs", shard_count)
    non_hub_arc_table = cluster.create_table("non-hub-arcs", shard_count)

    def write_ranks(shard: int, _: TaskInput) -> None:
        block = matrix.read_block(shard)
        vertices = block.vertices[: block.own_count]
        degrees = np.bincount(block.row, minlength=len(block.vertices))[: block.own_count]
        # There are few hubs, so they can rank above all other vertices in any order.
        degrees[np.isin(vertices, matrix.hubs)] = matrix.vertex_count
        rank_table.write_shard(shard, {"rank": degrees << 32 | vertices})

    def orient_block(shard: int, _: TaskInput) -> TaskOutput:
        block = matrix.read_block(shard)
        is_forward = np.less(*block.look_up_endpoints(rank_table, "rank"))
        vertices, successors, _weights = block.filter_entries(is_forward).to_entries()
        is_hub = np.isin(vertices, matrix.hubs)
        non_hub_arcs = {"vertex": vertices[~is_hub], "successor": successors[~is_hub]}
        non_hub_arc_table.write_shard(shard, non_hub_arcs)
        hub_arcs = {"vertex": vertices[is_hub], "successor": successors[is_hub]}
        return {"hub_arcs": ShuffleOutput(row_end_table.find_shards(hub_arcs["vertex"]), hub_arcs)}

    def write_arcs(shard: int, inputs: TaskInput) -> None:
        non_hub_arcs = non_hub_arc_table.read_columns(shard, "vertex", "successor")
        hub_arcs = get_arrays(inputs["hub_arcs"], "vertex", "successor")
        vertices, successors = map(np.append, non_hub_arcs, hub_arcs, strict=True)
        rows = row_end_table.to_row_indexes(shard, vertices)
        order = np.lexsort((successors, vertices))
        arc_table.write_shard(shard, {"row": rows[order], "successor": successors[order]})
        row_lengths = np.bincount(rows, minlength=len(row_end_table.list_vertices(shard)))
        row_end_table.write_shard(shard, {"row_end": np.cumsum(row_lengths)})

    cluster.run_job(_STAGE_NAME, (shard_count, write_ranks))
    cluster.run_job(_STAGE_NAME, (shard_count, orient_block), (shard_count, write_arcs))
    rank_table.delete_files()
    non_hub_arc_table.delete_files()
    return row_end_table, arc_table


@kernel
def _count_common_successors(
    arcs: Counts,
    rows: Vertices,
    row_ends: Offsets,
    successors: Vertices,
    target_rows: Array,
    target_row_ends: Offsets,
    target_successors: Vertices,
    arc_triangles: Counts,
) -> None:
    """For each arc u -> v in `arcs`, count every common successor w on both u -> v and u -> w.

    `rows`, `successors` and `arc_triangles` have one element per arc of u's block, and `row_ends`
    one per vertex. `target_row_ends` and `target_successors` describe the block that contains every
    v, and `target_rows[i]` is the row in it of the v of `arcs[i]`.
    """
    for i in range(len(arcs)):
        uv = arcs[i]
        u = rows[uv]
        v = target_rows[i]
        uw = row_ends[u - 1] if u else 0
        vw = target_row_ends[v - 1] if v else 0
        while uw < row_ends[u] and vw < target_row_ends[v]:
            u_successor = successors[uw]
            v_successor = target_successors[vw]
            if u_successor == v_successor:
                arc_triangles[uv] += 1
                arc_triangles[uw] += 1
            uw += u_successor <= v_successor
            vw += v_successor <= u_successor
