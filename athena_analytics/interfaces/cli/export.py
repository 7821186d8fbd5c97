"""The `export` command, which writes the stored result to a file."""

from typing import Annotated, Literal

import typer

from athena_analytics.errors import UsageError
from athena_analytics.interfaces.cli.options import StateOption, TenantOption, UserOption
from athena_analytics.queries.text import format_count, sanitize_text
from athena_analytics.scopes import ScopeFilter
lazy from athena_analytics.interfaces.cli.foreground import display_progress
lazy from athena_analytics.interfaces.cli.output_path import reject_input_as_output
lazy from athena_analytics.interfaces.export.graphml import export_graphml
lazy from athena_analytics.interfaces.export.table import COPY_OPTIONS_BY_SUFFIX, export_table
lazy from athena_analytics.pipeline import wiring
lazy from athena_analytics.runtime.urls import parse_location
lazy from athena_analytics.settings.job import JobSettings
lazy from athena_analytics.stores.result_store import require_edges, require_result

_GRAPHML_SUFFIX = ".graphml"


def export_result(
    out: Annotated[
        str,
        typer.Option(
            "--out",
            metavar="FILE",
            help="The output file: .jsonl, .csv or .parquet for one table, or .graphml for the "
            "entities and edges. A path, or an s3:// or hdfs:// URL.",
        ),
    ],
    table: Annotated[
        Literal["entities", "topics", "edges", "changes"],
        typer.Option(help="The table to export."),
    ] = "entities",
    state: StateOption = None,
    tenant: TenantOption = None,
    user: UserOption = None,
    graph: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="The graph's current location, so that --out cannot overwrite its files.",
        ),
    ] = None,
) -> None:
    """Write the entities with their topics and stage values, or the topics, edges or changes."""
    output = parse_location(out)
    suffix = output.suffix.lower()
    _validate_suffix(suffix, table)
    is_graphml = suffix == _GRAPHML_SUFFIX
    settings = JobSettings.from_environment(state=state, graph=graph)
    reject_input_as_output(output, settings)
    with display_progress() as progress:
        progress("exporting")
        partitions = wiring.open_storage(settings).results.open_scopes(ScopeFilter(tenant, user))
        record = require_result(partitions[0].record)
        if table == "edges" or is_graphml:
            require_edges(record, "exporting edges")
        if is_graphml:
            vertex_count, edge_count = export_graphml(
                partitions, output, settings.threads, progress
            )
            vertex_summary = _format_row_count("entities", vertex_count)
            summary = f"{vertex_summary} and {_format_row_count('edges', edge_count)}"
        else:
            row_count = export_table(partitions, table, output, settings.threads)
            summary = _format_row_count(table, row_count)
    print(f"Wrote {summary} to {sanitize_text(str(output), max_length=None)}")


def _validate_suffix(suffix: str, table: str) -> None:
    """Raise UsageError if `suffix` is not that of a file format in which `table` can be written."""
    if suffix in COPY_OPTIONS_BY_SUFFIX:
        return
    table_suffixes = ", ".join(COPY_OPTIONS_BY_SUFFIX)
    if suffix != _GRAPHML_SUFFIX:
        raise UsageError(f"--out must end in one of {table_suffixes}, {_GRAPHML_SUFFIX}.")
    if table != "entities":
        raise UsageError(f"--table {table} requires --out to end in one of {table_suffixes}.")


def _format_row_count(table: str, row_count: int) -> str:
    """Return `row_count` followed by the noun for the rows of `table`, such as `3 vertices`."""
    if table == "entities":
        return format_count(row_count, "vertex", "vertices")
    return format_count(row_count, table.removesuffix("s"))
