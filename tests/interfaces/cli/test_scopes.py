"""The commands on a graph with several scopes."""

import csv
import json
import re
from collections import Counter
from datetime import datetime

import pytest

from athena_analytics.errors import ErrorCode
from athena_analytics.queries.catalogue import QUERIES
from athena_analytics.stores.run_record import RunRecord
from tests.support.cli import run_cli, run_cli_subprocess
from tests.support.four_scopes import (
    ANN,
    BOB,
    GLOBEX_ANN,
    SCOPES,
    UNOWNED,
    find_scopes,
    get_counts,
    get_flags,
    get_owner,
    get_vertex_id,
    make_documents,
    make_invalid_documents,
)
from tests.support.job_harness import JobHarness
from tests.support.report_harness import read_report_contents


@pytest.fixture(scope="module")
def shared_harness(tmp_path_factory):
    """A harness with a stored result of four scopes, which no test may modify."""
    harness = JobHarness(tmp_path_factory.mktemp("scopes"))
    harness.record = harness.run(*make_documents(), stages=["degree"])
    return harness


def list_scopes(state_path, *flags):
    return json.loads(run_cli("scopes", "--json", "--state", state_path, *flags).stdout)["items"]


def read_vertex_counts(state_path):
    items = list_scopes(state_path)
    return {(item["tenant"], item["user"]): item["vertex_count"] for item in items}


def get_expected_vertex_counts(scopes, grown=()):
    return {scope: get_counts(scope)["vertex_count"] + (scope in grown) for scope in scopes}


def find_owner_flags(message):
    return re.findall(r"--tenant\b|--user\b", message)


def test_scopes_command_lists_each_owner_with_counts(shared_harness):
    result = run_cli_subprocess("scopes", "--json", "--state", shared_harness.state)
    items = json.loads(result.stdout)["items"]
    for item in items:
        delay = datetime.fromisoformat(item.pop("updated_at")) - shared_harness.record.started_at
        assert abs(delay.total_seconds()) < 1
    status = {"state": "done", "error": None}
    assert items == [get_owner(scope) | get_counts(scope) | status for scope in SCOPES]
    table = run_cli("scopes", "--state", shared_harness.state, "--limit", 2).stdout
    assert re.search(r"\(none\) +\(none\) +6 +7 +done.*\nacme +ann +8 +13 .*\n.*--offset 2", table)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--tenant", "acme"], [ANN, BOB]),
        (["--user", "ann"], [ANN, GLOBEX_ANN]),
        (["--tenant", ""], [UNOWNED]),
        (["--tenant", "acme", "--offset", 1], [BOB]),
        (["--tenant", "initech"], []),
    ],
)
def test_scopes_command_with_filter_lists_matching_scopes(shared_harness, flags, expected):
    items = list_scopes(shared_harness.state, *flags)
    assert [(item["tenant"], item["user"]) for item in items] == expected


@pytest.mark.parametrize(
    "query",
    [query for query in QUERIES if query.has_command and query.name != "scopes"],
    ids=lambda query: query.name,
)
def test_lookup_without_scope_fails_and_names_both_flags(shared_harness, query):
    arguments = {"path": ["a", "b"], "top": ["degree"]}.get(query.name, ["a"])
    if query.name in ("communities", "bridges", "changes", "duplicates", "profile"):
        arguments = []
    result = run_cli(query.name, *arguments, "--state", shared_harness.state)
    assert result.returncode == 2
    assert result.stdout == ""
    assert result.error_code == ErrorCode.AMBIGUOUS_SCOPE
    assert "`scopes`" in result.stderr
    assert find_owner_flags(result.stderr) == ["--tenant", "--user"]


@pytest.mark.parametrize(
    ("flags", "missing_flag"), [(["--tenant", "acme"], "--user"), (["--user", "ann"], "--tenant")]
)
def test_lookup_with_ambiguous_filter_names_missing_flag(shared_harness, flags, missing_flag):
    result = run_cli("bridges", "--state", shared_harness.state, *flags)
    assert result.returncode == 2
    assert result.stdout == ""
    assert result.error_code == ErrorCode.AMBIGUOUS_SCOPE
    assert find_owner_flags(result.stderr) == [missing_flag]


def test_lookup_with_unknown_scope_fails_with_not_found(shared_harness):
    flags = ["--tenant", "globex", "--user", "bob"]
    result = run_cli("bridges", "--state", shared_harness.state, *flags)
    assert result.returncode == 1
    assert result.stdout == ""
    assert result.error_code == ErrorCode.NOT_FOUND
    assert "tenant 'globex', user 'bob'" in result.stderr


@pytest.mark.parametrize(
    ("flags", "expected"),
    [(["--user", "bob"], BOB), (["--tenant", "globex"], GLOBEX_ANN), (["--tenant", ""], UNOWNED)],
)
def test_lookup_with_partial_filter_selects_only_matching_scope(shared_harness, flags, expected):
    result = run_cli("bridges", "--state", shared_harness.state, *flags)
    assert find_scopes(result.stdout) == {expected}


def test_run_on_several_scopes_prints_scope_flags_and_no_entity(job):
    job.write_graph(*make_documents())
    result = run_cli_subprocess("run", *job.flags)
    assert result.returncode == 0, result.stderr
    assert re.search(r"scopes +4, 4 changed\n", result.stdout)
    assert re.search(r"`scopes`.*--tenant.*--user", result.stdout)
    assert find_scopes(result.stdout + result.stderr) == set()


@pytest.mark.parametrize(
    ("flags", "refreshed_scopes"), [(get_flags(ANN), [ANN]), (["--tenant", "acme"], [ANN, BOB])]
)
def test_run_with_owner_flags_refreshes_only_matching_scopes(job, flags, refreshed_scopes):
    job.run(*make_documents())
    job.write_graph(*make_documents(grown=SCOPES))
    result = run_cli_subprocess("run", *job.flags, *flags)
    summary_pattern = rf"scopes +4, {len(refreshed_scopes)} changed\n +refresh "
    assert re.search(summary_pattern, result.stdout), result.stderr
    expected = get_expected_vertex_counts(SCOPES, grown=refreshed_scopes)
    assert read_vertex_counts(job.state) == expected
    assert "done, refresh" in run_cli("runs", "--state", job.state).stdout


def test_tenant_and_user_variables_are_ignored(job):
    job.run(*make_documents())
    job.write_graph(*make_documents(grown=SCOPES))
    env = {
        "ATHENA_ANALYTICS_TENANT": "acme",
        "ATHENA_ANALYTICS_USER": "ann",
        "ATHENA_ANALYTICS_SCOPE_FILTER": '["acme", "ann"]',
    }
    record = json.loads(run_cli_subprocess("run", *job.flags, "--json", env=env).stdout)
    assert record["operation"] == "run"
    assert record["changed_scope_count"] == 4
    for command_name in ("bridges", "forget"):
        assert run_cli_subprocess(command_name, "--state", job.state, env=env).returncode == 2


def test_failed_scope_is_reported_by_run_and_scopes_commands(job):
    job.run(*make_documents())
    job.write_graph(*make_invalid_documents(BOB))
    result = run_cli("run", *job.flags)
    assert result.returncode == 1
    assert result.error_code == ErrorCode.SCOPE_FAILED
    assert "tenant 'acme', user 'bob'" in result.stderr
    assert find_scopes(result.stdout + result.stderr) == set()
    states = [item["state"] for item in list_scopes(job.state)]
    assert states == ["done", "done", "failed", "done"]
    assert "weight" in list_scopes(job.state, *get_flags(BOB))[0]["error"]


def test_user_attribute_is_read_from_flag_or_variable(job, other_job):
    documents = make_documents(attributes=("tenant_id", "person"))
    job.write_graph(*documents)
    other_job.write_graph(*documents)
    assert run_cli("run", *job.flags, "--user-attribute", "person").returncode == 0
    env = {"ATHENA_ANALYTICS_USER_ATTRIBUTE": "person"}
    run_cli_subprocess("run", *other_job.flags, env=env)
    expected = get_expected_vertex_counts(SCOPES)
    assert read_vertex_counts(job.state) == expected
    assert read_vertex_counts(other_job.state) == expected


def test_changed_user_attribute_is_rejected_unless_disabled_explicitly(job):
    job.run(*make_documents(attributes=("tenant_id", "person")), user_attribute="person")

    omitted = run_cli("run", *job.flags)
    assert omitted.returncode != 0
    assert omitted.error_code == ErrorCode.PARTITIONING_CHANGED
    assert "--user-attribute person" in omitted.stderr
    assert "--user-attribute -" in omitted.stderr

    misspelled = run_cli("run", *job.flags, "--user-attribute", "persn")
    assert misspelled.returncode != 0
    assert misspelled.error_code == ErrorCode.MISSING_ATTRIBUTE
    assert "'persn'" in misspelled.stderr
    assert "--user-attribute" in misspelled.stderr

    assert run_cli("run", *job.flags, "--user-attribute", "-").returncode == 0
    expected = {UNOWNED: 6, ("acme", None): 18, ("globex", None): 12}
    assert read_vertex_counts(job.state) == expected


@pytest.mark.parametrize(
    ("flags", "removed_scopes"),
    [(get_flags(ANN), [ANN]), (["--tenant", "acme"], [ANN, BOB]), (["--tenant", "initech"], [])],
)
def test_forget_removes_and_lists_matching_scopes(job, flags, removed_scopes):
    job.run(*make_documents())
    result = run_cli_subprocess("forget", "--state", job.state, "--json", *flags)
    expected_items = [get_owner(scope) | get_counts(scope) for scope in removed_scopes]
    assert json.loads(result.stdout) == {"items": expected_items}
    remaining_scopes = set(SCOPES) - set(removed_scopes)
    assert read_vertex_counts(job.state) == get_expected_vertex_counts(remaining_scopes)
    assert "0 scopes" in run_cli("forget", "--state", job.state, *flags).stdout

    job.run(*make_documents())  # The graph still contains the removed scopes.
    assert read_vertex_counts(job.state) == get_expected_vertex_counts(SCOPES)


def test_forget_without_result_fails_and_creates_no_state_file(job):
    result = run_cli("forget", "--state", job.state, "--tenant", "acme")
    assert result.error_code == ErrorCode.NO_RESULT
    assert not job.state.exists()


def test_forget_without_owner_or_lease_removes_nothing(job):
    job.run(*make_documents())
    result = run_cli("forget", "--state", job.state)
    assert result.returncode == 2
    assert result.error_code == ErrorCode.INVALID_ARGUMENT
    assert find_owner_flags(result.stderr) == ["--tenant", "--user"]

    lease = job.storage.log.acquire_lease(RunRecord())
    result = run_cli_subprocess("forget", "--state", job.state, "--tenant", "acme")
    lease.close()
    assert result.returncode == 3
    assert result.error_code == ErrorCode.LEASE_HELD
    assert lease.record.id in result.stderr
    assert read_vertex_counts(job.state) == get_expected_vertex_counts(SCOPES)


@pytest.mark.parametrize(
    ("flags", "scopes"),
    [([], SCOPES), (["--tenant", "acme"], [ANN, BOB]), (get_flags(GLOBEX_ANN), [GLOBEX_ANN])],
)
def test_export_writes_matching_scopes_with_owner_columns(shared_harness, tmp_path, flags, scopes):
    arguments = ["export", "--state", shared_harness.state, *flags]
    expected_row_counts = {
        "entities": {scope: get_counts(scope)["vertex_count"] for scope in scopes},
        "edges": {scope: get_counts(scope)["edge_count"] for scope in scopes},
        "topics": dict.fromkeys(scopes, 2),
    }
    for table, expected in expected_row_counts.items():
        output_path = tmp_path / f"{table}.csv"
        run_cli(*arguments, "--out", output_path, "--table", table)
        rows = list(csv.DictReader(output_path.read_text().splitlines()))
        owners = [(row["tenant"] or None, row["user"] or None) for row in rows]
        assert Counter(owners) == expected
        assert [find_scopes(str(row)) for row in rows] == [{owner} for owner in owners]
    output_path = tmp_path / "graph.graphml"
    assert run_cli_subprocess(*arguments, "--out", output_path).returncode == 0
    assert find_scopes(output_path.read_text()) == set(scopes)


@pytest.mark.parametrize("scope", [ANN, UNOWNED])
def test_report_contains_only_selected_scope(shared_harness, tmp_path, scope):
    output_path = tmp_path / "report.html"
    flags = ["--state", shared_harness.state, "--out", output_path, *get_flags(scope)]
    assert run_cli_subprocess("report", *flags).returncode == 0
    contents = read_report_contents(output_path)
    assert find_scopes(json.dumps(contents)) == {scope}
    assert get_vertex_id(scope) in contents["entities"]["_id"]
    assert contents["responses"]["owner"] == get_owner(scope)
    assert get_counts(scope).items() <= contents["responses"]["overview"]["result"].items()


@pytest.mark.parametrize(
    ("command_line", "exit_status", "code", "value"),
    [
        ("report --out out.html", 2, ErrorCode.AMBIGUOUS_SCOPE, "--tenant"),
        ("report --out out.html --tenant initech", 1, ErrorCode.NOT_FOUND, "initech"),
        ("export --out out.csv --tenant initech", 1, ErrorCode.NOT_FOUND, "initech"),
    ],
)
def test_output_command_with_invalid_scope_writes_no_file(
    shared_harness, tmp_path, monkeypatch, command_line, exit_status, code, value
):
    monkeypatch.chdir(tmp_path)
    result = run_cli(*command_line.split(), "--state", shared_harness.state)
    assert result.returncode == exit_status
    assert result.error_code == code
    assert value in result.stderr
    assert list(tmp_path.iterdir()) == []
