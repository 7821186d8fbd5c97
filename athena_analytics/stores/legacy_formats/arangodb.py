"""Reads a result of ArangoDB format 1 or 2 as snapshot tables, without writing anything.

Both formats stored topics and stage values as documents, and lists of changes in the state
collection. Format 2 had a document for each entity among the stage values. Format 1 had only the
attributes on the vertices, and a list of the top bridges. Neither stored edges, so the graph's
current edges are read.
"""

import base64
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.id_encoding import encode_community_id
from athena_analytics.analysis.limits import MAX_VIA_NEIGHBOURS
from athena_analytics.analysis.schemas import RESULT_COLUMNS, VERTICES
from athena_analytics.settings.selection import Selection
from athena_analytics.snapshot.schema import ENTITIES, JOINS, TEXT, get_stage_table_name
from athena_analytics.sources.arangodb import cursor
from athena_analytics.sources.arangodb.aql import AqlQuery
from athena_analytics.sources.arangodb.client import Client
from athena_analytics.sources.arangodb.layout import JobCollections
from athena_analytics.sources.arangodb.source import ArangoSource
from athena_analytics.stores.arangodb.state import JobState
from athena_analytics.stores.legacy_formats.json_tables import (
    build_changes_table,
    build_topics_table,
)


def read_legacy_tables(
    client: Client, job_collections: JobCollections, state: JobState, *, with_edges: bool
) -> Iterator[tuple[str, pa.Table]]:
    """Yield the name and rows of each table of the result in `state`, for `pack_tables`.

    The graph's edges are read only if `with_edges` is set. A run does not need them.
    """
    record = state.get_legacy_record()
    if record is None:
        return
    source = ArangoSource(client.settings, record.selection or Selection(), client)
    is_format_1 = record.topic_counts is None
    items_by_key = {
        document["_key"]: document["items"]
        for document in _read_documents(client, job_collections.state, "d.items != null")
    }
    if is_format_1:
        entities = _read_format_1_entities(source, items_by_key.get("ranking", []))
    else:
        entity_chunks = _read_format_2_entities(client, job_collections.stages)
        entities = pa.concat_tables([ENTITIES.empty_table(), *entity_chunks])
    entities = entities.sort_by("_id").combine_chunks()
    topics = (
        (encode_community_id(document["community_id"]), document["size"], document["summary"])
        for document in _read_documents(client, job_collections.communities)
    )
    number_by_run_id = {
        document["_key"]: document["number"]
        for document in _read_documents(client, job_collections.runs)
    }
    run_ids = [key.removeprefix("changes-") for key in items_by_key if key != "ranking"]
    run_ids.sort(key=lambda run_id: number_by_run_id.get(run_id, state.run_number))
    changes = ((run_id, items_by_key[f"changes-{run_id}"]) for run_id in run_ids)
    yield "entities", entities
    yield "topics", build_topics_table(topics)
    yield "changes", build_changes_table(changes)
    for stage, metadata in state.stages.items():
        if metadata:
            values = _read_stage(client, job_collections.stages, stage, metadata["arrow_schema"])
            aligned_values = values.take(pc.index_in(entities["_id"], values["_id"]))
            yield get_stage_table_name(stage), aligned_values.drop_columns("_id")
    if with_edges and is_format_1:
        yield "joins", _compute_joins(_read_edges(source, entities), entities)
    elif with_edges:
        for edges in _read_edges(source, entities):
            yield "edges", edges


def _read_pages(
    client: Client, collection: str, condition: str, **bind_vars: str
) -> Iterator[list[Any]]:
    """Yield batches of the documents `d` of `collection` that satisfy the AQL `condition`."""
    text = f"FOR d IN @@collection FILTER {condition} RETURN d"
    bind_vars["@collection"] = collection
    query = AqlQuery(f"read {collection}", text, bind_vars, allow_retry=False)
    return cursor.stream_row_lists(client, query)


def _read_documents(client: Client, collection: str, condition: str = "true") -> Iterator[Any]:
    for page in _read_pages(client, collection, condition):
        yield from page


def _read_format_1_entities(source: ArangoSource, top_bridges: list[dict[str, Any]]) -> pa.Table:
    """Return the vertices of `source` that have a community, with `joins` from `top_bridges`."""
    vertices = pa.Table.from_batches(source.iter_vertices(), VERTICES)
    vertices = vertices.filter(vertices["community_id"].is_valid())
    scores = pc.max_element_wise(vertices["bridge_score"], 0)
    bridges = pa.Table.from_pylist(top_bridges, pa.schema({"_id": TEXT, "joins": TEXT}))
    joins = bridges["joins"].take(pc.index_in(vertices["_id"], bridges["_id"]))
    is_bridge = pc.greater(scores, 0)
    scopes = pa.nulls(len(joins), TEXT)
    columns = [*vertices.columns[:3], is_bridge, scores, joins, scopes]
    return pa.table(columns, names=[*RESULT_COLUMNS, "joins", "scope"])


def _read_format_2_entities(client: Client, stages_collection: str) -> Iterator[pa.Table]:
    """Yield chunks of the entities table, from the entity documents in `stages_collection`.

    The metrics in those documents already have the names of the table's columns.
    """
    for page in _read_pages(client, stages_collection, "d.stage == @stage", stage="_entity"):
        for row in page:
            community_id, *subtopics = row["topics"] or [None]
            row["_id"] = row["vertex"]
            row["community_id"] = community_id
            row["scope"] = row["tenant"] or None
            row["subtopics"] = community_id and list(map(int, subtopics))
            row["is_bridge"] = row["bridge_score"] > 0
        yield pa.Table.from_pylist(page, ENTITIES)


def _read_stage(
    client: Client, stages_collection: str, stage: str, encoded_schema: str
) -> pa.Table:
    """Return the values of `stage`, whose Arrow schema is `encoded_schema` in Base64."""
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded_schema)))
    batches = []
    for page in _read_pages(client, stages_collection, "d.stage == @stage", stage=stage):
        rows = [{"_id": document["vertex"], **document["values"]} for document in page]
        batches.append(pa.RecordBatch.from_pylist(rows, schema))
    return pa.Table.from_batches(batches, schema)


def _read_edges(source: ArangoSource, entities: pa.Table) -> Iterator[pa.Table]:
    """Yield the edges of `source` between `entities` of the same tenant.

    The added columns `source` and `target` are the positions of the endpoints in `entities`.
    """
    tenants = entities["scope"].fill_null("")
    for batch in source.iter_edges():
        endpoints = pc.index_in(pa.concat_arrays([batch["_from"], batch["_to"]]), entities["_id"])
        sources = endpoints[: len(batch)]
        targets = endpoints[len(batch) :]
        edges = pa.table(batch).append_column("source", sources).append_column("target", targets)
        yield edges.filter(pc.equal(tenants.take(sources), tenants.take(targets)))


def _compute_joins(edge_chunks: Iterator[pa.Table], entities: pa.Table) -> pa.Table:
    """Return a row for each bridge among `entities` and each other community adjacent to it.

    A row has the number of the bridge's neighbours in that community, and the `MAX_VIA_NEIGHBOURS`
    neighbours with the largest total weight in `edge_chunks`. Rows with more neighbours come first.
    """
    membership = np.asarray(entities["community_id"].combine_chunks().dictionary_encode().indices)
    # Maps a bridge and a community to the total edge weight of each neighbour in that community.
    weights_by_join: dict[tuple[int, int], dict[int, float]] = defaultdict(
        lambda: defaultdict(float)
    )
    for edges in edge_chunks:
        sources = np.asarray(edges["source"])
        targets = np.asarray(edges["target"])
        weights = np.asarray(edges["weight"])
        for row in np.flatnonzero(membership[sources] != membership[targets]):
            for bridge, neighbour in ((sources[row], targets[row]), (targets[row], sources[row])):
                weights_by_join[bridge, membership[neighbour]][neighbour] += weights[row]
    joins = sorted(weights_by_join.items(), key=lambda join: (-len(join[1]), min(join[1])))
    rows = []
    for (bridge, _), weight_by_neighbour in joins:
        neighbours = sorted(weight_by_neighbour)  # The stable sort below breaks ties by position.
        neighbours.sort(key=weight_by_neighbour.__getitem__, reverse=True)
        rows.append(
            {
                "bridge": bridge,
                "neighbours": len(neighbours),
                "via": neighbours[:MAX_VIA_NEIGHBOURS],
            }
        )
    return pa.Table.from_pylist(rows, JOINS)
