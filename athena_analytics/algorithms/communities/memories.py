"""Affinities for a *memory*: a small, sparse component that one speaker dominates.

A memory is nearly a star, so its edges cannot separate its subjects. Each vertex therefore also
gets *semantic edges* to the vertices with the most similar names:

    h(v)           = min(1, max(10, n / 10) / degree(v)) ** 2
    structure(u, v) = (weight(u, v) + cooccurrence(u, v) / 4) * h(u) * h(v)
    x(v)           = the embedding of v's name, centred on the component's mean
    y(v)           = x(v) + 0.5 * (the mean of x over v's neighbours, weighted by structure)
    semantic(u, v) = 2 * median weight * cosine(y(u), y(v)) ** 2 * h(u) * h(v)

The affinity of a pair is its structure, plus its semantic weight once for each endpoint that has
the other among its 20 most similar vertices. n is the size of the component.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
lazy from scipy import sparse

from athena_analytics.algorithms.communities.affinity import add_views
from athena_analytics.algorithms.communities.conversations import COOCCURRENCE_WEIGHT, Edges
from athena_analytics.algorithms.communities.level import build_base_level
from athena_analytics.algorithms.communities.membership import find_connected_components
from athena_analytics.graph import views
from athena_analytics.graph.arrays import mark_run_starts
from athena_analytics.graph.memory_shape import MIN_SPEAKER_FRACTION, has_memory_density
from athena_analytics.graph.types import (
    Counts,
    Membership,
    Offsets,
    Scores,
    Undirected,
    Vertices,
)
from athena_analytics.runtime.parallel import run_blocks
from athena_analytics.runtime.progress import Progress

type Vectors = NDArray[np.float32]
type Embedder = Callable[[list[str]], Vectors]

# Numbered names such as "node 7", and ids such as UUIDs, have no meaning to compare.
_MIN_DISTINCT_NAME_FRACTION = 0.5

_MIN_HUB_DEGREE = 10
_HUB_FRACTION = 0.1
_NEIGHBOUR_MEAN_WEIGHT = 0.5
_SEMANTIC_WEIGHT = 2
_SIMILAR_VERTEX_COUNT = 20
_MAX_SIMILARITIES_PER_CHUNK = 1 << 22


class Memories(NamedTuple):
    """The vertices of the memories of a graph.

    Attributes:
        vertices: The vertices, grouped by memory, and ascending within each.
        starts: Memory i is `vertices[starts[i] : starts[i + 1]]`.
        texts: The text to embed for each of `vertices`.
        hub_ratios: For each of `vertices`, its degree divided by the degree from which a vertex of
            its memory is a hub.
    """

    vertices: Vertices
    starts: Offsets
    texts: pa.Array
    hub_ratios: Scores


def find_memories(view: Undirected, get_texts: Callable[[Vertices], pa.Array]) -> Memories:
    """Return the memories among the components of `view`. `get_texts` describes given vertices."""
    degrees = np.diff(view.indptr)
    components, count = find_connected_components(
        build_base_level(view), np.zeros(len(degrees), np.int32)
    )
    sizes = np.bincount(components, minlength=count)
    is_memory = has_memory_density(sizes, np.bincount(components, degrees, count).astype(np.int64))
    is_speaker = degrees >= MIN_SPEAKER_FRACTION * sizes[components]
    is_memory &= np.bincount(components[is_speaker], minlength=count) > 0

    vertices = np.flatnonzero(is_memory[components]).astype(np.int32)
    vertices = vertices[np.argsort(components[vertices], kind="stable")]
    texts = _to_embedded_texts(get_texts(vertices))
    distinct_counts = _count_distinct_texts(texts, components[vertices], count)
    is_kept = (distinct_counts >= _MIN_DISTINCT_NAME_FRACTION * sizes)[components[vertices]]
    vertices = vertices[is_kept]

    starts = np.append(np.flatnonzero(mark_run_starts(components[vertices])), len(vertices))
    hub_degrees = np.maximum(_MIN_HUB_DEGREE, _HUB_FRACTION * sizes[components[vertices]])
    return Memories(vertices, starts, texts.filter(is_kept), degrees[vertices] / hub_degrees)


def compute_memory_affinities(
    view: Undirected, cooccurrences: Edges, memories: Memories, embed: Embedder, progress: Progress
) -> Edges:
    """Return edges whose sum for each pair of `memories` is its affinity.

    Args:
        view: The graph in which `memories` were found.
        cooccurrences: Its co-occurrence edges, in the weight unit of `view`.
        memories: At least one memory.
        embed: Returns a vector for each text, which is zero if the model knows none of its words.
        progress: The progress callback.
    """
    vertex_count = len(view.indptr) - 1
    memory_count = len(memories.starts) - 1
    groups = np.full(vertex_count, -1, np.int32)
    groups[memories.vertices] = np.repeat(np.arange(memory_count), np.diff(memories.starts))
    edge_view = views.extract_group_subgraph(view, memories.vertices, groups)
    cooccurrence_view = views.build_undirected_view(
        vertex_count, *cooccurrences, unit=COOCCURRENCE_WEIGHT
    )
    structure = add_views(
        edge_view, views.extract_group_subgraph(cooccurrence_view, memories.vertices, groups)
    )
    hub_factors = 1 / np.maximum(memories.hub_ratios, 1) ** 2
    rows = np.repeat(np.arange(len(hub_factors), dtype=np.int32), np.diff(structure.indptr))
    weights = structure.weights * hub_factors[rows] * hub_factors[structure.indices]
    bounds = list(pairwise(memories.starts.tolist()))

    def find_semantic_edges(memory: int, _thread: int) -> Edges:
        progress("comparing names", memory, memory_count)
        start, stop = bounds[memory]
        indptr = structure.indptr[start : stop + 1]
        entries = slice(indptr[0], indptr[-1])
        matrix = sparse.csr_array(
            (weights[entries], structure.indices[entries] - start, indptr - indptr[0]),
            shape=(stop - start, stop - start),
        )
        vectors = _smooth_vectors(embed(memories.texts[start:stop].to_pylist()), matrix)
        source, target, cosines = _find_similar_vertices(vectors)
        source += start
        target += start
        pair_weights = edge_view.weights[edge_view.indptr[start] : edge_view.indptr[stop]]
        unit = _SEMANTIC_WEIGHT * float(np.median(pair_weights[pair_weights > 0]))
        return Edges(source, target, unit * cosines**2 * hub_factors[source] * hub_factors[target])

    is_upper = rows < structure.indices
    structural_edges = Edges(rows[is_upper], structure.indices[is_upper], weights[is_upper])
    columns = zip(structural_edges, *run_blocks(find_semantic_edges, memory_count), strict=True)
    source, target, weight = map(np.concatenate, columns)
    return Edges(memories.vertices[source], memories.vertices[target], weight)


def replace_affinities(
    affinity_view: Undirected, memory_vertices: Vertices, memory_view: Undirected
) -> Undirected:
    """Return `affinity_view` with the rows of `memory_view` for `memory_vertices`."""
    is_replaced = np.zeros(len(affinity_view.indptr) - 1, np.bool_)
    is_replaced[memory_vertices] = True
    is_kept_entry = np.repeat(~is_replaced, np.diff(affinity_view.indptr))
    return add_views(
        affinity_view._replace(weights=affinity_view.weights * is_kept_entry), memory_view
    )


def _to_embedded_texts(names: pa.Array) -> pa.Array:
    """Return `names` in lower case, without a leading possessive or any word that has a digit.

    Otherwise "Ann's mother" would resemble "Ann's project" more than "parents".
    """
    words = pc.replace_substring(pc.utf8_lower(names), "_", " ")
    ignored_pattern = r"^\pL+['\x{2019}]s |[[:alnum:]]*\d[[:alnum:]]*[-.]?"
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(words, ignored_pattern, ""))


def _count_distinct_texts(texts: pa.Array, components: Membership, component_count: int) -> Counts:
    """Return the number of distinct `texts` in each of `component_count` `components`."""
    codes = np.asarray(texts.dictionary_encode().indices)
    pairs = np.unique(components.astype(np.int64) << 32 | codes)
    return np.bincount(pairs >> 32, minlength=component_count)


def _smooth_vectors(embeddings: Vectors, structure: sparse.csr_array) -> Vectors:
    """Return the unit vectors y of the module's formula. A zero embedding has a zero x."""
    is_known = embeddings.any(axis=1, keepdims=True)
    vectors = _normalize_rows(embeddings)
    vectors -= vectors.sum(axis=0) / max(int(is_known.sum()), 1) * is_known
    vectors = _normalize_rows(vectors)
    strengths = np.maximum(structure.sum(axis=1), np.finfo(np.float64).tiny)
    neighbour_terms = _NEIGHBOUR_MEAN_WEIGHT * (structure @ vectors) / strengths[:, None]
    return _normalize_rows((vectors + neighbour_terms).astype(np.float32))


def _normalize_rows(vectors: Vectors) -> Vectors:
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    unit_vectors: Vectors = vectors / np.maximum(norms, 1e-6)[:, None]
    return unit_vectors


def _find_similar_vertices(vectors: Vectors) -> Edges:
    """Return an edge from each of `vectors` to its most similar others, weighted by the cosine."""
    vertex_count = len(vectors)
    count = min(_SIMILAR_VERTEX_COUNT, vertex_count - 1)
    chunk_rows = max(1, _MAX_SIMILARITIES_PER_CHUNK // vertex_count)
    targets = np.empty((vertex_count, count), np.int32)
    cosines = np.empty((vertex_count, count))
    for start in range(0, vertex_count, chunk_rows):
        rows = slice(start, start + chunk_rows)
        similarities = vectors[rows] @ vectors.T
        np.fill_diagonal(similarities[:, start:], -1)
        targets[rows] = np.argpartition(similarities, -count, axis=1)[:, -count:]
        cosines[rows] = np.take_along_axis(similarities, targets[rows], axis=1)
    is_similar = cosines > 0
    sources = np.nonzero(is_similar)[0].astype(np.int32)
    return Edges(sources, targets[is_similar], cosines[is_similar])
