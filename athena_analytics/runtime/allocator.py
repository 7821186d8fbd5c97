"""Return freed memory to the operating system between the steps of a large run."""

import pyarrow as pa

from athena_analytics.runtime.duckdb_connection import close_shared_databases
from athena_analytics.runtime.resource_limits import trim_malloc_heap

# Below this, trimming the heaps costs more time than the memory is worth.
_TRIM_THRESHOLD_ROWS = 500_000


def release_allocator_memory(row_count: int) -> None:
    """Release the memory that allocators retain after a step over `row_count` vertices or edges.

    Arrow, DuckDB and NumPy each retain freed memory, and cannot reuse each other's.
    """
    pa.default_memory_pool().release_unused()
    if row_count > _TRIM_THRESHOLD_ROWS:
        close_shared_databases()
        trim_malloc_heap()
