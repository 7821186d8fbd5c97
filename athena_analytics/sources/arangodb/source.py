"""The `Source` that reads a graph from ArangoDB while the application keeps writing to it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT, VERTICES, format_attribute_column
from athena_analytics.graph.edge_attributes import EDGE_ATTRIBUTES, ValueType, resolve_input_names
from athena_analytics.hints import Hint
from athena_analytics.runtime.progress import Progress
from athena_analytics.scopes import DISABLED_ATTRIBUTE, Partitioning
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.arangodb import aql, batches, cursor, layout, scope_queries, scopes
from athena_analytics.sources.arangodb.aql import AqlQuery, Loop
from athena_analytics.sources.arangodb.client import Client
from athena_analytics.sources.community_ids import canonicalize_ids
from athena_analytics.sources.edges import (
    MAX_NAMES_IN_WARNING,
    EdgeRole,
    EdgeStatistics,
    RawEdges,
    get_expected_attribute_names,
    select_edges,
    select_vertices,
)
from athena_analytics.sources.scoped_source import ScanRequest, ScopedSource
from athena_analytics.sources.source import GraphSize, Source, SourceReport

# The fields of the rows that the server sends. Their names are short, as every row repeats them.
_VERTEX_FIELD_TYPES = dict(zip(("i", "n", "c", "b", "s", "t"), VERTICES.types, strict=True))
_EDGE_FIELD_TYPES = dict.fromkeys(("k", "f", "t"), TEXT) | {
    field: pa.float64() if EDGE_ATTRIBUTES[role].value_type is ValueType.NUMBER else TEXT
    for role, field in aql.EDGE_FIELD_BY_ROLE.items()
}
_MAX_QUOTED_VALUE_LENGTH = 60


class _GraphDigest(NamedTuple):
    """The owner attributes of the whole graph, and its digests grouped by them."""

    partitioning: Partitioning
    rows: list[scope_queries.DigestRow]


class ArangoSource(Source):
    """The graph of `selection` in ArangoDB, read through `client` or else through a new one.

    Each collection is read from a snapshot of its own, so an edge may refer to a vertex that was
    not read. `graph` saves the look-up of the collections.
    """

    is_live = True

    def __init__(
        self,
        settings: ArangoSettings,
        selection: Selection,
        client: Client | None = None,
        graph: layout.GraphCollections | None = None,
    ) -> None:
        self.selection = selection
        self._known_graph = graph
        self._client = client or Client(settings)
        self._edge_diagnostics = EdgeStatistics()
        self._traffic_totals = Counter[str]()
        self._sample_loop = aql.FULL_SCAN  # A refresh samples only the vertices of its scopes.

    def estimate_graph_size(self) -> GraphSize:
        """Return the current document counts, and the string bytes as estimated from a sample."""
        graph = layout.find_graph(self._client, self.selection)
        counts = graph.document_counts
        text_bytes = 0
        for collection in graph.selection.vertex_collections:
            query = aql.make_string_length_query(collection, self._sample_loop)
            [[sample_count, sample_length]] = cursor.fetch_rows(self._client, query)
            text_bytes += counts[collection] * sample_length // max(sample_count, 1)
        return GraphSize(
            vertex_count=sum(counts[name] for name in graph.selection.vertex_collections),
            edge_count=sum(counts[name] for name in graph.selection.edge_collections),
            text_bytes=text_bytes,
        )

    def compute_digest(self, progress: Progress) -> str | None:
        """Return the server's digest of the graph, or None if it has scopes, which have theirs."""
        partitioning, rows = self._graph_digest
        return None if partitioning.is_scoped else repr(scope_queries.sum_digests(rows))

    def get_traffic(self) -> dict[str, int]:
        """Return the numbers of documents read, received and written so far."""
        self._traffic_totals.update(self._client.traffic.pop_counts())
        return dict(self._traffic_totals)

    def is_modified(self) -> bool:
        """Digest a graph without owners again, and return whether its digest has changed."""
        rows = scopes.digest_graph(self._client, self._resolved_selection, (None, None))
        return scope_queries.sum_digests(rows) != scope_queries.sum_digests(self._graph_digest.rows)

    def find_owner_attributes(self, names: Sequence[str]) -> set[str]:
        """Return the owner attributes that the digest query found, regardless of `names`."""
        return {attribute.name for attribute in self._graph_digest.partitioning.attributes}

    def scan_scopes(self, request: ScanRequest) -> ScopedSource | None:
        """Return the scopes that match `request`, or None if the server cannot group by scope.

        If `request` has a restrictive filter and a partitioning that is still valid, only the
        matching documents are digested.
        """
        selection = self._resolved_selection
        partitioning = request.known_partitioning
        if (
            request.scope_filter.is_restrictive
            and partitioning
            and _can_reuse_partitioning(partitioning, selection)
        ):
            loop = scope_queries.make_filter_loop(partitioning.names, request.scope_filter)
            rows = scopes.digest_graph(self._client, selection, partitioning.names, lambda _: loop)
            self._sample_loop = loop
        else:
            partitioning, rows = self._graph_digest
        if not (partitioning.is_scoped and scopes.has_owners_on_all_documents(partitioning)):
            return None
        return scopes.ArangoScopes(self, self._client, selection, partitioning, rows, request)

    def iter_vertices(self, attributes: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """Yield all vertices, with a column for each of `attributes`."""
        loops = dict.fromkeys(self._resolved_selection.vertex_collections, aql.FULL_SCAN)
        return self.scan_vertices(attributes, loops)

    def iter_edges(
        self, attributes: Sequence[str] = (), *, mark_excluded: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """Yield all edges that pass the filters, with a column for each of `attributes`."""
        loops = dict.fromkeys(self._resolved_selection.edge_collections, aql.FULL_SCAN)
        return self.scan_edges(attributes, loops, mark_excluded=mark_excluded)

    def scan_vertices(
        self, attributes: Sequence[str], loops: Mapping[str, Loop]
    ) -> Iterator[pa.RecordBatch]:
        """Yield the vertices that `loops`, by collection, visit, with columns for `attributes`."""
        read_vertices = partial(self._read_unfiltered_vertices, loops)
        return select_vertices(read_vertices, attributes, self.selection)

    def scan_edges(
        self, attributes: Sequence[str], loops: Mapping[str, Loop], *, mark_excluded: bool
    ) -> Iterator[pa.RecordBatch]:
        """Yield the edges that `loops`, by collection, visit, with columns for `attributes`.

        With `mark_excluded`, invalid and expired edges are included and marked.
        """
        selection = self._resolved_selection
        queries = [
            aql.make_edge_query(collection, selection, attributes, loop)
            for collection, loop in loops.items()
        ]
        self._edge_diagnostics.start_pass(mark_excluded=mark_excluded)
        for batch, attribute_values in self._read_batches(queries, _EDGE_FIELD_TYPES, attributes):
            columns = {role: batch[field] for role, field in aql.EDGE_FIELD_BY_ROLE.items()}
            raw_edges = RawEdges(
                batch["f"],
                batch["t"],
                partial(self._describe_edge_value, batch),
                attributes=attribute_values,
                weight_hints=(Hint("correct it, or set {}", "weight_attribute"),),
                **columns,
            )
            yield select_edges(raw_edges, selection, self._edge_diagnostics)

    def build_report(self, part_diagnostics: Iterable[Any] = ()) -> SourceReport:
        """Return the warnings and the run record's fields for the graph that has been read."""
        selection = self._resolved_selection
        diagnostics = self._edge_diagnostics
        if selection.relations or selection.min_confidence is not None:
            self._probe_filtered_edges()
        warnings = diagnostics.build_warnings(
            selection, lambda: chain(*self._query_edge_collections(aql.make_attribute_names_query))
        )
        fields = {
            "input": {"format": "ArangoDB", "directed": True},
            **self.get_traffic(),
            **diagnostics.counts.to_record_fields(),
        }
        return SourceReport(warnings, fields)

    @cached_property
    def _graph_digest(self) -> _GraphDigest:
        return _GraphDigest(*scopes.detect_partitioning(self._client, self._resolved_selection))

    @cached_property
    def _graph_collections(self) -> layout.GraphCollections:
        return self._known_graph or layout.find_graph(self._client, self.selection)

    @property
    def _resolved_selection(self) -> Selection:
        return self._graph_collections.selection

    def _probe_filtered_edges(self) -> None:
        """Query the server for each attribute and relation that no received edge had.

        The server has filtered the edges, so those received are not enough to show that a setting
        matches no edge.
        """
        selection = self._resolved_selection
        diagnostics = self._edge_diagnostics
        diagnostics.has_edges = diagnostics.has_edges or self._has_edge_with("_from")
        for role, attribute in get_expected_attribute_names(selection).items():
            if role not in diagnostics.roles and self._has_edge_with(attribute):
                diagnostics.roles.add(role)
        unseen_relations = set(selection.relations) - diagnostics.relations
        diagnostics.relations |= {
            relation for relation in unseen_relations if self._has_edge_with("relation", relation)
        }
        if unseen_relations - diagnostics.relations:
            relations = self._query_edge_collections(
                aql.make_relations_query, MAX_NAMES_IN_WARNING + 1
            )
            diagnostics.relations.update(relations)

    def _has_edge_with(self, attribute: str, value: str | None = None) -> bool:
        return any(self._query_edge_collections(aql.make_edge_exists_query, attribute, value))

    def _query_edge_collections(
        self, make_query: Callable[..., AqlQuery], *arguments: Any
    ) -> Iterator[Any]:
        """Yield the rows of `make_query(collection, *arguments)` for each edge collection."""
        for collection in self._resolved_selection.edge_collections:
            yield from cursor.fetch_rows(self._client, make_query(collection, *arguments))

    def _describe_edge_value(self, batch: pa.RecordBatch, role: EdgeRole, row: int) -> str:
        """Return the start of an error message about the `role` value in `row` of `batch`."""
        edge = f"The edge from {batch['f'][row]} to {batch['t'][row]}"
        attribute = resolve_input_names(self.selection)[role]
        if EDGE_ATTRIBUTES[role].value_type is not ValueType.NUMBER:
            value = str(batch[aql.EDGE_FIELD_BY_ROLE[role]][row])
            return f"{edge} has the {attribute} {value[:_MAX_QUOTED_VALUE_LENGTH]!r}"
        return f"{edge} has a `{attribute}` as its {role}"

    def _read_unfiltered_vertices(
        self, loops: Mapping[str, Loop], attributes: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        queries = [
            aql.make_vertex_query(collection, attributes, loop)
            for collection, loop in loops.items()
        ]
        for batch, attribute_values in self._read_batches(queries, _VERTEX_FIELD_TYPES, attributes):
            columns = batch.set_column(2, "c", canonicalize_ids(batch["c"])).columns
            names = [*VERTICES.names, *map(format_attribute_column, attribute_values)]
            yield pa.record_batch([*columns, *attribute_values.values()], names=names)

    def _read_batches(
        self,
        queries: list[AqlQuery],
        field_types: dict[str, pa.DataType],
        attributes: Sequence[str],
    ) -> Iterator[tuple[pa.RecordBatch, dict[str, pa.Array]]]:
        """Yield each batch of `queries` as its `field_types` columns and `attributes` by name."""
        attribute_types = {f"a{index}": pa.string() for index in range(len(attributes))}
        schema = pa.schema(field_types | attribute_types)
        queries = [replace(query, allow_retry=self._is_long_scan(query)) for query in queries]
        for batch in batches.read_batches(self._client, queries, schema):
            json_columns = map(_to_json_array, batch.columns[len(field_types) :])
            yield batch.select(list(field_types)), dict(zip(attributes, json_columns, strict=True))

    def _is_long_scan(self, query: AqlQuery) -> bool:
        """Return whether `query` scans a whole collection that is larger than one batch."""
        if "owners" in query.bind_vars:
            return False
        document_count = self._graph_collections.document_counts[query.bind_vars["@collection"]]
        return document_count > self._client.settings.read_batch


def _can_reuse_partitioning(partitioning: Partitioning, selection: Selection) -> bool:
    """Return whether `selection` would choose the attributes of the stored `partitioning`."""
    roles = zip(
        partitioning.names,
        selection.named_owner_attributes,
        selection.owner_candidates,
        strict=True,
    )
    return partitioning.is_scoped and all(
        stored_name in candidates if stored_name else configured_name in (None, DISABLED_ATTRIBUTE)
        for stored_name, configured_name, candidates in roles
    )


def _to_json_array(strings: pa.Array) -> pa.Array:
    """Return `strings` with Arrow's JSON type, and with a null for each string "null"."""
    return pa.json_().wrap_array(pc.if_else(pc.equal(strings, "null"), None, strings))
