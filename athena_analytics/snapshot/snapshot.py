"""A partition as queries read it: tables in memory, or memory-mapped from an unpacked copy."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from athena_analytics.snapshot.disk_cache import DiskCache, UnpackedCopy
from athena_analytics.snapshot.packing import SMALL_PARTITION_BYTES, PackedPartition
from athena_analytics.snapshot.schema import SCHEMAS, get_stage_table_name

type _BatchBuilder = Callable[[], Iterable[pa.RecordBatch]]


class Snapshot:
    """One scope's whole result. It is immutable and thread-safe.

    Every non-empty table except `edges` has one chunk. If `partition` is small, each table is
    decoded on first use. A large one is unpacked immediately, into `disk_cache` if possible.
    """

    def __init__(self, partition: PackedPartition, disk_cache: DiskCache | None = None) -> None:
        self._partition = partition
        self._tables: dict[str, pa.Table] = {}
        self._arrays: dict[str, NDArray[Any]] = {}
        self._lock = threading.RLock()
        self._unpacked_copy: UnpackedCopy | None = None
        self.is_large = sum(part.size for part in partition.manifest.parts) > SMALL_PARTITION_BYTES
        if self.is_large:
            if disk_cache:
                self._unpacked_copy = disk_cache.open_copy(partition.manifest.digest)
            for name in partition.manifest.tables:
                self.get_table(name)

    def is_valid(self) -> bool:
        """Return False if a mapped file was modified, after which the tables must not be read."""
        return self._unpacked_copy is None or self._unpacked_copy.is_unmodified()

    @property
    def entities(self) -> pa.Table:
        """The table with the schema `ENTITIES`."""
        return self.get_table("entities")

    @property
    def edges(self) -> pa.Table:
        """The table with the schema `EDGES`. It has many chunks, so index it with `take_edges`."""
        return self.get_table("edges")

    @property
    def topics(self) -> pa.Table:
        """The table with the schema `TOPICS`."""
        return self.get_table("topics")

    def get_table(self, name: str) -> pa.Table:
        """Return the declared table `name`, which is empty if the partition lacks it."""
        if name not in self._partition.manifest.tables:
            return _make_empty_table(name)
        return self._load_table(name, partial(_read_batches, self._partition, name))

    def get_stage_values(self, stage_name: str) -> pa.Table | None:
        """Return the values of `stage_name`, one row for each entity, or None if none is stored."""
        table_name = get_stage_table_name(stage_name)
        return self.get_table(table_name) if table_name in self._partition.manifest.tables else None

    def take_edges(self, rows: ArrayLike) -> pa.Table:
        """Return the edges at `rows`, in that order, with `relation` decoded as the last column.

        Arrow's own `take` would first concatenate all chunks.
        """
        batches, batch_offsets = self._edge_batches
        row_array = np.asarray(rows, np.int64)
        batch_indices = np.searchsorted(batch_offsets, row_array, "right") - 1
        selections = [
            batches[index].take(row_array[batch_indices == index] - batch_offsets[index])
            for index in np.unique(batch_indices)
        ]
        edges = pa.Table.from_batches(selections, self.edges.schema)
        relations = edges["relation"].cast(pa.large_string())
        edges = edges.drop_columns("relation").append_column("relation", relations)
        if len(selections) <= 1:
            return edges
        return edges.take(np.argsort(np.argsort(batch_indices, kind="stable")))

    def get_derived_table(self, name: str, build_table: Callable[[], pa.Table]) -> pa.Table:
        """Return the cached table `name`, such as an index, in one chunk.

        `build_table` must depend only on this snapshot. It is called on first use, and its result
        is kept with the unpacked copy, so a run spends no time on it.
        """
        return self._load_table(f"derived-{name}", lambda: _combine_batches(build_table()))

    def get_derived_array(self, name: str, build_array: Callable[[], ArrayLike]) -> NDArray[Any]:
        """Return the cached one-dimensional array `name`, as `get_derived_table` does a table."""
        if name not in self._arrays:
            if self._unpacked_copy:
                table = self.get_derived_table(name, lambda: pa.table({"value": build_array()}))
                self._arrays[name] = table["value"].chunk(0).to_numpy(zero_copy_only=False)
            else:
                with self._lock:
                    if name not in self._arrays:
                        self._arrays[name] = np.asarray(build_array())
        return self._arrays[name]

    def _load_table(self, name: str, build_batches: _BatchBuilder) -> pa.Table:
        if name not in self._tables:
            with self._lock:
                if name not in self._tables:
                    self._tables[name] = self._map_or_build_table(name, build_batches)
                    if self.is_large:
                        pa.default_memory_pool().release_unused()
        return self._tables[name]

    def _map_or_build_table(self, name: str, build_batches: _BatchBuilder) -> pa.Table:
        if self._unpacked_copy:
            with suppress(OSError):
                return self._unpacked_copy.load_table(name, build_batches)
        return pa.Table.from_batches(build_batches(), SCHEMAS.get(name))

    @cached_property
    def _edge_batches(self) -> tuple[list[pa.RecordBatch], NDArray[np.int64]]:
        """The chunks of `edges`, and the row at which each starts."""
        batches = self.edges.to_batches()
        return batches, np.cumsum([0, *map(len, batches)])


@cache
def _make_empty_table(name: str) -> pa.Table:
    return SCHEMAS[name].empty_table()


def _read_batches(partition: PackedPartition, name: str) -> Iterable[pa.RecordBatch]:
    """Return the batches of the table `name`. Any table but `edges` is combined into one."""
    return (
        partition.read_batches(name)
        if name == "edges"
        else _combine_batches(partition.read_table(name))
    )


def _combine_batches(table: pa.Table) -> Iterator[pa.RecordBatch]:
    """Yield `table` as one batch, even if it is empty."""
    yield from table.combine_chunks().to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
