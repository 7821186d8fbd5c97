"""Hints, which name a setting that may resolve an error, and their format in each interface."""

from collections.abc import Callable
from dataclasses import dataclass

# This module is a layer below the settings, which raise errors. The import must therefore be lazy,
# and is resolved when the first hint is formatted.
lazy from athena_analytics.settings.job import FLAGS

# These select scopes. They are arguments of a command or a request, and never variables.
_SCOPE_ARGUMENTS = ("tenant", "user")


@dataclass(frozen=True)
class Hint:
    """A suggestion to change one setting in response to an error or a warning.

    Attributes:
        template: The text of the suggestion, in which `{}` is replaced by the setting and its
        value.
        setting: The field name of a setting, such as `allow_shrink`, or a stage parameter, such as
            `betweenness.k`.
        value: The suggested value: True to enable a boolean setting, or None to omit the value.
        conjunction: The separator between the preceding hint and this one.
    """

    template: str
    setting: str
    value: str | int | bool | None = None
    conjunction: str = ", or "

    @property
    def is_stage_parameter(self) -> bool:
        """Whether `setting` has the form `STAGE.KEY`."""
        return "." in self.setting


# Formats a hint's setting for one interface, or returns None if that interface cannot set it.
type HintFormatter = Callable[[Hint], str | None]


def format_as_variable(hint: Hint) -> str:
    """Format the setting of `hint` as an environment variable: `ATHENA_ANALYTICS_NAME=value`."""
    return _format_assignment(f"ATHENA_ANALYTICS_{hint.setting.upper()}", hint.value)


def format_as_flag(hint: Hint) -> str:
    """Format the setting of `hint` as a command-line flag, or as a variable if it has no flag."""
    if hint.is_stage_parameter:
        return f"--param {_format_assignment(hint.setting, hint.value)}"
    if hint.setting in _SCOPE_ARGUMENTS:
        name = hint.setting
    elif hint.setting in FLAGS:
        name = FLAGS[hint.setting].get_name(hint.setting)
    else:
        return format_as_variable(hint)
    if hint.value is False:
        return f"--no-{name}"
    if hint.value is None or hint.value is True:
        return f"--{name}"
    return f"--{name} {hint.value}"


def format_as_keyword(hint: Hint) -> str:
    """Format the setting of `hint` as a Python keyword argument: `name=value`."""
    name = hint.setting.rpartition(".")[2]
    if hint.value is None:
        return f"{name}="
    if isinstance(hint.value, str) and not hint.is_stage_parameter:
        return f"{name}={hint.value!r}"
    return f"{name}={hint.value}"


def format_as_json_field(hint: Hint) -> str:
    """Format the setting of `hint` as a JSON field of the trigger request, else as a variable."""
    if hint.is_stage_parameter:
        return f'"params.{hint.setting}"'
    if hint.setting == "stages":
        return f'"stages": ["{hint.value}"]'
    if hint.setting in ("dry_run", "allow_shrink"):
        return f'"{hint.setting}": true'
    if hint.setting in _SCOPE_ARGUMENTS:
        return f'"{hint.setting}"'
    return format_as_variable(hint)


def format_as_tool_argument(hint: Hint) -> str:
    """Format the setting of `hint` as an argument of an MCP tool, else as a command-line flag."""
    return f"`{hint.setting}`" if hint.setting in _SCOPE_ARGUMENTS else format_as_flag(hint)


def format_message(
    cause: str, hints: tuple[Hint, ...], hint_formatter: HintFormatter = format_as_flag
) -> str:
    """Return `cause` followed by `hints`, omitting each for which `hint_formatter` returns None."""
    if not hints:
        return cause
    formatted_hints = ""
    for hint in hints:
        formatted_setting = hint_formatter(hint)
        if not formatted_setting:
            continue
        if formatted_hints:
            formatted_hints += hint.conjunction
        formatted_hints += hint.template.replace("{}", formatted_setting)
    clauses = filter(None, [cause.rstrip("."), formatted_hints])
    return "; ".join(clauses) + "."


def _format_assignment(name: str, value: str | int | bool | None) -> str:
    """Return `name=value` with a boolean in lower case, or `name` alone if `value` is None."""
    if value is None:
        return name
    if isinstance(value, bool):
        return f"{name}={str(value).lower()}"
    return f"{name}={value}"
