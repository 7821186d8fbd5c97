"""Find the conversations among edges, and derive co-occurrence edges from them.

Most edges of a conversation start at the speaker, so the only evidence for the subject of a
low-degree entity is often the set of entities that co-occur with it.

A conversation key, which `conversation_keys.py` defines, is treated as a timestamp here. A *vertex
key* has one in its upper 32 bits, and a vertex in its lower 32 bits.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from athena_analytics.algorithms.communities.conversation_keys import (
    ConversationKeys,
    EdgeKeys,
    TimestampKeys,
)
from athena_analytics.algorithms.communities.level import int64
from athena_analytics.graph.types import Counts, Mask, Scores, Vertices
from athena_analytics.runtime.compilation import kernel, leaf_kernel, prefetch
from athena_analytics.runtime.parallel import get_thread_count, run_blocks

_VertexKeys = NDArray[np.int64]

MIN_CONVERSATION_SIZE = 3
MAX_CONVERSATION_SIZE = 20  # More vertices with one timestamp indicate a bulk import.
# A vertex with a higher degree has enough edges of its own to determine its subject.
MAX_LOW_DEGREE = 6
# The total co-occurrence weight of one member, in units of the conversation's minimum edge weight.
COOCCURRENCE_WEIGHT = 4.0
# Timestamp keys that differ only in these low bits form one window of about 65 seconds. A window
# is always processed as a whole.
TIMESTAMP_WINDOW_BITS = 16

# The offsets between consecutive timestamps of a clock with second or millisecond resolution.
_CLOCK_TICKS_MILLISECONDS = (-1000, -1, 1, 1000)
# The size of the hashed bitmap that selects the timestamps worth sorting.
_BITMAP_BITS = 22
_HASH_MULTIPLIER = 0x3779B1E5
_KEYS_PER_BLOCK = 200_000


class Edges(NamedTuple):
    """An edge list, as parallel arrays. `weight` is empty if every weight is 1."""

    source: Vertices
    target: Vertices
    weight: Scores

    @classmethod
    def from_arrays(cls, source: Vertices, target: Vertices, weight: Scores | None) -> Self:
        """Return the edges from `source` to `target`. A `weight` of None means all are 1."""
        return cls(source, target, np.empty(0) if weight is None else weight)


class Conversations(NamedTuple):
    """The co-occurrence edges, and the number of conversations in which each vertex is speaker."""

    cooccurrence_edges: Edges
    speaker_counts: Counts


class _DisjointSets(NamedTuple):
    """A union-find forest over the endpoints of the edges with one timestamp.

    Attributes:
        node_by_vertex: Shape (n,). Each vertex's node, which indexes the other arrays. All entries
            are -1 between uses.
        vertex: The vertex of each node.
        parent: The parent of each node. A root is its own parent.
        next_node: The next node in a circular list of the set's nodes.
        size: The size of the set. Valid only at a root.
        min_weight: The minimum edge weight in the set. Valid only at a root.
    """

    node_by_vertex: Vertices
    vertex: Vertices
    parent: Vertices
    next_node: Vertices
    size: Vertices
    min_weight: Scores


def find_conversations(edges: Edges, keys: ConversationKeys, degrees: Vertices) -> Conversations:
    """Return the co-occurrence edges and speaker counts of the conversations among `edges`.

    A conversation is a connected component of the positive-weight edges that share a key,
    with 3 to 20 vertices. Its speaker is the smallest of its vertices of maximum degree, and must
    have a neighbour outside it. Two other members get a co-occurrence edge if the degree of either
    is at most `MAX_LOW_DEGREE`, with the weight

        minimum edge weight in the conversation * COOCCURRENCE_WEIGHT / (size - 1)

    A component without a co-occurrence edge is not a conversation. Neither is one whose speaker
    has an edge one second or one millisecond away, in the same window. That indicates a writer
    that timestamps each edge separately, so that equal timestamps are a coincidence.

    Args:
        edges: The m edges of the graph.
        keys: Their conversation keys.
        degrees: Shape (n,). The number of distinct neighbours of each vertex.
    """
    vertex_count = len(degrees)
    if _is_one_import(edges, keys):
        keys = ConversationKeys([])
    edge_keys = _sort_relevant_edges(edges, keys, degrees)
    # Split the keys into blocks of whole windows.
    window_shift = np.uint64(32 + TIMESTAMP_WINDOW_BITS)
    window_starts = edge_keys[::_KEYS_PER_BLOCK] >> window_shift << window_shift
    blocks = np.split(edge_keys, np.searchsorted(edge_keys, window_starts))[1:]
    node_maps = np.full((get_thread_count() if blocks else 0, vertex_count), -1, np.int32)

    def process_block(block: int, thread: int) -> list[np.ndarray]:
        """Return the sources, targets and weights of the co-occurrence edges, and the speakers."""
        cooccurrences, speaker_keys, edge_counts = _list_cooccurrence_edges(
            edges, blocks[block], degrees, node_maps[thread]
        )
        is_conversation = ~_has_edge_at_adjacent_tick(edges, blocks[block], speaker_keys)
        edge_mask = np.repeat(is_conversation, edge_counts)
        speakers = speaker_keys[is_conversation].astype(np.int32)
        return [*(column[edge_mask] for column in cooccurrences), speakers]

    block_results = run_blocks(process_block, len(blocks))
    no_vertices = np.empty(0, np.int32)
    empty_result = (no_vertices, no_vertices, np.empty(0), no_vertices)
    columns = zip(empty_result, *block_results, strict=True)
    source, target, weight, speakers = map(np.concatenate, columns)
    speaker_counts = np.bincount(speakers, minlength=vertex_count)
    return Conversations(Edges(source, target, weight), speaker_counts)


def _is_one_import(edges: Edges, keys: ConversationKeys) -> bool:
    """Return whether all `edges` have the same keys, so that none is outside a conversation."""
    return (
        not len(keys.source_keys)
        and all(len(column) and column.min() == column.max() for column in keys.timestamp_columns)
        and bool(edges.weight.min(initial=1) > 0)
    )


def _sort_relevant_edges(edges: Edges, keys: ConversationKeys, degrees: Vertices) -> EdgeKeys:
    """Return the sorted edge keys, without timestamps that cannot affect a co-occurrence edge."""
    timestamp_columns, source_keys = keys
    is_low_degree = degrees <= MAX_LOW_DEGREE
    bitmap = np.zeros(2**_BITMAP_BITS, np.bool_)
    for timestamps in timestamp_columns:
        _mark_relevant_timestamps(edges, timestamps, is_low_degree, bitmap)
    edge_keys = np.empty(
        len(source_keys) + len(timestamp_columns) * len(edges.source) + 1, np.uint64
    )
    key_count = len(source_keys)
    edge_keys[:key_count] = source_keys
    for i, timestamps in enumerate(timestamp_columns):
        previous_timestamps = timestamp_columns[i - 1] if i else timestamps[:0]
        key_count += _fill_edge_keys(timestamps, previous_timestamps, bitmap, edge_keys[key_count:])
    edge_keys = edge_keys[:key_count]
    edge_keys.sort()
    return edge_keys


def _has_edge_at_adjacent_tick(
    edges: Edges, edge_keys: EdgeKeys, speaker_keys: _VertexKeys
) -> Mask:
    """Return, for each of `speaker_keys`, whether `edge_keys` has its vertex one clock tick away.

    Only an edge of positive weight in the same window counts.
    """
    # Shape (tick count, speaker count).
    adjacent_keys = speaker_keys + (np.array(_CLOCK_TICKS_MILLISECONDS)[:, None] << 32)
    # Filter by the low 16 bits of the timestamp first, since a block may contain a bulk import.
    bitmap = np.zeros(2**16, np.bool_)
    bitmap[(adjacent_keys >> 32).astype(np.uint16)] = True
    edge_keys = edge_keys[bitmap[(edge_keys >> np.uint64(32)).astype(np.uint16)]]
    if len(edges.weight):
        edge_keys = edge_keys[edges.weight[edge_keys.astype(np.uint32)] > 0]
    timestamp_bits = edge_keys.view(np.int64) >> 32 << 32
    edge_indices = edge_keys.astype(np.uint32)
    source_keys = timestamp_bits + edges.source[edge_indices]
    target_keys = timestamp_bits + edges.target[edge_indices]
    endpoint_keys = np.sort(np.concatenate([source_keys, target_keys]))
    lower_bounds = np.searchsorted(endpoint_keys, adjacent_keys)
    upper_bounds = np.searchsorted(endpoint_keys, adjacent_keys, "right")
    is_same_window = (adjacent_keys ^ speaker_keys) >> (32 + TIMESTAMP_WINDOW_BITS) == 0
    has_edge: Mask = ((lower_bounds < upper_bounds) & is_same_window).any(axis=0)
    return has_edge


@leaf_kernel
def _hash_timestamp(timestamp_key: int) -> int:
    """Return the bitmap index of `timestamp_key`, by multiplicative hashing."""
    return (int64(timestamp_key) * _HASH_MULTIPLIER & 0xFFFFFFFF) >> (32 - _BITMAP_BITS)


@leaf_kernel
def _mark_relevant_timestamps(
    edges: Edges, timestamps: TimestampKeys, is_low_degree: Mask, bitmap: Mask
) -> None:
    """Set `bitmap` for the `timestamps` of edges with a low-degree endpoint, and adjacent ticks."""
    for e in range(len(timestamps)):
        if is_low_degree[edges.source[e]] or is_low_degree[edges.target[e]]:
            bitmap[_hash_timestamp(timestamps[e])] = True
            for tick in _CLOCK_TICKS_MILLISECONDS:
                bitmap[_hash_timestamp(timestamps[e] + tick)] = True


@leaf_kernel
def _fill_edge_keys(
    timestamps: TimestampKeys,
    previous_timestamps: TimestampKeys,
    bitmap: Mask,
    edge_keys: EdgeKeys,
) -> int:
    """Write to `edge_keys` the edges whose `timestamps` are in `bitmap`, and return their count.

    An edge is skipped if its timestamp is 0, or equals its entry in `previous_timestamps`, which
    may be empty. The branchless append writes one key past the count.
    """
    key_count = 0
    for e in range(len(timestamps)):
        edge_keys[key_count] = np.uint64(timestamps[e]) << np.uint64(32) | np.uint64(e)
        is_new = timestamps[e] != 0 and (
            len(previous_timestamps) == 0 or timestamps[e] != previous_timestamps[e]
        )
        key_count += is_new and bitmap[_hash_timestamp(timestamps[e])]
    return key_count


@kernel
def _list_cooccurrence_edges(
    edges: Edges, edge_keys: EdgeKeys, degrees: Vertices, node_by_vertex: Vertices
) -> tuple[Edges, _VertexKeys, Counts]:
    """List the co-occurrence edges of each run of equal timestamps in the sorted `edge_keys`.

    `node_by_vertex` is scratch space of shape (n,), filled with -1.

    Returns:
        The co-occurrence edges; and, for each component that has any, the vertex key of its
        speaker and the number of its co-occurrence edges.
    """
    capacity = min(2 * len(edge_keys), len(node_by_vertex))
    sets = _DisjointSets(
        node_by_vertex,
        np.empty(capacity, np.int32),
        np.empty(capacity, np.int32),
        np.empty(capacity, np.int32),
        np.empty(capacity, np.int32),
        np.empty(capacity),
    )
    # Each list starts with a placeholder, from which numba infers its element type.
    source = [np.int32(0)]
    target = [np.int32(0)]
    weight = [0.0]
    speaker_keys = [0]
    edge_counts = [0]
    members = np.empty(MAX_CONVERSATION_SIZE, np.int32)
    stop = 0
    while stop < len(edge_keys):
        start = stop
        timestamp_key = edge_keys[start] >> np.uint64(32)
        while stop < len(edge_keys) and edge_keys[stop] >> np.uint64(32) == timestamp_key:
            stop += 1
        if stop - start < 2:
            continue
        node_count = _union_endpoints(edges, edge_keys, start, stop, sets)
        for node in range(node_count):
            size = sets.size[node]
            is_root = sets.parent[node] == node
            if not is_root or not MIN_CONVERSATION_SIZE <= size <= MAX_CONVERSATION_SIZE:
                continue
            speaker = _collect_members(sets, node, degrees, members)
            if degrees[speaker] < size:  # The speaker may have no neighbour outside the component.
                continue
            previous_length = len(source)
            for i in range(size):
                for j in range(i):
                    u = members[i]
                    v = members[j]
                    if (
                        u != speaker
                        and v != speaker
                        and min(degrees[u], degrees[v]) <= MAX_LOW_DEGREE
                    ):
                        source.append(u)
                        target.append(v)
                        weight.append(sets.min_weight[node] * (COOCCURRENCE_WEIGHT / (size - 1)))
            if len(source) > previous_length:
                speaker_keys.append(int64(edge_keys[start]) >> 32 << 32 | speaker)
                edge_counts.append(len(source) - previous_length)
    cooccurrences = Edges(np.array(source)[1:], np.array(target)[1:], np.array(weight)[1:])
    return cooccurrences, np.array(speaker_keys)[1:], np.array(edge_counts)[1:]


@leaf_kernel
def _union_endpoints(
    edges: Edges, edge_keys: EdgeKeys, start: int, stop: int, sets: _DisjointSets
) -> int:
    """Build `sets` from the edges of `edge_keys[start:stop]`, and return the number of nodes.

    It uses union by size, and skips self-loops and edges of weight 0.
    """
    node_count = 0
    for i in range(start, stop):
        prefetch_edge = np.uint32(edge_keys[min(i + 8, len(edge_keys) - 1)])
        prefetch(edges.source, prefetch_edge)
        prefetch(edges.target, prefetch_edge)
        e = np.uint32(edge_keys[i])
        weight = edges.weight[e] if len(edges.weight) else 1.0
        if weight == 0 or edges.source[e] == edges.target[e]:
            continue
        for v in (edges.source[e], edges.target[e]):
            if sets.node_by_vertex[v] < 0:
                sets.node_by_vertex[v] = node_count
                sets.parent[node_count] = node_count
                sets.next_node[node_count] = node_count
                sets.vertex[node_count] = v
                sets.size[node_count] = 1
                sets.min_weight[node_count] = np.inf
                node_count += 1
        root = _find_root(sets, edges.source[e])
        child = _find_root(sets, edges.target[e])
        if sets.size[root] < sets.size[child]:
            root, child = child, root
        sets.min_weight[root] = min(sets.min_weight[root], sets.min_weight[child], weight)
        if root != child:
            sets.parent[child] = root
            sets.size[root] += sets.size[child]
            # Swapping two successors concatenates the two circular lists.
            sets.next_node[root], sets.next_node[child] = (
                sets.next_node[child],
                sets.next_node[root],
            )
    for node in range(node_count):
        sets.node_by_vertex[sets.vertex[node]] = -1
    return node_count


@leaf_kernel
def _find_root(sets: _DisjointSets, v: int) -> int:
    """Return the root node of the set that contains vertex `v`."""
    node: int = sets.node_by_vertex[v]
    while sets.parent[node] != node:
        node = sets.parent[node]
    return node


@leaf_kernel
def _collect_members(sets: _DisjointSets, root: int, degrees: Vertices, members: Vertices) -> int:
    """Write the vertices of the set `root` to `members`, and return the speaker among them."""
    node = root
    speaker = sets.vertex[root]
    for i in range(sets.size[root]):
        v = sets.vertex[node]
        members[i] = v
        # The higher degree wins, and then the smaller vertex.
        if (degrees[v], speaker) > (degrees[speaker], v):
            speaker = v
        node = sets.next_node[node]
    return speaker  # type: ignore[no-any-return]
