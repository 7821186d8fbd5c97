"""Write transactions with the semantics of ArangoDB's RocksDB engine, whose source is cited.

- A writer takes its collection's lock, shared unless it is exclusive, and waits up to its
  `lockTimeout` for it. Readers take none (`RocksDBTransactionCollection::doLock`).
- A shared lock is not granted while an exclusive one is held or awaited (`ReadWriteLock`).
- The snapshot is taken after the lock (`SimpleRocksDBTransactionState::beginTransaction`).
- Writing a document that another transaction has written is a conflict, if that one is still open
  or committed after the snapshot. An exclusive transaction does not check
  (`RocksDBTrxBaseMethods::createTransaction`). The server's wait of 1 ms is ignored.
- A cluster requests the locks of all shards concurrently. An exclusive and a shared transaction
  that compete for several shards can each get one, and deadlock until the fast path times out
  (`EngineInfoContainerDBServerServerBased::buildEngines`). `deadlock_count` counts those cases.

Unlike a real server, the fake server lets readers see uncommitted writes, and has one lock for all
shards of a collection.
"""

from tests.support.fake_arangodb.errors import ServerError

DEFAULT_LOCK_TIMEOUT_SECONDS = 900


class CollectionLock:
    """The transactions that hold one collection's lock, and those that wait for it."""

    def __init__(self):
        self.holders = []
        self.waiters = []
        self.deadlock_count = 0

    def add_waiter(self, transaction):
        """Queue `transaction`, and count a deadlock if a cluster could have one."""
        self.deadlock_count += any(
            other.is_exclusive != transaction.is_exclusive
            and len(other.shards & transaction.shards) > 1
            for other in self.holders + self.waiters
        )
        self.waiters.append(transaction)

    def can_acquire(self, transaction):
        """Return whether the waiting `transaction` can acquire the lock now."""
        if transaction.is_exclusive:
            return not self.holders
        return not any(other.is_exclusive for other in self.holders + self.waiters)


class Transaction:
    """Locks `collection` for a `with` block, and then commits, or rolls back after an exception.

    `shards` are those that it writes to, by default all.
    """

    def __init__(
        self,
        server,
        collection,
        is_exclusive=False,
        timeout_seconds=DEFAULT_LOCK_TIMEOUT_SECONDS,
        shards=None,
    ):
        self.shards = set(shards or collection.shards)
        self.is_exclusive = is_exclusive
        self._timeout_seconds = timeout_seconds
        self._server = server
        self._collection = collection
        self._lock = collection.lock
        self._condition = server.database.lock_condition
        self._undo_log = {}  # The original document, or None, of each key that was written.
        self._stale_keys = set()  # The keys that others have committed since the snapshot.

    def __enter__(self):
        with self._condition:
            self._lock.add_waiter(self)
            self._condition.notify_all()
            is_acquired = self._condition.wait_for(
                lambda: self._lock.can_acquire(self), self._timeout_seconds
            )
            self._lock.waiters.remove(self)
            self._condition.notify_all()
            if not is_acquired:
                message = f"timed out waiting for a lock on {self._collection.name}"
                raise ServerError(500, 18, message)
            self._lock.holders.append(self)
        return self

    def __exit__(self, exception_type, *_):
        with self._condition:
            self._lock.holders.remove(self)
            if exception_type:
                for key, document in self._undo_log.items():
                    self._collection.restore_document(key, document)
            else:
                for other in self._lock.holders:
                    other._stale_keys.update(self._undo_log)
            self._condition.notify_all()

    def write_document(self, key, operation):
        """Call `operation`, which writes the document `key`, and return its old and new versions.

        Raises:
            ServerError: The write conflicts with that of another transaction.
        """
        with self._condition:
            others = (holder for holder in self._lock.holders if holder is not self)
            if key in self._stale_keys or any(key in other._undo_log for other in others):
                raise ServerError(409, 1200, "write-write conflict", **self._get_header(key))
            old, new = operation()
            self._undo_log.setdefault((new or old)["_key"], old)
        self._server.on_document_written()
        return old, new

    def _get_header(self, key):
        document = self._collection.documents.get(key, {})
        return {name: document[name] for name in ("_id", "_key", "_rev") if name in document}
