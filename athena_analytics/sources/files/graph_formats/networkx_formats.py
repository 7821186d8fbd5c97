"""The parsers for GML, Pajek, and NetworkX's edge list with a dictionary on each line."""

import ast
import re
from itertools import count
from typing import Any

lazy import networkx as nx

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
from athena_analytics.sources.files.tables.text_lines import is_blank, read_line

_MAX_DETECTION_CHARACTERS = 2000
# A line that ends in a dictionary. The character before the dictionary is the file's delimiter.
_EDGE_LINE_PATTERN = re.compile(r"(.+?)([ \t,;|])(\{(?:\}|'.*\}))\s*")
# Matches strings and comments, so that group 1 is only a `graph [` outside of them.
_GML_GRAPH_START_PATTERN = re.compile(r'"[^"]*+"|#.*|(\bgraph\s*+\[)')
_PAJEK_HEADING_PATTERN = r"\*(?i:edges|arcs)\b.*\n"
_PAJEK_EDGE_PATTERN = r"\d+[ \t]+\d+([ \t]+[-+]?\d*\.?\d+(e[-+]?\d+)?([ \t].*)?)?\n"
_PAJEK_FILE_PATTERN = re.compile(
    r"(?i)(\*network.*\n)?\*vertices\s+(?P<count>\d{1,9})\b.*\n(?P<vertices>(\d.*\n)*+)"
    rf"(?P<edges>({_PAJEK_HEADING_PATTERN}|{_PAJEK_EDGE_PATTERN})*+)"
)


def is_edge_list(prefix: str) -> bool:
    """Return whether the first edge line in the file's `prefix` ends in a Python dictionary."""
    for line in prefix.splitlines():
        if not _is_blank_or_comment(line):
            return _split_edge_line(line[:_MAX_DETECTION_CHARACTERS]) is not None
    return False


def _is_blank_or_comment(line: str) -> bool:
    return is_blank(line) or line.startswith("#")


def _split_edge_line(line: str) -> tuple[list[str], str] | None:
    """Return the two endpoints and the dictionary literal of `line`, or None if it lacks them."""
    if not line.rstrip().endswith("}"):
        return None
    match = _EDGE_LINE_PATTERN.fullmatch(line)
    if match is None:
        return None
    endpoint_text, delimiter, literal = match.groups()
    endpoints = endpoint_text.split(None if delimiter == " " else delimiter)
    if len(endpoints) != 2:
        return None
    return [endpoint.strip() for endpoint in endpoints], literal


def _parse_edge_list(file: File, diagnostics: ReadDiagnostics) -> ParsedTables:
    """Parse `file` without NetworkX, whose reader skips invalid lines and truncates ids at `#`."""
    edges = []
    with file.open_text() as stream:
        for line_number in count(1):
            line = read_line(file, stream)
            if not line:
                break
            fields = _split_edge_line(line)
            if fields is None:
                if _is_blank_or_comment(line):
                    continue
                raise _make_edge_line_error(file, line_number)
            endpoints, literal = fields
            try:
                attributes = {str(name): value for name, value in ast.literal_eval(literal).items()}
            except SyntaxError, ValueError, TypeError, AttributeError:
                raise _make_edge_line_error(file, line_number) from None
            edges.append(GraphElement(tuple(endpoints), attributes, line_number))
    return build_tables(file, None, edges, [True])


def _make_edge_line_error(file: File, line_number: int) -> InputError:
    return InputError(
        f"{file}, line {line_number} is not two ids followed by a dictionary of literals.",
        Hint("separate the fields with tabs, or read the file as a table with {}", "columns"),
        code=ErrorCode.MALFORMED_FILE,
    )


def _parse_gml(file: File, diagnostics: ReadDiagnostics) -> ParsedTables:
    """Parse `file` as GML. The labels are the ids if they are unique, as NetworkX writes them."""
    with file.open_text() as stream:
        text = stream.read()
    # NetworkX rejects parallel edges unless the file declares a multigraph.
    matches = _GML_GRAPH_START_PATTERN.finditer(text)
    body_start = next((match.end() for match in matches if match[1]), None)
    if body_start is not None:
        text = f"{text[:body_start]} multigraph 1 {text[body_start:]}"
    try:
        graph = nx.parse_gml(text.split("\n"), label=None)
    except (nx.NetworkXError, TypeError, AttributeError, ValueError, IndexError) as error:
        raise InputError(
            f"{file} is truncated or not valid GML: {format_excerpt(error)};"
            " correct it, or export it again.",
            code=ErrorCode.MALFORMED_FILE,
        ) from None
    ids = {node: str(label) for node, label in graph.nodes(data="label", default="")}
    if len(set(ids.values()) - {""}) < len(ids):
        if any(ids.values()):
            diagnostics.add_warning(
                f"{file} has missing or duplicate labels, so the node ids were used."
            )
        ids = {node: str(node) for node in graph}
    return _convert_graph(file, graph, ids, [graph.is_directed()])


def _parse_pajek(file: File, diagnostics: ReadDiagnostics) -> ParsedTables:
    """Parse `file` as Pajek. The syntax is validated here, because NetworkX ignores errors."""
    with file.open_text() as stream:
        stripped_lines = (line.strip() for line in stream)
        text = "".join(f"{line}\n" for line in stripped_lines if line and not line.startswith("%"))
    syntax_error = InputError(
        f"{file} is not valid Pajek: expected *Vertices with distinct labels, then *Edges or *Arcs"
        " with one edge on each line; correct it, or save it as GraphML.",
        code=ErrorCode.MALFORMED_FILE,
    )
    match = _PAJEK_FILE_PATTERN.fullmatch(text)
    if match is None or int(match["count"]) > len(text):
        raise syntax_error
    vertex_count = int(match["count"])
    vertex_lines = match["vertices"] or "".join(f"{i} {i}\n" for i in range(1, vertex_count + 1))
    # All edges are parsed as arcs, because NetworkX applies only the first heading.
    edge_lines = re.sub(_PAJEK_HEADING_PATTERN, "", match["edges"])
    try:
        graph = nx.parse_pajek(f"*Vertices {vertex_count}\n{vertex_lines}*Arcs\n{edge_lines}")
    except ValueError, StopIteration:
        raise syntax_error from None
    if len(graph) != vertex_count:
        raise syntax_error
    nonempty_sections = re.findall(r"(?i)\*(arcs|edges).*\n\d", match["edges"])
    directions = [section.lower() == "arcs" for section in nonempty_sections]
    return _convert_graph(file, graph, {node: node for node in graph}, directions)


def _convert_graph(
    file: File, graph: Any, ids: dict[Any, str], directions: list[bool]
) -> ParsedTables:
    """Return the tables of the NetworkX `graph`, with `ids` mapping each node to its id."""
    vertices = [
        GraphElement((ids[node],), attributes, row_number)
        for row_number, (node, attributes) in enumerate(graph.nodes.items(), 1)
    ]
    edges = [
        GraphElement((ids[source], ids[target]), attributes, row_number)
        for row_number, (source, target, attributes) in enumerate(graph.edges.data(), 1)
    ]
    return build_tables(file, vertices, edges, directions, row_unit=None)


EDGE_LIST = Parser(
    _parse_edge_list,
    make_size_estimator(rb"\}\r?\n", rb"\n", bytes_per_element=250, bytes_per_input_byte=4),
)
PAJEK = Parser(
    _parse_pajek,
    make_size_estimator(rb'\d\s+"', rb"\n", bytes_per_element=1100, bytes_per_input_byte=6),
)
GML = Parser(
    _parse_gml,
    make_size_estimator(
        rb"\bnode\s*\[", rb"\bedge\s*\[", bytes_per_element=1100, bytes_per_input_byte=6
    ),
)
