"""All-pairs shortest paths, summarised per vertex."""

from typing import Any

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.catalogue.paths import ApspParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.support.directions import REVERSE_DIRECTION, get_adjacency
from athena_analytics.algorithms.support.distance_sums import sum_distances
from athena_analytics.algorithms.support.inputs import find_vertex
from athena_analytics.algorithms.support.sampled_distances import sample_distances
from athena_analytics.algorithms.support.shortest_paths import compute_distances
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Adjacency
from athena_analytics.runtime.parallel import run_blocks
from athena_analytics.runtime.progress import Progress


def compute_apsp(graph: NumberedGraph, params: ApspParams, progress: Progress) -> StageResult:
    """Return the mean, count and maximum of the distances from each vertex of `graph` to targets.

    The targets are `params.landmarks`, a sample of `params.k` vertices, or all vertices. With T(v)
    the other targets that are reachable from v:

        apsp(v) = (sum over t in T(v) of distance(v, t)) / |T(v)|

    The summary's `diameter` is the maximum distance found, which is a lower bound unless every
    vertex is a target. It runs one reverse search per target, with O(n) memory per thread and O(n)
    more per landmark.
    """
    landmarks = [find_vertex(graph, landmark_id) for landmark_id in params.landmarks]
    progress("apsp")
    reverse_view = get_adjacency(
        graph, REVERSE_DIRECTION[params.direction], weighted=params.weighted
    )
    if landmarks:
        targets = np.unique(landmarks).astype(np.int32)
        sums = sum_distances("apsp", reverse_view, targets, params, progress)
        summary: dict[str, Any] = {"targets": len(targets)}
        sample_weights = np.ones(graph.vertex_count)
    else:
        sample = sample_distances("apsp", graph, reverse_view, params, progress)
        sums = sample.sums
        summary = {"targets": sample.initial_sample_size} | sample.summarise_sample()
        # In the overall mean, a pair is weighted by the inverse of its sampling probability.
        sample_weights = (graph.vertex_count - 1) / np.maximum(sample.sample_sizes, 1)
    reach_counts, total_distances, max_distances, _ = sums
    columns = {
        "apsp": pa.array(total_distances / np.maximum(reach_counts, 1), mask=reach_counts == 0),
        "apsp_reached": pa.array(reach_counts),
        "apsp_eccentricity": pa.array(max_distances),
    }
    if landmarks:
        columns["apsp_distances"] = _compute_landmark_distances(reverse_view, landmarks, progress)
    pair_count = int(reach_counts.sum())
    summary |= {"pairs": pair_count, "mean": None, "diameter": None}
    if pair_count:
        weighted_pair_count = (reach_counts * sample_weights).sum()
        summary["mean"] = float((total_distances / weighted_pair_count * sample_weights).sum())
        summary["diameter"] = float(max_distances.max())
    return StageResult(columns, summary=summary)


def _compute_landmark_distances(
    reverse_view: Adjacency, landmarks: list[int], progress: Progress
) -> pa.Array:
    """Return, for each vertex, the list of its distances to `landmarks`; null if unreachable."""
    matrix = np.empty((len(reverse_view.indptr) - 1, len(landmarks)))

    def fill_column(column: int, _thread: int) -> None:
        progress("apsp landmarks", column, len(landmarks))
        matrix[:, column] = compute_distances(reverse_view, landmarks[column])

    run_blocks(fill_column, len(landmarks))
    distances = pa.array(matrix.ravel(), mask=np.isinf(matrix.ravel()))
    offsets = np.arange(0, matrix.size + 1, len(landmarks))
    return pa.LargeListArray.from_arrays(offsets, distances)
