"""Small random edge lists for the label and structure stages, convertible to NetworkX."""

from dataclasses import dataclass

import networkx as nx
import pyarrow as pa
from hypothesis import strategies as st

from tests.support.common import make_graph


@dataclass
class GraphCase:
    """A graph on the vertices 0 to `vertex_count` - 1, with (source, target, weight) `edges`."""

    vertex_count: int
    edges: list
    directed: bool = True

    @classmethod
    def from_networkx(cls, nx_graph):
        """Return the edges of `nx_graph`, each with weight 1."""
        return cls(len(nx_graph), [(u, v, 1) for u, v in nx_graph.edges()])

    def to_graph(self, **attributes):
        """Return a `NumberedGraph` that has the lists in `attributes` as vertex attributes."""
        columns = {name: pa.array(values) for name, values in attributes.items()}
        return make_graph(
            self.edges, range(self.vertex_count), directed=self.directed, attributes=columns
        )

    def to_simple_graph(self):
        """Return an undirected NetworkX graph, without parallel edges or self-loops."""
        nx_graph = nx.empty_graph(self.vertex_count)
        nx_graph.add_edges_from((u, v) for u, v, _ in self.edges if u != v)
        return nx_graph

    def to_digraph(self, direction="out"):
        """Return a NetworkX digraph of the edges that a search in `direction` follows."""
        nx_graph = nx.empty_graph(self.vertex_count, nx.DiGraph)
        if direction != "in" or not self.directed:
            nx_graph.add_edges_from((u, v) for u, v, _ in self.edges)
        if direction != "out" or not self.directed:
            nx_graph.add_edges_from((v, u) for u, v, _ in self.edges)
        return nx_graph

    def draw_vertex_values(self, data, strategy):
        """Draw one value of `strategy` per vertex from Hypothesis's `data`."""
        return data.draw(st.lists(strategy, min_size=self.vertex_count, max_size=self.vertex_count))


@st.composite
def draw_case(draw, min_vertex_count=0):
    """Draw a case, which may have isolated and dangling vertices, self-loops and parallel edges."""
    vertex_count = draw(st.integers(min_vertex_count, 14))
    rng = draw(st.randoms(use_true_random=True))
    weights = draw(st.sampled_from([[1], [0, 1, 2, 3]]))
    edges_per_vertex = draw(st.sampled_from([2, 1, 4, 8, 0]))
    edges = [
        (rng.randrange(vertex_count), rng.randrange(vertex_count), rng.choice(weights))
        for _ in range(vertex_count * edges_per_vertex)
    ]
    return GraphCase(vertex_count, edges, directed=draw(st.sampled_from([True, True, False])))
