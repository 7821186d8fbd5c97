"""The update step of label propagation and SLPA: a vertex selects a label by its neighbours' vote.

label(v) = argmax over labels l of the sum, over neighbours u with the label l,
           of weight(u, v) * multiplier(u)
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from athena_analytics.algorithms.catalogue.labels import VotingParams
from athena_analytics.graph import views
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Hashes, Membership, Offsets, Scores, Undirected, Vertices
from athena_analytics.runtime.compilation import leaf_kernel, prefetch
from athena_analytics.runtime.parallel import get_thread_count, run_ranges

_RANDOM, _SMALLEST, _SMALLEST_OR_OWN = range(3)
_TIE_BREAKS = {"random": _RANDOM, "smallest": _SMALLEST, "smallest_or_own": _SMALLEST_OR_OWN}
# Weights are float32, so weighted sums tie within this fraction. Unweighted counts are exact.
_RELATIVE_TOLERANCE = 2e-7
_MIN_SLOT_COUNT = 1024
_HASH_MULTIPLIER = 0x1E3779B97F4A7C15
_VERTICES_PER_CHUNK = 4096


class _VotingGraph(NamedTuple):
    """An undirected CSR view, and a vote multiplier per vertex. An empty array means all are 1."""

    indptr: Offsets
    indices: Vertices
    weights: NDArray[np.float32]
    multipliers: Scores


class _VoteTable(NamedTuple):
    """A hash table of votes by label, with linear probing.

    Each vertex uses only a prefix that fits its degree, which stays in the CPU cache. A slot with
    0 votes is free, and all slots are free between vertices.
    """

    labels: Membership
    votes: Scores
    used_slots: NDArray[np.uint32]  # In order of first occurrence among the neighbours.


class VoteCounter:
    """Counts the votes of each vertex's neighbours in `graph`, with one hash table per thread.

    Args:
        graph: The graph. Direction and self-loops are ignored.
        params: Selects the weight of a vote.
        tie_break: `random`, `smallest` or `smallest_or_own`, as for the stage parameter `ties`.
        multipliers: Shape (n,). The factor of each vertex's vote, or None if all are 1.
    """

    def __init__(
        self,
        graph: NumberedGraph,
        params: VotingParams,
        tie_break: str,
        multipliers: Scores | None = None,
    ) -> None:
        self.view = _get_voting_view(graph, params)
        self._graph = _VotingGraph(*self.view, np.empty(0) if multipliers is None else multipliers)
        self._hashes = graph.hashes
        self._tie_break = _TIE_BREAKS[tie_break]
        max_degree = int(np.diff(self.view.indptr).max(initial=0))
        capacity = max(_MIN_SLOT_COUNT, 4 * max_degree)
        self._tables = [
            _VoteTable(
                np.zeros(capacity, np.int32), np.zeros(capacity), np.zeros(capacity, np.uint32)
            )
            for _ in range(get_thread_count())
        ]

    def select_labels(self, labels: Membership, vertices: Vertices, salt: np.uint64) -> Membership:
        """Return the new label of each of `vertices`, given the current `labels` of all vertices.

        A label of -1 casts no vote, and a vertex without votes keeps its label. `salt` seeds the
        random tie-breaks.
        """
        new_labels = np.empty(len(vertices), np.int32)
        odd_salt = salt | np.uint64(1)

        def select_range(start: int, stop: int, thread: int) -> None:
            _fill_new_labels(
                self._graph,
                labels,
                vertices[start:stop],
                self._tie_break,
                self._hashes,
                odd_salt,
                self._tables[thread],
                new_labels[start:stop],
            )

        run_ranges(select_range, len(vertices), range_size=_VERTICES_PER_CHUNK)
        return new_labels


def _get_voting_view(graph: NumberedGraph, params: VotingParams) -> Undirected:
    """Return the undirected view of `graph` with vote weights, which are empty if all are 1."""
    if params.weighted or (params.repeats and graph.weight is None):
        return graph.undirected
    if params.repeats:
        return views.build_undirected_view(graph.vertex_count, graph.source, graph.target, None)
    return graph.undirected._replace(weights=np.empty(0, np.float32))


@leaf_kernel
def _fill_new_labels(
    graph: _VotingGraph,
    labels: Membership,
    vertices: Vertices,
    tie_break: int,
    hashes: Hashes,
    salt: np.uint64,
    table: _VoteTable,
    new_labels: Membership,
) -> None:
    """Write the label that each of `vertices` selects to the same index of `new_labels`."""
    is_unweighted = len(graph.weights) == len(graph.multipliers) == 0
    tie_factor = 1.0 if is_unweighted else 1 - _RELATIVE_TOLERANCE
    for i in range(len(vertices)):
        _prefetch_next_vertices(graph, labels, hashes, vertices, i)
        v = vertices[i]
        current_label = labels[v]
        new_labels[i] = current_label
        if is_unweighted and _has_majority(graph, labels, v):
            continue
        label_count, max_votes = _count_votes(graph, labels, v, table)
        # Clear the table, and move the slots that tie for the maximum to the front.
        tie_count = 0
        is_current_tied = False
        for j in range(label_count):
            slot = table.used_slots[np.uint64(j)]
            is_tied = table.votes[slot] >= max_votes * tie_factor
            table.used_slots[np.uint64(tie_count)] = slot
            table.votes[slot] = 0
            tie_count += is_tied
            is_current_tied |= is_tied & (table.labels[slot] == current_label)
        if tie_count == 0 or (tie_break == _RANDOM and is_current_tied):
            continue
        if tie_break == _RANDOM:
            random_bits = hashes[v] * salt >> np.uint64(32)
            tie_index = random_bits * np.uint64(tie_count) >> np.uint64(32)
            new_labels[i] = table.labels[table.used_slots[tie_index]]
            continue
        includes_current = (
            tie_break == _SMALLEST_OR_OWN
            and tie_count == label_count
            and max_votes <= 1
            and current_label >= 0
        )
        min_label = current_label if includes_current else table.labels[table.used_slots[0]]
        for j in range(tie_count):
            min_label = min(min_label, table.labels[table.used_slots[j]])
        new_labels[i] = min_label


@leaf_kernel
def _prefetch_next_vertices(
    graph: _VotingGraph, labels: Membership, hashes: Hashes, vertices: Vertices, i: int
) -> None:
    """Prefetch the data of the vertices after `vertices[i]`.

    Each load needs the result of the previous one, so the prefetch distances are staggered.
    """
    indptr = graph.indptr
    indices = graph.indices
    last = len(vertices) - 1
    prefetch(indptr, vertices[min(i + 16, last)])
    far_vertex = vertices[min(i + 8, last)]
    near_vertex = vertices[min(i + 2, last)]
    prefetch(labels, far_vertex)
    prefetch(hashes, far_vertex)
    prefetch(indices, indptr[far_vertex])
    prefetch(indices, indptr[far_vertex] + 16)
    for e in range(np.uint64(indptr[near_vertex]), np.uint64(indptr[near_vertex + 1])):
        prefetch(labels, indices[e])


@leaf_kernel
def _has_majority(graph: _VotingGraph, labels: Membership, v: int) -> bool:
    """Return whether over half of the neighbours of `v` have its label: the usual case later on."""
    start = np.uint64(graph.indptr[v])
    stop = np.uint64(graph.indptr[v + 1])
    match_count = 0
    for e in range(start, stop):
        match_count += labels[np.uint32(graph.indices[e])] == labels[v]
    return bool(labels[v] >= 0 and 2 * match_count > np.int64(stop - start))


@leaf_kernel
def _count_votes(
    graph: _VotingGraph, labels: Membership, v: int, table: _VoteTable
) -> tuple[int, float]:
    """Add the votes for `v` to `table`; return the number of labels and their maximum votes."""
    indptr, indices, weights, multipliers = graph
    slot_mask = _MIN_SLOT_COUNT - 1
    while slot_mask < 2 * (indptr[v + 1] - indptr[v]):
        slot_mask = 2 * slot_mask + 1
    label_count = 0
    max_votes = 0.0
    for e in range(np.uint64(indptr[v]), np.uint64(indptr[v + 1])):
        u = np.uint32(indices[e])
        label = labels[u]
        vote = np.float64(weights[e]) if len(weights) else 1.0
        if len(multipliers):
            vote *= multipliers[u]
        if label < 0 or vote == 0:
            continue
        slot = np.uint32((label * _HASH_MULTIPLIER >> 31) & slot_mask)
        while (table.votes[slot] != 0) & (table.labels[slot] != label):
            slot = np.uint32((slot + 1) & slot_mask)
        table.labels[slot] = label
        table.used_slots[np.uint64(label_count)] = slot
        label_count += table.votes[slot] == 0
        table.votes[slot] += vote
        max_votes = max(max_votes, table.votes[slot])
    return label_count, max_votes
