"""The AQL functions whose result depends only on their arguments."""

import hashlib
import math
import re
from datetime import UTC, datetime, timedelta

from tests.support.fake_arangodb.values import (
    are_equal,
    dump_json,
    is_number,
    is_truthy,
    make_sort_key,
    parse_json,
    remove_duplicates,
    to_number,
    to_string,
)

_HASH_BITS = 51


def _compute_length(value):
    if value is None or type(value) is bool:
        return int(bool(value))
    return len(dump_json(value) if is_number(value) else value)


def _unpack_arguments(arguments):
    """Return variadic `arguments`, which AQL also accepts as a single array."""
    return arguments[0] if len(arguments) == 1 and type(arguments[0]) is list else arguments


def _flatten_array(values, depth=1):
    for _ in range(depth):
        values = [item for value in values for item in (value if type(value) is list else [value])]
    return values


def _slice_array(values, start, length=None):
    return values[start:][:length]


def _list_attributes(document, omit_system=False, sort=False):
    """Return the attribute names of `document`, which a server sorts regardless of `sort`."""
    return sorted(name for name in document if not (omit_system and name.startswith("_")))


def _keep_attributes(document, *names):
    return {name: value for name, value in document.items() if name in _unpack_arguments(names)}


def _unset_attributes(document, *names):
    return {name: value for name, value in document.items() if name not in _unpack_arguments(names)}


def _merge_documents(*documents):
    return {
        name: value for document in _unpack_arguments(documents) for name, value in document.items()
    }


def _parse_identifier(value):
    collection, key = (value["_id"] if type(value) is dict else value).split("/")
    return {"collection": collection, "key": key}


def _find_position(values, target, return_index=False):
    index = next((i for i, value in enumerate(values) if are_equal(value, target)), -1)
    return index if return_index else index >= 0


def _find_minimum(values):
    return min((value for value in values if value is not None), key=make_sort_key, default=None)


def _has_prefix(text, *prefixes):
    return to_string(text).startswith(tuple(_unpack_arguments(prefixes)))


def _parse_timestamp(text):
    """Return the ISO 8601 string `text` as milliseconds since the epoch, or None if invalid."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return None
    if not time.tzinfo:
        time = time.replace(tzinfo=UTC)
    return (time - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(milliseconds=1)


def _hash_value(value):
    """Return a 51-bit hash of `value` that ignores the order of attributes, as a server does."""
    digest = hashlib.sha256(repr(make_sort_key(value)).encode()).digest()
    return int.from_bytes(digest[:8]) >> (64 - _HASH_BITS)


def _compute_md5(value):
    return hashlib.md5(to_string(value).encode(), usedforsecurity=False).hexdigest()


def _subtract_arrays(values, *excluded_arrays):
    """Return `values` without the items of `excluded_arrays`, reversed, as AQL defines no order."""
    excluded_keys = {make_sort_key(value) for array in excluded_arrays for value in array}
    distinct_values = reversed(remove_duplicates(values))
    return [value for value in distinct_values if make_sort_key(value) not in excluded_keys]


FUNCTIONS = {
    "ABS": lambda value: abs(to_number(value)),
    "ATTRIBUTES": _list_attributes,
    "CONCAT": lambda *values: "".join(map(to_string, _unpack_arguments(values))),
    "CONTAINS": lambda text, substring: to_string(substring) in to_string(text),
    "COUNT": _compute_length,
    "COUNT_DISTINCT": lambda values: len(remove_duplicates(values)),
    "DATE_TIMESTAMP": _parse_timestamp,
    "FIRST": lambda values: values[0] if values else None,
    "FLATTEN": _flatten_array,
    "FLOOR": lambda value: math.floor(to_number(value)),
    "HAS": lambda document, name: type(document) is dict and name in document,
    "HASH": _hash_value,
    "IS_BOOL": lambda value: type(value) is bool,
    "IS_NULL": lambda value: value is None,
    "IS_NUMBER": is_number,
    "IS_SAME_COLLECTION": lambda name, value: _parse_identifier(value)["collection"] == name,
    "IS_STRING": lambda value: type(value) is str,
    "JSON_PARSE": parse_json,
    "JSON_STRINGIFY": dump_json,
    "KEEP": _keep_attributes,
    "LAST": lambda values: values[-1] if values else None,
    "LENGTH": _compute_length,
    "LOWER": lambda value: to_string(value).lower(),
    "MAX": lambda values: max(values, key=make_sort_key, default=None),
    "MD5": _compute_md5,
    "MERGE": _merge_documents,
    "MIN": _find_minimum,
    "MINUS": _subtract_arrays,
    "NOT_NULL": lambda *values: next((value for value in values if value is not None), None),
    "PARSE_IDENTIFIER": _parse_identifier,
    "POSITION": _find_position,
    "REGEX_TEST": lambda text, pattern: re.search(pattern, to_string(text)) is not None,
    "SLICE": _slice_array,
    "SORTED": lambda values: sorted(values, key=make_sort_key),
    "STARTS_WITH": _has_prefix,
    "SUM": lambda values: sum(value for value in values if value is not None),
    "TO_BOOL": is_truthy,
    "TO_NUMBER": to_number,
    "TO_STRING": to_string,
    "UNION": lambda first, second, *others: _flatten_array([first, second, *others]),
    "UNIQUE": remove_duplicates,
    "UNSET": _unset_attributes,
    "UPPER": lambda value: to_string(value).upper(),
}
