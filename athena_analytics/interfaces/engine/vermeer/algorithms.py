"""The mapping from Vermeer's algorithms to stages, with its parameters and value conventions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from athena_analytics.algorithms.catalogue.fields import Direction
from athena_analytics.algorithms.support.filters import list_filter_attributes
from athena_analytics.algorithms.support.inputs import find_vertex
from athena_analytics.analysis.schemas import TEXT
from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.interfaces.engine.loading import require_attribute
from athena_analytics.interfaces.engine.vermeer.params import Fraction, PositiveInt32, TaskParams
from athena_analytics.interfaces.engine.workspace import MAX_QUOTED_CHARACTERS

_DEFAULT_MAX_STEPS = 10
_DEFAULT_MAX_LOUVAIN_SWEEPS = 100
_FilterExpression = Annotated[str, Field(max_length=2000)]
_Resolution = Annotated[float, Field(gt=0, le=1e9)]


@dataclass(frozen=True)
class StagePlan:
    """The stage that implements a compute task.

    Attributes:
        stage: The stage's name.
        params: The stage's parameters.
        convert_values: Converts the stage's result column to Vermeer's convention.
        column_name: The name of the result column, if it differs from `stage`.
        produces_labels: Whether the values are labels, for which only equality is meaningful.
        is_depth_limited: Whether stopping at `compute.max_step` is intended, and needs no warning.
    """

    stage: str
    params: dict[str, Any] = field(default_factory=dict)
    convert_values: Callable[[pa.Array], pa.Array] = lambda values: values
    column_name: str | None = None
    produces_labels: bool = False
    is_depth_limited: bool = False


type _Planner = Callable[[TaskParams, NumberedGraph], StagePlan]


def plan_compute_task(params: TaskParams, graph: NumberedGraph) -> StagePlan:
    """Return the stage that implements the compute task with `params` on `graph`.

    Raises:
        UsageError: The algorithm is unknown, or one of its parameters is unknown or not valid.
    """
    algorithm = params.require_string("compute.algorithm")
    if algorithm not in _PLANNER_BY_ALGORITHM:
        raise UsageError(
            f"compute.algorithm {algorithm[:MAX_QUOTED_CHARACTERS]!r} is not supported; "
            f"choose from {', '.join(_PLANNER_BY_ALGORITHM)}.",
            code=ErrorCode.UNKNOWN_STAGE,
        )
    # These are valid for every algorithm, even one that ignores them.
    params.get_value("compute.parallel", PositiveInt32)
    _get_max_steps(params)
    plan = _PLANNER_BY_ALGORITHM[algorithm](params, graph)
    for name in params.list_unused_names():
        if name.startswith(f"{algorithm}."):
            raise UsageError(
                f"{algorithm} has no parameter {name[:MAX_QUOTED_CHARACTERS]!r}.",
                code=ErrorCode.INVALID_STAGE_PARAMETER,
            )
    return plan


def _get_max_steps(params: TaskParams, default: int | None = _DEFAULT_MAX_STEPS) -> Any:
    return params.get_value("compute.max_step", PositiveInt32, default)


def _get_weight_property(
    params: TaskParams,
    parameter: str,
    graph: NumberedGraph,
    element_type: Literal["vertex", "edge"] = "edge",
) -> str | None:
    """Return the property that `parameter` names, if any. It must be loaded and numeric."""
    property_name: str | None = params.get_value(parameter)
    if property_name is None:
        return None
    attributes = graph.edge_attributes if element_type == "edge" else graph.attributes
    column = require_attribute(property_name, attributes, f"load.{element_type}_property")
    if column.type == TEXT:
        raise UsageError(
            f"{parameter} must name a numeric property, but "
            f"{property_name[:MAX_QUOTED_CHARACTERS]!r} is a string.",
            code=ErrorCode.INVALID_STAGE_PARAMETER,
        )
    return property_name


def _build_random_walk_params(params: TaskParams, algorithm: str) -> dict[str, Any]:
    return {
        "damping": params.get_value(f"{algorithm}.damping", Fraction, 0.85),
        "tolerance": params.get_value(f"{algorithm}.diff_threshold", Fraction, 1e-5),
        "max_rounds": _get_max_steps(params),
    }


def _build_centrality_params(params: TaskParams, algorithm: str) -> dict[str, Any]:
    return {
        "sample_rate": params.get_value(f"{algorithm}.sample_rate", Fraction, 1.0),
        "max_rounds": _get_max_steps(params, None),
        "force": True,  # Vermeer cannot override the work limit. A task can be canceled.
    }


def _plan_pagerank(params: TaskParams, graph: NumberedGraph) -> StagePlan:
    weight_property = _get_weight_property(params, "pagerank.edge_weight_property", graph)
    stage_params = _build_random_walk_params(params, "pagerank")
    return StagePlan("pagerank", stage_params | {"weight_attribute": weight_property})


def _plan_personalized_pagerank(params: TaskParams, graph: NumberedGraph) -> StagePlan:
    source_params = {"source": params.require_string("ppr.source"), "start": "uniform"}
    stage_params = _build_random_walk_params(params, "ppr")
    return StagePlan("personalized_pagerank", stage_params | source_params)


def _plan_label_propagation(params: TaskParams, graph: NumberedGraph) -> StagePlan:
    # Both options are equivalent, because vertex indices are in id order.
    params.get_value("lpa.compare_option", Literal["id", "origin"])
    update_method = params.get_value("lpa.update_method", Literal["sync", "semi_sync"], "sync")
    vote_property = _get_weight_property(params, "lpa.vertex_weight_property", graph, "vertex")
    stage_params = {
        "synchronous": update_method == "sync",
        "ties": "smallest",
        "repeats": True,
        "vote_attribute": vote_property,
        "max_rounds": _get_max_steps(params),
    }
    return StagePlan("label_propagation", stage_params, produces_labels=True)


def _plan_louvain(
    params: TaskParams, graph: NumberedGraph, weight_property: str | None = None
) -> StagePlan:
    stage_params = {
        "resolution": params.get_value("louvain.resolution", _Resolution, 1.0),
        "tolerance": params.get_value("louvain.threshold", Fraction, 1e-7),
        "max_levels": params.get_value("louvain.step", PositiveInt32, 10),
        "max_sweeps": _get_max_steps(params, _DEFAULT_MAX_LOUVAIN_SWEEPS),
        "weight_attribute": weight_property,
    }
    return StagePlan("louvain", stage_params, produces_labels=True)


def _plan_weighted_louvain(params: TaskParams, graph: NumberedGraph) -> StagePlan:
    params.require_string("louvain.edge_weight_property")
    weight_property = _get_weight_property(params, "louvain.edge_weight_property", graph)
    return _plan_louvain(params, graph, weight_property)


def _plan_degree(params: TaskParams, graph: NumberedGraph) -> StagePlan:
    direction = params.get_value("degree.direction", Direction, "out")
    return StagePlan("degree", {"direction": direction})


def _plan_closeness(params: TaskParams, graph: NumberedGraph) -> StagePlan:
    """Return the plan of closeness centrality, which Vermeer multiplies by the sample rate."""
    stage_params = _build_centrality_params(params, "closeness_centrality")
    stage_params["wf_improved"] = params.get_flag("closeness_centrality.wf_improved", default=True)
    sample_rate = stage_params["sample_rate"]
    return StagePlan("closeness", stage_params, lambda values: pc.multiply(values, sample_rate))


def _plan_betweenness(params: TaskParams, graph: NumberedGraph) -> StagePlan:
    """Return the plan of betweenness centrality, which Vermeer divides by n * (n - 1).

    n is the vertex count times the sample rate, minus 1 unless endpoints count.
    """
    counts_endpoints = params.get_flag("betweenness_centrality.use_endpoint")
    stage_params = _build_centrality_params(params, "betweenness_centrality")
    stage_params |= {"endpoints": counts_endpoints, "last_endpoint": False, "normalized": False}
    sampled_count = graph.vertex_count * stage_params["sample_rate"]
    endpoint_count = max(sampled_count if counts_endpoints else sampled_count - 1, 1)
    pair_count = float(max(endpoint_count * (endpoint_count - 1), 1))
    return StagePlan("betweenness", stage_params, lambda values: pc.divide(values, pair_count))


def _plan_kcore(params: TaskParams, graph: NumberedGraph) -> StagePlan:
    stage_params = {"k": params.get_value("kcore.degree_k", PositiveInt32, 3), "self_loops": True}
    return StagePlan("kcore", stage_params, column_name="kcore_degree")


def _plan_sssp(params: TaskParams, graph: NumberedGraph) -> StagePlan:
    """Return the plan of hop distances from a source, with -1 for an unreachable vertex."""
    stage_params = {
        "source": params.require_string("sssp.source"),
        "max_rounds": _get_max_steps(params, None),
    }
    return StagePlan("bfs", stage_params, lambda hops: hops.fill_null(-1))


def _plan_kout(params: TaskParams, graph: NumberedGraph) -> StagePlan:
    """Return the plan of hop distances plus 1, with 0 for a vertex beyond `compute.max_step`."""
    stage_params = {
        "source": params.get_value("short.source") or params.require_string("kout.source"),
        "direction": params.get_value("kout.direction", Direction, "both"),
        "max_rounds": _get_max_steps(params),
    }
    return StagePlan(
        "bfs", stage_params, lambda hops: pc.add(hops, 1).fill_null(0), is_depth_limited=True
    )


def _plan_kout_all(params: TaskParams, graph: NumberedGraph) -> StagePlan:
    expression = params.get_value("compute.filter", _FilterExpression)
    try:
        property_names = list_filter_attributes(expression) if expression else ()
    except ValueError as error:
        raise UsageError(
            f"compute.filter: {error}.", code=ErrorCode.INVALID_STAGE_PARAMETER
        ) from None
    for property_name in property_names:
        require_attribute(property_name, graph.attributes, "load.vertex_property")
    return StagePlan("kout_all", {"k": _get_max_steps(params), "filter": expression, "force": True})


def _plan_jaccard(params: TaskParams, graph: NumberedGraph) -> StagePlan:
    """Return the plan of Jaccard similarity, which is NaN between two isolated vertices."""
    source_id = params.require_string("jaccard.source")

    def mark_undefined_values(values: pa.Array) -> pa.Array:
        is_isolated = np.diff(graph.undirected.indptr) == 0
        is_undefined = is_isolated & is_isolated[find_vertex(graph, source_id)]
        return pc.if_else(is_undefined, np.nan, values)

    return StagePlan("jaccard", {"source": source_id}, mark_undefined_values)


def _make_parameterless_planner(stage_name: str, *, produces_labels: bool = False) -> _Planner:
    return lambda params, graph: StagePlan(stage_name, produces_labels=produces_labels)


_PLANNER_BY_ALGORITHM: dict[str, _Planner] = {
    "betweenness_centrality": _plan_betweenness,
    "closeness_centrality": _plan_closeness,
    "clustering_coefficient": _make_parameterless_planner("clustering_coefficient"),
    "degree": _plan_degree,
    "jaccard": _plan_jaccard,
    "kcore": _plan_kcore,
    "kout": _plan_kout,
    "kout_all": _plan_kout_all,
    "louvain": _plan_louvain,
    "louvain_weighted": _plan_weighted_louvain,
    "lpa": _plan_label_propagation,
    "pagerank": _plan_pagerank,
    "ppr": _plan_personalized_pagerank,
    "scc": _make_parameterless_planner("scc", produces_labels=True),
    "short": _plan_kout,
    "sssp": _plan_sssp,
    "triangle_count": _make_parameterless_planner("triangle_count"),
    "wcc": _make_parameterless_planner("wcc", produces_labels=True),
}
