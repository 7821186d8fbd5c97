"""The `report` command, which writes the page as one self-contained HTML file."""

from typing import Annotated

import typer

from athena_analytics.errors import UsageError
from athena_analytics.interfaces.cli.options import StateOption, TenantOption, UserOption
from athena_analytics.queries.text import sanitize_text
from athena_analytics.scopes import ScopeFilter
lazy from athena_analytics.interfaces.cli.output_path import reject_input_as_output
lazy from athena_analytics.interfaces.report.offline import write_report
lazy from athena_analytics.pipeline import wiring
lazy from athena_analytics.runtime.urls import parse_location
lazy from athena_analytics.settings.job import JobSettings


def export_report(
    out: Annotated[
        str, typer.Option("--out", metavar="FILE", help="The output .html file: a path or a URL.")
    ],
    state: StateOption = None,
    tenant: TenantOption = None,
    user: UserOption = None,
) -> None:
    """Write the topics, entities, bridges and changes as one HTML page that works offline."""
    output = parse_location(out)
    if output.suffix.lower() not in (".html", ".htm"):
        raise UsageError("--out must end in .html.")
    settings = JobSettings.from_environment(state=state)
    reject_input_as_output(output, settings)
    write_report(wiring.open_storage(settings), output, ScopeFilter(tenant, user))
    print(f"Wrote {sanitize_text(str(output), max_length=None)}")
