"""A cache-blocked sparse matrix-vector product, for the link analysis stages.

A row-by-row product makes one random memory access per edge. Here the edges are grouped into blocks
of targets whose sums fit in one core's cache, and are sorted by source within a block, so that
reads only move forwards. Each sum adds its terms in source order, for any thread count.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from athena_analytics.graph.types import Adjacency, Offsets, Scores
from athena_analytics.runtime.compilation import kernel
from athena_analytics.runtime.parallel import run_ranges

_BLOCK_COUNT_BITS = 4  # About 16 blocks, to distribute among the threads.
_MIN_BLOCK_BITS = 13  # A smaller block would not amortise the overhead of a call.
_MAX_BLOCK_BITS = 16  # A target's offset in its block must fit in a uint16.


class _EdgeBlocks(NamedTuple):
    """The m edges in coordinate format. Block b is the range [`offsets[b]`, `offsets[b + 1]`)."""

    offsets: Offsets
    sources: NDArray[np.uint32]
    targets: NDArray[np.uint16]  # Relative to the first vertex of the block.
    coefficients: Scores


class BlockedMatrix:
    """The matrix M with M[v, u] = weight(u, v) / `divisors[u]`, for each edge (u, v) of `view`.

    `divisors` has shape (n,). Column u is zero if `divisors[u]` is 0.
    """

    def __init__(self, view: Adjacency, divisors: Scores) -> None:
        vertex_count = len(divisors)
        edge_count = len(view.indices)
        block_bits = vertex_count.bit_length() - _BLOCK_COUNT_BITS
        self._block_bits = min(max(block_bits, _MIN_BLOCK_BITS), _MAX_BLOCK_BITS)
        self._blocks = _EdgeBlocks(
            # One entry for a partial last block, and two more for the counting sort.
            offsets=np.zeros((vertex_count >> self._block_bits) + 3, np.int64),
            sources=np.empty(edge_count, np.uint32),
            targets=np.empty(edge_count, np.uint16),
            coefficients=np.empty(edge_count),
        )
        _sort_edges_by_block(view, divisors, self._block_bits, self._blocks)

    def multiply_vector(self, vector: Scores) -> Scores:
        """Return M @ `vector`: for each vertex, the weighted sum over its incoming edges."""
        product = np.empty_like(vector)
        self.multiply_by_block(vector, product, lambda _: None)
        return product

    def multiply_by_block[T](
        self, vector: Scores, product: Scores, process_block: Callable[[slice], T]
    ) -> list[T]:
        """Write M @ `vector` to `product`, and return the results of `process_block` in order.

        `process_block` is called with each block's slice while that block is in the CPU cache.
        """

        def multiply_range(start: int, stop: int, _thread: int) -> T:
            _multiply_block(self._blocks, start >> self._block_bits, vector, product[start:stop])
            return process_block(slice(start, stop))

        return run_ranges(multiply_range, len(vector), 1 << self._block_bits)


@kernel
def _sort_edges_by_block(
    view: Adjacency, divisors: Scores, block_bits: int, blocks: _EdgeBlocks
) -> None:
    """Fill `blocks` with the edges of `view`, by a stable counting sort on the target's block.

    `offsets[b + 1]` is the write cursor of block b, and advances from its start to its end.
    """
    indptr, indices, weights = view
    offsets, sources, targets, coefficients = blocks
    for v in indices:
        offsets[(v >> block_bits) + 2] += 1
    for block in range(1, len(offsets)):
        offsets[block] += offsets[block - 1]
    for u in range(len(divisors)):
        for e in range(indptr[u], indptr[u + 1]):
            block = indices[e] >> block_bits
            offset = offsets[block + 1]
            offsets[block + 1] += 1
            sources[offset] = u
            targets[offset] = indices[e] - (block << block_bits)
            weight = weights[e] if len(weights) else 1.0
            coefficients[offset] = weight / divisors[u] if divisors[u] else 0.0


@kernel
def _multiply_block(blocks: _EdgeBlocks, block: int, vector: Scores, product: Scores) -> None:
    """Write the rows of M @ `vector` that belong to `block` to `product`, which has their shape."""
    offsets, sources, targets, coefficients = blocks
    for v in range(len(product)):
        product[v] = 0.0
    for e in range(np.uint64(offsets[block]), np.uint64(offsets[block + 1])):
        product[targets[e]] += coefficients[e] * vector[sources[e]]
