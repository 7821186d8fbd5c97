"""The number of vertices at an exact distance from each vertex.

kout_all(v) = |{u : distance(v, u) = k and u matches the filter}|
"""

import operator
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.catalogue.structure import KoutAllParams
from athena_analytics.algorithms.support.directions import get_adjacency
from athena_analytics.algorithms.support.filters import Comparison, Filter, parse_filter
from athena_analytics.algorithms.support.inputs import (
    read_attribute_numbers,
    read_attribute_strings,
)
from athena_analytics.algorithms.support.labels import ensure_community_attribute
from athena_analytics.algorithms.support.work_limit import validate_estimated_time
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Counts, Mask, Offsets, Vertices
from athena_analytics.hints import Hint
from athena_analytics.runtime.compilation import kernel, leaf_kernel
from athena_analytics.runtime.parallel import get_thread_count, run_ranges
from athena_analytics.runtime.progress import Progress

_OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# A step is the cost of traversing one edge.
_STEPS_PER_CALL = 1 << 25
_STEPS_PER_SECOND = 2e8
_STEPS_PER_VERTEX = 4
_STEPS_PER_BINARY_SEARCH = 16
_ESTIMATE_SAMPLE_SIZE = 64
_VERTICES_PER_CHUNK = 2048


class _SearchInput(NamedTuple):
    """The read-only input of every search.

    Attributes:
        indptr: Shape (n + 1,). The offset of each row in `indices`.
        indices: The neighbours. Each row is sorted, without duplicates.
        is_match: Shape (n,). Whether each vertex matches the filter.
        row_match_counts: Shape (n,). The number of matching vertices in each row.
        k: The distance at which vertices are counted.
    """

    indptr: Offsets
    indices: Vertices
    is_match: Mask
    row_match_counts: Counts
    k: int


def compute_kout_all(
    graph: NumberedGraph, params: KoutAllParams, progress: Progress
) -> StageResult:
    """Count, for each vertex of `graph`, those at distance `params.k` that match `params.filter`.

    A path may contain vertices that do not match. It runs one breadth-first search per vertex, with
    O(n) memory per thread. In the last step, the row of a hub is binary-searched instead of
    traversed, so that k = 2 is not quadratic in the hub's degree.

    Raises:
        UsageError: The estimated time exceeds the limit, and `params.force` is false.
    """
    vertex_count = graph.vertex_count
    is_match = np.ones(vertex_count, np.bool_)
    if params.filter:
        is_match = _evaluate_filter(parse_filter(params.filter), graph, progress)
    indptr, indices, _ = get_adjacency(graph, params.direction, simple=True)
    row_match_counts = _count_row_matches(indptr, indices, is_match)
    search_input = _SearchInput(indptr, indices, is_match, row_match_counts, params.k)
    last_sources = np.full((get_thread_count(), vertex_count), -1, np.int32)
    queues = np.empty((get_thread_count(), vertex_count + 1), np.int32)
    counts = np.full(vertex_count, -1, np.int64)

    def search_sources(sources: Vertices, thread: int) -> int:
        """Fill `counts` for `sources`, and return the number of steps."""
        total_steps = 0
        while len(sources):
            progress("kout_all", int(sources[0]), vertex_count)
            completed_count, step_count = _count_at_distance(
                search_input, sources, last_sources[thread], queues[thread], counts
            )
            sources = sources[completed_count:]
            total_steps += step_count
        return total_steps

    # Extrapolate the total time from a sample of the sources.
    sample_size = min(vertex_count, _ESTIMATE_SAMPLE_SIZE)
    sample_steps = 0
    for v in np.random.default_rng(0).choice(vertex_count, sample_size, replace=False):
        sample_steps += search_sources(np.array([v], np.int32), 0)
        cpu_seconds = sample_steps * vertex_count / sample_size / _STEPS_PER_SECOND
        hint = Hint("lower {}", "kout_all.k")
        validate_estimated_time("kout_all", cpu_seconds, hint, force=params.force)
    remaining = np.flatnonzero(counts < 0).astype(np.int32)
    run_ranges(
        lambda start, stop, thread: search_sources(remaining[start:stop], thread),
        len(remaining),
        range_size=_VERTICES_PER_CHUNK,
    )
    summary = {"pairs": int(counts.sum()), "max": int(counts.max(initial=0))}
    return StageResult({"kout_all": pa.array(counts)}, params.k, summary=summary)


def _evaluate_filter(node: Filter, graph: NumberedGraph, progress: Progress) -> Mask:
    """Return a mask of the vertices of `graph` that match the filter `node`."""
    if isinstance(node, Comparison):
        return _evaluate_comparison(
            node, ensure_community_attribute(graph, node.attribute, progress)
        )
    operand_masks = (_evaluate_filter(operand, graph, progress) for operand in node.operands)
    combine_masks = np.logical_and if node.quantifier == "all" else np.logical_or
    mask: Mask = reduce(combine_masks, operand_masks)
    return ~mask if node.quantifier == "none" else mask


def _evaluate_comparison(comparison: Comparison, graph: NumberedGraph) -> Mask:
    """Return a mask of the vertices of `graph` that satisfy `comparison`. A null never does."""
    if isinstance(comparison.value, str):
        compare_strings = pc.equal if comparison.operator == "==" else pc.not_equal
        strings = read_attribute_strings(graph, comparison.attribute)
        return np.array(compare_strings(strings, comparison.value).fill_null(False), np.bool_)
    compare_numbers = _OPERATORS[comparison.operator]
    numbers = read_attribute_numbers(graph, comparison.attribute)
    return np.asarray(compare_numbers(numbers, comparison.value) & ~np.isnan(numbers))


@kernel
def _count_row_matches(indptr: Offsets, indices: Vertices, is_match: Mask) -> Counts:
    """Return, for each CSR row, the number of its `indices` for which `is_match` is true."""
    match_counts = np.zeros(len(is_match), np.int64)
    for v in range(len(is_match)):
        for e in range(indptr[v], indptr[v + 1]):
            match_counts[v] += is_match[indices[e]]
    return match_counts


@leaf_kernel
def _count_at_distance(
    search_input: _SearchInput,
    sources: Vertices,
    last_source: Vertices,
    queue: Vertices,
    counts: Counts,
) -> tuple[int, int]:
    """Fill `counts` for a prefix of `sources`, and return its length and the number of steps.

    The prefix ends after about `_STEPS_PER_CALL` steps. `last_source`, of shape (n,), has the last
    source that visited each vertex. `queue` is scratch space of shape (n + 1,).
    """
    indptr, indices, is_match, row_match_counts, k = search_input
    completed_count = 0
    step_count = 0
    while completed_count < len(sources) and step_count < _STEPS_PER_CALL:
        source = sources[completed_count]
        queue[0] = source
        last_source[source] = source
        head = 0
        tail = 1
        hub = -1
        for depth in range(k):
            frontier_end = tail
            if depth == k - 1:
                hub = _find_hub(indptr, queue[head:tail], tail)
            for v in queue[head:frontier_end]:
                if v == hub:
                    continue
                step_count += _STEPS_PER_VERTEX + indptr[v + 1] - indptr[v]
                for e in range(np.uint64(indptr[v]), np.uint64(indptr[v + 1])):
                    u = np.uint32(indices[e])
                    queue[np.uint64(tail)] = u
                    tail += last_source[u] != source
                    last_source[u] = source
            head = frontier_end
            if head == tail:
                break
        match_count = 0
        for u in queue[head:tail]:
            match_count += is_match[np.uint32(u)]
        if hub >= 0:
            # Count the hub's whole row, minus the vertices that are closer or already counted.
            match_count += row_match_counts[hub]
            step_count += _STEPS_PER_BINARY_SEARCH * tail
            for u in queue[:tail]:
                match_count -= is_match[u] and _contains_vertex(
                    indices, indptr[hub], indptr[hub + 1], u
                )
        counts[source] = match_count
        completed_count += 1
    return completed_count, step_count


@leaf_kernel
def _find_hub(indptr: Offsets, frontier: Vertices, visited_count: int) -> int:
    """Return the vertex of `frontier` whose row is cheaper to search than to traverse, or -1.

    That takes one binary search for each of the `visited_count` vertices and each other edge.
    """
    hub = -1
    max_degree = 0
    total_degree = 0
    for v in frontier:
        degree = indptr[v + 1] - indptr[v]
        total_degree += degree
        if degree > max_degree:
            hub = v
            max_degree = degree
    search_count = visited_count + total_degree - max_degree
    return hub if max_degree > _STEPS_PER_BINARY_SEARCH * search_count else -1


@leaf_kernel
def _contains_vertex(indices: Vertices, low: int, high: int, vertex: int) -> bool:
    """Return whether the sorted, non-empty range `indices[low:high]` contains `vertex`."""
    while high - low > 1:
        middle = (low + high) >> 1
        if indices[middle] <= vertex:
            low = middle
        else:
            high = middle
    return bool(indices[low] == vertex)
