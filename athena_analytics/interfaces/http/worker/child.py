"""The service's handle on a worker process, and on whatever that process starts."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing import Pipe

import psutil

from athena_analytics.errors import ErrorCode
from athena_analytics.interfaces.http.worker import process as worker

# Listing the worker's descendants reads every process of the machine, so it is done this seldom.
_RELIST_SECONDS = 1.0


class WorkerProcess:
    """A running worker. It leads a process group, which the terminal's Ctrl-C does not reach."""

    def __init__(self) -> None:
        self._pipe, far_end = Pipe()
        with far_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__, str(far_end.fileno())],
                # With -P, the worker finds its modules exactly where this process does.
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                start_new_session=True,
            )
        self.pid = self._process.pid
        self._processes = [psutil.Process(self.pid)]
        self._listed = time.monotonic()

    def send(self, message: object) -> None:
        """Send the worker a message, unless it has died."""
        with suppress(OSError):
            self._pipe.send(message)

    def alive(self) -> bool:
        return self._process.poll() is None

    def memory(self) -> int:
        """Sum the resident bytes of the worker and its descendants, such as Spark's JVM."""
        if time.monotonic() - self._listed > _RELIST_SECONDS:
            self._listed = time.monotonic()
            with suppress(psutil.Error):
                self._processes[1:] = self._processes[0].children(recursive=True)
        total = 0
        for process in self._processes:
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def end(self) -> tuple[str, ErrorCode]:
        """Kill what is left of the group, and say why the worker ended, in case it failed."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        status = self._process.wait()
        with self._pipe, suppress(EOFError, OSError):
            if self._pipe.poll():
                message, code = self._pipe.recv()
                return message, code
        if status == -signal.SIGKILL:
            return (
                "The run's process was killed by SIGKILL, which is what the kernel does when "
                "memory runs out.",
                ErrorCode.INTERRUPTED,
            )
        if status < 0:
            return (
                f"The run's process died of signal {-status} ({signal.strsignal(-status)}).",
                ErrorCode.INTERRUPTED,
            )
        return (
            f"The run's process exited with status {status} before it recorded the run's end.",
            ErrorCode.INTERRUPTED,
        )
