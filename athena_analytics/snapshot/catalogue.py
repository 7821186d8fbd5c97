"""The catalogue, which has an entry for each scope with a reference to that scope's partition.

It is a tree of blobs: a root, and pages of entries sorted by scope. A store commits a result by
replacing the keys of the root. A look-up reads the root and one page, for any number of scopes.
The web process's probes import this module, so it must not import NumPy or Arrow.

The field names of the classes here are serialised as JSON.
"""

import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import accumulate, chain, islice
from typing import Any, NamedTuple

import xxhash
from pydantic import TypeAdapter

from athena_analytics.scopes import ALL_SCOPES, Partitioning, Scope, ScopeFilter
from athena_analytics.snapshot.blobs import BlobReader, BlobSpool, Replicas, read_replicas
from athena_analytics.snapshot.manifest import Manifest

# A page ends after each scope whose hash is a multiple of this. A boundary then depends on no
# other scope, so adding or removing a scope rewrites only its own page.
_MEAN_PAGE_ENTRIES = 32


@dataclass(frozen=True, slots=True)
class ScopeMetrics:
    """The metrics of one scope's result. Each field means the same as in `RunRecord`."""

    vertex_count: int = 0
    edge_count: int = 0
    skipped_edges: int = 0
    cross_tenant_edges: int = 0
    untimed_edges: int = 0
    ended_edges: int = 0
    lone_count: int = 0
    topic_counts: tuple[int, ...] | None = (0,)  # None for a result that was stored without edges.
    modularity: float | None = None
    largest_share: float | None = None
    bridge_count: int = 0
    duplicate_count: int | None = None
    converged: bool | None = None
    weights_as_of: float | None = None
    backend: str | None = None
    backend_details: dict[str, Any] = field(default_factory=dict)


class PartitionRef(NamedTuple):
    """A partition's manifest as JSON, and the keys of the blobs that contain its parts."""

    manifest: str
    blob_keys: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ScopeEntry:
    """One scope's entry in the catalogue. Times are in Unix seconds.

    Attributes:
        scope: The tenant and the user.
        partition: The stored result, or None if the scope has failed in every run.
        figures: The metrics of that result.
        context: `RunRecord.dump_context` of the run that built the partition.
        updated_at: The start of that run.
        stages: The stages that have values in the partition.
        source_digest: The digest of the scope's vertices and edges.
        settings_digest: The digest of the settings and the code, or None if another run on the
            same input could give a different result.
        expires_at: The time from which the clock alone can change the result.
        written_digest: The digest of the values written back to the database, once complete.
        error: The error message, if the latest attempt failed.
    """

    scope: Scope
    partition: PartitionRef | None
    figures: ScopeMetrics
    context: str
    updated_at: float
    stages: tuple[str, ...] = ()
    source_digest: str | None = None
    settings_digest: str | None = None
    expires_at: float | None = None
    written_digest: str | None = None
    error: str | None = None


class PageRef(NamedTuple):
    """The root's reference to one page of entries."""

    first_scope: Scope
    entry_count: int
    replicas: Replicas


@dataclass(frozen=True)
class CatalogueRoot:
    """The catalogue's root. `context` and `checked_at` are those of the last run on every scope."""

    partitioning: Partitioning = Partitioning()  # noqa: RUF009 (It is immutable.)
    context: str | None = None
    checked_at: float = 0
    pages: tuple[PageRef, ...] = ()


class Catalogue:
    """One version of the catalogue. It is immutable and thread-safe, and caches its pages.

    Args:
        replicas: The keys of the root, or None for an empty catalogue.
        read_blobs: Reads the root, the pages and the partitions.
    """

    def __init__(self, replicas: Replicas | None, read_blobs: BlobReader) -> None:
        self.replicas = replicas
        self.read_blobs = read_blobs
        self.root = CatalogueRoot()
        if replicas:
            [root_json] = read_replicas(read_blobs, [replicas])
            self.root = _get_adapter(CatalogueRoot).validate_json(root_json)
        self._first_scopes = [page.first_scope for page in self.root.pages]
        self._page_offsets = [0, *accumulate(page.entry_count for page in self.root.pages)]
        self._cached_pages: dict[int, list[ScopeEntry]] = {}

    def __len__(self) -> int:
        return self._page_offsets[-1]

    def list_entries(
        self, scope_filter: ScopeFilter = ALL_SCOPES, offset: int = 0, limit: int | None = None
    ) -> list[ScopeEntry]:
        """Return up to `limit` entries that match `scope_filter`, by scope, from `offset` on."""
        start_page = 0
        stop_page = len(self.root.pages)
        tenant, user = scope_filter
        if tenant is None and self.root.partitioning.tenant is None:
            tenant = ""
        if scope_filter.is_restrictive and tenant is not None:
            min_scope = Scope(tenant, user or "")
            max_scope = Scope(tenant + "\0") if user is None else min_scope
            start_page = max(bisect.bisect_right(self._first_scopes, min_scope) - 1, 0)
            stop_page = bisect.bisect_right(self._first_scopes, max_scope)
        elif not scope_filter.is_restrictive and limit is not None:
            start_page = bisect.bisect_right(self._page_offsets, offset) - 1
            stop_page = min(bisect.bisect_left(self._page_offsets, offset + limit), stop_page)
            offset -= self._page_offsets[start_page]
        entries = self._read_pages(range(start_page, stop_page))
        matches = (entry for entry in entries if scope_filter.matches(entry.scope))
        return list(islice(matches, offset, None if limit is None else offset + limit))

    def list_index_keys(self) -> set[str]:
        """Return the keys of the blobs that contain the root and the pages."""
        page_keys = (key for page in self.root.pages for key in page.replicas)
        return {*(self.replicas or ()), *page_keys}

    def compute_partition_bytes(self) -> int:
        """Return the total compressed size of all partitions, in bytes."""
        references = (entry.partition for entry in self.list_entries() if entry.partition)
        manifests = (Manifest.model_validate_json(reference.manifest) for reference in references)
        return sum(part.size for manifest in manifests for part in manifest.parts)

    def _read_pages(self, page_indices: range) -> Iterator[ScopeEntry]:
        """Return the entries of the pages at `page_indices`, reading uncached pages in one call."""
        uncached_indices = [index for index in page_indices if index not in self._cached_pages]
        replica_keys = [self.root.pages[index].replicas for index in uncached_indices]
        contents = read_replicas(self.read_blobs, replica_keys)
        for index, page_json in zip(uncached_indices, contents, strict=True):
            self._cached_pages[index] = _get_adapter(list[ScopeEntry]).validate_json(page_json)
        return chain.from_iterable(self._cached_pages[index] for index in page_indices)


def write_catalogue(
    spool: BlobSpool, root: CatalogueRoot, entries: Iterable[ScopeEntry], read_blobs: BlobReader
) -> Catalogue:
    """Write the pages of `entries`, and `root` with those pages, to `spool`.

    Returns:
        The new catalogue, which reads through `read_blobs`. That reader must include `spool`.
    """
    page_refs = []
    for page in _paginate_entries(sorted(entries, key=lambda entry: entry.scope)):
        replicas = spool.write_replicas(_get_adapter(list[ScopeEntry]).dump_json(page))
        page_refs.append(PageRef(page[0].scope, len(page), replicas))
    root_json = _get_adapter(CatalogueRoot).dump_json(replace(root, pages=tuple(page_refs)))
    return Catalogue(spool.write_replicas(root_json), read_blobs)


def list_partition_keys(entries: Iterable[ScopeEntry]) -> set[str]:
    """Return the keys of the blobs that contain the partitions of `entries`."""
    return {key for entry in entries if entry.partition for key in entry.partition.blob_keys}


def _paginate_entries(entries: list[ScopeEntry]) -> Iterator[list[ScopeEntry]]:
    page: list[ScopeEntry] = []
    for entry in entries:
        page.append(entry)
        scope_hash = xxhash.xxh3_64_intdigest("\0".join(entry.scope).encode())
        if scope_hash % _MEAN_PAGE_ENTRIES == 0:
            yield page
            page = []
    if page:
        yield page


@cache
def _get_adapter[T](value_type: type[T]) -> TypeAdapter[T]:
    return TypeAdapter(value_type)
