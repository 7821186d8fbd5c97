"""Stored community ids, which another job may have written as any JSON value."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.id_encoding import encode_community_id
from athena_analytics.analysis.schemas import TEXT


def canonicalize_ids(ids: pa.Array) -> pa.Array:
    """Return the JSON strings `ids` in canonical form, in which equal values have equal text.

    For example, `7.0` becomes `7`. `analysis/schemas.py` defines the form.
    """
    if pc.ascii_is_decimal(ids).false_count == 0:
        return ids
    encoded = ids.dictionary_encode()
    json_array = f"[{','.join(encoded.dictionary.to_pylist())}]"
    distinct_values = json.loads(json_array, parse_float=_parse_number)
    return pa.array(map(encode_community_id, distinct_values), TEXT).take(encoded.indices)


def _parse_number(text: str) -> float:
    """Return the JSON number `text`, as an int if it has no fractional part."""
    number = float(text)
    return int(number) if number.is_integer() else number
