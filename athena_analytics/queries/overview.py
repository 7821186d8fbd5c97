"""The `overview` query and the `runs` command: the stored result's record, and recent runs."""

from datetime import datetime

from pydantic import Field

from athena_analytics.queries.reader import ScopeReader, make_page_fields
from athena_analytics.queries.responses import Page, QueryResponse
from athena_analytics.queries.stages import list_rankable_stages
from athena_analytics.queries.text import TextBlocks, format_count
from athena_analytics.stores.run_log import RunLog
from athena_analytics.stores.run_record import RunRecord

_MAX_HISTORY_RUNS = 90


class RunPoint(QueryResponse):
    """The metrics of a finished run that the page plots."""

    id: str
    started_at: datetime
    state: str
    modularity: float | None
    seconds: float | None


class LastRun(QueryResponse):
    """The outcome of a run."""

    id: str
    state: str
    started_at: datetime
    finished_at: datetime | None
    error: str | None


class Overview(QueryResponse):
    """The stored result's run record, and the outcomes of recent runs."""

    result: RunRecord | None = Field(
        description="The record of the run that stored the result. If a scope is selected, it has "
        "that scope's metrics."
    )
    history: list[RunPoint] = Field(description="Up to 90 runs of the whole graph, oldest first.")
    last_run: LastRun | None = Field(
        description="The latest finished run that was neither a dry run nor canceled."
    )
    stages: list[str] = Field(description="The stages that `top` can rank.")

    def render_blocks(self) -> TextBlocks:
        if record := self.result:
            entities = format_count(record.vertex_count, "entity", "entities")
            edges = format_count(record.edge_count, "edge")
            yield f"Run {record.id} stored {entities} and {edges}."
        if run := self.last_run:
            yield f"The last run, {run.id}, ended as {run.state}. {run.error or ''}".strip()


class RunRecordPage(Page[RunRecord]):
    """Run records, newest first."""

    def render_blocks(self) -> TextBlocks:
        rows = [
            (
                run.id,
                _format_run_state(run),
                round(run.timings["total"], 1) if "total" in run.timings else None,
                run.vertex_count,
                run.edge_count,
                run.community_count,
                run.written,
                run.error,
            )
            for run in self.items
        ]
        count_headings = "vertices", "edges", "communities", "written"
        headings = ["run id", "state", "seconds", *count_headings, "error"]
        return self.render_table("Runs", headings, rows)


def list_runs(log: RunLog, limit: int, offset: int) -> RunRecordPage:
    """Return up to `limit` records of `log`, from `offset` on. No stored result is required."""
    return RunRecordPage(**make_page_fields(log.list_runs(limit + 1, offset), limit, offset))


def get_overview(reader: ScopeReader) -> Overview:
    """Return the record of the result that `reader` selects, and the outcomes of recent runs."""
    record = reader.read_result_record()
    recent_runs = reader.runs.list_runs(_MAX_HISTORY_RUNS)
    full_runs = [run for run in recent_runs if run.is_finished and run.is_full_run]
    last_run = reader.runs.find_last_outcome() or record
    if reader.scope_filter.is_restrictive and last_run and last_run.failed_scope_count:
        last_run = record  # The failure of another scope is not reported for this one.
    entries = reader.list_scopes(limit=2)
    has_single_partition = len(entries) == 1 and entries[0].partition is not None
    return Overview(
        result=record,
        history=[
            RunPoint(seconds=run.timings.get("total"), **dict(run)) for run in reversed(full_runs)
        ],
        last_run=LastRun(**dict(last_run)) if last_run else None,
        stages=list_rankable_stages(reader) if has_single_partition else [],
    )


def _format_run_state(run: RunRecord) -> str:
    """Return the state of `run`, qualified if it is a dry run, a refresh or a `forget`."""
    words: list[str] = [run.state]
    if run.dry_run:
        words.append("dry")
    if run.operation != "run":
        words.append(run.operation)
    return ", ".join(words)
