"""Assignment of the previous run's topic ids to the current topics.

All levels share one id space.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT
from athena_analytics.analysis.topic_tree import (
    Overlaps,
    TopicPaths,
    TopicTree,
    compute_topic_levels,
    compute_topic_sizes,
    count_overlaps,
)
from athena_analytics.graph.types import Counts, Membership, Vertices
from athena_analytics.runtime.compilation import kernel

# The exclusive upper bound of an id. JavaScript clients round larger integers.
_ID_LIMIT = 2**53
# Another job's id from this value on is kept, but does not raise the high-water mark, which would
# exhaust the id space.
_HIGH_WATER_MARK_LIMIT = 2**52

# An id is inherited only if the Jaccard index of the two topics is at least this. Between two
# communities, an overlap coefficient (shared members / smaller size) of this value suffices.
_MIN_SIMILARITY = 0.2
# Above this Jaccard index with a previous subtopic, a community counts as that subtopic promoted.
_PROMOTION_JACCARD_INDEX = 0.5


class TopicCounts(NamedTuple):
    """The size, level and tie-breaking key of each topic.

    The key of a current topic is its first vertex. That of a previous topic is its integer id.
    """

    sizes: Counts
    levels: Counts
    keys: Counts


def assign_stable_ids(
    paths: TopicPaths, previous_tree: TopicTree, next_id: int, degrees: Vertices
) -> tuple[TopicTree, int]:
    """Return the tree of `paths` with ids inherited from `previous_tree`, and the next unused id.

    New ids start at `next_id`. `match_topic_ids` describes the matching, and
    `hide_superseded_members` the use of `degrees`.
    """
    current = TopicCounts(
        compute_topic_sizes(paths), compute_topic_levels(paths), find_first_members(paths)
    )
    previous = TopicCounts(
        previous_tree.sizes, previous_tree.levels, parse_integer_ids(previous_tree.ids)
    )
    previous_paths = hide_superseded_members(paths[0], previous_tree.paths, degrees)
    ids, next_id = match_topic_ids(
        count_overlaps(paths, previous_paths), current, previous, next_id
    )
    return TopicTree(paths, pa.array(ids).cast(TEXT)), next_id


def hide_superseded_members(
    communities: Membership, previous_paths: TopicPaths, degrees: Vertices
) -> TopicPaths:
    """Return `previous_paths` with -1 for the members of `communities` that are new subjects.

    Such a community inherits no id from the few old vertices that it attracted. Most of its members
    are new, and one of those has a higher degree than any old member. `degrees` is 0 for a hub.
    """
    communities = communities + 1  # Another job may have left a vertex in no community.
    is_new = previous_paths[0] < 0
    sizes = np.bincount(communities)
    has_new_majority = 2 * np.bincount(communities, is_new) > sizes
    max_degrees = np.zeros((2, len(sizes)), np.int32)
    np.maximum.at(max_degrees, (is_new.view(np.int8), communities), degrees)
    old_max_degrees, new_max_degrees = max_degrees
    is_new_subject = has_new_majority & (new_max_degrees > old_max_degrees)
    return np.where(is_new_subject[communities], np.int32(-1), previous_paths)


def find_first_members(paths: TopicPaths) -> Counts:
    """Return the min vertex index of each topic in `paths`."""
    first_vertices = np.empty(paths.max(initial=-1) + 2, np.int64)  # The last absorbs topic -1.
    for topics in paths:
        first_vertices[topics[::-1]] = np.arange(len(topics))[::-1]
    return first_vertices[:-1]


def match_topic_ids(
    topic_overlaps: Overlaps, current: TopicCounts, previous: TopicCounts, next_id: int
) -> tuple[Counts, int]:
    """Return the id of each `current` topic by greedy matching, and the next unused id.

    Communities are matched first, by descending overlap, so that the largest part of a split keeps
    the id. The overlap must be at least half of the largest overlap of either community, which
    excludes fragments. The remaining ids are matched across all levels, by descending Jaccard
    index. Unmatched topics get new ids, by ascending level and then by descending size.

    Args:
        topic_overlaps: The shared member counts of current and previous topics.
        current: The current topics.
        previous: The previous topics, whose keys are from `parse_integer_ids`.
        next_id: The high-water mark, at which new ids start.
    """
    has_integer_id = previous.keys[topic_overlaps.old] >= 0
    new, old, shared_counts = (column[has_integer_id] for column in topic_overlaps)
    jaccard = shared_counts / (current.sizes[new] + previous.sizes[old] - shared_counts)

    is_community_match = (current.levels[new] == 0) & (previous.levels[old] == 0)
    community_overlaps = shared_counts * is_community_match
    max_overlaps = np.maximum(
        _broadcast_group_max(new, community_overlaps), _broadcast_group_max(old, community_overlaps)
    )
    min_sizes = np.minimum(current.sizes[new], previous.sizes[old])
    is_community_match &= 2 * shared_counts >= max_overlaps
    is_community_match &= shared_counts >= _MIN_SIMILARITY * min_sizes
    # A promoted subtopic keeps its own id rather than taking that of a few members' community.
    is_promotion = (jaccard > _PROMOTION_JACCARD_INDEX) & (previous.levels[old] > 0)
    is_community_match &= shared_counts >= _broadcast_group_max(new, shared_counts * is_promotion)

    priorities = np.where(is_community_match, 1 + shared_counts, jaccard)
    order = np.lexsort((current.keys[new], current.levels[new], previous.keys[old], -priorities))
    order = order[priorities[order] >= _MIN_SIMILARITY]
    previous_ids, id_indexes = np.unique(previous.keys[old], return_inverse=True)
    ids = _match_greedily(new[order], id_indexes[order], previous_ids, len(current.sizes))

    unmatched = np.flatnonzero(ids < 0)
    sort_keys = (current.keys[unmatched], -current.sizes[unmatched], current.levels[unmatched])
    unmatched = unmatched[np.lexsort(sort_keys)]
    next_id = advance_high_water_mark(previous.keys, next_id)
    reserved_ids = previous.keys[previous.keys >= next_id]
    candidate_ids = np.arange(next_id, next_id + len(unmatched) + len(reserved_ids))
    ids[unmatched] = candidate_ids[~np.isin(candidate_ids, reserved_ids)][: len(unmatched)]
    return ids, int(ids[unmatched].max(initial=next_id - 1)) + 1


def parse_integer_ids(ids: pa.Array) -> Counts:
    """Return each of the JSON `ids` as an integer, or -1 if it is not an integer in [0, 2**53)."""
    digits = pc.if_else(pc.match_substring_regex(ids, r"^\d{1,16}$"), ids, "-1")
    numbers = np.array(digits.cast(pa.int64()))
    return np.where(numbers < _ID_LIMIT, numbers, -1)


def advance_high_water_mark(ids: Counts, next_id: int) -> int:
    """Return the high-water mark `next_id`, raised above all `ids` that are less than 2**52.

    The result is at least 1, since clients may mistake the id 0 for a missing value.
    """
    return max(next_id, int(ids[ids < _HIGH_WATER_MARK_LIMIT].max(initial=0)) + 1)


def _broadcast_group_max(groups: Counts, counts: Counts) -> Counts:
    """Return for each row the max of `counts` over the rows with the same value in `groups`."""
    maxima = np.zeros(groups.max(initial=0) + 1, np.int64)
    np.maximum.at(maxima, groups, counts)
    return maxima[groups]


@kernel
def _match_greedily(
    topics: Counts, id_indexes: Counts, previous_ids: Counts, topic_count: int
) -> Counts:
    """Return the id of each of `topic_count` topics, or -1, using each id at most once.

    Candidate `i` offers `previous_ids[id_indexes[i]]` to `topics[i]`. The candidates are in order
    of descending priority.
    """
    ids = np.full(topic_count, -1, np.int64)
    is_assigned = np.zeros(len(previous_ids), np.bool_)
    for i in range(len(topics)):
        if ids[topics[i]] < 0 and not is_assigned[id_indexes[i]]:
            ids[topics[i]] = previous_ids[id_indexes[i]]
            is_assigned[id_indexes[i]] = True
    return ids
