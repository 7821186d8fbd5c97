"""The entry point of the `athena-analytics` command."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple
lazy import logging
lazy from importlib.metadata import version

import typer
from typer.core import TyperGroup

from athena_analytics.errors import AnalyticsError, ErrorCode, UsageError
from athena_analytics.interfaces.cli import run
from athena_analytics.interfaces.cli.algorithms import print_algorithms
from athena_analytics.interfaces.cli.demo import run_demo
from athena_analytics.interfaces.cli.engine import start_engine
from athena_analytics.interfaces.cli.export import export_result
from athena_analytics.interfaces.cli.forget import forget_owner
from athena_analytics.interfaces.cli.init import initialize_database
from athena_analytics.interfaces.cli.lookups import create_lookup_command
from athena_analytics.interfaces.cli.mcp import start_mcp_server
from athena_analytics.interfaces.cli.report import export_report
from athena_analytics.interfaces.cli.runs import print_runs
from athena_analytics.interfaces.cli.serve import start_admin_service
from athena_analytics.interfaces.cli.trigger import trigger_remote_run
from athena_analytics.interfaces.cli.verify import verify_stored_result
from athena_analytics.queries.catalogue import QUERIES
from athena_analytics.queries.text import sanitize_text
lazy from athena_analytics.runtime import logs

_HELP_FLAGS = ["-h", "--help"]
_MAX_SUMMARY_CHARACTERS = 200
_GC_THRESHOLD_OBJECTS = 100_000


class _GeneratedCommand(NamedTuple):
    """A command whose flags are derived from declarations that are slow to import."""

    summary: str
    create_function: Callable[[], Callable[..., None]]


# The commands by name, under their headings in `--help`.
_COMMAND_GROUPS: dict[str, Mapping[str, Callable[..., None] | _GeneratedCommand]] = {
    "Run the job": {
        "demo": run_demo,
        "run": _GeneratedCommand(run.SUMMARY, run.create_run_command),
        "runs": print_runs,
        "verify": verify_stored_result,
        "forget": forget_owner,
        "algorithms": print_algorithms,
    },
    "Ask about its result": {
        query.name: _GeneratedCommand(query.summary, partial(create_lookup_command, query))
        for query in QUERIES
        if query.has_command
    },
    "Take the result elsewhere": {"report": export_report, "export": export_result},
    "Set up and serve": {
        "init": initialize_database,
        "serve": start_admin_service,
        "trigger": trigger_remote_run,
        "mcp": start_mcp_server,
        "engine": start_engine,
    },
}


class _GroupedCommands(TyperGroup):
    """A command group whose `--help` lists the commands under the headings of `_COMMAND_GROUPS`."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        name_width = max(map(len, self.commands))
        for heading, names in _COMMAND_GROUPS.items():
            rows = []
            for name in names:
                summary = self.commands[name].get_short_help_str(_MAX_SUMMARY_CHARACTERS)
                rows.append((name.ljust(name_width), summary))
            with formatter.section(heading):
                formatter.write_dl(rows)


def create_application(arguments: Sequence[str]) -> typer.Typer:
    """Return the Typer application for the command line `arguments`.

    A generated command is only a placeholder unless `arguments` invokes it, so `--help` is fast.
    """

    def configure_logging(_: _VersionOption = False) -> None:
        # `COMMAND --help` logs nothing, and need not import structlog.
        if len(arguments) == 2 and arguments[1] in _HELP_FLAGS:
            return
        # On a terminal, the progress display and the summary replace the log.
        logs.configure_structlog(logging.CRITICAL if sys.stderr.isatty() else logging.INFO)

    app = typer.Typer(
        cls=_GroupedCommands,
        help="Find the communities and bridges of Athena's knowledge graph. Try `demo` first.",
        callback=configure_logging,
        context_settings={"help_option_names": _HELP_FLAGS},
        add_completion=False,
        no_args_is_help=True,
        # Rich would double the duration of --help, and its tracebacks print local variables.
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for commands in _COMMAND_GROUPS.values():
        for name, command in commands.items():
            if not isinstance(command, _GeneratedCommand):
                app.command(name)(command)
            elif name in arguments[:2]:
                app.command(name, help=command.summary)(command.create_function())
            else:
                app.command(name, help=command.summary)(lambda: None)
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"athena-analytics {version('athena-analytics')}")
        raise typer.Exit


_VersionOption = Annotated[
    bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
]


class _PandasImportBlocker:
    """A finder that blocks pandas. No command needs it, but Arrow would import it, in 0.25 s."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("The command does not use pandas.", name=name)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command in `arguments`, by default `sys.argv[1:]`, and raise SystemExit.

    The exit status is 0 for success, 1 for failure or cancellation, 2 for invalid usage, and 3 if
    another run holds the lease.
    """
    _tune_process()
    if arguments is None:
        sys.meta_path.insert(0, _PandasImportBlocker())
        arguments = sys.argv[1:]
    _configure_streams()
    try:
        _validate_encoding(arguments)
        _dispatch_command(arguments)
    except AnalyticsError as error:
        with suppress(OSError):
            print(
                f"error: {sanitize_text(str(error), max_length=None)} [{error.code}]",
                file=sys.stderr,
            )
        sys.exit(error.exit_status)
    finally:
        try:
            sys.stderr.flush()
        except OSError:
            sys.stderr = None  # Python would flush it again at exit, and change the exit status.


def _tune_process() -> None:
    """Configure the garbage collector, NumPy and Arrow. Call this before importing the last two."""
    # Importing the libraries allocates several hundred thousand objects, none of them garbage.
    # Traversing those in every collection, and again at exit, adds 0.5 s to a short run.
    gc.set_threshold(_GC_THRESHOLD_OBJECTS)
    atexit.register(gc.freeze)
    # No command benefits from the OpenBLAS thread pool, which takes 50 ms to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # With a shared heap, NumPy can reuse memory that Arrow has freed, and the OS can reclaim it.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def _configure_streams() -> None:
    """Make stdout UTF-8, and replace a closed stderr with the null device."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names may contain any character, and JSON is UTF-8 regardless of the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    if sys.stderr is None:
        sys.stderr = Path(os.devnull).open("w", errors="ignore")  # noqa: SIM115


def _validate_encoding(arguments: Sequence[str]) -> None:
    """Raise UsageError if one of `arguments` contains bytes that are not valid UTF-8."""
    for argument in arguments:
        try:
            argument.encode()
        except UnicodeEncodeError:
            raise UsageError(f"The argument {argument!r} is not UTF-8 text.") from None


def _dispatch_command(arguments: Sequence[str]) -> None:
    """Run the command in `arguments` and flush stdout. Convert an OSError to an AnalyticsError."""
    try:
        try:
            application = create_application(arguments)
            application(arguments, prog_name="athena-analytics")
        finally:
            print(end="", flush=True)
    except OSError as error:
        sys.stdout = None  # Python would retry the failed write at exit.
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        raise AnalyticsError(f"Input or output failed: {error}.", code=ErrorCode.IO_ERROR) from None
