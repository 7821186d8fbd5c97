"""The interface of every format's reader, and the size limits of its batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from athena_analytics.analysis.schemas import BATCH_ROWS
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.streams import File
from athena_analytics.sources.source import GraphSize

MAX_BATCH_BYTES = 1 << 23
# Libraries limit a batch only by rows, so they are asked for small ones, which are then resized.
SMALL_BATCH_ROWS = 2048

# Yields vertices or edges with the attributes in its first argument, and updates the diagnostics.
type BatchReader = Callable[[Sequence[str], ReadDiagnostics], Iterator[pa.RecordBatch]]


class ReaderParts(NamedTuple):
    """The parts of a reader's graph, with the same meaning as in `SourceParts`."""

    vertex_readers: list[BatchReader]
    edge_readers: list[BatchReader]
    has_implicit_vertices: bool


class Reader(ABC):
    """Reads one version of a graph in one format."""

    files: list[File]

    @abstractmethod
    def estimate_size(self) -> GraphSize:
        """Estimate the graph's size quickly and in little memory."""

    @abstractmethod
    def read_vertices(
        self, attributes: Sequence[str], diagnostics: ReadDiagnostics
    ) -> Iterator[pa.RecordBatch]:
        """Yield the vertices as `VERTICES` batches with `attributes`."""

    @abstractmethod
    def read_edges(
        self, attributes: Sequence[str], diagnostics: ReadDiagnostics
    ) -> Iterator[pa.RecordBatch]:
        """Yield the edges that pass the filters as `EDGES` batches with `attributes`."""

    @abstractmethod
    def find_owner_attributes(self, names: Sequence[str], diagnostics: ReadDiagnostics) -> set[str]:
        """Return those of `names` that some vertex or edge may have, other than as an id."""

    def split_graph(self, part_bytes: int) -> ReaderParts | None:
        """Split the graph into parts of about `part_bytes`, or return None if unsupported."""
        return None

    def sample_edge_attribute_names(self) -> Iterable[str]:
        """Return the attributes of some edges, if reading does not add them to the diagnostics."""
        return ()

    def verify_unchanged(self) -> None:
        """Raise `InputError` if any of `files` has changed since the reader was created."""
        for file in self.files:
            file.verify_unchanged()


def resize_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Concatenate and split `batches`, so that each is within `BATCH_ROWS` and `MAX_BATCH_BYTES`.

    A single row may exceed the byte limit. Empty batches are dropped.
    """
    pending: list[pa.RecordBatch] = []
    pending_rows = 0
    pending_bytes = 0
    for batch in batches:
        batch_bytes = batch.nbytes
        would_overflow = (
            pending_rows + len(batch) > BATCH_ROWS or pending_bytes + batch_bytes > MAX_BATCH_BYTES
        )
        if pending and would_overflow:
            yield _concatenate_batches(pending)
            pending = []
            pending_rows = 0
            pending_bytes = 0
        if len(batch) > BATCH_ROWS or (batch_bytes > MAX_BATCH_BYTES and len(batch) > 1):
            middle = len(batch) // 2
            yield from resize_batches([batch[:middle]])
            yield from resize_batches([batch[middle:]])
        elif len(batch):
            pending.append(batch)
            pending_rows += len(batch)
            pending_bytes += batch_bytes
    if pending:
        yield _concatenate_batches(pending)


def _concatenate_batches(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return pa.concat_batches(batches) if len(batches) > 1 else batches[0]
