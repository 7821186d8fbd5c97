"""The base class of all settings models, and the conversion of their validation errors."""

import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from athena_analytics.errors import ErrorCode, UsageError


def _parse_names(value: Any) -> Any:
    """Parse a string `value` as a comma-separated list, or as JSON if it starts with `[`."""
    if not isinstance(value, str):
        return value
    # The JSON form allows names that contain a comma.
    if value.lstrip().startswith("["):
        return json.loads(value)
    return [name.strip() for name in value.split(",") if name.strip()]


Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_parse_names)]


class Settings(BaseSettings):
    """An immutable group of settings that is read from environment variables."""

    model_config = SettingsConfigDict(
        env_prefix="ATHENA_ANALYTICS_",
        env_ignore_empty=True,
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    @classmethod
    def from_environment(cls, **overrides: Any) -> Self:
        """Return the settings from the environment, with the `overrides` that are not None applied.

        Raises:
            UsageError: A value is invalid. The message names the variable or the override.
        """
        explicit_values = drop_none_values(overrides)

        def format_name(field_name: str) -> str:
            if field_name in cls.model_fields and field_name not in explicit_values:
                return f"{cls.model_config['env_prefix']}{field_name}".upper()
            return field_name

        try:
            return cls(**explicit_values)
        except SettingsError as error:
            raise UsageError(
                f"A setting is not valid JSON: {error}.", code=ErrorCode.INVALID_SETTING
            ) from None
        except ValidationError as error:
            raise to_usage_error(error, format_name, code=ErrorCode.INVALID_SETTING) from None


def drop_none_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the items of `values` whose value is not None, which stands for an unset setting."""
    return {name: value for name, value in values.items() if value is not None}


def to_usage_error(
    error: ValidationError,
    format_name: Callable[[str], str] = str,
    *,
    code: ErrorCode = ErrorCode.INVALID_ARGUMENT,
) -> UsageError:
    """Convert the first failure in `error` to a UsageError with `code`.

    The message names the field, as `format_name` formats it, and omits the input value, which may
    be a secret.
    """
    first_failure = error.errors()[0]
    reason = first_failure["msg"].removeprefix("Value error, ").rstrip(".")
    if not first_failure["loc"]:
        return UsageError(f"{reason}.", code=code)
    field_name = str(first_failure["loc"][0])
    return UsageError(f"{format_name(field_name)}: {reason}.", code=code)
