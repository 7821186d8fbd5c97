"""Starting runs, and stopping them when the service shuts down."""

import threading
import time

import structlog

from athena_analytics.errors import ErrorCode
from athena_analytics.interfaces.http.worker.process import STORING_GRACE_SECONDS
from athena_analytics.interfaces.http.worker.supervisor import Supervisor
from athena_analytics.pipeline import wiring
from athena_analytics.settings.job import JobSettings
from athena_analytics.stores.result_store import Storage
from athena_analytics.stores.run_record import RunRecord

log = structlog.get_logger()

_SHUTDOWN_TIMEOUT_SECONDS = STORING_GRACE_SECONDS + 10


class Launcher:
    """Starts the runs of one web process. The lease in `storage` admits one concurrent trigger."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        # There are several only while the worker of a finished run has not yet exited.
        self._supervisors: list[Supervisor] = []
        self._lock = threading.Lock()

    def start_run(self, settings: JobSettings) -> RunRecord:
        """Acquire the lease, start a run with `settings`, and return its record without waiting.

        Raises:
            UsageError: `settings` are not valid.
            LeaseHeldError: Another run is active.
        """
        wiring.check_request(settings)
        lease = wiring.begin_run(settings, self._storage)
        record = lease.record
        log.info("run triggered", run_id=record.id, stages=settings.stages, dry_run=record.dry_run)
        supervisor = Supervisor(settings, self._storage, lease)
        with self._lock:
            supervisor.start()
            self._supervisors = [*filter(Supervisor.is_alive, self._supervisors), supervisor]
        return record

    def close(self) -> None:
        """Stop the active run as failed, and wait until that is recorded or the timeout expires."""
        deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
        with self._lock:
            for supervisor in reversed(self._supervisors):
                supervisor.request_stop(
                    "failed", "The service was shut down during the run.", ErrorCode.INTERRUPTED
                )
                supervisor.join(deadline - time.monotonic())
