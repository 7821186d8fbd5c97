"""Synchronous label propagation with modularity scores, in which a label is a leader.

In a sweep, every vertex v scores its neighbouring communities c against the same snapshot:

    score(v, c) = weight(v, c) - penalty(v) * strength(v) * volume(c)

Only half of the vertices, selected by a bit of their hash, may move in one sweep. If all did,
neighbours could swap communities indefinitely.

A link is an entry whose row is a vertex v, whose column is the leader of a community c, and whose
weight is weight(v, c).
"""

import numpy as np

from athena_analytics.algorithms.communities import COHESION, DEFAULT_STAY_BIAS, TOLERANCE
from athena_analytics.graph.arrays import (
    Array,
    aggregate_by,
    factorize_values,
    get_arrays,
    mark_run_starts,
    select_elements,
)
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleOutput,
    TaskInput,
    TaskOutput,
)
from athena_analytics.pipeline.backends.spark.communities.level import StagedLevel
from athena_analytics.pipeline.backends.spark.components import create_singleton_leaders
from athena_analytics.pipeline.backends.spark.entries import Entries, sum_duplicates_by_row
from athena_analytics.pipeline.backends.spark.group_totals import SEARCH_ACTIVITY
from athena_analytics.pipeline.backends.spark.matrix import MatrixBlock, StagedMatrix
from athena_analytics.pipeline.backends.spark.tables import KeyedTable, VertexTable

# A sweep's moving fraction is the fraction of the vertices with links that propose a move. Below
# this value, neither another sweep nor another level is worthwhile.
MIN_MOVING_FRACTION = 0.01
_STOP_FRACTION_OF_PEAK = 0.1  # Propagation also stops at this fraction of the highest one so far.
_HASH_BITS = 64
_HASH_BIT_OFFSET_PER_LEVEL = 5


def propagate_leaders(
    cluster: Cluster, level: StagedLevel, max_sweeps: int, within: VertexTable | None = None
) -> tuple[VertexTable, float]:
    """Grow groups on `level` from singletons, in at most `max_sweeps` sweeps.

    `within` restricts the entries as in `run_sweep`. Return the leaders, and the moving fraction of
    the first sweep.
    """
    leaders = create_singleton_leaders(cluster, level.matrix.row_totals)
    moving_fractions = []
    for sweep_index in range(max_sweeps):
        leaders, moving_fraction = run_sweep(cluster, level, leaders, sweep_index, within)
        moving_fractions.append(moving_fraction)
        if moving_fraction <= _STOP_FRACTION_OF_PEAK * max(moving_fractions):
            break
        has_covered_all_vertices = sweep_index % 2 == 1
        if has_covered_all_vertices and moving_fraction < MIN_MOVING_FRACTION:
            break
    return leaders, moving_fractions[0]


def run_sweep(
    cluster: Cluster,
    level: StagedLevel,
    leaders: VertexTable,
    sweep_index: int,
    within: VertexTable | None = None,
) -> tuple[VertexTable, float]:
    """Move half of the vertices of `level` to their best neighbouring community.

    Args:
        cluster: Runs the job.
        level: The graph.
        leaders: The current communities. The table is deleted.
        sweep_index: Selects the half. An even index and the next one together cover all vertices.
        within: If given, an entry counts only if its endpoints have the same `leader` in this
            table, and that is not -1.

    Returns:
        The new leaders, and the fraction of the vertices with links that proposed a move.
    """
    matrix = level.matrix
    row_totals = matrix.row_totals
    new_leaders = cluster.create_vertex_table("leaders", like=row_totals)
    volume_table = KeyedTable(cluster.create_directory("volumes"), matrix.shard_count)

    def compute_links(block: MatrixBlock) -> Entries:
        if within:
            vertex_groups, neighbour_groups = block.look_up_endpoints(within, "leader")
            block = block.filter_entries((vertex_groups == neighbour_groups) & (vertex_groups >= 0))
        neighbour_leaders = block.look_up_neighbours(leaders, "leader")
        links = Entries(block.row, neighbour_leaders, block.weight).select_entries(block.weight > 0)
        links = sum_duplicates_by_row(links, len(block.vertices))
        return links._replace(row=block.vertices.take(links.row))

    def send_partial_sums(shard: int, _: TaskInput) -> TaskOutput:
        hub_links = compute_links(matrix.read_block(shard).select_hub_rows())
        shard_leaders = leaders.look_up_values("leader", row_totals.list_vertices(shard))
        volumes = _sum_block_volumes(matrix, shard, shard_leaders)
        link_shards = volume_table.find_shards(hub_links.column)
        return {
            "volumes": ShuffleOutput(volume_table.find_shards(volumes["leader"]), volumes),
            "hub_links": ShuffleOutput(link_shards, hub_links.to_columns()),
        }

    def merge_partial_sums(shard: int, inputs: TaskInput) -> TaskOutput:
        volume_leaders, partial_volumes = get_arrays(inputs["volumes"], "leader", "volume")
        row_count = matrix.vertex_count // volume_table.shard_count + 1
        row_indexes = volume_table.to_row_indexes(shard, volume_leaders)
        volumes = np.bincount(row_indexes, partial_volumes, row_count)
        volume_table.write_shard(shard, {"volume": volumes.astype(np.float64)})

        # Of a hub's links, only that to its own community and the best other one are forwarded.
        merged = aggregate_by(inputs["hub_links"], "row", "column", weight="sum").sort_by("row")
        links = Entries.from_table(merged)
        is_current = links.column == leaders.look_up_values("leader", links.row)
        link_volumes = volumes[volume_table.to_row_indexes(shard, links.column)]
        costs = row_totals.look_up_values("strength", links.row) * link_volumes
        scores = links.weight - level.compute_penalties(links.row) * costs
        best_indexes = _find_best_links(links, np.where(is_current, -np.inf, scores))
        links = links.select_entries(np.union1d(best_indexes, np.flatnonzero(is_current)))
        return {"hub_links": ShuffleOutput(row_totals.find_shards(links.row), links.to_columns())}

    def move_vertices(shard: int, inputs: TaskInput) -> tuple[int, int]:
        block = matrix.read_block(shard)
        vertices = row_totals.list_vertices(shard)
        hub_links = Entries.from_table(inputs["hub_links"].sort_by("row"))
        links = compute_links(block.filter_entries(block.row < block.own_count))
        links = Entries(*map(np.append, links, hub_links, strict=True))
        links = links._replace(row=row_totals.to_row_indexes(shard, links.row))
        shard_leaders = np.array(leaders.look_up_values("leader", vertices))
        proposed_moves = _propose_moves(level, shard, links, shard_leaders, volume_table)
        proposed_moves = proposed_moves._replace(row=vertices[proposed_moves.row])
        moves = _filter_moves(level, sweep_index, proposed_moves, volume_table)
        shard_leaders[row_totals.to_row_indexes(shard, moves.row)] = moves.column
        new_leaders.write_shard(shard, {"leader": shard_leaders})
        return len(proposed_moves.row), int(mark_run_starts(links.row).sum())

    counts = cluster.run_job(
        SEARCH_ACTIVITY,
        (matrix.shard_count, send_partial_sums),
        (matrix.shard_count, merge_partial_sums),
        (matrix.shard_count, move_vertices),
    )
    leaders.delete_files()
    volume_table.delete_files()
    proposal_count, linked_vertex_count = np.sum(counts, axis=0)
    return new_leaders, float(proposal_count / max(linked_vertex_count, 1))


def _sum_block_volumes(matrix: StagedMatrix, shard: int, leaders: Array) -> dict[str, Array]:
    """Return the `volume` that the vertices of `shard` contribute to each of their `leaders`."""
    strengths = matrix.row_totals.read_column(shard, "strength")
    leaders, strengths = select_elements(strengths > 0, leaders, strengths)
    unique_leaders, leader_indexes = factorize_values(leaders)
    volumes = np.bincount(leader_indexes, strengths).astype(np.float64)
    return {"leader": unique_leaders, "volume": volumes}


def _propose_moves(
    level: StagedLevel, shard: int, links: Entries, leaders: Array, volume_table: KeyedTable
) -> Entries:
    """Return the best of `links` for each vertex that scores higher there than by staying.

    `links` is grouped by row. Its rows, like the indexes of `leaders`, are relative to `shard`.
    """
    row_totals = level.matrix.row_totals
    is_row_start = mark_run_starts(links.row)
    rows = links.row[is_row_start]
    run_indexes = np.cumsum(is_row_start) - 1  # For each link, the index of its row in `rows`.
    strengths, loops = select_elements(rows, *row_totals.read_columns(shard, "strength", "loop"))
    unit_costs = level.compute_penalties(row_totals.list_vertices(shard)[rows]) * strengths
    is_current = links.column == leaders.take(links.row)
    current_weights = np.bincount(run_indexes, links.weight * is_current, len(rows))
    remaining_volumes = volume_table.look_up_values("volume", leaders[rows]) - strengths
    stay_scores = DEFAULT_STAY_BIAS * current_weights - unit_costs * remaining_volumes
    thresholds = np.maximum(stay_scores, COHESION * loops / 2) + TOLERANCE * strengths
    thresholds = thresholds.take(run_indexes)

    # A score is at most the link's weight, which rules out most links without a volume lookup.
    candidates = np.flatnonzero(~is_current & (links.weight > thresholds))
    links = links.select_entries(candidates)
    run_indexes, thresholds = select_elements(candidates, run_indexes, thresholds)
    volumes = volume_table.look_up_values("volume", links.column)
    scores = links.weight - unit_costs.take(run_indexes) * volumes
    best_indexes = _find_best_links(links, scores)
    return links.select_entries(best_indexes[scores[best_indexes] > thresholds[best_indexes]])


def _filter_moves(
    level: StagedLevel, sweep_index: int, proposed_moves: Entries, volume_table: KeyedTable
) -> Entries:
    """Filter `proposed_moves` to the vertices whose hash bit equals the parity of `sweep_index`.

    Two singletons that are both active could swap communities, so the move of the lower one to the
    higher one is dropped.
    """
    # The bit depends on the level, so that neighbours with equal bits on one differ on the next.
    hash_bit = (sweep_index // 2 + _HASH_BIT_OFFSET_PER_LEVEL * level.depth) % _HASH_BITS

    def is_active(vertices: Array) -> Array:
        hashes = level.vertices.look_up_values("hash", vertices)
        return np.asarray((hashes >> np.uint64(hash_bit)) % 2 == sweep_index % 2)

    def is_singleton(vertices: Array) -> Array:
        strengths = level.matrix.row_totals.look_up_values("strength", vertices)
        return np.asarray(volume_table.look_up_values("volume", vertices) == strengths)

    moves = proposed_moves.select_entries(is_active(proposed_moves.row))
    # Each condition is looked up only for the moves that satisfy the previous ones.
    may_swap = moves.row < moves.column
    may_swap[may_swap] = is_active(moves.column[may_swap])
    may_swap[may_swap] = is_singleton(moves.column[may_swap])
    may_swap[may_swap] = is_singleton(moves.row[may_swap])
    return moves.select_entries(~may_swap)


def _find_best_links(links: Entries, scores: Array) -> Array:
    """Return the index of the highest of `scores` in each row. The lowest leader wins a tie.

    `links` must be grouped by row.
    """
    is_row_start = mark_run_starts(links.row)
    run_indexes = np.cumsum(is_row_start) - 1
    row_starts = np.flatnonzero(is_row_start)
    has_max_score = scores == np.maximum.reduceat(scores, row_starts)[run_indexes]
    tied_leaders = np.where(has_max_score, links.column, np.iinfo(np.int32).max)
    min_leaders = np.minimum.reduceat(tied_leaders, row_starts)
    return np.flatnonzero(tied_leaders == min_leaders[run_indexes])
