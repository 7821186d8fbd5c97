"""Generation of the flags of `run` from the fields of `JobSettings` that have a `Flag`."""

import inspect
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from athena_analytics.interfaces.cli.signatures import make_parameter
from athena_analytics.settings.flags import Flag
from athena_analytics.settings.job import FLAGS, JobSettings


def make_setting_parameters() -> list[inspect.Parameter]:
    """Return a Typer option for each setting that has a `Flag`, in `--help` order.

    Every option defaults to None, so that an omitted flag does not override its variable.
    """
    parameters = []
    for field_name, flag in sorted(FLAGS.items(), key=lambda item: item[1].help_order):
        field = JobSettings.model_fields[field_name]
        name = flag.get_name(field_name)
        is_tri_state = field.annotation == bool | None
        option = typer.Option(
            f"--{name}/--no-{name}" if is_tri_state else f"--{name}",
            metavar=flag.metavar,
            help=_format_help(field, flag),
        )
        option_type = _get_option_type(field, flag) | None
        parameters.append(make_parameter(field_name, Annotated[option_type, option]))
    return parameters


def _get_option_type(field: FieldInfo, flag: Flag) -> Any:
    """Return the type to which Typer converts the argument. The model parses what remains `str`."""
    if flag.is_repeatable:
        return list[str]
    for scalar_type in (bool, int, float):
        if field.annotation in (scalar_type, scalar_type | None):
            return scalar_type
    return str


def _format_help(field: FieldInfo, flag: Flag) -> str:
    """Return the help text of `flag`, followed by the default value of `field` if it has one."""
    help_text = flag.help_text or field.description or ""
    if flag.is_repeatable:
        return f"{help_text} May be repeated."
    default = field.default
    if field.default_factory or default is None or default is False or default == ():
        return help_text
    formatted_default = ",".join(default) if isinstance(default, tuple) else default
    return f"{help_text} Default: {formatted_default}."
