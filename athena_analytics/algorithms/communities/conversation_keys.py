"""The 32-bit keys that identify the conversations in which an edge was mentioned.

An edge that lists its `sources` has the hash of each as a key. Any other edge has the keys of its
creation time and its last mention, since Athena gives one timestamp to a whole conversation.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from athena_analytics.graph.edge_sources import UNKNOWN_SOURCE, parse_sources
from athena_analytics.graph.hashing import hash_ids
from athena_analytics.graph.types import Scores
from athena_analytics.runtime.compilation import kernel

# The low 32 bits of Unix milliseconds. 0 means no usable timestamp.
TimestampKeys = NDArray[np.uint32]
# A conversation key in the upper 32 bits, and an edge index in the lower 32 bits.
EdgeKeys = NDArray[np.uint64]

TIME_COLUMNS = ("created", "time")

_MILLISECONDS_PER_DAY = 86_400_000
_MAX_TIMESTAMP_SECONDS = 1e15  # Keeps milliseconds within int64.


class ConversationKeys(NamedTuple):
    """The conversation keys of m edges.

    Attributes:
        timestamp_columns: Arrays of shape (m,), each with the keys of one time attribute.
        source_keys: One edge key for each known source of each edge.
    """

    timestamp_columns: Sequence[TimestampKeys]
    source_keys: EdgeKeys = np.empty(0, np.uint64)

    @classmethod
    def from_batch(cls, edges: pa.RecordBatch) -> Self:
        """Return the keys of `edges`, which has the `TIME_COLUMNS` and `sources`."""
        rows, source_keys = _hash_sources(edges["sources"])
        timestamp_columns = []
        for name in TIME_COLUMNS:
            keys = np.zeros(len(edges), np.uint32)
            if edges[name].null_count < len(edges):
                keys = to_timestamp_keys(edges[name].to_numpy(zero_copy_only=False, writable=True))
                keys[rows] = 0
            timestamp_columns.append(keys)
        return cls(timestamp_columns, source_keys << np.uint64(32) | rows)

    def list_mentions(self) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
        """Return the edge index and the key of every pair of an edge and one of its keys."""
        edge_indexes = [self.source_keys.astype(np.uint32)]
        keys = [(self.source_keys >> np.uint64(32)).astype(np.uint32)]
        for column in self.timestamp_columns:
            edge_indexes.append(np.flatnonzero(column).astype(np.uint32))
            keys.append(column[edge_indexes[-1]])
        return np.concatenate(edge_indexes), np.concatenate(keys)


class ConversationKeyCollector:
    """Collects the keys of edges batch by batch. A column of zeros uses no memory."""

    def __init__(self) -> None:
        self._timestamp_buffers = [bytearray() for _ in TIME_COLUMNS]
        self._source_buffer = bytearray()
        self._edge_count = 0

    def add_batch(self, edges: pa.RecordBatch) -> None:
        """Append the keys of `edges`."""
        timestamp_columns, source_keys = ConversationKeys.from_batch(edges)
        for keys, buffer in zip(timestamp_columns, self._timestamp_buffers, strict=True):
            if buffer or keys.any():
                buffer += bytes(keys.itemsize * self._edge_count - len(buffer))
                buffer += keys.data
        self._source_buffer += (source_keys + np.uint64(self._edge_count)).data
        self._edge_count += len(edges)

    def take_keys(self) -> ConversationKeys:
        """Return the keys of all batches, and release this object's references to them."""
        keys = ConversationKeys(
            [np.frombuffer(buffer, np.uint32) for buffer in self._timestamp_buffers if buffer],
            np.frombuffer(self._source_buffer, np.uint64),
        )
        del self._timestamp_buffers, self._source_buffer
        return keys


@kernel
def to_timestamp_keys(seconds: Scores) -> TimestampKeys:
    """Convert Unix `seconds` to timestamp keys. NaN and dates (midnight in UTC) become 0."""
    keys = np.zeros(len(seconds), np.uint32)
    for i in range(len(seconds)):
        if abs(seconds[i]) < _MAX_TIMESTAMP_SECONDS:
            milliseconds = np.int64(np.rint(seconds[i] * 1000))
            if milliseconds % _MILLISECONDS_PER_DAY:
                keys[i] = milliseconds
    return keys


def _hash_sources(sources: pa.Array) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """Return the row and the nonzero key of each known id in the column `sources`."""
    if sources.null_count == len(sources):
        return np.empty(0, np.uint64), np.empty(0, np.uint64)
    rows, ids = parse_sources(sources)
    is_known = pc.not_equal(ids, UNKNOWN_SOURCE)
    keys = np.maximum(hash_ids(ids.filter(is_known)) >> np.uint64(32), 1)
    return np.array(rows.filter(is_known), np.uint64), keys
