"""A compact set of a batch's scopes, ids and names, against which a run erases its history."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.summaries import truncate_names
from athena_analytics.graph.hashing import hash_ids
from athena_analytics.graph.types import Hashes, Mask


class EntityHashes:
    """The `CurrentValues` of `entities`, as 64-bit hashes."""

    def __init__(self, entities: Iterable[pa.RecordBatch]) -> None:
        chunks = [np.zeros(1, np.uint64)]  # A sentinel that is not greater than any hash.
        for batch in entities:
            names = truncate_names(pc.coalesce(batch["name"], batch["_id"]))
            chunks.append(np.unique(_hash_strings(batch["scope"])))
            chunks.append(_hash_within_scopes(batch["scope"], batch["_id"]))
            chunks.append(_hash_within_scopes(batch["scope"], names))
        self._sorted_hashes = np.sort(np.concatenate(chunks))

    def contains_scopes(self, scopes: pa.Array) -> Mask:
        """Return whether each of `scopes` has an entity."""
        return self._contains_hashes(_hash_strings(scopes))

    def contains_texts(self, scopes: pa.Array, texts: pa.Array) -> Mask:
        """Return whether each of `texts` is an id or a name in its element of `scopes`."""
        return self._contains_hashes(_hash_within_scopes(scopes, texts))

    def _contains_hashes(self, hashes: Hashes) -> Mask:
        indexes = np.searchsorted(self._sorted_hashes, hashes, "right") - 1
        is_member: Mask = self._sorted_hashes[indexes] == hashes
        return is_member


def _hash_strings(strings: pa.Array) -> Hashes:
    return hash_ids(strings.fill_null(""))


def _hash_within_scopes(scopes: pa.Array, strings: pa.Array) -> Hashes:
    # The odd multiplier makes the combination asymmetric in scope and string.
    return _hash_strings(scopes) * np.uint64(3) + _hash_strings(strings)
