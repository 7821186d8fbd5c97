"""Tests of edge lists in delimited text and Parquet: dialects, filters and errors."""

import csv
import gzip
import io
import pickle
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from athena_analytics.sources.files.tables import text_table
from tests.support.common import get_dataset_path
from tests.support.file_loading import (
    assert_load_fails,
    decode_json_column,
    load_edges,
    load_files,
    make_file_source,
    read_warnings,
    write_file,
)

EXPECTED_EDGES = [("001", "1", 2), ("1", "NA", 0.5), ("NA", "001", 1)]
CSV = "source,target,weight\n001,1,2\n1,NA,0.5\nNA,001,1\n"
ROWS = CSV.partition("\n")[2]
DIALECTS = {
    "plain": CSV,
    "no final newline": CSV.rstrip(),
    "semicolons": CSV.replace(",", ";"),
    "decimal commas": CSV.replace(",", ";").replace(".", ","),
    "spaces and decimal commas": ROWS.replace(",", " ").replace(".", ","),
    "tabs": CSV.replace(",", "\t"),
    "pipes": CSV.replace(",", "|"),
    "spaces": CSV.replace(",", " "),
    "aligned": " 001   1\t2 \n   1  NA 0.5 # why\n NA 001\n",
    "padded": CSV.replace(",", " , "),
    "byte order mark": "\ufeff" + CSV,
    "CRLF": CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "title": "Edges of May\n\n" + CSV,
    "title with the header's words": "Links from source to target\n" + CSV,
    "title with a comma": "Exported on May 4, 2026\n,,\n" + CSV,
    "title and no header": "Edges of May\n" + ROWS,
    "separator line": "sep=;\n" + CSV.replace(",", ";"),
    "empty rows": "\n" + CSV.replace("\n", "\n,,\n \n"),
    "comments": '# a, b, c, "d\n' + CSV.replace("\n1,", "\n# x,y,1\n1,") + "#end",
    "percent comments": "% sym weighted\n% 3 3\n" + ROWS.replace(",", " "),
    "no header": ROWS,
    "header in a comment": "# Target Source Weight\n1\t001\t2\nNA\t1\t.5\n001\tNA\t1\n",
    "other order and case": "WEIGHT,x,Target,SOURCE\n2,,1,001\n5e-1,,NA,1\n,,001,NA\n",
    "synonyms": "_from,_to,Value\n" + ROWS,
    "names with spaces": "Source Node,Target Node,Weight (kg)\n" + ROWS,
    "index column": ",src,dst,w\n0,001,1,2\n1,1,NA,0.5\n2,NA,001,+1\n",
    "quoted": '"source","target","weight"\n"001","1","2"\n"1", "NA","0.5"\n"NA","001",""\n',
    "trailing delimiters": CSV.replace("\n", ",\n"),
    "horizontal rule": "source target weight\n------ ------ ------\n" + ROWS.replace(",", " "),
    "short row": CSV.removesuffix(",1\n"),
    "multiline cell": 'source,target,weight,note\n001,1,2,"a\n# b"\n1,NA,0.5,\nNA,001,1,5" x\n',
}


@pytest.mark.parametrize("text", DIALECTS.values(), ids=DIALECTS)
def test_edge_list_in_any_dialect_loads_same_edges(tmp_path, text):
    assert load_edges(write_file(tmp_path, text)) == EXPECTED_EDGES
    gzipped_path = write_file(tmp_path, gzip.compress(text.encode()), "e.txt.gz")
    assert load_edges(gzipped_path) == EXPECTED_EDGES


@pytest.mark.parametrize("text", DIALECTS.values(), ids=DIALECTS)
def test_edge_list_with_minimal_chunk_size_loads_same_edges(tmp_path, monkeypatch, text):
    monkeypatch.setattr(text_table, "_CHUNK_CHARACTERS", 1)
    assert load_edges(write_file(tmp_path, text)) == EXPECTED_EDGES


@pytest.mark.parametrize("text", ["ann,bob\nbob,cy\n", "a b\nc d\n", "x,y\n", "root,1\n2,3\n"])
def test_first_row_without_known_names_is_read_as_edge(tmp_path, text):
    expected = [(*line.replace(",", " ").split(), 1) for line in text.splitlines()]
    assert load_edges(write_file(tmp_path, text)) == expected


@pytest.mark.parametrize(
    ("content", "expected_code", "expected_parts"),
    [
        ("person,friend\n1,2\n2,3\n", "ambiguous_input", ["line 1 (person,friend)"]),
        ("who,whom,times\na,b,2\n", "ambiguous_input", ["line 1 (who,whom,times)"]),
        ("u,v\nv,w\n", "ambiguous_input", ["line 1 ", "--header"]),
        ("start,end,3\na,b,2\n", "ambiguous_input", ["line 1 ", "--header"]),
        ("a,b\nsource,target\nb,c\n", "ambiguous_input", ["line 1 ", "line 2", "--no-header"]),
        ("source,target\na,b\nsource,target\nb,c\n", "malformed_file", ["line 3 ", "header"]),
        ("ann\nbob\n", "malformed_file", ["line 1 ", "--delimiter"]),
        (CSV + "\n# x\na", "invalid_value", ["line 7 ", "no target"]),
        (CSV + ",b,1\n", "invalid_value", ["line 5 ", "no source"]),
        (CSV + "a,b,1,5\n", "malformed_file", ["line 5 ", "4 columns"]),
        (CSV + 'a,"b,1\nc,d,1\n', "malformed_file", ["line 5 ", "quoted"]),
        (CSV + 'a,"b,1\nc,"d,1\n', "malformed_file", ["line 5 ", "quoted"]),
        (CSV + "a,b,-1\n", "invalid_value", ["line 5 ", "weight '-1'"]),
        (CSV + "a,b,inf\n", "invalid_value", ["line 5 ", "weight 'inf'"]),
        (CSV + "a,b,1e999\n", "invalid_value", ["line 5 ", "weight '1e999'"]),
        (CSV + "a,b,NaN\n", "invalid_value", ["line 5 ", "weight 'NaN'"]),
        (CSV + '"a\nb",b,1\na,b,{heavy}\n', "invalid_value", ["line 7 ", "weight '{heavy}'"]),
        (CSV + 'a,b,"1,234"\n', "invalid_value", ["line 5 ", "weight '1,234'"]),
        (
            '{"_from":"C/a","_to":"C/b"}\n{"_from":"C/b","_to":"C/c"}\n',
            "unsupported_format",
            ["collection"],
        ),
        ('["a","b","c"]\n["b","c","d"]\n', "unsupported_format", ["source,relation,target"]),
        ("[[1, 2, 3],\n [2, 3, 4]]\n", "unsupported_format", ["`source`", "--columns"]),
        ("a,b,1,5\nb,c,1\nc,d,1\n", "malformed_file", ["line 1 ", "4 columns"]),
        ("source;target;weight\na;b;0,5\nb;c;1.234\n", "ambiguous_input", ["0,5", "1.234"]),
        (
            "\ufeffsource,target\na,b\n\ufeffsource,target\nb,c\n",
            "malformed_file",
            ["line 3 ", "header"],
        ),
        ("Id,Label\n1,kiwi\n", "unsupported_format", ["Id, Label", "--vertices"]),
        ("a,b\n".encode("utf-16-le"), "invalid_encoding", ["--encoding"]),
        (CSV.encode("utf-16"), "invalid_encoding", ["UTF-8"]),
        (gzip.compress(CSV.encode())[:-3], "malformed_file", ["truncated"]),
        (gzip.compress(CSV.encode())[:-8] + b"\0" * 8, "malformed_file", ["corrupt"]),
    ],
)
def test_invalid_or_ambiguous_edge_list_is_rejected(
    tmp_path, content, expected_code, expected_parts
):
    assert_load_fails(write_file(tmp_path, content), expected_code, *expected_parts)


@pytest.mark.parametrize(
    "endpoints", [("{7f3a}", "{7f3b}"), ("[1,2]", "[2,2]"), ("[[Go]]", "[[C]]")]
)
def test_ids_in_brackets_are_not_detected_as_json(tmp_path, endpoints):
    assert load_edges(write_file(tmp_path, "\t".join(endpoints))) == [(*endpoints, 1)]


@pytest.mark.parametrize(
    ("text", "line_number"),
    [("head,tail\na,b\n", 1), ("p,q\nsource,target\na,b\n", 1), ("a,b\n#c,d\n", 2)],
)
def test_skipped_line_that_may_be_edge_is_named_in_warning(tmp_path, text, line_number):
    path = write_file(tmp_path, text)
    assert load_edges(path) == [("a", "b", 1)]
    assert re.search(rf"\bline {line_number}\b", read_warnings(path))


@pytest.mark.parametrize("text", ["", "\n", "# nothing\n", "source,target\n"])
def test_edge_list_without_rows_loads_no_edges(tmp_path, text):
    assert load_edges(write_file(tmp_path, text)) == []


def test_invalid_workbook_archive_and_missing_file_have_distinct_errors(tmp_path):
    assert_load_fails(write_file(tmp_path, "PK", "Edges.XLSX"), "malformed_file", "workbook")
    assert_load_fails(write_file(tmp_path, "PK", "edges.zip"), "unsupported_format", "extract")
    assert_load_fails(tmp_path / "absent.csv", "file_not_found")


def test_filters_exclude_edges_but_keep_their_vertices(tmp_path):
    path = write_file(
        tmp_path,
        "source,target,Relation,Confidence,cost\n"
        'a,b,"x, y",0.5,3\nb,c,"x, y",,4\nc,d,"x, y",0.4,5\nd,e,z,1,bad\n',
    )
    selection = {"relations": ["x, y"], "min_confidence": 0.5, "weight_attribute": "cost"}
    assert load_edges(path, **selection) == [("a", "b", 3), ("b", "c", 4)]
    vertex_table, graph, _ = load_files(path, ["age"], ["cost", "relation", "absent"])
    assert vertex_table["_id"].to_pylist() == list("abcde")
    assert decode_json_column(graph.attributes["age"]) == [None] * 5
    assert decode_json_column(graph.edge_attributes["cost"]) == [3, 4, 5, "bad"]
    assert decode_json_column(graph.edge_attributes["absent"]) == [None] * 4


def test_table_without_required_column_is_rejected(tmp_path):
    path = write_file(tmp_path, CSV)
    assert_load_fails(path, "missing_attribute", "'price'", weight_attribute="price")
    assert_load_fails(path, "missing_attribute", "'relation'", relations=["x"])


def test_parquet_file_loads_unless_truncated(tmp_path):
    path = tmp_path / "it's [a] *.parquet"
    targets = pa.array(["b", "1"]).dictionary_encode()
    pq.write_table(pa.table({"Weight": [2, None], "dst": targets, "src": [1.0, 2]}), path)
    expected = [("1", "b", 2), ("2", "1", 1)]
    content = path.read_bytes()
    assert load_edges(path) == expected
    assert load_edges(write_file(tmp_path, gzip.compress(content), "e.parquet.gz")) == expected
    assert_load_fails(write_file(tmp_path, content[:-20], "e.parquet"), "malformed_file")


@pytest.mark.parametrize(
    ("columns", "expected_code", "expected_parts"),
    [
        ({"a": [1], "b": [2]}, "missing_attribute", ["source", "target", "a, b"]),
        ({"source": [1, None], "target": [2, 3]}, "invalid_value", ["row 2 ", "no source"]),
        ({"source": [1.5], "target": [2]}, "invalid_value", ["row 1 ", "integer"]),
        ({"source": [[1]], "target": [2]}, "invalid_value", ["'source'", "list<"]),
        ({"source": [1], "target": [2], "weight": [-2]}, "invalid_value", ["row 1 ", "'-2'"]),
    ],
)
def test_parquet_file_with_invalid_column_is_rejected(
    tmp_path, columns, expected_code, expected_parts
):
    path = tmp_path / "edges.parquet"
    pq.write_table(pa.table(columns), path)
    assert_load_fails(path, expected_code, *expected_parts)


def test_edge_list_part_is_readable_after_pickling(tmp_path):
    parts = make_file_source(write_file(tmp_path, CSV)).split_into_parts(1)
    edge_readers = pickle.loads(pickle.dumps(parts.edge_readers))
    assert sum(len(batch) for read_part in edge_readers for batch in read_part([])) == 3


IDS = st.text('ab01 ,;"\té#%\n', min_size=1, max_size=4).map(lambda text: f"v{text}w")


@given(
    st.lists(st.tuples(IDS, IDS, st.floats(0, 1e300)), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_writer_output_round_trips(tmp_path_factory, rows, delimiter, quoting):
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter, quoting=quoting)
    writer.writerows([("source", "target", "weight"), *rows])
    assert load_edges(write_file(tmp_path_factory.mktemp("list"), buffer.getvalue())) == rows


@pytest.mark.parametrize(
    ("name", "expected_counts"),
    [
        ("email-Eu-core.txt", (1005, 25571)),
        ("ca-GrQc.txt", (5242, 28980)),
        ("asoiaf-all-edges.csv", (796, 2823)),
    ],
)
def test_published_edge_list_loads_with_expected_counts(name, expected_counts):
    graph = load_files(get_dataset_path(f"data/edgelists/{name}")).graph
    assert (graph.vertex_count, graph.edge_count) == expected_counts
