"""The stored entities aligned with the current vertices, and the current entity table."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.clustering import Clustering
from athena_analytics.analysis.schemas import get_column_array, get_keys
from athena_analytics.analysis.topic_tree import TopicTree, make_vertex_lists
from athena_analytics.analysis.vertex_metrics import VertexMetrics
from athena_analytics.graph.id_index import IdIndex
from athena_analytics.graph.types import Counts, Mask


@dataclass(frozen=True)
class PreviousEntities:
    """The stored result for each current vertex.

    Attributes:
        rows: `STORED_ENTITIES` rows in the order of the current vertices. A new vertex has a row of
        nulls.
        removed_rows: The `STORED_ENTITIES` rows of the vertices that are no longer in the graph.
        stored_tree: The topic tree of `rows`.
        seed_tree: The tree whose ids the current run inherits. It is the stored tree, except on the
            first run, where it has the community ids that the source provides.
    """

    rows: pa.Table
    removed_rows: pa.Table
    stored_tree: TopicTree
    seed_tree: TopicTree

    @classmethod
    def from_rows(cls, rows: pa.Table, vertices: pa.Table, *, is_first_run: bool) -> Self:
        """Align the `STORED_ENTITIES` `rows` with `vertices`. Both may cover one range of ids.

        `is_first_run` is true if no result has been stored yet.
        """
        keys = get_keys(vertices)
        stored_keys = get_keys(rows)
        removed_rows = rows.schema.empty_table()
        if not stored_keys.equals(keys):
            positions = IdIndex(keys).find_positions(stored_keys)
            row_indexes = np.full(len(keys) + 1, -1)  # The last element absorbs the position -1.
            row_indexes[positions] = np.arange(len(positions))
            removed_rows = rows.filter(positions < 0)
            rows = rows.take(pa.array(row_indexes[:-1], mask=row_indexes[:-1] < 0))
        for name in ("_id", "name"):  # These columns are usually equal, and can share memory.
            if name in vertices.column_names and rows[name].equals(vertices[name]):
                rows = rows.set_column(rows.column_names.index(name), name, vertices[name])
        stored_tree = TopicTree.from_columns(
            get_column_array(rows, "community_id"), get_column_array(rows, "subtopics")
        )
        seed_tree = (
            TopicTree.from_columns(get_column_array(vertices, "community_id"))
            if is_first_run
            else stored_tree
        )
        return cls(rows, removed_rows, stored_tree, seed_tree)

    @property
    def is_stored(self) -> Mask:
        """A mask of the current vertices that are in the stored result."""
        return _to_mask(self.rows["_id"].is_valid())

    @property
    def is_bridge(self) -> Mask:
        """The stored `is_bridge` of each vertex, or False for a new one."""
        return _to_mask(self.rows["is_bridge"])

    @property
    def bridge_score(self) -> Counts:
        """The stored `bridge_score` of each vertex, or 0 for a new one."""
        return np.array(self.rows["bridge_score"].fill_null(0), np.int64)

    def count_moved_vertices(self, tree: TopicTree) -> int:
        """Return the number of vertices that had a community id and have another in `tree`."""
        is_assigned_in_both = (self.seed_tree.paths[0] >= 0) & (tree.paths[0] >= 0)
        is_moved = is_assigned_in_both & tree.get_level(0).find_changed_vertices(
            self.seed_tree.get_level(0)
        )
        return int(np.count_nonzero(is_moved))

    def count_changed_entities(self, entities: pa.Table, tree: TopicTree) -> int:
        """Return the number of `entities` with a new id, name, bridge score or path in `tree`."""
        is_changed = ~self.is_stored | tree.find_changed_vertices(self.stored_tree)
        is_changed |= np.asarray(self.rows["subtopics"].is_null()) & (tree.paths[0] >= 0)
        is_changed |= np.asarray(entities["bridge_score"]) != self.bridge_score
        is_changed |= compute_difference_mask(self.rows["name"], entities["name"])
        return int(np.count_nonzero(is_changed))


def assemble_entity_table(vertices: pa.Table, tree: TopicTree, metrics: VertexMetrics) -> pa.Table:
    """Return the `ENTITIES` table of `vertices`, from their topic `tree` and their `metrics`.

    `vertices` has the columns `_id`, `name`, `statements`, `scope` and `alias_of`.
    """
    is_bridge = metrics.bridge_score > 0
    has_topic = tree.paths.T >= 0
    columns = {
        "_id": vertices["_id"],
        "name": vertices["name"],
        "community_id": tree.get_level(0).to_community_ids(),
        "is_bridge": is_bridge,
        "bridge_score": metrics.bridge_score,
        "subtopics": tree.to_subtopic_lists(),
        "scope": vertices["scope"],
        "weight": metrics.weight,
        "degree": metrics.degree,
        "centrality": make_vertex_lists(metrics.compute_centrality().T[has_topic], has_topic),
        "own_weight": metrics.internal_weight[0],
        "next_id": Clustering(
            np.where(is_bridge, metrics.next_community, -1), tree.ids
        ).to_community_ids(),
        "next_weight": pa.array(
            metrics.next_weight, mask=~is_bridge | np.isnan(metrics.next_weight)
        ),
        "importance": pa.array(metrics.compute_importance(), mask=~is_bridge),
        "joins": Clustering(metrics.most_adjacent_community, tree.ids).to_community_ids(),
        "alias_of": vertices["alias_of"],
        "statements": vertices["statements"],
    }
    return pa.table(columns)


def compute_difference_mask(left: pa.ChunkedArray, right: pa.ChunkedArray) -> Mask:
    """Return a mask of the rows in which `left` and `right` differ. Null equals only null."""
    has_one_null = pc.xor(left.is_null(), right.is_null())
    return _to_mask(pc.coalesce(pc.not_equal(left, right), has_one_null))


def _to_mask(values: pa.ChunkedArray) -> Mask:
    return np.array(values.fill_null(False), np.bool_)
