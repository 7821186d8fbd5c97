"""Mistakes that would destroy a stored result are rejected, or cause a warning."""

import random

import pytest

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.pipeline import guards
from athena_analytics.pipeline.loading import memory_estimate
from athena_analytics.settings.job import JobSettings
from tests.support.cli import run_cli
from tests.support.job_harness import make_member_ids, make_named_cliques
from tests.support.sample_graphs import make_weighted_edge

EDGES = make_named_cliques("abcde")
VERTICES_WITH_ONE_ID = {v: {} for name in "abcde" for v in make_member_ids(name)}
VERTICES_WITH_ONE_ID["Concepts/a0"] = {"community_id": 9}


def exceed_memory_limit(monkeypatch):
    """Make the memory estimate of every graph exceed the limit."""
    monkeypatch.setattr(memory_estimate, "_LIBRARY_BYTES", 10**15)


def check_shrinkage_of_field(field, stored_count, count):
    """Call `guards.check_shrinkage` for the count `field`, with 0 as the other count."""
    zero_counts = {"vertex_count": 0, "edge_count": 0}
    baseline = guards.Baseline(**zero_counts | {field: stored_count}, was_scoped=False)
    counts = zero_counts | {field: count}
    return guards.check_shrinkage(baseline, **counts, settings=JobSettings.from_environment())


def test_implicit_fallback_never_replaces_stored_ids(job, monkeypatch):
    job.run(EDGES, VERTICES_WITH_ONE_ID)
    stored_ids = job.read_community_ids()
    exceed_memory_limit(monkeypatch)
    # A fallback that reads the stored ids from the graph must not permit a later replacement.
    vertices = {vertex: {"community_id": id_} for vertex, id_ in stored_ids.items()}
    assert job.run(EDGES, vertices).backend == "precomputed"
    assert job.read_community_ids() == stored_ids

    record = job.attempt_run(EDGES, VERTICES_WITH_ONE_ID)
    assert (record.state, record.error_code) == ("failed", ErrorCode.BACKEND_UNAVAILABLE)
    assert "39 vertices" in record.error
    assert "--backend precomputed" in record.error
    assert job.read_community_ids() == stored_ids
    assert job.run(backend="local,precomputed").community_count == 1


def test_implicit_fallback_updates_ids_of_another_job(job, monkeypatch):
    exceed_memory_limit(monkeypatch)
    job.run(EDGES, VERTICES_WITH_ONE_ID)
    job.run(EDGES, VERTICES_WITH_ONE_ID | {"Concepts/a0": {"community_id": 10}})
    assert job.read_community_ids()["Concepts/a0"] == 10


@pytest.mark.parametrize("vertices", [{}, VERTICES_WITH_ONE_ID])
def test_graph_without_edges_does_not_replace_small_result(job, vertices):
    job.run(EDGES)
    previous_rows = job.read_entities()
    record = job.attempt_run([], vertices)
    assert (record.state, record.error_code) == ("failed", ErrorCode.GRAPH_SHRANK)
    assert "--allow-shrink" in record.error
    assert job.read_entities() == previous_rows
    assert job.run(allow_shrink=True).edge_count == 0


@pytest.mark.parametrize(("stored_count", "count"), [(1000, 499), (1, 0)])
@pytest.mark.parametrize("field", ["vertex_count", "edge_count"])
def test_shrinkage_over_threshold_raises(field, stored_count, count):
    with pytest.raises(AnalyticsError) as raised:
        check_shrinkage_of_field(field, stored_count, count)
    assert raised.value.code == ErrorCode.GRAPH_SHRANK


@pytest.mark.parametrize(("stored_count", "count"), [(1000, 500), (999, 1)])
@pytest.mark.parametrize("field", ["vertex_count", "edge_count"])
def test_shrinkage_within_threshold_returns_warning(field, stored_count, count):
    [warning] = check_shrinkage_of_field(field, stored_count, count)
    assert f"{stored_count:,} to {count:,}" in warning


def test_loss_of_twenty_percent_causes_warning(job):
    job.run(make_named_cliques("abcdef"))
    assert job.run(EDGES).warnings == []
    vertex_warning, edge_warning = job.run(make_named_cliques("abcd")).warnings
    assert "20%" in vertex_warning
    assert "20%" in edge_warning
    [replacement_warning] = job.run(make_named_cliques("abcz")).warnings
    assert replacement_warning.startswith("8 ")
    assert "32 vertices" in replacement_warning


def test_failed_stage_has_same_outcome_in_record_store_and_run_log(job):
    record = job.attempt_run(EDGES, stages=["bfs"], params={"bfs": {"source": "Tools/none"}})
    assert (record.state, record.error_code) == ("failed", ErrorCode.STAGE_FAILED)
    copies = [record, job.storage.results.read_record(), job.storage.log.find_run(record.id)]
    outcomes = {(copy.state, copy.error, copy.error_code, copy.finished_at) for copy in copies}
    assert len(outcomes) == 1


@pytest.mark.parametrize("change", [{"weight": 2}, {"relation": "LIKES"}])
def test_strict_verify_detects_changed_edge_value(job, change):
    edges = [make_weighted_edge(u, v, 1) for u, v in EDGES]
    job.run(edges)
    job.write_graph(random.Random(0).sample(edges, len(edges)))
    assert run_cli("verify", "--strict", *job.flags).returncode == 0
    job.write_graph([edges[0] | change, *edges[1:]])
    assert run_cli("verify", *job.flags).returncode == 0
    process = run_cli("verify", "--strict", *job.flags)
    assert process.returncode == 1
    assert process.stderr.endswith("[verification_failed]\n")


def test_demo_prints_recalled_facts_and_nothing_to_stderr():
    process = run_cli("demo")
    assert (process.returncode, process.stderr) == (0, "")
    recalled_facts = process.stdout.partition("What an agent recalls")[2].partition("\n")[2]
    assert "Sourdough" in recalled_facts
