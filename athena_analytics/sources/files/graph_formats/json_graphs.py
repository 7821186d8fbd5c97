"""The parser for graphs in JSON, whose lists and keys differ from tool to tool."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.hints import Hint
from athena_analytics.settings.selection import EDGE_ROLES, VERTEX_ROLES, Selection
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.graph_formats.elements import (
    GraphElement,
    ParsedTables,
    build_tables,
    make_owner_predicate,
)
from athena_analytics.sources.files.graph_formats.json_layouts import (
    CONTAINER_KEYS,
    ID_KEYS,
    LAYOUTS,
    NODE_LINK,
    JsonLayout,
    choose_layout_by_id,
    get_path,
    match_layouts,
)
from athena_analytics.sources.files.graph_formats.json_records import (
    Record,
    RecordLists,
    expand_edge,
    expand_vertex,
    is_memory,
    read_records,
)
from athena_analytics.sources.files.graph_formats.mem0_memories import (
    MEMORY_KEYS,
    build_memory_vertices,
)
from athena_analytics.sources.files.graph_formats.reader import Parser, make_size_estimator
from athena_analytics.sources.files.streams import File
from athena_analytics.sources.files.tables.columns import format_names, get_named_columns
from athena_analytics.sources.files.unread_text import find_text_fields

_MEM0_LAYOUT = next(layout for layout in LAYOUTS if layout.name == "mem0 JSON")
_MAX_SAMPLED_VERTICES = 100

_estimate_size = make_size_estimator(
    rb'"(id|name|key)"',
    rb'"(source\w*|from|start\w*|subject\w*|head)"|\[\s*"',
    bytes_per_element=500,
    bytes_per_input_byte=8,
)


def make_json_parser(selection: Selection, vertex_files: Sequence[File] = ()) -> Parser:
    """Return the parser of a JSON file under `selection`, which adds the `vertex_files`."""
    return Parser(
        partial(_parse_json, selection, vertex_files), _estimate_size, tuple(vertex_files)
    )


def _parse_json(
    selection: Selection, vertex_files: Sequence[File], file: File, diagnostics: ReadDiagnostics
) -> ParsedTables:
    """Detect the layout of `file`, record it in `diagnostics`, and return the file's tables."""
    row_unit: str | None
    row_unit, records = read_records(file)
    root = records[0][1] if len(records) == 1 else {}
    lists = _find_lists(file, records, selection)
    if lists.graph_count:
        row_unit = "element" if lists.mixed else None
        records = list(enumerate(lists.mixed, 1))
    diagnostics.add_unread_text_warning(file, lists.unread_keys)
    for vertex_file in vertex_files:
        lists.vertices += [value for _, value in read_records(vertex_file)[1]]
    layout, vertex_records, edge_records = _classify_records(file, lists, records, selection)
    diagnostics.input_summary["format"] = (_MEM0_LAYOUT if lists.memories else layout).name

    named_columns = get_named_columns(selection, *EDGE_ROLES, *VERTEX_ROLES)
    converter = _RecordConverter(file, layout, row_unit, tuple(named_columns.values()))
    edges = [converter.to_edge(record) for record in edge_records]
    id_path = named_columns.get("id") or _choose_id_path(layout, vertex_records, edges)
    if _has_positional_ids(layout, vertex_records, edges):
        id_path = "id"
        vertex_records = [(number, node | {id_path: number - 1}) for number, node in vertex_records]
    vertices = [converter.to_vertex(record, id_path) for record in vertex_records]
    allow_duplicates = id_path == "name" or lists.graph_count > 1 or not vertices
    vertices = vertices or converter.collect_embedded_vertices(edge_records, edges)
    if lists.memories:
        allow_duplicates = True
        vertices += _convert_memories(converter, lists.memories, edges, selection, diagnostics)
    is_undirected = (
        get_path(root, "directed") is False or get_path(root, "options.type") == "undirected"
    )
    return build_tables(
        file,
        vertices or None,
        edges,
        [not is_undirected],
        row_unit=row_unit,
        id_attribute=id_path.rpartition(".")[2],
        allow_duplicates=allow_duplicates,
    )


def _find_lists(file: File, records: list[Record], selection: Selection) -> RecordLists:
    """Return the lists inside `records`. There are none if the records are edges themselves."""
    lists = RecordLists()
    values = [value for _, value in records]
    if match_layouts(values, selection) or any(map(is_memory, values)):
        return lists
    for value in values:
        if isinstance(value, dict):
            lists.add_graph(file, value, selection)
    return lists


def _classify_records(
    file: File, lists: RecordLists, mixed_records: list[Record], selection: Selection
) -> tuple[JsonLayout, list[Record], list[Record]]:
    """Return the layout, the vertices and the edges. Memories are added to `lists`."""
    vertices = list(enumerate(map(expand_vertex, lists.vertices), 1))
    edges = [
        (number, expand_edge(edge, selection, allow_triple=True))
        for number, edge in enumerate(lists.edges, 1)
        if not isinstance(edge, str)  # kg-gen's `edges` lists the names of its relations.
    ]
    lists.memories += [value for _, value in mixed_records if is_memory(value)]
    mixed_records = [
        (number, expand_edge(value, selection, allow_triple=False))
        for number, value in mixed_records
        if not (is_memory(value) or _is_file_marker(value))
    ]
    values = [value for _, value in (*edges, *mixed_records)]
    candidates = match_layouts(values, selection)
    if not candidates:
        has_no_records = not values and (lists.graph_count or lists.memories)
        candidates = list(LAYOUTS[1:]) if has_no_records else _match_vertex_layouts(file, values)
    is_edge = candidates[0].is_edge
    vertex_values = [value for _, value in (*vertices, *mixed_records) if not is_edge(value)]
    layout = choose_layout_by_id(candidates, vertex_values)
    for record in mixed_records:
        is_edge_record = layout.is_edge(record[1]) or layout.is_incomplete_edge(record[1])
        (edges if is_edge_record else vertices).append(record)
    return layout, vertices, edges


def _is_file_marker(value: Any) -> bool:
    """Return whether `value` only marks the file, as `{"type": "_aim"}` does."""
    return str(get_path(value, "type")).startswith("_") and "name" not in value


def _match_vertex_layouts(file: File, values: list[Any]) -> list[JsonLayout]:
    """Return the layouts of a file whose `values` are all vertices, or raise `InputError`."""
    if not values:
        raise InputError(f"{file} has no records; export it again.", code=ErrorCode.MALFORMED_FILE)
    first_value = values[0]
    vertex_type = "entity" if get_path(first_value, "entityType") else get_path(first_value, "type")
    if layouts := [layout for layout in LAYOUTS if layout.vertex_type == str(vertex_type)]:
        return layouts
    if any(get_path(first_value, key) for key in ("_from", "_key", "_id")):
        raise InputError(
            f"{file} is one collection of an export; specify the directory of all collections.",
            code=ErrorCode.UNSUPPORTED_FORMAT,
        )
    keys = f" (keys: {format_names(list(first_value))})" if isinstance(first_value, dict) else ""
    example = "source,relation,target" if isinstance(first_value, list) else "source=KEY,target=KEY"
    raise InputError(
        f"{file} is JSON in which no object has a `source` and a `target`{keys}.",
        Hint("name them with {}", "columns", example),
        code=ErrorCode.UNSUPPORTED_FORMAT,
    )


def _choose_id_path(layout: JsonLayout, vertices: list[Record], edges: list[GraphElement]) -> str:
    """Return the layout's id path if `vertices` have it, or else the key that `edges` refer to."""
    samples = [value for _, value in vertices[:_MAX_SAMPLED_VERTICES] if isinstance(value, dict)]

    def list_ids(path: str) -> set[str]:
        return {str(id_) for sample in samples if (id_ := get_path(sample, path)) is not None}

    if layout.id_path and list_ids(layout.id_path):
        return layout.id_path
    endpoint_ids = {str(endpoint) for edge in edges for endpoint in edge.ids}
    paths = [path for path in ID_KEYS if list_ids(path)]
    paths += [key for sample in samples[:1] for key in sample if list_ids(key) & endpoint_ids]
    return max(
        paths, key=lambda path: len(list_ids(path) & endpoint_ids), default=layout.id_path or "id"
    )


def _has_positional_ids(
    layout: JsonLayout, vertices: list[Record], edges: list[GraphElement]
) -> bool:
    """Return whether this is node-link JSON whose `edges` refer to `vertices` by index."""
    return (
        layout.name == NODE_LINK.name
        and all(isinstance(vertex, dict) and "id" not in vertex for _, vertex in vertices)
        and not any(isinstance(edge.ids[0], str) for edge in edges)
    )


@dataclass(frozen=True)
class _RecordConverter:
    """Converts the records of `file`, which has `layout`, to graph elements.

    Each of `named_paths`, from the `columns` setting, becomes an attribute even if it is nested.
    """

    file: File
    layout: JsonLayout
    row_unit: str | None
    named_paths: tuple[str, ...]

    def to_vertex(self, record: Record, id_path: str) -> GraphElement:
        """Return the vertex in `record`, whose id is at `id_path`."""
        row_number, value = record
        vertex_id = get_path(value, id_path)
        if vertex_id is None:
            raise self._make_missing_key_error("node", row_number, id_path)
        return GraphElement((vertex_id,), self.collect_attributes(value), row_number)

    def to_edge(self, record: Record) -> GraphElement:
        """Return the edge in `record`. The edge table rejects or marks a missing endpoint."""
        row_number, value = record
        paths = self.layout.source_path, self.layout.target_path
        if not isinstance(value, dict):
            raise self._make_missing_key_error("edge", row_number, *paths)
        attributes = self.collect_attributes(value)
        endpoints = tuple(_get_endpoint_id(get_path(value, path)) for path in paths)
        for path, endpoint in zip(paths, endpoints, strict=True):
            for key in path.split("."):
                attributes.pop(key, None)
            if self.layout.id_path is None and self.named_paths:
                attributes[path] = endpoint
        if self.layout.relation_path:
            relation = get_path(value, self.layout.relation_path)
            if attributes.get(self.layout.relation_path) == relation and not self.named_paths:
                attributes.pop(self.layout.relation_path, None)
            attributes["relation"] = attributes.get("relation") if relation is None else relation
        return GraphElement(endpoints, attributes, row_number)

    def collect_embedded_vertices(
        self, edge_records: list[Record], edges: list[GraphElement]
    ) -> list[GraphElement]:
        """Return the distinct endpoints of `edges` that their `edge_records` have as objects."""
        if self.layout.attributes_path == "data":  # Cytoscape's `data` holds both endpoints.
            return []
        keys = [
            path.partition(".")[0] for path in (self.layout.source_path, self.layout.target_path)
        ]
        vertices = {}
        for (row_number, value), edge in zip(edge_records, edges, strict=True):
            for key, vertex_id in zip(keys, edge.ids, strict=True):
                if isinstance(value.get(key), dict) and vertex_id is not None:
                    attributes = self.collect_attributes(value[key])
                    vertices[str(value[key])] = GraphElement((vertex_id,), attributes, row_number)
        return list(vertices.values())

    def collect_attributes(self, value: dict[str, Any]) -> dict[str, Any]:
        """Return the entries of `value`, with those of its `CONTAINER_KEYS` in their place."""
        attributes = dict(value)
        for key in CONTAINER_KEYS:
            if isinstance(value.get(key), dict):
                del attributes[key]
                takes_precedence = key == self.layout.attributes_path
                for name, entry in value[key].items():
                    if takes_precedence or attributes.get(name) is None:
                        attributes[name] = entry
        for path in self.named_paths:
            if "." in path and (entry := get_path(value, path)) is not None:
                attributes[path] = entry
        return attributes

    def _make_missing_key_error(
        self, default_unit: str, row_number: int, *paths: str
    ) -> InputError:
        return InputError(
            f"{self.file}, {self.row_unit or default_unit} {row_number} lacks {' or '.join(paths)},"
            f" which the format {self.layout.name} requires; correct it, or export it again.",
            code=ErrorCode.MISSING_ATTRIBUTE,
        )


def _get_endpoint_id(endpoint: Any) -> Any:
    """Return `endpoint`, or its id if it is a whole vertex."""
    if not isinstance(endpoint, dict):
        return endpoint
    ids = (get_path(endpoint, path) for path in ID_KEYS)
    return next((vertex_id for vertex_id in ids if vertex_id is not None), None)


def _convert_memories(
    converter: _RecordConverter,
    memories: list[Any],
    edges: list[GraphElement],
    selection: Selection,
    diagnostics: ReadDiagnostics,
) -> list[GraphElement]:
    """Return the vertices for mem0's `memories` and `edges`."""
    elements = [
        GraphElement((), converter.collect_attributes(memory), number)
        for number, memory in enumerate(memories, 1)
        if isinstance(memory, dict)
    ]
    attributes = [element.attributes for element in elements]
    diagnostics.add_unread_text_warning(converter.file, find_text_fields(attributes, MEMORY_KEYS))
    keys = {key for element in (*elements, *edges) for key in element.attributes}
    owner_keys = sorted(filter(make_owner_predicate(diagnostics), keys))
    return build_memory_vertices(elements, edges, owner_keys, selection.as_of)
