"""Edges spilled to disk, in slices that each hold all edges incident to one range of vertices."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from athena_analytics.pipeline.loading.graph import EdgeColumns, collect_edges
from athena_analytics.settings.selection import Selection

EDGES_PER_SLICE = 1_000_000
_MAX_SLICE_COUNT = 256  # All slice files are open at once while they are written.


class EdgeSlices:
    """A re-iterable of each vertex range with its incident edges, stored in `directory`."""

    def __init__(
        self, directory: Path, vertex_count: int, edge_count: int, selection: Selection
    ) -> None:
        slice_count = min(2 * edge_count // EDGES_PER_SLICE + 1, _MAX_SLICE_COUNT)
        self._vertices_per_slice = vertex_count // slice_count + 1
        self._path_by_range: dict[range, Path] = {}
        for start in range(0, vertex_count, self._vertices_per_slice):
            stop = min(start + self._vertices_per_slice, vertex_count)
            self._path_by_range[range(start, stop)] = directory / str(start)
        self._selection = selection

    def write_batches(
        self, batches: Iterable[pa.RecordBatch], on_batch: Callable[[pa.RecordBatch], None]
    ) -> None:
        """Write each edge in the `batches` of an `EdgeScan` to the slices of both its endpoints.

        `on_batch` is called with each batch, with all of its columns.
        """
        with ExitStack() as exit_stack:
            writers: list[pa.ipc.RecordBatchStreamWriter] = []
            for batch in batches:
                on_batch(batch)
                edges = batch.select(EdgeColumns._fields)
                if not writers:
                    writers = [
                        exit_stack.enter_context(pa.ipc.new_stream(str(path), edges.schema))
                        for path in self._path_by_range.values()
                    ]
                source_slices = np.asarray(edges["source"]) // self._vertices_per_slice
                target_slices = np.asarray(edges["target"]) // self._vertices_per_slice
                for index, writer in enumerate(writers):
                    is_incident = (source_slices == index) | (target_slices == index)
                    writer.write_batch(edges.filter(is_incident))

    def __iter__(self) -> Iterator[tuple[range, EdgeColumns]]:
        for vertices, path in self._path_by_range.items():
            if path.exists():
                with pa.ipc.open_stream(str(path)) as batches:
                    edges = collect_edges(batches, self._selection)
                yield vertices, edges


@contextmanager
def open_edge_slices(
    vertex_count: int, edge_count: int, selection: Selection
) -> Iterator[EdgeSlices]:
    """Yield empty slices in a temporary directory, sized for an estimated `edge_count`."""
    with tempfile.TemporaryDirectory(prefix="athena-analytics-edges-") as directory:
        yield EdgeSlices(Path(directory), vertex_count, edge_count, selection)
