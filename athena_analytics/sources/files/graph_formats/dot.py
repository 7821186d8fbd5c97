"""Graphviz's DOT language."""

import re
from itertools import product
from typing import Any

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.sources.files.graph_formats.reader import (
    Item,
    Parser,
    item_tables,
    make_owner_predicate,
    sized_by,
)
from athena_analytics.sources.files.reader import Notes
from athena_analytics.sources.files.streams import File
from athena_analytics.sources.files.tables.table import Table

_QUOTED = re.compile(r'(?s)"((?:[^"\\]|\\.)*+)"')


def _parse(file: File, notes: Notes) -> tuple[Table, Table | None]:
    """Walk pydot's tree, since NetworkX's conversion of it leaves out what subgraphs hold."""
    from pydot.dot_parser import GraphParser
    from pyparsing import ParseException

    with file.open_text() as stream:
        text = stream.read()
    try:
        (graph,) = GraphParser.parser.parse_string(text, parse_all=True)
    except (ParseException, ValueError) as error:
        where = f"{file}, line {error.lineno}" if isinstance(error, ParseException) else file
        raise InputError(
            f"{where} is cut off or not one graph in DOT; correct it.",
            code=ErrorCode.MALFORMED_FILE,
        ) from None
    # For each vertex name, the attributes of each statement that gives it another owner.
    vertices: dict[str, list[dict[str, str]]] = {}
    edges: list[Item] = []
    is_owner = make_owner_predicate(notes)

    def walk(part: Any, defaults: dict[str, str], default_owners: dict[str, str]) -> list[str]:
        """Take in a subgraph or an edge's end, and return the vertices that it names.

        `defaults` are the edges' default attributes, and `default_owners` those of new vertices.
        """
        if isinstance(part, str):
            vertices.setdefault(name := _plain(part, port=True), [dict(default_owners)])
            return [name]
        named = []
        groups = (
            group for kind in ("nodes", "edges", "subgraphs") for group in part[kind].values()
        )
        for one in sorted(
            (one for group in groups for one in group), key=lambda one: one["sequence"]
        ):
            own = {key: _plain(value or "") for key, value in one["attributes"].items()}
            if one["type"] == "edge":
                sources, targets = (walk(end, defaults, default_owners) for end in one["points"])
                named += sources + targets
                for ends in product(sources, targets):
                    edges.append(Item(ends, defaults | own, len(edges) + 1))
            elif one["type"] != "node":
                named += walk(one, defaults, default_owners)
            elif one["name"] == "edge":
                defaults = defaults | own
            elif one["name"] == "node":
                default_owners = default_owners | {k: v for k, v in own.items() if is_owner(k)}
            elif one["name"] != "graph":
                named += walk(one["name"], defaults, default_owners | own)
                versions = vertices[named[-1]]
                if any(is_owner(k) and versions[-1].get(k, v) != v for k, v in own.items()):
                    versions.append(dict(default_owners))
                versions[-1] |= own
        return [*dict.fromkeys(named)]

    walk(graph.obj_dict, {}, {})
    listed = [
        Item((name,), values, number)
        for number, (name, versions) in enumerate(vertices.items(), 1)
        for values in versions
    ]
    return item_tables(
        file, listed, edges, [graph.get_type() == "digraph"], unit="", allow_repeats=True
    )


def _plain(text: str, *, port: bool = False) -> str:
    """Take off the quotes, and with `port` what follows a colon outside them."""
    if quoted := _QUOTED.match(text):
        return quoted[1].replace('\\"', '"').replace("\\\n", "")
    return text.partition(":")[0] if port else text


DOT = Parser(_parse, sized_by(rb"\n", rb"->|--", per_item=2000, per_byte=10))
