"""Clusterings as sets of vertex sets, graphs to cluster, and NetworkX oracles for clusterings."""

from itertools import combinations

import networkx as nx
import numpy as np
from hypothesis import strategies as st

from athena_analytics.analysis.vertex_metrics import VertexMetrics, measure_vertices
from tests.algorithms.stages import make_graph_from_arrays, to_networkx


def to_vertex_sets(graph, labels):
    """Return the ids of `graph` grouped by `labels`, so that the label values do not matter."""
    ids_by_label = {}
    for vertex_id, label in zip(graph.ids.to_pylist(), labels, strict=True):
        ids_by_label.setdefault(label, set()).add(vertex_id)
    return set(map(frozenset, ids_by_label.values()))


def to_weighted_simple_graph(graph):
    """Return `graph` as an `nx.Graph` with summed weights, without self-loops or zero weights."""
    nx_graph = nx.Graph()
    nx_graph.add_nodes_from(graph.ids.to_pylist())
    for u, v, weight in to_networkx(graph).edges(data="weight"):
        if u != v and weight:
            previous_weight = nx_graph.get_edge_data(u, v, {"weight": 0})["weight"]
            nx_graph.add_edge(u, v, weight=weight + previous_weight)
    return nx_graph


def compute_networkx_modularity(graph, labels, resolution=1.0):
    """Return NetworkX's modularity of `labels`, or None if `graph` has no weight."""
    nx_graph = to_weighted_simple_graph(graph)
    if not nx_graph.number_of_edges():
        return None
    return nx.community.modularity(nx_graph, to_vertex_sets(graph, labels), resolution=resolution)


def are_communities_connected(graph, labels):
    """Return whether every community of `labels` induces a connected subgraph of `graph`."""
    nx_graph = to_weighted_simple_graph(graph)
    return all(
        nx.is_connected(nx_graph.subgraph(members)) for members in to_vertex_sets(graph, labels)
    )


def make_clique_edges(clique_count, size, *, ring=False):
    """Return the edges of cliques of `size` consecutive vertices, linked in a cycle if `ring`."""
    edges = [
        edge
        for clique in range(clique_count)
        for edge in combinations(range(clique * size, (clique + 1) * size), 2)
    ]
    if ring:
        edges += [
            (clique * size, (clique + 1) % clique_count * size + 1)
            for clique in range(clique_count)
        ]
    return edges


def make_consecutive_sets(set_count, size):
    """Return `set_count` sets of `size` consecutive vertices, as in `make_clique_edges`."""
    return {frozenset(range(i * size, (i + 1) * size)) for i in range(set_count)}


def make_clustered_graph(seed, vertex_count, edges_per_vertex, weights=None):
    """Return a random graph with weak clusters of several sizes, which exercises every search step.

    Each edge's weight is drawn from `weights`, or is 1 if that is None.
    """
    rng = np.random.default_rng(seed)
    source = rng.integers(vertex_count, size=int(vertex_count * edges_per_vertex))
    block_sizes = rng.choice([4, 16, vertex_count], len(source), p=[0.5, 0.3, 0.2])
    target = (source // block_sizes * block_sizes + rng.integers(block_sizes)) % vertex_count
    weight = rng.choice(weights, len(source)) if weights else None
    return make_graph_from_arrays(vertex_count, source, target, weight)


CLUSTERED_GRAPHS = st.builds(
    make_clustered_graph,
    st.integers(0, 2**32),
    st.sampled_from([1, 7, 30, 100, 400]),
    st.sampled_from([0.5, 1, 2, 5]),
    st.sampled_from([None, [0.1, 0.2, 0.3], [0.0, 1.0, 2.5], [1e-30, 1e-9, 1.0, 1e4]]),
)
RESOLUTIONS = st.sampled_from([1.0, 1.0, 0.3, 4.0])


def compute_bridge_scores(view, membership):
    """Return the bridge score that the analysis computes for each vertex of `view`."""
    topic_paths = membership[None]
    vertex_metrics = VertexMetrics.allocate_arrays(topic_paths)
    measure_vertices(
        view, 1.0, topic_paths, np.diff(view.indptr), vertex_metrics, range(len(membership))
    )
    return vertex_metrics.bridge_score
