"""Detection of unchanged input, which lets a run skip a scope or reuse the whole stored result."""

from contextlib import closing

from athena_analytics.pipeline.active_run import ActiveRun
from athena_analytics.pipeline.batch_analysis import REPEATABLE_BACKENDS
from athena_analytics.pipeline.commit import StoredResult
from athena_analytics.pipeline.job import Job
from athena_analytics.runtime.code_digest import compute_versioned_digest
from athena_analytics.runtime.progress import Progress
from athena_analytics.settings.job import JobSettings
from athena_analytics.snapshot.blobs import BlobSpool
from athena_analytics.snapshot.catalogue import ScopeEntry
from athena_analytics.sources.scoped_source import ScopeSummary
from athena_analytics.stores.run_record import Reading, RunRecord, get_utc_time

# The settings that affect how a run executes, but never its result.
_EXECUTION_SETTINGS = {
    "state",
    "threads",
    "deadline",
    "keep_runs",
    "allow_shrink",
    "graph",
    "memory_limit",  # The admin service computes a slightly different limit for each run.
    "full_read",
    "dry_run",
}
# The record fields that describe one execution. All others describe the graph and the result.
_EXECUTION_FIELDS = {
    "id",
    "state",
    "started_at",
    "finished_at",
    "timings",
    "peak_memory",
    "graph",
    "selection",
    "warnings",
    "changes",
    "documents_read",
    "documents_received",
    "documents_written",
}


def compute_settings_digest(job: Job, progress: Progress, *extra_values: object) -> str | None:
    """Return a digest of the code, of the settings and aliases of `job`, and of `extra_values`.

    Returns None if the aliases have no digest, or if the first backend is not repeatable.
    """
    alias_digest = job.aliases.compute_digest(progress) if job.aliases else ""
    if alias_digest is None or job.settings.backend[0] not in REPEATABLE_BACKENDS:
        return None
    settings_json = job.settings.model_dump_json(exclude=_EXECUTION_SETTINGS)
    return compute_versioned_digest(repr((alias_digest, *extra_values)) + settings_json).hex()


def compute_fingerprint(job: Job, progress: Progress) -> str | None:
    """Return a digest of every input of the result of `job`, or None if none is cheap to get."""
    settings = job.settings
    depends_on_clock = settings.uses_time and settings.as_of is None
    is_partial = settings.dry_run or settings.scope_filter.is_restrictive
    if settings.full_read or is_partial or depends_on_clock or settings.backend[0] != "local":
        return None
    source_digest = job.source.compute_digest(progress)
    return source_digest and compute_settings_digest(job, progress, source_digest)


def is_scope_current(
    entry: ScopeEntry | None, summary: ScopeSummary, settings_digest: str | None, clock: float
) -> bool:
    """Return whether analysing the scope of `summary` at `clock` would reproduce `entry`."""
    return (
        entry is not None
        and settings_digest is not None
        and entry.source_digest == summary.digest
        and entry.settings_digest == settings_digest
        and (entry.expires_at is None or clock < entry.expires_at)
    )


def is_record_repeatable(record: RunRecord, previous_record: RunRecord | None) -> bool:
    """Return whether another run on the same graph would have the reports and warnings of `record`.

    A warning about shrinkage since `previous_record` would not recur, and a failed stage might not.
    """
    if any(stage.state != "done" for stage in record.stages.values()):
        return False
    if previous_record is None or not record.warnings:
        return True
    has_fewer_edges = (record.edge_count or 0) < (previous_record.edge_count or 0)
    return not (record.removed or has_fewer_edges)


def is_result_current(stored: StoredResult, fingerprint: str, settings: JobSettings) -> bool:
    """Return whether `stored` is intact and has `fingerprint`, and no edge has expired since."""
    record = stored.head.record
    if record is None or record.fingerprint != fingerprint or stored.damaged_keys:
        return False
    return not record.next_end or record.next_end > (settings.as_of or get_utc_time())


def reuse_stored_result(run: ActiveRun, stored: StoredResult) -> None:
    """Commit `stored` unchanged as the result of `run`. It must satisfy `is_result_current`."""
    previous_record = stored.head.record
    assert previous_record is not None
    run.update_record(
        **{name: value for name, value in previous_record if name not in _EXECUTION_FIELDS}
    )
    run.update_record(
        moved=0,
        written=0,
        removed=0,
        added_edges=0,
        removed_edges=0,
        changed_scope_count=0,
        removed_scope_count=0,
        backend_details=previous_record.backend_details | {"rounds": 0},
        stages={
            name: report.model_copy(update={"seconds": 0})
            for name, report in previous_record.stages.items()
        },
        reading=Reading(unchanged=True),
    )
    for warning in previous_record.warnings:
        run.add_warning(warning)
    run.change_counts = {}
    run.enter_phase("running")
    run.update_record(
        timings=dict.fromkeys(("communities", "topics", "bridges"), 0) | run.record.timings
    )
    run.enter_phase("storing")
    catalogue = stored.catalogue
    with closing(BlobSpool()) as spool:
        entries = catalogue.list_entries()
        stored.commit_entries(run, spool, catalogue.root.partitioning, entries, stored.head.next_id)
