"""Prometheus metrics, computed at each scrape from the stored run records only."""

from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from athena_analytics.interfaces.http.status import StatusReader
from athena_analytics.stores.run_record import (
    DURATION_BUCKET_SECONDS,
    FINAL_STATES,
    DurationHistogram,
    RunRecord,
    RunState,
    RunTotals,
)

_METRIC_PREFIX = "memos_analytics_"
_ACTIVE_STATES = tuple(state for state in get_args(RunState) if state not in FINAL_STATES)
# Each row has a gauge's name, the RunRecord field with its value, and its help text.
_RESULT_GAUGES = (
    ("scopes", "scope_count", "Scopes in the stored result."),
    ("vertices", "vertex_count", "Vertices in the stored result."),
    ("edges", "edge_count", "Edges from which the stored result was computed."),
    ("skipped_edges", "skipped_edges", "Dangling edges excluded from the stored result."),
    ("ended_edges", "ended_edges", "Expired edges excluded from the stored result."),
    ("communities", "community_count", "Communities in the stored result."),
    ("lone_vertices", "lone_count", "Isolated vertices, which `communities` does not count."),
    ("likely_duplicates", "duplicate_count", "Pairs of vertices that are likely duplicates."),
    ("modularity", "modularity", "Modularity of the stored result."),
    ("largest_share", "largest_share", "Fraction of the vertices in the largest community."),
    ("moved_vertices", "moved", "Vertices whose community changed in the stored run."),
    ("removed_vertices", "removed", "Vertices that the stored run removed from the result."),
    ("written_vertices", "written", "Vertices that the stored run wrote."),
)


class StoreCollector(Collector):
    """Collects metrics from the status that `status_reader` returns.

    While the store is down, it reports the last known values, so that alerts keep their state.
    """

    def __init__(self, status_reader: StatusReader) -> None:
        self._status_reader = status_reader

    def collect(self) -> Iterator[Metric]:
        """Yield `store_up`, and all other metrics if the store has ever been read."""
        status, is_store_up = self._status_reader.read_status()
        yield _make_gauge("store_up", "1 if the store responded to this scrape.", is_store_up)
        if status:
            yield _make_state_gauge(status.latest_record)
            yield from _collect_totals_metrics(status.totals)
            yield from _collect_last_run_metrics(status.totals.last_run)
            yield from _collect_result_metrics(status.result_record)


def _make_state_gauge(latest_record: RunRecord | None) -> Metric:
    """Return a gauge that is 1 for the state of `latest_record`, or for `idle` if it finished."""
    current_state = "idle"
    if latest_record and not latest_record.is_finished:
        current_state = latest_record.state
    values = {state: state == current_state for state in ("idle", *_ACTIVE_STATES)}
    return _make_labeled_gauge("state", "1 for the job's current state.", "state", values)


def _collect_totals_metrics(totals: RunTotals) -> Iterator[Metric]:
    """Yield the metrics that accumulate over all runs."""
    run_counter = CounterMetricFamily(f"{_METRIC_PREFIX}runs", "Finished runs.", labels=["outcome"])
    for outcome in (*FINAL_STATES, "dry_run"):
        run_counter.add_metric([outcome], totals.outcomes.get(outcome, 0))
    yield run_counter
    yield _make_gauge(
        "last_success_timestamp_seconds",
        "Unix time of the last successful run, or 0 if there is none. Dry runs do not count.",
        totals.last_success.timestamp() if totals.last_success else 0,
    )
    yield _make_histogram(
        "pregel_duration_seconds",
        "Duration of community detection, on any back end.",
        totals.communities,
    )
    yield _make_histogram(
        "bridge_calc_duration_seconds", "Duration of bridge scoring.", totals.bridges
    )


def _collect_last_run_metrics(record: RunRecord | None) -> Iterator[Metric]:
    """Yield the metrics of the last full run, whose `record` is None if there has been none."""
    outcomes = {state: record is not None and record.state == state for state in FINAL_STATES}
    yield _make_labeled_gauge(
        "last_run_outcome", "1 for the outcome of the last full run.", "outcome", outcomes
    )
    if record is None:
        return
    yield _make_labeled_gauge(
        "phase_seconds", "Duration of each phase of the last full run.", "phase", record.timings
    )
    optional_gauges = (
        ("changed_scopes", "Scopes that changed in the last full run.", record.changed_scope_count),
        ("failed_scopes", "Scopes that failed in the last full run.", record.failed_scope_count),
        ("peak_memory_bytes", "Peak memory of the last full run.", record.peak_memory),
    )
    for name, help_text, value in optional_gauges:
        if value is not None:
            yield _make_gauge(name, help_text, value)


def _collect_result_metrics(record: RunRecord | None) -> Iterator[Metric]:
    """Yield the metrics of the stored result, whose `record` is None if there is no result."""
    bridge_count = record.bridge_count if record else None
    yield _make_gauge("bridges_found_total", "Bridges in the stored result.", bridge_count or 0)
    is_fallback = bool(record and record.fallback_reason)
    yield _make_gauge("fallback", "1 if a fallback back end computed the result.", is_fallback)
    if record is None:
        return
    for name, field_name, help_text in _RESULT_GAUGES:
        value = getattr(record, field_name)
        if value is not None:
            yield _make_gauge(name, help_text, value)


def _make_gauge(name: str, help_text: str, value: float) -> Metric:
    return GaugeMetricFamily(_METRIC_PREFIX + name, help_text, value)


def _make_labeled_gauge(
    name: str, help_text: str, label_name: str, values_by_label: Mapping[str, float]
) -> Metric:
    family = GaugeMetricFamily(_METRIC_PREFIX + name, help_text, labels=[label_name])
    for label_value, value in values_by_label.items():
        family.add_metric([label_value], value)
    return family


def _make_histogram(name: str, help_text: str, histogram: DurationHistogram) -> Metric:
    buckets = list(zip(map(str, DURATION_BUCKET_SECONDS), histogram.buckets, strict=True))
    buckets.append(("+Inf", histogram.count))
    return HistogramMetricFamily(_METRIC_PREFIX + name, help_text, buckets, histogram.sum)
