"""The output and the exit status of the query commands and of `demo`."""

import json
import re
from pathlib import Path

import pytest

from athena_analytics.queries.text import Table, format_table
from tests.support.cli import run_cli, run_cli_subprocess
from tests.support.common import get_dataset_path
from tests.support.job_harness import JobHarness
from tests.support.sample_graphs import (
    BREAD_IDS,
    HOME_IDS,
    SAMPLE_EDGES,
    WORK_IDS,
    make_clique_pairs,
    make_unsafe_name_graph,
)


@pytest.fixture(scope="module")
def sample_job(tmp_path_factory):
    """A harness with two runs. The second adds one community and the bridges."""
    harness = JobHarness(tmp_path_factory.mktemp("memory"))
    harness.first_run = harness.run([*make_clique_pairs(WORK_IDS), *make_clique_pairs(HOME_IDS)])
    harness.run(SAMPLE_EDGES)
    return harness


def run_query(harness, *arguments):
    """Run the command `arguments` on the state file of `harness`, and return its stdout."""
    process = run_cli(*arguments, "--state", harness.state)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_entity_prints_connected_communities_and_neighbours(sample_job):
    output = run_query(sample_job, "entity", "DOCKER")
    assert re.match("docker connects “[^”]+” with “[^”]+” and “[^”]+”\\.\n", output)
    assert re.search(r"2 +zigbee, mqtt\n", output)
    output = run_query(sample_job, "entity", "go")
    assert re.match("go belongs to “.*”, and is not a bridge.", output)
    output = run_query(sample_job, "entity", "docker", "--limit", 1)
    assert "entity Tools/docker --offset 1" in output


def test_communities_prints_all_topics_or_members_of_one(sample_job):
    topics = json.loads(run_query(sample_job, "communities", "--json"))["items"]
    labels_pattern = ".*".join(topic["label"] for topic in topics)
    assert re.search(labels_pattern, run_query(sample_job, "communities"), re.DOTALL)
    output = run_query(sample_job, "communities", sample_job.read_community_ids()[BREAD_IDS[0]])
    assert "4 (Concepts 3, Tools 1)" in output
    assert all(member in output for member in BREAD_IDS)


def test_bridges_prints_ranking_or_empty_page_notice(sample_job):
    output = run_query(sample_job, "bridges")
    assert re.search(r"importance +bridge score.*\n(.*\n)*docker +[\d.]+ +2 ", output)
    assert "There are none." in run_query(sample_job, "bridges", "--offset", 99)


def test_runs_prints_newest_run_first(sample_job):
    oldest_run, *_ = json.loads(run_query(sample_job, "runs", "--offset", 1, "--json"))["items"]
    assert oldest_run["id"] == sample_job.first_run.id
    output = run_query(sample_job, "runs")
    assert re.search(rf"(?s)run id.* done .*{oldest_run['id']} +done ", output)


def test_edge_rows_print_attributes_and_ids_of_duplicate_names(job):
    attributes = {
        "relation": "USES",
        "context_nuance": "for\nthe API",
        "confidence": 0.5,
        "created_at": "2026-01-01",
        "last_seen": "2026-02-01",
    }
    names = {"Tools/me": "me", "Tools/go": "Go", "Concepts/go": "Go", "Tools/vi": "vi"}
    edges = [{"_from": "Tools/me", "_to": target, **attributes} for target in list(names)[1:]]
    job.run(edges, {entity_id: {"name": name} for entity_id, name in names.items()})
    flags = ["--relation", "uses", "--since", "2026-01-15", "--min-confidence", 0.5]
    rows = run_query(job, "neighbours", "me", *flags, "--short").splitlines()[2:]
    assert [row.split(" | ")[:6] for row in rows] == [
        ["→ USES", name, "1", "0.5", "2026-01-01 to 2026-02-01", r"for\nthe API"]
        for name in ("Go (Concepts/go)", "Go (Tools/go)", "vi")
    ]
    assert "Go (Tools/go)" in run_query(job, "path", "Concepts/go", "Tools/go")
    assert "No path" in run_query(job, "path", "Concepts/go", "Tools/go", "--avoid", "me")


@pytest.mark.parametrize(
    "arguments",
    [
        ["bridges", "Tools/docker"],
        ["bridges", "--by", "strength"],
        ["communities", "--by", "centrality"],
        ["communities", "1", "--by", "activity"],
        ["neighbours", "go", "--since", "lately"],
        ["neighbours", "go", "--min-confidence", "nan"],
    ],
)
def test_invalid_argument_exits_with_status_2(sample_job, arguments):
    process = run_cli(*arguments, "--state", sample_job.state)
    assert (process.returncode, process.stdout) == (2, "")


def test_changes_since_run_id_or_duration_prints_same_runs(sample_job):
    expected = run_query(sample_job, "changes", "--limit", 1)
    assert "born 1" in expected
    for since in (sample_job.first_run.id, "7d"):
        assert run_query(sample_job, "changes", "--limit", 1, "--since", since) == expected


@pytest.mark.parametrize(
    "arguments",
    [
        ["find", "nothing"],
        ["entity", "Tools/nothing"],
        ["communities", "99"],
        ["communities", "[" * 5000],
        ["neighbours", "nothing"],
        ["related", "go", "nothing"],
        ["path", "go", ""],
        ["top", "pagerank"],
    ],
)
def test_unknown_id_prints_one_line_not_found_error(sample_job, arguments):
    process = run_cli(*arguments, "--state", sample_job.state)
    assert (process.returncode, process.stdout) == (1, "")
    assert re.fullmatch(r"error: .{10,280}\. \[not_found\]\n", process.stderr)


def test_query_before_first_run_fails_without_creating_state_file(job):
    process = run_cli("communities", "--state", job.state)
    assert process.stderr.endswith("[no_result]\n")
    assert not job.state.exists()


def test_control_characters_are_escaped_in_every_output_format(job):
    pairs, vertices = make_unsafe_name_graph()
    control_text = "\x1b]0;title\x07\x9b2J\x7f\u202e\r\n"
    edges = [
        {"_from": u, "_to": v, "relation": control_text, "context_nuance": control_text * 500}
        for u, v in pairs
    ]
    job.run(edges[:3], list(vertices)[:3])
    job.run(edges, vertices)
    entity_commands = ("find", "entity", "neighbours", "related")
    command_lines = [
        ["communities"],
        ["communities", 1],
        ["communities", 2],
        ["bridges"],
        ["changes"],
        ["path", "Tools/n1", "Concepts/n2"],
        ["duplicates"],
        ["history", 1],
        *([name, entity_id] for entity_id in vertices for name in entity_commands),
    ]
    text_output = "".join(
        run_query(job, *arguments, *flags)
        for arguments in command_lines
        for flags in ([], ["--short"])
    )
    json_output = run_query(job, "neighbours", "Tools/n1", "--json")
    assert json.loads(json_output)["items"][0]["relation"] == control_text
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u202e]", text_output + json_output)
    assert r"\x1b[2J" in text_output
    assert "[bold]" in text_output
    assert max(map(len, text_output.splitlines())) <= 600


def test_format_table_wraps_columns_wider_than_terminal(monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "20")
    table = Table(
        "T",
        ["name", "n", "none", "context"],
        [("東京", 1, "", "a long text"), ("a", 1000, None, "b")],
    )
    assert format_table(table).splitlines()[2:] == [
        *("name      n", "      context"),
        *("東京      1", "      a long text"),
        *("a     1,000", "      b"),
    ]


def test_edge_list_result_is_searchable_by_id_and_has_no_collections(job, tmp_path):
    job.graph = tmp_path / "edges.csv"
    job.graph.write_text("source,target\nÉmile,Anna\nAnna,a/b\n", encoding="utf-8")
    job.run()
    assert "Émile belongs to" in run_query(job, "find", "émi")
    assert json.loads(run_query(job, "communities", "--json"))["items"][0]["collections"] == {}


def test_demo_prints_report_path_last(tmp_path):
    process = run_cli_subprocess("demo", env={"TMPDIR": str(tmp_path)})
    assert re.search(r"(?s)Communities.*Top bridges\n.* connects “.*” with “", process.stdout)
    assert Path(process.stdout.split()[-1]).read_text().startswith("<!")


@pytest.mark.slow
def test_debian_community_labels_name_language_ecosystems(job):
    job.graph = get_dataset_path("data/debian")
    job.run()
    output = run_query(job, "communities", "--limit", 40).lower()
    assert all(name in output for name in ("python", "perl", "haskell", "golang", "rust"))
    assert "libc6," not in output
