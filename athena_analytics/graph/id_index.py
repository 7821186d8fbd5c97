"""A hash table from vertex ids to positions, with open addressing and linear probing.

The library alternatives do not fit. Arrow's `index_in` rebuilds its table for each batch, and a
DuckDB join needs several times the memory. DuckDB's `hash` function collides for many ids that
differ in only two characters, such as ids of the form `Tools/u3-entity17`.
"""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.graph.hashing import mix_bits
from athena_analytics.graph.string_buffers import Bytes, get_string_buffers
from athena_analytics.graph.types import Hashes, Offsets, Vertices
from athena_analytics.runtime.compilation import kernel, leaf_kernel, prefetch

_PREFETCH_DISTANCE = 24  # In lookups.
_WORD_BYTES = 8


class IdIndex:
    """A thread-safe index of `ids`, which takes 24 to 48 bytes per id.

    Only 64-bit hashes are compared, which costs one memory access instead of three for strings. If
    two different `ids` collide, all are rehashed with another seed, so every indexed id is found at
    its own position. With a million ids, the false positive rate for an absent id is below 1e-13.
    """

    def __init__(self, ids: pa.Array) -> None:
        slot_count = 1 << (3 * len(ids) // 2).bit_length()
        for seed in itertools.count():
            self._seed = seed
            # Each slot is (hash, position + 1). The second value is 0 in an empty slot.
            self._slots = np.zeros((slot_count, 2), np.uint64)
            inserted_count = _insert_hashes(
                self._slots, _hash_words(*get_string_buffers(ids), seed)
            )
            if inserted_count == len(ids) or inserted_count >= pc.count_distinct(ids).as_py():
                break

    def find_positions(self, query_ids: pa.Array) -> Vertices:
        """Return the first position of each of `query_ids`, or -1 if it is null or not indexed."""
        positions = _find_hashes(
            self._slots, _hash_words(*get_string_buffers(query_ids), self._seed)
        )
        if query_ids.null_count:
            positions[query_ids.is_null().to_numpy(zero_copy_only=False)] = -1
        return positions


def hash_strings(strings: pa.Array) -> Hashes:
    """Return a 64-bit hash of each of `strings`, with null hashed as the empty string.

    Unlike those of `hash_ids`, the values may change between releases.
    """
    if strings.null_count:
        strings = strings.fill_null("")
    return _hash_words(*get_string_buffers(strings), 0)


@kernel
def _hash_words(offsets: Offsets, data: Bytes, seed: int) -> Hashes:
    """Return a hash of each string `data[offsets[i]:offsets[i + 1]]`, read in 64-bit words.

    `hash_ids` reads single bytes, and cannot be changed because its values are stored.
    """
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(hashes)):
        start = offsets[i]
        stop = offsets[i + 1]
        state = mix_bits(np.uint64((seed << 40) + stop - start))
        last_word = np.uint64(0)
        if stop - start < _WORD_BYTES:
            for offset in range(start, stop):
                last_word = last_word << np.uint64(8) | np.uint64(data[offset])
        else:
            for offset in range(start, stop - _WORD_BYTES, _WORD_BYTES):
                state = mix_bits(state ^ _read_word(data, offset))
            last_word = _read_word(data, stop - _WORD_BYTES)
        hashes[i] = mix_bits(state ^ last_word)
    return hashes


@leaf_kernel
def _read_word(data: Bytes, offset: int) -> np.uint64:
    """Return the little-endian word at `data[offset]`. Unsigned indexes make this a single load."""
    word = np.uint64(0)
    for i in range(_WORD_BYTES):
        word |= np.uint64(data[np.uint64(offset) + np.uint64(i)]) << np.uint64(8 * i)
    return word


@kernel
def _insert_hashes(slots: Hashes, hashes: Hashes) -> int:
    """Insert the `hashes` that are not yet in `slots`, and return how many were inserted."""
    inserted_count = 0
    for i in range(len(hashes)):
        slot = _find_slot(slots, hashes, i)
        if not slots[slot, 1]:
            slots[slot, 0] = hashes[i]
            slots[slot, 1] = i + 1
            inserted_count += 1
    return inserted_count


@kernel
def _find_hashes(slots: Hashes, hashes: Hashes) -> Vertices:
    """Return the position that `slots` stores for each of `hashes`, or -1."""
    positions = np.empty(len(hashes), np.int32)
    for i in range(len(hashes)):
        positions[i] = np.int64(slots[_find_slot(slots, hashes, i), 1]) - 1
    return positions


@leaf_kernel
def _find_slot(slots: Hashes, hashes: Hashes, i: int) -> np.uint64:
    """Return the index of the slot that contains `hashes[i]`, or of the empty slot for it."""
    mask = np.uint64(len(slots) - 1)
    upcoming_hash = hashes[min(i + _PREFETCH_DISTANCE, len(hashes) - 1)]
    prefetch(slots, np.uint64(2) * (upcoming_hash & mask))
    slot: np.uint64 = hashes[i] & mask
    while slots[slot, 1] and slots[slot, 0] != hashes[i]:
        slot = (slot + np.uint64(1)) & mask
    return slot
