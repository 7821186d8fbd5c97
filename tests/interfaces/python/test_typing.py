"""The type declarations of the Python API match its run-time behaviour."""

import ast
import inspect
import json
import os
import pickle
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import athena_analytics as aa
from athena_analytics.interfaces.python import lookup_types
from athena_analytics.interfaces.python.settings import ReadingSettings, RunSettings
from athena_analytics.queries.catalogue import QUERIES
from athena_analytics.settings.job import JobSettings
from athena_analytics.settings.selection import SelectionSettings
from tests.support.cli import run_cli
from tests.support.sample_graphs import SAMPLE_EDGES

# mypy must report exactly the lines that end in this comment.
ERROR_MARKER = "# invalid"
PROGRAM = """
import athena_analytics as aa

aa.run_job("edges.csv", half_life=7, stages=["degree"], params={"kcore": {"k": 2}})
aa.run_job("edges.csv", halflife=7)  # invalid
graph = aa.Graph.from_files("edges.csv", columns="source,target")
aa.Graph.from_files("edges.csv", colums="source,target")  # invalid
aa.find_communities(graph, levels=2)
aa.find_communities(graph, levels="two")  # invalid
result = aa.open_result()
context: str | None = result.neighbours("a", relation="USES").typed.items[0].context
result.neighbours("a", relations="USES")  # invalid
result.neighbours("a").typed.items[0].contxt  # invalid
size: int = result.communities(parent=1).typed.items[0].size
size = result.communities(1).typed.topic.size
[step["_id"] for step in result.path("a", "z")["items"]]
result.neighbors("a")  # invalid
context = result.neighbours("a", tenant="t", user="u", limit=3).typed.items[0].context
context = result.neighbours("a", user="u").typed.items[0].context
result.neighbours("a", tenant="t").typed.items[0].contxt  # invalid
result.neighbours("a", tenant="t", relations="USES")  # invalid
result.neighbours("a", tenant="t", limit="3")  # invalid
result.neighbours("a", tenant=["t"])  # invalid
result.neighbours("a", tenant="t", user=["u"])  # invalid
result.neighbours("a", tennant="t")  # invalid
size = result.scopes(tenant="t").typed.items[0].vertex_count
size = result.forget("t", user="u").typed.items[0].edge_count
result.table("topics", tenant="t", user="u")
result.table(usr="u")  # invalid
aa.run_job("edges.csv", tenant="t", user="u", user_attribute="person")
"""


def test_typed_dict_keys_equal_fields_of_settings_models():
    """If this fails, update the TypedDicts in interfaces/python/settings.py."""
    assert {*RunSettings.__annotations__, "graph", "state"} == set(JobSettings.model_fields)
    assert set(ReadingSettings.__annotations__) == set(SelectionSettings.model_fields)


def test_lookup_stubs_match_query_catalogue():
    # Each signature is a tuple of positional names, keyword names and the response type's name.
    actual = defaultdict(set)
    for node in ast.walk(ast.parse(inspect.getsource(lookup_types))):
        if isinstance(node, ast.FunctionDef) and node.args.kwarg.arg == "options":
            options = getattr(lookup_types, node.args.kwarg.annotation.slice.id)
            keywords = {*(arg.arg for arg in node.args.kwonlyargs), *options.__optional_keys__}
            arguments = tuple(arg.arg for arg in node.args.args[1:])
            actual[node.name].add((arguments, frozenset(keywords), node.returns.slice.id))
    expected = {}
    for query in QUERIES:
        arguments = tuple(parameter.name for parameter in query.parameters if parameter.is_argument)
        keywords = frozenset(parameter.name for parameter in query.parameters) - set(arguments)
        expected[query.name] = {(arguments, keywords, query.response_type.__name__)}
    expected["communities"] |= expected["members"]
    assert actual == expected


def test_answer_matches_json_text_and_short_output_of_command(job):
    job.run(SAMPLE_EDGES)
    result = aa.open_result(job.state)
    answer = result.neighbours("oven", limit=3)

    def capture_output(*flags):
        return run_cli("neighbours", "oven", "--limit", 3, "--state", job.state, *flags).stdout

    assert answer == json.loads(capture_output("--json")) == json.loads(json.dumps(answer))
    assert f"{answer!r}\n" == capture_output()
    assert f"{answer.short()}\n" == capture_output("--short")
    assert pickle.loads(pickle.dumps(answer)).typed == answer.typed
    frame = answer.to_pandas()
    assert list(frame["_id"]) == [item.id for item in answer.typed.items]
    assert list(frame["topic.label"]) == [item.topic.label for item in answer.typed.items]
    assert list(result.entity("oven").to_pandas()["name"]) == ["oven"]
    assert result.related("oven", "go") == result.related(["oven", "go"])
    assert result.communities(1) == result.members(1)


@pytest.mark.slow
def test_mypy_reports_exactly_the_marked_lines(tmp_path):
    pytest.importorskip("mypy")
    program = PROGRAM + "".join(f"result.{query.name}\n" for query in QUERIES)
    (tmp_path / "program.py").write_text(program)
    process = subprocess.run(
        [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "program.py"],
        cwd=Path(aa.__file__).parents[1],
        env=os.environ | {"NO_COLOR": "1"},
        capture_output=True,
        text=True,
    )
    lines = enumerate(program.splitlines(), start=1)
    expected = {number for number, line in lines if line.endswith(ERROR_MARKER)}
    actual = set(map(int, re.findall(r"program\.py:(\d+): error", process.stdout)))
    assert actual == expected, process.stdout
