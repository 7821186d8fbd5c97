"""A report's entities and topics as columns, which compress far better than rows.

`page/sources/report.js` reads this layout. A topic or an entity is referred to by its row in the
report, or by -1 if the report lacks it. The rows of `edges` and `joins` are grouped by entity,
and their `count` has one item for each entity.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json

from athena_analytics.analysis.limits import MAX_STORED_NAME_CHARACTERS
from athena_analytics.graph.arrays import rank_within_runs
from athena_analytics.graph.statements import parse_statements
from athena_analytics.queries import activity, entities, neighbours, stages, topics
from athena_analytics.queries.arrays import (
    IndexArray,
    get_numeric_column,
    select_deepest_topics,
)
from athena_analytics.queries.indexes.edges import NeighbourPairs
from athena_analytics.queries.reader import ScopeReader

Columns = dict[str, Any]

_PRIORITY_MEMBER_COUNT = 5  # So many of each leaf topic's heaviest members are selected first.
_BATCH_SIZE = 10_000  # The number of entities whose edges are in memory at once.


def build_columns(
    reader: ScopeReader, required_ids: list[str], max_count: int, *, with_details: bool
) -> Columns:
    """Return the columns of at most `max_count` entities and `max_count` topics.

    The entities in `required_ids` are selected first. `with_details` adds stage values, statements,
    and the contexts, confidences and times of edges.
    """
    positions = _select_entities(reader, required_ids, max_count)
    topic_indexes = list_largest_topics(reader, max_count)
    entity_rows = _invert_selection(positions, reader.entity_count)
    topic_rows = _invert_selection(topic_indexes, len(reader.snapshot.topics))
    edges = []
    joins = []
    for batch in np.array_split(positions, len(positions) // _BATCH_SIZE + 1):
        if reader.has_edges:
            pairs = reader.edges.aggregate_pairs(batch)
            edges.append(_build_edge_columns(reader, pairs, entity_rows, with_details))
            reaches = entities.compute_adjacent_communities(reader, pairs)
        else:
            edges.append({"count": [0] * len(batch)})
            reaches = entities.read_adjacent_communities(reader, batch)
        joins.append(_build_join_columns(reader, len(batch), reaches, entity_rows, topic_rows))
    return {
        "topics": _build_topic_columns(reader, topic_indexes, topic_rows),
        "entities": _build_entity_columns(reader, positions, topic_rows),
        "edges": _concatenate_columns(edges),
        "joins": _concatenate_columns(joins),
        "stages": _build_stage_columns(reader, positions) if with_details else None,
        "statements": _list_statements(reader, positions) if with_details else {},
    }


def list_largest_topics(reader: ScopeReader, max_count: int) -> IndexArray:
    """Return the rows of the `max_count` largest topics, excluding isolated entities.

    A topic never precedes its parent.
    """
    order, is_isolated, _ = topics.sort_topics_by_size(reader)
    return order[~is_isolated][:max_count]


def _select_entities(reader: ScopeReader, required_ids: list[str], max_count: int) -> IndexArray:
    """Return the sorted positions of `max_count` entities.

    The priority is `required_ids`, then each topic's heaviest members, then weight.
    """
    table = reader.snapshot.entities
    keys = [("weight", "descending"), ("bridge_score", "descending")]
    heaviest = np.array(pc.sort_indices(table, keys), np.int64)
    topic = select_deepest_topics(reader.topic_paths)[heaviest]
    by_topic = np.argsort(topic, kind="stable")
    rank_in_topic = rank_within_runs(topic[by_topic])
    priority = np.empty(len(table), np.int64)  # Lower values are selected first.
    priority[heaviest[by_topic]] = np.minimum(rank_in_topic, _PRIORITY_MEMBER_COUNT)
    priority[get_numeric_column(table, "degree") == 0] = (
        _PRIORITY_MEMBER_COUNT  # Isolated entities.
    )
    priority[list(reader.find_positions(required_ids).values())] = -1
    selected = heaviest[np.argsort(priority[heaviest], kind="stable")[:max_count]]
    return np.sort(selected)  # In id order, adjacent rows are similar and compress well.


def _build_topic_columns(
    reader: ScopeReader, topic_indexes: IndexArray, topic_rows: IndexArray
) -> Columns:
    table = reader.snapshot.topics.take(topic_indexes)
    columns: Columns = table.select(
        ["community_id", "size", "child_count", "collections"]
    ).to_pydict()
    row_by_id = {id_: row for row, id_ in enumerate(columns["community_id"])}
    return columns | {
        "names": [list(map(_abbreviate, names)) for names in table["names"].to_pylist()],
        "parent": [row_by_id.get(id_, -1) for id_ in table["parent"].to_pylist()],
        "cohesion": list(map(_abbreviate, table["cohesion"].to_pylist())),
        "weight": _format_weights(reader, get_numeric_column(table, "weight")),
        "links": [
            [
                (row_by_id[link["community_id"]], link["edges"])
                for link in links
                if link["community_id"] in row_by_id
            ]
            for links in table["links"].to_pylist()
        ],
        "activity": activity.compute_topic_activities(reader, topic_indexes),
        "most_active": topic_rows[activity.sort_topics_by_activity(reader, topic_indexes)].tolist(),
    }


def _build_entity_columns(
    reader: ScopeReader, positions: IndexArray, topic_rows: IndexArray
) -> Columns:
    table = reader.snapshot.entities.take(positions)
    columns: Columns = table.select(["_id", "bridge_score", "degree"]).to_pydict()
    names = zip(columns["_id"], table["name"].to_pylist(), strict=True)
    next_topics = pc.index_in(table["next_id"], reader.snapshot.topics["community_id"]).fill_null(
        -1
    )
    weights = ("weight", "own_weight", "next_weight")
    return columns | {
        # A 0 stands for a name that is just the id without its collection.
        "name": [
            0 if name == id_[id_.find("/") + 1 :] else _abbreviate(name) for id_, name in names
        ],
        "topic": select_deepest_topics(
            [topic_rows[level[positions]] for level in reader.topic_paths]
        ).tolist(),
        "next": topic_rows[np.array(next_topics, np.int64)].tolist(),
        **{name: _format_weights(reader, get_numeric_column(table, name)) for name in weights},
    }


def _list_statements(reader: ScopeReader, positions: IndexArray) -> dict[str, Any]:
    """Return the first statements and their total count, by the row of each entity that has any."""
    json_texts = reader.snapshot.entities["statements"].take(positions).to_pylist()
    return {
        str(row): {
            "statements": [_abbreviate(text) for text, _ in statements[: entities.MAX_STATEMENTS]],
            "statement_count": len(statements),
        }
        for row, statements in enumerate(map(parse_statements, json_texts))
        if statements
    }


def _build_edge_columns(
    reader: ScopeReader, pairs: NeighbourPairs, entity_rows: IndexArray, with_details: bool
) -> Columns:
    """Return the strongest neighbours of `pairs.positions`, each with its heaviest edge."""
    pair_indexes, rows = neighbours.select_strongest_pairs(
        reader, pairs, entities.MAX_STRONGEST_NEIGHBOURS
    )
    is_included = entity_rows[pairs.neighbours[pair_indexes]] >= 0
    pair_indexes = pair_indexes[is_included]
    edge_table = reader.snapshot.take_edges(rows[is_included])
    batch = pairs.positions
    owner = pairs.entity_indices[pair_indexes]
    column_names = ("relation", "context", "confidence", "time") if with_details else ("relation",)
    return {
        "count": np.bincount(owner, minlength=len(batch)).tolist(),
        "other": entity_rows[pairs.neighbours[pair_indexes]].tolist(),
        "outgoing": (get_numeric_column(edge_table, "source") == batch[owner]).astype(int).tolist(),
        "weight": _format_weights(reader, pairs.weights[pair_indexes]),
        **{name: _abbreviate_column(edge_table[name]) for name in column_names},
    }


def _build_join_columns(
    reader: ScopeReader,
    entity_count: int,
    reaches: entities.AdjacentCommunities,
    entity_rows: IndexArray,
    topic_rows: IndexArray,
) -> Columns:
    """Return the communities that each bridge reaches, with its strongest neighbour in each."""
    owner, counts, via = reaches
    topic = topic_rows[reader.topic_paths[0][via[:, 0]]]
    is_included = topic >= 0
    return {
        "count": np.bincount(owner[is_included], minlength=entity_count).tolist(),
        "topic": topic[is_included].tolist(),
        "neighbours": counts[is_included].tolist(),
        "via": entity_rows[via[is_included, 0]].tolist(),
    }


def _build_stage_columns(reader: ScopeReader, positions: IndexArray) -> Columns:
    columns = {}
    for name, table in stages.get_stage_tables(reader).items():
        values = table.append_column("rank", stages.get_stage_ranks(reader, name)).take(positions)
        columns[name] = {
            column: _abbreviate_column(values[column]) for column in values.column_names
        }
    return columns


def _invert_selection(positions: IndexArray, count: int) -> IndexArray:
    """Return an array that maps each of `count` indexes to its index in `positions`, or to -1."""
    rows = np.full(count + 1, -1)  # The extra last item maps the index -1 to -1.
    rows[positions] = np.arange(len(positions))
    return rows


def _concatenate_columns(batches: list[Columns]) -> Columns:
    return {name: [value for part in batches for value in part[name]] for name in batches[0]}


def _format_weights(reader: ScopeReader, stored_weights: np.ndarray) -> list[Any]:
    distinct, inverse = np.unique(stored_weights, return_inverse=True)
    rounded = [_abbreviate(reader.to_response_weight(weight)) for weight in distinct.tolist()]
    return [rounded[index] for index in inverse.tolist()]


def _abbreviate_column(values: pa.ChunkedArray) -> list[Any]:
    return list(map(_abbreviate, values.to_pylist()))


def _abbreviate(value: Any) -> Any:
    """Return `value` at the page's precision: four significant digits, or a truncated string."""
    if isinstance(value, float):
        is_shown_as_integer = 1000 <= abs(value) < 2**53 or value in (0, 1)
        return round(value) if is_shown_as_integer else float(f"{value:.4g}")
    if value is None or isinstance(value, int):
        return value
    return (value if isinstance(value, str) else to_json(value).decode())[
        :MAX_STORED_NAME_CHARACTERS
    ]
