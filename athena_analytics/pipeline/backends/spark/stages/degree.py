"""The distributed `degree` stage. Each task pre-aggregates its edges, so a hub shuffles one row."""

import numpy as np

from athena_analytics.algorithms.catalogue.ranks import DegreeParams
from athena_analytics.graph.arrays import aggregate_by, get_arrays
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleOutput,
    TaskInput,
    TaskOutput,
)
from athena_analytics.pipeline.backends.spark.stages.inputs import (
    StagedResult,
    StageInputs,
    summarise_staged_scores,
)


def compute_degree(
    cluster: Cluster, stage_inputs: StageInputs, params: DegreeParams
) -> StagedResult:
    """Count the edges into and out of each vertex, or sum their weights if `params.weighted`."""
    graph = stage_inputs.graph
    vertices = graph.vertices
    degree_table = cluster.create_vertex_table("degree", like=vertices)
    max_neighbours = graph.counts.vertex_count - 1

    def send_partial_degrees(shard: int, _: TaskInput) -> TaskOutput:
        source, target, weights = graph.read_entries(shard)
        increments = weights if params.weighted else np.ones(len(weights), np.int64)
        output = {}
        for direction, endpoints in (("in", target), ("out", source)):
            sums = aggregate_by({"vertex": endpoints, "degree": increments}, "vertex", degree="sum")
            shards = vertices.find_shards(np.asarray(sums["vertex"]))
            output[direction] = ShuffleOutput(shards, sums)
        return output

    def write_degrees(shard: int, inputs: TaskInput) -> None:
        degrees = {
            direction: vertices.sum_by_vertex(shard, *get_arrays(sums, "vertex", "degree"))
            for direction, sums in inputs.items()
        }
        degrees["both"] = degrees["in"] + degrees["out"]
        if stage_inputs.is_undirected:
            degrees["in"] = degrees["both"]
            degrees["out"] = degrees["both"]
        columns = {
            "degree": degrees[params.direction],
            "degree_in": degrees["in"],
            "degree_out": degrees["out"],
        }
        if params.normalized:
            for name, values in columns.items():
                columns[name] = values / max_neighbours if max_neighbours else np.ones(len(values))
        degree_table.write_shard(shard, columns)

    cluster.run_job(
        "degree",
        (graph.edges.shard_count, send_partial_degrees),
        (vertices.shard_count, write_degrees),
    )
    summary = summarise_staged_scores(cluster, vertices, degree_table, "degree")
    return StagedResult(degree_table, summary=summary)
