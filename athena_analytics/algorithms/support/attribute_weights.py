"""Weights that a stage reads from an attribute."""

import numpy as np

from athena_analytics.algorithms.support.inputs import read_edge_attribute_numbers
from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Scores

_MAX_WEIGHT = 1e290


def reweight_edges(graph: NumberedGraph, attribute: str) -> NumberedGraph:
    """Return the edges of `graph`, weighted by the edge `attribute`. A missing value is 1."""
    weight = fill_missing_weights(read_edge_attribute_numbers(graph, attribute), 1.0, attribute)
    return NumberedGraph(graph.ids, graph.source, graph.target, weight, directed=graph.directed)


def fill_missing_weights(values: Scores, default: Scores | float, attribute: str) -> Scores:
    """Return `values` with each NaN replaced by `default`.

    Raises:
        InputError: A value is negative or above 1e290. The message names `attribute`.
    """
    weights = np.where(np.isnan(values), default, values)
    invalid_weights = weights[(weights < 0) | (weights > _MAX_WEIGHT)]
    if len(invalid_weights):
        raise InputError(
            f"The attribute {attribute!r} must be between 0 and {_MAX_WEIGHT:g}, but has the "
            f"value {invalid_weights[0]:g}.",
            code=ErrorCode.INVALID_VALUE,
        )
    return weights
