"""Loading a graph from ArangoDB: from whole collections, or from the results of AQL queries."""

import json
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import BATCH_ROWS, TEXT, to_record_batch
from athena_analytics.errors import ErrorCode, InputError, UsageError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.interfaces.engine import loading
from athena_analytics.interfaces.engine.gae.bodies import DataType, LoadDataAqlBody, LoadDataBody
from athena_analytics.interfaces.engine.gae.responses import JobMetadata
from athena_analytics.interfaces.engine.jobs import EngineJob
from athena_analytics.interfaces.engine.memory_budget import MemoryBudget
from athena_analytics.interfaces.web.application import JsonObject
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.arangodb import cursor
from athena_analytics.sources.arangodb.aql import AqlQuery
from athena_analytics.sources.arangodb.batches import MAX_CONCURRENT_QUERIES
from athena_analytics.sources.arangodb.client import Client
from athena_analytics.sources.arangodb.layout import find_graph
from athena_analytics.sources.arangodb.source import ArangoSource
from athena_analytics.sources.source import GraphSize, Source

# GAE has no edge weights. With an attribute that no edge has, an invalid `weight` is never read.
_NONEXISTENT_WEIGHT_ATTRIBUTE = "athena-analytics:no-weight"
_ID_DERIVED_ATTRIBUTES = ("@id", "@collectionname")

# The Arrow type of each data type, and the default that replaces a value of another type.
_ARROW_TYPES_AND_DEFAULTS: dict[DataType, tuple[pa.DataType, Any]] = {
    "Bool": (pa.bool_(), False),
    "String": (TEXT, ""),
    "U64": (pa.uint64(), 0),
    "I64": (pa.int64(), 0),
    "F64": (pa.float64(), 0.0),
}
_INTEGER_RANGES = {"U64": range(2**64), "I64": range(-(2**63), 2**63)}


def load_collections(
    body: LoadDataBody,
    settings: ArangoSettings,
    memory_budget: MemoryBudget,
    job: EngineJob[JobMetadata],
) -> NumberedGraph:
    """Return the named graph of `body`, or else the graph in the collections that it lists."""
    selection = find_graph(Client(settings), _build_selection(body)).selection
    job.metadata.origin.collections.update(selection.vertex_collections, selection.edge_collections)
    attributes = [name for name in body.vertex_attributes if name not in _ID_DERIVED_ATTRIBUTES]
    source = ArangoSource(settings, selection)
    graph = loading.load_source(source, attributes, (), job, memory_budget)
    for name, data_type in body.data_types.items():
        if name in graph.attributes:
            # Dictionary encoding means that each distinct JSON value is parsed only once.
            encoded = graph.attributes[name].storage.dictionary_encode()
            distinct_values = [json.loads(text) for text in encoded.dictionary.to_pylist()]
            distinct_column = _build_typed_column(distinct_values, name, data_type, job)
            graph.attributes[name] = distinct_column.take(encoded.indices)
    return graph


def load_query_results(
    body: LoadDataAqlBody,
    settings: ArangoSettings,
    memory_budget: MemoryBudget,
    job: EngineJob[JobMetadata],
) -> NumberedGraph:
    """Return the graph that the queries of `body` return.

    No query runs until the server's execution plans show that all of them are read-only.
    """
    client = Client(settings)
    phases = [
        [
            AqlQuery(
                f"run query {query_number} of phase {phase_number}", item.query, item.bind_vars
            )
            for query_number, item in enumerate(phase.queries, 1)
        ]
        for phase_number, phase in enumerate(body.phases, 1)
    ]
    for query in chain.from_iterable(phases):
        job.report_progress("checking queries")
        plan = cursor.explain_query(client, query)
        collections = plan["collections"]
        job.metadata.origin.collections.update(collection["name"] for collection in collections)
        has_write_access = any(collection["type"] != "read" for collection in collections)
        if has_write_access or plan.get("isModificationQuery"):
            raise UsageError(
                f"Cannot {query.operation}: it modifies data, and a load must be read-only.",
                code=ErrorCode.PERMISSION_DENIED,
            )
    source = _QueryResultSource(body, memory_budget, job)
    for queries in phases:
        source.run_queries(client, queries)
    return loading.load_source(
        source, list(source.vertex_types), list(source.edge_types), job, memory_budget
    )


def _build_selection(body: LoadDataBody) -> Selection:
    if body.graph_name:
        return Selection(
            named_graph=body.graph_name, weight_attribute=_NONEXISTENT_WEIGHT_ATTRIBUTE
        )
    if body.vertex_collections and body.edge_collections:
        return Selection(
            vertex_collections=tuple(body.vertex_collections),
            edge_collections=tuple(body.edge_collections),
            weight_attribute=_NONEXISTENT_WEIGHT_ATTRIBUTE,
        )
    raise UsageError(
        "Either graph_name, or both vertex_collections and edge_collections, are required."
    )


class _QueryResultSource(Source):
    """A Source over buffered query results. Of duplicate vertices or edges, the first is kept."""

    def __init__(
        self, body: LoadDataAqlBody, memory_budget: MemoryBudget, job: EngineJob[Any]
    ) -> None:
        self.selection = Selection()
        self.vertex_types = {item.name: item.data_type for item in body.vertex_attributes}
        self.edge_types = {item.name: item.data_type for item in body.edge_attributes}
        self._memory_budget = memory_budget
        self._job = job
        # An empty batch supplies the schema if no query returns a row.
        self._vertex_batches = [self._build_vertex_batch([])]
        self._edge_batches = [self._build_edge_batch([])]
        self._query_failed = threading.Event()
        self._buffered_bytes = 0

    def run_queries(self, client: Client, queries: Sequence[AqlQuery]) -> None:
        """Run `queries` concurrently, and buffer their results in the order of `queries`."""
        with ThreadPoolExecutor(MAX_CONCURRENT_QUERIES, "engine-reader") as executor:
            results = executor.map(partial(self._run_query, client), queries)
            for vertex_batches, edge_batches in results:
                self._vertex_batches += vertex_batches
                self._edge_batches += edge_batches

    def estimate_graph_size(self) -> GraphSize:
        return GraphSize(
            vertex_count=sum(map(len, self._vertex_batches)),
            edge_count=sum(map(len, self._edge_batches)),
            text_bytes=sum(
                loading.count_string_bytes(batch["_id"]) for batch in self._vertex_batches
            ),
        )

    def iter_vertices(self, attributes: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        table = pa.Table.from_batches(self._vertex_batches)
        yield to_record_batch(loading.drop_duplicate_rows(table, ["_id"]))

    def iter_edges(
        self, attributes: Sequence[str] = (), *, mark_excluded: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """Yield each edge once. Edges without an `_id` may be parallel edges, so all are kept."""
        table = pa.Table.from_batches(self._edge_batches)
        edges_with_id = loading.drop_duplicate_rows(
            table.filter(pc.is_valid(table["_id"])), ["_id", "_from", "_to"]
        )
        edges_without_id = table.filter(pc.is_null(table["_id"]))
        for edge_table in (edges_with_id, edges_without_id):
            for batch in edge_table.drop_columns("_id").to_batches(BATCH_ROWS):
                yield loading.append_edge_marks(batch) if mark_excluded else batch

    def _run_query(
        self, client: Client, query: AqlQuery
    ) -> tuple[list[pa.RecordBatch], list[pa.RecordBatch]]:
        """Return the vertex batches and edge batches of `query`. Stop if another query fails."""
        vertex_batches: list[pa.RecordBatch] = []
        edge_batches: list[pa.RecordBatch] = []
        if self._query_failed.is_set():
            return vertex_batches, edge_batches
        try:
            with closing(cursor.stream_row_lists(client, query)) as pages:
                for rows in pages:
                    vertex_batch = self._build_vertex_batch(_extract_documents(rows, "vertices"))
                    edge_batch = self._build_edge_batch(_extract_documents(rows, "edges"))
                    vertex_batches.append(vertex_batch)
                    edge_batches.append(edge_batch)
                    self._buffered_bytes += vertex_batch.nbytes + edge_batch.nbytes
                    self._job.report_progress("running queries")
                    # Deduplication copies the buffered rows.
                    self._memory_budget.require_capacity(2 * self._buffered_bytes)
                    if self._query_failed.is_set():
                        break
        except BaseException:
            self._query_failed.set()
            raise
        return vertex_batches, edge_batches

    def _build_vertex_batch(self, documents: list[JsonObject]) -> pa.RecordBatch:
        vertex_ids = _extract_ids(documents, "_id", "a vertex")
        attributes = self._build_attribute_columns(documents, self.vertex_types)
        return loading.build_vertex_batch(vertex_ids, attributes)

    def _build_edge_batch(self, documents: list[JsonObject]) -> pa.RecordBatch:
        """Return an edge batch with an extra `_id` column, null for an edge without an id."""
        endpoints = [_extract_ids(documents, name, "an edge") for name in ("_from", "_to")]
        raw_ids = (document.get("_id") for document in documents)
        edge_ids = [raw_id if isinstance(raw_id, str) else None for raw_id in raw_ids]
        attributes = self._build_attribute_columns(documents, self.edge_types)
        batch = loading.build_edge_batch(endpoints, attributes)
        return batch.append_column("_id", pa.array(edge_ids, TEXT))

    def _build_attribute_columns(
        self, documents: list[JsonObject], data_types: dict[str, DataType]
    ) -> dict[str, pa.Array]:
        columns = {}
        for name, data_type in data_types.items():
            values = [document.get(name) for document in documents]
            columns[name] = _build_typed_column(values, name, data_type, self._job)
        return columns


def _extract_documents(rows: list[Any], field_name: str) -> list[JsonObject]:
    """Return the documents under `field_name` in all `rows`, without a traversal's nulls."""
    documents = []
    for row in rows:
        has_graph_fields = isinstance(row, dict) and ("vertices" in row or "edges" in row)
        items = (row.get(field_name) or []) if has_graph_fields else None
        if not isinstance(items, list) or not all(isinstance(item, dict | None) for item in items):
            raise InputError("A query must return {vertices: [documents], edges: [documents]}.")
        documents += [item for item in items if item is not None]
    return documents


def _extract_ids(documents: list[JsonObject], attribute: str, document_kind: str) -> pa.Array:
    """Return `attribute` of each document. Raise InputError unless all are non-empty strings."""
    values = [document.get(attribute) for document in documents]
    if not all(isinstance(value, str) and value for value in values):
        raise InputError(
            f"A query returned {document_kind} whose {attribute} is not a non-empty string.",
            code=ErrorCode.INVALID_VALUE,
        )
    return pa.array(values, TEXT)


def _build_typed_column(
    values: list[Any], attribute: str, data_type: DataType, job: EngineJob[Any]
) -> pa.Array:
    """Return the `values` of `attribute` as a column of `data_type`.

    None becomes null. A value of another type becomes the type's default, with a warning in `job`.
    """
    if data_type == "JSON":
        json_strings = [None if value is None else json.dumps(value) for value in values]
        return pa.array(json_strings, pa.json_())
    arrow_type, default = _ARROW_TYPES_AND_DEFAULTS[data_type]
    converted_values = [_convert_value(value, data_type) for value in values]
    if converted_values.count(None) > values.count(None):
        warning = (
            f"Values of {attribute!r} that are not {data_type} were read as {json.dumps(default)}."
        )
        if warning not in job.warnings:
            job.warnings.append(warning)
        converted_values = [
            default if converted is None and value is not None else converted
            for value, converted in zip(values, converted_values, strict=True)
        ]
    return pa.array(converted_values, arrow_type)


def _convert_value(value: Any, data_type: DataType) -> Any:
    """Return `value` as `data_type`, or None. JSON has one number type, so 2.0 is an integer."""
    if data_type == "Bool":
        return value if isinstance(value, bool) else None
    if data_type == "String":
        return value if isinstance(value, str) else None
    if type(value) not in (int, float):
        return None
    if data_type == "F64":
        return float(value)
    integer = int(value)
    return integer if integer == value and integer in _INTEGER_RANGES[data_type] else None
