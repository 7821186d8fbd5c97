"""Opens a scope as it is now in ArangoDB, so that no answer has what was erased since its run."""

import threading
import time
from collections import OrderedDict
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import NamedTuple

lazy import pyarrow.compute as pc

from athena_analytics.errors import AnalyticsError, ErrorCode, NotInResultError
from athena_analytics.scopes import Partitioning, Scope, ScopeFilter
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.stores.result_store import OpenedScope, ResultStore
from athena_analytics.stores.run_record import RunRecord
lazy from athena_analytics.snapshot.packing import pack_tables
lazy from athena_analytics.snapshot.snapshot import Snapshot
lazy from athena_analytics.sources.arangodb.live_scope import LiveScopeReader
lazy from athena_analytics.stores.overlay import OverlaySnapshot, has_same_graph, to_snapshot_tables

# How long a scope that was read is used again, from the start of the read.
MAX_AGE_SECONDS: float = 3
# A scope with more vertices and edges than this is only counted.
MAX_LIVE_DOCUMENTS = 20_000

_MAX_CACHED_SCOPES = 64


class _CacheEntry(NamedTuple):
    """The scope `stored` as its `current` form was at the monotonic time `checked_at`."""

    stored: OpenedScope
    current: OpenedScope
    checked_at: float


class LiveScopes:
    """Opens the scopes of `results`, whose graph may be in the database of `settings`."""

    def __init__(self, results: ResultStore, settings: ArangoSettings) -> None:
        self._results = results
        self._settings = settings
        self._entries: OrderedDict[Scope, _CacheEntry] = OrderedDict()  # An LRU cache.
        self._lock = threading.Lock()

    def open_scope(self, scope_filter: ScopeFilter) -> OpenedScope:
        """Open a scope as `ResultStore.open_scope` does, with its current documents.

        A graph without owners on all documents, or from another source, is opened as stored.

        Raises:
            NotInResultError: The scope has been erased.
            AnalyticsError: The database cannot be read, or a large scope has lost documents.
        """
        record, partitioning = self._results.read_with_retry(
            lambda head, catalogue: (head.record, catalogue.root.partitioning)
        )
        has_owners = partitioning.is_scoped and all(
            attribute.on_vertices and attribute.on_edges for attribute in partitioning.attributes
        )
        if record is None or record.graph or not has_owners:
            return self._results.open_scope(scope_filter)
        try:
            stored = self._results.open_scope(scope_filter)
        except NotInResultError:
            if new_scope := self._open_new_scope(scope_filter, partitioning, record):
                return new_scope
            raise
        if not stored.snapshot.entities.num_rows:
            return stored
        current = self._get_current_scope(stored, partitioning)
        if not current.snapshot.entities.num_rows:
            raise NotInResultError(f"The stored result has no scope with {scope_filter}.")
        return current

    @cached_property
    def _reader(self) -> LiveScopeReader:
        return LiveScopeReader(self._settings)

    def _open_new_scope(
        self, scope_filter: ScopeFilter, partitioning: Partitioning, record: RunRecord
    ) -> OpenedScope | None:
        """Return the scope of `scope_filter` that no run has stored, if it has documents."""
        owners = zip(scope_filter, partitioning, strict=True)
        if any(bool(owner) != bool(attribute) for owner, attribute in owners):
            return None
        scope = Scope(scope_filter.tenant or "", scope_filter.user or "")
        # It has the settings of the latest run, and none of the figures of other scopes.
        own_record = RunRecord(
            id=record.id, state="done", selection=record.selection, topic_counts=[]
        )
        stored = OpenedScope(own_record, _get_empty_snapshot(), scope, is_scoped=True)
        current = self._get_current_scope(stored, partitioning)
        # After `forget`, a scope comes back only with a conversation that is newer.
        min_time = record.started_at.timestamp() if record.operation == "forget" else None
        last_time = pc.max(current.snapshot.edges["time"]).as_py() or 0
        is_forgotten = min_time is not None and last_time < min_time
        return None if is_forgotten or not current.snapshot.entities.num_rows else current

    def _get_current_scope(self, stored: OpenedScope, partitioning: Partitioning) -> OpenedScope:
        """Return the current form of `stored`, from the cache if that is fresh."""
        now = time.monotonic()
        with self._lock:
            entry = self._entries.get(stored.scope)
        if entry and entry.stored.snapshot is not stored.snapshot:
            entry = None
        if entry is None or now - entry.checked_at >= MAX_AGE_SECONDS:
            previous = entry.current if entry else stored
            entry = _CacheEntry(stored, self._read_scope(stored, previous, partitioning), now)
        with self._lock:
            self._entries[stored.scope] = entry
            self._entries.move_to_end(stored.scope)
            if len(self._entries) > _MAX_CACHED_SCOPES:
                self._entries.popitem(last=False)
        return entry.current

    def _read_scope(
        self, stored: OpenedScope, previous: OpenedScope, partitioning: Partitioning
    ) -> OpenedScope:
        """Read the scope of `stored`. If it equals `previous`, that keeps its indexes."""
        record = stored.record
        assert record
        assert record.selection
        if (record.vertex_count or 0) + (record.edge_count or 0) > MAX_LIVE_DOCUMENTS:
            return self._check_large_scope(stored, partitioning)
        read_at = datetime.now(UTC)
        documents = self._reader.read_documents(
            stored.scope, partitioning, record.selection, 2 * MAX_LIVE_DOCUMENTS
        )
        tables = to_snapshot_tables(*documents)
        if has_same_graph(previous.snapshot, *tables):
            return previous._replace(read_at=read_at)
        return stored._replace(
            record=record.redact_graph_data().model_copy(update={"duplicate_count": None}),
            snapshot=OverlaySnapshot(stored.snapshot, *tables),
            read_at=read_at,
        )

    def _check_large_scope(self, stored: OpenedScope, partitioning: Partitioning) -> OpenedScope:
        """Return `stored` if the database still has as many of its documents, or else raise."""
        record = stored.record
        assert record
        assert record.selection
        vertex_count, edge_count = self._reader.count_older_documents(
            stored.scope, partitioning, record.selection, record.finished_at or datetime.now(UTC)
        )
        if not vertex_count:
            return stored._replace(snapshot=_get_empty_snapshot())
        if vertex_count < (record.vertex_count or 0) or edge_count < (record.edge_count or 0):
            raise AnalyticsError(
                f"Documents of this scope were erased since its run, and it has over "
                f"{MAX_LIVE_DOCUMENTS:,}, which are too many to read for a look-up; refresh it.",
                code=ErrorCode.CONFLICT,
            )
        return stored


@cache
def _get_empty_snapshot() -> Snapshot:
    return Snapshot(pack_tables())
