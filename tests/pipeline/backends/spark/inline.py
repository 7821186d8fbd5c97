"""A fake cluster that runs the `spark` back end's tasks sequentially in this process."""

import pickle
import random
import threading
from collections import defaultdict
from contextlib import closing, contextmanager

import pyarrow as pa
from numba import cloudpickle

from athena_analytics.pipeline import wiring
from athena_analytics.pipeline.active_run import ActiveRun
from athena_analytics.pipeline.backends.backend import Backend
from athena_analytics.pipeline.backends.spark.analysis import compute_on_cluster
from athena_analytics.pipeline.backends.spark.backend import create_staging_directory
from athena_analytics.pipeline.backends.spark.cluster import Cluster, run_task, serialise_output
from athena_analytics.pipeline.run import Job, run_pipeline
from athena_analytics.settings.selection import Selection
from athena_analytics.settings.spark import SparkSettings
from athena_analytics.sources.files.source import FileSource
from athena_analytics.stores.run_record import RunRecord


class InlineCluster(Cluster):
    """Pickles each step as Spark does, and delivers its shuffle blocks in random order.

    A step's tasks run in reverse order, so that none can depend on the output of a lower one. If
    `should_retry_tasks`, every task runs twice, as after the loss of an executor.

    Attributes:
        max_input_rows: The largest number of shuffled rows that any task has received.
    """

    shuffled_bytes = 0

    def __init__(self, staging, max_task_edges, progress, *, should_retry_tasks=False):
        super().__init__(staging, max_task_edges, progress)
        self.attempt_count = 2 if should_retry_tasks else 1
        self.max_input_rows = 0

    def __reduce__(self):
        raise AssertionError("A task's function refers to the cluster.")

    def run_job(self, activity, *steps):
        self.progress(activity)
        results = self._run_step(steps[0], defaultdict(list))
        for step in steps[1:]:
            task_count, _ = step
            results = self._run_step(step, self._shuffle_outputs(results, task_count))
        return results

    def _run_step(self, step, blocks_by_task):
        step = pickle.loads(cloudpickle.dumps(step))
        task_count, _ = step
        results = [None] * task_count
        for _attempt in range(self.attempt_count):
            for task in reversed(range(task_count)):
                results[task] = run_task(step, task, blocks_by_task[task])
        return results

    def _shuffle_outputs(self, task_outputs, receiver_count):
        blocks_by_task = defaultdict(list)
        for sender, task_output in enumerate(task_outputs):
            for block in serialise_output(task_output, sender, receiver_count):
                blocks_by_task[block.receiver].append(block)
        for blocks in blocks_by_task.values():
            random.Random(0).shuffle(blocks)
            payloads = [block.payload for block in blocks if block.payload]
            row_count = sum(len(pa.ipc.open_stream(payload).read_all()) for payload in payloads)
            self.max_input_rows = max(self.max_input_rows, row_count)
            self.shuffled_bytes += sum(map(len, payloads))
        return blocks_by_task


class InlineBackend(Backend):
    """The `spark` back end on an `InlineCluster`, which is kept in `cluster` after a run."""

    name = "spark"

    def __init__(self, task_edges, *, should_retry_tasks=False):
        self.task_edges = task_edges
        self.should_retry_tasks = should_retry_tasks
        self.cluster = None

    @contextmanager
    def compute_result(self, context):
        with create_staging_directory(SparkSettings.from_environment(), context) as staging:
            self.cluster = InlineCluster(
                staging,
                self.task_edges,
                context.run.report_progress,
                should_retry_tasks=self.should_retry_tasks,
            )
            yield compute_on_cluster(self.cluster, context)

    def run_successfully(self, settings):
        """Run the pipeline with `settings`, assert that it succeeds, and return its record."""
        record = run_with_backend(self, settings)
        assert record.state == "done", record.error
        return record


def run_with_backend(backend, settings, *, cancel_after_loading=False):
    """Run the pipeline with `backend` and `settings`, and return the record, even of a failure.

    If `cancel_after_loading`, the run is canceled when it enters the state `running`.
    """
    settings = settings.model_copy(update={"full_read": True})  # Never skip the back end.
    source = wiring.open_source(settings)
    store = wiring.open_storage(settings)
    aliases = FileSource(settings.aliases, Selection(), 1) if settings.aliases else None
    cancel_event = threading.Event()

    def cancel_when_running(record):
        if record.state == "running":
            cancel_event.set()

    on_update = cancel_when_running if cancel_after_loading else None
    with closing(store.log.acquire_lease(RunRecord(dry_run=settings.dry_run))) as lease:
        run = ActiveRun(lease, settings.deadline, cancel_event, on_update)
        return run_pipeline(run, Job(settings, source, aliases, store, lambda _: [backend]), lease)
