"""Export of the stored entities and edges as GraphML, which Gephi and NetworkX read."""

from collections.abc import Sequence
from typing import TextIO
from xml.sax.saxutils import quoteattr

import duckdb

from athena_analytics.analysis.schemas import BATCH_ROWS
from athena_analytics.interfaces.export import rows
from athena_analytics.interfaces.export.table import NESTED_TYPE_IDS, open_export_workspace
from athena_analytics.runtime.filesystems import Location
from athena_analytics.runtime.progress import Progress
from athena_analytics.scopes import Scope
from athena_analytics.sources.files.graph_formats.xml_graphs import (
    PERCENT_CODE_PATTERN,
    PERCENT_ENCODING_INSTRUCTION,
)
from athena_analytics.stores.result_store import OpenedScope, require_result

# GraphML attribute types by DuckDB type id. Any other type is written as a string.
_GRAPHML_TYPES = {
    "boolean": "boolean",
    "float": "double",
    "double": "double",
    "tinyint": "long",
    "smallint": "long",
    "integer": "long",
    "bigint": "long",
    "uinteger": "long",
}

# XML cannot represent most control characters, so they are percent-encoded. Where the text already
# looks like such an escape, its percent sign is encoded too. Distinct ids therefore stay distinct,
# and the reader can decode both cases.
_XML_MACROS_SQL = r"""
    CREATE MACRO escape_markup(text) AS
        replace(replace(replace(replace(replace(replace(replace(text,
            '&', '&amp;'), '<', '&lt;'), '>', '&gt;'), '"', '&quot;'),
            chr(9), '&#9;'), chr(10), '&#10;'), chr(13), '&#13;');
    CREATE MACRO has_illegal_character(text) AS
        regexp_matches(text, '[\x00-\x08\x0b\x0c\x0e-\x1f\x{fffe}\x{ffff}]');
    CREATE MACRO encode_illegal_characters(text) AS
        CASE WHEN has_illegal_character(text) THEN array_to_string(
            [CASE WHEN has_illegal_character(c) THEN url_encode(c) ELSE c END
                FOR c IN string_split(text, '')], '')
        ELSE text END;
    CREATE MACRO to_xml(text) AS escape_markup(
        encode_illegal_characters(regexp_replace(text, '%((25)*(CODES))', '%25\1', 'g')))
""".replace("CODES", PERCENT_CODE_PATTERN)


def export_graphml(
    partitions: Sequence[OpenedScope], output: Location, threads: int, progress: Progress
) -> tuple[int, int]:
    """Write the graph in `partitions` to `output`, and return its vertex count and edge count."""
    with (
        open_export_workspace(output, threads) as (connection, temporary_path),
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        connection.execute(_XML_MACROS_SQL)
        entities = rows.select_entities(connection, partitions, output.suffix)
        nodes = entities.select("coalesce(name, _id) AS label, *")
        edges = rows.select_edges(connection, partitions, output.suffix)
        # If an id occurs in several scopes, each node id is the JSON list [tenant, user, id].
        [(has_shared_ids,)] = connection.sql(
            "SELECT count(*) > count(DISTINCT _id) FROM entities"
        ).fetchall()
        id_template = (
            'to_xml(to_json([tenant, "user", {}])::VARCHAR)' if has_shared_ids else "to_xml({})"
        )
        node_keys, node_data_sql = _declare_attributes("node", nodes)
        edge_keys, edge_data_sql = _declare_attributes("edge", edges)
        node_elements = nodes.select(
            f"""concat('<node id="', {id_template.format("_id")}, '">',
                {node_data_sql}, '</node>\n')"""
        )
        edge_elements = edges.select(
            f"""concat('<edge source="', {id_template.format("_from")},
                '" target="', {id_template.format("_to")}, '">', {edge_data_sql}, '</edge>\n')"""
        )
        direction = "directed" if require_result(partitions[0].record).directed else "undirected"
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n')
        file.write(f"<?{PERCENT_ENCODING_INSTRUCTION}?>\n")
        file.write('<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n')
        file.write(f'{node_keys}{edge_keys}<graph edgedefault="{direction}">\n')
        vertex_count = _write_elements(file, node_elements, progress, 0)
        edge_count = _write_elements(file, edge_elements, progress, vertex_count)
        file.write("</graph>\n</graphml>\n")
    return vertex_count, edge_count


def _write_elements(
    file: TextIO, elements: duckdb.DuckDBPyRelation, progress: Progress, progress_offset: int
) -> int:
    """Write the only column of `elements` to `file`, and return the number of rows."""
    element_count = 0
    for batch in elements.to_arrow_reader(BATCH_ROWS):
        progress("writing GraphML", progress_offset + element_count)
        file.writelines(batch[0].to_pylist())
        element_count += len(batch)
    return element_count


def _declare_attributes(domain: str, relation: duckdb.DuckDBPyRelation) -> tuple[str, str]:
    """Return the `<key>` elements for the columns of `relation`, and SQL for a row's `<data>`.

    `domain` is `node` or `edge`. Columns whose names start with `_` are skipped, and a null value
    produces no `<data>` element.
    """
    key_elements = []
    data_expressions = []
    for name, column_type in zip(relation.columns, relation.types, strict=True):
        if name.startswith("_"):
            continue
        graphml_type = _GRAPHML_TYPES.get(column_type.id, "string")
        value_sql = f'"{name}"'
        if column_type.id in NESTED_TYPE_IDS:
            value_sql = f"to_json({value_sql})"
        value_sql = f"{value_sql}::VARCHAR"
        if graphml_type == "string":
            value_sql = f"to_xml({value_sql})"
        # Nodes and edges both have `tenant` and `user`, and key ids must be unique.
        key_id = quoteattr(f"{domain}_{name}" if name in Scope._fields else name)
        declaration = f'attr.name={quoteattr(name)} attr.type="{graphml_type}"'
        key_elements.append(f'<key id={key_id} for="{domain}" {declaration}/>\n')
        data_expressions.append(f"'<data key={key_id}>' || {value_sql} || '</data>'")
    return "".join(key_elements), ", ".join(data_expressions)
