"""A run that sends itself SIGKILL after a given number of progress reports, or else at its end.

Usage: python -m tests.pipeline.killed_run REPORT_COUNT GRAPH STATE SETTINGS_JSON
"""

import itertools
import json
import signal
import sys

from athena_analytics import run_job
from athena_analytics.pipeline.active_run import ActiveRun


def run_until_killed(report_count: int, graph: str, state: str, settings_json: str) -> None:
    """Run on `graph` and `state`, and kill this process after `report_count` progress reports."""
    remaining_counts = itertools.count(report_count, -1)

    def count_report(*_):
        if next(remaining_counts) == 0:
            signal.raise_signal(signal.SIGKILL)

    setattr(ActiveRun, ActiveRun.report_progress.__name__, count_report)
    run_job(graph, state, check=False, **json.loads(settings_json))
    signal.raise_signal(signal.SIGKILL)


if __name__ == "__main__":
    run_until_killed(int(sys.argv[1]), *sys.argv[2:])
