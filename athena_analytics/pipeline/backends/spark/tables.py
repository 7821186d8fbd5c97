"""Sharded tables in the staging directory, with one Arrow file per shard.

A shard on a local disk is memory-mapped, so a task needs memory only for the rows that it reads.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from athena_analytics.analysis.schemas import to_record_batch
from athena_analytics.graph.arrays import (
    Array,
    TableLike,
    get_arrays,
    group_indexes_by_key,
    to_table,
)
from athena_analytics.graph.types import Offsets
from athena_analytics.pipeline.backends.spark.files import create_file, open_file
from athena_analytics.runtime.filesystems import Location, remove_directory

# A lookup builds a dense array over a range of vertices if there are enough keys to amortise it.
_MAX_DENSE_ROWS = 1 << 22
_MAX_SHARD_MAP_ROWS_PER_KEY = 16
_MAX_CONCATENATED_ROWS_PER_KEY = 32
_READ_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


@dataclass(frozen=True)
class StagedTable:
    """A table of `shard_count` shards in `directory`. Usually task i writes and reads shard i."""

    directory: Location
    shard_count: int

    def write_shard(self, shard: int, rows: TableLike) -> None:
        """Write `rows` as the shard with index `shard`."""
        batch = to_record_batch(to_table(rows))
        with (
            create_file(self._get_location(shard)) as file,
            pa.ipc.new_file(file, batch.schema) as writer,
        ):
            writer.write_batch(batch)

    def read_shard(self, shard: int, *, use_cache: bool = False) -> pa.Table:
        """Return the rows of `shard`.

        A remote shard is cached on the local disk if `use_cache`, or if it is the only shard.
        """
        use_cache = use_cache or self.shard_count == 1
        with open_file(self._get_location(shard), use_cache=use_cache) as file:
            return pa.ipc.open_file(file, options=_READ_OPTIONS).read_all()

    def read_columns(self, shard: int, *names: str) -> list[Array]:
        """Return the columns `names` of `shard` as read-only NumPy arrays."""
        return get_arrays(self.read_shard(shard), *names)

    def read_column(self, shard: int, name: str) -> Array:
        """Return the column `name` of `shard` as a read-only NumPy array."""
        return np.asarray(self.read_shard(shard)[name])

    def read_all_shards(self) -> pa.Table:
        """Return the concatenation of all shards."""
        return pa.concat_tables(map(self.read_shard, range(self.shard_count)))

    def delete_files(self) -> None:
        """Delete `directory` and all shards in it."""
        remove_directory(self.directory)

    def _get_location(self, shard: int) -> Location:
        return self.directory / f"{shard}.arrow"


@dataclass(frozen=True)
class KeyedTable(StagedTable):
    """A table with one row per integer key, in which key k is in shard `k % shard_count`.

    This balances keys that are leaders. A community's leader is its lowest vertex, so most leaders
    would fall into the first of a set of contiguous ranges.
    """

    def find_shards(self, keys: Array) -> Array:
        """Return the index of the shard that contains each of `keys`."""
        return keys % self.shard_count

    def to_row_indexes(self, shard: int, keys: Array) -> Array:
        """Return the row index of each of `keys`, which must all be in `shard`."""
        return keys // self.shard_count

    def look_up_rows(self, keys: Array, *names: str) -> pa.Table:
        """Return the row of each of `keys`, with the columns `names`, or all if none is named."""
        indexes_by_shard = group_indexes_by_key(self.find_shards(keys), self.shard_count)
        chunks = []
        for shard in _list_nonempty_shards(indexes_by_shard):
            table = self.read_shard(shard, use_cache=True)
            table = table.select(names or table.column_names)
            chunks.append(table.take(self.to_row_indexes(shard, keys[indexes_by_shard[shard]])))
        if len(chunks) == 1:
            return chunks[0]
        inverse_order = np.empty(len(keys), np.int64)
        inverse_order[np.concatenate(indexes_by_shard)] = np.arange(len(keys))
        return pa.concat_tables(chunks).combine_chunks().take(inverse_order)

    def look_up_column(self, name: str, keys: Array) -> pa.ChunkedArray:
        """Return the value in column `name` for each of `keys`, as an Arrow array."""
        return self.look_up_rows(keys, name)[name]

    def look_up_values(self, name: str, keys: Array) -> Array:
        """Return the value in the numeric column `name` for each of `keys`, as a NumPy array."""
        indexes_by_shard = group_indexes_by_key(self.find_shards(keys), self.shard_count)
        shards = _list_nonempty_shards(indexes_by_shard)
        chunks = []
        for shard in shards:
            row_indexes = self.to_row_indexes(shard, keys.take(indexes_by_shard[shard]))
            chunks.append(self._read_cached_column(shard, name).take(row_indexes))
        values = np.empty(len(keys), chunks[0].dtype)
        for shard, chunk in zip(shards, chunks, strict=True):
            values[indexes_by_shard[shard]] = chunk
        return values

    def _read_cached_column(self, shard: int, name: str) -> Array:
        return np.asarray(self.read_shard(shard, use_cache=True)[name])


@dataclass(frozen=True)
class VertexTable(KeyedTable):
    """A table with one row per vertex. Shard s has the vertices `bounds[s]:bounds[s + 1]`."""

    bounds: Offsets

    @property
    def vertex_count(self) -> int:
        """The number of rows in all shards."""
        return int(self.bounds[-1])

    def find_shards(self, keys: Array) -> Array:
        has_few_keys = len(keys) < self.vertex_count // _MAX_SHARD_MAP_ROWS_PER_KEY
        if has_few_keys or self.vertex_count > _MAX_DENSE_ROWS:
            return np.searchsorted(self.bounds[1:], keys, "right")
        shards = np.arange(self.shard_count, dtype=np.min_scalar_type(self.shard_count))
        return np.repeat(shards, np.diff(self.bounds)).take(keys)

    def to_row_indexes(self, shard: int, keys: Array) -> Array:
        return keys - int(self.bounds[shard])

    def look_up_values(self, name: str, keys: Array) -> Array:
        if len(keys):
            # Concatenating a few shards is faster than grouping many keys by shard.
            first, last = np.searchsorted(self.bounds[1:], [keys.min(), keys.max()], "right")
            row_count = self.bounds[last + 1] - self.bounds[first]
            if row_count <= min(_MAX_CONCATENATED_ROWS_PER_KEY * len(keys), _MAX_DENSE_ROWS):
                chunks = [self._read_cached_column(shard, name) for shard in range(first, last + 1)]
                return np.concatenate(chunks).take(self.to_row_indexes(first, keys))
        return super().look_up_values(name, keys)

    def list_vertices(self, shard: int) -> Array:
        """Return the vertices of `shard` in ascending order, as a new int32 array."""
        return np.arange(self.bounds[shard], self.bounds[shard + 1], dtype=np.int32)

    def with_directory(self, directory: Location) -> Self:
        """Return a table in `directory` that has the same `bounds`."""
        return replace(self, directory=directory)

    def sum_by_vertex(self, shard: int, vertices: Array, values: Array) -> Array:
        """Return, for each vertex v of `shard`, the sum of `values[vertices == v]`."""
        row_count = self.bounds[shard + 1] - self.bounds[shard]
        sums = np.bincount(self.to_row_indexes(shard, vertices), values, row_count)
        return sums.astype(values.dtype)


def _list_nonempty_shards(indexes_by_shard: list[Array]) -> list[int]:
    """Return the shards that have indexes. If none has, return shard 0, which gives the schema."""
    return [shard for shard, indexes in enumerate(indexes_by_shard) if len(indexes)] or [0]
