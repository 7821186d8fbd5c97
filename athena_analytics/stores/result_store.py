"""`ResultStore`, which keeps one partition for each scope and the record of the last run.

A subclass provides blobs, and a head that it replaces atomically. All reading on top of those is
implemented here. The web process imports this module, so NumPy and Arrow are imported lazily.
"""

import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Collection, Set
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, Protocol

lazy import pyarrow as pa

from athena_analytics.errors import (
    CorruptDataError,
    ErrorCode,
    InputError,
    NotInResultError,
    ResultTooOldError,
    RunStoppedError,
    UsageError,
)
from athena_analytics.hints import Hint
from athena_analytics.scopes import ALL_SCOPES, Scope, ScopeFilter
from athena_analytics.snapshot.blobs import REPAIRABLE_MESSAGE, BlobReader, Replicas
from athena_analytics.snapshot.catalogue import Catalogue, PartitionRef, ScopeEntry
from athena_analytics.snapshot.disk_cache import DiskCache
from athena_analytics.snapshot.manifest import compute_checksum
from athena_analytics.sources.source import Source
from athena_analytics.stores.run_log import RunLog
from athena_analytics.stores.run_record import RunRecord
from athena_analytics.stores.scope_records import make_scope_record
lazy from athena_analytics.snapshot.packing import (
    PackedPartition,
    SnapshotTables,
    open_partitions,
    pack_tables,
)
lazy from athena_analytics.snapshot.snapshot import Snapshot
lazy from athena_analytics.stores.conversion import convert_legacy_result

_MAX_CACHED_SNAPSHOTS = 64
_MAX_READ_ATTEMPTS = 3

# `NamedTuple` evaluates its annotations, which would trigger the lazy import. An alias does not.
type _LazySnapshot = Snapshot


@dataclass(frozen=True)
class Head:
    """The entry point of the stored result.

    Attributes:
        record: The record of the run that stored the result, or None before any run.
        next_id: The high-water mark, which is above every topic id that was ever assigned.
        root: The keys of the catalogue's root, or None if there is no catalogue.
        read_blobs: Reads the blobs of this result.
    """

    record: RunRecord | None
    next_id: int
    root: Replicas | None
    read_blobs: BlobReader

    @property
    def is_legacy(self) -> bool:
        """Whether the result is in a format without a catalogue, which the next run replaces."""
        return self.record is not None and self.root is None

    @property
    def version(self) -> str:
        """A string that is different for every stored result."""
        if self.root:
            return self.root[0]
        return self.record.id if self.record else ""


@dataclass(frozen=True)
class ResultUpdate:
    """A new result, to be committed.

    Attributes:
        catalogue: The new catalogue, which can read every blob of the result.
        live_keys: The keys of all blobs of the new result.
        stored_keys: The keys of blobs that the store already has, and need not write.
        next_id: The new high-water mark of topic ids.
        scope_filter: Matches every scope that may have changed.
    """

    catalogue: Catalogue
    live_keys: Set[str]
    stored_keys: Set[str]
    next_id: int
    scope_filter: ScopeFilter = ALL_SCOPES


class OpenedScope(NamedTuple):
    """One scope's result, opened for reading.

    Attributes:
        record: The run record with this scope's own metrics, or None before any run.
        snapshot: The scope's tables.
        scope: The tenant and the user.
        is_scoped: Whether the graph was partitioned by owner.
        read_at: When its documents were read from the live graph, if later than by its run.
    """

    record: RunRecord | None
    snapshot: _LazySnapshot
    scope: Scope = Scope()
    is_scoped: bool = False
    read_at: datetime | None = None


class ReportingRun(Protocol):
    """The interface through which a backend or a `ResultStore` reports to the current run."""

    record: RunRecord

    def report_progress(self, task: str, done: int = 0, total: int | None = None) -> None:
        """Report `done` of `total` units of `task`. Raise `RunStoppedError` if the run must end."""

    def update_record(self, **fields: Any) -> None:
        """Set `fields` on the run record."""

    def add_warning(self, warning: str) -> None:
        """Append `warning` to the run record."""

    def measure_time(self, name: str) -> AbstractContextManager[None]:
        """Return a context manager that adds its block's duration to the timing `name`."""

    def save_record(self) -> None:
        """Save the run record now. Raise `LeaseLostError` if the run no longer holds the lease."""

    def finalize_record(self, stop: RunStoppedError | None = None) -> RunRecord:
        """Return the final run record, to be committed with the result.

        `stop` is a request to stop that the store deferred in order to finish writing.
        """


class ResultStore(ABC):
    """The stored result of one graph. It is thread-safe, and its constructor does no I/O.

    Args:
        disk_cache: Receives the unpacked copies of large partitions. With None, they use memory.
    """

    keeps_edges = True  # If false, the store discards edges, so a run need not encode them.

    def __init__(self, disk_cache: DiskCache | None) -> None:
        self._disk_cache = disk_cache
        self._catalogue_lock = threading.Lock()
        self._unpacking_lock = threading.Lock()
        self._cached_version: str | None = None
        self._cached_catalogue = Catalogue(None, lambda _: {})
        self._snapshots: OrderedDict[PartitionRef, Snapshot] = OrderedDict()  # An LRU cache.

    def check_writable(self) -> None:  # noqa: B027
        """Raise if a result could not be stored, so that a run fails before it does its work."""

    @abstractmethod
    def read_head(self) -> Head:
        """Read the current head."""

    def read_legacy_partition(self, head: Head, *, with_edges: bool) -> PackedPartition:
        """Read the legacy result of `head`. The edges may be omitted unless `with_edges`."""
        raise CorruptDataError("The stored result has no catalogue.")

    @abstractmethod
    def commit_update(self, update: ResultUpdate, run: ReportingRun) -> None:
        """Commit `update` with the final record of `run`, and delete blobs outside its `live_keys`.

        A store that also writes to the graph commits the high-water mark first, and sets the
        record's `written` to the number of vertices that it wrote.
        """

    def find_corrupt_keys(self, head: Head, keys: Collection[str]) -> set[str]:
        """Return those of `keys` whose blobs in `head` are missing or fail their checksums."""
        return {
            key for key in keys if compute_checksum(head.read_blobs([key]).get(key, b"")) != key
        }

    def read_written_attributes(self, source: Source, tables: SnapshotTables) -> pa.Table | None:
        """Read the result attributes of the vertices of `source`, or None if this store sets none.

        The columns are `_id`, `scope`, `community_id`, `is_bridge`, `bridge_score` and
        `subtopics`, as in the entities of `tables`. The rows are in no particular order.
        """
        return None

    def read_record(self) -> RunRecord | None:
        """Return the record of the run that stored the result, or None before any run."""
        return self.read_head().record

    def read_catalogue(self, head: Head, *, with_edges: bool = True) -> Catalogue:
        """Read the catalogue of `head`. A legacy result is converted in memory."""
        if head.record is None or head.root:
            return Catalogue(head.root, head.read_blobs)
        return convert_legacy_result(
            head.record, self.read_legacy_partition(head, with_edges=with_edges)
        )

    def read_with_retry[T](self, read: Callable[[Head, Catalogue], T]) -> T:
        """Return `read(head, catalogue)`, retrying if a run replaces the result during the call."""
        head = self.read_head()
        for _ in range(_MAX_READ_ATTEMPTS - 1):
            try:
                return read(head, self._get_catalogue(head))
            except CorruptDataError:
                failed_version = head.version
                head = self.read_head()
                if head.version == failed_version:
                    raise
        return read(head, self._get_catalogue(head))

    def open_scope(self, scope_filter: ScopeFilter = ALL_SCOPES) -> OpenedScope:
        """Open the one scope that `scope_filter` matches.

        Raises:
            UsageError: It matches several scopes, or names an owner in a result without owners.
            NotInResultError: It names an owner that has no result.
        """

        def open_single_match(head: Head, catalogue: Catalogue) -> OpenedScope:
            entries = catalogue.list_entries(scope_filter, limit=2)
            if len(entries) > 1:
                raise _make_ambiguity_error(catalogue, scope_filter)
            return self._open_entries(head, catalogue, entries, scope_filter)[0]

        return self.read_with_retry(open_single_match)

    def open_scopes(self, scope_filter: ScopeFilter = ALL_SCOPES) -> list[OpenedScope]:
        """Open every scope that `scope_filter` matches. An empty result has one empty scope."""

        def open_matches(head: Head, catalogue: Catalogue) -> list[OpenedScope]:
            entries = catalogue.list_entries(scope_filter)
            return self._open_entries(head, catalogue, entries, scope_filter)

        return self.read_with_retry(open_matches)

    def remove_stale_copies(self, catalogue: Catalogue) -> None:
        """Remove the unpacked copies of partitions that are not in `catalogue`."""
        if self._disk_cache and not self._disk_cache.is_empty():
            references = (entry.partition for entry in catalogue.list_entries() if entry.partition)
            digests = {compute_checksum(reference.manifest.encode()) for reference in references}
            self._disk_cache.retain_copies(digests)

    def release_disk_space(self) -> None:
        """Remove all unpacked copies if their disk is too full for a run."""
        if self._disk_cache and self._disk_cache.release_disk_space():
            self._snapshots = OrderedDict()  # A deleted file keeps its space while it is mapped.

    def _get_catalogue(self, head: Head) -> Catalogue:
        """Return the catalogue of `head`, and invalidate the caches if its version is new."""
        with self._catalogue_lock:
            if self._cached_version != head.version:
                self._snapshots = OrderedDict()
                self._cached_catalogue = self.read_catalogue(head)
                self._cached_version = head.version
                self.remove_stale_copies(self._cached_catalogue)
            return self._cached_catalogue

    def _open_entries(
        self, head: Head, catalogue: Catalogue, entries: list[ScopeEntry], scope_filter: ScopeFilter
    ) -> list[OpenedScope]:
        """Open those of `entries`, the matches of `scope_filter`, that have a partition."""
        is_scoped = catalogue.root.partitioning.is_scoped
        references = [entry.partition for entry in entries if entry.partition]
        if entries and not references:
            raise NotInResultError(
                f"The run failed for {entries[0].scope}: {entries[0].error}",
                code=ErrorCode.SCOPE_FAILED,
            )
        if head.record and not entries and scope_filter.is_restrictive:
            require_owners(catalogue, scope_filter)
            raise NotInResultError(f"The stored result has no scope with {scope_filter}.")
        if not entries:
            return [OpenedScope(head.record, Snapshot(pack_tables()), is_scoped=is_scoped)]
        snapshots = {reference: self._find_cached_snapshot(reference) for reference in references}
        uncached = [reference for reference, snapshot in snapshots.items() if snapshot is None]
        partitions = open_partitions(uncached, catalogue.read_blobs)
        for reference, partition in zip(uncached, partitions, strict=True):
            snapshots[reference] = self._load_snapshot(reference, partition)
        return [
            OpenedScope(
                make_scope_record(entry, catalogue.root) if is_scoped else head.record,
                snapshot,
                entry.scope,
                is_scoped,
            )
            for entry in entries
            if entry.partition and (snapshot := snapshots[entry.partition])
        ]

    def _find_cached_snapshot(self, reference: PartitionRef) -> Snapshot | None:
        with suppress(KeyError):  # It is not cached, or another thread has just evicted it.
            self._snapshots.move_to_end(reference)
            snapshot = self._snapshots[reference]
            if snapshot.is_valid():
                return snapshot
        return None

    def _load_snapshot(self, reference: PartitionRef, partition: PackedPartition) -> Snapshot:
        """Return a snapshot of `partition`, and cache it under `reference`."""
        if len(reference.blob_keys) == 1:
            # A missing blob must fail now: tables are decoded after `read_with_retry` returns.
            if not all(partition.fetch_part(part.key) for part in partition.manifest.parts[:1]):
                raise CorruptDataError(REPAIRABLE_MESSAGE)
            snapshot = Snapshot(partition)
            self._snapshots[reference] = snapshot
        else:
            with self._unpacking_lock:
                cached_snapshot = self._find_cached_snapshot(reference)
                snapshot = cached_snapshot or Snapshot(partition, self._disk_cache)
                self._snapshots[reference] = snapshot
        if len(self._snapshots) > _MAX_CACHED_SNAPSHOTS:
            with suppress(KeyError):
                self._snapshots.popitem(last=False)
        return snapshot


class Storage(NamedTuple):
    """The run log and the result store of one graph.

    `open_live_scope` replaces `results.open_scope` for look-ups, if the graph may be in ArangoDB.
    """

    log: RunLog
    results: ResultStore
    open_live_scope: Callable[[ScopeFilter], OpenedScope] | None = None


def require_owners(catalogue: Catalogue, scope_filter: ScopeFilter) -> None:
    """Raise `UsageError` if `scope_filter` names an owner and `catalogue` is not partitioned."""
    if any(scope_filter) and len(catalogue) and not catalogue.root.partitioning.is_scoped:
        hint = Hint("if the graph names them, run the job with {}", "tenant_attribute")
        raise UsageError(
            "The stored result has no tenants or users", hint, code=ErrorCode.NOT_SCOPED
        )


def require_result(record: RunRecord | None) -> RunRecord:
    """Return the stored result's `record`, or raise `InputError` if it is None."""
    if record is None:
        raise InputError(
            "No result is stored yet; `athena-analytics run` creates one.", code=ErrorCode.NO_RESULT
        )
    return record


def require_edges(record: RunRecord | None, operation: str) -> None:
    """Raise `ResultTooOldError` for `operation` if `record` is of a format without edges."""
    if record and record.topic_counts is None:
        raise ResultTooOldError(
            f"The result was stored without edges by an earlier version, so {operation} needs one "
            "more run."
        )


def _make_ambiguity_error(catalogue: Catalogue, scope_filter: ScopeFilter) -> UsageError:
    """Return the error for a `scope_filter` with several matches. It quotes only the filter."""
    roles = zip(ScopeFilter._fields, catalogue.root.partitioning, scope_filter, strict=True)
    missing_roles = [role for role, attribute, value in roles if attribute and value is None]
    hints = [
        Hint("{}" if index else "choose one with {}", role, conjunction=" and ")
        for index, role in enumerate(missing_roles)
    ]
    qualifier = f" with {scope_filter}" if scope_filter.is_restrictive else ""
    return UsageError(
        f"The stored result has several scopes{qualifier}, which `scopes` lists",
        *hints,
        code=ErrorCode.AMBIGUOUS_SCOPE,
    )
