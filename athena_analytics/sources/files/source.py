"""The `Source` for a graph in a file or a directory."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property, partial
from pathlib import Path

import pyarrow as pa

from athena_analytics.errors import InputError
from athena_analytics.hints import Hint
from athena_analytics.runtime.filesystems import Location, is_directory, list_directory
from athena_analytics.runtime.progress import Progress
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.edge_filters import EdgeCounts
from athena_analytics.sources.edges import select_vertices
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.formats import open_graph
from athena_analytics.sources.files.reader import BatchReader, Reader
from athena_analytics.sources.source import GraphSize, Source, SourceParts, SourceReport


class FileSource(Source):
    """Reads the graph at `path` as it is on first use, and raises `InputError` if it changes."""

    def __init__(self, path: Location, selection: Selection, thread_count: int) -> None:
        self.path = path
        self.selection = selection
        self._thread_count = thread_count
        self._diagnostics = ReadDiagnostics()

    def estimate_graph_size(self) -> GraphSize:
        """Estimate the graph's size from samples of its files."""
        return self._reader.estimate_size()

    def iter_vertices(self, attributes: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """Yield the selected vertices with `attributes`, then verify that no file has changed."""
        read_batches = partial(self._reader.read_vertices, diagnostics=self._diagnostics)
        yield from select_vertices(read_batches, attributes, self.selection)
        self._reader.verify_unchanged()

    def iter_edges(
        self, attributes: Sequence[str] = (), *, mark_excluded: bool = False
    ) -> Generator[pa.RecordBatch]:
        """Yield the selected edges with `attributes`, then verify that no file has changed."""
        self._diagnostics.edge_statistics.start_pass(mark_excluded=mark_excluded)
        yield from self._reader.read_edges(attributes, self._diagnostics)
        self._reader.verify_unchanged()

    def find_owner_attributes(self, names: Sequence[str]) -> set[str]:
        """Return those of `names` that the files may have, and treat `names` as owners from now on.

        Call this before reading the vertices. An owner's cell is never parsed as a number, and a
        vertex id may occur once for each owner.
        """
        self._diagnostics.owner_attributes |= set(names)
        return self._reader.find_owner_attributes(names, self._diagnostics)

    def compute_digest(self, progress: Progress) -> str | None:
        """Return a digest of the files' names and bytes, or None if any file is remote.

        Every byte is hashed, because an equal size and time do not imply equal content.
        """
        files = self._reader.files
        if not all(isinstance(file.location, Path) for file in files):
            return None
        # A file's name determines how it is read, and appears in warnings.
        return ascii([(str(file), file.compute_digest(progress)) for file in files])

    def split_into_parts(self, part_bytes: int) -> SourceParts | None:
        """Split the graph into parts of about `part_bytes`, or return None if its format cannot."""
        parts = self._reader.split_graph(part_bytes)
        if parts is None:
            return None
        owner_attributes = self._diagnostics.owner_attributes
        return SourceParts(
            [
                partial(_read_vertex_part, read_batches, owner_attributes, self.selection)
                for read_batches in parts.vertex_readers
            ],
            [
                partial(_read_edge_part, read_batches, owner_attributes)
                for read_batches in parts.edge_readers
            ],
            parts.has_implicit_vertices,
        )

    @property
    def is_directed(self) -> bool:
        """False only if every edge is undirected. Reads one batch if none has been read."""
        if not self._diagnostics.directions:
            mark_excluded = self._diagnostics.edge_statistics.mark_excluded
            with closing(self.iter_edges(mark_excluded=mark_excluded)) as batches:
                next(batches, None)
        return self._diagnostics.directions != {False}

    def list_files(self) -> list[Location]:
        """Return the graph's files. For a directory that is not a valid graph, return all files."""
        paths = [self.path]
        if self.selection.vertices:
            paths.append(self.selection.vertices)
        if is_directory(self.path):
            try:
                paths = [file.path for file in self._reader.files]
            except InputError:
                with suppress(InputError):
                    paths[:1] = [self.path / name for name in list_directory(self.path)]
        return list(dict.fromkeys(paths))

    def build_report(self, part_diagnostics: Iterable[ReadDiagnostics] = ()) -> SourceReport:
        """Return the warnings and the input summary, merged with `part_diagnostics`.

        Raises:
            InputError: A file has changed, or content was skipped and no edge was read.
        """
        reader = self._reader
        diagnostics = self._diagnostics
        statistics = diagnostics.edge_statistics
        parts = list(part_diagnostics)
        if parts:
            statistics.counts = EdgeCounts()
        for part in parts:
            diagnostics.merge_diagnostics(part)
        reader.verify_unchanged()
        if diagnostics.first_skip_warning and not statistics.has_edges:
            raise InputError(f"No edge could be read. {diagnostics.first_skip_warning}")
        if len(diagnostics.directions) > 1:
            diagnostics.add_warning(
                f"{self.path} has directed and undirected edges, and all were read as directed",
                Hint("to read all as undirected, use {}", "undirected", True),
            )

        edge_warnings = statistics.build_warnings(
            self.selection,
            lambda: diagnostics.column_names.union(reader.sample_edge_attribute_names()),
        )
        input_summary = {"first_edge": None} | diagnostics.input_summary
        input_summary["directed"] = diagnostics.directions != {False}
        fields = {
            "input": dict(sorted(input_summary.items())),
            **statistics.counts.to_record_fields(),
        }
        redacted_warnings = {
            diagnostics.warnings[key]: redacted_warning
            for key, redacted_warning in diagnostics.redacted_warnings.items()
        }
        warnings = [*diagnostics.warnings.values(), *edge_warnings]
        return SourceReport(warnings, fields, redacted_warnings)

    @cached_property
    def _reader(self) -> Reader:
        return open_graph(self.path, self.selection, self._thread_count, self._diagnostics)


def _read_vertex_part(
    read_batches: BatchReader,
    owner_attributes: frozenset[str],
    selection: Selection,
    attributes: Sequence[str],
) -> Generator[pa.RecordBatch, None, ReadDiagnostics]:
    """Yield the selected vertices of `read_batches`, and return the part's diagnostics."""
    diagnostics = ReadDiagnostics(owner_attributes)
    yield from select_vertices(
        lambda names: read_batches(names, diagnostics), attributes, selection
    )
    return diagnostics


def _read_edge_part(
    read_batches: BatchReader, owner_attributes: frozenset[str], attributes: Sequence[str]
) -> Generator[pa.RecordBatch, None, ReadDiagnostics]:
    """Yield the edges of `read_batches`, and return the part's diagnostics."""
    diagnostics = ReadDiagnostics(owner_attributes)
    yield from read_batches(attributes, diagnostics)
    return diagnostics
