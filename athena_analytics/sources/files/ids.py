"""The vertices that an edge list implies: their distinct ids, and an estimate of their number."""

import math
from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT, VERTICES, format_attribute_column
from athena_analytics.sources.source import GraphSize

# A small sample cannot estimate the number of distinct ids, so a prefix of this size is counted.
_MAX_COUNTED_ROWS = 1_000_000
_MAX_COUNTED_BYTES = 1 << 26

# Pending ids are deduplicated once they exceed both this size and this multiple of the known ids.
_MIN_PENDING_BYTES = 1 << 25
_MAX_PENDING_RATIO = 4


class DistinctIdAccumulator:
    """Accumulates distinct ids, deduplicating them rarely enough to take linear time."""

    def __init__(self) -> None:
        self._chunks = [pa.array([], TEXT)]  # The deduplicated ids, then the pending chunks.
        self._pending_bytes = 0

    def add_ids(self, ids: pa.Array) -> None:
        """Add `ids`, which may contain duplicates."""
        self._chunks.append(ids)
        self._pending_bytes += ids.nbytes
        max_pending_bytes = max(_MAX_PENDING_RATIO * self._chunks[0].nbytes, _MIN_PENDING_BYTES)
        if self._pending_bytes > max_pending_bytes:
            self._chunks = [self.to_array()]
            self._pending_bytes = 0

    def to_array(self) -> pa.Array:
        """Return the distinct ids in order of first occurrence."""
        return pc.unique(pa.chunked_array(self._chunks))


def make_vertices_from_ids(ids: pa.Array, attributes: Sequence[str]) -> pa.RecordBatch:
    """Return a `VERTICES` batch of `ids`, with a null column for each of `attributes`.

    Older versions of LightRAG enclose ids in quotes. The name of such a vertex is its unquoted id.
    """
    row_count = len(ids)
    null_strings = pa.nulls(row_count, TEXT)
    names = null_strings
    if pc.starts_with(ids, '"').true_count:
        names = pc.extract_regex(ids, r'^"(?P<name>[^"]+)"$').flatten()[0]
    is_bridge = pa.repeat(False, row_count)
    bridge_scores = pa.repeat(pa.scalar(0, pa.int32()), row_count)
    attribute_columns = [pa.nulls(row_count, pa.json_())] * len(attributes)
    return pa.record_batch(
        [ids, names, null_strings, is_bridge, bridge_scores, null_strings, *attribute_columns],
        names=[*VERTICES.names, *map(format_attribute_column, attributes)],
    )


def estimate_edge_list_size(
    endpoint_chunks: Iterable[Sequence[pa.Array]],
    estimate_edge_count: Callable[[], int],
    max_counted_rows: int | None = None,
) -> GraphSize:
    """Return the size of an edge list: exact if it is short, and extrapolated otherwise.

    Args:
        endpoint_chunks: The sources and the targets of each chunk of edges.
        estimate_edge_count: Returns the total number of edges. It is called only for a long list.
        max_counted_rows: The row count after which to extrapolate (default `_MAX_COUNTED_ROWS`).
    """
    max_rows = max_counted_rows or _MAX_COUNTED_ROWS
    endpoints: list[pa.Array] = []
    row_count = 0
    byte_count = 0
    is_complete = True
    for chunk in endpoint_chunks:
        endpoints += chunk
        row_count += len(chunk[0])
        byte_count += sum(ids.nbytes for ids in chunk)
        if row_count > max_rows or byte_count > _MAX_COUNTED_BYTES:
            is_complete = False
            break
    edge_count = row_count if is_complete else max(row_count, estimate_edge_count())
    distinct_ids, frequencies = pc.value_counts(pa.chunked_array(endpoints, TEXT)).flatten()
    vertex_count = len(distinct_ids) + _estimate_new_id_count(frequencies, row_count, edge_count)
    mean_id_bytes = pc.mean(pc.binary_length(distinct_ids)).as_py() or 0
    return GraphSize(vertex_count, edge_count, round(vertex_count * mean_id_bytes))


def _estimate_new_id_count(frequencies: pa.Array, sampled_rows: int, total_rows: int) -> int:
    """Estimate how many ids occur in `total_rows` edges but not in the first `sampled_rows`.

    If f1 ids occur once in `frequencies` and f2 ids twice, about f0 = f1² / (2 f2 + 2) ids are
    unseen (after Chao, 1984). Of these, f0 (1 - exp(-f1 (total_rows / sampled_rows - 1) / f0))
    occur in the remaining rows (Shen, Chao and Lin, 2003).
    """
    f1 = pc.equal(frequencies, 1).true_count
    if not f1:
        return 0
    f2 = pc.equal(frequencies, 2).true_count
    f0: float = f1 * f1 / (2 * f2 + 2)
    return round(f0 * -math.expm1(-f1 * (total_rows / sampled_rows - 1) / f0))
