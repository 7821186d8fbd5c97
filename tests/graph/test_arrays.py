"""The grouping and ranking helpers agree with plain Python."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from athena_analytics.graph.arrays import (
    factorize_values,
    group_indexes_by_key,
    rank_within_runs,
    select_top_per_group,
)

KEY_COUNT = 5
KEY = st.integers(0, KEY_COUNT - 1)


@given(st.lists(KEY))
def test_factorize_values_numbers_values_by_first_occurrence(values):
    unique, codes = factorize_values(np.array(values, np.int32))
    assert unique.tolist() == list(dict.fromkeys(values))
    assert unique[codes].tolist() == values


@given(st.lists(KEY))
def test_group_indexes_by_key_returns_ascending_indexes_for_every_key(keys):
    actual = group_indexes_by_key(np.array(keys, np.int64), KEY_COUNT)
    expected = [[i for i, key in enumerate(keys) if key == group] for group in range(KEY_COUNT)]
    assert [indexes.tolist() for indexes in actual] == expected


@given(st.lists(KEY).map(sorted))
def test_rank_within_runs_counts_preceding_equal_keys(keys):
    expected = [keys[:i].count(key) for i, key in enumerate(keys)]
    assert rank_within_runs(np.array(keys, np.int64)).tolist() == expected


def test_select_top_per_group_with_equal_values_prefers_lowest_tie_breaker():
    groups = np.array([1, 0, 1, 1, 1])
    values = np.array([5, 1, 7, 5, 2])
    tie_breakers = np.array([9, 0, 0, 3, 0])
    assert select_top_per_group(groups, values, tie_breakers, 2).tolist() == [1, 2, 3]
