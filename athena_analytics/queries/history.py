"""The `history` query: a topic's state after each run, or an entity's moves between topics."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal

import numpy as np
import pyarrow.compute as pc
from pydantic import Field

from athena_analytics.analysis.activity import Mentions
from athena_analytics.analysis.id_encoding import encode_community_id
from athena_analytics.analysis.schemas import TEXT, get_column_array
from athena_analytics.errors import NotInResultError
from athena_analytics.queries.activity import (
    ACTIVITY_HEADINGS,
    Activity,
    compute_reference_time,
    describe_mentions,
)
from athena_analytics.queries.arrays import IndexArray, get_numeric_column
from athena_analytics.queries.declaration import LIMIT_HELP, Offset, ParameterInfo
from athena_analytics.queries.history_tables import (
    filter_history_rows,
    get_history_start,
    list_scope_run_ids,
    make_label_fields,
)
from athena_analytics.queries.reader import (
    Row,
    ScopeReader,
    make_page_fields,
    quote_input,
    read_rows,
)
from athena_analytics.queries.responses import Labelled, Named, Page
from athena_analytics.queries.text import Table, TextBlocks, format_topic_title
from athena_analytics.snapshot.history_schema import MOVES, concatenate_with_schema
from athena_analytics.stores.run_record import RunRecord

_EVENT_PHRASES = {"split": "split from", "merged": "merged into", "split_off": "gave rise to"}


class Turn(Labelled):
    """The creation, removal, split or merge of a topic. The label is that of the other topic."""

    kind: Literal["born", "split", "merged", "gone", "split_off", "absorbed"]

    def format_summary(self) -> str:
        """Return the kind of this event in words, followed by the other topic if there is one."""
        other_topic = "" if self.community_id is None else f" {format_topic_title(self)}"
        return _EVENT_PHRASES.get(self.kind, self.kind) + other_topic


class TopicThen(Labelled):
    """The state of a topic after one run."""

    run_id: str
    finished_at: datetime | None
    size: int = Field(description="The number of members: 0 for the run that removed the topic.")
    activity: Activity | None
    events: list[Turn]

    def format_cells(self) -> tuple[object, ...]:
        """Return this state as a row of the history table."""
        activity_cells = self.activity.format_cells() if self.activity else (None, None, None)
        events = "; ".join(event.format_summary() for event in self.events)
        return self.run_id, self.size, self.label, *activity_cells, events


class Move(Labelled):
    """The community to which one run assigned an entity."""

    run_id: str
    finished_at: datetime | None
    kind: Literal["arrived", "moved"]
    topic: Labelled | None = Field(description="The entity's deepest topic after the run.")
    before: Labelled | None = Field(description="The entity's deepest topic before the run.")

    def format_cells(self) -> tuple[object, ...]:
        """Return this move as a row of the history table."""
        titles = (topic and format_topic_title(topic) for topic in (self.topic, self.before))
        return self.run_id, self.kind, *titles


class History(Page[TopicThen | Move]):
    """A topic's state after each retained run, or an entity's moves in those runs, newest first."""

    topic: Labelled | None = None
    entity: Named | None = None
    members: list[Named] | None = Field(
        None, description="With `run`, the topic's members then that still exist, heaviest first."
    )

    def render_blocks(self) -> TextBlocks:
        rows = [item.format_cells() for item in self.items]
        if self.topic:
            title = f"History of topic {format_topic_title(self.topic)}"
            headings = ["run", "size", "about", *ACTIVITY_HEADINGS, "events"]
            yield from self.render_table(title, headings, rows)
            yield Table(
                "Its members then", ["name", "_id"], [(m.title, m.id) for m in self.members or ()]
            )
        elif self.entity and rows:
            title = f"Moves of {self.entity.caption}"
            yield from self.render_table(title, ["run", "", "to", "from"], rows)
        elif self.entity:
            yield f"The runs that are kept have no move of {self.entity.caption}."


def get_history(
    reader: ScopeReader,
    id: Annotated[str | int, ParameterInfo("A topic's id, or else an entity's _id or name.", "ID")],
    *,
    kind: Annotated[
        Literal["topic", "entity"] | None,
        ParameterInfo("Whether the id is a topic's or an entity's, if it is ambiguous."),
    ] = None,
    run: Annotated[
        str | None, ParameterInfo("Also list the topic's members after this run.", "RUN")
    ] = None,
    limit: Annotated[
        int, ParameterInfo(LIMIT_HELP, "N", http_overrides={"le": 200}, ge=1, le=10_000)
    ] = 100,
    offset: Offset = 0,
) -> History:
    """Return the state of the topic `id` after each run, or else the moves of the entity `id`.

    Raises:
        NotInResultError: `id` identifies no topic or entity of the requested `kind`.
    """
    timeline = _Timeline(reader)
    page = slice(offset, offset + limit + 1)
    json_id = None if kind == "entity" else timeline.find_topic_id(str(id))
    if json_id:
        states = list(timeline.iterate_topic_states(json_id))
        latest_names = next((state.names for state in states if state.size), [])
        topic = Labelled(**make_label_fields(json_id, latest_names))
        members = (
            reader.get_named_entities(timeline.list_past_members(json_id, run)[:limit])
            if run
            else None
        )
        return History(
            topic=topic, members=members, **make_page_fields(states[page], limit, offset)
        )
    if kind == "topic":
        raise NotInResultError(f"The retained runs have no topic {quote_input(str(id))}.")
    [entity] = reader.get_named_entities([reader.resolve_entity(str(id))])
    moves = list(timeline.iterate_entity_moves(entity.id))
    return History(entity=entity, **make_page_fields(moves[page], limit, offset))


class _Timeline:
    """The retained runs up to the stored one. A run's age is its index among them, newest first."""

    def __init__(self, reader: ScopeReader) -> None:
        self._reader = reader
        # By topic id: its current state, and then its state before each run that changed it.
        self._topic_states: dict[str, list[Row]] = defaultdict(list)
        self._runs: list[RunRecord] = []
        if stored_run := reader.record:
            history_start = get_history_start(reader)
            previous_runs = (
                run
                for run in reader.runs
                if run.started_at < stored_run.started_at
                and run.started_at.timestamp() >= history_start
            )
            self._runs = [stored_run, *previous_runs]
        self._scope_run_ids = list_scope_run_ids(reader)
        self._age_by_run_id = {run.id: age for age, run in enumerate(self._runs)}

    def find_topic_id(self, topic_id: str) -> str | None:
        """Return the id, as JSON text, of the current or removed topic `topic_id`, or None."""
        with suppress(NotInResultError):
            topic_row = self._reader.resolve_topic(topic_id)
            return str(self._reader.snapshot.topics["community_id"][topic_row])
        rows = self._read_history_rows(
            "history", "community_id", [topic_id, encode_community_id(topic_id)]
        )
        return rows[0]["community_id"] if rows else None

    def iterate_topic_states(self, json_id: str) -> Iterator[TopicThen]:
        """Yield the state of the topic `json_id` after each run, newest first."""
        referring_rows = [
            (kind, row)
            for kind, column_name in (("split_off", "split_from"), ("absorbed", "merged_into"))
            for row in self._read_history_rows("history", column_name, [json_id])
        ]
        topic_rows = self._read_history_rows("history", "community_id", [json_id])
        referenced_ids = [row[name] for row in topic_rows for name in ("split_from", "merged_into")]
        referring_ids = [row["community_id"] for _, row in referring_rows]
        self._load_topic_states([json_id, *referenced_ids, *referring_ids])
        for age, run in enumerate(self._runs):
            after = self._get_topic_state(json_id, age)
            before = self._get_topic_state(json_id, age + 1)
            if not (after["size"] or before["size"]) or not self._includes_scope(run):
                continue
            events = [
                (kind, row["community_id"])
                for kind, row in referring_rows
                if row["run_id"] == run.id
            ]
            if before.get("run_id") == run.id:
                events += _list_lifecycle_events(before, after)
            mentions = Mentions(
                *(np.array([after.get(name)], np.float64) for name in Mentions._fields)
            )
            [activity] = describe_mentions(mentions, compute_reference_time(self._reader, run))
            yield TopicThen(
                **make_label_fields(json_id, after.get("names")),
                run_id=run.id,
                finished_at=run.finished_at,
                size=after["size"],
                activity=activity,
                events=[
                    Turn(kind=kind, **self._get_label_fields(other_id, age))
                    for kind, other_id in events
                ],
            )

    def iterate_entity_moves(self, entity_id: str) -> Iterator[Move]:
        """Yield the moves of the entity `entity_id`, newest first."""
        rows = self._read_history_rows("moves", "_id", [entity_id])
        self._load_topic_states(
            row[name] for row in rows for name in ("community_id", "topic_id", "other_id")
        )
        for row in rows:
            age = self._age_by_run_id[row["run_id"]]
            yield Move(
                **self._get_label_fields(row["community_id"], age),
                run_id=row["run_id"],
                finished_at=self._runs[age].finished_at,
                kind=row["kind"],
                topic=row["topic_id"] and self._get_label_fields(row["topic_id"], age),
                before=row["other_id"] and self._get_label_fields(row["other_id"], age + 1),
            )

    def list_past_members(self, json_id: str, run_id: str) -> IndexArray:
        """Return the remaining entities that were in the topic `json_id` after the run `run_id`.

        An entity was where its first later move started, or else where it is now.
        """
        if run_id not in self._age_by_run_id:
            raise NotInResultError(f"The run history has no run {quote_input(run_id)}.")
        reader = self._reader
        is_member = np.zeros(reader.entity_count, np.bool_)
        if (topic_row := reader.find_topic_row(json_id)) is not None:
            is_member[reader.list_members(topic_row)] = True
        later_run_ids = [run.id for run in self._runs[: self._age_by_run_id[run_id]]]
        moves = filter_history_rows(reader, "moves", "run_id", later_run_ids)
        moves = concatenate_with_schema(MOVES, moves).combine_chunks()
        was_member = np.zeros(len(moves), np.bool_)
        for name in ("other_id", "other_community_id"):
            was_member |= np.array(pc.equal(moves[name], json_id).fill_null(False), np.bool_)
        is_subtopic = pc.equal(pc.list_flatten(moves["other_subtopics"]).cast(TEXT), json_id)
        was_member[
            np.array(pc.list_parent_indices(moves["other_subtopics"]).filter(is_subtopic), np.int64)
        ] = True
        first_moves = pc.index_in(reader.snapshot.entities["_id"], get_column_array(moves, "_id"))
        has_moved = np.array(first_moves.is_valid(), np.bool_)
        is_member[has_moved] = was_member[np.array(first_moves.drop_null(), np.int64)]
        positions = np.flatnonzero(is_member)
        weights = get_numeric_column(reader.snapshot.entities, "weight")[positions]
        return positions[np.argsort(-weights, kind="stable")]

    def _includes_scope(self, run: RunRecord) -> bool:
        """Return whether `run` stored a result that includes this scope."""
        has_stored = run.state == "done" or bool(run.failed_scope_count)
        return run.id in self._scope_run_ids or (run.is_full_run and has_stored)

    def _read_history_rows(self, table_name: str, column_name: str, values: list[str]) -> list[Row]:
        """Return these runs' rows of `table_name` with `column_name` in `values`, newest first."""
        rows = filter_history_rows(self._reader, table_name, column_name, values).to_pylist()
        return [row for row in reversed(rows) if row["run_id"] in self._age_by_run_id]

    def _load_topic_states(self, json_ids: Iterable[str | None]) -> None:
        """Add the current and previous states of the topics `json_ids` to `_topic_states`."""
        unique_ids = sorted({*filter(None, json_ids)})
        snapshot = self._reader.snapshot
        for json_id in unique_ids:
            current_state = {"size": 0}
            with suppress(NotInResultError):
                topic_rows = [self._reader.resolve_topic(json_id)]
                [current_state] = read_rows(snapshot.topics, topic_rows, "size", "names")
                if len(snapshot.get_table("activity")):
                    current_state |= read_rows(snapshot.get_table("activity"), topic_rows)[0]
            self._topic_states[json_id].append(current_state)
        for row in self._read_history_rows("history", "community_id", unique_ids):
            self._topic_states[row["community_id"]].append(row)

    def _get_topic_state(self, json_id: str, age: int) -> Row:
        """Return the state of `json_id` after the run of `age`, as the next change recorded it."""
        current_state, *previous_states = self._topic_states[json_id]
        later_changes = [row for row in previous_states if self._age_by_run_id[row["run_id"]] < age]
        return later_changes[-1] if later_changes else current_state

    def _get_label_fields(self, json_id: str | None, age: int) -> Row:
        """Return the label of `json_id` after the run of `age`, or before it if it was removed."""
        if not json_id:
            return make_label_fields(None, None)
        states = (self._get_topic_state(json_id, state_age) for state_age in (age, age + 1))
        names = next((state["names"] for state in states if state["size"]), None)
        return make_label_fields(json_id, names)


def _list_lifecycle_events(before: Row, after: Row) -> list[tuple[str, str | None]]:
    """Return the kind and the other topic's id of each event between a topic's two states."""
    events: list[tuple[str, str | None]] = []
    if before["split_from"]:
        events.append(("split", before["split_from"]))
    elif not before["size"]:
        events.append(("born", None))
    if before["merged_into"]:
        events.append(("merged", before["merged_into"]))
    elif not after["size"]:
        events.append(("gone", None))
    return events
