"""The `RunLog` that keeps the lease and the run records in the graph's own database."""

import secrets

import structlog

from athena_analytics.errors import LeaseHeldError
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.arangodb import cursor, errors, layout
from athena_analytics.sources.arangodb.client import Client
from athena_analytics.sources.arangodb.errors import ArangoError
from athena_analytics.sources.arangodb.layout import JobCollections
from athena_analytics.stores.arangodb import queries, schema
from athena_analytics.stores.arangodb.documents import Document, DocumentWriter
from athena_analytics.stores.arangodb.state import (
    JobState,
    LeaseHolder,
    StateDocument,
    make_lease_lost_error,
)
from athena_analytics.stores.run_log import Lease, RunLog
from athena_analytics.stores.run_record import RunRecord, RunTotals, apply_retention

_RENEWAL_FRACTION = 0.9  # A heartbeat extends the lease once less than this fraction remains.


class ArangoRunLog(RunLog):
    """Keeps the latest run in the state document, and ended runs in the runs collection.

    `selection` identifies the graph, and `keep_runs` limits the length of the history.
    """

    def __init__(self, settings: ArangoSettings, selection: Selection, keep_runs: int) -> None:
        self._selection = selection
        self._keep_runs = keep_runs
        self._collections = JobCollections.from_selection(selection, settings.prefix)
        self._client = Client(settings)
        self._fail_fast_client = Client(settings, fail_fast=True)
        self._state_document = StateDocument(self._client, self._collections.state)
        self._fail_fast_document = StateDocument(self._fail_fast_client, self._collections.state)

    def create_collections(self) -> dict[str, bool]:
        """Create the job's collections and indexes, and return whether each collection is new."""
        # The graph is validated first, so that a mistyped collection or database creates nothing.
        selection = layout.find_graph(self._client, self._selection).selection
        return schema.create_job_collections(self._client, self._collections, selection)

    def acquire_lease(self, record: RunRecord) -> Lease:
        """Acquire the lease for the run `record`, creating the job's collections if necessary."""
        token = secrets.token_urlsafe(24)
        state_document = self._open_lease_document()
        client = state_document.client

        def acquire_lease(state: JobState) -> None:
            if state.lease and state.run:
                raise LeaseHeldError(state.run.id)
            # The previous holder may have died before archiving its run.
            _archive_latest_run(client, self._collections.runs, state)
            expiry_time = state.server_time + client.settings.lease_seconds
            state.lease = LeaseHolder(token=token, expires=expiry_time)
            state.run = record
            state.run_number += 1

        try:
            state_document.update_state(acquire_lease)
        except ArangoError as error:
            if error.error_number not in (errors.COLLECTION_NOT_FOUND, errors.FORBIDDEN):
                raise
            self.create_collections()
            state_document.update_state(acquire_lease)
        return _ArangoLease(state_document, self._collections.runs, self._keep_runs, token, record)

    def adopt_lease(self, token: str) -> Lease:
        """Return the lease that was acquired with `token`, or raise `LeaseLostError`."""
        state_document = self._open_lease_document()
        _, record = _require_lease(state_document.read_state(), token)
        return _ArangoLease(state_document, self._collections.runs, self._keep_runs, token, record)

    def find_run(self, run_id: str) -> RunRecord | None:
        """Return the record of the run `run_id`, or None if it is not in the history."""
        latest_record = self._fail_fast_document.read_state().run
        if latest_record is None or latest_record.id == run_id:
            return latest_record
        query = queries.make_documents_query(self._collections.runs, [run_id])
        documents = cursor.fetch_rows(self._fail_fast_client, query)
        return _parse_run_document(documents[0]) if documents else None

    def list_runs(self, limit: int, offset: int = 0) -> list[RunRecord]:
        """Return at most `limit` records, newest first, after skipping `offset` of them."""
        state = self._fail_fast_document.read_state()
        if state.run is None:
            return []
        records = [state.run][offset : offset + limit]
        if len(records) < limit:
            query = queries.make_runs_query(
                self._collections.runs,
                below_number=state.run_number,
                offset=max(offset - 1, 0),
                limit=limit - len(records),
            )
            records += map(_parse_run_document, cursor.fetch_rows(self._fail_fast_client, query))
        return records

    def read_totals(self) -> RunTotals:
        """Return the totals of all finished runs, including those pruned from the history."""
        return self._fail_fast_document.read_state().totals

    def request_cancel(self, run_id: str) -> bool:
        """Set the cancellation flag of the run `run_id`, and return whether that run is active."""

        def get_lease(state: JobState) -> LeaseHolder | None:
            return state.lease if state.run and state.run.id == run_id else None

        def set_cancel_flag(state: JobState) -> None:
            if lease := get_lease(state):
                lease.cancel = True

        if get_lease(self._fail_fast_document.read_state()) is None:
            return False
        return get_lease(self._state_document.update_state(set_cancel_flag)) is not None

    def _open_lease_document(self) -> StateDocument:
        """Return the state document, with a client that times out well before the lease expires."""
        return StateDocument(Client(self._client.settings, for_lease=True), self._collections.state)


class _ArangoLease(Lease):
    """A lease in the state document.

    Once expired it is lost, even if no other run has acquired it, because readers have already
    seen the run as failed.
    """

    def __init__(
        self,
        state_document: StateDocument,
        runs_collection: str,
        keep_runs: int,
        token: str,
        record: RunRecord,
    ) -> None:
        self.token = token
        self.record = record
        self._state_document = state_document
        self._runs_collection = runs_collection
        self._keep_runs = keep_runs

    def send_heartbeat(self, record: RunRecord | None = None) -> bool:
        """Renew the lease, save `record` if given, and return whether a cancel was requested."""
        lease_seconds = self._state_document.client.settings.lease_seconds

        def renew_lease(state: JobState) -> None:
            holder, stored_record = _require_lease(state, self.token)
            if holder.expires - state.server_time < _RENEWAL_FRACTION * lease_seconds:
                holder.expires = state.server_time + lease_seconds
            state.run = record or stored_record

        holder, _ = _require_lease(self._state_document.update_state(renew_lease), self.token)
        return holder.cancel

    def finish_run(self, record: RunRecord) -> None:
        """Save the final `record`, release the lease, and prune the history."""

        def release_lease(state: JobState) -> None:
            _require_lease(state, self.token)
            state.end_run(record)

        state = self._state_document.update_state(release_lease)
        client = self._state_document.client
        try:
            _archive_latest_run(client, self._runs_collection, state)
            _prune_history(client, self._runs_collection, state.run_number, self._keep_runs)
        except ArangoError as error:
            # The state document has the final record, and the next run archives and prunes.
            structlog.get_logger().warning("history not pruned", error=str(error))

    def close(self) -> None:
        """Do nothing, because the lease expires when the heartbeats stop."""


def _require_lease(state: JobState, token: str) -> tuple[LeaseHolder, RunRecord]:
    """Return the lease and the run in `state` if `token` holds it, or raise `LeaseLostError`."""
    if state.lease is None or state.run is None or state.lease.token != token:
        raise make_lease_lost_error()
    return state.lease, state.run


def _archive_latest_run(client: Client, runs_collection: str, state: JobState) -> None:
    """Copy the latest run in `state`, which has ended, to `runs_collection`."""
    if state.run:
        DocumentWriter(client).put_documents(
            runs_collection, [_make_run_document(state.run, state.run_number)]
        )


def _prune_history(
    client: Client, runs_collection: str, latest_number: int, keep_runs: int
) -> None:
    """Apply the retention policy for `keep_runs` to the runs numbered up to `latest_number`.

    The oldest are deleted, and the others are redacted if they may name deleted entities.
    """
    query = queries.make_runs_query(runs_collection, below_number=latest_number + 1)
    documents = cursor.fetch_rows(client, query)
    number_by_id = {document["_key"]: document["number"] for document in documents}
    records = [_parse_run_document(document) for document in documents]
    retained_by_id = {record.id: record for record in apply_retention(records, keep_runs)}
    redacted_documents = [
        _make_run_document(retained_by_id[record.id], number_by_id[record.id])
        for record in records
        if retained_by_id.get(record.id, record) != record
    ]
    pruned_ids = [run_id for run_id in number_by_id if run_id not in retained_by_id]
    document_writer = DocumentWriter(client)
    document_writer.put_documents(runs_collection, redacted_documents)
    document_writer.delete_documents(runs_collection, pruned_ids)


def _make_run_document(record: RunRecord, run_number: int) -> Document:
    return {"_key": record.id, "number": run_number, "record": record.model_dump_json()}


def _parse_run_document(document: Document) -> RunRecord:
    return RunRecord.model_validate_json(document["record"])
