"""Mention statistics of sets of edges, and the activity state that follows from them.

An edge's weight is its mention count. The last mention is at the edge's time, and the others are
assumed to be uniformly distributed between its creation and that time. The stored statistics do not
depend on the current time.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from athena_analytics.graph.types import Scores
from athena_analytics.settings.times import SECONDS_PER_DAY

MENTION_HALF_LIFE_SECONDS = 7 * SECONDS_PER_DAY
_MAX_NEW_AGE_SECONDS = 14 * SECONDS_PER_DAY
_MIN_DORMANT_SECONDS = 28 * SECONDS_PER_DAY
# Thresholds on the ratio of the recent weight to its expected value at a constant mention rate.
_MAX_FADING_RATIO = 0.5
_MIN_GROWING_RATIO = 1.3


class Mentions(NamedTuple):
    """Mention statistics, with one element for each set of edges.

    Attributes:
        first: The timestamp of the first mention, or NaN if no edge has a time.
        last: The timestamp of the last mention, or NaN if no edge has a time.
        total: The sum of the weights.
        recent: The sum of the mentions, each decayed to the time `last`.
    """

    first: Scores
    last: Scores
    total: Scores
    recent: Scores

    @classmethod
    def from_edges(cls, weight: Scores, created: Scores, time: Scores, clock: float) -> Self:
        """Return one set for each edge. Timestamps over a day after `clock` count as missing."""
        created = np.where(created <= clock + SECONDS_PER_DAY, created, np.nan)
        time = np.where(time <= clock + SECONDS_PER_DAY, time, np.nan)
        first = np.fmin(created, time)
        last = np.fmax(created, time)
        earlier_mention_count = np.maximum(weight - 1, 0)
        recent = weight - earlier_mention_count * (1 - _compute_mean_decay(last - first))
        return cls(first, last, weight, recent)

    def select_rows(self, rows: np.ndarray) -> Mentions:
        """Return the sets at the indexes `rows`."""
        return Mentions(*(column[rows] for column in self))

    def sum_by_group(self, groups: np.ndarray, group_count: int) -> Mentions:
        """Return the union of the sets in each of `group_count` groups.

        `groups` has the group index of each set. Sets in group -1 or without a time are ignored.
        """
        bin_count = group_count + 1  # The last bin collects the ignored sets.
        groups = np.where(np.isnan(self.last) | (groups < 0), group_count, groups)
        first = np.full(bin_count, np.nan)
        last = np.full(bin_count, np.nan)
        np.fmin.at(first, groups, self.first)
        np.fmax.at(last, groups, self.last)
        total = np.bincount(groups, self.total, bin_count)
        recent = np.bincount(groups, self.compute_recent_weight(last[groups]), bin_count)
        return Mentions(*np.array([first, last, total, recent])[:, :group_count])

    def compute_recent_weight(self, now: Scores | float) -> Scores:
        """Return the `recent` weight of each set, decayed to the timestamp `now`."""
        return self.recent * np.exp2(np.minimum(self.last - now, 0) / MENTION_HALF_LIFE_SECONDS)

    def classify_states(self, now: float) -> list[str]:
        """Return "dormant", "fading", "growing" or "steady" for each set, at the timestamp `now`.

        The recent weight is compared with its expected value at a constant mention rate since
        `first`. The first matching state in that order applies.
        """
        age_seconds = now - self.first
        recent_weight = self.compute_recent_weight(now)
        expected_weight = self.total * _compute_mean_decay(age_seconds)
        is_new = age_seconds < _MAX_NEW_AGE_SECONDS
        conditions = {
            "dormant": now - self.last >= _MIN_DORMANT_SECONDS,
            "fading": recent_weight < _MAX_FADING_RATIO * expected_weight,
            "growing": (recent_weight > _MIN_GROWING_RATIO * expected_weight) | is_new,
        }
        states = np.select(list(conditions.values()), list(conditions), "steady")
        return list(map(str, states))


def _compute_mean_decay(span_seconds: Scores) -> Scores:
    """Return the mean decay factor of a mention whose age is uniform in [0, `span_seconds`].

    It is (1 - exp(-x)) / x, where x = span_seconds * ln 2 / MENTION_HALF_LIFE_SECONDS.
    """
    exponent = np.maximum(span_seconds, 1) * (math.log(2) / MENTION_HALF_LIFE_SECONDS)
    return -np.expm1(-exponent) / exponent
