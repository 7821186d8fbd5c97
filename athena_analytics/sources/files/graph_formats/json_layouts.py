"""The keys under which each tool writes vertices and edges in JSON, and their detection."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from athena_analytics.settings.selection import Selection
from athena_analytics.sources.files.tables.columns import (
    find_column,
    find_endpoint_columns,
    get_named_columns,
)


@dataclass(frozen=True)
class JsonLayout:
    """The keys that one tool uses in vertices and edges. Each path is a dot-separated key list."""

    name: str  # The `format` in the run record.
    id_path: str | None  # If None, it is the key whose values the edges refer to.
    source_path: str
    target_path: str
    relation_path: str | None = None  # Only needed if it is not a known column name.
    attributes_path: str | None = None  # A nested object whose keys take precedence.
    vertex_type: str | None = None  # The `type` that identifies vertices in a file without edges.
    has_reserved_endpoints: bool = False  # Whether only edges have the endpoints' keys.

    def is_edge(self, value: Any) -> bool:
        """Return whether `value` has both endpoints."""
        return (
            get_path(value, self.source_path) is not None
            and get_path(value, self.target_path) is not None
        )

    def is_incomplete_edge(self, value: Any) -> bool:
        """Return whether `value` is an edge with one endpoint, and not a vertex with a `source`."""
        if get_path(value, self.source_path) is None and get_path(value, self.target_path) is None:
            return False
        id_paths = [self.id_path] if self.id_path else ID_KEYS
        has_id = any(get_path(value, path) is not None for path in id_paths)
        return self.has_reserved_endpoints or not has_id


NODE_LINK = JsonLayout("Node-link JSON", "id", "source", "target")

# The first layout that matches is used. Where the id is the name, a vertex may occur repeatedly.
LAYOUTS = (
    JsonLayout("LangChain JSON", "id", "source.id", "target.id"),
    NODE_LINK,
    JsonLayout("vis.js JSON", "id", "from", "to"),
    JsonLayout(
        "MCP memory", "name", "from", "to", relation_path="relationType", vertex_type="entity"
    ),
    JsonLayout(
        "APOC JSON",
        "id",
        "start.id",
        "end.id",
        relation_path="label",
        attributes_path="properties",
        vertex_type="node",
        has_reserved_endpoints=True,
    ),
    JsonLayout("Neo4j JSON", "element_id", "start_element_id", "end_element_id", "type"),
    JsonLayout("Cytoscape JSON", "data.id", "data.source", "data.target", attributes_path="data"),
    JsonLayout("Graphology JSON", "key", "source", "target", attributes_path="attributes"),
    JsonLayout(
        "Graphiti JSON", "uuid", "source_node_uuid", "target_node_uuid", has_reserved_endpoints=True
    ),
    JsonLayout("Cognee archive", "external_id", "subject_ref", "object_ref"),
    JsonLayout("LlamaIndex JSON", "id", "source_id", "target_id"),
    JsonLayout("mem0 JSON", "name", "source", "destination"),
    JsonLayout("JSON triples", "name", "subject", "object"),
    JsonLayout("JSON triples", "name", "head", "tail"),
    JsonLayout(NODE_LINK.name, "name", "source", "target"),
)
# The keys that may identify a vertex in any other layout, in order of preference.
ID_KEYS = ("id", "uuid", "element_id", "elementId", "identity", "key", "name", "properties.name")
# The nested objects that may hold further attributes, in any layout.
CONTAINER_KEYS = ("properties", "attributes", "data")

_OTHER_LAYOUT_NAME = "JSON edges"
_MAX_SAMPLED_RECORDS = 10


def get_path(value: Any, path: str) -> Any:
    """Return the entry of `value` at the dot-separated `path`, or None if it does not exist."""
    if isinstance(value, dict) and path in value:
        return value[path]
    for key in path.split("."):
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def match_layouts(records: Sequence[Any], selection: Selection) -> list[JsonLayout]:
    """Return the layouts under which at least one of `records` is an edge.

    The endpoints that `selection.columns` names take precedence over `LAYOUTS`, and those over
    the column names of tables.
    """
    samples = _sample_by_keys(records)
    named_paths = get_named_columns(selection, "source", "target")
    if len(named_paths) == len(("source", "target")):
        layouts: Iterable[JsonLayout] = (
            JsonLayout(
                _OTHER_LAYOUT_NAME,
                None,
                resolve_path(record, named_paths["source"]),
                resolve_path(record, named_paths["target"]),
            )
            for record in samples
        )
        if named_layouts := _select_matching_layouts(layouts, samples):
            return named_layouts[:1]
    return (
        _select_matching_layouts(LAYOUTS, samples)
        or [
            JsonLayout(_OTHER_LAYOUT_NAME, None, keys[source_index], keys[target_index])
            for keys in map(list, samples)
            if "_from" not in keys  # An ArangoDB collection is read with its directory.
            for source_index, target_index in find_endpoint_columns(keys)
        ][:1]
    )


def resolve_path(record: dict[str, Any], name: str) -> str:
    """Return the path in `record` of the column `name`, which may differ in case or punctuation."""
    keys = list(record)
    index = find_column(keys, name) if get_path(record, name) is None else None
    return name if index is None else keys[index]


def choose_layout_by_id(candidates: list[JsonLayout], vertices: Sequence[Any]) -> JsonLayout:
    """Return the first of `candidates` whose id occurs in the first `vertices`, or the first."""
    for layout in candidates:
        ids = (get_path(vertex, layout.id_path or "") for vertex in vertices[:_MAX_SAMPLED_RECORDS])
        if any(vertex_id is not None for vertex_id in ids):
            return layout
    return candidates[0]


def _sample_by_keys(records: Sequence[Any]) -> list[dict[str, Any]]:
    """Return the first and the last few objects in `records` with each distinct list of keys."""
    groups: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for record in records:
        if isinstance(record, dict):
            data = record.get("data")
            keys = (*record, *data) if isinstance(data, dict) else tuple(record)
            groups.setdefault(keys, []).append(record)
    return [
        record
        for group in groups.values()
        for record in (*group[:_MAX_SAMPLED_RECORDS], *group[-_MAX_SAMPLED_RECORDS:])
    ]


def _select_matching_layouts(
    layouts: Iterable[JsonLayout], records: Sequence[Any]
) -> list[JsonLayout]:
    return [layout for layout in layouts if any(map(layout.is_edge, records))]
