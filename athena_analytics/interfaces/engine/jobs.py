"""The engine's jobs, and the bounded queue that runs them on worker threads."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import structlog

from athena_analytics.errors import AnalyticsError, ErrorCode, RunCanceledError
from athena_analytics.hints import Hint
from athena_analytics.interfaces.engine.hint_format import format_engine_setting
from athena_analytics.interfaces.engine.memory_budget import release_unused_memory

log = structlog.get_logger()

# Not a `type` alias, because the metrics list its values with `get_args`.
JobState = Literal["waiting", "running", "done", "failed", "canceled"]

_IDLE_CLEANUP_INTERVAL_SECONDS = 30
_CLOSE_TIMEOUT_SECONDS = 2
_CANCELED_MESSAGE = "The job was canceled."


class JobProgress(NamedTuple):
    """A job's last progress report: `completed` of `total` units of `phase`."""

    phase: str = ""
    completed: int = 0
    total: int | None = None


@dataclass(eq=False)
class EngineJob[Metadata]:
    """A load, a computation or a write. Its protocol defines `metadata` and `result`.

    Any thread may read a job: `state` is assigned last, so the other fields are then up to date.

    Attributes:
        result_expires_at: When `result` is discarded, or None to keep it.
        is_result_evictable: Whether `result` may be discarded earlier to free memory.
    """

    id: int
    graph_name: str
    metadata: Metadata
    state: JobState = "waiting"
    created_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    started_at: datetime | None = None
    finished_at: datetime | None = None
    progress: JobProgress = field(default_factory=JobProgress)
    error_message: str = ""
    warnings: list[str] = field(default_factory=list)
    result: Any = None
    result_expires_at: datetime | None = None
    is_result_evictable: bool = False
    _cancel_requested: threading.Event = field(default_factory=threading.Event)
    _finished: threading.Event = field(default_factory=threading.Event)

    @property
    def is_active(self) -> bool:
        """Whether the job is waiting or running."""
        return self.state in ("waiting", "running")

    def report_progress(self, task: str, done: int = 0, total: int | None = None) -> None:
        """Record the job's progress, or raise `RunCanceledError`. This is a `Progress` callback."""
        self.raise_if_canceled()
        self.progress = JobProgress(task, done, total)

    def raise_if_canceled(self) -> None:
        """Raise RunCanceledError if `request_cancel` has been called."""
        if self._cancel_requested.is_set():
            raise RunCanceledError(_CANCELED_MESSAGE)

    def request_cancel(self) -> None:
        """Make the next call of `report_progress` or `raise_if_canceled` raise RunCanceledError."""
        self._cancel_requested.set()

    def wait_until_finished(self, timeout_seconds: float | None = None) -> None:
        """Block until the job has a final state, or until `timeout_seconds` have elapsed."""
        self._finished.wait(timeout_seconds)

    def mark_finished(self, state: JobState, error_message: str = "") -> None:
        """Set the final `state` and `error_message`, and wake the threads that wait for the job."""
        self.finished_at = datetime.now(UTC)
        self.error_message = error_message
        self.state = state
        self._finished.set()


type JobFunction = Callable[[EngineJob[Any]], None]


class JobQueue:
    """Runs jobs in FIFO order on daemon threads.

    A ThreadPoolExecutor does not fit. Its threads are joined at exit, so a job that is blocked on a
    database would delay shutdown. Its queue is unbounded, and retains a canceled job's function,
    and thus its graph, until a worker is free. It also has no callback for idle workers.

    Args:
        worker_count: The number of jobs that run concurrently.
        capacity: The max number of waiting jobs.
        clean_up: Called by a worker after each job, and periodically while it is idle.
    """

    def __init__(self, worker_count: int, capacity: int, clean_up: Callable[[], None]) -> None:
        self._worker_count = worker_count
        self._capacity = capacity
        self._clean_up = clean_up
        self._condition = threading.Condition()
        self._waiting_jobs: deque[tuple[EngineJob[Any], JobFunction]] = deque()
        self._running_jobs: set[EngineJob[Any]] = set()
        for _ in range(worker_count):
            threading.Thread(target=self._run_worker, name="engine-worker", daemon=True).start()

    def enqueue_job(self, job: EngineJob[Any], function: JobFunction) -> None:
        """Schedule `function(job)`, or raise AnalyticsError if the queue is full."""
        with self._condition:
            active_count = len(self._waiting_jobs) + len(self._running_jobs)
            if active_count >= self._capacity + self._worker_count:
                raise AnalyticsError(
                    f"The job queue is full, with {self._capacity} waiting jobs",
                    Hint("retry later, or raise {}", "engine_queue"),
                    code=ErrorCode.BUSY,
                )
            self._waiting_jobs.append((job, function))
            self._condition.notify()

    def cancel_job(self, job: EngineJob[Any]) -> None:
        """Cancel `job`: immediately if it is waiting, or else at its next progress report."""
        with self._condition:
            job.request_cancel()
            if job.state == "waiting":
                self._waiting_jobs = deque(
                    item for item in self._waiting_jobs if item[0] is not job
                )
                job.mark_finished("canceled", _CANCELED_MESSAGE)

    def close(self) -> None:
        """Cancel every job, and wait up to `_CLOSE_TIMEOUT_SECONDS` for each running one."""
        with self._condition:
            jobs = [job for job, _ in self._waiting_jobs]
            jobs.extend(self._running_jobs)
            for job in jobs:
                self.cancel_job(job)
        for job in jobs:
            job.wait_until_finished(_CLOSE_TIMEOUT_SECONDS)

    def _run_worker(self) -> None:
        while True:
            self._run_next_job()
            self._clean_up()

    def _run_next_job(self) -> None:
        """Run the oldest waiting job. Return if none arrives within the cleanup interval."""
        with self._condition:
            has_job = self._condition.wait_for(
                lambda: self._waiting_jobs, _IDLE_CLEANUP_INTERVAL_SECONDS
            )
            if not has_job:
                return
            job, function = self._waiting_jobs.popleft()
            job.started_at = datetime.now(UTC)
            job.state = "running"
            self._running_jobs.add(job)
        state, error_message = _execute_job(job, function)
        del function  # It references the graph, which a client may delete once the job finishes.
        release_unused_memory()
        with self._condition:
            self._running_jobs.remove(job)
            job.mark_finished(state, error_message)
        # The error message is not logged, because it may quote a client's query or data.
        log.info("job ended", job=job.id, graph=job.graph_name, state=state)


def _execute_job(job: EngineJob[Any], function: JobFunction) -> tuple[JobState, str]:
    """Call `function(job)`, and return the job's final state and error message."""
    try:
        function(job)
    except AnalyticsError as error:
        state: JobState = "canceled" if isinstance(error, RunCanceledError) else "failed"
        return state, str(error.set_hint_formatter(format_engine_setting))
    except MemoryError:
        return "failed", "The engine ran out of memory; delete a graph or some jobs."
    except Exception:
        log.exception("job failed", job=job.id, graph=job.graph_name)
        return "failed", "Internal error; the engine's log has the details."
    return "done", ""
