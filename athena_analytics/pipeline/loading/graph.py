"""Loading of a source's edges into arrays, with a peak memory close to the size of the result."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from athena_analytics.analysis import decay
from athena_analytics.analysis.schemas import BATCH_ROWS, format_attribute_column, get_column_array
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Membership, Scores, Vertices
from athena_analytics.pipeline.backends.backend import GraphCounts
from athena_analytics.pipeline.loading.edge_scan import EDGE_PHASE, EdgeScan
from athena_analytics.runtime.allocator import release_allocator_memory
from athena_analytics.runtime.progress import Progress
from athena_analytics.settings.selection import Selection
from athena_analytics.snapshot.scope_batch import decode_scopes
from athena_analytics.sources.source import Source
from athena_analytics.sources.vertex_loading import concatenate_chunks, load_vertices

__all__ = ["EDGE_PHASE", "collect_edges", "load_graph", "load_vertices", "read_graph"]


class EdgeColumns(NamedTuple):
    """An edge list as parallel arrays.

    Attributes:
        source: The position of each edge's source vertex.
        target: The position of each edge's target vertex.
        weight: The weight of each edge, or None if all are 1.
        time: The timestamp of each edge or NaN, or None if no half-life is set.
    """

    source: Vertices
    target: Vertices
    weight: Scores | None
    time: Scores | None


class LoadedGraph(NamedTuple):
    """A `graph`, and the number of dangling edges that were `skipped` in loading it."""

    graph: NumberedGraph
    skipped: int


class ScannedGraph(NamedTuple):
    """A `graph` with weights decayed to `weights_as_of`, and its `edges` without decay."""

    graph: NumberedGraph
    edges: EdgeColumns
    weights_as_of: float | None
    counts: GraphCounts


def load_graph(
    source: Source, vertices: pa.Table, edge_attributes: Sequence[str], progress: Progress
) -> LoadedGraph:
    """Load the edges of `source` with `edge_attributes`. `vertices` is from `load_vertices`."""
    scan = EdgeScan(source.iter_edges(list(dict.fromkeys(edge_attributes))), vertices, progress)
    scanned = read_graph(scan, vertices, edge_attributes, source.selection)
    return LoadedGraph(scanned.graph, scanned.counts.skipped_edges)


def read_graph(
    scan: EdgeScan,
    vertices: pa.Table,
    edge_attributes: Sequence[str],
    selection: Selection,
    on_batch: Callable[[pa.RecordBatch], None] = lambda _: None,
) -> ScannedGraph:
    """Consume `scan`, and return a graph with only the columns that algorithms need.

    Args:
        scan: The edges.
        vertices: The table from `load_vertices`. Its attribute columns become vertex attributes.
        edge_attributes: The names of the edge attributes to keep.
        selection: Has the half-life by which weights decay.
        on_batch: Called with each batch of `scan`, with all of its columns.
    """
    attribute_chunks: dict[str, list[pa.Array]] = {name: [] for name in edge_attributes}

    def iterate_batches() -> Iterator[pa.RecordBatch]:
        for batch in scan:
            on_batch(batch)
            for name, chunks in attribute_chunks.items():
                chunks.append(batch[format_attribute_column(name)])
            yield batch

    edges = collect_edges(iterate_batches(), selection)
    scopes = decode_scopes(vertices["scope"])
    weights, weights_as_of = _decay_by_scope(edges, scopes, selection)
    attribute_prefix = format_attribute_column("")
    graph = NumberedGraph(
        get_column_array(vertices, "_id"),
        edges.source,
        edges.target,
        weights,
        attributes={
            name.removeprefix(attribute_prefix): get_column_array(vertices, name)
            for name in vertices.column_names
            if name.startswith(attribute_prefix)
        },
        # `pop` frees the chunks of each attribute as soon as they are concatenated.
        edge_attributes={
            name: concatenate_chunks(attribute_chunks.pop(name), pa.json_())
            for name in list(attribute_chunks)
        },
    )
    graph.undecayed_weight = edges.weight
    graph.scopes = scopes if scopes.any() else None
    release_allocator_memory(graph.edge_count)
    return ScannedGraph(graph, edges, weights_as_of, scan.counts)


def collect_edges(batches: Iterable[pa.RecordBatch], selection: Selection) -> EdgeColumns:
    """Concatenate the `batches` of an `EdgeScan`. Times are kept if `selection` has a half-life."""
    # A bytearray grows in place, whereas concatenating at the end would double the peak memory.
    source_buffer = bytearray()
    target_buffer = bytearray()
    weight_buffer = bytearray()  # It stays empty until a weight differs from 1.
    time_buffer = bytearray()
    edge_count = 0
    for batch in batches:
        source_buffer += batch["source"].to_numpy().data
        target_buffer += batch["target"].to_numpy().data
        weights = batch["weight"].to_numpy()
        if weight_buffer or (weights != 1).any():
            omitted_count = edge_count - len(weight_buffer) // weights.itemsize
            weight_buffer += np.ones(omitted_count).data
            weight_buffer += weights.data
        if selection.half_life:
            time_buffer += batch["time"].to_numpy(zero_copy_only=False).data
        edge_count += len(batch)
    return EdgeColumns(
        np.frombuffer(source_buffer, np.int32),
        np.frombuffer(target_buffer, np.int32),
        np.frombuffer(weight_buffer, np.float64) if weight_buffer else None,
        np.frombuffer(time_buffer, np.float64) if selection.half_life else None,
    )


def decay_by_group(
    edges: EdgeColumns, groups: Membership, selection: Selection, max_halvings: int
) -> tuple[Scores, Scores]:
    """Decay `edges` to the newest edge of their vertex group, so that groups are independent.

    Args:
        edges: Edges with timestamps.
        groups: The group index of each vertex.
        selection: Has the half-life.
        max_halvings: The max number of half-lives by which a weight decays.

    Returns:
        The decayed weight of each edge, and the reference time of each vertex's group.
    """
    assert edges.time is not None
    edge_count = len(edges.time)
    # Decay allocates many temporary arrays, so the edges are processed in chunks.
    chunks = [slice(start, start + BATCH_ROWS) for start in range(0, edge_count, BATCH_ROWS)]
    reference_times = np.full(groups.max() + 1, -np.inf)
    for chunk in chunks:
        timestamps = decay.round_up_to_half_life(edges.time[chunk], selection)
        np.maximum.at(reference_times, groups[edges.source[chunk]], timestamps)
    weights = np.ones(edge_count) if edges.weight is None else edges.weight.copy()
    for chunk in chunks:
        as_of = reference_times[groups[edges.source[chunk]]]
        weights[chunk] = decay.apply_decay(
            weights[chunk], edges.time[chunk], selection, as_of, max_halvings
        )
    return weights, reference_times[groups]


def _decay_by_scope(
    edges: EdgeColumns, scopes: Membership, selection: Selection
) -> tuple[Scores | None, float | None]:
    """Return the weights of `edges`, decayed within `scopes` if timed, and `weights_as_of`."""
    if edges.time is None or not len(edges.source):
        return edges.weight, None
    weights, reference_times = decay_by_group(edges, scopes, selection, decay.MAX_HALVINGS)
    return weights, float(reference_times.max())
