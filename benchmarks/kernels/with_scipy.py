"""SciPy's graph routines, and short sparse-algebra implementations where it has none."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from benchmarks.kernels.base import BaseContender


class Contender(BaseContender):
    def run_wcc(self) -> np.ndarray:
        return self._time_components("weak")

    def run_scc(self) -> np.ndarray:
        return self._time_components("strong")

    def run_bridges(self) -> np.ndarray:
        upper = self.upper_triangle
        labels = self.planted.topics
        with self.measure_time():
            crossing = labels[upper.row] != labels[upper.col]
            u = upper.row[crossing]
            v = upper.col[crossing]
            coordinates = np.concatenate((u, v)), labels[np.concatenate((v, u))]
            shape = self.vertex_count, self.vertex_count
            return np.diff(sparse.csr_array((np.ones(2 * len(u), bool), coordinates), shape).indptr)

    def run_pagerank(self) -> np.ndarray:
        return self._time_pagerank(np.full(self.vertex_count, 1 / self.vertex_count))

    def run_personalized_pagerank(self) -> np.ndarray:
        return self._time_pagerank((np.arange(self.vertex_count) == self.source).astype(float))

    def run_hits(self) -> np.ndarray:
        matrix = self.summed_matrix
        with self.measure_time():
            authorities = linalg.svds(matrix, k=1, tol=1e-5, v0=np.ones(self.vertex_count))[2][0]
        return authorities / authorities.sum()

    def run_bfs(self) -> np.ndarray:
        matrix = self.min_weight_matrix
        with self.measure_time():
            order, parents = csgraph.breadth_first_order(matrix, self.source)
        depth = np.full(self.vertex_count, np.nan)
        depth[self.source] = 0
        while np.isnan(depth[order[-1]]):
            depth[order[1:]] = depth[parents[order[1:]]] + 1
        return depth

    def run_sssp(self) -> np.ndarray:
        return self._time_distances([self.source])[0]

    def run_apsp(self) -> np.ndarray:
        return self.to_mean_distances(self._time_distances(self.sample_sources("apsp")))

    def run_closeness(self) -> np.ndarray:
        return self.to_closeness(
            self._time_distances(self.sample_sources("closeness"), unweighted=True)
        )

    def run_jaccard(self) -> np.ndarray:
        adjacency = (self.upper_triangle + self.upper_triangle.T).tocsr().sign()
        with self.measure_time():
            degree = np.diff(adjacency.indptr)
            shared = (adjacency[[self.source]] @ adjacency).toarray()[0]
            return shared / np.maximum(degree + degree[self.source] - shared, 1)

    def _time_components(self, connection: str) -> np.ndarray:
        matrix = self.summed_matrix
        with self.measure_time():
            return csgraph.connected_components(matrix, connection=connection)[1]

    def _time_distances(self, sources: list[int], *, unweighted: bool = False) -> np.ndarray:
        matrix = self.min_weight_matrix
        with self.measure_time():
            return csgraph.dijkstra(matrix, indices=sources, unweighted=unweighted)

    def _time_pagerank(self, restart: np.ndarray) -> np.ndarray:
        """Return PageRank for the `restart` distribution, at our stage's tolerance."""
        matrix = self.summed_matrix
        incoming = self._incoming
        with self.measure_time():
            strength = matrix.sum(axis=1)
            sinks = np.flatnonzero(strength == 0)
            out_factor = 0.85 / np.where(strength == 0, np.inf, strength)
            rank = restart
            change = 1.0
            while change >= 1e-9:
                next_rank = (
                    incoming @ (rank * out_factor) + (0.15 + 0.85 * rank[sinks].sum()) * restart
                )
                rank, change = next_rank, np.abs(next_rank - rank).sum()
        return rank

    @cached_property
    def _incoming(self) -> sparse.csr_array:
        return self.summed_matrix.T.tocsr()
