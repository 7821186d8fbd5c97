"""Lock files beside the state file, which show whether a run is alive and whether it must stop.

The kernel releases a file lock as soon as its holder dies, so no timeout must elapse after a crash.
A cancel request is a file too, because SQLite allows no second writer during a commit.
"""

import fcntl
import glob
import os
import stat
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Literal, get_args

# The owner acquired the lease, and the worker adopted it.
Role = Literal["owner", "worker"]

_FILE_EXTENSIONS = (*get_args(Role), "cancel")


def list_lock_files(state_path: Path) -> list[Path]:
    """Return the existing lock and cancel files of all runs beside `state_path`."""
    patterns = (f"{glob.escape(state_path.name)}-*.{extension}" for extension in _FILE_EXTENSIONS)
    return [path for pattern in patterns for path in state_path.parent.glob(pattern)]


class RunLocks:
    """The lock and cancel files of the run `run_id`, beside the state file `state_path`."""

    def __init__(self, state_path: Path, run_id: str) -> None:
        self._state_path = state_path
        self._path_prefix = f"{state_path.resolve()}-{run_id}"

    def acquire_lock(self, role: Role) -> IO[bytes]:
        """Lock the file of `role` until the returned file is closed, or this process dies."""
        file = self._create_file(role)
        fcntl.flock(file, fcntl.LOCK_EX)
        return file

    def is_alive(self) -> bool:
        """Return whether any process of the run still holds its lock."""
        for role in get_args(Role):
            try:
                with self._get_path(role).open("rb") as file:
                    # The lock is shared, so that concurrent probes do not detect each other.
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            except FileNotFoundError:
                continue
        return False

    def record_heartbeat(self) -> None:
        """Set the modification time of the owner's lock file to the current time."""
        with suppress(OSError):
            os.utime(self._get_path("owner"))

    def read_last_heartbeat(self) -> datetime | None:
        """Return the time of the last heartbeat, or None if the owner's lock file is missing."""
        with suppress(OSError):
            return datetime.fromtimestamp(self._get_path("owner").stat().st_mtime, UTC)
        return None

    def request_cancel(self) -> None:
        """Create the cancel file."""
        self._create_file("cancel").close()

    def is_cancel_requested(self) -> bool:
        """Return whether the cancel file exists."""
        return self._get_path("cancel").exists()

    def remove_files(self) -> None:
        """Delete the run's lock and cancel files, ignoring errors."""
        for extension in _FILE_EXTENSIONS:
            with suppress(OSError):
                self._get_path(extension).unlink()

    def _create_file(self, extension: str) -> IO[bytes]:
        """Open a file for writing with the state file's mode, as SQLite does for its side files."""
        file = self._get_path(extension).open("wb")
        with suppress(OSError):  # Another user may own the file.
            os.fchmod(file.fileno(), stat.S_IMODE(self._state_path.stat().st_mode))
        return file

    def _get_path(self, extension: str) -> Path:
        return Path(f"{self._path_prefix}.{extension}")
