"""New files that contain user data are private, and a replaced file keeps its mode."""

import os
import stat

import pytest

from tests.stores.sqlite.large_graph import get_copy_directory, make_large_graph
from tests.support.cli import run_cli, run_cli_subprocess
from tests.support.job_harness import make_named_cliques
from tests.support.paused_run import UNCOMMITTED, pause_run

# Pairs of command and output file name.
OUTPUTS = [
    *(("export", f"out.{suffix}") for suffix in ("jsonl", "csv", "parquet", "graphml")),
    ("report", "out.html"),
]


@pytest.fixture(autouse=True)
def _use_permissive_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [None, 0o660], ids=["new", "group-writable"])
def test_side_files_inherit_mode_of_state_file(job, mode):
    job.write_graph(make_named_cliques("ab"))
    if mode:
        job.run()
        job.state.chmod(mode)
    with pause_run(job.flags, UNCOMMITTED):
        assert job.storage.log.request_cancel(job.storage.log.list_runs(1)[0].id)
        actual = {path.suffix: get_mode(path) for path in job.state.parent.glob("state.db*")}
    suffixes = [".db", ".db-wal", ".db-shm", ".owner", ".cancel"]
    assert actual == dict.fromkeys(suffixes, mode or 0o600)


def test_unpacked_copy_directory_has_mode_700(job):
    job.run(*make_large_graph())
    assert run_cli_subprocess("communities", "--state", job.state).returncode == 0
    assert get_mode(get_copy_directory(job.state)) == 0o700


@pytest.mark.parametrize(("command_name", "output_name"), [*OUTPUTS, ("duplicates", "out.csv")])
def test_new_output_file_has_mode_600(job, tmp_path, command_name, output_name):
    job.run(make_named_cliques("ab"))
    output_path = tmp_path / output_name
    result = run_cli_subprocess(command_name, "--state", job.state, "--out", output_path)
    assert result.returncode == 0
    assert get_mode(output_path) == 0o600


@pytest.mark.parametrize("mode", [0o600, 0o640], ids=oct)
@pytest.mark.parametrize(("command_name", "output_name"), OUTPUTS)
def test_replaced_output_file_keeps_its_mode(job, tmp_path, command_name, output_name, mode):
    job.run(make_named_cliques("ab"))
    output_path = tmp_path / output_name
    output_path.touch(mode)
    assert run_cli(command_name, "--state", job.state, "--out", output_path).returncode == 0
    assert get_mode(output_path) == mode
    assert output_path.stat().st_size > 0


def test_duplicates_command_does_not_overwrite_existing_file(job, tmp_path):
    job.run(make_named_cliques("ab"))
    output_path = tmp_path / "out.csv"
    output_path.touch(0o640)
    assert run_cli("duplicates", "--state", job.state, "--out", output_path).returncode == 2
    assert get_mode(output_path) == 0o640
    assert output_path.read_text() == ""
