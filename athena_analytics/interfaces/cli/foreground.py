"""Runs in the foreground: the progress display, cancellation by signal, and the run summary."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

lazy from rich import progress as rich_progress
lazy from rich.console import Console

from athena_analytics.pipeline import wiring
from athena_analytics.queries.text import format_count, sanitize_text
from athena_analytics.runtime.progress import Progress, ignore_progress
from athena_analytics.settings.job import JobSettings
from athena_analytics.stores.run_record import RunActivity, RunRecord
lazy from athena_analytics.analysis.duplicates import MAX_FULL_SEARCH_VERTICES

type _SummaryRows = Iterator[tuple[str, str]]  # Pairs of label and value.


def run_in_foreground(settings: JobSettings) -> RunRecord:
    """Run the job with `settings` in this process, and return its record.

    The first SIGINT or SIGTERM cancels the run. A second one terminates the process immediately.
    """
    cancel_event = threading.Event()

    def handle_signal(signal_number: int, _: object) -> None:
        cancel_event.set()
        signal.signal(signal_number, signal.SIG_DFL)

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handle_signal)
    with display_progress() as progress:

        def report_activity(record: RunRecord) -> None:
            activity = record.activity or RunActivity(task=record.state)
            progress(activity.task, activity.done, activity.total)

        return wiring.run_job(settings, cancel_event=cancel_event, on_save=report_activity)


@contextmanager
def display_progress() -> Iterator[Progress]:
    """Yield a progress callback that draws a transient status line if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    columns = (
        rich_progress.SpinnerColumn(),
        rich_progress.TimeElapsedColumn(),
        rich_progress.TextColumn("{task.description}", markup=False),
    )
    with rich_progress.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task_id = display.add_task("starting", total=None)

        def update_display(task: str, done: int = 0, total: int | None = None) -> None:
            display.update(
                task_id, description=f"{sanitize_text(task)} {_format_progress(done, total)}"
            )

        yield update_display


def _format_progress(done: int, total: int | None) -> str:
    if total:
        return f"{done:,} of {total:,}"
    return f"{done:,}" if done else ""


def print_summary(record: RunRecord) -> None:
    """Print the state, metrics and warnings in `record`. The caller reports `record.error`."""
    title = "Dry run" if record.dry_run else "Run"
    backend = f" on the {record.backend} back end" if record.backend else ""
    total_seconds = record.timings.get("total", 0)
    print(f"{title} {record.id} {record.state} in {total_seconds:.1f} s{backend}")
    for summarize in (_summarize_input, _summarize_result, _summarize_outcome):
        for label, value in summarize(record):
            print(f"  {label:<13}{sanitize_text(value, max_length=None)}")


def _summarize_input(record: RunRecord) -> _SummaryRows:
    """Yield the rows about the backend, the scopes and the graph that the run of `record` read."""
    if record.fallback_reason and record.backend:
        yield "fallback", record.fallback_reason
    scope_count = record.scope_count or 0
    if scope_count > 1 or record.removed_scope_count:
        counts = {
            "changed": record.changed_scope_count,
            "failed": record.failed_scope_count or None,
            "removed": record.removed_scope_count or None,
        }
        details = (f"{count:,} {status}" for status, count in counts.items() if count is not None)
        yield "scopes", ", ".join([f"{scope_count:,}", *details])
    if record.vertex_count is not None:
        if record.operation == "refresh":
            yield "refresh", "only the selected scopes were checked; the totals cover all scopes"
        vertices = format_count(record.vertex_count, "vertex", "vertices")
        skipped = f", {record.skipped_edges:,} skipped" if record.skipped_edges else ""
        yield "graph", f"{vertices}, {format_count(record.edge_count, 'edge')}{skipped}"
    if record.reading and record.reading.unchanged:
        yield "read", "nothing has changed since the last run, so its result stands"
    if record.ended_edges:
        yield "ended", f"{format_count(record.ended_edges, 'edge')} left out"
    if record.cross_tenant_edges:
        yield (
            "isolation",
            f"{format_count(record.cross_tenant_edges, 'edge')} between scopes left out",
        )
    if record.untimed_edges:
        yield (
            "time",
            f"{format_count(record.untimed_edges, 'edge')} without a time, counted as current",
        )


def _summarize_result(record: RunRecord) -> _SummaryRows:
    """Yield the rows about the communities, topics, bridges and duplicates in `record`."""
    if record.community_count is not None:
        metrics = [f"{record.community_count:,}"]
        if record.modularity is not None:
            metrics.append(f"modularity {record.modularity:.3f}")
        if record.largest_share is not None:
            metrics.append(f"largest {record.largest_share:.1%}")
        yield "communities", ", ".join(metrics)
    if record.lone_count:
        yield "alone", f"{format_count(record.lone_count, 'entity', 'entities')} without an edge"
    subtopic_counts = (record.topic_counts or [])[1:]
    if subtopic_counts:
        levels = enumerate(subtopic_counts, start=2)
        yield "topics", ", ".join(f"{count:,} at level {level}" for level, count in levels)
    elif record.topic_counts and record.backend == "precomputed":
        yield "topics", "none below the communities, since `precomputed` does not search"
    if record.bridge_count is not None:
        yield "bridges", f"{record.bridge_count:,}"
    if record.duplicate_count:
        mean_scope_size = (record.vertex_count or 0) / (record.scope_count or 1)
        qualifier = " or more" if mean_scope_size > MAX_FULL_SEARCH_VERTICES else ""
        pairs = format_count(record.duplicate_count, "likely pair")
        yield "duplicates", f"{pairs}{qualifier}, which `duplicates` lists"


def _summarize_outcome(record: RunRecord) -> _SummaryRows:
    """Yield the rows about the writes, the stages and the warnings in `record`."""
    if record.written is not None:
        vertices = format_count(record.written, "vertex", "vertices")
        label = "would write" if record.dry_run else "written"
        yield label, f"{vertices} ({record.moved:,} moved), {record.removed:,} removed"
    for name, stage_report in record.stages.items():
        yield "stage", f"{name} {stage_report.state} in {stage_report.seconds:.1f} s"
    for warning in record.warnings:
        yield "warning", warning
