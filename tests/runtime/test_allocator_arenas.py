"""A server's resident memory does not grow with the number of threads that it has used."""

import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

from athena_analytics.runtime.resource_limits import use_single_malloc_arena

THREAD_COUNT = 20
MEGABYTES_PER_THREAD = 16
ARRAY_LENGTH = 4096
ARRAYS_PER_MEGABYTE = 32


def allocate_and_wait(finished):
    """Allocate and free many small arrays, set the event `finished`, and keep the thread alive."""
    arrays = [np.ones(ARRAY_LENGTH) for _ in range(MEGABYTES_PER_THREAD * ARRAYS_PER_MEGABYTE)]
    _retained_array = np.ones(ARRAY_LENGTH)  # Prevents the allocator from trimming its heap.
    del arrays
    finished.set()
    threading.Event().wait()


def measure_growth_megabytes():
    """Run `allocate_and_wait` on one new thread after another, and return the growth in RSS."""
    use_single_malloc_arena()
    initial_bytes = psutil.Process().memory_info().rss
    for _ in range(THREAD_COUNT):
        finished = threading.Event()
        threading.Thread(target=allocate_and_wait, args=[finished], daemon=True).start()
        finished.wait()
    return (psutil.Process().memory_info().rss - initial_bytes) // 10**6


@pytest.mark.skipif(sys.platform != "linux", reason="The allocator options are specific to glibc.")
def test_threads_reuse_memory_freed_by_other_threads():
    completed = subprocess.run(
        [sys.executable, "-P", Path(__file__)], capture_output=True, check=True
    )
    assert int(completed.stdout) < 4 * MEGABYTES_PER_THREAD


# The allocator's settings are process-wide, so the test runs this file in a new process.
if __name__ == "__main__":
    print(measure_growth_megabytes())
