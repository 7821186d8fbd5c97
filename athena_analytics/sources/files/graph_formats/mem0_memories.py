"""Conversion of mem0's memories to statements about the vertex that stands for their user."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from athena_analytics.graph.statements import extract_statements
from athena_analytics.sources.files.graph_formats.elements import GraphElement

# The fields of a memory that are stored, besides its owners.
MEMORY_KEYS = ("memory", "created_at", "updated_at")

_USER_KEY = "user_id"
_USER_ID_PREFIX = "user_id:_"  # mem0 names the user's vertex `user_id:_ada,_agent_id:_helper`.
_ANONYMOUS_USER = "User"


def build_memory_vertices(
    memories: list[GraphElement],
    edges: list[GraphElement],
    owner_keys: list[str],
    as_of: datetime | None,
) -> list[GraphElement]:
    """Return a vertex for each endpoint of `edges` and each user of `memories`, with their owners.

    mem0 omits the owners from its relations, so an edge without any gets those of the memories if
    they all agree, or else those of the user at its source. `edges` is updated in place.
    """
    memories_by_owners = defaultdict(list)
    for memory in memories:
        memories_by_owners[_get_owners(memory, owner_keys)].append(memory)
    owners_by_user = defaultdict(list)
    for owners, (memory, *_) in memories_by_owners.items():
        owners_by_user[_get_user(memory).lower()].append(owners)

    ids_by_owners: dict[tuple[Any, ...], dict[Any, int]] = defaultdict(dict)
    all_owners = list(memories_by_owners)
    for edge in edges:
        if not _get_owners(edge, owner_keys):
            candidates = all_owners
            if len(candidates) > 1:
                candidates = owners_by_user.get(
                    _parse_user(str(edge.ids[0]), require_prefix=True), []
                )
            if len(candidates) == 1:
                edge.attributes.update(candidates[0])
        endpoint_ids = [str(endpoint) for endpoint in edge.ids if endpoint is not None]
        ids_by_owners[_get_owners(edge, owner_keys)] |= dict.fromkeys(endpoint_ids, edge.row_number)

    vertices = [
        GraphElement((vertex_id,), dict(owners), row_number)
        for owners, ids in ids_by_owners.items()
        for vertex_id, row_number in ids.items()
    ]
    for owners, own_memories in memories_by_owners.items():
        id_by_user = {_parse_user(vertex_id): vertex_id for vertex_id in ids_by_owners[owners]}
        statements_by_user = defaultdict(list)
        for memory in own_memories:
            fields = {
                key: memory.attributes[key] for key in MEMORY_KEYS if key in memory.attributes
            }
            if _was_written_by(fields, as_of):
                statements_by_user[_get_user(memory)].append(fields)
        for user, statements in statements_by_user.items():
            vertex_id = id_by_user.get(user.lower(), id_by_user.get(_ANONYMOUS_USER.lower(), user))
            attributes = dict(owners) | {"name": user, "observations": statements}
            vertices.append(GraphElement((vertex_id,), attributes, own_memories[0].row_number))
    return vertices


def _get_owners(element: GraphElement, owner_keys: list[str]) -> tuple[tuple[str, str], ...]:
    """Return the pairs of a key and a value that name the owners of `element`."""
    values = ((key, element.attributes.get(key)) for key in owner_keys)
    return tuple((key, str(value)) for key, value in values if value not in (None, ""))


def _get_user(memory: GraphElement) -> str:
    return str(memory.attributes.get(_USER_KEY) or _ANONYMOUS_USER)


def _parse_user(vertex_id: str, *, require_prefix: bool = False) -> str:
    """Return the lower-case user for which `vertex_id` may stand, or "" if it cannot."""
    if vertex_id.startswith(_USER_ID_PREFIX):
        return vertex_id.removeprefix(_USER_ID_PREFIX).partition(",")[0].lower()
    return "" if require_prefix else vertex_id.lower()


def _was_written_by(fields: dict[str, Any], as_of: datetime | None) -> bool:
    if as_of is None:
        return True
    return all((time or 0) <= as_of.timestamp() for _, time in extract_statements(fields))
