"""The `run` command in a subprocess that pauses before one function until its stdin closes.

Usage: python -m tests.support.paused_run PAUSE_POINT ARGUMENT...
"""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from athena_analytics.interfaces.cli.main import main
lazy from athena_analytics.pipeline import guards
lazy from athena_analytics.pipeline.active_run import ActiveRun
lazy from athena_analytics.pipeline.backends import local
lazy from athena_analytics.stores.sqlite import run_log as sqlite_run_log
lazy from athena_analytics.stores.sqlite import store as sqlite_store

# The pause points, in the order in which a run reaches them.
LOADING = "loading"
RUNNING = "running"
UNCOMMITTED = "uncommitted"
COMMITTED = "committed"
FINISHING = "finishing"

# The function that each point precedes, after the module or class in which callers look it up.
_TARGETS = {
    LOADING: lambda: (local, local.read_graph),
    RUNNING: lambda: (guards, guards.generate_quality_warnings),
    UNCOMMITTED: lambda: (ActiveRun, ActiveRun.finalize_record),
    COMMITTED: lambda: (sqlite_store, sqlite_store.truncate_wal),
    FINISHING: lambda: (sqlite_run_log._SqliteLease, sqlite_run_log._SqliteLease.finish_run),
}


@contextmanager
def pause_run(flags, point):
    """Start `run` with `flags`, yield its process once it reaches `point`, and then kill it."""
    arguments = [sys.executable, "-m", __name__, point, "run", *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(arguments, cwd=Path(__file__).parents[2], **pipes) as process:
        try:
            assert process.stdout.readline() == b"paused\n"
            yield process
        finally:
            process.kill()


def _install_pause(point):
    namespace, function = _TARGETS[point]()

    def pause_and_call(*args, **kwargs):
        print("paused", flush=True)
        sys.stdin.read()
        return function(*args, **kwargs)

    setattr(namespace, function.__name__, pause_and_call)


if __name__ == "__main__":
    _install_pause(sys.argv[1])
    main(sys.argv[2:])
