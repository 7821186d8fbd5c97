"""The commands `run` and `demo`: their output, errors and exit statuses."""

import json
import os
import pty
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from athena_analytics.settings.job import JobSettings
from tests.support.cli import CLI_COMMAND, run_cli, run_cli_subprocess
from tests.support.job_harness import JobHarness, make_named_cliques

REQUIRED_RECORD_FIELDS = {
    *("id", "state", "backend", "fallback_reason", "started_at", "finished_at", "vertex_count"),
    *("edge_count", "skipped_edges", "community_count", "modularity", "largest_share", "moved"),
    *("bridge_count", "written", "converged", "timings", "stages", "warnings", "error"),
}


def assert_command_failed(process, exit_status, code, *values):
    """Assert that `process` exited with `exit_status` and `code`, and that stderr has `values`."""
    assert process.returncode == exit_status, process.stderr
    assert process.stderr.endswith(f" [{code}]\n")
    for value in values:
        assert str(value) in process.stderr


def test_json_flag_prints_only_record_and_logs_json_lines(job):
    job.write_graph(make_named_cliques("ab"))
    process = run_cli_subprocess("run", *job.flags, "--json")
    assert process.returncode == 0
    record = json.loads(process.stdout)
    assert (record["community_count"], record["modularity"]) == (2, 0.5)
    assert set(record) >= REQUIRED_RECORD_FIELDS
    log_events = [json.loads(line) for line in process.stderr.splitlines()]
    assert [event["state"] for event in log_events] == ["loading", "running", "storing", "done"]
    assert {event["run_id"] for event in log_events} == {record["id"]}


def test_run_on_terminal_shows_progress_and_summary_instead_of_logs(job):
    job.write_graph(make_named_cliques("ab"))
    parent_fd, child_fd = pty.openpty()
    env = os.environ | {"TERM": "xterm"}
    process = subprocess.Popen(
        [*CLI_COMMAND, "run", *job.flags], stdout=child_fd, stderr=child_fd, env=env
    )
    os.close(child_fd)
    output = b""
    with suppress(OSError):
        while chunk := os.read(parent_fd, 4096):
            output += chunk
    os.close(parent_fd)
    assert process.wait() == 0
    assert b"0:00:0" in output
    assert b"16 vertices, 56 edges" in output
    assert b"run_id" not in output


def test_demo_ignores_environment_settings(tmp_path):
    env = {
        "TMPDIR": str(tmp_path),
        "ATHENA_ANALYTICS_EDGE_COLLECTIONS": "Other",
        "ARANGODB_URL": "http://127.0.0.1:1",
    }
    process = run_cli_subprocess("demo", env=env)
    assert process.returncode == 0, process.stderr
    assert "docker" in process.stdout


def test_cli_import_loads_no_large_dependency():
    script = "import sys, athena_analytics.interfaces.cli.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"numpy", "pyarrow", "pydantic", "flask", "rich"}.isdisjoint(modules)


@pytest.mark.parametrize(
    ("arguments", "code", "expected_value"),
    [
        (["--backend", "locale"], "invalid_setting", "locale"),
        (["--threads", "0"], "invalid_setting", "threads"),
        (["--state", ":memory:"], "invalid_setting", "regular file"),
        (["--graph", "caf\udce9.csv"], "invalid_argument", "UTF-8"),
        (["--stage", "bfs", "--param", "bfs.source=caf\udce9"], "invalid_argument", "UTF-8"),
        (["--stage", "pagernk"], "unknown_stage", "pagerank?"),
        (["--param", "damping=1"], "invalid_argument", "STAGE.KEY=VALUE"),
        (["--param", "pagerank.damping=0.5"], "invalid_stage_parameter", "--stage pagerank"),
        (
            ["--stage", "pagerank", "--param", "pagerank.damping=2"],
            "invalid_stage_parameter",
            "pagerank.damping",
        ),
        (
            ["--stage", "pagerank", "--param", "pagerank.dampng=1"],
            "invalid_stage_parameter",
            "damping?",
        ),
    ],
)
def test_invalid_usage_exits_2_without_creating_state(job, arguments, code, expected_value):
    process = run_cli("run", *job.flags, *arguments)
    assert_command_failed(process, 2, code, expected_value)
    assert not job.state.exists()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("RESOLUTION", "nan"),
        ("MEMORY_LIMIT", "lots"),
        ("PARAMS", "{"),
        ("RELATIONS", "[oops"),
        ("KEEP_RUNS", "9" * 30),
    ],
)
def test_invalid_environment_variable_is_named_in_error(job, monkeypatch, name, value):
    monkeypatch.setenv(f"ATHENA_ANALYTICS_{name}", value)
    process = run_cli("run", *job.flags)
    assert_command_failed(process, 2, "invalid_setting")
    assert name in process.stderr.upper()


def test_run_without_graph_names_flag_and_variable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_command_failed(run_cli("run"), 2, "invalid_setting", "--graph", "ARANGODB_URL")


def test_failed_run_exits_1_and_prints_record(job):
    job.write_graph(make_named_cliques("ab"))
    (job.graph / "Tools.jsonl").unlink()
    process = run_cli("run", *job.flags, "--json")
    record = json.loads(process.stdout)
    assert process.returncode == 1
    assert (record["state"], record["error_code"]) == ("failed", "graph_not_found")
    assert "Tools" in record["error"]
    assert process.stderr.splitlines()[-1] == f"error: {record['error']} [graph_not_found]"


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


def write_text_file(job: JobHarness):
    job.state.write_text("a,b\n" * 100)


def write_foreign_database(job: JobHarness):
    execute_sql(job.state, "CREATE TABLE runs (x)")


def write_newer_version(job: JobHarness):
    job.run()
    execute_sql(job.state, "PRAGMA user_version = 999")


def write_truncated_state(job: JobHarness):
    job.run()
    job.state.write_bytes(job.state.read_bytes()[:5000])


@pytest.mark.parametrize(
    ("write_state", "code"),
    [
        (write_text_file, "unsupported_state"),
        (write_foreign_database, "unsupported_state"),
        (write_newer_version, "unsupported_state"),
        (write_truncated_state, "corrupt_data"),
    ],
)
def test_unusable_state_file_is_rejected_and_unmodified(job, write_state, code):
    job.write_graph(make_named_cliques("ab"))
    write_state(job)
    expected_bytes = job.state.read_bytes()
    for command_name in ("run", "verify"):
        process = run_cli(command_name, *job.flags)
        assert_command_failed(process, 1, code, job.state)
        message = process.stderr.replace(str(job.state), "")
        assert ("newer" in message) == (write_state is write_newer_version)
        assert job.state.read_bytes() == expected_bytes


def test_state_file_in_missing_directory_is_named_in_error(job):
    process = run_cli("run", "--graph", job.graph, "--state", job.graph / "no" / "s.db")
    assert_command_failed(process, 1, "io_error", "s.db")


def test_named_pipe_as_state_file_is_rejected(job):
    os.mkfifo(job.state)
    assert_command_failed(run_cli("run", *job.flags), 2, "invalid_setting", "regular file")


@pytest.mark.parametrize("limit", ["2Gi", "2GiB", "2048Mi"])
def test_memory_limit_accepts_kubernetes_units(limit):
    assert JobSettings.from_environment(memory_limit=limit).memory_limit == 2**31


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_stdout_on_full_disk_gives_one_line_io_error(unbuffered):
    with Path("/dev/full").open("w") as full_device:
        process = subprocess.run(
            [*CLI_COMMAND, "algorithms", "wcc", "--json"],
            stdout=full_device,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        )
    assert_command_failed(process, 1, "io_error", "No space left")
    assert process.stderr.count("\n") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_unwritable_stderr_does_not_change_outcome(job, redirection):
    job.write_graph(make_named_cliques("ab"))
    run_command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *CLI_COMMAND, "run", *job.flags]
    env = os.environ | {"PYTHONUNBUFFERED": ""}
    process = subprocess.run([*run_command, "--json"], capture_output=True, env=env)
    assert (process.returncode, json.loads(process.stdout)["written"]) == (0, 16)
    process = subprocess.run([*run_command, "--stage", "nothing"], capture_output=True, env=env)
    assert (process.returncode, process.stdout) == (2, b"")


@pytest.mark.parametrize("arguments", [["verify"], ["find", "zo"], ["communities", "--json"]])
def test_output_is_utf8_in_c_locale(job, arguments):
    job.run([("Tools/zoë", "Tools/東京")])
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = subprocess.run(
        [*CLI_COMMAND, *arguments, "--state", job.state],
        capture_output=True,
        env=env,
        check=True,
    )
    assert "東京".encode() in process.stdout


def test_broken_stdout_pipe_exits_1_without_message(job):
    job.run(make_named_cliques("ab"))
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    process = subprocess.run(
        [*CLI_COMMAND, "find", "a0", "--state", job.state],
        stdout=write_fd,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
    )
    os.close(write_fd)
    assert (process.returncode, process.stderr) == (1, b"")


def test_params_variable_for_unselected_stage_is_accepted(job, monkeypatch):
    job.write_graph(make_named_cliques("ab"))
    monkeypatch.setenv("ATHENA_ANALYTICS_PARAMS", json.dumps({"pagerank": {"damping": 0.9}}))
    process = run_cli("run", *job.flags)
    assert process.returncode == 0
    assert "pagerank" not in process.stderr


def test_params_variable_for_unknown_stage_is_rejected(job, monkeypatch):
    job.write_graph(make_named_cliques("ab"))
    monkeypatch.setenv("ATHENA_ANALYTICS_PARAMS", json.dumps({"pagernk": {"damping": 0.9}}))
    assert_command_failed(run_cli("run", *job.flags), 2, "unknown_stage", "pagerank?")


def test_symlink_loop_as_graph_is_named_in_error(job, tmp_path):
    loop_path = tmp_path / "loop"
    loop_path.symlink_to(loop_path)
    process = run_cli("run", "--graph", loop_path, "--state", job.state)
    assert_command_failed(process, 1, "io_error")
    assert str(loop_path) in process.stderr.splitlines()[-1]
