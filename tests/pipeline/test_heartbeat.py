"""The activity that another process reads from the record of a run in progress."""

import threading
from contextlib import closing

import numba
from numba.extending import overload

from athena_analytics.pipeline.active_run import ActiveRun
from athena_analytics.stores.run_record import RunRecord
from tests.support.common import wait_until
from tests.support.job_harness import make_named_cliques


def test_heartbeat_reports_compilation_only_while_compiling(job):
    job.run(make_named_cliques("a"))
    lease = job.storage.log.acquire_lease(RunRecord())

    def is_task_reported(keyword):
        activity = job.storage.log.find_run(lease.record.id).activity
        return activity and keyword in activity.task

    def get_constant():
        raise NotImplementedError

    @overload(get_constant)
    def block_compilation_until_reported():
        wait_until(lambda: is_task_reported("compiling"))
        return lambda: 42

    with closing(lease), ActiveRun(lease, 600, threading.Event(), None) as run:
        run.report_progress("counting")
        assert numba.njit(lambda: get_constant())() == 42
        wait_until(lambda: is_task_reported("counting"))
