"""Label propagation with the server's Pregel framework, which ArangoDB had up to version 3.11."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from athena_analytics.analysis.schemas import TEXT
from athena_analytics.errors import AnalyticsError, BackendUnavailableError, ErrorCode
from athena_analytics.hints import Hint
from athena_analytics.runtime.progress import Progress
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.arangodb import aql, batches, errors, layout
from athena_analytics.sources.arangodb.client import Client, build_api_path
from athena_analytics.sources.arangodb.errors import ArangoError
from athena_analytics.sources.propagation import ServerPropagationResult

POLL_SECONDS = 2.0

_PROGRESS_REPORTS_PER_POLL = 10
_PREGEL_API = "control_pregel"
_UNSUPPORTED_API_STATUSES = (404, 405, 501)
_RESULT_TTL_SECONDS = 1800  # Frees the server's memory if this process dies before deleting a job.
_FAILED_STATES = ("canceled", "fatal error")  # A job can recover from any other, even `in error`.
# Maps the keys of a run record's `backend_details` to the fields of a job's status.
_STATUS_FIELD_BY_METRIC = {
    "supersteps": "gss",
    "runtime": "totalRuntime",
    "vertex_count": "vertexCount",
    "edge_count": "edgeCount",
}


class ArangoPregel:
    """A `PropagationServer` that runs Pregel jobs in ArangoDB."""

    def __init__(self, settings: ArangoSettings) -> None:
        self._client = Client(settings)

    @contextmanager
    def start_propagation(
        self, selection: Selection, max_rounds: int
    ) -> Iterator[Callable[[Progress], ServerPropagationResult]]:
        """Start a job on the graph of `selection`, and yield a function that waits for its result.

        The job runs for at most `max_rounds` supersteps, and is deleted when the block exits.

        Raises:
            BackendUnavailableError: The server has no Pregel, or cannot run it on this graph or for
            this user.
        """
        self._require_pregel()
        # Only the coordinator that started a job can return its result.
        coordinator = self._client.pin_coordinator()
        job_id = _start_job(coordinator, selection, max_rounds)

        def wait_for_result(progress: Progress) -> ServerPropagationResult:
            status = _wait_for_job(coordinator, job_id, max_rounds, progress)
            metrics = {name: status.get(field) for name, field in _STATUS_FIELD_BY_METRIC.items()}
            labels = _read_labels(coordinator, job_id, status.get("vertexCount", 0), progress)
            has_converged = status["gss"] < max_rounds
            return ServerPropagationResult(labels, has_converged, {"pregel_job": job_id, **metrics})

        try:
            yield wait_for_result
        finally:
            coordinator.release_resource(build_api_path(_PREGEL_API, job_id))

    def _require_pregel(self) -> None:
        """Raise `BackendUnavailableError` if the server has no Pregel API."""
        try:
            self._client.send_with_retries("list Pregel jobs", "get", build_api_path(_PREGEL_API))
        except ArangoError as error:
            if error.status in _UNSUPPORTED_API_STATUSES:
                raise BackendUnavailableError(
                    "the server has no Pregel API, which 3.12 removed."
                ) from None
            # A user who may not list jobs may still be allowed to start one.
            if error.error_number != errors.FORBIDDEN:
                raise


def _start_job(coordinator: Client, selection: Selection, max_rounds: int) -> str:
    """Start label propagation on the graph of `selection`, and return the job's id."""
    if selection.relations or selection.min_confidence is not None:
        raise BackendUnavailableError("it cannot filter edges by relation or confidence.")
    if selection.uses_time:
        raise BackendUnavailableError("it cannot decay or filter edges by timestamp.")
    selection = layout.find_graph(coordinator, selection).selection
    body = {
        "algorithm": "labelpropagation",
        "vertexCollections": selection.vertex_collections,
        "edgeCollections": selection.edge_collections,
        "params": {"store": False, "maxGSS": max_rounds, "ttl": _RESULT_TTL_SECONDS},
    }
    try:
        # A retry could start a second job, and each job holds the whole graph in memory.
        return str(
            coordinator.send_without_retries(
                "start Pregel", "post", build_api_path(_PREGEL_API), body
            )
        )
    except ArangoError as error:
        if error.error_number == errors.BAD_PARAMETER:
            raise BackendUnavailableError(
                f"the graph is not sharded as Pregel requires: {error}"
            ) from None
        if error.error_number == errors.FORBIDDEN:
            raise BackendUnavailableError(
                f"user {coordinator.settings.user!r} may not start a job, which can require "
                "Administrate access to the database."
            ) from None
        if error.is_transient:
            raise BackendUnavailableError(
                f"the coordinator did not confirm the start of the job: {error.cause}"
            ) from None
        raise


@contextmanager
def _translate_job_loss(job_id: str) -> Iterator[None]:
    """Raise `BackendUnavailableError` if the block loses the job `job_id` or its coordinator."""
    try:
        yield
    except ArangoError as error:
        if error.is_transient or error.status == 404:
            raise BackendUnavailableError(
                f"job {job_id} or its coordinator was lost: {error.cause}"
            ) from None
        raise


def _wait_for_job(
    coordinator: Client, job_id: str, max_rounds: int, progress: Progress
) -> dict[str, Any]:
    """Poll job `job_id` until it is done, and return its final status."""
    while True:
        with _translate_job_loss(job_id):
            status: dict[str, Any] = coordinator.send_with_retries(
                f"read the status of Pregel job {job_id}",
                "get",
                build_api_path(_PREGEL_API, job_id),
            )
        state = status["state"]
        if state == "done":
            return status
        if state in _FAILED_STATES:
            raise AnalyticsError(
                f"Pregel job {job_id} ended in state {state!r}.",
                Hint("see the server's log, or use {}", "backend", "local"),
                code=ErrorCode.SERVER_ERROR,
            )
        for _ in range(_PROGRESS_REPORTS_PER_POLL):
            progress(f"Pregel: {state}", status.get("gss", 0), max_rounds)
            time.sleep(POLL_SECONDS / _PROGRESS_REPORTS_PER_POLL)


def _read_labels(
    coordinator: Client, job_id: str, expected_count: int, progress: Progress
) -> Iterator[pa.RecordBatch]:
    """Yield the result of job `job_id` as batches with the columns `_id` and `group`.

    Raises:
        BackendUnavailableError: The result is lost, or is empty although `expected_count` is
        positive.
    """
    schema = pa.schema([("i", TEXT), ("c", pa.int64())])
    query = aql.make_pregel_result_query(job_id)
    row_count = 0
    with _translate_job_loss(job_id):
        for batch in batches.read_batches(coordinator, [query], schema):
            labels = batch.drop_null().rename_columns(["_id", "group"])
            row_count += len(labels)
            progress("reading Pregel's result", row_count)
            yield labels
    if expected_count and not row_count:
        raise BackendUnavailableError(f"the coordinator has no result for job {job_id}.")
