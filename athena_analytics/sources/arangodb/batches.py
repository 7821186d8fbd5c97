"""Reads query results as Arrow batches, without creating a Python object for each row."""

import json
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from athena_analytics.runtime import duckdb_connection
from athena_analytics.sources.arangodb import cursor
from athena_analytics.sources.arangodb.aql import AqlQuery
from athena_analytics.sources.arangodb.client import Client

MAX_CONCURRENT_QUERIES = 4  # The maximum number of queries that are read concurrently.

# The DuckDB types of a cursor response's other fields, in the order of `CursorPage`'s fields.
_ENVELOPE_TYPES = {
    "hasMore": "BOOLEAN",
    "id": "VARCHAR",
    "nextBatchId": "VARCHAR",
    "extra": {"stats": {"scannedFull": "BIGINT", "scannedIndex": "BIGINT"}},
}

type _BatchStream = Generator[pa.RecordBatch]


class _KeyedBatch(NamedTuple):
    """A batch, and the hash of the first field of each of its rows."""

    rows: pa.RecordBatch
    key_hashes: NDArray[np.uint64]


def read_batches(
    client: Client, queries: Sequence[AqlQuery], schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    """Yield the non-empty batches of all `queries`, whose rows are objects that match `schema`.

    The first field of `schema` must identify a row within its query. Up to `MAX_CONCURRENT_QUERIES`
    queries run concurrently, each at most one batch ahead of the caller.
    """
    with duckdb_connection.open_shared_duckdb(threads=1) as connection:
        column_types = list(map(str, connection.from_arrow(schema.empty_table()).types))
    row_type = dict(zip(schema.names, column_types, strict=True))
    response_type = json.dumps({"result": [row_type], **_ENVELOPE_TYPES})
    decode = partial(_decode_page, response_type, schema)
    streams = [_stream_distinct_rows(client, query, decode) for query in queries]
    with closing(_interleave_streams(streams)) as batches:
        yield from filter(len, batches)


def read_table(client: Client, query: AqlQuery, schema: pa.Schema) -> pa.Table:
    """Return all rows of `query` as a table with `schema`, as `read_batches` reads them."""
    return pa.Table.from_batches(read_batches(client, [query], schema), schema)


def _stream_distinct_rows(
    client: Client, query: AqlQuery, decode: cursor.PageDecoder[_KeyedBatch]
) -> _BatchStream:
    """Yield each row of `query` once, even if it restarts on changed data or in another order."""
    yielded_hashes = [np.empty(0, np.uint64)]
    with closing(cursor.stream_batches(client, query, decode)) as batches:
        for index, (rows, key_hashes) in batches:
            client.traffic.add_counts(received=len(rows))
            if index == 0:  # The query has started or restarted.
                skipped_hashes = np.sort(np.concatenate(yielded_hashes))
            if len(skipped_hashes):
                positions = np.searchsorted(skipped_hashes, key_hashes)
                is_new = skipped_hashes.take(positions, mode="clip") != key_hashes
                rows = rows.filter(is_new)
                key_hashes = key_hashes[is_new]
            yielded_hashes.append(key_hashes)
            yield rows


def _decode_page(
    response_type: str, schema: pa.Schema, content: bytes
) -> cursor.CursorPage[_KeyedBatch]:
    """Parse the cursor response `content`, whose DuckDB JSON structure is `response_type`.

    DuckDB parses it because Arrow's parser rejects a JSON value of many megabytes.

    Raises:
        ValueError: `content` is not a cursor response.
    """
    parse_expression = (
        f"from_json(content, {duckdb_connection.quote_sql_string(response_type)}) AS page"
    )
    hash_expression = f"[hash(item.{schema.names[0]}) FOR item IN page.result]"
    try:
        with duckdb_connection.open_shared_duckdb(threads=1) as connection:
            contents = pa.table({"content": pa.array([content], pa.large_string())})
            pages = connection.from_arrow(contents).select(parse_expression)
            [page], [hashes] = pages.select(f"page, {hash_expression}").to_arrow_table().columns
    except duckdb.InvalidInputException as error:
        raise ValueError("The response is not JSON.") from error
    if not (page.is_valid and page["result"].is_valid and page["hasMore"].is_valid):
        raise ValueError("The response lacks `result` or `hasMore`.")
    rows = pa.RecordBatch.from_struct_array(page["result"].values).cast(schema)
    batch = _KeyedBatch(rows, np.array(hashes.values))
    return cursor.CursorPage(batch, *(page[name].as_py() for name in _ENVELOPE_TYPES))


def _interleave_streams(streams: Sequence[_BatchStream]) -> _BatchStream:
    """Yield the batches of all `streams`, advancing up to `MAX_CONCURRENT_QUERIES` in threads.

    No thread blocks on the caller, which may abandon this generator.
    """
    unstarted_streams = list(reversed(streams))
    stream_by_future: dict[Future[pa.RecordBatch | None], _BatchStream] = {}
    with ExitStack() as exit_stack:
        for stream in streams:
            exit_stack.enter_context(closing(stream))
        pool = exit_stack.enter_context(ThreadPoolExecutor(MAX_CONCURRENT_QUERIES, "arango-reader"))
        while unstarted_streams or stream_by_future:
            while unstarted_streams and len(stream_by_future) < MAX_CONCURRENT_QUERIES:
                stream = unstarted_streams.pop()
                stream_by_future[pool.submit(next, stream, None)] = stream
            future = next(as_completed(stream_by_future))
            stream = stream_by_future.pop(future)
            batch = future.result()
            if batch is not None:
                stream_by_future[pool.submit(next, stream, None)] = stream
                yield batch
