"""The `spark` back end's entry point. It can be imported without pyspark, to report its absence."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from athena_analytics.errors import BackendUnavailableError
from athena_analytics.pipeline.backends.backend import Backend, BackendResult, RunContext
from athena_analytics.pipeline.backends.local import LocalBackend
from athena_analytics.pipeline.backends.spark import validate_spark_stages
from athena_analytics.pipeline.backends.spark.files import remove_cache
from athena_analytics.pipeline.loading import memory_estimate
from athena_analytics.pipeline.scopes import batching
from athena_analytics.runtime import filesystems
from athena_analytics.runtime.filesystems import Location
from athena_analytics.settings.spark import SparkSettings
lazy from athena_analytics.pipeline.backends.spark.analysis import compute_on_cluster
lazy from athena_analytics.pipeline.backends.spark.session import open_cluster

_STAGING_PREFIX = "athena-analytics-run-"
_UNLIMITED_PART_BYTES = 1 << 40


class SparkBackend(Backend):
    """Runs guarded propagation on a Spark cluster, for a graph that does not fit one machine."""

    name = "spark"

    @contextmanager
    def compute_result(self, context: RunContext) -> Iterator[BackendResult]:
        settings = SparkSettings.from_environment()
        _require_spark(settings)
        validate_spark_stages(request.stage.name for request in context.stages)
        if context.is_scoped and _should_run_on_driver(context, settings):
            with LocalBackend().compute_result(context) as result:
                yield result
            return
        # Either call raises for a missing file or collection, before the slow start of Spark.
        if context.source.split_into_parts(_UNLIMITED_PART_BYTES) is None:
            context.source.estimate_graph_size()
        with (
            create_staging_directory(settings, context) as staging,
            open_cluster(settings, staging, context.run.report_progress) as cluster,
        ):
            yield compute_on_cluster(cluster, context)


@contextmanager
def create_staging_directory(settings: SparkSettings, context: RunContext) -> Iterator[Location]:
    """Yield a new directory for the run in `settings.staging`, and remove it on exit.

    Directories that killed runs in `context.run_log` left behind are removed first.
    """
    parent = (settings.staging or Path(tempfile.gettempdir())).absolute()
    directory = parent / f"{_STAGING_PREFIX}{context.run.record.id}"
    try:
        if isinstance(directory, Path):
            # The files contain entity names, and the temporary directory is world-readable.
            mode = 0o777 if settings.staging else 0o700
            with filesystems.translate_io_errors(parent, is_writing=True):
                directory.mkdir(mode, parents=True)
        else:
            # A test write detects wrong credentials or a missing bucket before Spark starts.
            filesystems.make_directory(directory)
            with filesystems.open_output(directory / "started"):
                pass
        for name in filesystems.list_directory(parent):
            if name.startswith(_STAGING_PREFIX):
                record = context.run_log.find_run(name.removeprefix(_STAGING_PREFIX))
                if record and record.is_finished:
                    _remove_staging_directory(parent / name)
        yield directory
    finally:
        _remove_staging_directory(directory)


def _should_run_on_driver(context: RunContext, settings: SparkSettings) -> bool:
    """Return whether the batch of scopes in `context` is too small for a Spark job.

    That includes every scope that is small enough to share a batch, so that its result does not
    depend on which other scopes changed.
    """
    size = context.source.estimate_graph_size()
    if context.scope_count > 1:
        return True
    is_small = size.edge_count <= max(settings.task_edges, batching.MAX_BATCH_ROWS)
    return is_small and memory_estimate.estimate_peak_bytes(size) <= context.settings.memory_limit


def _remove_staging_directory(directory: Location) -> None:
    filesystems.remove_directory(directory)
    remove_cache(directory)


def _require_spark(settings: SparkSettings) -> None:
    """Raise `BackendUnavailableError` if pyspark, Java or a cluster's staging URL is missing."""
    if not find_spec("pyspark"):
        raise BackendUnavailableError(
            "install pyspark, with `pip install '.[spark]'` in the checkout."
        )
    java_home = os.environ.get("JAVA_HOME")
    if not shutil.which(Path(java_home, "bin", "java") if java_home else "java"):
        raise BackendUnavailableError("install Java 25, or set JAVA_HOME to its directory.")
    if not (settings.is_local or settings.staging):
        raise BackendUnavailableError(
            "set ATHENA_ANALYTICS_SPARK_STAGING to an s3:// or hdfs:// URL, "
            "or to a directory that every executor mounts."
        )
