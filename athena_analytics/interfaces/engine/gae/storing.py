"""Inserting the results of jobs into an ArangoDB collection."""

import secrets
from collections.abc import Sequence
from typing import Any

import pyarrow.compute as pc
import structlog

from athena_analytics.errors import AnalyticsError, UsageError
from athena_analytics.interfaces.engine.gae.algorithms import JobResult
from athena_analytics.interfaces.engine.gae.bodies import StoreResultsBody
from athena_analytics.interfaces.engine.gae.responses import GraphOrigin
from athena_analytics.interfaces.engine.jobs import EngineJob
from athena_analytics.interfaces.web.application import JsonObject
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.sources.arangodb.client import Client, build_api_path
from athena_analytics.sources.arangodb.errors import ArangoError, make_arango_error
from athena_analytics.stores.arangodb.documents import DocumentWriter

log = structlog.get_logger()

# ArangoDB's errors for a `_key` in a collection that disallows user keys, or has other shard keys.
_KEY_REJECTED_ERROR_NUMBERS = (1222, 1466)


def insert_results(
    results: dict[str, JobResult], collection: str, settings: ArangoSettings, job: EngineJob[Any]
) -> None:
    """Insert one new document per vertex into `collection`, with its `id` and its values.

    The document keys are unique to this call and deterministic within it, so a retried write is
    idempotent. If `collection` rejects user keys, the documents are inserted without keys.

    Args:
        results: The results to store, by attribute name. All must have the same vertex ids.
        collection: The name of an existing collection.
        settings: The connection settings, and the batch size.
        job: Receives the progress reports.
    """
    vertex_ids, *other_id_arrays = (result.ids for result in results.values())
    if not all(ids is vertex_ids or ids.equals(vertex_ids) for ids in other_id_arrays):
        raise UsageError("The results of job_ids have different vertex ids; store them separately.")
    client = Client(settings)
    # The server also resolves a numeric collection id, which would bypass every check of names.
    properties = client.send_with_retries(
        f"find {collection}", "get", build_api_path("collection", collection)
    )
    if properties.get("name") != collection:
        raise UsageError(
            f"target_collection {collection!r} must be a collection's name, not its id."
        )

    document_api = DocumentWriter(client)
    key_prefix = secrets.token_hex(8)
    columns = {"id": vertex_ids} | {name: result.values for name, result in results.items()}
    accepts_keys = True
    for offset in range(0, len(vertex_ids), settings.write_batch):
        job.report_progress("storing", offset, len(vertex_ids))
        documents = _build_documents(columns, offset, settings.write_batch)
        if accepts_keys:
            keyed_documents = [
                document | {"_key": f"{key_prefix}-{row_index}"}
                for row_index, document in enumerate(documents, offset)
            ]
            try:
                document_api.put_documents(collection, keyed_documents)
            except ArangoError as error:
                if error.error_number not in _KEY_REJECTED_ERROR_NUMBERS:
                    raise
                accepts_keys = False
        if not accepts_keys:
            _insert_without_retry(client, collection, documents)


def warn_if_target_is_source(
    body: StoreResultsBody,
    origins: Sequence[GraphOrigin],
    results: dict[str, JobResult],
    job: EngineJob[Any],
) -> None:
    """Warn in `job` and in the log if a result's graph was loaded from `body.target_collection`.

    `origins` has the origin of each of `results`, in the same order.
    """
    collection = body.target_collection

    def was_loaded_from_target(origin: GraphOrigin, result: JobResult) -> bool:
        if origin.database != body.database:
            return False
        if collection in origin.collections:
            return True
        # A query plan omits the collections that a traversal reaches, but the vertex ids name them.
        return bool(pc.starts_with(result.ids, f"{collection}/").true_count)

    if any(map(was_loaded_from_target, origins, results.values(), strict=True)):
        job.warnings.append(
            f"The graph was loaded from {collection!r}. Results are inserted as new documents, so "
            "the next load will read them as part of the graph; use a separate collection."
        )
        log.warning("storing into the graph's own collection", job=job.id, collection=collection)


def _build_documents(columns: dict[str, Any], offset: int, row_count: int) -> list[JsonObject]:
    """Return up to `row_count` rows of the Arrow arrays `columns`, from `offset`, as documents."""
    value_lists = [
        column.slice(offset, row_count).to_pylist(maps_as_pydicts="strict")
        for column in columns.values()
    ]
    return [dict(zip(columns, row, strict=True)) for row in zip(*value_lists, strict=True)]


def _insert_without_retry(client: Client, collection: str, documents: list[JsonObject]) -> None:
    """Insert `documents`, which have no keys, in one attempt. A retry could add duplicates."""
    action = f"write {collection}"
    try:
        for outcome in client.send_without_retries(
            action, "post", build_api_path("document", collection), documents
        ):
            if outcome.get("error"):
                raise make_arango_error(action, outcome)
    except ArangoError as error:
        raise AnalyticsError(
            f"{error.cause.rstrip('.')}. {collection!r} generates its own keys, so the write was "
            "not retried, and the results may be partly stored.",
            code=error.code,
        ) from None
