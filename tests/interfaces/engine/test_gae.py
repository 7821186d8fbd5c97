"""The GAE API over HTTP, against a fake ArangoDB, with NetworkX as the oracle."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import networkx as nx
import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from tests.interfaces.engine.harness import build_store_body, group_by_label, to_frozensets
from tests.support.fake_arangodb import faults
from tests.support.service import TEST_API_KEY

DATABASE = "athena_ltm"
VERTEX_COLLECTIONS = ["people", "places"]
LOAD_BODY = {
    "database": DATABASE,
    "vertex_collections": VERTEX_COLLECTIONS,
    "edge_collections": ["knows"],
}
GRAPH = nx.relabel_nodes(
    nx.gnm_random_graph(30, 42, seed=2, directed=True),
    lambda i: f"{'places' if i % 3 else 'people'}/{i:02}",
)
TEAM_BY_VERTEX = {vertex: f"team{i % 4}" for i, vertex in enumerate(GRAPH)}
START_VERTEX = max(GRAPH, key=GRAPH.out_degree)
VERTEX_QUERY = "FOR v IN @@V RETURN {vertices: [{_id: v._id, team: v.team, age: v.age}]}"
EDGE_QUERY = "FOR e IN @@E RETURN {edges: [{_from: e._from, _to: e._to, weight: e.weight}]}"
TYPED_AQL_BODY = {
    "database": DATABASE,
    "vertex_attributes": [
        {"name": "team", "data_type": "String"},
        {"name": "age", "data_type": "U64"},
    ],
    "edge_attributes": [{"name": "weight", "data_type": "F64"}],
}
_collection_counter = itertools.count()


@pytest.fixture(scope="module", autouse=True)
def database(arango):
    """The fake database, with `GRAPH` and one dangling edge as the named graph `social`."""
    database = arango.database
    if "social" not in database.graphs:
        definition = {"collection": "knows", "from": VERTEX_COLLECTIONS, "to": VERTEX_COLLECTIONS}
        database.create_graph("social", [definition])
        for vertex, team in TEAM_BY_VERTEX.items():
            collection, key = vertex.split("/")
            seed = float(vertex == START_VERTEX)
            database[collection].insert({"_key": key, "team": team, "age": int(key), "seed": seed})
        for source, target in [*GRAPH.edges, ("people/00", "people/gone")]:
            database["knows"].insert({"_from": source, "_to": target, "weight": "heavy"})
    return database


@pytest.fixture(scope="module")
def graph_id(engine, database):
    """The id of `GRAPH`, loaded with its attributes."""
    attributes = ["team", "age", "seed", "absent", "@collectionname"]
    job = engine.gae.run_job(
        "loaddata", database=DATABASE, graph_name="social", vertex_attributes=attributes
    )
    return job["graph_id"]


@pytest.fixture
def result_collection(database):
    """A new, empty collection."""
    return create_result_collection(database)


@pytest.fixture
def compute_values(gae, database, graph_id):
    """A function that runs an algorithm, stores its result, and returns the stored values."""

    def run_and_store(route, graph_id=graph_id, **body):
        job = gae.run_job(route, graph_id=graph_id, **body)
        collection = create_result_collection(database)
        store_result(gae, collection.name, job)
        return read_values(collection)

    return run_and_store


def create_result_collection(database, **properties):
    return database.create_collection(f"results{next(_collection_counter)}", **properties)


def store_result(gae, collection_name, job):
    """Store the result of `job` as the attribute `value`, and return the store job."""
    return gae.run_job("storeresults", **build_store_body(DATABASE, collection_name, job))


def read_values(collection, attribute="value"):
    """Return `attribute` of each document in `collection`, by vertex id."""
    return {document["id"]: document[attribute] for document in collection.documents.values()}


def build_phase(*queries):
    """Return a phase of `loaddataaql`. Each of `queries` is a pair of AQL and bind variables."""
    return {"queries": [{"query": query, "bind_vars": bind_vars} for query, bind_vars in queries]}


def fetch_graph_size(engine, load_job):
    """Return the vertex count and the edge count of the graph that `load_job` loaded."""
    graph = engine.request_json("GET", f"/v1/graphs/{load_job['graph_id']}")["graph"]
    return graph["number_of_vertices"], graph["number_of_edges"]


@pytest.mark.parametrize("platform_prefix", ["/gen-ai/v1", "/_platform/acp/v1"])
def test_client_workflow_stores_results_and_stop_deletes_resources(
    engine, gae, graph_id, result_collection, platform_prefix
):
    credentials = {"username": "root", "password": TEST_API_KEY}
    token = engine.request_json("POST", "/_open/auth", credentials, headers={})["jwt"]
    session = engine.copy_with_authorization(f"bearer {token}")

    def list_running_services():
        services = session.request_json("POST", f"{platform_prefix}/list_services")["services"]
        return [
            service["serviceId"]
            for service in services
            if (service["status"], service["type"]) == ("DEPLOYED", "gral")
        ]

    assert list_running_services() == []
    response = session.request_json("POST", f"{platform_prefix}/graphanalytics", {})
    service_id = response["serviceInfo"]["serviceId"]
    assert list_running_services() == [service_id]
    prefix = f"/gral/{service_id.split('-')[-1]}/v1"
    assert session.request_json("GET", f"{prefix}/version")["apiMaxVersion"] == 1
    load = session.request_json("POST", f"{prefix}/loaddata", LOAD_BODY)
    assert gae.wait_for_job(load["job_id"])["progress"] == 2
    graph_field = {"graph_id": str(load["graph_id"])}
    body_by_route = {
        "pagerank": graph_field | {"damping_factor": 0.85, "maximum_supersteps": 100},
        "wcc": graph_field,
        "scc": graph_field,
        "labelpropagation": graph_field | {"start_label_attribute": "_key", "synchronous": False},
    }
    job_ids = [
        session.request_json("POST", f"{prefix}/{route}", body)["job_id"]
        for route, body in body_by_route.items()
    ]
    comp_types = [gae.wait_for_job(job_id)["comp_type"] for job_id in job_ids]
    assert comp_types == ["pagerank", "WCC", "SCC", "Label Propagation"]
    store_body = {
        "database": DATABASE,
        "target_collection": result_collection.name,
        "job_ids": job_ids,
        "attribute_names": list(body_by_route),
        "parallelism": 8,
        "batch_size": 7,
    }
    store_job_id = session.request_json("POST", f"{prefix}/storeresults", store_body)["job_id"]
    assert not gae.wait_for_job(store_job_id)["error"]

    expected_ranks = nx.pagerank(GRAPH, tol=1e-12, max_iter=1000)
    assert read_values(result_collection, "pagerank") == approx(expected_ranks, abs=1e-6)
    for attribute, components in (
        ("wcc", nx.weakly_connected_components(GRAPH)),
        ("scc", nx.strongly_connected_components(GRAPH)),
    ):
        expected = {vertex: min(component) for component in components for vertex in component}
        assert read_values(result_collection, attribute) == expected
    labels = set(read_values(result_collection, "labelpropagation").values())
    assert labels < {vertex.split("/")[1] for vertex in GRAPH}
    assert set(job_ids) < {job["job_id"] for job in session.request_json("GET", f"{prefix}/jobs")}
    assert session.request_json("GET", f"{prefix}/graphs/{load['graph_id']}")[
        "vertex_count"
    ] == len(GRAPH)

    service_path = f"{platform_prefix}/service/{service_id}"
    session.request_json("DELETE", service_path)
    assert list_running_services() == []
    remaining_graph_ids = [
        graph["graph_id"] for graph in session.request_json("GET", f"{prefix}/graphs")
    ]
    assert graph_id in remaining_graph_ids
    assert load["graph_id"] not in remaining_graph_ids
    assert engine.send_request("GET", f"/v1/jobs/{job_ids[0]}").status_code == 404
    assert engine.send_request("DELETE", service_path).status_code == 404


def test_concurrent_gae_clients_get_correct_results(gae, database):
    def run_client(damping, collection):
        graph_id = gae.run_job("loaddata", **LOAD_BODY)["graph_id"]
        job = gae.run_job("pagerank", graph_id=graph_id, damping_factor=damping)
        store_result(gae, collection.name, job)
        return graph_id

    dampings = [i / 25 for i in range(1, 21)]
    collections = [create_result_collection(database) for _ in dampings]
    with ThreadPoolExecutor(len(dampings)) as executor:
        graph_ids = set(executor.map(run_client, dampings, collections))
    assert len(graph_ids) == len(dampings)
    for damping, collection in zip(dampings, collections, strict=True):
        expected = nx.pagerank(GRAPH, damping, tol=1e-12, max_iter=1000)
        assert read_values(collection) == approx(expected, abs=1e-6)


def test_loaddata_accepts_camel_case_fields_and_attribute_types(engine, gae, compute_values):
    body = {
        "database": DATABASE,
        "vertexCollections": VERTEX_COLLECTIONS,
        "edgeCollections": ["knows"],
        "vertexAttributes": ["age", "team"],
        "vertexAttributeTypes": ["unsigned", "float"],
        "graph_name": None,
        "parallelism": 8,
        "batch_size": 10,
        "unknown_field": 1,
    }
    job = gae.run_job("loaddata", **body)
    assert fetch_graph_size(engine, job) == (30, 42)
    dangling_warning, type_warning = job["warnings"]
    assert dangling_warning.endswith(": 1.")
    assert "'team'" in type_warning
    ages = compute_values("attributepropagation", job["graph_id"], start_label_attribute="age")
    assert all(str(int(vertex[-2:])) in ages[vertex] for vertex in GRAPH)


def test_loaddataaql_combines_phases(engine, gae, compute_values):
    phases = [
        build_phase(*((VERTEX_QUERY, {"@V": name}) for name in VERTEX_COLLECTIONS)),
        build_phase((EDGE_QUERY, {"@E": "knows"})),
    ]
    job = gae.run_job("loaddataaql", **TYPED_AQL_BODY, phases=phases, batch_size=8)
    assert fetch_graph_size(engine, job) == (30, 42)
    assert job["total"] == 2
    actual = compute_values("attributepropagation", job["graph_id"], start_label_attribute="team")
    expected = {v: sorted({TEAM_BY_VERTEX[u] for u in {v, *nx.ancestors(GRAPH, v)}}) for v in GRAPH}
    assert actual == expected


def test_loaddataaql_deduplicates_traversal_results(engine, gae):
    query = "FOR v, e IN 0..6 OUTBOUND @start @@E RETURN {vertices: [v], edges: [e]}"
    phases = [build_phase((query, {"start": START_VERTEX, "@E": "knows"}))]
    distances = nx.single_source_shortest_path_length(GRAPH, START_VERTEX, cutoff=6)
    edge_count = sum(GRAPH.out_degree(vertex) for vertex in distances if distances[vertex] < 6)
    job = gae.run_job("loaddataaql", **TYPED_AQL_BODY, phases=phases)
    assert fetch_graph_size(engine, job) == (len(distances), edge_count)


def test_loaddataaql_with_modifying_query_runs_no_query(arango, gae, result_collection):
    insert_query = "INSERT {} INTO @@C RETURN {vertices: [NEW]}"
    phases = [
        build_phase((EDGE_QUERY, {"@E": "knows"})),
        build_phase((insert_query, {"@C": result_collection.name})),
    ]
    request_count = len(arango.requests)
    job = gae.try_job("loaddataaql", database=DATABASE, phases=phases)
    assert "query 1 of phase 2" in job["error_message"]
    assert "read-only" in job["error_message"]
    assert {request.path for request in arango.requests[request_count:]} == {"/_api/explain"}
    assert not result_collection.documents


@pytest.mark.parametrize(
    ("route", "body", "expected_text"),
    [
        ("loaddata", {"graph_name": "nothing"}, "nothing"),
        ("loaddata", {}, "graph_name"),
        ("loaddata", LOAD_BODY | {"edge_collections": ["people"]}, "edge collection"),
        ("loaddataaql", {"phases": [build_phase(("FOR FOR", {}))]}, "query 1 of phase 1"),
        ("loaddataaql", {"phases": [build_phase(("FOR v IN people RETURN v", {}))]}, "{vertices:"),
        ("loaddataaql", {"phases": [build_phase(("RETURN {vertices: [{}]}", {}))]}, "_id"),
    ],
)
def test_failed_load_reports_error_in_job_and_creates_no_graph(
    engine, gae, route, body, expected_text
):
    job = gae.try_job(route, **(body | {"database": DATABASE}))
    assert (job["error"], job["error_code"], job["progress"]) == (True, 1, 0)
    assert expected_text in job["error_message"]
    assert engine.send_request("GET", f"/v1/graphs/{job['graph_id']}").status_code == 404


def test_pagerank_starts_from_seeding_attribute(compute_values):
    start_row = nx.google_matrix(GRAPH)[list(GRAPH).index(START_VERTEX)]
    actual = compute_values("pagerank", maximum_supersteps=1, seeding_attribute="seed")
    assert actual == approx(dict(zip(GRAPH, start_row, strict=True)))
    assert compute_values("pagerank", seeding_attribute="absent") == compute_values("pagerank")


def test_irank_matches_linear_system_solution(compute_values):
    collection_sizes = Counter(vertex.split("/")[0] for vertex in GRAPH)
    restart_vector = np.array([1 / collection_sizes[vertex.split("/")[0]] for vertex in GRAPH])
    damped_transitions = 0.5 * nx.google_matrix(GRAPH, alpha=1).T
    solution = np.linalg.solve(np.eye(len(GRAPH)) - damped_transitions, 0.5 * restart_vector)
    expected = dict(zip(GRAPH, solution, strict=True))
    assert compute_values("irank", damping_factor=0.5) == approx(expected, abs=1e-6)


def test_linerank_matches_reference_values(gae, compute_values):
    graph = {
        "vertices": [{"_id": f"v/{v}"} for v in "abcd"],
        "edges": [{"_from": f"v/{u}", "_to": f"v/{v}"} for u, v in ("ab", "bc", "ca", "cd")],
    }
    phases = [build_phase(("RETURN @g", {"g": graph}))]
    graph_id = gae.run_job("loaddataaql", database=DATABASE, phases=phases)["graph_id"]
    ranks = compute_values("linerank", graph_id, maximum_supersteps=500)
    assert list(ranks.values()) == approx([0.29505, 0.25888, 0.31300, 0.03750], abs=1e-5)
    undamped_ranks = compute_values("linerank", graph_id, damping_factor=0.0000001)
    assert list(undamped_ranks.values()) == approx([0.5, 0.5, 0.75, 0.25], abs=1e-5)


def test_betweenness_matches_networkx(compute_values):
    directed_scores = nx.betweenness_centrality(GRAPH, normalized=False)
    assert compute_values("betweenness") == approx(directed_scores)
    max_reach = 1 + max(len(nx.descendants(GRAPH, vertex)) for vertex in GRAPH)
    normalized_scores = {
        vertex: score / (max_reach - 1) / (max_reach - 2)
        for vertex, score in directed_scores.items()
    }
    actual = compute_values("betweennesscentrality", k=0, normalized=True)
    assert actual == approx(normalized_scores)
    undirected_scores = nx.betweenness_centrality(nx.Graph(GRAPH), normalized=False)
    assert compute_values("betweennesscentrality", undirected=True) == approx(undirected_scores)


def test_label_propagation_uses_gae_tie_breaking(compute_values):
    def choose_label(vertex):
        votes = Counter(TEAM_BY_VERTEX[neighbour] for neighbour in nx.all_neighbors(GRAPH, vertex))
        max_votes = max(votes.values(), default=1)
        candidates = [team for team in votes if votes[team] == max_votes]
        if max_votes == 1:
            candidates.append(TEAM_BY_VERTEX[vertex])
        return min(candidates)

    actual = compute_values(
        "labelpropagation", start_label_attribute="team", synchronous=True, maximum_supersteps=1
    )
    assert actual == {vertex: choose_label(vertex) for vertex in GRAPH}
    labels = compute_values("labelpropagation", start_label_attribute="age", random_tiebreak=True)
    assert set(labels.values()) < set(map(str, range(30)))


def test_backward_attribute_propagation_collects_descendants(compute_values):
    actual = compute_values("attributepropagation", start_label_attribute="@id", backwards=True)
    assert actual == {vertex: sorted({vertex, *nx.descendants(GRAPH, vertex)}) for vertex in GRAPH}


def test_asynchronous_attribute_propagation_spreads_further_per_superstep(compute_values):
    body = {"start_label_attribute": "@id", "maximum_supersteps": 1}
    sync_labels = compute_values("attributepropagation", **body, synchronous=True)
    assert sync_labels == {vertex: sorted({vertex, *GRAPH.pred[vertex]}) for vertex in GRAPH}
    async_labels = compute_values("attributepropagation", **body, synchronous=False)
    assert async_labels != sync_labels
    for v in GRAPH:
        assert set(sync_labels[v]) <= set(async_labels[v]) <= {v, *nx.ancestors(GRAPH, v)}


def test_aggregatecomponents_counts_attribute_values(gae, graph_id, compute_values):
    job_id = gae.run_job("scc", graph_id=graph_id)["job_id"]
    actual = compute_values("aggregatecomponents", job_id=job_id, aggregation_attribute="team")
    assert actual == {
        min(component): {
            "representative": min(component),
            "size": len(component),
            "aggregation": Counter(map(TEAM_BY_VERTEX.get, component)),
        }
        for component in nx.strongly_connected_components(GRAPH)
    }


def test_result_survives_graph_deletion_but_not_job_deletion(engine, gae, result_collection):
    graph_id = gae.run_job("loaddata", **LOAD_BODY)["graph_id"]
    assert engine.request_json("GET", f"/v1/graphs/{graph_id}")["graph"]["memory_per_edge"] == 8
    job = gae.run_job("wcc", graph_id=graph_id)
    assert job["memory_usage"] > 0
    assert engine.request_json("DELETE", f"/v1/graphs/{graph_id}")["graph_id"] == graph_id
    store_result(gae, result_collection.name, job)
    expected = to_frozensets(nx.weakly_connected_components(GRAPH))
    assert group_by_label(read_values(result_collection)) == expected
    assert engine.request_json("DELETE", f"/v1/jobs/{job['job_id']}")["error"] is False
    body = build_store_body(DATABASE, result_collection.name, job)
    response = engine.send_request("POST", "/v1/storeresults", body)
    assert (response.status_code, response.json()["error_code"]) == (400, 404)


def test_store_is_idempotent_on_retry_and_appends_when_repeated(
    arango, gae, graph_id, result_collection
):
    job = gae.run_job("wcc", graph_id=graph_id)
    injection = arango.inject_fault(
        faults.drop_response, lambda request: "/document/" in request.path
    )
    store_result(gae, result_collection.name, job)
    assert injection.affected_count == 1
    assert len(result_collection.documents) == 30
    store_result(gae, result_collection.name, job)
    assert len(result_collection.documents) == 60


@pytest.mark.parametrize("route", ["loaddata", "loaddataaql"])
def test_store_into_source_collection_inserts_and_warns(
    engine, gae, database, result_collection, route
):
    vertices = f"vertices_{route}"
    edges = f"edges_{route}"
    database.create_graph(vertices, [{"collection": edges, "from": [vertices], "to": [vertices]}])
    for key in "ab":
        database[vertices].insert({"_key": key})
    database[edges].insert({"_from": f"{vertices}/a", "_to": f"{vertices}/b"})
    query = f"FOR v, e IN 0..1 OUTBOUND '{vertices}/a' {edges} RETURN {{vertices: [v], edges: [e]}}"
    phases = [build_phase((query, {}))]
    load_job = gae.run_job(route, database=DATABASE, graph_name=vertices, phases=phases)
    job = gae.run_job("wcc", graph_id=load_job["graph_id"])
    assert store_result(gae, result_collection.name, job)["warnings"] == []
    (warning,) = store_result(gae, vertices, job)["warnings"]
    assert repr(vertices) in warning
    assert len(database[vertices].documents) == 4
    assert engine.wait_for_event("storing into the graph's own collection", collection=vertices)


@pytest.mark.parametrize(
    "properties", [{"keyOptions": {"allowUserKeys": False}}, {"shardKeys": ["id"]}]
)
def test_store_into_collection_without_user_keys_is_not_retried(
    arango, gae, graph_id, monkeypatch, properties
):
    def is_keyless_write(request):
        return "/document/" in request.path and "_key" not in request.body[0]

    monkeypatch.setattr(arango.database, "is_sharded", True)
    collection = create_result_collection(arango.database, **properties)
    job = gae.run_job("wcc", graph_id=graph_id)
    body = build_store_body(DATABASE, collection.name, job) | {"batch_size": 7}
    gae.run_job("storeresults", **body)
    assert sorted(document["id"] for document in collection.documents.values()) == sorted(GRAPH)
    arango.inject_fault(faults.drop_response, is_keyless_write)
    assert "not retried" in gae.try_job("storeresults", **body)["error_message"]
    assert len(collection.documents) == len(GRAPH) + 7


def test_managed_engines_and_self_managed_services_share_registry(engine):
    prefix = "/graph-analytics/api/graphanalytics/v1"
    engine_id = engine.request_json(
        "POST", f"{prefix}/engines", {"type_id": "gral", "size_id": "e16"}
    )["id"]
    description = engine.request_json("GET", f"{prefix}/engines/{engine_id}")
    assert description["status"]["endpoint"] == f"{engine.url}/graph-analytics/engines/{engine_id}"
    assert engine.request_json("GET", f"{prefix}/engines") == {"items": [description]}
    (size,) = engine.request_json("GET", f"{prefix}/enginesizes")["items"]
    assert size["id"] == description["size_id"]
    (service,) = engine.request_json("POST", "/gen-ai/v1/list_services")["services"]
    engine.request_json("DELETE", f"/gen-ai/v1/service/{service['serviceId']}")
    for method, path, body, expected_status in (
        ("GET", f"{prefix}/engines/{engine_id}", None, 404),
        ("DELETE", f"{prefix}/engines/{engine_id}", None, 404),
        ("POST", f"{prefix}/engines", {"type_id": "other"}, 400),
        ("GET", f"{prefix}/unknown", None, 404),
        ("PUT", f"{prefix}/engines", None, 405),
        ("GET", "/graph-analytics", None, 404),
    ):
        response = engine.send_request(method, path, body)
        assert response.json().keys() == {"error_code", "error_message"}
        assert response.status_code == response.json()["error_code"] == expected_status
    assert engine.send_request("GET", f"{prefix}/engines", headers={}).status_code == 401


def test_loading_graph_can_be_deleted_but_not_used(engine, gae, arango):
    unblock = threading.Event()
    arango.inject_fault(faults.call_before_request(lambda *_: unblock.wait(120)))
    load = engine.request_json("POST", "/v1/loaddata", LOAD_BODY)
    response = engine.send_request("POST", "/v1/wcc", {"graph_id": load["graph_id"]})
    engine.request_json("DELETE", f"/v1/graphs/{load['graph_id']}")
    unblock.set()
    assert response.status_code == 400
    assert f"job {load['job_id']}" in response.json()["error_message"]
    assert "canceled" in gae.wait_for_job(load["job_id"])["error_message"]
    arango.clear_faults()


@pytest.mark.parametrize(
    ("overrides", "expected_texts"),
    [
        ({"target_collection": "Concepts"}, ["'Concepts'", "nightly"]),
        ({"target_collection": "MemoryEdges"}, ["'MemoryEdges'", "nightly"]),
        ({"target_collection": "analytics_state"}, ["'analytics_state'", "nightly"]),
        ({"target_collection": "_users"}, ["'_users'", "system"]),
        ({"database": "_system"}, ["'_system'", "ENGINE_DATABASES"]),
        ({"attribute_names": ["a", "b"]}, ["attribute_names", "job_ids"]),
        ({"attribute_names": ["_key"]}, ["attribute_names", "_key"]),
    ],
)
def test_invalid_store_request_is_rejected_without_contacting_database(
    engine, gae, arango, graph_id, overrides, expected_texts
):
    body = build_store_body(DATABASE, "results", gae.run_job("wcc", graph_id=graph_id))
    request_count = len(arango.requests)
    response = engine.send_request("POST", "/v1/storeresults", body | overrides)
    assert (response.status_code, response.json()["job_id"]) == (400, 0)
    assert len(arango.requests) == request_count
    for text in expected_texts:
        assert text in response.json()["error_message"]


def test_store_into_missing_collection_fails(gae, graph_id):
    body = build_store_body(DATABASE, "missing", gae.run_job("wcc", graph_id=graph_id))
    message = gae.try_job("storeresults", **body)["error_message"]
    assert "missing" in message
    assert "1203" in message  # ArangoDB's error number for an unknown collection.


def test_store_into_collection_id_fails(gae, arango, graph_id, result_collection):
    job = gae.run_job("wcc", graph_id=graph_id)
    # For a numeric collection id, the server responds with a name that differs from the request's.
    arango.inject_fault(lambda *_: (200, {"name": "Concepts"}))
    body = build_store_body(DATABASE, result_collection.name, job)
    assert "target_collection" in gae.try_job("storeresults", **body)["error_message"]
    assert not result_collection.documents


def test_request_cannot_choose_unlisted_database_or_server(engine, gae):
    body = {"database": "_system", "graph_name": "social"}
    response = engine.send_request("POST", "/v1/loaddata", body)
    assert response.status_code == 400
    assert "ENGINE_DATABASES" in response.json()["error_message"]
    job = gae.run_job("loaddata", **LOAD_BODY, endpoints=[engine.url], url=engine.url)
    assert fetch_graph_size(engine, job) == (30, 42)


@pytest.mark.parametrize(
    ("method", "path", "body", "expected_status", "expected_fields"),
    [
        ("POST", "loaddata", b"{oops", 400, {"job_id": 0, "graph_id": 0}),
        ("POST", "loaddata", b" " * (2**20 + 1), 413, {"job_id": 0, "graph_id": 0}),
        ("POST", "wcc", {"graph_id": 10**9}, 404, {"job_id": 0}),
        ("POST", "wcc", {"graph_id": True}, 400, {"job_id": 0}),
        ("POST", "pagerank", {"damping_factor": 2}, 400, {"job_id": 0}),
        ("POST", "labelpropagation", {"start_label_attribute": "name"}, 400, {"job_id": 0}),
        ("GET", "graphs/x", None, 404, {"graph": None}),
        ("DELETE", "graphs/0", None, 404, {"graph_id": 0}),
        ("DELETE", "jobs/0", None, 404, {"job_id": 0, "error": True}),
        ("POST", "python", {}, 404, {}),
        ("GET", "wcc", None, 405, {}),
    ],
    ids=range(11),
)
def test_error_response_has_gae_format(
    engine, graph_id, method, path, body, expected_status, expected_fields
):
    if isinstance(body, dict):
        body = {"graph_id": graph_id} | body
    response = engine.send_request(method, f"/gral/any/v1/{path}", body)
    actual_fields = response.json()
    assert actual_fields.pop("error_message")
    assert response.status_code == expected_status
    assert actual_fields == expected_fields | {"error_code": expected_status}
