"""The mapping from GAE's algorithms to stages, and the results of their jobs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.catalogue import parse_stage_request
from athena_analytics.algorithms.catalogue.stage import StageRequest
from athena_analytics.algorithms.support.inputs import encode_labels, read_attribute_strings
from athena_analytics.analysis.schemas import TEXT
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.interfaces.engine.gae.bodies import (
    AlgorithmBody,
    BetweennessBody,
    PropagationBody,
    RankBody,
)
from athena_analytics.interfaces.engine.loading import require_attribute
from athena_analytics.interfaces.engine.workspace import COMPONENT_STAGES

type _StageParams = dict[str, Any]

_RANK_TOLERANCE = 1e-7


class JobResult(NamedTuple):
    """The result of a job: `values[i]` belongs to the vertex `ids[i]`."""

    ids: pa.Array
    values: pa.Array


@dataclass(frozen=True)
class GaeAlgorithm:
    """One of GAE's algorithms, and the stage that implements it.

    Attributes:
        comp_type: The algorithm's name in a job's `comp_type` field.
        body_model: The model of the request body.
        stage_name: The name of the stage, and of its result column.
        build_params: Returns the stage's parameters for a request body and a graph.
        value_type: The type to which the values are cast, or None to keep the stage's.
        total_steps: A job's `total` field, which its `progress` reaches when it is done.
    """

    comp_type: str
    body_model: type[AlgorithmBody]
    stage_name: str
    build_params: Callable[[Any, NumberedGraph], _StageParams] = lambda body, graph: {}
    value_type: pa.DataType | None = None
    total_steps: int = 100

    def build_stage_request(self, body: AlgorithmBody, graph: NumberedGraph) -> StageRequest:
        """Return the validated stage request that `body` describes for `graph`."""
        return parse_stage_request(self.stage_name, self.build_params(body, graph))

    def build_result(self, graph: NumberedGraph, column: pa.Array) -> JobResult:
        """Return the job's result from the stage's `column`, which has one value per vertex.

        Component labels are vertex indices, and become a dictionary array over the ids of `graph`.
        """
        if self.stage_name in COMPONENT_STAGES:
            labels = pa.DictionaryArray.from_arrays(column, graph.ids, safe=False)
            return JobResult(graph.ids, labels)
        return JobResult(graph.ids, column.cast(self.value_type or column.type))


def resolve_attribute_name(name: str, graph: NumberedGraph) -> str:
    """Return the stages' name for GAE's vertex attribute `name`.

    Raises:
        UsageError: `graph` was loaded without the attribute. `_id` and `_key` need no loading.
    """
    if name in ("", "@id", "_id"):
        return "_id"
    if name != "_key":
        require_attribute(name, graph.attributes, "vertex_attributes")
    return name


def aggregate_components(graph: NumberedGraph, labels: pa.Array, attribute: str) -> JobResult:
    """Return each component's representative, size, and histogram of the values of `attribute`.

    `labels` is a dictionary array whose indices are each vertex's representative. A vertex
    without `attribute` counts only towards the size.
    """
    component_indices, representative_indices = encode_labels(labels.indices)
    representatives = graph.ids.take(representative_indices)
    value_indices, distinct_values = encode_labels(read_attribute_strings(graph, attribute))
    # A key encodes a pair (component, value), so sorted keys are grouped by component.
    value_count = max(len(distinct_values), 1)
    keys, counts = np.unique(
        (component_indices.astype(np.int64) * value_count + value_indices)[value_indices >= 0],
        return_counts=True,
    )
    offsets = np.searchsorted(keys // value_count, np.arange(len(representatives) + 1))
    histograms = pa.MapArray.from_arrays(offsets, distinct_values.take(keys % value_count), counts)
    sizes = pa.array(np.bincount(component_indices))
    summaries = pa.StructArray.from_arrays(
        [representatives, sizes, histograms], ["representative", "size", "aggregation"]
    )
    return JobResult(representatives, summaries)


def _build_random_walk_params(body: RankBody) -> _StageParams:
    return {
        "damping": body.damping_factor,
        "norm": "max",
        "tolerance": _RANK_TOLERANCE,
        "max_rounds": body.max_rounds,
    }


def _build_pagerank_params(body: RankBody, graph: NumberedGraph) -> _StageParams:
    params = _build_random_walk_params(body)
    if body.seeding_attribute:
        seeds = require_attribute(body.seeding_attribute, graph.attributes, "vertex_attributes")
        if seeds.null_count < len(seeds):
            params["start_attribute"] = body.seeding_attribute
    return params


def _build_irank_params(body: RankBody, graph: NumberedGraph) -> _StageParams:
    return _build_pagerank_params(body, graph) | {"restart": "collection"}


def _build_linerank_params(body: RankBody, graph: NumberedGraph) -> _StageParams:
    return _build_random_walk_params(body) | {"variant": "gae"}


def _build_betweenness_params(body: BetweennessBody, graph: NumberedGraph) -> _StageParams:
    return {
        "k": min(body.k, graph.vertex_count),
        "direction": "both" if body.undirected else "out",
        "normalized": body.normalized,
        "normalize_by": "reach",
        "force": True,  # GAE has no parameter that overrides the work limit. A job can be deleted.
    }


def _build_propagation_params(body: PropagationBody, graph: NumberedGraph) -> _StageParams:
    return {
        "start_attribute": resolve_attribute_name(body.start_label_attribute, graph),
        "max_rounds": body.max_rounds,
        "synchronous": body.synchronous,
    }


def _build_label_propagation_params(body: PropagationBody, graph: NumberedGraph) -> _StageParams:
    tie_rule = "random" if body.random_tiebreak else "smallest_or_own"
    return _build_propagation_params(body, graph) | {"ties": tie_rule, "repeats": True}


def _build_attribute_propagation_params(
    body: PropagationBody, graph: NumberedGraph
) -> _StageParams:
    direction = "in" if body.backwards else "out"
    return _build_propagation_params(body, graph) | {"direction": direction}


_BETWEENNESS = GaeAlgorithm(
    "Betweenness Centrality", BetweennessBody, "betweenness", _build_betweenness_params
)

ALGORITHM_BY_ROUTE = {
    "pagerank": GaeAlgorithm("pagerank", RankBody, "pagerank", _build_pagerank_params),
    "irank": GaeAlgorithm("irank", RankBody, "pagerank", _build_irank_params),
    "linerank": GaeAlgorithm("linerank", RankBody, "linerank", _build_linerank_params),
    "wcc": GaeAlgorithm("WCC", AlgorithmBody, "wcc", total_steps=1),
    "scc": GaeAlgorithm("SCC", AlgorithmBody, "scc", total_steps=1),
    "betweennesscentrality": _BETWEENNESS,
    "betweenness": _BETWEENNESS,
    "labelpropagation": GaeAlgorithm(
        "Label Propagation",
        PropagationBody,
        "label_propagation",
        _build_label_propagation_params,
        value_type=TEXT,
    ),
    "attributepropagation": GaeAlgorithm(
        "Attribute Propagation",
        PropagationBody,
        "attribute_propagation",
        _build_attribute_propagation_params,
        value_type=pa.large_list(TEXT),
    ),
}
