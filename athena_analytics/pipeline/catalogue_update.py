"""The analysis step of a run, which produces the entries of the new catalogue."""

from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

from athena_analytics.pipeline import guards, unchanged
from athena_analytics.pipeline.active_run import ActiveRun
from athena_analytics.pipeline.backends.backend import GraphCounts
from athena_analytics.pipeline.batch_analysis import Batch, BatchAnalyser
from athena_analytics.pipeline.commit import StoredResult
from athena_analytics.pipeline.job import Job
from athena_analytics.pipeline.scopes.updater import ScopeUpdater, make_scope_failure
from athena_analytics.scopes import Partitioning, Scope
from athena_analytics.snapshot.catalogue import ScopeEntry, ScopeMetrics
from athena_analytics.snapshot.packing import open_partitions
from athena_analytics.sources.scoped_source import ScopedSource
from athena_analytics.sources.source import SourceReport
from athena_analytics.stores.scope_records import aggregate_scope_metrics

# The fields of `ScopeMetrics` that `_accept_loaded_graph` records instead.
_LOADING_FIELDS = ("skipped_edges", "untimed_edges", "cross_tenant_edges", "ended_edges")


class CatalogueUpdate(NamedTuple):
    """The contents of the new catalogue.

    Attributes:
        partitioning: The owner attributes of the graph.
        entries: One entry for each scope.
        is_repeatable: Whether another run on the same graph would produce the same result.
    """

    partitioning: Partitioning
    entries: list[ScopeEntry]
    is_repeatable: bool


def update_catalogue(
    run: ActiveRun,
    job: Job,
    analyser: BatchAnalyser,
    stored: StoredResult,
    aligned: StoredResult,
    scoped_source: ScopedSource | None,
) -> CatalogueUpdate:
    """Analyse the scopes that changed, record the metrics in `run`, and return the new entries.

    Args:
        run: The active run.
        job: The settings and adapters of the run.
        analyser: Analyses each batch, and accumulates the change counts.
        stored: The stored result as it was read.
        aligned: `stored` with the partitioning of the graph.
        scoped_source: The scopes of the graph, or None if it has no owners.
    """
    analyser.count_removals(stored.catalogue.list_entries(), aligned.catalogue.list_entries())
    baseline = guards.get_baseline(stored, scoped_source, is_live=job.source.is_live)
    if scoped_source:
        return _update_scoped_graph(run, job, analyser, aligned, scoped_source, baseline)
    update = _update_unscoped_graph(run, job, analyser, aligned, baseline)
    if not update.entries:
        run.update_record(removed_scope_count=len(stored.catalogue))
    return update


def _update_scoped_graph(
    run: ActiveRun,
    job: Job,
    analyser: BatchAnalyser,
    stored: StoredResult,
    scoped_source: ScopedSource,
    baseline: guards.Baseline,
) -> CatalogueUpdate:
    """Analyse the changed scopes, keep the unchanged ones, and drop those not in the graph."""
    settings = job.settings
    source = job.source
    summaries = scoped_source.summaries
    stored_entries = stored.catalogue.list_entries(stored.scope_filter)
    entry_by_scope = {entry.scope: entry for entry in stored_entries if entry.scope in summaries}
    analyser.count_removals(stored_entries, list(entry_by_scope.values()))
    removed_scope_count = len(stored_entries) - len(entry_by_scope)

    settings_digest = unchanged.compute_settings_digest(
        job, run.report_progress, scoped_source.partitioning, job.is_directed
    )
    clock = source.selection.clock.timestamp()
    changed_scopes = [
        scope
        for scope, summary in summaries.items()
        if settings.full_read
        or not unchanged.is_scope_current(
            entry_by_scope.get(scope), summary, settings_digest, clock
        )
        or not stored.is_intact(entry_by_scope[scope])
    ]
    run.enter_phase("running")
    updater = ScopeUpdater(
        job, analyser, scoped_source, stored.catalogue, entry_by_scope, settings_digest
    )
    updater.update_scopes(changed_scopes)

    report = source.build_report()
    if run.record.scope_count != 1:
        report = report.redact_graph_content()
    _record_source_report(run, job, report)
    selected_entries = list(updater.entries.values())
    for warning in guards.check_scopes(baseline, selected_entries, settings):
        run.add_warning(warning)

    all_entries = [*stored.list_unselected_entries(), *selected_entries]
    used_backends = {entry.figures.backend for entry in selected_entries if not entry.error}
    run.update_record(
        **aggregate_scope_metrics(all_entries),
        changed_scope_count=len(changed_scopes) - len(updater.errors),
        failed_scope_count=len(updater.errors),
        removed_scope_count=removed_scope_count,
        backend=next((name for name in reversed(settings.backend) if name in used_backends), None),
    )
    if not source.selection.uses_time:
        run.update_record(untimed_edges=None)
    if updater.errors:
        run.scope_failure = make_scope_failure(updater.errors)
    if selected_entries:
        stage_names = {name for entry in selected_entries for name in entry.stages}
        analyser.stage_runner.record_reports(stage_names)
    is_repeatable = all(entry.settings_digest for entry in selected_entries)
    return CatalogueUpdate(scoped_source.partitioning, all_entries, is_repeatable)


def _update_unscoped_graph(
    run: ActiveRun,
    job: Job,
    analyser: BatchAnalyser,
    stored: StoredResult,
    baseline: guards.Baseline,
) -> CatalogueUpdate:
    """Analyse a graph without owners as a single scope, whose failure fails the run."""
    batch = Batch(job.source, on_loaded=partial(_accept_loaded_graph, run, job, baseline))
    references = [entry.partition for entry in stored.catalogue.list_entries() if entry.partition]
    for tables in open_partitions(references, stored.catalogue.read_blobs):  # At most one.
        batch = replace(batch, stored_record=stored.head.record, stored_tables=tables)
    [result] = analyser.analyse_batch(batch, job.make_backends(job.settings.backend))
    _record_unscoped_metrics(run, result.metrics)
    analyser.stage_runner.record_reports(set(result.stages))

    if not result.metrics.vertex_count and baseline.was_scoped:  # Every owner has been erased.
        run.update_record(scope_count=0, changed_scope_count=0)
        return CatalogueUpdate(Partitioning(), [], is_repeatable=False)
    entry = ScopeEntry(
        scope=Scope(),
        partition=result.partition,
        figures=replace(result.metrics, ended_edges=run.record.ended_edges or 0),
        context=run.record.dump_context(),
        updated_at=run.record.started_at.timestamp(),
        stages=result.stages,
    )
    return CatalogueUpdate(Partitioning(), [entry], result.is_repeatable)


def _accept_loaded_graph(
    run: ActiveRun, job: Job, baseline: guards.Baseline, counts: GraphCounts
) -> None:
    """Record `counts`, apply the shrink guard with `baseline`, and enter the running phase."""
    run.update_record(
        vertex_count=counts.vertex_count,
        edge_count=counts.edge_count,
        skipped_edges=counts.skipped_edges,
        graph_digest=f"{counts.digest:016x}",
        weights_digest=f"{counts.weights_digest:016x}",
        untimed_edges=counts.untimed_edges if job.source.selection.uses_time else None,
    )
    _record_source_report(run, job, job.source.build_report(counts.diagnostics))
    if job.source.is_live and baseline.was_scoped and not counts.vertex_count:
        baseline = guards.Baseline(0, 0, was_scoped=True)  # The unowned scope was erased too.
    warnings = guards.check_shrinkage(
        baseline, counts.vertex_count, counts.edge_count, job.settings
    )
    for warning in warnings:
        run.add_warning(warning)
    run.enter_phase("running")


def _record_unscoped_metrics(run: ActiveRun, metrics: ScopeMetrics) -> None:
    """Copy the `metrics` of the only scope to the record of `run`."""
    fields = asdict(metrics)
    for name in _LOADING_FIELDS:
        del fields[name]
    fields["topic_counts"] = list(fields["topic_counts"])
    fields["backend_details"] |= run.record.backend_details
    run.update_record(**fields, community_count=fields["topic_counts"][0])
    run.update_record(changed_scope_count=1, failed_scope_count=0, removed_scope_count=0)


def _record_source_report(run: ActiveRun, job: Job, report: SourceReport) -> None:
    run.update_record(directed=job.is_directed, **report.fields)
    for warning in report.warnings:
        run.add_warning(warning)
