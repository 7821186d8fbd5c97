"""The parsers for GraphML and GEXF. They expand no entities and fetch no external resources."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.hints import Hint
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.graph_formats.elements import (
    GraphElement,
    ParsedTables,
    build_tables,
)
from athena_analytics.sources.files.graph_formats.reader import Parser, make_size_estimator
from athena_analytics.sources.files.streams import File, format_excerpt

# XML cannot represent most control characters, so `export` percent-encodes them, and declares that
# with this processing instruction. Text that resembles such a code gets another `25` after its `%`.
PERCENT_ENCODING_INSTRUCTION = "athena-analytics-percent-coded"
PERCENT_CODE_PATTERN = "0[0-8BCEF]|1[0-9A-F]|EF%BF%B[EF]"

# The attribute that stores an element's line number. No XML attribute can have this name.
_LINE_ATTRIBUTE = " line"
_TRUE_STRINGS = ("true", "1")
_VALUE_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("int", "integer", "long"), int),
    **dict.fromkeys(("float", "double"), float),
    "boolean": lambda text: text.strip().lower() in _TRUE_STRINGS,
}
# The graph attribute that each XML attribute of a GEXF node or edge becomes.
_GEXF_NODE_ATTRIBUTES = {"label": "label"}
_GEXF_EDGE_ATTRIBUTES = {
    **{name: name for name in ("weight", "label", "start", "end", "timestamp")},
    "kind": "edge_type",
}


def _parse_graphml(file: File, diagnostics: ReadDiagnostics) -> ParsedTables:
    """Parse `file` as GraphML, flattening nested graphs and skipping hyperedges."""
    root, is_percent_encoded = _read_tree(file, "graphml")
    decode: Callable[[str], str] = _decode_percent_codes if is_percent_encoded else str
    keys_by_id = {key.get("id"): key for key in root.iter("key")}
    defaults_by_tag = {tag: _get_graphml_defaults(keys_by_id, tag) for tag in ("node", "edge")}

    def convert_element(element: Element, *id_attributes: str) -> GraphElement:
        attributes = dict(defaults_by_tag[element.tag])
        for data in element.findall("data"):
            key = keys_by_id.get(data.get("key"))
            if len(data):  # yEd nests the label in its graphics elements.
                if label := data.findtext(f".//{element.tag.title()}Label"):
                    attributes.setdefault("label", label)
            elif key is None:
                attributes[data.get("key", "")] = data.text
            else:
                value = _parse_value(decode(data.text or ""), key.get("attr.type"))
                attributes[_get_key_name(key)] = value
        ids = tuple(decode(element.get(name, "")) for name in id_attributes)
        return GraphElement(ids, attributes, int(element.attrib[_LINE_ATTRIBUTE]))

    top_level_graphs = root.findall("graph")
    if len(top_level_graphs) != 1:
        raise InputError(
            f"{file} has {len(top_level_graphs)} top-level graphs; save exactly 1 in each file.",
            code=ErrorCode.UNSUPPORTED_FORMAT,
        )
    if hyperedge_count := len(root.findall(".//hyperedge")):
        diagnostics.add_skip_warning(
            f"{file} has hyperedges, which were skipped: {hyperedge_count:,}; save them as edges."
        )
    edges = []
    directions = set()
    for graph in root.iter("graph"):
        default_directed = str(_is_directed_by_default(graph))
        for edge in graph.findall("edge"):
            edges.append(convert_element(edge, "source", "target"))
            directions.add(edge.get("directed", default_directed).lower() in _TRUE_STRINGS)
    directions = directions or {_is_directed_by_default(top_level_graphs[0])}
    vertices = [convert_element(node, "id") for node in root.iter("node")]
    # `export` labels an unnamed vertex with its id. A `name` column keeps that from being its name.
    forced_names = ["name"] if is_percent_encoded else []
    return build_tables(file, vertices, edges, directions, vertex_attribute_names=forced_names)


def _get_key_name(key: Element) -> str:
    return key.get("attr.name") or key.get("id", "")


def _is_directed_by_default(graph: Element) -> bool:
    return graph.get("edgedefault") != "undirected"


def _get_graphml_defaults(keys_by_id: Mapping[str | None, Element], tag: str) -> dict[str, Any]:
    """Return the default attribute values that `keys_by_id` declares for elements with `tag`."""
    defaults = {}
    for key in keys_by_id.values():
        default_text = key.findtext("default")
        if key.get("for", "all") in (tag, "all") and default_text is not None:
            defaults[_get_key_name(key)] = _parse_value(default_text, key.get("attr.type"))
    return defaults


def _parse_gexf(file: File, diagnostics: ReadDiagnostics) -> ParsedTables:
    """Parse `file` as GEXF. Of a dynamic attribute, the last value is used."""
    root, _ = _read_tree(file, "gexf")
    declarations_by_tag: dict[str, dict[str | None, Element]] = {"node": {}, "edge": {}}
    for group in root.iter("attributes"):
        group_declarations = declarations_by_tag.setdefault(group.get("class", ""), {})
        group_declarations.update({declaration.get("id"): declaration for declaration in group})

    def convert_element(
        element: Element, id_attributes: tuple[str, ...], builtin_names: Mapping[str, str]
    ) -> GraphElement:
        declarations = declarations_by_tag[element.tag]
        defaults = {key: entry.findtext("default") for key, entry in declarations.items()}
        value_elements = element.findall("attvalues/*")
        strings = {
            entry.get("for", entry.get("id")): entry.get("value") for entry in value_elements
        }
        if len(strings) < len(value_elements):
            diagnostics.add_warning(f"{file} has dynamic attributes, whose last value was used.")
        attributes = {
            name: element.get(xml_name)
            for xml_name, name in builtin_names.items()
            if xml_name in element.attrib
        }
        for key, text in (defaults | strings).items():
            declaration = declarations.get(key, Element("attribute"))
            if text is not None:
                name = declaration.get("title") or str(key)
                attributes[name] = _parse_value(text, declaration.get("type"))
        ids = tuple(map(element.get, id_attributes))
        return GraphElement(ids, attributes, int(element.attrib[_LINE_ATTRIBUTE]))

    graph = root.find("graph")
    if graph is None:
        message = f"{file} has no <graph> element; export it again."
        raise InputError(message, code=ErrorCode.MALFORMED_FILE)
    vertices = [
        convert_element(node, ("id",), _GEXF_NODE_ATTRIBUTES) for node in graph.iter("node")
    ]
    edge_elements = list(graph.iter("edge"))
    edges = [
        convert_element(edge, ("source", "target"), _GEXF_EDGE_ATTRIBUTES) for edge in edge_elements
    ]
    default_type = graph.get("defaultedgetype", "undirected")
    edge_types = {edge.get("type", default_type) for edge in edge_elements} or {default_type}
    directions = [edge_type == "directed" for edge_type in edge_types]
    return build_tables(file, vertices, edges, directions)


def _read_tree(file: File, expected_tag: str) -> tuple[Element, bool]:
    """Return the root of `file` without namespaces, and whether its text is percent-encoded."""
    builder = TreeBuilder()
    parser = expat.ParserCreate()
    instruction_targets = set()

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        attributes[_LINE_ATTRIBUTE] = str(parser.CurrentLineNumber)
        builder.start(tag.rpartition(":")[2], attributes)

    def reject_doctype(
        _name: str, system_id: str | None, _public_id: object, has_internal_subset: int
    ) -> None:
        if system_id or has_internal_subset:
            raise InputError(
                f"{file} has a DOCTYPE that may define entities, which are neither fetched nor"
                " expanded; remove it.",
                code=ErrorCode.UNSUPPORTED_FORMAT,
            )

    parser.buffer_text = True
    parser.StartElementHandler = start_element
    parser.EndElementHandler = lambda tag: builder.end(tag.rpartition(":")[2])
    parser.CharacterDataHandler = builder.data
    parser.ProcessingInstructionHandler = lambda target, _: instruction_targets.add(target)
    parser.StartDoctypeDeclHandler = reject_doctype
    # XML declares its own encoding, so it is read as bytes unless `encoding` is set.
    with file.open_text() if file.encoding else file.open_bytes() as stream:
        content = stream.read()
    try:
        parser.Parse(content, True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise InputError(
            f"{file} is truncated or not valid XML: {format_excerpt(error)}.",
            Hint("export it again, or specify its encoding with {}", "encoding"),
            code=ErrorCode.MALFORMED_FILE,
        ) from None
    root = builder.close()
    if root.tag != expected_tag:
        raise InputError(
            f"{file} has the root element <{format_excerpt(root.tag)}> instead of <{expected_tag}>;"
            " save it as GraphML or GEXF.",
            code=ErrorCode.UNSUPPORTED_FORMAT,
        )
    return root, PERCENT_ENCODING_INSTRUCTION in instruction_targets


def _decode_percent_codes(text: str) -> str:
    """Reverse the percent-encoding that `export` applied to `text`."""
    return re.sub(f"%((?:25)*+)({PERCENT_CODE_PATTERN})", _decode_match, text)


def _decode_match(match: re.Match[str]) -> str:
    """Remove one `25` from an escaped code in `match`, or decode an unescaped one."""
    if match[1]:
        return "%" + match[0].removeprefix("%25")
    return unquote(match[0])


def _parse_value(text: str, type_name: str | None) -> Any:
    """Convert `text` to `type_name`. Invalid text is returned unchanged, to be rejected if used."""
    with suppress(ValueError):
        return _VALUE_PARSERS.get(type_name or "", str)(text)
    return text


_SIZE_ESTIMATOR = make_size_estimator(
    rb"<node\b", rb"<edge\b", bytes_per_element=700, bytes_per_input_byte=9
)
GRAPHML = Parser(_parse_graphml, _SIZE_ESTIMATOR)
GEXF = Parser(_parse_gexf, _SIZE_ESTIMATOR)
