"""The `trigger` command, with which the CronJob starts a run on the admin service."""

import signal
import sys
from typing import Annotated

import typer

from athena_analytics.errors import AnalyticsError
from athena_analytics.interfaces.cli.options import TenantOption, UserOption
from athena_analytics.scopes import ScopeFilter
lazy from athena_analytics.interfaces.cli.foreground import print_summary
lazy from athena_analytics.interfaces.http.client import ServiceClient
lazy from athena_analytics.runtime import logs
lazy from athena_analytics.settings.service import ServiceSettings


def trigger_remote_run(
    url: Annotated[
        str,
        typer.Option(
            "--url", metavar="URL", help="The service's URL. Also set ATHENA_ANALYTICS_API_KEY."
        ),
    ],
    tenant: TenantOption = None,
    user: UserOption = None,
    wait: Annotated[
        bool,
        typer.Option(
            "--wait", help="Wait for the new or already active run, and exit with its status."
        ),
    ] = False,
    outage_timeout_seconds: Annotated[
        float,
        typer.Option(
            "--patience",
            metavar="SECONDS",
            min=0,
            help="With --wait, the timeout for retrying while the service is unreachable.",
        ),
    ] = 60,
) -> None:
    """Start a run over HTTP, and print its id."""
    api_key = ServiceSettings.from_environment().api_key
    client = ServiceClient(url, api_key, outage_timeout_seconds, ScopeFilter(tenant, user))
    if not wait:
        print(client.trigger_run())
        return
    logs.configure_structlog()  # On a terminal too: the log is the only progress output.
    # PID 1 of a container ignores SIGTERM unless it has a handler. The remote run continues.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    record = client.run_until_finished()
    print_summary(record)
    if record.state != "done":
        raise AnalyticsError(record.error, code=record.error_code)
