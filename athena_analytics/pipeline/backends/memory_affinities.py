"""The affinities of a graph's memories, which the `local` and `spark` back ends share."""

from functools import partial
from typing import NamedTuple

import pyarrow as pa

from athena_analytics.algorithms.communities.conversations import Edges
from athena_analytics.algorithms.communities.memories import (
    compute_memory_affinities,
    find_memories,
)
from athena_analytics.analysis.name_normalization import take_embedded_texts
from athena_analytics.graph.types import Scores, Undirected, Vertices
from athena_analytics.pipeline.backends.backend import RunContext


class MemoryAffinities(NamedTuple):
    """The `vertices` of all memories with their `Memories.hub_ratios`, and their `edges`."""

    vertices: Vertices
    hub_ratios: Scores
    edges: Edges


def build_memory_affinities(
    context: RunContext, view: Undirected, cooccurrences: Edges, vertices: pa.Table
) -> MemoryAffinities | None:
    """Return the affinities of the memories in `view`, or None without a memory or a model.

    `vertices` has the `_id`, `name` and `statements` of each vertex of `view`.
    """
    if not context.model.is_enabled:
        return None
    memories = find_memories(view, partial(take_embedded_texts, vertices))
    if not len(memories.vertices):
        return None
    embed = context.model.load_embedder(context.previous_run.record)
    if embed is None:
        return None
    edges = compute_memory_affinities(
        view, cooccurrences, memories, embed, context.run.report_progress
    )
    return MemoryAffinities(memories.vertices, memories.hub_ratios, edges)
