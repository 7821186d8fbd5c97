"""The Kubernetes overlay's commands and settings work on hosts that share no disk."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pipeline.backends.spark.graphs import make_topic_graph
from tests.pipeline.backends.spark.hosts import WORKER_ADDRESSES
from tests.pipeline.backends.spark.inline import InlineBackend
from tests.support.common import write_export
from tests.support.servers import minio

pytestmark = [pytest.mark.spark, pytest.mark.s3]

UNSHARE_COMMAND = ("unshare", "--user", "--map-root-user", "--net")
REPOSITORY_ROOT = Path(__file__).parents[4]


@pytest.fixture
def network_namespaces():
    """Skip the test unless this user can create network namespaces and run MinIO."""
    if missing_programs := [name for name in ("unshare", "ip", "minio") if not shutil.which(name)]:
        pytest.skip(f"needs {' and '.join(missing_programs)} on PATH")
    probe_command = [*UNSHARE_COMMAND, "ip", "link", "add", "type", "veth"]
    if subprocess.run(probe_command, capture_output=True, check=False).returncode:
        pytest.skip("this user cannot create network namespaces")


@pytest.mark.usefixtures("network_namespaces")
def test_run_with_killed_worker_succeeds_and_leaks_no_credentials(job, other_job, tmp_path):
    write_export(job.graph, *make_topic_graph())
    write_export(other_job.graph, *make_topic_graph())
    InlineBackend(400).run_successfully(other_job.make_settings())

    module = "tests.pipeline.backends.spark.hosts"
    command = [*UNSHARE_COMMAND, sys.executable, "-m", module, tmp_path, "400", *job.flags]
    completed = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, check=False)
    assert completed.returncode == 0, completed.stderr.decode()
    driver_log = (tmp_path / "driver.log").read_text()
    assert json.loads(completed.stdout) == {"exit_status": 0, "remaining_keys": []}, driver_log
    assert job.storage.log.list_runs(1)[0].backend == "spark"
    assert job.read_entities() == other_job.read_entities()

    (event_log,) = tmp_path.glob("app-*")
    events = [json.loads(line) for line in event_log.read_text().splitlines()]
    tasks = [event["Task Info"] for event in events if event["Event"] == "SparkListenerTaskEnd"]
    assert {task["Host"] for task in tasks} == set(WORKER_ADDRESSES)
    assert any(event["Event"] == "SparkListenerExecutorRemoved" for event in events)
    output_paths = [event_log, job.state, *tmp_path.glob("*.log"), *tmp_path.glob("*.page")]
    assert len(output_paths) == 8
    for path in output_paths:
        for credential in (minio.ACCESS_KEY, minio.SECRET_KEY):
            assert credential.encode() not in path.read_bytes(), path
