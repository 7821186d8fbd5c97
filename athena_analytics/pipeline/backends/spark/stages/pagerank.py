"""The distributed `pagerank` stage, by power iteration (Brin and Page, 1998).

With damping d, n vertices, and out(u) as the total weight of u's outgoing edges, each round sets

    rank[v] = d * (sum(rank[u] * weight(u, v) / out(u)) + dangling_rank / n) + (1 - d) * restart[v]

A round is one step without a shuffle, because a block looks up the ranks that it needs. The inflow
of a hub is summed in the blocks of its neighbours, which return it to the driver.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.algorithms.catalogue.ranks import PagerankParams
from athena_analytics.algorithms.support.attribute_weights import fill_missing_weights
from athena_analytics.algorithms.support.inputs import (
    read_attribute_numbers,
    read_edge_attribute_numbers,
)
from athena_analytics.algorithms.support.iteration import compute_norm, iterate_until_converged
from athena_analytics.analysis.schemas import format_attribute_column, get_column_array
from athena_analytics.errors import UsageError
from athena_analytics.graph.arrays import Array, aggregate_by, get_arrays
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleOutput,
    TaskInput,
    TaskOutput,
)
from athena_analytics.pipeline.backends.spark.entries import Entries
from athena_analytics.pipeline.backends.spark.matrix import StagedMatrix, build_matrix
from athena_analytics.pipeline.backends.spark.stages.inputs import (
    StagedResult,
    StageInputs,
    summarise_staged_scores,
)
from athena_analytics.pipeline.backends.spark.tables import StagedTable, VertexTable

_STAGE_NAME = "pagerank"


class _RoundTotals(NamedTuple):
    """The norm of a round's rank changes, and the sums that the next round needs."""

    change: float
    dangling_rank: float  # The total rank of the vertices without outgoing weight.
    hub_inflow: Array


def compute_pagerank(
    cluster: Cluster, stage_inputs: StageInputs, params: PagerankParams
) -> StagedResult:
    """Compute PageRank of `stage_inputs.graph` with `params`, in one Spark job per round."""
    graph = stage_inputs.graph
    vertex_count = graph.counts.vertex_count
    read_incoming_edges = _make_incoming_edge_reader(cluster, stage_inputs, params)
    matrix = build_matrix(
        cluster, _STAGE_NAME, vertex_count, graph.edges.shard_count, read_incoming_edges, np.float64
    )
    constants = _stage_constants(cluster, stage_inputs, matrix, params)

    def run_round(
        old_ranks: VertexTable | None, old_totals: _RoundTotals | None
    ) -> tuple[VertexTable, _RoundTotals]:
        """Return the ranks that follow `old_ranks`, or the initial ranks if that is None."""
        new_ranks = cluster.create_vertex_table(_STAGE_NAME, like=constants)

        def update_block(shard: int, _: TaskInput) -> _RoundTotals:
            block = matrix.read_block(shard)
            ranks, restart, out_weights = constants.read_columns(
                shard, "initial_rank", "restart", "out_weight"
            )
            change = 0.0
            if old_ranks and old_totals:
                neighbour_flows = _look_up_unit_flows(old_ranks, constants, block.neighbours)
                entry_flows = block.weight * neighbour_flows[block.column]
                inflow = np.bincount(block.row, entry_flows, len(block.vertices))[: block.own_count]
                loops = matrix.row_totals.read_column(shard, "loop")
                vertices = new_ranks.list_vertices(shard)
                inflow = inflow + loops * _look_up_unit_flows(old_ranks, constants, vertices)
                is_own_hub = new_ranks.find_shards(matrix.hubs) == shard
                hub_rows = new_ranks.to_row_indexes(shard, matrix.hubs[is_own_hub])
                inflow[hub_rows] += old_totals.hub_inflow[is_own_hub]
                ranks = params.damping * (inflow + old_totals.dangling_rank / vertex_count)
                ranks += (1 - params.damping) * restart
                change = compute_norm(ranks - old_ranks.read_column(shard, _STAGE_NAME), params)
            new_ranks.write_shard(shard, {_STAGE_NAME: ranks})

            # Other shards of `new_ranks` may not exist yet, but these sources are in this shard.
            hubs, sources, weights = block.select_hub_rows().to_entries()
            source_rows = new_ranks.to_row_indexes(shard, sources)
            hub_flows = weights * _compute_unit_flows(ranks, out_weights)[source_rows]
            hub_indexes = np.searchsorted(matrix.hubs, hubs)
            hub_inflow = np.bincount(hub_indexes, hub_flows, len(matrix.hubs))
            return _RoundTotals(change, float(ranks[out_weights == 0].sum()), hub_inflow)

        results = cluster.run_job(_STAGE_NAME, (new_ranks.shard_count, update_block))
        if old_ranks:
            old_ranks.delete_files()
        changes, dangling_ranks, hub_inflows = zip(*results, strict=True)
        new_totals = _RoundTotals(
            compute_norm(changes, params), sum(dangling_ranks), np.sum(hub_inflows, axis=0)
        )
        return new_ranks, new_totals

    rank_table, totals = run_round(None, None)

    def advance_round() -> float:
        nonlocal rank_table, totals
        rank_table, totals = run_round(rank_table, totals)
        return totals.change

    rounds, converged = iterate_until_converged(
        _STAGE_NAME, advance_round, params, cluster.progress
    )
    matrix.delete_files()
    summary = summarise_staged_scores(cluster, graph.vertices, rank_table, _STAGE_NAME)
    return StagedResult(rank_table, rounds, converged, summary)


def _look_up_unit_flows(ranks: VertexTable, constants: VertexTable, vertices: Array) -> Array:
    """Return the rank that each of `vertices` sends per unit of outgoing weight."""
    return _compute_unit_flows(
        ranks.look_up_values(_STAGE_NAME, vertices),
        constants.look_up_values("out_weight", vertices),
    )


def _compute_unit_flows(ranks: Array, out_weights: Array) -> Array:
    """Return `ranks / out_weights`, with 0 for a dangling vertex."""
    return np.divide(ranks, out_weights, out=np.zeros(len(out_weights)), where=out_weights > 0)


def _make_incoming_edge_reader(
    cluster: Cluster, stage_inputs: StageInputs, params: PagerankParams
) -> Callable[[int], Entries]:
    """Return a function that reads an edge shard with targets as rows, weighted by `params`."""
    graph = stage_inputs.graph
    attribute_table = None
    for attribute in params.get_edge_attributes():  # There is at most one.
        attribute_table = _stage_numeric_attribute(
            cluster, graph.edges, attribute, read_edge_attribute_numbers
        )

    def read_incoming_edges(shard: int) -> Entries:
        source, target, weights = graph.read_entries(shard)
        if attribute_table:
            weights = fill_missing_weights(
                attribute_table.read_column(shard, "value"), 1.0, attribute
            )
        if not params.weighted:
            weights = np.ones(len(weights))
        if stage_inputs.is_undirected:
            # A self-loop counts once, so it is halved before the transpose doubles it.
            return Entries(target, source, weights / (1 + (source == target))).append_transpose()
        return Entries(target, source, weights)

    return read_incoming_edges


def _stage_constants(
    cluster: Cluster, stage_inputs: StageInputs, matrix: StagedMatrix, params: PagerankParams
) -> VertexTable:
    """Stage each vertex's `initial_rank`, its `restart` probability and its `out_weight`."""
    vertices = stage_inputs.graph.vertices
    vertex_count = stage_inputs.graph.counts.vertex_count
    constants = cluster.create_vertex_table("constants", like=matrix.row_totals)
    start_attribute = params.start_attribute
    start_table = None
    start_column = "value"
    if start_attribute == "community_id":
        start_table = stage_inputs.community_ids
        start_column = "community"
    elif start_attribute:
        values = _stage_numeric_attribute(
            cluster, vertices, start_attribute, read_attribute_numbers
        )
        start_table = vertices.with_directory(values.directory)
    size_table = None
    if params.restart == "collection":
        size_table = _stage_collection_sizes(cluster, vertices)

    def send_out_weights(shard: int, _: TaskInput) -> TaskOutput:
        _targets, sources, weights = matrix.read_block(shard).to_entries()
        sums = aggregate_by({"vertex": sources, "weight": weights}, "vertex", weight="sum")
        return {"weights": ShuffleOutput(constants.find_shards(np.asarray(sums["vertex"])), sums)}

    def write_constants(shard: int, inputs: TaskInput) -> None:
        shard_vertices = constants.list_vertices(shard)
        loops = matrix.row_totals.read_column(shard, "loop")
        sources, weights = get_arrays(inputs["weights"], "vertex", "weight")
        out_weights = loops + constants.sum_by_vertex(shard, sources, weights)
        if size_table:
            restart = 1 / size_table.look_up_values("size", shard_vertices)
        else:
            restart = 1 / np.full(len(shard_vertices), vertex_count)
        initial_ranks = restart
        if start_table and start_attribute:
            start_values = start_table.look_up_values(start_column, shard_vertices)
            initial_ranks = fill_missing_weights(start_values, restart, start_attribute)
        constants.write_shard(
            shard, {"initial_rank": initial_ranks, "restart": restart, "out_weight": out_weights}
        )

    cluster.run_job(
        _STAGE_NAME, (matrix.shard_count, send_out_weights), (matrix.shard_count, write_constants)
    )
    return constants


def _stage_numeric_attribute(
    cluster: Cluster,
    table: StagedTable,
    attribute: str,
    parse_attribute: Callable[[NumberedGraph, str], Array],
) -> StagedTable:
    """Stage `attribute` of `table` as the numeric column `value`, with NaN where it is missing.

    Raises:
        UsageError: `parse_attribute` raised it for every non-empty shard.
    """
    value_table = cluster.create_table("attribute", table.shard_count)

    def parse_shard(shard: int, _: TaskInput) -> UsageError | int:
        values = get_column_array(table.read_shard(shard), format_attribute_column(attribute))
        row_count = len(values)
        # The local parsers take a graph, so the column is wrapped in a placeholder.
        endpoints = np.zeros(row_count, np.int32)
        placeholder_graph = NumberedGraph(
            pa.repeat("", row_count),
            endpoints,
            endpoints,
            attributes={attribute: values},
            edge_attributes={attribute: values},
        )
        try:
            value_table.write_shard(shard, {"value": parse_attribute(placeholder_graph, attribute)})
        except UsageError as error:
            value_table.write_shard(shard, {"value": np.full(row_count, np.nan)})
            return error
        return row_count

    results = cluster.run_job(_STAGE_NAME, (table.shard_count, parse_shard))
    nonempty_results = [result for result in results if result != 0]
    if nonempty_results and all(isinstance(result, UsageError) for result in nonempty_results):
        raise nonempty_results[0]
    return value_table


def _stage_collection_sizes(cluster: Cluster, vertices: VertexTable) -> VertexTable:
    """Stage, for each of `vertices`, the `size` of its collection."""
    size_table = cluster.create_vertex_table("collection-sizes", like=vertices)

    def count_collections(shard: int, _: TaskInput) -> Counter[str]:
        return Counter(_extract_collections(vertices.read_shard(shard)).to_pylist())

    counters = cluster.run_job("grouping vertices", (vertices.shard_count, count_collections))
    sizes = sum(counters, Counter[str]())

    def write_sizes(shard: int, _: TaskInput) -> None:
        names = _extract_collections(vertices.read_shard(shard))
        indexes = np.asarray(pc.index_in(names, pa.array(list(sizes), names.type)))
        size_table.write_shard(shard, {"size": np.array(list(sizes.values()))[indexes]})

    cluster.run_job("grouping vertices", (vertices.shard_count, write_sizes))
    return size_table


def _extract_collections(vertices: pa.Table) -> pa.ChunkedArray:
    """Return the collection of each of `vertices`. Ids without a `/` form one collection."""
    return pc.replace_substring_regex(vertices["_id"], "(?s)^[^/]*$|/.*", "")
