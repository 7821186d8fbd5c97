"""Run kernels on a thread pool.

Kernels release the GIL, so ordinary threads run them in parallel. numba's own pool is not used: it
aborts the process when two callers enter it concurrently, counts the host's cores instead of the
container's, spins when a CPU quota throttles it, and doubles the compilation time.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache

from athena_analytics.runtime import resource_limits

_thread_count: ContextVar[int | None] = ContextVar("thread_count", default=None)
_get_default_thread_count = cache(resource_limits.get_cpu_count)


@contextmanager
def use_threads(count: int | None) -> Iterator[None]:
    """Use `count` threads for work started in the `with` block, or the CPU quota if it is None."""
    token = _thread_count.set(count)
    try:
        yield
    finally:
        _thread_count.reset(token)


def get_thread_count() -> int:
    """Return the current thread count, which is how many scratch arrays `run_blocks` needs."""
    return _thread_count.get() or _get_default_thread_count()


def run_blocks[T](process_block: Callable[[int, int], T], block_count: int) -> list[T]:
    """Call `process_block(block, thread)` for each block in `range(block_count)`, in parallel.

    `thread` is below the thread count, and is meant to select scratch space. Any idle thread may
    take any block, so a result must depend only on `block`. Calls must not be nested.

    Returns:
        The results in block order.
    """
    results: dict[int, T] = {}
    pending_blocks = iter(range(block_count))

    def process_pending_blocks(thread: int) -> None:
        try:
            for block in pending_blocks:
                results[block] = process_block(block, thread)
        finally:
            # After an error or a cancellation, exhaust the iterator to stop the other threads.
            for _ in pending_blocks:
                pass

    max_threads = get_thread_count()
    futures = [
        _get_pool(max_threads).submit(process_pending_blocks, thread)
        for thread in range(1, min(max_threads, block_count))
    ]
    try:
        process_pending_blocks(0)
    finally:
        # A worker that has not started would find no block left, so it is canceled, not awaited.
        started_futures = [future for future in futures if not future.cancel()]
        wait(started_futures)
    for future in started_futures:
        future.result()
    return [results[block] for block in range(block_count)]


def run_ranges[T](
    process_range: Callable[[int, int, int], T], item_count: int, range_size: int = 16_384
) -> list[T]:
    """Call `process_range(start, stop, thread)` over `range(item_count)`, in `range_size` steps.

    The ranges do not depend on the thread count, so neither does a floating-point sum of the
    results, which are returned in range order.
    """

    def process_block(block: int, thread: int) -> T:
        start = block * range_size
        return process_range(start, min(item_count, start + range_size), thread)

    return run_blocks(process_block, -(-item_count // range_size))


@contextmanager
def read_items_ahead[T](items: Iterator[T], buffer_size: int = 1) -> Iterator[Iterator[T]]:
    """Yield an iterator over `items`, which a background thread reads `buffer_size` items ahead.

    No item may be None. An exception from `items` is raised at its position in the sequence.
    """
    context = copy_context()
    with ThreadPoolExecutor(1, thread_name_prefix="read-ahead") as pool:

        def request_item() -> Future[T | None]:
            return pool.submit(context.run, lambda: next(items, None))

        def iterate_items(futures: deque[Future[T | None]]) -> Iterator[T]:
            while (item := futures.popleft().result()) is not None:
                futures.append(request_item())
                yield item

        try:
            yield iterate_items(deque(request_item() for _ in range(buffer_size)))
        finally:
            pool.shutdown(cancel_futures=True)


@cache
def _get_pool(max_threads: int) -> ThreadPoolExecutor:
    """Return the pool for `max_threads` threads, one of which is the calling thread."""
    return ThreadPoolExecutor(max_threads - 1, thread_name_prefix="kernel")


# A forked child inherits the pool but none of its threads.
os.register_at_fork(after_in_child=_get_pool.cache_clear)
