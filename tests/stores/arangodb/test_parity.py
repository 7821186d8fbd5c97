"""Tests that a graph has the same result in ArangoDB as in files, with either bridge pass."""

import random

import pytest

from tests.support.arangodb import (
    list_vertex_writes,
    read_snapshot,
    read_vertices,
    run_job,
    set_environment,
)
from tests.support.common import VERTEX_COLLECTIONS, get_dataset_path, write_export
from tests.support.fake_arangodb import FakeArangoDB

VERTEX_COUNT = 120
CLUSTER_SIZE = 10


def read_result_tables(**options):
    """Return the rows of the stored entities, topics and edges, with the edges sorted."""
    snapshot = read_snapshot(**options)
    return {
        "entities": snapshot.entities.to_pylist(),
        "topics": snapshot.topics.to_pylist(),
        "edges": sorted(map(str, snapshot.edges.to_pylist())),
    }


def assert_result_matches_files(directory, tmp_path, monkeypatch, bridge_pass, **options):
    """Assert that the graph in `directory` has the same result after loading it into ArangoDB."""
    file_options = {"graph": directory, "state": tmp_path / "state.db"}
    expected = run_job(**file_options, **options)
    with FakeArangoDB(is_cluster=True) as server:
        server.database.load_directory(directory)
        set_environment(monkeypatch, server.env | {"ATHENA_ANALYTICS_BRIDGE_PASS": bridge_pass})
        actual = run_job(**options)
        assert actual.error is None
        assert actual.warnings == expected.warnings
        assert actual.bridge_count == expected.bridge_count > 0
        assert actual.graph_digest == expected.graph_digest
        tables = read_result_tables()
        assert tables == read_result_tables(**file_options)
        written_scores = {
            vertex_id: vertex.get("bridge_score", 0)
            for vertex_id, vertex in read_vertices(server).items()
        }
        assert written_scores == {row["_id"]: row["bridge_score"] for row in tables["entities"]}
        server.requests.clear()
        assert run_job(**options).written == 0
        assert list_vertex_writes(server) == []


def make_random_edge(rng, vertex_ids, expiry_time):
    """Return an edge that usually stays within a cluster, and rarely has `expiry_time`."""
    source_index = rng.randrange(len(vertex_ids))
    cluster_start = source_index // CLUSTER_SIZE * CLUSTER_SIZE
    cluster = vertex_ids[cluster_start : cluster_start + CLUSTER_SIZE]
    return {
        "_from": vertex_ids[source_index],
        "_to": rng.choice(vertex_ids if rng.random() < 0.15 else cluster),
        "weight": rng.choice([None, 0, 0.1, 1, 2.5]),
        "relation": rng.choice(["A", "A", "B", "C", None]),
        "confidence": rng.choice([None, 0.2, 0.5, 1]),
        "context_nuance": rng.choice([None, "for “backups”"]),
        "created_at": rng.choice([None, "2026-01-01T00:00:00Z", "2026-03-01T00:00:00Z"]),
        "last_seen": rng.choice([None, "2026-04-01T00:00:00Z", 1_770_000_000]),
        "invalid_at": rng.choice([None] * 9 + [expiry_time]),
    }


@pytest.mark.parametrize("bridge_pass", ["aql", "local"])
@pytest.mark.parametrize(
    ("seed", "filters", "expiry_time"),
    [
        (0, {}, None),
        (1, {"relations": "A,B", "min_confidence": 0.5}, None),
        (2, {"as_of": "2026-02-01"}, None),
        (3, {}, "2026-01-15"),
    ],
)
def test_random_graph_result_matches_files(
    tmp_path, monkeypatch, bridge_pass, seed, filters, expiry_time
):
    rng = random.Random(seed)
    ids = [
        f"{rng.choice(VERTEX_COLLECTIONS)}/{rng.choice('aA_%:1')}{i}" for i in range(VERTEX_COUNT)
    ]
    edges = [make_random_edge(rng, ids, expiry_time) for _ in range(900)]
    directory = write_export(tmp_path / "graph", edges, ids[3:])  # Some edges are dangling.
    assert_result_matches_files(directory, tmp_path, monkeypatch, bridge_pass, **filters)


@pytest.mark.slow
@pytest.mark.parametrize("bridge_pass", ["aql", "local"])
def test_debian_package_graph_result_matches_files(tmp_path, monkeypatch, bridge_pass):
    assert_result_matches_files(get_dataset_path("data/debian"), tmp_path, monkeypatch, bridge_pass)
