"""`ScopedSource`: a graph that is divided into scopes, each of which can be read separately.

The web process imports this module, so it imports Arrow and NumPy lazily.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

lazy import pyarrow as pa

from athena_analytics.runtime.progress import Progress, ignore_progress
from athena_analytics.scopes import ALL_SCOPES, OwnerAttribute, Partitioning, Scope, ScopeFilter
from athena_analytics.settings.selection import Selection
lazy from athena_analytics.graph.types import Mask, Membership


@dataclass(frozen=True)
class ScanRequest:
    """The scopes to summarise, and the attributes that will be read from them."""

    scope_filter: ScopeFilter = ALL_SCOPES
    vertex_attributes: Sequence[str] = ()
    edge_attributes: Sequence[str] = ()
    # The stored result's partitioning. With a restrictive filter, a source may skip detecting it.
    known_partitioning: Partitioning | None = None
    progress: Progress = ignore_progress


class ScopeSummary(NamedTuple):
    """A scope's size, and a digest that changes whenever its vertices or edges change.

    Any part of `digest` that depends on the request's attributes follows a slash.
    """

    digest: str
    vertex_count: int
    edge_count: int


class ScopedSource(ABC):
    """The scopes that match a `ScanRequest`.

    Each batch is yielded with an array that has, for each row, the index of its scope in `scopes`.
    """

    partitioning: Partitioning
    summaries: dict[Scope, ScopeSummary]
    max_community_id: int  # The largest integer `community_id` of a vertex, or 0.

    @abstractmethod
    def read_vertices(self, scopes: Sequence[Scope]) -> Iterator[tuple[pa.RecordBatch, Membership]]:
        """Yield the vertices of `scopes`, as `Source.vertices` does."""

    @abstractmethod
    def read_edges(self, scopes: Sequence[Scope]) -> Iterator[tuple[pa.RecordBatch, Membership]]:
        """Yield the edges of `scopes`, as `Source.edges` does with `mark_excluded`."""

    @abstractmethod
    def has_vertices(self, ids: pa.Array) -> Mask:
        """Return, for each of `ids`, whether any scope has a vertex with that id."""

    def find_modified_scopes(self, scopes: Sequence[Scope]) -> set[Scope]:
        """Return those of `scopes` whose current digest differs from that in `summaries`."""
        return set()

    def close(self) -> None:  # noqa: B027
        """Free any temporary storage."""


def choose_partitioning(
    selection: Selection, vertex_attributes: Set[str], edge_attributes: Set[str]
) -> Partitioning:
    """Return the partitioning by the first tenant and user attributes that the graph has.

    The candidates are `selection.owner_candidates`. `vertex_attributes` and `edge_attributes` are
    the names that occur on the graph's vertices and edges.
    """
    graph_attributes = vertex_attributes | edge_attributes
    owner_attributes: list[OwnerAttribute | None] = []
    for candidates in selection.owner_candidates:
        name = next((name for name in candidates if name in graph_attributes), None)
        if name is None:
            owner_attributes.append(None)
        else:
            attribute = OwnerAttribute(name, name in vertex_attributes, name in edge_attributes)
            owner_attributes.append(attribute)
    return Partitioning(*owner_attributes)
