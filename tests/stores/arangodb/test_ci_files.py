"""Tests of the compose file and the workflow that run the contract suite on real servers."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.store_fixtures import REAL_SERVER_URL_VARIABLE

pytestmark = pytest.mark.ops

REPOSITORY_ROOT = Path(__file__).parents[3]
WORKFLOW_PATH = REPOSITORY_ROOT / ".github" / "workflows" / "ci.yml"


def run_program(program, *arguments):
    """Return the standard output of `program`, or skip the test if it is not installed."""
    if shutil.which(program) is None:
        pytest.skip(f"{program} is not on PATH")
    process = subprocess.run(
        [program, *arguments], capture_output=True, text=True, cwd=REPOSITORY_ROOT
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def test_workflow_passes_actionlint():
    assert run_program("actionlint", WORKFLOW_PATH) == ""


def test_workflow_ports_and_password_match_compose_file():
    services = json.loads(run_program("docker-compose", "config", "--format", "json"))["services"]
    job = yaml.safe_load(WORKFLOW_PATH.read_text())["jobs"]["contract"]
    assert REAL_SERVER_URL_VARIABLE in job["env"]
    for matrix_entry in job["strategy"]["matrix"]["include"]:
        service = services[f"arangodb-{matrix_entry['version']}"]
        [port] = service["ports"]
        assert port["host_ip"] == "127.0.0.1"
        assert port["published"] == str(matrix_entry["port"])
        password = service["environment"]["ARANGO_ROOT_PASSWORD"]
        assert job["env"]["ATHENA_ANALYTICS_TEST_ARANGO_PASSWORD"] == password
