"""Tests with seeded random schedules of faults, and a concurrent writer on the same vertices.

A schedule is one or two runs with faults, and then one without. The graph is a few cliques, which
are added and removed between runs, so an id that is assigned twice appears on two cliques.
"""

import functools
import itertools
import math
import random
from collections import defaultdict
from contextlib import suppress
from urllib.parse import urlencode

import pytest
from pydantic_core import to_json

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.sources.arangodb.errors import ArangoError
from athena_analytics.sources.arangodb.transport import Transport
from tests.support.arangodb import (
    LEASE_EXPIRY_SECONDS,
    disable_exclusive_lock,
    list_documents,
    list_live_keys,
    read_snapshot,
    run_job,
    set_environment,
)
from tests.support.fake_arangodb import FakeArangoDB, faults
from tests.support.fake_arangodb.concurrent_writer import ConcurrentWriter
from tests.support.fake_arangodb.server import Request
from tests.support.fake_arangodb.values import dump_json

GENERAL_FAULTS = [
    faults.drop_response,
    faults.drop_request,
    faults.truncate_response,
    faults.service_unavailable,
    faults.internal_error,
]
WRITE_FAULTS = [faults.too_few_replicas, faults.internal_error, faults.drop_response]
CURSOR_FAULTS = [faults.expire_cursors, faults.query_killed, faults.query_not_found]
JOB_ENV = {
    "ATHENA_ANALYTICS_VERTEX_COLLECTIONS": "Tools",
    "ATHENA_ANALYTICS_COLLECTION_PREFIX": "job",
    "ATHENA_ANALYTICS_READ_BATCH": "10",
    "ATHENA_ANALYTICS_WRITE_BATCH": "4",
    "ATHENA_ANALYTICS_THREADS": "1",
}
HTTP_SEED_COUNT = 3  # Only the first schedules use HTTP. The others call the fake server directly.


@pytest.fixture(scope="module")
def coordinators():
    """Two fake coordinators that share a database."""
    with (
        FakeArangoDB(is_cluster=True) as first_server,
        FakeArangoDB(is_cluster=True) as second_server,
    ):
        second_server.database = first_server.database
        yield first_server, second_server


@pytest.fixture(autouse=True)
def _configure_job(coordinators, monkeypatch):
    set_environment(monkeypatch, coordinators[0].env | JOB_ENV)
    monkeypatch.setenv("ARANGODB_URL", ",".join(server.url for server in coordinators))


def make_clique(name):
    """Return the vertex ids of the clique with the one-letter `name`."""
    return [f"Tools/{name}{i}" for i in range(3)]


def replace_graph(server, clique_names):
    """Make the graph consist of `clique_names`, and return its vertex ids.

    One edge connects the first two cliques. Vertices that already exist keep their attributes.
    """
    database = server.database
    tools = database.collections.get("Tools") or database.create_collection("Tools")
    cliques = [make_clique(name) for name in clique_names]
    vertex_ids = set(itertools.chain(*cliques))
    existing_ids = {vertex["_id"] for vertex in list_documents(server, "Tools")}
    for vertex_id in existing_ids - vertex_ids:
        tools.remove(vertex_id)
    for vertex_id in sorted(vertex_ids - existing_ids):
        tools.insert({"_key": vertex_id.split("/")[1], "name": vertex_id})
    database.collections.pop("MemoryEdges", None)
    edges = database.create_collection("MemoryEdges", is_edge_collection=True)
    pairs = [pair for clique in cliques for pair in itertools.combinations(clique, 2)]
    pairs.append((cliques[0][0], cliques[1][0]))
    for source, target in pairs:
        edges.insert({"_from": source, "_to": target})
    return sorted(vertex_ids)


def read_normalized_result(server):
    """Return everything stored, with each community's clique in place of its arbitrary id."""
    snapshot = read_snapshot()
    entities = snapshot.entities.to_pylist()
    clique_by_id = {int(row["community_id"]): row["_id"][:-1] for row in entities}
    return {
        "entities": [
            (row["_id"], row["bridge_score"], row["subtopics"], row["weight"]) for row in entities
        ],
        "stage_table": snapshot.get_stage_values("degree").to_pylist(),
        "vertices": {
            vertex["_id"]: (clique_by_id[vertex["community_id"]], vertex.get("bridge_score", 0))
            for vertex in list_documents(server, "Tools")
        },
        "topic_documents": sorted(
            (clique_by_id[document["community_id"]], document["size"])
            for document in list_documents(server, "job_communities")
        ),
        "stage_documents": {
            document["vertex"]: document["values"]
            for document in list_documents(server, "job_stages")
        },
    }


@functools.cache
def compute_expected_result(server, clique_names):
    """Return the normalized result of a first run on `clique_names` without faults."""
    server.database.collections.clear()
    replace_graph(server, clique_names)
    assert run_job(stages="degree").error is None
    return read_normalized_result(server)


def is_write_request(request):
    return request.path.startswith("/_api/document/") or faults.is_vertex_write(request)


def is_cursor_request(request):
    return request.method == "POST" and request.path.startswith("/_api/cursor")


def inject_random_faults(coordinators, rng):
    """Inject the faults of one run into `coordinators`."""
    first_server, second_server = coordinators
    executes_last_request = rng.random() < 0.5

    def simulate_process_kill(server, request):
        """Reject every later request, so that none has an effect, as if the job had died."""
        for coordinator in coordinators:
            coordinator.clear_faults()
            coordinator.inject_fault(faults.return_error(400, 10, "killed"), times=math.inf)
        if executes_last_request:
            server.execute_request(request)

    if rng.random() < 0.6:
        predicate, max_skip = rng.choice(
            [(is_write_request, 30), (is_write_request, 30), (faults.match_any_request, 100)]
        )
        for server in coordinators:
            server.inject_fault(simulate_process_kill, predicate, skip=rng.randrange(max_skip))
    if rng.random() < 0.3:  # The first coordinator fails permanently.
        first_server.inject_fault(faults.drop_request, skip=rng.randrange(80), times=math.inf)
    for _ in range(rng.randrange(1, 5)):
        document_fault = faults.fail_documents(0.5, rng.random(), rng.choice([1200, 1465]))
        fault, predicate, max_skip = rng.choice(
            [
                (rng.choice(GENERAL_FAULTS), faults.match_any_request, 70),
                (rng.choice([*WRITE_FAULTS, document_fault, document_fault]), is_write_request, 26),
                (rng.choice(CURSOR_FAULTS), is_cursor_request, 35),
            ]
        )
        server = first_server if rng.random() < 0.8 else second_server
        server.inject_fault(
            fault, predicate, skip=rng.randrange(max_skip), times=rng.randrange(1, 4)
        )


def use_in_process_transport(coordinators, monkeypatch):
    """Pass requests to `coordinators` without HTTP, which is several times faster."""

    def send_in_process(transport, client_request, timeout_seconds):
        [server] = (server for server in coordinators if server.url == transport.host)
        headers = {"authorization": transport._get_authorization()} | (client_request.headers or {})
        target = f"{client_request.path}?{urlencode(client_request.params or {})}"
        content = None if client_request.body is None else to_json(client_request.body)
        request = Request(client_request.method.upper(), target, headers, content)
        response = server.handle_request(request)
        if response is None or request.is_response_truncated:
            raise ArangoError("The connection was closed.", is_transient=True)
        status, body = response
        return status, dump_json(body).encode()

    monkeypatch.setattr(Transport, "send_request", send_in_process)


def count_failed_upserts(coordinators, monkeypatch, seed):
    """Run and check the schedule `seed`, and return the concurrent writer's failure count."""
    with ConcurrentWriter(coordinators[0], [], seed) as writer:
        try:
            run_schedule(coordinators, writer, monkeypatch, random.Random(seed))
        finally:
            coordinators[1].on_document_written = lambda: None
    return writer.failed_count


def run_schedule(coordinators, writer, monkeypatch, rng):
    """Run the schedule that `rng` generates, and assert that its final result is correct."""
    server = coordinators[0]
    server.on_document_written = lambda: None
    graphs = rng.choices(["abc", "abc", "abd", "acd", "bce"], k=rng.choice([2, 2, 3]))
    expected = compute_expected_result(server, graphs[-1])
    server.database.collections.clear()
    monkeypatch.setenv("ATHENA_ANALYTICS_BRIDGE_PASS", rng.choice(["aql", "local"]))
    minor_version = rng.choice([(3, 10), (3, 11), (3, 12)])
    # A clique is identified by its name and the index of the run in which it appeared.
    cliques_by_id = defaultdict(set)
    first_run_by_name = {}

    def record_written_id(vertex):
        if "community_id" in vertex:
            name = vertex["_key"][0]
            cliques_by_id[vertex["community_id"]].add((name, first_run_by_name[name]))
        return True

    for run_index, clique_names in enumerate(graphs):
        writer.wait_until_idle()
        writer.vertex_ids = replace_graph(server, clique_names)
        for deleted_id in writer.acknowledged_counts.keys() - set(writer.vertex_ids):
            del writer.acknowledged_counts[deleted_id]
        server.database["Tools"].validator = record_written_id
        for coordinator in coordinators:
            coordinator.clear_faults()
            coordinator.requests.clear()
            coordinator.minor_version = minor_version
            coordinator.on_document_written = writer.upsert_random_vertex
            coordinator.clock_offset += LEASE_EXPIRY_SECONDS
        # A clique that reappears is a new one, unless no run has stored its deletion.
        stored_ids = read_snapshot().entities["_id"].to_pylist()
        for name in clique_names:
            if make_clique(name)[0] not in stored_ids:
                first_run_by_name[name] = run_index
        if run_index < len(graphs) - 1:
            inject_random_faults(coordinators, rng)
            with suppress(AnalyticsError):
                assert run_job(stages="degree").error_code != ErrorCode.INTERNAL_ERROR

    assert run_job(stages="degree").error is None
    assert read_normalized_result(server) == expected
    assert server.database["job_state"].documents.keys() == {"state", *list_live_keys()}
    # No id was assigned to two cliques, and no clique got two ids.
    assert [id_ for id_, cliques in cliques_by_id.items() if len(cliques) > 1] == []
    assert len(cliques_by_id) == len(set.union(*cliques_by_id.values()))
    assert writer.find_lost_updates() == []
    assert writer.acknowledged_counts


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 1008))]
)
def test_run_after_random_faults_repairs_result(coordinators, monkeypatch, seed):
    if seed >= HTTP_SEED_COUNT:
        use_in_process_transport(coordinators, monkeypatch)
    assert count_failed_upserts(coordinators, monkeypatch, seed) == 0


def test_schedule_without_exclusive_lock_fails_concurrent_upserts(coordinators, monkeypatch):
    use_in_process_transport(coordinators, monkeypatch)
    disable_exclusive_lock(monkeypatch)
    assert count_failed_upserts(coordinators, monkeypatch, seed=3) > 0
