"""Staging in S3 and HDFS, with the tasks executed in this process."""

import os

import pytest

from athena_analytics.errors import ErrorCode
from athena_analytics.pipeline.backends.spark import files
from athena_analytics.runtime.filesystems import parse_location
from tests.pipeline.backends.spark.inline import InlineBackend, run_with_backend
from tests.support.common import write_export
from tests.support.job_harness import make_member_ids, make_named_cliques


@pytest.fixture
def scratch_directory(remote, job, tmp_path, monkeypatch):
    """Spark's local directory, which holds the cache. Staging is on `remote`."""
    directory = tmp_path / "scratch"
    directory.mkdir()
    monkeypatch.setenv("ATHENA_ANALYTICS_SPARK_STAGING", remote.get_url("staging"))
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(directory))
    write_export(job.graph, make_named_cliques("abc"))
    return directory


def test_run_removes_own_and_stale_remote_staging_files(job, remote, scratch_directory):
    finished_record = job.run(dry_run=True)
    for run_id in (finished_record.id, "another-graphs-run"):
        remote.put_object(f"staging/athena-analytics-run-{run_id}/edges/0.arrow", b"x")
    InlineBackend(60).run_successfully(job.make_settings(stages=("degree",)))
    assert job.read_communities() == {frozenset(make_member_ids(name)) for name in "abc"}
    assert remote.list_keys() == ["staging/athena-analytics-run-another-graphs-run/edges/0.arrow"]
    assert list(scratch_directory.iterdir()) == []


@pytest.mark.usefixtures("scratch_directory")
def test_staging_with_wrong_credentials_fails_and_keeps_previous_result(job, remote, monkeypatch):
    job.run()
    previous_rows = job.read_entities()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    monkeypatch.setenv("HADOOP_USER_NAME", "stranger")
    record = run_with_backend(InlineBackend(60), job.make_settings())
    assert record.error_code == ErrorCode.PERMISSION_DENIED
    assert f"write {remote.get_url()}" in record.error
    assert "a-wrong-secret" not in record.error
    assert job.read_entities() == previous_rows


def test_trim_cache_over_size_limit_evicts_oldest_files(remote, scratch_directory, monkeypatch):
    for shard in range(3):
        url = parse_location(remote.put_object(f"run/ids/{shard}.arrow", b"12345"))
        with files.open_file(url, use_cache=True) as file:
            assert file.read() == b"12345"
        os.utime(scratch_directory / "run-cache" / f"ids-{shard}.arrow", (shard, shard))
    monkeypatch.setattr(files, "_MAX_CACHE_BYTES", 10)
    files.trim_cache(parse_location(remote.get_url("run")))
    cached_names = sorted(path.name for path in scratch_directory.glob("*/*"))
    assert cached_names == ["ids-1.arrow", "ids-2.arrow"]
