"""The view of a snapshot in which each statement is a loop, so that it is ranked like an edge."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from athena_analytics.graph.statements import parse_statements
from athena_analytics.snapshot.packing import pack_tables
from athena_analytics.snapshot.schema import EDGES
from athena_analytics.snapshot.snapshot import Snapshot


class StatementSnapshot(Snapshot):
    """The tables of `base`, with one more row of `edges` for each statement, after the others.

    Its derived tables are cached by `base`, under other names.
    """

    def __init__(self, base: Snapshot) -> None:
        super().__init__(pack_tables())
        self._base = base

    def get_table(self, name: str) -> pa.Table:
        return self._facts if name == "edges" else self._base.get_table(name)

    def get_derived_table(self, name: str, build_table: Callable[[], pa.Table]) -> pa.Table:
        return self._base.get_derived_table(f"statements-{name}", build_table)

    def get_derived_array(self, name: str, build_array: Callable[[], ArrayLike]) -> NDArray[Any]:
        return self._base.get_derived_array(f"statements-{name}", build_array)

    @cached_property
    def _facts(self) -> pa.Table:
        loops = self._base.get_derived_table("statements", self._build_loops)
        return pa.Table.from_batches([*self._base.edges.to_batches(), *loops.to_batches()], EDGES)

    def _build_loops(self) -> pa.Table:
        column = self._base.entities["statements"]
        positions = pc.indices_nonzero(column.is_valid()).to_pylist()
        rows = [
            {"source": position, "target": position, "weight": 1, "context": text, "time": time}
            for position, json_text in zip(positions, column.drop_null().to_pylist(), strict=True)
            for text, time in parse_statements(json_text)
        ]
        return pa.Table.from_pylist(rows, EDGES)
