"""Seeded sampling by id hash, so that adding a vertex barely changes the next run's sample."""

import numpy as np

from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Hashes, Vertices

# An edge sample gets a warning below this rate, or if it isolates more than this fraction.
_MIN_RELIABLE_RATE = 0.5
_MAX_ISOLATED_FRACTION = 0.1


def compute_seeded_hashes(graph: NumberedGraph, seed: int) -> Hashes:
    """Return a pseudorandom uint64 per vertex of `graph` that depends only on its id and `seed`."""
    salt, multiplier = np.random.SeedSequence(seed).generate_state(2, np.uint64)
    mixed = (graph.hashes ^ salt) * (multiplier | np.uint64(1))
    return np.asarray(mixed ^ (mixed >> np.uint64(32)))


def sample_vertices(graph: NumberedGraph, sample_size: int, seed: int) -> Vertices:
    """Return the `sample_size` vertices of `graph` with the smallest hashes under `seed`.

    They are in hash order, so a smaller sample is a prefix of a larger one. A `sample_size` of 0,
    or of at least the vertex count, selects all vertices.
    """
    hashes = compute_seeded_hashes(graph, seed)
    if 0 < sample_size < len(hashes):
        sample = np.argpartition(hashes, sample_size)[:sample_size]
    else:
        sample = np.arange(len(hashes))
    return sample[np.argsort(hashes[sample])].astype(np.int32)


def sample_edges(graph: NumberedGraph, rate: float, seed: int) -> NumberedGraph:
    """Return `graph` with each adjacent pair kept with the probability `rate`, drawn by `seed`.

    All edges of a pair, in both directions, are kept or removed together.
    """
    if rate == 1:
        return graph
    odd_hashes = compute_seeded_hashes(graph, seed) | np.uint64(1)
    mask = odd_hashes[graph.source] * odd_hashes[graph.target] < np.uint64(rate * 2**64)
    weight = None if graph.weight is None else graph.weight[mask]
    return NumberedGraph(
        graph.ids, graph.source[mask], graph.target[mask], weight, directed=graph.directed
    )


def list_edge_sample_warnings(
    graph: NumberedGraph, sampled_graph: NumberedGraph, rate: float
) -> list[str]:
    """Return a warning if `rate` is below 0.5, or `sampled_graph` isolates over 10% of `graph`.

    There is no warning if the sample has every edge.
    """
    if sampled_graph.edge_count == graph.edge_count:
        return []
    isolated_fraction = 1 - _count_endpoints(sampled_graph) / _count_endpoints(graph)
    if rate >= _MIN_RELIABLE_RATE and isolated_fraction <= _MAX_ISOLATED_FRACTION:
        return []
    return [
        f"The sample is too small for reliable scores: sample_rate={rate:g} kept "
        f"{sampled_graph.edge_count:,} of {graph.edge_count:,} edges, and isolated "
        f"{isolated_fraction:.0%} of the vertices that had an edge."
    ]


def _count_endpoints(graph: NumberedGraph) -> int:
    """Return the number of vertices of `graph` that have an edge."""
    is_endpoint = np.zeros(graph.vertex_count, np.bool_)
    is_endpoint[graph.source] = True
    is_endpoint[graph.target] = True
    return int(is_endpoint.sum())
