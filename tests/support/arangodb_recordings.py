"""Loads responses recorded from real ArangoDB servers, and compares the fake server's with them."""

import json

from tests.support.common import get_dataset_path

# Clients branch on these fields, so their values must be equal. Other values vary between runs.
_EXACT_FIELDS = (".errorNum", ".hasMore", ".nextBatchId", ".error", ".version", ".state")


def load_recording(name):
    """Return the recording `name`, or skip the test if the test data lacks it."""
    return json.loads(get_dataset_path(f"arangodb/recorded/{name}.json").read_text())


def find_differences(actual, expected, must_be_complete, path="body"):
    """Yield a description of each structural difference between `actual` and `expected`.

    Args:
        actual: A value in the fake server's response.
        expected: The value in the recorded response.
        must_be_complete: Whether `actual` must have every item and attribute of `expected`.
        path: The location of both values, for the descriptions.
    """
    if _get_json_type(actual) != _get_json_type(expected):
        yield f"{path} is {actual!r}, expected the type of {expected!r}"
    elif path.endswith(_EXACT_FIELDS):
        if actual != expected:
            yield f"{path} is {actual!r}, expected {expected!r}"
    elif isinstance(actual, list):
        if must_be_complete and len(actual) != len(expected):
            yield f"{path} has {len(actual)} items, expected {len(expected)}"
        for actual_item, expected_item in zip(actual, expected, strict=False):
            yield from find_differences(actual_item, expected_item, must_be_complete, f"{path}[]")
    elif isinstance(actual, dict):
        is_document = "_rev" in expected and "error" not in expected
        if is_document:  # The recording does not say which attributes the document had.
            expected = {
                name: value
                for name, value in expected.items()
                if name.startswith("_") or name in actual
            }
        mismatched_names = actual.keys() - expected.keys()
        if must_be_complete and not path.endswith("stats"):
            mismatched_names |= expected.keys() - actual.keys()
        if mismatched_names:
            yield f"{path} differs in the attributes {sorted(mismatched_names)}"
        for name in actual.keys() & expected.keys():
            yield from find_differences(
                actual[name], expected[name], must_be_complete, f"{path}.{name}"
            )


def _get_json_type(value):
    return float if type(value) is int else type(value)
