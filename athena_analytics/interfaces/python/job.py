"""`run_job`, the Python equivalent of the `run` command."""

from os import PathLike
from typing import Unpack

from athena_analytics.errors import AnalyticsError
from athena_analytics.interfaces.python.keywords import format_hints_as_keywords, make_scope_filter
from athena_analytics.interfaces.python.settings import RunSettings
from athena_analytics.pipeline import wiring
from athena_analytics.settings.job import JobSettings
from athena_analytics.stores.run_record import RunRecord


def run_job(
    graph: str | PathLike[str] | None = None,
    state: str | PathLike[str] | None = None,
    *,
    tenant: str | int | None = None,
    user: str | int | None = None,
    check: bool = True,
    **settings: Unpack[RunSettings],
) -> RunRecord:
    """Run the job on `graph` in this process, as `athena-analytics run` does.

    Args:
        graph: The path or URL of the graph. The default is the database at `ARANGODB_URL`.
        state: The SQLite state file. By default, the result of a database is stored in that
            database, and the result of files in `athena-analytics.db`.
        tenant: Restricts the run to the scopes of this tenant.
        user: Restricts the run to the scopes of this user.
        check: False to return the record of a failed or canceled run instead of raising.
        **settings: Other settings, such as `stages`, `params` and `dry_run`. Those that are not
            None override the environment variables.

    Returns:
        The run record, with the fields that `run --json` prints.

    Raises:
        AnalyticsError: A setting is invalid, another run holds the lease, or `check` is true and
            the run's final state is not `done`.
    """
    with format_hints_as_keywords():
        job_settings = JobSettings.from_environment(graph=graph, state=state, **settings)
        scope_filter = make_scope_filter(tenant, user)
        # Unlike those in the environment, parameters passed for a stage that does not run are kept,
        # so that the job rejects them.
        explicit_params = {name: job_settings.params[name] for name in settings.get("params") or ()}
        job_settings = job_settings.override_stages(None, explicit_params).restrict_to_scopes(
            *scope_filter
        )
        record = wiring.run_job(job_settings)
    if check and record.state != "done":
        message = record.error or f"Run {record.id} finished in the state {record.state}."
        raise AnalyticsError(message, code=record.error_code)
    return record
