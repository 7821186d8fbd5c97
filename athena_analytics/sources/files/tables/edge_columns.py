"""Assignment of roles to the columns of an edge table."""

from collections.abc import Mapping, Sequence

import pyarrow.compute as pc

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.hints import Hint
from athena_analytics.settings.selection import EDGE_ROLES, Selection
from athena_analytics.sources.edges import (
    EXPIRY_ATTRIBUTES,
    get_edge_attribute_names,
    get_expected_attribute_names,
)
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.streams import File, format_excerpt
from athena_analytics.sources.files.tables import columns
from athena_analytics.sources.files.tables.cells import (
    COLUMNS_HINT,
    is_castable_to_string,
    read_strings,
)
from athena_analytics.sources.files.tables.table import Table

ENDPOINT_ROLES = ("source", "target")
# The edge text columns of Graphiti, Cognee, GraphRAG and LightRAG, which are joined as the context.
CONTEXT_FALLBACK_NAMES = (
    "fact",
    "fact_text",
    "edge_text",
    "description",
    "relationship_description",
    "keywords",
)
# The columns with the time from which a fact is true, which take precedence over `created_at`.
_VALID_AT_NAMES = ("valid_at", "valid_from")
# The columns with a relation's own name, for an edge whose type is generic. The capital letter
# excludes the synonyms of "name".
_RELATION_NAME_COLUMNS = ("relationship_name", "Name")
# The values of Gephi's `Type` column, and whether each denotes a directed edge.
IS_DIRECTED_BY_GEPHI_TYPE = {"directed": True, "undirected": False, "mutual": False}

_DISABLED_COLUMN = "-"


def assign_edge_roles(
    table: Table, selection: Selection, diagnostics: ReadDiagnostics
) -> tuple[list[str], dict[str, int]]:
    """Return the effective column names of `table`, and the column index of each role.

    `selection.columns` takes precedence over the roles that the format declares, and those over
    known column names. The roles are among `EDGE_ROLES`, `CONTEXT_FALLBACK_NAMES`,
    `EXPIRY_ATTRIBUTES`, "valid_at", "relation_name" and "direction".

    Raises:
        InputError: An endpoint, or a column that `selection` requires, is missing.
    """
    names = list(table.column_names)
    indexes = dict(table.declared_roles)
    has_declared_endpoints = table.has_header and bool(table.declared_roles)
    positional_names = [] if has_declared_endpoints else columns.get_positional_columns(selection)
    if positional_names:
        applicable_names = positional_names[: len(names)]
        indexes = {role: index for index, role in enumerate(applicable_names) if role in EDGE_ROLES}
        names[: len(positional_names)] = applicable_names
    named_columns = columns.get_named_columns(selection, *EDGE_ROLES)
    for role, name in named_columns.items():
        if name != _DISABLED_COLUMN:
            indexes[role] = require_column(table, name)
    if "source" not in indexes or "target" not in indexes:
        indexes = _infer_endpoints(table, indexes, bool(positional_names), diagnostics) | indexes
    if not table.has_header:
        for role, index in indexes.items():
            names[index] = role

    has_column_names = table.has_header or bool(positional_names)
    if "weight" in get_expected_attribute_names(selection) and not has_column_names:
        indexes.pop("weight", None)  # An unnamed third column is not the `weight_attribute`.
    _infer_attribute_roles(table, names, indexes, named_columns, selection)
    for role, name in named_columns.items():
        if name == _DISABLED_COLUMN and role not in ENDPOINT_ROLES:
            indexes.pop(role, None)
    if not has_declared_endpoints:
        _validate_required_roles(table, names, indexes, selection)
    return names, indexes


def require_column(table: Table, name: str) -> int:
    """Return the index of the column `name` from the `columns` setting, or raise `InputError`."""
    index = columns.find_column(table.column_names, name)
    if index is None:
        raise InputError(
            f"{table.file} has no column {name!r}"
            f" (columns: {columns.format_names(table.column_names)}).",
            Hint("check {}", "columns"),
            code=ErrorCode.MISSING_ATTRIBUTE,
        )
    return index


def reject_vertex_table(file: File, names: Sequence[str], *, include_probable: bool = True) -> None:
    """Raise `InputError` if `names` are of a vertex table, whose rows would be read as edges.

    With `include_probable`, it suffices that the first column is an id or a name.
    """
    names = [name for name in names if name]
    key_indexes = (columns.find_id_column(names), columns.find_column(names, "name"))
    is_probable = 0 in key_indexes
    has_id_and_name = None not in key_indexes
    is_certain = (is_probable and has_id_and_name) or "id" in columns.find_neo4j_roles(names)
    is_vertex_table = is_certain or (include_probable and is_probable)
    if not is_vertex_table or columns.find_endpoint_columns(names):
        return
    hints = [Hint("pass it with {} in addition to an edge table", "vertices")]
    if not is_certain:
        hints.append(Hint("specify the endpoint columns with {}", "columns"))
    raise InputError(
        f"{file} is not an edge table: its columns {columns.format_names(names)} are those of a"
        " vertex table.",
        *hints,
        code=ErrorCode.UNSUPPORTED_FORMAT,
    )


def _infer_endpoints(
    table: Table, indexes: Mapping[str, int], is_positional: bool, diagnostics: ReadDiagnostics
) -> dict[str, int]:
    """Return the endpoints' indexes by name, or for a text file the first two columns.

    `indexes` has the roles assigned so far. Without a header, the third column is the weight.
    """
    names = table.column_names
    pairs = columns.find_endpoint_columns(names)
    has_endpoint = "source" in indexes or "target" in indexes
    can_use_first_columns = table.row_unit == "line" and not has_endpoint
    if is_positional or not (pairs or can_use_first_columns):
        if not indexes:
            reject_vertex_table(table.file, names)
        raise InputError(
            f"{table.file} lacks a source or a target column"
            f" (columns: {columns.format_names(names)}).",
            COLUMNS_HINT,
            code=ErrorCode.MISSING_ATTRIBUTE,
        )
    if not pairs:
        if not table.has_header:
            return {"source": 0, "target": 1, "weight": 2}
        cause = f"In {table.file}, the endpoints were read from {_format_pair(names, (0, 1))}"
        diagnostics.add_warning(cause, COLUMNS_HINT)
        return {"source": 0, "target": 1}
    if len(pairs) > 1 and not has_endpoint:
        diagnostics.add_warning(
            f"In {table.file}, the endpoints were read from {_format_pair(names, pairs[0])},"
            f" not from {_format_pair(names, pairs[1])}",
            COLUMNS_HINT,
        )
    source_index, target_index = pairs[0]
    return {"source": source_index, "target": target_index}


def _infer_attribute_roles(
    table: Table,
    names: Sequence[str],
    indexes: dict[str, int],
    named_columns: Mapping[str, str],
    selection: Selection,
) -> None:
    """Add to `indexes` the roles that match an unassigned one of `names`.

    A role in `named_columns` is not searched for under its input name.
    """
    unassigned_names = ["" if i in indexes.values() else name for i, name in enumerate(names)]
    neo4j_roles = columns.find_neo4j_roles(unassigned_names)
    if "_type" in unassigned_names:  # APOC's relation column.
        indexes.setdefault("relation", unassigned_names.index("_type"))
    elif "relation" in neo4j_roles:
        indexes.setdefault("relation", neo4j_roles["relation"])

    assigned_roles = {*indexes, *named_columns}
    input_names = get_edge_attribute_names(selection)
    has_context_column = columns.find_column(unassigned_names, input_names["context"]) is not None
    if "context" not in assigned_roles and not has_context_column:
        input_names |= {name: name for name in CONTEXT_FALLBACK_NAMES}
    if "ended" not in assigned_roles:
        input_names |= {name: name for name in EXPIRY_ATTRIBUTES}
    elif "ended" in indexes and columns.normalize_name(names[indexes["ended"]]) == "valid":
        indexes["valid"] = indexes.pop("ended")
    for role, name in input_names.items():
        if role not in assigned_roles:
            index = columns.find_column(unassigned_names, name)
            if index is not None:
                indexes[role] = index

    type_index = columns.find_column(unassigned_names, "type")
    if type_index is not None and type_index not in indexes.values():
        type_role = "direction" if _is_direction_column(table, type_index) else "relation"
        indexes.setdefault(type_role, type_index)
    unassigned_names = ["" if i in indexes.values() else name for i, name in enumerate(names)]
    name_index = _find_any_column(unassigned_names, _RELATION_NAME_COLUMNS)
    if name_index is not None and "relation" not in named_columns:
        indexes["relation_name" if "relation" in indexes else "relation"] = name_index
    valid_at_index = _find_any_column(unassigned_names, _VALID_AT_NAMES)
    is_default_created = "created" not in assigned_roles and input_names["created"] == "created_at"
    if valid_at_index is not None and is_default_created:
        indexes["valid_at"] = valid_at_index
        indexes.setdefault("created", valid_at_index)


def _find_any_column(names: Sequence[str], requested_names: Sequence[str]) -> int | None:
    """Return the index in `names` of the first of `requested_names` that has a match."""
    indexes = (columns.find_column(names, name) for name in requested_names)
    return next((index for index in indexes if index is not None), None)


def _validate_required_roles(
    table: Table, names: Sequence[str], indexes: Mapping[str, int], selection: Selection
) -> None:
    """Raise `InputError` if `indexes` lacks a weight or a relation that `selection` requires."""
    settings_by_role = {}
    if "weight" in get_expected_attribute_names(selection):
        settings_by_role["weight"] = "weight_attribute"
    if selection.relations:
        settings_by_role["relation"] = "relations"
    for role, setting in settings_by_role.items():
        if role not in indexes:
            raise InputError(
                f"{table.file} has no column {get_edge_attribute_names(selection)[role]!r}"
                f" (columns: {columns.format_names(names)}).",
                Hint("check {}", setting),
                COLUMNS_HINT,
                code=ErrorCode.MISSING_ATTRIBUTE,
            )


def _format_pair(names: Sequence[str], indexes: tuple[int, int]) -> str:
    source_name, target_name = (format_excerpt(names[index]) for index in indexes)
    return f"the columns {source_name!r} and {target_name!r}"


def _is_direction_column(table: Table, column_index: int) -> bool:
    """Return whether the first rows of `column_index` are Gephi's edge types, not relations."""
    for chunk in table.read_chunks(ReadDiagnostics()):
        if len(chunk.row_numbers) and is_castable_to_string(chunk.columns[column_index]):
            values = pc.unique(pc.utf8_lower(read_strings(table, chunk, column_index)))
            return set(values.to_pylist()) <= {*IS_DIRECTED_BY_GEPHI_TYPE, "", None}
    return False
