"""Attribute propagation: labels propagate along edges, and each vertex accumulates all of them."""

import numpy as np
import pyarrow as pa
from scipy import sparse

from athena_analytics.algorithms.catalogue.labels import AttributePropagationParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.support.directions import get_adjacency
from athena_analytics.algorithms.support.inputs import encode_labels, read_attribute_label_lists
from athena_analytics.algorithms.support.labels import ensure_community_attribute
from athena_analytics.algorithms.support.sampling import compute_seeded_hashes
from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Adjacency, Counts, Hashes, Membership, Offsets, Vertices
from athena_analytics.hints import Hint
from athena_analytics.runtime.compilation import leaf_kernel
from athena_analytics.runtime.progress import Progress

_STEPS_PER_CALL = 1 << 22
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15


def compute_attribute_propagation(
    graph: NumberedGraph, params: AttributePropagationParams, progress: Progress
) -> StageResult:
    """Return the labels that reach each vertex of `graph` within `params.max_rounds` rounds.

    One round applies this update to every vertex:

        labels(v) = union of labels(v) and labels(u), for each edge (u, v)

    A synchronous round reads the previous round's sets. An asynchronous round updates the vertices
    in random order, and reads the current sets. Each label is propagated by a separate search that
    yields the same sets as those rounds, so time and memory are proportional to the result. The
    result's `rounds` is the last round in which a set changed.

    Raises:
        UsageError: The result has more than `params.max_labels` labels in total.
    """
    attribute = params.start_attribute
    labelled_graph = ensure_community_attribute(graph, attribute, progress)
    label_lists = read_attribute_label_lists(labelled_graph, attribute)
    codes, values = encode_labels(label_lists.flatten())
    vertices = np.repeat(np.arange(len(label_lists)), label_lists.value_lengths().fill_null(0))
    is_valid = codes >= 0
    initial_matrix = sparse.csr_array(
        (np.ones(is_valid.sum(), np.bool_), (codes[is_valid], vertices[is_valid])),
        shape=(len(values), graph.vertex_count),
    )
    final_matrix, rounds, converged = _propagate_all_labels(graph, initial_matrix, params, progress)
    by_vertex = final_matrix.tocsc()
    column = pa.LargeListArray.from_arrays(
        by_vertex.indptr.astype(np.int64), values.take(by_vertex.indices)
    )
    summary = {"count": len(values), "labels_held": int(by_vertex.nnz)}
    return StageResult({"attribute_propagation": column}, rounds, converged, summary)


def _propagate_all_labels(
    graph: NumberedGraph,
    initial_matrix: sparse.csr_array,
    params: AttributePropagationParams,
    progress: Progress,
) -> tuple[sparse.csr_array, int, bool]:
    """Propagate `initial_matrix`, a boolean incidence matrix of shape (label count, n).

    Return the final matrix, the maximum number of rounds that a label took, and whether every
    label converged.
    """
    view = get_adjacency(graph, params.direction)
    source_offsets = initial_matrix.indptr.astype(np.int64)
    sources = initial_matrix.indices.astype(np.int32)
    label_count = initial_matrix.shape[0]
    max_rounds = params.max_rounds or graph.vertex_count
    row_lengths = np.zeros(label_count + 1, np.int64)  # The leading 0 starts the prefix sum.
    last_label = np.full(graph.vertex_count, -1, np.int32)
    queue = np.empty(graph.vertex_count + _STEPS_PER_CALL, np.int32)
    hashes = (
        np.empty(0, np.uint64) if params.synchronous else compute_seeded_hashes(graph, params.seed)
    )
    vertex_chunks = [queue[:0]]
    next_label = 0
    entry_count = 0
    rounds = 0
    converged = True
    while next_label < label_count:
        progress("attribute_propagation", next_label, label_count)
        next_label, queue_length, chunk_rounds, is_truncated = _propagate_labels(
            view,
            hashes,
            source_offsets,
            sources,
            next_label,
            max_rounds,
            last_label,
            queue,
            row_lengths[1:],
        )
        vertex_chunks.append(queue[:queue_length].copy())
        entry_count += queue_length
        rounds = max(rounds, chunk_rounds)
        converged = converged and not is_truncated
        if entry_count > params.max_labels:
            raise UsageError(
                f"attribute_propagation exceeded max_labels ({params.max_labels:,}) after "
                f"propagating {next_label:,} of {label_count:,} distinct labels",
                Hint("lower {}", "attribute_propagation.max_rounds"),
                Hint("select fewer labels with {}", "attribute_propagation.start_attribute"),
                Hint("raise {}", "attribute_propagation.max_labels"),
                code=ErrorCode.LIMIT_EXCEEDED,
            )
    csr_arrays = (
        np.ones(entry_count, np.bool_),
        np.concatenate(vertex_chunks),
        row_lengths.cumsum(),
    )
    return sparse.csr_array(csr_arrays, shape=initial_matrix.shape), rounds, converged


@leaf_kernel
def _propagate_labels(
    view: Adjacency,
    hashes: Hashes,
    source_offsets: Offsets,
    sources: Vertices,
    label: int,
    max_rounds: int,
    last_label: Membership,
    queue: Vertices,
    reach_counts: Counts,
) -> tuple[int, int, int, bool]:
    """Run one breadth-first search per label, from `label` on, for about `_STEPS_PER_CALL` steps.

    Args:
        view: The edges along which labels propagate.
        hashes: Shape (n,). Determines the update order. Empty for synchronous rounds.
        source_offsets: Shape (label count + 1,). The range of each label in `sources`.
        sources: The vertices that have each label initially.
        label: The first label to propagate.
        max_rounds: The maximum number of rounds.
        last_label: Shape (n,). The last label that reached each vertex, used as a visited mark.
        queue: Receives the vertices that each label reaches, concatenated.
        reach_counts: Shape (label count,). Receives the number of those vertices.

    Returns:
        The next label, the length of `queue`, the maximum number of rounds that a label took, and
        whether `max_rounds` stopped one.
    """
    indptr, indices, _ = view
    head = tail = 0
    step_count = 0
    last_round = 0
    is_truncated = False
    while label < len(reach_counts) and step_count + tail < _STEPS_PER_CALL:
        label_start = tail
        for v in sources[source_offsets[label] : source_offsets[label + 1]]:
            queue[tail] = v
            last_label[v] = label
            tail += 1
        round_number = 0
        round_end = tail
        while head < tail:
            if head == round_end:
                round_number += 1
                if len(hashes):
                    tail = _propagate_within_round(
                        view, hashes, round_number, label, last_label, queue, head, tail
                    )
                round_end = tail
            v = queue[head]
            head += 1
            step_count += indptr[v + 1] - indptr[v]
            for u in indices[indptr[v] : indptr[v + 1]]:
                if last_label[u] == label:
                    continue
                if round_number == max_rounds:
                    is_truncated = True
                    break
                queue[tail] = u
                last_label[u] = label
                tail += 1
        reach_counts[label] = tail - label_start
        last_round = max(last_round, round_number)
        label += 1
    return label, tail, last_round, is_truncated


@leaf_kernel
def _propagate_within_round(
    view: Adjacency,
    hashes: Hashes,
    round_number: int,
    label: int,
    last_label: Membership,
    queue: Vertices,
    head: int,
    tail: int,
) -> int:
    """Enqueue the vertices that read `label` from one updated earlier in the same round.

    `queue[head:tail]` has the vertices known to receive `label` in the round `round_number`.
    Return the new `tail`.
    """
    indptr, indices, _ = view
    # Vertices are updated in order of hash times this odd multiplier, which differs per round.
    multiplier = np.uint64(round_number) * np.uint64(_HASH_MULTIPLIER) | np.uint64(1)
    while head < tail:
        v = queue[head]
        head += 1
        for u in indices[indptr[v] : indptr[v + 1]]:
            if last_label[u] != label and hashes[u] * multiplier > hashes[v] * multiplier:
                queue[tail] = u
                last_label[u] = label
                tail += 1
    return tail
