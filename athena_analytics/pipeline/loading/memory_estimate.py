"""A linear model of the peak memory of a local run. `python -m benchmarks` validates it."""

from athena_analytics.sources.source import GraphSize

_LIBRARY_BYTES = 310_000_000
_BYTES_PER_EDGE = 26
# The timestamp, and the decayed weights for the stages and for the community search.
_EXTRA_BYTES_PER_DECAYED_EDGE = 24
_BYTES_PER_VERTEX = 320
# An isolated vertex is a singleton community, which has a summary.
_EXTRA_BYTES_PER_ISOLATED_VERTEX = 550
_TEXT_COPY_COUNT = 2
# Text beyond the typical length is also copied into labels, summaries and the writer's batches.
_TYPICAL_TEXT_BYTES_PER_VERTEX = 500
_EXTRA_LONG_TEXT_COPY_COUNT = 5
# The buffers of parsers and writers reach their capacity after a few hundred thousand rows.
_BUFFER_BYTES_PER_ROW = 150
_MAX_BUFFER_BYTES = 60_000_000


def estimate_peak_bytes(size: GraphSize, *, has_decay: bool = False) -> int:
    """Return the estimated peak bytes of a run on a graph of `size`, on 2 threads without stages.

    `has_decay` is true if a half-life is set.
    """
    buffer_bytes = min(
        _MAX_BUFFER_BYTES, _BUFFER_BYTES_PER_ROW * (size.vertex_count + size.edge_count)
    )
    bytes_per_edge = _BYTES_PER_EDGE + (_EXTRA_BYTES_PER_DECAYED_EDGE if has_decay else 0)
    isolated_count = max(0, size.vertex_count - size.edge_count)
    long_text_bytes = max(0, size.text_bytes - _TYPICAL_TEXT_BYTES_PER_VERTEX * size.vertex_count)
    return (
        _LIBRARY_BYTES
        + size.reader_bytes
        + buffer_bytes
        + bytes_per_edge * size.edge_count
        + _BYTES_PER_VERTEX * size.vertex_count
        + _EXTRA_BYTES_PER_ISOLATED_VERTEX * isolated_count
        + _TEXT_COPY_COUNT * size.text_bytes
        + _EXTRA_LONG_TEXT_COPY_COUNT * long_text_bytes
    )
