"""An assignment of vertices to communities that have ids."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT
from athena_analytics.graph.hashing import hash_ids
from athena_analytics.graph.types import Hashes, Mask, Membership

_UNMATCHED_INDEX = -2  # Differs from every group index, and from the -1 of an unassigned vertex.


@dataclass(frozen=True)
class Clustering:
    """A clustering in which vertex `v` has the id `ids[membership[v]]`.

    Attributes:
        membership: The group index of each vertex, or -1 if it is unassigned.
        ids: The id of each group, as JSON text.
    """

    membership: Membership
    ids: pa.Array

    @classmethod
    def from_community_ids(cls, community_ids: pa.Array) -> Self:
        """Group vertices by their `community_ids`. A vertex with a null id is unassigned."""
        encoded = pc.dictionary_encode(community_ids)
        membership = np.array(encoded.indices.fill_null(-1), np.int32)
        return cls(membership, encoded.dictionary.cast(TEXT))

    def to_community_ids(self) -> pa.Array:
        """Return the id of each vertex, or null if it is unassigned."""
        return self.ids.take(pa.array(self.membership, mask=self.membership < 0))

    def find_changed_vertices(self, other: Clustering) -> Mask:
        """Return a mask of the vertices whose id differs in `other`, or is null in only one."""
        # Both are translated to indexes of `other.ids`. The appended element maps -1 to -1.
        own_indexes = np.append(pc.index_in(self.ids, other.ids).fill_null(_UNMATCHED_INDEX), -1)
        other_indexes = np.append(pc.index_in(other.ids, other.ids), -1)
        is_changed: Mask = own_indexes[self.membership] != other_indexes[other.membership]
        return is_changed

    def compute_digest(self, vertex_hashes: Hashes) -> str:
        """Return a hexadecimal checksum of the pairs of `vertex_hashes` and community ids."""
        id_hashes = np.append(hash_ids(self.ids), np.uint64(0))
        checksum = int((id_hashes[self.membership] * vertex_hashes).sum())
        return f"{checksum:016x}"
