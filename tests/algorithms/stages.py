"""Helpers that run a stage, and the graphs that stages are tested on."""

import networkx as nx
import numpy as np
import pyarrow as pa
from hypothesis import strategies as st

from athena_analytics.algorithms.catalogue import parse_stage_request
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.runtime.progress import ignore_progress
from tests.support.common import make_graph

DIRECTIONS = st.sampled_from(["out", "in", "both"])


def run_stage(name, graph, progress=ignore_progress, **params):
    """Return the result of the stage `name` on `graph`, after checking its columns."""
    request = parse_stage_request(name, params)
    result = request.stage.run(graph, request.params, progress)
    assert next(iter(result.columns)) == name
    assert set(result.columns) <= set(request.stage.columns)
    assert {len(values) for values in result.columns.values()} == {graph.vertex_count}
    return result


def index_by_id(graph, column):
    """Return the values of `column`, keyed by the ids of `graph`."""
    return dict(zip(graph.ids.to_pylist(), column.to_pylist(), strict=True))


def compute_dict(name, graph, **params):
    """Return the first column of the stage `name`, keyed by vertex id."""
    return index_by_id(graph, run_stage(name, graph, **params).columns[name])


def compute_list(name, graph, **params):
    """Return the first column of the stage `name`, as a list."""
    return run_stage(name, graph, **params).columns[name].to_pylist()


def compute_array(name, graph, **params):
    """Return the first column of the stage `name`, as a NumPy array with NaN for null."""
    return run_stage(name, graph, **params).columns[name].to_numpy(zero_copy_only=False)


def to_networkx(graph):
    """Return `graph` as a NetworkX multigraph, with its parallel edges and self-loops."""
    nx_graph = nx.MultiDiGraph() if graph.directed else nx.MultiGraph()
    ids = graph.ids.to_pylist()
    nx_graph.add_nodes_from(ids)
    weights = np.ones(graph.edge_count) if graph.weight is None else graph.weight
    for u, v, weight in zip(graph.source, graph.target, weights.tolist(), strict=True):
        nx_graph.add_edge(ids[u], ids[v], weight=weight)
    return nx_graph


def to_oriented_networkx(graph, direction):
    """Return `graph` as a NetworkX multigraph whose edges point in `direction`."""
    nx_graph = to_networkx(graph.to_undirected() if direction == "both" else graph)
    return nx_graph.reverse() if direction == "in" and graph.directed else nx_graph


@st.composite
def draw_graph(draw, weights=(0, 0.5, 1, 1, 2, 3.25), min_vertex_count=0):
    """Draw a graph that may have isolated and dangling vertices, self-loops and parallel edges."""
    vertex_count = draw(st.integers(min_vertex_count, 12))
    endpoint = st.integers(0, max(vertex_count - 1, 0))
    weight = st.sampled_from(weights) if draw(st.booleans()) else st.just(1)
    edge_count = draw(st.integers(0, 3 * vertex_count))
    edges = draw(
        st.lists(st.tuples(endpoint, endpoint, weight), min_size=edge_count, max_size=edge_count)
    )
    return make_graph(edges, range(vertex_count), directed=draw(st.booleans()))


def make_graph_from_arrays(vertex_count, source, target, weight=None, **options):
    """Return a graph with the ids 0 to `vertex_count` - 1, and edges from `source` to `target`."""
    source = np.ascontiguousarray(source, np.int32)
    target = np.ascontiguousarray(target, np.int32)
    return NumberedGraph(pa.array(np.arange(vertex_count)), source, target, weight, **options)


def make_random_graph(vertex_count, edge_count, seed=0, **options):
    """Return a graph of `edge_count` edges with uniformly random endpoints and weights."""
    rng = np.random.default_rng(seed)
    source, target = rng.integers(vertex_count, size=(2, edge_count))
    return make_graph_from_arrays(vertex_count, source, target, rng.random(edge_count), **options)


def make_path_graph(vertex_count, weight=None):
    """Return a directed path of `vertex_count` vertices, whose edges all have `weight`."""
    weights = None if weight is None else np.full(vertex_count - 1, float(weight))
    source = np.arange(vertex_count - 1)
    return make_graph_from_arrays(vertex_count, source, source + 1, weights)
