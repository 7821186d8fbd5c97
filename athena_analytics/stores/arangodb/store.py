"""The `ResultStore` in ArangoDB: a snapshot, and the values written back from it for AQL users.

Modules that need Arrow are imported lazily, to keep the web process small.
"""

import os
import tempfile
from collections.abc import Collection
from pathlib import Path
from urllib.parse import quote

lazy import pyarrow as pa

from athena_analytics.errors import CorruptDataError
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.settings.selection import Selection
from athena_analytics.snapshot.catalogue import Catalogue
from athena_analytics.snapshot.disk_cache import DiskCache
from athena_analytics.snapshot.manifest import Manifest, compute_checksum
from athena_analytics.sources.arangodb import aql, cursor, layout
from athena_analytics.sources.arangodb.client import Client
from athena_analytics.sources.source import Source
from athena_analytics.stores.arangodb import queries, schema
from athena_analytics.stores.arangodb.blobs import BlobStore, open_blob_store
from athena_analytics.stores.arangodb.documents import hash_to_key
from athena_analytics.stores.arangodb.state import StateDocument
from athena_analytics.stores.result_store import Head, ReportingRun, ResultStore, ResultUpdate
lazy from athena_analytics.snapshot.packing import PackedPartition, SnapshotTables, pack_tables
lazy from athena_analytics.stores.arangodb.vertices import read_vertex_results
lazy from athena_analytics.stores.arangodb.writer import ArangoWriter
lazy from athena_analytics.stores.legacy_formats.arangodb import read_legacy_tables


class ArangoResultStore(ResultStore):
    """Stores the result for the graph of `selection` in the database of `settings`."""

    def __init__(self, settings: ArangoSettings, selection: Selection) -> None:
        self._selection = selection
        self._collections = layout.JobCollections.from_selection(selection, settings.prefix)
        self._client = Client(settings)
        state_collection = self._collections.state
        self._state_document = StateDocument(self._client, state_collection)
        self._fail_fast_document = StateDocument(Client(settings, fail_fast=True), state_collection)
        self._is_used_by_run = False
        store_id = hash_to_key(f"{settings.url} {settings.database} {state_collection}")
        cache_directory = Path(tempfile.gettempdir(), f"athena-analytics-{os.getuid()}-{store_id}")
        super().__init__(DiskCache(cache_directory, self._measure_partitions))

    def check_writable(self) -> None:
        """Create the job's collections, and validate the permissions, queries and directory."""
        self._is_used_by_run = True
        client = self._client
        selection = layout.find_graph(client, self._selection).selection
        schema.create_job_collections(client, self._collections, selection)
        job_collections = schema.get_required_indexes(self._collections).keys()
        for collection in (*selection.vertex_collections, *job_collections):
            client.require_write_access(collection)
        self._explain_read_queries(selection)
        if directory := self._get_configured_directory():
            # Tests that the directory is writable. The run deletes this blob.
            self._open_blob_store(directory).write_blobs({compute_checksum(b""): b""})

    def read_head(self) -> Head:
        """Return the current head, as the state document describes it."""
        # A run retries through an outage, whereas an interactive caller needs a prompt error.
        document = self._state_document if self._is_used_by_run else self._fail_fast_document
        state = document.read_state()
        if state.snapshot is None:
            return Head(state.get_legacy_record(), state.next_id, None, lambda _: {})
        blob_store = self._open_blob_store(state.snapshot.folder)
        return Head(state.result, state.next_id, state.snapshot.root, blob_store.read_blobs)

    def read_catalogue(self, head: Head, *, with_edges: bool = True) -> Catalogue:
        """Return the catalogue of `head`, or raise `CorruptDataError` with recovery steps."""
        try:
            return super().read_catalogue(head, with_edges=with_edges)
        except CorruptDataError:
            reset_query = (
                f'UPDATE "state" WITH {{snapshot: null, result: null}} IN {self._collections.state}'
            )
            raise CorruptDataError(
                f"The snapshot in {self._open_current_blob_store()} is missing or corrupt; restore "
                f"it, or discard it with the AQL query `{reset_query}`, after which a run starts "
                "from the community ids on the vertices."
            ) from None

    def read_legacy_partition(self, head: Head, *, with_edges: bool) -> PackedPartition:
        """Return the result of format 1, 2 or 3 at `head`.

        A run gets the edges of formats 1 and 2 only if `with_edges` is set.
        """
        state = self._state_document.read_state()
        if state.snapshot is None:
            # `forget` needs the edges, because it stores the remaining scopes as they are read.
            needs_edges = with_edges or not self._is_used_by_run
            packed = pack_tables(
                read_legacy_tables(self._client, self._collections, state, with_edges=needs_edges)
            )
            if self._state_document.read_state().snapshot is None:  # No run has replaced it.
                return packed
        elif manifest_key := state.snapshot.digest:
            manifest_json = head.read_blobs([manifest_key]).get(manifest_key, b"")
            if compute_checksum(manifest_json) == manifest_key:
                manifest = Manifest.model_validate_json(manifest_json)
                return PackedPartition(manifest, lambda key: head.read_blobs([key]).get(key))
        raise CorruptDataError("The snapshot is corrupt, or was replaced while it was being read.")

    def find_corrupt_keys(self, head: Head, keys: Collection[str]) -> set[str]:
        """Return those of `keys` whose blobs are missing or fail their checksums."""
        return self._open_current_blob_store().find_corrupt_keys(keys)

    def commit_update(self, update: ResultUpdate, run: ReportingRun) -> None:
        """Commit `update`, write it back for AQL users, and save the final record of `run`."""
        directory = self._get_configured_directory()
        if run.record.operation == "forget":
            # Like a reader, `forget` uses the stored directory and needs no setting for it.
            snapshot = self._state_document.read_state().snapshot
            if snapshot:
                directory = snapshot.folder
        writer = ArangoWriter(self._state_document, self._collections, self._selection, run)
        writer.store_update(update, directory)

    def read_written_attributes(self, source: Source, tables: SnapshotTables) -> pa.Table:
        """Return the result attributes that the entities of `tables` now have in `source`."""
        return read_vertex_results(source, tables, self._state_document.read_state().refused_paths)

    def _explain_read_queries(self, selection: Selection) -> None:
        """Raise if the server rejects a query that a run on `selection` would read with.

        The write query is not explained, because that would take its exclusive lock.
        """
        read_queries = [
            aql.make_edge_query(collection, selection) for collection in selection.edge_collections
        ]
        for collection in selection.vertex_collections:
            read_queries.append(aql.make_vertex_query(collection))
            if self._client.settings.bridge_pass == "aql":
                read_queries.append(queries.make_bridge_score_query(collection, ["key"], selection))
        for query in read_queries:
            cursor.explain_query(self._client, query)

    def _get_configured_directory(self) -> str | None:
        """Return this graph's subdirectory of the configured snapshot directory, if one is set."""
        settings = self._client.settings
        if not settings.snapshot_folder:
            return None
        name = f"{quote(settings.database, safe='')}-{self._collections.state}"
        return str(settings.snapshot_folder.absolute() / name)

    def _open_blob_store(self, directory: str | None) -> BlobStore:
        return open_blob_store(self._client, self._collections.state, directory)

    def _open_current_blob_store(self) -> BlobStore:
        """Return the blob store that the state document refers to."""
        snapshot = self._state_document.read_state().snapshot
        return self._open_blob_store(snapshot.folder if snapshot else None)

    def _measure_partitions(self) -> int:
        """Return the bytes of all partitions, which a run may have to spool next to the cache."""
        return self.read_with_retry(lambda _, catalogue: catalogue.compute_partition_bytes())
