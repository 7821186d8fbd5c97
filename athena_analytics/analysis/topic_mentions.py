"""Which mentions of an entity in a memory are mentions of its community.

A trait, or a tool that several projects share, is in one community but comes up in many subjects.
So a mention counts only if it is of the community's leading member, the first in its label, or if
another member was mentioned on the same day. A trait is never that other member, and does not
count.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.activity import Mentions
from athena_analytics.graph.types import Counts, Mask
from athena_analytics.settings.times import SECONDS_PER_DAY

_TRAIT_RELATION = "EXHIBITS"
_DAY_BITS = 24


def mark_trait_edges(relations: pa.ChunkedArray) -> Mask:
    """Return a mask of the edges with `relations` that give their target as a trait."""
    is_trait = pc.equal(relations.cast(pa.large_string()), _TRAIT_RELATION)
    return np.array(is_trait.fill_null(False), np.bool_)


def mark_leading_members(
    member_ids: pa.ChunkedArray, topic_rows: np.ndarray, topics: pa.Table
) -> Mask:
    """Return whether each of `member_ids` is first in the label of its row of `topics`."""
    first_names = pc.list_slice(topics["name_ids"], 0, 1, return_fixed_size_list=True)
    rows = pa.array(topic_rows, mask=topic_rows < 0)
    is_leading = pc.equal(member_ids, pc.list_element(first_names, 0).take(rows))
    return np.array(is_leading.fill_null(False), np.bool_)


def select_topical_mentions(
    mentions: Mentions, members: Counts, communities: Counts, is_leading: Mask, is_trait: Mask
) -> Mentions:
    """Return `mentions` with those that do not count removed. Each array has one row per edge.

    If only the first mention of an edge counts, the edge has that one alone. If neither the first
    nor the last counts, its times are NaN.

    Args:
        mentions: The mentions of each edge.
        members: The position of the entity that the edge mentions.
        communities: The index of that entity's community.
        is_leading: Whether that entity leads its community.
        is_trait: Whether the edge gives that entity as a trait.
    """
    days = np.nan_to_num([mentions.first, mentions.last]) // SECONDS_PER_DAY
    keys = communities.astype(np.int64) << _DAY_BITS | days.astype(np.int64) % (1 << _DAY_BITS)
    distinct_keys, groups = np.unique(keys, return_inverse=True)
    # A day has two members if its lowest position differs from its highest.
    lowest = np.full(len(distinct_keys), np.iinfo(np.int64).max)
    highest = np.full(len(distinct_keys), -1)
    for day_groups in groups:
        np.minimum.at(lowest, day_groups[~is_trait], members[~is_trait].astype(np.int64))
        np.maximum.at(highest, day_groups[~is_trait], members[~is_trait].astype(np.int64))
    counts_first, counts_last = is_leading | ((lowest < highest)[groups] & ~is_trait)

    first = np.where(counts_first | counts_last, mentions.first, np.nan)
    first_weight = np.minimum(mentions.total, 1)
    return Mentions(
        first,
        np.where(counts_last, mentions.last, first),
        np.where(counts_last, mentions.total, first_weight),
        np.where(counts_last, mentions.recent, first_weight),
    )
