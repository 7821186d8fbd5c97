"""The parser for the CSV that Neo4j Browser saves for a query such as `RETURN n, r, m`.

A cell is a node, `(:Person {name: Mira})`, or a relationship, `[:KNOWS {since: 2020}]`. It has no
id and no direction, so a node is identified by its text, and an edge leads from left to right.
"""

import csv
import re
from collections import Counter

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.graph_formats.elements import (
    GraphElement,
    ParsedTables,
    build_tables,
)
from athena_analytics.sources.files.graph_formats.reader import Parser, make_size_estimator
from athena_analytics.sources.files.streams import File

matches_prefix = re.compile(r'\s*\w+(?P<comma>[,;])\w+(?P=comma)[\w,;]+\n+"?\(:\w.*\[:').match

_NODE_PATTERN = re.compile(r"\((?::(?P<label>[^{]*?))? ?(?:\{(?P<properties>.*)\})?\)", re.DOTALL)
_RELATIONSHIP_PATTERN = re.compile(
    r"\[:(?P<label>[^{]*?) ?(?:\{(?P<properties>.*)\})?\]", re.DOTALL
)
_KEY_PATTERN = re.compile(r"(?:^|, ?)(\w+): ")
_NAME_KEYS = ("name", "title", "id")


def _parse_browser_csv(file: File, diagnostics: ReadDiagnostics) -> ParsedTables:
    """Return the tables of `file`. A node's id is its name, unless another node has that too."""
    nodes: dict[str, tuple[dict[str, str], int]] = {}
    edges = []
    for line_number, cells in _read_rows(file):
        for index, cell in enumerate(cells):
            if node := _NODE_PATTERN.fullmatch(cell):
                nodes.setdefault(cell, (_parse_properties(node), line_number))
            elif relationship := _RELATIONSHIP_PATTERN.fullmatch(cell):
                endpoints = tuple(cells[index - 1 : index + 2 : 2])
                if len(endpoints) != 2 or not all(map(_NODE_PATTERN.fullmatch, endpoints)):
                    raise _make_error(file, line_number, "a relationship that is not between nodes")
                attributes = _parse_properties(relationship) | {"relation": relationship["label"]}
                edges.append(GraphElement(endpoints, attributes, line_number))
            elif cell not in ("", "null"):
                raise _make_error(file, line_number, "a cell that is no node or relationship")

    name_by_cell = {
        cell: next((properties[key] for key in _NAME_KEYS if key in properties), cell)
        for cell, (properties, _) in nodes.items()
    }
    name_counts = Counter(name_by_cell.values())
    ids = {cell: name if name_counts[name] == 1 else cell for cell, name in name_by_cell.items()}
    vertices = [GraphElement((ids[cell],), *node) for cell, node in nodes.items()]
    edges = [edge._replace(ids=tuple(ids[str(cell)] for cell in edge.ids)) for edge in edges]
    return build_tables(file, vertices, edges, [True])


def _read_rows(file: File) -> list[tuple[int, list[str]]]:
    """Return the line number and the cells of each row after the header."""
    with file.open_text() as stream:
        header = next(filter(str.strip, stream))
        reader = csv.reader(stream, delimiter=";" if ";" in header else ",")
        try:
            return [(reader.line_num + 1, list(map(str.strip, row))) for row in reader]
        except csv.Error as error:
            raise _make_error(file, reader.line_num + 1, f"invalid CSV ({error})") from None


def _parse_properties(element: re.Match[str]) -> dict[str, str]:
    _, *parts = _KEY_PATTERN.split(element["properties"] or "")
    return {key: value.strip('"') for key, value in zip(parts[::2], parts[1::2], strict=True)}


def _make_error(file: File, line_number: int, cause: str) -> InputError:
    return InputError(
        f"{file}, line {line_number} has {cause}; export the result of `RETURN n, r, m`.",
        code=ErrorCode.MALFORMED_FILE,
    )


NEO4J_BROWSER_CSV = Parser(
    _parse_browser_csv,
    make_size_estimator(rb"\(:", rb"\[:", bytes_per_element=500, bytes_per_input_byte=4),
)
