"""The graph type that algorithms run on."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Self, cast

import pyarrow as pa

from athena_analytics.graph import views
from athena_analytics.graph.hashing import hash_ids
from athena_analytics.graph.types import Adjacency, Hashes, Membership, Scores, Undirected, Vertices


class NumberedGraph:
    """An edge list over vertices that are identified by their position in id order.

    Sparse views are built on first use and cached.

    Attributes:
        ids: The vertex ids, sorted and unique, so that no result depends on the input order.
        source: The position of each edge's source. It must be writable, contiguous and in range,
            because kernels do not check bounds.
        target: The position of each edge's target, with the same requirements.
        weight: The finite, non-negative weight of each edge, or None if every weight is 1.
        directed: Whether the edges are directed.
        attributes: Columns with one value per vertex. Attributes of documents have the type
            `pa.json_()`, because their values may have mixed types.
        edge_attributes: Columns with one value per edge.
        undecayed_weight: `weight` before time decay. Without decay, it is the same object.
        scopes: The scope of each vertex, numbered densely from 0, or None for a single scope.
    """

    def __init__(
        self,
        ids: pa.Array,
        source: Vertices,
        target: Vertices,
        weight: Scores | None = None,
        *,
        directed: bool = True,
        attributes: Mapping[str, pa.Array] | None = None,
        edge_attributes: Mapping[str, pa.Array] | None = None,
    ) -> None:
        self.ids = ids
        self.source = source
        self.target = target
        self.weight = weight
        self.directed = directed
        self.attributes = dict(attributes or {})
        self.edge_attributes = dict(edge_attributes or {})
        self.undecayed_weight = weight
        self.scopes: Membership | None = None
        self._cache: dict[tuple[Any, ...], Any] = {}

    @property
    def vertex_count(self) -> int:
        """The number of vertices."""
        return len(self.ids)

    @property
    def edge_count(self) -> int:
        """The number of edges, including parallel edges and self-loops."""
        return len(self.source)

    @property
    def hashes(self) -> Hashes:
        """The hash of each id. It defines a visiting order that new vertices do not change."""
        return self._get_or_build((hash_ids,), lambda: hash_ids(self.ids))

    @property
    def outgoing(self) -> Adjacency:
        """The edges grouped by source, including parallel edges and self-loops.

        In an undirected graph, an edge appears under both endpoints, and a self-loop once.
        """
        return self._get_adjacency(transpose=False)

    @property
    def incoming(self) -> Adjacency:
        """The transpose of `outgoing`: the edges grouped by target."""
        return self._get_adjacency(transpose=self.directed)

    @property
    def simple_outgoing(self) -> Adjacency:
        """`outgoing` without self-loops, and with the minimum weight of parallel edges."""
        return self._get_simple_adjacency(transpose=False)

    @property
    def simple_incoming(self) -> Adjacency:
        """The transpose of `simple_outgoing`."""
        return self._get_simple_adjacency(transpose=self.directed)

    @property
    def undirected(self) -> Undirected:
        """The undirected view on which communities are defined, regardless of `directed`."""
        return self._get_or_build(
            (views.build_undirected_view,),
            lambda: views.build_undirected_view(
                self.vertex_count, self.source, self.target, self.weight
            ),
        )

    def to_undirected(self) -> Self:
        """Return a shallow copy with undirected edges, which shares the cached views."""
        graph = copy.copy(self)
        graph.directed = False
        return graph

    def to_length_weighted(self) -> Self:
        """Return the graph with undecayed weights, for algorithms that read weights as lengths.

        Decay would make old edges short.
        """
        if self.undecayed_weight is self.weight:
            return self
        graph = copy.copy(self)
        graph.weight = self.undecayed_weight
        graph._cache = {}
        return graph

    def copy_with_attribute(self, name: str, values: pa.Array) -> Self:
        """Return a shallow copy whose vertex attribute `name` is `values`. It shares the views."""
        graph = copy.copy(self)
        graph.attributes = {**self.attributes, name: values}
        return graph

    def get_cached_adjacency(self, *, transpose: bool) -> Adjacency | None:
        """Return `outgoing`, or `incoming` if `transpose`, or None if not yet built."""
        return self._cache.get((views.build_adjacency, True, transpose))

    def _get_adjacency(self, *, transpose: bool) -> Adjacency:
        endpoints = (self.target, self.source) if transpose else (self.source, self.target)
        return self._get_or_build(
            (views.build_adjacency, self.directed, transpose),
            lambda: views.build_adjacency(
                self.vertex_count, *endpoints, self.weight, is_symmetric=not self.directed
            ),
        )

    def _get_simple_adjacency(self, *, transpose: bool) -> Adjacency:
        return self._get_or_build(
            (views.simplify_adjacency, self.directed, transpose),
            lambda: views.simplify_adjacency(self._get_adjacency(transpose=transpose)),
        )

    def _get_or_build[T](self, key: tuple[Any, ...], build: Callable[[], T]) -> T:
        """Return the value cached under `key`, and call `build` to create it if there is none."""
        if key not in self._cache:
            self._cache[key] = build()
        return cast(T, self._cache[key])
