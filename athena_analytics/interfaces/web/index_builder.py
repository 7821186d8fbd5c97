"""Builds the indexes of a new result in the background, so that no question waits for them."""

import threading

import structlog

from athena_analytics.errors import AnalyticsError
from athena_analytics.runtime.resource_limits import trim_malloc_heap
from athena_analytics.scopes import ScopeFilter
from athena_analytics.stores.result_store import Storage
lazy from athena_analytics.queries.reader import ScopeReader
lazy from athena_analytics.queries.recall import build_recall_indexes

log = structlog.get_logger()

_POLL_INTERVAL_SECONDS = 5
# A smaller scope's first question builds its indexes in a fraction of a second.
_MIN_EDGE_COUNT = 20_000


class IndexBuilder:
    """A thread that watches `storage` for a new result, whichever process stored it."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._indexed_version = ""
        self._stop_event = threading.Event()
        threading.Thread(target=self._watch_result, name="indexes", daemon=True).start()

    def close(self) -> None:
        """Stop watching."""
        self._stop_event.set()

    def _watch_result(self) -> None:
        while not self._stop_event.is_set():
            try:
                self._index_new_result()
            except AnalyticsError:
                pass  # The probes report an unreadable store, and the next poll tries again.
            except Exception:
                log.exception("indexing failed")
            trim_malloc_heap()  # Concurrent look-ups fragment the heap, which would keep growing.
            self._stop_event.wait(_POLL_INTERVAL_SECONDS)

    def _index_new_result(self) -> None:
        """Index the large scopes, or else one scope, which loads the code and the model."""
        results = self._storage.results
        head = results.read_head()
        version = head.version
        if version == self._indexed_version:
            return
        # This catalogue is not the cached one, which would retain the entries of all scopes.
        entries = [
            entry for entry in results.read_catalogue(head).list_entries() if entry.partition
        ]
        large_entries = [entry for entry in entries if entry.figures.edge_count >= _MIN_EDGE_COUNT]
        for entry in large_entries or entries[:1]:
            build_recall_indexes(ScopeReader(self._storage, ScopeFilter(*entry.scope)))
        self._indexed_version = version
        log.info("indexes built")
