"""The schemas of the history tables. Each snapshot inherits their rows from the previous one.

A run appends rows only for what it changed. Strings are dictionary-encoded within each part.
"""

from typing import Literal, get_args

import pyarrow as pa

_TEXT = pa.large_string()
_DICTIONARY_TEXT = pa.dictionary(pa.int32(), _TEXT)

ChangeKind = Literal[
    "born",
    "split",
    "merged",
    "gone",
    "grown",
    "shrunk",
    "bridge_gained",
    "bridge_lost",
    "arrived",
    "left",
    "moved",
    "topic_split",
    "topic_merged",
    "relabelled",
]
CHANGE_KINDS: tuple[str, ...] = get_args(ChangeKind)
# Edges are only counted. Each of these kinds is also a field of the run record.
EDGE_CHANGE_KINDS = ("added_edges", "removed_edges")

# A row with an `_id` or a `community_id` is one change. Any other row represents `count` unlisted
# changes, so the sum of `count` for a run, kind and scope is the total number of changes.
CHANGES = pa.schema(
    {
        "run_id": _DICTIONARY_TEXT,
        "kind": _DICTIONARY_TEXT,
        "scope": _DICTIONARY_TEXT,
        "count": pa.int32(),
        "_id": _DICTIONARY_TEXT,
        "name": _DICTIONARY_TEXT,
        "bridge_score": pa.int32(),
        "community_id": _DICTIONARY_TEXT,
        "names": pa.large_list(_DICTIONARY_TEXT),
        "other_id": _DICTIONARY_TEXT,
        "other_names": pa.large_list(_DICTIONARY_TEXT),
        "level": pa.int8(),
        "before": pa.int32(),
        "after": pa.int32(),
        "weight": pa.float64(),
    }
)

# The mention statistics of each current topic, in the row order of `TOPICS`. `analysis/activity.py`
# defines the columns. The table is empty if no edge has a timestamp.
ACTIVITY = pa.schema(
    {"first": pa.float64(), "last": pa.float64(), "total": pa.float32(), "recent": pa.float32()}
)

# A topic's state *before* each run that changed it. Its history is reconstructed backwards from the
# current topics, so old rows can be dropped. A size of 0 means that the run created the topic.
HISTORY = pa.schema(
    [
        ("run_id", _DICTIONARY_TEXT),
        ("scope", _DICTIONARY_TEXT),
        ("community_id", _DICTIONARY_TEXT),
        ("size", pa.int32()),
        ("names", pa.large_list(_DICTIONARY_TEXT)),
        *ACTIVITY,
        ("split_from", _DICTIONARY_TEXT),
        ("merged_into", _DICTIONARY_TEXT),
    ]
)

# One row for each entity whose topic path a run changed: its community and its deepest topic
# (`topic_id`) after the run, and its deepest topic (`other_id`) and whole path before the run.
MOVES = pa.schema(
    {
        "run_id": _DICTIONARY_TEXT,
        "kind": _DICTIONARY_TEXT,
        "scope": _DICTIONARY_TEXT,
        "_id": _DICTIONARY_TEXT,
        "community_id": _DICTIONARY_TEXT,
        "topic_id": _DICTIONARY_TEXT,
        "other_id": _DICTIONARY_TEXT,
        "other_community_id": _DICTIONARY_TEXT,
        "other_subtopics": pa.list_(pa.int64()),
    }
)

# The time of the graph's latest mention, and the start of the run that first read it, in Unix
# seconds. The oldest row also marks the time from which `HISTORY` and `MOVES` are complete.
LATEST_MENTIONS = pa.schema({"read_at": pa.float64(), "mention": pa.float64(), "scope": _TEXT})

HISTORY_SCHEMAS = {
    "changes": CHANGES,
    "history": HISTORY,
    "moves": MOVES,
    "activity": ACTIVITY,
    "latest": LATEST_MENTIONS,
}


def to_decoded_schema(schema: pa.Schema) -> pa.Schema:
    """Return `schema` with plain strings for dictionary-encoded ones, as a run processes them."""
    decoded_types = {_DICTIONARY_TEXT: _TEXT, pa.large_list(_DICTIONARY_TEXT): pa.large_list(_TEXT)}
    return pa.schema((field.name, decoded_types.get(field.type, field.type)) for field in schema)


def concatenate_with_schema(schema: pa.Schema, *tables: pa.Table) -> pa.Table:
    """Concatenate `tables` under `to_decoded_schema(schema)`.

    A column that one of `tables` lacks is null, and a column outside `schema` is dropped.
    """
    schema = to_decoded_schema(schema)
    chunks = [schema.empty_table()]
    for table in tables:
        names = [name for name in schema.names if name in table.column_names]
        chunks.append(table.select(names).cast(pa.schema(map(schema.field, names))))
    return pa.concat_tables(chunks, promote_options="default")
