"""Consecutive runs: differences, filters, warnings, rejections and backend fallbacks."""

import threading

import networkx as nx
import pytest

from athena_analytics.errors import ErrorCode
from athena_analytics.pipeline import wiring
from tests.support.job_harness import make_member_ids, make_named_cliques

A = make_member_ids("a")
B = make_member_ids("b")
LINKED_CLIQUES = [*make_named_cliques("ab"), (A[0], B[0])]
FORTY_CLIQUES = make_named_cliques([f"k{i}x" for i in range(40)])
RANDOM_EDGES = [
    (f"Tools/{u}", f"Tools/{v}") for u, v in nx.gnm_random_graph(500, 2000, seed=1).edges
]


def test_deleted_vertex_is_removed_and_its_community_id_is_not_reused(job):
    job.run(LINKED_CLIQUES, [*A, *B, "Tools/old"])
    retired_id = job.read_community_ids()["Tools/old"]
    record = job.run(LINKED_CLIQUES)
    assert set(job.read_community_ids()) == {*A, *B}
    assert (record.written, record.removed) == (0, 1)
    job.run(LINKED_CLIQUES, [*A, *B, "Tools/new"])
    assert job.read_community_ids()["Tools/new"] > retired_id


def test_changed_name_is_stored(job):
    job.run(LINKED_CLIQUES)
    renamed = {A[1]: {"name": 'é\0"\n'}, A[2]: {"name": None}}
    assert job.run(LINKED_CLIQUES, {v: {} for v in A + B} | renamed).written == 2
    assert [job.read_entities()[vertex]["name"] for vertex in renamed] == ['é\0"\n', None]
    assert job.run().written == 0


def test_largest_part_of_split_keeps_community_id(job):
    job.run(make_named_cliques("a", 12) + make_named_cliques("b"))
    previous_ids = job.read_community_ids()
    small_part = set(make_member_ids("a", 4))
    split_edges = [
        (u, v) for u, v in make_named_cliques("a", 12) if (u in small_part) == (v in small_part)
    ]
    record = job.run(split_edges + make_named_cliques("b"))
    assert {
        v for v, id_ in job.read_community_ids().items() if id_ != previous_ids[v]
    } == small_part
    assert record.moved == 4


def test_fresh_run_keeps_community_ids(job):
    job.run(LINKED_CLIQUES, {v: {"community_id": 40 + (v in A)} for v in A + B})
    assert job.run(fresh=True).written == 0
    assert set(job.read_community_ids().values()) == {40, 41}


def test_stored_ids_take_precedence_over_source_ids(job):
    job.run(LINKED_CLIQUES)
    assert job.run(LINKED_CLIQUES, {v: {"community_id": 99} for v in A + B}).written == 0


def test_dry_run_predicts_real_run_and_stores_nothing(job):
    job.run(LINKED_CLIQUES, [*A, *B, "Tools/old"])
    previous_rows = job.read_entities()
    last_success = job.storage.log.read_totals().last_success
    dry_record = job.run(make_named_cliques("ab"), dry_run=True)
    assert job.read_entities() == previous_rows
    assert job.storage.log.read_totals().last_success == last_success
    record = job.run()
    assert (dry_record.written, dry_record.removed) == (record.written, record.removed) == (2, 1)


@pytest.mark.parametrize(
    ("options", "expected_bridges"),
    [
        ({}, {A[0], B[0], A[1], B[1]}),
        ({"relations": "USES"}, {A[1], B[1]}),
        ({"min_confidence": 0.5}, {A[0], B[0]}),
    ],
)
def test_filtered_edges_create_no_bridges(job, options, expected_bridges):
    edges = [{"_from": u, "_to": v, "relation": "USES"} for u, v in make_named_cliques("ab")]
    edges.append({"_from": A[0], "_to": B[0], "relation": "LIKES", "confidence": 0.5})
    edges.append({"_from": A[1], "_to": B[1], "relation": "USES", "confidence": 0.2})
    job.run(edges, **options)
    assert {
        vertex for vertex, score in job.read_bridge_scores().items() if score
    } == expected_bridges


def test_weight_attribute_and_resolution_change_communities(job):
    edges = [*make_named_cliques("ab"), {"_from": "Tools/x", "_to": A[0], "weight": 3}]
    edges.append({"_from": "Tools/x", "_to": B[0], "strength": 3})
    job.run(edges)
    assert job.read_community_ids()["Tools/x"] == job.read_community_ids()[A[0]]
    job.run(weight_attribute="strength")
    assert job.read_community_ids()["Tools/x"] == job.read_community_ids()[B[0]]
    assert job.run(resolution=50, fresh=True).community_count == 17


@pytest.mark.parametrize(
    ("edges", "vertices", "options", "expected_values"),
    [
        ([(A[0], leaf) for leaf in make_member_ids("l", 200)], None, {}, ["100%", "community"]),
        (make_named_cliques("ab"), A, {}, ["28 of 56", "skipped"]),
        (RANDOM_EDGES, None, {"max_rounds": 1}, ["MAX_ROUNDS", "converge"]),
    ],
)
def test_poor_result_is_stored_with_warning(job, edges, vertices, options, expected_values):
    [warning] = job.run(edges, vertices, **options).warnings
    for value in expected_values:
        assert value in warning


def test_truncated_export_is_rejected_without_allow_shrink(job):
    job.run(FORTY_CLIQUES)
    previous_rows = job.read_entities()
    record = job.attempt_run(FORTY_CLIQUES[:500], list(previous_rows))
    assert (record.state, record.error_code) == ("failed", ErrorCode.GRAPH_SHRANK)
    assert "1,120 to 500 edges" in record.error
    assert "--allow-shrink" in record.error
    assert job.read_entities() == previous_rows
    assert "--allow-shrink" in job.run(dry_run=True).warnings[0]
    assert job.attempt_run().error_code == ErrorCode.GRAPH_SHRANK
    assert job.run(allow_shrink=True).edge_count == 500


def test_run_over_memory_limit_falls_back_and_records_reasons(job):
    vertices = {v: {"community_id": v in A} for v in A + B}
    backends = "pregel,local,precomputed"
    record = job.run(LINKED_CLIQUES, vertices, memory_limit="1MB", backend=backends)
    assert (record.backend, record.bridge_count) == ("precomputed", 2)
    pregel_reason, local_reason = record.fallback_reason.split("local is unavailable")
    assert "pregel is unavailable" in pregel_reason
    assert "1 MB" in local_reason


def test_run_without_available_backend_fails_with_every_reason(job):
    record = job.attempt_run(LINKED_CLIQUES, memory_limit="1MB")
    assert (record.state, record.error_code) == ("failed", ErrorCode.BACKEND_UNAVAILABLE)
    assert "1 MB" in record.error
    assert "community_id" in record.error
    assert job.read_entities() == {}


def test_invalid_input_fails_without_fallback(job):
    job.run(LINKED_CLIQUES)
    previous_rows = job.read_entities()
    edges = [*LINKED_CLIQUES, {"_from": A[0], "_to": A[1], "weight": -1}]
    record = job.attempt_run(edges, {v: {"community_id": 1} for v in A + B})
    assert (record.state, record.error_code) == ("failed", ErrorCode.INVALID_VALUE)
    assert "MemoryEdges.jsonl" in record.error
    assert record.fallback_reason is None
    assert job.read_entities() == previous_rows


def test_run_past_deadline_fails_with_timeout(job):
    record = job.attempt_run(LINKED_CLIQUES, deadline=1e-6)
    assert (record.state, record.error_code) == ("failed", ErrorCode.TIMEOUT)
    assert "1e-06" in record.error
    assert job.read_entities() == {}


@pytest.mark.parametrize("phase", ["loading", "running", "storing"])
def test_canceled_run_stores_nothing(job, phase):
    job.write_graph(LINKED_CLIQUES)
    cancel_event = threading.Event()

    def cancel_in_phase(record):
        if record.state == phase:
            cancel_event.set()

    record = wiring.run_job(job.make_settings(), cancel_event=cancel_event, on_save=cancel_in_phase)
    assert (record.state, record.error_code) == ("canceled", ErrorCode.CANCELED)
    assert job.storage.log.list_runs(1) == [record]
    assert job.read_entities() == {}


def test_keep_runs_prunes_records_but_not_totals(job):
    records = [job.run(LINKED_CLIQUES, keep_runs=2) for _ in range(3)]
    assert job.storage.log.list_runs(10) == [records[2], records[1]]
    totals = job.storage.log.read_totals()
    assert (totals.outcomes, totals.communities.count) == ({"done": 3}, 3)
