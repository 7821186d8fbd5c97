"""Routes that read the stored result: one for each query in the catalogue."""

from collections.abc import Callable
from typing import Any

from flask import Blueprint, Response, g, request
from flask.blueprints import BlueprintSetupState
from pydantic import BaseModel, create_model, model_validator
from werkzeug.exceptions import Conflict, NotFound
from werkzeug.routing import PathConverter

from athena_analytics.errors import NotInResultError, ResultTooOldError
from athena_analytics.hints import format_as_json_field
from athena_analytics.interfaces.http.routes.openapi import API_PREFIX, operation
from athena_analytics.interfaces.web.lookup_audit import LookupAudit
from athena_analytics.queries.catalogue import QUERIES
from athena_analytics.queries.declaration import Query
from athena_analytics.queries.text import format_for_prompt
from athena_analytics.scopes import ScopeFilter
from athena_analytics.stores.result_store import Storage

_JSON_MEDIA_TYPE = "application/json"
_TEXT_MEDIA_TYPE = "text/plain"
_ERROR_DESCRIPTIONS = {
    404: "The result has no such scope, entity, topic, stage or run.",
    409: "An earlier release stored the result without the data for this query. Trigger a run.",
}


class _IdConverter(PathConverter):
    """Matches any id in a URL path. An id may start with a slash, or contain a line break."""

    regex = r"[\s\S]+?"
    part_isolating = False


def create_blueprint(storage: Storage, audit: LookupAudit) -> Blueprint:
    """Return a blueprint with one route for each query, which reads the result in `storage`."""
    blueprint = Blueprint("lookups", __name__, url_prefix=API_PREFIX)

    @blueprint.record_once
    def register_converter(state: BlueprintSetupState) -> None:
        state.app.url_map.converters["text"] = _IdConverter

    for declaration in QUERIES:
        rule = declaration.route.replace("<", "<text:")
        view = _create_view(declaration, storage, audit)
        blueprint.add_url_rule(rule, declaration.name, view, methods=[declaration.http_method])
    return blueprint


def _create_view(
    declaration: Query, storage: Storage, audit: LookupAudit
) -> Callable[..., Response]:
    """Return a view that executes the query `declaration`, and responds in JSON or plain text."""

    def execute_query(query: Any = None, body: Any = None, **_path_arguments: str) -> Any:
        arguments = query or body
        requested = ScopeFilter(arguments.tenant, arguments.user)
        try:
            with audit.authorise_lookup(g.caller, declaration, requested) as scope_filter:
                arguments = arguments.model_copy(update=scope_filter._asdict())
                result = declaration.execute_request(storage, arguments)
        except NotInResultError as error:
            raise NotFound(str(error.set_hint_formatter(format_as_json_field))) from error
        except ResultTooOldError as error:
            raise Conflict(str(error)) from error
        media_type = request.accept_mimetypes.best_match([_JSON_MEDIA_TYPE, _TEXT_MEDIA_TYPE])
        if media_type == _TEXT_MEDIA_TYPE:
            return Response(format_for_prompt(result), mimetype=_TEXT_MEDIA_TYPE)
        return result

    execute_query.__doc__ = declaration.summary
    operation_id = f"lookups_{declaration.name}"
    if declaration.http_method == "POST":
        decorator = operation(
            operation_id,
            declaration.response_type,
            body_model=declaration.build_request_model(is_http=True),
            extra_media_type=_TEXT_MEDIA_TYPE,
        )
    else:
        decorator = operation(
            operation_id,
            declaration.response_type,
            query_model=_create_url_model(declaration),
            errors=_ERROR_DESCRIPTIONS,
            extra_media_type=_TEXT_MEDIA_TYPE,
        )
    return decorator(execute_query)


def _create_url_model(declaration: Query) -> type[BaseModel]:
    """Return the parameter model of `declaration`, extended to read the whole URL.

    It also reads path parameters, and every value of a repeated key, as in `?ids=a&ids=b`.
    """
    list_names = [parameter.name for parameter in declaration.parameters if parameter.is_repeatable]

    def add_url_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
        lists = {name: request.args.getlist(name) for name in list_names if name in arguments}
        return arguments | lists | (request.view_args or {})

    base_model = declaration.build_request_model(is_http=True)
    validators: dict[str, Any] = {
        "add_url_arguments": model_validator(mode="before")(staticmethod(add_url_arguments))
    }
    return create_model(base_model.__name__, __base__=base_model, __validators__=validators)
