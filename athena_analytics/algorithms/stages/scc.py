"""Strongly connected components, by Tarjan's algorithm with an explicit stack.

Tarjan, "Depth-First Search and Linear Graph Algorithms", 1972. A vertex's index in the component
stack serves as its preorder number. A vertex is the root of a component if its lowlink, the minimum
index that an edge from it or its descendants reaches, equals its own index.
"""

from typing import NamedTuple

import numpy as np

from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.catalogue.structure import SccParams
from athena_analytics.algorithms.support.labels import summarise_labels
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Adjacency, Membership, Offsets, Vertices
from athena_analytics.runtime.compilation import leaf_kernel, prefetch
from athena_analytics.runtime.progress import Progress

_STEPS_PER_CALL = 1 << 20
_UNVISITED = 0
_ASSIGNED = np.iinfo(np.int32).max


class _TarjanState(NamedTuple):
    """The state of the search, which persists between calls so that progress can be reported.

    Every array has shape (n,).

    Attributes:
        stack: The visited vertices that have no component yet, in preorder.
        stack_index: For each vertex, `_UNVISITED`, its 1-based index in `stack`, or `_ASSIGNED`.
        path: The vertex at each depth of the depth-first search.
        next_edge: The next edge to traverse at each depth.
        lowlink: The lowlink at each depth.
    """

    stack: Vertices
    stack_index: Vertices
    path: Vertices
    next_edge: Offsets
    lowlink: Vertices


def compute_scc(graph: NumberedGraph, params: SccParams, progress: Progress) -> StageResult:
    """Return the smallest id in the strongly connected component of each vertex of `graph`.

    In an undirected graph these are the connected components. O(n + m) time, without recursion.
    """
    vertex_count = graph.vertex_count
    state = _TarjanState(
        stack=np.zeros(vertex_count, np.int32),
        stack_index=np.zeros(vertex_count, np.int32),
        path=np.zeros(vertex_count, np.int32),
        next_edge=np.zeros(vertex_count, np.int64),
        lowlink=np.zeros(vertex_count, np.int32),
    )
    labels = np.empty(vertex_count, np.int32)
    root = 0
    depth = 0
    stack_size = 0
    step_count = 0
    while root < vertex_count:
        progress("scc", step_count)
        root, depth, stack_size = _resume_search(
            graph.outgoing, state, root, depth, stack_size, labels
        )
        step_count += _STEPS_PER_CALL
    return StageResult({"scc": graph.ids.take(labels)}, summary=summarise_labels(labels))


@leaf_kernel
def _resume_search(
    view: Adjacency, state: _TarjanState, root: int, depth: int, stack_size: int, labels: Membership
) -> tuple[int, int, int]:
    """Enter or leave up to `_STEPS_PER_CALL` vertices, and write the finished ones' `labels`.

    `root` is the root of the current search tree, `depth` the length of `state.path`, and
    `stack_size` that of `state.stack`. Return their new values. `root` is n after the last step.
    """
    indptr, indices, _ = view
    stack, stack_index, path, next_edge, lowlink = state
    for _step in range(_STEPS_PER_CALL):
        # Find the next unvisited vertex: a new root, or a neighbour of the current vertex.
        if depth == 0:
            while root < len(stack_index) and stack_index[root] != _UNVISITED:
                root += 1
            if root == len(stack_index):
                break
            next_vertex = root
        else:
            v = path[depth - 1]
            e = next_edge[depth - 1]
            min_index = lowlink[depth - 1]
            next_vertex = -1
            while e < indptr[v + 1] and next_vertex < 0:
                u = np.uint32(indices[np.uint64(e)])
                e += 1
                if stack_index[u] == _UNVISITED:
                    next_vertex = int(u)
                else:
                    min_index = min(min_index, stack_index[u])
            next_edge[depth - 1] = e
            lowlink[depth - 1] = min_index

        # Enter that vertex, if there is one.
        if next_vertex >= 0:
            next_edge[depth] = indptr[next_vertex]
            path[depth] = next_vertex
            stack[stack_size] = next_vertex
            stack_size += 1
            stack_index[next_vertex] = stack_size
            lowlink[depth] = stack_size
            depth += 1
            for e in range(indptr[next_vertex], indptr[next_vertex + 1]):
                prefetch(stack_index, indices[np.uint64(e)])
                prefetch(indptr, indices[np.uint64(e)])
            continue

        # Otherwise leave the current vertex, and pop its component if it is a root.
        depth -= 1
        prefetch(indices, next_edge[max(depth - 4, 0)])
        if lowlink[depth] < stack_index[path[depth]]:
            lowlink[depth - 1] = min(lowlink[depth - 1], lowlink[depth])
        else:
            members = stack[lowlink[depth] - 1 : stack_size]
            min_member = path[depth]
            for member in members:
                min_member = min(min_member, member)
            for member in members:
                labels[member] = min_member
                stack_index[member] = _ASSIGNED
            stack_size -= len(members)
    return root, depth, stack_size
