"""The errors of the `spark` back end where it cannot run. These tests need no Spark."""

import sys

import pytest

from athena_analytics.errors import ErrorCode
from athena_analytics.pipeline.backends.spark import backend
from tests.support.cli import run_cli
from tests.support.common import write_export
from tests.support.job_harness import make_named_cliques


@pytest.fixture
def fake_java(monkeypatch, tmp_path):
    """An empty `java` executable in JAVA_HOME. pyspark also appears to be installed."""
    executable = tmp_path / "jdk" / "bin" / "java"
    executable.parent.mkdir(parents=True)
    executable.touch(0o755)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "jdk"))
    monkeypatch.setattr(backend, "find_spec", lambda _name: True)
    return executable


def test_missing_pyspark_falls_back_to_next_backend(job, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    record = job.run(make_named_cliques("ab"), backend="spark,local")
    assert record.backend == "local"
    assert "pip install '.[spark]'" in record.fallback_reason


def test_missing_java_makes_backend_unavailable(job, fake_java):
    fake_java.unlink()
    record = job.attempt_run(make_named_cliques("ab"), backend="spark")
    assert record.error_code == ErrorCode.BACKEND_UNAVAILABLE
    assert "Java 25" in record.error


@pytest.mark.usefixtures("fake_java")
def test_remote_master_without_staging_makes_backend_unavailable(job, monkeypatch):
    monkeypatch.delenv("ATHENA_ANALYTICS_SPARK_STAGING")
    monkeypatch.setenv("ATHENA_ANALYTICS_SPARK_MASTER", "spark://127.0.0.1:7077")
    record = job.attempt_run(make_named_cliques("a"), backend="spark")
    assert record.error_code == ErrorCode.BACKEND_UNAVAILABLE
    assert "ATHENA_ANALYTICS_SPARK_STAGING" in record.error


def test_unsupported_stage_is_rejected_before_run_starts(job):
    write_export(job.graph, make_named_cliques("ab"))
    stage_flags = ("--stage", "wcc", "--stage", "hits")
    completed = run_cli("run", *job.flags, "--backend", "spark", *stage_flags)
    assert completed.returncode == 2
    assert completed.stderr.endswith("[unsupported]\n")
    assert "hits" in completed.stderr
    assert completed.stderr.count("wcc") == 1  # Only in the list of supported stages.
    assert not job.state.exists()


@pytest.mark.usefixtures("fake_java")
def test_unsupported_stage_after_fallback_is_rejected_before_spark_starts(job, staging):
    record = job.attempt_run(
        make_named_cliques("a"), backend="local,spark", memory_limit=1, stages="hits"
    )
    assert record.error_code == ErrorCode.UNSUPPORTED
    assert "hits" in record.error
    assert not staging.exists()


def test_invalid_spark_setting_is_usage_error(job, monkeypatch):
    write_export(job.graph, make_named_cliques("a"))
    monkeypatch.setenv("ATHENA_ANALYTICS_SPARK_TASK_EDGES", "many")
    completed = run_cli("run", *job.flags, "--backend", "local,spark")
    assert completed.returncode == 2
    assert completed.stderr.endswith("[invalid_setting]\n")
    assert "ATHENA_ANALYTICS_SPARK_TASK_EDGES" in completed.stderr
