"""A priority queue of vertices for kernels: an implicit 4-ary min-heap.

Entry i has the children 4i + 1 to 4i + 4. The tree has half the depth of a binary heap, and the
minimum child is selected without a branch. The caller tracks the size. The four keys past the end
are infinite, so no child needs a bounds check.
"""

from typing import NamedTuple

import numpy as np

from athena_analytics.graph.types import Scores, Vertices
from athena_analytics.runtime.compilation import leaf_kernel

_SENTINEL_COUNT = 4


class Heap(NamedTuple):
    """The parallel arrays of a heap, each of shape (capacity + 4,). Index 0 has the minimum key."""

    keys: Scores
    vertices: Vertices


def allocate_heap(capacity: int) -> Heap:
    """Return an empty heap for `capacity` entries. Only the pages that are used take memory."""
    array_length = capacity + _SENTINEL_COUNT
    heap = Heap(np.empty(array_length), np.empty(array_length, np.int32))
    heap.keys[:_SENTINEL_COUNT] = np.inf
    return heap


@leaf_kernel
def push_entry(heap: Heap, size: int, key: float, vertex: np.int32) -> None:
    """Insert `vertex` with the priority `key` into `heap`, which has `size` entries."""
    keys, vertices = heap
    keys[size + _SENTINEL_COUNT] = np.inf
    index = size
    while index and key < keys[(index - 1) >> 2]:
        parent = (index - 1) >> 2
        keys[index] = keys[parent]
        vertices[index] = vertices[parent]
        index = parent
    keys[index] = key
    vertices[index] = vertex


@leaf_kernel
def remove_min_entry(heap: Heap, size: int) -> None:
    """Remove the entry at index 0 from `heap`, which has `size` entries."""
    keys, vertices = heap
    last = size - 1
    key = keys[last]
    vertex = vertices[last]
    keys[last] = np.inf
    index = 0
    while 4 * index + 1 < last:
        first_child = 4 * index + 1
        left_min = first_child + (keys[first_child + 1] < keys[first_child])
        right_min = first_child + 2 + (keys[first_child + 3] < keys[first_child + 2])
        min_child = left_min + (right_min - left_min) * (keys[right_min] < keys[left_min])
        if keys[min_child] >= key:
            break
        keys[index] = keys[min_child]
        vertices[index] = vertices[min_child]
        index = min_child
    if last:
        keys[index] = key
        vertices[index] = vertex
