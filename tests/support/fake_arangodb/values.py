"""Comparison, conversion and serialisation of AQL values, whose rules differ from Python's."""

import json


def make_sort_key(value):
    """Return a hashable key for `value`: null < bool < number < string < array < object."""
    value_type = type(value)
    if value is None:
        return (0,)
    if value_type is bool:
        return (1, value)
    if value_type is str:
        return (3, (value.casefold(), value))  # A possible collation of a server: A, a, C, c.
    if value_type is list:
        return (4, tuple(map(make_sort_key, value)))
    if value_type is dict:
        return (5, tuple(sorted((name, make_sort_key(item)) for name, item in value.items())))
    return (2, value)


def are_equal(left, right):
    """Return whether `left == right` in AQL, which never converts between types."""
    if type(left) is type(right) and type(left) not in (list, dict):
        return left == right
    return left is not None and right is not None and make_sort_key(left) == make_sort_key(right)


def is_truthy(value):
    """Return `value` as a boolean. An empty array or object is true."""
    return bool(value) or type(value) in (list, dict)


def is_number(value):
    """Return whether `value` is a number, which a boolean is not."""
    return type(value) in (int, float)


def to_number(value):
    """Return `value` as a number, or 0 if it cannot be converted."""
    if type(value) is list and len(value) == 1:
        return to_number(value[0])
    try:
        return value if is_number(value) else normalize_number(float(value))
    except TypeError, ValueError:
        return 0


def to_string(value):
    """Return a string `value` unchanged, "" for null, and JSON for any other."""
    if type(value) is str:
        return value
    return "" if value is None else dump_json(value)


def remove_duplicates(values):
    """Return the distinct `values`, in order of first occurrence."""
    return list({make_sort_key(value): value for value in values}.values())


def normalize_number(number):
    """Return an integral `number` as an int, because a server serialises 7.0 as 7."""
    return int(number) if number % 1 == 0 and abs(number) < 2**53 else number


def dump_json(value):
    """Return `value` as compact JSON."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def parse_json(text):
    """Parse `text` as strict JSON. Like a server, this sorts the attributes of each object."""

    def reject_constant(constant):
        raise ValueError(constant)

    return json.loads(
        text,
        parse_constant=reject_constant,
        parse_float=lambda digits: normalize_number(float(digits)),
        object_pairs_hook=lambda pairs: dict(sorted(pairs, key=lambda pair: pair[0])),
    )
