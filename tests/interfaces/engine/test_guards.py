"""The engine's access control, path restrictions and resource limits."""

import http.client
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import jwt
import networkx as nx
import numpy as np
import pytest

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.hints import Hint
from athena_analytics.interfaces.engine.memory_budget import MemoryBudget
from athena_analytics.interfaces.engine.workspace import EngineRuntime, Workspace
from athena_analytics.runtime.progress import ignore_progress
from athena_analytics.settings.engine import EngineSettings
from athena_analytics.settings.job import JobSettings
from tests.interfaces.engine.harness import (
    EngineProcess,
    build_store_body,
    encode_basic_auth,
    format_lines,
    group_by_label,
    to_frozensets,
)
from tests.support.cli import run_cli
from tests.support.common import wait_until
from tests.support.fake_arangodb import FakeArangoDB, faults
from tests.support.service import TEST_API_KEY

DEGREE_PARAMS = {"compute.algorithm": "degree"}
MAX_SYNC_REQUESTS = 48


@pytest.fixture
def workspace():
    """A workspace in this process."""
    return Workspace(
        EngineRuntime(EngineSettings.from_environment(), JobSettings.from_environment()), "test"
    )


@pytest.fixture(scope="module")
def limited_arango():
    """The fake ArangoDB of `limited_engine`."""
    with FakeArangoDB() as server:
        yield server


@pytest.fixture(scope="module")
def limited_engine(limited_arango, tmp_path_factory):
    """An engine without an API key, and with low resource limits."""
    env = limited_arango.env | {
        "ATHENA_ANALYTICS_ENGINE_WORKERS": "1",
        "ATHENA_ANALYTICS_ENGINE_QUEUE": "2",
        "ATHENA_ANALYTICS_ENGINE_KEEP_JOBS": "5",
        "ATHENA_ANALYTICS_MEMORY_LIMIT": "900000000",
        "ATHENA_ANALYTICS_NAMED_GRAPH": "nightly",
        "ATHENA_ANALYTICS_ENGINE_DATABASES": "athena_ltm,other",
    }
    with EngineProcess(tmp_path_factory.mktemp("limited"), env, api_key=None) as engine:
        yield engine


def load_networkx_graph(vermeer, graph):
    """Load `graph`, including its isolated vertices, and return its name."""
    return vermeer.load_graph(format_lines(graph.edges), format_lines([vertex] for vertex in graph))


def test_api_key_is_accepted_in_every_form_and_never_logged(engine, arango):
    credentials = {"username": "any", "password": TEST_API_KEY}
    token = engine.request_json("POST", "/_open/auth", credentials, headers={})["jwt"]
    claims = jwt.decode(token, options={"verify_signature": False})
    assert TEST_API_KEY not in token + json.dumps(claims)
    foreign_key = jwt.Key.from_secret(b"another engine's secret, just as long", "HS256")
    foreign_token = jwt.encode(claims, foreign_key, "HS256")
    valid_values = (
        TEST_API_KEY,
        f"Bearer {TEST_API_KEY}",
        f"bearer {token}",
        token,
        encode_basic_auth("root", TEST_API_KEY),
    )
    invalid_values = (
        "",
        "Bearer ",
        "é",
        f"bearer {foreign_token}",
        encode_basic_auth("root", ""),
        "Basic !",
        TEST_API_KEY[:-1],
    )

    for path, error_fields in (("/v1/jobs", {"error_code": 401}), ("/graphs", {"errcode": -1})):
        for authorization in valid_values:
            engine.request_json("GET", path, headers={"Authorization": authorization})
        for authorization in invalid_values:
            response = engine.send_request("GET", path, headers={"Authorization": authorization})
            assert response.status_code == 401
            assert response.json().items() >= error_fields.items()
    response = engine.send_request("POST", "/_open/auth", {"password": "guess"}, headers={})
    assert response.status_code == 401
    arango_password = arango.env["ARANGODB_PASSWORD"]
    escaped_password = json.dumps(arango_password).strip('"')
    for secret in (TEST_API_KEY, token, "guess", arango_password, escaped_password):
        assert secret not in engine.read_log()


def test_engine_without_api_key_serves_only_loopback(limited_engine, tmp_path, monkeypatch):
    # The command sets this variable in this process, and monkeypatch then restores it.
    monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", "system")
    assert limited_engine.request_json(
        "POST", "/_open/auth", {"username": "root", "password": "any"}
    )["jwt"]
    response = limited_engine.send_request("GET", "/graphs", headers={"Host": "example.test"})
    assert response.status_code == 403
    result = run_cli("engine", "--data-dir", tmp_path, "--host", "0.0.0.0", "--port", 0)
    assert result.returncode == 2
    assert result.stderr.rstrip().endswith("[invalid_setting]")
    assert "ATHENA_ANALYTICS_API_KEY" in result.stderr


def test_path_outside_data_directory_is_rejected(engine, vermeer, tmp_path):
    (tmp_path / "private_0").write_text("a b\n")
    (engine.data_directory / "directory_link").symlink_to(tmp_path)
    (engine.data_directory / "file_link_0").symlink_to(tmp_path / "private_0")
    (engine.data_directory / "loop").symlink_to("loop")
    graph_name = vermeer.load_graph("a b\n")
    for prefix in (
        f"../{tmp_path.name}/private",
        f"{tmp_path}/private",
        "directory_link/private",
        "file_link",
        "loop/../directory_link/private",
    ):
        for name in (f"{prefix}_0", f"{prefix}_[0,0]"):
            assert "--data-dir" in vermeer.run_failing_task(
                "load", "leak", {"load.edge_files": name}
            )
        params = DEGREE_PARAMS | {"output.file_path": prefix}
        assert "--data-dir" in vermeer.run_failing_task("compute", graph_name, params)
    sibling_params = DEGREE_PARAMS | {"output.file_path": str(engine.data_directory)}
    assert "--data-dir" in vermeer.run_failing_task("compute", graph_name, sibling_params)
    assert "NUL" in vermeer.run_failing_task("load", "leak", {"load.edge_files": "a\0b"})
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"private_0": "a b\n"}


@pytest.mark.parametrize("bounds", ["0,10000", "0,99999999999999", "5,1", "0," + "9" * 30])
def test_oversized_or_descending_file_range_is_rejected(vermeer, bounds):
    params = {"load.edge_files": json.dumps({"127.0.0.1": f"e_[{bounds}]"})}
    message = vermeer.run_failing_task("load", "wide", params, wait=False)
    assert "load.edge_files" in message
    assert "10,000" in message


def test_concurrent_vermeer_clients_get_correct_results(vermeer):
    client_count = 20
    shared_graph = nx.relabel_nodes(nx.gnm_random_graph(200, 900, seed=99), str)
    shared_name = load_networkx_graph(vermeer, shared_graph)

    def run_client(seed):
        graph = nx.relabel_nodes(nx.gnm_random_graph(100, 160, seed=seed, directed=True), str)
        task = vermeer.run_algorithm(load_networkx_graph(vermeer, graph), "scc")
        components = group_by_label(vermeer.fetch_values(task, limit=30))
        assert components == to_frozensets(nx.strongly_connected_components(graph))
        return vermeer.fetch_values(vermeer.run_algorithm(shared_name, "triangle_count"), int)

    with ThreadPoolExecutor(client_count) as executor:
        triangle_counts = list(executor.map(run_client, range(client_count)))
    assert triangle_counts == [nx.triangles(shared_graph)] * client_count


def test_huge_content_length_is_rejected_before_body_is_sent(engine):
    with closing(http.client.HTTPConnection("127.0.0.1", engine.port)) as connection:
        connection.request("POST", "/tasks/create", headers={"Content-Length": str(10**10)})
        assert connection.getresponse().status == 413


def test_engine_without_data_directory_rejects_only_local_files(arango):
    with EngineProcess(None, arango.env) as engine:
        assert "--data-dir" in engine.vermeer.run_failing_task(
            "load", "any", {"load.edge_files": "edges"}
        )
        assert engine.request_json("GET", "/v1/graphs") == []


def test_synchronous_requests_do_not_exhaust_server_threads(tmp_path):
    env = {"ATHENA_ANALYTICS_ENGINE_WORKERS": "1"}
    with FakeArangoDB() as arango, EngineProcess(tmp_path, env | arango.env) as engine:
        vermeer = engine.vermeer
        graph_name = vermeer.load_graph("a b\n")
        # The only worker blocks on the database, which uses no CPU time.
        unblock = threading.Event()
        arango.inject_fault(faults.call_before_request(lambda *_: unblock.wait(120)))
        engine.request_json("POST", "/v1/loaddata", {"database": "athena_ltm", "graph_name": "any"})

        def count_waiting_tasks():
            return len(engine.request_json("GET", "/tasks?type=todo")["tasks"])

        with ThreadPoolExecutor(MAX_SYNC_REQUESTS) as executor:
            futures = [
                executor.submit(vermeer.post_task, "compute", graph_name, DEGREE_PARAMS)
                for _ in range(MAX_SYNC_REQUESTS)
            ]
            try:
                wait_until(lambda: count_waiting_tasks() == MAX_SYNC_REQUESTS)
                excess_response = vermeer.post_task("compute", graph_name, DEGREE_PARAMS)
                vermeer.cancel_task({"id": 2})
            finally:
                unblock.set()
        assert excess_response.status_code == 503
        assert str(MAX_SYNC_REQUESTS) in excess_response.json()["message"]
        responses = [future.result() for future in futures]
        outcomes = Counter(
            (response.status_code, response.json()["task"]["status"]) for response in responses
        )
        assert outcomes == {(200, "complete"): MAX_SYNC_REQUESTS - 1, (400, "canceled"): 1}
        assert vermeer.run_algorithm(graph_name, "degree")["status"] == "complete"


def test_workspace_rejects_new_graph_at_graph_limit(workspace):
    def load_graph(name):
        job = workspace.submit_load(name, None, lambda job: "graph")
        job.wait_until_finished()
        return job.state

    assert {load_graph(str(i)) for i in range(1000)} == {"done"}
    with pytest.raises(AnalyticsError, match="1,000") as raised:
        load_graph("extra")
    assert raised.value.code == ErrorCode.LIMIT_EXCEEDED
    assert load_graph("7") == "done"
    workspace.delete_graph("7")
    assert load_graph("extra") == "done"


def test_full_queue_rejects_jobs_but_answers_status_requests(limited_engine):
    vermeer = limited_engine.vermeer
    graph_name = vermeer.load_graph("a b\n")
    running_task = vermeer.wait_for_status(vermeer.start_endless_task(graph_name), "computing")
    first_waiting_task = vermeer.start_endless_task(graph_name)
    second_waiting_task = vermeer.start_endless_task(graph_name)

    response = vermeer.post_task("load", "rejected", vermeer.write_graph_files("a b\n"), wait=False)
    assert response.status_code == 503
    assert "ATHENA_ANALYTICS_ENGINE_QUEUE" in response.json()["message"]
    response = limited_engine.send_request("POST", "/v1/loaddata", {"database": "other"})
    assert response.json()["error_code"] == 503
    assert limited_engine.send_request("GET", "/graphs/rejected").status_code == 400
    waiting_ids = [
        task["id"] for task in limited_engine.request_json("GET", "/tasks?type=todo")["tasks"]
    ]
    assert waiting_ids == [second_waiting_task["id"], first_waiting_task["id"]]

    vermeer.cancel_task(first_waiting_task)
    accepted_task = vermeer.run_task("compute", graph_name, DEGREE_PARAMS, wait=False)
    vermeer.cancel_task(running_task)
    vermeer.cancel_task(second_waiting_task)
    assert vermeer.wait_for_status(accepted_task, "complete")


def test_only_most_recent_finished_jobs_are_retained(limited_engine):
    vermeer = limited_engine.vermeer
    graph_name = vermeer.load_graph("a b\n")
    task_ids = [vermeer.run_algorithm(graph_name, "degree")["id"] for _ in range(8)]
    expected_ids = list(reversed(task_ids[-5:]))

    def list_task_ids():
        return [task["id"] for task in limited_engine.request_json("GET", "/tasks")["tasks"]]

    assert wait_until(lambda: list_task_ids() == expected_ids)


def test_prune_jobs_discards_only_expired_results(workspace):
    def create_finished_job(minutes_until_expiry):
        job = workspace.submit_job("graph", None, lambda job: None)
        job.wait_until_finished()
        job.result = "values"
        job.result_expires_at = datetime.now(UTC) + timedelta(minutes=minutes_until_expiry)
        return job

    expired_job = create_finished_job(-1)
    unexpired_job = create_finished_job(9)
    workspace.prune_jobs()
    assert expired_job.result is None
    assert unexpired_job.result == "values"


def test_load_over_memory_limit_fails_and_keeps_existing_graphs(limited_engine):
    vermeer = limited_engine.vermeer
    directory = limited_engine.data_directory
    graph_name = vermeer.load_graph("a b\n")
    (directory / "big_000").write_text("a b\n" * 250_000)
    for i in range(1, 400):  # The hard links hold 100 million edges in one megabyte of disk.
        (directory / f"big_{i:03}").hardlink_to(directory / "big_000")
    params = {"load.edge_files": "big_[0,399]"}
    for task_type, name in (("load", "big"), ("reload", graph_name)):
        assert "ATHENA_ANALYTICS_MEMORY_LIMIT" in vermeer.run_failing_task(task_type, name, params)
    assert vermeer.fetch_values(vermeer.run_algorithm(graph_name, "degree"), int) == {
        "a": 1,
        "b": 0,
    }


def test_memory_estimate_includes_implicit_vertices_before_full_read(limited_engine):
    directory = limited_engine.data_directory
    (directory / "pairs_00").write_text(format_lines(np.arange(600_000).reshape(-1, 2)))
    for i in range(1, 19):  # The edges alone would fit, but their estimated endpoints do not.
        (directory / f"pairs_{i:02}").hardlink_to(directory / "pairs_00")
    (directory / "pairs_19").write_text("reading-this-line-raises-a-different-error\n")
    params = {"load.edge_files": "pairs_[0,19]"}
    assert "MEMORY_LIMIT" in limited_engine.vermeer.run_failing_task("load", "big", params)


def test_memory_reservation_waits_for_other_reservation():
    limit_bytes = 10**12
    reserved_bytes = limit_bytes * 2 // 3
    progress_reports = []
    evictions = []
    budget = MemoryBudget(limit_bytes, [lambda: evictions.append(True)])

    def reserve_concurrently():
        with budget.reserve_bytes(reserved_bytes, progress_reports.append):
            return "reserved"

    with ThreadPoolExecutor(1) as executor:
        with budget.reserve_bytes(reserved_bytes, ignore_progress):
            future = executor.submit(reserve_concurrently)
            wait_until(lambda: progress_reports)
            assert not future.done()
        assert future.result() == "reserved"
    assert not evictions
    with pytest.raises(AnalyticsError, match="MEMORY_LIMIT") as raised:
        budget.require_capacity(limit_bytes)
    assert raised.value.code == ErrorCode.OUT_OF_MEMORY
    assert evictions


def test_delete_graph_releases_its_memory(limited_engine):
    vermeer = limited_engine.vermeer
    edges = np.random.default_rng(0).integers(10**9, size=(200_000, 2))
    load_params = vermeer.write_graph_files(format_lines(edges))

    def measure_load_and_delete():
        vermeer.run_task("load", "cycle", load_params)
        loaded_bytes = limited_engine.read_resident_bytes()
        limited_engine.request_json("DELETE", "/graphs/cycle")
        return loaded_bytes, limited_engine.read_resident_bytes()

    measurements = [measure_load_and_delete() for _ in range(6)]
    loaded_bytes, deleted_bytes = np.array(measurements[2:]).T  # Two cycles are warm-up.
    graph_bytes = 400_000 * 17 + 200_000 * 8  # The ids with their offsets, and the edges.
    assert np.median(loaded_bytes - deleted_bytes) > graph_bytes / 2
    assert deleted_bytes[-1] - deleted_bytes[0] < 2 * graph_bytes


def test_store_into_collection_of_nightly_named_graph_is_rejected(limited_engine, limited_arango):
    edge_definition = {"collection": "links", "from": ["things"], "to": ["things"]}
    limited_arango.database.create_graph("nightly", [edge_definition])
    gae = limited_engine.gae
    graph_id = gae.run_job("loaddata", database="athena_ltm", graph_name="nightly")["graph_id"]
    body = build_store_body("athena_ltm", "things", gae.run_job("wcc", graph_id=graph_id))
    response = limited_engine.send_request("POST", "/v1/storeresults", body)
    assert response.status_code == 400
    assert "'things'" in response.json()["error_message"]
    assert "nightly" in response.json()["error_message"]


def test_sigterm_stops_engine_during_computation(tmp_path):
    with EngineProcess(tmp_path) as engine:
        response = engine.send_request("POST", "/v1/loaddata", {"database": "athena_ltm"})
        assert "ARANGODB_URL" in response.json()["error_message"]
        vermeer = engine.vermeer
        vermeer.wait_for_status(
            vermeer.start_endless_task(vermeer.load_graph("a b\n")), "computing"
        )
        assert engine.stop() == 0
        assert "Traceback" not in engine.read_log()


def test_job_error_omits_hints_that_do_not_apply_to_engine(workspace):
    def raise_error_with_hints(job):
        settings = ("bfs.max_rounds", "named_graph", "undirected", "memory_limit")
        raise AnalyticsError("Cause; detail", *(Hint("set {}", setting) for setting in settings))

    job = workspace.submit_job("graph", None, raise_error_with_hints)
    job.wait_until_finished()
    assert job.error_message == "Cause; detail; set ATHENA_ANALYTICS_MEMORY_LIMIT."
