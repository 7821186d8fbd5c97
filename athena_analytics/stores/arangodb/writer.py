"""Stores a run's result: first its blobs and catalogue, and then the values written back.

Nothing is rolled back. If the write-back is interrupted, the snapshot stays committed, and the next
run writes the values that still differ from it.
"""

import math
import threading
from collections.abc import Callable, Set
from contextlib import closing
from dataclasses import replace
from time import monotonic

from athena_analytics.errors import RunCanceledError, RunInterruptedError, RunStoppedError
from athena_analytics.runtime.filesystems import LocationError
from athena_analytics.scopes import ALL_SCOPES, Scope
from athena_analytics.settings.selection import Selection
from athena_analytics.snapshot.blobs import BlobSpool
from athena_analytics.snapshot.catalogue import Catalogue, list_partition_keys, write_catalogue
from athena_analytics.sources.arangodb import layout
from athena_analytics.stores.arangodb.blobs import BlobStore, open_blob_store
from athena_analytics.stores.arangodb.state import (
    JobState,
    StateDocument,
    StoredSnapshot,
    make_lease_lost_error,
)
from athena_analytics.stores.arangodb.vertices import VertexWriter
from athena_analytics.stores.arangodb.write_back import WriteBack
from athena_analytics.stores.result_store import ReportingRun, ResultUpdate
from athena_analytics.stores.run_record import STOP_GRACE_SECONDS, RunRecord

_UPLOAD_BATCH_BYTES = 4 << 20  # Small blobs are sent together, up to about this size.
_MAX_LEASE_CHECK_INTERVAL_SECONDS = 1


class ArangoWriter:
    """Performs all writes that store the result of `run`.

    The server does not enforce the lease, so the writer checks it before any write that comes more
    than a second after the last check. A run that is asked to stop after its commit gets
    `STOP_GRACE_SECONDS` to write its vertices and topics, so that old and new values are not left
    mixed. Stage values are then left to the next run.
    """

    def __init__(
        self,
        state_document: StateDocument,
        job_collections: layout.JobCollections,
        selection: Selection,
        run: ReportingRun,
    ) -> None:
        self._state_document = state_document
        self._client = state_document.client
        self._collections = job_collections
        self._selection = selection
        self._run = run
        self._stop_requested = threading.Event()
        self._deferred_stop: RunStoppedError | None = None
        self._stop_requested_at = 0.0
        self._lease_checked_at = -math.inf

    def store_update(self, update: ResultUpdate, directory: str | None) -> None:
        """Commit `update`, write it back, and commit the run's final record.

        The blobs are stored in `directory`, or in the state collection if that is None.
        """
        run = self._run
        state = self._state_document.read_state()
        is_relocated = state.snapshot is None or state.snapshot.folder != directory
        missing_keys = update.live_keys if is_relocated else update.live_keys - update.stored_keys
        self._upload_blobs(update.catalogue, missing_keys, directory)

        provisional_record = run.finalize_record()
        run.update_record(partly_stored=True, changes=provisional_record.changes)
        unfinished_record = run.record.model_copy(
            update={"finished_at": provisional_record.finished_at}
        )
        self._commit_snapshot(
            update.catalogue, update.live_keys, directory, unfinished_record, update.next_id
        )

        digests, rejecting_schemas = self._write_back_result(update, state.refused_paths)
        if run.record.warnings != provisional_record.warnings:
            run.update_record(
                fingerprint=None
            )  # A run that reused this result would repeat its warnings.

        catalogue, live_keys = self._upload_catalogue_with_digests(update, digests, directory)
        if directory is None:
            # These blobs are deleted only after the record is committed, so they are counted now.
            self._client.traffic.add_counts(written=len(update.live_keys - live_keys))
        self._record_traffic()

        def save_rejecting_schemas(state: JobState) -> None:
            state.refused_paths = rejecting_schemas

        self._update_state(save_rejecting_schemas)
        final_record = run.finalize_record(self._deferred_stop)
        self._commit_snapshot(catalogue, live_keys, directory, final_record, update.next_id)

    def _write_back_result(
        self, update: ResultUpdate, rejecting_schemas: dict[str, str]
    ) -> tuple[dict[Scope, str], dict[str, str]]:
        """Write `update` back, and return the new digests and the updated `rejecting_schemas`."""
        record = self._run.record
        catalogue = update.catalogue
        selection = layout.find_graph(self._client, record.selection or self._selection).selection
        vertex_writer = VertexWriter(
            self._client,
            self._run,
            selection,
            catalogue.root.partitioning,
            rejecting_schemas,
            self._check_lease,
            self._report_progress,
            self._stop_requested,
        )
        write_back = WriteBack(
            self._client,
            self._collections,
            catalogue,
            vertex_writer,
            self._check_lease,
            self._report_progress,
            self._stop_requested,
        )
        # Documents of formats before 4 may have no owner attributes, so `forget` rewrites them all.
        is_legacy_forget = record.operation == "forget" and catalogue.root.context is None
        digests = write_back.write_scopes(ALL_SCOPES if is_legacy_forget else update.scope_filter)
        vertex_writer.update_run_record()
        return digests, vertex_writer.rejecting_schemas

    def _upload_catalogue_with_digests(
        self, update: ResultUpdate, digests: dict[Scope, str], directory: str | None
    ) -> tuple[Catalogue, Set[str]]:
        """Upload the catalogue of `update` with the write-back `digests` in its entries.

        Returns:
            The new catalogue, and the keys of all blobs that it refers to.
        """
        entries = [
            replace(entry, written_digest=digests[entry.scope]) if entry.scope in digests else entry
            for entry in update.catalogue.list_entries()
        ]
        with closing(BlobSpool()) as spool:
            catalogue = write_catalogue(spool, update.catalogue.root, entries, spool.read_blobs)
            self._upload_blobs(catalogue, catalogue.list_index_keys() - update.live_keys, directory)
        return catalogue, catalogue.list_index_keys() | list_partition_keys(entries)

    def _record_traffic(self) -> None:
        """Add the store's document counts to those that the source put in the run's record."""
        record = self._run.record
        counts = self._client.traffic.pop_counts()
        totals = {field: count + (getattr(record, field) or 0) for field, count in counts.items()}
        self._run.update_record(**totals)

    def _upload_blobs(self, catalogue: Catalogue, keys: Set[str], directory: str | None) -> None:
        """Copy the blobs `keys` from `catalogue` to the blob store for `directory`."""
        if directory:
            self._register_directory(directory)
        blob_store = self._open_blob_store(directory)
        batch: dict[str, bytes] = {}
        batch_bytes = 0
        for done_count, key in enumerate(sorted(keys), 1):
            batch |= catalogue.read_blobs([key])
            batch_bytes += len(batch.get(key, b""))
            if batch_bytes >= _UPLOAD_BATCH_BYTES or done_count == len(keys):
                # A stop is deferred only after the first commit.
                is_committed = self._run.record.partly_stored
                report_progress = (
                    self._report_progress if is_committed else self._run.report_progress
                )
                report_progress("storing the result", done_count, len(keys))
                blob_store.write_blobs(batch)
                batch = {}
                batch_bytes = 0

    def _register_directory(self, directory: str) -> None:
        """Add `directory` to the state, so that the next run can delete orphaned blobs in it."""

        def add_directory(state: JobState) -> None:
            state.folders = sorted({*state.folders, directory})

        self._update_state(add_directory)

    def _commit_snapshot(
        self,
        catalogue: Catalogue,
        live_keys: Set[str],
        directory: str | None,
        record: RunRecord,
        next_id: int,
    ) -> None:
        """Make `catalogue` and `record` the stored result, and delete all blobs but `live_keys`."""

        def set_result(state: JobState) -> None:
            state.result = record
            state.snapshot = StoredSnapshot(root=catalogue.replicas, folder=directory)
            state.next_id = max(state.next_id, next_id)
            state.stages = {}

        known_directories = self._update_state(set_result).folders
        nonempty_locations = {directory}
        for location in (None, *known_directories):  # None is the state collection.
            retained_keys = live_keys if location == directory else set()
            try:
                self._open_blob_store(location).delete_other_blobs(retained_keys)
            except LocationError as error:
                nonempty_locations.add(location)
                if record.partly_stored:  # Only the first of the two commits warns.
                    self._run.add_warning(f"A previous snapshot could not be deleted. {error}")

        def set_directories(state: JobState) -> None:
            state.folders = sorted(filter(None, nonempty_locations))

        self._update_state(set_directories)

    def _open_blob_store(self, directory: str | None) -> BlobStore:
        return open_blob_store(self._client, self._collections.state, directory, self._check_lease)

    def _report_progress(self, task: str, done: int = 0, total: int | None = None) -> None:
        """Report progress to the run, and defer a request to stop for `STOP_GRACE_SECONDS`."""
        try:
            self._run.report_progress(task, done, total)
        except (RunCanceledError, RunInterruptedError) as stop:
            self._deferred_stop = stop
            self._stop_requested_at = self._stop_requested_at or monotonic()
            if monotonic() - self._stop_requested_at >= STOP_GRACE_SECONDS:
                raise
            self._stop_requested.set()

    def _check_lease(self) -> None:
        """Raise `LeaseLostError` unless most of the lease's time to live is certain to remain.

        Saving the record leaves at least nine tenths of it, and only expiry can end the lease.
        """
        lease_seconds = self._client.settings.lease_seconds
        interval_seconds = min(_MAX_LEASE_CHECK_INTERVAL_SECONDS, lease_seconds / 10)
        now = monotonic()
        if now - self._lease_checked_at >= interval_seconds:
            self._run.save_record()
            self._lease_checked_at = now

    def _update_state(self, modify: Callable[[JobState], None]) -> JobState:
        """Apply `modify` to the state document, or raise `LeaseLostError` if the lease is lost."""

        def modify_if_lease_is_held(state: JobState) -> None:
            if state.run:
                # The lease is lost if this run has ended, or if another run is active.
                is_own_run = state.run.id == self._run.record.id
                is_active = state.lease is not None
                if is_own_run != is_active:
                    raise make_lease_lost_error()
            modify(state)

        self._run.save_record()
        return self._state_document.update_state(modify_if_lease_is_held)
