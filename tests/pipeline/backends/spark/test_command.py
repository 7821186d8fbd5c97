"""The `run` command in a subprocess, which starts and stops its own Spark."""

import json
import signal
import subprocess

import psutil
import pytest

from tests.pipeline.backends.spark.graphs import assert_result_is_valid, read_stage_table
from tests.support.cli import CLI_COMMAND, run_cli_subprocess
from tests.support.common import wait_until, write_export
from tests.support.job_harness import make_member_ids, make_named_cliques

pytestmark = pytest.mark.spark


def test_graph_over_memory_limit_falls_back_to_spark(job, staging):
    """This is the only Spark test that CI runs. `.ci/run` selects it by name."""
    pairs = [*make_named_cliques("abc"), ("Concepts/a0", "Concepts/b0")]
    write_export(job.graph, pairs)
    env = {"ATHENA_ANALYTICS_MEMORY_LIMIT": "1MB", "ATHENA_ANALYTICS_SPARK_TASK_EDGES": "60"}
    flags = ("--backend", "local,spark", "--stage", "degree", "--json")
    completed = run_cli_subprocess("run", *job.flags, *flags, env=env)
    assert completed.returncode == 0, completed.stderr
    record = job.storage.log.find_run(json.loads(completed.stdout)["id"])
    assert record.backend == "spark"
    assert record.backend_details["blocks"] == 2
    assert "local" in record.fallback_reason
    assert "ATHENA_ANALYTICS_MEMORY_LIMIT" in record.fallback_reason
    assert job.read_communities() == {frozenset(make_member_ids(name)) for name in "abc"}
    assert_result_is_valid(job, record, [{"_from": u, "_to": v} for u, v in pairs])
    assert sum(read_stage_table(job, "degree")["degree"].to_pylist()) == 2 * len(pairs)
    assert list(staging.iterdir()) == []
    assert run_cli_subprocess("verify", *job.flags, "--strict").returncode == 0


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_keeps_previous_result_and_leaves_no_files_or_processes(job, staging, signal_number):
    job.run(make_named_cliques("ab"))
    previous_rows = job.read_entities()
    write_export(job.graph, make_named_cliques("abc"))
    with subprocess.Popen([*CLI_COMMAND, "run", *job.flags, "--backend", "spark"]) as process:
        wait_until(lambda: list(staging.glob("*/input-*/*.parquet")))
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
    assert process.returncode == 1
    assert job.storage.log.list_runs(1)[0].state == "canceled"
    assert job.read_entities() == previous_rows
    assert list(staging.iterdir()) == []
    wait_until(lambda: not any(map(_is_alive, descendants)))


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
