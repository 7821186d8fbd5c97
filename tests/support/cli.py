"""Runners for the command line, in the test's process or in a subprocess."""

import contextlib
import io
import os
import re
import signal
import subprocess
import sys
from dataclasses import dataclass

import pytest

from athena_analytics.errors import ErrorCode
from athena_analytics.interfaces.cli.main import main

# The start of the argument list, for a test that needs Popen, a shell or its own streams.
CLI_COMMAND = [sys.executable, "-m", "athena_analytics"]

_SUBPROCESS_TIMEOUT_SECONDS = 600
_ERROR_LINE = re.compile(r"^error: .* \[(\w+)\]$", re.MULTILINE)


@dataclass(frozen=True)
class CliResult:
    """The exit status and the output of one command."""

    returncode: int
    stdout: str
    stderr: str

    @property
    def error_code(self):
        """The code in the line `error: MESSAGE [CODE]` on stderr, or None if there is none."""
        match = _ERROR_LINE.search(self.stderr)
        return ErrorCode(match[1]) if match else None


def run_cli(*arguments):
    """Run the command `arguments` in this process, which saves a second of imports.

    Return a CliResult. Any exception other than SystemExit propagates, and fails the test.
    """
    stdout = io.StringIO()
    stderr = io.StringIO()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with (
            contextlib.redirect_stdout(stdout),
            contextlib.redirect_stderr(stderr),
            pytest.raises(SystemExit) as exit_info,
        ):
            main([str(argument) for argument in arguments])
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return CliResult(exit_info.value.code, stdout.getvalue(), stderr.getvalue())


def run_cli_subprocess(*arguments, env=None, cwd=None):
    """Run the command `arguments` in a subprocess with the extra variables `env`, in `cwd`.

    Return a CliResult.
    """
    process = subprocess.run(
        [*CLI_COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        cwd=cwd,
        timeout=_SUBPROCESS_TIMEOUT_SECONDS,
    )
    return CliResult(process.returncode, process.stdout, process.stderr)
