"""Statements: the facts about one entity, such as its description or its observations.

A source copies the values of `STATEMENT_ATTRIBUTES` into one JSON array for each vertex, which is
stored as it is. Statements add no edge.

The web process imports this module, so it must not import numba, nor Arrow eagerly.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from athena_analytics.settings.times import parse_datetime

STATEMENT_ATTRIBUTES = ("observations", "description", "summary")
LIGHTRAG_SEPARATOR = "<SEP>"  # LightRAG joins the texts from several documents with it.

# The keys of a statement that is an object, in order of preference.
_TEXT_KEYS = ("memory", "text", "content", "observation")
_TIME_KEYS = ("updated_at", "created_at", "createdAt", "timestamp")


class Statement(NamedTuple):
    """A `text` about one entity, and the `time` at which it was written, in Unix seconds."""

    text: str
    time: float | None = None


def combine_statement_columns(json_columns: Sequence[pa.Array], row_count: int) -> pa.Array:
    """Return a JSON array of each row's values in `json_columns`, or null if all are null."""
    text_type = pa.large_string()
    columns = [
        column.storage.cast(text_type) for column in json_columns if column.null_count < row_count
    ]
    if not columns:
        return pa.nulls(row_count, text_type)
    opening, comma, closing, empty = (pa.scalar(text, text_type) for text in ("[", ",", "]", ""))
    members, *other_columns = columns
    for column in other_columns:
        members = pc.coalesce(pc.binary_join_element_wise(members, column, comma), members, column)
    return pc.binary_join_element_wise(opening, members, closing, empty)


def parse_statements(json_text: str | None) -> list[Statement]:
    """Return the distinct statements in `json_text`, a value of the column `statements`."""
    return list(dict.fromkeys(extract_statements(json.loads(json_text)))) if json_text else []


def extract_statements(value: Any) -> Iterator[Statement]:
    """Yield a statement for each non-blank string in the JSON `value`, at any depth.

    An object with a known text key, such as a memory of mem0, is one statement with a time.
    """
    pending_values = [value]
    while pending_values:
        match pending_values.pop():
            case str(text):
                parts = map(str.strip, text.split(LIGHTRAG_SEPARATOR))
                yield from map(Statement, filter(None, parts))
            case list(items):
                pending_values += reversed(items)
            case dict(fields):
                texts = [fields[key] for key in _TEXT_KEYS if isinstance(fields.get(key), str)]
                if texts:
                    yield Statement(texts[0], _parse_time(fields))
                else:
                    pending_values += reversed(fields.values())


def _parse_time(fields: dict[str, Any]) -> float | None:
    for key in _TIME_KEYS:
        if fields.get(key):
            with suppress(ValueError):
                return parse_datetime(str(fields[key])).timestamp()
    return None
