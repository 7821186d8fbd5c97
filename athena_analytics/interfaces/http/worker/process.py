"""The worker process of one run: `python -m athena_analytics.interfaces.http.worker.process FD`.

FD is a pipe to the service. The service sends the run's id, its settings and the lease token, and
may later send a failure that stops the run. If the run fails, the worker sends its failure back, in
case it could not record it. A failure is a pair of message and error code.
"""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import structlog

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.pipeline import wiring
from athena_analytics.pipeline.active_run import StopSignal
from athena_analytics.runtime import logs
from athena_analytics.settings.job import JobSettings
from athena_analytics.stores.run_record import STOP_GRACE_SECONDS

# A plain tuple, because a class of this module would be pickled as a member of `__main__`.
type Failure = tuple[str, ErrorCode]

GRACE_SECONDS = 5.0  # The time from a stop request until the worker is killed.
STORING_GRACE_SECONDS = STOP_GRACE_SECONDS + 2  # The same, while the result is partly stored.

_MAX_MESSAGE_CHARACTERS = 2000
_MAX_OOM_SCORE_ADJUSTMENT = "1000"


def run_worker(pipe: Connection) -> None:
    """Execute the run that the service sends over `pipe`, and send back its failure, if any."""
    logs.configure_structlog()
    # Make the kernel's OOM killer choose the worker and not the service.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text(_MAX_OOM_SCORE_ADJUSTMENT)
    run_id, settings, lease_token = pipe.recv()
    structlog.contextvars.bind_contextvars(run_id=run_id)
    stop_signal = StopSignal()

    def handle_sigterm(*_: object) -> None:
        _fail_run(stop_signal, "The run's process received SIGTERM.", ErrorCode.INTERRUPTED)

    signal.signal(signal.SIGTERM, handle_sigterm)
    threading.Thread(target=_receive_stop_requests, args=(pipe, stop_signal), daemon=True).start()
    if failure := _execute_run(settings, lease_token, stop_signal):
        message, code = failure
        with suppress(OSError):
            pipe.send((message[:_MAX_MESSAGE_CHARACTERS], code))


def _execute_run(
    settings: JobSettings, lease_token: str, stop_signal: StopSignal
) -> Failure | None:
    """Run the job under the lease `lease_token`, and return its failure, or None on success."""
    try:
        record = wiring.run_job(settings, token=lease_token, cancel_event=stop_signal)
    except AnalyticsError as error:
        return str(error), error.code
    except Exception as error:
        structlog.get_logger().exception("unexpected fault")
        return f"Unexpected {type(error).__name__}: {error}", ErrorCode.INTERNAL_ERROR
    if not record.error:
        return None
    return record.error, record.error_code or ErrorCode.INTERNAL_ERROR


def _receive_stop_requests(pipe: Connection, stop_signal: StopSignal) -> None:
    """Set `stop_signal` when the service sends a failure, or when `pipe` closes.

    A closed pipe means that the service died and nothing supervises the run, so the worker then
    kills its own process group after the grace period.
    """
    with suppress(EOFError, OSError):
        while True:
            message, code = pipe.recv()
            _fail_run(stop_signal, message, code)
    _fail_run(stop_signal, "The service died during the run.", ErrorCode.INTERRUPTED)
    time.sleep(STORING_GRACE_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


def _fail_run(stop_signal: StopSignal, message: str, code: ErrorCode) -> None:
    """Make the run fail with `message` and `code`, unless `stop_signal` is already set."""
    if not stop_signal.is_set():
        stop_signal.failure_message = message
        stop_signal.failure_code = code
        stop_signal.set()


if __name__ == "__main__":
    run_worker(Connection(int(sys.argv[1])))
