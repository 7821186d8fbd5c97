"""Read access to the records of past runs, redacted for a query on one scope."""

from collections.abc import Iterator
from itertools import count

from athena_analytics.stores.run_log import RunLog
from athena_analytics.stores.run_record import RunRecord

_PAGE_SIZE = 90


class RunHistory:
    """The records in `log`.

    With `is_redacted`, they lack error details and warnings, which may name other scopes.
    """

    def __init__(self, log: RunLog, *, is_redacted: bool) -> None:
        self._log = log
        self._is_redacted = is_redacted

    def __iter__(self) -> Iterator[RunRecord]:
        """Yield every retained record, newest first."""
        for offset in count(0, _PAGE_SIZE):
            records = self.list_runs(_PAGE_SIZE, offset)
            yield from records
            if len(records) < _PAGE_SIZE:
                return

    def list_runs(self, limit: int, offset: int = 0) -> list[RunRecord]:
        """Return up to `limit` records, newest first, skipping the first `offset`."""
        return [self._redact_record(record) for record in self._log.list_runs(limit, offset)]

    def find_run(self, run_id: str) -> RunRecord | None:
        """Return the record of `run_id`, or None if it is not retained."""
        record = self._log.find_run(run_id)
        return record and self._redact_record(record)

    def find_last_outcome(self) -> RunRecord | None:
        """Return the latest run of the whole graph that was neither a dry run nor canceled."""
        record = self._log.read_totals().last_outcome
        return record and self._redact_record(record)

    def _redact_record(self, record: RunRecord) -> RunRecord:
        return record.redact_graph_data() if self._is_redacted else record
