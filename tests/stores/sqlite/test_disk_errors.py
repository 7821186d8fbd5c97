"""Queries work on a read-only or full disk, and a corrupt state file never gives a wrong answer."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from random import Random

import pytest

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.stores.sqlite import database
from tests.stores.sqlite.legacy_formats import restore_legacy_state
from tests.support.cli import run_cli
from tests.support.job_harness import JobHarness
from tests.support.sample_graphs import SAMPLE_EDGES, WORK_IDS, make_clique_pairs
from tests.support.stored_bytes import read_partitions

# Runs several commands in one process, and prints each one's exit status after its output.
COMMAND_RUNNER_SCRIPT = """if True:
    import sys
    from athena_analytics.interfaces.cli.main import main
    for command_line in sys.argv[2:]:
        try:
            main([*command_line.split("|"), "--state", sys.argv[1]])
        except SystemExit as exit_request:
            print("status", exit_request.code)"""
QUERY_COMMANDS = ["neighbours Tools/go", "top degree", "communities", "changes", "runs"]


@pytest.fixture(scope="module")
def intact_job(tmp_path_factory):
    """A harness with two runs, whose state file no test modifies."""
    harness = JobHarness(tmp_path_factory.mktemp("intact"))
    harness.run(make_clique_pairs(WORK_IDS))
    harness.run(
        [{"_from": WORK_IDS[0], "_to": WORK_IDS[1], "relation": "USES"}, *SAMPLE_EDGES],
        stages="degree",
    )
    return harness


@pytest.fixture
def state_path(tmp_path, intact_job, request):
    """A state file in its own directory.

    The parameter is a format version, or `wal` for format 5 with a commit that is still in the WAL.
    """
    variant = getattr(request, "param", 5)
    path = tmp_path / "disk" / "state.db"
    path.parent.mkdir()
    if variant in (1, 2, 3):
        return restore_legacy_state(path, variant)
    if variant == 5:
        return shutil.copy(intact_job.state, path)
    with closing(sqlite3.connect(shutil.copy(intact_job.state, tmp_path / "live.db"))) as db:
        db.executescript(
            """CREATE TABLE backup AS SELECT * FROM meta; DELETE FROM meta;
               PRAGMA wal_checkpoint(TRUNCATE); INSERT INTO meta SELECT * FROM backup"""
        )
        for suffix in ("", "-wal"):
            shutil.copy(f"{tmp_path}/live.db{suffix}", f"{path}{suffix}")
    return path


def run_commands(wrapper, state_path, *command_lines):
    """Run `command_lines`, whose arguments are separated by `|`, under the command `wrapper`."""
    arguments = [*wrapper, sys.executable, "-c", COMMAND_RUNNER_SCRIPT, state_path, *command_lines]
    return subprocess.run(arguments, capture_output=True, text=True)


def make_directory_read_only(directory):
    """Make `directory` and its files read-only, and return a command wrapper that enforces that."""
    for path in (*directory.iterdir(), directory):
        path.chmod(0o555)
    if os.geteuid():
        return []
    wrapper = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    if not shutil.which("setpriv") or subprocess.run([*wrapper, "true"]).returncode:
        pytest.skip("root ignores file modes, and cannot drop CAP_DAC_OVERRIDE here")
    return wrapper


def read_files(directory):
    return {path: path.read_bytes() for path in directory.iterdir()}


def run_queries(state_path):
    return [run_cli(*line.split(), "--json", "--state", state_path) for line in QUERY_COMMANDS]


@pytest.mark.parametrize("state_path", [1, 2, 3, 5, "wal"], indirect=True)
def test_read_only_disk_allows_queries_and_export_but_fails_run(state_path, intact_job, tmp_path):
    wrapper = make_directory_read_only(state_path.parent)
    export_path = tmp_path / "out.csv"
    expected_files = read_files(state_path.parent)
    process = run_commands(
        wrapper,
        state_path,
        "find|docker",
        "changes",
        f"export|--out|{export_path}",
        f"run|--graph|{intact_job.graph}",
    )
    exit_statuses = [line[-1] for line in process.stdout.splitlines() if "status" in line]
    assert exit_statuses == ["0", "0", "0", "1"]
    assert "Tools/docker" in process.stdout
    assert "Tools/docker" in export_path.read_text()
    error_line = process.stderr.splitlines()[-1]
    assert error_line.endswith("[io_error]")
    assert str(state_path) in error_line
    assert "read-only" in error_line
    assert read_files(state_path.parent) == expected_files


@pytest.mark.parametrize(
    ("state_path", "max_file_blocks"),
    [(1, 0), (2, 64), (3, 0), (5, 0), ("wal", 0)],
    indirect=["state_path"],
)
def test_queries_succeed_under_file_size_limit(state_path, max_file_blocks):
    expected_files = read_files(state_path.parent)
    wrapper = ["sh", "-c", f'ulimit -f {max_file_blocks}; exec "$@"', "sh"]
    process = run_commands(wrapper, state_path, "find|docker", "changes")
    assert process.stderr == ""
    assert process.stdout.count("status 0") == 2
    assert "Tools/docker" in process.stdout
    assert {path: path.read_bytes() for path in expected_files} == expected_files


def test_lock_free_reader_detects_concurrent_modification(state_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(AnalyticsError) as raised, database.connect_to_read(state_path):
        os.utime(state_path, (0, 0))
    assert raised.value.code == ErrorCode.INPUT_CHANGED


@pytest.mark.parametrize("trial_count", [25, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("skips_zero_bytes", [False, True])
def test_bit_flip_gives_no_wrong_answer_and_next_run_repairs_it(
    intact_job, tmp_path, trial_count, skips_zero_bytes
):
    """Most bytes of a small file are unused zeros, so one variant flips only the other bytes."""
    intact_bytes = intact_job.state.read_bytes()
    expected_responses = [json.loads(process.stdout) for process in run_queries(intact_job.state)]
    offsets = [offset for offset, byte in enumerate(intact_bytes) if byte or not skips_zero_bytes]
    rng = Random(1)
    repaired_count = 0
    for trial in range(trial_count):
        directory = tmp_path / str(trial)
        directory.mkdir()
        harness = JobHarness(directory)
        corrupt_bytes = bytearray(intact_bytes)
        corrupt_bytes[rng.choice(offsets)] ^= 1 << rng.randrange(8)
        harness.state.write_bytes(corrupt_bytes)
        for process, expected in zip(run_queries(harness.state), expected_responses, strict=True):
            assert process.stderr.startswith("error: ") or json.loads(process.stdout) == expected
        flags = ("--graph", intact_job.graph, "--state", harness.state, "--stage", "degree")
        repair = run_cli("run", *flags)
        assert "[internal_error]" not in repair.stderr
        if repair.returncode == 0 and not any(
            process.returncode for process in run_queries(harness.state)
        ):
            assert harness.read_topic_paths() == intact_job.read_topic_paths()
            repaired_count += 1
    print(f"{repaired_count} of {trial_count} repaired")
    # Run ids and times make the file differ each time, so the bound allows for sampling error.
    assert trial_count - repaired_count <= 3 + 0.05 * trial_count


def zero_edge_part(state_path, partition):
    edge_part = partition.fetch_part(partition.manifest.tables["edges"][0].key)
    with closing(sqlite3.connect(state_path)) as db, db:
        [(key, blob)] = db.execute("SELECT key, data FROM parts WHERE instr(data, ?)", [edge_part])
        zeroed_blob = blob.replace(edge_part, bytes(len(edge_part)))
        db.execute("UPDATE parts SET data = ? WHERE key = ?", [zeroed_blob, key])


def test_corrupt_edges_fail_verify_until_next_run(state_path, intact_job):
    [partition] = read_partitions(JobHarness(state_path.parent).storage.results).values()
    zero_edge_part(state_path, partition)
    for command_line in ("verify", "neighbours Tools/go"):
        process = run_cli(*command_line.split(), "--state", state_path)
        assert process.stderr.endswith("[corrupt_data]\n")
    assert run_cli("run", "--graph", intact_job.graph, "--state", state_path).returncode == 0
    assert run_cli("verify", "--strict", "--state", state_path).returncode == 0


def test_run_repairs_corrupt_edges_in_batch_of_scopes(job):
    def make_edges(member_count):
        return [
            {"_from": u, "_to": v, "user_id": user}
            for user, members in {"ann": WORK_IDS, "bob": WORK_IDS[:member_count]}.items()
            for u, v in make_clique_pairs(members)
        ]

    job.run(make_edges(4))
    zero_edge_part(job.state, read_partitions(job.storage.results)["", "ann"])
    assert job.run(make_edges(5)).changed_scope_count == 2
    assert run_cli("verify", "--strict", "--state", job.state).returncode == 0


def test_unrepairable_partition_fails_only_its_scope_until_forget(job):
    edges = [
        {"_from": u, "_to": v, "user_id": user}
        for user in "ab"
        for u, v in make_clique_pairs(WORK_IDS)
    ]
    job.run(edges)
    result_store = job.storage.results
    entry = result_store.read_catalogue(result_store.read_head()).list_entries()[0]
    with closing(sqlite3.connect(job.state)) as db, db:
        db.execute("DELETE FROM parts WHERE key = ?", entry.partition.blob_keys)
    record = job.attempt_run(edges)
    assert (record.failed_scope_count, record.error_code) == (1, ErrorCode.SCOPE_FAILED)
    assert "forget" in record.error
    assert len(job.open_snapshot(user="b").entities) == len(WORK_IDS)
    assert run_cli("forget", "--user", "a", "--state", job.state).returncode == 0
    assert job.run(edges).scope_count == 2
