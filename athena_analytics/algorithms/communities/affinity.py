"""Convert edge weights to affinities, which estimate whether two vertices share a subject.

A person is adjacent to nearly every entity that they have mentioned, so clustering the raw weights
groups a graph by person. Affinities add the co-occurrence edges of conversations, and discount the
edges of hubs and of frequent speakers:

    affinity(u, v) = (weight(u, v) + cooccurrence(u, v)) * min(factor(u) * factor(v), 0.4)
    factor(v) = 1 / sqrt(max(degree(v), 1) * max(speaker_count(v) / 2, 1))
"""

import numpy as np
from numpy.typing import NDArray

from athena_analytics.algorithms.communities.contraction import contract_level
from athena_analytics.algorithms.communities.conversation_keys import ConversationKeys
from athena_analytics.algorithms.communities.conversations import (
    Conversations,
    Edges,
    find_conversations,
)
from athena_analytics.algorithms.communities.level import build_base_level
from athena_analytics.graph import views
from athena_analytics.graph.types import Counts, Scores, Undirected, Vertices
from athena_analytics.runtime.compilation import kernel, leaf_kernel
from athena_analytics.runtime.parallel import run_ranges

# The maximum fraction of its weight that an edge keeps. The cap makes the discount uniform among
# vertices of degree 2 or 3, none of which is a hub.
MAX_DISCOUNT_FACTOR = 0.4
_MIN_POSITIVE_WEIGHT = float(np.finfo(np.float32).smallest_subnormal)


def find_view_conversations(
    view: Undirected, edges: Edges, keys: ConversationKeys
) -> Conversations:
    """Return the conversations among `edges`, with weights in the weight unit of `view`.

    `view` must be the undirected view of `edges`. `keys` are their conversation keys.
    """
    degrees = np.diff(view.indptr).astype(np.int32)
    cooccurrences, speaker_counts = find_conversations(edges, keys, degrees)
    unit = views.compute_weight_unit(edges.weight if len(edges.weight) else None)
    return Conversations(cooccurrences._replace(weight=cooccurrences.weight / unit), speaker_counts)


def compute_affinities(view: Undirected, conversations: Conversations | None = None) -> Undirected:
    """Return `view` with the co-occurrence edges of `conversations`, and with discounted weights.

    Without co-occurrence edges, the result shares its `indptr` and `indices` with `view`.
    """
    degrees = np.diff(view.indptr).astype(np.int32)
    vertex_count = len(degrees)
    if conversations is None:
        speaker_counts = np.zeros(vertex_count, np.int64)
    else:
        speaker_counts = conversations.speaker_counts
    if conversations is not None and len(conversations.cooccurrence_edges.source):
        view = add_views(
            view,
            views.build_undirected_view(vertex_count, *conversations.cooccurrence_edges, unit=1),
        )
        discounted_weights = view.weights  # This is a new array, so it can be overwritten.
    else:
        discounted_weights = np.empty_like(view.weights)
    factors = compute_discount_factors(degrees, speaker_counts)

    def discount_range(start: int, stop: int, _thread: int) -> None:
        _discount_rows(view, factors, start, stop, discounted_weights)

    run_ranges(discount_range, vertex_count)
    return view._replace(weights=discounted_weights)


def merge_aliases(
    view: Undirected, representatives: Vertices
) -> tuple[Undirected, Vertices, Vertices]:
    """Contract each set of aliases in `view` to one vertex.

    `representatives` has shape (n,), with the first alias of each vertex, or the vertex itself.

    Returns:
        The contracted view; the vertex of `view` that each of its vertices represents; and the
        contracted vertex of each vertex of `view`.
    """
    is_representative = representatives == np.arange(len(representatives))
    remaining_vertices = np.flatnonzero(is_representative).astype(np.int32)
    contracted_vertices = (np.cumsum(is_representative, dtype=np.int32) - 1)[representatives]
    if len(remaining_vertices) < len(representatives):
        level = contract_level(build_base_level(view), contracted_vertices, len(remaining_vertices))
        view = Undirected(level.indptr, level.indices, level.weights)
    return view, remaining_vertices, contracted_vertices


def compute_discount_factors(degrees: Vertices, speaker_counts: Counts) -> Scores:
    """Return each vertex's discount factor, from its entries in `degrees` and `speaker_counts`.

    A speaker count of 1 or 2 may be a coincidence, and is not discounted.
    """
    factors: Scores = 1 / np.sqrt(np.maximum(degrees, 1) * np.maximum(speaker_counts / 2, 1))
    return factors


@leaf_kernel
def _discount_rows(
    view: Undirected,
    factors: Scores,
    start: int,
    stop: int,
    discounted_weights: NDArray[np.float32],
) -> None:
    """Fill `discounted_weights` for the rows in [`start`, `stop`). No weight underflows to 0."""
    for v in range(start, stop):
        for e in range(np.uint64(view.indptr[v]), np.uint64(view.indptr[v + 1])):
            factor = min(factors[v] * factors[np.uint32(view.indices[e])], MAX_DISCOUNT_FACTOR)
            weight = view.weights[e] * factor
            discounted_weights[e] = max(weight, _MIN_POSITIVE_WEIGHT) if weight > 0 else 0


@kernel
def add_views(left: Undirected, right: Undirected) -> Undirected:
    """Return the matrix sum of `left` and `right`, by merging their sorted rows."""
    capacity = len(left.indices) + len(right.indices)
    vertex_count = len(left.indptr) - 1
    indptr = np.zeros(vertex_count + 1, np.int64)
    indices = np.empty(capacity, np.int32)
    weights = np.empty(capacity, np.float32)
    i = j = 0
    entry_count = 0
    for v in range(vertex_count):
        while i < left.indptr[v + 1] or j < right.indptr[v + 1]:
            # `vertex_count` is the sentinel for an exhausted row.
            left_neighbour = left.indices[i] if i < left.indptr[v + 1] else vertex_count
            right_neighbour = right.indices[j] if j < right.indptr[v + 1] else vertex_count
            indices[entry_count] = min(left_neighbour, right_neighbour)
            weights[entry_count] = 0
            if left_neighbour <= right_neighbour:
                weights[entry_count] += left.weights[i]
                i += 1
            if right_neighbour <= left_neighbour:
                weights[entry_count] += right.weights[j]
                j += 1
            entry_count += 1
        indptr[v + 1] = entry_count
    return Undirected(indptr, indices[:entry_count], weights[:entry_count])
