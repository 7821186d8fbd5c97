"""The look-up commands, which are generated from the catalogue of queries."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from athena_analytics.interfaces.cli.options import JsonOption, StateOption
from athena_analytics.interfaces.cli.signatures import make_parameter, set_signature
from athena_analytics.queries import text
from athena_analytics.queries.declaration import Query, QueryParameter
lazy from athena_analytics.pipeline import wiring
lazy from athena_analytics.settings.job import JobSettings
lazy from athena_analytics.stores.result_store import require_result

_ShortOption = Annotated[bool, typer.Option("--short", help="Print a short form, for a prompt.")]


def create_lookup_command(query: Query) -> Callable[..., None]:
    """Return the Typer command function for `query`. This imports the module of `query`."""
    command_query = query.command_variant

    def run_lookup(state: Path | None, json_output: bool, short: bool, **arguments: Any) -> None:
        storage = wiring.open_storage(JobSettings.from_environment(state=state))
        require_result(storage.results.read_record())
        response = command_query.execute_with_arguments(storage, arguments)
        if json_output:
            print(text.format_as_json(response))
        elif short:
            print(text.format_for_prompt(response))
        else:
            print(text.format_for_terminal(response))

    parameters = [
        *map(_convert_parameter, command_query.parameters),
        make_parameter("state", StateOption),
        make_parameter("json_output", JsonOption, False),
        make_parameter("short", _ShortOption, False),
    ]
    set_signature(run_lookup, parameters)
    return run_lookup


def _convert_parameter(parameter: QueryParameter) -> inspect.Parameter:
    """Convert a query's `parameter` to a Typer argument or option."""
    metadata = parameter.info
    if parameter.is_argument:
        typer_info = typer.Argument(help=metadata.description, metavar=metadata.metavar)
    else:
        typer_info = typer.Option(
            f"--{parameter.name.replace('_', '-')}",
            help=metadata.description + (" May be repeated." if parameter.is_repeatable else ""),
            metavar=metadata.metavar,
            min=metadata.rules.get("ge"),
            max=metadata.rules.get("le"),
        )
    default = None if parameter.default == [] else parameter.default
    return make_parameter(parameter.name, Annotated[parameter.type, typer_info], default)
