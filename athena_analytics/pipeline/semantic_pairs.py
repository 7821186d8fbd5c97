"""The pairs that a run's memory affinities connected, recomputed for `verify`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.communities.conversation_keys import ConversationKeyCollector
from athena_analytics.algorithms.communities.memories import (
    compute_memory_affinities,
    find_memories,
)
from athena_analytics.algorithms.stages.wcc import compress_paths, union_edges
from athena_analytics.analysis.embeddings import load_model
from athena_analytics.analysis.name_normalization import take_embedded_texts
from athena_analytics.graph.memory_shape import MAX_MEMORY_SIZE
from athena_analytics.graph.types import Mask, Vertices
from athena_analytics.pipeline.loading.edge_scan import EdgeScan
from athena_analytics.pipeline.loading.graph import collect_edges
from athena_analytics.pipeline.loading.search_input import build_search_input
from athena_analytics.runtime.progress import Progress
from athena_analytics.snapshot.scope_batch import decode_scopes
from athena_analytics.sources.source import Source


def recompute_semantic_pairs(
    source: Source, vertices: pa.Table, model_name: str, progress: Progress
) -> tuple[Vertices, Vertices]:
    """Return the endpoints of the pairs with an affinity in the memories of `source`.

    Only the edges of components that are small enough to be memories are held.

    Raises:
        ModelUnavailableError: The model `model_name` cannot be loaded.
    """
    is_candidate = _mark_small_components(source, vertices, progress)
    key_collector = ConversationKeyCollector()

    def read_candidate_edges() -> Iterator[pa.RecordBatch]:
        for batch in EdgeScan(source.iter_edges(), vertices, progress):
            edges = batch.filter(is_candidate[batch["source"]] | is_candidate[batch["target"]])
            key_collector.add_batch(edges)
            yield edges

    view, _, conversations = build_search_input(
        collect_edges(read_candidate_edges(), source.selection),
        key_collector.take_keys(),
        np.arange(len(vertices), dtype=np.int32),
        decode_scopes(vertices["scope"]),
        source.selection,
    )
    memories = find_memories(view, partial(take_embedded_texts, vertices))
    if not len(memories.vertices):
        return memories.vertices, memories.vertices
    embed = load_model(model_name, progress).encode
    edges = compute_memory_affinities(
        view, conversations.cooccurrence_edges, memories, embed, progress
    )
    return edges.source, edges.target


def _mark_small_components(source: Source, vertices: pa.Table, progress: Progress) -> Mask:
    """Return a mask of the `vertices` whose component has at most `MAX_MEMORY_SIZE` vertices."""
    components = np.arange(len(vertices), dtype=np.int32)
    for batch in EdgeScan(source.iter_edges(), vertices, progress):
        is_connecting = np.asarray(batch["weight"]) > 0
        sources = np.asarray(batch["source"])[is_connecting]
        union_edges(sources, np.asarray(batch["target"])[is_connecting], components)
    compress_paths(components)
    return np.bincount(components)[components] <= MAX_MEMORY_SIZE
