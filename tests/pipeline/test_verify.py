"""`verify` distinguishes a wrong result from a graph that has changed since the run."""

import pytest

from tests.stores.sqlite.tampering import set_entity_value
from tests.support.cli import run_cli
from tests.support.job_harness import JobHarness, make_member_ids, make_named_cliques

A = make_member_ids("a")
B = make_member_ids("b")
EDGES = [*make_named_cliques("ab"), (A[0], B[0]), ("Tools/docker", A[1])]


def run_verify(job: JobHarness):
    """Return the exit statuses of `verify` and of `verify --strict`."""
    processes = [run_cli("verify", *job.flags, *flags) for flags in ([], ["--strict"])]
    for process in processes:
        if process.returncode:
            assert process.stderr.endswith("[verification_failed]\n")
    return [process.returncode for process in processes]


def test_verify_of_correct_result_passes_and_prints_summary(job):
    job.run(EDGES)
    assert run_verify(job) == [0, 0]
    output = run_cli("verify", "--state", job.state).stdout
    rows = [line.split() for line in output.splitlines()]
    assert rows[0][-1] == "ago"
    assert ["Concepts", "16"] in rows
    assert ["Tools", "1"] in rows
    assert ["1", "a0", A[0]] in rows
    assert any(row[:2] == ["1", "9"] and "a0," in row for row in rows)


@pytest.mark.parametrize(
    ("entity_id", "column_name", "value"),
    [
        ("Concepts/a0", "bridge_score", 0),
        ("Concepts/a5", "bridge_score", 1),
        ("Concepts/a5", "community_id", "77"),
        ("Tools/docker", "_id", None),
    ],
)
def test_verify_of_tampered_result_fails_until_next_run(job, entity_id, column_name, value):
    job.run(EDGES)
    set_entity_value(job.state, entity_id, column_name, value)
    assert run_verify(job) == [1, 1]
    job.run(EDGES)
    assert run_verify(job) == [0, 0]


@pytest.mark.parametrize(
    "edges",
    [[*EDGES, (A[2], B[2])], [*make_named_cliques("ab"), (A[3], B[3]), EDGES[-1]], EDGES[:-1]],
    ids=["edge added", "edge rewired", "vertex removed"],
)
def test_verify_with_drift_fails_only_when_strict(job, edges):
    job.run(EDGES)
    job.write_graph(edges)
    assert run_verify(job) == [0, 1]
    assert "Drift" in run_cli("verify", *job.flags).stdout


def test_verify_reports_changed_precomputed_ids_as_drift(job):
    job.run(EDGES, {v: {"community_id": v in A} for v in A + B}, backend="precomputed")
    assert run_verify(job) == [0, 0]
    job.write_graph(EDGES, {v: {"community_id": 1} for v in A + B})
    assert run_verify(job) == [0, 1]


def test_verify_reads_graph_with_filters_of_stored_run(job):
    job.run([*EDGES, {"_from": A[2], "_to": B[2], "confidence": 0.1}], min_confidence=0.5)
    assert run_verify(job) == [0, 0]


def test_verify_escapes_control_characters_in_names(job):
    job.run(EDGES, {v: {"name": "\x1b[2J[bold]x\u202e"} for v in A + B})
    output = run_cli("verify", *job.flags).stdout
    assert r"\x1b[2J[bold]x\u202e" in output
    assert "\x1b" not in output


def test_verify_without_result_fails_and_creates_no_state_file(job):
    process = run_cli("verify", *job.flags)
    assert process.returncode == 1
    assert process.stderr.endswith("[no_result]\n")
    assert not job.state.exists()
