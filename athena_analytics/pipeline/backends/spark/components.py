"""Distributed connected components, by hooking and pointer jumping on a forest of leaders.

The approach follows Shiloach and Vishkin, "An O(log n) parallel connectivity algorithm" (1982).
Within one task, trees are merged by the union-find of the local `wcc` stage.
"""

from collections.abc import Callable

import numpy as np

from athena_analytics.algorithms.stages.wcc import compress_paths, union_edges
from athena_analytics.graph.arrays import Array, copy_arrays, factorize_values, get_arrays
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleOutput,
    TaskInput,
    TaskOutput,
)
from athena_analytics.pipeline.backends.spark.entries import to_kernel_array
from athena_analytics.pipeline.backends.spark.matrix import MatrixBlock, StagedMatrix
from athena_analytics.pipeline.backends.spark.tables import VertexTable

_ACTIVITY = "finding components"
_MAX_JUMPS_PER_JOB = 8  # Each job divides the depth of every tree by about this number.


def create_singleton_leaders(cluster: Cluster, like: VertexTable) -> VertexTable:
    """Stage a table with the shards of `like`, in which every vertex is its own `leader`."""
    leaders = cluster.create_vertex_table("leaders", like=like)

    def write_leaders(shard: int, _: TaskInput) -> None:
        leaders.write_shard(shard, {"leader": leaders.list_vertices(shard)})

    cluster.run_job("labelling vertices", (leaders.shard_count, write_leaders))
    return leaders


def find_components(
    cluster: Cluster,
    matrix: StagedMatrix,
    within: VertexTable | None = None,
    *,
    ignore_zero_weights: bool,
) -> VertexTable:
    """Stage the `leader` of each vertex of `matrix`: the lowest vertex of its connected component.

    Args:
        cluster: Runs the jobs.
        matrix: A symmetric matrix.
        within: If given, only entries whose endpoints have the same `leader` in it connect.
        ignore_zero_weights: Whether only entries with a positive weight connect.
    """

    def read_pairs(shard: int) -> MatrixBlock:
        block = matrix.read_block(shard).select_upper_triangle()
        if ignore_zero_weights:
            block = block.filter_entries(block.weight > 0)
        if within:
            block = block.filter_entries(block.mark_internal_entries(within))
        return block

    if cluster.fits_in_task(matrix.vertex_count):
        return _find_components_in_one_task(cluster, matrix, read_pairs)
    leaders = create_singleton_leaders(cluster, matrix.row_totals)
    while True:
        leaders, has_hooked = _hook_roots(cluster, read_pairs, leaders)
        if not has_hooked:
            return leaders
        is_flat = False
        while not is_flat:
            leaders, is_flat = _jump_pointers(cluster, leaders)


def _find_components_in_one_task(
    cluster: Cluster, matrix: StagedMatrix, read_pairs: Callable[[int], MatrixBlock]
) -> VertexTable:
    """Run union-find in one task, which holds a parent per vertex and one block at a time."""
    leaders = cluster.create_vertex_table("leaders", like=matrix.row_totals)

    def merge_all_blocks(_task: int, _: TaskInput) -> None:
        parents = np.arange(matrix.vertex_count, dtype=np.int32)
        for shard in range(matrix.shard_count):
            source, target, _weight = read_pairs(shard).to_entries()
            union_edges(
                to_kernel_array(source, np.int32), to_kernel_array(target, np.int32), parents
            )
        compress_paths(parents)
        for shard in range(leaders.shard_count):
            leaders.write_shard(shard, {"leader": parents[leaders.list_vertices(shard)]})

    cluster.run_job(_ACTIVITY, (1, merge_all_blocks))
    return leaders


def _find_lowest_roots(source_roots: Array, target_roots: Array) -> tuple[Array, Array]:
    """Return the roots that are linked to another root, and the lowest root connected to each.

    `source_roots[e]` is linked to `target_roots[e]`.
    """
    is_crossing = source_roots != target_roots
    endpoints = np.append(source_roots[is_crossing], target_roots[is_crossing])
    roots, root_indexes = factorize_values(endpoints)
    source, target = np.split(to_kernel_array(root_indexes, np.int32), 2)
    components = np.arange(len(roots), dtype=np.int32)
    union_edges(source, target, components)
    compress_paths(components)
    lowest_roots = np.full(len(roots), np.iinfo(np.int32).max, np.int32)
    np.minimum.at(lowest_roots, components, roots)
    return roots, lowest_roots[components]


def _hook_roots(
    cluster: Cluster, read_pairs: Callable[[int], MatrixBlock], leaders: VertexTable
) -> tuple[VertexTable, bool]:
    """Attach each root of `leaders` to the lowest root that any single block connects it to.

    `leaders` is deleted. Return the new leaders, and whether any root was attached.
    """
    new_leaders = cluster.create_vertex_table("leaders", like=leaders)

    def propose_parents(shard: int, _: TaskInput) -> TaskOutput:
        roots, parents = _find_lowest_roots(*read_pairs(shard).look_up_endpoints(leaders, "leader"))
        hooks = {"root": roots, "parent": parents}
        return {"hooks": ShuffleOutput(leaders.find_shards(roots), hooks)}

    def apply_hooks(shard: int, inputs: TaskInput) -> int:
        roots, parents = get_arrays(inputs["hooks"], "root", "parent")
        (shard_leaders,) = copy_arrays(leaders.read_shard(shard), "leader")
        np.minimum.at(shard_leaders, leaders.to_row_indexes(shard, roots), parents)
        new_leaders.write_shard(shard, {"leader": shard_leaders})
        return len(roots)

    hook_counts = cluster.run_job(
        _ACTIVITY, (leaders.shard_count, propose_parents), (leaders.shard_count, apply_hooks)
    )
    leaders.delete_files()
    return new_leaders, any(hook_counts)


def _jump_pointers(cluster: Cluster, leaders: VertexTable) -> tuple[VertexTable, bool]:
    """Replace each vertex's leader by an ancestor up to `_MAX_JUMPS_PER_JOB` levels higher.

    `leaders` is deleted. Return the new leaders, and whether all of them are known to be roots.
    """
    new_leaders = cluster.create_vertex_table("leaders", like=leaders)

    def follow_leaders(shard: int, _: TaskInput) -> bool:
        ancestors = leaders.read_column(shard, "leader")
        is_flat = False
        for _jump in range(_MAX_JUMPS_PER_JOB):
            next_ancestors = leaders.look_up_values("leader", ancestors)
            is_flat = np.array_equal(ancestors, next_ancestors)
            if is_flat:
                break
            ancestors = next_ancestors
        new_leaders.write_shard(shard, {"leader": ancestors})
        return is_flat

    is_flat_by_shard = cluster.run_job(_ACTIVITY, (leaders.shard_count, follow_leaders))
    leaders.delete_files()
    return new_leaders, all(is_flat_by_shard)
