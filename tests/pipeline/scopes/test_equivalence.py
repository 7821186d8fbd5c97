"""A scope's result depends neither on other scopes nor on which scopes a run skipped."""

import random

import pytest

from athena_analytics.pipeline.scopes import batching
from tests.pipeline.scopes.population import change_some_users, make_users
from tests.pipeline.scopes.query_responses import assert_equal_responses, collect_responses
from tests.support.multi_user_harness import MultiUserHarness

STAGES = {"stages": ("pagerank", "louvain", "wcc")}
UNPARTITIONED = {"tenant_attribute": "-", "user_attribute": "-"}
SETTINGS = [{}, {"half_life": 3, "as_of": "2024-01-01", "resolution": 0.3}]


@pytest.mark.parametrize(("seed", "settings"), list(enumerate(SETTINGS)))
def test_scope_result_equals_result_of_standalone_run(harness, tmp_path, seed, settings):
    users = make_users(seed)
    rng = random.Random(seed)
    standalone_harnesses = [MultiUserHarness(tmp_path / user.marker) for user in users]
    for _ in range(3):
        harness.run(users, **STAGES, **settings)
        for user, standalone in zip(users, standalone_harnesses, strict=True):
            standalone.run([user], **STAGES, **UNPARTITIONED, **settings)
            actual = collect_responses(harness.open_result(), user.owner)
            expected = collect_responses(standalone.open_result(), {})
            assert_equal_responses(actual, expected)
        topic_ids = harness.open_result().table("topics")["community_id"].to_pylist()
        assert len(set(topic_ids)) == len(topic_ids)
        change_some_users(users, rng)


@pytest.mark.parametrize(("seed", "settings"), list(enumerate(SETTINGS, 10)))
def test_incremental_run_equals_full_read(harness, tmp_path, monkeypatch, seed, settings):
    monkeypatch.setattr(batching, "MAX_BATCH_ROWS", 300)
    users = make_users(seed)
    rng = random.Random(seed)
    reference = MultiUserHarness(tmp_path / "reference")
    changed_users = users
    for _ in range(4):
        actual = harness.run(users, **STAGES, **settings)
        expected = reference.run(users, full_read=True, **STAGES, **settings)
        assert actual.changed_scope_count == len(changed_users)
        assert expected.changed_scope_count == 6
        assert (actual.changes, actual.moved) == (expected.changes, expected.moved)
        for name in ("entities", "topics", "edges"):
            assert harness.open_result().table(name).equals(reference.open_result().table(name)), (
                name
            )
        changed_users = change_some_users(users, rng)
