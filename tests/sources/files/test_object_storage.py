"""Tests that graphs in S3 and HDFS give the local result, or fail without changing the state."""

import gzip
import random
import re
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import networkx as nx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from athena_analytics import Graph, open_result, run_job
from athena_analytics.errors import AnalyticsError
from athena_analytics.interfaces.export.atomic_file import write_atomically
from athena_analytics.runtime import filesystems
from athena_analytics.runtime.filesystems.range_reader import RangeReader
from athena_analytics.settings.job import JobSettings
from tests.support.cli import run_cli
from tests.support.common import get_dataset_path
from tests.support.file_loading import assert_contains_all, assert_error, to_json_lines, write_file
from tests.support.report_harness import read_report_contents
from tests.support.servers.hdfs import HdfsDirectory, run_hadoop_fs, run_hdfs_cluster
from tests.support.servers.minio import ACCESS_KEY, SECRET_KEY

pytestmark = pytest.mark.usefixtures("unreachable_s3")

KARATE = nx.karate_club_graph()
EDGE_CSV = ("source,target\n" + "".join(f"v{u},v{v}\n" for u, v in KARATE.edges)).encode()
VERTEX_CSV = ("id,name\n" + "".join(f"v{v},Member {v}\n" for v in KARATE)).encode()
WRONG_SECRET = "hunter2"
RANDOM_VERTEX_COUNT = 300
PROXY_BUFFER_BYTES = 1 << 14


def run_successfully(*arguments):
    """Run the CLI with `arguments`, assert that it succeeds, and return its stdout."""
    result = run_cli(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_cli_error(result, code_pattern, *expected_parts):
    """Assert that `result` ends in an error that matches `code_pattern` and `expected_parts`."""
    assert result.returncode
    last_line = result.stderr.splitlines()[-1]
    assert re.fullmatch(rf"error: .*\. \[{code_pattern}\]", last_line), result.stderr
    assert_contains_all(last_line, expected_parts)


def assert_run_fails_safely(state_path, graph, expected_code, *expected_parts):
    """Assert that a run on `graph` fails, keeps the stored result and discloses no secret."""
    previous_table = open_result(state_path).table()
    result = run_cli("run", "--graph", graph, "--state", state_path)
    assert_cli_error(result, expected_code, *expected_parts)
    assert open_result(state_path).table() == previous_table
    state_bytes = b"".join(file.read_bytes() for file in state_path.parent.glob("state.db*"))
    for secret in (ACCESS_KEY, SECRET_KEY, WRONG_SECRET):
        assert secret not in result.stdout + result.stderr
        assert secret.encode() not in state_bytes


def write_random_graph(directory, name, edge_count=3000):
    """Write a random graph in the format that `name` implies, and return its path."""
    rng = random.Random(0)
    pairs = [
        [f"Concepts/{rng.randrange(RANDOM_VERTEX_COUNT)}" for _ in range(2)]
        for _ in range(edge_count)
    ]
    path = directory / name
    if name == "edges.parquet":
        pq.write_table(pa.table(list(zip(*pairs, strict=True)), ["source", "target"]), path)
    elif name == "graph.graphml":
        nx.write_graphml(nx.DiGraph(pairs), path)
    elif name.startswith("edges.csv"):
        content = ("source,target\n" + "".join(f"{u},{v}\n" for u, v in pairs)).encode()
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    else:
        path.mkdir()
        collections = {collection: [] for collection in JobSettings().vertex_collections}
        collections["Concepts"] = [
            {"_key": str(i), "_id": f"Concepts/{i}"} for i in range(RANDOM_VERTEX_COUNT)
        ]
        collections["MemoryEdges"] = [{"_from": u, "_to": v} for u, v in pairs]
        for collection, documents in collections.items():
            write_file(path, to_json_lines(documents), f"{collection}.jsonl")
    return path


def read_report_without_timestamp(path):
    contents = read_report_contents(path)
    del contents["responses"]["written_at"]
    return contents


@contextmanager
def run_s3_proxy(s3, monkeypatch, threshold_bytes, on_large_response):
    """Route S3 requests through a loopback TCP proxy in front of the test server `s3`.

    Once a response exceeds `threshold_bytes`, the proxy calls `on_large_response` for each
    further chunk, and closes the connection if that returns a true value.
    """
    host, port = s3.endpoint.removeprefix("http://").split(":")

    class ProxyHandler(socketserver.BaseRequestHandler):
        def handle(self):
            self.response_bytes = 0
            with socket.create_connection((host, int(port))) as server, suppress(OSError):
                threading.Thread(target=self.forward_requests, args=(server,), daemon=True).start()
                while chunk := server.recv(PROXY_BUFFER_BYTES):
                    self.response_bytes += len(chunk)
                    if self.response_bytes > threshold_bytes and on_large_response():
                        break
                    self.request.sendall(chunk)
                self.request.shutdown(socket.SHUT_RDWR)

        def forward_requests(self, server):
            with suppress(OSError):
                while chunk := self.request.recv(PROXY_BUFFER_BYTES):
                    self.response_bytes = 0
                    server.sendall(chunk)
                server.shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), ProxyHandler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_address[1]}")
        try:
            yield
        finally:
            proxy.shutdown()


@contextmanager
def call_before_first_fetch(monkeypatch, callback):
    """Call `callback` once, after a remote file is opened and before its bytes are requested."""
    original_fetch = RangeReader._fill_buffer
    pending_callbacks = [callback]

    def fetch_after_callback(*arguments):
        if pending_callbacks:
            pending_callbacks.pop()()
        return original_fetch(*arguments)

    monkeypatch.setattr(RangeReader, "_fill_buffer", fetch_after_callback)
    yield
    assert not pending_callbacks


@pytest.fixture
def state_path(tmp_path):
    """A state file with the result of a local graph."""
    run_job(write_file(tmp_path, EDGE_CSV, "first.csv"), tmp_path / "state.db")
    return tmp_path / "state.db"


@pytest.mark.parametrize(
    "name", ["edges.csv", "edges.csv.gz", "edges.parquet", "graph.graphml", "export", "codex"]
)
def test_remote_graph_gives_same_result_as_local_graph(remote, tmp_path, name):
    local_path = (
        get_dataset_path("data/codex") if name == "codex" else write_random_graph(tmp_path, name)
    )
    url = remote.put_object(f"nightly/{name}", local_path)
    local_state = tmp_path / "local.db"
    remote_state = tmp_path / "remote.db"
    local_record = run_job(local_path, local_state)
    remote_record = run_job(url, remote_state)
    assert remote_record.graph == url
    assert remote_record.input == local_record.input
    assert open_result(remote_state).table() == open_result(local_state).table()
    assert "bridge score" in run_successfully("verify", "--strict", "--state", remote_state)


def test_urls_are_accepted_as_flags_variables_and_keywords(remote, tmp_path, monkeypatch):
    edge_url = remote.put_object("g/edges.csv", EDGE_CSV)
    vertex_url = remote.put_object("g/vertices.csv", VERTEX_CSV)
    flags_state = tmp_path / "flags.db"
    run_successfully("run", "--graph", edge_url, "--vertices", vertex_url, "--state", flags_state)
    run_successfully("verify", "--strict", "--state", flags_state)
    expected = open_result(flags_state).table()
    assert set(expected["name"].to_pylist()) == {f"Member {v}" for v in KARATE}

    assert Graph.from_files(edge_url, vertices=vertex_url).edge_count == len(KARATE.edges)
    assert Graph.from_files(remote.get_url("g/")).edge_count == len(KARATE.edges)

    monkeypatch.setenv("ATHENA_ANALYTICS_GRAPH", edge_url)
    monkeypatch.setenv("ATHENA_ANALYTICS_VERTICES", vertex_url)
    run_successfully("run", "--state", tmp_path / "variables.db")
    assert open_result(tmp_path / "variables.db").table() == expected


def test_settings_with_path_and_url_round_trip_through_json():
    settings = JobSettings(graph=Path("edges.csv"), vertices="s3://bucket/vertices.csv")
    assert settings.graph == JobSettings(graph="edges.csv").graph == Path("edges.csv")
    assert JobSettings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.graphml", "out.html"])
def test_remote_output_equals_local_output(remote, state_path, tmp_path, name):
    key = f"results/{name}"
    remote.put_object(key, b"previous output")
    is_report = name.endswith(".html")
    subcommand = "report" if is_report else "export"
    local_path = tmp_path / name
    for output in (local_path, remote.get_url(key)):
        assert str(output) in run_successfully(subcommand, "--out", output, "--state", state_path)
    assert remote.list_keys() == [key]
    downloaded_path = write_file(tmp_path, remote.get_object(key), f"remote-{name}")
    read_output = read_report_without_timestamp if is_report else Path.read_bytes
    assert read_output(downloaded_path) == read_output(local_path)


def test_failed_upload_keeps_previous_object(remote, monkeypatch):
    url = filesystems.parse_location(remote.put_object("out.csv", b"old"))

    class InterruptedFile:
        """A fake local file whose second read raises `KeyboardInterrupt`."""

        chunks = iter([b"half"])

        @contextmanager
        def open(self, _mode):
            yield self

        def read(self, _size):
            if chunk := next(self.chunks, None):
                return chunk
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        filesystems.upload_file(InterruptedFile(), url)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", WRONG_SECRET)
    monkeypatch.setenv("HADOOP_USER_NAME", "stranger")
    with pytest.raises(AnalyticsError) as raised, write_atomically(url) as temporary_path:
        temporary_path.write_text("new")
    assert_error(raised.value, "permission_denied", str(url))
    assert remote.list_keys() == ["out.csv"]
    assert remote.get_object("out.csv") == b"old"


@pytest.mark.s3
def test_export_to_missing_bucket_does_not_create_it(s3, state_path):
    result = run_cli("export", "--out", f"s3://{s3.name}-not/out.csv", "--state", state_path)
    assert_cli_error(result, "file_not_found", "bucket")


def test_export_to_remote_input_file_is_rejected(remote, tmp_path):
    edge_url = remote.put_object("g/edges.csv", EDGE_CSV)
    vertex_url = remote.put_object("g/vertices.csv", VERTEX_CSV)
    state_path = tmp_path / "state.db"
    for graph, vertex_table, output in [
        (edge_url, None, edge_url.replace("/g/", "//g//")),
        (remote.get_url("g"), None, vertex_url),
        (write_file(tmp_path, EDGE_CSV), vertex_url, vertex_url),
    ]:
        run_job(graph, state_path, vertices=vertex_table)
        result = run_cli("export", "--out", output, "--state", state_path)
        assert_cli_error(result, "invalid_argument", output.rpartition("/")[2])
    assert remote.get_object("g/edges.csv") == EDGE_CSV
    assert remote.get_object("g/vertices.csv") == VERTEX_CSV


@pytest.mark.s3
def test_local_export_of_remote_graph_needs_no_credentials(s3, tmp_path, monkeypatch):
    state_path = tmp_path / "state.db"
    run_job(s3.put_object("edges.csv", EDGE_CSV), state_path)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", WRONG_SECRET)
    stdout = run_successfully("export", "--out", tmp_path / "out.csv", "--state", state_path)
    assert "34 vertices" in stdout


@pytest.mark.s3
@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_run_with_wrong_s3_credentials_fails_safely(s3, state_path, monkeypatch, variable):
    url = s3.put_object("edges.csv", EDGE_CSV)
    monkeypatch.setenv(variable, WRONG_SECRET)
    assert_run_fails_safely(state_path, url, "permission_denied", "AWS_ACCESS_KEY_ID")


@pytest.mark.s3
def test_run_with_missing_bucket_or_object_fails_safely(s3, state_path):
    missing_bucket = f"s3://{s3.name}-not"
    assert_run_fails_safely(state_path, f"{missing_bucket}/edges.csv", "file_not_found", "bucket")
    assert_run_fails_safely(state_path, missing_bucket, "file_not_found", "bucket")
    assert_run_fails_safely(state_path, s3.get_url("edges.csv"), "file_not_found", "No such file")


def test_run_with_unknown_scheme_or_credentials_in_url_fails_safely(state_path):
    assert_run_fails_safely(state_path, "gs://bucket/edges.csv", "invalid_setting", "gs://")
    assert_run_fails_safely(
        state_path, f"s3://me:{WRONG_SECRET}@bucket/edges.csv", "invalid_setting", "AWS_"
    )


@pytest.mark.s3
@pytest.mark.parametrize(
    ("name", "threshold_bytes"),
    [("edges.csv", 1_200_000), ("edges.parquet", 100_000), ("export", 1_200_000)],
)
def test_run_with_repeatedly_closed_connection_fails_safely(
    s3, state_path, tmp_path, monkeypatch, name, threshold_bytes
):
    url = s3.put_object(name, write_random_graph(tmp_path, name, 150_000))
    with run_s3_proxy(s3, monkeypatch, threshold_bytes, lambda: True):
        assert_run_fails_safely(state_path, url, "connection_failed")


@pytest.mark.s3
def test_read_with_one_closed_connection_is_retried(s3, tmp_path, monkeypatch):
    url = s3.put_object("edges.csv", write_random_graph(tmp_path, "edges.csv", 30_000))
    pending_failures = [True]
    with run_s3_proxy(
        s3, monkeypatch, 100_000, lambda: pending_failures and pending_failures.pop()
    ):
        assert Graph.from_files(url).edge_count == 30_000
    assert not pending_failures


@pytest.mark.s3
@pytest.mark.parametrize("change", ["same size", "shorter", "removed"])
def test_run_with_s3_object_modified_during_read_fails_safely(
    s3, state_path, tmp_path, monkeypatch, change
):
    content = write_random_graph(tmp_path, "edges.csv", 30_000).read_bytes()
    url = s3.put_object("edges.csv", content)
    pending_changes = [change]

    def modify_object_once():
        if not pending_changes:
            return
        match pending_changes.pop():
            case "same size":
                s3.put_object("edges.csv", content.replace(b"1", b"2"))
            case "shorter":
                s3.put_object("edges.csv", EDGE_CSV)
            case "removed":
                s3.remove_object("edges.csv")

    with run_s3_proxy(s3, monkeypatch, 100_000, modify_object_once):
        assert_run_fails_safely(state_path, url, "input_changed", url)


@pytest.mark.hdfs
def test_hdfs_files_interoperate_with_hadoop_client_and_use_cluster_replication(hdfs, tmp_path):
    local_path = write_random_graph(tmp_path, "edges.csv", 100_000)
    state_path = tmp_path / "state.db"
    run_hadoop_fs("-D", "dfs.blocksize=1048576", "-put", local_path, hdfs.get_url("edges.csv"))
    assert run_job(hdfs.get_url("edges.csv"), state_path).edge_count == 100_000
    local_output = tmp_path / "out.csv"
    remote_output = hdfs.get_url("new/out.csv")
    for output in (local_output, remote_output):
        run_successfully("export", "--out", output, "--state", state_path)
    assert run_hadoop_fs("-cat", remote_output) == local_output.read_bytes()
    assert run_hadoop_fs("-stat", "%r", remote_output) == b"1\n"


@pytest.mark.hdfs
def test_hdfs_name_node_is_resolved_from_hadoop_configuration(
    hdfs, state_path, tmp_path, monkeypatch
):
    hdfs.put_object("edges.csv", EDGE_CSV)
    urls = [f"hdfs://{host}{hdfs.path}/edges.csv" for host in ("", "service")]
    assert_run_fails_safely(state_path, urls[0], "invalid_setting", "HADOOP_CONF_DIR")
    properties = {
        "fs.defaultFS": "hdfs://service",
        "dfs.ha.namenodes.service": "one",
        "dfs.namenode.rpc-address.service.one": hdfs.name_node,
    }
    elements = "".join(
        f"<property><name>{name}</name><value>{value}</value></property>"
        for name, value in properties.items()
    )
    write_file(tmp_path, f"<configuration>{elements}</configuration>", "core-site.xml")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    assert [Graph.from_files(url).edge_count for url in urls] == [len(KARATE.edges)] * 2


@pytest.mark.hdfs
def test_missing_or_forbidden_hdfs_path_fails_safely(hdfs, state_path, monkeypatch):
    assert_run_fails_safely(state_path, hdfs.get_url("edges.csv"), "file_not_found")
    url = hdfs.put_object("edges.csv", EDGE_CSV)
    result = run_cli("export", "--out", f"{url}/out.csv", "--state", state_path)
    assert_cli_error(result, "(server_error|io_error)", "is not a directory")
    hdfs.client.set_permission(f"{hdfs.path}/edges.csv", 0o600)
    monkeypatch.setenv("HADOOP_USER_NAME", "stranger")
    assert_run_fails_safely(state_path, url, "permission_denied", "HADOOP_USER_NAME")


@pytest.mark.hdfs
@pytest.mark.parametrize("new_content", [EDGE_CSV.replace(b"1", b"2"), EDGE_CSV[:99], None])
def test_run_with_hdfs_file_modified_during_read_fails_safely(
    hdfs, state_path, monkeypatch, new_content
):
    def modify_file():
        if new_content is None:
            hdfs.remove_object("edges.csv")
        else:
            hdfs.put_object("edges.csv", new_content)

    with call_before_first_fetch(monkeypatch, modify_file):
        assert_run_fails_safely(state_path, hdfs.put_object("edges.csv", EDGE_CSV), "input_changed")


@pytest.mark.hdfs
@pytest.mark.usefixtures("hdfs")
def test_run_with_hdfs_cluster_killed_during_read_fails_safely(state_path, tmp_path, monkeypatch):
    with (
        run_hdfs_cluster(tmp_path) as (process, address),
        call_before_first_fetch(monkeypatch, process.kill),
    ):
        url = HdfsDirectory(address).put_object("edges.csv", EDGE_CSV)
        assert_run_fails_safely(state_path, url, "connection_failed")


@pytest.mark.parametrize(
    "arguments", [("run", "--graph", "edges.csv"), ("communities",), ("verify",)]
)
def test_url_as_state_file_is_rejected_without_disclosing_password(
    arguments, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    result = run_cli(*arguments, "--state", f"s3://me:{WRONG_SECRET}@bucket/state.db")
    assert result.returncode == 2
    assert_cli_error(result, "invalid_setting", "local")
    assert list(tmp_path.iterdir()) == []
    assert WRONG_SECRET not in result.stderr
