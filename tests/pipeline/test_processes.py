"""Runs in subprocesses that are observed, contended, signalled and killed by another process."""

import signal
from collections import Counter

import pytest

from athena_analytics.errors import ErrorCode
from tests.support.cli import run_cli, run_cli_subprocess
from tests.support.job_harness import make_member_ids, make_named_cliques
from tests.support.paused_run import FINISHING, LOADING, RUNNING, UNCOMMITTED, pause_run

OLD_EDGES = [*make_named_cliques("ab"), (make_member_ids("a")[0], make_member_ids("b")[0])]
NEW_EDGES = make_named_cliques("abc")


@pytest.mark.parametrize(
    ("point", "phase"),
    [(LOADING, "loading"), (RUNNING, "running"), (UNCOMMITTED, "storing"), (FINISHING, "storing")],
)
def test_killed_run_leaves_consistent_result_and_releases_lease(job, point, phase):
    job.run(OLD_EDGES)
    old_rows = job.read_entities()
    job.write_graph(NEW_EDGES)
    with pause_run(job.flags, point):
        [active_record] = job.storage.log.list_runs(1)
        assert active_record.state == phase
    rows_after_kill = job.read_entities()
    killed_record = job.storage.log.find_run(active_record.id)

    if point == FINISHING:  # The run had committed.
        assert killed_record.state == "done"
        assert f"Run {killed_record.id}: " in run_cli("changes", "--state", job.state).stdout
        assert job.run().written == 0
        assert rows_after_kill == job.read_entities()
        assert job.storage.log.find_run(killed_record.id) == killed_record
    else:
        assert (killed_record.state, killed_record.error_code) == ("failed", ErrorCode.INTERRUPTED)
        assert phase in killed_record.error
        assert job.run().written == 10
        assert rows_after_kill == old_rows
        assert job.storage.log.find_run(killed_record.id) == killed_record.redact_graph_data()

    expected_outcomes = Counter(["done", "done", killed_record.state])
    assert Counter(job.storage.log.read_totals().outcomes) == expected_outcomes
    assert {path.name for path in job.state.parent.iterdir()} == {"graph", "state.db"}


def test_second_run_exits_3_while_first_is_storing(job):
    job.write_graph(OLD_EDGES)
    with pause_run(job.flags, UNCOMMITTED) as first_process:
        second_process = run_cli_subprocess("run", *job.flags)
        first_process.stdin.close()
        assert (first_process.wait(), second_process.returncode) == (0, 3)
    [record] = job.storage.log.list_runs(5)
    assert second_process.stderr.endswith("[lease_held]\n")
    assert record.id in second_process.stderr


def test_sigterm_cancels_run(job):
    job.write_graph(OLD_EDGES)
    with pause_run(job.flags, RUNNING) as process:
        process.send_signal(signal.SIGTERM)
        process.stdin.close()
        assert process.wait() == 1
    [record] = job.storage.log.list_runs(1)
    assert (record.state, record.error_code) == ("canceled", ErrorCode.CANCELED)
    assert job.read_entities() == {}


def test_cancel_request_from_another_process_cancels_run(job):
    job.write_graph(OLD_EDGES)
    with pause_run(job.flags, RUNNING) as process:
        run_id = job.storage.log.list_runs(1)[0].id
        assert job.storage.log.request_cancel(run_id)
        process.stdin.close()
        assert process.wait() == 1
    record = job.storage.log.find_run(run_id)
    assert (record.state, record.error_code) == ("canceled", ErrorCode.CANCELED)
    assert not job.storage.log.request_cancel(run_id)
