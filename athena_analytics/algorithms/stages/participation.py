"""The participation coefficient.

Guimerà and Amaral, "Functional Cartography of Complex Metabolic Networks", 2005.
"""

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.catalogue.labels import ParticipationParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.support.inputs import read_attribute_labels
from athena_analytics.algorithms.support.labels import ensure_community_attribute
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Membership, Scores, Undirected
from athena_analytics.runtime.compilation import kernel
from athena_analytics.runtime.parallel import get_thread_count, run_ranges
from athena_analytics.runtime.progress import Progress

_PADDING_ENTRIES = 16  # Keeps the threads' accumulators on separate cache lines.


def compute_participation(
    graph: NumberedGraph, params: ParticipationParams, progress: Progress
) -> StageResult:
    """Return the probability that two independently drawn neighbours are in different groups.

    With k(v, g) the number or weight of the neighbours of v whose `params.attribute` is g, and k(v)
    its sum over all groups:

        participation(v) = 1 - sum over groups g of (k(v, g) / k(v)) ** 2

    Direction and self-loops of `graph` are ignored. O(n + m) time.
    """
    labelled_graph = ensure_community_attribute(graph, params.attribute, progress)
    labels, groups = read_attribute_labels(labelled_graph, params.attribute)
    view = graph.undirected
    scores = np.zeros(graph.vertex_count)
    accumulators = np.zeros((get_thread_count(), len(groups) + _PADDING_ENTRIES))

    def score_range(start: int, stop: int, thread: int) -> None:
        progress("participation", start, len(scores))
        _fill_coefficients(view, labels, params.weighted, start, stop, accumulators[thread], scores)

    run_ranges(score_range, len(scores))
    summary = {"groups": len(groups), "mean": float(scores.mean()) if len(scores) else None}
    return StageResult({"participation": pa.array(scores)}, summary=summary)


@kernel
def _fill_coefficients(
    view: Undirected,
    labels: Membership,
    weighted: bool,
    start: int,
    stop: int,
    weight_by_label: Scores,
    scores: Scores,
) -> None:
    """Fill `scores` for the vertices in [`start`, `stop`), ignoring neighbours with the label -1.

    `weight_by_label` is scratch space, and is all zero between vertices.
    """
    indptr, indices, weights = view
    for v in range(start, stop):
        total_weight = 0.0
        for e in range(indptr[v], indptr[v + 1]):
            label = labels[indices[e]]
            if label >= 0:
                weight = weights[e] if weighted else 1.0
                weight_by_label[label] += weight
                total_weight += weight
        sum_of_squares = 0.0
        for e in range(indptr[v], indptr[v + 1]):
            label = labels[indices[e]]
            if label >= 0:
                sum_of_squares += weight_by_label[label] ** 2
                weight_by_label[label] = 0
        if total_weight > 0:
            scores[v] = max(0.0, 1 - sum_of_squares / total_weight**2)
