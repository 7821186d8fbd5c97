"""The catalogue: request validation, the `algorithms` command and the generated reference."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from athena_analytics import run_job
from athena_analytics.algorithms.catalogue import (
    get_all_stages,
    parse_stage_request,
    parse_stage_requests,
)
from athena_analytics.algorithms.catalogue.reference import render_markdown
from athena_analytics.errors import ErrorCode, UsageError
from tests.support.cli import run_cli

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
MAX_MESSAGE_LENGTH = 400


def test_request_converts_values_to_parameter_types():
    params = parse_stage_request("betweenness", {"k": "7", "normalized": "false"}).params
    assert (params.k, params.normalized) == (7, False)
    assert parse_stage_request("bfs", {"source": 7}).params.source == "7"
    assert parse_stage_request("apsp", {"landmarks": '["a,b", 2]'}).params.landmarks == ("a,b", "2")


@pytest.mark.parametrize(
    ("name", "expected_suggestion"), [("page_rank", "pagerank?"), ("zzz", "apsp, ")]
)
def test_request_with_unknown_stage_suggests_valid_names(name, expected_suggestion):
    with pytest.raises(UsageError) as error_info:
        parse_stage_request(name, {})
    message = str(error_info.value)
    assert error_info.value.code == ErrorCode.UNKNOWN_STAGE
    assert name in message
    assert expected_suggestion in message
    assert len(message) < MAX_MESSAGE_LENGTH


@pytest.mark.parametrize(
    ("name", "params", "expected_fragments"),
    [
        ("pagerank", {"damping_factor": 1}, ["'damping_factor'", "damping?"]),
        ("pagerank", {"damping": "1.5"}, ["pagerank.damping", "less than", "1.5"]),
        ("pagerank", {"tolerance": "nan"}, ["pagerank.tolerance", "finite"]),
        ("pagerank", {"max_rounds": 2**70}, ["pagerank.max_rounds"]),
        ("degree", {"direction": "up"}, ["degree.direction", "'out'", "'in'", "'both'", "'up'"]),
        ("degree", {"maxGSS": 1}, ["'maxGSS'"]),  # The alias of a parameter that `degree` lacks.
        ("sssp", {}, ["--param sssp.source=VALUE"]),
        (
            "closeness",
            {"weighted": True, "max_rounds": 2},
            ["closeness", "max_rounds=2", "weighted"],
        ),
        ("apsp", {"landmarks": "a", "k": 2}, ["apsp", "landmarks", "k=2"]),
        ("apsp", {"landmarks": "[a"}, ["apsp.landmarks"]),
        ("apsp", {"landmarks": ["a"] * 5000}, ["apsp.landmarks", "1000"]),
    ],
)
def test_request_with_invalid_parameter_raises_short_error(name, params, expected_fragments):
    with pytest.raises(UsageError) as error_info:
        parse_stage_request(name, params)
    message = str(error_info.value)
    assert error_info.value.code == ErrorCode.INVALID_STAGE_PARAMETER
    for fragment in expected_fragments:
        assert fragment in message
    assert len(message) < MAX_MESSAGE_LENGTH


def test_requests_are_deduplicated_in_input_order():
    requests = parse_stage_requests(["hits", "degree", "hits"], {})
    assert [request.stage.name for request in requests] == ["hits", "degree"]


def test_parameters_for_unselected_stage_are_rejected():
    with pytest.raises(UsageError, match="--stage pagerank") as error_info:
        parse_stage_requests(["degree"], {"pagerank": {"damping": 0.5}})
    assert error_info.value.code == ErrorCode.INVALID_STAGE_PARAMETER


@pytest.mark.parametrize(
    ("pregel_name", "pregel_params", "canonical_name", "canonical_params"),
    [
        ("labelpropagation", {"maxGSS": "7"}, "label_propagation", {"max_rounds": 7}),
        ("effectivecloseness", {"maxGSS": 7}, "effective_closeness", {"max_rounds": 7}),
        ("connectedcomponents", {"maxGSS": 7}, "wcc", {}),
        ("hitskleinberg", {"threshold": 0.1}, "hits", {"variant": "kleinberg", "tolerance": 0.1}),
        ("pagerank", {"sourceField": "seed"}, "pagerank", {"start_attribute": "seed"}),
        ("slpa", {"maxCommunities": 2, "threshold": 0}, "slpa", {"k": 2, "threshold": 0}),
    ],
)
def test_pregel_aliases_resolve_to_canonical_request(
    pregel_name, pregel_params, canonical_name, canonical_params
):
    expected = [parse_stage_request(canonical_name, canonical_params)]
    assert parse_stage_requests([pregel_name], {pregel_name: pregel_params}) == expected
    params_by_canonical_name = {pregel_name: {}} | {canonical_name: pregel_params}
    assert parse_stage_requests([pregel_name], params_by_canonical_name) == expected


def test_run_with_pregel_aliases_records_canonical_names(tmp_path):
    (tmp_path / "edges.txt").write_text("a b\nb c\n")
    params = {"labelpropagation": {"maxGSS": 7}}
    record = run_job(tmp_path / "edges.txt", tmp_path / "state.db", stages=[*params], params=params)
    assert record.stages["label_propagation"].params["max_rounds"] == 7


def test_algorithms_command_lists_every_stage():
    entries = json.loads(run_cli("algorithms", "--json").stdout)
    table = run_cli("algorithms").stdout
    assert len(entries) == 24
    for entry in entries:
        assert f"\n{entry['name']} " in table
        assert next(iter(entry["columns"])) == entry["name"]
        assert all(field["description"] for field in entry["parameters"]["properties"].values())


def test_algorithms_command_with_name_describes_stage():
    output = run_cli("algorithms", "sssp").stdout
    assert "source: text  [required]" in output
    assert "run --stage sssp --param sssp.source=VALUE" in output
    entry = json.loads(run_cli("algorithms", "sssp", "--json").stdout)
    assert entry["parameters"]["required"] == ["source"]


def test_algorithms_command_with_unknown_name_suggests_closest():
    completed = run_cli("algorithms", "ssp")
    assert (completed.returncode, completed.stdout) == (2, "")
    assert "sssp" in completed.stderr
    assert completed.stderr.rstrip().endswith("[unknown_stage]")


def test_algorithms_command_does_not_import_numba():
    script = """
import sys
from athena_analytics.interfaces.cli.main import main

try:
    main(["algorithms", "--json"])
except SystemExit as exit_request:
    assert not exit_request.code
assert "numba" not in sys.modules
"""
    completed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr


def test_stage_reference_matches_catalogue():
    """If this fails, run the command at the top of docs/stages.md."""
    actual = (DOCS_DIRECTORY / "stages.md").read_text(encoding="utf-8")
    assert actual == render_markdown() + "\n"


def test_migration_table_names_every_stage_with_valid_parameters():
    page = (DOCS_DIRECTORY / "algorithms.md").read_text(encoding="utf-8")
    rows = [line.split("|") for line in page.partition("## Migrating from")[2].splitlines()]
    code_spans_by_row = [re.findall(r"`([^`]+)`", row[3]) for row in rows if len(row) == 6]
    entries = [code_spans for code_spans in code_spans_by_row if code_spans]
    assert {stage_name for stage_name, *_ in entries} == set(get_all_stages())
    for stage_name, *parameters in entries:
        fields = get_all_stages()[stage_name].params.model_fields
        assert {parameter.partition("=")[0] for parameter in parameters} <= set(fields), stage_name
        values = dict(parameter.split("=") for parameter in parameters if "=" in parameter)
        if "source" in fields:
            values["source"] = "a"
        parse_stage_request(stage_name, values)
