"""The activity of a topic: its last mention, its recent weight and its state."""

import random
from datetime import UTC, date, datetime, timedelta

import pytest

from athena_analytics.queries import activity
from athena_analytics.queries.reader import ScopeReader
from benchmarks.simulation.memory import SimulatedMemory
from benchmarks.simulation.subjects import GROWTH_START_DAYS, LAST_MENTION_DAYS
from tests.support.job_harness import make_member_ids, make_named_cliques
from tests.support.memories import list_subject_ids, make_mention_edges
from tests.support.sample_graphs import generate_community_ring

START = datetime(2025, 1, 1, tzinfo=UTC)


def to_datetime(day):
    return START + timedelta(days=day)


def make_timed_edges(pairs, first_day, last_day, weight):
    times = {
        "created_at": to_datetime(first_day).isoformat(),
        "last_seen": to_datetime(last_day).isoformat(),
    }
    return [{"_from": u, "_to": v, "weight": weight, **times} for u, v in pairs]


ACTIVE_EDGES = [
    *make_timed_edges(make_named_cliques(["new"], 4), 95, 100, 5),
    *make_timed_edges(make_named_cliques(["usual"], 4), 0, 99, 30),
    *make_timed_edges(make_named_cliques(["waning"], 5), 0, 80, 30),
]
EDGES = [*ACTIVE_EDGES, *make_timed_edges(make_named_cliques(["dropped"], 6), 0, 45, 90)]


def rank_by_activity(result):
    """Return the activity of each community in rank order, by the key prefix of its clique."""
    topics = result.communities(by="activity", limit=200).typed.items
    return {topic.names[0].rstrip("0123456789"): topic.activity for topic in topics}


def test_activity_on_first_run_is_ranked_by_edge_timestamps(store):
    store.run([*EDGES, *make_named_cliques(["untimed"], 7)])
    actual = [
        (name, topic_activity and (topic_activity.state, topic_activity.last_mentioned))
        for name, topic_activity in rank_by_activity(store.open_result()).items()
    ]
    assert actual == [
        ("new", ("growing", to_datetime(100))),
        ("usual", ("steady", to_datetime(99))),
        ("waning", ("fading", to_datetime(80))),
        ("dropped", ("dormant", to_datetime(45))),
        ("untimed", None),
    ]


def test_recent_weight_of_topic_equals_decayed_sum_of_internal_edges(job):
    rng = random.Random(0)
    pairs = [*generate_community_ring(12, 6), ("Concepts/f0t0m0", "Tools/leaf")]
    timed_pairs = [(pair, rng.randrange(60)) for pair in pairs]
    job.run([make_timed_edges([pair], day, day, 1)[0] for pair, day in timed_pairs])
    paths = job.read_topic_paths()
    result = job.open_result()
    assert len(paths["Tools/leaf"]) == 2
    for topic in paths["Tools/leaf"] + paths["Concepts/f3t1m1"]:
        days = [day for (u, v), day in timed_pairs if topic in paths[u] and topic in paths[v]]
        expected = sum(0.5 ** ((59 - day) / 7) for day in days)
        actual = result.history(topic).typed.items[0].activity.gained
        assert actual == pytest.approx(expected, 1e-3)


def test_recent_weight_on_second_run_uses_weight_increase(job):
    job.run(EDGES)
    job.run([*ACTIVE_EDGES, *make_timed_edges(make_named_cliques(["dropped"], 6), 0, 101, 100)])
    name, top_activity = next(iter(rank_by_activity(job.open_result()).items()))
    assert name == "dropped"
    assert top_activity.gained == pytest.approx(150, 0.05)


def test_future_timestamp_does_not_change_activity_states(job):
    future_edge = {
        "_from": "Concepts/dropped0",
        "_to": "Concepts/dropped1",
        "last_seen": "9999-12-31",
    }
    job.run([*EDGES, future_edge])
    states = [item.state for item in rank_by_activity(job.open_result()).values()]
    assert states == ["growing", "steady", "fading", "dormant"]


def test_activity_of_unchanged_graph_ages_with_run_time(job):
    record = job.run(EDGES)
    later_start = record.started_at + timedelta(days=30.5)
    later_record = record.model_copy(update={"started_at": later_start})
    assert (
        activity.compute_reference_time(ScopeReader(job.storage), later_record)
        == to_datetime(130).timestamp()
    )
    job.run(as_of=to_datetime(200))
    assert {item.state for item in rank_by_activity(job.open_result()).values()} == {"dormant"}


def test_entity_activity_has_one_state_per_adjacent_community(store):
    person_edges = [
        *make_timed_edges([("Identities/ann", v) for v in make_member_ids("usual", 2)], 0, 30, 3),
        *make_timed_edges([("Identities/ann", v) for v in make_member_ids("new", 2)], 96, 100, 3),
    ]
    store.run([*EDGES, *person_edges])
    items = store.open_result().entity("Identities/ann").typed.activity
    assert [(item.community_id, item.state) for item in items] == [
        (store.open_result().entity("Concepts/new3")["community_id"], "growing"),
        (store.open_result().entity("Concepts/usual3")["community_id"], "dormant"),
    ]


@pytest.mark.parametrize("relation", ["EXHIBITS", "USES"], ids=["trait", "shared tool"])
def test_dropped_subject_stays_dormant_when_one_member_is_mentioned_elsewhere(store, relation):
    leading, *others, shared = list_subject_ids("sport")
    edges = [
        *make_mention_edges(10, [leading], first_day=0, weight=9),
        *make_mention_edges(10, others),
        *make_mention_edges(59, [shared], first_day=10, weight=2, relation=relation),
        *make_mention_edges(59, list_subject_ids("fruit")),
    ]
    store.run(edges)
    result = store.open_result()
    states = {
        topic.community_id: (topic.activity.state, topic.activity.last_mentioned.date())
        for topic in result.communities().typed.items
    }
    community_ids = store.read_community_ids()
    assert community_ids[shared] == community_ids[leading]
    assert states[community_ids[leading]] == ("dormant", date(2026, 1, 11))
    assert states[community_ids["Concepts/apple"]] == ("growing", date(2026, 3, 1))


def test_speaker_has_no_activity_in_subject_of_another_speaker(job):
    leading, *others, shared = list_subject_ids("sport")
    edges = [
        *make_mention_edges(5, [leading], speaker="Identities/ann", weight=9),
        *make_mention_edges(5, [*others, shared], speaker="Identities/ann"),
        *make_mention_edges(9, [*list_subject_ids("fruit"), shared], speaker="Identities/ben"),
    ]
    job.run(edges)
    activities = job.open_result().entity("Identities/ben").typed.activity
    assert [item.community_id for item in activities] == [
        job.read_community_ids()["Concepts/apple"]
    ]


@pytest.mark.slow
def test_activity_over_simulated_runs_declines_only_for_dropped_projects(job):
    for day in range(30, 91, 3):
        memory = SimulatedMemory(day)
        job.run(list(memory.edges.values()), memory.vertices)
        result = job.open_result()
        for project, change_day in (LAST_MENTION_DAYS | GROWTH_START_DAYS).items():
            delay_days = 21 if project in LAST_MENTION_DAYS else 7
            if day >= change_day + delay_days:
                topic = result.entity(project)["topic_path"][-1]
                state = result.history(topic, limit=1).typed.items[0].activity.state
                assert (state in ("fading", "dormant")) == (project in LAST_MENTION_DAYS), (
                    day,
                    project,
                )
