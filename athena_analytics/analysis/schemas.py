"""The Arrow schemas of the vertices that a run reads, and helpers for their tables.

`snapshot/schema.py` has the schemas of the tables that a run stores.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.graph.types import Vertices
from athena_analytics.snapshot.schema import ENTITIES
from athena_analytics.snapshot.schema import TEXT as TEXT
from athena_analytics.snapshot.scope_batch import make_vertex_keys

BATCH_ROWS = 65_536

# The vertex batches of a `Source`. `name` is null if a document has none, and `community_id` is
# JSON text. Missing bridge fields are read as false and 0, as they always are from files. A
# non-integer score is read as -1, so that it is rewritten. `graph/statements.py` describes
# `statements`. Requested attributes follow as `pa.json_()` columns, named by
# `format_attribute_column`.
VERTICES = pa.schema(
    [
        ("_id", TEXT),
        ("name", TEXT),
        ("community_id", TEXT),
        ("is_bridge", pa.bool_()),
        ("bridge_score", pa.int32()),
        ("statements", TEXT),
    ]
)

# The columns that identify an entity, and those that are written back to it.
RESULT_COLUMNS = ("_id", "name", "community_id", "is_bridge", "bridge_score")

# The columns of the stored entity table that the next run reads.
STORED_ENTITIES = pa.schema(
    map(ENTITIES.field, [*RESULT_COLUMNS, "subtopics", "scope", "weight", "degree"])
)


def format_attribute_column(name: str) -> str:
    """Return the column name for the attribute `name`, prefixed to avoid the built-in columns."""
    return f"@{name}"


def get_column_array(table: pa.Table, name: str) -> pa.Array:
    """Return the column `name` of `table` as one array, without a copy if it has one chunk."""
    chunks = table[name]
    return chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()


def get_keys(vertices: pa.Table) -> pa.Array:
    """Return a key from the `scope` and `_id` of each of `vertices`. In one scope, it is the id."""
    return make_vertex_keys(get_column_array(vertices, "_id"), get_column_array(vertices, "scope"))


def to_record_batch(table: pa.Table) -> pa.RecordBatch:
    """Return `table` as exactly one record batch, even if it is empty."""
    return pa.record_batch({name: get_column_array(table, name) for name in table.column_names})


def get_alias_representatives(entities: pa.Table) -> Vertices:
    """Return for each of `entities` the min position among itself and its aliases."""
    positions = pa.array(np.arange(len(entities), dtype=np.int32))
    return np.array(pc.coalesce(entities["alias_of"], positions), np.int32)
