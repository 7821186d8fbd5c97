"""The `runs` command, which lists run records."""

from typing import Annotated

import typer

from athena_analytics.interfaces.cli.options import StateOption
from athena_analytics.queries import text
lazy from athena_analytics.pipeline import wiring
lazy from athena_analytics.queries.overview import list_runs
lazy from athena_analytics.settings.job import JobSettings


def print_runs(
    state: StateOption = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, max=10_000, help="Maximum number of runs to list.")
    ] = 10,
    offset: Annotated[
        int, typer.Option(metavar="N", min=0, max=10**9, help="Number of runs to skip.")
    ] = 0,
    json_output: Annotated[
        bool, typer.Option("--json", help="Print the complete run records.")
    ] = False,
) -> None:
    """List the most recent runs and their outcomes."""
    storage = wiring.open_storage(JobSettings.from_environment(state=state))
    page = list_runs(storage.log, limit, offset)
    print(text.format_as_json(page) if json_output else text.format_for_terminal(page))
