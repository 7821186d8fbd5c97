"""Reads query results through ArangoDB's cursor API, without losing or repeating a batch."""

import math
import time
import zlib
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_core import from_json, to_json

from athena_analytics.sources.arangodb import errors
from athena_analytics.sources.arangodb.aql import AqlQuery
from athena_analytics.sources.arangodb.client import Client, build_api_path
from athena_analytics.sources.arangodb.errors import ArangoError

_CURSOR_TTL_SECONDS = 600  # A single server's default is 30.
_MAX_RESTARTS = 3
_NON_STREAMING_BATCH_ROWS = 1_000_000


@dataclass(frozen=True)
class CursorPage[T]:
    """One response of a cursor."""

    rows: T
    has_more: bool
    cursor_id: str | None
    next_batch_id: str | None
    extra: dict[str, Any] | None  # The query's statistics, which come with its last batch.


type PageDecoder[T] = Callable[[bytes], CursorPage[T]]


class _CursorLostError(Exception):
    """The remaining rows can be read only by restarting the query."""


def fetch_rows(client: Client, query: AqlQuery) -> list[Any]:
    """Return all rows of `query`, which must finish within `client.query_seconds`.

    The query does not stream, so its result should be small.
    """
    options = {"maxRuntime": client.query_seconds}
    batches = _execute_query(client, query, _decode_page, options, _NON_STREAMING_BATCH_ROWS)
    rows: list[Any] = []
    for index, batch in batches:
        if index == 0:  # The query has started or restarted.
            rows.clear()
        rows += batch
        client.traffic.add_counts(received=len(batch))
    return rows


def stream_batches[T](
    client: Client, query: AqlQuery, decode: PageDecoder[T]
) -> Generator[tuple[int, T]]:
    """Yield the index and the rows, as parsed by `decode`, of each batch of a read-only `query`.

    From ArangoDB 3.11 a lost response is requested again, if `query.allow_retry` is set.
    Otherwise, and when the cursor is lost, the query restarts and the index returns to 0. Closing
    the generator deletes the server's cursor.
    """
    options = {"stream": True, "allowRetry": query.allow_retry}
    return _execute_query(client, query, decode, options, client.settings.read_batch)


def stream_row_lists(client: Client, query: AqlQuery) -> Generator[list[Any]]:
    """Yield each batch of an arbitrary read-only `query` exactly once, as Python values.

    Raises:
        ArangoError: The query restarted and did not repeat the batches already yielded. Its rows
            have no known key by which to skip duplicates.
    """
    checksums: list[int] = []
    with closing(stream_batches(client, query, _decode_page)) as batches:
        for index, batch in batches:
            checksum = zlib.crc32(to_json(batch))
            if index == len(checksums):
                checksums.append(checksum)
                yield batch
            elif checksum != checksums[index]:
                raise _make_resume_error(query)
        if index + 1 < len(checksums):
            raise _make_resume_error(query)


def explain_query(client: Client, query: AqlQuery) -> dict[str, Any]:
    """Return the execution plan of `query`, or raise `ArangoError` if the server rejects it."""
    response = client.send_with_retries(
        query.operation, "post", build_api_path("explain"), query.to_request_body()
    )
    return dict(response["plan"])


def _decode_page(content: bytes) -> CursorPage[list[Any]]:
    body = from_json(content)
    return CursorPage(
        body["result"], body["hasMore"], body.get("id"), body.get("nextBatchId"), body.get("extra")
    )


def _execute_query[T](
    client: Client,
    query: AqlQuery,
    decode: PageDecoder[T],
    options: dict[str, Any],
    batch_size: int,
) -> Generator[tuple[int, T]]:
    """Yield the index and rows of each batch of `query`, restarting it if its cursor is lost."""
    body = query.to_request_body(
        batchSize=batch_size,
        ttl=_CURSOR_TTL_SECONDS,
        memoryLimit=int(client.settings.query_memory),
        options={
            **options,
            **query.options,
            # A dangling edge causes a warning, and a server may be configured to fail on those.
            "failOnWarning": False,
            "fillBlockCache": query.fill_block_cache,
        },
    )
    max_runtime_seconds = options.get("maxRuntime", math.inf)
    for restart_count in range(1 + _MAX_RESTARTS):
        start_time = time.monotonic()
        try:
            with closing(_fetch_pages(client, query.operation, body, decode)) as pages:
                for index, page in enumerate(pages):
                    _count_reads(client, page)
                    yield index, page.rows
                return
        except _CursorLostError:
            continue
        except ArangoError as error:
            if error.error_number != errors.QUERY_KILLED:
                raise
            # A cluster also kills the queries of a failed server, and only those are restarted.
            if time.monotonic() - start_time >= max_runtime_seconds:
                raise client.make_query_timeout_error(query.operation) from None
            if restart_count == _MAX_RESTARTS:
                raise
    raise _make_resume_error(query)


def _count_reads[T](client: Client, page: CursorPage[T]) -> None:
    """Add the query's scanned documents to `client.traffic`, if `page` is its last page."""
    if page.has_more:
        return
    stats = (page.extra or {}).get("stats") or {}
    scanned_count = (stats.get("scannedFull") or 0) + (stats.get("scannedIndex") or 0)
    client.traffic.add_counts(read=scanned_count)


def _fetch_pages[T](
    client: Client, operation: str, body: dict[str, Any], decode: PageDecoder[T]
) -> Generator[CursorPage[T]]:
    """Yield the pages of one execution of the query in `body`, all from the cursor's coordinator.

    Another coordinator would forward each request to that one, and block for minutes if it has
    died. A load balancer can still route a request elsewhere, so retries have a short timeout.
    """

    def request_page(host_index: int, *segments: str, **options: Any) -> CursorPage[T]:
        path = build_api_path("cursor", *segments)
        try:
            return decode(
                client.send_raw_request(operation, "post", path, host_index=host_index, **options)
            )
        except ValueError, KeyError, TypeError:
            raise client.make_invalid_response_error() from None

    def create_cursor() -> tuple[int, CursorPage[T]]:
        host_index = client.host_index
        return host_index, request_page(host_index, body=body)

    def fetch_next_page(cursor_id: str, batch_id: str | None) -> CursorPage[T]:
        if not (batch_id and body["options"].get("allowRetry")):
            return request_page(cursor_host_index, cursor_id)  # A retry would skip a batch.
        try:
            return request_page(cursor_host_index, cursor_id, batch_id)
        except ArangoError as error:
            if not error.is_transient:
                raise
        retry = partial(request_page, cursor_host_index, cursor_id, batch_id, fail_fast=True)
        return client.call_with_retries(retry, fail_fast=True)

    cursor_host_index, page = client.call_with_retries(create_cursor)
    cursor_id = page.cursor_id
    try:
        yield page
        while cursor_id and page.has_more:
            try:
                page = fetch_next_page(cursor_id, page.next_batch_id)
            except ArangoError as error:
                if error.is_transient or error.error_number == errors.CURSOR_NOT_FOUND:
                    raise _CursorLostError from None
                raise
            yield page
    finally:
        if cursor_id:
            client.release_resource(build_api_path("cursor", cursor_id), cursor_host_index)


def _make_resume_error(query: AqlQuery) -> ArangoError:
    return ArangoError(
        f"The cursor of the query to {query.operation} was lost, and could not be resumed; "
        "run again."
    )
