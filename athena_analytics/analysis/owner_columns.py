"""The columns `tenant` and `user` of exported tables and of the tables of the Python API."""

from collections.abc import Sequence

import pyarrow as pa
from numpy.typing import ArrayLike

from athena_analytics.scopes import Scope
from athena_analytics.snapshot.schema import TEXT


def make_owner_columns(scopes: Sequence[Scope], indexes: ArrayLike) -> dict[str, pa.Array]:
    """Return the columns `tenant` and `user` of `scopes` at `indexes`. An empty name is null."""
    return {
        role: pa.array([getattr(scope, role) or None for scope in scopes], TEXT).take(indexes)
        for role in Scope._fields
    }


def sort_by_owner(table: pa.Table) -> pa.Table:
    """Return `table` sorted by `tenant`, `user` and `_id` with nulls first, as in an export."""
    return table.sort_by([(name, "ascending", "at_start") for name in (*Scope._fields, "_id")])
