"""Writing and reading a partition's tables as compressed, checksummed parts.

Every store keeps partitions in this form.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from athena_analytics.errors import CorruptDataError
from athena_analytics.snapshot.batches import decode_part, encode_part, get_table_schema
from athena_analytics.snapshot.blobs import (
    REPAIRABLE_MESSAGE,
    UNREPAIRABLE_MESSAGE,
    BlobReader,
    BlobSpool,
)
from athena_analytics.snapshot.catalogue import PartitionRef
from athena_analytics.snapshot.history_schema import HISTORY_SCHEMAS
from athena_analytics.snapshot.manifest import Manifest, Part, compute_checksum
from athena_analytics.snapshot.schema import SCHEMAS

PART_BYTES = 4 << 20  # The approximate size of a part before compression.
# A partition up to this compressed size is stored as one blob, and is unpacked in memory.
SMALL_PARTITION_BYTES = 1 << 20
# A run cannot recompute these tables from the graph, so the parity block is the XOR of their parts.
_PARITY_PROTECTED_TABLES = ("entities", "topics", *HISTORY_SCHEMAS)


class SnapshotTables(Protocol):
    """Read access to a snapshot's tables. A table that is missing reads as empty."""

    def read_batches(
        self, name: str, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield the rows of the table `name` in order, with `columns` or by default all."""

    def read_table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Return the table `name`, with `columns` or by default all."""


class TableWriter(Protocol):
    """Write access to a snapshot's tables."""

    def append_rows(self, name: str, rows: pa.Table | pa.RecordBatch) -> None:
        """Append `rows` to the table `name`. Columns outside its declared schema are ignored."""

    def to_reader(self) -> SnapshotTables:
        """Return read access to the rows that have been appended so far."""


@dataclass(frozen=True)
class PackedPartition:
    """A partition in its stored form.

    Attributes:
        manifest: The list of its parts.
        fetch_part: Returns the unverified bytes of the part with a given key, or None.
    """

    manifest: Manifest
    fetch_part: Callable[[str], bytes | None]

    def read_batches(
        self, name: str, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield the rows of the table `name` in order, with `columns` or by default all.

        Raises:
            CorruptDataError: A part is corrupt, and cannot be rebuilt from the parity block.
        """
        for part in self.manifest.tables.get(name, ()):
            data = self._fetch_verified_part(part) or self._rebuild_part(name, part)
            yield from decode_part(data, name, columns)

    def read_table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Return the table `name`. `columns` may select among those of a declared table."""
        return pa.Table.from_batches(
            self.read_batches(name, columns), get_table_schema(name, columns)
        )

    def _fetch_verified_part(self, part: Part) -> bytes | None:
        data = self.fetch_part(part.key)
        return data if data and compute_checksum(data) == part.key else None

    def _rebuild_part(self, table_name: str, corrupt_part: Part) -> bytes:
        """Return `corrupt_part` as the XOR of the parity block and all other protected parts."""
        if table_name not in _PARITY_PROTECTED_TABLES:
            raise CorruptDataError(REPAIRABLE_MESSAGE)
        other_parts = [
            part for name in _PARITY_PROTECTED_TABLES for part in self.manifest.tables.get(name, ())
        ]
        other_parts.remove(corrupt_part)
        if self.manifest.spare:
            other_parts.append(self.manifest.spare)
        parity = _compute_parity(self.fetch_part(part.key) or b"" for part in other_parts)
        data = parity[: corrupt_part.size]
        if compute_checksum(data) != corrupt_part.key:
            raise CorruptDataError(UNREPAIRABLE_MESSAGE)
        return data


class SnapshotWriter:
    """Compresses a partition's rows incrementally, so that they are never all in memory.

    Args:
        spool: Receives the blobs. Once the partition exceeds `SMALL_PARTITION_BYTES`, each part is
            written to it immediately.
        excluded_tables: The names of the tables whose rows are discarded.
    """

    def __init__(self, spool: BlobSpool, excluded_tables: Sequence[str] = ()) -> None:
        self._spool = spool
        self._excluded_tables = excluded_tables
        self._buffered_parts: dict[str, bytes] = {}
        self._total_bytes = 0
        self._parts_by_table: dict[str, list[Part]] = {}
        self._parity_block = b""

    def append_rows(self, name: str, rows: pa.Table | pa.RecordBatch) -> None:
        """Append `rows` to the table `name`. Columns outside its declared schema are ignored."""
        if name in self._excluded_tables:
            return
        # A stage's table has no declared schema, so it needs one part even without rows.
        stop = len(rows) if name in SCHEMAS else max(len(rows), 1)
        rows_per_part = max(1, len(rows) * PART_BYTES // max(rows.nbytes, PART_BYTES))
        for start in range(0, stop, rows_per_part):
            chunk = pa.table(rows).slice(start, rows_per_part).combine_chunks()
            [batch] = chunk.to_batches() or [pa.RecordBatch.from_pylist([], chunk.schema)]
            self.append_part(name, encode_part(name, batch))

    def append_part(self, name: str, data: bytes) -> None:
        """Append the encoded batch `data` to the table `name`."""
        self._parts_by_table.setdefault(name, []).append(self._buffer_part(data))
        if name in _PARITY_PROTECTED_TABLES:
            self._parity_block = _compute_parity([self._parity_block, data])

    def to_reader(self) -> PackedPartition:
        """Return the rows that have been appended so far, readable until the spool is closed."""
        tables = {name: list(parts) for name, parts in self._parts_by_table.items()}
        return PackedPartition(Manifest(tables=tables), self._fetch_part)

    def finish_partition(self) -> PartitionRef:
        """Write the remaining parts to the spool, and return the reference to the partition."""
        parity_part = self._buffer_part(self._parity_block) if self._parity_block else None
        manifest = Manifest(tables=self._parts_by_table, spare=parity_part)
        keys = [part.key for part in manifest.parts]
        if self._total_bytes <= SMALL_PARTITION_BYTES:
            keys = [self._spool.write_blob(b"".join(self._buffered_parts[key] for key in keys))]
        return PartitionRef(manifest.model_dump_json(), tuple(keys))

    def _buffer_part(self, data: bytes) -> Part:
        """Add `data` to the buffer, and flush that to the spool if the partition is large."""
        part = Part(compute_checksum(data), len(data))
        self._buffered_parts[part.key] = data
        self._total_bytes += part.size
        if self._total_bytes > SMALL_PARTITION_BYTES:
            for key, buffered_data in list(self._buffered_parts.items()):
                self._spool.write_blob(buffered_data)
                del self._buffered_parts[key]
        return part

    def _fetch_part(self, key: str) -> bytes | None:
        return self._buffered_parts.get(key) or self._spool.read_blobs([key]).get(key)


def open_partitions(
    references: Sequence[PartitionRef], read_blobs: BlobReader
) -> list[PackedPartition]:
    """Open the partition of each of `references`.

    The small partitions are read now, in one call of `read_blobs`, and the others part by part.
    """
    small_keys = {ref.blob_keys[0] for ref in references if len(ref.blob_keys) == 1}
    small_blobs = read_blobs(small_keys) if small_keys else {}
    partitions = []
    for reference in references:
        manifest = Manifest.model_validate_json(reference.manifest)
        if len(reference.blob_keys) == 1:
            blob = small_blobs.get(reference.blob_keys[0], b"")
            partitions.append(PackedPartition(manifest, _split_blob(blob, manifest.parts).get))
        else:
            partitions.append(PackedPartition(manifest, lambda key: read_blobs([key]).get(key)))
    return partitions


def pack_tables(tables: Iterable[tuple[str, pa.Table]] = ()) -> PackedPartition:
    """Return an in-memory partition of `tables`, which are pairs of a table name and rows."""
    spool = BlobSpool()
    writer = SnapshotWriter(spool)
    for name, rows in tables:
        writer.append_rows(name, rows)
    partition = writer.to_reader()
    data_by_key = {part.key: partition.fetch_part(part.key) for part in partition.manifest.parts}
    spool.close()
    return PackedPartition(partition.manifest, data_by_key.get)


def _split_blob(blob: bytes, parts: list[Part]) -> dict[str, bytes]:
    """Return the bytes of each of `parts` by key. `blob` is their concatenation."""
    data_by_key = {}
    offset = 0
    for part in parts:
        data_by_key[part.key] = blob[offset : offset + part.size]
        offset += part.size
    return data_by_key


def _compute_parity(blobs: Iterable[bytes]) -> bytes:
    """Return the XOR of `blobs`, with the shorter ones padded with zeros."""
    parity = np.empty(0, np.uint8)
    for blob in blobs:
        if len(blob) > len(parity):
            parity = np.concatenate([parity, np.zeros(len(blob) - len(parity), np.uint8)])
        parity[: len(blob)] ^= np.frombuffer(blob, np.uint8)
    return parity.tobytes()
