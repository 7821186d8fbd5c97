"""The `RunLog` of a state file."""

import sqlite3
from pathlib import Path
from typing import IO

from athena_analytics.errors import LeaseHeldError, LeaseLostError
from athena_analytics.stores.run_log import Lease, RunLog
from athena_analytics.stores.run_record import RunRecord, RunTotals, apply_retention
from athena_analytics.stores.sqlite.checksummed_json import dump_with_checksum, parse_with_checksum
from athena_analytics.stores.sqlite.database import (
    begin_transaction,
    connect_to_read,
    connect_to_write,
    make_corruption_error,
    read_meta,
    truncate_wal,
    write_meta,
)
from athena_analytics.stores.sqlite.run_locks import RunLocks
from athena_analytics.stores.sqlite.store import read_stored_head

_HEARTBEAT_BUSY_TIMEOUT_MS = 50


class SqliteRunLog(RunLog):
    """The run log in the state file `path`, which retains `keep_runs` records.

    The lease is the one active row of `runs`, for as long as a process holds that run's file lock.
    """

    def __init__(self, path: Path, keep_runs: int) -> None:
        self.path = path
        self.keep_runs = keep_runs

    def acquire_lease(self, record: RunRecord) -> Lease:
        with connect_to_write(self.path, create=True) as db:
            # Check before requesting the write lock, which a storing run holds for seconds.
            self._require_free_lease(db)
            with begin_transaction(db):
                _delete_corrupt_rows(db)
                dead_run = self._require_free_lease(db)
                if dead_run:
                    self.finalize_run(db, self._make_abandoned_record(db, dead_run))
                lock_file = RunLocks(self.path, record.id).acquire_lock("owner")
                db.execute(
                    "INSERT INTO runs (id, active, record) VALUES (?, 1, ?)",
                    [record.id, dump_with_checksum(record)],
                )
        if dead_run:
            RunLocks(self.path, dead_run.id).remove_files()
        return _SqliteLease(self, record, lock_file)

    def adopt_lease(self, token: str) -> Lease:
        with connect_to_write(self.path) as db, begin_transaction(db):
            record = _require_active_run(db, token)
            return _SqliteLease(self, record, RunLocks(self.path, token).acquire_lock("worker"))

    def find_run(self, run_id: str) -> RunRecord | None:
        records = self._read_records("WHERE id = ?", run_id)
        return records[0] if records else None

    def list_runs(self, limit: int, offset: int = 0) -> list[RunRecord]:
        return self._read_records("ORDER BY seq DESC LIMIT ? OFFSET ?", limit, offset)

    def read_totals(self) -> RunTotals:
        with connect_to_read(self.path) as db:
            dead_run_id = self._find_dead_run_id(db)
            db.execute("BEGIN")
            stored_totals = _read_stored_totals(db)
            active_run = _read_active_run(db)
            if active_run and active_run.id == dead_run_id:
                return stored_totals.add_run(self._make_abandoned_record(db, active_run))
        return stored_totals

    def request_cancel(self, run_id: str) -> bool:
        record = self.find_run(run_id)
        if record is None or record.is_finished:
            return False
        RunLocks(self.path, record.id).request_cancel()
        return True

    def finalize_run(self, db: sqlite3.Connection, record: RunRecord) -> None:
        """Save the final `record` of the active run, add it to the totals, and prune the history.

        The caller must have begun a transaction on `db`.
        """
        write_meta(db, "totals", dump_with_checksum(_read_stored_totals(db).add_run(record)))
        db.execute(
            "UPDATE runs SET active = NULL, record = ? WHERE id = ?",
            [dump_with_checksum(record), record.id],
        )
        stored_records = _select_records(db, "ORDER BY seq DESC")
        retained_by_id = {run.id: run for run in apply_retention(stored_records, self.keep_runs)}
        for stored_record in stored_records:
            retained_record = retained_by_id.get(stored_record.id)
            if retained_record is None:
                db.execute("DELETE FROM runs WHERE id = ?", [stored_record.id])
            elif retained_record != stored_record:
                db.execute(
                    "UPDATE runs SET record = ? WHERE id = ?",
                    [dump_with_checksum(retained_record), stored_record.id],
                )

    def _require_free_lease(self, db: sqlite3.Connection) -> RunRecord | None:
        """Raise `LeaseHeldError` if the active run is alive. Return it if it is dead, else None."""
        active_run = _read_active_run(db)
        if active_run and RunLocks(self.path, active_run.id).is_alive():
            raise LeaseHeldError(active_run.id)
        return active_run

    def _find_dead_run_id(self, db: sqlite3.Connection) -> str | None:
        """Return the id of the active run if all its processes have died, or else None.

        Call this before reading records, or a run that finishes in between would appear dead.
        """
        active_run = _read_active_run(db)
        if active_run and not RunLocks(self.path, active_run.id).is_alive():
            return active_run.id
        return None

    def _make_abandoned_record(self, db: sqlite3.Connection, record: RunRecord) -> RunRecord:
        last_heartbeat = RunLocks(self.path, record.id).read_last_heartbeat()
        return record.to_abandoned(last_heartbeat, read_stored_head(db).record)

    def _read_records(self, sql_clause: str, *parameters: object) -> list[RunRecord]:
        """Return the records that `sql_clause` selects, with a dead run marked as abandoned."""
        with connect_to_read(self.path) as db:
            dead_run_id = self._find_dead_run_id(db)
            return [
                self._make_abandoned_record(db, record)
                if record.id == dead_run_id and not record.is_finished
                else record
                for record in _select_records(db, sql_clause, *parameters)
            ]


class _SqliteLease(Lease):
    """The lease of the run `record`, which this process holds while `lock_file` is open."""

    def __init__(self, log: SqliteRunLog, record: RunRecord, lock_file: IO[bytes]) -> None:
        self.token = record.id
        self.record = record
        self._log = log
        self._lock_file = lock_file
        self._run_locks = RunLocks(log.path, record.id)

    def send_heartbeat(self, record: RunRecord | None = None) -> bool:
        with connect_to_write(self._log.path) as db:
            saved_record = _require_active_run(db, self.token)
            self._run_locks.record_heartbeat()
            if record and record != saved_record:
                if record.state == saved_record.state:
                    # A progress update is skipped while the result's transaction is open.
                    db.execute(f"PRAGMA busy_timeout = {_HEARTBEAT_BUSY_TIMEOUT_MS}")
                try:
                    db.execute(
                        "UPDATE runs SET record = ? WHERE id = ? AND active",
                        [dump_with_checksum(record), self.token],
                    )
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                        raise
        return self._run_locks.is_cancel_requested()

    def finish_run(self, record: RunRecord) -> None:
        with connect_to_write(self._log.path) as db:
            with begin_transaction(db):
                _require_active_run(db, self.token)
                self._log.finalize_run(db, record)
            truncate_wal(db)
        self._run_locks.remove_files()
        self.close()

    def close(self) -> None:
        self._lock_file.close()


def _select_records(
    db: sqlite3.Connection, sql_clause: str, *parameters: object
) -> list[RunRecord]:
    """Return the records that `sql_clause` selects, or raise if one of them is corrupt."""
    rows = db.execute(f"SELECT CAST(record AS BLOB) FROM runs {sql_clause}", parameters).fetchall()
    records = [record for (data,) in rows if (record := parse_with_checksum(RunRecord, data))]
    if len(records) < len(rows):
        raise make_corruption_error()
    return records


def _delete_corrupt_rows(db: sqlite3.Connection) -> None:
    """Delete the records and totals that cannot be parsed, which would fail every later run."""
    for sequence_number, data in db.execute(
        "SELECT seq, CAST(record AS BLOB) FROM runs"
    ).fetchall():
        if not parse_with_checksum(RunRecord, data):
            db.execute("DELETE FROM runs WHERE seq = ?", [sequence_number])
    if not parse_with_checksum(RunTotals, read_meta(db, "totals")):
        db.execute("DELETE FROM meta WHERE key = 'totals'")


def _read_active_run(db: sqlite3.Connection) -> RunRecord | None:
    row = db.execute("SELECT CAST(record AS BLOB) FROM runs WHERE active = 1").fetchone()
    return parse_with_checksum(RunRecord, row[0]) if row else None


def _require_active_run(db: sqlite3.Connection, run_id: str) -> RunRecord:
    """Return the saved record of `run_id`, or raise `LeaseLostError` if it is not active."""
    active_run = _read_active_run(db)
    if active_run is None or active_run.id != run_id:
        raise LeaseLostError(f"Run {run_id} no longer holds the lease.")
    return active_run


def _read_stored_totals(db: sqlite3.Connection) -> RunTotals:
    if stored_totals := parse_with_checksum(RunTotals, read_meta(db, "totals") or b"{}"):
        return stored_totals
    raise make_corruption_error()
