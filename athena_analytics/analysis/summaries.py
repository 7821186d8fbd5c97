"""The summary of each topic, which is one row of a snapshot's `TOPICS` table."""

import bisect
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.labels import find_top_members, select_label_vertices
from athena_analytics.analysis.limits import (
    MAX_LABEL_NAME_CHARACTERS,
    MAX_LABEL_NAMES,
    MAX_STORED_NAME_CHARACTERS,
    MAX_SUMMARY_MEMBERS,
)
from athena_analytics.analysis.links import TopicLinks
from athena_analytics.analysis.schemas import TEXT, get_column_array, get_keys
from athena_analytics.analysis.topic_tree import TopicTree
from athena_analytics.analysis.vertex_metrics import VertexMetrics
from athena_analytics.graph.id_index import IdIndex
from athena_analytics.graph.types import Mask, Vertices
from athena_analytics.snapshot.schema import TOPICS
from athena_analytics.snapshot.scope_batch import decode_scopes, make_vertex_keys

# With more distinct id prefixes than this, the prefixes are not collections, as with file paths.
MAX_COLLECTIONS = 256

# The `TOPICS` columns that a run reads from the previous result and compares with the current one.
TOPIC_OUTLINE_COLUMNS = [
    "community_id",
    "size",
    "parent",
    "scope",
    "level",
    "weight",
    "label",
    "names",
    "name_ids",
]

_COHESION_DECIMALS = 3


class Collections(NamedTuple):
    """The sorted `names` of the collections, and each vertex's index into them or -1."""

    names: pa.Array
    indexes: Vertices


def summarise_topics(
    vertices: pa.Table,
    tree: TopicTree,
    metrics: VertexMetrics,
    links: TopicLinks,
    previous_topics: pa.Table,
    vertex_collections: Collections,
    linked_ids: pa.Array | None = None,
) -> pa.Table:
    """Return the `TOPICS` table of `tree`.

    A summary depends only on the topic's members, so `tree` may cover any set of whole communities.

    Args:
        vertices: The `_id`, `name`, `scope` and `alias_of` of the members, sorted by `_id`.
        tree: The topics of `vertices`.
        metrics: The metrics of `vertices`.
        links: The strongest links of each topic.
        previous_topics: The topics of the previous run, whose labels are kept where possible.
        vertex_collections: The collection of each of `vertices`.
        linked_ids: The topic ids that `links.topics` indexes. The default is `tree.ids`.
    """
    if linked_ids is None:
        linked_ids = tree.ids
    topic_count = len(tree.ids)
    ids = get_column_array(vertices, "_id")
    names = truncate_names(get_column_array(vertices, "name"))

    def sum_by_topic(values: np.ndarray) -> np.ndarray:
        values = np.broadcast_to(values, tree.paths.shape)
        return np.bincount(tree.paths.ravel() + 1, values.ravel(), topic_count + 1)[1:]

    def rank_members(scores: np.ndarray) -> Vertices:
        scores = scores[None].astype(np.float64)
        tie_breakers = np.empty((0, 0))
        return find_top_members(tree.paths, topic_count, scores, tie_breakers, MAX_SUMMARY_MEMBERS)

    def make_member_lists(members: Vertices, field_name: str, values: np.ndarray) -> pa.Array:
        rows = members[members >= 0]
        fields = {"_id": ids.take(rows), "name": names.take(rows), field_name: values[rows]}
        return _make_lists(members >= 0, _make_structs(fields))

    display_names = pc.coalesce(names, truncate_names(ids))
    previous_labels = _find_previous_label_vertices(tree, vertices, previous_topics)
    alias_of = np.array(vertices["alias_of"].fill_null(-1))
    labels = select_label_vertices(tree, metrics, display_names, alias_of, previous_labels)
    is_label_slot_used = labels >= 0
    label_vertices = labels[is_label_slot_used]
    label_names = display_names.take(label_vertices)
    abbreviated_names = _make_lists(is_label_slot_used, _abbreviate_names(label_names))

    top_members = rank_members(metrics.degree)
    top_bridges = rank_members(metrics.bridge_score - 1)  # A negative score excludes a vertex.
    has_link = links.topics >= 0
    link_fields = {
        "community_id": linked_ids.take(links.topics[has_link]),
        "edges": links.pair_counts[has_link],
    }
    degree_sums = sum_by_topic(metrics.degree)
    cohesion = sum_by_topic(metrics.internal_degree) / np.maximum(degree_sums, 1)
    columns = {
        "community_id": tree.ids,
        "size": tree.sizes,
        "level": tree.levels + 1,
        "parent": tree.ids.take(pa.array(tree.parents, mask=tree.parents < 0)),
        "child_count": np.bincount(tree.parents + 1, minlength=topic_count + 1)[1:],
        "scope": get_column_array(vertices, "scope").take(top_members[:, 0]),
        "label": pc.binary_join(abbreviated_names, pa.scalar(", ", TEXT)),
        "names": _make_lists(is_label_slot_used, label_names),
        "name_ids": _make_lists(is_label_slot_used, ids.take(label_vertices)),
        "weight": sum_by_topic(metrics.weight),
        "cohesion": pa.array(np.round(cohesion, _COHESION_DECIMALS), mask=degree_sums == 0),
        "collections": _count_members_by_collection(tree, vertex_collections),
        "members": make_member_lists(top_members, "degree", metrics.degree),
        "bridges": make_member_lists(top_bridges, "bridge_score", metrics.bridge_score),
        "links": _make_lists(has_link, _make_structs(link_fields)),
    }
    return pa.table(columns, schema=TOPICS)


def count_topics(topics: pa.Table) -> tuple[list[int], int]:
    """Return the number of `topics` at each level, and the number of isolated entities.

    The singleton community of an isolated entity is not counted as a topic.
    """
    levels = np.asarray(topics["level"])
    is_singleton = np.asarray(topics["size"]) == 1
    is_isolated = is_singleton & (np.asarray(topics["weight"]) == 0) & (levels == 1)
    return np.bincount(levels[~is_isolated] - 1, minlength=1).tolist(), int(is_isolated.sum())


def truncate_names(names: pa.Array) -> pa.Array:
    """Return `names` truncated to `MAX_STORED_NAME_CHARACTERS`, to bound the cost of copies."""
    max_bytes = pc.max(pc.binary_length(names)).as_py() or 0
    if max_bytes <= MAX_STORED_NAME_CHARACTERS:
        return names
    return pc.utf8_slice_codeunits(names, 0, MAX_STORED_NAME_CHARACTERS)


def list_id_collections(sorted_ids: pa.Array) -> list[str] | None:
    """Return the sorted collection names of `sorted_ids`, which are the prefixes before a slash.

    Returns None if an id has no slash, as in an edge list, or if there are more than
    `MAX_COLLECTIONS` prefixes.
    """
    names: list[str] = []
    start = 0
    while start < len(sorted_ids):
        name, slash, _ = sorted_ids[start].as_py().partition("/")
        if not slash or len(names) == MAX_COLLECTIONS:
            return None
        names.append(name)
        start = _find_collection_range(sorted_ids, name).stop
    return sorted(names)


def index_collections(sorted_ids: pa.Array, names: list[str]) -> Collections:
    """Return the index in `names` of the collection of each of `sorted_ids`."""
    indexes = np.full(len(sorted_ids), -1, np.int32)
    for index, name in enumerate(names):
        indexes[_find_collection_range(sorted_ids, name)] = index
    return Collections(pa.array(names, TEXT), indexes)


def find_collections(vertices: pa.Table) -> Collections:
    """Return the collection of each of `vertices`, as `list_id_collections` defines it."""
    ids = get_column_array(vertices, "_id")
    if vertices["scope"].null_count == len(ids):
        return index_collections(ids, list_id_collections(ids) or [])
    prefixes = pc.struct_field(pc.extract_regex(ids, "^(?P<name>[^/]*)/"), "name")
    names = pc.unique(prefixes).drop_null().sort()
    indexes = np.array(pc.index_in(prefixes, names).fill_null(-1), np.int32)
    scopes = decode_scopes(vertices["scope"])
    scope_collection_pairs = np.unique(scopes.astype(np.int64) << 32 | indexes + 1)
    lacks_collections = np.bincount(scope_collection_pairs >> 32) > MAX_COLLECTIONS
    lacks_collections[scopes[indexes < 0]] = True
    return Collections(names, np.where(lacks_collections[scopes], -1, indexes))


def _find_collection_range(sorted_ids: pa.Array, collection: str) -> slice:
    """Return the range of `sorted_ids` that have the prefix `collection` and a slash."""
    start = bisect.bisect_left(sorted_ids, f"{collection}/", key=lambda id_: id_.as_py())
    # "0" is the character after the slash.
    stop = bisect.bisect_left(sorted_ids, f"{collection}0", key=lambda id_: id_.as_py())
    return slice(start, stop)


def _count_members_by_collection(tree: TopicTree, vertex_collections: Collections) -> pa.Array:
    """Return for each topic of `tree` a list of its nonzero member counts by collection."""
    names, indexes = vertex_collections
    stride = max(len(names), 1)
    is_counted = (tree.paths >= 0) & (indexes >= 0)
    pair_keys = (tree.paths.astype(np.int64) * stride + indexes)[is_counted]
    pair_keys, sizes = np.unique(pair_keys, return_counts=True)
    fields = {"name": names.take(pair_keys % stride), "size": sizes.astype(np.int32)}
    offsets = np.searchsorted(pair_keys // stride, np.arange(len(tree.ids) + 1))
    return pa.LargeListArray.from_arrays(offsets, _make_structs(fields))


def _find_previous_label_vertices(
    tree: TopicTree, vertices: pa.Table, previous_topics: pa.Table
) -> Vertices:
    """Return the positions in `vertices` of the previous label of each id of `tree`, or -1."""
    labels = np.full((len(tree.ids), MAX_LABEL_NAMES), -1, np.int32)
    previous_rows = pc.index_in(tree.ids, get_column_array(previous_topics, "community_id"))
    name_ids = get_column_array(previous_topics, "name_ids").take(previous_rows)
    name_ids = pc.list_slice(name_ids, 0, MAX_LABEL_NAMES)
    lengths = np.array(pc.list_value_length(name_ids).fill_null(0))
    if lengths.any():
        topic_scopes = get_column_array(previous_topics, "scope").take(previous_rows)
        scopes = topic_scopes.take(np.repeat(np.arange(len(previous_rows)), lengths))
        positions = IdIndex(get_keys(vertices)).find_positions(
            make_vertex_keys(name_ids.flatten(), scopes)
        )
        labels[np.arange(MAX_LABEL_NAMES) < lengths[:, None]] = positions
    return labels


def _abbreviate_names(names: pa.Array) -> pa.Array:
    """Return `names` with those over `MAX_LABEL_NAME_CHARACTERS` truncated by an ellipsis."""
    pattern = rf"(?s)^(.{{{MAX_LABEL_NAME_CHARACTERS - 1}}})..+"
    return pc.replace_substring_regex(names, pattern, r"\1…", max_replacements=1)


def _make_lists(is_present: Mask, values: pa.Array) -> pa.Array:
    """Split `values` into one list per row of `is_present`, as long as that row's true count."""
    offsets = np.append(0, np.cumsum(is_present.sum(axis=1)))
    return pa.LargeListArray.from_arrays(offsets, values)


def _make_structs(fields: dict[str, Any]) -> pa.Array:
    return pa.record_batch(fields).to_struct_array()
