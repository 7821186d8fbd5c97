"""Writes the result back for AQL users: to the vertices, and as topic and stage documents.

The server digests the values that each scope has there. A scope is written only if that digest
differs from the one recorded after its last complete write. So the next run also repairs an
interrupted write, or another client's change.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.runtime.allocator import release_allocator_memory
from athena_analytics.runtime.progress import Progress
from athena_analytics.scopes import Scope, ScopeFilter
from athena_analytics.snapshot.catalogue import Catalogue, ScopeEntry
from athena_analytics.snapshot.packing import open_partitions
from athena_analytics.sources.arangodb import batches, cursor, scope_queries
from athena_analytics.sources.arangodb.aql import Loop
from athena_analytics.sources.arangodb.client import Client
from athena_analytics.sources.arangodb.layout import JobCollections
from athena_analytics.sources.arangodb.scope_lookup import ScopeLookup
from athena_analytics.sources.arangodb.scope_queries import (
    REVISION_EXPRESSION,
    DigestedCollection,
    DigestRow,
    OwnerNames,
)
from athena_analytics.stores.arangodb import queries, result_documents
from athena_analytics.stores.arangodb.documents import Document, DocumentWriter, WriteGuard
from athena_analytics.stores.arangodb.schema import RESULT_OWNER_NAMES
from athena_analytics.stores.arangodb.vertices import VertexWriter

_KEY_SCHEMA = pa.schema({"k": pa.string()})
_VERTEX_RESULT_EXPRESSION = "[d._key, d.community_id, d.topic_path, d.is_bridge, d.bridge_score]"
_VERTICES_PER_GROUP = 100_000  # Scopes are written in groups of about this many vertices.

# Returns the loop over a collection, given its name and its owner attributes.
type _LoopFactory = Callable[[str, OwnerNames], Loop]


class WriteBack:
    """Writes back the scopes of `catalogue` for one run.

    `guard` is called before each write, and raises to abort the writing. Once `stop_requested` is
    set, stage documents are left to the next run.
    """

    def __init__(
        self,
        client: Client,
        job_collections: JobCollections,
        catalogue: Catalogue,
        vertex_writer: VertexWriter,
        guard: WriteGuard,
        progress: Progress,
        stop_requested: threading.Event,
    ) -> None:
        self._client = client
        self._collections = job_collections
        self._result_collections = (job_collections.communities, job_collections.stages)
        self._catalogue = catalogue
        self._partitioning = catalogue.root.partitioning
        self._vertex_writer = vertex_writer
        self._document_writer = DocumentWriter(client, guard)
        self._progress = progress
        self._stop_requested = stop_requested

    def write_scopes(self, scope_filter: ScopeFilter) -> dict[Scope, str]:
        """Write the stale scopes that match `scope_filter`, and return their new digests.

        The topic and stage documents of matching scopes without a partition are deleted. A scope
        has no new digest if a stop was requested before its writing ended.
        """
        entries = [entry for entry in self._catalogue.list_entries(scope_filter) if entry.partition]
        rows = self._read_digests(
            lambda _, owner_names: scope_queries.make_filter_loop(owner_names, scope_filter)
        )
        lookup = ScopeLookup(self._client, rows)
        scopes_with_documents = {row.scope for row in rows if row.non_vertex_count}
        orphaned_scopes = sorted(scopes_with_documents - {entry.scope for entry in entries})
        if orphaned_scopes:
            for collection in self._result_collections:
                loop = lookup.make_loop(collection, RESULT_OWNER_NAMES, orphaned_scopes)
                self._sync_documents(collection, loop, [])
        digests = self._format_digests(rows, entries)
        stale_entries = [entry for entry in entries if entry.written_digest != digests[entry.scope]]
        previously_written_scopes = {row.scope for row in rows if row.has_probed_attribute}
        vertex_count = sum(entry.figures.vertex_count for entry in stale_entries)
        new_digests: dict[Scope, str] = {}
        for group in _group_entries(stale_entries):
            release_allocator_memory(vertex_count)
            get_loop = partial(lookup.make_loop, scopes=[entry.scope for entry in group])
            self._write_group(group, previously_written_scopes, get_loop)
            if not self._stop_requested.is_set():
                new_digests |= self._format_digests(self._read_digests(get_loop), group)
        return new_digests

    def _read_digests(self, get_loop: _LoopFactory) -> list[DigestRow]:
        """Return the server's digests of the written-back values that `get_loop` selects."""
        owner_names = self._partitioning.names
        collections = [
            DigestedCollection(
                name, RESULT_OWNER_NAMES, REVISION_EXPRESSION, get_loop(name, RESULT_OWNER_NAMES)
            )
            for name in self._result_collections
        ]
        collections += [
            DigestedCollection(
                name,
                owner_names,
                _VERTEX_RESULT_EXPRESSION,
                get_loop(name, owner_names),
                is_vertex=True,
            )
            for name in self._vertex_writer.collections
        ]
        query = scope_queries.make_digest_query(collections, scope_queries.WRITTEN_ATTRIBUTES)
        return [DigestRow(*row) for row in cursor.fetch_rows(self._client, query)]

    def _format_digests(self, rows: list[DigestRow], entries: list[ScopeEntry]) -> dict[Scope, str]:
        """Return the write-back digest of each of `entries`, computed from `rows`.

        It includes the schemas that reject `topic_path`, so that a schema change causes a rewrite.
        """
        digests = {scope: totals[0] for scope, totals in scope_queries.sum_digests(rows).items()}
        schema_digests = "".join(sorted(self._vertex_writer.rejecting_schemas.values()))
        return {entry.scope: digests.get(entry.scope, "") + schema_digests for entry in entries}

    def _write_group(
        self,
        entries: list[ScopeEntry],
        previously_written_scopes: set[Scope],
        get_loop: _LoopFactory,
    ) -> None:
        """Write the vertices, then the topics, and then the stage values of `entries`."""
        references = [entry.partition for entry in entries if entry.partition]
        partitions = open_partitions(references, self._catalogue.read_blobs)
        self._vertex_writer.write_vertices(entries, partitions, previously_written_scopes)
        partition_by_scope = dict(zip((entry.scope for entry in entries), partitions, strict=True))
        topic_chunks = result_documents.make_topic_documents(partition_by_scope)
        stage_chunks = result_documents.make_stage_documents(
            partition_by_scope, shares_vertices=self._partitioning.shares_vertices
        )
        for collection, chunks in (
            (self._collections.communities, topic_chunks),
            (self._collections.stages, stage_chunks),
        ):
            self._sync_documents(collection, get_loop(collection, RESULT_OWNER_NAMES), chunks)

    def _sync_documents(
        self, collection: str, loop: Loop, chunks: Iterable[Sequence[Document]]
    ) -> None:
        """Replace the documents of `collection` that `loop` visits by those in `chunks`.

        Only documents that differ are written.
        """
        query = queries.make_keys_query(collection, loop)
        previous_keys = batches.read_table(self._client, query, _KEY_SCHEMA)["k"]
        current_keys = []
        for documents in chunks:
            if self._should_stop(collection):
                return
            current_keys.append(pa.array([document["_key"] for document in documents], pa.string()))
            if len(previous_keys):
                documents = self._find_changed_documents(collection, documents)
            self._document_writer.put_documents(collection, documents)
        if self._should_stop(collection):
            return
        is_current = pc.is_in(previous_keys, pa.chunked_array(current_keys, pa.string()))
        obsolete_keys = previous_keys.filter(pc.invert(is_current))
        chunk_size = result_documents.DOCUMENTS_PER_CHUNK
        for start in range(0, len(obsolete_keys), chunk_size):
            self._progress(f"storing {collection}")
            keys = obsolete_keys.slice(start, chunk_size).to_pylist()
            self._document_writer.delete_documents(collection, keys)

    def _find_changed_documents(
        self, collection: str, documents: Sequence[Document]
    ) -> list[Document]:
        """Return those of `documents` that `collection` lacks, or has with other contents."""
        keys = [document["_key"] for document in documents]
        query = queries.make_documents_query(collection, keys)
        stored_by_key = {row["_key"]: row for row in cursor.fetch_rows(self._client, query)}
        return [
            document for document in documents if document != stored_by_key.get(document["_key"])
        ]

    def _should_stop(self, collection: str) -> bool:
        """Report progress, and return whether to leave the rest of `collection` to the next run."""
        self._progress(f"storing {collection}")
        return collection == self._collections.stages and self._stop_requested.is_set()


def _group_entries(entries: Sequence[ScopeEntry]) -> Iterator[list[ScopeEntry]]:
    """Yield consecutive groups of `entries`, ending each once it has `_VERTICES_PER_GROUP`."""
    group: list[ScopeEntry] = []
    vertex_count = 0
    for entry in entries:
        group.append(entry)
        vertex_count += entry.figures.vertex_count
        if vertex_count >= _VERTICES_PER_GROUP:
            yield group
            group = []
            vertex_count = 0
    if group:
        yield group
