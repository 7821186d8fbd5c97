"""Erasure of deleted scopes, ids and names from the history tables."""

from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import get_column_array
from athena_analytics.graph.types import Mask

# The only columns that remain of a change whose entity was deleted.
_ANONYMOUS_COLUMNS = ("run_id", "kind", "scope", "count")


class CurrentValues(Protocol):
    """The scopes that still exist, and the ids and names in each.

    Labels contain names but no ids, so a name is current while any entity of its scope has it.
    """

    def contains_scopes(self, scopes: pa.Array) -> Mask:
        """Return whether each of `scopes` has an entity."""

    def contains_texts(self, scopes: pa.Array, texts: pa.Array) -> Mask:
        """Return whether each of `texts` is an id or a name in its element of `scopes`."""


def erase_deleted_values(rows: pa.Table, current: CurrentValues) -> pa.Table:
    """Return the history `rows` without the scopes, ids and names that are not in `current`.

    `rows` must not be dictionary-encoded. A row of a deleted entity is reduced to its count if the
    table has counts, and is dropped otherwise.
    """
    rows = rows.filter(current.contains_scopes(get_column_array(rows, "scope")))
    scopes = get_column_array(rows, "scope")
    columns = {}
    for name in rows.column_names:
        values = get_column_array(rows, name)
        if name in ("_id", "name"):
            values = pc.if_else(current.contains_texts(scopes, values), values, None)
        elif name in ("names", "other_names"):
            values = _filter_name_lists(values, scopes, current)
        columns[name] = values
    filtered = pa.table(columns)
    if "_id" not in columns:
        return filtered

    is_deleted = pc.and_(rows["_id"].is_valid(), filtered["_id"].is_null())
    if "count" in columns:
        anonymous_rows = filtered.filter(is_deleted).select(_ANONYMOUS_COLUMNS)
    else:
        anonymous_rows = filtered[:0]
    retained_rows = filtered.filter(pc.invert(is_deleted))
    return pa.concat_tables([retained_rows, anonymous_rows], promote_options="default")


def _filter_name_lists(name_lists: pa.Array, scopes: pa.Array, current: CurrentValues) -> pa.Array:
    """Return `name_lists` without the names that no entity of the list's scope has."""
    list_indexes = np.array(pc.list_parent_indices(name_lists))
    names = name_lists.flatten()
    is_current = current.contains_texts(scopes.take(list_indexes), names)
    offsets = np.searchsorted(list_indexes[is_current], np.arange(len(name_lists) + 1))
    return pa.LargeListArray.from_arrays(offsets, names.filter(is_current))
