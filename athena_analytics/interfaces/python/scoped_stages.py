"""Execution of one stage on each scope of an in-memory graph, with the job's semantics."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.catalogue.stage import StageRequest, StageResult
from athena_analytics.algorithms.support.summaries import build_warnings_entry
from athena_analytics.analysis.owner_columns import make_owner_columns, sort_by_owner
from athena_analytics.errors import UsageError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.interfaces.python.subgraphs import split_by_owner
from athena_analytics.runtime.progress import ignore_progress
from athena_analytics.scopes import Scope
from athena_analytics.settings.selection import Selection

_MAX_WARNINGS = 10


def run_stage_per_scope(
    request: StageRequest, graph: NumberedGraph, selection: Selection
) -> StageResult:
    """Run `request` on each scope of `graph`, and return the combined result.

    The first column is `_id`. If `graph` has the owner attributes of `selection`, the last columns
    are `tenant` and `user`, and the values are null in a scope for which the stage's parameters are
    invalid. With several scopes, the summary has `scope_count` instead of the stage's metrics.

    Raises:
        UsageError: The stage's parameters are invalid for every scope.
    """
    subgraphs, cross_scope_edge_count = split_by_owner(graph, selection)
    if not subgraphs:
        result = request.stage.run(graph, request.params, ignore_progress)
        return replace(result, columns={"_id": graph.ids, **result.columns})
    results: list[StageResult] = []
    errors: list[UsageError] = []
    scope_tables = []
    for scope, subgraph in subgraphs.items():
        columns = {"_id": subgraph.ids}
        try:
            result = request.stage.run(subgraph, request.params, ignore_progress)
        except UsageError as error:
            errors.append(error)
        else:
            results.append(result)
            columns |= result.columns
        owner_columns = make_owner_columns([scope], np.zeros(subgraph.vertex_count, np.int32))
        scope_tables.append(pa.table(columns | owner_columns))
    if not results:
        raise errors[0]
    table = sort_by_owner(pa.concat_tables(scope_tables, promote_options="permissive"))
    column_names = ("_id", *results[0].columns, *Scope._fields)
    round_counts = [result.rounds for result in results if result.rounds is not None]
    summary = results[0].summary if len(subgraphs) == 1 else {"scope_count": len(subgraphs)}
    return StageResult(
        {name: table[name].combine_chunks() for name in column_names},
        max(round_counts, default=None),
        all(result.converged for result in results),
        summary | build_warnings_entry(_collect_warnings(results, cross_scope_edge_count)),
    )


def _collect_warnings(results: list[StageResult], cross_scope_edge_count: int) -> list[str]:
    """Return the first distinct warnings of `results`, after one about any cross-scope edges."""
    messages = [message for result in results for message in result.summary.get("warnings", ())]
    if cross_scope_edge_count:
        messages.insert(
            0, f"Edges excluded because they connect two scopes: {cross_scope_edge_count:,}."
        )
    return list(dict.fromkeys(messages))[:_MAX_WARNINGS]
