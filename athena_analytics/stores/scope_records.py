"""Conversions between run records and the per-scope metrics in the catalogue."""

from collections.abc import Sequence
from dataclasses import fields
from itertools import zip_longest
from typing import Any

from athena_analytics.snapshot.catalogue import CatalogueRoot, ScopeEntry, ScopeMetrics
from athena_analytics.stores.run_record import RunRecord, StageReport

_SUMMED_FIELDS = (
    "vertex_count",
    "edge_count",
    "skipped_edges",
    "lone_count",
    "bridge_count",
    "cross_tenant_edges",
    "untimed_edges",
)


def extract_scope_metrics(record: RunRecord) -> ScopeMetrics:
    """Return the metrics in `record`, which describes one scope. A null becomes the default."""
    values = {
        field.name: value
        for field in fields(ScopeMetrics)
        if (value := getattr(record, field.name)) is not None
    }
    # Here None is kept, because it marks a result that was stored without edges.
    values["topic_counts"] = record.topic_counts and tuple(record.topic_counts)
    return ScopeMetrics(**values)


def make_scope_record(entry: ScopeEntry, root: CatalogueRoot) -> RunRecord:
    """Return the record of the last run that checked the scope of `entry`, for that scope alone.

    If a later run skipped the scope as unchanged, the id and the clock come from `root`.
    """
    was_skipped = entry.error is None and entry.updated_at < root.checked_at
    context = root.context if was_skipped and root.context else entry.context
    metrics = entry.figures
    values = {field.name: getattr(metrics, field.name) for field in fields(metrics)}
    values |= {
        "state": "failed" if entry.error else "done",
        "error": entry.error,
        "stages": dict.fromkeys(entry.stages, StageReport(state="done", seconds=0)),
        "topic_counts": metrics.topic_counts and list(metrics.topic_counts),
        "community_count": metrics.topic_counts and metrics.topic_counts[0],
    }
    return RunRecord.model_validate_json(context).model_copy(update=values)


def aggregate_scope_metrics(entries: Sequence[ScopeEntry]) -> dict[str, Any]:
    """Return the run record fields that aggregate the metrics of `entries`.

    `modularity` is the mean over the scopes, weighted by their edge counts.
    """
    scopes = [entry.figures for entry in entries]
    totals: dict[str, Any] = {
        name: sum(getattr(scope, name) for scope in scopes) for name in _SUMMED_FIELDS
    }
    counts_by_level = zip_longest(
        (0,), *(scope.topic_counts or () for scope in scopes), fillvalue=0
    )
    topic_counts = list(map(sum, counts_by_level))
    modularities = [
        (scope.modularity, scope.edge_count) for scope in scopes if scope.modularity is not None
    ]
    modularity_sum = sum(modularity * edge_count for modularity, edge_count in modularities)
    modularity_edge_count = sum(edge_count for _, edge_count in modularities)
    max_community_size = max(
        ((scope.largest_share or 0) * scope.vertex_count for scope in scopes), default=0
    )
    largest_fraction = max_community_size / totals["vertex_count"] if max_community_size else None
    convergence_flags = [scope.converged for scope in scopes if scope.converged is not None]
    return totals | {
        "scope_count": len(entries),
        "ended_edges": sum(scope.ended_edges for scope in scopes) or None,
        "duplicate_count": sum(scope.duplicate_count or 0 for scope in scopes),
        "topic_counts": topic_counts,
        "community_count": topic_counts[0],
        "modularity": modularity_sum / modularity_edge_count if modularity_edge_count else None,
        "largest_share": largest_fraction,
        "converged": all(convergence_flags) if convergence_flags else None,
    }
