"""The tables of a batch of scopes, and their conversion to and from partitions.

A run analyses small scopes together, as one disconnected graph. In such a batch, a table's `scope`
column has a scope code: the scope's index in the batch, as a zero-padded string. Entities are
sorted by that code and then by `_id`. In a partition or a batch of one scope, the column is null.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from athena_analytics.snapshot.batches import encode_small_part, get_table_schema
from athena_analytics.snapshot.history_schema import to_decoded_schema
from athena_analytics.snapshot.packing import PART_BYTES, SnapshotTables, SnapshotWriter
from athena_analytics.snapshot.schema import SCHEMAS, TEXT

_SCOPE_CODE_DIGITS = 8
# The columns that contain entity positions, which are relative to the partition or the batch.
_POSITION_COLUMNS = {
    "entities": ("alias_of",),
    "edges": ("source", "target"),
    "joins": ("bridge", "via"),
    "duplicates": ("first", "second"),
}


def encode_scopes(scope_indices: ArrayLike) -> pa.Array:
    """Return the scope code for each of `scope_indices`."""
    return pc.ascii_lpad(pa.array(scope_indices).cast(TEXT), _SCOPE_CODE_DIGITS, "0")


def decode_scopes(scope_codes: pa.Array | pa.ChunkedArray) -> NDArray[np.int32]:
    """Return the scope index for each of `scope_codes`, with 0 for null."""
    return np.array(scope_codes.cast(TEXT).cast(pa.int32()).fill_null(0), np.int32)


def make_vertex_keys(vertex_ids: pa.Array, scope_codes: pa.Array) -> pa.Array:
    """Return `scope_codes` + `vertex_ids`: keys that are unique in a batch, and sort by scope."""
    if scope_codes.null_count == len(scope_codes):
        return vertex_ids
    return pc.binary_join_element_wise(scope_codes, vertex_ids, pa.scalar("", TEXT))


class BatchTables:
    """The tables of a batch, in memory and without dictionary encoding.

    It implements both `TableWriter` and `SnapshotTables`.
    """

    def __init__(self) -> None:
        self._chunks: dict[str, list[pa.Table]] = defaultdict(list)

    @property
    def table_names(self) -> list[str]:
        """The names of the tables to which rows have been appended."""
        return list(self._chunks)

    def append_rows(self, name: str, rows: pa.Table | pa.RecordBatch) -> None:
        """Append `rows` to the table `name`. A declared column that `rows` lacks becomes null."""
        rows = pa.table(rows)
        if name in SCHEMAS:
            schema = to_decoded_schema(SCHEMAS[name])
            columns = dict(zip(rows.column_names, rows.columns, strict=True))
            arrays = [columns.get(field.name, pa.nulls(len(rows), field.type)) for field in schema]
            rows = pa.table(arrays, schema=schema)
        self._chunks[name].append(rows)

    def to_reader(self) -> SnapshotTables:
        """Return this object, which is also its own reader."""
        return self

    def read_table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Return the table `name` in one chunk, with `columns` or by default all."""
        if name not in self._chunks:
            return to_decoded_schema(get_table_schema(name, columns)).empty_table()
        rows = pa.concat_tables(self._chunks[name])
        return (rows.select(columns) if columns else rows).combine_chunks()

    def read_batches(
        self, name: str, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield the rows of the table `name`, with `columns` or by default all."""
        yield from self.read_table(name, columns).to_batches()


def read_partition(partition: SnapshotTables, table_names: Sequence[str]) -> dict[str, pa.Table]:
    """Return the tables `table_names` of `partition` by name, as input for `merge_partitions`."""
    return {name: partition.read_table(name) for name in table_names}


def merge_partitions(
    partitions: Sequence[dict[str, pa.Table]], table_names: Sequence[str]
) -> BatchTables:
    """Concatenate the declared tables `table_names` of `partitions` into one batch.

    Each of `partitions` must include its entities. Its index becomes its scope code.
    """
    merged = BatchTables()
    entity_counts = (len(tables["entities"]) for tables in partitions)
    entity_offsets = np.cumsum([0, *entity_counts], dtype=np.int32)
    for name in table_names:
        chunks = [tables[name] for tables in partitions]
        if name == "activity":  # It has one row for each topic, or no rows, which are padded here.
            chunks = [
                chunk if len(chunk) else chunk.take(pa.nulls(len(tables["topics"]), pa.int32()))
                for chunk, tables in zip(chunks, partitions, strict=True)
            ]
        rows = pa.concat_tables([SCHEMAS[name].empty_table(), *chunks])
        rows = rows.cast(to_decoded_schema(rows.schema)).combine_chunks()
        scope_indices = np.repeat(np.arange(len(chunks)), list(map(len, chunks)))
        if "scope" in rows.column_names:
            rows = replace_column(rows, "scope", encode_scopes(scope_indices))
        merged.append_rows(name, _shift_positions(name, rows, entity_offsets[scope_indices]))
    return merged


def split_batch(
    tables: BatchTables, writers: Sequence[SnapshotWriter], table_names: Sequence[str] = ()
) -> None:
    """Append the rows of scope `i` in `tables` to `writers[i]`.

    Only the tables `table_names` are split, or by default all.
    """
    entity_scopes = decode_scopes(tables.read_table("entities", ["scope"])[0])
    entity_offsets = np.searchsorted(entity_scopes, np.arange(len(writers))).astype(np.int32)
    for name in table_names or tables.table_names:
        rows = tables.read_table(name)
        if not len(rows):
            continue
        scope_indices = _find_row_scopes(name, rows, tables, entity_scopes)
        rows = _shift_positions(name, rows, -entity_offsets[scope_indices])
        if name in SCHEMAS:
            stored_columns = [
                column
                for column in rows.column_names
                if column != "scope" and rows[column].null_count < len(rows)
            ]
            rows = rows.select(stored_columns)
        if rows.num_columns:
            _write_rows_by_scope(name, rows, scope_indices, writers)


def replace_column(table: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Return `table` with `values` in place of its column `name`."""
    return table.set_column(table.column_names.index(name), name, values)


def _write_rows_by_scope(
    table_name: str,
    rows: pa.Table,
    scope_indices: NDArray[np.int32],
    writers: Sequence[SnapshotWriter],
) -> None:
    """Append each of `rows` to the table `table_name` of the writer at its `scope_indices`."""
    order = np.argsort(scope_indices, kind="stable")
    [batch] = rows.take(order).combine_chunks().to_batches()
    bounds = np.searchsorted(scope_indices[order], np.arange(len(writers) + 1)).tolist()
    max_part_rows = len(batch) * PART_BYTES // max(batch.nbytes, 1)
    for writer, (start, stop) in zip(writers, pairwise(bounds), strict=True):
        if start == stop:
            continue
        # The rows are copied, since the padding of a slice would contain bytes of the next scope.
        scope_rows = pa.concat_batches([batch[start:stop]])
        if table_name == "activity" and scope_rows["last"].null_count == len(scope_rows):
            continue
        if len(scope_rows) <= max_part_rows:
            writer.append_part(table_name, encode_small_part(scope_rows))
        else:
            writer.append_rows(table_name, scope_rows)


def _find_row_scopes(
    table_name: str, rows: pa.Table, tables: BatchTables, entity_scopes: NDArray[np.int32]
) -> NDArray[np.int32]:
    """Return the scope index of each of `rows`, which are the table `table_name` of `tables`."""
    if table_name not in SCHEMAS:  # A stage's table has one row for each entity.
        return entity_scopes
    if table_name == "activity":
        return decode_scopes(tables.read_table("topics")["scope"])
    if "scope" in rows.column_names:
        return decode_scopes(rows["scope"])
    return entity_scopes[np.asarray(rows[_POSITION_COLUMNS[table_name][0]])]


def _shift_positions(table_name: str, rows: pa.Table, shifts: NDArray[np.int32]) -> pa.Table:
    """Return `rows` with `shifts[i]` added to every entity position in row `i`."""
    for column in _POSITION_COLUMNS.get(table_name, ()):
        positions = rows[column].combine_chunks()
        if pa.types.is_list(positions.type):
            element_shifts = shifts[np.asarray(positions.value_parent_indices())]
            elements = pc.add(positions.flatten(), element_shifts)
            positions = pa.ListArray.from_arrays(positions.offsets, elements)
        else:
            positions = pc.add(positions, shifts)
        rows = replace_column(rows, column, positions)
    return rows
