"""Execution of the requested stages on each scope, and their aggregated reports."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import structlog

from athena_analytics.algorithms.catalogue.stage import StageRequest
from athena_analytics.errors import AnalyticsError, ErrorCode, RunStoppedError, UsageError
from athena_analytics.pipeline.backends.backend import BackendResult, StageOutput
from athena_analytics.pipeline.failures import to_analytics_error
from athena_analytics.snapshot.packing import SnapshotWriter
from athena_analytics.snapshot.schema import get_stage_table_name
from athena_analytics.stores.result_store import ReportingRun
from athena_analytics.stores.run_record import StageReport

log = structlog.get_logger()

_NO_VALUES_MESSAGE = "No scope has the vertex or the attribute that the stage's parameters specify."
_TIMING_DECIMALS = 4


class StageOutcome(NamedTuple):
    """The stages that have values for one scope, and whether another run would reproduce them."""

    stage_names: tuple[str, ...]
    is_repeatable: bool


class StageRunner:
    """Runs the stages in `requests`, and aggregates one report per stage over all scopes.

    A stage that fails in a scope has no values there, and everything else is still stored. A
    parameter such as a source vertex may apply to only some scopes. That fails the stage only if it
    applies to none. With `must_redact`, the reports omit parameters and summaries, which may name
    entities.
    """

    def __init__(
        self, run: ReportingRun, requests: Sequence[StageRequest], *, must_redact: bool
    ) -> None:
        self.requests = requests
        self._run = run
        self._must_redact = must_redact
        self._reports = {
            request.stage.name: StageReport(
                state="done",
                seconds=0,
                params={} if must_redact else request.params.model_dump(mode="json"),
            )
            for request in requests
        }
        self._errors: dict[str, AnalyticsError] = {}
        self._failed_scope_counts = Counter[str]()

    def run_stages(
        self, result: BackendResult, writers: Sequence[SnapshotWriter]
    ) -> list[StageOutcome]:
        """Run every stage on each scope of `result`, and add the values to its one of `writers`."""
        return [
            self._run_scope_stages(result, scope_index, writer)
            for scope_index, writer in enumerate(writers)
        ]

    def record_reports(self, stages_with_values: set[str]) -> None:
        """Add the reports and their warnings to the run's record.

        A stage has failed if it is not in `stages_with_values`, or raised other than `UsageError`.
        """
        for name, report in self._reports.items():
            report.seconds = round(report.seconds, _TIMING_DECIMALS)
            error = self._errors.get(name)
            if name not in stages_with_values or not isinstance(error, UsageError | None):
                report.state = "failed"
                report.error = self._format_error(error)
                report.error_code = error.code if error else ErrorCode.INVALID_STAGE_PARAMETER
            elif scope_count := self._failed_scope_counts[name]:
                self._run.add_warning(
                    f"Stage {name}: scopes to which its parameters do not apply: {scope_count:,}."
                )
            log.info(f"stage {report.state}", stage=name, seconds=report.seconds)
            for warning in report.summary.get("warnings", ()):
                self._run.add_warning(f"Stage {name}: {warning}")
            if report.converged is False:
                self._run.add_warning(f"Stage {name} reached its round limit before it converged.")
        self._run.update_record(stages=self._reports)

    def _run_scope_stages(
        self, result: BackendResult, scope_index: int, writer: SnapshotWriter
    ) -> StageOutcome:
        stage_names = []
        is_repeatable = True
        for request in self.requests:
            name = request.stage.name
            start_time = time.monotonic()
            self._run.report_progress(name)
            try:
                output = result.run_stage(request, scope_index)
            except RunStoppedError:
                raise
            except Exception as exception:
                error = to_analytics_error(exception)
                is_repeatable &= isinstance(error, UsageError)
                self._add_error(name, error)
            else:
                for values in output.values:
                    writer.append_rows(get_stage_table_name(name), values)
                self._add_output(self._reports[name], output)
                stage_names.append(name)
            self._reports[name].seconds += time.monotonic() - start_time
        return StageOutcome(tuple(stage_names), is_repeatable)

    def _add_error(self, stage_name: str, error: AnalyticsError) -> None:
        """Count `error`, and keep it unless an error other than `UsageError` is already kept."""
        self._failed_scope_counts[stage_name] += 1
        if isinstance(self._errors.get(stage_name), UsageError | None):
            self._errors[stage_name] = error

    def _add_output(self, report: StageReport, output: StageOutput) -> None:
        if output.rounds is not None:
            report.rounds = max(report.rounds or 0, output.rounds)
        report.converged = output.converged and report.converged is not False
        if not self._must_redact:
            report.summary = output.summary

    def _format_error(self, error: AnalyticsError | None) -> str:
        if error is None or (self._must_redact and isinstance(error, UsageError)):
            return _NO_VALUES_MESSAGE
        return error.format_redacted_message() if self._must_redact else str(error)
