"""Tests of the job and the engine on real HugeGraph servers, with files as the reference."""

import gzip
import json
import math
import re
from collections.abc import Iterator
from datetime import timedelta
from urllib.parse import quote

import pytest

from athena_analytics import Graph, run_job
from athena_analytics.errors import AnalyticsError
from athena_analytics.sources.hugegraph.client import HugeGraphClient
from benchmarks.simulation.memory import SimulatedMemory
from tests.interfaces.engine.harness import EngineProcess, format_lines
from tests.support.cli import run_cli
from tests.support.common import VERTEX_COLLECTIONS, get_dataset_path, open_state_storage
from tests.support.file_loading import assert_contains_all, assert_error
from tests.support.servers.hugegraph import GRAPHS, PASSWORD, RELEASES, USER, HugeGraphServer

pytestmark = pytest.mark.hugegraph

PROPERTY_TYPES = {
    **dict.fromkeys(("name", "relation", "context_nuance", "created_at", "last_seen"), "TEXT"),
    "weight": "DOUBLE",
    "confidence": "DOUBLE",
    "invalid_at": "TEXT",
    "valid": "BOOLEAN",
}
WRONG_PASSWORD = "hunter2"


@pytest.fixture(scope="module", params=RELEASES)
def server(request, tmp_path_factory) -> Iterator[HugeGraphServer]:
    instance = HugeGraphServer(tmp_path_factory.mktemp("hugegraph"), request.param)
    instance.start_process()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HUGEGRAPH_URL", instance.url)
        patch.setenv("HUGEGRAPH_USER", USER)
        patch.setenv("HUGEGRAPH_PASSWORD", PASSWORD)
        yield instance
    instance.stop_process()


@pytest.fixture(scope="module")
def memory(server) -> SimulatedMemory:
    """The demo's graph with some expired edges, which the server stores as `memory`."""
    simulation = SimulatedMemory(days=60, seed=1)
    edges = list(simulation.edges.values())
    for expired_edge, invalid_edge in zip(edges[::50], edges[1::50], strict=False):
        expired_edge["invalid_at"] = expired_edge["last_seen"]
        invalid_edge["valid"] = False
    server.load_documents("memory", simulation.vertices.values(), edges, PROPERTY_TYPES)
    return simulation


@pytest.fixture(scope="module")
def mixed_id_graph(server):
    """The server's graph `mixed`, which has numeric ids and ids derived from a primary key."""
    for name, data_type in {"name": "TEXT", "cost": "INT", "last_seen": "DATE"}.items():
        server.send_request(
            "POST", "mixed/schema/propertykeys", {"name": name, "data_type": data_type}
        )
    for vertex_label in (
        {"name": "person", "properties": ["name"], "primary_keys": ["name"]},
        {"name": "thing", "id_strategy": "CUSTOMIZE_NUMBER"},
    ):
        server.send_request("POST", "mixed/schema/vertexlabels", vertex_label)
    edge_label = {
        "name": "owns",
        "source_label": "person",
        "target_label": "thing",
        "properties": ["cost", "last_seen"],
    }
    server.send_request("POST", "mixed/schema/edgelabels", edge_label)
    vertices = [{"label": "thing", "id": number, "properties": {}} for number in (7, 8)]
    vertices.append({"label": "person", "properties": {"name": "Zoë"}})
    server.send_request("POST", "mixed/graph/vertices/batch", vertices)
    edge = {"label": "owns", "outV": "1:Zoë", "inV": 7}
    edge["properties"] = {"cost": 3, "last_seen": 10**12}
    server.send_request("POST", "mixed/graph/edges", edge)


@pytest.fixture(scope="module")
def engine(server, tmp_path_factory) -> Iterator[EngineProcess]:
    locations = ",".join(f"hugegraph://{name}" for name in (*GRAPHS[1:], "missing"))
    environment = {"ATHENA_ANALYTICS_ENGINE_LOCATIONS": locations}
    with EngineProcess(tmp_path_factory.mktemp("data"), environment) as instance:
        yield instance


def make_task_params(prefix, graph_name, **extra_params):
    """Return the Vermeer parameters under `prefix`, "load" or "output", for `graph_name`."""
    params = {"type": "hugegraph", "hugegraph_name": f"DEFAULT/{graph_name}/g", **extra_params}
    return {f"{prefix}.{name}": value for name, value in params.items()}


def read_stored_result(state_path):
    """Return the entities, the topics and the sorted edges in `state_path`."""
    snapshot = open_state_storage(state_path).results.open_scope().snapshot
    edges = sorted(map(str, snapshot.edges.to_pylist()))
    return snapshot.entities.to_pylist(), snapshot.topics.to_pylist(), edges


def read_vertex_property(server, graph_name, property_name):
    """Return `property_name` by vertex id, in the read mode ALL that OLAP properties require."""
    server.send_request("PUT", f"{graph_name}/graph_read_mode", "ALL")
    vertices = server.send_request("GET", f"{graph_name}/graph/vertices?limit=100000")["vertices"]
    server.send_request("PUT", f"{graph_name}/graph_read_mode", "OLTP_ONLY")
    return {vertex["id"]: vertex["properties"].get(property_name) for vertex in vertices}


def read_codex_documents(collection):
    with gzip.open(get_dataset_path("data/codex") / f"{collection}.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def assert_run_fails_safely(state_path, graph, *accepted_codes):
    """Assert that a run on `graph` fails, keeps the stored result and discloses no password."""
    previous_result = read_stored_result(state_path)
    result = run_cli("run", "--graph", graph, "--state", state_path)
    assert result.returncode
    suffixes = tuple(f"[{code}]" for code in accepted_codes)
    assert result.stderr.splitlines()[-1].endswith(suffixes), result.stderr
    assert read_stored_result(state_path) == previous_result
    state_files = [file for file in state_path.parent.glob("state.db*") if file.is_file()]
    state_text = b"".join(file.read_bytes() for file in state_files).decode("latin-1")
    for password in (PASSWORD, WRONG_PASSWORD):
        assert password not in state_text + result.stdout + result.stderr


@pytest.mark.parametrize("settings", [{}, {"min_confidence": 0.6, "half_life": 20, "window": 40}])
def test_run_on_hugegraph_equals_run_on_files(memory, tmp_path, settings):
    settings = settings | {"as_of": memory.end_time - timedelta(days=10)}
    file_state = tmp_path / "files.db"
    server_state = tmp_path / "server.db"
    expected = run_job(memory.write_collections(tmp_path / "files"), file_state, **settings)
    actual = run_job("hugegraph://memory", server_state, **settings)
    assert actual.graph_digest == expected.graph_digest
    assert actual.warnings == expected.warnings
    assert actual.ended_edges == expected.ended_edges > 0
    assert actual.vertex_count < len(memory.vertices)
    assert read_stored_result(server_state) == read_stored_result(file_state)
    for arguments in (("verify", "--strict"), ("export", "--out", tmp_path / "out.csv")):
        assert run_cli(*arguments, "--state", server_state).returncode == 0


def test_codex_results_from_hugegraph_equal_results_from_files(server, engine, tmp_path):
    vertices = [vertex for name in VERTEX_COLLECTIONS for vertex in read_codex_documents(name)]
    edges = read_codex_documents("MemoryEdges")
    server.load_documents("codex", vertices, edges, PROPERTY_TYPES)
    run_job(get_dataset_path("data/codex"), tmp_path / "files.db")
    run_job("hugegraph://codex", tmp_path / "server.db")
    assert read_stored_result(tmp_path / "server.db") == read_stored_result(tmp_path / "files.db")

    vermeer = engine.vermeer
    edge_text = format_lines((edge["_from"], edge["_to"]) for edge in edges)
    vertex_text = format_lines([vertex["_id"]] for vertex in vertices)
    file_task = vermeer.run_algorithm(vermeer.load_graph(edge_text, vertex_text), "pagerank")
    expected = vermeer.fetch_values(file_task, float)
    vermeer.run_task("load", "codex", make_task_params("load", "codex"))
    output_params = make_task_params("output", "codex", hugegraph_property="rank")
    vermeer.run_algorithm("codex", "pagerank", output_params)
    assert read_vertex_property(server, "codex", "rank") == pytest.approx(expected, rel=1e-6)


@pytest.mark.usefixtures("mixed_id_graph")
def test_run_converts_ids_labels_and_dates(tmp_path):
    record = run_job("hugegraph://mixed", tmp_path / "state.db", weight_attribute="cost")
    snapshot = open_state_storage(tmp_path / "state.db").results.open_scope().snapshot
    assert snapshot.entities["_id"].to_pylist() == ["1:Zoë", "7", "8"]
    [edge] = snapshot.edges.to_pylist()
    assert (edge["relation"], edge["weight"], edge["time"]) == ("owns", 3, 10**9)
    assert record.input["format"] == "HugeGraph"


@pytest.mark.usefixtures("mixed_id_graph")
def test_setting_that_does_not_fit_graph_causes_warning_or_error():
    with pytest.warns(UserWarning, match="'price'.*'cost'"):
        Graph.from_files("hugegraph://mixed", weight_attribute="price")
    with pytest.raises(AnalyticsError) as raised:
        Graph.from_files("hugegraph://mixed", weight_attribute="last_seen")
    assert_error(raised.value, "invalid_value", "'1:Zoë' to 7", "last_seen", "finite")
    with pytest.raises(AnalyticsError) as raised:
        Graph.from_files("hugegraph://mixed", edge_collections="owns")
    assert_error(raised.value, "invalid_setting", "edge_collections")


@pytest.mark.usefixtures("mixed_id_graph")
@pytest.mark.parametrize(
    ("property_params", "expected_vertex", "expected_edge"),
    [
        ({}, {"label": "person", "name": "Zoë"}, {"label": "owns", "cost": "3"}),
        ({"vertex_property": "1", "edge_property": "label, cost"}, {"1": "Zoë"}, {"cost": "3"}),
    ],
)
def test_load_task_selects_properties_by_id_or_name_or_else_all(
    engine, property_params, expected_vertex, expected_edge
):
    params = make_task_params("load", "mixed", use_property="1", **property_params)
    engine.vermeer.run_task("load", "owners", params)
    [vertex] = engine.request_json("POST", "/graphs/owners/vertices", {"vertices": ["1:Zoë"]})[
        "vertices"
    ]
    [edge_properties] = engine.request_json("GET", "/graphs/owners/edges?vertex_id=7")[
        "in_edge_property"
    ]
    engine.request_json("DELETE", "/graphs/owners")
    assert vertex["property"] == expected_vertex
    assert edge_properties.items() >= expected_edge.items()


@pytest.mark.usefixtures("mixed_id_graph")
@pytest.mark.parametrize("write_type", ["OLAP_COMMON", "OLAP_SECONDARY", "OLAP_RANGE"])
def test_output_writes_values_without_changing_vertices(server, engine, write_type):
    vermeer = engine.vermeer
    vertex_route = "mixed/graph/vertices/" + quote('"1:Zoë"')
    property_name = write_type.lower()
    params = make_task_params(
        "output", "mixed", hugegraph_property=property_name, hugegraph_write_type=write_type
    )
    for edge_text, expected_degrees in (
        ("1:Zoë 7\n7 other\n", {"1:Zoë": 1, 7: 1, 8: None}),
        ("7 1:Zoë\n7 other\n", {"1:Zoë": 0, 7: 2, 8: None}),
    ):
        original_vertex = server.send_request(
            "GET", vertex_route
        )  # The server now caches the vertex.
        [warning] = vermeer.run_algorithm(vermeer.load_graph(edge_text), "degree", params)[
            "warnings"
        ]
        assert "HugeGraph" in warning
        assert re.findall(r"\d+", warning) == ["1"]
        assert server.send_request("GET", vertex_route) == original_vertex
        assert read_vertex_property(server, "mixed", property_name) == expected_degrees


@pytest.mark.usefixtures("mixed_id_graph")
def test_output_writes_undefined_value_as_nan(server, engine):
    params = make_task_params("output", "mixed") | {"jaccard.source": "8"}
    engine.vermeer.run_algorithm(engine.vermeer.load_graph("7 x\n", "7\n8\nx\n"), "jaccard", params)
    assert math.isnan(float(read_vertex_property(server, "mixed", "jaccard")[8]))


@pytest.mark.usefixtures("memory")
def test_invalid_or_forbidden_task_is_rejected(server, engine):
    """Check the messages' values, because Vermeer's error bodies have no error code."""
    vermeer = engine.vermeer
    for graph_name, extra_params, expected_parts in [
        ("memory", {"hugegraph_password": WRONG_PASSWORD}, ["denied"]),
        ("missing", {}, ["hugegraph://DEFAULT/missing", "does not exist"]),
        ("hugegraph", {}, ["ENGINE_LOCATIONS"]),
        ("memory/../hugegraph", {}, ["ENGINE_LOCATIONS"]),
        ("memory", {"hugegraph_edge_condition": "element.weight > 1"}, ["edge_condition"]),
        ("memory", {"use_property": "1", "edge_property": "999"}, ["edge_property", "'999'"]),
    ]:
        params = make_task_params("load", graph_name, **extra_params)
        assert_contains_all(vermeer.run_failing_task("load", "rejected", params), expected_parts)
    assert WRONG_PASSWORD not in engine.read_log() + json.dumps(
        engine.request_json("GET", "/tasks")
    )

    params = make_task_params("output", "memory", hugegraph_property="weight")
    params["compute.algorithm"] = "degree"
    graph_name = vermeer.load_graph("a b\n")
    assert "weight" in vermeer.run_failing_task("compute", graph_name, params)
    uuid_label = {"name": "odd", "id_strategy": "CUSTOMIZE_UUID"}
    server.send_request("POST", "memory/schema/vertexlabels", uuid_label)
    assert "UUID" in vermeer.run_failing_task("compute", graph_name, params)


@pytest.mark.usefixtures("memory")
def test_server_address_in_task_is_ignored_with_warning(engine, unreachable_s3):
    credentials = {"hugegraph_username": USER, "hugegraph_password": PASSWORD}
    params = make_task_params(
        "load", "memory", hg_pd_peers=json.dumps([unreachable_s3]), **credentials
    )
    [warning] = engine.vermeer.run_task("load", "operator_server", params)["warnings"]
    assert re.findall(r"load\.\w+", warning) == ["load.hg_pd_peers"]


@pytest.mark.usefixtures("memory")
def test_run_with_wrong_graph_password_or_url_fails_safely(server, tmp_path, monkeypatch):
    state_path = tmp_path / "state.db"
    run_job("hugegraph://memory", state_path)
    assert_run_fails_safely(state_path, "hugegraph://missing", "graph_not_found")
    # The response to an unknown graph space depends on the server's release.
    unknown_space_codes = ("server_error", "graph_not_found", "permission_denied")
    assert_run_fails_safely(state_path, "hugegraph://elsewhere/memory", *unknown_space_codes)
    monkeypatch.setenv("HUGEGRAPH_PASSWORD", WRONG_PASSWORD)
    assert_run_fails_safely(state_path, "hugegraph://memory", "authentication_failed")
    monkeypatch.setenv("HUGEGRAPH_URL", server.url.replace("//", f"//me:{WRONG_PASSWORD}@"))
    assert_run_fails_safely(state_path, "hugegraph://memory", "invalid_setting")


@pytest.mark.usefixtures("memory")
def test_run_with_server_stopped_during_read_fails_safely(server, engine, tmp_path, monkeypatch):
    """Stop the module's server. This test must therefore be the last one."""
    state_path = tmp_path / "state.db"
    run_job("hugegraph://memory", state_path)
    engine.vermeer.run_task("load", "loaded", make_task_params("load", "memory"))
    expected_edge_count = engine.vermeer.fetch_graph("loaded")["edge_count"]
    iter_original_pages = HugeGraphClient.iter_pages

    def iter_pages_and_stop_server(client, resource):
        for page in iter_original_pages(client, resource, 100):
            yield page
            if resource == "edges":
                server.stop_process()

    monkeypatch.setattr(HugeGraphClient, "iter_pages", iter_pages_and_stop_server)
    assert_run_fails_safely(state_path, "hugegraph://memory", "connection_failed")
    assert "connection" in engine.vermeer.run_failing_task("reload", "loaded")
    assert engine.vermeer.fetch_graph("loaded")["edge_count"] == expected_edge_count
