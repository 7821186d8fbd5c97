"""Apply the time decay of `analysis/decay.py` to the staged edges."""

from dataclasses import replace

import numpy as np

from athena_analytics.analysis import decay
from athena_analytics.graph.arrays import Array, aggregate_by
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleOutput,
    TaskInput,
    TaskOutput,
)
from athena_analytics.pipeline.backends.spark.components import find_components
from athena_analytics.pipeline.backends.spark.graph import StagedGraph
from athena_analytics.settings.selection import Selection

# The limit on a component's decay relative to the newest one. All components share one float32
# matrix, in which the weights of an older component would underflow.
_MIN_COMPONENT_FACTOR = 2.0**-30


def decay_staged_weights(cluster: Cluster, graph: StagedGraph, selection: Selection) -> StagedGraph:
    """Return `graph` with its weights decayed by `selection.half_life`, if that is set."""
    if selection.half_life is None or not graph.counts.edge_count:
        return graph
    shard_count = graph.edges.shard_count
    undecayed_matrix = graph.build_undirected_matrix(cluster)
    component_leaders = find_components(cluster, undecayed_matrix, ignore_zero_weights=True)
    undecayed_matrix.delete_files()
    latest_time_table = cluster.create_table("latest-times", 1)
    weight_table = cluster.create_table("weights", shard_count)

    def read_edges(shard: int) -> tuple[Array, Array, Array]:
        source, weights, times = graph.edges.read_columns(shard, "source", "weight", "time")
        return component_leaders.look_up_values("leader", source), weights, times

    def find_latest_times(shard: int, _: TaskInput) -> TaskOutput:
        components, _weights, times = read_edges(shard)
        rows = {"component": components, "time": decay.round_up_to_half_life(times, selection)}
        return {"times": ShuffleOutput(0, aggregate_by(rows, "component", time="max"))}

    def merge_latest_times(_task: int, inputs: TaskInput) -> TaskOutput:
        rows = aggregate_by(inputs["times"], "component", time="max")
        latest_time_table.write_shard(0, rows.sort_by("component"))
        return {}

    def write_weights(shard: int, _: TaskInput) -> tuple[float, float]:
        components, weights, times = read_edges(shard)
        all_components, latest_times = latest_time_table.read_columns(0, "component", "time")
        component_as_of = latest_times[np.searchsorted(all_components, components)]
        graph_as_of = float(latest_times.max())
        weights = decay.apply_decay(
            weights, times, selection, component_as_of, decay.MAX_COMPONENT_HALVINGS
        )
        component_factors = decay.compute_decay_factor(component_as_of, graph_as_of, selection)
        weights *= np.maximum(component_factors, _MIN_COMPONENT_FACTOR)
        weight_table.write_shard(shard, {"weight": weights})
        return float(weights.max(initial=0)), graph_as_of

    results = cluster.run_job(
        "decaying weights",
        (shard_count, find_latest_times),
        (1, merge_latest_times),
        (shard_count, write_weights),
    )
    component_leaders.delete_files()
    max_weight, weights_as_of = max(results)
    return replace(graph, weights=weight_table, max_weight=max_weight, weights_as_of=weights_as_of)
