"""The scopes of a graph in ArangoDB. The server digests them, so that only some need be read."""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT, format_attribute_column
from athena_analytics.graph.types import Mask, Membership
from athena_analytics.scopes import Partitioning, Scope
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.arangodb import aql, cursor, scope_queries
from athena_analytics.sources.arangodb.aql import FULL_SCAN, Loop
from athena_analytics.sources.arangodb.client import Client
from athena_analytics.sources.arangodb.scope_lookup import ScopeLookup
from athena_analytics.sources.arangodb.scope_queries import (
    REVISION_EXPRESSION,
    VERTEX_CONTENT_EXPRESSION,
    DigestedCollection,
    DigestRow,
    OwnerNames,
)
from athena_analytics.sources.owners import OwnerEncoder
from athena_analytics.sources.scoped_source import (
    ScanRequest,
    ScopedSource,
    ScopeSummary,
    choose_partitioning,
)
lazy from athena_analytics.sources.arangodb.source import ArangoSource

_KEYS_PER_QUERY = 10_000
_OWNER_CODE_BITS = 32


def digest_graph(
    client: Client,
    selection: Selection,
    owner_names: OwnerNames,
    get_loop: Callable[[str], Loop] = lambda _: FULL_SCAN,
    probed_attribute: str | None = None,
) -> list[DigestRow]:
    """Return the server's digests of the vertices and edges in the collections of `selection`.

    Args:
        client: Runs the query.
        selection: Must list its collections explicitly.
        owner_names: The attributes by which the documents are grouped into rows.
        get_loop: Returns the loop that selects the documents of the named collection.
        probed_attribute: The attribute whose presence `has_probed_attribute` reports.
    """
    collections = [
        DigestedCollection(
            name, owner_names, VERTEX_CONTENT_EXPRESSION, get_loop(name), is_vertex=True
        )
        for name in selection.vertex_collections
    ]
    collections += [
        DigestedCollection(name, owner_names, REVISION_EXPRESSION, get_loop(name))
        for name in selection.edge_collections
    ]
    probed_attributes = [probed_attribute] if probed_attribute else []
    query = scope_queries.make_digest_query(collections, probed_attributes)
    return [DigestRow(*row) for row in cursor.fetch_rows(client, query)]


def detect_partitioning(
    client: Client, selection: Selection
) -> tuple[Partitioning, list[DigestRow]]:
    """Return the owner attributes that the graph of `selection` has, and its digests by them.

    This scans the graph once, or twice if only the second candidate for the tenant is present.
    """
    tenant_candidates, user_candidates = selection.owner_candidates
    tenant_attribute, fallback_attribute, *_ = (*tenant_candidates, None, None)
    user_attribute = next(iter(user_candidates), None)
    owner_names: OwnerNames = (tenant_attribute, user_attribute)
    rows = digest_graph(client, selection, owner_names, probed_attribute=fallback_attribute)
    if any(row.has_probed_attribute for row in rows) and not any(row.scope.tenant for row in rows):
        owner_names = (fallback_attribute, user_attribute)
        rows = digest_graph(client, selection, owner_names)
    vertex_attributes: set[str] = set()
    edge_attributes: set[str] = set()
    for row in rows:
        owners = zip(owner_names, row.scope, strict=True)
        present_attributes = {name for name, owner in owners if name and owner}
        if row.vertex_count:
            vertex_attributes |= present_attributes
        if row.non_vertex_count:
            edge_attributes |= present_attributes
    has_edges = any(row.non_vertex_count for row in rows)
    if not has_edges:
        edge_attributes = vertex_attributes
    return choose_partitioning(selection, vertex_attributes, edge_attributes), rows


def has_owners_on_all_documents(partitioning: Partitioning) -> bool:
    """Return whether both vertices and edges have each owner attribute of `partitioning`.

    Only then can the server group the documents by scope.
    """
    return all(
        attribute.on_vertices and attribute.on_edges for attribute in partitioning.attributes
    )


class ArangoScopes(ScopedSource):
    """The scopes in the digests `rows` that match `request`, read through `source`.

    `selection` must list its collections explicitly.
    """

    def __init__(
        self,
        source: ArangoSource,
        client: Client,
        selection: Selection,
        partitioning: Partitioning,
        rows: Sequence[DigestRow],
        request: ScanRequest,
    ) -> None:
        self.partitioning = partitioning
        self._source = source
        self._client = client
        self._selection = selection
        self._request = request
        rows = [row for row in rows if request.scope_filter.matches(row.scope)]
        digests = scope_queries.sum_digests(rows)
        self.summaries = {scope: ScopeSummary(*values) for scope, values in digests.items()}
        self.max_community_id = int(max((row.max_community_id or 0 for row in rows), default=0))
        self._lookup = ScopeLookup(client, rows)
        self._owner_attributes = [attribute.name for attribute in partitioning.attributes]

    def read_vertices(self, scopes: Sequence[Scope]) -> Iterator[tuple[pa.RecordBatch, Membership]]:
        """Yield batches of the vertices of `scopes`, each with its rows' indexes in `scopes`."""
        attributes = self._add_owner_attributes(self._request.vertex_attributes)
        loops = self._make_loops(self._selection.vertex_collections, scopes)
        return self._assign_scopes(self._source.scan_vertices(attributes, loops), scopes)

    def read_edges(self, scopes: Sequence[Scope]) -> Iterator[tuple[pa.RecordBatch, Membership]]:
        """Yield batches of the edges of `scopes`, each with its rows' indexes in `scopes`."""
        attributes = self._add_owner_attributes(self._request.edge_attributes)
        loops = self._make_loops(self._selection.edge_collections, scopes)
        batches = self._source.scan_edges(attributes, loops, mark_excluded=True)
        return self._assign_scopes(batches, scopes)

    def has_vertices(self, ids: pa.Array) -> Mask:
        """Return, for each of `ids`, whether a vertex collection has a document with that id."""
        distinct_ids = pc.unique(ids).to_pylist()
        existing_ids = []
        for collection in self._selection.vertex_collections:
            prefix = f"{collection}/"
            keys = [id_.removeprefix(prefix) for id_ in distinct_ids if id_.startswith(prefix)]
            for key_batch in batched(keys, _KEYS_PER_QUERY, strict=False):
                query = aql.make_existing_ids_query(collection, key_batch)
                existing_ids += cursor.fetch_rows(self._client, query)
        return np.array(pc.is_in(ids, pa.array(existing_ids, TEXT)), np.bool_)

    def find_modified_scopes(self, scopes: Sequence[Scope]) -> set[Scope]:
        """Digest `scopes` again, and return those that differ from their summaries."""
        collections = [*self._selection.vertex_collections, *self._selection.edge_collections]
        loops = self._make_loops(collections, scopes)
        rows = digest_graph(
            self._client, self._selection, self.partitioning.names, loops.__getitem__
        )
        digests = scope_queries.sum_digests(rows)
        return {scope for scope in scopes if digests.get(scope) != self.summaries[scope]}

    def _add_owner_attributes(self, attributes: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*attributes, *self._owner_attributes]))

    def _make_loops(self, collections: Sequence[str], scopes: Sequence[Scope]) -> dict[str, Loop]:
        owner_names = self.partitioning.names
        return {name: self._lookup.make_loop(name, owner_names, scopes) for name in collections}

    def _assign_scopes(
        self, batches: Iterator[pa.RecordBatch], scopes: Sequence[Scope]
    ) -> Iterator[tuple[pa.RecordBatch, Membership]]:
        """Yield each of `batches` with its rows' indexes in `scopes`, without other scopes' rows.

        A scope's key has the code of its tenant in the high bits, and that of its user in the low.
        """
        tenant_encoder = OwnerEncoder()
        user_encoder = OwnerEncoder()
        scope_keys = pa.array(
            [
                tenant_encoder.get_code(scope.tenant) << _OWNER_CODE_BITS
                | user_encoder.get_code(scope.user)
                for scope in scopes
            ]
        )
        encoders = (tenant_encoder, user_encoder)
        for batch in batches:
            row_keys = np.zeros(len(batch), np.int64)
            for attribute, encoder in zip(self.partitioning.names, encoders, strict=True):
                row_keys <<= _OWNER_CODE_BITS
                if attribute:
                    row_keys |= encoder.encode_values(batch[format_attribute_column(attribute)])
            scope_indexes = pc.index_in(row_keys, scope_keys)
            if scope_indexes.null_count:
                batch = batch.filter(scope_indexes.is_valid())
            yield batch, np.array(scope_indexes.drop_null(), np.int32)
