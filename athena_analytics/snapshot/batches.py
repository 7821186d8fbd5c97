"""Serialisation of a snapshot's record batches. Each batch is a separate Arrow IPC stream.

A declared column that is entirely null in a batch is omitted from it, so an attribute that a graph
lacks takes no space.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import pyarrow as pa

from athena_analytics.snapshot.schema import SCHEMAS

# A batch up to this size is compressed as a whole, since its schema and its buffers' headers would
# outweigh its data. A larger one is compressed buffer by buffer, so columns can be read separately.
_MAX_SMALL_BATCH_BYTES = 1 << 18
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# Format 4 of the state file and format 3 of ArangoDB kept all tenants in one snapshot.
_RENAMED_COLUMNS = {"tenant": "scope"}


def encode_part(table_name: str, batch: pa.RecordBatch) -> bytes:
    """Return `batch`, which has rows of the table `table_name`, as compressed bytes."""
    if batch.get_total_buffer_size() <= _MAX_SMALL_BATCH_BYTES:
        return encode_small_part(_select_stored_columns(table_name, batch))
    sink = pa.BufferOutputStream()
    write_batch(sink, table_name, batch, compress=True)
    return bytes(sink.getvalue())


def encode_small_part(batch: pa.RecordBatch) -> bytes:
    """Return `batch`, with its columns unchanged, as one Zstandard frame."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return bytes(pa.compress(sink.getvalue(), "zstd", asbytes=True))


def decode_part(
    data: bytes, table_name: str, columns: Sequence[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield the batches that `encode_part` encoded as `data`, as `read_stream_batches` does."""
    if not data.startswith(_ZSTD_MAGIC):
        return read_stream_batches(pa.BufferReader(data), table_name, columns)
    stream = pa.ipc.open_stream(pa.input_stream(pa.py_buffer(data), "zstd").read_buffer())
    return (_conform_to_schema(batch, get_table_schema(table_name, columns)) for batch in stream)


def write_batch(
    sink: pa.NativeFile, table_name: str, batch: pa.RecordBatch, *, compress: bool
) -> None:
    """Append `batch`, which has rows of the table `table_name`, to `sink` as one IPC stream."""
    batch = _select_stored_columns(table_name, batch)
    options = pa.ipc.IpcWriteOptions(compression="zstd" if compress else None)
    with pa.ipc.new_stream(sink, batch.schema, options=options) as stream:
        stream.write_batch(batch)


def read_stream_batches(
    source: pa.NativeFile, table_name: str, columns: Sequence[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield the batches that `write_batch` wrote to `source`.

    Each has `columns`, or by default every declared column of the table `table_name`.
    """
    while (stream_offset := source.tell()) < source.size():
        stored_names = pa.ipc.open_stream(source).schema.names
        source.seek(stream_offset)
        field_indices = [
            index
            for index, name in enumerate(stored_names)
            if columns is None or _RENAMED_COLUMNS.get(name, name) in columns
        ]
        if stored_names and not field_indices:
            # Arrow reads all columns for an empty list, though one is enough to count the rows.
            field_indices = [0]
        options = pa.ipc.IpcReadOptions(included_fields=field_indices)
        for batch in pa.ipc.open_stream(source, options=options):
            yield _conform_to_schema(batch, get_table_schema(table_name, columns))


def get_table_schema(table_name: str, columns: Sequence[str] | None = None) -> pa.Schema | None:
    """Return the schema of `table_name`, restricted to `columns`, or None for a stage's table."""
    if columns:
        return pa.schema(map(SCHEMAS[table_name].field, columns))
    return SCHEMAS.get(table_name)


def _select_stored_columns(table_name: str, batch: pa.RecordBatch) -> pa.RecordBatch:
    """Return the declared columns of `batch` that have a value, cast to their declared types."""
    schema = SCHEMAS.get(table_name)
    if schema is None:
        return batch
    present_fields = (field for field in schema if field.name in batch.schema.names)
    fields = [field for field in present_fields if batch[field.name].null_count < len(batch)]
    return batch.select([field.name for field in fields]).cast(pa.schema(fields))


def _conform_to_schema(batch: pa.RecordBatch, schema: pa.Schema | None) -> pa.RecordBatch:
    """Return `batch` with exactly the columns and types of `schema`, unless that is None."""
    if schema is None or batch.schema == schema:
        return batch
    names = (_RENAMED_COLUMNS.get(name, name) for name in batch.schema.names)
    columns = dict(zip(names, batch.columns, strict=True))
    arrays = [
        columns[field.name] if field.name in columns else _get_nulls(field.type, len(batch))
        for field in schema
    ]
    return pa.record_batch(arrays, schema=schema)


def _get_nulls(data_type: pa.DataType, length: int) -> pa.Array:
    """Return `length` nulls as a slice of a cached array, because null arrays allocate memory."""
    return _allocate_nulls(data_type, 1 << length.bit_length())[:length]


@lru_cache(128)
def _allocate_nulls(data_type: pa.DataType, capacity: int) -> pa.Array:
    return pa.nulls(capacity, data_type)
