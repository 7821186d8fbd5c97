"""Vermeer's `hdfs` tasks can access only the directories that the operator allows."""

import gzip
import json

import pytest

from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.interfaces.engine.vermeer.params import TaskParams
from athena_analytics.interfaces.engine.vermeer.paths import TaskLocations
from athena_analytics.settings.engine import EngineSettings
from tests.interfaces.engine.harness import EngineProcess, format_lines
from tests.support.common import get_dataset_path

pytestmark = pytest.mark.usefixtures("unreachable_s3")


def resolve_url(name_node, name):
    """Return the URL that a load task resolves for `name`. This contacts no server."""
    params = TaskParams({"load.type": "hdfs", "load.hdfs_namenode": name_node})
    locations = TaskLocations(None, ["hdfs://127.0.0.1:9000/data", "hdfs:///shared"])
    return str(locations.select_resolver(params, "load").resolve_path(name))


@pytest.mark.parametrize("name_node", ["127.0.0.1:9000", "hdfs://127.0.0.1:9000/"])
@pytest.mark.parametrize("name", ["/data/e_*", "data/e_*", "hdfs://127.0.0.1:9000/data/e_*"])
def test_path_is_resolved_against_name_node(name_node, name):
    assert resolve_url(name_node, name) == "hdfs://127.0.0.1:9000/data/e_*"


def test_path_without_name_node_uses_hadoop_default():
    assert resolve_url("", "/shared/edges") == "hdfs:///shared/edges"


@pytest.mark.parametrize(
    ("name_node", "name"),
    [
        ("127.0.0.1:9001", "/data/edges"),
        ("127.0.0.1:9000", "/database/edges"),
        ("127.0.0.1:9000", "/data"),
        ("127.0.0.1:9000", "/shared/edges"),
        ("", "/data/edges"),
        ("", "s3://bucket/data/edges"),
    ],
)
def test_url_outside_allowed_locations_is_rejected(name_node, name):
    with pytest.raises(UsageError, match="ENGINE_LOCATIONS") as raised:
        resolve_url(name_node, name)
    assert raised.value.code == ErrorCode.PERMISSION_DENIED


def test_path_with_parent_segment_is_rejected():
    with pytest.raises(UsageError, match=r"\.\.") as raised:
        resolve_url("127.0.0.1:9000", "/data/../edges")
    assert raised.value.code == ErrorCode.INVALID_ARGUMENT


def test_unused_name_node_with_credentials_is_rejected():
    with pytest.raises(UsageError) as raised:
        resolve_url("me:hunter2@127.0.0.1:9000", "hdfs:///shared/edges")
    assert raised.value.code == ErrorCode.INVALID_ARGUMENT
    assert "hunter2" not in str(raised.value)


def test_engine_locations_rejects_local_path(tmp_path):
    with pytest.raises(UsageError, match=r"(?i)engine_locations") as raised:
        EngineSettings.from_environment(data_dir=tmp_path, engine_locations="s3://bucket/a,/data")
    assert raised.value.code == ErrorCode.INVALID_SETTING


def test_tasks_read_and_write_only_in_allowed_remote_directory(remote, tmp_path):
    for key, content in {"in/e_0": b"a b\nb c\n", "in/e_1": b"a c\n", "in/_log": b"x y\n"}.items():
        remote.put_object(f"allowed/{key}", content)

    def build_load_params(url):
        return {"load.type": "hdfs", "load.edge_files": url}

    def build_compute_params(url):
        return {"compute.algorithm": "degree", "output.type": "hdfs", "output.file_path": url}

    with EngineProcess(
        tmp_path, {"ATHENA_ANALYTICS_ENGINE_LOCATIONS": remote.get_url("allowed")}
    ) as engine:
        vermeer = engine.vermeer
        vermeer.run_task("load", "remote", build_load_params(remote.get_url("allowed/in/*")))
        vermeer.run_algorithm(
            "remote", "degree", build_compute_params(remote.get_url("allowed/out/degree"))
        )
        assert remote.get_object("allowed/out/degree_0") == b"a,2\nb,1\nc,0\n"

        params = build_load_params(remote.get_url("allowed/in/x*"))
        assert " 0 files" in vermeer.run_failing_task("load", "unmatched", params)
        params = build_load_params(remote.put_object("forbidden/edges", b"a b\n"))
        assert "ENGINE_LOCATIONS" in vermeer.run_failing_task("load", "forbidden", params)
        params = build_compute_params(remote.get_url("forbidden/degree"))
        assert "ENGINE_LOCATIONS" in vermeer.run_failing_task("compute", "remote", params)
    all_keys = remote.list_keys()
    assert [key for key in all_keys if "degree" in key] == ["allowed/out/degree_0"]


@pytest.mark.hdfs
def test_pagerank_with_hdfs_parameters_equals_local_result(hdfs, tmp_path):
    with gzip.open(get_dataset_path("data/codex") / "MemoryEdges.jsonl.gz") as file:
        edges = format_lines((edge["_from"], edge["_to"]) for edge in map(json.loads, file))
    hdfs.put_object("e_0", edges.encode())
    load_params = {
        "load.type": "hdfs",
        "load.hdfs_namenode": hdfs.name_node,
        "load.edge_files": f"{hdfs.path}/e_*",
    }
    output_params = {
        "output.type": "hdfs",
        "output.hdfs_namenode": hdfs.name_node,
        "output.file_path": f"{hdfs.path}/ranks",
    }
    with EngineProcess(tmp_path, {"ATHENA_ANALYTICS_ENGINE_LOCATIONS": hdfs.get_url()}) as engine:
        vermeer = engine.vermeer
        vermeer.run_algorithm(vermeer.load_graph(edges), "pagerank", {"output.file_path": "ranks"})
        vermeer.run_task("load", "remote", load_params)
        vermeer.run_algorithm("remote", "pagerank", output_params)
    assert hdfs.get_object("ranks_0") == (tmp_path / "ranks_0").read_bytes()
