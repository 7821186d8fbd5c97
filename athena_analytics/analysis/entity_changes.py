"""Detection of entities that were added, removed or moved, or whose bridge status changed."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.clustering import Clustering
from athena_analytics.analysis.limits import MAX_LISTED_CHANGES
from athena_analytics.analysis.previous import PreviousEntities, compute_difference_mask
from athena_analytics.analysis.schemas import TEXT, get_column_array
from athena_analytics.analysis.summaries import truncate_names
from athena_analytics.analysis.topic_tree import TopicTree
from athena_analytics.graph.types import Counts, Mask
from athena_analytics.snapshot.history_schema import CHANGES, MOVES, concatenate_with_schema

_COMPARED_COLUMNS = ["_id", "name", "scope", "weight", "community_id", "subtopics", "bridge_score"]


class EntityChanges(NamedTuple):
    """The differences between the current entities and the stored ones.

    Attributes:
        changes: `CHANGES` rows, without label names.
        moves: `MOVES` rows.
        flows: The `count` of entities that moved from topic `before` to topic `after` within one
            level.
        requires_erasure: Whether any entity was removed or renamed.
    """

    changes: pa.Table
    moves: pa.Table
    flows: pa.Table
    requires_erasure: bool

    @classmethod
    def from_entities(cls, entities: pa.Table, tree: TopicTree, previous: PreviousEntities) -> Self:
        """Compare the current `entities` and their topic `tree` with `previous`.

        All three may be restricted to one range of ids.
        """
        is_retained = previous.is_stored
        is_first_run = previous.seed_tree is not previous.stored_tree
        is_added = ~is_retained & (not is_first_run)
        changes = _find_entity_changes(entities, tree, previous, is_retained, is_added)

        entities = entities.select(_COMPARED_COLUMNS)
        has_new_path = is_retained & tree.find_changed_vertices(previous.stored_tree)
        previous_rows = previous.rows.filter(has_new_path)
        moved = entities.filter(has_new_path)
        moved = moved.append_column("other_id", get_finest_topic_ids(previous_rows))
        for name in ("community_id", "subtopics"):
            moved = moved.append_column(f"other_{name}", previous_rows[name])
        moves = [
            add_change_kind(kind, rows).append_column("topic_id", get_finest_topic_ids(rows))
            for kind, rows in (("arrived", entities.filter(is_added)), ("moved", moved))
        ]

        level_count = min(len(tree.paths), len(previous.stored_tree.paths))
        flows = [
            _count_flows(previous.stored_tree.get_level(level), tree.get_level(level), is_retained)
            for level in range(level_count)
        ]
        is_renamed = is_retained & compute_difference_mask(previous.rows["name"], entities["name"])
        requires_erasure = bool(len(previous.removed_rows) or is_renamed.any())
        return cls(
            changes,
            concatenate_with_schema(MOVES, *moves),
            pa.concat_tables(flows),
            requires_erasure,
        )

    @classmethod
    def from_shards(cls, shards: Iterable[EntityChanges]) -> Self:
        """Combine `shards`, each of which covers a different range of ids."""
        *tables, erasure_flags = zip(*shards, strict=True)
        changes, moves, flows = map(pa.concat_tables, tables)
        flows = sum_counts(flows, "before", "after")
        return cls(limit_listed_changes(changes), moves, flows, any(erasure_flags))


def add_change_kind(kind: str, rows: pa.Table) -> pa.Table:
    """Return `rows` with a constant column `kind`, and a `count` of 1."""
    rows = rows.append_column("kind", pa.repeat(pa.scalar(kind, TEXT), len(rows)))
    return rows.append_column("count", pa.repeat(1, len(rows)))


def limit_listed_changes(changes: pa.Table) -> pa.Table:
    """Return the `MAX_LISTED_CHANGES` heaviest `changes` per kind and scope, and count the rest."""
    sort_keys = [("weight", "descending"), ("_id", "ascending"), ("community_id", "ascending")]
    changes = changes.sort_by(sort_keys)
    has_id = pc.or_(changes["_id"].is_valid(), changes["community_id"].is_valid())
    is_listed = np.array(has_id, np.bool_)
    is_listed &= _rank_within_groups(changes, "kind", "scope") < MAX_LISTED_CHANGES
    unlisted_counts = sum_counts(changes.filter(~is_listed), "kind", "scope")
    return concatenate_with_schema(CHANGES, changes.filter(is_listed), unlisted_counts)


def sum_counts(rows: pa.Table, *keys: str) -> pa.Table:
    """Return the sum of `count` over `rows`, grouped and sorted by the columns `keys`."""
    sums = rows.group_by(keys, use_threads=False).aggregate([("count", "sum")])
    sums = sums.rename_columns({"count_sum": "count"})
    return sums.sort_by([(key, "ascending") for key in keys])


def get_finest_topic_ids(entities: pa.Table | pa.RecordBatch) -> pa.Array:
    """Return the id of the last topic on the path of each of `entities`."""
    table = pa.table(entities)
    subtopics = get_column_array(table, "subtopics")
    lengths = np.array(pc.list_value_length(subtopics).fill_null(0), np.int64)
    last_indexes = pa.array(np.cumsum(lengths) - 1, mask=lengths == 0)
    last_subtopics = subtopics.flatten().take(last_indexes)
    return pc.coalesce(last_subtopics.cast(TEXT), get_column_array(table, "community_id"))


def _find_entity_changes(
    entities: pa.Table,
    tree: TopicTree,
    previous: PreviousEntities,
    is_retained: Mask,
    is_added: Mask,
) -> pa.Table:
    """Return the `CHANGES` rows of `entities` and of the entities removed since `previous`."""
    was_bridge = previous.is_bridge
    is_bridge = np.array(entities["is_bridge"], np.bool_)
    is_assigned_in_both = is_retained & (tree.paths[0] >= 0) & (previous.stored_tree.paths[0] >= 0)
    is_moved = is_assigned_in_both & tree.get_level(0).find_changed_vertices(
        previous.stored_tree.get_level(0)
    )

    entities = entities.select(_COMPARED_COLUMNS)
    with_previous_community = entities.append_column("other_id", previous.rows["community_id"])
    with_previous_score = entities.drop_columns("bridge_score").append_column(
        "bridge_score", previous.rows["bridge_score"]
    )
    removed = previous.removed_rows
    rows_by_kind = [
        ("arrived", entities.filter(is_added)),
        ("moved", with_previous_community.filter(is_moved)),
        ("bridge_gained", entities.filter(is_bridge & (is_added | (is_retained & ~was_bridge)))),
        ("bridge_lost", with_previous_score.filter(is_retained & was_bridge & ~is_bridge)),
        # Removed entities are only counted.
        ("left", removed.select(["scope"])),
        ("bridge_lost", removed.filter(removed["is_bridge"]).select(["scope"])),
    ]
    changes = concatenate_with_schema(
        CHANGES, *(add_change_kind(kind, rows) for kind, rows in rows_by_kind)
    )
    changes = limit_listed_changes(changes)
    names = truncate_names(get_column_array(changes, "name"))
    return concatenate_with_schema(
        CHANGES, changes.drop_columns("name").append_column("name", names)
    )


def _rank_within_groups(rows: pa.Table, *keys: str) -> Counts:
    """Return for each of `rows` the number of preceding rows with equal values in `keys`."""
    groups = np.zeros(len(rows), np.int64)
    for key in keys:
        groups = (
            groups * (len(rows) + 1)
            + Clustering.from_community_ids(get_column_array(rows, key)).membership
            + 1
        )
    order = np.argsort(groups, kind="stable")
    sorted_groups = groups[order]
    ranks = np.empty(len(rows), np.int64)
    ranks[order] = np.arange(len(rows)) - np.searchsorted(sorted_groups, sorted_groups)
    return ranks


def _count_flows(previous: Clustering, current: Clustering, is_retained: Mask) -> pa.Table:
    """Return the `count` of retained vertices for each pair of distinct ids `before`, `after`."""
    is_moved = is_retained & current.find_changed_vertices(previous)
    is_moved &= (previous.membership >= 0) & (current.membership >= 0)
    pair_keys = previous.membership[is_moved].astype(np.int64) << 32 | current.membership[is_moved]
    pair_keys, counts = np.unique(pair_keys, return_counts=True)
    return pa.table(
        {
            "before": previous.ids.take(pair_keys >> 32),
            "after": current.ids.take(pair_keys & 0xFFFFFFFF),
            "count": counts,
        }
    )
