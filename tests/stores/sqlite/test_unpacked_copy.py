"""A corrupt unpacked copy changes no response, and a copy never uses the space that a run needs."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.stores.sqlite.large_graph import VERTEX_COUNT, list_copy_files, make_large_graph
from tests.support.cli import run_cli, run_cli_subprocess
from tests.support.common import write_export
from tests.support.job_harness import JobHarness
from tests.support.service import ServiceProcess

QUERY_COMMANDS = [
    "neighbours Tools/n7",
    "path Tools/n1 Tools/n5",
    "find n77",
    "communities",
    "bridges",
]
ROUTES = ["/neighbours?id=Tools/n7", "/entities/Tools/n7", "/communities", "/bridges"]


def truncate_to_zero(path):
    os.truncate(path, 0)


def truncate_to_half(path):
    os.truncate(path, path.stat().st_size // 2)


def overwrite_second_half(path):
    size = path.stat().st_size
    with path.open("r+b") as file:
        file.seek(size // 2)
        file.write(bytes(size - size // 2))


CORRUPTIONS = [truncate_to_zero, truncate_to_half, overwrite_second_half, os.unlink]


@pytest.fixture(scope="module")
def template_state_path(tmp_path_factory):
    harness = JobHarness(tmp_path_factory.mktemp("large"))
    harness.run(*make_large_graph())
    return harness.state


@pytest.fixture
def state_path(template_state_path, tmp_path):
    return shutil.copy(template_state_path, tmp_path / "state.db")


def corrupt_copy(state_path, corrupt_file):
    """Call `corrupt_file` on every file of the unpacked copy for `state_path`."""
    paths = list_copy_files(state_path)
    assert paths
    for path in paths:
        corrupt_file(path)


@pytest.mark.parametrize("corrupt_file", CORRUPTIONS)
def test_export_with_corrupt_copy_writes_every_edge(state_path, tmp_path, corrupt_file):
    export_path = tmp_path / "edges.jsonl"
    arguments = ("export", "--table", "edges", "--state", state_path, "--out", export_path)
    assert run_cli(*arguments).returncode == 0
    corrupt_copy(state_path, corrupt_file)
    assert run_cli_subprocess(*arguments).returncode == 0
    rows = map(json.loads, export_path.read_text().splitlines())
    actual = sorted((row["_from"], row["_to"], row["context"]) for row in rows)
    edges, _ = make_large_graph()
    assert actual == sorted(tuple(edge.values()) for edge in edges)


@pytest.mark.parametrize("corrupt_file", CORRUPTIONS)
def test_queries_with_corrupt_copy_return_same_output_and_repair_it(state_path, corrupt_file):
    def run_queries():
        return [
            run_cli(*command_line.split(), "--json", "--state", state_path).stdout
            for command_line in QUERY_COMMANDS
        ]

    def read_copy_files():
        return {path: path.read_bytes() for path in list_copy_files(state_path)}

    expected_outputs = run_queries()
    expected_files = read_copy_files()
    corrupt_copy(state_path, corrupt_file)
    assert all(expected_outputs)
    assert run_queries() == expected_outputs
    assert read_copy_files() == expected_files


def test_service_returns_same_responses_after_mapped_copy_is_corrupted(
    state_path, template_state_path
):
    graph_directory = template_state_path.with_name("graph")
    with ServiceProcess("--state", state_path, "--graph", graph_directory) as service:

        def fetch_responses():
            return [(response.status_code, response.text) for response in map(service.get, ROUTES)]

        service.wait_for_event("indexes built")  # Truncating a file during a read is SIGBUS.
        expected = fetch_responses()
        assert {status for status, _ in expected} == {200}
        for corrupt_file in CORRUPTIONS:
            corrupt_copy(state_path, corrupt_file)
            assert fetch_responses() == expected, corrupt_file


class TestSmallDisk:
    """The disk is a tmpfs in a user namespace, which needs no privilege."""

    # Each argument is a command, or one of three steps: `fill` consumes the disk's free space, and
    # `map` and `lease` do what a service does for a query and for a trigger.
    SCRIPT = """if True:
        import pathlib, shutil, subprocess, sys
        from athena_analytics.pipeline import wiring
        from athena_analytics.settings.job import JobSettings
        disk = pathlib.Path(sys.argv[1])
        settings = JobSettings.from_environment(state=disk / "state.db")
        storage = wiring.open_storage(settings)
        for step in sys.argv[2:]:
            if step == "map":
                storage.results.open_scope()
            elif step == "fill":
                (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free))
            elif step == "lease":
                wiring.begin_run(settings, storage).close()
            else:
                command = [sys.executable, "-m", "athena_analytics", *step.split("|")]
                process = subprocess.run([*command, "--state", settings.state], stdout=2)
                print(process.returncode, any(disk.glob("*-unpacked-*/*/edges@*")))"""

    def run_steps(self, tmp_path, disk_megabytes, *steps):
        """Return, for each command in `steps`, its exit status and if the edges then had a copy."""
        mount_point = tmp_path / "disk"
        mount_point.mkdir()
        mount_script = f'mount -t tmpfs -o size={disk_megabytes}m tmpfs "$0" && exec "$@"'
        wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount_script, mount_point]
        if not shutil.which("unshare") or subprocess.run([*wrapper, "true"]).returncode:
            pytest.skip("this system does not allow a tmpfs in a user namespace")
        arguments = [*wrapper, sys.executable, "-c", self.SCRIPT, mount_point, *steps]
        return subprocess.check_output(arguments, text=True).splitlines()

    @pytest.fixture
    def run_commands(self, tmp_path):
        """Two `run` commands on different graphs, each under 2 MB packed and 20 MB unpacked."""
        edges, vertices = make_large_graph(padding_length=20 * 2**20 // VERTEX_COUNT - 2400)
        graphs = [write_export(tmp_path / f"graph{i}", edges[i:], vertices) for i in range(2)]
        return [f"run|--json|--graph|{graph}" for graph in graphs]

    @pytest.mark.parametrize("disk_megabytes", [12, 23])
    def test_copy_that_would_fill_disk_is_not_written(self, tmp_path, run_commands, disk_megabytes):
        steps = (run_commands[0], "neighbours|Tools/n7", run_commands[1], "neighbours|Tools/n7")
        assert self.run_steps(tmp_path, disk_megabytes, *steps) == ["0 False"] * 4

    def test_run_on_full_disk_removes_copy(self, tmp_path, run_commands):
        steps = (run_commands[0], "neighbours|Tools/n7", "fill", run_commands[1])
        assert self.run_steps(tmp_path, 48, *steps) == ["0 False", "0 True", "0 False"]

    def test_service_on_full_disk_unmaps_copy(self, tmp_path, run_commands):
        steps = (run_commands[0], "map", "fill", "lease", run_commands[1])
        assert self.run_steps(tmp_path, 48, *steps) == ["0 False", "0 False"]
