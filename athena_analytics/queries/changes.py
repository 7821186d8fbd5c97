"""The `changes` query, which lists what each run changed in the result."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice, takewhile
from typing import Annotated

import pyarrow.compute as pc
from pydantic import Field, JsonValue

from athena_analytics.analysis.limits import MAX_LISTED_CHANGES
from athena_analytics.errors import NotInResultError, UsageError
from athena_analytics.queries.declaration import Offset, ParameterInfo
from athena_analytics.queries.history_tables import (
    filter_history_rows,
    get_history_start,
    list_scope_run_ids,
    list_table_run_ids,
    make_label_fields,
)
from athena_analytics.queries.reader import (
    Row,
    ScopeReader,
    decay_to_run_clock,
    make_page_fields,
    quote_input,
)
from athena_analytics.queries.responses import OwnerFields, Page, QueryResponse
from athena_analytics.queries.text import (
    TextBlocks,
    format_count,
    format_topic_id,
    format_value,
    sanitize_text,
)
from athena_analytics.queries.times import parse_since
from athena_analytics.snapshot.history_schema import CHANGE_KINDS, EDGE_CHANGE_KINDS, ChangeKind
from athena_analytics.stores.run_record import RunRecord

# The suffix of a run id can look like a UTC offset, so an unknown id is not parsed as a date.
_RUN_ID_PATTERN = re.compile(r"\d{8}T\d{6}-[0-9a-f]{8}")
_UNLIMITED_RUN_COUNT = 10**9

SinceRun = Annotated[
    str | None,
    ParameterInfo(
        "List the runs after a run id, since a date, or within a duration such as 7d.", "WHEN"
    ),
]
RunId = Annotated[str | None, ParameterInfo("List only this run.", "RUN")]


class Event(OwnerFields):
    """One change. `_id` and `name` are set if it concerns an entity."""

    kind: ChangeKind
    community_id: JsonValue
    label: str | None
    names: list[str] = Field(description="`label` as a list.")
    before: int | None = Field(description="The topic's size before the run.")
    after: int | None
    other_id: JsonValue = Field(
        description="The topic that it split from, merged into or moved from."
    )
    other_label: str | None = Field(description="The label of `other_id`, or the previous label.")
    other_names: list[str] = Field(description="`other_label` as a list.")
    id: str | None = Field(alias="_id")
    name: str | None
    bridge_score: int | None = Field(description="For a lost bridge, its last score.")
    weight: float | None = Field(description="The weight that the change affects.")
    level: int | None = Field(description="The topic's level.")

    def format_summary(self) -> str:
        """Return a one-line description of this change."""
        topic = format_topic_id(self.community_id) + _format_label_suffix(self.label)
        other_label = _format_label_suffix(self.other_label)
        if self.kind == "relabelled":
            return f"{topic}, was{other_label or ' named after entities that were erased'}"
        other_topic = ""
        if self.other_id is not None:
            preposition = "into" if self.kind.endswith("merged") else "from"
            other_topic = f", {preposition} {format_topic_id(self.other_id)}{other_label}"
        if self.id is None:
            size = format_count(self.after or self.before, "member")
            if self.before and self.after:
                size = f"{self.before:,} to {size}"
            return f"{topic}, {size}{other_topic}"
        name = sanitize_text(self.name or self.id)
        if self.kind.startswith("bridge_"):
            return f"{name} (score {format_value(self.bridge_score)})"
        if self.community_id is None:
            return name + other_topic
        if self.kind == "moved" and self.weight == 0:
            return f"{name} lost its edges, and left {format_topic_id(self.other_id)}{other_label}"
        preposition = "from" if self.kind == "left" else "to"
        return f"{name}, {preposition} {topic}{other_topic}"


class NightChanges(QueryResponse):
    """The changes of one run."""

    run_id: str
    finished_at: datetime | None
    counts: dict[str, int] = Field(description="The number of changes of each kind that occurred.")
    added_edges: int = Field(description="The number of new edges, by endpoints and relation.")
    removed_edges: int
    events: list[Event] = Field(
        description="The 100 highest-weight changes of each kind, without deleted entities."
    )


class Changes(Page[NightChanges]):
    """The runs that had a previous result to compare with, newest first."""

    max_printed_events: int = Field(
        5, exclude=True, description="The number of events of each kind that are printed."
    )

    def render_blocks(self) -> TextBlocks:
        if not self.items:
            yield "No run there had an earlier result to compare with."
        for run in self.items:
            summary = ", ".join(
                f"{label} {count:,}"
                for label, count in (
                    *((_format_plural_kind(kind), count) for kind, count in run.counts.items()),
                    ("edges added", run.added_edges),
                    ("edges removed", run.removed_edges),
                )
                if count
            )
            yield f"Run {run.run_id}: {summary or 'nothing changed'}"
            for kind, count in run.counts.items():
                events = [event for event in run.events if event.kind == kind]
                printed_events = events[: self.max_printed_events]
                for event in printed_events:
                    yield f"  {kind.replace('_', ' '):<15}{event.format_summary()}"
                if 0 < len(printed_events) < count:
                    yield f"  {'':<15}and {count - len(printed_events):,} more"


def list_changes(
    reader: ScopeReader,
    *,
    since: SinceRun = None,
    run: RunId = None,
    limit: Annotated[
        int, ParameterInfo("Maximum number of runs.", "N", http_overrides={"le": 20}, ge=1)
    ] = 5,
    offset: Offset = 0,
) -> Changes:
    """Return the changes of `run`, or else of a page of the runs after `since`, newest first.

    Only runs that replaced a previous result are listed.

    Raises:
        NotInResultError: `run` is unknown, or `since` is not a known run, a date or a duration.
    """
    scope_run_ids = list_scope_run_ids(reader)
    if not run:
        candidates = _iterate_runs_since(reader, since)
    elif requested_record := reader.runs.find_run(run):
        candidates = iter([requested_record])
    else:
        raise NotInResultError(f"The run history has no run {quote_input(run)}.")
    records = (
        record
        for record in candidates
        if record.changes is not None and record.is_finished and not record.dry_run
    )
    if reader.is_scoped:
        history_start = get_history_start(reader)
        # A legacy format may have changes from before `history_start`.
        run_ids_with_changes = list_table_run_ids(reader, "changes")

        def is_in_scope_history(record: RunRecord) -> bool:
            if record.id in run_ids_with_changes:
                return True
            includes_scope = record.is_full_run or record.id in scope_run_ids
            return includes_scope and record.started_at.timestamp() > history_start

        records = (record for record in records if is_in_scope_history(record))
    page = make_page_fields(list(islice(records, offset, offset + limit + 1)), limit, offset)
    page["items"] = [_read_run_changes(reader, record) for record in page["items"]]
    return Changes(**page)


def list_latest_changes(
    reader: ScopeReader,
    *,
    since: SinceRun = None,
    run: RunId = None,
    limit: Annotated[int, ParameterInfo("Maximum number of changes of each kind.", "N", ge=1)] = 5,
) -> Changes:
    """Return the changes of `run`, of every run after `since`, or else of the latest run.

    This is the command's variant, in which `limit` caps the printed events of each kind.
    """
    response = list_changes(
        reader, since=since, run=run, limit=_UNLIMITED_RUN_COUNT if since else 1
    )
    return response.model_copy(update={"max_printed_events": limit})


def _iterate_runs_since(reader: ScopeReader, since: str | None) -> Iterator[RunRecord]:
    """Return the runs after `since`, which is a run id, a date or a duration, newest first."""
    if since is None or reader.runs.find_run(since):
        return takewhile(lambda record: record.id != since, reader.runs)
    if not _RUN_ID_PATTERN.fullmatch(since):
        with suppress(UsageError):
            start = parse_since(since)
            return (record for record in reader.runs if (record.finished_at or start) >= start)
    raise NotInResultError(
        f"since: {quote_input(since)} is neither a run in the history, a date such as 2026-01-31, "
        "nor "
        "a duration such as 7d."
    )


def _read_run_changes(reader: ScopeReader, run: RunRecord) -> NightChanges:
    rows = filter_history_rows(reader, "changes", "run_id", [run.id])
    # A row with neither id only counts changes that are not listed.
    is_event = pc.or_(rows["_id"].is_valid(), rows["community_id"].is_valid())
    scope_counts = Counter[str]()
    events = []
    for kind in CHANGE_KINDS:
        has_kind = pc.equal(rows["kind"], kind)
        scope_counts[kind] = pc.sum(rows["count"].filter(has_kind), min_count=0).as_py()
        event_rows = rows.filter(pc.and_(has_kind, is_event))[:MAX_LISTED_CHANGES]
        events += [_make_event(row | reader.owner_fields, run) for row in event_rows.to_pylist()]
    counts = +scope_counts if reader.is_scoped else run.changes  # Unary plus drops zero counts.
    edge_counts = {
        kind: pc.sum(rows["count"].filter(pc.equal(rows["kind"], kind)), min_count=0).as_py()
        for kind in EDGE_CHANGE_KINDS
    }
    return NightChanges(
        run_id=run.id, finished_at=run.finished_at, counts=counts, events=events, **edge_counts
    )


def _make_event(row: Row, run: RunRecord) -> Event:
    other_topic = make_label_fields(row["other_id"], row["other_names"])
    row["other_id"] = other_topic["community_id"]
    row["other_label"] = other_topic["label"]
    row["other_names"] = other_topic["names"]
    row["weight"] = decay_to_run_clock(row["weight"], run)
    return Event(**row | make_label_fields(row["community_id"], row["names"]))


def _format_label_suffix(label: str | None) -> str:
    return f" “{sanitize_text(label)}”" if label else ""


def _format_plural_kind(kind: str) -> str:
    """Return `kind` as words with a plural noun: `topic_split` becomes `topics split`."""
    return kind.replace("_", "s ")
