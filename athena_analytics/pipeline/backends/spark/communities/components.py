"""Find communities per connected component: locally if it fits one task, and else distributed."""

from functools import partial

import numpy as np

from athena_analytics.algorithms.communities import Communities, find_communities
from athena_analytics.graph.arrays import Array
from athena_analytics.graph.types import Undirected
from athena_analytics.pipeline.backends.spark.affinity import StagedAffinities
from athena_analytics.pipeline.backends.spark.cluster import Cluster
from athena_analytics.pipeline.backends.spark.communities.level import StagedLevel
from athena_analytics.pipeline.backends.spark.communities.search import (
    StagedCommunities,
    run_distributed_search,
)
from athena_analytics.pipeline.backends.spark.communities.task_groups import (
    RoutingPlan,
    route_to_single_task,
    run_local_searches,
)
from athena_analytics.pipeline.backends.spark.components import find_components
from athena_analytics.pipeline.backends.spark.group_totals import compute_group_totals
from athena_analytics.pipeline.backends.spark.matrix import MatrixBlock
from athena_analytics.pipeline.backends.spark.tables import VertexTable
from athena_analytics.runtime.progress import ignore_progress
from athena_analytics.settings.job import JobSettings


def find_communities_by_component(
    cluster: Cluster,
    settings: JobSettings,
    vertex_table: VertexTable,
    affinities: StagedAffinities,
    previous_paths: VertexTable | None,
) -> StagedCommunities:
    """Find the communities of `affinities`.

    A component that fits one task gets exactly the communities that the `local` back end finds.

    Args:
        cluster: Runs the jobs.
        settings: Has the resolution and the round limit.
        vertex_table: Has the `hash` of each id.
        affinities: The graph to search.
        previous_paths: `PreviousTopics.path_table` for a warm start, or None for a cold start.
    """
    matrix = affinities.matrix

    def search_subgraph(vertices: Array, view: Undirected) -> Communities:
        initial_membership = None
        if previous_paths:
            initial_membership = np.array(previous_paths.look_up_values("topic0", vertices))
        return find_communities(
            view,
            np.array(vertex_table.look_up_values("hash", vertices)),
            initial_membership,
            resolution=settings.resolution,
            max_rounds=settings.max_rounds,
            progress=ignore_progress,
        )

    if cluster.fits_in_task(matrix.entry_count):
        plan = RoutingPlan(1, route_to_single_task)
        return StagedCommunities(*run_local_searches(cluster, matrix, plan, search_subgraph), 0)

    component_leaders = affinities.component_leaders or find_components(
        cluster, matrix, ignore_zero_weights=True
    )
    components = compute_group_totals(cluster, matrix, component_leaders)
    entry_counts = components.read_column("entry_count")
    capacity = cluster.max_task_entries
    distributed = None
    if (entry_counts > capacity).any():
        level = StagedLevel(matrix, vertex_table, components, settings.resolution)
        initial_leaders = None
        if previous_paths:
            # A previous community may no longer be connected, and may span several components.
            initial_leaders = find_components(
                cluster, matrix, previous_paths, ignore_zero_weights=True
            )
        distributed = run_distributed_search(cluster, level, initial_leaders, settings.max_rounds)
        has_small_components = ((entry_counts > 0) & (entry_counts <= capacity)).any()
        if not has_small_components:
            return distributed

    def route_small_components(block: MatrixBlock) -> Array:
        is_small = components.look_up_by_vertex("entry_count", block.vertices) <= capacity
        task_groups = components.look_up_by_vertex("task_group", block.vertices)
        entry_task_groups = np.where(is_small, task_groups, -1)[block.row]
        return np.where(block.mark_internal_entries(component_leaders), entry_task_groups, -1)

    plan = RoutingPlan(components.task_group_count, route_small_components)
    if distributed is None:
        return StagedCommunities(*run_local_searches(cluster, matrix, plan, search_subgraph), 0)
    plan = plan._replace(get_default_leaders=partial(distributed.leaders.look_up_values, "leader"))
    leaders, converged = run_local_searches(cluster, matrix, plan, search_subgraph)
    return StagedCommunities(leaders, converged and distributed.converged, distributed.rounds)
