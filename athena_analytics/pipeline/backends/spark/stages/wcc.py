"""The distributed `wcc` stage: weakly connected components."""

import numpy as np

from athena_analytics.algorithms.catalogue.structure import WccParams
from athena_analytics.graph.arrays import aggregate_by
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleOutput,
    TaskInput,
    TaskOutput,
)
from athena_analytics.pipeline.backends.spark.components import find_components
from athena_analytics.pipeline.backends.spark.stages.inputs import StagedResult, StageInputs


def compute_wcc(cluster: Cluster, stage_inputs: StageInputs, params: WccParams) -> StagedResult:
    """Label each vertex of `stage_inputs.graph` with the lowest id in its component."""
    leaders = find_components(cluster, stage_inputs.adjacency, ignore_zero_weights=False)
    shard_count = leaders.shard_count
    label_table = cluster.create_vertex_table("wcc", like=leaders)

    def write_labels(shard: int, _: TaskInput) -> TaskOutput:
        shard_leaders = leaders.read_column(shard, "leader")
        labels = stage_inputs.graph.vertices.look_up_column("_id", shard_leaders)
        label_table.write_shard(shard, {"wcc": labels})
        rows = {"leader": shard_leaders, "size": shard_leaders}
        sizes = aggregate_by(rows, "leader", size="count")
        return {"sizes": ShuffleOutput(np.asarray(sizes["leader"]) % shard_count, sizes)}

    def count_components(_task: int, inputs: TaskInput) -> tuple[int, int]:
        sizes = np.asarray(aggregate_by(inputs["sizes"], "leader", size="sum")["size"])
        return len(sizes), int(sizes.max(initial=0))

    results = cluster.run_job("wcc", (shard_count, write_labels), (shard_count, count_components))
    component_counts, max_sizes = zip(*results, strict=True)
    summary = {"count": sum(component_counts), "largest": max(max_sizes)}
    return StagedResult(label_table, summary=summary)
