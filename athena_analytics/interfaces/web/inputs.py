"""Parsing of a request's body and query string into pydantic models."""

from flask import request
from pydantic import BaseModel, ValidationError

from athena_analytics.errors import UsageError

_MAX_FIELD_PATH_CHARACTERS = 100


def parse_body[Model: BaseModel](model: type[Model]) -> Model:
    """Return the current request's JSON body as a `model`, or raise UsageError.

    An empty body counts as `{}`. The Content-Type is ignored, because `curl -d` sends a form's.
    """
    try:
        return model.model_validate_json(request.get_data().strip() or b"{}")
    except ValidationError as error:
        raise _to_usage_error(error, model, "The request body") from None


def parse_query[Model: BaseModel](model: type[Model]) -> Model:
    """Return the current request's query string as a `model`, or raise UsageError."""
    try:
        return model.model_validate(request.args.to_dict())
    except ValidationError as error:
        raise _to_usage_error(error, model, "The query string") from None


def _to_usage_error(error: ValidationError, model: type[BaseModel], subject: str) -> UsageError:
    """Return a UsageError for the first failure in `error`. `subject` names what was parsed."""
    details = error.errors()[0]
    field_path = ".".join(map(str, details["loc"]))[:_MAX_FIELD_PATH_CHARACTERS]
    if details["type"] == "extra_forbidden" and len(details["loc"]) == 1:
        valid_names = ", ".join(field.alias or name for name, field in model.model_fields.items())
        return UsageError(
            f"{subject} has the unknown field {field_path!r}; "
            f"valid fields: {valid_names or 'none'}."
        )
    reason = details["msg"].removeprefix("Value error, ").rstrip(".")
    return UsageError(f"{field_path or subject}: {reason}.")
