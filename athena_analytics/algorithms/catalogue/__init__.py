"""The registry of stages, and validation of stage requests.

The stages are declared here, apart from their kernels in `stages/`, so that the command line and
the web process can list and validate them without importing numba.
"""

import difflib
import importlib
import pkgutil
import reprlib
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from pydantic import ValidationError

from athena_analytics.algorithms.catalogue.stage import Stage, StageRequest
from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.hints import Hint


@cache
def get_all_stages() -> dict[str, Stage]:
    """Return the `STAGES` of every module in this package, keyed and sorted by name."""
    stages: list[Stage] = []
    for module_info in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{module_info.name}")
        stages.extend(getattr(module, "STAGES", ()))
    return {stage.name: stage for stage in sorted(stages, key=lambda stage: stage.name)}


def find_stage(name: str) -> Stage:
    """Return the stage whose name or alias is `name`.

    Raises:
        UsageError: No stage matches. The message suggests the closest name.
    """
    for stage in get_all_stages().values():
        if name == stage.name or name in stage.aliases:
            return stage
    suggestion = _format_suggestion(name, get_all_stages())
    raise UsageError(f"Unknown stage {name!r}; {suggestion}", code=ErrorCode.UNKNOWN_STAGE)


def parse_stage_request(name: str, params: Mapping[str, Any]) -> StageRequest:
    """Validate `params` against the parameter model of the stage `name`, and return the request.

    Both `name` and the keys of `params` may be aliases.

    Raises:
        UsageError: The stage is unknown, or a parameter is unknown, missing or invalid.
    """
    stage = find_stage(name)
    fields = stage.params.model_fields
    aliases = stage.params.get_applicable_aliases()
    values = dict(stage.aliases.get(name, {}))
    for key, value in params.items():
        if key not in fields and key not in aliases:
            raise UsageError(
                f"Stage {name} has no parameter {key!r}; {_format_suggestion(key, fields)}",
                code=ErrorCode.INVALID_STAGE_PARAMETER,
            )
        if field_name := aliases.get(key, key):
            values[field_name] = value
    try:
        return StageRequest(stage, stage.params.model_validate(values))
    except ValidationError as error:
        raise _to_usage_error(name, error) from None


def parse_stage_requests(
    names: Iterable[str], params: Mapping[str, Mapping[str, Any]]
) -> list[StageRequest]:
    """Return one validated request for each distinct stage in `names`, in order.

    Args:
        names: Stage names or aliases.
        params: The parameter values of each stage, keyed by its name or alias.

    Raises:
        UsageError: A request is invalid, or `params` has values for a stage not in `names`.
    """
    requested_names = {find_stage(name).name: name for name in names}
    values_by_stage: dict[str, dict[str, Any]] = {stage_name: {} for stage_name in requested_names}
    for name, values in params.items():
        stage_name = find_stage(name).name
        if stage_name in values_by_stage:
            values_by_stage[stage_name] |= values
        elif values:
            raise UsageError(
                f"Stage {name} has parameters but is not selected",
                Hint("add {}", "stages", name),
                code=ErrorCode.INVALID_STAGE_PARAMETER,
            )
    return [
        parse_stage_request(requested_name, values_by_stage[stage_name])
        for stage_name, requested_name in requested_names.items()
    ]


def _to_usage_error(stage_name: str, error: ValidationError) -> UsageError:
    """Convert the first failure in `error` to an error that names `stage_name` and the field."""
    code = ErrorCode.INVALID_STAGE_PARAMETER
    details = error.errors()[0]
    parameter = ".".join([stage_name, *map(str, details["loc"][:1])])
    if details["type"] == "missing":
        return UsageError(f"{parameter} is required", Hint("add {}", parameter, "VALUE"), code=code)
    value_suffix = f" (got {reprlib.repr(details['input'])})" if details["loc"] else ""
    reason = details["msg"].removeprefix("Value error, ").rstrip(".")
    return UsageError(f"{parameter}: {reason}{value_suffix}.", code=code)


def _format_suggestion(unknown_name: str, valid_names: Iterable[str]) -> str:
    """Suggest the closest match to `unknown_name`, or list `valid_names` if none is close."""
    candidates = list(valid_names)
    if matches := difflib.get_close_matches(unknown_name.lower(), candidates, n=1):
        return f"did you mean {matches[0]}?"
    return f"choose from: {', '.join(candidates) or 'none'}."
