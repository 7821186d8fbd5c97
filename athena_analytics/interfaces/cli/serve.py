"""The `serve` command, which starts the admin service."""

from athena_analytics.interfaces.cli.options import GraphOption, HostOption, PortOption, StateOption
lazy from athena_analytics.interfaces.http import app
lazy from athena_analytics.runtime import logs, resource_limits
lazy from athena_analytics.settings.job import JobSettings
lazy from athena_analytics.settings.service import ServiceSettings


def start_admin_service(
    graph: GraphOption = None,
    state: StateOption = None,
    host: HostOption = "127.0.0.1",
    port: PortOption = 8080,
) -> None:
    """Serve the admin API, which starts runs and reports their status."""
    logs.configure_structlog()  # Log on a terminal too, because a server has no other output.
    resource_limits.use_single_malloc_arena()
    job_settings = JobSettings.from_environment(graph=graph, state=state)
    app.serve_admin_api(job_settings, ServiceSettings.from_environment(), host, port)
