"""Helpers that run the external programs of these tests."""

import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import yaml

K8S = Path(__file__).parents[2] / "k8s"


def require_programs(*programs):
    """Return the marks that skip a module unless all `programs` are on PATH."""
    missing = ", ".join(name for name in programs if not shutil.which(name))
    return [pytest.mark.ops, pytest.mark.skipif(bool(missing), reason=f"not on PATH: {missing}")]


def run_program(*command, stdin=None):
    return subprocess.run(
        list(map(str, command)), input=stdin, capture_output=True, text=True, timeout=300
    )


def check_output(*command, stdin=None):
    process = run_program(*command, stdin=stdin)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def load_manifest(relative_path):
    return yaml.safe_load((K8S / relative_path).read_text())


def find_free_ports(count):
    with ExitStack() as exit_stack:
        sockets = [
            exit_stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in sockets]


@contextmanager
def run_daemon(directory, *command):
    """Run `command`, and yield a function that fails with its log if the process has exited."""
    log_path = directory / f"{command[0]}.log"
    with log_path.open("w") as log_file:
        process = subprocess.Popen(list(map(str, command)), stdout=log_file, stderr=log_file)

    def assert_running():
        assert process.poll() is None, log_path.read_text()[-3000:]

    try:
        yield assert_running
    finally:
        process.kill()
        process.wait()
