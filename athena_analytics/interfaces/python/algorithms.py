"""`run_algorithm`, which runs one stage on a Graph, and `algorithm_report`."""

import time
import warnings
from typing import Any

import pyarrow as pa

from athena_analytics.algorithms.catalogue import parse_stage_request
from athena_analytics.algorithms.catalogue.stage import StageRequest
from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.interfaces.python.graph import Graph, require_graph, resolve_owner_settings
from athena_analytics.interfaces.python.keywords import format_hints_as_keywords, to_builtin_value
from athena_analytics.interfaces.python.scoped_stages import run_stage_per_scope
from athena_analytics.runtime import resource_limits
from athena_analytics.runtime.parallel import use_threads
from athena_analytics.settings.selection import Selection
from athena_analytics.stores.run_record import StageReport

# Users store this key in Parquet files, so it must not change.
_REPORT_METADATA_KEY = b"athena_analytics.report.v1"
_MAX_THREADS = 1024


def run_algorithm(
    graph: Graph,
    name: str,
    /,
    *,
    threads: int | None = None,
    tenant_attribute: str | None = None,
    user_attribute: str | None = None,
    **params: Any,
) -> pa.Table:
    """Run the stage `name` on `graph`, separately on each scope if the graph has owners.

    A stage that stops before it converges emits a RuntimeWarning, unless `max_rounds` is passed.

    Args:
        graph: The graph to analyse.
        name: A stage that `athena-analytics algorithms` lists.
        threads: The number of threads, from 1 to 1024. The default is the CPU quota. It does not
            affect the result.
        tenant_attribute: The attribute that identifies a tenant, or "-" for none. The default is
            the value that was passed to `Graph.from_files`, else the job's default.
        user_attribute: The attribute that identifies a user, with the same rules.
        **params: The stage's parameters, which `athena-analytics algorithms NAME` lists.

    Returns:
        A table with one row per vertex, sorted by `_id`, whose columns are `_id` and the stage's
        columns. If the graph has owners, the table also has `tenant` and `user`, and is sorted by
        those first. `algorithm_report` reads its metadata.

    Raises:
        AnalyticsError: An argument or a parameter is invalid, or the stage would exceed the memory
            limit.
    """
    numbered_graph = require_graph(graph)
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= _MAX_THREADS):
        raise UsageError(f"threads must be an integer from 1 to {_MAX_THREADS}, not {threads!r}.")
    start_time = time.monotonic()
    with format_hints_as_keywords():
        builtin_params = {key: to_builtin_value(value) for key, value in params.items()}
        request = parse_stage_request(name, builtin_params)
        with use_threads(threads):
            _validate_request(graph, request)
            owner_settings = resolve_owner_settings(graph, tenant_attribute, user_attribute)
            result = run_stage_per_scope(
                request, numbered_graph, Selection.from_keywords(**owner_settings)
            )
    if not result.converged and "max_rounds" not in request.params.model_fields_set:
        message = f"{name} did not converge in {result.rounds} rounds."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    for warning in result.summary.get("warnings", ()):
        warnings.warn(warning, RuntimeWarning, stacklevel=2)
    report = StageReport(
        state="done",
        seconds=time.monotonic() - start_time,
        params=request.params.model_dump(mode="json"),
        rounds=result.rounds,
        converged=result.converged,
        summary=result.summary,
    )
    return pa.table(result.columns, metadata={_REPORT_METADATA_KEY: report.model_dump_json()})


def algorithm_report(table: pa.Table) -> StageReport:
    """Return the report of the `run_algorithm` call that produced `table`.

    Args:
        table: A table from `run_algorithm`. The report is in its metadata, which sorting,
            filtering and Parquet preserve.

    Returns:
        An object with the attributes `rounds`, `converged`, `summary`, `params` and `seconds`.

    Raises:
        AnalyticsError: `table` has no report.
    """
    if not isinstance(table, pa.Table) or _REPORT_METADATA_KEY not in (table.schema.metadata or {}):
        raise UsageError("table has no report in its metadata; pass a table from run_algorithm.")
    return StageReport.model_validate_json(table.schema.metadata[_REPORT_METADATA_KEY])


def _validate_request(graph: Graph, request: StageRequest) -> None:
    """Raise if `request` needs an attribute that `graph` lacks, or exceeds the memory limit."""
    if edge_attributes := request.params.get_edge_attributes():
        raise UsageError(
            f"A stage cannot read the edge attributes {list(edge_attributes)} of a Graph, which "
            "has one weight per edge; select the weight when you create the Graph.",
            code=ErrorCode.UNSUPPORTED,
        )
    require_graph(graph, request.params.get_vertex_attributes())
    arc_count = graph.edge_count if graph.directed else 2 * graph.edge_count
    required_bytes = request.params.estimate_memory_bytes(graph.vertex_count, arc_count)
    resource_limits.require_memory(
        request.stage.name, required_bytes, resource_limits.get_memory_limit()
    )
