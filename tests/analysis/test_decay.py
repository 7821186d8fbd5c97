"""Weights decay with age, and advancing the clock alone does not change the stored result."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from athena_analytics.analysis import decay
from athena_analytics.snapshot.schema import get_stage_table_name
from tests.support.cli import run_cli
from tests.support.job_harness import JobHarness, make_member_ids, make_named_cliques
from tests.support.sample_graphs import generate_user_edges

NOW = datetime(2026, 6, 1, tzinfo=UTC)


def make_aged_edges(pairs, age_days, weight=1):
    """Return an edge for each of `pairs`. If `age_days` is None, they have no timestamp."""
    times = {} if age_days is None else {"last_seen": (NOW - timedelta(age_days)).isoformat()}
    return [{"_from": u, "_to": v, "weight": weight, **times} for u, v in pairs]


def make_migration_edges(new_edge_age_days=0):
    """Return cliques a and b, and a vertex x with old heavy edges to a and new light ones to b."""
    old_pairs = [("Tools/x", v) for v in make_member_ids("a")[:3]]
    new_pairs = [("Tools/x", v) for v in make_member_ids("b")[:3]]
    return [
        *make_aged_edges(make_named_cliques("ab"), 0),
        *make_aged_edges(old_pairs, 365, weight=2),
        *make_aged_edges(new_pairs, new_edge_age_days),
    ]


def read_weight_at_clock(job: JobHarness, record, vertex):
    return job.read_entities()[vertex]["weight"] * decay.compute_clock_factor(
        record.selection, record.weights_as_of
    )


@pytest.mark.parametrize("backend", ["local", "precomputed"])
def test_weight_halves_per_half_life(job, backend):
    edges = make_aged_edges([("Tools/a", "Tools/b")], 45, weight=8)
    edges += make_aged_edges([("Tools/a", "Tools/c")], 10)
    vertices = {f"Tools/{key}": {"community_id": 1} for key in "abc"}
    record = job.run(edges, vertices, half_life=30, as_of=NOW, backend=backend)
    expected = 8 * 0.5**1.5 + 0.5 ** (1 / 3)
    assert read_weight_at_clock(job, record, "Tools/a") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "expected_clique"), [({}, "a"), ({"half_life": 30}, "b"), ({"window": 300}, "b")]
)
def test_half_life_or_window_assigns_vertex_by_its_recent_edges(job, settings, expected_clique):
    job.run(make_migration_edges(), as_of=NOW, **settings)
    assert (
        job.read_community_ids()["Tools/x"]
        == job.read_community_ids()[make_member_ids(expected_clique)[0]]
    )
    assert run_cli("verify", "--strict", *job.flags).returncode == 0


def test_edge_without_timestamp_is_counted_and_not_decayed(job):
    assert job.run(make_migration_edges(None), as_of=NOW, half_life=30).untimed_edges == 3
    assert job.read_community_ids()["Tools/x"] == job.read_community_ids()[make_member_ids("b")[7]]
    assert job.run().untimed_edges is None


def test_later_clock_with_half_life_leaves_stored_result_unchanged(job):
    rng = random.Random(0)
    edges = [
        make_aged_edges([(u, v)], rng.uniform(0, 400), weight)[0]
        for u, v, weight in generate_user_edges(0)
    ]
    job.run(edges, half_life=30, as_of=NOW)
    expected_rows = job.read_entities()
    expected_topics = job.read_topics()
    for days in (1, 17.3, 100_000):
        record = job.run(half_life=30, as_of=NOW + timedelta(days))
        assert (record.written, record.changes) == (0, {})
        assert job.read_entities() == expected_rows
        assert job.read_topics() == expected_topics


def test_stored_weight_is_exact_despite_much_newer_component(job):
    edges = make_aged_edges([("Tools/a", "Tools/b")], 700, weight=3)
    edges += make_aged_edges([("Tools/a", "Tools/c")], 630)
    edges += make_aged_edges(make_named_cliques("x"), 0)
    record = job.run(edges, half_life=7, as_of=NOW)
    expected = pytest.approx(3 * 0.5**100 + 0.5**90, rel=1e-6, abs=0)
    assert read_weight_at_clock(job, record, "Tools/a") == expected


def test_shortest_path_stage_uses_undecayed_weights(job):
    edges = make_aged_edges([("Tools/a", "Tools/b"), ("Tools/b", "Tools/c")], 365)
    edges += make_aged_edges([("Tools/a", "Tools/c")], 0)
    params = {"sssp": {"source": "Tools/a"}}
    job.run(edges, half_life=7, as_of=NOW, stages=("sssp",), params=params)
    assert job.open_snapshot().get_table(get_stage_table_name("sssp"))["sssp"].to_pylist() == [
        0,
        1,
        1,
    ]


def test_component_thousands_of_half_lives_old_keeps_its_communities(job, other_job):
    old_edges = [
        make_aged_edges([(u, v)], 5000, weight)[0] for u, v, weight in generate_user_edges(0)
    ]
    job.run(old_edges)
    record = other_job.run(
        old_edges + make_aged_edges(make_named_cliques("a"), 0), half_life=1, as_of=NOW
    )
    assert other_job.read_communities() == job.read_communities() | {
        frozenset(make_member_ids("a"))
    }
    assert 0 <= record.modularity < 1
