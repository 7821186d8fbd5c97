"""The flags of `run`, which are generated from the settings."""

import json

import pytest
import typer

from athena_analytics.hints import Hint, format_as_flag
from athena_analytics.interfaces.cli.main import create_application
from athena_analytics.settings.job import JobSettings
from tests.support.cli import run_cli


def get_run_options():
    """Return the Click options of `run`, by parameter name."""
    run_command = typer.main.get_command(create_application(["run"])).commands["run"]
    return {option.name: option for option in run_command.params}


def test_hint_names_the_flag_of_a_setting_or_else_its_variable():
    options = get_run_options()
    assert options.keys() - JobSettings.model_fields.keys() == {"tenant", "user", "json_output"}
    for name in JobSettings.model_fields:
        expected = options[name].opts[0] if name in options else f"ATHENA_ANALYTICS_{name.upper()}"
        assert format_as_flag(Hint("{}", name)) == expected


def test_flag_help_is_the_field_description_and_default():
    options = get_run_options()
    fields = JobSettings.model_fields
    assert options["levels"].help == f"{fields['levels'].description} Default: 3."
    assert options["backend"].help.endswith("Default: local,precomputed.")
    for name in ("dry_run", "threads", "columns", "half_life"):
        assert options[name].help == fields[name].description


def test_flag_overrides_its_variable_and_omitted_flag_does_not(tmp_path, monkeypatch):
    graph_path = tmp_path / "edges.csv"
    graph_path.write_text("source,target,confidence\na,b,0.9\nb,c,0.2\n")
    monkeypatch.setenv("ATHENA_ANALYTICS_DRY_RUN", "true")
    monkeypatch.setenv("ATHENA_ANALYTICS_MIN_CONFIDENCE", "0.1")
    flags = ["--min-confidence", 0.5, "--resolution", 2, "--created-attribute", "born", "--json"]
    result = run_cli("run", "--graph", graph_path, "--state", tmp_path / "state.db", *flags)
    record = json.loads(result.stdout)
    assert record["dry_run"] is True
    assert record["edge_count"] == 1
    assert record["selection"]["created_attribute"] == "born"


@pytest.mark.parametrize(
    ("flags", "expected"), [([], True), (["--header"], True), (["--no-header"], False)]
)
def test_header_flag_overrides_its_variable_in_both_directions(
    tmp_path, monkeypatch, flags, expected
):
    graph_path = tmp_path / "edges.csv"
    graph_path.write_text("source,target\na,b\n")
    monkeypatch.setenv("ATHENA_ANALYTICS_HEADER", "true")
    result = run_cli("run", "--graph", graph_path, "--state", tmp_path / "s.db", "--json", *flags)
    assert json.loads(result.stdout)["selection"]["header"] is expected
