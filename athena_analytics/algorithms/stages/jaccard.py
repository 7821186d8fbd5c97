"""The Jaccard similarity of neighbour sets N, in the simple undirected graph.

    similarity(u, v) = |N(u) intersect N(v)| / |N(u) union N(v)|

Liben-Nowell and Kleinberg, "The Link-Prediction Problem for Social Networks", 2007, apply it to
graphs.
"""

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.catalogue.structure import JaccardParams
from athena_analytics.algorithms.support.inputs import find_vertex
from athena_analytics.algorithms.support.work_limit import validate_estimated_time
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Scores, Undirected, Vertices
from athena_analytics.hints import Hint
from athena_analytics.runtime.compilation import leaf_kernel
from athena_analytics.runtime.parallel import get_thread_count, run_ranges
from athena_analytics.runtime.progress import Progress

_STEPS_PER_CALL = 1 << 24
_STEPS_PER_SECOND = 1e8
_VERTICES_PER_CHUNK = 1024


def compute_jaccard(graph: NumberedGraph, params: JaccardParams, progress: Progress) -> StageResult:
    """Return the similarity of each vertex of `graph` to `params.source`, or to its top matches.

    With `params.source`, it takes O(n + m) time, and the source scores 1 unless it is isolated.
    Otherwise it lists the `params.k` most similar other vertices, with ties broken by the smaller
    id, in time proportional to the sum of the squared degrees.
    """
    if params.source is None:
        return _find_most_similar(graph, params, progress)
    source = find_vertex(graph, params.source)
    progress("jaccard")
    common_counts = np.zeros(graph.vertex_count, np.int32)
    candidates = np.empty(graph.vertex_count + 1, np.int32)
    _count_common_neighbours(graph.undirected, source, common_counts, candidates)
    degrees = np.diff(graph.undirected.indptr)
    union_sizes = degrees + degrees[source] - common_counts
    scores = common_counts / np.maximum(union_sizes, 1)
    similar_count = int(np.count_nonzero(common_counts) - (common_counts[source] > 0))
    return StageResult({"jaccard": pa.array(scores)}, summary={"similar": similar_count})


def _find_most_similar(
    graph: NumberedGraph, params: JaccardParams, progress: Progress
) -> StageResult:
    """Return the `params.k` most similar vertices for every vertex of `graph`."""
    view = graph.undirected
    vertex_count = graph.vertex_count
    degrees = np.diff(view.indptr).astype(np.int32)
    cpu_seconds = np.square(degrees, dtype=np.float64).sum() / _STEPS_PER_SECOND
    hint = Hint("compare with a single vertex by setting {}", "jaccard.source", "ID")
    validate_estimated_time("jaccard", cpu_seconds, hint, force=params.force)
    k = max(1, min(params.k, vertex_count - 1))
    top_vertices = np.zeros((vertex_count, k), np.int32)
    top_scores = np.zeros((vertex_count, k))
    common_counts = np.zeros((get_thread_count(), vertex_count), np.int32)
    candidates = np.empty((get_thread_count(), vertex_count + 1), np.int32)

    def rank_range(start: int, stop: int, thread: int) -> None:
        v = start
        while v < stop:
            progress("jaccard", v, vertex_count)
            v = _fill_top_matches(
                view,
                degrees,
                v,
                stop,
                params.threshold,
                common_counts[thread],
                candidates[thread],
                top_vertices,
                top_scores,
            )

    run_ranges(rank_range, vertex_count, range_size=_VERTICES_PER_CHUNK)
    is_match = top_scores > 0
    matches = pa.StructArray.from_arrays(
        [graph.ids.take(top_vertices[is_match]), pa.array(top_scores[is_match])],
        ["vertex", "similarity"],
    )
    offsets = np.append(0, is_match.sum(axis=1).cumsum())
    columns = {
        "jaccard": pa.array(top_scores[:, 0]),
        "jaccard_similar": pa.LargeListArray.from_arrays(offsets, matches),
    }
    return StageResult(columns, summary={"similar": int(is_match[:, 0].sum())})


@leaf_kernel
def _count_common_neighbours(
    view: Undirected, source: int, common_counts: Vertices, candidates: Vertices
) -> tuple[int, int]:
    """Count the neighbours that each vertex has in common with `source`.

    `common_counts`, of shape (n,), must be all zero. `candidates`, of shape (n + 1,), receives the
    vertices with a positive count. Return the number of candidates, and of edges traversed.
    """
    indptr, indices, _ = view
    candidate_count = 0
    step_count = 0
    for neighbour in indices[indptr[source] : indptr[source + 1]]:
        step_count += indptr[neighbour + 1] - indptr[neighbour]
        for e in range(np.uint64(indptr[neighbour]), np.uint64(indptr[neighbour + 1])):
            u = np.uint32(indices[e])
            candidates[np.uint64(candidate_count)] = u
            candidate_count += common_counts[u] == 0
            common_counts[u] += 1
    return candidate_count, step_count


@leaf_kernel
def _fill_top_matches(
    view: Undirected,
    degrees: Vertices,
    v: int,
    stop: int,
    threshold: float,
    common_counts: Vertices,
    candidates: Vertices,
    top_vertices: Vertices,
    top_scores: Scores,
) -> int:
    """Fill the rows of `top_vertices` and `top_scores`, of shape (n, k), from row `v` on.

    Each row is sorted by descending score, and has no score below `threshold`. The call ends at
    `stop` or after about `_STEPS_PER_CALL` steps, and returns the next row.
    """
    total_steps = 0
    last_rank = top_scores.shape[1] - 1
    while v < stop and total_steps < _STEPS_PER_CALL:
        candidate_count, step_count = _count_common_neighbours(view, v, common_counts, candidates)
        total_steps += step_count
        min_score = threshold
        for i in range(candidate_count):
            u = np.uint32(candidates[i])
            union_size = degrees[v] - common_counts[u] + np.int64(degrees[u])
            score = common_counts[u] / union_size
            common_counts[u] = 0
            if score < min_score or u == v:
                continue
            # Insertion sort: shift the entries with a lower score, or an equal one and a larger id.
            rank = last_rank + 1
            while rank > 0 and (top_scores[v, rank - 1], u) < (score, top_vertices[v, rank - 1]):
                rank -= 1
                if rank < last_rank:
                    top_scores[v, rank + 1] = top_scores[v, rank]
                    top_vertices[v, rank + 1] = top_vertices[v, rank]
            if rank <= last_rank:
                top_scores[v, rank] = score
                top_vertices[v, rank] = u
                min_score = max(threshold, top_scores[v, last_rank])
        v += 1
    return v
