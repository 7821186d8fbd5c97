"""Select the adjacency view for a stage's `direction` and `weighted` parameters."""

import math

import numpy as np

from athena_analytics.algorithms.catalogue.fields import Direction
from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Adjacency, Scores
from athena_analytics.runtime.compilation import kernel

REVERSE_DIRECTION: dict[Direction, Direction] = {"out": "in", "in": "out", "both": "both"}


def get_adjacency(
    graph: NumberedGraph, direction: Direction, *, weighted: bool = False, simple: bool = False
) -> Adjacency:
    """Return the view of `graph` whose rows list each vertex's edges in `direction`.

    Its weights are empty unless `weighted`. `simple` removes self-loops and parallel edges.

    Raises:
        InputError: `weighted` is true, and a sum of weights could overflow float64.
    """
    if direction == "both":
        graph = graph.to_undirected()
    if direction == "in":
        view = graph.simple_incoming if simple else graph.incoming
    else:
        view = graph.simple_outgoing if simple else graph.outgoing
    if not weighted:
        return view._replace(weights=np.empty(0))
    max_weight = float(view.weights.max(initial=0))
    sum_upper_bound = 4 * max_weight * len(view.indices) * graph.vertex_count
    if math.isinf(sum_upper_bound):
        raise InputError(
            f"The maximum edge weight, {max_weight:g}, could overflow a float64 sum; scale the "
            "weights down.",
            code=ErrorCode.INVALID_VALUE,
        )
    return view


def compute_row_sums(view: Adjacency) -> Scores:
    """Return the total weight of each row of `view`, or its length if `view` is unweighted."""
    if len(view.weights):
        return _sum_row_weights(view)
    return np.diff(view.indptr).astype(np.float64)


@kernel
def _sum_row_weights(view: Adjacency) -> Scores:
    row_sums = np.zeros(len(view.indptr) - 1)
    for v in range(len(row_sums)):
        for e in range(view.indptr[v], view.indptr[v + 1]):
            row_sums[v] += view.weights[e]
    return row_sums
