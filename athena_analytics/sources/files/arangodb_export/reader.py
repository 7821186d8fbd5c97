"""The `Reader` for a directory of exported or dumped collections."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa

from athena_analytics.runtime.filesystems import Location
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.files.arangodb_export.layout import find_layout
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.reader import BatchReader, Reader, ReaderParts
from athena_analytics.sources.files.streams import make_input_changed_error
from athena_analytics.sources.source import GraphSize

_SYSTEM_ATTRIBUTES = {"_id", "_key", "_from", "_to"}


class ArangoExportReader(Reader):
    """Reads the collections in `selection` from the export or dump in `directory`."""

    def __init__(self, directory: Location, selection: Selection, thread_count: int) -> None:
        self._directory = directory
        self._selection = selection
        self._thread_count = thread_count
        self._layout = find_layout(directory, selection)
        self.files = list(self._layout.all_files)

    def estimate_size(self) -> GraphSize:
        """Return the sum of the files' estimated sizes."""
        vertex_sizes = [file.estimate_size() for file in self._layout.vertex_files]
        edge_sizes = [file.estimate_size(include_text=False) for file in self._layout.edge_files]
        vertex_count = sum(document_count for document_count, _ in vertex_sizes)
        edge_count = sum(document_count for document_count, _ in edge_sizes)
        text_bytes = sum(byte_count for _, byte_count in vertex_sizes)
        return GraphSize(vertex_count, edge_count, text_bytes)

    def read_vertices(
        self, attributes: Sequence[str], diagnostics: ReadDiagnostics
    ) -> Iterator[pa.RecordBatch]:
        """Yield the vertices of each file in turn, with `attributes`."""
        for file in self._layout.vertex_files:
            yield from file.read_vertices(attributes, diagnostics, self._thread_count)

    def read_edges(
        self, attributes: Sequence[str], diagnostics: ReadDiagnostics
    ) -> Iterator[pa.RecordBatch]:
        """Yield the selected edges of each file in turn, with `attributes`."""
        for file in self._layout.edge_files:
            yield from file.read_edges(self._selection, attributes, diagnostics, self._thread_count)

    def find_owner_attributes(self, names: Sequence[str], diagnostics: ReadDiagnostics) -> set[str]:
        """Return those of `names` that are a key in some file, except for system attributes."""
        candidates = set(names) - _SYSTEM_ATTRIBUTES
        absent_names = set(candidates)
        for file in self._layout.vertex_files:
            absent_names &= file.find_absent_attributes(absent_names)
        for file in self._layout.edge_files:
            absent_names &= file.find_absent_attributes(absent_names, self._selection)
        return candidates - absent_names

    def split_graph(self, part_bytes: int) -> ReaderParts:
        """Split uncompressed JSON Lines into parts of about `part_bytes`. Other files are whole."""
        vertex_readers: list[BatchReader] = [
            part.read_vertices
            for file in self._layout.vertex_files
            for part in file.split_file(part_bytes)
        ]
        edge_readers: list[BatchReader] = [
            partial(part.read_edges, self._selection)
            for file in self._layout.edge_files
            for part in file.split_file(part_bytes)
        ]
        return ReaderParts(vertex_readers, edge_readers, has_implicit_vertices=False)

    def sample_edge_attribute_names(self) -> Iterable[str]:
        """Return the attributes of the first documents of each edge file."""
        return {
            name
            for file in self._layout.edge_files
            for document in file.sample_documents()
            for name in document
        }

    def verify_unchanged(self) -> None:
        """Raise `InputError` if a file has changed or has been added, such as a part of a dump."""
        super().verify_unchanged()
        if find_layout(self._directory, self._selection) != self._layout:
            raise make_input_changed_error(self._directory)
