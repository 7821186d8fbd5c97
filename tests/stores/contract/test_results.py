"""Contract tests for every `ResultStore`, with results stored directly and by whole runs."""

import itertools
import json

import pyarrow as pa
import pytest

from athena_analytics.graph.edge_sources import parse_sources
from athena_analytics.pipeline.verify import verify_result
from athena_analytics.runtime.progress import ignore_progress
from tests.stores.sqlite.tampering import store_tables

TOOL_IDS = [f"Tools/w{i}" for i in range(5)]
CONCEPT_IDS = [f"Concepts/h%4{i}" for i in range(5)]
CLIQUE_EDGES = [*itertools.combinations(TOOL_IDS, 2), *itertools.combinations(CONCEPT_IDS, 2)]
BRIDGE_EDGE = {"_from": TOOL_IDS[0], "_to": CONCEPT_IDS[0], "relation": "LINKS", "confidence": 0.1}
SECONDS_PER_YEAR = 365 * 86_400


@pytest.fixture
def storage(store_fixture):
    """Empty storage for a graph of two cliques that `BRIDGE_EDGE` connects."""
    store_fixture.load_graph([*CLIQUE_EDGES, BRIDGE_EDGE])
    return store_fixture.open_storage()


def read_entities(storage):
    """Return the rows of the stored entities table, by `_id`."""
    return {row["_id"]: row for row in storage.results.open_scope().snapshot.entities.to_pylist()}


def read_bridge_scores(storage):
    """Return the score of each stored bridge, by `_id`."""
    entities = read_entities(storage)
    return {id_: row["bridge_score"] for id_, row in entities.items() if row["is_bridge"]}


def test_high_water_mark_never_decreases(storage):
    storage.results.check_writable()
    store_tables(storage, {}, next_id=40)
    store_tables(storage, {}, next_id=7)
    head = storage.results.read_head()
    assert (head.next_id, head.record.state) == (40, "done")


def test_stage_values_keep_their_types_and_are_replaced_by_next_run(store_fixture, storage):
    store_fixture.run_job(stages="degree,pagerank")
    snapshot = storage.results.open_scope().snapshot
    assert snapshot.get_stage_values("pagerank")["pagerank"].type == pa.float64()
    assert snapshot.get_stage_values("degree")["degree"].to_pylist() == [5, 4, 4, 4, 4] * 2
    store_fixture.run_job(stages="degree")
    assert storage.results.open_scope().snapshot.get_stage_values("pagerank") is None


def test_snapshot_stores_all_edge_attributes(store_fixture):
    attributes = {
        "created_at": "1971-01-01T00:00:00Z",
        "last_seen": "1972-01-01T00:00:00Z",
        "weight": 3,
        "context_nuance": "for backups",
        "sources": ["chain1", "chain2"],
    }
    store_fixture.load_graph([BRIDGE_EDGE | attributes])
    store_fixture.run_job()
    [actual] = store_fixture.open_storage().results.open_scope().snapshot.edges.to_pylist()
    assert parse_sources(pa.array([actual.pop("sources")]))[1].to_pylist() == ["chain1", "chain2"]
    assert actual == {
        "source": 1,
        "target": 0,
        "weight": 3,
        "relation": "LINKS",
        "context": "for backups",
        "confidence": 0.1,
        "created": SECONDS_PER_YEAR,
        "time": 2 * SECONDS_PER_YEAR,
    }


@pytest.mark.parametrize("bridge_pass", ["aql", "local"])
def test_consecutive_runs_write_only_changed_vertices(
    store_fixture, storage, monkeypatch, bridge_pass
):
    monkeypatch.setenv("ATHENA_ANALYTICS_BRIDGE_PASS", bridge_pass)
    record = store_fixture.run_job()
    assert (record.error, record.community_count, record.bridge_count) == (None, 2, 2)
    assert record.written == 10
    assert read_bridge_scores(storage) == {TOOL_IDS[0]: 1, CONCEPT_IDS[0]: 1}
    expected_entities = read_entities(storage)

    assert store_fixture.run_job().written == 0
    assert read_entities(storage) == expected_entities

    record = store_fixture.run_job(min_confidence=0.5)
    assert (record.written, record.moved, record.bridge_count) == (2, 0, 0)
    assert read_bridge_scores(storage) == {}
    verification = verify_result(
        store_fixture.open_source(min_confidence=0.5), storage, ignore_progress
    )
    assert (verification.mismatches, verification.drift) == ([], [])


def test_bridge_score_ignores_self_loops_parallel_and_dangling_edges(store_fixture):
    community_ids = dict(zip(TOOL_IDS, [0, 7, "7", 7, None], strict=True))
    community_ids |= dict.fromkeys(CONCEPT_IDS, 0)
    hub_id = TOOL_IDS[0]
    targets = [*TOOL_IDS, TOOL_IDS[1], "Tools/deleted", CONCEPT_IDS[0]]
    edges = [*((hub_id, target) for target in targets), (TOOL_IDS[3], hub_id)]
    store_fixture.load_graph(
        edges, {id_: {"community_id": value} for id_, value in community_ids.items()}
    )
    record = store_fixture.run_job(backend="precomputed")
    assert (record.error, record.skipped_edges, record.bridge_count) == (None, 1, 4)
    assert read_bridge_scores(store_fixture.open_storage()) == {hub_id: 2} | dict.fromkeys(
        TOOL_IDS[1:4], 1
    )
    actual_ids = {
        id_: json.loads(row["community_id"] or "null")
        for id_, row in read_entities(store_fixture.open_storage()).items()
    }
    assert actual_ids == community_ids


def test_bridge_score_ignores_edges_to_collections_outside_graph(store_fixture):
    first_id, second_id = TOOL_IDS[:2]
    vertex_ids = [first_id, second_id, CONCEPT_IDS[0]]
    vertices = {id_: {"community_id": index} for index, id_ in enumerate(vertex_ids)}
    edges = [(first_id, second_id), (first_id, CONCEPT_IDS[0]), (second_id, "Dropped/x")]
    store_fixture.load_graph(edges, vertices)
    record = store_fixture.run_job(backend="precomputed", vertex_collections="Tools")
    assert (record.error, record.skipped_edges, record.bridge_count) == (None, 2, 2)
    scores = read_bridge_scores(store_fixture.open_storage(vertex_collections="Tools"))
    assert scores == {first_id: 1, second_id: 1}


def test_pregel_or_fallback_backend_stores_valid_result(store_fixture, storage, monkeypatch):
    monkeypatch.setattr("athena_analytics.sources.arangodb.pregel.POLL_SECONDS", 0.01)
    record = store_fixture.run_job(backend="pregel,local")
    assert (record.error, record.written) == (None, 10)
    assert (record.backend == "pregel") == (record.fallback_reason is None)
    assert verify_result(store_fixture.open_source(), storage, ignore_progress).mismatches == []
