"""Routes with which the page finds out whose credential it has, and the figures of one scope."""

from datetime import datetime

from flask import Blueprint, g
from pydantic import BaseModel, Field
from werkzeug.exceptions import NotFound

from athena_analytics.errors import NotInResultError
from athena_analytics.hints import format_as_json_field
from athena_analytics.interfaces.http.routes.openapi import API_PREFIX, operation
from athena_analytics.interfaces.http.routes.runs import ScopeRequest
from athena_analytics.interfaces.web.credentials import Caller
from athena_analytics.scopes import ScopeFilter
from athena_analytics.stores.result_store import Storage
from athena_analytics.stores.run_record import RunState
lazy from athena_analytics.queries.reader import ScopeReader
lazy from athena_analytics.queries.stages import list_rankable_stages


class CallerInfo(BaseModel):
    """The kind of the request's credential, and the owners that it fixes."""

    credential: str = Field(
        description="`operator`, `read_key`, `service_key`, `tenant_key` or `token`."
    )
    tenant: str | None
    user: str | None


class ScopeFigures(BaseModel):
    """The fields of a run record that describe only one scope."""

    id: str
    state: RunState
    error: str | None
    finished_at: datetime | None
    backend: str | None
    directed: bool
    vertex_count: int | None
    edge_count: int | None
    lone_count: int | None
    community_count: int | None
    topic_counts: list[int] | None
    bridge_count: int | None
    duplicate_count: int | None
    modularity: float | None


class ScopeOverview(BaseModel):
    """One scope's figures, which are null before any run, and the stages that `top` can rank."""

    result: ScopeFigures | None
    stages: list[str]


def create_blueprint(storage: Storage) -> Blueprint:
    """Return the blueprint of `/caller` and `/scope`, which reads the result in `storage`."""
    blueprint = Blueprint("caller", __name__, url_prefix=API_PREFIX)

    @blueprint.get("/caller")
    @operation("caller_info", CallerInfo)
    def describe_caller() -> CallerInfo:
        """Describe the request's credential."""
        caller: Caller = g.caller
        return CallerInfo(credential=caller.kind, **caller.scope_filter._asdict())

    @blueprint.get("/scope")
    @operation(
        "caller_scope",
        ScopeOverview,
        query_model=ScopeRequest,
        errors={404: "The result has no such scope."},
    )
    def describe_scope(query: ScopeRequest) -> ScopeOverview:
        """Return the figures of one scope."""
        reader = ScopeReader(
            storage, g.caller.restrict_filter(ScopeFilter(query.tenant, query.user))
        )
        try:
            record = reader.record
        except NotInResultError as error:
            raise NotFound(str(error.set_hint_formatter(format_as_json_field))) from error
        return ScopeOverview(
            result=ScopeFigures(**dict(record)) if record else None,
            stages=list_rankable_stages(reader),
        )

    return blueprint
