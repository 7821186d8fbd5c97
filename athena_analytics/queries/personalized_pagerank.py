"""Personalised PageRank from a few seed vertices, with a limit on the number of edges read.

A random walk starts at a seed. At each step it stops with probability 1 - DAMPING, or else follows
an edge, in either direction, with a probability proportional to the edge's weight.

The expected visits are computed by the push method. A vertex's residual is the probability mass
that has reached it and has not been passed on. A push from u does

    visits[u] += residual[u]
    residual[v] += DAMPING * residual[u] * w(u, v) / w(u), for each neighbour v
    residual[u] = 0

Each round pushes from the vertices whose residual per edge is above a decreasing threshold. If a
seed is a hub, most of the mass is still residual at the limit, so its effect is estimated: in the
long run it spreads over all vertices in proportion to their weights, and for the best candidates
its next step is computed exactly.

Reference: Andersen, Chung and Lang, "Local Graph Partitioning using PageRank Vectors", FOCS 2006.
"""

from typing import NamedTuple

import numpy as np

from athena_analytics.queries.arrays import (
    FloatArray,
    IndexArray,
    round_mantissas,
    select_top_indices,
)
from athena_analytics.queries.indexes.edges import EdgeIndex

DAMPING = 0.85
# The read budget is READS_PER_SEED_EDGE for each edge of the seeds, clamped to these two limits.
READS_PER_SEED_EDGE = 10
MIN_EDGE_READS = 300_000
MAX_EDGE_READS = 5_000_000
_REFINED_CANDIDATE_COUNT = 300
_RESIDUAL_TOLERANCE = 1e-7  # Pushing stops below this total residual.
_MIN_WEIGHT = 1e-300  # Division by a smaller weight could overflow.
# With each further step, the residual around a vertex keeps about this fraction of its difference
# from the mean. Any value from 0 to 0.8 gives nearly the same ranking.
_PERSISTENCE = 0.5


class _Frontier(NamedTuple):
    """The vertices from which one round pushes, and their edges in the order of those vertices."""

    vertices: IndexArray
    vertex_weights: FloatArray
    degrees: IndexArray
    neighbours: IndexArray
    edge_weights: FloatArray


class PersonalizedPageRank:
    """The PageRank estimate for the distinct vertices `seeds`, which the constructor computes.

    `is_truncated` is set if the seeds have so many edges that `MAX_EDGE_READS` reduced the budget,
    and the residual did not converge within it.
    """

    def __init__(self, edges: EdgeIndex, seeds: IndexArray) -> None:
        self._edges = edges
        self._seeds = seeds
        self._volume = max(edges.vertex_weights.sum(), _MIN_WEIGHT)
        vertex_count = len(edges.vertex_weights)
        self._visits = np.zeros(vertex_count)
        self._residual = np.zeros(vertex_count)
        self._is_reached = np.zeros(vertex_count, np.bool_)
        self._frontier: _Frontier | None = None
        self._residual[seeds] = 1 / len(seeds)
        seed_edge_count = self._push_residuals(seeds)
        requested_reads = READS_PER_SEED_EDGE * seed_edge_count
        read_budget = min(max(requested_reads, MIN_EDGE_READS), MAX_EDGE_READS)
        has_converged = self._push_until_converged(read_budget - seed_edge_count)
        self.is_truncated = not has_converged and requested_reads > MAX_EDGE_READS

    def rank_vertices(self, count: int) -> tuple[IndexArray, FloatArray]:
        """Return the `count` highest-scoring vertices other than the seeds, and their scores.

        A vertex's score is the probability that the walk stops there, divided by the square root of
        the vertex's weight.
        """
        vertices = np.flatnonzero(self._is_reached)
        vertices = vertices[~np.isin(vertices, self._seeds)]
        visits = self._visits[vertices] + self._residual[vertices]
        is_visited = visits > 0
        vertices = vertices[is_visited]
        visits = visits[is_visited]
        weights = self._get_vertex_weights(vertices)
        stationary_mass = self._residual.sum() / self._volume * weights
        stop_probabilities = (1 - DAMPING) * visits + DAMPING * stationary_mass
        estimates = round_mantissas(stop_probabilities / np.sqrt(weights))
        order = select_top_indices(estimates, max(count, _REFINED_CANDIDATE_COUNT))
        refined = np.sort(order[:_REFINED_CANDIDATE_COUNT])
        unrefined = order[_REFINED_CANDIDATE_COUNT:]

        surplus = self._compute_next_inflow(vertices[refined]) - stationary_mass[refined]
        corrections = (1 - DAMPING) * DAMPING * surplus / np.sqrt(weights[refined])
        scores = round_mantissas(estimates[refined] + corrections / (1 - DAMPING * _PERSISTENCE))
        top_indices = select_top_indices(scores, count)
        # The cap keeps the scores in descending order.
        unrefined_scores = np.minimum(estimates[unrefined], scores.min(initial=np.inf))
        ranked_vertices = np.append(vertices[refined[top_indices]], vertices[unrefined])
        return ranked_vertices, np.append(scores[top_indices], unrefined_scores)

    def trace_paths(self, targets: IndexArray) -> list[list[int]]:
        """Return, for each of `targets`, the vertices that precede it on a path from a seed.

        A path has the fewest hops among the edges that were read, and enters each vertex by the
        edge that carried the most probability mass.
        """
        edges = self._edges
        distances = np.full(len(edges.vertex_weights), -1, np.int32)
        distances[self._seeds] = 0
        depth = 0
        while (distances[targets] < 0).any():
            frontier = np.flatnonzero(distances == depth)
            entries, _ = edges.list_entries(frontier[self._visits[frontier] > 0])
            reached = edges.neighbours[entries]
            depth += 1
            distances[reached[distances[reached] < 0]] = depth
        return [self._trace_path(int(target), distances) for target in targets]

    def _trace_path(self, target: int, distances: IndexArray) -> list[int]:
        """Return the vertices before `target`, by following decreasing `distances` to a seed."""
        edges = self._edges
        path: list[int] = []
        vertex = target
        while distances[vertex]:
            entries = slice(edges.indptr[vertex], edges.indptr[vertex + 1])
            neighbours = edges.neighbours[entries]
            is_closer = distances[neighbours] == distances[vertex] - 1
            predecessors = neighbours[is_closer]
            edge_weights = edges.weights[entries][is_closer]
            flows = (
                self._visits[predecessors] * edge_weights / self._get_vertex_weights(predecessors)
            )
            vertex = int(predecessors[np.argmax(round_mantissas(flows))])
            path.insert(0, vertex)
        return path

    def _push_until_converged(self, remaining_reads: int) -> bool:
        """Push until `remaining_reads` edges are read. Return whether it converged before that."""
        indptr = self._edges.indptr
        threshold = np.inf
        while remaining_reads > 0:
            [vertices] = self._is_reached.nonzero()
            residual = self._residual[vertices]
            degrees = indptr[1:][vertices] - indptr[vertices]
            if residual.sum() < _RESIDUAL_TOLERANCE:
                return True
            residual_per_edge = residual / degrees
            threshold = min(threshold / 2, residual_per_edge.max())
            [selected] = (residual_per_edge >= threshold).nonzero()
            if degrees[selected].sum() > remaining_reads:
                selected = selected[np.argsort(-residual_per_edge[selected], kind="stable")]
                preceding_reads = np.cumsum(degrees[selected]) - degrees[selected]
                selected = selected[preceding_reads < remaining_reads]
            remaining_reads -= self._push_residuals(vertices[selected])
        return False

    def _push_residuals(self, vertices: IndexArray) -> int:
        """Push the residuals of `vertices` to their neighbours. Return the number of edges read."""
        # In a small graph, nearly every round pushes from the same vertices as the previous one.
        frontier = self._frontier
        if frontier is None or frontier.vertices.tobytes() != vertices.tobytes():
            frontier = self._read_frontier(vertices)
            self._frontier = frontier
            self._is_reached[frontier.neighbours] = True
        mass = self._residual[vertices]
        self._visits[vertices] += mass
        self._residual[vertices] = 0
        mass_per_weight = (DAMPING * mass / frontier.vertex_weights).repeat(frontier.degrees)
        np.add.at(self._residual, frontier.neighbours, mass_per_weight * frontier.edge_weights)
        return len(frontier.neighbours)

    def _read_frontier(self, vertices: IndexArray) -> _Frontier:
        entries, degrees = self._edges.list_entries(vertices)
        neighbours = self._edges.neighbours[entries]
        edge_weights = self._edges.weights[entries]
        vertex_weights = self._get_vertex_weights(vertices)
        return _Frontier(vertices, vertex_weights, degrees, neighbours, edge_weights)

    def _compute_next_inflow(self, vertices: IndexArray) -> FloatArray:
        """Return the mass that would reach each of `vertices` if every residual took one step."""
        entries, degrees = self._edges.list_entries(vertices)
        neighbours = self._edges.neighbours[entries]
        edge_weights = self._edges.weights[entries]
        flows = self._residual[neighbours] * edge_weights / self._get_vertex_weights(neighbours)
        inflow: FloatArray = np.add.reduceat(flows, np.cumsum(degrees) - degrees)
        return inflow

    def _get_vertex_weights(self, vertices: IndexArray) -> FloatArray:
        weights: FloatArray = np.maximum(self._edges.vertex_weights[vertices], _MIN_WEIGHT)
        return weights
