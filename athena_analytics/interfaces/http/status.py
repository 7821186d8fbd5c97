"""Reading the store's status for the probes and the metrics, with a short timeout."""

import threading
import time
from dataclasses import dataclass

import structlog

from athena_analytics.errors import AnalyticsError
from athena_analytics.stores.result_store import Storage
from athena_analytics.stores.run_record import RunRecord, RunTotals

log = structlog.get_logger()

_READ_TIMEOUT_SECONDS = 1.5


@dataclass(frozen=True)
class StoreStatus:
    """The run totals, the record of the latest run, and the record of the stored result."""

    totals: RunTotals
    latest_record: RunRecord | None
    result_record: RunRecord | None


class StatusReader:
    """Reads the status of `storage` on a background thread, one read at a time.

    An unresponsive database therefore blocks a caller only until the timeout.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._status: StoreStatus | None = None
        self._error_message: str | None = None
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._deadline = 0.0

    def read_status(self) -> tuple[StoreStatus | None, bool]:
        """Return the last status that was read, and whether the current read succeeded in time."""
        with self._lock:
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(
                    target=self._refresh_status, name="status", daemon=True
                )
                self._deadline = time.monotonic() + _READ_TIMEOUT_SECONDS
                self._thread.start()
            thread = self._thread
            deadline = self._deadline
        thread.join(deadline - time.monotonic())
        is_store_up = not thread.is_alive() and self._error_message is None
        return self._status, is_store_up

    def _refresh_status(self) -> None:
        """Read the status from the store. Log an error only if it differs from the previous one."""
        try:
            # In this order, a run that is read as finished is already in the totals and the result.
            latest_record = next(iter(self._storage.log.list_runs(1)), None)
            totals = self._storage.log.read_totals()
            result_record = self._storage.results.read_record()
            self._status = StoreStatus(totals, latest_record, result_record)
        except Exception as error:
            if str(error) != self._error_message:
                is_unexpected = not isinstance(error, AnalyticsError)
                log.error("store unreadable", error=str(error), exc_info=is_unexpected)
            self._error_message = str(error)
        else:
            if self._error_message is not None:
                log.info("store readable again")
            self._error_message = None
