"""Reassignment of a stored result's rows to scopes other than those it was computed for."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import get_column_array
from athena_analytics.snapshot.schema import SCHEMAS, TEXT
from athena_analytics.snapshot.scope_batch import (
    BatchTables,
    decode_scopes,
    encode_scopes,
    replace_column,
)

_MOVE_TOPIC_COLUMNS = ("community_id", "topic_id", "other_id")
# The history columns that hold a topic id. The first with a known scope decides a row's scope.
_TOPIC_COLUMNS = (*_MOVE_TOPIC_COLUMNS, "merged_into", "split_from")


def assign_scopes(tables: BatchTables, entity_scopes: pa.Array) -> BatchTables:
    """Return `tables` with each row's scope code derived from the new codes `entity_scopes`.

    A community and its subtopics are assigned to the scope with the most members, and its members
    in other scopes become unassigned. A history row follows its entity, or else its topic. A row
    that cannot be attributed gets a null code.
    """
    entities = replace_column(tables.read_table("entities"), "scope", entity_scopes)
    scope_by_topic = _map_current_topics(entities)
    community_scopes = _look_up_scopes(entities["community_id"], scope_by_topic)
    is_member = pc.equal(community_scopes, entity_scopes).fill_null(False)
    for name in ("community_id", "subtopics"):
        entities = replace_column(entities, name, pc.if_else(is_member, entities[name], None))
    scope_by_entity = pa.table({"key": entities["_id"], "scope": entity_scopes})
    scope_by_topic = _add_removed_topics(scope_by_topic, scope_by_entity, tables)

    assigned = BatchTables()
    for name in tables.table_names:
        rows = entities if name == "entities" else tables.read_table(name)
        if name == "topics":
            scopes = _look_up_scopes(rows["community_id"], scope_by_topic)
            rows = replace_column(rows, "scope", scopes)
        elif name in ("changes", "history", "moves"):
            scopes = _look_up_topic_scopes(rows, scope_by_topic)
            if "_id" in rows.column_names:
                scopes_of_ids = _look_up_scopes(rows["_id"], scope_by_entity)
                scopes = pc.if_else(rows["_id"].is_valid(), scopes_of_ids, scopes)
            rows = replace_column(rows, "scope", scopes)
        assigned.append_rows(name, rows)
    return assigned


def group_by_scope(tables: BatchTables, scope_count: int) -> BatchTables:
    """Return `tables` with the entities sorted by scope and id, as a batch requires.

    Rows that do not belong to exactly one of the `scope_count` scopes are dropped.
    """
    entities = tables.read_table("entities")
    order = pc.sort_indices(entities, [("scope", "ascending"), ("_id", "ascending")])
    order = np.asarray(order)[: len(entities) - entities["scope"].null_count]  # Nulls sort last.
    new_positions = np.full(len(entities), -1, np.int32)
    new_positions[order] = np.arange(len(order))
    scopes = np.where(new_positions < 0, -1, decode_scopes(entities["scope"]))

    grouped = BatchTables()
    grouped.append_rows("entities", _remap_aliases(entities, new_positions, scopes).take(order))
    for name in tables.table_names:
        if name == "entities":
            continue
        rows = tables.read_table(name)
        if name not in SCHEMAS:  # A stage table has one row for each entity.
            rows = rows.take(order)
        elif name == "edges":
            rows = _remap_edges(rows, new_positions, scopes)
        elif name == "joins":
            rows = _remap_joins(rows, new_positions, scopes)
        elif name == "activity":
            if len(rows):  # It is either empty or has one row for each topic.
                rows = rows.filter(tables.read_table("topics")["scope"].is_valid())
        elif name == "latest":
            rows = _replicate_latest_rows(rows, scope_count)
        else:
            rows = rows.filter(rows["scope"].is_valid())
        grouped.append_rows(name, rows)
    return grouped


def _map_current_topics(entities: pa.Table) -> pa.Table:
    """Return a mapping from each topic id of `entities` to the scope of most of its community."""
    members = entities.select(["community_id", "scope"]).drop_null()
    groups = members.group_by(members.column_names, use_threads=False)
    counts = groups.aggregate([([], "count_all")])
    counts = counts.sort_by([("count_all", "descending"), ("scope", "ascending")])
    scope_by_community = pa.table({"key": counts["community_id"], "scope": counts["scope"]})
    subtopics = get_column_array(entities, "subtopics")
    community_ids = entities["community_id"].take(subtopics.value_parent_indices())
    scope_by_subtopic = pa.table(
        {
            "key": subtopics.flatten().cast(TEXT),
            "scope": _look_up_scopes(community_ids, scope_by_community),
        }
    )
    return pa.concat_tables([scope_by_community, scope_by_subtopic])


def _add_removed_topics(
    scope_by_topic: pa.Table, scope_by_entity: pa.Table, tables: BatchTables
) -> pa.Table:
    """Return `scope_by_topic` extended with the topics that exist only in the history tables.

    Such a topic gets the scope of an entity that moved from or to it, or else that of a topic with
    which it merged or split.
    """
    moves = tables.read_table("moves")
    move_scopes = _look_up_scopes(moves["_id"], scope_by_entity)
    from_moves = [
        pa.table({"key": moves[name], "scope": move_scopes}) for name in _MOVE_TOPIC_COLUMNS
    ]
    scope_by_topic = pa.concat_tables([scope_by_topic, *from_moves]).drop_null()
    history = tables.read_table("history")
    history_scopes = _look_up_topic_scopes(history, scope_by_topic)
    from_history = pa.table({"key": history["community_id"], "scope": history_scopes})
    return pa.concat_tables([scope_by_topic, from_history]).drop_null()


def _look_up_topic_scopes(rows: pa.Table, scope_by_topic: pa.Table) -> pa.ChunkedArray:
    """Return for each of `rows` the scope of its first topic id in `scope_by_topic`, or null."""
    names = [name for name in _TOPIC_COLUMNS if name in rows.column_names]
    return pc.coalesce(*(_look_up_scopes(rows[name], scope_by_topic) for name in names))


def _look_up_scopes(keys: pa.ChunkedArray, mapping: pa.Table) -> pa.ChunkedArray:
    """Return for each of `keys` the `scope` of the first `mapping` row with that `key`, or null."""
    return mapping["scope"].take(
        pc.index_in(keys, get_column_array(mapping, "key"), skip_nulls=True)
    )


def _remap_aliases(entities: pa.Table, new_positions: np.ndarray, scopes: np.ndarray) -> pa.Table:
    """Return `entities` with `alias_of` in `new_positions`, or null where it crosses `scopes`."""
    representatives = np.array(entities["alias_of"].fill_null(-1))
    is_dropped = (representatives < 0) | (scopes[representatives] != scopes)
    alias_of = pa.array(new_positions[representatives], mask=is_dropped)
    return replace_column(entities, "alias_of", alias_of)


def _remap_edges(edges: pa.Table, new_positions: np.ndarray, scopes: np.ndarray) -> pa.Table:
    """Return the `edges` that lie within one of `scopes`, with endpoints in `new_positions`."""
    source = np.asarray(edges["source"])
    target = np.asarray(edges["target"])
    edges = replace_column(edges, "source", pa.array(new_positions[source]))
    edges = replace_column(edges, "target", pa.array(new_positions[target]))
    return edges.filter((scopes[source] == scopes[target]) & (scopes[source] >= 0))


def _remap_joins(joins: pa.Table, new_positions: np.ndarray, scopes: np.ndarray) -> pa.Table:
    """Return the `joins` that lie within one of `scopes`, with vertices in `new_positions`."""
    rows = [
        row | {"bridge": new_positions[row["bridge"]], "via": new_positions[row["via"]].tolist()}
        for row in joins.to_pylist()
        if scopes[row["bridge"]] >= 0 and (scopes[row["via"]] == scopes[row["bridge"]]).all()
    ]
    return pa.Table.from_pylist(rows, joins.schema)


def _replicate_latest_rows(latest: pa.Table, scope_count: int) -> pa.Table:
    """Return `scope_count` copies of the `latest` rows of the scope with the earliest `read_at`."""
    if len(latest):
        old_scopes = decode_scopes(latest["scope"])
        latest = latest.filter(old_scopes == old_scopes[np.argmin(latest["read_at"])])
    replicated = latest.take(np.tile(np.arange(len(latest)), scope_count))
    scope_codes = encode_scopes(np.repeat(np.arange(scope_count), len(latest)))
    return replace_column(replicated, "scope", scope_codes)
