"""Helpers that run a command on a harness's state file, and parse its JSON output."""

import json

from tests.support.cli import run_cli


def run_json_command(harness, command_line, *flags):
    """Run `command_line` with `flags` and `--json` on `harness`, and return the parsed output."""
    process = run_cli(*command_line.split(), *flags, "--json", "--state", harness.state)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def export_rows(harness, table_name="entities"):
    """Export the table `table_name` of `harness` as JSON Lines, and return its rows."""
    export_path = harness.state.with_name("out.jsonl")
    process = run_cli(
        "export", "--state", harness.state, "--table", table_name, "--out", export_path
    )
    assert process.returncode == 0, process.stderr
    return list(map(json.loads, export_path.read_text("utf-8").splitlines()))
