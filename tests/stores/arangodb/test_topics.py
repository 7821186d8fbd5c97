"""Tests that the `topic_path` written to each vertex equals the path in a state file."""

import json
import random

import pytest

from tests.support.arangodb import (
    ROOT_WRITE_COUNT,
    assert_sample_result,
    get_patches,
    is_bridge_query,
    list_vertex_writes,
    open_job_storage,
    read_vertices,
    run_job,
    set_environment,
)
from tests.support.cli import run_cli
from tests.support.common import VERTEX_COLLECTIONS, write_export
from tests.support.fake_arangodb import FakeArangoDB

ENTITY_NAMES = ["Angela Merkel", "merkel", "Čech", "chata", "Aarhus", "straße", "東京", None]
SECONDS_PER_DAY = 86_400
REFERENCE_TIMESTAMP = 1_770_000_000
CLIQUE_COUNT = 48
CLIQUE_SIZE = 6
CLIQUES_PER_GROUP = 12
OPTIONS_BY_SCENARIO = {
    "default": {},
    "tenants": {"tenant_attribute": "owner"},
    "time": {"as_of": REFERENCE_TIMESTAMP, "window": 50, "half_life": 30, "relations": "A,B"},
}


def write_hierarchical_graph(directory):
    """Write to `directory` two owners' cliques, in groups that become communities with topics."""
    rng = random.Random(1)
    vertices = {}
    edges = []

    def add_edge(source, target):
        relation = rng.choice("AAAAABBBBBC")
        timestamp = REFERENCE_TIMESTAMP - rng.randrange(-2, 53) * SECONDS_PER_DAY
        attributes = {"relation": relation, "weight": rng.choice([1, 1, 2]), "last_seen": timestamp}
        edges.append({"_from": source, "_to": target, **attributes})

    cliques = [
        [
            f"{rng.choice(VERTEX_COLLECTIONS)}/{rng.choice('aAz_')}{index}x{i}"
            for i in range(CLIQUE_SIZE)
        ]
        for index in range(CLIQUE_COUNT)
    ]
    for index, clique in enumerate(cliques):
        owner_values = [7, "7"] if index < CLIQUE_COUNT // 2 else [None, ""]
        for i, vertex_id in enumerate(clique):
            owner = rng.choice(owner_values)
            vertices[vertex_id] = {"name": rng.choice(ENTITY_NAMES), "owner": owner}
            for neighbour_id in clique[:i]:
                add_edge(vertex_id, neighbour_id)
        group_start = index // CLIQUES_PER_GROUP * CLIQUES_PER_GROUP
        for other_clique in cliques[group_start:index]:
            add_edge(rng.choice(clique), rng.choice(other_clique))
        add_edge(clique[0], cliques[(index + CLIQUES_PER_GROUP) % CLIQUE_COUNT][1])
    # One heavy edge for each owner makes a clique's weight too small to form a community alone.
    for clique in (cliques[20], cliques[44]):
        edges.append({"_from": clique[4], "_to": clique[5], "relation": "A", "weight": 1500})
    add_edge(cliques[0][0], cliques[0][0])
    add_edge(cliques[0][0], "Tools/deleted")
    return write_export(directory, edges, vertices)


@pytest.fixture
def file_options(tmp_path):
    """The options for a run on the hierarchical graph in files."""
    return {"graph": write_hierarchical_graph(tmp_path / "graph"), "state": tmp_path / "state.db"}


@pytest.fixture
def hierarchical_server(file_options, monkeypatch):
    """A fake cluster with the hierarchical graph."""
    with FakeArangoDB(is_cluster=True) as server:
        server.database.load_directory(file_options["graph"])
        set_environment(monkeypatch, server.env)
        yield server


def read_snapshot_paths(**options):
    """Return each entity's topic path in the result store that `options` select."""
    return {
        row["_id"]: [json.loads(row["community_id"]), *row["subtopics"]]
        for opened in open_job_storage(**options).results.open_scopes()
        for row in opened.snapshot.entities.to_pylist()
    }


def read_written_paths(server):
    """Return the `topic_path` of each vertex on `server`."""
    return {vertex_id: vertex["topic_path"] for vertex_id, vertex in read_vertices(server).items()}


@pytest.mark.parametrize("scenario", OPTIONS_BY_SCENARIO)
def test_written_topic_paths_match_state_file(hierarchical_server, file_options, scenario):
    options = OPTIONS_BY_SCENARIO[scenario] | {"stages": "degree,pagerank"}
    expected = run_job(**file_options, **options)
    actual = run_job(**options)
    assert actual.error is None
    assert actual.bridge_count == expected.bridge_count
    assert actual.topic_counts == expected.topic_counts
    if scenario == "default":
        assert len(actual.topic_counts) > 1
    assert read_written_paths(hierarchical_server) == read_snapshot_paths(**file_options)
    assert run_cli("verify", "--strict").returncode == 0
    hierarchical_server.requests.clear()
    assert run_job(**options).documents_written == ROOT_WRITE_COUNT
    assert not any(map(is_bridge_query, hierarchical_server.requests))


def test_schema_rejecting_topic_path_causes_warning_until_schema_changes(
    hierarchical_server, file_options
):
    tools = hierarchical_server.database["Tools"]
    tools.validator = lambda document: "topic_path" not in document
    tools.properties["schema"] = {"rule": {"additionalProperties": False}}
    run_job(**file_options)
    expected_paths = read_snapshot_paths(**file_options)
    for expected_written in (CLIQUE_COUNT * CLIQUE_SIZE, 0):
        hierarchical_server.requests.clear()
        record = run_job()
        assert (record.error, record.written) == (None, expected_written)
        assert "Tools" in record.warnings[-1]
        assert "`topic_path`" in record.warnings[-1]
        assert read_snapshot_paths() == expected_paths
    assert list_vertex_writes(hierarchical_server) == []
    assert run_cli("verify", "--strict").returncode == 0

    tools.validator = None
    tools.properties["schema"] = None
    record = run_job()
    assert record.written == len(tools.documents)
    assert record.warnings[1:] == []
    assert read_written_paths(hierarchical_server) == expected_paths
    assert run_job().written == 0


@pytest.mark.parametrize("invalid_path", [None, [], "1", [99], [[1], "x"], [1, 2.5], {"a": 1}])
def test_invalid_topic_path_is_repaired_with_single_patch(server, invalid_path):
    run_job()
    expected_path = read_vertices(server)["Tools/t0v2"]["topic_path"]
    server.database["Tools"].update({"_key": "t0v2", "topic_path": invalid_path})
    server.requests.clear()
    assert run_job().error is None
    [request] = list_vertex_writes(server)
    assert get_patches(request) == [{"_key": "t0v2", "topic_path": expected_path}]
    assert_sample_result(server)
