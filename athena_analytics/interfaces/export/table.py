"""Export of one table of the stored result, to a file or as an Arrow table."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.interfaces.export import rows
from athena_analytics.interfaces.export.atomic_file import write_atomically
from athena_analytics.runtime import duckdb_connection
from athena_analytics.runtime.filesystems import Location
from athena_analytics.stores.result_store import OpenedScope

COPY_OPTIONS_BY_SUFFIX = {
    ".jsonl": "FORMAT json",
    ".csv": "FORMAT csv, HEADER",
    ".parquet": "FORMAT parquet",
}
# The ids of the DuckDB types that text formats represent as JSON.
NESTED_TYPE_IDS = ("list", "array", "struct", "map")


def export_table(
    partitions: Sequence[OpenedScope], table_name: str, output: Location, threads: int
) -> int:
    """Write the table `table_name` of `partitions` to `output`, and return the number of rows.

    The suffix of `output` selects the format, and must be a key of `COPY_OPTIONS_BY_SUFFIX`.
    """
    suffix = output.suffix.lower()
    with open_export_workspace(output, threads) as (connection, temporary_path):
        relation = rows.SELECTORS_BY_TABLE[table_name](connection, partitions, suffix)
        if suffix == ".csv":
            relation = relation.select(_build_csv_projection(relation))
        connection.register("exported_rows", relation)
        path_sql = duckdb_connection.quote_sql_string(str(temporary_path))
        statement = f"COPY exported_rows TO {path_sql} ({COPY_OPTIONS_BY_SUFFIX[suffix]})"
        [(row_count,)] = connection.execute(statement).fetchall()
    return int(row_count)


def build_result_table(
    partitions: Sequence[OpenedScope], threads: int, table_name: str = "entities"
) -> pa.Table:
    """Return the table `table_name` of `partitions`, with the rows and columns of a Parquet export.

    Stage columns keep their Arrow types.
    """
    with duckdb_connection.open_duckdb(threads) as connection:
        relation = rows.SELECTORS_BY_TABLE[table_name](connection, partitions, ".parquet")
        table = relation.to_arrow_table()
    if table_name != "entities":
        return table
    column_types = {
        name: values.type
        for partition in partitions
        for name, values in rows.get_stage_columns(partition).items()
    }
    column_types["topic_path"] = pa.list_(table["community_id"].type)
    fields = [(field.name, column_types.get(field.name, field.type)) for field in table.schema]
    return table.cast(pa.schema(fields))


@contextmanager
def open_export_workspace(
    output: Location, threads: int
) -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """Yield a DuckDB connection, and a temporary path that is moved to `output` on success."""
    with (
        write_atomically(output) as temporary_path,
        duckdb_connection.open_duckdb(threads) as connection,
    ):
        # A result larger than memory spills next to the temporary file, which must be writable.
        spill_directory = temporary_path.with_name("spill")
        connection.execute(
            f"SET temp_directory = {duckdb_connection.quote_sql_string(str(spill_directory))}"
        )
        try:
            yield connection, temporary_path
        except duckdb.IOException as error:
            # DuckDB embeds the OS error message in JSON, together with the temporary path.
            match = re.search(r'": ([^"]+)(","errno"|$)', str(error))
            reason = match[1] if match else error
            raise AnalyticsError(
                f"Cannot write {output}: {reason}.", code=ErrorCode.IO_ERROR
            ) from None


def _build_csv_projection(relation: duckdb.DuckDBPyRelation) -> str:
    """Return a SELECT list for the columns of `relation` that is safe to open in a spreadsheet.

    Nested values become JSON. Text that would be evaluated as a formula is prefixed with `'`.
    """
    expressions = []
    for name, column_type in zip(relation.columns, relation.types, strict=True):
        value_sql = f'"{name}"'
        if column_type.id in NESTED_TYPE_IDS:
            value_sql = f"to_json({value_sql})"
        elif column_type.id == "varchar":
            value_sql = rf"regexp_replace({value_sql}, '^(\s*[=+\-@]|[\t\r])', '''\1')"
        expressions.append(f'{value_sql} AS "{name}"')
    return ", ".join(expressions)
