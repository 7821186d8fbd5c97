"""Conversion between a `MemoryResult` and one Arrow table with the columns of an export.

The table's metadata has what its columns cannot hold: the topic summaries, the names of the owner
attributes, and the high-water mark of topic ids. It is stored where pandas keeps a frame's `attrs`,
because no other metadata survives a round trip through pandas.
"""

import json
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.id_encoding import encode_community_id, get_owner_name
from athena_analytics.analysis.owner_columns import make_owner_columns, sort_by_owner
from athena_analytics.analysis.schemas import STORED_ENTITIES, TEXT, get_column_array, get_keys
from athena_analytics.analysis.topic_tree import AFFINITY_METHOD, GROUPED_BY_KEY, METHOD_KEYS
from athena_analytics.errors import ErrorCode, InputError, UsageError
from athena_analytics.graph.id_order import validate_unique_ids
from athena_analytics.scopes import (
    DEFAULT_TENANT_ATTRIBUTES,
    DEFAULT_USER_ATTRIBUTES,
    OwnerAttribute,
    Partitioning,
    Scope,
)
from athena_analytics.settings.embeddings import DEFAULT_MODEL, MODEL_KEY
from athena_analytics.snapshot.schema import TOPICS
from athena_analytics.snapshot.scope_batch import decode_scopes, encode_scopes, replace_column
from athena_analytics.stores.memory.store import MemoryResult
from athena_analytics.stores.run_record import RunRecord

_DEFAULT_METHOD = {GROUPED_BY_KEY: AFFINITY_METHOD, MODEL_KEY: DEFAULT_MODEL}
_METADATA_KEY = "athena_analytics.topics.v1"
# The topic columns that `list_topics` or the next run reads.
_METADATA_TOPIC_COLUMNS = (
    *("community_id", "size", "label", "names", "name_ids"),
    *("level", "parent", "child_count", "weight"),
)
_TOPIC_PATH_TYPE = pa.list_(pa.int64())
_TOPIC_LIST_SCHEMA = pa.schema(
    {
        "community_id": pa.int64(),
        "label": TEXT,
        "names": pa.list_(TEXT),
        "size": pa.int64(),
        "level": pa.int32(),
        "parent": pa.int64(),
        "tenant": TEXT,
        "user": TEXT,
    }
)


def convert_result_to_table(result: MemoryResult, id_type: pa.DataType) -> pa.Table:
    """Return `result`, from the `local` backend, as a table whose `_id` column has `id_type`."""
    entities = result.entities
    community_ids = get_column_array(entities, "community_id").cast(pa.int64())
    columns = {
        "_id": entities["_id"].cast(id_type),
        "name": entities["name"],
        "community_id": community_ids,
        "is_bridge": entities["is_bridge"],
        "bridge_score": entities["bridge_score"],
        "topic_path": _build_topic_paths(community_ids, get_column_array(entities, "subtopics")),
        **make_owner_columns(result.scopes, decode_scopes(entities["scope"])),
    }
    attributes = {_METADATA_KEY: _serialize_metadata(result)}
    pandas_metadata = {"index_columns": [], "columns": [], "attributes": attributes}
    return sort_by_owner(pa.table(columns, metadata={"pandas": json.dumps(pandas_metadata)}))


def read_topics(frame: Any) -> pa.Table:
    """Return the topics in the metadata of `frame`, which is an Arrow table or a data frame."""
    metadata = _read_metadata(frame)
    if metadata is None:
        raise UsageError("table has no topic metadata; pass a table from find_communities.")
    return pa.Table.from_pylist(metadata["topics"], _TOPIC_LIST_SCHEMA)


def convert_table_to_result(frame: Any) -> MemoryResult:
    """Return the result in `frame`, which comes from `convert_result_to_table` or `export`.

    Raises:
        InputError: A required column is missing or invalid, or an id repeats within a scope.
    """
    try:
        table = pa.table(frame)
        scopes, scope_indices = _read_scopes(table)
        entities = replace_column(_read_entities(table), "scope", encode_scopes(scope_indices))
    except pa.ArrowException, KeyError, TypeError, ValueError:
        raise InputError(
            "previous must be a table or a data frame from find_communities or `export`, with "
            "the columns `_id` and `community_id`, and lists of integers in any `topic_path`.",
            code=ErrorCode.INVALID_ARGUMENT,
        ) from None
    keys = get_keys(entities) if len(scopes) > 1 else get_column_array(entities, "_id")
    validate_unique_ids(keys.sort())
    # A table without labels may come from another method, so the run reuses only its ids.
    default_method = _DEFAULT_METHOD if "community_label" in table.column_names else {}
    metadata = _read_metadata(frame) or {"next_id": 0, "topics": [], **default_method}
    summary_by_id = {str(topic["community_id"]): topic for topic in metadata["topics"]}
    topics = _build_topic_table(entities, summary_by_id)
    json_ids = topics["community_id"].to_pylist()
    max_id = max((int(json_id) for json_id in json_ids if json_id.isdecimal()), default=-1)
    next_id = max(metadata["next_id"], max_id + 1)
    record = RunRecord(
        state="done",
        backend="local",
        vertex_count=len(entities),
        backend_details={key: metadata.get(key) for key in METHOD_KEYS},
    )
    partitioning = _infer_partitioning(scopes, metadata)
    return MemoryResult(record, next_id, entities, topics, scopes, partitioning)


def _build_topic_paths(community_ids: pa.Array, subtopics: pa.Array) -> pa.ListArray:
    """Return each list of `subtopics` with the corresponding one of `community_ids` prepended."""
    lengths = np.asarray(pc.list_value_length(subtopics).fill_null(0))
    offsets = np.append(0, np.cumsum(lengths))
    topic_ids = np.insert(np.asarray(subtopics.flatten()), offsets[:-1], np.asarray(community_ids))
    return pa.ListArray.from_arrays(offsets + np.arange(len(offsets)), topic_ids, _TOPIC_PATH_TYPE)


def _serialize_metadata(result: MemoryResult) -> str:
    """Return the topic summaries, owner attributes and high-water mark of `result` as JSON."""
    summary_columns = {name: result.topics[name] for name in _METADATA_TOPIC_COLUMNS}
    owner_columns = make_owner_columns(result.scopes, decode_scopes(result.topics["scope"]))
    topics = pa.table(summary_columns | owner_columns).to_pylist()
    for topic in topics:
        for name in ("community_id", "parent"):
            topic[name] = json.loads(topic[name] or "null")
    topics.sort(key=lambda topic: (topic["level"], -topic["size"], topic["community_id"]))
    metadata = {
        "next_id": result.next_id,
        "topics": topics,
        "owner_attributes": result.partitioning.names,
        **result.method,
    }
    return json.dumps(metadata, sort_keys=True)


def _read_metadata(frame: Any) -> dict[str, Any] | None:
    """Return what `_serialize_metadata` stored with `frame`, or None."""
    attributes = getattr(frame, "attrs", {})
    if isinstance(frame, pa.Table | pa.RecordBatch):
        attributes = (frame.schema.pandas_metadata or {}).get("attributes", {})
    return dict(json.loads(attributes[_METADATA_KEY])) if _METADATA_KEY in attributes else None


def _read_scopes(table: pa.Table) -> tuple[list[Scope], np.ndarray]:
    """Return the scopes in the columns `tenant` and `user` of `table`, and each row's index."""
    roles = [
        role
        for role in Scope._fields
        if role in table.column_names and table[role].null_count < len(table)
    ]
    if not roles:
        return [Scope()], np.zeros(len(table), np.int32)
    row_scopes = (
        Scope(**{role: get_owner_name(value) for role, value in row.items()})
        for row in table.select(roles).to_pylist()
    )
    index_by_scope: dict[Scope, int] = {}
    scope_indices = [index_by_scope.setdefault(scope, len(index_by_scope)) for scope in row_scopes]
    return list(index_by_scope), np.array(scope_indices)


def _infer_partitioning(scopes: list[Scope], metadata: dict[str, Any]) -> Partitioning:
    """Return an attribute for each role that `scopes` use, named in `metadata` or by default."""
    tenant_name, user_name = metadata.get("owner_attributes", (None, None))
    tenant_attribute = OwnerAttribute(tenant_name or DEFAULT_TENANT_ATTRIBUTES[0])
    user_attribute = OwnerAttribute(user_name or DEFAULT_USER_ATTRIBUTES[0])
    return Partitioning(
        tenant_attribute if any(scope.tenant for scope in scopes) else None,
        user_attribute if any(scope.user for scope in scopes) else None,
    )


def _read_entities(table: pa.Table) -> pa.Table:
    """Return the ids and the topic paths of `table`, with the schema `STORED_ENTITIES`."""
    row_count = len(table)
    vertex_ids = get_column_array(table, "_id").cast(TEXT)
    if vertex_ids.null_count:
        raise ValueError("a row has a null _id")
    columns = {
        "_id": vertex_ids,
        "community_id": _to_json_ids(get_column_array(table, "community_id")),
        "is_bridge": np.zeros(row_count, np.bool_),
        "bridge_score": np.zeros(row_count, np.int32),
        "subtopics": pc.list_slice(_read_topic_paths(table), 1),
    }
    arrays = [columns.get(field.name, pa.nulls(row_count, field.type)) for field in STORED_ENTITIES]
    return pa.table(arrays, schema=STORED_ENTITIES)


def _to_json_ids(topic_ids: pa.Array) -> pa.Array:
    """Return `topic_ids` as JSON text."""
    # pandas converts an integer column with nulls to floats.
    if pa.types.is_integer(topic_ids.type) or pa.types.is_floating(topic_ids.type):
        return topic_ids.cast(pa.int64()).cast(TEXT)
    values = topic_ids.to_pylist()
    return pa.array(
        [None if value is None else encode_community_id(value) for value in values], TEXT
    )


def _read_topic_paths(table: pa.Table) -> pa.Array:
    """Return the column `topic_path` of `table` as lists of integers, or nulls if it is absent."""
    if "topic_path" not in table.column_names or table["topic_path"].null_count == len(table):
        return pa.nulls(len(table), _TOPIC_PATH_TYPE)
    paths = get_column_array(table, "topic_path")
    if pa.types.is_nested(paths.type):
        return paths.cast(_TOPIC_PATH_TYPE)
    # A CSV export has each path as JSON.
    return pa.array([json.loads(path or "null") for path in paths.to_pylist()], _TOPIC_PATH_TYPE)


def _build_topic_table(entities: pa.Table, summary_by_id: dict[str, dict[str, Any]]) -> pa.Table:
    """Return a `TOPICS` table of the topics of `entities`, completed from `summary_by_id`."""
    community_ids = entities["community_id"].to_pylist()
    subtopic_lists = entities["subtopics"].to_pylist()
    entity_counts_by_path = Counter(
        (community_id, *map(str, subtopics or ()))
        for community_id, subtopics in zip(community_ids, subtopic_lists, strict=True)
        if community_id is not None
    )
    # A topic is identified by a prefix of a path.
    topic_sizes = Counter[tuple[str, ...]]()
    for path, entity_count in entity_counts_by_path.items():
        topic_sizes.update({path[:level]: entity_count for level in range(1, len(path) + 1)})
    topics = [
        {
            "weight": 0,
            **summary_by_id.get(json_id, {}),
            "level": len(ancestor_ids) + 1,
            "parent": ancestor_ids[-1] if ancestor_ids else None,
            "community_id": json_id,
            "size": size,
        }
        for (*ancestor_ids, json_id), size in topic_sizes.items()
    ]
    return pa.Table.from_pylist(topics, TOPICS)
