"""CPU and memory limits are read from the files of cgroups v1 and v2."""

import os

import psutil
import pytest

from athena_analytics.runtime import resource_limits

HOST_CORES = len(os.sched_getaffinity(0))
HOST_BYTES = psutil.virtual_memory().total


@pytest.mark.parametrize(
    ("cgroup_files", "expected_cores", "expected_bytes"),
    [
        ({}, HOST_CORES, HOST_BYTES),
        ({"cpu.max": "max 100000", "memory.max": "max"}, HOST_CORES, HOST_BYTES),
        ({"cpu.max": "50000 100000", "memory.max": "536870912"}, 1, 2**29),
        ({"cpu.max": "150000 100000"}, min(2, HOST_CORES), HOST_BYTES),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, HOST_CORES, HOST_BYTES),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 1, HOST_BYTES),
        ({"memory/memory.limit_in_bytes": "9223372036854771712"}, HOST_CORES, HOST_BYTES),
        ({"memory/memory.limit_in_bytes": "1000000"}, HOST_CORES, 10**6),
    ],
)
def test_limits_are_minimum_of_cgroup_and_host(
    tmp_path, cgroup_files, expected_cores, expected_bytes
):
    for name, content in cgroup_files.items():
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content + "\n")
    assert resource_limits.get_cpu_count(tmp_path) == expected_cores
    assert resource_limits.get_memory_limit(tmp_path) == expected_bytes
