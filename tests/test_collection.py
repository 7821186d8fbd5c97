"""Test collection is deterministic, because xdist aborts if its workers collect different ids."""

import os
import subprocess
import sys

import pytest


def collect_test_ids(root, hash_seed):
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "--collect-only", "--quiet", "-p", "no:cacheprovider"],
        cwd=root,
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        capture_output=True,
        text=True,
        check=True,
    )
    return [line for line in process.stdout.splitlines() if "::" in line]


@pytest.mark.slow
def test_collected_ids_are_independent_of_time_and_hash_seed(pytestconfig):
    first_ids = collect_test_ids(pytestconfig.rootpath, "1")
    second_ids = collect_test_ids(pytestconfig.rootpath, "2")
    assert first_ids
    assert first_ids == second_ids
