"""`RunLog`, which manages the lease and the records of one graph's runs.

The web process imports this module, so it must not import NumPy or Arrow.
"""

from abc import ABC, abstractmethod

from athena_analytics.stores.run_record import RunRecord, RunTotals


class Lease(ABC):
    """The exclusive right to run. Once lost, every method but `close` raises `LeaseLostError`.

    Attributes:
        token: Lets another process adopt the lease.
        record: The run record at the time when the lease was acquired or adopted.
    """

    token: str
    record: RunRecord

    @abstractmethod
    def send_heartbeat(self, record: RunRecord | None = None) -> bool:
        """Renew the lease, and save `record` if given. Return whether cancellation was requested.

        A dedicated thread calls this about twice a second, also while a result is being stored.
        """

    @abstractmethod
    def finish_run(self, record: RunRecord) -> None:
        """Save the final `record`, update the totals, prune the history and release the lease."""

    @abstractmethod
    def close(self) -> None:
        """Stop holding the lease in this process, without finishing the run. This never raises."""


class RunLog(ABC):
    """One graph's lease and run history. It is thread-safe, and its constructor does no I/O.

    Every method reports a run whose lease holder has died as `RunRecord.to_abandoned` returns it.
    """

    @abstractmethod
    def acquire_lease(self, record: RunRecord) -> Lease:
        """Acquire the lease and insert `record` atomically, or raise `LeaseHeldError` at once."""

    @abstractmethod
    def adopt_lease(self, token: str) -> Lease:
        """Share the lease `token`, which another process acquired, or raise `LeaseLostError`."""

    @abstractmethod
    def find_run(self, run_id: str) -> RunRecord | None:
        """Return the record of `run_id`, or None if it is not in the history."""

    @abstractmethod
    def list_runs(self, limit: int, offset: int = 0) -> list[RunRecord]:
        """Return up to `limit` records, newest first, skipping the first `offset`."""

    @abstractmethod
    def read_totals(self) -> RunTotals:
        """Return the totals of all finished runs, including those that were pruned."""

    @abstractmethod
    def request_cancel(self, run_id: str) -> bool:
        """Ask the run `run_id` to stop at its next heartbeat. Return False if it is not active."""
