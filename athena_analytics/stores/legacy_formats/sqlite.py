"""Conversion of the result in a state file of format 1, 2 or 3 to a snapshot.

Formats 1 and 2 have one row for each vertex, and no edges. Format 3 has compressed columns indexed
by vertex number, and an edge log. A file that was only migrated to format 3 still has no edges.
"""

import json
import sqlite3
import struct
import zlib
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from athena_analytics.snapshot.packing import PackedPartition, pack_tables
from athena_analytics.snapshot.schema import EDGES, ENTITIES, JOINS, TEXT, get_stage_table_name
from athena_analytics.stores.legacy_formats.json_tables import (
    build_changes_table,
    build_topics_table,
)
from athena_analytics.stores.sqlite.database import make_corruption_error, read_meta

_LEGACY_TABLES = (
    *("vertices", "stage_values", "communities", "crossings", "changes"),
    *("vertex_columns", "stages", "id_order", "terms", "edge_segments"),
)
_BLOB_HEADER = struct.Struct("<IBQ")  # A CRC-32, an index into `_CODECS`, the uncompressed size.
_CODECS = ("lz4_raw", "zstd")
_UNENCODED_COLUMNS = (
    *("_id", "name", "bridge_score", "subtopics", "weight", "degree", "centrality"),
    *("own_weight", "next_weight", "importance"),
)
_EDGE_RECORD_FIELDS = ("other", "kind", "weight", "time")
_SEGMENTS_PER_BATCH = 100
_VERTICES_PER_CROSSING_BLOCK = 256
_MAX_VIA_COUNT = 3
# The exceptions that decoding corrupt data can raise.
_DECODING_ERRORS = (
    ValueError,
    TypeError,
    AttributeError,
    LookupError,
    OverflowError,
    OSError,
    struct.error,
)


def read_legacy_result(db: sqlite3.Connection) -> PackedPartition:
    """Return the result in `db` as an in-memory partition.

    Raises:
        sqlite3.DatabaseError: The stored data cannot be decoded.
    """
    table_names = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
    try:
        tables = _read_row_format(db) if "vertices" in table_names else _read_column_format(db)
        is_bridge = pc.greater(tables["entities"]["bridge_score"], 0)
        tables["entities"] = tables["entities"].append_column("is_bridge", is_bridge)
        topics = db.execute("SELECT community_id, size, summary FROM communities")
        tables["topics"] = build_topics_table(
            (json_id, size, json.loads(summary)) for json_id, size, summary in topics
        )
        if "changes" in table_names:
            runs = db.execute("SELECT run_id, events FROM changes ORDER BY rowid")
            tables["changes"] = build_changes_table(
                (run_id, json.loads(events)) for run_id, events in runs
            )
            tables["joins"] = pa.Table.from_pylist([*_read_joins(db)], JOINS)
        return pack_tables(tables.items())
    except _DECODING_ERRORS:
        raise make_corruption_error() from None


def remove_legacy_result(db: sqlite3.Connection, path: Path) -> None:
    """Drop the legacy result from `db`, and delete the parse cache of format 3 beside `path`."""
    for table_name in _LEGACY_TABLES:
        db.execute(f"DROP TABLE IF EXISTS {table_name}")
    db.execute("DELETE FROM meta WHERE key != 'totals'")
    Path(f"{path.resolve()}-cache").unlink(missing_ok=True)


def _read_row_format(db: sqlite3.Connection) -> dict[str, pa.Table]:
    """Return the entities and the stage values of format 1 or 2, by table name."""
    ranking = json.loads(read_meta(db, "ranking") or "[]")
    joins_by_id = {bridge["_id"]: bridge["joins"] for bridge in ranking}
    column_names = ("_id", "name", "community_id", "bridge_score", "joins")
    rows = db.execute("SELECT id, name, community_id, bridge_score FROM vertices ORDER BY id")
    entities = pa.Table.from_pylist(
        [dict(zip(column_names, (*row, joins_by_id.get(row[0])), strict=True)) for row in rows],
        pa.schema(map(ENTITIES.field, column_names)),
    )
    tables = {"entities": entities}
    for (stage,) in db.execute("SELECT DISTINCT stage FROM stage_values").fetchall():
        blobs = db.execute("SELECT arrow FROM stage_values WHERE stage = ? ORDER BY part", [stage])
        values = pa.concat_tables(pa.ipc.open_stream(blob).read_all() for (blob,) in blobs)
        values.validate(full=True)
        order = pc.index_in(entities["_id"], values["_id"].combine_chunks())
        tables[get_stage_table_name(stage)] = values.drop_columns("_id").take(order)
    return tables


def _read_column_format(db: sqlite3.Connection) -> dict[str, pa.Table]:
    """Return the entities, the edges and the stage values of format 3, by table name.

    An unused vertex number has a null `_id`.
    """
    columns = {
        name: _read_column(db, name, ENTITIES.field(name).type) for name in _UNENCODED_COLUMNS
    }
    columns["scope"] = _decode_terms(db, "tenant", _read_column(db, "tenant", pa.int32()))
    for name in ("community_id", "next_id", "joins"):
        # An integer id is stored as 2 * id, and any other id as 2 * term_code + 1.
        tagged_ids = _read_column(db, name, pa.int64())
        payloads = pc.shift_right(tagged_ids, 1)
        is_term = pc.bit_wise_and(tagged_ids, 1).cast(pa.bool_())
        terms = _decode_terms(db, "community", payloads)
        columns[name] = pc.if_else(is_term, terms, payloads.cast(TEXT))
    ids = columns["_id"]
    vertex_numbers = np.asarray(pc.sort_indices(ids), np.int64)[: len(ids) - ids.null_count]
    position_by_number = np.full(len(ids), -1, np.int32)
    position_by_number[vertex_numbers] = np.arange(len(vertex_numbers))
    tables = {
        "entities": pa.table(columns).take(vertex_numbers),
        "edges": pa.Table.from_batches(_read_edges(db, position_by_number), EDGES),
    }
    for stage, blob in db.execute("SELECT name, fields FROM stages").fetchall():
        schema = pa.ipc.read_schema(_decode_array(blob, pa.binary(), stage)[0].as_buffer())
        stage_columns = [
            _read_column(db, f"{stage}/{field.name}/{field.type}", _get_value_type(field.type))
            for field in schema
        ]
        values = pa.table(stage_columns, schema.names)
        tables[get_stage_table_name(stage)] = values.take(vertex_numbers).cast(schema)
    return tables


def _get_value_type(data_type: pa.DataType) -> pa.DataType:
    """Return `data_type` without dictionary encoding."""
    return data_type.value_type if pa.types.is_dictionary(data_type) else data_type


def _read_column(db: sqlite3.Connection, name: str, data_type: pa.DataType) -> pa.ChunkedArray:
    rows = db.execute("SELECT part, data FROM vertex_columns WHERE name = ? ORDER BY part", [name])
    chunks = [_decode_array(blob, data_type, f"{name} {part}") for part, blob in rows]
    return pa.chunked_array(chunks, data_type)


def _decode_array(blob: bytes, data_type: pa.DataType, key: str) -> pa.Array:
    """Verify and decompress `blob`, whose checksum also covers its `key`."""
    expected_crc, codec_index, size = _BLOB_HEADER.unpack_from(blob)
    body = blob[_BLOB_HEADER.size :]
    if expected_crc != zlib.crc32(body, zlib.crc32(f"{key} {codec_index} {size}".encode())):
        raise make_corruption_error()
    message = pa.decompress(body, size, _CODECS[codec_index])
    return pa.ipc.read_record_batch(message, pa.schema({"values": data_type})).column(0)


def _decode_terms(db: sqlite3.Connection, kind: str, codes: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the string of each of `codes` in the dictionary `kind` of the table `terms`."""
    text_by_code = dict(db.execute("SELECT code, text FROM terms WHERE kind = ?", [kind]))
    indices = pc.index_in(codes, pa.array(text_by_code, codes.type))
    return pa.array(text_by_code.values(), TEXT).take(indices)


def _read_edges(
    db: sqlite3.Connection, position_by_number: NDArray[np.int32]
) -> Iterator[pa.RecordBatch]:
    """Yield the edges. The log has a record at each endpoint, and the outgoing one is used."""
    segments = _read_edge_index(db, "edge_segment")
    starts = _read_edge_index(db, "edge_start")
    counts = _read_edge_index(db, "edge_count")
    vertex_numbers = np.flatnonzero((counts > 0) & (position_by_number >= 0))
    if not len(vertex_numbers):
        return
    vertex_numbers = vertex_numbers[np.argsort(segments[vertex_numbers], kind="stable")]
    segment_bounds = np.flatnonzero(np.diff(segments[vertex_numbers])) + 1
    vertices_by_segment = np.split(vertex_numbers, segment_bounds)
    for segment_batch in batched(vertices_by_segment, _SEGMENTS_PER_BATCH, strict=False):
        chunks = []
        for vertices in segment_batch:
            degrees = counts[vertices]
            shifts = starts[vertices] - np.cumsum(degrees) + degrees
            record_indices = np.arange(degrees.sum()) + shifts.repeat(degrees)
            fields = _read_edge_records(db, int(segments[vertices[0]]), record_indices)
            fields["source"] = position_by_number[vertices].repeat(degrees)
            is_outgoing = fields["kind"] % 2 == 1
            chunks.append(pa.table(fields).filter(is_outgoing))
        records = pa.concat_tables(chunks).combine_chunks()
        relation_codes = pc.shift_right(records["kind"].cast(pa.int64()), 1)
        columns = {
            "source": records["source"],
            "target": position_by_number[np.asarray(records["other"], np.int64)],
            "weight": records["weight"],
            "relation": _decode_terms(db, "relation", relation_codes).dictionary_encode(),
            "time": pa.array(np.asarray(records["time"]), from_pandas=True),
        }
        arrays = [columns.get(field.name, pa.nulls(len(records), field.type)) for field in EDGES]
        yield from pa.table(arrays, schema=EDGES).to_batches()


def _read_edge_index(db: sqlite3.Connection, name: str) -> NDArray[np.int32]:
    """Return the column `name`, which locates each vertex's records in the edge log."""
    return np.asarray(_read_column(db, name, pa.int32()).fill_null(0))


def _read_edge_records(
    db: sqlite3.Connection, segment_id: int, record_indices: NDArray[Any]
) -> dict[str, NDArray[Any]]:
    """Return the records at `record_indices` in the segment `segment_id`, as an array per field.

    The segment's `layout` has a `struct` format character for each field. `m` is an `H` in
    thousandths, and `-` an omitted field: a weight of 1, or no time. The field `kind` is twice the
    relation's code, plus 1 if the edge is outgoing.
    """
    query = "SELECT layout, records FROM edge_segments WHERE id = ?"
    [(layout, data)] = db.execute(query, [segment_id])
    formats = dict(zip(_EDGE_RECORD_FIELDS, layout, strict=True))
    dtype = [(name, f"<{code.replace('m', 'H')}") for name, code in formats.items() if code != "-"]
    records = np.frombuffer(data, dtype)[record_indices]
    defaults = {"weight": np.ones(len(records)), "time": np.full(len(records), np.nan)}
    fields = {}
    for name, code in formats.items():
        scale = 1000.0 if code == "m" else 1.0
        fields[name] = defaults[name] if code == "-" else records[name] / scale
    return fields


def _read_joins(db: sqlite3.Connection) -> Iterator[dict[str, Any]]:
    """Yield the `JOINS` rows in `crossings`, which has three arrays for each block of positions.

    For each bridge and adjacent community, `vertex` has the bridge's offset in the block as one
    byte, `neighbours` has its neighbour count there in 1, 2 or 4 bytes, and `via` has four bytes
    for each of up to three of those neighbours.
    """
    query = "SELECT block, vertex, neighbours, via FROM crossings WHERE length(vertex) ORDER BY 1"
    for block, bridge_offsets, count_bytes, via_bytes in db.execute(query):
        bytes_per_count = len(count_bytes) // len(bridge_offsets)
        counts = np.frombuffer(count_bytes, f"<u{bytes_per_count}").tolist()
        via_positions = np.frombuffer(via_bytes, "<i4").tolist()
        via_start = 0
        for bridge_offset, count in zip(bridge_offsets, counts, strict=True):
            via_stop = via_start + min(count, _MAX_VIA_COUNT)
            yield {
                "bridge": block * _VERTICES_PER_CROSSING_BLOCK + bridge_offset,
                "neighbours": count,
                "via": via_positions[via_start:via_stop],
            }
            via_start = via_stop
