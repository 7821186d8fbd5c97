"""Supervising one run's worker, so that the run's record has the right cause however it exits."""

import threading
import time
from contextlib import closing
from dataclasses import dataclass, field

import structlog
from pydantic import ByteSize

from athena_analytics.errors import AnalyticsError, ErrorCode, LeaseLostError
from athena_analytics.hints import Hint, format_message
from athena_analytics.interfaces.http.worker.child import WorkerProcess
from athena_analytics.interfaces.http.worker.process import (
    GRACE_SECONDS,
    STORING_GRACE_SECONDS,
    Failure,
)
from athena_analytics.pipeline.active_run import HEARTBEAT_SECONDS
from athena_analytics.runtime import resource_limits
from athena_analytics.settings.job import JobSettings
from athena_analytics.stores.result_store import Storage
from athena_analytics.stores.run_log import Lease
from athena_analytics.stores.run_record import RunState

_POLL_INTERVAL_SECONDS = 0.02
# The remainder of the container's memory covers what a run can allocate between two polls.
_USABLE_MEMORY_FRACTION = 0.9


@dataclass(frozen=True)
class _StopReason:
    """The final state, message and code of a stopped run, and the monotonic time of the request."""

    state: RunState
    message: str
    code: ErrorCode
    requested_at: float = field(default_factory=time.monotonic)


def compute_memory_budget(requested_bytes: int, container_bytes: int, service_bytes: int) -> int:
    """Return the bytes that a run may use without the OOM killer also terminating the service.

    Args:
        requested_bytes: The run's configured memory limit.
        container_bytes: The container's memory limit.
        service_bytes: The private memory of the web process.
    """
    available_bytes = int(_USABLE_MEMORY_FRACTION * container_bytes) - service_bytes
    return max(1, min(requested_bytes, available_bytes))


class Supervisor(threading.Thread):
    """A thread that executes a run in a worker process, and renews `lease` until that exits."""

    def __init__(self, settings: JobSettings, storage: Storage, lease: Lease) -> None:
        super().__init__(name="supervisor", daemon=True)
        self._settings = settings
        self._storage = storage
        self._lease = lease
        self._stop_reason: _StopReason | None = None
        self._grace_seconds = GRACE_SECONDS
        self._peak_bytes = 0
        self._worker_exited = threading.Event()
        self._log = structlog.get_logger().bind(run_id=lease.record.id)

    def request_stop(self, state: RunState, message: str, code: ErrorCode) -> None:
        """Make the run finish in `state` with `message` and `code`. Only the first request counts.

        The worker is killed if it has not exited after the grace period.
        """
        self._stop_reason = self._stop_reason or _StopReason(state, message, code)

    def run(self) -> None:
        """Execute the run, record its outcome if the worker did not, and release the lease."""
        # Heartbeats have their own thread, so that a slow database cannot delay memory checks.
        threading.Thread(target=self._send_heartbeats, name="lease", daemon=True).start()
        with closing(self._lease):
            try:
                message, code = self._run_worker()
            except Exception as error:
                self._log.exception("unexpected fault")
                message = f"The service could not run the worker process: {error}."
                code = ErrorCode.INTERNAL_ERROR
            self._worker_exited.set()
            try:
                self._record_outcome(self._stop_reason or _StopReason("failed", message, code))
            except AnalyticsError as error:
                self._log.error("run's end not recorded", cause=message, error=str(error))

    def _run_worker(self) -> Failure:
        """Run a worker until it exits, and return the failure to record if the run has none."""
        budget_bytes = compute_memory_budget(
            self._settings.memory_limit,
            resource_limits.get_memory_limit(),
            resource_limits.get_private_memory(),
        )
        # The run plans with the same limit, so it selects a fallback back end and is not killed.
        settings = self._settings.model_copy(update={"memory_limit": ByteSize(budget_bytes)})
        worker = WorkerProcess()
        try:
            self._log.info("worker started", pid=worker.pid, memory_limit=budget_bytes)
            worker.send_message((self._lease.record.id, settings, self._lease.token))
            self._monitor_worker(worker, budget_bytes)
        finally:
            failure = worker.kill_group()
        return failure

    def _monitor_worker(self, worker: WorkerProcess, budget_bytes: int) -> None:
        """Return when `worker` exits, exceeds `budget_bytes`, or outlasts its grace period."""
        started_at = time.monotonic()
        was_failure_sent = False
        while worker.is_alive():
            self._peak_bytes = max(self._peak_bytes, worker.measure_resident_bytes())
            if self._peak_bytes > budget_bytes:
                self.request_stop(
                    "failed", _format_memory_message(budget_bytes), ErrorCode.OUT_OF_MEMORY
                )
                return
            if time.monotonic() - started_at > self._settings.deadline:
                self.request_stop(
                    "failed", _format_deadline_message(self._settings.deadline), ErrorCode.TIMEOUT
                )
            if reason := self._stop_reason:
                if time.monotonic() - reason.requested_at > self._grace_seconds:
                    return
                # A cancellation needs no message, because the worker reads it from the run log.
                if reason.state == "failed" and not was_failure_sent:
                    worker.send_message((reason.message, reason.code))
                    was_failure_sent = True
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _send_heartbeats(self) -> None:
        """Renew the lease until the worker exits. Stop the run on cancellation or a lost lease."""
        while not self._worker_exited.wait(HEARTBEAT_SECONDS):
            try:
                is_cancel_requested = self._lease.send_heartbeat()
                if is_cancel_requested:
                    self.request_stop("canceled", "The run was canceled.", ErrorCode.CANCELED)
                if self._stop_reason and self._is_partly_stored():
                    self._grace_seconds = STORING_GRACE_SECONDS
            except LeaseLostError as error:
                # Usually the worker has just finished the run. In any case it must not continue.
                self.request_stop("failed", str(error), error.code)
                return
            except AnalyticsError as error:
                self._log.warning("heartbeat failed", error=str(error))

    def _is_partly_stored(self) -> bool:
        record = self._storage.log.find_run(self._lease.record.id)
        return record is not None and record.partly_stored

    def _record_outcome(self, reason: _StopReason) -> None:
        """Finish the run's record with `reason`, unless the worker has finished it."""
        record = self._storage.log.find_run(self._lease.record.id)
        if record is None or record.is_finished:
            return
        result_record = self._storage.results.read_record()
        if result_record and result_record.id == record.id and result_record.is_finished:
            # The worker died after its commit, so the stored result has the run's outcome.
            record = result_record
        else:
            record = record.to_finished(reason.state, reason.message, code=reason.code)
        duration = (record.finished_at or record.started_at) - record.started_at
        measurements = {
            "peak_memory": self._peak_bytes or None,
            "timings": record.timings | {"total": duration.total_seconds()},
        }
        self._lease.finish_run(record.model_copy(update=measurements))
        log_event = self._log.info if record.state == "done" else self._log.error
        log_event(f"run {record.state}", state=record.state, error=record.error)


def _format_memory_message(budget_bytes: int) -> str:
    limit = resource_limits.format_bytes(budget_bytes)
    hint = Hint("raise the container's limit or {}", "memory_limit")
    return format_message(f"The run was stopped at its memory limit of {limit}", (hint,))


def _format_deadline_message(deadline_seconds: float) -> str:
    hint = Hint("raise {} if it needs longer", "deadline")
    return format_message(
        f"The run was stopped at its deadline of {deadline_seconds:g} seconds", (hint,)
    )
