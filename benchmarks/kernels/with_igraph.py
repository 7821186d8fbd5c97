"""igraph's algorithms, at their defaults. Most of them use one thread."""

from functools import cached_property
from typing import Any

import igraph
import numpy as np
from scipy import sparse

from benchmarks.kernels.base import BaseContender


class Contender(BaseContender):
    def run_label_propagation(self) -> np.ndarray:
        return self._time_clustering(self._undirected.community_label_propagation)

    def run_louvain(self) -> np.ndarray:
        return self._time_clustering(self._undirected.community_multilevel, weights="weight")

    def run_leiden(self) -> np.ndarray:
        leiden = self._undirected.community_leiden
        return self._time_clustering(leiden, objective_function="modularity", weights="weight")

    def run_wcc(self) -> np.ndarray:
        return self._time_clustering(self._undirected.connected_components)

    def run_scc(self) -> np.ndarray:
        return self._time_clustering(self._lightest.connected_components)

    def run_clustering_coefficient(self) -> np.ndarray:
        return self._time_values(self._undirected.transitivity_local_undirected, mode="zero")

    def run_triangle_count(self) -> np.ndarray:
        return self.to_triangle_counts(self.run_clustering_coefficient())

    def run_kcore(self) -> np.ndarray:
        return self._time_values(self._undirected.coreness)

    def run_degree(self) -> np.ndarray:
        endpoints = np.column_stack((self.planted.source, self.planted.target))
        return self._time_values(igraph.Graph(self.vertex_count, endpoints, directed=True).degree)

    def run_pagerank(self) -> np.ndarray:
        return self._time_values(self._summed.pagerank, weights="weight")

    def run_personalized_pagerank(self) -> np.ndarray:
        method = self._summed.personalized_pagerank
        return self._time_values(method, reset_vertices=self.source, weights="weight")

    def run_hits(self) -> np.ndarray:
        authorities = self._time_values(self._summed.authority_score, weights="weight")
        return authorities / authorities.sum()

    def run_betweenness(self) -> np.ndarray:
        sources = self.sample_sources("betweenness")
        totals = self._time_values(self._lightest.betweenness, sources=sources)
        others = len(sources) - np.isin(np.arange(self.vertex_count), sources)
        return totals / (others * (self.vertex_count - 2))

    def run_bfs(self) -> np.ndarray:
        return self._time_values(self._lightest.distances, source=self.source)[0]

    def run_sssp(self) -> np.ndarray:
        return self._time_values(self._lightest.distances, source=self.source, weights="weight")[0]

    def run_apsp(self) -> np.ndarray:
        distances = self._lightest.distances
        sources = self.sample_sources("apsp")
        return self.to_mean_distances(
            self._time_values(distances, source=sources, weights="weight")
        )

    def run_closeness(self) -> np.ndarray:
        sources = self.sample_sources("closeness")
        return self.to_closeness(self._time_values(self._lightest.distances, source=sources))

    def _time_clustering(self, method: Any, **options: Any) -> np.ndarray:
        with self.measure_time():
            groups = method(**options)
        return np.array(groups.membership)

    def _time_values(self, method: Any, **options: Any) -> np.ndarray:
        with self.measure_time():
            values = method(**options)
        return np.array(values, float)

    @cached_property
    def _undirected(self) -> igraph.Graph:
        return self._build_graph(self.upper_triangle, directed=False)

    @cached_property
    def _summed(self) -> igraph.Graph:
        return self._build_graph(self.summed_matrix, directed=True)

    @cached_property
    def _lightest(self) -> igraph.Graph:
        return self._build_graph(self.min_weight_matrix, directed=True)

    def _build_graph(self, matrix: sparse.sparray, *, directed: bool) -> igraph.Graph:
        edges = matrix.tocoo()
        endpoints = np.column_stack(edges.coords)
        weights = {"weight": edges.data.tolist()}
        return igraph.Graph(self.vertex_count, endpoints, directed=directed, edge_attrs=weights)
