"""Tests that explicit table settings are obeyed, and that assumptions appear in the run record."""

import json

import pytest

from athena_analytics.errors import InputError, UsageError
from athena_analytics.settings.selection import Selection
from tests.support.cli import run_cli
from tests.support.file_loading import (
    assert_contains_all,
    assert_error,
    assert_load_fails,
    load_edges,
    load_files,
    make_file_source,
    read_report,
    read_warnings,
    write_file,
)


@pytest.mark.parametrize(
    ("content", "selection"),
    [
        ("a\t7\tb\t2\nb\t8\tc\t1\n", {"columns": "source,relation,target,weight", "header": False}),
        ("9,b,a,2\n9,c,b,1\n", {"columns": "-,Target,source,weight", "header": False}),
        ("x,y,z\na,b,2\nb,c,1\n", {"columns": "source,target,weight", "header": True}),
        ("May\nx,y,z\na,b,2\nb,c,1\n", {"columns": "source=x,target=y,weight=z"}),
        (
            "N,Callee,Caller\n2,b,a\n1,c,b\n",
            {"columns": {"source": "caller", "target": "callee", "weight": "n"}},
        ),
        ("source,target,count\na,b,2\nb,c,1\n", {"columns": "weight=count"}),
        (
            "a,b,2\nb,c,1\n",
            {"columns": "source,target,cost", "weight_attribute": "cost", "header": False},
        ),
        ("source:target:weight\n:\na:b:2\nb:c:1\n", {"delimiter": ":"}),
        ("source\ttarget\tweight\na\tb\t2\nb\tc\t1\n".encode("utf-16"), {"encoding": "utf-16"}),
        ("source,target,weight,é\na,b,2,\nb,c,1,\n".encode("cp1252"), {"encoding": "cp1252"}),
        ("u,v,w\na,b,2\nb,c,1\n", {"header": True}),
        ("_srcId,_dstId,_rank,weight\na,b,0,2\nb,c,0,1\n", {}),
        (":SRC_VID,:DST_VID,weight:double\na,b,2\nb,c,1\n", {}),
        ("% asym weighted\n% 2 3 3\na b 2\nb c 1\n", {}),
    ],
)
def test_fully_specified_table_loads_without_warnings(tmp_path, content, selection):
    path = write_file(tmp_path, content)
    assert load_edges(path, **selection) == [("a", "b", 2), ("b", "c", 1)]
    assert read_warnings(path, **selection) == ""


def test_known_column_names_are_read_as_edge_when_header_is_false(tmp_path):
    path = write_file(tmp_path, "source,target\na,b\n")
    assert load_edges(path, header=False) == [("source", "target", 1), ("a", "b", 1)]


@pytest.mark.parametrize(
    ("text", "expected_parts"),
    [
        ("1\t0\t2\n3\t0\t2\n", ["no header", "source '1', target '0', weight '2'", "--columns"]),
        ("one,other\na,b\n", ["line 1 ", "source 'one'", "--header"]),
        ("0,1,7,8\n1,0,7,9\n", ["remaining columns"]),
        ("subject,object,from,to\na,b,1,2\n", ["'from' and 'to'", "'subject' and 'object'"]),
        ("source,target,id,count\na,b,1,7\n", ["--columns weight=count"]),
        ('source,target\n"# a",b\n#c,d\n% e,f\n', ["2 lines", "comments", "line 3"]),
        ('source,target\na,"b\nc,d"\n', ["line 2 ", "(b?c,d)"]),
        ("source,target,type\na,b,Directed\nb,c,Undirected\n", ["--undirected"]),
    ],
)
def test_assumption_or_skipped_content_causes_warning(tmp_path, text, expected_parts):
    assert_contains_all(read_warnings(write_file(tmp_path, text)), expected_parts)


@pytest.mark.parametrize(
    ("content", "selection", "expected_code", "expected_parts"),
    [
        ("a\tuses\tb\n", {}, "invalid_value", ["--columns"]),
        ("a:b\nb:c\n", {}, "malformed_file", ["--delimiter"]),
        ("one,other\n1,2\n2,3\n", {}, "ambiguous_input", ["--header"]),
        ("x,y\na,b\n", {"columns": "source=x,target=z"}, "missing_attribute", ["--columns"]),
        (
            "source,target\na,b\n",
            {"columns": "weight=n"},
            "missing_attribute",
            ["'n'", "source, target", "--columns"],
        ),
        ("é,b\n".encode("cp1252"), {}, "invalid_encoding", ["--encoding"]),
    ],
)
def test_table_error_names_relevant_flag(
    tmp_path, content, selection, expected_code, expected_parts
):
    assert_load_fails(write_file(tmp_path, content), expected_code, *expected_parts, **selection)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("columns", "source,weight"),
        ("columns", "source,target,source"),
        ("columns", "source=a,target"),
        ("columns", "sauce=a"),
        ("delimiter", "::"),
        ("encoding", "zip"),
    ],
)
def test_invalid_table_setting_is_rejected_without_reading_files(setting, value):
    with pytest.raises(UsageError) as raised:
        Selection.from_keywords(**{setting: value})
    assert_error(raised.value, "invalid_setting", setting)


@pytest.mark.parametrize(
    ("text", "expected_ids", "is_directed"),
    [
        (":START_ID(A),:END_ID(B)\n1,1\n", ["A/1", "B/1"], True),
        (":START_ID(A),:END_ID(A)\n1,2\n", ["1", "2"], True),
        ("% bip unweighted\n1 1\n", ["left/1", "right/1"], False),
        ("% bip unweighted\r1 1\r", ["left/1", "right/1"], False),
        ("_START,_END,_TYPE,_ID,_LABELS\n,,,1,\n,,,2,\n,,,3,\n1,2,X,,\n", ["1", "2", "3"], True),
        ("% sym unweighted\n%41 2\n", ["%41", "2"], False),
        ("% sym unweighted\n1 2\n", ["1", "2"], False),
        ("Source,Target,Type\n1,2,Undirected\n", ["1", "2"], False),
        ("Source,Target,Type\n1,2,KNOWS\n", ["1", "2"], True),
    ],
)
def test_declared_id_spaces_and_direction_are_applied(tmp_path, text, expected_ids, is_directed):
    path = write_file(tmp_path, text)
    assert load_files(path).graph.ids.to_pylist() == expected_ids
    assert make_file_source(path).is_directed == is_directed


def load_with_vertex_table(directory, vertex_text, **selection):
    """Return the names by id and the warnings, for the edge a-b and the table `vertex_text`."""
    edge_path = write_file(directory, "source,target\na,b\n")
    selection["vertices"] = write_file(directory, vertex_text, "v.csv")
    columns = load_files(edge_path, **selection).vertex_table.to_pydict()
    names_by_id = dict(zip(columns["_id"], columns["name"], strict=True))
    return names_by_id, read_warnings(edge_path, **selection)


@pytest.mark.parametrize(
    ("vertex_text", "selection", "expected_names"),
    [
        ("Id\na\nb\nc d\n", {}, dict.fromkeys(["a", "b", "c d"])),
        ("Id,Label\na,\nb,\n", {}, dict.fromkeys("ab")),
        ("n,k,t\n1,a,A\n2,b,B\n", {"columns": "id=k,name=t"}, {"a": "A", "b": "B"}),
    ],
)
def test_vertex_table_with_all_endpoints_loads_without_warnings(
    tmp_path, vertex_text, selection, expected_names
):
    assert load_with_vertex_table(tmp_path, vertex_text, **selection) == (expected_names, "")


@pytest.mark.parametrize(
    ("vertex_text", "expected_names", "expected_parts"),
    [
        ("id,name\na,A\n", {"a": "A", "b": None}, [" 1 ", "endpoints", "'b'"]),
        ("a,A\nb,B\n", {"a": "A", "b": "B"}, ["v.csv", "--header"]),
        ("id,name\n1,a\n2,b\n3,b\n", {"a": "a", "b": "b"}, ["'name'", "as the id"]),
    ],
)
def test_vertex_table_that_needs_assumption_loads_with_warning(
    tmp_path, vertex_text, expected_names, expected_parts
):
    names_by_id, warnings = load_with_vertex_table(tmp_path, vertex_text)
    assert names_by_id == expected_names
    assert_contains_all(warnings, expected_parts)


def test_vertex_table_without_any_endpoint_is_rejected(tmp_path):
    with pytest.raises(InputError) as raised:
        load_with_vertex_table(tmp_path, "id,name\n1,x\n")
    assert_error(raised.value, "invalid_input", "v.csv", "'a'", "--columns id=NAME")


def test_spreadsheet_day_number_as_timestamp_causes_warning(tmp_path):
    for name in ("last_seen", "created_at"):
        path = write_file(tmp_path, f"source,target,{name}\na,b,46053\n")
        assert "1970" in read_warnings(path)
    path = write_file(tmp_path, "source,target,invalid_at\na,b,66053\n")
    assert "unparsable" in read_warnings(path)


def test_table_directory_warns_about_extra_table_and_rejects_second_edge_table(tmp_path):
    write_file(tmp_path, "source,target\na,b\n")
    write_file(tmp_path, "a,b\n", "notes.txt")
    assert "skipped: notes.txt" in read_warnings(tmp_path)
    write_file(tmp_path, "source,target\na,b\n", "edges-old.csv")
    assert_load_fails(tmp_path, "ambiguous_input", "edges-old.csv", "edges.csv")


def test_table_setting_on_json_file_is_applied_or_reported(tmp_path):
    text = '{"nodes": [], "links": [{"source": 1, "target": 2, "n": 5}]}'
    path = write_file(tmp_path, text, "g.json")
    assert load_edges(path, columns="weight=n") == [("1", "2", 5)]
    assert "--delimiter" in read_warnings(path, delimiter=";")
    assert_load_fails(path, "invalid_setting", "--vertices", vertices=path)


def test_run_record_contains_input_summary(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path, "é:uses:b\nb:uses:c\n".encode("cp1252"))
    write_file(tmp_path, "b:Bee\nc:Sea\né:E\n".encode("cp1252"), "v.txt")
    flags = "--columns source,relation,target --no-header --delimiter : --encoding cp1252"
    arguments = f"run --graph edges.csv --vertices v.txt --state s.db --json {flags}".split()
    record = json.loads(run_cli(*arguments).stdout)
    assert record["input"] == {
        "format": "Delimited text",
        "delimiter": ":",
        "encoding": "cp1252",
        "header": False,
        "columns": {"source": "column 1", "relation": "column 2", "target": "column 3"},
        "vertex_columns": {"id": "column 1", "name": "column 2"},
        "directed": True,
        "first_edge": {"source": "é", "target": "b", "weight": 1, "relation": "uses"},
    }
    assert record["selection"]["vertices"] == str(tmp_path / "v.txt")
    monkeypatch.chdir("/")
    assert run_cli("verify", "--state", tmp_path / "s.db").returncode == 0


def test_setting_that_matches_no_edge_causes_warning_with_available_names(tmp_path):
    path = write_file(tmp_path, "source,target,relation,cost,at\na,b,uses,,2026-01-31\n")
    report = read_report(
        path, relations="uses,USES", min_confidence=0.5, window=1, weight_attribute="cost"
    )
    relation_warning, *attribute_warnings = report.warnings
    assert_contains_all(relation_warning, ["relation 'USES'", ": 'uses')"])
    assert len(attribute_warnings) == 3
    assert all("'at', 'cost', 'relation'" in warning for warning in attribute_warnings)


def test_columns_setting_overrides_time_attribute(tmp_path):
    path = write_file(tmp_path, "source,target,relation,cost,at\na,b,uses,,2026-01-31\n")
    selection = {"window": 1, "time_attribute": "at", "columns": "time=relation"}
    assert_load_fails(path, "invalid_value", "line 2 ", "relation 'uses'", **selection)
