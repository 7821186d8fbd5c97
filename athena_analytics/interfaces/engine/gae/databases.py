"""The databases and collections that a request may access. It can never choose the server."""

from collections.abc import Sequence
from dataclasses import astuple

from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.hints import Hint
from athena_analytics.interfaces.engine.arango_users import Principal
from athena_analytics.interfaces.engine.gae.bodies import DatabaseBody
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.arangodb.client import Client
from athena_analytics.sources.arangodb.layout import JobCollections, find_graph


class DatabasePolicy:
    """Restricts the ArangoDB access of requests.

    Args:
        settings: The operator's connection settings.
        allowed_databases: The databases that requests may name.
        job_selection: The nightly job's graph, whose collections requests must not write.
    """

    def __init__(
        self, settings: ArangoSettings, allowed_databases: Sequence[str], job_selection: Selection
    ) -> None:
        self._settings = settings
        self._allowed_databases = allowed_databases
        self._job_selection = job_selection

    def resolve_settings(self, body: DatabaseBody, principal: Principal) -> ArangoSettings:
        """Return the connection settings for `body`, with the credentials of `principal`.

        `body.batch_size` can lower the operator's batch sizes, but not raise them.

        Raises:
            UsageError: No server is configured, or `body.database` is not allowed.
        """
        if not self._settings.url:
            raise UsageError(
                "No ArangoDB server is configured; start the engine with ARANGODB_URL set.",
                code=ErrorCode.INVALID_SETTING,
            )
        if body.database not in self._allowed_databases:
            raise UsageError(
                f"The database {body.database!r} is not allowed",
                Hint("ask the operator to add it to {}", "engine_databases"),
                code=ErrorCode.PERMISSION_DENIED,
            )
        settings = principal.apply_credentials(self._settings, body.database)
        if not body.batch_size:
            return settings
        batch_sizes = {
            "read_batch": min(settings.read_batch, body.batch_size),
            "write_batch": min(settings.write_batch, body.batch_size),
        }
        return settings.model_copy(update=batch_sizes)

    def validate_target_collection(self, collection: str) -> None:
        """Raise UsageError if `collection` is a system one, or the job's in any database."""
        selection = self._job_selection
        result_collections = astuple(
            JobCollections.from_selection(selection, self._settings.prefix)
        )
        if selection.named_graph:  # Not cached, because the graph may gain a collection.
            selection = find_graph(Client(self._settings, fail_fast=True), selection).selection
        graph_collections = (*selection.vertex_collections, *selection.edge_collections)
        if collection in graph_collections or collection in result_collections:
            reason = "is used by the nightly job"
        elif collection.startswith("_"):
            reason = "is a system collection"
        else:
            return
        raise UsageError(
            f"target_collection {collection!r} {reason}; store results in a separate collection.",
            code=ErrorCode.PERMISSION_DENIED,
        )
