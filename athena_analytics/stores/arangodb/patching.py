"""Updates the application's documents without making any of the application's writes fail.

An ordinary write would conflict with the application's write to the same document. So each batch
is one AQL query that takes an exclusive lock, and the application's write waits instead. The query
does not stream, so it releases the lock even if this process has died.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from time import monotonic, sleep
from typing import Any

from athena_analytics.errors import ErrorCode
from athena_analytics.sources.arangodb import cursor, errors
from athena_analytics.sources.arangodb.client import Client, build_api_path
from athena_analytics.sources.arangodb.errors import ArangoError
from athena_analytics.stores.arangodb import queries, schema
from athena_analytics.stores.arangodb.documents import WriteGuard

type Patch = dict[str, Any]  # A `_key` and absolute values, so applying it is idempotent.

# While a query waits for the lock, new writers queue behind it. The server counts that wait
# towards the query's runtime, whose limit therefore bounds the application's total wait.
_LOCK_TIMEOUT_SECONDS = 2
_MAX_RUNTIME_SECONDS = 3
_TARGET_BATCH_SECONDS = 0.04
_MIN_BATCH_SECONDS = 1e-6  # Prevents a division by zero.
_MAX_GROWTH_FACTOR = 4


class BatchSizer:
    """Adapts `batch_size`, up to `max_size`, so that its documents take `_TARGET_BATCH_SECONDS`.

    A query's execution time is modelled as `overhead + size * cost`. The overhead is large on a
    cluster, and a smaller batch does not reduce it. It is estimated by the fastest query since the
    last batch of one document, so a rise in the overhead shrinks the batches only briefly.
    """

    def __init__(self, max_size: int) -> None:
        self.batch_size = 1
        self._max_size = max_size
        self._overhead_seconds = 0.0

    def record_batch(self, size: int, seconds: float) -> None:
        """Update `batch_size` after a query that wrote `size` documents in `seconds`.

        It shrinks after a slow batch, and grows after a fast one that was full.
        """
        self._overhead_seconds = seconds if size == 1 else min(self._overhead_seconds, seconds)
        document_seconds = max(seconds - self._overhead_seconds, _MIN_BATCH_SECONDS)
        if document_seconds > _TARGET_BATCH_SECONDS or size == self.batch_size:
            factor = min(_MAX_GROWTH_FACTOR, _TARGET_BATCH_SECONDS / document_seconds)
            self.batch_size = min(max(int(size * factor), 1), self._max_size)


class Patcher:
    """Writes patches to `collection`, and leaves it unlocked for at least half of the time.

    `guard` is called before each write request, including retries, and raises to abort the writing.
    """

    def __init__(self, client: Client, collection: str, guard: WriteGuard) -> None:
        self.collection = collection
        self.paused_until = 0.0  # The monotonic time before which no query is sent.
        self._client = client
        self._guard = guard
        self._sizer = BatchSizer(client.settings.write_batch)

    def apply_patches(self, patches: Sequence[Patch]) -> Iterator[list[str]]:
        """Apply one batch of `patches` per iteration, and yield the keys that it updated.

        Patches for deleted vertices are skipped.
        """
        for shard, pending_patches in self._group_by_shard(patches):
            while pending_patches:
                apply_batch = partial(self._apply_batch, shard, pending_patches)
                applied_count, updated_keys = self._client.call_with_retries(apply_batch)
                pending_patches = pending_patches[applied_count:]
                self._client.traffic.add_counts(written=len(updated_keys))
                yield updated_keys

    @cached_property
    def _shard_count(self) -> int:
        return schema.count_shards(self._client, self.collection)

    def _group_by_shard(self, patches: Sequence[Patch]) -> list[tuple[str | None, Sequence[Patch]]]:
        """Return `patches` grouped by shard, so that each query locks only one shard.

        A cluster takes the locks of all servers concurrently. An exclusive query on several
        servers and an UPSERT can each get one lock, and then deadlock for 2 seconds.
        """
        if not patches or self._shard_count == 1:
            return [(None, patches)]
        patch_by_key = {patch["_key"]: patch for patch in patches}
        query = queries.make_shard_query(self.collection, list(patch_by_key))
        return [
            (shard, [patch_by_key[key] for key in keys])
            for shard, keys in cursor.fetch_rows(self._client, query)
        ]

    def _apply_batch(self, shard: str | None, patches: Sequence[Patch]) -> tuple[int, list[str]]:
        """Apply a non-empty prefix of `patches`, and return its length and the updated keys."""
        batch = patches[: self._sizer.batch_size]
        try:
            response = self._send_query(shard, batch)
        except ArangoError as error:
            if error.error_number == errors.QUERY_KILLED:
                self._sizer.record_batch(len(batch), _MAX_RUNTIME_SECONDS)
                timeout_error = ArangoError(
                    error.cause, errors.RETRY_HINT, code=ErrorCode.TIMEOUT, is_transient=True
                )
                raise timeout_error.with_redacted_message(error.format_redacted_message()) from None
            if error.is_transient or len(batch) == 1:
                raise
            # One rejected vertex fails the whole query. Bisection finds it for the error message.
            return self._apply_batch(shard, batch[: len(batch) // 2])
        self._sizer.record_batch(len(batch), response["extra"]["stats"]["executionTime"])
        return len(batch), response["result"]

    def _send_query(self, shard: str | None, batch: Sequence[Patch]) -> Any:
        """Write `batch` after the current pause, and start a pause as long as the query took."""
        query = queries.make_patch_query(self.collection, batch)
        options: dict[str, Any] = {
            "lockTimeout": _LOCK_TIMEOUT_SECONDS,
            "maxRuntime": _MAX_RUNTIME_SECONDS,
            "fillBlockCache": query.fill_block_cache,
        }
        if shard:
            options["shardIds"] = [shard]
        body = query.to_request_body(batchSize=len(batch), options=options)
        sleep(max(0, self.paused_until - monotonic()))
        self._guard()
        start_time = monotonic()
        try:
            return self._client.send_without_retries(
                query.operation,
                "post",
                build_api_path("cursor"),
                body,
                written_collection=self.collection,
            )
        finally:
            end_time = monotonic()
            self.paused_until = end_time + min(end_time - start_time, _MAX_RUNTIME_SECONDS)


def interleave_writes[T](tasks: Mapping[Patcher, Iterator[T]]) -> Iterator[T]:
    """Yield the items of all `tasks`, always advancing the first whose patcher is not paused.

    The longest task should come first, so that the others can run during its pauses.
    """
    active_tasks = dict(tasks)
    while active_tasks:
        now = monotonic()
        patcher = min(active_tasks, key=lambda candidate: max(candidate.paused_until, now))
        try:
            yield next(active_tasks[patcher])
        except StopIteration:
            del active_tasks[patcher]
