"""The cursor and explain endpoints. Each returns a status and a body."""

import itertools

from tests.support.fake_arangodb.database import generate_id
from tests.support.fake_arangodb.errors import ServerError
from tests.support.fake_arangodb.query import Query


class Cursor:
    """The remaining rows of `query`, and the latest batch. `body` is that of the request."""

    def __init__(self, server, query: Query, body):
        self.server = server
        self.id = generate_id()
        self._query = query
        self._batch_size = body.get("batchSize", 1000)
        if self._batch_size <= 0:
            raise ServerError(400, 17, "expecting non-zero value for <batchSize>")
        self.ttl_seconds = body.get("ttl") or (600 if server.is_cluster else 30)
        self._has_batch_ids = server.minor_version >= (3, 11)
        self.allows_retry = self._has_batch_ids and query.options.get("allowRetry", False)
        self._is_streaming = query.options.get("stream", False)
        self._rows = query.iterate_results()
        self._count_field = {}
        if not self._is_streaming:
            rows = list(self._rows)
            self._rows = iter(rows)
            if body.get("count"):
                self._count_field = {"count": len(rows)}
        self._lookahead_rows = []
        self.batch_id = 0
        self.latest_response = None
        self.last_used_at = None

    def read_next_batch(self):
        """Return the response with the next batch, and keep the cursor if a server would."""
        self.server.cursors.pop(self.id, None)  # If the query fails, its cursor stays deleted.
        missing_count = self._batch_size + 1 - len(self._lookahead_rows)
        rows = [*self._lookahead_rows, *itertools.islice(self._rows, missing_count)]
        self._lookahead_rows = rows[self._batch_size :]
        self.batch_id += 1
        has_more = bool(self._lookahead_rows)
        response = {
            "result": rows[: self._batch_size],
            "hasMore": has_more,
            **self._count_field,
            "cached": False,
        }
        if has_more or self.allows_retry:
            self.server.cursors[self.id] = self
        # Neither a stream's last batch nor a single batch has an id, even if the cursor is kept.
        if has_more or (self.allows_retry and self.batch_id > 1 and not self._is_streaming):
            response["id"] = self.id
        if has_more and self._has_batch_ids:
            response["nextBatchId"] = str(self.batch_id + 1)
        if not (has_more and self._is_streaming):
            response["extra"] = {"warnings": self._query.warnings, "stats": self._query.stats}
        self.latest_response = response
        self.last_used_at = self.server.get_time()
        return response


def create_cursor(server, request):
    """Start the query in `request`, and return its first batch."""
    query = Query(server, request.user, request.body, request.get_injected_error_number)
    return 201, Cursor(server, query, request.body).read_next_batch()


def fetch_batch(server, request, cursor_id, batch_id=None):
    """Return the next batch of `cursor_id`, or the latest again if `batch_id` identifies that."""
    if batch_id is not None and server.minor_version < (3, 11):
        raise ServerError(400, 400, "expecting POST /_api/cursor/<cursor-id>")
    cursor = _find_cursor(server, cursor_id)
    requested_id = cursor.batch_id + 1 if batch_id is None else int(batch_id)
    if requested_id == cursor.batch_id and cursor.allows_retry:
        return 200, cursor.latest_response
    if requested_id != cursor.batch_id + 1 or not cursor.latest_response["hasMore"]:
        raise ServerError(404, 1600, "batch id not found")
    return 200, cursor.read_next_batch()


def delete_cursor(server, request, cursor_id):
    """Delete `cursor_id` from the coordinator that owns it."""
    del _find_cursor(server, cursor_id).server.cursors[cursor_id]
    return 202, {"id": cursor_id}


def explain_query(server, request):
    """Validate the query in `request`, and return a plan that lists only its collections."""
    query = Query(server, request.user, request.body)
    query.check_access()
    collections = [{"name": name, "type": mode} for name, mode in query.access_modes.items()]
    plan = {"collections": collections, "isModificationQuery": query.is_modification}
    return 200, {"plan": plan, "cacheable": not query.is_modification, "warnings": [], "stats": {}}


def _find_cursor(server, cursor_id):
    """Return the unexpired cursor `cursor_id` of `server` or of one of its peers."""
    cursor = server.cursors.get(cursor_id)
    for peer in server.peers:
        if cursor is None and cursor_id in peer.cursors:
            if peer.stopped.is_set():  # A request that is forwarded to a dead peer blocks.
                server.stopped.wait()
            else:
                cursor = peer.cursors[cursor_id]
    if cursor is None or server.get_time() > cursor.last_used_at + cursor.ttl_seconds:
        raise ServerError(404, 1600, "cursor not found")
    return cursor
