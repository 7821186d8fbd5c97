"""Admission control that keeps all jobs together under the memory limit."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from athena_analytics.runtime import resource_limits
from athena_analytics.runtime.progress import Progress

_CANCEL_POLL_INTERVAL_SECONDS = 0.2
_ERROR_SUBJECT = "With this job, the engine"


class MemoryBudget:
    """Compares the process's memory use and the jobs' reservations with a limit.

    Args:
        limit_bytes: The memory limit of the whole process.
        evictors: Functions that free memory. They are called in order until a request fits.
    """

    def __init__(self, limit_bytes: int, evictors: Sequence[Callable[[], None]]) -> None:
        self.limit_bytes = limit_bytes
        self._evictors = evictors
        self._condition = threading.Condition()
        self._reservations: list[int] = []
        self._baseline_bytes = resource_limits.get_resident_memory()

    @contextmanager
    def reserve_bytes(self, byte_count: int, progress: Progress) -> Iterator[None]:
        """Reserve `byte_count` bytes for the duration of the block. Do not nest reservations.

        If the bytes may fit once other reservations are released, wait for that, and call
        `progress` periodically so that the wait can be canceled.

        Raises:
            AnalyticsError: The bytes do not fit under the limit.
        """
        resource_limits.require_memory(
            _ERROR_SUBJECT, self._baseline_bytes + byte_count, self.limit_bytes
        )
        with self._condition:
            self.require_capacity(byte_count - sum(self._reservations))
            while self._reservations and not self.has_capacity(
                sum(self._reservations) + byte_count
            ):
                progress("waiting for memory")
                self._condition.wait(_CANCEL_POLL_INTERVAL_SECONDS)
            self.require_capacity(byte_count)
            self._reservations.append(byte_count)
        try:
            yield
        finally:
            with self._condition:
                self._reservations.remove(byte_count)
                self._condition.notify_all()

    def require_capacity(self, byte_count: int) -> None:
        """Raise AnalyticsError unless `byte_count` more bytes fit, after evicting if necessary."""
        for evict in self._evictors:
            if self.has_capacity(byte_count):
                return
            evict()
            release_unused_memory()
        required_bytes = resource_limits.get_resident_memory() + byte_count
        resource_limits.require_memory(_ERROR_SUBJECT, required_bytes, self.limit_bytes)

    def has_capacity(self, byte_count: int) -> bool:
        """Return whether `byte_count` more bytes fit under the limit now."""
        return resource_limits.get_resident_memory() + byte_count <= self.limit_bytes


def release_unused_memory() -> None:
    """Return Arrow's freed memory to the OS, and NumPy's too if Arrow uses the system allocator."""
    pa.default_memory_pool().release_unused()
