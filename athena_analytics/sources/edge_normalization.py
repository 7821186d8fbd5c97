"""Conversion of the edge columns that a reader supplies to the types of `EDGE_ATTRIBUTES`."""

from collections.abc import Mapping

import pyarrow as pa

from athena_analytics.graph.edge_attributes import EDGE_ATTRIBUTES, ValueType
from athena_analytics.sources.timestamps import (
    parse_expiry_times,
    parse_timestamps,
    parse_validity_flags,
)

_TIME_PARSERS = {
    ValueType.TIMESTAMP: parse_timestamps,
    ValueType.EXPIRY_TIME: parse_expiry_times,
    ValueType.VALIDITY_FLAG: parse_validity_flags,
}


def normalize_columns(raw_columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Convert each of `raw_columns`, which are keyed by role, to its attribute's `arrow_type`.

    Nulls are replaced by the attribute's `default_value`. An unparsable value is NaN and an
    ambiguous date is infinity, so that the filters can reject them. An expiry column that has
    only nulls is omitted.
    """
    columns = {}
    for role, attribute in EDGE_ATTRIBUTES.items():
        values = raw_columns.get(role)
        if values is None or (attribute.is_expiry and values.null_count == len(values)):
            continue
        if parse := _TIME_PARSERS.get(attribute.value_type):
            values = parse(values)
        if attribute.default_value is not None:
            values = values.fill_null(attribute.default_value)
        columns[role] = values
    return columns
