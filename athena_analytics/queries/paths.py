"""The `path` query: a shortest path between two entities, by bidirectional breadth-first search.

Edges are followed in either direction, and passing between aliases takes no hop. Among the paths
v_0, ..., v_k with the fewest hops, the search returns the one that maximises

    w(v_0, v_1) * ... * w(v_k-1, v_k) / (w(v_1) * ... * w(v_k-1))

where w(u, v) is the weight of a pair and w(v) that of a vertex. That is the most likely path of a
random walk: it has strong edges and avoids hubs. A path's cost is the negative logarithm of that.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from athena_analytics.queries.arrays import FloatArray, IndexArray, sort_unique
from athena_analytics.queries.declaration import (
    ENTITY_ID_HELP,
    MinConfidence,
    ParameterInfo,
    Relations,
    Since,
)
from athena_analytics.queries.indexes.edges import EdgeFilter, EdgeIndex
from athena_analytics.queries.neighbours import STEP_HEADINGS, Step, argsort_edges, describe_steps
from athena_analytics.queries.reader import ScopeReader
from athena_analytics.queries.responses import Page
from athena_analytics.queries.text import Table, TextBlocks, format_count

MAX_EDGE_READS = 5_000_000
MAX_HOPS = 1000
_COST_DECIMALS = 9  # Further digits depend on summation order, and must not break a tie.
_UNREACHED = -1
_AVOIDED = -2


class PathStep(Step):
    """An entity on a path, and the highest-weight edge between it and the previous entity."""

    alias: bool = Field(
        False, description="The entity is an alias of the previous one, so the step has no edge."
    )

    def format_cells(self) -> tuple[object, ...]:
        cells = super().format_cells()
        return ("= alias", *cells[1:]) if self.alias else cells


class FoundPath(Page[PathStep]):
    """The entities of a path in order, including both endpoints; empty if no path was found."""

    cut_short: bool = Field(description="The search reached its limit, so a path may still exist.")

    def render_blocks(self) -> TextBlocks:
        hops = format_count(sum(step.direction is not None for step in self.items), "hop")
        rows = [step.format_cells() for step in self.items]
        yield Table(f"A path of {hops}", STEP_HEADINGS, rows)
        if self.cut_short:
            yield "The search reached its bound and found no path, though one may exist."
        elif not self.items:
            yield "No path connects them."


def find_path(
    reader: ScopeReader,
    source: Annotated[str, ParameterInfo(ENTITY_ID_HELP, "FROM")],
    target: Annotated[str, ParameterInfo("The entity at which the path ends.", "TO")],
    *,
    avoid: Annotated[
        Sequence[str], ParameterInfo("Do not pass through these entities.", "ID", max_length=100)
    ] = (),
    relation: Relations = (),
    since: Since = None,
    min_confidence: MinConfidence = None,
) -> FoundPath:
    """Return the best path from `source` to `target` whose edges pass the filters.

    The path passes through no entity in `avoid`, other than its own endpoints.
    """
    edges = reader.edges
    edge_filter = reader.parse_edge_filter(relation, since, min_confidence)
    source_position = reader.resolve_entity(source)
    target_position = reader.resolve_entity(target)
    avoided_vertices = edges.get_vertices([reader.resolve_entity(entity) for entity in avoid])
    endpoints = edges.get_vertices([source_position, target_position])
    search = _BidirectionalSearch(edges, edge_filter, endpoints, avoided_vertices)
    path = search.find_best_path()
    items = _describe_path(reader, search, path, source_position, target_position) if path else []
    return FoundPath(items=items, next_offset=None, cut_short=search.is_truncated)


class _Layer(NamedTuple):
    """The vertices at one distance from an endpoint that lie on a shortest path.

    `successors` has, for each vertex of the preceding layer, the index in `vertices` of the next
    vertex on its cheapest path.
    """

    vertices: IndexArray
    successors: IndexArray


class _BidirectionalSearch:
    """One search between the two vertices `endpoints`, which does not enter `avoided_vertices`.

    `is_truncated` is set if it stopped at `MAX_EDGE_READS` or `MAX_HOPS`.
    """

    def __init__(
        self,
        edges: EdgeIndex,
        edge_filter: EdgeFilter,
        endpoints: IndexArray,
        avoided_vertices: IndexArray,
    ) -> None:
        self._edges = edges
        self._edge_filter = edge_filter
        self._endpoints = endpoints
        # The hops from each endpoint to each vertex. Shape (2, n).
        self._distances = np.full((2, len(edges.vertex_weights)), _UNREACHED, np.int16)
        self._distances[:, np.setdiff1d(avoided_vertices, endpoints)] = _AVOIDED
        self._distances[[0, 1], endpoints] = 0
        self.is_truncated = False

    def find_best_path(self) -> list[int]:
        """Return the vertices of the best path, or an empty list if none was found."""
        midpoints = self._find_midpoints()
        if not len(midpoints):
            return []
        source_costs, source_layers = self._find_cheapest_paths(midpoints, self._distances[0])
        target_costs, target_layers = self._find_cheapest_paths(midpoints, self._distances[1])
        # Both costs include the weight of the midpoint.
        midpoint_costs = _compute_log_weights(self._edges.vertex_weights[midpoints])
        total_costs = source_costs + target_costs - midpoint_costs
        best_index = int(np.argmin(np.round(total_costs, _COST_DECIMALS)))
        return [
            *reversed(_trace_path(source_layers, best_index)),
            int(midpoints[best_index]),
            *_trace_path(target_layers, best_index),
        ]

    def list_entries(self, vertices: IndexArray) -> tuple[IndexArray, IndexArray]:
        """Return the entries of `vertices` that pass the filter, and the count for each vertex."""
        entries, counts = self._edges.list_entries(vertices)
        if self._edge_filter == EdgeFilter():
            return entries, counts
        mask = self._edges.evaluate_filter(self._edges.edge_rows[entries], self._edge_filter)
        return entries[mask], np.bincount(_repeat_indices(counts)[mask], minlength=len(vertices))

    def _find_midpoints(self) -> IndexArray:
        """Expand the frontier with fewer edges until the two meet. Return their intersection."""
        if self._endpoints[0] == self._endpoints[1]:
            return self._endpoints[:1]
        frontiers = [self._endpoints[:1], self._endpoints[1:]]
        indptr = self._edges.indptr
        remaining_reads = MAX_EDGE_READS
        for _ in range(MAX_HOPS):
            edge_counts = [
                int((indptr[frontier + 1] - indptr[frontier]).sum()) for frontier in frontiers
            ]
            side = int(np.argmin(edge_counts))
            remaining_reads -= edge_counts[side]
            if remaining_reads < 0:
                break
            distances = self._distances[side]
            entries, _counts = self.list_entries(frontiers[side])
            reached = self._edges.neighbours[entries]
            reached = reached[distances[reached] == _UNREACHED]
            distances[reached] = distances[frontiers[side][0]] + 1
            midpoints = reached[self._distances[1 - side, reached] >= 0]
            if len(midpoints) or not len(reached):
                return sort_unique(midpoints)
            frontiers[side] = sort_unique(reached)
        self.is_truncated = True
        return self._endpoints[:0]

    def _find_cheapest_paths(
        self, midpoints: IndexArray, distances: IndexArray
    ) -> tuple[FloatArray, list[_Layer]]:
        """Find the cheapest shortest path from each of `midpoints` to the origin of `distances`.

        Returns:
            The cost for each of `midpoints`, and the layers in order towards the origin.
        """
        edges = self._edges
        # Collect the arcs of the shortest-path DAG, from the midpoints to the origin.
        arcs_by_layer = []
        vertices = midpoints
        for distance in range(distances[midpoints[0]] - 1, -1, -1):
            entries, counts = self.list_entries(vertices)
            is_closer = distances[edges.neighbours[entries]] == distance
            entries = entries[is_closer]
            tails = _repeat_indices(counts)[is_closer]
            neighbours = edges.neighbours[entries]
            # Parallel edges are adjacent, and form one arc.
            starts = np.flatnonzero(np.diff(tails, prepend=-1) | np.diff(neighbours, prepend=-1))
            tails = tails[starts]
            tail_weights = edges.vertex_weights[vertices[tails]]
            arc_weights = np.add.reduceat(edges.weights[entries], starts)
            arc_costs = _compute_log_weights(tail_weights) - _compute_log_weights(arc_weights)
            vertices, heads = np.unique(neighbours[starts], return_inverse=True)
            arcs_by_layer.append((vertices, tails, heads, arc_costs))

        # Relax the arcs from the origin back to the midpoints.
        costs = _compute_log_weights(edges.vertex_weights[vertices])
        layers = []
        for vertices, tails, heads, arc_costs in reversed(arcs_by_layer):
            costs = np.round(costs[heads] + arc_costs, _COST_DECIMALS)
            best_arcs = np.lexsort((costs, tails))[np.flatnonzero(np.diff(tails, prepend=-1))]
            costs = costs[best_arcs]
            layers.append(_Layer(vertices, heads[best_arcs]))
        return costs, layers[::-1]


def _describe_path(
    reader: ScopeReader,
    search: _BidirectionalSearch,
    path: list[int],
    source_position: int,
    target_position: int,
) -> list[PathStep]:
    """Return the steps along the vertices `path`, with an extra step for each change of alias."""
    edges = reader.edges
    [source_entity] = reader.describe_entities([source_position])
    steps = [PathStep(**dict(source_entity))]
    position = source_position
    for vertex, next_vertex in pairwise(path):
        entries, _ = search.list_entries(np.array([vertex]))
        edge_rows = edges.edge_rows[entries[edges.neighbours[entries] == next_vertex]]
        sources = edges.sources[edge_rows]
        targets = edges.targets[edge_rows]
        origins = np.where(edges.get_vertices(sources) == vertex, sources, targets)
        edge_ranks = np.argsort(argsort_edges(reader, origins, edge_rows))
        # An edge of the current entity is preferred to an edge of one of its aliases.
        best = np.lexsort((edge_ranks, origins, origins != position))[0]
        [step] = describe_steps(reader, origins[best], edge_rows[[best]])
        steps += _list_alias_steps(reader, position, origins[best])
        steps.append(PathStep(**vars(step)))
        position = sources[best] if origins[best] == targets[best] else targets[best]
    return steps + _list_alias_steps(reader, position, target_position)


def _list_alias_steps(reader: ScopeReader, position: int, alias_position: int) -> list[PathStep]:
    """Return the step from `position` to `alias_position`, or no step if they are equal."""
    if alias_position == position:
        return []
    [alias] = reader.describe_entities([alias_position])
    return [PathStep(**vars(alias), alias=True)]


def _trace_path(layers: list[_Layer], midpoint_index: int) -> list[int]:
    """Return the vertices that follow the midpoint at `midpoint_index` through `layers`."""
    path = []
    index = midpoint_index
    for layer in layers:
        index = layer.successors[index]
        path.append(int(layer.vertices[index]))
    return path


def _repeat_indices(counts: IndexArray) -> IndexArray:
    """Return each index `i` of `counts`, repeated `counts[i]` times."""
    return np.repeat(np.arange(len(counts)), counts)


def _compute_log_weights(weights: FloatArray) -> FloatArray:
    """Return the logarithms of `weights`. Zero is clamped, so that its edge has a finite cost."""
    return np.log(np.fmax(weights, np.finfo(np.float64).tiny))
