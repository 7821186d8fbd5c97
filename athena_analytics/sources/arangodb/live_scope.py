"""Reads one scope's current documents for a look-up, as opposed to a run."""

import json
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.id_encoding import get_owner_name
from athena_analytics.analysis.schemas import VERTICES, format_attribute_column
from athena_analytics.scopes import Partitioning, Scope, ScopeFilter
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.arangodb import aql, cursor, layout, scope_queries
from athena_analytics.sources.arangodb.client import Client
from athena_analytics.sources.arangodb.source import ArangoSource
from athena_analytics.sources.edges import EDGE_MARKS, EDGES


class ScopeDocuments(NamedTuple):
    """The `_id`, `name` and `statements` of a scope's `vertices`, and its `EDGES`."""

    vertices: pa.Table
    edges: pa.Table


class LiveScopeReader:
    """Reads scopes through a client that fails within seconds. It is thread-safe."""

    def __init__(self, settings: ArangoSettings) -> None:
        self._settings = settings
        self._client = Client(settings, fail_fast=True)
        self._last_layout: tuple[Selection, layout.GraphCollections] | None = None

    def read_documents(
        self, scope: Scope, partitioning: Partitioning, selection: Selection, max_count: int
    ) -> ScopeDocuments:
        """Return up to `max_count` documents of `scope` from each collection of `selection`.

        An edge that is invalid, has expired or fails a filter is left out.
        """
        graph = self._find_graph(selection)
        loop = scope_queries.make_filter_loop(partitioning.names, ScopeFilter(*scope))
        loop = loop._replace(template=f"{loop.template} LIMIT {max_count}")
        source = ArangoSource(self._settings, selection, self._client, graph)
        vertex_loops = dict.fromkeys(graph.selection.vertex_collections, loop)
        edge_loops = dict.fromkeys(graph.selection.edge_collections, loop)
        attributes = [attribute.name for attribute in partitioning.attributes]
        vertex_batches = source.scan_vertices(attributes, vertex_loops)
        edge_batches = source.scan_edges(attributes, edge_loops, mark_excluded=True)
        vertices = _select_own_rows(vertex_batches, VERTICES, scope, partitioning)
        edges = _select_own_rows(
            edge_batches, pa.schema([*EDGES, *EDGE_MARKS]), scope, partitioning
        )
        is_live = pc.and_not(edges["error"].is_null(), edges["has_ended"].fill_null(False))
        return ScopeDocuments(
            vertices.select(["_id", "name", "statements"]),
            edges.filter(is_live).select(EDGES.names),
        )

    def count_older_documents(
        self, scope: Scope, partitioning: Partitioning, selection: Selection, time: datetime
    ) -> tuple[int, int]:
        """Return the numbers of vertices and of edges of `scope` that were created by `time`."""
        selection = self._find_graph(selection).selection
        loop = scope_queries.make_filter_loop(partitioning.names, ScopeFilter(*scope))
        text = f"""
{loop.to_aql("d")} FILTER d.@created <= @time COLLECT WITH COUNT INTO total RETURN total"""
        bind_vars = loop.bind_vars | {
            "created": selection.created_attribute,
            "time": f"{time:%Y-%m-%dT%H:%M:%SZ}",
        }

        def count_documents(collection: str) -> int:
            query = aql.make_read_query(collection, text, bind_vars)
            return int(sum(cursor.fetch_rows(self._client, query)))

        vertex_count = sum(map(count_documents, selection.vertex_collections))
        return vertex_count, sum(map(count_documents, selection.edge_collections))

    def _find_graph(self, selection: Selection) -> layout.GraphCollections:
        """Return the collections of `selection`. They are cached, whatever its clock."""
        cached = self._last_layout
        if cached is None or cached[0].model_copy(update={"clock": selection.clock}) != selection:
            cached = self._last_layout = selection, layout.find_graph(self._client, selection)
        graph = cached[1]
        return replace(
            graph, selection=graph.selection.model_copy(update={"clock": selection.clock})
        )


def _select_own_rows(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, scope: Scope, partitioning: Partitioning
) -> pa.Table:
    """Return the columns `schema` of those rows of `batches` whose owners are exactly `scope`.

    The server's collation may rank another owner's name as equal, such as a decomposed `é`.
    """
    own_batches = []
    for batch in batches:
        for attribute, owner in zip(partitioning.names, scope, strict=True):
            if attribute:
                values = (
                    batch[format_attribute_column(attribute)].cast(pa.string()).fill_null("null")
                )
                own_values = [
                    text
                    for text in pc.unique(values).to_pylist()
                    if get_owner_name(json.loads(text)) == owner
                ]
                batch = batch.filter(pc.is_in(values, pa.array(own_values, pa.string())))
        own_batches.append(batch.select(schema.names))
    return pa.Table.from_batches(own_batches, schema)
