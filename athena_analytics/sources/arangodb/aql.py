"""AQL query types, and the read-only queries of the source.

Every collection name, configurable attribute name and value is a bind parameter.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from athena_analytics.graph.edge_attributes import EDGE_ATTRIBUTES, ValueType, resolve_input_names
from athena_analytics.graph.statements import STATEMENT_ATTRIBUTES
from athena_analytics.settings.selection import Selection

# The field of an edge row that holds each role. The names are short, as every row repeats them.
EDGE_FIELD_BY_ROLE = {
    role: f"e{index}" for index, role in enumerate(resolve_input_names(Selection()))
}


@dataclass(frozen=True)
class AqlQuery:
    """An AQL query with its bind parameters and options.

    Attributes:
        operation: A verb phrase that describes the query in errors, such as "read Tools".
        text: The AQL source.
        bind_vars: The bind parameters.
        allow_retry: Whether the server keeps each batch of a stream, so that a lost one can be
            fetched again. It is meant for long scans of data that may change. After a result of
            a single batch the server keeps the cursor too, but does not send the id that is
            needed to delete it.
        fill_block_cache: Whether the query fills the server's block cache. Lookups by key need it,
            or they read a block from disk again for each document. A scan reads each block once,
            and would only evict the application's data.
        options: Additional options of the server's cursor API.
    """

    operation: str
    text: str
    bind_vars: dict[str, Any] = field(default_factory=dict)
    allow_retry: bool = True
    fill_block_cache: bool = False
    options: dict[str, Any] = field(default_factory=dict)

    def to_request_body(self, **extra_fields: Any) -> dict[str, Any]:
        """Return the body of a request to run or explain this query, with `extra_fields` added."""
        return {"query": self.text, "bindVars": self.bind_vars, **extra_fields}


class Loop(NamedTuple):
    """An AQL `FOR` loop over documents of `@@collection`. `{0}` in `template` is its variable."""

    template: str
    bind_vars: dict[str, Any]

    def to_aql(self, variable: str) -> str:
        """Return the loop's AQL source, with `variable` as the loop variable."""
        return self.template.format(variable)

    def suffix_bind_vars(self, suffix: str) -> Loop:
        """Return a copy whose bind parameters end in `suffix`, so that loops can share a query."""
        template = re.sub(r"@\w+", lambda match: match[0] + suffix, self.template)
        return Loop(template, {name + suffix: value for name, value in self.bind_vars.items()})


_STATEMENTS = ", ".join(f"v.{name}" for name in STATEMENT_ATTRIBUTES)

FULL_SCAN = Loop("FOR {0} IN @@collection", {})


def make_read_query(collection: str, text: str, bind_vars: Mapping[str, Any]) -> AqlQuery:
    """Return the query `text` with `bind_vars`, and with `@@collection` bound to `collection`."""
    return AqlQuery(f"read {collection}", text, {"@collection": collection, **bind_vars})


def make_vertex_query(
    collection: str, attributes: Sequence[str] = (), loop: Loop = FULL_SCAN
) -> AqlQuery:
    """Return a query for the vertices of `collection` that `loop` visits.

    A row has the fields `i` (`_id`), `n` (name), `c` (community id as JSON), `b` (`is_bridge`),
    `s` (bridge score, or -1 if a bridge attribute is invalid) and `t` (statements). `a0`, `a1`, ...
    hold `attributes` as JSON. Each field has one type whatever the documents contain, as Arrow
    requires.
    """
    attribute_fields, attribute_vars = _make_attribute_fields("v", attributes)
    text = f"""
{loop.to_aql("v")}
  LET score = NOT_NULL(v.bridge_score, 0)
  LET is_valid = IS_BOOL(NOT_NULL(v.is_bridge, false)) AND IS_NUMBER(score)
    AND score == FLOOR(score) AND score >= 0 AND score < 2147483648
  RETURN {{
    i: v._id,
    n: v.name == null ? null : TO_STRING(v.name),
    c: v.community_id == null ? null : JSON_STRINGIFY(v.community_id),
    b: v.is_bridge == true,
    s: is_valid ? score : -1,
    t: NOT_NULL({_STATEMENTS}) == null ? null : JSON_STRINGIFY([{_STATEMENTS}]){attribute_fields}
  }}"""
    return make_read_query(collection, text, attribute_vars | loop.bind_vars)


def make_edge_query(
    collection: str,
    selection: Selection,
    attributes: Sequence[str] = (),
    loop: Loop = FULL_SCAN,
) -> AqlQuery:
    """Return a query for the edges of `collection` that `loop` visits.

    A row has the fields `k` (`_key`), `f` (`_from`), `t` (`_to`), and those of
    `EDGE_FIELD_BY_ROLE`. JSON has no NaN, so an invalid number is the string "NaN".

    Args:
        collection: The edge collection.
        selection: The server applies its relation and confidence filters, to send fewer rows. Time
            filters are left to `select_edges`, so that an unparsable timestamp is reported and
            not dropped.
        attributes: The attributes that the fields `a0`, `a1`, ... hold as JSON.
        loop: Selects the documents.
    """
    filters, bind_vars = make_edge_filters(selection)
    attribute_fields, attribute_vars = _make_attribute_fields("e", attributes)
    role_fields = "".join(f",\n    {_make_role_field(role)}" for role in EDGE_FIELD_BY_ROLE)
    text = f"""
{loop.to_aql("e")}{filters}
  RETURN {{
    k: e._key,
    f: e._from,
    t: e._to{role_fields}{attribute_fields}
  }}"""
    bind_vars |= resolve_input_names(selection) | attribute_vars | loop.bind_vars
    return make_read_query(collection, text, bind_vars)


def make_edge_exists_query(collection: str, attribute: str, value: str | None = None) -> AqlQuery:
    """Return a query with one row if an edge has `attribute`, equal to `value` if that is given."""
    operator = "!=" if value is None else "=="
    text = f"FOR e IN @@collection FILTER e.@attribute {operator} @value LIMIT 1 RETURN true"
    return make_read_query(collection, text, {"attribute": attribute, "value": value})


def make_relations_query(collection: str, limit: int) -> AqlQuery:
    """Return a query for the first `limit` distinct relations in `collection`, in sorted order."""
    text = """
FOR e IN @@collection
  FILTER e.relation != null
  COLLECT relation = TO_STRING(e.relation)
  LIMIT @count
  RETURN relation"""
    return make_read_query(collection, text, {"count": limit})


def make_attribute_names_query(collection: str) -> AqlQuery:
    """Return a query for the attribute names of each of the first 1,000 edges of `collection`."""
    text = "FOR e IN @@collection LIMIT 1000 RETURN ATTRIBUTES(e, true)"
    return make_read_query(collection, text, {})


def make_string_length_query(collection: str, loop: Loop) -> AqlQuery:
    """Return a query that samples the first 1,000 vertices of `collection` that `loop` visits.

    Its single row is the size of the sample and the total length of its ids and texts.
    """
    text = f"""
{loop.to_aql("v")}
  LIMIT 1000
  COLLECT AGGREGATE total = COUNT(1), size = SUM(LENGTH(CONCAT(v._id, v.name, {_STATEMENTS})))
  RETURN [total, NOT_NULL(size, 0)]"""
    return make_read_query(collection, text, loop.bind_vars)


def make_existing_ids_query(collection: str, keys: Sequence[str]) -> AqlQuery:
    """Return a query for the `_id` of each document of `collection` whose key is in `keys`."""
    text = "FOR d IN @@collection FILTER d._key IN @keys RETURN d._id"
    return make_read_query(collection, text, {"keys": keys})


def make_pregel_result_query(job_id: str) -> AqlQuery:
    """Return a query for each vertex's `_id` (`i`) and label (`c`) in the Pregel job `job_id`."""
    text = """
FOR v IN PREGEL_RESULT(@job, true)
  RETURN {i: v._id, c: v.result}"""
    return AqlQuery("read the Pregel result", text, {"job": job_id}, allow_retry=False)


def make_edge_filters(selection: Selection) -> tuple[str, dict[str, Any]]:
    """Return the `FILTER`s of `selection` on the relation and confidence of the edge `e`.

    The second value is their bind parameters.
    """
    text = ""
    bind_vars: dict[str, Any] = {}
    if selection.relations:
        text += "\n  FILTER e.relation IN @relations"
        bind_vars["relations"] = selection.relations
    if selection.min_confidence is not None:
        text += "\n  FILTER e.confidence == null OR e.confidence >= @min_confidence"
        bind_vars["min_confidence"] = selection.min_confidence
    return text, bind_vars


def _make_role_field(role: str) -> str:
    """Return the object member with the attribute of `e` that the bind parameter `role` names."""
    value = f"e.@{role}"
    if EDGE_ATTRIBUTES[role].value_type is ValueType.NUMBER:
        expression = f'{value} == null OR IS_NUMBER({value}) ? {value} : "NaN"'
    else:
        expression = f"{value} == null ? null : TO_STRING({value})"
    return f"{EDGE_FIELD_BY_ROLE[role]}: {expression}"


def _make_attribute_fields(variable: str, attributes: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """Return object members with `attributes` of `variable` as JSON, and their bind parameters."""
    bind_vars = {f"a{index}": attribute for index, attribute in enumerate(attributes)}
    fields = "".join(f", {name}: JSON_STRINGIFY({variable}.@{name})" for name in bind_vars)
    return fields, bind_vars
