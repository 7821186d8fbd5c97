"""N-Triples and Turtle. A triple between two resources is an edge, and a literal an attribute."""

import logging
import re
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


def _parse(file: File, notes: Notes) -> tuple[Table, Table | None]:
    triples = _triples(file)
    from rdflib import RDFS, BNode, Literal

    vertices: dict[Any, Item] = {}
    edges: list[Item] = []
    labelled: dict[Any, bool] = {}  # Whether a vertex's name is in English or in no language.
    is_owner = make_owner_predicate(notes)
    owners: dict[Any, dict[str, dict[Any, None]]] = {}  # By subject and attribute, distinct values.

    def vertex(term: Any) -> Item:
        if term not in vertices:
            # The parser names blank nodes at random, so they are numbered as they first appear.
            number = len(vertices) + 1
            name = f"_:b{number}" if isinstance(term, BNode) else str(term)
            vertices[term] = Item((name,), {}, number)
        return vertices[term]

    for number, (subject, predicate, value) in enumerate(triples, 1):
        ids, attributes, _ = vertex(subject)
        if not isinstance(value, Literal):
            edges.append(Item((*ids, *vertex(value).ids), {"relation": str(predicate)}, number))
        elif predicate != RDFS.label:
            plain = value.value if isinstance(value.value, int | float) else str(value)
            attributes.setdefault(name := re.split(r"[/#:]", predicate)[-1], plain)
            if is_owner(name):
                owners.setdefault(subject, {}).setdefault(name, {})[plain] = None
        else:
            preferred = (value.language or "en").partition("-")[0] == "en"
            if subject not in labelled or preferred > labelled[subject]:
                attributes["name"], labelled[subject] = str(value), preferred
    listed = [
        owned
        for term, item in vertices.items()
        for owned in _split_by_owner(file, item, owners.get(term, {}))
    ]
    return item_tables(file, listed, edges, [True], unit="triple", allow_repeats=bool(owners))


def _split_by_owner(file: File, vertex: Item, owners: dict[str, dict[Any, None]]) -> list[Item]:
    """Repeat `vertex` for each value of the attribute in `owners` that has several."""
    names = [name for name, values in owners.items() if len(values) > 1]
    if len(names) > 1:
        raise InputError(
            f"{file} has a subject with several values of both {names[0]!r} and {names[1]!r},"
            " which cannot be paired; give each owner its own subject.",
            code=ErrorCode.AMBIGUOUS_INPUT,
        )
    return [
        vertex._replace(attributes=vertex.attributes | {name: value})
        for name in names
        for value in owners[name]
    ] or [vertex]


def _triples(file: File) -> dict[Any, None]:
    """Parse the file into its distinct triples, in order. N-Triples is a part of Turtle."""
    try:
        import rdflib
    except ImportError:
        cause = f"Reading {file} needs rdflib; install athena-analytics[rdf]."
        raise InputError(cause, code=ErrorCode.MISSING_DEPENDENCY) from None
    # It logs a traceback for each literal that does not fit its type, which we keep as text.
    logging.getLogger("rdflib.term").setLevel(logging.ERROR)
    triples: dict[Any, None] = {}

    class InOrder(rdflib.Graph):
        def add(self, triple: Any) -> Any:
            triples[triple] = None

    with file.open_text() as stream:
        text = stream.read()
    try:
        # A fixed base keeps relative ids the same wherever the file is.
        InOrder().parse(data=text, format="turtle", publicID="file:///")
    except MemoryError, RecursionError:
        raise
    except Exception as error:  # The parser raises many kinds, down to a plain Exception.
        where = f"{file}, line {error.lines + 1}" if hasattr(error, "lines") else file
        cause = f"{where} is cut off or not N-Triples or Turtle; correct it, or export it again."
        raise InputError(cause, code=ErrorCode.MALFORMED_FILE) from None
    return triples


RDF = Parser(_parse, sized_by(rb"\.\s*\n", rb"[.;,]\s", per_item=500, per_byte=5))
