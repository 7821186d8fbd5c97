"""Runs on one shared Spark cluster, whose executors are separate processes."""

import gzip
import json
import random
import shutil

import pytest

from athena_analytics.errors import ErrorCode
from athena_analytics.pipeline import wiring
from athena_analytics.pipeline.backends.spark import STAGES
from athena_analytics.settings.job import JobSettings
from athena_analytics.settings.spark import SparkSettings
from tests.pipeline.backends.spark.graphs import assert_stages_equal, make_topic_graph
from tests.pipeline.backends.spark.inline import InlineBackend
from tests.support.common import get_dataset_path, write_export
from tests.support.fake_arangodb import FakeArangoDB
from tests.support.job_harness import compute_expected_bridge_scores, make_named_cliques
from tests.support.servers.minio import set_s3_environment
lazy from athena_analytics.pipeline.backends.spark.session import start_spark, stop_spark

pytestmark = [pytest.mark.spark, pytest.mark.usefixtures("spark_context")]


@pytest.fixture(scope="module")
def s3_endpoint(request):
    """MinIO's endpoint, or None if it is not installed."""
    return request.getfixturevalue("minio") if shutil.which("minio") else None


@pytest.fixture(scope="module")
def spark_context(tmp_path_factory, s3_endpoint):
    """A cluster with two executors, which inherit the variables for `s3_endpoint`."""
    settings = SparkSettings(master="local-cluster[2,1,1024]")
    with pytest.MonkeyPatch.context() as monkeypatch:
        if s3_endpoint:
            set_s3_environment(s3_endpoint, monkeypatch)
        context = start_spark(settings, tmp_path_factory.mktemp("spark"))
    yield context
    stop_spark()


def test_invalid_input_on_executor_raises_same_error_as_local(job, staging):
    edges = [*make_named_cliques("a"), {"_from": "Concepts/a0", "_to": "Concepts/a1", "weight": -1}]
    actual = job.attempt_run(edges, backend="spark")
    expected = job.attempt_run()
    assert actual.error_code == ErrorCode.INVALID_VALUE
    assert actual.error == expected.error
    assert "MemoryEdges.jsonl" in actual.error
    assert "line 29" in actual.error
    assert list(staging.iterdir()) == []


def test_arangodb_source_matches_files_and_second_run_writes_nothing(
    other_job, staging, monkeypatch
):
    monkeypatch.setenv("ATHENA_ANALYTICS_SPARK_TASK_EDGES", "400")
    write_export(other_job.graph, *make_topic_graph())
    InlineBackend(400).run_successfully(other_job.make_settings())
    with FakeArangoDB("3.12") as server:
        server.database.load_directory(other_job.graph)
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        settings = JobSettings.from_environment(backend="spark")
        first_record = wiring.run_job(settings)
        second_record = wiring.run_job(settings)
        entities = wiring.open_storage(settings).results.open_scope().snapshot.entities
    assert first_record.written == first_record.vertex_count
    assert second_record.written == 0
    actual_ids = {row["_id"]: row["community_id"] for row in entities.to_pylist()}
    expected_ids = {
        vertex: row["community_id"] for vertex, row in other_job.read_entities().items()
    }
    assert actual_ids == expected_ids
    assert list(staging.iterdir()) == []


def test_graph_and_staging_in_object_storage_match_local_result(
    remote, job, other_job, monkeypatch
):
    monkeypatch.setenv("ATHENA_ANALYTICS_SPARK_STAGING", remote.get_url("staging"))
    other_job.graph = get_dataset_path("data/codex")
    job.graph = remote.put_object("codex", other_job.graph)
    actual = job.run(backend="spark")
    expected = other_job.run()
    assert actual.graph_digest == expected.graph_digest
    assert actual.topic_counts == expected.topic_counts
    assert job.read_entities() == other_job.read_entities()
    remaining_keys = remote.list_keys()
    assert not [key for key in remaining_keys if key.startswith("staging")]


@pytest.mark.parametrize("dataset_name", ["codex", "debian"])
def test_distributed_search_on_public_graph_is_near_local_quality_and_stable(
    job, other_job, monkeypatch, dataset_name
):
    """A task holds a third of the edges. The first runs omit a random 1% of them."""
    shutil.copytree(
        get_dataset_path(f"data/{dataset_name}"), job.graph, copy_function=shutil.copyfile
    )
    job.graph.chmod(0o755)
    other_job.graph = job.graph
    edge_path = job.graph / "MemoryEdges.jsonl.gz"
    lines = gzip.decompress(edge_path.read_bytes()).splitlines(keepends=True)
    random.Random(0).shuffle(lines)
    monkeypatch.setenv("ATHENA_ANALYTICS_SPARK_TASK_EDGES", str(len(lines) // 3))
    edge_path.write_bytes(gzip.compress(b"".join(lines[len(lines) // 100 :]), 1))

    stage_options = {"stages": STAGES, "params": {"pagerank": {"tolerance": 1e-3}}}
    spark_record = job.run(backend="spark", **stage_options)
    local_record = other_job.run(**stage_options)
    assert spark_record.backend_details["rounds"] > 0
    assert spark_record.graph_digest == local_record.graph_digest
    assert spark_record.weights_digest == local_record.weights_digest
    assert len(spark_record.topic_counts) > 1
    assert spark_record.modularity >= 0.97 * local_record.modularity
    assert_stages_equal(job, spark_record, other_job, local_record)
    assert job.run(backend="spark").written == 0

    edge_path.write_bytes(gzip.compress(b"".join(lines), 1))
    updated_record = job.run(backend="spark")
    moved_fraction = updated_record.moved / updated_record.vertex_count
    assert moved_fraction < 0.02
    pairs = [(edge["_from"], edge["_to"]) for edge in map(json.loads, lines)]
    assert job.read_bridge_scores() == compute_expected_bridge_scores(
        pairs, job.read_community_ids()
    )
    # docs/spark.md reports these values.
    print(dataset_name, spark_record.modularity, local_record.modularity, moved_fraction)
