"""The activity of the current topics, and the history rows of the topics that changed."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.activity import MENTION_HALF_LIFE_SECONDS, Mentions
from athena_analytics.analysis.entity_changes import get_finest_topic_ids
from athena_analytics.analysis.previous import compute_difference_mask
from athena_analytics.analysis.schemas import TEXT, get_column_array
from athena_analytics.analysis.speakers import read_speakers
from athena_analytics.analysis.topic_changes import find_topic_indexes
from athena_analytics.analysis.topic_mentions import (
    mark_leading_members,
    mark_trait_edges,
    select_topical_mentions,
)
from athena_analytics.graph.id_index import IdIndex
from athena_analytics.graph.types import Counts, Mask, Scores, Vertices
from athena_analytics.runtime.compilation import kernel
from athena_analytics.runtime.parallel import read_items_ahead
from athena_analytics.snapshot.history_schema import ACTIVITY, HISTORY, concatenate_with_schema
from athena_analytics.snapshot.packing import SnapshotTables
from athena_analytics.snapshot.scope_batch import decode_scopes

# The columns of the accumulator of `_accumulate_mentions`, in the order of the `Mentions` fields.
_FIRST, _LAST, _TOTAL, _RECENT = range(4)


def measure_activity(tables: SnapshotTables, topics: pa.Table, clock: float) -> Mentions | None:
    """Return the mentions of each of `topics`, or None if no edge in `tables` has a time.

    An edge counts for a topic if both endpoints are members, or if one endpoint is a member of
    degree 1. The second rule credits a topic with entities that are connected only to a person.
    In a scope with a speaker, `_measure_memory_mentions` applies instead. Timestamps over a day
    after `clock` are ignored.
    """
    if not _has_timestamps(tables):
        return None
    topic_index = IdIndex(get_column_array(topics, "community_id"))
    topic_count = len(topics)
    # The index of the finest topic and a leaf flag in the lowest bit, so one read fetches both.
    vertex_codes = np.concatenate(
        [
            2 * topic_index.find_positions(get_finest_topic_ids(batch))
            + (np.asarray(batch["degree"]) == 1)
            for batch in tables.read_batches("entities", ["community_id", "subtopics", "degree"])
        ]
    )
    # The appended element is a virtual root with the index -1.
    parents = np.append(topic_index.find_positions(get_column_array(topics, "parent")), -1)
    levels = np.append(topics["level"], 0)

    accumulator = np.tile([np.nan, np.nan, 0, 0], (topic_count, 1))
    is_in_memory = np.zeros(len(vertex_codes), np.bool_)
    if (speakers := read_speakers(tables)) and speakers.is_speaker.any():
        scopes = decode_scopes(tables.read_table("entities", ["scope"])["scope"])
        is_in_memory = np.isin(scopes, scopes[speakers.is_speaker])
        members, mentions = _measure_memory_mentions(
            tables, topics, is_in_memory & ~speakers.is_speaker, clock
        )
        _accumulate_mentions(accumulator, (vertex_codes[members] >> 1).astype(np.int64), *mentions)

    def find_batch_topics(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Counts]:
        u, v = np.asarray(batch["source"]), np.asarray(batch["target"])
        edge_topics = _find_edge_topics(vertex_codes.take(u), vertex_codes.take(v), parents, levels)
        if is_in_memory.any():
            edge_topics[is_in_memory.take(u)] = -1
        return batch, edge_topics

    batches = tables.read_batches("edges", ["source", "target", "weight", "created", "time"])
    with read_items_ahead(map(find_batch_topics, batches)) as batches_with_topics:
        for batch, edge_topics in batches_with_topics:
            weight, created, time = (np.array(values) for values in batch.columns[2:])
            mentions = Mentions.from_edges(weight, created, time, clock)
            _accumulate_mentions(accumulator, edge_topics, *mentions)

    # Each topic's mentions also count for all of its ancestors.
    ancestors = [np.arange(topic_count)]
    while (ancestors[-1] >= 0).any():
        ancestors.append(parents[ancestors[-1]])
    repeated_mentions = Mentions(*np.tile(accumulator.T, len(ancestors)))
    return repeated_mentions.sum_by_group(np.concatenate(ancestors), topic_count)


def add_current_activity(
    topics: pa.Table, mentions: Mentions | None, previous_topics: pa.Table, flows: pa.Table | None
) -> pa.Table:
    """Return the current `topics` with the `ACTIVITY` columns.

    Edges do not record when their repeated mentions occurred. So for a topic whose members did not
    move, the weight increase since the previous run replaces the estimate in `mentions`.

    Args:
        topics: The current topics.
        mentions: The result of `measure_activity` for `topics`.
        previous_topics: The topics of the previous run, with their `ACTIVITY` columns.
        flows: `EntityChanges.flows`, or None without a previous result.
    """
    if mentions is None:
        return append_activity_columns(topics, ACTIVITY.empty_table())
    previous_rows = previous_topics.select(ACTIVITY.names).take(
        find_topic_indexes(topics, previous_topics)
    )
    previous = Mentions(*(np.array(values, np.float64) for values in previous_rows.columns))
    flow_id_chunks = flows["before"].chunks + flows["after"].chunks if flows else []
    has_moves = np.array(pc.is_in(topics["community_id"], pa.chunked_array(flow_id_chunks, TEXT)))

    # The added weight is spread between the scope's previous last mention and the topic's last.
    added_weight = mentions.total.astype(np.float32) - previous.total
    scopes = decode_scopes(topics["scope"])
    previous_last_by_scope = np.full(scopes.max(initial=0) + 1, -np.inf)
    np.fmax.at(previous_last_by_scope, scopes, previous.last)
    interval_starts = np.minimum(previous_last_by_scope[scopes], mentions.last)
    added_recent = Mentions.from_edges(added_weight, interval_starts, mentions.last, np.inf).recent

    has_grown = (added_weight > 0) & (mentions.last > previous.last) & ~has_moves
    is_unchanged = (added_weight == 0) & (mentions.last == previous.last)
    recent = np.where(
        has_grown, previous.compute_recent_weight(mentions.last) + added_recent, mentions.recent
    )
    recent = np.where(is_unchanged, previous.recent, recent)
    is_untimed = np.isnan(mentions.last)
    columns = [pa.array(values, mask=is_untimed) for values in mentions._replace(recent=recent)]
    return append_activity_columns(topics, pa.table(columns, ACTIVITY.names).cast(ACTIVITY))


def append_activity_columns(topics: pa.Table, activity: pa.Table) -> pa.Table:
    """Return `topics` with the columns of `activity`, or with null columns if that is empty."""
    for field, values in zip(ACTIVITY, activity.columns, strict=True):
        if not len(activity):
            values = pa.nulls(len(topics), field.type)
        topics = topics.append_column(field, values)
    return topics


def build_history_rows(
    previous_topics: pa.Table, current_topics: pa.Table, topic_changes: pa.Table
) -> pa.Table:
    """Return the `HISTORY` rows of one run: the previous state of each topic that changed.

    `topic_changes` must be complete, not limited to the listed changes.
    """
    is_created = find_topic_indexes(current_topics, previous_topics).is_null()
    created = current_topics.filter(is_created).select(["community_id", "scope"])
    created = created.append_column("size", pa.repeat(0, len(created)))
    rows = concatenate_with_schema(HISTORY, previous_topics, created).drop_columns(
        ["split_from", "merged_into"]
    )
    successors = current_topics.take(find_topic_indexes(rows, current_topics))
    is_changed = np.logical_or.reduce(
        [
            compute_difference_mask(rows[name], successors[name])
            for name in ("size", *ACTIVITY.names)
        ]
    )
    is_changed |= compute_difference_mask(_concatenate_names(rows), _concatenate_names(successors))
    for name, kind_suffix in (("split_from", "split"), ("merged_into", "merged")):
        changes = topic_changes.filter(pc.ends_with(topic_changes["kind"], kind_suffix))
        rows = rows.append_column(name, changes["other_id"].take(find_topic_indexes(rows, changes)))
        is_changed |= np.array(rows[name].is_valid(), np.bool_)
    return rows.filter(is_changed)


def _measure_memory_mentions(
    tables: SnapshotTables, topics: pa.Table, is_member: Mask, clock: float
) -> tuple[Counts, Mentions]:
    """Return the position and the topical mentions of each edge endpoint in the mask `is_member`.

    An edge between two members gives half of its weight to each.
    """
    entities = tables.read_table("entities", ["_id", "community_id"])
    communities = IdIndex(get_column_array(topics, "community_id")).find_positions(
        get_column_array(entities, "community_id")
    )
    is_member = is_member & (communities >= 0)
    edges = tables.read_table(
        "edges", ["source", "target", "weight", "created", "time", "relation"]
    )
    endpoints = np.array([edges["source"], edges["target"]])
    sides, rows = np.nonzero(is_member[endpoints])
    members = endpoints[sides, rows]
    weight, created, time = (np.asarray(edges[name]) for name in ("weight", "created", "time"))
    mentions = Mentions.from_edges(weight, created, time, clock).select_rows(rows)
    is_leading = mark_leading_members(entities["_id"], communities, topics)[members]
    is_trait = mark_trait_edges(edges["relation"])[rows]
    first, last, total, recent = select_topical_mentions(
        mentions, members, communities[members], is_leading, is_trait
    )
    member_counts = is_member[endpoints].sum(axis=0)[rows]
    return members, Mentions(first, last, total / member_counts, recent / member_counts)


def _has_timestamps(tables: SnapshotTables) -> bool:
    return any(
        batch["time"].null_count < len(batch) or batch["created"].null_count < len(batch)
        for batch in tables.read_batches("edges", ["time", "created"])
    )


def _concatenate_names(topics: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join(topics["names"], pa.scalar("\n", TEXT))


@kernel
def _find_edge_topics(
    source_codes: Vertices, target_codes: Vertices, parents: Counts, levels: Counts
) -> Counts:
    """Return for each edge the lowest common ancestor of its endpoints' topics, or -1.

    An edge with a leaf endpoint gets the topic of that leaf instead.

    Args:
        source_codes: (edge_count,) 2 * finest topic index + leaf flag of each source.
        target_codes: (edge_count,) The same for each target.
        parents: (topic_count + 1,) The parent of each topic, with -1 as the root.
        levels: (topic_count + 1,) The depth of each topic, and 0 for the root.
    """
    edge_topics = np.empty(len(source_codes), np.int64)
    for edge in range(len(source_codes)):
        u = np.int64(source_codes[edge] >> 1)
        v = np.int64(target_codes[edge] >> 1)
        if target_codes[edge] & 1:
            u = v
        elif source_codes[edge] & 1:
            v = u
        while u != v:
            if levels[u] < levels[v]:
                v = parents[v]
            else:
                u = parents[u]
        edge_topics[edge] = u
    return edge_topics


@kernel
def _accumulate_mentions(
    accumulator: Scores,
    edge_topics: Counts,
    first: Scores,
    last: Scores,
    total: Scores,
    recent: Scores,
) -> None:
    """Add each edge's mentions to the row `edge_topics[edge]` of `accumulator`, unless -1.

    This is the incremental form of `Mentions.sum_by_group`. `accumulator` is (topic_count, 4), and
    the other arrays are (edge_count,). Of two `recent` weights, the older is decayed to the newer.
    """
    for edge in range(len(edge_topics)):
        if edge_topics[edge] < 0 or np.isnan(last[edge]):
            continue
        row = accumulator[edge_topics[edge]]
        half_lives = 0.0
        if not np.isnan(row[_LAST]):
            half_lives = (last[edge] - row[_LAST]) / MENTION_HALF_LIFE_SECONDS
        older_weight = recent[edge]
        newer_weight = row[_RECENT]
        if half_lives > 0:
            older_weight, newer_weight = newer_weight, older_weight
        row[_FIRST] = np.fmin(row[_FIRST], first[edge])
        row[_LAST] = np.fmax(row[_LAST], last[edge])
        row[_TOTAL] += total[edge]
        row[_RECENT] = newer_weight + older_weight * (
            np.exp2(-abs(half_lives)) if half_lives else 1
        )
