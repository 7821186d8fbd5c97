"""Access to one scope's result: resolving entities and topics, and building their models.

An entity is identified by its position, and a topic by its row, in the snapshot's tables.
"""

import bisect
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import copy
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike
from pydantic_core import from_json

from athena_analytics.analysis.decay import compute_clock_factor
from athena_analytics.analysis.id_encoding import encode_community_id
from athena_analytics.analysis.speakers import find_speakers
from athena_analytics.errors import ErrorCode, NotInResultError
from athena_analytics.queries.arrays import BoolArray, IndexArray, get_numeric_column
from athena_analytics.queries.indexes.edges import EdgeFilter, EdgeIndex
from athena_analytics.queries.indexes.names import find_by_name, search_names
from athena_analytics.queries.responses import Edge, Entity, Labelled, Named, TopicHeading
from athena_analytics.queries.run_history import RunHistory
from athena_analytics.queries.statements import StatementSnapshot
from athena_analytics.queries.times import parse_since, parse_until, to_datetime
from athena_analytics.scopes import ALL_SCOPES, ScopeFilter
from athena_analytics.snapshot.catalogue import ScopeEntry
from athena_analytics.snapshot.snapshot import Snapshot
from athena_analytics.stores.result_store import OpenedScope, Storage, require_edges
from athena_analytics.stores.run_record import RunRecord

# Limits on what an error message lists or quotes.
_MAX_CANDIDATES = 8
_MAX_SUGGESTIONS = 3
_MAX_QUOTED_CHARACTERS = 200

type Row = dict[str, Any]


class ScopeReader:
    """A read-only view of one scope's stored result.

    The scope's partition is opened on first use, and no other partition is reachable. If no result
    is stored, lists are empty and look-ups raise `NotInResultError`.

    Args:
        storage: The run log and the result store.
        scope_filter: Selects the scope.
        by_name: Whether an entity's name is accepted in place of its id.
    """

    def __init__(
        self, storage: Storage, scope_filter: ScopeFilter = ALL_SCOPES, *, by_name: bool = False
    ) -> None:
        self.scope_filter = scope_filter
        self.runs = RunHistory(storage.log, is_redacted=scope_filter.is_restrictive)
        self._result_store = storage.results
        self._open_scope = storage.open_live_scope or storage.results.open_scope
        self._accepts_names = by_name

    @cached_property
    def _opened_scope(self) -> OpenedScope:
        return self._open_scope(self.scope_filter)

    @property
    def record(self) -> RunRecord | None:
        """The record of the run that stored the scope's result, with the scope's own metrics."""
        return self._opened_scope.record

    @property
    def snapshot(self) -> Snapshot:
        """The tables of the scope's partition."""
        return self._opened_scope.snapshot

    @property
    def updated_at(self) -> datetime | None:
        """The time at which the scope was read from the graph, or None before any run."""
        return self._opened_scope.read_at or (self.record.started_at if self.record else None)

    @cached_property
    def now(self) -> datetime:
        """The time at which a question is asked: the run's `as_of`, or else the current time."""
        as_of = self.record and self.record.selection and self.record.selection.as_of
        return as_of or datetime.now(UTC)

    @cached_property
    def is_speaker(self) -> BoolArray:
        """Whether each entity is a speaker of the scope."""
        snapshot = self.snapshot
        return snapshot.get_derived_array(
            "speakers", lambda: find_speakers(snapshot.entities, snapshot.edges).is_speaker
        )

    @property
    def is_scoped(self) -> bool:
        """Whether the graph was partitioned by owner."""
        return self._opened_scope.is_scoped

    @property
    def owner_fields(self) -> dict[str, Any]:
        """The scope's `tenant` and `user`, as the fields of `OwnerFields`."""
        return {role: name or None for role, name in self._opened_scope.scope._asdict().items()}

    @property
    def entity_count(self) -> int:
        """The number of entities in the scope."""
        return len(self.snapshot.entities)

    @cached_property
    def edge_count(self) -> int:
        """The number of edges in the scope, without the loops of `include_statements`."""
        return len(self.snapshot.edges)

    @property
    def has_edges(self) -> bool:
        """Whether the partition contains at least one edge."""
        return self.edge_count > 0

    def include_statements(self) -> ScopeReader:
        """Return a reader whose edge rows from `edge_count` on are the scope's statements."""
        if self.snapshot.entities["statements"].null_count == self.entity_count:
            return self
        reader = copy(self)
        vars(reader).pop("edges", None)
        reader.edge_count = self.edge_count
        reader.is_speaker = self.is_speaker
        reader._opened_scope = self._opened_scope._replace(
            snapshot=StatementSnapshot(self.snapshot)
        )
        return reader

    @cached_property
    def edges(self) -> EdgeIndex:
        """The adjacency index. Raises `ResultTooOldError` if the result has no edges table."""
        require_edges(self.record, "this query")
        return EdgeIndex(self.snapshot, self.record)

    @cached_property
    def topic_paths(self) -> list[IndexArray]:
        """For each level from the top down, the row of every entity's topic, or -1."""
        table = self.snapshot.get_derived_table("topic-paths", self._build_topic_paths)
        return [get_numeric_column(table, level) for level in table.column_names]

    def list_scopes(self, limit: int | None = None, offset: int = 0) -> list[ScopeEntry]:
        """Return up to `limit` catalogue entries that match `scope_filter`, from `offset` on."""
        return self._result_store.read_with_retry(
            lambda _, catalogue: catalogue.list_entries(self.scope_filter, offset, limit)
        )

    def read_result_record(self) -> RunRecord | None:
        """Return the scope's record if `scope_filter` is restrictive, else the whole result's."""
        return self.record if self.scope_filter.is_restrictive else self._result_store.read_record()

    def find_positions(self, entity_ids: Iterable[str]) -> dict[str, int]:
        """Return the position of each of `entity_ids` that exists in the scope."""
        return {
            entity_id: position
            for entity_id in entity_ids
            if (position := _search_sorted(self.snapshot.entities["_id"], entity_id)) is not None
        }

    def resolve_entity(self, id_or_name: str) -> int:
        """Return the position of the entity that `id_or_name` identifies.

        Raises:
            NotInResultError: No entity matches, or several do. The message lists the candidates.
        """
        if position_by_id := self.find_positions([id_or_name]):
            return position_by_id[id_or_name]
        message_suffix = "."
        if self._accepts_names and id_or_name:
            matches = find_by_name(self.snapshot, id_or_name)
            if len(matches) == 1:
                return int(matches[0])
            if len(matches):
                raise NotInResultError(
                    f"Several entities have the name {quote_input(id_or_name)}; specify one of "
                    f"{self._format_candidates(matches)}.",
                    code=ErrorCode.AMBIGUOUS_NAME,
                )
            suggestions = search_names(self.snapshot, id_or_name, _MAX_SUGGESTIONS)
            if len(suggestions):
                message_suffix = f"; did you mean {self._format_candidates(suggestions)}?"
        raise NotInResultError(
            f"The stored result has no entity {quote_input(id_or_name)}{message_suffix}"
        )

    def resolve_topic(self, topic_id: str | int) -> int:
        """Return the row of the topic `topic_id`, or raise `NotInResultError`.

        `7` means the integer id if that exists, and else the string. `"7"` always means the string.
        """
        json_ids = [encode_community_id(topic_id)]
        with suppress(ValueError):
            json_ids.insert(0, encode_community_id(from_json(str(topic_id))))
        for row in map(self.find_topic_row, json_ids):
            if row is not None:
                return row
        raise NotInResultError(
            f"The stored result has no community or topic {quote_input(str(topic_id))}."
        )

    def find_topic_row(self, json_id: str | None) -> int | None:
        """Return the row of the topic whose id, as JSON text, is `json_id`, or None."""
        if json_id is None:
            return None
        index = _search_sorted(self._topics_by_id["id"], json_id)
        return None if index is None else int(self._topics_by_id["row"][index].as_py())

    def list_members(self, topic_row: int) -> IndexArray:
        """Return the positions of the members of the topic at `topic_row`, in ascending order."""
        level = self.snapshot.topics["level"][topic_row].as_py()
        return np.flatnonzero(self.topic_paths[level - 1] == topic_row)

    def get_named_entities(self, positions: ArrayLike) -> list[Named]:
        """Return the id and the name of the entity at each of `positions`."""
        return [Named(**row) for row in read_rows(self.snapshot.entities, positions, "_id", "name")]

    def describe_entities(self, positions: ArrayLike) -> list[Entity]:
        """Return the entities at `positions`, with their communities and deepest topics."""
        column_names = "_id", "name", "bridge_score", "community_id", "subtopics"
        distinct_positions, indices = np.unique(
            np.asarray(positions, np.int64), return_inverse=True
        )
        rows = read_rows(self.snapshot.entities, distinct_positions, *column_names)
        paths = [get_topic_path(row) for row in rows]
        # One look-up serves the first and the last topic of every path.
        labels = self.get_topic_labels(
            [path[index] if path else None for path in paths for index in (0, -1)]
        )
        communities = labels[::2]
        deepest_topics = labels[1::2]
        entities = [
            Entity(
                **(row | vars(community)),
                is_bridge=row["bridge_score"] > 0,
                topic_path=list(map(json.loads, path)) or None,
                topic=topic if path else None,
            )
            for row, path, community, topic in zip(
                rows, paths, communities, deepest_topics, strict=True
            )
        ]
        return [entities[index] for index in indices.tolist()]

    def get_topic_labels(self, json_ids: Sequence[str | None]) -> list[Labelled]:
        """Return the label of each topic in `json_ids`. An unknown topic's label is null."""
        row_by_id = {
            json_id: row
            for json_id in set(json_ids)
            if (row := self.find_topic_row(json_id)) is not None
        }
        labels = read_rows(self.snapshot.topics, list(row_by_id.values()), "label", "names")
        fields_by_id = dict(zip(row_by_id, labels, strict=True))
        empty_label: Row = {"label": None, "names": []}
        label_by_id = {
            json_id: Labelled(
                community_id=json.loads(json_id or "null"), **fields_by_id.get(json_id, empty_label)
            )
            for json_id in set(json_ids)
        }
        return [label_by_id[json_id] for json_id in json_ids]

    def get_topic_headings(self, topic_rows: ArrayLike) -> list[TopicHeading]:
        """Return the label, size, level and child count of the topic at each of `topic_rows`."""
        return [
            TopicHeading(**row | {"community_id": json.loads(row["community_id"])})
            for row in read_rows(self.snapshot.topics, topic_rows, *TopicHeading.model_fields)
        ]

    def describe_edges(self, edge_rows: ArrayLike) -> list[Edge]:
        """Return the edges at `edge_rows`, with their weights decayed to the run's clock."""
        rows = read_rows(self.snapshot.edges, edge_rows, *Edge.model_fields.keys() - {"weight"})
        weights = self.edges.compute_decayed_weights(np.asarray(edge_rows, int))
        for row, weight in zip(rows, weights, strict=True):
            row["weight"] = self.to_response_weight(weight)
            for name in ("time", "created"):
                if row[name] is not None:
                    row[name] = to_datetime(row[name])
        return [Edge(**row) for row in rows]

    def parse_edge_filter(
        self,
        relations: Sequence[str],
        since: str | None,
        min_confidence: float | None,
        until: str | None = None,
    ) -> EdgeFilter:
        """Return the filter for a query's `relations`, `since`, `min_confidence` and `until`.

        Each of `relations` matches both as a whole and as a comma-separated list. A duration is
        subtracted from `now`.
        """
        min_timestamp = None if since is None else parse_since(since, self.now).timestamp()
        max_timestamp = None if until is None else parse_until(until, self.now).timestamp()
        split_relations = [name.strip() for value in relations for name in value.split(",")]
        return EdgeFilter(
            (*relations, *split_relations), min_timestamp, min_confidence, max_timestamp
        )

    def to_response_weight(self, weight: float | None) -> float | None:
        """Convert the stored `weight` to its value in a response, as `decay_to_run_clock` does."""
        return decay_to_run_clock(weight, self.record)

    @cached_property
    def _topics_by_id(self) -> pa.Table:
        def build_index() -> pa.Table:
            json_ids = self.snapshot.topics["community_id"]
            order = pc.sort_indices(json_ids)
            return pa.table({"id": json_ids.take(order), "row": order})

        return self.snapshot.get_derived_table("topics-by-id", build_index)

    def _build_topic_paths(self) -> pa.Table:
        entities = self.snapshot.entities
        topics = self.snapshot.topics
        ids_by_level = [entities["community_id"]]
        for level in range(1, pc.max(topics["level"]).as_py() or 1):
            subtopic_ids = pc.list_slice(
                entities["subtopics"], level - 1, level, return_fixed_size_list=True
            )
            ids_by_level.append(pc.list_element(subtopic_ids, 0).cast(pa.large_string()))
        return pa.table(
            {
                str(level): pc.index_in(json_ids, topics["community_id"]).fill_null(-1)
                for level, json_ids in enumerate(ids_by_level, 1)
            }
        )

    def _format_candidates(self, positions: IndexArray) -> str:
        """Return the quoted ids of the first entities at `positions`, for an error message."""
        candidates = self.get_named_entities(positions[:_MAX_CANDIDATES])
        id_list = ", ".join(quote_input(entity.id) for entity in candidates)
        if len(positions) > _MAX_CANDIDATES:
            return f"{id_list} and more, which `find` lists"
        return id_list


def read_rows(table: pa.Table, indices: ArrayLike, *column_names: str) -> list[Row]:
    """Return the rows of `table` at `indices`, with `column_names` or by default every column."""
    # For the few rows of a response, indexing is faster than `take`.
    columns = {name: table[name] for name in column_names or table.column_names}
    return [
        {name: values[index].as_py() for name, values in columns.items()}
        for index in np.asarray(indices, np.int64).tolist()
    ]


def decay_to_run_clock(weight: float | None, record: RunRecord | None) -> float | None:
    """Decay `weight`, which the run `record` stored, to that run's clock, and round to 6 digits."""
    if weight is None:
        return None
    if record and record.selection and record.weights_as_of is not None:
        weight *= compute_clock_factor(record.selection, record.weights_as_of)
    return float(f"{weight:.6g}")


def get_topic_path(entity_row: Row) -> list[str]:
    """Return the topic ids of `entity_row` as JSON text, from its community down."""
    if entity_row["community_id"] is None:
        return []
    return [entity_row["community_id"], *map(str, entity_row["subtopics"] or ())]


def make_page_fields[T](items: Sequence[T], limit: int, offset: int) -> dict[str, Any]:
    """Return the fields of a `Page` of up to `limit` of `items`, which start at `offset`.

    `items` must be longer than `limit` if there is a next page.
    """
    return {"items": items[:limit], "next_offset": offset + limit if len(items) > limit else None}


def quote_input(text: str) -> str:
    """Return the `repr` of the first 200 characters of `text`, for an error message."""
    return repr(text[:_MAX_QUOTED_CHARACTERS])


def _search_sorted(sorted_strings: pa.ChunkedArray, key: str) -> int | None:
    """Return the index of `key` in `sorted_strings`, or None."""
    index = bisect.bisect_left(sorted_strings, key, key=lambda value: value.as_py())
    is_found = index < len(sorted_strings) and sorted_strings[index].as_py() == key
    return index if is_found else None
