"""One level of the distributed search: a staged graph whose vertices may be contracted groups.

A clustering is a `VertexTable` with the single column `leader`, which is the position of a vertex.
On the next level, a group has the position of its leader, so no level needs renumbering.
"""

from dataclasses import dataclass, replace

import numpy as np

from athena_analytics.algorithms.communities.modularity import compute_modularity_terms
from athena_analytics.graph.arrays import Array, factorize_values
from athena_analytics.pipeline.backends.spark.cluster import Cluster, TaskInput
from athena_analytics.pipeline.backends.spark.entries import Entries, sum_duplicates_by_row
from athena_analytics.pipeline.backends.spark.group_totals import SEARCH_ACTIVITY, GroupTotals
from athena_analytics.pipeline.backends.spark.matrix import StagedMatrix, build_matrix
from athena_analytics.pipeline.backends.spark.tables import VertexTable


@dataclass(frozen=True)
class StagedLevel:
    """A level's matrix, and the properties of the original graph that the search needs.

    Attributes:
        matrix: A symmetric matrix, whose diagonal has twice the internal weight of each group.
        vertices: The vertices of the original graph, with the `hash` of each id.
        components: The connected components of the original graph.
        resolution: The resolution parameter of modularity.
        depth: The number of contractions since the original graph.
    """

    matrix: StagedMatrix
    vertices: VertexTable
    components: GroupTotals
    resolution: float
    depth: int = 0

    def compute_penalties(self, vertices: Array) -> Array:
        """Return `resolution / 2m` for each of `vertices`, where 2m is its component's volume."""
        volumes = self.components.look_up_by_vertex("volume", vertices)
        return self.resolution / np.where(volumes > 0, volumes, 1)

    def compute_modularity(self, communities: GroupTotals) -> float:
        """Return the modularity of `communities` per component, averaged by component volume."""
        leaders, internal_weights, volumes = communities.table.read_columns(
            0, "leader", "internal_weight", "volume"
        )
        component_volumes = self.resolution / self.compute_penalties(leaders)
        terms = compute_modularity_terms(
            internal_weights, volumes, component_volumes, self.resolution
        )
        return float((terms * component_volumes).sum() / (self.matrix.total_weight or 1))


def contract_level(cluster: Cluster, level: StagedLevel, leaders: VertexTable) -> StagedLevel:
    """Return the next level, in which each group of `leaders` is one vertex."""
    matrix = level.matrix

    def contract_block(shard: int) -> Entries:
        block = matrix.read_block(shard)
        row_leaders = leaders.look_up_values("leader", block.vertices)
        unique_leaders, row_groups = factorize_values(row_leaders)
        loops = matrix.row_totals.read_column(shard, "loop")
        loop_rows = np.flatnonzero(loops)
        entries = Entries(
            np.append(row_groups.take(block.row), row_groups[loop_rows]),
            np.append(block.look_up_neighbours(leaders, "leader"), row_leaders[loop_rows]),
            np.append(block.weight, loops[loop_rows]),
        )
        entries = sum_duplicates_by_row(entries, len(unique_leaders))
        return entries._replace(row=unique_leaders.take(entries.row))

    coarse_matrix = build_matrix(
        cluster, SEARCH_ACTIVITY, matrix.vertex_count, matrix.shard_count, contract_block
    )
    return replace(level, matrix=coarse_matrix, depth=level.depth + 1)


def project_leaders(
    cluster: Cluster, groups: VertexTable, coarse_leaders: VertexTable
) -> VertexTable:
    """Stage `coarse_leaders[groups[v]]` as the leader of each vertex v, and delete both inputs."""
    leaders = cluster.create_vertex_table("leaders", like=groups)

    def project_shard(shard: int, _: TaskInput) -> None:
        coarse_vertices = groups.read_column(shard, "leader")
        shard_leaders = coarse_leaders.look_up_values("leader", coarse_vertices)
        leaders.write_shard(shard, {"leader": shard_leaders})

    cluster.run_job(SEARCH_ACTIVITY, (groups.shard_count, project_shard))
    groups.delete_files()
    coarse_leaders.delete_files()
    return leaders
