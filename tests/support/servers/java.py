"""Fetch a Java server's jars with Maven, and run the server on loopback."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.common import wait_until

SERVERS_DIRECTORY = Path(__file__).parent
# A small heap, and no optimising compiler, which costs a short test more time than it saves.
JVM_OPTIONS = ("-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
_LOG_TAIL_CHARACTERS = 5000


def fetch_jars(server_name, release, *extra_goals):
    """Return the jars that `<server_name>.pom.xml` needs for `release`, cached in `.cache`.

    `extra_goals` are appended to the Maven command.
    """
    directory = SERVERS_DIRECTORY.parents[2] / ".cache" / "servers" / f"{server_name}-{release}"
    completion_marker = directory / "complete"
    if not completion_marker.exists():
        if not shutil.which("mvn"):
            pytest.skip("needs Maven's `mvn` on PATH")
        command = [
            "mvn",
            "--batch-mode",
            "--quiet",
            "--file",
            SERVERS_DIRECTORY / f"{server_name}.pom.xml",
            # Some dependencies' poms name other repositories, some defunct. Central has every jar.
            "--ignore-transitive-repositories",
            f"-Drelease={release}",
            f"-DoutputDirectory={directory}",
            "dependency:copy-dependencies",
            *extra_goals,
        ]
        subprocess.run(command, check=True)
        completion_marker.touch()
    return sorted(directory.glob("*.jar"))


def format_class_path(paths):
    """Return `paths` as the value of Java's `-cp` option."""
    return os.pathsep.join(map(str, paths))


def find_free_port():
    """Return a TCP port on loopback that is currently unused."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def start_server(command, directory, is_ready):
    """Run `command` in `directory`, and return its process once `is_ready()` is true."""
    log_path = directory / "log"
    with log_path.open("a") as log:
        process = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)
    try:
        wait_until(lambda: process.poll() is not None or is_ready())
        assert process.poll() is None, log_path.read_text()[-_LOG_TAIL_CHARACTERS:]
    except BaseException:
        process.kill()
        raise
    return process
