"""The array types that kernels share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Offsets = NDArray[np.int64]
Vertices = NDArray[np.int32]
Membership = NDArray[np.int32]
Counts = NDArray[np.int64]
Scores = NDArray[np.float64]
Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]


class Adjacency(NamedTuple):
    """A CSR adjacency matrix, in which each row is sorted by neighbour and then by weight.

    The neighbours of `v` are `indices[indptr[v]:indptr[v + 1]]`. `weights` is aligned with
    `indices`, or is empty if every weight is 1.
    """

    indptr: Offsets
    indices: Vertices
    weights: Scores


class Undirected(NamedTuple):
    """A symmetric CSR matrix without self-loops or duplicates, with rows sorted by neighbour.

    The weight of a pair is the sum of its edges' weights in both directions, divided by the result
    of `compute_weight_unit`, so that any finite weights fit in float32. A positive weight never
    underflows to 0. Without `weights`, this is the simple undirected graph.
    """

    indptr: Offsets
    indices: Vertices
    weights: NDArray[np.float32]
