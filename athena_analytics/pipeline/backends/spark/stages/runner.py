"""Run a stage distributed, or with its local kernel if the graph fits one task."""

from collections.abc import Callable
from typing import Any

from athena_analytics.algorithms.catalogue.stage import StageRequest
from athena_analytics.analysis.schemas import format_attribute_column, get_column_array
from athena_analytics.graph.arrays import copy_arrays
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.pipeline.backends.backend import StageOutput
from athena_analytics.pipeline.backends.spark.cluster import Cluster, TaskInput
from athena_analytics.pipeline.backends.spark.stages.degree import compute_degree
from athena_analytics.pipeline.backends.spark.stages.inputs import StagedResult, StageInputs
from athena_analytics.pipeline.backends.spark.stages.pagerank import compute_pagerank
from athena_analytics.pipeline.backends.spark.stages.triangle_count import count_triangles
from athena_analytics.pipeline.backends.spark.stages.wcc import compute_wcc
from athena_analytics.pipeline.backends.spark.tables import VertexTable
from athena_analytics.runtime.progress import ignore_progress

_DISTRIBUTED_STAGES: dict[str, Callable[[Cluster, StageInputs, Any], StagedResult]] = {
    "degree": compute_degree,
    "pagerank": compute_pagerank,
    "triangle_count": count_triangles,
    "wcc": compute_wcc,
}


def run_cluster_stage(
    cluster: Cluster, stage_inputs: StageInputs, request: StageRequest
) -> StageOutput:
    """Run the stage of `request` on `cluster`. The output's values are read one shard at a time."""
    counts = stage_inputs.graph.counts
    if max(counts.edge_count, counts.vertex_count) <= cluster.max_task_edges:
        result = _run_in_one_task(cluster, stage_inputs, request)
    else:
        result = _DISTRIBUTED_STAGES[request.stage.name](cluster, stage_inputs, request.params)
    shards = map(result.table.read_shard, range(result.table.shard_count))
    return StageOutput(shards, result.rounds, result.converged, result.summary)


def _run_in_one_task(
    cluster: Cluster, stage_inputs: StageInputs, request: StageRequest
) -> StagedResult:
    """Load the whole graph in one task, and run the local implementation of `request.stage`."""
    stage_name = request.stage.name
    params = request.params
    staged_graph = stage_inputs.graph
    single_shard_bounds = staged_graph.vertices.bounds[[0, -1]]
    table = VertexTable(cluster.create_directory(stage_name), 1, single_shard_bounds)

    def run_local_stage(_task: int, _: TaskInput) -> StagedResult:
        vertices = staged_graph.vertices.read_all_shards()
        edges = staged_graph.edges.read_all_shards()
        attributes = {
            name: get_column_array(vertices, format_attribute_column(name))
            for name in params.get_vertex_attributes()
        }
        community_ids = get_column_array(stage_inputs.community_ids.read_all_shards(), "community")
        graph = NumberedGraph(
            get_column_array(vertices, "_id"),
            *copy_arrays(edges, "source", "target"),
            *copy_arrays(staged_graph.weights.read_all_shards(), "weight"),
            directed=not stage_inputs.is_undirected,
            attributes=attributes | {"community_id": community_ids},
            edge_attributes={
                name: get_column_array(edges, format_attribute_column(name))
                for name in params.get_edge_attributes()
            },
        )
        result = request.stage.run(graph, params, ignore_progress)
        table.write_shard(0, result.columns)
        return StagedResult(table, result.rounds, result.converged, result.summary)

    staged_result: StagedResult = cluster.run_job(stage_name, (1, run_local_stage))[0]
    return staged_result
