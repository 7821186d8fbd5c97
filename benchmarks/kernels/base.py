"""The base class of each library's contender: one graph, the same start vertices, and a timer."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
from scipy import sparse

from athena_analytics.algorithms.support.sampling import sample_vertices
from benchmarks.generate import PlantedGraph

# The number of start vertices of each sampled algorithm. Each costs a peer one graph search.
SAMPLE_SIZES = {"betweenness": 8, "closeness": 8, "apsp": 2}


class BaseContender:
    """A library's implementations, in a method `run_<stage>` for each stage.

    Only the code inside `self.measure_time()` is timed. Building the library's graph and converting
    its result to an array are not.
    """

    def __init__(self, graph: PlantedGraph, threads: int, on_start: Callable[[], None]) -> None:
        self.planted = graph
        self.vertex_count = len(graph.ids)
        self.threads = threads
        self.seconds = 0.0
        self._on_start = on_start
        self.graph = graph.to_numbered_graph()
        # The source of an edge has at least one outgoing edge, which its target may lack.
        self.source = int(graph.source[0])

    @contextmanager
    def measure_time(self) -> Iterator[None]:
        """Time the enclosed block, and store the result in `seconds`."""
        self._on_start()
        start = time.perf_counter()
        yield
        self.seconds = time.perf_counter() - start

    def sample_sources(self, stage: str) -> list[int]:
        """Return the start vertices that this package's `stage` draws."""
        return sample_vertices(self.graph, SAMPLE_SIZES[stage], 0).tolist()

    @cached_property
    def summed_matrix(self) -> sparse.csr_array:
        """The adjacency matrix, with the weights of parallel edges summed."""
        return self._build_matrix(self.planted.source, self.planted.target, self.planted.weight)

    @cached_property
    def min_weight_matrix(self) -> sparse.csr_array:
        """The adjacency matrix without self-loops, with the minimum weight of parallel edges."""
        u = self.planted.source
        v = self.planted.target
        weight = self.planted.weight
        pairs = u.astype(np.int64) << 32 | v
        order = np.argsort(pairs)
        group_starts = np.flatnonzero(np.diff(pairs[order], prepend=-1))
        min_weights = np.minimum.reduceat(weight[order], group_starts)
        u = u[order[group_starts]]
        v = v[order[group_starts]]
        return self._build_matrix(u[u != v], v[u != v], min_weights[u != v])

    @cached_property
    def upper_triangle(self) -> sparse.coo_array:
        """The strict upper triangle of the symmetrised adjacency matrix."""
        return sparse.triu(self.summed_matrix + self.summed_matrix.T, 1, "coo")

    def to_triangle_counts(self, clustering: object) -> np.ndarray:
        """Return each vertex's triangle count, given its `clustering` coefficient."""
        degree = np.bincount(
            np.append(self.upper_triangle.row, self.upper_triangle.col), minlength=self.vertex_count
        )
        return np.round(np.array(clustering) * degree * (degree - 1) / 2)

    def to_closeness(self, distances: object) -> np.ndarray:
        """Return each vertex's closeness from `distances`, which has a row per sampled vertex."""
        return 1 / self.to_mean_distances(distances)

    def to_mean_distances(self, distances: object) -> np.ndarray:
        """Return each vertex's mean of `distances` over the sources that reach it.

        It is NaN if fewer than half do, because our stage then enlarges the sample.
        """
        rows = np.array(distances, float)
        is_reached = (rows > 0) & (rows < 1e300)
        count = is_reached.sum(0)
        return np.where(is_reached, rows, 0).sum(0) / np.where(2 * count < len(rows), np.nan, count)

    def _build_matrix(self, u: np.ndarray, v: np.ndarray, weight: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((weight, (u, v)), shape=(self.vertex_count, self.vertex_count))
