"""Measures a command's time, and reads its peak memory and disk writes from the operating system.

A child's peak starts at its parent's. So this file, run as a script, is the command's parent, and
imports nothing large.
"""

import json
import os
import resource
import subprocess
import sys
import time
from typing import NamedTuple


class Measurement(NamedTuple):
    """The resources that one command used. `peak` is its maximum resident size in bytes."""

    seconds: float
    peak: int
    stdout: str
    written: int  # Bytes, to files on a disk.


class BenchmarkError(Exception):
    """A contender returned no result, or a wrong one."""


def measure_command(
    command: list[object], timeout_seconds: float, **environment: str
) -> Measurement:
    """Run `command` without inherited product settings, and return its resource usage.

    Raises `BenchmarkError` if it exits with an error or exceeds `timeout_seconds`.
    """
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("ATHENA_ANALYTICS_", "ARANGODB_"))
    }
    process = subprocess.run(
        [sys.executable, "-I", __file__, str(timeout_seconds), *map(str, command)],
        env=inherited | environment,
        stdout=subprocess.PIPE,
        check=True,
    )
    report = json.loads(process.stdout)
    if "error" in report:
        raise BenchmarkError(report["error"])
    return Measurement(**report)


def _run_child(timeout_seconds: float, command: list[str]) -> dict[str, object]:
    start = time.perf_counter()
    try:
        process = subprocess.run(command, capture_output=True, text=True, timeout=timeout_seconds)
    except subprocess.TimeoutExpired:
        return {"error": f"over {timeout_seconds:g} s"}
    seconds = time.perf_counter() - start
    if process.returncode:
        last_line = process.stderr.strip().rpartition("\n")[2]
        return {"error": f"exit status {process.returncode}: {last_line}"}
    rss_unit_bytes = 1 if sys.platform == "darwin" else 1024
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Measurement(
        seconds, usage.ru_maxrss * rss_unit_bytes, process.stdout, usage.ru_oublock * 512
    )._asdict()


if __name__ == "__main__":
    print(json.dumps(_run_child(float(sys.argv[1]), sys.argv[2:])))
