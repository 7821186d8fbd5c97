"""The rounds of the distributed search. A level that fits one task is searched there locally.

Unless stated otherwise, a function that takes `leaders` deletes that table and returns a new one.
"""

from typing import NamedTuple

import numpy as np

from athena_analytics.pipeline.backends.spark.cluster import Cluster, TaskInput
from athena_analytics.pipeline.backends.spark.communities.level import (
    StagedLevel,
    contract_level,
    project_leaders,
)
from athena_analytics.pipeline.backends.spark.communities.sweeps import (
    MIN_MOVING_FRACTION,
    propagate_leaders,
    run_sweep,
)
from athena_analytics.pipeline.backends.spark.communities.task_groups import (
    HashPartitioner,
    SearchOptions,
    build_partitioner,
    search_task_groups,
)
from athena_analytics.pipeline.backends.spark.components import find_components
from athena_analytics.pipeline.backends.spark.group_totals import (
    SEARCH_ACTIVITY,
    compute_group_totals,
)
from athena_analytics.pipeline.backends.spark.tables import VertexTable

_MAX_SWEEPS = 8
_MAX_SUBGROUP_SWEEPS = 4
_MIN_MODULARITY_GAIN = 5e-4  # The search has converged after a round that gains less.
_REFINEMENT_OPTIONS = SearchOptions(is_eager=False, max_rounds=1, is_refinement=True)


class StagedCommunities(NamedTuple):
    """Connected communities, each led by its lowest vertex. `rounds` counts distributed rounds."""

    leaders: VertexTable
    converged: bool
    rounds: int


def run_distributed_search(
    cluster: Cluster, level: StagedLevel, initial_leaders: VertexTable | None, max_rounds: int
) -> StagedCommunities:
    """Improve the communities of `level` until a round gains little, or for `max_rounds` rounds.

    The search starts from `initial_leaders`, which is deleted, or from singletons if that is None.
    """
    options = SearchOptions(is_eager=initial_leaders is None, max_rounds=max_rounds)
    leaders = initial_leaders or _grow_communities(cluster, level, max_rounds)
    modularity = level.compute_modularity(compute_group_totals(cluster, level.matrix, leaders))
    for round_number in range(1, max_rounds + 1):
        previous_modularity = modularity
        leaders = _run_round(cluster, level, leaders, round_number, options)
        modularity = level.compute_modularity(compute_group_totals(cluster, level.matrix, leaders))
        if modularity - previous_modularity < _MIN_MODULARITY_GAIN:
            return StagedCommunities(leaders, True, round_number)
    return StagedCommunities(leaders, False, max_rounds)


def _grow_communities(cluster: Cluster, level: StagedLevel, max_rounds: int) -> VertexTable:
    """Return communities of `level` from singletons, by alternating propagation and contraction."""
    if cluster.fits_in_task(level.matrix.entry_count):
        options = SearchOptions(is_eager=True, max_rounds=max_rounds)
        return search_task_groups(cluster, level, None, options)
    leaders, moving_fraction = propagate_leaders(cluster, level, _MAX_SWEEPS)
    if moving_fraction < MIN_MOVING_FRACTION:
        return leaders
    return _merge_communities(cluster, level, leaders, max_rounds)


def _merge_communities(
    cluster: Cluster, level: StagedLevel, leaders: VertexTable, max_rounds: int
) -> VertexTable:
    """Contract the communities of `leaders`, and merge them by a search of the contracted level."""
    coarse_level = contract_level(cluster, level, leaders)
    coarse_leaders = _grow_communities(cluster, coarse_level, max_rounds)
    merged_leaders = project_leaders(cluster, leaders, coarse_leaders)
    coarse_level.matrix.delete_files()
    return merged_leaders


def _run_round(
    cluster: Cluster,
    level: StagedLevel,
    leaders: VertexTable,
    round_number: int,
    options: SearchOptions,
) -> VertexTable:
    """Move vertices and then subgroups across all of `level`, and then search each task group.

    `round_number` selects the sweeps' hash bit and the partitioner's salt.
    """
    for sweep_index in (2 * round_number, 2 * round_number + 1):
        leaders, moving_fraction = run_sweep(cluster, level, leaders, sweep_index)
        if not moving_fraction:
            break
    leaders = _move_subgroups(cluster, level, leaders, round_number, options)
    partitioner = build_partitioner(cluster, level, leaders, round_number)
    connected_leaders = None
    if partitioner.has_oversized_buckets:
        # The local search makes communities connected, and these communities do not reach it.
        connected_leaders = find_components(
            cluster, level.matrix, leaders, ignore_zero_weights=True
        )
    new_leaders = search_task_groups(
        cluster, level, leaders, options, partitioner, connected_leaders
    )
    leaders.delete_files()
    if connected_leaders:
        connected_leaders.delete_files()
    return new_leaders


def _move_subgroups(
    cluster: Cluster,
    level: StagedLevel,
    leaders: VertexTable,
    round_number: int,
    options: SearchOptions,
) -> VertexTable:
    """Split each community of `leaders` into subgroups, and move those on a contracted level."""
    partitioner = build_partitioner(cluster, level, leaders, round_number)
    oversized_subgroups = None
    should_dissolve = False
    if partitioner.has_oversized_buckets:
        oversized_subgroups, moving_fraction = _grow_oversized_subgroups(
            cluster, level, leaders, partitioner
        )
        # If almost no vertex joins another, there is no structure that justifies those communities.
        should_dissolve = moving_fraction < MIN_MOVING_FRACTION
    subgroups = search_task_groups(
        cluster, level, leaders, _REFINEMENT_OPTIONS, partitioner, oversized_subgroups
    )
    if oversized_subgroups and should_dissolve:
        leaders = _dissolve_oversized(cluster, leaders, partitioner, oversized_subgroups)

    # A subgroup has the position of one of its members, so `leaders` is valid on the coarse level.
    coarse_level = contract_level(cluster, level, subgroups)
    if cluster.fits_in_task(coarse_level.matrix.entry_count):
        coarse_leaders = search_task_groups(cluster, coarse_level, leaders, options)
    elif oversized_subgroups:
        coarse_leaders = _run_round(cluster, coarse_level, leaders, round_number, options)
    else:
        coarse_leaders = _merge_communities(cluster, coarse_level, leaders, options.max_rounds)
    leaders.delete_files()
    if oversized_subgroups:
        oversized_subgroups.delete_files()
    coarse_level.matrix.delete_files()
    return project_leaders(cluster, subgroups, coarse_leaders)


def _grow_oversized_subgroups(
    cluster: Cluster, level: StagedLevel, leaders: VertexTable, partitioner: HashPartitioner
) -> tuple[VertexTable, float]:
    """Grow connected subgroups by sweeps, inside the communities that are in no task group.

    `leaders` is not deleted. Return the subgroups, and the moving fraction of the first sweep.
    """
    oversized_leaders = cluster.create_vertex_table("leaders", like=leaders)

    def select_oversized(shard: int, _: TaskInput) -> None:
        shard_leaders = leaders.read_column(shard, "leader")
        is_oversized = partitioner.find_task_groups(shard_leaders) < 0
        oversized_leaders.write_shard(shard, {"leader": np.where(is_oversized, shard_leaders, -1)})

    cluster.run_job(SEARCH_ACTIVITY, (leaders.shard_count, select_oversized))
    propagated_leaders, moving_fraction = propagate_leaders(
        cluster, level, _MAX_SUBGROUP_SWEEPS, oversized_leaders
    )
    subgroups = find_components(cluster, level.matrix, propagated_leaders, ignore_zero_weights=True)
    oversized_leaders.delete_files()
    propagated_leaders.delete_files()
    return subgroups, moving_fraction


def _dissolve_oversized(
    cluster: Cluster, leaders: VertexTable, partitioner: HashPartitioner, subgroups: VertexTable
) -> VertexTable:
    """Replace each community of `leaders` that is in no task group by its `subgroups`."""
    new_leaders = cluster.create_vertex_table("leaders", like=leaders)

    def write_leaders(shard: int, _: TaskInput) -> None:
        vertices = leaders.list_vertices(shard)
        community_leaders = leaders.look_up_values("leader", vertices)
        subgroup_leaders = subgroups.look_up_values("leader", vertices)
        is_oversized = partitioner.find_task_groups(community_leaders) < 0
        shard_leaders = np.where(is_oversized, subgroup_leaders, community_leaders)
        new_leaders.write_shard(shard, {"leader": shard_leaders})

    cluster.run_job(SEARCH_ACTIVITY, (leaders.shard_count, write_leaders))
    leaders.delete_files()
    return new_leaders
