"""Weakly connected components, by Rem's union-find algorithm over the edge list.

Patwary, Blair and Manne, "Experiments on Union-Find Algorithms for the Disjoint-Set Data
Structure", 2010, describe it.
"""

import numpy as np

from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.catalogue.structure import WccParams
from athena_analytics.algorithms.support.labels import summarise_labels
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Vertices
from athena_analytics.runtime.compilation import kernel, prefetch
from athena_analytics.runtime.progress import Progress

_EDGES_PER_CALL = 1 << 23


def compute_wcc(graph: NumberedGraph, params: WccParams, progress: Progress) -> StageResult:
    """Return the smallest id in the weakly connected component of each vertex of `graph`.

    It builds no view, and takes near-linear time and 4 bytes per vertex besides the result.
    """
    parent = np.arange(graph.vertex_count, dtype=np.int32)
    for start in range(0, max(graph.edge_count, 1), _EDGES_PER_CALL):
        progress("wcc", start, graph.edge_count)
        chunk = slice(start, start + _EDGES_PER_CALL)
        union_edges(graph.source[chunk], graph.target[chunk], parent)
    compress_paths(parent)
    return StageResult({"wcc": graph.ids.take(parent)}, summary=summarise_labels(parent))


@kernel
def union_edges(source: Vertices, target: Vertices, parent: Vertices) -> None:
    """Merge the sets of `source[e]` and `target[e]` in the forest `parent`, for each edge e.

    `parent` has shape (n,). The invariant `parent[v] <= v` makes each root the minimum of its set.
    """
    for e in range(len(source)):
        prefetch_edge = np.uint64(min(e + 24, len(source) - 1))
        prefetch(parent, source[prefetch_edge])
        prefetch(parent, target[prefetch_edge])
        u = np.uint32(source[e])
        v = np.uint32(target[e])
        while parent[u] != parent[v]:
            if parent[u] < parent[v]:
                u, v = v, u
            # Splice u under the smaller parent, and continue from its old parent. If u was a root,
            # the loop then ends.
            old_parent = np.uint32(parent[u])
            parent[u] = parent[v]
            u = old_parent


@kernel
def compress_paths(parent: Vertices) -> None:
    """Set each entry of `parent`, a forest from `union_edges`, to its root."""
    for v in range(len(parent)):
        parent[v] = parent[parent[v]]
