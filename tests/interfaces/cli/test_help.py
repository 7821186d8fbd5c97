"""`--help`, `-h` and `--version`."""

import re
import subprocess
import sys
from importlib.metadata import version

import pytest

from athena_analytics.queries.catalogue import QUERIES
from tests.support.cli import CLI_COMMAND, run_cli

COMMAND_QUERIES = [query for query in QUERIES if query.has_command]


def test_help_lists_lookup_commands_in_one_group():
    help_text = run_cli("-h").stdout
    assert help_text == run_cli("--help").stdout
    lookup_section = re.search(r"(?s)Ask about its result:\n(.*?)\n\n", help_text)[1]
    actual = re.findall(r"(?m)^  (\w+)", lookup_section)
    assert actual == [query.name for query in COMMAND_QUERIES]


@pytest.mark.parametrize("query", COMMAND_QUERIES, ids=lambda query: query.name)
def test_lookup_help_lists_every_flag(query):
    help_text = run_cli(query.name, "-h").stdout
    options = [
        parameter for parameter in query.command_variant.parameters if not parameter.is_argument
    ]
    for name in [*(option.name for option in options), "json", "short"]:
        assert f"--{name.replace('_', '-')} " in help_text


@pytest.mark.parametrize(
    ("arguments", "slow_modules"),
    [
        (["--help"], {"pydantic", "structlog", "numpy", "pyarrow", "numba"}),
        (["run", "--help"], {"structlog", "numpy", "pyarrow", "numba"}),
    ],
)
def test_help_does_not_import_slow_modules(arguments, slow_modules):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *CLI_COMMAND[1:], *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    imported_modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported_modules
    assert imported_modules & slow_modules == set()


def test_version_flag_prints_package_version():
    assert run_cli("--version").stdout == f"athena-analytics {version('athena-analytics')}\n"
