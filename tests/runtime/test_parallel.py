"""The thread pool runs blocks concurrently, returns results in order, and propagates errors."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from athena_analytics.runtime.parallel import (
    get_thread_count,
    read_items_ahead,
    run_blocks,
    run_ranges,
    use_threads,
)

TIMEOUT_SECONDS = 120


@pytest.mark.parametrize("threads", [1, 3])
def test_run_ranges_with_any_thread_count_uses_same_ranges(threads):
    def get_range(start, stop, _thread):
        return start, stop

    with use_threads(threads):
        assert run_ranges(get_range, 10, 4) == [(0, 4), (4, 8), (8, 10)]
        assert run_ranges(get_range, 0) == []


def test_run_blocks_runs_concurrently_with_distinct_thread_indexes():
    barrier = threading.Barrier(3, timeout=TIMEOUT_SECONDS)

    def get_thread_index(_block, thread):
        barrier.wait()
        return thread

    with use_threads(3):
        assert sorted(run_blocks(get_thread_index, 3)) == [0, 1, 2]


@pytest.mark.parametrize("failing_thread", [0, 1])
def test_run_blocks_propagates_error_from_any_thread(failing_thread):
    barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS)

    def raise_on_failing_thread(_block, thread):
        barrier.wait()
        if thread == failing_thread:
            raise LookupError

    with use_threads(2), pytest.raises(LookupError):
        run_blocks(raise_on_failing_thread, 2)


def test_run_blocks_with_concurrent_callers_keeps_results_separate():
    def compute_multiples(factor):
        with use_threads(2):
            return run_blocks(lambda block, _: block * factor, 500)

    with ThreadPoolExecutor(4) as callers:
        actual = list(callers.map(compute_multiples, range(8)))
    assert actual == [[block * factor for block in range(500)] for factor in range(8)]


def test_use_threads_restores_thread_count_on_exit():
    initial_count = get_thread_count()
    with use_threads(initial_count + 1):
        assert get_thread_count() == initial_count + 1
    assert get_thread_count() == initial_count


def test_read_ahead_starts_eagerly_and_raises_error_after_preceding_items():
    started = threading.Event()

    def generate_items():
        started.set()
        yield from (0, get_thread_count())
        raise KeyError

    with use_threads(7), read_items_ahead(generate_items()) as items:
        assert started.wait(TIMEOUT_SECONDS)
        assert [next(items), next(items)] == [0, 7]
        with pytest.raises(KeyError):
            next(items)
