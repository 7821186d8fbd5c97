"""AQL for scopes: the server-side digest query, and loops over the documents of some scopes."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from athena_analytics.analysis.id_encoding import get_owner_name
from athena_analytics.scopes import Scope, ScopeFilter
from athena_analytics.sources.arangodb.aql import FULL_SCAN, AqlQuery, Loop

# The attributes that hold a document's tenant and user. Either is None if there is no such one.
type OwnerNames = tuple[str | None, str | None]

WRITTEN_ATTRIBUTES = "community_id", "topic_path", "is_bridge", "bridge_score"
# The job's own writes change a vertex's `_rev`, so its other attributes are hashed instead.
VERTEX_CONTENT_EXPRESSION = f"UNSET(d, {json.dumps(['_rev', *WRITTEN_ATTRIBUTES])})"
REVISION_EXPRESSION = "[d._key, d._rev]"

_HASH_MODULUS = 2**31 - 1  # Keeps a sum of hashes exact, although the server adds doubles.
_COMMUNITY_ID_LIMIT = 2**52  # Ids from here on do not raise the high-water mark.


class DigestedCollection(NamedTuple):
    """One collection's part in a digest query.

    Attributes:
        name: The collection's name.
        owner_names: The attributes by which its documents are grouped.
        hashed_expression: The AQL expression to hash for the document `d`.
        loop: Selects the documents.
        is_vertex: Whether its documents count as vertices.
    """

    name: str
    owner_names: OwnerNames
    hashed_expression: str
    loop: Loop
    is_vertex: bool = False


class DigestRow(NamedTuple):
    """The server's summary of the documents with the same raw values of tenant and user."""

    tenant: Any
    user: Any
    vertex_count: int
    non_vertex_count: int
    digest: int
    max_community_id: int | None
    has_probed_attribute: bool

    @property
    def scope(self) -> Scope:
        """The scope of these documents. Several rows can have the same one."""
        return Scope(get_owner_name(self.tenant), get_owner_name(self.user))


def make_digest_query(
    collections: Sequence[DigestedCollection], probed_attributes: Sequence[str] = ()
) -> AqlQuery:
    """Return a query with the fields of a `DigestRow` for each tenant and user in `collections`.

    A row's `has_probed_attribute` is true if any of its documents has any of `probed_attributes`.
    """
    bind_vars: dict[str, Any] = {
        f"probed{index}": attribute for index, attribute in enumerate(probed_attributes)
    }
    probe_expression = " OR ".join(f"d.@{name} != null" for name in bind_vars) or "false"
    subqueries = []
    for index, collection in enumerate(collections):
        subquery, subquery_vars = _make_digest_subquery(collection, index, probe_expression)
        subqueries.append(subquery)
        bind_vars |= subquery_vars
    text = f"""
FOR part IN UNION({",".join(subqueries)}, [])
  COLLECT pair = [part[0], part[1]]
  AGGREGATE vertices = SUM(part[2]), others = SUM(part[3]), hashes = SUM(part[4] % {_HASH_MODULUS}),
    max_id = MAX(part[5]), has_attribute = MAX(part[6])
  OPTIONS {{method: "hash"}}
  RETURN [pair[0], pair[1], vertices, others, hashes, max_id, has_attribute]"""
    # The optimizer would double its plans for each nested loop, and take seconds to compare them.
    options = {"maxNumberOfPlans": 1}
    return AqlQuery("digest the scopes", text, bind_vars, allow_retry=False, options=options)


def make_filter_loop(owner_names: OwnerNames, scope_filter: ScopeFilter) -> Loop:
    """Return a loop over the documents whose attributes `owner_names` match `scope_filter`."""
    template = FULL_SCAN.template
    bind_vars: dict[str, Any] = {}
    for role, attribute, owner in zip(Scope._fields, owner_names, scope_filter, strict=True):
        if owner is None:
            continue
        operand = f"{{0}}.@{role}" if attribute else "null"
        template += f" FILTER {operand} IN @{role}s"
        bind_vars[f"{role}s"] = _list_representations(owner)
        if attribute:
            bind_vars[role] = attribute
    return Loop(template, bind_vars)


def make_index_loop(attributes: Sequence[str], owners: Sequence[Sequence[Any]]) -> Loop:
    """Return an index lookup of the documents whose values of `attributes` are one of `owners`."""
    bind_vars = {f"key{index}": attribute for index, attribute in enumerate(attributes)}
    conditions = " AND ".join(
        f"{{0}}.@{name} == owner[{index}]" for index, name in enumerate(bind_vars)
    )
    template = f"FOR owner IN @owners FOR {{0}} IN @@collection FILTER {conditions}"
    return Loop(template, {**bind_vars, "owners": owners})


def make_scan_loop(attributes: Sequence[str], owner_hashes: Sequence[int]) -> Loop:
    """Return a scan for the documents whose values of `attributes` hash to one of `owner_hashes`.

    Hashes are compared because `IN` is a binary search. It can miss one of two strings that the
    server's collation ranks equal, such as the composed and the decomposed `é`.
    """
    bind_vars = {f"key{index}": attribute for index, attribute in enumerate(attributes)}
    values = ", ".join(f"{{0}}.@{name}" for name in bind_vars)
    template = f"FOR {{0}} IN @@collection FILTER HASH([{values}]) IN @owners"
    return Loop(template, {**bind_vars, "owners": owner_hashes})


def make_owner_hash_query(owners: Sequence[Sequence[Any]]) -> AqlQuery:
    """Return a query whose single row lists the server's hash of each of `owners`."""
    text = "RETURN (FOR owner IN @owners RETURN HASH(owner))"
    return AqlQuery("hash the owners", text, {"owners": owners}, allow_retry=False)


def sum_digests(rows: Sequence[DigestRow]) -> Mapping[Scope, tuple[str, int, int]]:
    """Return the digest, the vertex count and the non-vertex count of each scope in `rows`."""
    totals: dict[Scope, tuple[int, int, int]] = {}
    for row in rows:
        hash_sum, vertex_count, non_vertex_count = totals.get(row.scope, (0, 0, 0))
        totals[row.scope] = (
            hash_sum + int(row.digest),
            vertex_count + row.vertex_count,
            non_vertex_count + row.non_vertex_count,
        )
    return {
        scope: (f"{hash_sum:x}-{vertex_count}-{non_vertex_count}", vertex_count, non_vertex_count)
        for scope, (hash_sum, vertex_count, non_vertex_count) in totals.items()
    }


def _make_digest_subquery(
    collection: DigestedCollection, index: int, probe_expression: str
) -> tuple[str, dict[str, Any]]:
    """Return the subquery that digests `collection`, and bind parameters that end in `index`."""
    loop = collection.loop.suffix_bind_vars(f"_{index}")
    bind_vars = {f"@collection_{index}": collection.name, **loop.bind_vars}
    group_keys = []
    for role, attribute in zip(Scope._fields, collection.owner_names, strict=True):
        if attribute:
            bind_vars[f"{role}{index}"] = attribute
            group_keys.append(f"d.@{role}{index}")
        else:
            group_keys.append("null")
    if collection.is_vertex:
        counts = "total, 0"
        is_below_limit = f"IS_NUMBER(d.community_id) AND d.community_id < {_COMMUNITY_ID_LIMIT}"
        community_id = f"{is_below_limit} ? d.community_id : 0"
    else:
        counts = "0, total"
        community_id = "0"
    document_hash = f"HASH({collection.hashed_expression}) % {_HASH_MODULUS}"
    subquery = f"""
  ({loop.to_aql("d")}
    COLLECT tenant = {group_keys[0]}, user = {group_keys[1]}
    AGGREGATE total = COUNT(1), digest = SUM({document_hash}),
      collection_max_id = MAX({community_id}),
      probed = MAX({probe_expression})
    OPTIONS {{method: "hash"}}
    RETURN [tenant, user, {counts}, digest, collection_max_id, probed])"""
    return subquery, bind_vars


def _list_representations(owner: str) -> list[Any]:
    """Return the attribute values that `get_owner_name` maps to `owner`."""
    if not owner:
        return [None, ""]
    with suppress(ValueError):
        value = json.loads(owner, parse_constant=str)
        if not isinstance(value, str) and get_owner_name(value) == owner:
            return [owner, value]
    return [owner]
