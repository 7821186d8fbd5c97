"""The schemas of a snapshot's tables.

Adding a column takes one line here, plus the code that fills it. A column that a snapshot lacks
reads as null, and a table that it lacks reads as empty.

A topic's id is compact JSON text, because another job's ids may be of any type: `7` and `"7"`
differ, and an integer has no fractional part. A position is a row index of `entities`. `scope` is
null in a stored partition; `scope_batch.py` describes its use in a run.
"""

import pyarrow as pa

from athena_analytics.graph.edge_attributes import EDGE_ATTRIBUTES
from athena_analytics.snapshot.history_schema import HISTORY_SCHEMAS

TEXT = pa.large_string()

# One row for each vertex, in the byte order of `_id`. Weights are decayed to the record's
# `weights_as_of`, if that is set.
ENTITIES = pa.schema(
    {
        "_id": TEXT,
        "name": TEXT,
        "community_id": TEXT,
        "is_bridge": pa.bool_(),
        "bridge_score": pa.int32(),
        "subtopics": pa.list_(pa.int64()),  # Its `topic_path` without the community.
        "scope": TEXT,
        "weight": pa.float64(),  # The sum of its pairs' weights.
        "degree": pa.int32(),  # The number of its neighbours.
        # Its centrality in each topic of its path, from the top down.
        "centrality": pa.list_(pa.float64()),
        "own_weight": pa.float64(),  # Its weight to its own community.
        # The next four columns are null unless it is a bridge.
        "next_id": TEXT,  # The other community to which it has the highest weight.
        "next_weight": pa.float64(),
        "importance": pa.float64(),
        "joins": TEXT,  # The other community in which it has the most neighbours.
        "alias_of": pa.int32(),  # If it has aliases, the lowest position among itself and them.
        "statements": TEXT,  # JSON, as `graph/statements.py` describes it.
    }
)

# The edges that the run used, in input order. Weights are not decayed. `time` is when an edge was
# last seen, and `created` when it was first seen, in Unix seconds.
EDGES = pa.schema(
    {"source": pa.int32(), "target": pa.int32()}
    | {role: item.arrow_type for role, item in EDGE_ATTRIBUTES.items() if not item.is_expiry}
    | {"relation": pa.dictionary(pa.int32(), TEXT)}
)

# One row for each topic at any level, in no particular order.
TOPICS = pa.schema(
    {
        "community_id": TEXT,
        "size": pa.int64(),
        "level": pa.int64(),  # 1 for a community.
        "parent": TEXT,
        "child_count": pa.int64(),
        "scope": TEXT,
        "label": TEXT,
        "names": pa.large_list(TEXT),  # The entity names that form the label.
        "name_ids": pa.large_list(TEXT),  # The ids of those entities.
        "weight": pa.float64(),  # The sum of its members' weights.
        "cohesion": pa.float64(),  # The fraction of its members' neighbours that are members.
        "collections": pa.large_list(pa.struct({"name": TEXT, "size": pa.int32()})),
        # Its best-connected members, its top bridges and its strongest links.
        "members": pa.large_list(pa.struct({"_id": TEXT, "name": TEXT, "degree": pa.int32()})),
        "bridges": pa.large_list(
            pa.struct({"_id": TEXT, "name": TEXT, "bridge_score": pa.int32()})
        ),
        "links": pa.large_list(pa.struct({"community_id": TEXT, "edges": pa.int64()})),
    }
)

# Only a result that was stored without its edges has this table. A row has a bridge's neighbour
# count in one adjacent community, and the positions of its highest-weight neighbours there.
JOINS = pa.schema({"bridge": pa.int32(), "neighbours": pa.int32(), "via": pa.list_(pa.int32())})

# The pairs from `analysis/duplicates.py`, if the scope is small enough for a run to list them all.
DUPLICATES = pa.schema({"first": pa.int32(), "second": pa.int32(), "reason": pa.int8()})

SCHEMAS = {
    "entities": ENTITIES,
    "edges": EDGES,
    "topics": TOPICS,
    "joins": JOINS,
    "duplicates": DUPLICATES,
    **HISTORY_SCHEMAS,
}


def get_stage_table_name(stage_name: str) -> str:
    """Return the table name for `stage_name`. That table has one row for each entity position."""
    return f"stage-{stage_name}"
