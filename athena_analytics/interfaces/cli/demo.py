"""The `demo` command, which runs the job on three users' memories and needs no configuration."""

from pathlib import Path
lazy import logging
lazy import tempfile

from athena_analytics.errors import AnalyticsError
lazy from athena_analytics.interfaces.cli import foreground, preview
lazy from athena_analytics.interfaces.report.offline import write_report
lazy from athena_analytics.pipeline import wiring
lazy from athena_analytics.queries.reader import ScopeReader
lazy from athena_analytics.queries.recall import recall_facts
lazy from athena_analytics.runtime import logs
lazy from athena_analytics.scopes import ScopeFilter
lazy from athena_analytics.settings.job import JobSettings
lazy from athena_analytics.sources.demo.users import DAY_COUNT, write_demo_graph

_TENANT = "acme"
_USER = "ada"
_QUESTION = "What do I struggle with in sourdough baking?"
_FACT_COUNT = 3
_DAYS_BETWEEN_RUNS = 30


def run_demo() -> None:
    """Run the job on three fictional users, print one user's result, and write a report."""
    # Print only the result, even if stderr is not a terminal.
    logs.configure_structlog(logging.CRITICAL)
    directory = Path(tempfile.mkdtemp(prefix="athena-demo-"))
    graph_path = directory / "graph"
    state_path = directory / "state.db"
    report_path = directory / "report.html"
    # `model_construct` ignores the environment, whose settings apply to the user's own graph.
    settings = JobSettings.model_construct(graph=graph_path, state=state_path)
    # There are two runs so that the result has a history.
    for day_count in (DAY_COUNT - _DAYS_BETWEEN_RUNS, DAY_COUNT):
        write_demo_graph(graph_path, day_count)
        record = foreground.run_in_foreground(settings)
        if record.state != "done":
            raise AnalyticsError(record.error, code=record.error_code)
    foreground.print_summary(record)

    storage = wiring.open_storage(settings)
    scope_filter = ScopeFilter(tenant=_TENANT, user=_USER)
    reader = ScopeReader(storage, scope_filter)
    print(f"\nThe memory of the user {_USER}, of the tenant {_TENANT}:")
    preview.print_communities(reader)
    preview.print_top_bridges(reader)
    print(f"\nWhat an agent recalls for “{_QUESTION}”")
    facts = recall_facts(reader, _QUESTION, limit=_FACT_COUNT).items
    print(*(fact.prompt_line for fact in facts), sep="\n")
    write_report(storage, report_path, scope_filter)
    print(f"\nTry: athena-analytics related docker --user {_USER} --state {state_path}")
    print(f"Open the report in a browser: {report_path}")
