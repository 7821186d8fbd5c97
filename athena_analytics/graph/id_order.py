"""Validation of sorted ids."""

import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.errors import ErrorCode, InputError


def validate_unique_ids(sorted_ids: pa.Array) -> None:
    """Raise an `InputError` that names the first duplicate in `sorted_ids`, if there is one."""
    duplicates = sorted_ids[1:].filter(pc.equal(sorted_ids[1:], sorted_ids[:-1]))
    if len(duplicates):
        raise InputError(
            f"The vertex {duplicates[0].as_py()!r} occurs more than once in the input.",
            code=ErrorCode.DUPLICATE_VERTEX,
        )
