"""`Source`: the interface through which a run reads its graph.

Constructing a source does no I/O, so a failure is raised as an `AnalyticsError` on first use.
`analysis/schemas.py` defines `VERTICES` batches, and `sources/edges.py` defines `EDGES` batches.

The web process imports this module, so it imports Arrow lazily.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

lazy import pyarrow as pa

from athena_analytics.runtime.filesystems import Location
from athena_analytics.runtime.progress import Progress
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.scoped_source import ScanRequest, ScopedSource

# Reads one part of a source, with the attributes in its argument. Its generator returns the
# part's diagnostics for `Source.build_report`. The reader and the diagnostics can be pickled.
type PartReader = Callable[[Sequence[str]], Generator[pa.RecordBatch, None, Any]]


@dataclass(frozen=True)
class GraphSize:
    """A source's size before any filter: exact where that is cheap, and otherwise an estimate."""

    vertex_count: int
    edge_count: int
    text_bytes: int  # The total size of the vertices' ids and names.
    reader_bytes: int = 0  # The additional memory of a reader that cannot stream.


@dataclass(frozen=True)
class SourceParts:
    """A source split into parts that other processes can read independently.

    Attributes:
        vertex_readers: The readers of `VERTICES` batches.
        edge_readers: The readers of `EDGES` batches.
        has_implicit_vertices: Whether the edges' endpoints alone define the vertices. If so,
            there are no vertex readers, and an edge reader also yields `VERTICES` batches for the
            endpoints of edges that a filter may have excluded.
    """

    vertex_readers: list[PartReader]
    edge_readers: list[PartReader]
    has_implicit_vertices: bool = False


@dataclass(frozen=True)
class SourceReport:
    """The warnings and the run record's fields that result from reading a source."""

    warnings: list[str] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)  # Values for fields of `RunRecord`.
    # Maps each of `warnings` that quotes the graph's content to a variant without the quotation.
    redacted_warnings: dict[str, str] = field(default_factory=dict)

    def redact_graph_content(self) -> SourceReport:
        """Return a copy that contains no entity's id, name or text."""
        fields = dict(self.fields)
        if "input" in fields:
            fields["input"] = dict(fields["input"])
            fields["input"].pop("first_edge", None)
        warnings = [self.redacted_warnings.get(warning, warning) for warning in self.warnings]
        return SourceReport(warnings, fields)


class Source(ABC):
    """One graph, filtered by `selection`. The order of its rows is unspecified."""

    selection: Selection
    is_live = False  # Whether this is the application's own database, as opposed to a copy.

    @abstractmethod
    def estimate_graph_size(self) -> GraphSize:
        """Estimate the graph's size quickly and in little memory.

        Raises:
            InputError: A selected collection does not exist.
        """

    @abstractmethod
    def iter_vertices(self, attributes: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """Yield the vertices as `VERTICES` batches, with a JSON column for each of `attributes`."""

    @abstractmethod
    def iter_edges(
        self, attributes: Sequence[str] = (), *, mark_excluded: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """Yield the edges that pass the filters as `EDGES` batches, including dangling edges.

        Args:
            attributes: The attributes to append as JSON columns.
            mark_excluded: Whether to include invalid and expired edges, and to append the columns
                of `EDGE_MARKS`. If false, an invalid edge raises `InputError`.
        """

    def find_owner_attributes(self, names: Sequence[str]) -> set[str]:
        """Return those of `names` that may be an attribute of some vertex or edge.

        The result may have false positives but no false negatives. A column that is used as an id
        or an endpoint is not an attribute.
        """
        return set()

    def scan_scopes(self, request: ScanRequest) -> ScopedSource | None:
        """Summarise the scopes in `request` without reading them, or return None if unsupported."""
        return None

    def compute_digest(self, progress: Progress) -> str | None:
        """Return a digest that changes whenever the graph does, or None if no cheap one exists."""
        return None

    def get_traffic(self) -> dict[str, int]:
        """Return the run record's document counts so far, if the graph is read from a server."""
        return {}

    def is_modified(self) -> bool:
        """Return whether the graph changed after `compute_digest` without failing the read."""
        return False

    def split_into_parts(self, part_bytes: int) -> SourceParts | None:
        """Split the graph into parts of about `part_bytes`, or return None if unsupported."""
        return None

    @property
    def is_directed(self) -> bool:
        """Whether the edges are directed. Rows may declare this, so read the edges first."""
        return True

    def list_files(self) -> list[Location]:
        """Return the files that are read or belong to the graph, which no output may overwrite."""
        return []

    def build_report(self, part_diagnostics: Iterable[Any] = ()) -> SourceReport:
        """Return the report on how the graph was read. Call this after reading all of it.

        Args:
            part_diagnostics: The return values of the readers from `split_into_parts`, if used.

        Raises:
            InputError: The data that was read is unreliable, for example because a file changed.
        """
        return SourceReport()
