"""Flags that several commands share. They are not `type` aliases, because Typer ignores those."""

from pathlib import Path
from typing import Annotated

import typer

from athena_analytics.queries.declaration import TENANT_HELP, USER_HELP
from athena_analytics.settings.flags import GRAPH_HELP, STATE_HELP

GraphOption = Annotated[str | None, typer.Option("--graph", metavar="PATH", help=GRAPH_HELP)]
StateOption = Annotated[Path | None, typer.Option("--state", metavar="FILE", help=STATE_HELP)]
TenantOption = Annotated[str | None, typer.Option("--tenant", metavar="T", help=TENANT_HELP)]
UserOption = Annotated[str | None, typer.Option("--user", metavar="U", help=USER_HELP)]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the admin API's JSON response.")]
HostOption = Annotated[
    str,
    typer.Option(
        metavar="H",
        help="The address to listen on. Any but loopback requires ATHENA_ANALYTICS_API_KEY.",
    ),
]
PortOption = Annotated[
    int, typer.Option(metavar="P", min=0, max=65535, help="The port. 0 selects a free one.")
]
