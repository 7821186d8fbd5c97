"""Compute the vertex metrics block by block, and count the pairs between sibling topics.

A block has the complete row of each of its own vertices, so the local kernel computes their
metrics. A hub's row is distributed, so its metrics are merged from the partial ones of all blocks.

A hub link is a row that aggregates a `hub`'s entries to one foreign `community`. It has their
`neighbour_count`, their `weight`, their `discounted_weight`, and the `first_neighbour`.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from athena_analytics.analysis.topic_tree import TopicPaths
from athena_analytics.analysis.vertex_metrics import (
    VertexMetrics,
    compute_hub_factor,
    measure_vertices,
)
from athena_analytics.graph.arrays import Array, aggregate_by, get_arrays, select_top_per_group
from athena_analytics.graph.types import Undirected
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleOutput,
    TaskInput,
    TaskOutput,
)
from athena_analytics.pipeline.backends.spark.group_totals import GroupTotals
from athena_analytics.pipeline.backends.spark.matrix import MatrixBlock, StagedMatrix
from athena_analytics.pipeline.backends.spark.memories import HubDegrees
from athena_analytics.pipeline.backends.spark.tables import StagedTable, VertexTable
from athena_analytics.pipeline.backends.spark.topics import KEY_MEMBER_MASK, StagedTree

_HUB_LINK_AGGREGATES = {
    "neighbour_count": "sum",
    "weight": "sum",
    "discounted_weight": "sum",
    "first_neighbour": "min",
}
_MAX_PAIR_WEIGHT = 1e290  # The cap that the local kernel applies, so that sums stay finite.


@dataclass(frozen=True)
class StagedVertexMetrics:
    """The metrics of all vertices, in which a community is identified by its leader.

    Attributes:
        table: The metrics of each vertex. Its rows for `hubs` are not valid.
        hubs: The hubs of the matrix, in ascending order.
        hub_metrics: The metrics of `hubs`.
        link_table: One shard per task group, with the `pair_count` between each `topic` and each
            `sibling` topic. Both are topic keys.
        memory_metrics: The metrics on the affinities of the memories, if there are any.
    """

    table: VertexTable
    hubs: Array
    hub_metrics: VertexMetrics
    link_table: StagedTable
    memory_metrics: StagedVertexMetrics | None = None

    def look_up_metrics(self, vertices: Array) -> VertexMetrics:
        """Return the metrics of `vertices`, as new writable arrays."""
        metrics = _allocate_metrics(len(self.hub_metrics.internal_degree), len(vertices))
        columns = _to_columns(metrics)
        rows = self.table.look_up_rows(vertices)
        is_hub = np.isin(vertices, self.hubs)
        hub_indexes = np.searchsorted(self.hubs, vertices[is_hub])
        for name, hub_values in _to_columns(self.hub_metrics).items():
            columns[name][:] = rows[name]
            columns[name][is_hub] = hub_values[hub_indexes]
        if self.memory_metrics:
            metrics.apply_memory_affinities(self.memory_metrics.look_up_metrics(vertices))
        return metrics


def stage_vertex_metrics(
    cluster: Cluster,
    matrix: StagedMatrix,
    unit: float,
    tree: StagedTree,
    communities: GroupTotals,
    hub_degrees: HubDegrees,
) -> StagedVertexMetrics:
    """Compute the metrics of every vertex of `matrix` with respect to the topics of `tree`.

    The weights of `matrix` are in multiples of `unit`. `communities` defines the task groups.
    """
    table = cluster.create_vertex_table("metrics", like=matrix.row_totals)
    link_table = cluster.create_table("links", communities.task_group_count)

    def compute_block_metrics(shard: int, _: TaskInput) -> TaskOutput:
        block = matrix.read_block(shard)
        row_count = len(block.vertices)
        # The block's local graph has its rows as the first vertices, followed by its neighbours.
        local_vertices = np.append(block.vertices, block.neighbours)
        local_neighbours = block.column + np.int32(row_count)
        local_tree, topic_keys = tree.extract_tree(local_vertices)
        paths = local_tree.paths
        degrees = hub_degrees.look_up_degrees(local_vertices)
        indptr = np.searchsorted(block.row, np.arange(row_count + 1, dtype=np.int32))
        view = Undirected(indptr, local_neighbours, block.weight.copy())
        metrics = VertexMetrics.allocate_arrays(paths[:, :row_count])
        measure_vertices(view, unit, paths, degrees, metrics, range(row_count))
        for topics in (metrics.most_adjacent_community, metrics.next_community):
            topics[:] = np.append(topic_keys, -1)[topics]  # A community's key is its leader.
        table.write_shard(
            shard,
            {name: values[: block.own_count] for name, values in _to_columns(metrics).items()},
        )

        hub_sums = {"hub": np.arange(len(matrix.hubs))}
        for name, values in _to_additive_columns(metrics).items():
            hub_sums[name] = values[block.own_count :]
        hub_links = _compute_hub_links(block, topic_keys[paths[0]], degrees, unit)
        hub_link_groups = communities.look_up_by_leader(
            "task_group", np.asarray(hub_links["community"])
        )
        topic_links = _count_topic_links(paths, topic_keys, block.row, local_neighbours)
        topic_leaders = np.asarray(topic_links["topic"]) & KEY_MEMBER_MASK
        topic_link_groups = communities.look_up_by_vertex("task_group", topic_leaders)
        return {
            "hub_sums": ShuffleOutput(0, hub_sums),
            "hub_links": ShuffleOutput(hub_link_groups, hub_links),
            "topic_links": ShuffleOutput(topic_link_groups, topic_links),
        }

    def merge_partial_sums(task_group: int, inputs: TaskInput) -> tuple[pa.Table, pa.Table]:
        topic_links = aggregate_by(inputs["topic_links"], "topic", "sibling", pair_count="sum")
        link_table.write_shard(task_group, topic_links)
        hub_links = aggregate_by(inputs["hub_links"], "hub", "community", **_HUB_LINK_AGGREGATES)
        sum_names = inputs["hub_sums"].drop_columns("hub").column_names
        hub_sums = aggregate_by(inputs["hub_sums"], "hub", **dict.fromkeys(sum_names, "sum"))
        return hub_sums, _select_best_hub_links(hub_links)

    results = cluster.run_job(
        "scoring bridges",
        (matrix.shard_count, compute_block_metrics),
        (link_table.shard_count, merge_partial_sums),
    )
    hub_sums, hub_links = map(pa.concat_tables, zip(*results, strict=True))
    hub_metrics = _allocate_metrics(tree.depth, len(matrix.hubs))
    _fill_hub_metrics(hub_metrics, hub_sums, hub_links)
    return StagedVertexMetrics(table, matrix.hubs, hub_metrics, link_table)


def _allocate_metrics(depth: int, vertex_count: int) -> VertexMetrics:
    return VertexMetrics.allocate_arrays(np.empty((depth, vertex_count), np.int32))


def _to_columns(metric_arrays: Iterable[Array]) -> dict[str, Array]:
    """Return a named, writable, one-dimensional view of each level of each of `metric_arrays`."""
    return {
        f"metric{index}_level{level}": values
        for index, array in enumerate(metric_arrays)
        for level, values in enumerate(np.atleast_2d(array))
    }


def _to_additive_columns(metrics: VertexMetrics) -> dict[str, Array]:
    """Return `_to_columns` of those `metrics` that are sums over a vertex's entries."""
    total_arrays: list[Array] = [metrics.degree, metrics.weight, metrics.discounted_weight]
    internal_arrays: list[Array] = [
        metrics.internal_degree,
        metrics.internal_weight,
        metrics.internal_discounted_weight,
    ]
    return _to_columns([*total_arrays, *internal_arrays])


def _count_topic_links(
    paths: TopicPaths, topic_keys: Array, rows: Array, neighbours: Array
) -> pa.Table:
    """Count each entry `(rows[e], neighbours[e])` for the topics at which their `paths` diverge."""
    level_tables = []
    for topics in paths:
        row_topics = topics[rows]
        neighbour_topics = topics[neighbours]
        is_cut = row_topics != neighbour_topics
        cut_entries = {
            "topic": topic_keys[row_topics[is_cut]],
            "sibling": topic_keys[neighbour_topics[is_cut]],
            "pair_count": row_topics[is_cut],  # Only the number of values matters.
        }
        level_tables.append(aggregate_by(cut_entries, "topic", "sibling", pair_count="count"))
        is_internal = ~is_cut & (row_topics >= 0)
        rows = rows[is_internal]
        neighbours = neighbours[is_internal]
    return pa.concat_tables(level_tables)


def _compute_hub_links(block: MatrixBlock, leaders: Array, degrees: Array, unit: float) -> pa.Table:
    """Return the hub links of the entries in `block`.

    `leaders` and `degrees` are indexed by the vertices of the block's local graph.
    """
    hub_entries = block.select_hub_rows()
    local_neighbours = len(block.vertices) + hub_entries.column
    neighbour_leaders = leaders[local_neighbours]
    weights = np.minimum(hub_entries.weight.astype(float), _MAX_PAIR_WEIGHT / unit) * unit
    rows = {
        "hub": hub_entries.row - block.own_count,
        "community": neighbour_leaders,
        "neighbour_count": np.ones(len(neighbour_leaders), np.int64),
        "weight": weights,
        "discounted_weight": weights * compute_hub_factor(degrees[local_neighbours]) ** 2,
        "first_neighbour": block.neighbours[hub_entries.column],
    }
    foreign_rows = pa.table(rows).filter(neighbour_leaders != leaders[hub_entries.row])
    return aggregate_by(foreign_rows, "hub", "community", **_HUB_LINK_AGGREGATES)


def _select_best_hub_links(hub_links: pa.Table) -> pa.Table:
    """Return each hub's `hub_links` with the most neighbours, and with most discounted weight.

    The new column `community_count` has the hub's number of links in the former row, and else 0.
    """
    hubs, neighbour_counts, discounted_weights, first_neighbours = get_arrays(
        hub_links, "hub", "neighbour_count", "discounted_weight", "first_neighbour"
    )
    best_by_count = select_top_per_group(hubs, neighbour_counts, first_neighbours, 1)
    best_by_weight = select_top_per_group(hubs, discounted_weights, first_neighbours, 1)
    link_counts = np.bincount(hubs)[hubs[best_by_count]]
    community_counts = np.append(link_counts, np.zeros_like(best_by_weight))
    best_links = hub_links.take(np.append(best_by_count, best_by_weight))
    return best_links.append_column("community_count", [community_counts])


def _fill_hub_metrics(metrics: VertexMetrics, hub_sums: pa.Table, hub_links: pa.Table) -> None:
    """Write the hubs' `metrics` from `hub_sums` and from every task group's best `hub_links`."""
    for name, values in _to_additive_columns(metrics).items():
        values[np.asarray(hub_sums["hub"])] = hub_sums[name]
    hubs, leaders, neighbour_counts, weights, discounted_weights, first_neighbours = get_arrays(
        hub_links, "hub", "community", *_HUB_LINK_AGGREGATES
    )
    metrics.bridge_score[:] = np.bincount(hubs, hub_links["community_count"], len(metrics.degree))
    best_by_count = select_top_per_group(hubs, neighbour_counts, first_neighbours, 1)
    metrics.most_adjacent_community[hubs[best_by_count]] = leaders[best_by_count]
    metrics.most_adjacent_count[hubs[best_by_count]] = neighbour_counts[best_by_count]
    best_by_weight = select_top_per_group(hubs, discounted_weights, first_neighbours, 1)
    metrics.next_community[hubs[best_by_weight]] = leaders[best_by_weight]
    metrics.next_weight[hubs[best_by_weight]] = weights[best_by_weight]
    metrics.next_discounted_weight[hubs[best_by_weight]] = discounted_weights[best_by_weight]
