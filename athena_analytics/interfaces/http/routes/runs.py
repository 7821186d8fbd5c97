"""Routes that trigger, list and cancel runs, and forget scopes."""

import operator
from typing import Any

import structlog
from flask import Blueprint, Response, g, request
from pydantic import BaseModel, Field
from werkzeug.exceptions import NotFound

from athena_analytics.errors import ErrorCode, LeaseHeldError
from athena_analytics.interfaces.http.routes.openapi import API_PREFIX, Problem, operation
from athena_analytics.interfaces.http.worker.launcher import Launcher
from athena_analytics.interfaces.web.credentials import Caller, PermissionDeniedError
from athena_analytics.pipeline.forget import Forgotten, forget_scopes
from athena_analytics.queries.declaration import TENANT_HELP, USER_HELP
from athena_analytics.scopes import ScopeFilter
from athena_analytics.settings.job import JobSettings
from athena_analytics.stores.result_store import Storage
from athena_analytics.stores.run_record import RunRecord

log = structlog.get_logger()

_RUN_NOT_FOUND = "The run does not exist, or was pruned from the run log."
_RUN_ACTIVE = "Another run is active."
_MAX_QUOTED_ID_CHARACTERS = 100
# Athena's credentials may use these routes, on the scopes that they own.
_OWNER_ENDPOINTS = ("runs.trigger_run", "runs.remove_scopes")


class ScopeRequest(BaseModel, extra="forbid", strict=True):
    """The scopes to which a request applies."""

    tenant: str | None = Field(None, description=TENANT_HELP)
    user: str | None = Field(None, description=USER_HELP)


class TriggerRequest(ScopeRequest):
    """The options of one run. Only the operator can set the graph, the store and the limits."""

    stages: list[str] | None = Field(None, description="Replaces the service's list of stages.")
    params: dict[str, dict[str, Any]] = Field({}, description="Parameters, by stage name.")
    dry_run: bool = Field(False, description=JobSettings.model_fields["dry_run"].description)
    allow_shrink: bool = Field(
        False, description=JobSettings.model_fields["allow_shrink"].description
    )

    def override_settings(self, settings: JobSettings) -> JobSettings:
        """Return `settings` with this request's options. A flag can be enabled but not disabled."""
        enabled_flags = {flag: True for flag in ("dry_run", "allow_shrink") if getattr(self, flag)}
        return settings.override_stages(self.stages, self.params).model_copy(update=enabled_flags)


class Accepted(BaseModel):
    """The request was accepted. The record of the run `run_id` shows its progress."""

    success: bool = True
    message: str
    run_id: str


class RunsQuery(BaseModel, extra="forbid"):
    """The pagination parameters of the run list."""

    limit: int = Field(20, ge=1, le=200, description="The max number of runs to return.")
    offset: int = Field(0, ge=0, le=10**9, description="The number of runs to skip.")


class RunsPage(BaseModel):
    """One page of run records, newest first."""

    runs: list[RunRecord]
    next_offset: int | None = Field(description="The next page's offset, or null on the last page.")
    read_only: bool = Field(
        False, exclude_if=operator.not_, description="Present if the request's key is read-only."
    )


def create_blueprint(settings: JobSettings, storage: Storage, launcher: Launcher) -> Blueprint:
    """Return the blueprint of the routes that control runs.

    Args:
        settings: The settings of every run, before a trigger's overrides.
        storage: The run log and the result store.
        launcher: Starts the triggered runs.
    """
    blueprint = Blueprint("runs", __name__, url_prefix=API_PREFIX)

    @blueprint.before_request
    def check_permission() -> None:
        caller: Caller = g.caller
        if caller.kind == "read_key" and request.method not in ("GET", "HEAD"):
            raise PermissionDeniedError(
                f"The key is read-only; this {request.method} request needs the API key."
            )
        if not caller.may_read_runs and request.endpoint not in _OWNER_ENDPOINTS:
            raise PermissionDeniedError("Only the operator's keys may read or cancel runs.")

    @blueprint.post("/trigger")
    @operation(
        "runs_trigger",
        Accepted,
        body_model=TriggerRequest,
        errors={409: _RUN_ACTIVE},
    )
    def trigger_run(body: TriggerRequest) -> Accepted | Response:
        """Start a run in the background."""
        scope_filter = _authorise_change(body)
        try:
            record = launcher.start_run(
                body.override_settings(settings).restrict_to_scopes(*scope_filter)
            )
        except LeaseHeldError as error:
            return _report_active_run(error)
        return Accepted(message="Graph analytics triggered in background", run_id=record.id)

    @blueprint.post("/forget")
    @operation(
        "runs_forget",
        Forgotten,
        body_model=ScopeRequest,
        errors={409: _RUN_ACTIVE},
    )
    def remove_scopes(body: ScopeRequest) -> Forgotten | Response:
        """Remove a tenant's or a user's scopes from the stored result, synchronously."""
        scope_filter = _authorise_change(body)
        try:
            return forget_scopes(storage, scope_filter, settings.deadline)
        except LeaseHeldError as error:
            return _report_active_run(error)

    @blueprint.get("/runs")
    @operation("runs_page", RunsPage, query_model=RunsQuery)
    def list_runs(query: RunsQuery) -> RunsPage:
        """List run records, newest first."""
        records = storage.log.list_runs(query.limit + 1, query.offset)
        has_next_page = len(records) > query.limit
        return RunsPage(
            runs=records[: query.limit],
            next_offset=query.offset + query.limit if has_next_page else None,
            read_only=g.caller.kind == "read_key",
        )

    @blueprint.get("/runs/<run_id>")
    @operation("runs_one", RunRecord, errors={404: _RUN_NOT_FOUND})
    def get_run(run_id: str) -> RunRecord:
        """Return the record of the run `run_id`."""
        return _require_record(storage, run_id)

    @blueprint.post("/runs/<run_id>/cancel")
    @operation(
        "runs_cancel",
        Accepted,
        errors={404: _RUN_NOT_FOUND, 409: "The run has already finished."},
    )
    def cancel_run(run_id: str) -> Accepted | Response:
        """Request cancellation of the active run `run_id`, whichever process started it."""
        if not storage.log.request_cancel(run_id):
            state = _require_record(storage, run_id).state
            message = f"Run {run_id} has already finished with the state {state!r}."
            return _make_conflict_response(message, ErrorCode.CONFLICT, run_id)
        log.info("cancel requested", run_id=run_id)
        return Accepted(message="Cancel requested", run_id=run_id)

    return blueprint


def _authorise_change(body: ScopeRequest) -> ScopeFilter:
    """Return the scopes to which `body` applies for the caller, or raise PermissionDeniedError."""
    caller: Caller = g.caller
    scope_filter = caller.restrict_filter(ScopeFilter(body.tenant, body.user))
    if caller.kind != "operator":
        if not scope_filter.tenant:
            raise PermissionDeniedError("Only the API key may act on all scopes; pass `tenant`.")
        if options := body.model_dump(exclude_defaults=True, exclude=set(ScopeFilter._fields)):
            raise PermissionDeniedError(f"Only the API key may pass {', '.join(options)}.")
    log.info(
        "change requested", route=request.endpoint, credential=caller.kind, **scope_filter._asdict()
    )
    return scope_filter


def _report_active_run(error: LeaseHeldError) -> Response:
    """Return the 409 for `error`. It describes the active run only to the operator."""
    if g.caller.may_read_runs:
        return _make_conflict_response(str(error), error.code, error.run_id)
    return _make_conflict_response(f"{_RUN_ACTIVE} Retry later.", error.code, None)


def _require_record(storage: Storage, run_id: str) -> RunRecord:
    """Return the record of the run `run_id`, or raise NotFound."""
    if record := storage.log.find_run(run_id):
        return record
    quoted_id = repr(run_id[:_MAX_QUOTED_ID_CHARACTERS])
    raise NotFound(f"Run {quoted_id} does not exist, or was pruned from the run log.")


def _make_conflict_response(message: str, code: ErrorCode, run_id: str | None) -> Response:
    body = Problem(error=message, code=code, run_id=run_id).model_dump_json()
    return Response(body, 409, mimetype="application/json")
