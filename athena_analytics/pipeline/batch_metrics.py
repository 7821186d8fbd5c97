"""The metrics that the catalogue stores for each scope of a batch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from athena_analytics.analysis import decay
from athena_analytics.analysis.scope_metrics import measure_scopes
from athena_analytics.pipeline.backends.backend import BackendResult, GraphCounts
from athena_analytics.settings.selection import Selection
from athena_analytics.snapshot.catalogue import ScopeMetrics
from athena_analytics.snapshot.packing import SnapshotTables
from athena_analytics.snapshot.scope_batch import decode_scopes


def get_single_scope_metrics(result: BackendResult, counts: GraphCounts) -> ScopeMetrics:
    """Return the metrics of a batch of one scope, which `result` and `counts` already contain."""
    metrics = result.metrics
    return ScopeMetrics(
        vertex_count=counts.vertex_count,
        edge_count=counts.edge_count,
        skipped_edges=counts.skipped_edges,
        untimed_edges=counts.untimed_edges,
        lone_count=metrics.lone_count,
        topic_counts=tuple(metrics.topic_counts),
        modularity=metrics.modularity,
        largest_share=metrics.largest_share,
        bridge_count=metrics.bridge_count,
        weights_as_of=metrics.weights_as_of,
    )


def measure_batch_scopes(
    tables: SnapshotTables, scope_count: int, selection: Selection
) -> list[ScopeMetrics]:
    """Return the metrics of each of the `scope_count` scopes in `tables`, with `weights_as_of`."""
    reference_times = np.full(scope_count, -np.inf)
    if selection.half_life:
        scopes = decode_scopes(tables.read_table("entities", ["scope"])[0])
        sources, timestamps = map(
            np.asarray, tables.read_table("edges", ["source", "time"]).columns
        )
        np.maximum.at(
            reference_times, scopes[sources], decay.round_up_to_half_life(timestamps, selection)
        )
    scope_metrics = measure_scopes(tables, scope_count)
    return [
        replace(metrics, weights_as_of=as_of if as_of > -np.inf else None)
        for metrics, as_of in zip(scope_metrics, reference_times.tolist(), strict=True)
    ]


def sum_content_counts(scope_metrics: Sequence[ScopeMetrics]) -> tuple[int, int, int]:
    """Return the total vertex count, community count and bridge count of `scope_metrics`."""
    return (
        sum(metrics.vertex_count for metrics in scope_metrics),
        sum(metrics.topic_counts[0] for metrics in scope_metrics if metrics.topic_counts),
        sum(metrics.bridge_count for metrics in scope_metrics),
    )
