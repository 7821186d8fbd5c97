"""The main flow of a run. `_execute_steps` lists its steps."""

from collections.abc import Sequence
from contextlib import ExitStack, closing

import structlog

from athena_analytics.algorithms.catalogue import parse_stage_requests
from athena_analytics.algorithms.catalogue.stage import StageRequest
from athena_analytics.pipeline import guards, unchanged
from athena_analytics.pipeline.active_run import ActiveRun
from athena_analytics.pipeline.backends.backend import list_edge_attributes, list_vertex_attributes
from athena_analytics.pipeline.batch_analysis import BatchAnalyser
from athena_analytics.pipeline.catalogue_update import CatalogueUpdate, update_catalogue
from athena_analytics.pipeline.commit import StoredResult
from athena_analytics.pipeline.embedding_model import RunModel
from athena_analytics.pipeline.final_record import make_final_record, save_final_record
from athena_analytics.pipeline.job import Job
from athena_analytics.pipeline.scopes.discovery import open_scopes
from athena_analytics.pipeline.scopes.repartitioning import align_partitioning
from athena_analytics.pipeline.stage_reports import StageRunner
from athena_analytics.runtime.filesystems import resolve_location
from athena_analytics.runtime.parallel import use_threads
from athena_analytics.snapshot.blobs import BlobSpool
from athena_analytics.snapshot.history_schema import CHANGE_KINDS, EDGE_CHANGE_KINDS
from athena_analytics.sources.scoped_source import ScanRequest, ScopedSource
from athena_analytics.stores.run_log import Lease
from athena_analytics.stores.run_record import RunRecord


def run_pipeline(run: ActiveRun, job: Job, lease: Lease) -> RunRecord:
    """Execute `job` as `run` under `lease`, and return the final record, even after a failure."""
    with structlog.contextvars.bound_contextvars(run_id=run.record.id):
        try:
            with run, use_threads(job.settings.threads), ExitStack() as exit_stack:
                _execute_steps(run, job, exit_stack)
        except (Exception, KeyboardInterrupt) as exception:
            record, is_committed = make_final_record(run, job, exception)
        else:
            record, is_committed = make_final_record(run, job, None)
        return save_final_record(lease, record, is_committed=is_committed)


def _execute_steps(run: ActiveRun, job: Job, exit_stack: ExitStack) -> None:
    """Find the scopes that changed, analyse them, and commit the result."""
    settings = job.settings
    stage_requests = parse_stage_requests(settings.stages, settings.params)
    _start_loading(run, job)
    stored = StoredResult.from_store(job.storage.results, settings.scope_filter)

    fingerprint = _compute_fingerprint(run, job)
    if fingerprint and unchanged.is_result_current(stored, fingerprint, settings):
        unchanged.reuse_stored_result(run, stored)
        return

    scoped_source = _scan_scopes(run, job, stored, stage_requests, exit_stack)
    aligned = align_partitioning(stored, job.source, scoped_source)
    _record_scope_count(run, aligned, scoped_source)

    analyser = _create_analyser(run, job, stored, scoped_source, stage_requests, exit_stack)
    update = update_catalogue(run, job, analyser, stored, aligned, scoped_source)
    _record_changes(run, analyser, stored)
    _warn_about_result(run, update, stored)

    if settings.dry_run:
        run.finalize_record()
        return
    _record_fingerprint(run, job, fingerprint, update, stored)
    run.enter_phase("storing")
    aligned.commit_entries(
        run, analyser.spool, update.partitioning, update.entries, analyser.next_id
    )


def _start_loading(run: ActiveRun, job: Job) -> None:
    """Enter the loading phase, and fail fast if the store or the alias file is unusable."""
    graph = job.settings.graph
    run.update_record(
        graph=str(resolve_location(graph)) if graph else None, selection=job.source.selection
    )
    run.enter_phase("loading")
    if not job.settings.dry_run:
        job.storage.results.check_writable()
    if job.aliases:
        job.aliases.estimate_graph_size()


def _compute_fingerprint(run: ActiveRun, job: Job) -> str | None:
    """Return the fingerprint of the input of `job`, and record the traffic that this caused."""
    fingerprint = unchanged.compute_fingerprint(job, run.report_progress)
    run.update_record(**job.source.get_traffic())
    return fingerprint


def _scan_scopes(
    run: ActiveRun,
    job: Job,
    stored: StoredResult,
    stage_requests: Sequence[StageRequest],
    exit_stack: ExitStack,
) -> ScopedSource | None:
    """Return the graph's scopes, which `exit_stack` closes, or None if the graph has no owners."""
    request = ScanRequest(
        job.settings.scope_filter,
        list_vertex_attributes(stage_requests),
        list_edge_attributes(stage_requests),
        stored.catalogue.root.partitioning if stored.head.root else None,
        run.report_progress,
    )
    scoped_source = open_scopes(job.source, request)
    if scoped_source:
        exit_stack.enter_context(closing(scoped_source))
    return scoped_source


def _record_scope_count(
    run: ActiveRun, stored: StoredResult, scoped_source: ScopedSource | None
) -> None:
    """Record the scope count early, since it decides whether messages may quote the graph."""
    if scoped_source:
        run.update_record(
            scope_count=len(scoped_source.summaries) + len(stored.list_unselected_entries())
        )
    else:
        run.update_record(scope_count=1)


def _create_analyser(
    run: ActiveRun,
    job: Job,
    stored: StoredResult,
    scoped_source: ScopedSource | None,
    stage_requests: Sequence[StageRequest],
    exit_stack: ExitStack,
) -> BatchAnalyser:
    """Return the analyser for all batches of `run`. `exit_stack` closes its spool."""
    return BatchAnalyser(
        run=run,
        settings=job.settings,
        aliases=job.aliases,
        run_log=job.storage.log,
        model=RunModel(job.settings.embedding_model, run),
        stage_runner=StageRunner(run, stage_requests, must_redact=run.record.scope_count != 1),
        spool=exit_stack.enter_context(closing(BlobSpool())),
        stores_edges=job.storage.results.keeps_edges and not job.settings.dry_run,
        is_scoped=scoped_source is not None,
        is_first_run=stored.head.record is None,
        next_id=stored.head.next_id,
    )


def _record_changes(run: ActiveRun, analyser: BatchAnalyser, stored: StoredResult) -> None:
    """Copy the totals of `analyser` to `run`. Without a `stored` result, there are no changes."""
    run.update_record(
        moved=analyser.moved_count, written=analyser.written_count, removed=analyser.removed_count
    )
    if stored.head.record:
        counts = analyser.change_counts
        run.change_counts = {kind: counts[kind] for kind in CHANGE_KINDS if counts[kind]}
        run.update_record(**{kind: counts[kind] for kind in EDGE_CHANGE_KINDS})


def _warn_about_result(run: ActiveRun, update: CatalogueUpdate, stored: StoredResult) -> None:
    for warning in guards.generate_quality_warnings(run.record, stored.head.record):
        run.add_warning(warning)
    tenants = (entry.scope.tenant for entry in update.entries)
    if tenant_warning := guards.find_similar_tenants(tenants):
        run.add_warning(tenant_warning)


def _record_fingerprint(
    run: ActiveRun, job: Job, fingerprint: str | None, update: CatalogueUpdate, stored: StoredResult
) -> None:
    """Record `fingerprint` if a later run with the same fingerprint may reuse this result."""
    if (
        fingerprint
        and update.is_repeatable
        and unchanged.is_record_repeatable(run.record, stored.head.record)
        and not job.source.is_modified()
    ):
        run.update_record(fingerprint=fingerprint)
