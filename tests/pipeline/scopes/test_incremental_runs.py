"""A run analyses only the scopes that changed, or those that it is restricted to."""

import time
from datetime import UTC, datetime

import pytest

from athena_analytics.settings import job as job_settings
from athena_analytics.stores import run_record
from tests.pipeline.scopes.population import SECONDS_PER_DAY, make_users
from tests.support.cli import run_cli
from tests.support.multi_user_harness import MultiUserHarness


def find_rewritten_scopes(harness, previous_digests):
    digests = harness.read_digests()
    all_scopes = digests.keys() | previous_digests.keys()
    return {scope for scope in all_scopes if digests.get(scope) != previous_digests.get(scope)}


@pytest.fixture
def clock(monkeypatch):
    """A fake clock, which adds `clock.offset_seconds` to the start time of a run."""

    class ShiftedDatetime(datetime):
        offset_seconds = 0

        @classmethod
        def now(cls, tz=UTC):
            return datetime.fromtimestamp(time.time() + cls.offset_seconds, tz)

    for module in (job_settings, run_record):
        monkeypatch.setattr(module, "datetime", ShiftedDatetime)
    return ShiftedDatetime


def test_run_rewrites_only_changed_scope(harness):
    users = make_users(seed=0)
    harness.run(users)
    digests = harness.read_digests()
    assert harness.run().changed_scope_count == 0
    assert harness.read_digests() == digests
    users[1].edges[0]["context_nuance"] = "another text"
    record = harness.run(users)
    assert (record.scope_count, record.changed_scope_count, record.written) == (6, 1, 0)
    assert "another text" in harness.open_result().recall("another text", **users[1].owner).short()
    assert find_rewritten_scopes(harness, digests) == {users[1].scope}


def test_changed_setting_reanalyses_every_scope(harness):
    harness.run(make_users(seed=0))
    assert harness.run(resolution=2).changed_scope_count == 6
    assert harness.run(resolution=2, threads=1).changed_scope_count == 0


def test_changed_stage_attribute_reanalyses_its_scope(file_harness):
    users = make_users(seed=0)
    options = {"stages": ("pagerank",), "params": {"pagerank": {"weight_attribute": "trust"}}}
    for trust in (1, 9):
        users[0].edges[0]["trust"] = trust
        record = file_harness.run(users, **options)
    assert record.changed_scope_count == 1
    assert run_cli("verify", "--strict", *file_harness.state_flags).returncode == 0


@pytest.mark.parametrize(
    ("owner", "selected_count"), [({"tenant": "acme"}, 2), ({"user": "zq1x-bob"}, 1)]
)
def test_refresh_rewrites_only_selected_scopes(harness, owner, selected_count):
    users = make_users(seed=0)
    harness.run(users)
    digests = harness.read_digests()
    for user in users:
        user.add_conversation()
    record = harness.run(users[:-1], **owner)
    assert (record.scope_count, record.changed_scope_count) == (6, selected_count)
    expected_scopes = {user.scope for user in users[2 - selected_count : 2]}
    assert find_rewritten_scopes(harness, digests) == expected_scopes
    assert harness.run().changed_scope_count == 5 - selected_count


def test_history_of_skipped_scope_lists_full_runs_but_not_other_refreshes(harness):
    users = make_users(seed=0)
    skipped_user, changed_user = users[:2]
    run_ids = [harness.run(users).id]
    for owner in ({}, changed_user.owner, {}):
        changed_user.add_conversation()
        run_ids.append(harness.run(users, **owner).id)
    full_run_ids = [run_ids[0], run_ids[1], run_ids[3]]

    result = harness.open_result()
    for user, expected_ids in ((skipped_user, full_run_ids), (changed_user, run_ids)):
        changes = result.changes(**user.owner)["items"]
        assert [run["run_id"] for run in changes] == expected_ids[1:][::-1]
        assert bool(changes[0]["counts"]) == (user is changed_user)
    topic_id = result.table(**skipped_user.owner)["community_id"][0].as_py()
    history = result.history(topic_id, **skipped_user.owner)["items"]
    assert [run["run_id"] for run in history] == full_run_ids[::-1]


@pytest.mark.parametrize("settings", [{}, {"half_life": 10}, {"window": 25}])
def test_skipped_scope_ages_like_fully_read_scope(harness, tmp_path, clock, settings):
    users = make_users(seed=0, scopes=[("t", "a"), ("t", "b")])
    start_timestamp = time.time()
    for user, age_days in zip(users, (1, 12), strict=True):
        for index, edge in enumerate(user.edges):
            timestamp = int(start_timestamp - (age_days + index % 3) * SECONDS_PER_DAY)
            edge.update(created_at=timestamp, last_seen=timestamp)
    reference = MultiUserHarness(tmp_path / "reference")
    options = {"allow_shrink": True, **settings}
    changed_counts = []
    for days in (0, 2, 12.5, 45):
        clock.offset_seconds = days * SECONDS_PER_DAY
        changed_counts.append(harness.run(users, **options).changed_scope_count)
        reference.run(users, full_read=True, **options)
        for user in users:
            actual = harness.open_result().communities(**user.owner).typed.items
            expected = reference.open_result().communities(**user.owner).typed.items
            assert [(topic.size, topic.activity) for topic in actual] == [
                (topic.size, topic.activity) for topic in expected
            ]
            expected_weights = [topic.weight for topic in expected]
            assert [topic.weight for topic in actual] == pytest.approx(expected_weights, rel=1e-3)
    assert changed_counts == ([2, 0, 1, 2] if "window" in settings else [2, 0, 0, 0])
