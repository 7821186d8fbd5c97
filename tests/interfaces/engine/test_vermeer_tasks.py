"""Vermeer's file format, and its routes for tasks and graphs."""

import gzip
import json
from datetime import datetime

import pytest

from tests.support.service import TEST_API_KEY

TRIANGLE_EDGES = "a b\nb c\nc a\n"


def get_graph_size(graph):
    """Return the vertex count and the edge count in the description `graph`."""
    return graph["vertex_count"], graph["edge_count"]


def test_python_client_workflow_loads_and_computes(engine, vermeer):
    """The client sends a bare token and `null` as a GET's body, and reads `type` and `state`."""

    def send_client_request(method, path, body=b"null"):
        response = engine.request_json(method, path, body, {"Authorization": TEST_API_KEY})
        assert response["errcode"] == 0
        return response

    def run_task(task_type, params, final_status):
        body = {"task_type": task_type, "graph": "client", "params": params}
        task = send_client_request("POST", "/tasks/create", body)["task"]
        vermeer.wait_for_status(task, final_status)
        task = send_client_request("GET", f"/task/{task['id']}")["task"]
        assert (task["type"], task["graph_name"], task["params"]) == (task_type, "client", params)
        assert task["state"] == task["workers"][0]["status"] == final_status
        fields = ("create_time", "start_time", "update_time")
        timestamps = [datetime.fromisoformat(task[field]) for field in fields]
        assert timestamps == sorted(timestamps)
        return task

    load_task = run_task("load", vermeer.write_graph_files(TRIANGLE_EDGES, "a\nb\nc\n"), "loaded")
    graph = send_client_request("GET", "/graphs/client")["graph"]
    assert graph["status"] == "loaded"
    assert get_graph_size(graph) == (3, 3)
    assert graph["workers"][0]["EdgeCount"] == 3
    assert graph in send_client_request("GET", "/graphs")["graphs"]
    params = {
        "compute.algorithm": "pagerank",
        "output.type": "local",
        "output.file_path": "client/ranks",
    }
    compute_task = run_task("compute", params, "complete")
    assert send_client_request("GET", "/tasks")["tasks"][:2] == [compute_task, load_task]
    output = (engine.data_directory / "client/ranks_0").read_text()
    assert output == "a,3.3333334E-01\nb,3.3333334E-01\nc,3.3333334E-01\n"


def test_file_ranges_are_zero_padded_and_deduplicated_across_workers(engine, vermeer):
    directory = engine.data_directory / "parts"
    directory.mkdir()
    for i in range(12):
        (directory / f"v_{i:02}").write_text(f"n{i}")
        (directory / f"e_{i:02}").write_text(f"n{i} n{(i + 1) % 12}")
    params = {
        "load.type": "local",
        "load.parallel": "50",
        "load.use_out_degree": "1",
        "load.use_outedge": "1",
        "load.vertex_files": json.dumps({"127.0.0.1": f"{directory}/v_[0,11]"}),
        "load.edge_files": '{"127.0.0.1": "parts/e_[0,10]", "127.0.0.2": "./parts/e_[10,11]"}',
    }
    assert "warnings" not in vermeer.run_task("load", "ring", params)
    graph = vermeer.fetch_graph("ring")
    assert get_graph_size(graph) == (12, 12)
    assert (graph["use_out_edges"], graph["use_property"]) == (True, False)


@pytest.mark.parametrize(
    ("content", "delimiter"),
    [
        pytest.param("é b\nb c", "", id="no_final_newline"),
        pytest.param("\ufeffé b\r\n\r\nb c\r\n", " ", id="bom_and_crlf"),
        pytest.param("# from to\n é\tb \nb   c 0.5\n", "", id="comment_and_whitespace"),
        pytest.param("é, b\nb,c,\n", ",", id="commas"),
        pytest.param("é::b\nb::c\n", "::", id="multi_character_delimiter"),
        pytest.param(gzip.compress("é b\nb c\n".encode(), mtime=0), "", id="gzip"),
    ],
)
def test_load_accepts_common_file_variants(vermeer, content, delimiter):
    graph_name = vermeer.load_graph(content, params={"load.delimiter": delimiter})
    task = vermeer.run_algorithm(graph_name, "degree", {"degree.direction": "both"})
    assert vermeer.fetch_values(task, int) == {"é": 1, "b": 2, "c": 1}


@pytest.mark.parametrize(
    ("edges", "vertices", "expected_texts"),
    [
        pytest.param("a b\n\na,b\n", "a\nb\n", ["line 3:", "load.delimiter"], id="missing_id"),
        pytest.param(
            "a b\n" * 600_000 + "a\n", "a\nb\n", ["line 600001:", "load.delimiter"], id="late_line"
        ),
        pytest.param("a b\n", "a 1\nb x\n", ["line 2:", "'n'", "int32"], id="not_integer"),
        pytest.param("a b\n", "a 2147483648\n", ["line 1:", "'n'", "int32"], id="int_overflow"),
        pytest.param("a b\n", "a 1,1e39\n", ["line 1:", "'x'", "float32"], id="float_overflow"),
        pytest.param("a b\n", 'a 1,2,"open\n', ["line 1:", "quote"], id="unclosed_quote"),
        pytest.param("a b\n", "x\ny\n", ["load.vertex_files"], id="only_dangling_edges"),
        pytest.param(b"a \xff\n", "a\n", ["UTF-8"], id="invalid_encoding"),
        pytest.param("a" * 4_000_000, "a\n", ["1,048,576"], id="line_too_long"),
    ],
)
def test_load_of_malformed_file_fails_with_location(vermeer, edges, vertices, expected_texts):
    params = vermeer.write_graph_files(edges, vertices) | {
        "load.use_property": "1",
        "load.vertex_property": '{"n": "1,0", "x": "0,1"}',
    }
    message = vermeer.run_failing_task("load", "malformed", params)
    for text in expected_texts:
        assert text in message
    assert vermeer.fetch_graph("malformed")["status"] == "error"
    assert message in vermeer.run_failing_task("compute", "malformed", {"compute.algorithm": "wcc"})


def test_load_warns_of_ignored_parameters_and_skipped_lines(vermeer):
    params = vermeer.write_graph_files("a b\na z\n", "a\nb\na\n") | {
        "load.use_undirected": "1",
        "load.delimeter": ",",
        "load.afs_password": "hush",
    }
    task = vermeer.run_task("load", "lossy", params)
    assert get_graph_size(vermeer.fetch_graph("lossy")) == (2, 1)
    ignored_warning, unused_warning, duplicate_warning, dangling_warning = task["warnings"]
    assert "load.use_undirected" in ignored_warning
    assert "load.delimeter" in unused_warning
    assert "Duplicate" in duplicate_warning
    assert duplicate_warning.endswith(": 1.")
    assert "endpoint" in dangling_warning
    assert dangling_warning.endswith(": 1.")
    assert "hush" not in json.dumps(task)


def test_vertex_and_edge_routes_return_loaded_properties(engine, vermeer):
    params = {
        "load.use_property": "1",
        "load.vertex_property": '{"town": "2,0", "age": "1,1", "share": "0,2"}',
        "load.edge_property": '{"since": "1,1"}',
    }
    vertices = 'ann "York, UK",31,0.5\nbo New York,,-2\ncy\n'
    graph_name = vermeer.load_graph("ann bo x,2001\ncy bo y,2002\nbo cy\n", vertices, params)
    vertices_path = f"/graphs/{graph_name}/vertices"
    assert engine.request_json("POST", vertices_path, {"vertices": ["cy", "ann", "bo"]})[
        "vertices"
    ] == [
        {"id": "cy", "property": {}},
        {"id": "ann", "property": {"town": '"York, UK"', "age": "31", "share": "5E-01"}},
        {"id": "bo", "property": {"town": "New York", "share": "-2E+00"}},
    ]
    edges_path = f"/graphs/{graph_name}/edges"
    assert engine.request_json("GET", f"{edges_path}?vertex_id=bo&direction=both") == {
        "errcode": 0,
        "in_edges": ["ann", "cy"],
        "in_edge_property": [{"since": "2001"}, {"since": "2002"}],
        "out_edges": ["cy"],
    }
    assert engine.request_json("GET", f"{edges_path}?vertex_id=bo&direction=out")["in_edges"] == []
    assert engine.request_json("GET", f"{edges_path}?vertex_id=bo&direction=in")["out_edges"] == []
    assert engine.request_json("GET", f"{edges_path}?vertex_id=ann")["in_edge_property"] == []
    for vertex_ids in ([], ["nobody"], ["ann"] * 10_001):
        response = engine.send_request("POST", vertices_path, {"vertices": vertex_ids})
        assert response.status_code == 400


def test_reload_inherits_parameters_and_keeps_graph_on_failure(engine, vermeer):
    edge_file = engine.data_directory / "changing"
    edge_file.write_text("a;b\n")
    params = {"load.edge_files": "changing", "load.delimiter": ";"}
    vermeer.run_task("load", "reloaded", params)
    assert "exists" in vermeer.run_failing_task("load", "reloaded", params)
    edge_file.write_text("a;b\nb;c\n")
    assert vermeer.run_task("reload", "reloaded")["status"] == "loaded"
    assert "absent" in vermeer.run_failing_task("reload", "reloaded", {"load.edge_files": "absent"})
    graph = vermeer.fetch_graph("reloaded")
    assert graph["status"] == "loaded"
    assert get_graph_size(graph) == (3, 2)
    edge_file.write_text("a b\n")
    vermeer.run_task("reload", "reloaded", {"load.delimiter": " "})
    assert get_graph_size(vermeer.fetch_graph("reloaded")) == (2, 1)
    assert "never_loaded" in vermeer.run_failing_task("reload", "never_loaded")


@pytest.mark.parametrize("storage_type", ["hdfs", "afs"])
def test_unavailable_storage_type_is_rejected_by_name(vermeer, storage_type):
    params = {"load.type": storage_type, "load.edge_files": "/data/e_*"}
    assert f"load.type {storage_type}" in vermeer.run_failing_task(
        "load", "remote", params, wait=False
    )
    params = {"compute.algorithm": "pagerank", "output.type": storage_type}
    message = vermeer.run_failing_task("compute", vermeer.load_graph(TRIANGLE_EDGES), params)
    assert f"output.type {storage_type} is not supported" in message


def test_output_parallel_splits_values_across_files(engine, vermeer):
    params = {"output.file_path": "./split/out", "output.parallel": "4", "output.delimiter": "\t"}
    vermeer.run_algorithm(vermeer.load_graph(TRIANGLE_EDGES), "degree", params)
    files = sorted((engine.data_directory / "split").iterdir())
    assert [file.name for file in files] == ["out_0", "out_1", "out_2", "out_3"]
    assert "".join(file.read_text() for file in files) == "a\t1\nb\t1\nc\t1\n"


def test_task_values_are_paginated_by_cursor(engine, vermeer):
    task = vermeer.run_algorithm(vermeer.load_graph(TRIANGLE_EDGES), "degree")
    assert task["create_type"] == "sync"
    assert vermeer.fetch_values(task, int, limit=2) == dict.fromkeys("abc", 1)
    path = f"/tasks/value/{task['id']}"
    expected_page = {"errcode": 0, "vertices": [{"ID": "c", "Value": "1"}], "cursor": 3}
    assert engine.request_json("POST", f"{path}?index=2&limit=") == expected_page
    for query in ("cursor=4", "cursor=-1", "limit=100001", "limit=x"):
        assert engine.send_request("GET", f"{path}?{query}").status_code == 400


def test_task_values_without_need_query_are_not_retained(engine, vermeer):
    params = {"compute.algorithm": "degree", "output.type": "none"}
    task = vermeer.run_task("compute", vermeer.load_graph(TRIANGLE_EDGES), params)
    response = engine.send_request("GET", f"/tasks/value/{task['id']}")
    assert response.status_code == 400
    assert "output.need_query" in response.json()["message"]


def test_batch_returns_one_response_per_task(engine, vermeer):
    graph_name = vermeer.load_graph(TRIANGLE_EDGES)
    batch = [
        {"task_type": "compute", "graph": graph_name, "params": {"compute.algorithm": algorithm}}
        for algorithm in ("wcc", "nonsense", "degree")
    ]
    responses = engine.request_json("POST", "/api/v1/tasks/create/batch", batch)
    assert [response["errcode"] for response in responses] == [0, 1, 0]
    for response in (responses[0], responses[2]):
        task = vermeer.wait_for_status(response["task"], "complete", "error")
        assert task["status"] == "complete"


def test_graph_can_be_deleted_only_after_its_task_is_canceled(engine, vermeer):
    graph_name = vermeer.load_graph(TRIANGLE_EDGES)
    task = vermeer.wait_for_status(vermeer.start_endless_task(graph_name), "computing")
    assert task["state"] == "step_doing"
    response = engine.send_request("DELETE", f"/graphs/{graph_name}")
    assert response.status_code == 400
    assert f"task {task['id']}" in response.json()["message"]
    vermeer.cancel_task(task)
    completed_task = vermeer.run_algorithm(graph_name, "degree")
    for task_id, status in ((task["id"], "canceled"), (completed_task["id"], "complete")):
        response = engine.send_request("GET", f"/task/cancel/{task_id}")
        assert response.status_code == 400
        assert response.json() == {"errcode": -1, "message": f"task already {status}"}
    assert engine.request_json("DELETE", f"/graphs/{graph_name}")["message"] == "deleted ok"
    assert graph_name not in [
        graph["name"] for graph in engine.request_json("GET", "/graphs")["graphs"]
    ]


def test_cluster_routes_and_metrics_describe_one_process(engine, vermeer):
    assert engine.request_json("GET", "/healthcheck", headers={}) == {"code": 200}
    (worker,) = engine.request_json("GET", "/api/v1/workers", headers={})["workers"]
    assert (worker["state"], worker["ip_addr"]) == ("READY", "127.0.0.1")
    assert engine.url.endswith(
        engine.request_json("GET", "/master", headers={})["master"]["ip_addr"]
    )
    assert engine.request_json("POST", "/graphs/create", {"name": "nothing"}) == {"errcode": 0}
    vermeer.load_graph(TRIANGLE_EDGES)
    graphs = engine.request_json("GET", "/graphs")["graphs"]
    loaded_count = sum(graph["status"] == "loaded" for graph in graphs)
    metrics_text = engine.send_request("GET", "/metrics").text
    assert f'memos_analytics_engine_graphs{{protocol="vermeer"}} {loaded_count}.0' in metrics_text
    assert 'requests_total{route="/healthcheck",status="200"}' in metrics_text


@pytest.mark.parametrize(
    ("method", "path", "body", "expected_status", "expected_errcode"),
    [
        ("POST", "/tasks/create", b"{oops", 400, 1),
        ("POST", "/tasks/create", {"task_type": "load", "graph": "g", "params": {"a": 1}}, 400, 1),
        ("POST", "/tasks/create", {"task_type": "load", "graph": "a/b"}, 400, 1),
        ("POST", "/tasks/create/batch", {}, 400, 1),
        ("POST", "/tasks/create", b" " * (2**20 + 1), 413, 1),
        ("GET", "/task/999999", None, 400, 1),
        ("GET", "/task/one", None, 400, 1),
        ("GET", "/tasks?type=some", None, 400, 1),
        ("DELETE", "/graphs/none", None, 400, 1),
        ("GET", "/tasks/create", None, 400, -1),
        ("GET", "/nowhere", None, 404, -1),
    ],
    ids=range(11),
)
def test_error_response_has_vermeer_format(
    engine, method, path, body, expected_status, expected_errcode
):
    response = engine.send_request(method, path, body)
    assert (response.status_code, response.json()["errcode"]) == (expected_status, expected_errcode)
    assert response.json().keys() == {"errcode", "message"}
