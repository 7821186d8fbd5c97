"""Label propagation.

Raghavan, Albert and Kumara, "Near Linear Time Algorithm to Detect Community Structures in
Large-Scale Networks", 2007. `support.voting` has the update formula.
"""

import numpy as np

from athena_analytics.algorithms.catalogue.labels import LabelPropagationParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.support.inputs import (
    EncodedLabels,
    read_attribute_labels,
    read_attribute_numbers,
)
from athena_analytics.algorithms.support.labels import ensure_community_attribute, summarise_labels
from athena_analytics.algorithms.support.voting import VoteCounter
from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import (
    Hashes,
    Mask,
    Membership,
    Offsets,
    Scores,
    Undirected,
    Vertices,
)
from athena_analytics.runtime.compilation import kernel, prefetch
from athena_analytics.runtime.parallel import run_ranges
from athena_analytics.runtime.progress import Progress

_BATCH_BITS = 4  # An asynchronous round has 16 batches.
# If more than this fraction of the vertices changed, visiting all is cheaper than marking some.
_MAX_CHANGED_FRACTION = 0.25


def compute_label_propagation(
    graph: NumberedGraph, params: LabelPropagationParams, progress: Progress
) -> StageResult:
    """Assign each vertex of `graph` its neighbours' most frequent label, until none changes.

    Direction and self-loops are ignored. An asynchronous round splits the vertices into 16 random
    batches, and each batch reads the results of the earlier ones, so the result does not depend on
    the thread count. A synchronous run that oscillates with period 2 stops early, in the state that
    `params.max_rounds` would reach. O(n + m) time per round, and less as the labels converge.

    Raises:
        UsageError: A value of `params.vote_attribute` is negative.
    """
    initial_labels = _read_initial_labels(graph, params.start_attribute, progress)
    multipliers = _read_vote_multipliers(graph, params.vote_attribute)
    counter = VoteCounter(graph, params, params.ties, multipliers)
    rng = np.random.default_rng(params.seed)
    salt = rng.integers(2**64, dtype=np.uint64)
    labels = previous_labels = initial_labels.codes
    active_vertices = np.arange(graph.vertex_count, dtype=np.int32)
    rounds = 0
    converged = False
    while rounds < params.max_rounds and not converged:
        labels_two_rounds_ago = previous_labels
        previous_labels = labels
        labels = labels.copy()
        if params.synchronous:
            batches = [active_vertices]
        else:
            batches = _split_into_batches(active_vertices, graph.hashes, rng)
        for batch in batches:
            progress("label_propagation", rounds)
            labels[batch] = counter.select_labels(labels, batch, salt)
        rounds += 1
        changed_vertices = np.flatnonzero(labels != previous_labels).astype(np.int32)
        converged = len(changed_vertices) == 0
        if params.synchronous and not converged and np.array_equal(labels, labels_two_rounds_ago):
            remaining_rounds = params.max_rounds - rounds
            if remaining_rounds % 2:
                labels = previous_labels
            break
        active_vertices = _find_active_vertices(changed_vertices, counter.view, labels)
    column = EncodedLabels(labels, initial_labels.values).to_array()
    return StageResult({"label_propagation": column}, rounds, converged, summarise_labels(labels))


def _read_initial_labels(
    graph: NumberedGraph, attribute: str | None, progress: Progress
) -> EncodedLabels:
    """Return the vertex `attribute` of `graph` as labels, or the ids if it is None."""
    if attribute is None or attribute == "_id":
        return EncodedLabels(np.arange(graph.vertex_count, dtype=np.int32), graph.ids)
    return read_attribute_labels(ensure_community_attribute(graph, attribute, progress), attribute)


def _read_vote_multipliers(graph: NumberedGraph, attribute: str | None) -> Scores | None:
    """Return the vertex `attribute` of `graph`, with 1 where it is missing; or None if unset."""
    if attribute is None:
        return None
    multipliers = np.nan_to_num(read_attribute_numbers(graph, attribute), nan=1.0)
    if (multipliers < 0).any():
        vertex_id = graph.ids[int(multipliers.argmin())].as_py()
        raise UsageError(
            f"vote_attribute {attribute!r} must be at least 0, but is negative for vertex "
            f"{vertex_id!r}.",
            code=ErrorCode.INVALID_VALUE,
        )
    return multipliers


def _split_into_batches(
    vertices: Vertices, hashes: Hashes, rng: np.random.Generator
) -> list[Vertices]:
    """Split `vertices` into random non-empty batches. Each stays sorted, for cache locality."""
    sorted_vertices = np.empty_like(vertices)
    batch_ends = np.zeros(2**_BATCH_BITS + 1, np.int64)
    salt = rng.integers(2**64, dtype=np.uint64)
    _sort_by_batch(vertices, hashes, salt, sorted_vertices, batch_ends)
    return [batch for batch in np.split(sorted_vertices, batch_ends) if len(batch)]


def _find_active_vertices(
    changed_vertices: Vertices, view: Undirected, labels: Membership
) -> Vertices:
    """Return a superset of the vertices whose vote may differ because of `changed_vertices`."""
    if len(changed_vertices) > _MAX_CHANGED_FRACTION * len(labels):
        return np.arange(len(labels), dtype=np.int32)
    is_active = np.zeros(len(labels), np.bool_)

    def mark_range(start: int, stop: int, _thread: int) -> None:
        _mark_neighbours(view, labels, changed_vertices[start:stop], is_active)

    run_ranges(mark_range, len(changed_vertices))
    return np.flatnonzero(is_active).astype(np.int32)


@kernel
def _sort_by_batch(
    vertices: Vertices, hashes: Hashes, salt: np.uint64, sorted_vertices: Vertices, offsets: Offsets
) -> None:
    """Counting-sort `vertices` into `sorted_vertices`, by the top bits of hash times `salt`.

    `offsets` must be all zero, and receives the end of each batch.
    """
    multiplier = salt | np.uint64(1)
    shift = np.uint64(64 - _BATCH_BITS)
    for v in vertices:
        offsets[np.int64(hashes[v] * multiplier >> shift) + 1] += 1
    for i in range(1, len(offsets)):
        offsets[i] += offsets[i - 1]
    for v in vertices:
        batch = hashes[v] * multiplier >> shift
        sorted_vertices[offsets[batch]] = v
        offsets[batch] += 1


@kernel
def _mark_neighbours(
    view: Undirected, labels: Membership, changed_vertices: Vertices, is_active: Mask
) -> None:
    """Set `is_active` for each neighbour of `changed_vertices` that has a different label."""
    indptr, indices, _ = view
    for i, v in enumerate(changed_vertices):
        prefetch(indices, indptr[changed_vertices[min(i + 4, len(changed_vertices) - 1)]])
        for e in range(np.uint64(indptr[v]), np.uint64(indptr[v + 1])):
            u = np.uint32(indices[e])
            if labels[u] != labels[v]:
                is_active[u] = True
