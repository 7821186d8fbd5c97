"""The `ResultStore` of a state file."""

import os
import sqlite3
from collections.abc import Callable, Collection
from functools import lru_cache
from pathlib import Path

from pydantic import BaseModel

from athena_analytics.errors import CorruptDataError, ErrorCode
from athena_analytics.snapshot.blobs import Replicas
from athena_analytics.snapshot.catalogue import Catalogue
from athena_analytics.snapshot.disk_cache import DiskCache
from athena_analytics.snapshot.manifest import Manifest, compute_checksum
from athena_analytics.stores.result_store import Head, ReportingRun, ResultStore, ResultUpdate
from athena_analytics.stores.run_record import RunRecord
from athena_analytics.stores.sqlite.checksummed_json import dump_with_checksum, parse_with_checksum
from athena_analytics.stores.sqlite.database import (
    CREATE_PARTS_TABLE,
    FORMAT_VERSION,
    begin_transaction,
    connect_to_read,
    connect_to_write,
    make_corruption_error,
    read_meta,
    share_read_connection,
    truncate_wal,
    write_meta,
)
lazy from athena_analytics.snapshot.packing import PackedPartition
lazy from athena_analytics.stores.legacy_formats.sqlite import (
    read_legacy_result,
    remove_legacy_result,
)

_HEAD_KEY = "head"  # In both `meta` and `parts`.
_PAGE_CACHE_KIB = 16384


class StoredHead(BaseModel):
    """The serialised `Head`. The file has two copies, since topic ids cannot be kept without it."""

    record: RunRecord | None
    next_id: int
    root: Replicas | None = None
    manifest: Manifest | None = None  # Only in format 4, which has one snapshot and no catalogue.


class SqliteResultStore(ResultStore):
    """The result in the state file `path`.

    A result is written in one transaction, so a reader sees either the previous or the new one.
    """

    def __init__(self, path: Path) -> None:
        cache_directory = Path(f"{os.path.realpath(path)}-unpacked-{os.getuid()}")
        super().__init__(DiskCache(cache_directory, lambda: path.stat().st_size))
        self.path = path

    def read_head(self) -> Head:
        with connect_to_read(self.path) as db:
            db.execute("BEGIN")
            head = read_stored_head(db)
        record = head.record and head.record.model_copy()  # The parsed head is cached and shared.
        return Head(record, head.next_id, head.root, self._read_blobs)

    def read_with_retry[T](self, read: Callable[[Head, Catalogue], T]) -> T:
        with share_read_connection(self.path):
            return super().read_with_retry(read)

    def read_legacy_partition(self, head: Head, *, with_edges: bool) -> PackedPartition:
        with connect_to_read(self.path) as db:
            db.execute("BEGIN")
            if not _has_parts_table(db):
                return read_legacy_result(db)
            manifest = read_stored_head(db).manifest
            if manifest is None:
                raise CorruptDataError(
                    "A run replaced the result while it was being read; try again.",
                    code=ErrorCode.INPUT_CHANGED,
                )
        return PackedPartition(manifest, lambda key: self._read_blobs([key]).get(key))

    def find_corrupt_keys(self, head: Head, keys: Collection[str]) -> set[str]:
        with connect_to_read(self.path) as db:
            db.execute("BEGIN")
            return {key for key in keys if compute_checksum(_read_blob(db, key) or b"") != key}

    def commit_update(self, update: ResultUpdate, run: ReportingRun) -> None:
        run.save_record()
        with connect_to_write(self.path, create=True) as db:
            needs_migration = not _has_parts_table(db)
            if needs_migration:
                db.execute("VACUUM")  # Legacy formats left deleted data in free pages.
            with begin_transaction(db):
                next_id = max(update.next_id, read_stored_head(db).next_id)
                if needs_migration:
                    remove_legacy_result(db, self.path)
                    db.execute(CREATE_PARTS_TABLE)
                db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                _replace_blobs(db, update, run)
                root = update.catalogue.replicas
                head = StoredHead(record=run.finalize_record(), next_id=next_id, root=root)
                head_json = dump_with_checksum(head)
                write_meta(db, _HEAD_KEY, head_json)
                db.execute("REPLACE INTO parts VALUES (?, ?)", [_HEAD_KEY, head_json])
            truncate_wal(db)

    def _read_blobs(self, keys: Collection[str]) -> dict[str, bytes]:
        with connect_to_read(self.path) as db:
            return {key: data for key in keys if (data := _read_blob(db, key))}


def read_stored_head(db: sqlite3.Connection) -> StoredHead:
    """Return the first intact copy of the head in `db`, or an empty head before any run.

    Raises:
        sqlite3.DatabaseError: The file has a result, but no intact head.
    """
    if not _has_parts_table(db):
        return _read_legacy_head(db)
    primary_copy = read_meta(db, _HEAD_KEY)
    if head := _parse_head(primary_copy) or _parse_head(_read_blob(db, _HEAD_KEY)):
        return head
    if primary_copy or db.execute("SELECT 1 FROM parts").fetchone():
        raise make_corruption_error()
    return StoredHead(record=None, next_id=0)


def _read_legacy_head(db: sqlite3.Connection) -> StoredHead:
    """Return the head of format 1, 2 or 3, which is in two rows of `meta`."""
    record_json = read_meta(db, "result")
    next_id = read_meta(db, "next_id") or b"0"
    record = parse_with_checksum(RunRecord, record_json)
    if (record_json and not record) or not next_id.isdigit():
        raise make_corruption_error()
    return StoredHead(record=record, next_id=int(next_id))


@lru_cache(1)
def _parse_head(data: bytes | None) -> StoredHead | None:
    return parse_with_checksum(StoredHead, data)


def _has_parts_table(db: sqlite3.Connection) -> bool:
    """Return whether `db` has the table `parts`, which formats 1, 2 and 3 lack."""
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = 'parts'").fetchone())


def _read_blob(db: sqlite3.Connection, key: str) -> bytes | None:
    row = db.execute("SELECT CAST(data AS BLOB) FROM parts WHERE key = ?", [key]).fetchone()
    return row[0] if row else None


def _replace_blobs(db: sqlite3.Connection, update: ResultUpdate, run: ReportingRun) -> None:
    """Insert the new blobs of `update`, and delete the obsolete ones.

    Deletions and insertions alternate, so that a page is zeroed and refilled in one write.
    """
    db.execute(f"PRAGMA cache_size = -{_PAGE_CACHE_KIB}")
    # The keys are read from the table, as bytes, since either they or their index may be corrupt.
    # The largest blobs are deleted first, so that the file need not grow for their replacements.
    query = "SELECT rowid, CAST(key AS BLOB) FROM parts NOT INDEXED ORDER BY length(data) DESC"
    rows = db.execute(query).fetchall()
    live_keys = {key.encode() for key in update.live_keys}
    obsolete_rowids = [(rowid,) for rowid, key in rows if key not in live_keys]
    new_keys = sorted(update.live_keys - update.stored_keys)
    first_rowid = max((rowid for rowid, _ in rows), default=0) + 1
    for index, key in enumerate(new_keys):
        run.report_progress("storing the result", index, len(new_keys))
        db.executemany("DELETE FROM parts WHERE rowid = ?", obsolete_rowids[index : index + 1])
        for data in update.catalogue.read_blobs([key]).values():
            row = first_rowid + index, key, data
            db.execute("REPLACE INTO parts (rowid, key, data) VALUES (?, ?, ?)", row)
    db.executemany("DELETE FROM parts WHERE rowid = ?", obsolete_rowids[len(new_keys) :])
