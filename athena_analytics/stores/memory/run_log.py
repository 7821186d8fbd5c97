"""An in-memory `RunLog` for a single run, which no other process can see."""

from athena_analytics.errors import LeaseHeldError, LeaseLostError
from athena_analytics.stores.run_log import Lease, RunLog
from athena_analytics.stores.run_record import RunRecord, RunTotals


class MemoryLease(Lease):
    """A lease that keeps the run's most recently saved record in `latest_record`."""

    def __init__(self, record: RunRecord) -> None:
        self.token = record.id
        self.record = record
        self.latest_record = record
        self.is_cancel_requested = False

    def send_heartbeat(self, record: RunRecord | None = None) -> bool:
        self.latest_record = record or self.latest_record
        return self.is_cancel_requested

    def finish_run(self, record: RunRecord) -> None:
        self.latest_record = record

    def close(self) -> None:
        """Do nothing, since no other process can be waiting for the lease."""


class MemoryRunLog(RunLog):
    """A log that accepts one run, and raises `LeaseHeldError` for any further run."""

    _lease: MemoryLease | None = None

    def acquire_lease(self, record: RunRecord) -> Lease:
        if self._lease:
            raise LeaseHeldError(self._lease.record.id)
        self._lease = MemoryLease(record)
        return self._lease

    def adopt_lease(self, token: str) -> Lease:
        raise LeaseLostError("An in-memory run cannot be shared with another process.")

    def find_run(self, run_id: str) -> RunRecord | None:
        if self._lease and self._lease.latest_record.id == run_id:
            return self._lease.latest_record
        return None

    def list_runs(self, limit: int, offset: int = 0) -> list[RunRecord]:
        records = [self._lease.latest_record] if self._lease else []
        return records[offset : offset + limit]

    def read_totals(self) -> RunTotals:
        if self._lease and self._lease.latest_record.is_finished:
            return RunTotals().add_run(self._lease.latest_record)
        return RunTotals()

    def request_cancel(self, run_id: str) -> bool:
        record = self.find_run(run_id)
        if self._lease is None or record is None or record.is_finished:
            return False
        self._lease.is_cancel_requested = True
        return True
