"""A decorator that declares a route's models, and the OpenAPI document generated from them."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from flask import Flask, Response
from pydantic import BaseModel, Field
from pydantic.json_schema import JsonSchemaMode, models_json_schema
from werkzeug.routing import Rule

from athena_analytics.errors import ErrorCode
from athena_analytics.interfaces.web.access import is_public
from athena_analytics.interfaces.web.application import JsonObject
from athena_analytics.interfaces.web.inputs import parse_body, parse_query

API_PREFIX = "/api/v1/admin/analytics"

_PATH_PARAMETER_PATTERN = re.compile(r"<(?:[^:>]+:)?(\w+)>")
_PROTECTED_ROUTE_ERRORS = {
    401: "The key or the token is missing or invalid.",
    403: "The credential does not allow the request.",
    503: "The store is unavailable.",
}


class Problem(BaseModel):
    """The body of every error response."""

    success: bool = False
    error: str = Field(description="A message for people. It may change in any release.")
    code: ErrorCode = Field(description="The cause of `error`, for programs. It is stable.")
    run_id: str | None = Field(None, description="With status 409: the id of the conflicting run.")


class _EmptyQuery(BaseModel, extra="forbid"):
    """Rejects every query parameter, for a route whose options belong in the JSON body.

    If `?dry_run=true` were ignored, the request would start a run that stores its result.
    """


@dataclass(frozen=True)
class _Operation:
    """The arguments of the `operation` decorator."""

    operation_id: str
    response_type: type[BaseModel] | str
    query_model: type[BaseModel] | None
    body_model: type[BaseModel] | None
    errors: Mapping[int, str]
    extra_media_type: str | None


def operation(
    operation_id: str,
    response_type: type[BaseModel] | str,
    *,
    query_model: type[BaseModel] | None = None,
    body_model: type[BaseModel] | None = None,
    errors: Mapping[int, str] | None = None,
    extra_media_type: str | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Response]]:
    """Return a decorator that validates a view's input and adds it to the OpenAPI document.

    Apply it below the route's decorator. The first line of the view's docstring is the summary.

    Args:
        operation_id: A public name, because generated clients name their methods after it.
        response_type: The model that the view returns, or the media type of its Response.
        query_model: The model of the query string, which the view receives as `query`.
        body_model: The model of the JSON body, which the view receives as `body`.
        errors: The descriptions of the route's own error responses, by HTTP status.
        extra_media_type: Another media type in which the view may return a Response.
    """

    def decorate_view(view: Callable[..., Any]) -> Callable[..., Response]:
        @functools.wraps(view)
        def handle_request(**arguments: Any) -> Response:
            if query_model:
                arguments["query"] = parse_query(query_model)
            elif body_model:
                parse_query(_EmptyQuery)
            if body_model:
                arguments["body"] = parse_body(body_model)
            result = view(**arguments)
            if isinstance(result, Response):
                return result
            return Response(result.model_dump_json(by_alias=True), mimetype="application/json")

        vars(handle_request)["operation"] = _Operation(
            operation_id, response_type, query_model, body_model, errors or {}, extra_media_type
        )
        return handle_request

    return decorate_view


def build_document(app: Flask) -> JsonObject:
    """Return the OpenAPI 3.1 document of the views of `app` that are marked with `operation`."""
    routes: list[tuple[Rule, Callable[..., Any], _Operation]] = []
    for rule in app.url_map.iter_rules():
        view = app.view_functions[rule.endpoint]
        if declaration := getattr(view, "operation", None):
            routes.append((rule, view, declaration))

    models: list[tuple[type[BaseModel], JsonSchemaMode]] = [(Problem, "serialization")]
    for _, _, declaration in routes:
        if declaration.body_model:
            models.append((declaration.body_model, "validation"))
        if not isinstance(declaration.response_type, str):
            models.append((declaration.response_type, "serialization"))
    references, schemas = models_json_schema(models, ref_template="#/components/schemas/{model}")
    content_by_model = {
        model: {"application/json": {"schema": reference}}
        for (model, _), reference in references.items()
    }

    paths: dict[str, JsonObject] = {}
    for rule, view, declaration in routes:
        path = _PATH_PARAMETER_PATTERN.sub(r"{\1}", rule.rule)
        for method in (rule.methods or set()) - {"HEAD", "OPTIONS"}:
            description = _describe_operation(rule, view, declaration, content_by_model)
            paths.setdefault(path, {})[method.lower()] = description
    return {
        "openapi": "3.1.0",
        "info": {"title": "athena-analytics", "version": version("athena-analytics")},
        "paths": paths,
        "security": [{"key": []}, {"bearer": []}, {"token": []}],
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {
                "key": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
                "token": {"type": "apiKey", "in": "header", "name": "X-JWT-Token"},
                "bearer": {"type": "http", "scheme": "bearer"},
            },
        },
    }


def _describe_operation(
    rule: Rule, view: object, declaration: _Operation, content_by_model: Mapping[Any, JsonObject]
) -> JsonObject:
    """Return the OpenAPI Operation Object of `view`."""
    description: JsonObject = {
        "operationId": declaration.operation_id,
        "summary": (inspect.getdoc(view) or "").partition("\n")[0],
        "parameters": _describe_parameters(rule, declaration.query_model or _EmptyQuery),
        "responses": _describe_responses(view, declaration, content_by_model),
    }
    if body_model := declaration.body_model:
        is_required = any(field.is_required() for field in body_model.model_fields.values())
        description["requestBody"] = {
            "required": is_required,
            "content": content_by_model[body_model],
        }
    if is_public(view):
        description["security"] = []
    return description


def _describe_responses(
    view: object, declaration: _Operation, content_by_model: Mapping[Any, JsonObject]
) -> JsonObject:
    """Return the OpenAPI Responses Object of `view`."""
    success_content: JsonObject
    if isinstance(declaration.response_type, str):
        success_content = {declaration.response_type: {}}
    else:
        success_content = dict(content_by_model[declaration.response_type])
    if declaration.extra_media_type:
        success_content[declaration.extra_media_type] = {}

    errors: dict[int, str] = {}
    if declaration.query_model or declaration.body_model:
        errors[400] = "The request is not valid."
    if not is_public(view):
        errors.update(_PROTECTED_ROUTE_ERRORS)
    errors.update(declaration.errors)

    responses = {"200": {"description": "Success.", "content": success_content}}
    for status, description in errors.items():
        responses[str(status)] = {"description": description, "content": content_by_model[Problem]}
    return responses


def _describe_parameters(rule: Rule, query_model: type[BaseModel]) -> list[JsonObject]:
    """Return the OpenAPI Parameter Objects of the path of `rule` and of `query_model`."""
    query_schema = query_model.model_json_schema()
    path_names = _PATH_PARAMETER_PATTERN.findall(rule.rule)
    required_names = {*path_names, *query_schema.get("required", ())}
    path_schemas = {
        name: {"type": "string", "description": f"The {name.replace('_', ' ')}."}
        for name in path_names
    }
    return [
        {
            "name": name,
            "in": "path" if name in path_names else "query",
            "required": name in required_names,
            "description": schema.get("description", ""),
            "schema": schema,
        }
        for name, schema in (path_schemas | query_schema["properties"]).items()
    ]
