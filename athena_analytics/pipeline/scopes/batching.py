"""Grouping of small scopes into batches, which amortizes the fixed cost of a pipeline pass."""

from collections.abc import Iterable, Iterator, Mapping

from athena_analytics.analysis.duplicates import MAX_FULL_SEARCH_VERTICES
from athena_analytics.analysis.topic_tree import METHOD_KEYS
from athena_analytics.pipeline.loading import memory_estimate
from athena_analytics.pipeline.scopes.batch_source import estimate_size
from athena_analytics.scopes import Scope
from athena_analytics.snapshot.catalogue import ScopeEntry
from athena_analytics.sources.scoped_source import ScopeSummary
from athena_analytics.sources.source import GraphSize

MAX_BATCH_ROWS = 200_000  # Vertices plus edges.
# A batch buffers its edges' strings and its old and new tables, which a single scope streams.
_BUFFERED_BYTES_PER_ROW = 600


def make_batches(
    scopes: Iterable[Scope],
    summaries: Mapping[Scope, ScopeSummary],
    graph_size: GraphSize,
    memory_limit: int,
) -> Iterator[list[Scope]]:
    """Yield `scopes` in batches that fit `memory_limit` bytes. A large scope is its own batch."""
    max_rows = _compute_max_batch_rows(graph_size, memory_limit)
    batch: list[Scope] = []
    batch_row_count = 0
    for scope in sorted(scopes):
        summary = summaries[scope]
        row_count = summary.vertex_count + summary.edge_count
        if row_count > max_rows or summary.vertex_count > MAX_FULL_SEARCH_VERTICES:
            yield [scope]
            continue
        if batch_row_count + row_count > max_rows:
            yield batch
            batch = []
            batch_row_count = 0
        batch.append(scope)
        batch_row_count += row_count
    if batch:
        yield batch


def get_method_key(entry: ScopeEntry | None) -> tuple[object, ...]:
    """Return a key for how the result of `entry` was computed. It is equal within a batch."""
    if entry is None or entry.partition is None:
        return ()
    details = entry.figures.backend_details
    return entry.figures.backend, *map(details.get, (*METHOD_KEYS, "keeps_our_ids"))


def _compute_max_batch_rows(graph_size: GraphSize, memory_limit: int) -> int:
    """Return how many rows fit `memory_limit` in the worst case, where every row is a vertex."""
    worst_case_size = estimate_size([ScopeSummary("", MAX_BATCH_ROWS, 0)], graph_size)
    fixed_bytes = memory_estimate.estimate_peak_bytes(GraphSize(0, 0, 0))
    variable_bytes = memory_estimate.estimate_peak_bytes(worst_case_size) - fixed_bytes
    bytes_per_row = variable_bytes // MAX_BATCH_ROWS + _BUFFERED_BYTES_PER_ROW
    return min(MAX_BATCH_ROWS, (memory_limit - fixed_bytes) // bytes_per_row)
