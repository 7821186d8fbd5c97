"""The `algorithms` command, which documents the stages."""

import json
import textwrap
from typing import Annotated

import typer

from athena_analytics.queries.text import print_table
lazy from athena_analytics.algorithms.catalogue import find_stage, get_all_stages, reference

_LINE_WIDTH = 80
_DESCRIPTION_INDENT = " " * 6


def print_algorithms(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="The stage to describe.")
    ] = None,
    json_output: Annotated[
        bool, typer.Option("--json", help="Print JSON, with the parameters' JSON Schema.")
    ] = False,
) -> None:
    """List the stages that `run --stage` can add, or describe one."""
    if json_output:
        _print_stages_as_json(name)
    elif name is None:
        rows = [(stage.name, stage.description) for stage in get_all_stages().values()]
        print_table("Stages", ("Name", "Description"), rows)
        print("\nShow a stage's parameters with: athena-analytics algorithms NAME")
    else:
        _print_stage_help(name)


def _print_stages_as_json(name: str | None) -> None:
    """Print the description of the stage `name`, or a list of all stages if `name` is None."""
    if name is None:
        print(
            json.dumps(
                [reference.describe_stage(stage) for stage in get_all_stages().values()], indent=2
            )
        )
    else:
        print(json.dumps(reference.describe_stage(find_stage(name)), indent=2))


def _print_stage_help(name: str) -> None:
    """Print the columns and parameters of the stage `name`, and an example command."""
    stage = find_stage(name)
    parameters = {
        f"{key}: {value_type}  [{default}]": description
        for key, value_type, default, description in reference.list_parameter_rows(stage)
    }
    print(textwrap.fill(f"{name}: {stage.description}", _LINE_WIDTH))
    _print_section("Columns", stage.columns)
    _print_section("Parameters", parameters)
    if note := reference.format_aliases(stage):
        print(f"\n{textwrap.fill(note, _LINE_WIDTH)}")
    required_keys = [key for key, field in stage.params.model_fields.items() if field.is_required()]
    param_flags = "".join(f" --param {name}.{key}=VALUE" for key in required_keys)
    print(f"\nRun it with: athena-analytics run --stage {name}{param_flags}")


def _print_section(title: str, descriptions: dict[str, str]) -> None:
    """Print `title`, then each key of `descriptions` with its value wrapped and indented below."""
    print(f"\n{title}:" if descriptions else f"\n{title}: none")
    for heading, description in descriptions.items():
        wrapped = textwrap.fill(description, _LINE_WIDTH - len(_DESCRIPTION_INDENT))
        print(f"  {heading}\n{textwrap.indent(wrapped, _DESCRIPTION_INDENT)}")
