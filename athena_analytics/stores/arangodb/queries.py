"""The AQL queries of the store. Only that of `make_patch_query` writes.

Every collection name, configurable attribute name and value is a bind parameter.
"""

from collections.abc import Sequence
from typing import Any

from athena_analytics.scopes import OwnerAttribute
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.arangodb.aql import AqlQuery, Loop, make_edge_filters, make_read_query

_MAX_LIMIT = 2**31  # The server rejects a LIMIT that is outside its integer range.


def make_bridge_score_query(
    collection: str,
    keys: Sequence[str],
    selection: Selection,
    owner_attributes: Sequence[OwnerAttribute] = (),
) -> AqlQuery:
    """Return a query that recounts the bridge scores of the vertices `keys` in `collection`.

    A vertex's score is the number of distinct other communities among its neighbours. A row is
    `[key, score, stale]`, where `stale` is true if the vertex's bridge attributes differ.

    Args:
        collection: The vertex collection.
        keys: The keys of the vertices to score.
        selection: The graph's collections, listed explicitly, and its edge filters.
        owner_attributes: Only neighbours that agree with the vertex in these are counted.
    """
    filters, bind_vars = make_edge_filters(selection)
    vertex_collection_vars = _bind_collections("v", selection.vertex_collections)
    edge_collection_vars = _bind_collections("e", selection.edge_collections)
    for index, attribute in enumerate(owner_attributes):
        variables = ("v", "e") if attribute.on_edges else ("v",)
        for variable in variables:
            # Like `get_owner_name`, TO_STRING equates 7 with "7", and null with "".
            filters += (
                f"\n  FILTER TO_STRING({variable}.@owner{index}) == TO_STRING(node.@owner{index})"
            )
        bind_vars[f"owner{index}"] = attribute.name
    edge_collections = ", ".join(f"@{name}" for name in edge_collection_vars)
    text = f"""
WITH {", ".join(f"@{name}" for name in vertex_collection_vars)}
FOR node IN @@collection
  FILTER node._key IN @keys
  LET score = LENGTH(
    FOR v, e IN 1..1 ANY node {edge_collections} OPTIONS {{vertexCollections: @within}}{filters}
      FILTER v.community_id != node.community_id
      FILTER v.community_id != null AND node.community_id != null
      RETURN DISTINCT v.community_id
  )
  LET stale = NOT_NULL(node.bridge_score, 0) != score
    OR NOT_NULL(node.is_bridge, false) != (score > 0)
  RETURN [node._key, score, stale]"""
    bind_vars |= {
        **vertex_collection_vars,
        **edge_collection_vars,
        "@collection": collection,
        "keys": keys,
        "within": selection.vertex_collections,
    }
    return AqlQuery(f"score the bridges of {collection}", text, bind_vars, fill_block_cache=True)


def make_patch_query(collection: str, patches: Sequence[dict[str, Any]]) -> AqlQuery:
    """Return a query that applies `patches` under an exclusive lock on `collection`.

    It skips deleted vertices, and returns the keys of the others. `exclusive` must be a literal,
    because the server reads it while it parses the query.
    """
    text = """
FOR change IN @patches
  FOR vertex IN @@collection
    FILTER vertex._key == change._key
    UPDATE vertex WITH change IN @@collection OPTIONS {exclusive: true, mergeObjects: false}
    RETURN change._key"""
    target = f"{collection}/{patches[0]['_key']}" if len(patches) == 1 else collection
    bind_vars = {"@collection": collection, "patches": patches}
    return AqlQuery(f"write {target}", text, bind_vars, fill_block_cache=True)


def make_shard_query(collection: str, keys: Sequence[str]) -> AqlQuery:
    """Return a query with a row `[shard, keys]` for each shard that holds any of `keys`."""
    text = """
FOR vertex IN @@collection
  FILTER vertex._key IN @keys
  COLLECT shard = SHARD_ID(@name, vertex) INTO members = vertex._key
  RETURN [shard, members]"""
    bind_vars = {"@collection": collection, "name": collection, "keys": keys}
    return AqlQuery(f"find the shards of {collection}", text, bind_vars, fill_block_cache=True)


def make_stale_vertices_query(collection: str, expected_rows: Sequence[Sequence[Any]]) -> AqlQuery:
    """Return a query that compares vertices of `collection` with `expected_rows`.

    An expected row is a key, a community id, a topic path and a bridge score. For each vertex that
    differs, the query returns its key and whether each of those three values differs.
    """
    text = """
FOR row IN @expected
  FOR vertex IN @@collection
    FILTER vertex._key == row[0]
    LET id = vertex.community_id != row[1]
    LET path = vertex.topic_path != row[2]
    LET score = NOT_NULL(vertex.bridge_score, 0) != row[3]
      OR NOT_NULL(vertex.is_bridge, false) != (row[3] > 0)
    FILTER id OR path OR score
    RETURN [row[0], id, path, score]"""
    bind_vars = {"@collection": collection, "expected": expected_rows}
    return AqlQuery(f"read {collection}", text, bind_vars, fill_block_cache=True)


def make_keys_query(collection: str, loop: Loop) -> AqlQuery:
    """Return a query for the key (`k`) of each document of `collection` that `loop` visits."""
    text = f"{loop.to_aql('d')} RETURN {{k: d._key}}"
    bind_vars = {"@collection": collection, **loop.bind_vars}
    return AqlQuery(f"read {collection}", text, bind_vars, allow_retry=False)


def make_other_keys_query(collection: str, excluded_keys: Sequence[str]) -> AqlQuery:
    """Return a query for the keys of `collection` that are not in `excluded_keys`."""
    text = "FOR key IN MINUS((FOR d IN @@collection RETURN d._key), @keys) RETURN key"
    return make_read_query(collection, text, {"keys": excluded_keys})


def make_corrupt_blobs_query(collection: str, keys: Sequence[str]) -> AqlQuery:
    """Return a query for those of `keys` that have no document whose `data` matches its `md5`."""
    text = """
LET intact = (
  FOR d IN @@collection
    FILTER d._key IN @keys
    FILTER MD5(d.data) == d.md5
    RETURN d._key
)
FOR key IN MINUS(@keys, intact)
  RETURN key"""
    return make_read_query(collection, text, {"keys": keys})


def make_documents_query(collection: str, keys: Sequence[str]) -> AqlQuery:
    """Return a query for the documents `keys` of `collection`, without `_id` and `_rev`."""
    text = """
FOR d IN @@collection
  FILTER d._key IN @keys
  RETURN UNSET(d, "_id", "_rev")"""
    return make_read_query(collection, text, {"keys": keys})


def make_state_query(collection: str, key: str) -> AqlQuery:
    """Return a query for the document `key` (`state`) and the server's time in seconds (`now`).

    Only the server's clock decides whether a lease has expired.
    """
    text = """
RETURN {
  now: DATE_NOW() / 1000,
  state: FIRST(FOR d IN @@collection FILTER d._key == @key RETURN d)
}"""
    return make_read_query(collection, text, {"key": key})


def make_runs_query(
    collection: str, below_number: int, offset: int = 0, limit: int = _MAX_LIMIT
) -> AqlQuery:
    """Return a query for the runs with a number less than `below_number`, newest first.

    It skips `offset` of them, and returns at most `limit`.
    """
    text = """
FOR d IN @@collection
  FILTER d.number < @below
  SORT d.number DESC
  LIMIT @offset, @count
  RETURN d"""
    bind_vars = {
        "below": below_number,
        "offset": min(offset, _MAX_LIMIT),
        "count": min(limit, _MAX_LIMIT),
    }
    return make_read_query(collection, text, bind_vars)


def _bind_collections(prefix: str, collections: Sequence[str]) -> dict[str, str]:
    """Return bind parameters for `collections`: `@v0`, `@v1` and so on, if `prefix` is "v"."""
    return {f"@{prefix}{index}": name for index, name in enumerate(collections)}
