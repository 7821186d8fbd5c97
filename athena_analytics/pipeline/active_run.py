"""The state of a run in progress: its record, its heartbeat and its stop conditions."""

import resource
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import structlog

from athena_analytics.errors import (
    AnalyticsError,
    ErrorCode,
    LeaseLostError,
    RunCanceledError,
    RunInterruptedError,
    RunStoppedError,
)
from athena_analytics.hints import Hint
from athena_analytics.runtime.progress import active_compilations
from athena_analytics.stores.run_log import Lease
from athena_analytics.stores.run_record import RunActivity, RunRecord, RunState

HEARTBEAT_SECONDS = 0.5
CANCELED_MESSAGE = "The run was canceled."

_COMPILING_ACTIVITY = RunActivity(task="compiling kernels for first use")
_TIMING_DECIMALS = 4
_MAX_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024

type RecordCallback = Callable[[RunRecord], None]


class StopSignal(threading.Event):
    """A cancellation event. If `failure_message` is set, the run fails with `failure_code`."""

    failure_message: str | None = None
    failure_code: ErrorCode | None = None


class ActiveRun:
    """A context manager whose heartbeat thread saves the record and renews the lease.

    It implements the `ReportingRun` protocol for backends and stores.

    Attributes:
        record: The current record. It is replaced on each update, never mutated.
        change_counts: The `changes` of the final record.
        scope_failure: The error of the final record if some scopes failed.
    """

    def __init__(
        self,
        lease: Lease,
        timeout_seconds: float,
        cancel_event: threading.Event,
        on_save: RecordCallback | None,
    ) -> None:
        self.record = lease.record
        self.change_counts: dict[str, int] | None = None
        self.scope_failure: AnalyticsError | None = None
        self.final_record: RunRecord | None = None  # Set by `finalize_record`.
        self._lease = lease
        self._timeout_seconds = timeout_seconds
        self._cancel_event = cancel_event
        self._on_save = on_save
        self._start_time = time.monotonic()
        self._last_measurement_time = self._start_time
        self._activity: RunActivity | None = None
        self._lease_error: LeaseLostError | None = None
        self._save_lock = threading.Lock()
        self._exit_event = threading.Event()
        self._heartbeat_thread = threading.Thread(
            target=self._send_heartbeats, name="heartbeat", daemon=True
        )
        self._log = structlog.get_logger().bind(run_id=lease.record.id)

    def __enter__(self) -> Self:
        self._heartbeat_thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_event.set()
        self._heartbeat_thread.join()
        self._update_measurements()

    def enter_phase(self, state: RunState) -> None:
        """Set the record's `state`, and save it for other processes before the phase starts."""
        self._update_measurements()
        self.update_record(state=state)
        self._activity = None
        self._log.info(f"run {state}", state=state)
        self.save_record()
        self.report_progress(state)

    def report_progress(self, task: str, done: int = 0, total: int | None = None) -> None:
        """Report the progress of `task`, and raise `RunStoppedError` if the run must stop."""
        self._activity = RunActivity(task=task, done=done, total=total)
        if self._lease_error:
            raise self._lease_error
        if self._cancel_event.is_set():
            stop_signal = self._cancel_event
            if isinstance(stop_signal, StopSignal) and stop_signal.failure_message:
                raise RunInterruptedError(
                    stop_signal.failure_message, code=stop_signal.failure_code
                )
            raise RunCanceledError(CANCELED_MESSAGE)
        if time.monotonic() - self._start_time > self._timeout_seconds:
            raise RunInterruptedError(
                f"The run exceeded its deadline of {self._timeout_seconds:g} seconds",
                Hint("increase {} if it needs more time", "deadline"),
                code=ErrorCode.TIMEOUT,
            )

    def update_record(self, **fields: Any) -> None:
        """Set `fields` of the record atomically with respect to the heartbeat thread."""
        self.record = self.record.model_copy(update=fields)

    def add_warning(self, warning: str) -> None:
        """Append `warning` to the record, and log it."""
        self.update_record(warnings=[*self.record.warnings, warning])
        self._log.warning(warning)

    @contextmanager
    def measure_time(self, name: str) -> Iterator[None]:
        """Add the duration of the `with` block to the record's timing `name`."""
        start_time = time.monotonic()
        try:
            yield
        finally:
            self._add_timing(name, time.monotonic() - start_time)

    def save_record(self) -> None:
        """Save the record and renew the lease, or raise `LeaseLostError`."""
        with self._save_lock:
            activity = _COMPILING_ACTIVITY if active_compilations else self._activity
            record = self.record.model_copy(update={"activity": activity})
            is_cancel_requested = self._lease.send_heartbeat(record)
            if is_cancel_requested:
                self._cancel_event.set()
            if self._on_save:
                self._on_save(record)

    def finalize_record(self, stop: RunStoppedError | None = None) -> RunRecord:
        """Return the final record, to be committed with the result.

        `stop` is a stop request that the store deferred in order to finish writing.
        """
        self._update_measurements()
        record = self.record.model_copy(
            update={"changes": self.change_counts, "partly_stored": False}
        )
        if stop:
            state: RunState = "canceled" if isinstance(stop, RunCanceledError) else "failed"
            message = f"{stop} Its communities and bridges were stored first."
            record = record.to_finished(state, message, code=stop.code)
        elif errors := self._list_errors():
            message = " ".join(map(str, errors))
            redacted_message = " ".join(error.format_redacted_message() for error in errors)
            record = record.to_finished("failed", message, redacted_message, code=errors[0].code)
        else:
            record = record.to_finished("done")
        self.final_record = record
        return record

    def _list_errors(self) -> list[AnalyticsError]:
        """Return the errors that did not stop the run: that of the scopes, then those of stages."""
        errors = [self.scope_failure] if self.scope_failure else []
        for name, report in self.record.stages.items():
            if report.error:
                message = f"Stage {name} failed: {report.error}"
                error = AnalyticsError(message, code=ErrorCode.STAGE_FAILED)
                errors.append(error.with_redacted_message(f"Stage {name} failed."))
        return errors

    def _update_measurements(self) -> None:
        """Update the timings of the current phase and of the whole run, and the peak memory."""
        current_time = time.monotonic()
        elapsed_seconds = current_time - self._last_measurement_time
        self._last_measurement_time = current_time
        for name in (self.record.state, "total"):
            self._add_timing(name, elapsed_seconds)
        max_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        self.update_record(peak_memory=max_rss * _MAX_RSS_UNIT_BYTES)

    def _add_timing(self, name: str, seconds: float) -> None:
        total_seconds = self.record.timings.get(name, 0) + seconds
        self.update_record(
            timings={**self.record.timings, name: round(total_seconds, _TIMING_DECIMALS)}
        )

    def _send_heartbeats(self) -> None:
        while not self._exit_event.wait(HEARTBEAT_SECONDS):
            try:
                self.save_record()
            except LeaseLostError as error:
                self._lease_error = error
                return
            except AnalyticsError as error:
                # This may be transient. The run log raises `LeaseLostError` once the lease has
                # expired.
                self._log.warning("heartbeat failed", error=str(error))
