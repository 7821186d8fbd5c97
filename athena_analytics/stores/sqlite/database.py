"""Connections to the state file, and the translation of SQLite's errors."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import structlog
from tenacity import retry, retry_if_exception, stop_after_delay, wait_random

from athena_analytics.errors import AnalyticsError, CorruptDataError, ErrorCode, InputError
from athena_analytics.hints import Hint
from athena_analytics.stores.sqlite.run_locks import list_lock_files

APPLICATION_ID = int.from_bytes(b"AthA")
FORMAT_VERSION = 5
CREATE_PARTS_TABLE = "CREATE TABLE parts (key TEXT PRIMARY KEY, data BLOB)"
# Every format has these two tables, so a file keeps its legacy format until a run stores a result.
_CREATE_RUN_LOG_TABLES = (
    "CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT)",
    "CREATE TABLE runs (seq INTEGER PRIMARY KEY, id TEXT, active INTEGER, record TEXT)",
)

_BUSY_TIMEOUT_SECONDS = 60
_CHECKPOINT_TIMEOUT_MS = 5000
_MAX_RETRY_DELAY_SECONDS = 0.05

# In WAL mode, even a reader creates files beside the database. These codes mean that it could not.
_WRITE_FAILURE_CODES = (
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
)
_PRIMARY_CODE_MASK = 0xFF

_shared_connections = ContextVar[dict[Path, sqlite3.Connection]]("shared_connections")


@contextmanager
def connect_to_write(path: Path, *, create: bool = False) -> Iterator[sqlite3.Connection]:
    """Yield an autocommit connection to `path`, which overwrites deleted data with zeros.

    Without `create`, a missing file reads as an empty database, and is not created.
    """
    with (
        _translate_errors(path),
        closing(_open_connection(_prepare_file(path, create=create))) as db,
    ):
        if not _read_format_version(db, path):
            _create_tables(db, path)
        db.execute("PRAGMA secure_delete = ON")
        yield db


@contextmanager
def connect_to_read(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection that does not modify `path`, which may be on a read-only or full disk."""
    if shared_connection := _shared_connections.get({}).get(path):
        # Leaving the connection's context ends the caller's transaction, and does not close it.
        with _translate_errors(path), shared_connection:
            yield shared_connection
        return
    with _translate_errors(path), ExitStack() as exit_stack:
        db = _open_with_locks(path) or exit_stack.enter_context(_open_without_locks(path))
        exit_stack.callback(db.close)
        if not _read_format_version(db, path):
            db = exit_stack.enter_context(closing(_open_connection(":memory:")))
            _create_tables(db, path)
        yield db


@contextmanager
def share_read_connection(path: Path) -> Iterator[None]:
    """Make non-nested calls of `connect_to_read(path)` in this block reuse one connection.

    Each new connection creates and removes SQLite's side files, which costs more than a small read.
    """
    with connect_to_read(path) as db, _shared_connections.set({path: db}):
        yield


def list_state_files(path: Path) -> list[Path]:
    """Return the real path of the state file `path`, its possible side files and its lock files."""
    real_path = Path(os.path.realpath(path))
    side_files = [Path(f"{real_path}-{suffix}") for suffix in ("wal", "shm", "journal")]
    return [real_path, *side_files, *list_lock_files(real_path)]


@contextmanager
def begin_transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Hold the write lock of `db` for the block. Commit at its end, or roll back if it raises."""
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def truncate_wal(db: sqlite3.Connection) -> None:
    """Checkpoint and truncate the write-ahead log of `db`.

    Until then, deleted data remains in both the log and the file. SQLite does this by itself only
    when the last connection closes. A reader with an open transaction prevents it, in which case
    the end of the next run tries again.
    """
    db.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_TIMEOUT_MS}")
    [(is_blocked, *_)] = db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    if is_blocked:
        structlog.get_logger().warning("a reader's open transaction keeps deleted data in the file")


def read_meta(db: sqlite3.Connection, key: str) -> bytes | None:
    """Return the value of `key` in the table `meta`, or None if it is absent."""
    row = db.execute("SELECT CAST(value AS BLOB) FROM meta WHERE key = ?", [key]).fetchone()
    return row[0] if row else None


def write_meta(db: sqlite3.Connection, key: str, value: str) -> None:
    """Set `key` to `value` in the table `meta`."""
    db.execute("REPLACE INTO meta VALUES (?, ?)", [key, value])


def make_corruption_error() -> sqlite3.DatabaseError:
    """Return the error for missing or undecodable data, which becomes a `CorruptDataError`."""
    return sqlite3.DatabaseError("some data is missing or cannot be decoded")


def _prepare_file(path: Path, *, create: bool) -> Path | str:
    """Return `path`, creating it if `create` is set, or `:memory:` if it does not exist.

    A new file has mode 0600, which SQLite copies to its side files.
    """
    if create:
        with suppress(OSError):  # The file exists, or SQLite will report why it cannot be created.
            path.resolve().touch(0o600, exist_ok=False)
    return path if create or path.exists() else ":memory:"


def _open_connection(database: Path | str, *, uri: bool = False) -> sqlite3.Connection:
    return sqlite3.connect(database, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, uri=uri)


def _open_with_locks(path: Path) -> sqlite3.Connection | None:
    """Open `path` with SQLite's normal locking, or return None if side files cannot be written."""
    exists = path.exists()
    if exists and not os.access(path, os.W_OK) and not _get_wal_path(path).exists():
        return None  # SQLite would leave side files behind to which the next run cannot write.
    with _suppress_write_failures(), ExitStack() as exit_stack:
        db = exit_stack.enter_context(closing(_open_connection(path if exists else ":memory:")))
        _read_format_version(db, path)  # The first read creates the side files.
        exit_stack.pop_all()
        return db
    return None


@contextmanager
def _suppress_write_failures() -> Iterator[None]:
    """Suppress the SQLite errors in `_WRITE_FAILURE_CODES`."""
    try:
        yield
    except sqlite3.OperationalError as error:
        if _get_primary_code(error) not in _WRITE_FAILURE_CODES:
            raise


@contextmanager
def _open_without_locks(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection without locks or side files. Raise at the end if `path` has changed."""
    initial_signature = _get_file_signature(path)
    wal_path = _get_wal_path(path)
    # Commits that are still in the WAL are read through an index in this process's memory.
    options = "vfs=unix-none" if wal_path.exists() and wal_path.stat().st_size else "immutable=1"
    uri = f"{path.resolve().as_uri()}?mode=ro&{options}"
    try:
        with closing(_open_connection(uri, uri=True)) as db:
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            yield db
    finally:
        if _get_file_signature(path) != initial_signature:
            raise AnalyticsError(
                f"The state file {path} changed while it was being read; try again.",
                code=ErrorCode.INPUT_CHANGED,
            )


def _get_file_signature(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def _get_wal_path(path: Path) -> Path:
    return Path(f"{path.resolve()}-wal")


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Convert SQLite and operating-system errors to an `AnalyticsError` that names `path`."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            raise  # It concerns a stream that the caller wrote to, such as a closed stdout.
        raise _make_io_error(path, str(error)) from None
    except sqlite3.OperationalError as error:
        is_write_failure = _get_primary_code(error) in _WRITE_FAILURE_CODES
        diagnosis = _diagnose_file_access(path) if is_write_failure else None
        raise _make_io_error(path, diagnosis or str(error)) from None
    except sqlite3.DatabaseError as error:
        if _get_primary_code(error) == sqlite3.SQLITE_NOTADB:
            raise _make_foreign_file_error(path) from None
        raise CorruptDataError(f"The state file {path} is damaged: {error}.") from None


def _get_primary_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & _PRIMARY_CODE_MASK


def _diagnose_file_access(path: Path) -> str | None:
    """Return why `path` is not accessible, which SQLite's messages seldom state, or None."""
    directory = path.resolve().parent
    with suppress(OSError):
        if path.is_file() and not os.access(path, os.R_OK):
            return "this user has no read permission"
        if any(target.exists() and not os.access(target, os.W_OK) for target in (path, directory)):
            return "the file or its directory is read-only"
        if not shutil.disk_usage(directory).free:
            return "the disk is full"
    return None


def _read_format_version(db: sqlite3.Connection, path: Path) -> int:
    """Return the format version of `db`, or 0 if it is empty.

    Raises:
        InputError: The file `path` belongs to another application, or has a newer format.
    """
    application_id, version, table_count = db.execute(
        """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
           FROM pragma_application_id, pragma_user_version"""
    ).fetchone()
    if application_id != APPLICATION_ID and (application_id or version or table_count):
        raise _make_foreign_file_error(path)
    if version > FORMAT_VERSION:
        raise InputError(
            f"The state file {path} has format {version}, from a newer athena-analytics than "
            f"this one (format {FORMAT_VERSION}); upgrade to read it.",
            code=ErrorCode.UNSUPPORTED_STATE,
        )
    return int(version)


def _is_busy_error(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY


# SQLite ignores its busy timeout when two processes switch a new file to WAL mode concurrently.
@retry(
    retry=retry_if_exception(_is_busy_error),
    wait=wait_random(0, _MAX_RETRY_DELAY_SECONDS),
    stop=stop_after_delay(_BUSY_TIMEOUT_SECONDS),
    reraise=True,
)
def _create_tables(db: sqlite3.Connection, path: Path) -> None:
    db.execute("PRAGMA page_size = 16384")  # Larger pages need fewer system calls.
    db.execute("PRAGMA journal_mode = WAL")
    with begin_transaction(db):
        if not _read_format_version(db, path):
            for statement in (*_CREATE_RUN_LOG_TABLES, CREATE_PARTS_TABLE):
                db.execute(statement)
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _make_io_error(path: Path, reason: str) -> AnalyticsError:
    return AnalyticsError(f"Cannot use the state file {path}: {reason}.", code=ErrorCode.IO_ERROR)


def _make_foreign_file_error(path: Path) -> InputError:
    hint = Hint("choose another {}", "state")
    return InputError(
        f"{path} is not an athena-analytics state file", hint, code=ErrorCode.UNSUPPORTED_STATE
    )
