"""Routes that need no API key, and whose responses therefore contain no path, address or cause."""

import os
from pathlib import Path

from flask import Blueprint, Response, current_app, jsonify
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.interfaces.http.metrics import StoreCollector
from athena_analytics.interfaces.http.routes.openapi import build_document, operation
from athena_analytics.interfaces.http.status import StatusReader
from athena_analytics.interfaces.web.access import public
from athena_analytics.interfaces.web.lookup_audit import LookupAudit
from athena_analytics.settings.job import JobSettings
from athena_analytics.stores.result_store import Storage


class Health(BaseModel):
    """The response to a successful probe."""

    status: str = "ok"


def create_blueprint(settings: JobSettings, storage: Storage, audit: LookupAudit) -> Blueprint:
    """Return the blueprint of the probes, the metrics of `storage` and the OpenAPI document."""
    blueprint = Blueprint("probes", __name__)
    status_reader = StatusReader(storage)

    @blueprint.get("/health")
    @public
    @operation("probes_health", Health)
    def check_health() -> Health:
        """Check that the web process responds, without accessing the store."""
        return Health()

    @blueprint.get("/ready")
    @public
    @operation("probes_ready", Health, errors={503: "The store or the graph is unavailable."})
    def check_readiness() -> Health:
        """Check that the store and the graph are accessible, so that a run could start."""
        _, is_store_up = status_reader.read_status()
        if not is_store_up:
            raise AnalyticsError(
                "The database cannot be read; the service's log has the cause.",
                code=ErrorCode.IO_ERROR,
            )
        # A URL is not checked, or any client could make the service call the object store.
        if isinstance(settings.graph, Path) and not os.access(settings.graph, os.R_OK):
            raise AnalyticsError(
                "The graph's path does not exist or is not readable.", code=ErrorCode.FILE_NOT_FOUND
            )
        if settings.state and not os.access(settings.state.parent, os.W_OK):
            raise AnalyticsError(
                "The state file's directory does not exist or is not writable.",
                code=ErrorCode.IO_ERROR,
            )
        return Health()

    @blueprint.get("/metrics")
    @public
    @operation("probes_metrics", "text/plain")
    def get_metrics() -> Response:
        """Return the metrics in the Prometheus text format."""
        body = generate_latest(StoreCollector(status_reader)) + generate_latest(audit.registry)
        return Response(body, content_type=CONTENT_TYPE_PLAIN_0_0_4)

    @blueprint.get("/openapi.json")
    @public
    @operation("probes_description", "application/json")
    def get_openapi_document() -> Response:
        """Return this OpenAPI document."""
        return jsonify(build_document(current_app))

    return blueprint
