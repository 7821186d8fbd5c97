"""Creates the job's collections and indexes, and reads the properties that affect its writes."""

import json
from typing import Any

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.arangodb import errors
from athena_analytics.sources.arangodb.client import Client, build_api_path
from athena_analytics.sources.arangodb.errors import ArangoError
from athena_analytics.sources.arangodb.layout import JobCollections, describe_collection
from athena_analytics.stores.arangodb.documents import hash_to_key

RESULT_OWNER_NAMES = "tenant", "user"  # The owner attributes of topic and stage documents.

_REPLICATION_PROPERTIES = "replicationFactor", "writeConcern"


def get_required_indexes(job_collections: JobCollections) -> dict[str, list[list[str]]]:
    """Return, for each of `job_collections` in order of creation, the fields of its indexes.

    The state collection is created last, so its existence implies that of the others.
    """
    return {
        job_collections.runs: [["number"]],
        job_collections.communities: [["size"], list(RESULT_OWNER_NAMES)],
        job_collections.stages: [["stage"], list(RESULT_OWNER_NAMES)],
        job_collections.state: [],
    }


def create_job_collections(
    client: Client, job_collections: JobCollections, selection: Selection
) -> dict[str, bool]:
    """Create those of `job_collections` and of their indexes that do not exist.

    A new collection is replicated like the most replicated vertex collection of `selection`.

    Returns:
        For each collection, whether it was missing.
    """
    required_indexes = get_required_indexes(job_collections)
    was_missing = {}
    try:
        for collection, indexes in required_indexes.items():
            was_missing[collection] = describe_collection(client, collection) is None
            if was_missing[collection]:
                _create_collection(client, collection, selection)
            if indexes:
                _create_missing_indexes(client, collection, indexes)
    except ArangoError as error:
        if error.error_number != errors.FORBIDDEN:
            raise
        raise AnalyticsError(
            f"User {client.settings.user!r} has no permission to create or read "
            f"{', '.join(required_indexes)}; run `athena-analytics init` as a user with "
            "Administrate access to the database, and grant Read/Write on these collections.",
            code=ErrorCode.PERMISSION_DENIED,
        ) from None
    return was_missing


def read_schema_digest(client: Client, collection: str) -> str:
    """Return a hash of the validation schema of `collection`."""
    validation_schema = _read_properties(client, collection).get("schema")
    return hash_to_key(json.dumps(validation_schema, sort_keys=True))


def count_shards(client: Client, collection: str) -> int:
    """Return the number of shards of `collection`, which is 1 on a single server."""
    return int(_read_properties(client, collection).get("numberOfShards", 1))


def _read_properties(client: Client, collection: str) -> dict[str, Any]:
    return describe_collection(client, collection, "properties") or {}


def _read_max_replication(client: Client, selection: Selection) -> dict[str, int]:
    """Return the replication properties of the most replicated vertex collection of `selection`.

    The result is empty on a single server.
    """
    candidates = []
    for collection in selection.vertex_collections:
        properties = _read_properties(client, collection)
        values: list[Any] = [properties.get(name) for name in _REPLICATION_PROPERTIES]
        # The replication factor of a SatelliteCollection is a string.
        if all(isinstance(value, int) for value in values):
            candidates.append(values)
    if not candidates:
        return {}
    return dict(zip(_REPLICATION_PROPERTIES, max(candidates), strict=True))


def _create_collection(client: Client, collection: str, selection: Selection) -> None:
    body = {"name": collection, **_read_max_replication(client, selection)}
    try:
        client.send_with_retries(f"create {collection}", "post", build_api_path("collection"), body)
    except ArangoError as error:
        # A concurrent run, or an earlier attempt of this request, may have created it.
        if error.error_number != errors.DUPLICATE_NAME:
            raise


def _create_missing_indexes(client: Client, collection: str, indexes: list[list[str]]) -> None:
    operation = f"index {collection}"
    params = {"collection": collection}
    response = client.send_with_retries(operation, "get", build_api_path("index"), params=params)
    existing_indexes = [index["fields"] for index in response["indexes"]]
    for fields in indexes:
        if fields in existing_indexes:
            continue
        body = {"type": "persistent", "fields": fields, "inBackground": True}
        try:
            client.send_with_retries(
                operation, "post", build_api_path("index"), body, params=params
            )
        except ArangoError as error:
            # Formats before 4 had no owner index. The job scans instead, until `init` creates it.
            is_optional = fields == list(RESULT_OWNER_NAMES)
            if not (is_optional and error.error_number == errors.FORBIDDEN):
                raise
