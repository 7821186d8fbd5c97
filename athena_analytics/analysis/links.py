"""The strongest links of each topic: the sibling topics with the most adjacent vertex pairs."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from athena_analytics.algorithms.communities.contraction import split_groups_into_blocks
from athena_analytics.algorithms.communities.membership import Groups, list_members
from athena_analytics.analysis.limits import MAX_TOPIC_LINKS
from athena_analytics.analysis.topic_tree import TopicTree
from athena_analytics.analysis.vertex_metrics import VertexMetrics
from athena_analytics.graph.types import Counts, Membership, Undirected, Vertices
from athena_analytics.runtime.compilation import leaf_kernel, prefetch
from athena_analytics.runtime.parallel import get_thread_count, run_blocks

# Prefetch distances, in members.
_INDPTR_PREFETCH_DISTANCE = 16
_ROW_PREFETCH_DISTANCE = 8
_INDICES_PER_CACHE_LINE = 16


class TopicLinks(NamedTuple):
    """The strongest links of each topic, as two arrays of shape (topic_count, `MAX_TOPIC_LINKS`).

    Attributes:
        topics: The linked topics, padded with -1. Ties are ordered by the text of their ids.
        pair_counts: The number of adjacent vertex pairs of each link, in descending order.
    """

    topics: Membership
    pair_counts: Counts


def find_strongest_links(view: Undirected, tree: TopicTree, metrics: VertexMetrics) -> TopicLinks:
    """Return the strongest links of each topic of `tree` to topics with the same parent.

    `view` needs only the pairs whose endpoints differ in their topic at some level.
    """
    topic_count = len(tree.ids)
    shape = (topic_count, MAX_TOPIC_LINKS)
    links = TopicLinks(np.full(shape, -1, np.int32), np.zeros(shape, np.int64))
    id_ranks = np.array(pc.rank(tree.ids), np.int32)
    parents = np.array(tree.parents)
    scratch = np.zeros((get_thread_count(), 2, topic_count + 1), np.int64)

    def rank_level_links(topics: Membership, boundary_vertices: Vertices) -> None:
        groups = list_members(topics, topic_count, boundary_vertices)
        blocks = split_groups_into_blocks(groups)

        def rank_block_links(block: int, thread: int) -> None:
            start, stop = blocks[block]
            _rank_links(
                view, topics, parents, groups, id_ranks, scratch[thread], start, stop, links
            )

        run_blocks(rank_block_links, len(blocks))

    # A boundary vertex has more neighbours in its parent topic than in its own topic.
    parent_degrees = [metrics.degree, *metrics.internal_degree]
    for topics, parent_degree, internal_degree in zip(
        tree.paths, parent_degrees, metrics.internal_degree, strict=False
    ):
        is_boundary = (topics >= 0) & (parent_degree > internal_degree)
        rank_level_links(topics, np.flatnonzero(is_boundary).astype(np.int32))
    return links


@leaf_kernel
def _rank_links(
    view: Undirected,
    topics: Membership,
    parents: Counts,
    groups: Groups,
    id_ranks: Vertices,
    scratch: Counts,
    start: int,
    stop: int,
    links: TopicLinks,
) -> None:
    """Fill the rows `start:stop` of `links` by counting each topic's pairs with other topics.

    Args:
        view: The adjacency matrix.
        topics: (vertex_count,) The topic of each vertex at one level, or -1.
        parents: (topic_count,) The parent of each topic, or -1.
        groups: The boundary vertices of each topic.
        id_ranks: (topic_count,) The rank of each topic's id in text order.
        scratch: (2, topic_count + 1) A sparse accumulator. Row 0 is zero before and after.
        start: The first topic.
        stop: The topic after the last.
        links: The output.
    """
    pair_counts = scratch[0]
    adjacent_topics = scratch[1]
    members = groups.members
    last_index = len(members) - 1
    for topic in range(start, stop):
        adjacent_count = 0
        for i in range(groups.starts[topic], groups.starts[topic + 1]):
            prefetch(view.indptr, members[min(i + _INDPTR_PREFETCH_DISTANCE, last_index)])
            prefetch_offset = view.indptr[members[min(i + _ROW_PREFETCH_DISTANCE, last_index)]]
            prefetch(view.indices, prefetch_offset)
            prefetch(view.indices, prefetch_offset + _INDICES_PER_CACHE_LINE)
            for edge in range(view.indptr[members[i]], view.indptr[members[i] + 1]):
                other_topic = topics[np.uint32(view.indices[np.uint64(edge)])]
                if other_topic != topic and other_topic >= 0:
                    # A branch-free append, which takes effect only on the first occurrence.
                    adjacent_topics[adjacent_count] = other_topic
                    adjacent_count += pair_counts[other_topic] == 0
                    pair_counts[other_topic] += 1
        for other_topic in adjacent_topics[:adjacent_count]:
            if parents[other_topic] == parents[topic]:
                count = pair_counts[other_topic]
                _insert_link(
                    links.topics[topic], links.pair_counts[topic], other_topic, count, id_ranks
                )
            pair_counts[other_topic] = 0


@leaf_kernel
def _insert_link(
    linked_topics: Membership, pair_counts: Counts, topic: int, pair_count: int, id_ranks: Vertices
) -> None:
    """Insert `topic` and `pair_count` into one sorted row of `TopicLinks`, dropping its last."""
    slot = len(linked_topics)
    while slot > 0 and (
        pair_counts[slot - 1] < pair_count
        or (
            pair_counts[slot - 1] == pair_count
            and id_ranks[linked_topics[slot - 1]] > id_ranks[topic]
        )
    ):
        slot -= 1
        if slot + 1 < len(linked_topics):
            linked_topics[slot + 1] = linked_topics[slot]
            pair_counts[slot + 1] = pair_counts[slot]
    if slot < len(linked_topics):
        linked_topics[slot] = topic
        pair_counts[slot] = pair_count
