"""The activity of topics: how often their edges have been mentioned recently."""

from datetime import datetime
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from pydantic import Field

from athena_analytics.analysis.activity import Mentions
from athena_analytics.analysis.topic_mentions import (
    mark_leading_members,
    mark_trait_edges,
    select_topical_mentions,
)
from athena_analytics.queries.arrays import IndexArray, get_numeric_column, select_top_indices
from athena_analytics.queries.reader import ScopeReader
from athena_analytics.queries.responses import Labelled, QueryResponse
from athena_analytics.queries.times import to_datetime
from athena_analytics.settings.times import SECONDS_PER_DAY
from athena_analytics.stores.run_record import RunRecord

ACTIVITY_HEADINGS = ("activity", "gained", "last mentioned")
_MAX_COMMUNITIES_PER_ENTITY = 30


class Activity(QueryResponse):
    """How often a set of edges has been mentioned recently."""

    state: Literal["growing", "steady", "fading", "dormant"]
    gained: float = Field(description="The edges' weight, decayed with a half-life of one week.")
    last_mentioned: datetime

    def format_cells(self) -> tuple[object, ...]:
        """Return the cells under `ACTIVITY_HEADINGS`."""
        return self.state, round(self.gained, 1), str(self.last_mentioned.date())


class TopicActivity(Activity, Labelled):
    """The activity of an entity's edges into one community."""


def compute_topic_activities(reader: ScopeReader, topic_rows: ArrayLike) -> list[Activity | None]:
    """Return the activity of each topic in `topic_rows`, or None if its edges have no timestamp."""
    mentions = _read_mentions(reader, np.asarray(topic_rows, np.int64))
    return describe_mentions(mentions, compute_reference_time(reader, reader.record))


def sort_topics_by_activity(reader: ScopeReader, topic_rows: IndexArray) -> IndexArray:
    """Sort `topic_rows` stably by descending recent weight, and then by the latest mention."""
    mentions = _read_mentions(reader, topic_rows)
    gained_weights = mentions.compute_recent_weight(compute_reference_time(reader, reader.record))
    return topic_rows[np.lexsort((-mentions.last, -gained_weights))]


def compute_entity_activity(reader: ScopeReader, position: int) -> list[TopicActivity]:
    """Return the activity of the edges from `position` into each community, most active first."""
    if reader.record is None or not len(reader.snapshot.get_table("activity")):
        return []
    edges = reader.edges
    reference_time = compute_reference_time(reader, reader.record)
    entries, _ = edges.list_entries(edges.get_vertices([position]))
    edge_rows, first_indices = np.unique(edges.edge_rows[entries], return_index=True)
    neighbours = edges.neighbours[entries[first_indices]]
    topic_rows, edge_groups = np.unique(reader.topic_paths[0][neighbours], return_inverse=True)
    edge_mentions = Mentions.from_edges(
        edges.get_column("weight")[edge_rows],
        edges.get_column("created")[edge_rows],
        edges.get_column("time")[edge_rows],
        _get_run_clock(reader.record),
    )
    if reader.is_speaker[position]:
        communities = topic_rows[edge_groups]
        neighbour_ids = reader.snapshot.entities["_id"].take(neighbours)
        edge_mentions = select_topical_mentions(
            edge_mentions,
            neighbours,
            communities,
            mark_leading_members(neighbour_ids, communities, reader.snapshot.topics),
            mark_trait_edges(reader.snapshot.take_edges(edge_rows)["relation"]),
        )
        edge_groups[reader.is_speaker[neighbours]] = -1
    mentions = edge_mentions.sum_by_group(edge_groups, len(topic_rows))
    # Selecting by recent weight, instead of total weight, would never list a dormant community.
    selected = select_top_indices(mentions.total, _MAX_COMMUNITIES_PER_ENTITY)
    selected = selected[(topic_rows[selected] >= 0) & ~np.isnan(mentions.last[selected])]
    selected = selected[
        np.argsort(
            -mentions.select_rows(selected).compute_recent_weight(reference_time), kind="stable"
        )
    ]
    json_ids = reader.snapshot.topics["community_id"].take(topic_rows[selected]).to_pylist()
    labels = reader.get_topic_labels(json_ids)
    activities = describe_mentions(mentions.select_rows(selected), reference_time)
    return [
        TopicActivity(**vars(label), **vars(activity))
        for label, activity in zip(labels, activities, strict=True)
        if activity
    ]


def compute_reference_time(reader: ScopeReader, run: RunRecord | None) -> float:
    """Return the time at which the activity of `run` is evaluated, in Unix seconds, or NaN.

    It is the run's `as_of`, or else the graph's latest mention plus the whole days since a run
    first read that mention. A live graph is thus evaluated today, and an old export on its own
    last day.
    """
    latest_mentions = reader.snapshot.get_table("latest")
    if run is None or not len(latest_mentions):
        return np.nan
    if run.selection and run.selection.as_of:
        return _get_run_clock(run)
    read_times = get_numeric_column(latest_mentions, "read_at")
    start_time = run.started_at.timestamp()
    row = max(int(np.searchsorted(read_times, start_time, "right")) - 1, 0)
    elapsed_days = (start_time - read_times[row]) // SECONDS_PER_DAY
    return float(
        get_numeric_column(latest_mentions, "mention")[row] + elapsed_days * SECONDS_PER_DAY
    )


def describe_mentions(mentions: Mentions, reference_time: float) -> list[Activity | None]:
    """Return the activity of each of `mentions` at `reference_time`, or None if it has no time."""
    states = mentions.classify_states(reference_time)
    gained_weights = mentions.compute_recent_weight(reference_time)
    return [
        None
        if np.isnan(last_time)
        else Activity(
            state=state, gained=float(f"{weight:.4g}"), last_mentioned=to_datetime(last_time)
        )
        for state, weight, last_time in zip(states, gained_weights, mentions.last, strict=True)
    ]


def _read_mentions(reader: ScopeReader, topic_rows: IndexArray) -> Mentions:
    """Return the stored mentions of `topic_rows`, which are NaN if the table is empty."""
    table = reader.snapshot.get_table("activity")
    table = table.take(topic_rows if len(table) else pa.nulls(len(topic_rows), pa.int32()))
    return Mentions(*(np.array(column, np.float64) for column in table.columns))


def _get_run_clock(run: RunRecord) -> float:
    return (run.selection.clock if run.selection else run.started_at).timestamp()
