"""Matching of a table's column names, and parsing of the `columns` setting."""

import re
from collections.abc import Collection, Iterable, Sequence

from athena_analytics.graph.edge_attributes import EDGE_ATTRIBUTES
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.files.streams import format_excerpt

# The normalised names of a source and a target column, in order of preference.
_ENDPOINT_NAME_PAIRS = (
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("src", "trg"),
    ("src", "target"),
    ("source", "destination"),
    ("source", "dest"),
    ("origin", "destination"),
    ("start", "end"),
    ("subject", "object"),
    ("head", "tail"),
    ("node1", "node2"),
    ("nodea", "nodeb"),
    ("vertex1", "vertex2"),
    ("id1", "id2"),
    ("u", "v"),
    ("outv", "inv"),
)
# In order of preference. If a table has both `source` and `source_id`, the id is the unique one.
_ENDPOINT_SUFFIXES = (
    "id",
    "nodeid",
    "vertexid",
    "uuid",
    "nodeuuid",
    "elementid",
    "entityid",
    "ref",
    "",
    "node",
    "vertex",
    "vid",
    "entity",
    "name",
)
# For each name, the normalised column names that match it, in order of preference.
_SYNONYMS = {
    "id": ("id", "nodeid", "vertexid", "vid", "key", "uuid"),
    "name": ("name", "label", "title"),
    "description": ("description", "descriptions", "entitydescription"),
    **{
        attribute.default_name: attribute.synonyms
        for attribute in EDGE_ATTRIBUTES.values()
        if attribute.synonyms
    },
}
# A field of a neo4j-admin header, such as `:START_ID(Person)`, `personId:ID` or `weight:float`.
_NEO4J_FIELD_PATTERN = re.compile(
    r"(?P<name>[^:]*):(?P<type>(START_|END_|SRC_|DST_)?V?ID|TYPE|LABEL|IGNORE|RANK|int|long|float"
    r"|double|boolean|byte|short|char|string|point|(local)?(date)?(time)?|duration)"
    r"(\[\])?(\((?P<space>[^()]*)\))?(\{.*\})?",
    re.IGNORECASE,
)
_ROLES_BY_NEO4J_TYPE = {"start_id": "source", "end_id": "target", "id": "id", "type": "relation"}
_MAX_NAME_LENGTH = 200  # Longer text is not a column name, and would be slow to match.
_MAX_LISTED_NAMES = 20


def find_endpoint_columns(names: Sequence[str]) -> list[tuple[int, int]]:
    """Return the indexes of each pair of `names` for a source and a target, best match first."""
    neo4j_roles = find_neo4j_roles(names)
    if "source" in neo4j_roles and "target" in neo4j_roles:
        return [(neo4j_roles["source"], neo4j_roles["target"])]
    indexes: dict[str, int] = {}
    for index, name in enumerate(names):
        indexes.setdefault(normalize_name(name), index)
    return [
        (indexes[source + suffix], indexes[target + suffix])
        for source, target in _ENDPOINT_NAME_PAIRS
        for suffix in _ENDPOINT_SUFFIXES
        if source + suffix in indexes and target + suffix in indexes
    ]


def find_column(names: Sequence[str], requested_name: str) -> int | None:
    """Return the index in `names` of `requested_name`, of its normal form or of a synonym."""
    if requested_name in names:
        return names.index(requested_name)
    normalized_names = [normalize_name(_strip_neo4j_type(name)) for name in names]
    for candidate in _SYNONYMS.get(requested_name, (normalize_name(requested_name),)):
        if candidate and candidate in normalized_names:
            return normalized_names.index(candidate)
    return None


def find_owner_columns(
    names: Sequence[str], owner_attributes: Iterable[str], id_indexes: Collection[int]
) -> dict[str, int]:
    """Map each of `owner_attributes` that is in `names` to its index, ignoring `id_indexes`."""
    candidates = ["" if index in id_indexes else name for index, name in enumerate(names)]
    indexes = {name: find_column(candidates, name) for name in owner_attributes}
    return {name: index for name, index in indexes.items() if index is not None}


def find_id_column(names: Sequence[str]) -> int | None:
    """Return the index in `names` of the vertex id column, or None."""
    return find_neo4j_roles(names).get("id", find_column(names, "id"))


def find_neo4j_roles(names: Sequence[str]) -> dict[str, int]:
    """Return, by role, the index of each of `names` whose neo4j-admin type declares a role."""
    indexes = {}
    for index, name in enumerate(names):
        field = _match_neo4j_field(name)
        if field and (role := _ROLES_BY_NEO4J_TYPE.get(field["type"].lower())):
            indexes[role] = index
    return indexes


def get_id_space(name: str) -> str:
    """Return the id space in the neo4j-admin header field `name`, or an empty string."""
    field = _match_neo4j_field(name)
    if field and field["type"].lower() in _ROLES_BY_NEO4J_TYPE:
        return field["space"] or ""
    return ""


def normalize_name(name: str) -> str:
    """Return `name` case-folded, without punctuation, spaces or text in brackets."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name[:_MAX_NAME_LENGTH]).casefold()


def get_positional_columns(selection: Selection) -> list[str]:
    """Return the positional entries of `selection.columns`, with "" for a skipped column."""
    return ["" if entry in ("-", "_") else entry for entry in selection.columns if "=" not in entry]


def get_named_columns(selection: Selection, *roles: str) -> dict[str, str]:
    """Return, by role, the column names that `selection.columns` assigns to any of `roles`."""
    entries = (entry.partition("=") for entry in selection.columns)
    return {role: name for role, equals_sign, name in entries if equals_sign and role in roles}


def format_names(names: Sequence[str]) -> str:
    """Format the first `_MAX_LISTED_NAMES` non-empty `names` as a list for a message."""
    entries = [format_excerpt(name) for name in names if name]
    if len(entries) > _MAX_LISTED_NAMES:
        entries = [*entries[:_MAX_LISTED_NAMES], "..."]
    return ", ".join(entries) or "none with a name"


def _strip_neo4j_type(name: str) -> str:
    """Return `name` without a type, as in `weight:float`. NebulaGraph's `:VID` is kept whole."""
    field = _match_neo4j_field(name)
    if not field or field["type"].lower().endswith("vid"):
        return name
    return "" if field["type"].lower() == "ignore" else field["name"]


def _match_neo4j_field(name: str) -> re.Match[str] | None:
    return _NEO4J_FIELD_PATTERN.fullmatch(name[:_MAX_NAME_LENGTH]) if ":" in name else None
