"""The statement `FOR v, e, p IN min..max DIRECTION start edges`, which needs WITH on a cluster."""

from tests.support.fake_arangodb.database import EDGE_COLLECTION_TYPE
from tests.support.fake_arangodb.errors import ServerError
from tests.support.fake_arangodb.expressions import get_keyword

# The attributes of an edge that hold the current vertex and the next one, by direction.
_ENDPOINT_ATTRIBUTES = {
    "OUTBOUND": [("_from", "_to")],
    "INBOUND": [("_to", "_from")],
    "ANY": [("_from", "_to"), ("_to", "_from")],
}


class Traversal:
    """A step of `query` that traverses depth first. No path contains an edge twice.

    The other arguments are the parsed parts of the statement.
    """

    def __init__(self, query, names, depth, direction, start, edge_source, options_node):
        if query.is_modification:
            raise ServerError(400, 1579, "access after data-modification by traversal")
        options = query.compile_expression(options_node.children[0])({}) if options_node else {}
        self._vertex_collections = options.pop("vertexCollections", None)
        if options:
            raise ServerError(501, 9, f"traversal options {list(options)} are not implemented")
        self._query = query
        self._endpoint_attributes = _ENDPOINT_ATTRIBUTES[get_keyword(direction)]
        depths = query.compile_expression(depth)({}) if depth else 1
        self._depths = depths if type(depths) is list else [depths]
        self._get_start = query.compile_expression(start)
        self._edge_collections = self._resolve_edge_collections(edge_source)
        if any(collection.type != EDGE_COLLECTION_TYPE for collection in self._edge_collections):
            raise ServerError(400, 1218, "invalid collection type")
        self._variables = [query.declare_variable(token) for token in names.children]

    def __call__(self, rows):
        for row in rows:
            start = self._get_start(row)
            start_id = start.get("_id") if type(start) is dict else start
            if type(start_id) is not str:
                self._query.add_warning(10, "invalid input for traversal")
                continue
            for vertices, edges in self._extend_path(start_id, [self._fetch_vertex(start_id)], []):
                last_edge = edges[-1] if edges else None
                values = (vertices[-1], last_edge, {"vertices": vertices, "edges": edges})
                yield row | dict(zip(self._variables, values, strict=False))

    def _resolve_edge_collections(self, node):
        query = self._query
        if node.data != "graph":
            return [query.resolve_collection(child) for child in node.children]
        graph_name = query.compile_expression(*node.children)({})
        vertex_names, edge_names = query.database.list_graph_collections(graph_name)
        query.access_modes |= dict.fromkeys(vertex_names + edge_names, "read")
        return [query.database[name] for name in edge_names]

    def _extend_path(self, vertex_id, vertices, edges):
        """Yield the path of `vertices` and `edges` that ends at `vertex_id`, and its extensions."""
        if len(edges) in self._depths:
            yield vertices, edges
        if len(edges) >= self._depths[-1]:
            return
        for collection in self._edge_collections:
            for current_attribute, next_attribute in self._endpoint_attributes:
                for edge in collection.find_edges(current_attribute, vertex_id):
                    self._query.stats["scannedIndex"] += 1
                    next_id = edge[next_attribute]
                    if edge not in edges and self._is_included(next_id):
                        next_vertices = [*vertices, self._fetch_vertex(next_id)]
                        yield from self._extend_path(next_id, next_vertices, [*edges, edge])

    def _is_included(self, vertex_id):
        """Return whether the option `vertexCollections` allows `vertex_id`.

        A cluster fetches the vertex first, so its collection must still be declared by WITH.
        """
        if not self._vertex_collections or vertex_id.split("/")[0] in self._vertex_collections:
            return True
        if self._query.server.is_cluster:
            self._fetch_vertex(vertex_id)
        return False

    def _fetch_vertex(self, vertex_id):
        query = self._query
        name, key = vertex_id.split("/", 1)
        if name not in query.access_modes:
            if query.server.is_cluster:
                raise ServerError(400, 1521, f"collection not known to traversal: '{name}'")
            query.user.require_access(name, "ro")
        vertex = query.database[name].documents.get(key)
        if vertex is None:
            query.add_warning(1202, f"vertex '{vertex_id}' not found")
        return vertex
