"""A concurrent writer like Athena: one UPSERT for each mention of an entity, without retries."""

import random
import threading
from collections import Counter, deque

from tests.support.fake_arangodb.database import User
from tests.support.fake_arangodb.errors import ServerError
from tests.support.fake_arangodb.query import Query

UPSERT_QUERY = """
UPSERT {_key: @key} INSERT {_key: @key, mentions: 1} UPDATE {mentions: OLD.mentions + 1}
IN @@collection"""


class ConcurrentWriter:
    """Upserts a random one of `vertex_ids` each time that another client writes a document.

    That client is blocked until the upsert has finished or is waiting for a lock, so the number of
    failed upserts does not depend on the machine's speed. Use it as a context manager.
    """

    def __init__(self, server, vertex_ids, seed=0):
        self.vertex_ids = list(vertex_ids)
        self.acknowledged_counts = Counter()
        self.failed_count = 0
        self._server = server
        self._rng = random.Random(seed)
        self._condition = server.database.lock_condition
        self._queue = deque()  # Vertex ids, or None to stop the thread.
        self._thread = threading.Thread(target=self._process_queue, daemon=True)

    def __enter__(self):
        self._server.on_document_written = self.upsert_random_vertex
        self._thread.start()
        return self

    def __exit__(self, *exception_info):
        self._server.on_document_written = lambda: None
        with self._condition:
            self._queue.append(None)
            self._condition.notify_all()
        self._thread.join()

    def upsert_random_vertex(self):
        """Queue an upsert, and wait until the queue is empty or is blocked by a lock."""
        if threading.current_thread() is self._thread:
            return
        with self._condition:
            self._queue.append(self._rng.choice(self.vertex_ids))
            self._condition.notify_all()
            self._condition.wait_for(self._is_idle_or_blocked)

    def wait_until_idle(self):
        """Wait until every queued upsert has finished."""
        with self._condition:
            self._condition.wait_for(lambda: not self._queue)

    def find_lost_updates(self):
        """Return the ids of the vertices that lack an upsert which the server acknowledged."""
        self.wait_until_idle()
        return [
            vertex_id
            for vertex_id in self.vertex_ids
            if self._read_mention_count(vertex_id) != self.acknowledged_counts[vertex_id]
        ]

    def _read_mention_count(self, vertex_id):
        return self._get_collection(vertex_id).get(vertex_id).get("mentions", 0)

    def _get_collection(self, vertex_id):
        return self._server.database[vertex_id.split("/")[0]]

    def _is_idle_or_blocked(self):
        if not self._queue or self._queue[0] is None:
            return True
        lock = self._get_collection(self._queue[0]).lock
        return any(not lock.can_acquire(waiter) for waiter in lock.waiters)

    def _process_queue(self):
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._queue)
                vertex_id = self._queue[0]
                if vertex_id is None:
                    self._queue.clear()
                    return
            collection, key = vertex_id.split("/")
            body = {"query": UPSERT_QUERY, "bindVars": {"@collection": collection, "key": key}}
            try:
                list(Query(self._server, User(), body).iterate_results())
                self.acknowledged_counts[vertex_id] += 1
            except ServerError:
                self.failed_count += 1
            with self._condition:
                self._queue.popleft()
                self._condition.notify_all()
