"""Open DuckDB connections with the configuration that the whole package uses."""

import os
from functools import cache

import duckdb

_ERROR_PREFIX_CHARACTERS = 80  # DuckDB names the error type at the start of its message.


def open_duckdb(threads: int) -> duckdb.DuckDBPyConnection:
    """Open a new in-memory database that uses up to `threads` threads.

    The database downloads no extension, prints nothing and writes no file. It does not spill to
    disk, because the working directory may be read-only or belong to another user.
    """
    config: dict[str, str | bool | int | float | list[str]] = {
        "threads": threads,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": "",
        "enable_external_file_cache": False,
        "python_enable_replacements": False,
        "arrow_large_buffer_size": True,
    }
    return _disable_progress_bar(duckdb.connect(config=config))


def open_shared_duckdb(threads: int) -> duckdb.DuckDBPyConnection:
    """Return a new connection to this process's cached database with `threads` threads.

    Opening a database takes longer than most queries on a small graph. The database is shared, so
    the caller must not leave tables or other state in it.
    """
    return _disable_progress_bar(_get_shared_database(threads, os.getpid()).cursor())


def close_shared_databases() -> None:
    """Drop the cached databases, which releases the memory that they retain."""
    _get_shared_database.cache_clear()


def is_out_of_memory(error: object) -> bool:
    """Return whether `error` reports that DuckDB ran out of memory.

    An Arrow reader preserves only the message of DuckDB's exception, so that is checked too.
    """
    if isinstance(error, duckdb.OutOfMemoryException):
        return True
    return "Out of Memory Error" in str(error)[:_ERROR_PREFIX_CHARACTERS]


def quote_sql_string(text: str) -> str:
    """Return `text` as an SQL string literal, for clauses that accept no bound parameter."""
    return "'" + text.replace("'", "''") + "'"


@cache
def _get_shared_database(threads: int, _process_id: int) -> duckdb.DuckDBPyConnection:
    """Return the database for `threads`. `_process_id` gives a forked child its own entry."""
    return open_duckdb(threads)


def _disable_progress_bar(connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    return connection.execute("SET enable_progress_bar = false")
