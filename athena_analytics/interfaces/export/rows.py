"""The exported tables, as DuckDB queries over the Arrow tables of the partitions.

Each `select_*` function registers its inputs on `connection`. Its `suffix` is that of the output
file, and determines how topic ids of mixed types are represented.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from athena_analytics.analysis import decay
from athena_analytics.analysis.owner_columns import make_owner_columns
from athena_analytics.analysis.schemas import RESULT_COLUMNS, get_column_array
from athena_analytics.snapshot.history_schema import CHANGES, concatenate_with_schema
from athena_analytics.snapshot.scope_batch import replace_column
from athena_analytics.stores.result_store import OpenedScope
from athena_analytics.stores.run_record import RunRecord

type TableSelector = Callable[[DuckDBPyConnection, Sequence[OpenedScope], str], DuckDBPyRelation]


def select_entities(
    connection: DuckDBPyConnection, partitions: Sequence[OpenedScope], suffix: str
) -> DuckDBPyRelation:
    """Return the entities of `partitions` with stage values and topics, by scope and `_id`."""

    def build_entity_table(partition: OpenedScope) -> pa.Table:
        table = partition.snapshot.entities.select([*RESULT_COLUMNS, "subtopics"])
        for name, values in get_stage_columns(partition).items():
            table = table.append_column(name, values)
        return table

    _register_scopes(connection, partitions)
    _register_tables(connection, "entities", map(build_entity_table, partitions))
    label_tables = (
        partition.snapshot.topics.select(["community_id", "label", "parent"])
        for partition in partitions
    )
    labels = _register_tables(connection, "labels", label_tables)
    is_top_level = get_column_array(labels, "parent").is_null()
    id_type = _TopicIdType(get_column_array(labels, "community_id").filter(is_top_level), suffix)
    community_id_sql = id_type.cast_column("e.community_id")
    subtopics_sql = f"coalesce(subtopics, [])::{id_type.path_element_type}[]"
    path_sql = f"list_prepend(({community_id_sql})::{id_type.path_element_type}, {subtopics_sql})"
    return connection.sql(f"""
        SELECT e.* EXCLUDE (subtopics, scope) REPLACE ({community_id_sql} AS community_id),
            CASE WHEN e.community_id IS NOT NULL THEN {path_sql} END AS topic_path,
            community.label AS community_label, topic.label AS topic_label, tenant, s.user
        FROM entities AS e JOIN scopes AS s USING (scope)
            LEFT JOIN labels AS community
                ON community.scope = e.scope AND community.community_id = e.community_id
            LEFT JOIN labels AS topic ON topic.scope = e.scope
                AND topic.community_id = coalesce(subtopics[-1]::VARCHAR, e.community_id)
        ORDER BY e.scope, e._id""")


def select_topics(
    connection: DuckDBPyConnection, partitions: Sequence[OpenedScope], suffix: str
) -> DuckDBPyRelation:
    """Return the topics of `partitions`, ordered by scope, level and descending size."""
    _register_scopes(connection, partitions)
    tables = (partition.snapshot.topics.drop_columns("scope") for partition in partitions)
    topics = _register_tables(connection, "topics", tables)
    id_type = _TopicIdType(get_column_array(topics, "community_id"), suffix)
    return connection.sql(f"""
        SELECT {id_type.cast_column("community_id")} AS community_id, label, names, size, level,
            {id_type.cast_column("parent")} AS parent, child_count, tenant, cohesion,
            weight * decay_factor AS weight, s.user
        FROM topics JOIN scopes AS s USING (scope)
        ORDER BY scope, level, size DESC, topics.community_id""")


def select_edges(
    connection: DuckDBPyConnection, partitions: Sequence[OpenedScope], _suffix: str
) -> DuckDBPyRelation:
    """Return the edges of `partitions` with the weights the run used, by scope and endpoints."""

    def build_edge_table(partition: OpenedScope) -> pa.Table:
        record = partition.record
        table = partition.snapshot.edges
        if not (record and record.selection and record.weights_as_of is not None):
            return table
        weights = decay.apply_decay(
            table["weight"].to_numpy(),
            table["time"].to_numpy(),
            record.selection,
            record.weights_as_of,
        )
        return replace_column(table, "weight", pa.array(weights * _get_decay_factor(record)))

    _register_scopes(connection, partitions)
    _register_tables(connection, "edges", map(build_edge_table, partitions))
    id_columns = (partition.snapshot.entities["_id"] for partition in partitions)
    id_tables = (
        pa.table({"position": np.arange(len(ids), dtype=np.int32), "_id": ids})
        for ids in id_columns
    )
    _register_tables(connection, "ids", id_tables)
    return connection.sql(f"""
        SELECT sources._id AS _from, targets._id AS _to, relation::VARCHAR AS relation, context,
            weight, confidence, {_build_timestamp_sql("time")} AS last_seen,
            {_build_timestamp_sql("created")} AS created_at, tenant, s.user
        FROM edges AS e JOIN scopes AS s USING (scope)
            JOIN ids AS sources ON sources.scope = e.scope AND source = sources.position
            JOIN ids AS targets ON targets.scope = e.scope AND target = targets.position
        ORDER BY e.scope, 1, 2, 3, 4, 5, 6, 7, 8""")


def select_changes(
    connection: DuckDBPyConnection, partitions: Sequence[OpenedScope], suffix: str
) -> DuckDBPyRelation:
    """Return the changes of `partitions`, ordered by run, scope, kind and descending weight.

    A row without an id holds only a count of changes.
    """
    _register_scopes(connection, partitions)
    tables = (
        concatenate_with_schema(CHANGES, partition.snapshot.get_table("changes")).drop_columns(
            "scope"
        )
        for partition in partitions
    )
    change_table = _register_tables(connection, "changes", tables)
    id_columns = [get_column_array(change_table, name) for name in ("community_id", "other_id")]
    id_type = _TopicIdType(pa.concat_arrays(id_columns), suffix)
    return connection.sql(f"""
        SELECT run_id, kind, tenant, count, _id, name,
            {id_type.cast_column("community_id")} AS community_id,
            array_to_string(names, ', ') AS label, {id_type.cast_column("other_id")} AS other_id,
            array_to_string(other_names, ', ') AS other_label, level, before, after, bridge_score,
            s.user
        FROM changes JOIN scopes AS s USING (scope)
        ORDER BY run_id, scope, kind, weight DESC, _id, 7""")


SELECTORS_BY_TABLE: dict[str, TableSelector] = {
    "entities": select_entities,
    "topics": select_topics,
    "edges": select_edges,
    "changes": select_changes,
}


def get_stage_columns(partition: OpenedScope) -> dict[str, pa.ChunkedArray]:
    """Return the columns of the successful stages in `partition`, by name, in execution order."""
    stage_reports = partition.record.stages if partition.record else {}
    columns: dict[str, pa.ChunkedArray] = {}
    for stage_name, report in stage_reports.items():
        table = partition.snapshot.get_stage_values(stage_name) if report.state == "done" else None
        if table is not None:
            columns |= {name: table[name] for name in table.column_names}
    return columns


def _register_scopes(connection: DuckDBPyConnection, partitions: Sequence[OpenedScope]) -> None:
    """Register the table `scopes`: the index, decay factor and owner of each of `partitions`."""
    indexes = np.arange(len(partitions), dtype=np.int32)
    decay_factors = [_get_decay_factor(partition.record) for partition in partitions]
    columns = {
        "scope": indexes,
        "decay_factor": pa.array(decay_factors, pa.float64()),
        **make_owner_columns([partition.scope for partition in partitions], indexes),
    }
    connection.register("scopes", pa.table(columns))


def _register_tables(
    connection: DuckDBPyConnection, name: str, tables: Iterable[pa.Table]
) -> pa.Table:
    """Register the concatenation of `tables` as `name`, and return it.

    An added column `scope` has the index in `tables` of the table that each row came from.
    """
    chunks = [
        table.append_column("scope", pa.repeat(pa.scalar(index, pa.int32()), len(table)))
        for index, table in enumerate(tables)
    ]
    concatenated = pa.concat_tables(chunks, promote_options="permissive")
    if len(chunks) > 1:  # DuckDB has an overhead for each chunk.
        concatenated = concatenated.combine_chunks()
    connection.register(name, concatenated)
    return concatenated


class _TopicIdType:
    """The SQL type in which to export topic ids, which are stored as JSON text.

    Ids are integers, unless they were precomputed by another job. Ids of mixed types are exported
    as JSON, so that 7 and "7" stay distinct.

    Attributes:
        path_element_type: The SQL type of the elements of `topic_path`.
    """

    def __init__(self, json_ids: pa.Array, suffix: str) -> None:
        if not pc.match_substring_regex(json_ids, r"^-?\d{1,18}$").false_count:
            self._cast_template = "{}::BIGINT"
            self.path_element_type = "BIGINT"
        elif not pc.starts_with(json_ids, '"').false_count:
            self._cast_template = "({}::JSON ->> '$')"
            self.path_element_type = "VARCHAR"
        else:
            self._cast_template = "{}::JSON" if suffix == ".jsonl" else "{}"
            self.path_element_type = "VARCHAR" if suffix == ".parquet" else "JSON"

    def cast_column(self, column_name: str) -> str:
        """Return SQL that casts the id column `column_name` to this type."""
        return self._cast_template.format(column_name)


def _get_decay_factor(record: RunRecord | None) -> float:
    """Return the factor that decays stored weights to the reference time of `record`."""
    if record is None or record.selection is None:
        return 1.0
    return decay.compute_clock_factor(record.selection, record.weights_as_of)


def _build_timestamp_sql(column_name: str) -> str:
    """Return SQL that converts `column_name` from seconds since 1970 to a UTC timestamp."""
    return f'make_timestamp(round("{column_name}" * 1e6)::BIGINT)'
