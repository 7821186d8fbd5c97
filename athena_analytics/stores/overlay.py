"""A scope's current documents, laid over the topics of its last run.

The entities and the edges are the current ones. An entity keeps its stored topics and metrics, and
a new one has none. Labels and history lose whatever was erased or renamed.
"""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.erasure import erase_deleted_values
from athena_analytics.analysis.limits import MAX_LABEL_NAME_CHARACTERS, MAX_STORED_NAME_CHARACTERS
from athena_analytics.graph.types import Mask
from athena_analytics.snapshot.history_schema import HISTORY_SCHEMAS, concatenate_with_schema
from athena_analytics.snapshot.packing import pack_tables
from athena_analytics.snapshot.schema import EDGES, ENTITIES, SCHEMAS, TEXT, TOPICS
from athena_analytics.snapshot.snapshot import Snapshot

_EDGE_SORT_KEYS = [
    (name, "ascending") for name in ("source", "target", "relation", "context", "time")
]


def to_snapshot_tables(vertices: pa.Table, edges: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Return `vertices` sorted by `_id`, and `edges` between their positions, in a fixed order."""
    vertices = vertices.sort_by("_id").combine_chunks()
    for name, id_name in (("source", "_from"), ("target", "_to")):
        edges = edges.append_column(
            name, pc.index_in(edges[id_name], vertices["_id"].combine_chunks())
        )
    edges = edges.filter(pc.and_(edges["source"].is_valid(), edges["target"].is_valid()))
    return vertices, _sort_edges(edges)


def has_same_graph(snapshot: Snapshot, vertices: pa.Table, edges: pa.Table) -> bool:
    """Return whether `snapshot` has just the `vertices` and `edges` from `to_snapshot_tables`."""
    same_vertices = snapshot.entities.select(vertices.column_names).equals(vertices)
    return bool(same_vertices and _sort_edges(snapshot.edges).equals(edges))


class OverlaySnapshot(Snapshot):
    """The snapshot `stored`, with the `vertices` and `edges` from `to_snapshot_tables`."""

    def __init__(self, stored: Snapshot, vertices: pa.Table, edges: pa.Table) -> None:
        super().__init__(pack_tables())
        self._stored = stored
        self._vertices = vertices
        self._edges = edges
        self._stored_rows = pc.index_in(vertices["_id"], stored.entities["_id"].combine_chunks())

    def get_table(self, name: str) -> pa.Table:
        """Return the declared table `name`. One that queries can derive is empty."""
        builders: dict[str, Callable[[], pa.Table]] = {
            "entities": self._build_entities,
            "edges": lambda: self._edges.cast(EDGES),
            "topics": self._build_topics,
            "activity": self._build_activity,
            "latest": lambda: self._stored.get_table("latest"),
        }
        if name in builders:
            return self.get_derived_table(name, builders[name])
        if name in HISTORY_SCHEMAS:
            return self.get_derived_table(name, lambda: self._erase_history(name))
        return super().get_table(name)

    def get_stage_values(self, stage_name: str) -> pa.Table | None:
        """Return the stored values of `stage_name`, which are null for a new entity.

        A value that is an entity's id is null once that entity is erased.
        """
        values = self._stored.get_stage_values(stage_name)
        if values is None:
            return None
        values = values.take(self._stored_rows)
        stored_ids = self._stored.entities["_id"]
        erased_ids = stored_ids.filter(
            pc.invert(pc.is_in(stored_ids, self._vertices["_id"].combine_chunks()))
        )
        for index, column in enumerate(values.columns):
            if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
                is_erased = pc.is_in(column, erased_ids.cast(column.type).combine_chunks())
                values = values.set_column(
                    index, values.field(index), pc.if_else(is_erased, None, column)
                )
        return values.combine_chunks()

    def contains_scopes(self, scopes: pa.Array) -> Mask:
        """Return all true, since a partition's rows are all of its own scope."""
        return np.ones(len(scopes), np.bool_)

    def contains_texts(self, scopes: pa.Array, texts: pa.Array) -> Mask:
        """Return whether each of `texts` is a current id or name."""
        current_texts = pa.array([*self._titles_by_id, *self._titles_by_id.values()], TEXT)
        return np.array(pc.is_in(texts, current_texts), np.bool_)

    @cached_property
    def _titles_by_id(self) -> dict[str, str]:
        """The current name of each entity, or else its id, as a label stores it."""
        ids = self._vertices["_id"]
        titles = pc.coalesce(self._vertices["name"], ids)
        titles = pc.utf8_slice_codeunits(titles, 0, MAX_STORED_NAME_CHARACTERS)
        return dict(zip(ids.to_pylist(), titles.to_pylist(), strict=True))

    @cached_property
    def _members_by_topic(self) -> dict[str, list[str]]:
        """The ids of the remaining members of each topic that has any, by descending weight."""
        columns = ["_id", "community_id", "subtopics", "weight"]
        rows = self._stored.entities.select(columns).take(self._stored_rows.drop_null())
        members_by_topic: dict[str, list[str]] = {}
        for row in rows.sort_by([("weight", "descending")]).to_pylist():
            for topic_id in filter(None, [row["community_id"], *map(str, row["subtopics"] or ())]):
                members_by_topic.setdefault(topic_id, []).append(row["_id"])
        return members_by_topic

    def _build_entities(self) -> pa.Table:
        stored = self._stored.entities.take(self._stored_rows)
        columns: dict[str, Any] = dict(zip(stored.column_names, stored.columns, strict=True))
        columns |= {name: self._vertices[name] for name in self._vertices.column_names}
        columns["is_bridge"] = stored["is_bridge"].fill_null(False)
        columns["bridge_score"] = stored["bridge_score"].fill_null(0)
        topic_ids = pa.array(self._members_by_topic, TEXT)
        for name in ("next_id", "joins"):
            columns[name] = pc.if_else(pc.is_in(stored[name], topic_ids), stored[name], None)
        # The lowest remaining position of each group of aliases.
        columns["alias_of"] = pc.index_in(
            stored["alias_of"], stored["alias_of"].combine_chunks(), skip_nulls=True
        )
        pairs = np.unique(np.sort([self._edges["source"], self._edges["target"]], axis=0), axis=1)
        columns["degree"] = np.bincount(
            pairs[:, pairs[0] != pairs[1]].ravel(), minlength=len(stored)
        )
        return pa.table(columns).cast(ENTITIES)

    def _build_topics(self) -> pa.Table:
        rows = self._stored.topics.filter(self._mark_remaining_topics()).to_pylist()
        return pa.Table.from_pylist(list(map(self._update_topic, rows)), TOPICS)

    def _update_topic(self, topic: dict[str, Any]) -> dict[str, Any]:
        """Return the summary `topic` with only its remaining members, under their current names."""
        titles = self._titles_by_id
        member_ids = self._members_by_topic[topic["community_id"]]
        name_ids = [id_ for id_ in topic["name_ids"] or () if id_ in titles] or member_ids[:1]
        names = [titles[id_] for id_ in name_ids]
        collection_sizes = Counter(id_.partition("/")[0] for id_ in member_ids)
        for key in ("members", "bridges"):
            topic[key] = [
                item | {"name": item["name"] and titles[item["_id"]]}
                for item in topic[key] or ()
                if item["_id"] in titles
            ]
        return topic | {
            "size": len(member_ids),
            "child_count": self._child_counts[topic["community_id"]],
            "label": ", ".join(map(_abbreviate_name, names)),
            "names": names,
            "name_ids": name_ids,
            "collections": [
                item | {"size": collection_sizes[item["name"]]}
                for item in topic["collections"] or ()
                if collection_sizes[item["name"]]
            ],
            "links": [
                link
                for link in topic["links"] or ()
                if link["community_id"] in self._members_by_topic
            ],
        }

    @cached_property
    def _child_counts(self) -> Counter[str]:
        return Counter(
            self._stored.topics["parent"].filter(self._mark_remaining_topics()).to_pylist()
        )

    def _mark_remaining_topics(self) -> pa.ChunkedArray:
        return pc.is_in(self._stored.topics["community_id"], pa.array(self._members_by_topic, TEXT))

    def _build_activity(self) -> pa.Table:
        activity = self._stored.get_table("activity")
        return activity.filter(self._mark_remaining_topics()) if len(activity) else activity

    def _erase_history(self, name: str) -> pa.Table:
        rows = concatenate_with_schema(SCHEMAS[name], self._stored.get_table(name))
        remaining_rows = concatenate_with_schema(SCHEMAS[name], erase_deleted_values(rows, self))
        return remaining_rows.combine_chunks().cast(SCHEMAS[name])


def _sort_edges(edges: pa.Table) -> pa.Table:
    edges = edges.select(EDGES.names)
    relation_index = EDGES.get_field_index("relation")
    edges = edges.set_column(relation_index, "relation", edges["relation"].cast(TEXT))
    return edges.sort_by(_EDGE_SORT_KEYS).combine_chunks()


def _abbreviate_name(name: str) -> str:
    is_long = len(name) > MAX_LABEL_NAME_CHARACTERS
    return f"{name[: MAX_LABEL_NAME_CHARACTERS - 1]}…" if is_long else name
