"""The `mcp` command, which serves the look-ups as tools for an agent."""

from contextlib import closing
from importlib.util import find_spec
from typing import Annotated

import typer

from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.interfaces.cli.options import (
    HostOption,
    PortOption,
    StateOption,
    TenantOption,
    UserOption,
)
from athena_analytics.scopes import ScopeFilter
lazy from athena_analytics.interfaces.mcp.server import serve_stdio
lazy from athena_analytics.interfaces.mcp.streamable_http import serve_http
lazy from athena_analytics.interfaces.web.index_builder import IndexBuilder
lazy from athena_analytics.pipeline import wiring
lazy from athena_analytics.runtime import logs, resource_limits
lazy from athena_analytics.settings.job import JobSettings
lazy from athena_analytics.settings.service import ServiceSettings

HttpOption = Annotated[
    bool, typer.Option("--http", help="Serve all users over Streamable HTTP, at /mcp.")
]


def start_mcp_server(
    state: StateOption = None,
    tenant: TenantOption = None,
    user: UserOption = None,
    http: HttpOption = False,
    host: HostOption = "127.0.0.1",
    port: PortOption = 8081,
) -> None:
    """Serve the look-ups to an MCP client, on standard input and output or over HTTP."""
    if not find_spec("mcp"):
        raise UsageError(
            "The `mcp` command requires the MCP SDK; install athena-analytics[mcp].",
            code=ErrorCode.MISSING_DEPENDENCY,
        )
    scope_filter = ScopeFilter(tenant, user)
    if http and scope_filter.is_restrictive:
        raise UsageError(
            "With --http, each request's credential selects the scope; omit --tenant and --user."
        )
    storage = wiring.open_storage(JobSettings.from_environment(state=state))
    if not http:
        logs.configure_structlog_default()  # Standard output is for the protocol alone.
        serve_stdio(storage, scope_filter)
        return
    logs.configure_structlog()
    resource_limits.use_single_malloc_arena()
    with closing(IndexBuilder(storage)):
        serve_http(storage, ServiceSettings.from_environment(), host, port)
