"""The types that declare a stage and its result. Importing them loads no numba, NumPy or Arrow."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict
lazy import pyarrow as pa

from athena_analytics.runtime.progress import Progress
lazy from athena_analytics.graph.graph import NumberedGraph

# `dataclass` evaluates field annotations. The alias keeps that from importing Arrow.
type StageColumns = dict[str, pa.Array]


class StageParams(BaseModel):
    """The base of every stage's parameter model. Values from `--param` arrive as strings."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,  # A vertex id may be passed as a number.
        defer_build=True,
    )
    # Maps an alias, mostly from Pregel, to a field name. An alias of None is accepted and ignored.
    aliases: ClassVar[dict[str, str | None]] = {"maxGSS": "max_rounds"}

    @classmethod
    def get_applicable_aliases(cls) -> dict[str, str | None]:
        """Return the entries of `aliases` that map to a field of this model, or to None."""
        targets = (None, *cls.model_fields)
        return {alias: name for alias, name in cls.aliases.items() if name in targets}

    def get_vertex_attributes(self) -> tuple[str, ...]:
        """Return the names of the vertex attributes that the stage needs loaded."""
        return ()

    def get_edge_attributes(self) -> tuple[str, ...]:
        """Return the names of the edge attributes, except the weight, that it needs loaded."""
        return ()

    def uses_edge_lengths(self) -> bool:
        """Return whether the stage reads weights as lengths, to which time decay must not apply."""
        return False

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the stage's peak bytes on a graph of `vertex_count` and `edge_count`.

        The estimate includes the views that the stage builds, and excludes the loaded graph.
        """
        return 64 * vertex_count + 24 * edge_count


@dataclass(frozen=True)
class StageResult:
    """The output of one stage.

    Attributes:
        columns: Arrays with one value per vertex, in the graph's order. An undefined value is
            null, never NaN. The first column has the stage's name, and the names of the others
            start with that name and `_`.
        rounds: The number of iterations, or None if the algorithm is not iterative.
        converged: False if an iteration limit or a path length limit truncated the result.
        summary: JSON-serialisable statistics. The optional key `warnings` lists reasons why the
            values may be unreliable.
    """

    columns: StageColumns
    rounds: int | None = None
    converged: bool = True
    summary: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Stage:
    """The declaration of a stage, which `compute_<name>` in `stages/<name>.py` implements.

    Attributes:
        name: The public name of the stage.
        description: A one-sentence description, for the reference.
        params: The parameter model.
        columns: The description of each output column, by column name.
        aliases: Pregel's names for the stage, each with the parameter defaults that it overrides.
    """

    name: str
    description: str
    params: type[StageParams]
    columns: dict[str, str]
    aliases: dict[str, dict[str, Any]] = field(default_factory=dict)

    def run(self, graph: NumberedGraph, params: StageParams, progress: Progress) -> StageResult:
        """Import the stage's implementation, and return its result for `graph` and `params`."""
        module = importlib.import_module(f"athena_analytics.algorithms.stages.{self.name}")
        compute_stage: Callable[[NumberedGraph, StageParams, Progress], StageResult] = getattr(
            module, f"compute_{self.name}"
        )
        if params.uses_edge_lengths():
            graph = graph.to_length_weighted()
        return compute_stage(graph, params, progress)


@dataclass(frozen=True)
class StageRequest:
    """A stage and its validated parameters."""

    stage: Stage
    params: StageParams
