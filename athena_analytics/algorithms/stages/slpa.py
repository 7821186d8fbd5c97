"""Speaker-listener label propagation (SLPA).

Xie, Szymanski and Liu, "SLPA: Uncovering Overlapping Communities in Social Networks via a
Speaker-Listener Interaction Dynamic Process", 2011.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from athena_analytics.algorithms.catalogue.labels import SlpaParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.support.labels import summarise_labels
from athena_analytics.algorithms.support.voting import VoteCounter
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Counts, Membership
from athena_analytics.runtime.parallel import run_ranges
from athena_analytics.runtime.progress import Progress

# Shape (rounds + 1, n). Column v is the memory of v: its own label, then one label per round.
type Memories = NDArray[np.int32]

_ENTRIES_PER_CHUNK = 2**19


def compute_slpa(graph: NumberedGraph, params: SlpaParams, progress: Progress) -> StageResult:
    """Return the most frequent labels in each vertex's memory: its overlapping communities.

    A memory starts with the vertex's own id. In each of `params.max_rounds` rounds, every vertex of
    `graph` sends one label from its memory to its neighbours, and appends the most frequent label
    that it receives. A tie goes to the label that it sent, or else to a random one.

        share(v, label) = occurrences of label in the memory of v / (max_rounds + 1)

    Each round takes O(n + m) time and 4n bytes.
    """
    memories = _run_rounds(graph, params, progress)
    memory_length = len(memories)

    def rank_range(start: int, stop: int, _thread: int) -> tuple[Counts, Membership, Counts]:
        progress("slpa: memberships", start, graph.vertex_count)
        return _rank_labels(memories[:, start:stop], params)

    chunks = run_ranges(
        rank_range, graph.vertex_count, range_size=_ENTRIES_PER_CHUNK // memory_length
    )
    if not chunks:  # An empty graph still needs arrays of the right types.
        chunks = [rank_range(0, 0, 0)]
    list_lengths, labels, frequencies = map(np.concatenate, zip(*chunks, strict=True))
    offsets = np.append(0, list_lengths.cumsum())
    memberships = pa.StructArray.from_arrays(
        [graph.ids.take(labels), pa.array(frequencies / memory_length)], ["label", "share"]
    )
    top_labels = labels[offsets[:-1]]
    columns = {
        "slpa": graph.ids.take(top_labels),
        "slpa_memberships": pa.LargeListArray.from_arrays(offsets, memberships),
    }
    summary = summarise_labels(top_labels) | {"overlapping": int((list_lengths > 1).sum())}
    return StageResult(columns, params.max_rounds, summary=summary)


def _run_rounds(graph: NumberedGraph, params: SlpaParams, progress: Progress) -> Memories:
    """Run `params.max_rounds` synchronous rounds on `graph`, and return the memories."""
    counter = VoteCounter(graph, params, "random")
    rng = np.random.default_rng(params.seed)
    vertices = np.arange(graph.vertex_count, dtype=np.int32)
    memories = np.empty((params.max_rounds + 1, graph.vertex_count), np.int32)
    memories[0] = vertices
    sent_labels = vertices.copy()
    max_frequencies = np.ones(graph.vertex_count, np.int16)
    for round_number in range(1, len(memories)):
        progress("slpa", round_number - 1, params.max_rounds)
        salt = rng.integers(2**64, dtype=np.uint64)
        received_labels = counter.select_labels(sent_labels, vertices, salt)
        memories[round_number] = received_labels
        if params.speak == "random":
            sent_labels = memories[rng.integers(round_number + 1, size=len(vertices)), vertices]
        else:
            # Only the label just received can have become the most frequent. It wins a tie.
            frequencies = np.zeros_like(max_frequencies)
            for row in memories[: round_number + 1]:
                frequencies += row == received_labels
            sent_labels = np.where(frequencies >= max_frequencies, received_labels, sent_labels)
            max_frequencies = np.maximum(frequencies, max_frequencies)
    return memories


def _rank_labels(memories: Memories, params: SlpaParams) -> tuple[Counts, Membership, Counts]:
    """Select each vertex's labels from `memories`, by `params.threshold` and `params.k`.

    Returns:
        The number of labels of each vertex; those labels, concatenated, by descending frequency
        and then by id; and their frequencies.
    """
    memory_length, vertex_count = memories.shape
    # Run-length encode the sorted memory of each vertex.
    sorted_labels = np.sort(np.ascontiguousarray(memories.T)).ravel()
    is_run_start = np.ones(len(sorted_labels), np.bool_)
    is_run_start[1:] = sorted_labels[1:] != sorted_labels[:-1]
    is_run_start[::memory_length] = True
    run_starts = np.flatnonzero(is_run_start)
    run_vertices = run_starts // memory_length
    run_lengths = np.diff(run_starts, append=len(sorted_labels))

    order = np.argsort(run_vertices * memory_length + (memory_length - run_lengths), kind="stable")
    labels = sorted_labels[run_starts[order]]
    frequencies = run_lengths[order]
    first_runs = np.searchsorted(run_vertices, np.arange(vertex_count))
    ranks = np.arange(len(run_vertices)) - first_runs[run_vertices]
    is_frequent = frequencies / memory_length >= params.threshold
    is_in_top_k = ranks < (params.k or memory_length)
    mask = (ranks == 0) | (is_frequent & is_in_top_k)
    list_lengths = np.bincount(run_vertices[mask], minlength=vertex_count)
    return list_lengths, labels[mask], frequencies[mask]
