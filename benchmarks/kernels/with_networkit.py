"""NetworKit's algorithms, at their defaults."""

from functools import cached_property
from typing import Any

import networkit as nk
import numpy as np
from scipy import sparse

from benchmarks.kernels.base import SAMPLE_SIZES, BaseContender


class Contender(BaseContender):
    def run_label_propagation(self) -> np.ndarray:
        return self._time_clustering(nk.community.PLP, self._simple)

    def run_louvain(self) -> np.ndarray:
        return self._time_clustering(nk.community.PLM, self._weighted)

    def run_leiden(self) -> np.ndarray:
        return self._time_clustering(nk.community.ParallelLeiden, self._weighted)

    def run_wcc(self) -> np.ndarray:
        return self._time_clustering(nk.components.ParallelConnectedComponents, self._simple)

    def run_scc(self) -> np.ndarray:
        return self._time_clustering(nk.components.StronglyConnectedComponents, self._directed)

    def run_clustering_coefficient(self) -> np.ndarray:
        return self._time_scores(nk.centrality.LocalClusteringCoefficient, self._simple, True)

    def run_triangle_count(self) -> np.ndarray:
        return self.to_triangle_counts(self.run_clustering_coefficient())

    def run_kcore(self) -> np.ndarray:
        return self._time_scores(nk.centrality.CoreDecomposition, self._simple)

    def run_pagerank(self) -> np.ndarray:
        def create_pagerank(graph: nk.Graph) -> Any:
            sinks = nk.centrality.SinkHandling.DistributeSinks
            algorithm = nk.centrality.PageRank(graph, 0.85, 1e-9, distributeSinks=sinks)
            algorithm.norm = nk.centrality.Norm.L1_NORM
            return algorithm

        return self._time_scores(
            create_pagerank, self._build_graph(self.summed_matrix, weighted=True, directed=True)
        )

    def run_betweenness(self) -> np.ndarray:
        """Return estimated betweenness. NetworKit draws its own sample, so only totals compare."""
        estimate = nk.centrality.EstimateBetweenness
        scores = self._time_scores(
            estimate, self._directed, SAMPLE_SIZES["betweenness"], False, True
        )
        return scores / ((self.vertex_count - 1) * (self.vertex_count - 2))

    def run_bfs(self) -> np.ndarray:
        return self._time_distances(nk.distance.BFS, self._directed, self.source, False)

    def run_sssp(self) -> np.ndarray:
        return self._time_distances(nk.distance.Dijkstra, self._lengths, self.source, False)

    def run_apsp(self) -> np.ndarray:
        return self.to_mean_distances(
            self._time_distances(nk.distance.SPSP, self._lengths, self.sample_sources("apsp"))
        )

    def run_closeness(self) -> np.ndarray:
        sources = self.sample_sources("closeness")
        return self.to_closeness(self._time_distances(nk.distance.SPSP, self._directed, sources))

    def _time_clustering(self, *call: Any) -> np.ndarray:
        return np.array(self._time_algorithm(*call).getPartition().getVector())

    def _time_scores(self, *call: Any) -> np.ndarray:
        return np.array(self._time_algorithm(*call).scores())

    def _time_distances(self, *call: Any) -> np.ndarray:
        distances = np.array(self._time_algorithm(*call).getDistances())
        return np.where(distances > 1e300, np.inf, distances)

    def _time_algorithm(self, create_algorithm: Any, *arguments: Any) -> Any:
        nk.setNumberOfThreads(self.threads)
        with self.measure_time():
            algorithm = create_algorithm(*arguments)
            algorithm.run()
        return algorithm

    @cached_property
    def _simple(self) -> nk.Graph:
        return self._build_graph(self.upper_triangle)

    @cached_property
    def _weighted(self) -> nk.Graph:
        return self._build_graph(self.upper_triangle, weighted=True)

    @cached_property
    def _directed(self) -> nk.Graph:
        return self._build_graph(self.min_weight_matrix, directed=True)

    @cached_property
    def _lengths(self) -> nk.Graph:
        return self._build_graph(self.min_weight_matrix, weighted=True, directed=True)

    def _build_graph(self, matrix: sparse.sparray, **options: bool) -> nk.Graph:
        edges = matrix.tocoo()
        graph = nk.Graph(self.vertex_count, **options)
        graph.addEdges((edges.data, (edges.row.astype(np.uint64), edges.col.astype(np.uint64))))
        return graph
