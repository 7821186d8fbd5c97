"""The run record, and the totals that outlive pruned records. Both are stored as JSON."""

import secrets
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from athena_analytics.errors import REDACTED_MESSAGE, ErrorCode
from athena_analytics.settings.selection import Selection

RunState = Literal["loading", "running", "storing", "done", "failed", "canceled"]

FINAL_STATES = ("done", "failed", "canceled")
STOP_GRACE_SECONDS = (
    10.0  # The grace period of a run that must stop while its result is partly stored.
)
DURATION_BUCKET_SECONDS = (
    0.1,
    0.5,
    1.0,
    2.5,
    5.0,
    10.0,
    30.0,
    60.0,
    120.0,
    300.0,
    600.0,
    1800.0,
    3600.0,
)
_PARTIAL_WRITE_MESSAGE = "Old and new values may be mixed in the database until the next run."
_CONTEXT_FIELDS = {"id", "started_at", "finished_at", "selection", "directed"}


def get_utc_time() -> datetime:
    """Return the current time in UTC."""
    return datetime.now(UTC)


def _generate_run_id() -> str:
    return f"{get_utc_time():%Y%m%dT%H%M%S}-{secrets.token_hex(4)}"


class StageReport(BaseModel):
    """The outcome of one stage."""

    state: Literal["done", "failed"]
    seconds: float
    params: dict[str, Any] = {}
    rounds: int | None = None
    converged: bool | None = None
    summary: dict[str, Any] = {}
    error: str | None = None
    error_code: ErrorCode | None = None

    def redact_graph_data(self) -> Self:
        """Return a copy without the fields that may contain ids, names or text of the graph."""
        return self.model_copy(
            update={"params": {}, "summary": {}, "error": self.error and REDACTED_MESSAGE}
        )


class RunActivity(BaseModel):
    """The current task of an active run, and its progress."""

    task: str
    done: int = 0
    total: int | None = None


class Reading(BaseModel):
    """Whether a run skipped reading the graph."""

    unchanged: bool = Field(
        False,
        description="The files, settings and release equal the previous run's, so its result was "
        "kept.",
    )


class RunRecord(BaseModel):
    """The state and the metrics of one run. A value that is not known is null."""

    id: str = Field(default_factory=_generate_run_id)
    state: RunState = "loading"
    dry_run: bool = False
    operation: Literal["run", "refresh", "forget"] = Field(
        "run", description="`refresh` is a run that is restricted to a tenant or a user."
    )
    backend: str | None = None
    fallback_reason: str | None = None
    started_at: datetime = Field(default_factory=get_utc_time)
    finished_at: datetime | None = None
    scope_count: int | None = Field(None, description="Scopes in the result.")
    changed_scope_count: int | None = Field(None, description="Scopes that were analysed again.")
    failed_scope_count: int | None = Field(None, description="Scopes that could not be analysed.")
    removed_scope_count: int | None = Field(None, description="Scopes removed from the result.")
    vertex_count: int | None = None
    edge_count: int | None = Field(
        None, description="Edges used: those that pass the filters and are not dangling."
    )
    skipped_edges: int | None = Field(
        None, description="Dangling edges: those with an endpoint that is not a vertex."
    )
    untimed_edges: int | None = Field(
        None,
        description="Edges without a timestamp, which are treated as current. Null if no time "
        "setting is used.",
    )
    cross_tenant_edges: int | None = Field(
        None, description="Edges excluded because their endpoints are in different scopes."
    )
    ended_edges: int | None = Field(None, description="Edges excluded because they had expired.")
    next_end: datetime | None = Field(None, description="The earliest future expiry of an edge.")
    community_count: int | None = None
    lone_count: int | None = Field(
        None,
        description="Isolated entities. Each has a community id, but `community_count` omits it.",
    )
    topic_counts: list[int] | None = Field(
        None, description="The number of topics at each level, from the communities down."
    )
    modularity: float | None = None
    largest_share: float | None = None
    bridge_count: int | None = None
    duplicate_count: int | None = Field(
        None,
        description="Pairs of likely duplicates. Above 20,000 vertices, only by equal names.",
    )
    moved: int | None = Field(None, description="Existing vertices whose community id changed.")
    written: int | None = Field(
        None, description="Vertices written, or that a dry run would write."
    )
    removed: int | None = Field(None, description="Vertices removed from the graph.")
    added_edges: int | None = Field(
        None, description="New edges, by endpoints and relation. Null on a first run."
    )
    removed_edges: int | None = Field(None, description="Edges that the run no longer used.")
    documents_read: int | None = Field(
        None,
        description="Documents and index entries that the run's queries read, as ArangoDB reports.",
    )
    documents_received: int | None = Field(
        None, description="Rows that ArangoDB returned for the run's queries."
    )
    documents_written: int | None = Field(
        None, description="Document writes to ArangoDB, excluding the lease and the run records."
    )
    changes: dict[str, int] | None = Field(
        None, description="Changes since the previous result, by kind. Null on a first run."
    )
    converged: bool | None = None
    timings: dict[str, float] = Field(
        {},
        description="Seconds in the phases `loading`, `running` and `storing`, in their steps "
        "`communities`, `topics` and `bridges`, and in `total`.",
    )
    stages: dict[str, StageReport] = {}
    warnings: list[str] = []
    error: str | None = None
    error_code: ErrorCode | None = Field(None, description="The stable code of `error`.")
    redacted_error: str | None = Field(
        None, description="The message that replaces `error` once a later run has stored a result."
    )
    partly_stored: bool = Field(
        False, description="The run has begun writes that cannot be rolled back, and not finished."
    )
    peak_memory: int | None = Field(None, description="The peak memory use, in bytes.")
    activity: RunActivity | None = None
    backend_details: dict[str, Any] = {}
    input: dict[str, Any] = Field(
        {}, description="How the graph was read, such as its format and columns."
    )
    reading: Reading | None = Field(None, description="Null unless the run skipped the graph.")
    fingerprint: str | None = Field(
        None,
        description="A digest by which the next run detects that its result would be the same.",
    )
    graph: str | None = Field(None, description="The path of the graph, if it is in files.")
    selection: Selection | None = Field(
        None, description="The input settings, with which `verify` reads the same graph."
    )
    directed: bool = Field(True, description="Whether the graph's edges are directed.")
    weights_as_of: float | None = Field(
        None,
        description="With a half-life, the time to which stored weights are decayed, in Unix "
        "seconds.",
    )
    weights_digest: str | None = Field(
        None, description="A digest by which `verify` detects a changed weight."
    )
    graph_digest: str | None = Field(
        None, description="A digest by which `verify` tells a changed graph from a wrong result."
    )

    @model_validator(mode="after")
    def _set_default_clock(self) -> Self:
        """Set the clock of a legacy record without one to `started_at`, not to the current time."""
        selection = self.selection
        if selection and not selection.uses_time and "clock" not in selection.model_fields_set:
            self.selection = selection.model_copy(update={"clock": self.started_at})
        return self

    @property
    def is_finished(self) -> bool:
        """Whether `state` is one of `FINAL_STATES`."""
        return self.state in FINAL_STATES

    @property
    def has_result(self) -> bool:
        """Whether the run stored a result, or at least attempted to."""
        return not self.dry_run and (self.state == "done" or self.changed_scope_count is not None)

    @property
    def has_erased(self) -> bool:
        """Whether the run removed a vertex or a scope from the result."""
        return self.has_result and bool(self.removed or self.removed_scope_count)

    @property
    def is_full_run(self) -> bool:
        """Whether the run was meant to store a result for every scope."""
        return self.operation == "run" and not self.dry_run

    def dump_context(self) -> str:
        """Return, as JSON, the fields that queries need and that all scopes of the run share."""
        record = self.model_copy(update={"finished_at": self.finished_at or get_utc_time()})
        return record.model_dump_json(include=_CONTEXT_FIELDS)

    def to_finished(
        self,
        state: RunState,
        error: str | None = None,
        redacted_error: str | None = None,
        *,
        code: ErrorCode | None = None,
    ) -> Self:
        """Return a copy that finishes now.

        Args:
            state: One of `FINAL_STATES`.
            error: The error message. A warning is appended if the result is partly stored.
            redacted_error: The message without graph data, required if `error` may contain any.
            code: The code of `error`.
        """
        is_partly_stored = self.partly_stored and state != "done"
        if is_partly_stored and error and _PARTIAL_WRITE_MESSAGE not in error:
            error = f"{error} {_PARTIAL_WRITE_MESSAGE}"
        return self.model_copy(
            update={
                "state": state,
                "error": error,
                "error_code": code,
                "redacted_error": redacted_error or error,
                "finished_at": get_utc_time(),
                "activity": None,
                "partly_stored": is_partly_stored,
            }
        )

    def to_abandoned(self, last_heartbeat: datetime | None, committed_record: Self | None) -> Self:
        """Return the final record of this run, whose process died without finishing it.

        If `committed_record`, the record of the stored result, is this run's, it is returned.
        Otherwise the run failed at `last_heartbeat`.
        """
        if committed_record and committed_record.id == self.id and committed_record.is_finished:
            return committed_record
        failed_record = self.to_finished(
            "failed", f"The run's process died while {self.state}.", code=ErrorCode.INTERRUPTED
        )
        finished_at = max(last_heartbeat or self.started_at, self.started_at)
        return failed_record.model_copy(update={"finished_at": finished_at})

    def redact_graph_data(self) -> Self:
        """Return a copy without the fields that may contain ids, names or text of the graph."""
        stages = {name: report.redact_graph_data() for name, report in self.stages.items()}
        error = self.error and (self.redacted_error or REDACTED_MESSAGE)
        return self.model_copy(
            update={"stages": stages, "warnings": [], "input": {}, "error": error}
        )

    def redact_if_stale(self, later_runs: Sequence[Self]) -> Self:
        """Return this record, redacted if data that it quotes may be erased after `later_runs`.

        Data that a successful run quotes is in its result, so it stays until the next erasure.
        Data that any other run quotes can be deleted undetected, so it stays until the next result.
        """
        is_uncommitted = self.dry_run or self.state != "done"
        is_stale = any(run.has_erased or (is_uncommitted and run.has_result) for run in later_runs)
        return self.redact_graph_data() if is_stale else self


def apply_retention(records: Sequence[RunRecord], keep_runs: int) -> list[RunRecord]:
    """Return those of `records` (newest first) that a `RunLog` retains, redacted if stale.

    Up to `keep_runs` runs of the whole graph are retained, and as many other operations, so that
    frequent refreshes do not evict the nightly runs from the history.
    """
    counts = Counter[bool]()
    retained_records = []
    for index, record in enumerate(records):
        is_whole_graph = record.operation == "run"
        counts[is_whole_graph] += 1
        if counts[is_whole_graph] <= keep_runs:
            retained_records.append(record.redact_if_stale(records[:index]))
    return retained_records


class DurationHistogram(BaseModel):
    """A cumulative histogram: `buckets[i]` counts durations up to `DURATION_BUCKET_SECONDS[i]`."""

    buckets: list[int] = [0] * len(DURATION_BUCKET_SECONDS)
    count: int = 0
    sum: float = 0

    def add_duration(self, seconds: float | None) -> DurationHistogram:
        """Return a histogram that also counts `seconds`, unless that is None."""
        if seconds is None:
            return self
        buckets = [
            count + (seconds <= upper_bound)
            for count, upper_bound in zip(self.buckets, DURATION_BUCKET_SECONDS, strict=True)
        ]
        return DurationHistogram(buckets=buckets, count=self.count + 1, sum=self.sum + seconds)


class RunTotals(BaseModel):
    """Aggregates over all finished runs. They are stored apart from the pruned history."""

    outcomes: dict[str, int] = Field(
        {}, description="The number of runs by final state. Dry runs count as `dry_run`."
    )
    communities: DurationHistogram = DurationHistogram()
    bridges: DurationHistogram = DurationHistogram()
    last_success: datetime | None = None
    last_run: RunRecord | None = Field(
        None, description="The latest run of the whole graph that was not a dry run."
    )
    last_outcome: RunRecord | None = Field(
        None, description="The latest such run that was not canceled."
    )

    @model_validator(mode="after")
    def _fill_last_outcome(self) -> Self:
        """Derive `last_outcome` from `last_run` in legacy totals that lack it."""
        if not self.last_outcome and self.last_run and self.last_run.state != "canceled":
            self.last_outcome = self.last_run
        return self

    def add_run(self, record: RunRecord) -> RunTotals:
        """Return a copy of these totals that also counts the finished run `record`."""
        totals = self.model_copy(
            update={
                "last_run": self.last_run and self.last_run.redact_if_stale([record]),
                "last_outcome": self.last_outcome and self.last_outcome.redact_if_stale([record]),
            }
        )
        if record.operation == "forget":
            return totals
        outcome = "dry_run" if record.dry_run else record.state
        outcomes = {**totals.outcomes, outcome: totals.outcomes.get(outcome, 0) + 1}
        if not record.is_full_run:  # A refresh of one user must not hide a failing nightly run.
            return totals.model_copy(update={"outcomes": outcomes})
        return RunTotals(
            outcomes=outcomes,
            communities=totals.communities.add_duration(record.timings.get("communities")),
            bridges=totals.bridges.add_duration(record.timings.get("bridges")),
            last_success=record.finished_at if record.state == "done" else totals.last_success,
            last_run=record,
            last_outcome=totals.last_outcome if record.state == "canceled" else record,
        )
