"""The final record of a run, for each way in which the run can end."""

from contextlib import suppress

import structlog

from athena_analytics.errors import AnalyticsError, ErrorCode, LeaseLostError, RunCanceledError
from athena_analytics.pipeline.active_run import CANCELED_MESSAGE, ActiveRun
from athena_analytics.pipeline.failures import to_analytics_error
from athena_analytics.pipeline.job import Job
from athena_analytics.stores.result_store import ResultStore
from athena_analytics.stores.run_log import Lease
from athena_analytics.stores.run_record import RunRecord

log = structlog.get_logger()

_LOGGED_FIELDS = {
    "state",
    "error",
    "backend",
    "community_count",
    "modularity",
    "written",
    "timings",
}


def make_final_record(
    run: ActiveRun, job: Job, exception: Exception | KeyboardInterrupt | None
) -> tuple[RunRecord, bool]:
    """Return the final record of `run`, and whether it was committed together with a result.

    `exception` is the one that stopped the run, if any. It does not change the outcome of a run
    that had already committed.
    """
    if exception is not None:
        was_committed = _is_committed(run, job.storage.results)
        failure_record = _make_failure_record(run.record, job, exception)
        if not was_committed:
            return failure_record, False
    assert run.final_record is not None
    measurements = {"timings": run.record.timings, "peak_memory": run.record.peak_memory}
    return run.final_record.model_copy(update=measurements), not job.settings.dry_run


def save_final_record(lease: Lease, record: RunRecord, *, is_committed: bool) -> RunRecord:
    """Finish `lease` with `record`, log the outcome, and return the record for the caller."""
    try:
        lease.finish_run(record)
    except AnalyticsError as error:
        log.warning("run's end not recorded", error=str(error))
        # Other processes see an unfinished run without a commit as failed, so the caller must too.
        if not is_committed and (record.state == "done" or not isinstance(error, LeaseLostError)):
            message = record.error or str(error)
            record = record.to_finished("failed", message, code=record.error_code or error.code)
    log_method = log.info if record.state == "done" else log.error
    log_method(f"run {record.state}", **record.model_dump(include=_LOGGED_FIELDS))
    return record


def _make_failure_record(
    record: RunRecord, job: Job, exception: Exception | KeyboardInterrupt
) -> RunRecord:
    """Return `record` in the state "canceled" or "failed", with the error of `exception`."""
    if isinstance(exception, RunCanceledError | KeyboardInterrupt):
        return record.to_finished(
            "canceled", str(exception) or CANCELED_MESSAGE, code=ErrorCode.CANCELED
        )
    error = to_analytics_error(exception).set_hint_formatter(job.hint_formatter)
    message = str(error)
    has_several_scopes = (record.scope_count or 0) > 1
    if has_several_scopes and error.redacted_message:
        message = error.redacted_message
    return record.to_finished("failed", message, error.format_redacted_message(), code=error.code)


def _is_committed(run: ActiveRun, store: ResultStore) -> bool:
    """Return whether `store` has the complete result of `run`. An unreadable store does not."""
    if run.final_record:
        with suppress(AnalyticsError):
            stored_record = store.read_record()
            if stored_record and stored_record.id == run.record.id:
                return not stored_record.partly_stored
    return False
