"""The state document, which holds the lease, the latest run, the totals and the snapshot's root.

Only a write to a single document is atomic on a cluster. So everything that must change together
is in this document, which is updated by compare-and-swap on its revision.
"""

import secrets
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pydantic import BaseModel, Field, Json, ValidationError

from athena_analytics.errors import ErrorCode, InputError, LeaseLostError
from athena_analytics.hints import Hint
from athena_analytics.snapshot.blobs import Replicas
from athena_analytics.sources.arangodb import cursor, errors
from athena_analytics.sources.arangodb.client import Client, build_api_path
from athena_analytics.sources.arangodb.errors import ArangoError
from athena_analytics.stores.arangodb import queries
from athena_analytics.stores.run_record import RunRecord, RunTotals

STATE_KEY = "state"
FORMAT_VERSION = 4

_READABLE_FORMAT_VERSIONS = (1, 2, 3, FORMAT_VERSION)
_MAX_WRITE_IDS = 16


class LeaseHolder(BaseModel):
    """The token of the lease's holder, the lease's expiry time, and a cancellation flag."""

    token: str
    expires: float  # Seconds since the epoch, by the server's clock.
    cancel: bool = False


class StoredSnapshot(BaseModel):
    """The location of the stored result.

    Attributes:
        root: The keys of the catalogue's root.
        digest: The key of the single manifest of format 3, which has no `root`.
        folder: The directory that holds the blobs, or None for the state collection.
    """

    root: Replicas | None = None
    digest: str | None = None
    folder: str | None


class JobState(BaseModel):
    """The content of the state document.

    Records are stored as JSON strings, because the server reorders keys and converts 1.0 to 1.
    """

    format: int = FORMAT_VERSION
    lease: LeaseHolder | None = None
    run: Json[RunRecord] | None = None  # The active run, or else the latest.
    run_number: int = 0
    totals: Json[RunTotals] = Field(default_factory=RunTotals)
    result: Json[RunRecord] | None = None  # Unfinished while its run is writing back.
    snapshot: StoredSnapshot | None = None  # None for a result of format 1 or 2.
    folders: list[str] = []  # Every directory that may contain blobs.
    next_id: int = 0
    # Formats 1 and 2 only: each stage's `arrow_schema`, or None if it was partly overwritten.
    stages: dict[str, dict[str, Any] | None] = {}
    # The vertex collections whose schema rejects `topic_path`, each with a digest of that schema.
    refused_paths: dict[str, str] = {}
    # The ids of the latest writes. After a lost response they show whether a write was applied.
    writes: list[str] = []
    server_time: float = Field(0, exclude=True)  # Seconds since the epoch, when this was read.
    revision: str | None = Field(None, exclude=True)

    def get_legacy_record(self) -> RunRecord | None:
        """Return the record of a result of format 1 or 2, without its partly overwritten stages."""
        if self.result is None:
            return None
        intact_stages = {
            name: report
            for name, report in self.result.stages.items()
            if report.state != "done" or self.stages.get(name)
        }
        return self.result.model_copy(update={"stages": intact_stages})

    def end_run(self, record: RunRecord) -> None:
        """Release the lease, save the run's final `record`, and add it to the totals."""
        self.totals = self.totals.add_run(record)
        self.lease = None
        self.run = record
        if self.result and self.result.id == record.id and not self.result.is_finished:
            self.result = record


def make_lease_lost_error() -> LeaseLostError:
    """Return the exception for a run that no longer holds the lease."""
    hint = Hint("if the process was only stalled, raise {}", "lease_seconds")
    return LeaseLostError("The run lost its lease and stopped writing", hint)


class StateDocument:
    """Thread-safe access to the `JobState` that is stored in `collection`."""

    def __init__(self, client: Client, collection: str) -> None:
        self.client = client
        self._collection = collection
        self._update_lock = threading.Lock()

    def read_state(self) -> JobState:
        """Return the stored state, or an empty one if the collection does not exist.

        A run whose lease has expired appears as ended.
        """
        try:
            return self._fetch_state()
        except ArangoError as error:
            if error.error_number != errors.COLLECTION_NOT_FOUND:
                raise
            return JobState()

    def update_state(self, modify: Callable[[JobState], None]) -> JobState:
        """Apply `modify` to the stored state atomically and exactly once, and return the result.

        After a conflict, `modify` is called again with the newer state.
        """
        write_id = secrets.token_hex(8)

        def attempt_update() -> JobState:
            state = self._fetch_state()
            if write_id in state.writes:  # An earlier attempt succeeded, but its response was lost.
                return state
            original_json = state.model_dump_json(round_trip=True)
            modify(state)
            if state.model_dump_json(round_trip=True) != original_json:
                state.writes = [*state.writes, write_id][-_MAX_WRITE_IDS:]
                self._compare_and_swap(state)
            return state

        with self._update_lock:
            return self.client.call_with_retries(attempt_update)

    def _fetch_state(self) -> JobState:
        """Return the stored state, in which a run whose lease has expired is ended."""
        query = queries.make_state_query(self._collection, STATE_KEY)
        [row] = cursor.fetch_rows(self.client, query)
        document = row["state"] or {"format": FORMAT_VERSION}
        if document.get("format") not in _READABLE_FORMAT_VERSIONS:
            raise InputError(
                f"{self._collection} has format {document.get('format')}, but this version "
                f"supports formats up to {FORMAT_VERSION}; upgrade athena-analytics.",
                code=ErrorCode.UNSUPPORTED_STATE,
            )
        fields = document | {"format": FORMAT_VERSION}  # The next update stores this upgrade.
        try:
            state = JobState(**fields, server_time=row["now"], revision=document.get("_rev"))
        except ValidationError:
            raise InputError(
                f"The document {self._collection}/{STATE_KEY} is corrupt; restore it from a "
                "backup, or delete it.",
                code=ErrorCode.CORRUPT_DATA,
            ) from None
        if state.run and state.lease and state.lease.expires <= state.server_time:
            expiry_time = datetime.fromtimestamp(state.lease.expires, UTC)
            state.end_run(state.run.to_abandoned(expiry_time, state.result))
        return state

    def _compare_and_swap(self, state: JobState) -> None:
        """Store `state`, or raise a transient error if the stored revision is no longer its own."""
        path = build_api_path("document", self._collection)
        document = {**state.model_dump(mode="json", round_trip=True), "_key": STATE_KEY}
        send_document = partial(
            self.client.send_without_retries,
            f"write {self._collection}",
            body=document,
            written_collection=self._collection,
        )
        try:
            if state.revision is None:
                send_document("post", path)
            else:
                send_document("put", f"{path}/{STATE_KEY}", headers={"if-match": state.revision})
        except ArangoError as error:
            if error.error_number in (errors.CONFLICT, errors.DUPLICATE_KEY):
                error.is_transient = True  # The retry reads the other writer's state first.
            raise
