"""Readers of all data in a store, so that a test can search it for erased strings."""

import re
import sqlite3
from compression import zstd
from contextlib import closing, suppress

from athena_analytics.snapshot.packing import open_partitions

_ZSTD_MAGIC = re.compile(re.escape(b"\x28\xb5\x2f\xfd"))


def read_partitions(result_store):
    """Return the partition of each scope in `result_store`, by scope."""
    catalogue = result_store.read_catalogue(result_store.read_head())
    references = {
        entry.scope: entry.partition for entry in catalogue.list_entries() if entry.partition
    }
    partitions = open_partitions(list(references.values()), catalogue.read_blobs)
    return dict(zip(references, partitions, strict=True))


def decompress_frames(data):
    """Return `data`, followed by the contents of every Zstandard frame that starts in it."""
    chunks = [data]
    for match in _ZSTD_MAGIC.finditer(data):
        with suppress(zstd.ZstdError):
            chunks.append(zstd.ZstdDecompressor().decompress(memoryview(data)[match.start() :]))
    return b"".join(chunks)


def read_state_bytes(state_path):
    """Return the bytes of `state_path`, its sidecar files and unpacked copies, also decompressed.

    A blob that spans pages is not contiguous in the file, so the blobs are also read through SQL.
    """
    roots = state_path.parent.glob(f"{state_path.name}*")
    paths = [path for root in roots for path in (root, *root.rglob("*"))]
    chunks = [path.read_bytes() for path in paths if path.is_file()]
    with closing(sqlite3.connect(f"{state_path.as_uri()}?mode=ro", uri=True)) as db:
        chunks += [data for (data,) in db.execute("SELECT CAST(data AS BLOB) FROM parts")]
    return b"".join(map(decompress_frames, chunks))
