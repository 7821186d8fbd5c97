"""Detection of prose in fields that no reader uses, so that a run can name those fields."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# Two words of which the second is in lower case, three words, or six characters of a script without
# spaces. An id, a date and most names and categories have none of these.
_PROSE_PATTERN = (
    "[A-Za-z\u00c0-\u06ff]{2} [a-z\u00df-\u00ff\u03b1-\u03c9\u0430-\u044f]"
    "|(?:[A-Za-z\u00c0-\u0dff\uac00-\ud7af]+,? ){2}[A-Za-z\u00c0-\u0dff\uac00-\ud7af]"
    "|[\u0e00-\u0eff\u3041-\u30ff\u3400-\u9fff]{6}"
)
_search_prose = re.compile(_PROSE_PATTERN).search


def contains_prose(value: Any) -> bool:
    """Return whether the JSON `value` has a string of prose at any depth."""
    if isinstance(value, str):
        return bool(_search_prose(value))
    if isinstance(value, dict):
        return any(map(contains_prose, value.values()))
    # A list that starts with a number is an embedding, which would take long to search.
    is_searched = isinstance(value, list) and value and not isinstance(value[0], float)
    return bool(is_searched) and any(map(contains_prose, value))


def column_contains_prose(values: pa.Array) -> bool:
    """Return whether the column `values`, or any list in it, has a string of prose."""
    while isinstance(values.type, pa.ListType | pa.LargeListType):
        values = values.flatten()
    if not (pa.types.is_string(values.type) or pa.types.is_large_string(values.type)):
        return False
    return bool(pc.match_substring_regex(values, _PROSE_PATTERN).true_count)


def find_text_fields(records: Iterable[dict[str, Any]], read_names: Collection[str]) -> list[str]:
    """Return the keys of `records` that have prose and are not among `read_names`."""
    names: list[str] = []
    for record in records:
        names += [
            name
            for name, value in record.items()
            if name not in read_names and name not in names and contains_prose(value)
        ]
    return names
