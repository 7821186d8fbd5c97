"""Names and metadata of the graph's collections and of the job's own collections."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.hints import Hint
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.arangodb import errors
from athena_analytics.sources.arangodb.client import Client, build_api_path
from athena_analytics.sources.arangodb.errors import ArangoError

_EDGE_COLLECTION_TYPE = 3
_EQUALITY_INDEX_TYPES = ("persistent", "hash", "skiplist")


@dataclass(frozen=True)
class JobCollections:
    """The names of the collections that hold one graph's lease, run records and results."""

    state: str
    runs: str
    communities: str
    stages: str

    @classmethod
    def from_selection(cls, selection: Selection, prefix: str | None) -> Self:
        """Return the names that start with `prefix`, or else with one derived from `selection`."""
        if prefix is None:
            prefix = _derive_prefix(selection)
        return cls(f"{prefix}_state", f"{prefix}_runs", f"{prefix}_communities", f"{prefix}_stages")


@dataclass(frozen=True)
class GraphCollections:
    """A graph's collections, as they exist on the server.

    Attributes:
        selection: Lists the vertex and edge collections explicitly, and has no named graph.
        document_counts: The number of documents in each collection.
    """

    selection: Selection
    document_counts: dict[str, int]


def find_graph(client: Client, selection: Selection) -> GraphCollections:
    """Return the collections of `selection`, resolving its named graph if it has one.

    Raises:
        InputError: The named graph or a collection does not exist, or an edge collection has the
            wrong type.
    """
    vertex_collections = selection.vertex_collections
    edge_collections = selection.edge_collections
    if selection.named_graph:
        vertex_collections, edge_collections = _read_named_graph(client, selection.named_graph)
    vertex_collections = tuple(dict.fromkeys(vertex_collections))
    edge_collections = tuple(dict.fromkeys(edge_collections))
    document_counts = {}
    for kind, collections in (("vertex", vertex_collections), ("edge", edge_collections)):
        hint = Hint("check {} and ARANGODB_DATABASE", f"{kind}_collections")
        for collection in collections:
            description = describe_collection(client, collection, "count")
            if description is None:
                raise InputError(
                    f"The database {client.settings.database} has no collection {collection}.",
                    hint,
                    code=ErrorCode.GRAPH_NOT_FOUND,
                )
            if kind == "edge" and description["type"] != _EDGE_COLLECTION_TYPE:
                raise InputError(f"{collection} is not an edge collection.", hint)
            document_counts[collection] = description["count"]
    resolved_fields = {
        "vertex_collections": vertex_collections,
        "edge_collections": edge_collections,
        "named_graph": None,
    }
    return GraphCollections(selection.model_copy(update=resolved_fields), document_counts)


def describe_collection(client: Client, collection: str, *subpath: str) -> dict[str, Any] | None:
    """Return the server's description of `collection`, or None if it does not exist.

    `subpath` selects a longer description: "count" or "properties".
    """
    path = build_api_path("collection", collection, *subpath)
    try:
        return dict(client.send_with_retries(f"read {collection}", "get", path))
    except ArangoError as error:
        if error.error_number != errors.COLLECTION_NOT_FOUND:
            raise
        return None


def has_index(client: Client, collection: str, attributes: Sequence[str]) -> bool:
    """Return whether an index of `collection` can look up any values of `attributes`, null too."""
    params = {"collection": collection}
    response = client.send_with_retries(
        f"read {collection}", "get", build_api_path("index"), params=params
    )
    return any(
        index["type"] in _EQUALITY_INDEX_TYPES
        and not index.get("sparse")
        and set(index["fields"][: len(attributes)]) == set(attributes)
        for index in response["indexes"]
    )


def _derive_prefix(selection: Selection) -> str:
    """Return "analytics" for the default graph, and append a hash of the identity of any other."""
    identity = _format_graph_identity(selection)
    if identity == _format_graph_identity(Selection()):
        return "analytics"
    return "analytics_" + hashlib.sha256(identity.encode()).hexdigest()[:8]


def _format_graph_identity(selection: Selection) -> str:
    """Return the graph's name, or else its sorted vertex collections, each after a slash."""
    return selection.named_graph or "/".join(["", *sorted(set(selection.vertex_collections))])


def _read_named_graph(client: Client, name: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the vertex collections, with duplicates, and the edge collections of graph `name`."""
    try:
        graph = client.send_with_retries(
            f"read the graph {name}", "get", build_api_path("gharial", name)
        )["graph"]
    except ArangoError as error:
        if error.error_number != errors.GRAPH_NOT_FOUND:
            raise
        raise InputError(
            f"The database {client.settings.database} has no graph {name}.",
            Hint("check {}", "named_graph"),
            code=ErrorCode.GRAPH_NOT_FOUND,
        ) from None
    definitions = graph["edgeDefinitions"]
    if not definitions:
        raise InputError(f"The graph {name} has no edge collection; add an edge definition to it.")
    endpoint_collections = [
        collection
        for definition in definitions
        for collection in definition["from"] + definition["to"]
    ]
    edge_collections = tuple(definition["collection"] for definition in definitions)
    return (*endpoint_collections, *graph["orphanCollections"]), edge_collections
