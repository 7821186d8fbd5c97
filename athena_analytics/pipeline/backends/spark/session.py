"""The `Cluster` implementation on Spark. This is the only module that imports pyspark."""

import gc
import json
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import structlog
from pyspark import RDD, SparkConf, SparkContext, cloudpickle
from pyspark.errors import PySparkRuntimeError
from pyspark.find_spark_home import _find_spark_home
from pyspark.serializers import CPickleSerializer, pack_long

from athena_analytics.errors import AnalyticsError, BackendUnavailableError, ErrorCode
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleBlock,
    Step,
    run_task,
    serialise_output,
)
from athena_analytics.pipeline.backends.spark.files import trim_cache
from athena_analytics.runtime.filesystems import Location
from athena_analytics.runtime.progress import Progress
from athena_analytics.settings.spark import SparkSettings

log = structlog.get_logger()

_POLL_INTERVAL_SECONDS = 0.25
# Starting a Spark task often takes longer than one task of a step, so each runs several in turn.
_MAX_TASKS_PER_SPARK_TASK = 8
_ERROR_CHANNEL = "error"  # The payload of a block on this channel is a pickled exception.
_DEFAULT_CONF = {
    "spark.app.name": "athena-analytics",
    "spark.log.level": "ERROR",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    # The data has no locality: every executor reads it from the staging directory.
    "spark.locality.wait": "0",
    "spark.shuffle.reduceLocality.enabled": "false",
    # The JVMs only forward bytes. A checksum would only help to diagnose a corruption afterwards.
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    "spark.kryoserializer.buffer.max": "2047m",
    "spark.shuffle.checksum.enabled": "false",
    # Arrow and NumPy share one heap, because separate heaps would each retain their peak size. A
    # task reuses the pages that the previous one freed, which is far cheaper than mapping new ones.
    "spark.executorEnv.ARROW_DEFAULT_MEMORY_POOL": "system",
    "spark.executorEnv.MALLOC_ARENA_MAX": "1",
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


@contextmanager
def open_cluster(
    settings: SparkSettings, staging: Location, progress: Progress
) -> Iterator[Cluster]:
    """Start Spark with `settings`, yield a `Cluster`, and stop Spark and its JVM on exit.

    If a Spark context is already active, it is used and left running.
    """
    # All calls to Spark run on a separate thread. The calling thread can then report progress and
    # cancel jobs, and pyspark does not replace the SIGINT handler.
    with (
        ThreadPoolExecutor(1, "spark") as spark_thread,
        warnings.catch_warnings(),
        ExitStack() as exit_stack,
    ):
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        if not SparkContext._active_spark_context:
            exit_stack.callback(lambda: spark_thread.submit(stop_spark).result())
        context_future = spark_thread.submit(start_spark, settings, staging)
        spark_context = _wait_for_result(context_future, partial(progress, "starting Spark"))
        yield _SparkCluster(spark_context, spark_thread, staging, settings.task_edges, progress)


def start_spark(settings: SparkSettings, staging: Location) -> SparkContext:
    """Return the active Spark context, or start one with `settings`.

    With a local master and `staging` on a disk, Spark's own temporary files go there too.
    """
    if active_context := SparkContext._active_spark_context:
        return active_context
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_HOME", _find_spark_home())
    conf: dict[str, Any] = {**_DEFAULT_CONF, "spark.master": settings.master}
    if settings.is_local:
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        conf["spark.shuffle.compress"] = "false"  # No data crosses a network.
        if isinstance(staging, Path):
            conf["spark.local.dir"] = str(staging / "spark")
        # The JVMs' optimising compiler and parallel collector would compete with tasks for cores.
        for role in ("driver", "executor"):
            conf[f"spark.{role}.extraJavaOptions"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    properties = [
        (key, value if isinstance(value, str) else json.dumps(value))
        for key, value in (conf | settings.conf).items()
    ]
    try:
        return SparkContext(conf=SparkConf().setAll(properties))
    except PySparkRuntimeError as error:
        if error.getCondition() != "JAVA_GATEWAY_EXITED":
            raise
        raise BackendUnavailableError(
            "Spark's JVM exited during start-up; it needs Java 25, "
            "and a valid master URL and settings."
        ) from None
    except Exception as error:
        raise AnalyticsError(
            f"Spark could not start: {_extract_cause(error)}.", code=ErrorCode.SERVER_ERROR
        ) from None


def stop_spark() -> None:
    """Stop the active Spark context, and its JVM, which pyspark would leave running."""
    gateway = SparkContext._gateway
    try:
        if active_context := SparkContext._active_spark_context:
            active_context.stop()
    except Exception as error:
        log.warning("Spark did not stop cleanly", error=_extract_cause(error))
    if gateway and gateway.proc:
        gateway.shutdown()
        gateway.proc.stdin.close()  # The JVM exits when its stdin is closed.
        gateway.proc.wait()
        SparkContext._gateway = None
        SparkContext._jvm = None


class _SparkCluster(Cluster):
    """Runs each job as one Spark job, with a shuffle between consecutive steps."""

    def __init__(
        self,
        spark_context: SparkContext,
        spark_thread: ThreadPoolExecutor,
        staging: Location,
        max_task_edges: int,
        progress: Progress,
    ) -> None:
        super().__init__(staging, max_task_edges, progress)
        self._spark_context = spark_context
        self._spark_thread = spark_thread
        self._byte_accumulator = spark_context.accumulator(0)

    @property
    def shuffled_bytes(self) -> int:
        return int(self._byte_accumulator.value)

    def run_job(self, activity: str, *steps: Step) -> list[Any]:
        job_future = self._spark_thread.submit(self._collect_results, activity, steps)
        try:
            blocks = _wait_for_result(job_future, partial(self.progress, activity))
        except BaseException:
            while not job_future.done():
                self._spark_context.cancelJobGroup(self.staging.name)
                wait([job_future], _POLL_INTERVAL_SECONDS)
            raise
        blocks.sort(key=attrgetter("sender"))
        for block in blocks:
            if block.channel == _ERROR_CHANNEL:
                raise cloudpickle.loads(block.payload)
        return [cloudpickle.loads(block.payload) for block in blocks]

    def _collect_results(self, activity: str, steps: tuple[Step, ...]) -> list[ShuffleBlock]:
        """Run `steps`, and return one block per task of the last step, with its result or error."""
        try:
            spark_context = self._spark_context
            spark_context.setJobGroup(self.staging.name, activity, interruptOnCancel=True)
            core_count = spark_context.defaultParallelism
            task_counts = [task_count for task_count, _ in steps]
            blocks = _create_start_blocks(spark_context, task_counts[0], core_count)
            for step, receiver_count in zip(steps, [*task_counts[1:], 0], strict=True):
                blocks = blocks.mapPartitions(
                    partial(
                        _run_spark_task, step, receiver_count, self.staging, self._byte_accumulator
                    )
                )
                if receiver_count:
                    spark_task_count = _count_spark_tasks(receiver_count, core_count)
                    blocks = _shuffle_blocks(blocks, receiver_count).coalesce(spark_task_count)
            return list(blocks.collect())
        except Exception as error:
            job_error = AnalyticsError(
                f"Spark failed ({activity}): {_extract_cause(error)}.", code=ErrorCode.SERVER_ERROR
            )
            raise job_error.with_redacted_message(f"Spark failed ({activity}).") from None


def _create_start_blocks(
    spark_context: SparkContext, task_count: int, core_count: int
) -> RDD[ShuffleBlock]:
    """Return an empty block for each of the `task_count` tasks of a job's first step.

    Tasks are assigned to Spark tasks round-robin, because large ones tend to be consecutive.
    """
    stride = _count_spark_tasks(task_count, core_count)
    return spark_context.parallelize(range(stride), stride).flatMap(
        lambda first_task: (ShuffleBlock(task, 0) for task in range(first_task, task_count, stride))
    )


def _shuffle_blocks(blocks: RDD[ShuffleBlock], receiver_count: int) -> RDD[ShuffleBlock]:
    """Shuffle `blocks` into `receiver_count` RDD partitions, by `receiver`.

    This calls the private API that `RDD.partitionBy` wraps. The public method first buffers up to
    a thousand blocks in Python, and was slower in the benchmark in docs/spark.md.
    """
    spark_context = blocks.context
    serializer = CPickleSerializer()
    keyed = blocks.flatMap(lambda block: (pack_long(block.receiver), serializer.dumps(block)))
    keyed._bypass_serializer = True
    jvm: Any = spark_context._jvm
    pairs = jvm.PairwiseRDD(keyed._jrdd.rdd()).asJavaPairRDD()
    shuffled = pairs.partitionBy(jvm.PythonPartitioner(receiver_count, 0))
    return RDD(jvm.PythonRDD.valueOfPair(shuffled), spark_context, serializer)


def _count_spark_tasks(task_count: int, core_count: int) -> int:
    """Return the Spark tasks for `task_count` tasks: a multiple of `core_count` if possible."""
    wave_count = math.ceil(task_count / (core_count * _MAX_TASKS_PER_SPARK_TASK))
    return min(task_count, core_count * wave_count)


def _run_spark_task(
    step: Step,
    receiver_count: int,
    staging: Location,
    byte_accumulator: Any,
    blocks: Iterable[ShuffleBlock],
) -> Iterator[ShuffleBlock]:
    """Run the tasks of `step` that receive `blocks`, on an executor, and yield their output.

    The blocks of each task must be consecutive. `receiver_count` is 0 in the last step.
    """
    for task, input_blocks in groupby(blocks, attrgetter("receiver")):
        for block in _run_task_forwarding_errors(step, task, receiver_count, input_blocks):
            byte_accumulator.add(len(block.payload) if receiver_count else 0)
            yield block
        trim_cache(staging)
    # Between Spark tasks, a Python worker runs a full garbage collection and rereads every zip
    # archive that it has imported from. That takes longer than a small task.
    _freeze_heap_once()
    sys.path_importer_cache.clear()


def _run_task_forwarding_errors(
    step: Step, task: int, receiver_count: int, blocks: Iterable[ShuffleBlock]
) -> Iterator[ShuffleBlock]:
    """Run one task of `step`, and return its output blocks.

    Spark would retry a task that raises, and would wrap the error in a stack trace. An
    `AnalyticsError` is therefore forwarded through the remaining steps as a block.
    """
    input_blocks = list(blocks)
    error_blocks = [block for block in input_blocks if block.channel == _ERROR_CHANNEL]
    if error_blocks:
        return _broadcast_error(min(error_blocks).payload, task, receiver_count)
    try:
        result = run_task(step, task, input_blocks)
    except AnalyticsError as error:
        return _broadcast_error(cloudpickle.dumps(error), task, receiver_count)
    if receiver_count:
        return serialise_output(result, task, receiver_count)
    return iter([ShuffleBlock(0, task, payload=cloudpickle.dumps(result))])


def _broadcast_error(payload: bytes, sender: int, receiver_count: int) -> Iterator[ShuffleBlock]:
    """Yield the pickled error `payload` for each receiver, or in the last step for the driver."""
    for receiver in range(receiver_count or 1):
        yield ShuffleBlock(receiver, sender, channel=_ERROR_CHANNEL, payload=payload)


@cache
def _freeze_heap_once() -> None:
    """Exclude all current objects, mainly imported modules, from later garbage collections."""
    gc.collect()
    gc.freeze()


def _wait_for_result[T](future: Future[T], report_progress: Callable[[], None]) -> T:
    """Return the result of `future`, and call `report_progress` periodically while waiting."""
    report_progress()
    while not wait([future], _POLL_INTERVAL_SECONDS).done:
        report_progress()
    return future.result()


def _extract_cause(error: Exception) -> str:
    """Return the last line of a Python traceback in `error`, or else its first Java exception."""
    lines = [line.strip(" :.") for line in str(error).splitlines() if line.strip()]
    if not lines:
        return repr(error)
    if "Traceback (most recent call last)" in lines:
        return lines[-1]
    return next((line for line in lines if "Exception" in line), lines[0])
