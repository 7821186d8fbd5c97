"""The `run` command, which runs the job once in the foreground."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import typer

from athena_analytics.errors import AnalyticsError, UsageError
from athena_analytics.interfaces.cli.options import (
    GraphOption,
    StateOption,
    TenantOption,
    UserOption,
)
from athena_analytics.interfaces.cli.signatures import make_parameter, set_signature
from athena_analytics.queries import text
lazy from athena_analytics.interfaces.cli import foreground, preview
lazy from athena_analytics.interfaces.cli.setting_flags import make_setting_parameters
lazy from athena_analytics.pipeline import wiring
lazy from athena_analytics.queries.reader import ScopeReader
lazy from athena_analytics.settings.job import JobSettings
lazy from athena_analytics.stores.run_record import RunRecord

SUMMARY = "Find communities and bridges, and store what changed."

# In vertices plus edges. Reading a larger result back only to print its bridges takes too long.
_MAX_PREVIEW_GRAPH_SIZE = 1_000_000

# These flags are identical in other commands, and are listed first in `--help`.
_SHARED_OPTIONS = {
    "graph": GraphOption,
    "state": StateOption,
    "tenant": TenantOption,
    "user": UserOption,
}
_JsonRecordOption = Annotated[bool, typer.Option("--json", help="Print only the run record.")]


def create_run_command() -> Callable[..., None]:
    """Return the Typer function of `run`, with a flag for each setting that has a `Flag`."""
    setting_parameters = make_setting_parameters()
    parameters = [
        *(make_parameter(name, option) for name, option in _SHARED_OPTIONS.items()),
        *(parameter for parameter in setting_parameters if parameter.name not in _SHARED_OPTIONS),
        make_parameter("json_output", _JsonRecordOption, False),
    ]
    set_signature(_execute_run, parameters)
    return _execute_run


def _execute_run(
    *,
    tenant: str | None,
    user: str | None,
    stages: list[str] | None,
    params: list[str] | None,
    json_output: bool,
    **overrides: Any,
) -> None:
    """Run the job with the settings in `overrides`, print the outcome, and raise if it failed."""
    settings = JobSettings.from_environment(**overrides).restrict_to_scopes(tenant, user)
    settings = settings.override_stages(stages or None, _parse_params(params or []))
    record = foreground.run_in_foreground(settings)
    if json_output:
        print(text.format_as_json(record))
    else:
        foreground.print_summary(record)
        _print_preview(record, settings)
    if record.state != "done":
        raise AnalyticsError(record.error, code=record.error_code)


def _print_preview(record: RunRecord, settings: JobSettings) -> None:
    """Print the top bridges if `record` has one small scope, or how to select one of several."""
    is_stored = record.state == "done" and not record.dry_run
    graph_size = (record.edge_count or 0) + (record.vertex_count or 0)
    if is_stored and record.scope_count == 1 and graph_size <= _MAX_PREVIEW_GRAPH_SIZE:
        # The result is already stored, so a failure to read it back must not fail the command.
        with suppress(AnalyticsError):
            preview.print_top_bridges(ScopeReader(wiring.open_storage(settings)))
    elif record.has_result and record.is_full_run and (record.scope_count or 0) > 1:
        print("\n`scopes` lists the scopes. A look-up selects one with --tenant and --user.")


def _parse_params(assignments: list[str]) -> dict[str, dict[str, Any]]:
    """Parse `assignments` of the form `STAGE.KEY=VALUE` into `{stage: {key: value}}`."""
    params: dict[str, dict[str, Any]] = {}
    for assignment in assignments:
        qualified_key, equals_sign, value = assignment.partition("=")
        stage, _, key = qualified_key.partition(".")
        if not (stage and key and equals_sign):
            raise UsageError(f"--param {assignment!r} is not of the form STAGE.KEY=VALUE.")
        params.setdefault(stage, {})[key] = value
    return params
