"""Run searches from many sources in parallel, and reject early those that would take too long."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from athena_analytics.algorithms.catalogue.fields import AllPairsParams
from athena_analytics.algorithms.support.work_limit import (
    MAX_ESTIMATED_SECONDS,
    validate_estimated_time,
)
from athena_analytics.graph.types import Vertices
from athena_analytics.hints import Hint
from athena_analytics.runtime.parallel import run_ranges
from athena_analytics.runtime.progress import Progress

_TARGET_SECONDS_PER_CALL = 0.05
_MIN_CALLS_PER_PHASE = 16
_MIN_FIRST_PHASE_SOURCES = 16
_PHASE_GROWTH_FACTOR = 8
# A phase can be rejected only if the work before it is below the limit divided by this.
_REJECTION_WINDOW_DIVISOR = 200
# The sample size that an error's hint suggests takes about this long.
_SUGGESTED_SAMPLE_SECONDS = 60
_MAX_SUGGESTED_SAMPLE_SIZE = 1000


@dataclass(frozen=True)
class MultiSourceSearch:
    """A search from a list of sources, with its cost model.

    Attributes:
        search_sources: Takes `(sources, thread)`, and returns the number of vertices and edges
            that it visited.
        seconds_per_visit: The assumed cost of one visit. Nothing is timed, so that rejection does
            not depend on the load of the machine.
        batch_size: The number of sources that `search_sources` processes simultaneously.
    """

    search_sources: Callable[[Vertices, int], int]
    seconds_per_visit: float
    batch_size: int = 1


def run_searches(
    stage_name: str,
    search: MultiSourceSearch,
    sources: Vertices,
    params: AllPairsParams,
    progress: Progress,
) -> None:
    """Run `search` from all `sources`, in phases that grow eightfold.

    `sources` must be in random order: the first phases are a sample from which the total cost is
    extrapolated. Only they can lead to a rejection, so little work is discarded.

    Raises:
        UsageError: The estimated time exceeds the limit, and `params.force` is false.
    """
    lock = threading.Lock()
    completed_count = 0
    total_visits = 0

    def run_phase(phase_sources: Vertices, chunk_size: int, *, can_reject: bool) -> None:
        source_fraction = (completed_count + len(phase_sources)) / len(sources)

        def search_range(start: int, stop: int, thread: int) -> None:
            nonlocal completed_count, total_visits
            progress(stage_name, completed_count, len(sources))
            visit_count = search.search_sources(phase_sources[start:stop], thread)
            with lock:
                completed_count += stop - start
                total_visits += visit_count
                seconds = total_visits * search.seconds_per_visit
                if can_reject and seconds > source_fraction * MAX_ESTIMATED_SECONDS:
                    _validate_total_time(
                        stage_name, len(sources), seconds / completed_count, params
                    )

        run_ranges(search_range, len(phase_sources), chunk_size)

    while completed_count < len(sources):
        spent_seconds = total_visits * search.seconds_per_visit
        phase_stop = max(
            _PHASE_GROWTH_FACTOR * completed_count, _MIN_FIRST_PHASE_SOURCES, 2 * search.batch_size
        )
        phase_sources = sources[completed_count:phase_stop]
        batches_per_call = 1
        if completed_count:
            sources_per_call = min(
                _TARGET_SECONDS_PER_CALL * completed_count / spent_seconds,
                len(phase_sources) / _MIN_CALLS_PER_PHASE,
            )
            batches_per_call = max(1, int(sources_per_call / search.batch_size))
        can_reject = spent_seconds < MAX_ESTIMATED_SECONDS / _REJECTION_WINDOW_DIVISOR
        run_phase(phase_sources, search.batch_size * batches_per_call, can_reject=can_reject)


def _validate_total_time(
    stage_name: str, source_count: int, seconds_per_source: float, params: AllPairsParams
) -> None:
    """Raise a UsageError that suggests a value of `k` if `source_count` searches are too slow."""
    affordable_count = _SUGGESTED_SAMPLE_SECONDS / seconds_per_source
    rounded_count = int(float(f"{affordable_count:.1g}"))  # One significant digit.
    sample_size = max(1, min(_MAX_SUGGESTED_SAMPLE_SIZE, rounded_count))
    hint = Hint("sample the source vertices with {}", f"{stage_name}.k", sample_size)
    validate_estimated_time(stage_name, source_count * seconds_per_source, hint, force=params.force)
