"""The `engine` command, which serves GAE and Vermeer clients."""

from pathlib import Path
from typing import Annotated

import typer

from athena_analytics.interfaces.cli.options import HostOption, PortOption
lazy from athena_analytics.interfaces.engine import app
lazy from athena_analytics.runtime import logs
lazy from athena_analytics.settings.engine import EngineSettings


def start_engine(
    data_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="The only directory that Vermeer's `local` tasks may read and write.",
        ),
    ] = None,
    host: HostOption = "127.0.0.1",
    port: PortOption = 6688,
) -> None:
    """Serve in-memory graphs to clients of ArangoDB's GAE and of Vermeer."""
    logs.configure_structlog()
    app.serve_engine(EngineSettings.from_environment(data_dir=data_dir), host, port)
