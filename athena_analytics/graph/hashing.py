"""Hashes of ids and edges that are identical on every machine and in every release.

Run records store sums of these hashes, so changing a constant here changes a stored format.
"""

import numpy as np
import pyarrow as pa

from athena_analytics.graph.string_buffers import Bytes, get_string_buffers
from athena_analytics.graph.types import Hashes, Offsets, Vertices
from athena_analytics.runtime.compilation import kernel, leaf_kernel

_FNV_OFFSET_BASIS = np.uint64(0xCBF29CE484222325)
_FNV_PRIME = np.uint64(0x100000001B3)


def hash_ids(ids: pa.Array) -> Hashes:
    """Return a 64-bit hash of each of `ids` as UTF-8: FNV-1a, followed by `mix_bits`."""
    return _hash_fnv1a(*get_string_buffers(ids))


class EdgeDigests:
    """Order-independent checksums of an edge list. Those of disjoint subsets add up modulo 2**64.

    Args:
        vertex_hashes: The result of `hash_ids` for the vertices that the edges refer to.
    """

    def __init__(self, vertex_hashes: Hashes) -> None:
        self._vertex_hashes = vertex_hashes
        self._digests = np.zeros(2, np.uint64)

    def add_edges(self, edges: pa.RecordBatch) -> None:
        """Add `edges` to both checksums.

        `edges` has the columns `source`, `target`, `weight`, `time`, `created` and a
        dictionary-encoded `relation`.
        """
        # A null relation gets the index -1, which selects the appended 0.
        relation_hashes = np.append(hash_ids(edges["relation"].dictionary), np.uint64(0))
        value_hashes = relation_hashes[edges["relation"].indices.fill_null(-1).to_numpy()]
        for salt, name in enumerate(("weight", "time", "created")):
            if edges[name].null_count < len(edges):
                value_bits = edges[name].fill_null(0).to_numpy().view(np.uint64)
                _add_column_hashes(value_hashes, value_bits, salt)
        source = np.array(edges["source"], np.int32)
        target = np.array(edges["target"], np.int32)
        _add_edge_hashes(self._vertex_hashes, source, target, value_hashes, self._digests)

    @property
    def endpoint_digest(self) -> int:
        """The checksum of the edges' endpoints."""
        return int(self._digests[0])

    @property
    def value_digest(self) -> int:
        """The checksum of the edges' endpoints, weights, relations and timestamps."""
        return int(self._digests[1])


@leaf_kernel
def mix_bits(value: np.uint64) -> np.uint64:
    """Apply SplitMix64's finaliser, in which each bit of `value` affects every output bit."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def _hash_fnv1a(offsets: Offsets, data: Bytes) -> Hashes:
    """Return the mixed FNV-1a hash of each string `data[offsets[i]:offsets[i + 1]]`."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(hashes)):
        state = _FNV_OFFSET_BASIS
        for offset in range(offsets[i], offsets[i + 1]):
            state = (state ^ np.uint64(data[offset])) * _FNV_PRIME
        hashes[i] = mix_bits(state)
    return hashes


@kernel
def _add_column_hashes(value_hashes: Hashes, value_bits: Hashes, salt: int) -> None:
    """Add `mix_bits(value_bits) * (2 * salt + 1)` to `value_hashes`, elementwise.

    A value of 0 adds nothing, so it is equivalent to a missing column.
    """
    for e in range(len(value_hashes)):
        value_hashes[e] += mix_bits(value_bits[e]) * np.uint64(2 * salt + 1)


@kernel
def _add_edge_hashes(
    vertex_hashes: Hashes, source: Vertices, target: Vertices, value_hashes: Hashes, digests: Hashes
) -> None:
    """Add each edge's endpoint hash to `digests[0]`, and its full hash to `digests[1]`."""
    endpoint_sum = np.uint64(0)
    value_sum = np.uint64(0)
    for e in range(len(source)):
        endpoint_hash = mix_bits(vertex_hashes[source[e]] * np.uint64(3) + vertex_hashes[target[e]])
        endpoint_sum += endpoint_hash
        value_sum += mix_bits(endpoint_hash + value_hashes[e])
    digests[0] += endpoint_sum
    digests[1] += value_sum
