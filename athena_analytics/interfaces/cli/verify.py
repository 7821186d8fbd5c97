"""The `verify` command, which prints the stored result and compares it with the graph."""

from typing import Annotated, Any

import typer

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.interfaces.cli.options import (
    GraphOption,
    StateOption,
    TenantOption,
    UserOption,
)
from athena_analytics.queries.text import format_count, print_table, sanitize_text
from athena_analytics.scopes import ScopeFilter
lazy from athena_analytics.interfaces.cli.foreground import display_progress
lazy from athena_analytics.pipeline import verify, wiring
lazy from athena_analytics.pipeline.verify import Verification
lazy from athena_analytics.settings.job import JobSettings
lazy from athena_analytics.stores.result_store import require_result
lazy from athena_analytics.stores.run_record import RunRecord, get_utc_time

_MAX_COLLECTION_ROWS = 20
_MAX_TOPIC_MISMATCHES = 10
_MAX_NAME_CHARACTERS = 36
_MAX_MISMATCH_CHARACTERS = 300
_SECONDS_PER_UNIT = {"day": 86_400, "hour": 3_600, "minute": 60}


def verify_stored_result(
    graph: GraphOption = None,
    state: StateOption = None,
    tenant: TenantOption = None,
    user: UserOption = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also fail if the graph has changed since the run.")
    ] = False,
) -> None:
    """Print the stored result, and recompute its bridge scores from the edges."""
    settings = JobSettings.from_environment(graph=graph, state=state)
    storage = wiring.open_storage(settings)
    source = wiring.open_recorded_source(require_result(storage.results.read_record()), settings)
    with display_progress() as progress:
        verification = verify.verify_result(source, storage, progress, ScopeFilter(tenant, user))
    print(f"Stored result: run {verification.record.id}, {_format_age(verification.record)} ago")
    for last_run in storage.log.list_runs(1):
        if last_run.id != verification.record.id:
            outcome = f"{last_run.state}. {sanitize_text(last_run.error or '', None)}"
            print(f"Last run: {last_run.id}, {_format_age(last_run)} ago, {outcome}")
    _print_result_tables(verification)
    _print_findings(verification)
    _raise_on_failure(verification, strict)


def _format_age(record: RunRecord) -> str:
    """Format the time since the run of `record`, in the largest unit that fits at least twice."""
    age = get_utc_time() - (record.finished_at or record.started_at)
    age_seconds = max(0, int(age.total_seconds()))
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if age_seconds >= 2 * unit_seconds:
            return format_count(age_seconds // unit_seconds, unit)
    return format_count(age_seconds, "second")


def _print_result_tables(verification: Verification) -> None:
    """Print the collection sizes, largest communities and top bridges in `verification`."""
    count_rows = [(name or "vertices", count) for name, count in verification.collections.items()]
    print_table(
        "Graph",
        ["collection", "count"],
        [*count_rows[:_MAX_COLLECTION_ROWS], ("edges", verification.edge_count)],
    )
    community_rows = [
        (row["community_id"], row["size"], ", ".join(map(_format_vertex_name, row["members"])))
        for row in verification.communities
    ]
    print_table("Largest communities", ["id", "size", "best-connected members"], community_rows)
    bridge_rows = [
        (row["bridge_score"], _format_vertex_name(row), row["_id"]) for row in verification.bridges
    ]
    print_table("Top bridges", ["score", "name", "_id"], bridge_rows)


def _format_vertex_name(vertex: dict[str, Any]) -> str:
    return sanitize_text(vertex["name"] or vertex["_id"], _MAX_NAME_CHARACTERS)


def _print_findings(verification: Verification) -> None:
    """Print the drift, and the mismatched vertices and topics, in `verification`."""
    print()
    for drift in verification.drift:
        print(f"Drift since the run: {drift}.")
    if verification.mismatch_count:
        lines = (sanitize_text(line, _MAX_MISMATCH_CHARACTERS) for line in verification.mismatches)
        print(f"{_summarize_mismatches(verification)}:", *lines, sep="\n  ")
    elif verification.collections or not verification.drift:
        print("Every bridge score matches the edges.")
    if verification.topic_errors:
        topic_lines = map(sanitize_text, verification.topic_errors[:_MAX_TOPIC_MISMATCHES])
        print("Topics that do not match:", *topic_lines, sep="\n  ")


def _raise_on_failure(verification: Verification, strict: bool) -> None:
    """Raise for a mismatch that drift does not explain, and for any drift if `strict` is set."""
    if verification.drift and strict:
        raise AnalyticsError(
            "The graph has changed since the run, which --strict does not allow.",
            code=ErrorCode.VERIFICATION_FAILED,
        )
    has_mismatches = verification.mismatch_count or verification.topic_errors
    if has_mismatches and not verification.drift_explains_mismatches:
        raise AnalyticsError(
            f"{_summarize_mismatches(verification)}, which has not changed; "
            "a new run repairs the result.",
            code=ErrorCode.VERIFICATION_FAILED,
        )


def _summarize_mismatches(verification: Verification) -> str:
    if verification.mismatch_count:
        subject = format_count(verification.mismatch_count, "vertex does", "vertices do")
        return f"{subject} not match the graph"
    return "Some topics do not match the graph"
