"""The hashes are a stored format, so they are compared with their published definitions."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from athena_analytics.graph.hashing import EdgeDigests, hash_ids


def apply_splitmix64_finaliser(value):
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


def compute_reference_hash(text):
    """Return the FNV-1a hash of `text`, passed through SplitMix64's finaliser."""
    state = 0xCBF29CE484222325
    for byte in text.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return apply_splitmix64_finaliser(state)


@given(st.lists(st.text()), st.sampled_from([pa.string(), pa.large_string()]))
def test_hash_ids_of_sliced_array_matches_reference(ids, string_type):
    sliced_ids = pa.array(["skipped", *ids], string_type)[1:]
    assert hash_ids(sliced_ids).tolist() == list(map(compute_reference_hash, ids))


def test_hash_ids_of_integers_hashes_their_decimal_strings():
    expected = [compute_reference_hash("7"), compute_reference_hash("-1")]
    assert hash_ids(pa.array([7, -1])).tolist() == expected


def test_endpoint_digest_over_several_batches_is_sum_of_edge_hashes():
    hash_a = compute_reference_hash("a")
    hash_b = compute_reference_hash("b")
    forward_hash = apply_splitmix64_finaliser((3 * hash_a + hash_b) % 2**64)
    backward_hash = apply_splitmix64_finaliser((3 * hash_b + hash_a) % 2**64)
    expected = (600_000 * forward_hash + 5 * backward_hash) % 2**64
    source = np.repeat(np.array([0, 1], np.int32), [600_000, 5])
    ones = np.ones(len(source))
    edges = pa.record_batch(
        {
            "source": source,
            "target": 1 - source,
            "weight": ones,
            "time": ones,
            "created": ones,
            "relation": pa.nulls(len(source), pa.large_string()).dictionary_encode(),
        }
    )
    digests = EdgeDigests(hash_ids(pa.array(["a", "b"])))
    assert digests.endpoint_digest == 0
    digests.add_edges(edges[:7])
    digests.add_edges(edges[7:])
    assert digests.endpoint_digest == expected
