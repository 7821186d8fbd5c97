"""Loading any Source within the memory budget, and helpers for the engine's own sources."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT, format_attribute_column
from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.interfaces.engine.jobs import EngineJob
from athena_analytics.interfaces.engine.memory_budget import MemoryBudget, release_unused_memory
from athena_analytics.interfaces.engine.workspace import MAX_QUOTED_CHARACTERS
from athena_analytics.pipeline.loading.graph import EDGE_PHASE, load_graph, load_vertices
from athena_analytics.sources.edges import EDGE_MARKS, make_edges_batch
from athena_analytics.sources.files.ids import make_vertices_from_ids
from athena_analytics.sources.source import GraphSize, Source

# The coefficients of a load's peak memory.
_BYTES_PER_EDGE = 12
_BYTES_PER_VERTEX = 130
_BYTES_PER_TEXT_BYTE = 3
_BYTES_PER_ATTRIBUTE_VALUE = 32  # The values exist twice while their batches are concatenated.
# The ids in the batches being processed take a bounded amount of memory.
_BYTES_PER_BUFFERED_EDGE = 80
_MAX_BUFFERED_EDGES = 500_000

# The factor by which collected ids may grow before they are deduplicated again.
_GROWTH_FACTOR = 5
_LOW_MEMORY_GROWTH_FACTOR = 1.25


def load_source(
    source: Source,
    vertex_attributes: Sequence[str],
    edge_attributes: Sequence[str],
    job: EngineJob[Any],
    memory_budget: MemoryBudget,
) -> NumberedGraph:
    """Return the graph in `source` with the named attributes, and warn `job` of dangling edges.

    The size of `source` may be an estimate, so `memory_budget` is also checked after each batch.
    """
    required_bytes = estimate_load_bytes(
        source.estimate_graph_size(), len(vertex_attributes), len(edge_attributes)
    )
    source = _MemoryCheckedSource(source, memory_budget)
    with memory_budget.reserve_bytes(required_bytes, job.report_progress):
        vertices = load_vertices(source, vertex_attributes, job.report_progress)
        job.report_progress(EDGE_PHASE)
        graph, dangling_count = load_graph(source, vertices, edge_attributes, job.report_progress)
    del vertices
    release_unused_memory()
    if dangling_count:
        job.warnings.append(
            f"Edges skipped because an endpoint is not a loaded vertex: {dangling_count:,}."
        )
    return graph


class _MemoryCheckedSource(Source):
    """Wraps `source`, and raises once the retained batches could no longer be concatenated."""

    def __init__(self, source: Source, memory_budget: MemoryBudget) -> None:
        self._source = source
        self._memory_budget = memory_budget
        self.selection = source.selection

    def estimate_graph_size(self) -> GraphSize:
        return self._source.estimate_graph_size()

    def iter_vertices(self, attributes: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        batches = self._source.iter_vertices(attributes)
        return enforce_memory_budget(batches, self._memory_budget, copy_count=2)

    def iter_edges(
        self, attributes: Sequence[str] = (), *, mark_excluded: bool = False
    ) -> Iterator[pa.RecordBatch]:
        retained_columns = [format_attribute_column(name) for name in attributes]
        batches = self._source.iter_edges(attributes, mark_excluded=mark_excluded)
        return enforce_memory_budget(
            batches, self._memory_budget, copy_count=1, columns=retained_columns
        )


def enforce_memory_budget(
    batches: Iterable[pa.RecordBatch],
    memory_budget: MemoryBudget,
    copy_count: int,
    columns: list[str] | None = None,
) -> Iterator[pa.RecordBatch]:
    """Yield `batches`, and raise once `copy_count` more copies of those read would not fit.

    If `columns` is given, only those columns count.
    """
    total_bytes = 0
    for batch in batches:
        retained_batch = batch if columns is None else batch.select(columns)
        total_bytes += retained_batch.nbytes
        memory_budget.require_capacity(copy_count * total_bytes)
        yield batch


def collect_distinct_ids(chunks: Iterable[pa.Array], memory_budget: MemoryBudget) -> pa.Array:
    """Return the distinct ids in `chunks`. Raise once a load of them would exceed the budget.

    To save time, duplicates are removed less often while memory is plentiful.
    """
    pending_chunks = [pa.array([], TEXT)]
    id_count = 0
    id_bytes = 0
    deduplicated_peak_bytes = 0
    for chunk in chunks:
        pending_chunks.append(chunk)
        id_count += len(chunk)
        id_bytes += count_string_bytes(chunk)
        required_bytes = estimate_load_bytes(GraphSize(id_count, 0, id_bytes))
        memory_budget.require_capacity(required_bytes)
        has_headroom = memory_budget.has_capacity(2 * required_bytes)
        growth_factor = _GROWTH_FACTOR if has_headroom else _LOW_MEMORY_GROWTH_FACTOR
        if required_bytes > deduplicated_peak_bytes * growth_factor:
            pending_chunks = [pc.unique(pa.chunked_array(pending_chunks))]
            id_count = len(pending_chunks[0])
            id_bytes = count_string_bytes(pending_chunks[0])
            deduplicated_peak_bytes = estimate_load_bytes(GraphSize(id_count, 0, id_bytes))
    return pc.unique(pa.chunked_array(pending_chunks))


def estimate_load_bytes(
    size: GraphSize, vertex_attribute_count: int = 0, edge_attribute_count: int = 0
) -> int:
    """Estimate the peak bytes of loading a graph of `size` with the given attribute counts."""
    bytes_per_vertex = _BYTES_PER_VERTEX + _BYTES_PER_ATTRIBUTE_VALUE * vertex_attribute_count
    bytes_per_edge = _BYTES_PER_EDGE + _BYTES_PER_ATTRIBUTE_VALUE * edge_attribute_count
    buffer_bytes = _BYTES_PER_BUFFERED_EDGE * min(size.edge_count, _MAX_BUFFERED_EDGES)
    string_bytes = _BYTES_PER_TEXT_BYTE * size.text_bytes
    return (
        size.vertex_count * bytes_per_vertex
        + size.edge_count * bytes_per_edge
        + buffer_bytes
        + string_bytes
    )


def count_string_bytes(strings: pa.Array) -> int:
    """Return the total length of `strings` in UTF-8 bytes."""
    return int(pc.sum(pc.binary_length(strings)).as_py() or 0)


def drop_duplicate_rows(table: pa.Table, key_columns: Sequence[str]) -> pa.Table:
    """Return the first row of `table` for each distinct value of `key_columns`, in row order."""
    indexed_keys = table.select(key_columns).append_column("row", pa.array(np.arange(len(table))))
    groups = indexed_keys.group_by(key_columns, use_threads=False)
    first_rows = groups.aggregate([("row", "min")])["row_min"]
    return table if len(first_rows) == len(table) else table.take(first_rows.sort())


def build_vertex_batch(vertex_ids: pa.Array, attributes: dict[str, pa.Array]) -> pa.RecordBatch:
    """Return a Source's batch of `vertex_ids` and `attributes`, without names or prior results."""
    return _append_attributes(make_vertices_from_ids(vertex_ids, ()), attributes)


def build_edge_batch(
    endpoints: Sequence[pa.Array], attributes: dict[str, pa.Array]
) -> pa.RecordBatch:
    """Return a Source's batch of edges of weight 1. `endpoints` is (source ids, target ids)."""
    return _append_attributes(make_edges_batch(*endpoints), attributes)


def append_edge_marks(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Return `batch` with the `EDGE_MARKS` columns, marking every edge as valid and not expired."""
    for mark_field in EDGE_MARKS:
        value = pa.scalar(False if mark_field.name == "has_ended" else None, mark_field.type)
        batch = batch.append_column(mark_field, pa.repeat(value, len(batch)))
    return batch


def require_attribute(name: str, attributes: dict[str, pa.Array], load_parameter: str) -> pa.Array:
    """Return `attributes[name]`, or raise a UsageError that names the `load_parameter` to set."""
    if name not in attributes:
        raise UsageError(
            f"The attribute {name[:MAX_QUOTED_CHARACTERS]!r} was not loaded; "
            f"list it in {load_parameter}.",
            code=ErrorCode.MISSING_ATTRIBUTE,
        )
    return attributes[name]


def _append_attributes(batch: pa.RecordBatch, attributes: dict[str, pa.Array]) -> pa.RecordBatch:
    for name, column in attributes.items():
        batch = batch.append_column(format_attribute_column(name), column)
    return batch
