"""`Graph`, the in-memory input of `find_communities` and `run_algorithm`."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Self, Unpack

import pyarrow as pa

from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.graph import convert
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.interfaces.python.keywords import KeywordSettings, format_hints_as_keywords
from athena_analytics.interfaces.python.settings import ReadingSettings
from athena_analytics.pipeline import wiring
from athena_analytics.pipeline.loading.edge_scan import EdgeScan
from athena_analytics.pipeline.loading.graph import read_graph
from athena_analytics.runtime.progress import ignore_progress
from athena_analytics.scopes import DISABLED_ATTRIBUTE
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.vertex_loading import concatenate_chunks, load_vertices

# The edge columns that `from_files` keeps, by role, with the attribute names under which
# `find_communities` reads them.
_EDGE_ATTRIBUTES_BY_ROLE = {
    "relation": "relation",
    "confidence": "confidence",
    "time": "last_seen",
    "created": "created_at",
    "sources": "sources",
}
_ALWAYS_LOADED_ATTRIBUTES = ("_id", "_key", "name")


class Graph:
    """An immutable graph in memory. Create one with a `from_*` class method.

    Ids are either all strings or all integers. Self-loops and parallel edges are kept. Weights are
    finite and non-negative, and a missing weight is 1. Algorithms cache their indexes on the graph,
    so reuse one Graph for all calls.
    """

    __slots__ = ("_graph", "_loaded_attributes", "_owner_attributes")
    _graph: NumberedGraph
    _loaded_attributes: frozenset[str] | None  # None unless the graph is from `from_files`.
    _owner_attributes: tuple[str | None, str | None]  # As passed to `from_files`: tenant, user.

    def __init__(self, *_: object, **__: object) -> None:
        raise UsageError(
            "Create a Graph with Graph.from_files, from_arrays, from_dataframe, from_scipy or "
            "from_networkx."
        )

    @classmethod
    def from_files(
        cls,
        path: str | PathLike[str],
        *,
        attributes: Sequence[str] = (),
        directed: bool = True,
        **selection: Unpack[ReadingSettings],
    ) -> Self:
        """Read a graph from `path`, in any format that `--graph` accepts.

        Environment variables are ignored. Each warning about the input is emitted as a UserWarning.

        Args:
            path: The path or URL of an export directory, an edge table or a graph file.
            attributes: The vertex attributes to load in addition to `name`.
            directed: False to treat edges as undirected. A file that declares its edges undirected
                is always read as undirected.
            **selection: The job's settings for reading a graph, such as `relations` and `columns`.

        Returns:
            A graph whose ids are strings.

        Raises:
            AnalyticsError: A setting is invalid, or the input is missing or malformed.
        """
        vertex_attributes = [attributes] if isinstance(attributes, str) else list(attributes)
        with format_hints_as_keywords():
            settings = Selection.from_keywords(**selection)
            source = wiring.open_source(KeywordSettings.from_keywords(graph=path), settings)
            owner_attributes = sorted(source.find_owner_attributes(settings.owner_candidate_names))
            vertex_attributes += [*owner_attributes, settings.created_attribute]
            vertices = load_vertices(source, vertex_attributes, ignore_progress)
            # The unparsed time attribute is kept too, unless `columns` maps `time` to a column.
            edge_attributes = list(owner_attributes)
            if not any(entry.startswith("time=") for entry in settings.columns):
                edge_attributes.insert(0, settings.time_attribute)
            role_batches: list[pa.RecordBatch] = []
            scanned = read_graph(
                EdgeScan(source.iter_edges(edge_attributes), vertices, ignore_progress),
                vertices,
                edge_attributes,
                settings,
                lambda batch: role_batches.append(batch.select([*_EDGE_ATTRIBUTES_BY_ROLE])),
            )
            messages = list(source.build_report().warnings)
        if skipped_count := scanned.counts.skipped_edges:
            messages.append(
                f"Edges skipped because an endpoint is not a vertex: {skipped_count:,}."
            )
        for message in messages:
            warnings.warn(message, stacklevel=2)
        graph = scanned.graph.copy_with_attribute("name", vertices["name"].chunk(0))
        _add_role_attributes(graph, role_batches, settings.created_attribute)
        if not (directed and source.is_directed):
            graph = graph.to_undirected()
        return cls._from_numbered_graph(
            graph, frozenset(vertex_attributes), settings.named_owner_attributes
        )

    @classmethod
    def from_arrays(
        cls,
        source: Any,
        target: Any,
        weight: Any = None,
        *,
        vertices: Any = None,
        attributes: Mapping[str, Any] | None = None,
        directed: bool = True,
    ) -> Self:
        """Create a graph in which edge `i` goes from `source[i]` to `target[i]`.

        Each array may be a list, or a NumPy, pandas or Arrow array.

        Args:
            source: The id of each edge's source vertex.
            target: The id of each edge's target vertex.
            weight: The weight of each edge. The default is 1.
            vertices: Vertex ids, which may include isolated vertices.
            attributes: Vertex attributes by name, each an array in the order of `vertices`.
            directed: False to treat edges as undirected.

        Returns:
            A graph that does not change if the arrays are modified later.

        Raises:
            AnalyticsError: The lengths differ, or an id or a weight is invalid.
        """
        return cls._from_numbered_graph(
            convert.from_columns(source, target, weight, vertices, attributes or {}, directed)
        )

    @classmethod
    def from_dataframe(
        cls,
        edges: Any,
        *,
        source: str = "source",
        target: str = "target",
        weight: str | None = "weight",
        vertices: Any = None,
        directed: bool = True,
    ) -> Self:
        """Create a graph with one edge for each row of `edges`.

        Args:
            edges: A pandas or Polars data frame, an Arrow table, or a dict of columns.
            source: The column of source vertex ids.
            target: The column of target vertex ids.
            weight: The column of weights, or None for no weights. The default column is optional.
            vertices: A second data frame, with ids in `_id` or `id`, and vertex attributes in its
                other columns.
            directed: False to treat edges as undirected.

        Returns:
            A graph whose edge attributes are the other columns of `edges`, such as `relation` and
            `last_seen`.

        Raises:
            AnalyticsError: A column is missing, or an id or a weight is invalid.
        """
        return cls._from_numbered_graph(
            convert.from_frames(edges, source, target, weight, vertices, directed)
        )

    @classmethod
    def from_scipy(cls, matrix: Any, *, ids: Any = None, directed: bool = True) -> Self:
        """Create a graph from the adjacency matrix `matrix`.

        Args:
            matrix: A square matrix, sparse or dense.
            ids: The vertex id of each row. The default is the row index.
            directed: False to treat edges as undirected. Equal entries (i, j) and (j, i) are then
                one edge, so a symmetric matrix and either of its triangles are the same graph.

        Returns:
            A graph with an edge from i to j for each nonzero entry (i, j), which is its weight.

        Raises:
            AnalyticsError: `matrix` is not a square matrix of valid weights, or `ids` is invalid.
        """
        return cls._from_numbered_graph(convert.from_matrix(matrix, ids, directed))

    @classmethod
    def from_networkx(cls, graph: Any, *, weight: str | None = "weight") -> Self:
        """Copy the NetworkX graph `graph`.

        Args:
            graph: A Graph, DiGraph, MultiGraph or MultiDiGraph.
            weight: The edge attribute that contains the weight, or None for no weights.

        Returns:
            A graph with the same node and edge attributes, which is directed if `graph` is.

        Raises:
            AnalyticsError: The nodes are neither all strings nor all integers, a weight is invalid,
                or `weight` is not the default and no edge has it.
        """
        return cls._from_numbered_graph(convert.from_networkx(graph, weight))

    def to_networkx(self) -> Any:
        """Copy the graph to NetworkX, with `weight` and all other attributes.

        Returns:
            A Graph or DiGraph, or a MultiGraph or MultiDiGraph if there are parallel edges.
        """
        return convert.to_networkx(self._graph)

    @property
    def vertex_count(self) -> int:
        """The number of vertices."""
        return self._graph.vertex_count

    @property
    def edge_count(self) -> int:
        """The number of edges, including self-loops and parallel edges."""
        return self._graph.edge_count

    @property
    def directed(self) -> bool:
        """Whether edges are directed. If not, algorithms traverse each edge in both directions."""
        return self._graph.directed

    def __repr__(self) -> str:
        direction = "directed" if self.directed else "undirected"
        return f"<Graph: {self.vertex_count:,} vertices, {self.edge_count:,} {direction} edges>"

    @classmethod
    def _from_numbered_graph(
        cls,
        graph: NumberedGraph,
        loaded_attributes: frozenset[str] | None = None,
        owner_attributes: tuple[str | None, str | None] = (None, None),
    ) -> Self:
        instance = cls.__new__(cls)
        instance._graph = graph
        instance._loaded_attributes = loaded_attributes
        instance._owner_attributes = owner_attributes
        return instance


def resolve_owner_settings(
    graph: Graph, tenant_attribute: str | None, user_attribute: str | None
) -> dict[str, str | None]:
    """Return `tenant_attribute` and `user_attribute` as keyword arguments.

    Each defaults to the value with which `from_files` created `graph`.

    Raises:
        UsageError: `graph` is not a Graph, or `from_files` did not load one of the attributes.
    """
    require_graph(graph)
    arguments = {"tenant_attribute": tenant_attribute, "user_attribute": user_attribute}
    for setting, attribute in arguments.items():
        if (
            attribute
            and attribute != DISABLED_ATTRIBUTE
            and not _is_attribute_loaded(graph, attribute)
        ):
            raise UsageError(
                f"The attribute {attribute!r} was not loaded; "
                f"pass {setting}={attribute!r} to from_files.",
                code=ErrorCode.MISSING_ATTRIBUTE,
            )
    default_tenant_attribute, default_user_attribute = graph._owner_attributes
    return {
        "tenant_attribute": tenant_attribute or default_tenant_attribute,
        "user_attribute": user_attribute or default_user_attribute,
    }


def require_graph(graph: object, attributes: Iterable[str] = ()) -> NumberedGraph:
    """Return the NumberedGraph that `graph` wraps.

    Raises:
        UsageError: `graph` is not a Graph, or `from_files` did not load one of `attributes`.
    """
    if not isinstance(graph, Graph):
        raise UsageError(
            f"graph must be a Graph, not {type(graph).__module__}.{type(graph).__name__}; "
            "create one with a Graph.from_* method."
        )
    for attribute in attributes:
        if not _is_attribute_loaded(graph, attribute):
            raise UsageError(
                f"The attribute {attribute!r} was not loaded; "
                f"pass attributes=[{attribute!r}] to from_files.",
                code=ErrorCode.MISSING_ATTRIBUTE,
            )
    return graph._graph


def _is_attribute_loaded(graph: Graph, attribute: str) -> bool:
    """Return False if `graph` is from `from_files`, and `attribute` was not read from the files."""
    if graph._loaded_attributes is None:
        return True
    return attribute in _ALWAYS_LOADED_ATTRIBUTES or attribute in graph._loaded_attributes


def _add_role_attributes(
    graph: NumberedGraph, role_batches: list[pa.RecordBatch], created_attribute: str
) -> None:
    """Add the columns of `role_batches` to the edge attributes of `graph`, in place.

    A column is skipped if all its values are null, or if the attribute already has a value. The
    creation time is also added under the name `created_attribute`.
    """
    for role, attribute in [*_EDGE_ATTRIBUTES_BY_ROLE.items(), ("created", created_attribute)]:
        existing_values = graph.edge_attributes.get(attribute, pa.nulls(0))
        values = concatenate_chunks([batch[role] for batch in role_batches], pa.null())
        if existing_values.null_count == len(existing_values) and values.null_count < len(values):
            graph.edge_attributes[attribute] = values
