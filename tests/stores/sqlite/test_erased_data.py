"""Data deleted from the graph remains in no byte of the state file, its WAL or its copies."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from athena_analytics.errors import ErrorCode
from athena_analytics.stores.sqlite import database
from tests.stores.sqlite.large_graph import list_copy_files, make_large_graph
from tests.support.cli import run_cli, run_cli_subprocess
from tests.support.job_harness import make_named_cliques
from tests.support.paused_run import COMMITTED, pause_run
from tests.support.stored_bytes import read_state_bytes

SECRET = "zqdiabetes"
SECRET_ID = f"Concepts/{SECRET}"
OWNER_ATTRIBUTES = {"tenant_id": "acme", "user_id": "ann"}
# POSIX releases a process's locks when it closes any descriptor of the file, as the search for
# erased text does. The connection therefore needs a separate process.
CONNECTION_SCRIPT = """if True:
    import sqlite3, sys
    db = sqlite3.connect(sys.argv[1], isolation_level=None)
    db.execute(sys.argv[2])
    db.execute("SELECT count(*) FROM parts").fetchall()
    print("connected", flush=True)
    sys.stdin.read()"""


@contextmanager
def hold_connection(state_path, statement="SELECT 1"):
    """Keep a connection to `state_path` open in another process, after executing `statement`."""
    arguments = [sys.executable, "-c", CONNECTION_SCRIPT, state_path, statement]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"connected\n"
        yield process


def make_small_graph(**owner):
    """Return the edges and the vertices of two cliques, all with the attributes `owner`."""
    edges = [{"_from": u, "_to": v, **owner} for u, v in make_named_cliques("ab")]
    return edges, {edge[key]: owner for edge in edges for key in ("_from", "_to")}


def add_secret(graph, **owner):
    """Return `graph` with a vertex and an edge whose id, name and context contain `SECRET`."""
    edges, vertices = graph
    edge = {"_from": SECRET_ID, "_to": SECRET_ID, "context_nuance": f"has {SECRET}", **owner}
    return [*edges, edge], vertices | {SECRET_ID: owner}


def contains_secret(state_path):
    return SECRET.encode() in read_state_bytes(state_path)


def read_blobs(state_path):
    with closing(sqlite3.connect(state_path)) as db:
        rows = db.execute("SELECT data FROM parts WHERE key != 'head'").fetchall()
    return [data for (data,) in rows]


def run_checked_command(*arguments):
    """Run the command `arguments` in a new process, and assert that it succeeds."""
    process = run_cli_subprocess(*arguments)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("owner", [{}, OWNER_ATTRIBUTES], ids=["without owners", "scoped"])
def test_run_erases_deleted_entity_despite_idle_connection(job, owner):
    graph = make_small_graph(**owner)
    job.run(*add_secret(graph, **owner))
    previous_blobs = read_blobs(job.state)
    wal_path = job.state.with_name("state.db-wal")
    with hold_connection(job.state):
        assert contains_secret(job.state)
        job.write_graph(*graph)
        run_checked_command("run", *job.flags)
        assert wal_path.exists()
        assert not contains_secret(job.state)
        # A fragment of a deleted blob cannot be decompressed, so its compressed bytes are searched.
        live_bytes = b"".join(read_blobs(job.state))
        fragments = (
            blob[i : i + 32] for blob in previous_blobs for i in range(0, len(blob) - 32, 64)
        )
        deleted_fragments = [fragment for fragment in fragments if fragment not in live_bytes]
        file_bytes = job.state.read_bytes() + wal_path.read_bytes()
        assert deleted_fragments
        assert not [fragment for fragment in deleted_fragments if fragment in file_bytes]


def test_forget_erases_scope_name_and_copy_despite_idle_connection(job):
    owner = {"tenant_id": "acme", "user_id": f"user-{SECRET}"}
    edges, vertices = add_secret(make_large_graph(**owner), **owner)
    other_edges, other_vertices = make_small_graph(**OWNER_ATTRIBUTES)
    job.run([*edges, *other_edges], vertices | other_vertices)
    flags = ("--state", job.state, "--tenant", "acme", "--user", owner["user_id"])
    run_checked_command("neighbours", SECRET_ID, *flags)
    with hold_connection(job.state):
        assert list_copy_files(job.state)
        run_checked_command("forget", *flags)
        assert not contains_secret(job.state)
    assert job.read_entities().keys() == other_vertices.keys()


def test_open_transaction_delays_erasure_until_next_run(job, monkeypatch):
    monkeypatch.setattr(database, "_CHECKPOINT_TIMEOUT_MS", 0)
    job.run(*add_secret(make_small_graph()))
    job.write_graph(*make_small_graph())
    with hold_connection(job.state):
        with hold_connection(job.state, "BEGIN"):
            assert "transaction" in run_cli("run", *job.flags).stderr
        assert run_cli("run", *job.flags).returncode == 0
        assert not contains_secret(job.state)


@pytest.mark.parametrize("owner", [{}, OWNER_ATTRIBUTES], ids=["without owners", "scoped"])
def test_run_completes_erasure_of_run_killed_after_commit(job, owner):
    graph = make_large_graph(**owner)
    job.run(*add_secret(graph, **owner))
    run_checked_command("neighbours", SECRET_ID, "--state", job.state)
    job.write_graph(*graph)
    with hold_connection(job.state):
        with pause_run(job.flags, COMMITTED):
            copy_files = list_copy_files(job.state)
            assert any(SECRET.encode() in path.read_bytes() for path in copy_files)
        run_checked_command("run", *job.flags)
        assert not contains_secret(job.state)
    assert job.storage.log.list_runs(1)[0].changed_scope_count == 0


def test_query_removes_stale_copy_of_run_killed_after_commit(job):
    job.run(*add_secret(make_large_graph()))
    run_checked_command("neighbours", SECRET_ID, "--state", job.state)
    job.write_graph(*make_large_graph())
    with pause_run(job.flags, COMMITTED):
        stale_files = list_copy_files(job.state)
    run_checked_command("communities", "--state", job.state)
    assert stale_files
    assert not any(path.exists() for path in stale_files)


@pytest.mark.parametrize("was_secret_stored", [False, True])
def test_error_that_quotes_id_is_redacted_by_next_result(job, was_secret_stored):
    graph = make_small_graph()
    graph_with_secret = add_secret(graph)
    first_graph = graph_with_secret if was_secret_stored else graph
    job.run(*first_graph)
    job.write_graph(*graph_with_secret)
    with (job.graph / "Concepts.jsonl").open("a") as file:
        file.write(json.dumps({"_id": SECRET_ID, "_key": SECRET}))  # A duplicate vertex.
    assert run_cli_subprocess("run", *job.flags).returncode == 1
    assert SECRET in job.storage.log.list_runs(1)[0].error
    job.write_graph(*graph)
    run_checked_command("run", *job.flags)
    assert not contains_secret(job.state)
    assert [run.state for run in job.storage.log.list_runs(3)] == ["done", "failed", "done"]


def test_error_without_graph_data_is_kept_after_erasure(job):
    job.run(*add_secret(make_small_graph()))
    failed_run = job.attempt_run([])
    assert (failed_run.state, failed_run.error_code) == ("failed", ErrorCode.GRAPH_SHRANK)
    assert "17" in failed_run.error
    assert job.run(*make_small_graph()).removed == 1
    records = json.loads(run_cli("runs", "--json", "--state", job.state).stdout)["items"]
    assert records[1]["error"] == failed_run.error
