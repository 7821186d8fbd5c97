"""The topic hierarchy: communities at the top level, and subtopics inside those that subdivide."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from athena_analytics.algorithms.communities.membership import intersect_memberships
from athena_analytics.algorithms.communities.subtopics import find_subtopics
from athena_analytics.analysis.clustering import Clustering
from athena_analytics.analysis.schemas import TEXT
from athena_analytics.graph.types import Counts, Hashes, Mask, Membership, Undirected
from athena_analytics.runtime.progress import Progress
from athena_analytics.settings.embeddings import MODEL_KEY

# Shape (level_count, vertex_count): the topic index of each vertex at each level, or -1. Topics are
# numbered consecutively from 0, level by level.
TopicPaths = NDArray[np.int32]

# The key in a record's `backend_details` that names the community detection method.
GROUPED_BY_KEY = "grouped_by"
# The value of that key for this job's own search.
AFFINITY_METHOD = "affinity"
# The keys that record the setting `embedding_model`, and whether the batch had semantic edges.
HAS_SEMANTIC_EDGES_KEY = "has_semantic_edges"
METHOD_KEYS = (GROUPED_BY_KEY, MODEL_KEY, HAS_SEMANTIC_EDGES_KEY)

# A topic is contained in a previous topic that has this fraction of its previously stored members.
_MIN_CONTAINED_FRACTION = 0.75


class Overlaps(NamedTuple):
    """Current topic `new[i]` has `members[i]` members in common with previous topic `old[i]`."""

    new: Counts
    old: Counts
    members: Counts


@dataclass(frozen=True)
class TopicTree:
    """A topic hierarchy with ids.

    Attributes:
        paths: The topic index of each vertex at each level.
        ids: The id of each topic, as JSON text. The id of a subtopic is always an integer.
    """

    paths: TopicPaths
    ids: pa.Array

    @classmethod
    def from_columns(cls, community_ids: pa.Array, subtopics: pa.Array | None = None) -> Self:
        """Build a tree from the stored columns `community_ids` and `subtopics` of the vertices."""
        communities = Clustering.from_community_ids(community_ids)
        paths = [communities.membership]
        ids_by_level = [communities.ids]
        if subtopics is None:
            subtopics = pa.nulls(0, pa.list_(pa.int64()))
        lengths = np.array(pc.list_value_length(subtopics).fill_null(0), np.int64)
        flat_ids = np.array(subtopics.flatten(), np.int64)
        offsets = np.cumsum(lengths) - lengths
        for depth in range(lengths.max(initial=0)):
            members = np.flatnonzero((lengths > depth) & (paths[-1] >= 0))
            member_ids = flat_ids[offsets[members] + depth]
            id_indexes = np.array(pa.array(member_ids).dictionary_encode().indices, np.int32)
            # An interrupted run may have left one id under two parents.
            topics = intersect_memberships(id_indexes, paths[-1][members])
            level_ids = np.zeros(topics.max(initial=-1) + 1, np.int64)
            level_ids[topics] = member_ids
            paths.append(np.full(len(communities.membership), -1, np.int32))
            paths[-1][members] = sum(map(len, ids_by_level)) + topics
            ids_by_level.append(pa.array(level_ids).cast(TEXT))
        return cls(np.stack(paths), pa.concat_arrays(ids_by_level))

    @cached_property
    def sizes(self) -> Counts:
        """The member count of each topic."""
        return compute_topic_sizes(self.paths)

    @cached_property
    def levels(self) -> Counts:
        """The level of each topic, which is 0 for a community."""
        return compute_topic_levels(self.paths)

    @cached_property
    def parents(self) -> Counts:
        """The index of each topic's parent, or -1 for a community."""
        parents = np.full(len(self.ids) + 1, -1)  # The last element absorbs topic -1.
        for parent_topics, child_topics in pairwise(self.paths):
            parents[child_topics] = parent_topics
        return parents[:-1]

    @property
    def level_counts(self) -> list[int]:
        """The number of topics at each level."""
        return np.bincount(self.levels, minlength=1).tolist()

    def get_level(self, level: int) -> Clustering:
        """Return the clustering at `level`. Below the deepest level, no vertex is assigned."""
        if level < len(self.paths):
            return Clustering(self.paths[level], self.ids)
        return Clustering(np.full(self.paths.shape[1], -1, np.int32), self.ids)

    def to_subtopic_lists(self) -> pa.Array:
        """Return the list of subtopic ids of each vertex, or null for one without a community."""
        subtopics = self.paths[1:].T
        has_subtopic = subtopics >= 0
        community_count = self.level_counts[0]
        subtopic_ids = np.array(self.ids[community_count:].cast(pa.int64()))
        flat_ids = subtopic_ids[subtopics[has_subtopic] - community_count]
        return make_vertex_lists(flat_ids, has_subtopic, self.paths[0] < 0)

    def find_changed_vertices(self, other: TopicTree) -> Mask:
        """Return a mask of the vertices whose path of topic ids differs in `other`."""
        level_count = max(len(self.paths), len(other.paths))
        masks = [
            self.get_level(level).find_changed_vertices(other.get_level(level))
            for level in range(level_count)
        ]
        return np.logical_or.reduce(masks)  # type: ignore[no-any-return]


def build_topic_paths(
    view: Undirected,
    hashes: Hashes,
    communities: Membership,
    previous_paths: TopicPaths | None,
    previous_sizes: Counts,
    *,
    levels: int,
    max_rounds: int,
    progress: Progress,
    on_round_limit: Callable[[], None] = lambda: None,
) -> TopicPaths:
    """Subdivide `communities` recursively, and return the path of each vertex.

    The subtopics of a community depend on nothing outside it, so `view` may be any set of whole
    communities.

    Args:
        view: The undirected graph.
        hashes: The hash of each vertex's id.
        communities: The community index of each vertex.
        previous_paths: The previous run's paths, from which the search starts, or None.
        previous_sizes: The full size of each previous topic, including members outside `view`.
        levels: The max number of levels, including the communities.
        max_rounds: The round limit of each search.
        progress: The progress callback.
        on_round_limit: Called when a search reaches `max_rounds`.
    """
    paths = [communities]
    topics = communities
    level_offset = 0
    while len(paths) < levels:
        topic_count = int(topics.max(initial=-1)) + 1
        if previous_paths is None:
            initial_subtopics = np.full(len(topics), -1, np.int32)
            was_subdivided = np.zeros(topic_count, np.bool_)
        else:
            initial_subtopics, was_subdivided = _find_initial_subtopics(
                topics, previous_paths, previous_sizes
            )
        topics = find_subtopics(
            view,
            hashes,
            topics,
            initial_subtopics,
            was_subdivided,
            max_rounds=max_rounds,
            progress=progress,
            on_round_limit=on_round_limit,
        )
        if (topics < 0).all():
            break
        level_offset += topic_count
        paths.append(np.where(topics < 0, -1, level_offset + topics).astype(np.int32))
    return np.stack(paths)


def count_overlaps(current_paths: TopicPaths, previous_paths: TopicPaths) -> Overlaps:
    """Return the nonzero overlaps between any topics of `current_paths` and `previous_paths`."""
    # Vertices with the same two finest topics have the same two paths, so one represents them all.
    cells = intersect_memberships(
        current_paths.max(axis=0, initial=-1), previous_paths.max(axis=0, initial=-1)
    )
    cell_sizes = np.bincount(cells)
    representatives = np.zeros(len(cell_sizes), np.int64)
    representatives[cells] = np.arange(len(cells))
    current_topics, previous_topics = np.broadcast_arrays(
        current_paths[:, None, representatives], previous_paths[None, :, representatives]
    )
    has_both = (current_topics >= 0) & (previous_topics >= 0)
    pair_keys = current_topics[has_both].astype(np.int64) << 32 | previous_topics[has_both]
    pair_keys, pair_indexes = np.unique(pair_keys, return_inverse=True)
    pair_weights = np.broadcast_to(cell_sizes, has_both.shape)[has_both]
    shared_counts = np.bincount(pair_indexes, pair_weights).astype(np.int64)
    return Overlaps(pair_keys >> 32, pair_keys & 0xFFFFFFFF, shared_counts)


def compute_topic_sizes(paths: TopicPaths) -> Counts:
    """Return the member count of each topic in `paths`."""
    return np.bincount(paths.ravel() + 1, minlength=1)[1:]


def compute_topic_levels(paths: TopicPaths) -> Counts:
    """Return the level of each topic in `paths`, which is 0 for a community."""
    level_stops = np.maximum.accumulate(paths.max(axis=1, initial=-1) + 1)
    return np.repeat(np.arange(len(paths)), np.diff(level_stops, prepend=0))


def make_vertex_lists(
    values: np.ndarray, is_present: Mask, is_null: Mask | None = None
) -> pa.Array:
    """Split `values` into one list per row of `is_present`, as long as that row's true count.

    The rows in the mask `is_null` become null instead of empty.
    """
    offsets = np.append(0, np.cumsum(is_present.sum(axis=1))).astype(np.int32)
    null_mask = None if is_null is None else pa.array(is_null)
    return pa.ListArray.from_arrays(offsets, values, mask=null_mask)


def _find_initial_subtopics(
    topics: Membership, previous_paths: TopicPaths, previous_sizes: Counts
) -> tuple[Membership, Mask]:
    """Return each vertex's initial subtopic, and whether each topic was previously subdivided.

    Each of `topics` is matched with the previous topic of highest Jaccard index, at any level. If
    it is contained in that topic, its search starts from that topic's children. Otherwise it
    results from a merge, and starts from the previous topics at the level of its match.
    """
    topic_count = int(topics.max(initial=-1)) + 1
    new, old, shared_counts = count_overlaps(topics[None], previous_paths)
    sizes = compute_topic_sizes(topics[None])
    previous_levels = compute_topic_levels(previous_paths)
    jaccard = shared_counts / (sizes[new] + previous_sizes[old] - shared_counts)
    order = np.lexsort((previous_levels[old], -jaccard, new))
    best_pairs = order[np.unique(new[order], return_index=True)[1]]
    matched_topics = new[best_pairs]
    matches = old[best_pairs]

    stored_counts = np.bincount(topics + 1, previous_paths[0] >= 0, topic_count + 1)[1:]
    min_shared_counts = _MIN_CONTAINED_FRACTION * stored_counts[matched_topics]
    is_contained = shared_counts[best_pairs] >= min_shared_counts
    has_children = np.zeros(len(previous_levels) + 1, np.bool_)
    for parent_topics, child_topics in pairwise(previous_paths):
        has_children[parent_topics[child_topics >= 0]] = True
    was_subdivided = np.zeros(topic_count, np.bool_)
    was_subdivided[matched_topics] = is_contained & has_children[matches]

    initial_levels = np.full(topic_count + 1, -1)
    initial_levels[matched_topics] = np.where(
        is_contained & ~has_children[matches], -1, previous_levels[matches] + is_contained
    )
    # Deeper topics have higher indexes, so the max over a shorter path is its finest topic.
    is_included = np.arange(len(previous_paths))[:, None] <= initial_levels[topics]
    initial_subtopics = np.where(is_included, previous_paths, -1).max(axis=0).astype(np.int32)
    return initial_subtopics, was_subdivided
