"""Atomic writes: the output file is either complete or unchanged."""

import os
import secrets
import shutil
import signal
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.runtime.filesystems import Location, Url, upload_file

_REMOVAL_ATTEMPTS = 10
_PRIVATE_DIRECTORY_MODE = 0o700
_PRIVATE_FILE_MODE = 0o600
_SIGNAL_EXIT_STATUS_BASE = 128


@contextmanager
def write_atomically(output: Location) -> Iterator[Path]:
    """Yield a temporary path, and move the file there to `output` if the block succeeds.

    The path is in a private subdirectory of the parent of `output`, or of the system's temporary
    directory if `output` is a URL.

    Raises:
        AnalyticsError: The block or the move raised an OSError.
    """
    parent = tempfile.gettempdir() if isinstance(output, Url) else output.parent
    temporary_directory = Path(os.path.realpath(parent)) / f".writing-{secrets.token_hex(8)}"
    temporary_path = temporary_directory / "draft"
    try:
        with _remove_on_exit(temporary_directory):
            temporary_directory.mkdir(_PRIVATE_DIRECTORY_MODE)
            yield temporary_path
            if isinstance(output, Url):
                upload_file(temporary_path, output)
            else:
                # A new file is private, because it contains users' data.
                mode = (
                    stat.S_IMODE(output.stat().st_mode) if output.exists() else _PRIVATE_FILE_MODE
                )
                temporary_path.chmod(mode)
                temporary_path.replace(output)
    except OSError as error:
        raise AnalyticsError(
            f"Cannot write {output}: {error.strerror or error}.", code=ErrorCode.IO_ERROR
        ) from None


@contextmanager
def _remove_on_exit(directory: Path) -> Iterator[None]:
    """Remove `directory` when the block exits, or before SIGTERM or SIGHUP terminates the process.

    A signal that the program already handles or ignores is not intercepted. Neither is any signal
    outside the main thread, which is the only one that can install handlers.
    """

    def remove_directory() -> None:
        for _ in range(_REMOVAL_ATTEMPTS):  # Other threads may still be creating files in it.
            shutil.rmtree(directory, ignore_errors=True)

    def handle_signal(signal_number: int, _: object) -> None:
        remove_directory()
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)
        # PID 1 of a container is not terminated by a signal that it sends to itself.
        os._exit(_SIGNAL_EXIT_STATUS_BASE + signal_number)

    intercepted_signals = []
    if threading.current_thread() is threading.main_thread():
        for signal_number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(signal_number) == signal.SIG_DFL:
                signal.signal(signal_number, handle_signal)
                intercepted_signals.append(signal_number)
    try:
        yield
    finally:
        remove_directory()
        for signal_number in intercepted_signals:
            signal.signal(signal_number, signal.SIG_DFL)
