"""Tests that every file format reports its owner attributes, and keeps distinct owners separate."""

import gzip
import json
import uuid
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from athena_analytics.errors import InputError
from athena_analytics.sources.edges import EDGE_MARKS
from athena_analytics.sources.files.arangodb_export import attribute_scan, documents, json_scan
from tests.sources.files.writers import EXPORT_LAYOUTS, write_collections, write_workbook
from tests.support.file_loading import (
    OWNER_ATTRIBUTES,
    assert_error,
    collect_rows,
    make_file_source,
    to_json_lines,
    write_file,
)

GRAPHML_TEMPLATE = """<graphml><key id="u" for="all" attr.name="user_id"/>
<key id="w" for="edge" attr.name="weight"/><graph edgedefault="directed">%s</graph></graphml>"""
GEXF_TEMPLATE = """<gexf><graph defaultedgetype="directed">
<attributes class="node"><attribute id="0" title="user_id"/></attributes>
<attributes class="edge"><attribute id="0" title="user_id"/></attributes>%s</graph></gexf>"""
USERS = ("1.1", "1.10")  # As numbers, they would be equal.


class OwnedGraph(NamedTuple):
    """The result of `read_owned_graph`."""

    owner_attributes: set
    vertex_rows: list  # Each vertex's id and user, sorted.
    edge_rows: list  # Each edge's source, target and user.
    warnings: list


SELF_LOOP_PER_USER = OwnedGraph(
    {"user_id"}, [("a", user) for user in USERS], [("a", "a", user) for user in USERS], []
)


def read_owned_graph(path, **selection):
    """Read the graph at `path` as a run that detects scopes does."""
    source = make_file_source(path, **selection)
    source.estimate_graph_size()
    owner_attributes = source.find_owner_attributes(OWNER_ATTRIBUTES)
    vertex_rows = collect_rows(source.iter_vertices(OWNER_ATTRIBUTES), "_id", "@user_id")
    edge_batches = source.iter_edges(OWNER_ATTRIBUTES, mark_excluded=True)
    edge_rows = collect_rows(edge_batches, "_from", "_to", "@user_id")
    warnings = source.build_report().warnings
    return OwnedGraph(owner_attributes, sorted(vertex_rows, key=str), edge_rows, warnings)


def repeat_for_users(template):
    return "".join(template.replace("USER", user) for user in USERS)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(json_scan, "CHUNK_BYTES", 300)
    monkeypatch.setattr(attribute_scan, "_CHUNK_BYTES", 7)


@pytest.mark.parametrize("layout", EXPORT_LAYOUTS)
@pytest.mark.usefixtures("small_chunks")
def test_owner_attribute_in_only_last_document_is_found(tmp_path, layout):
    vertices = [{"_key": str(i)} for i in range(9)]
    edges = [{"_key": str(i), "_from": "V/0", "_to": "V/1"} for i in range(9)]
    write_collections(tmp_path, layout, vertices, edges)
    assert read_owned_graph(tmp_path).owner_attributes == set()

    vertices[-1]["tenant_id"] = "acme"
    edges[-1]["user_id"] = "007"
    actual = read_owned_graph(write_collections(tmp_path, layout, vertices, edges))
    assert actual.owner_attributes == {"tenant_id", "user_id"}
    assert actual.warnings == []
    assert [user for _, user in actual.vertex_rows] == [None] * 9
    assert [user for *_, user in actual.edge_rows] == [None] * 8 + ["007"]


@pytest.mark.parametrize(
    ("name", "json_key"),
    [
        ("user_id", r'"user\u005Fid"'),
        ("user_id", '"' + "".join(rf"\u{ord(character):04x}" for character in "user_id") + '"'),
        ("user_id", '"user_id"' + " " * 200),
        ("Org 1", r'"\u004frg\u0020\u0031"'),
        ("a/b", r'"a\/b"'),
        ('a"b', r'"a\"b"'),
        ("é𝄞", '"é𝄞"'),
        ("é𝄞", r'"\u00e9\uD834\udd1e"'),
    ],
)
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.usefixtures("small_chunks")
def test_owner_attribute_with_escaped_key_is_found(tmp_path, name, json_key, compress):
    text = '{"_from": "a", "_to": "b"}\n' * 20
    text += f'{{"_from": "a", "_to": "b", {json_key}: "ann"}}\n'
    write_file(tmp_path, "", "V.jsonl")
    write_file(tmp_path, compress(text.encode()), "E.jsonl")
    source = make_file_source(tmp_path)
    assert source.find_owner_attributes([name, "tenant_id", "_from"]) == {name}
    assert collect_rows(source.iter_edges([name]), f"@{name}")[-1] == ("ann",)


def test_owner_name_in_value_or_unrelated_escape_is_not_found(tmp_path):
    write_file(tmp_path, r'{"_key": "user_id", "name": "\u0075 \u00e9 \"group_id\": 1"}', "V.jsonl")
    write_file(tmp_path, "", "E.jsonl")
    assert make_file_source(tmp_path).find_owner_attributes(OWNER_ATTRIBUTES) == set()


def test_attribute_scan_reads_each_export_file_once(tmp_path, monkeypatch):
    scanned_file_names = []

    def record_scan(file, names):
        if names:
            scanned_file_names.append(file.name)
        return attribute_scan.find_absent_names(file, names)

    monkeypatch.setattr(documents, "find_absent_names", record_scan)
    write_collections(tmp_path, "lines", [{"_id": "a"}], [{"_from": "a", "_to": "a"}])
    source = make_file_source(tmp_path)
    for _ in range(2):
        assert source.find_owner_attributes(OWNER_ATTRIBUTES) == set()
    assert len(collect_rows(source.iter_edges(), "_from")) == 1
    assert scanned_file_names == ["V.jsonl", "E.jsonl"]


@pytest.mark.parametrize("extension", ["csv", "tsv", "parquet", "xlsx"])
def test_edge_table_owner_column_applies_only_to_edges(tmp_path, extension):
    users = [*USERS, "7", "007"]
    header = ["source", "relationship", "destination", "User_ID"]
    rows = [["a", "takes", "b", user] for user in [*users, ""]]
    path = tmp_path / f"graph.{extension}"
    if extension == "parquet":
        pq.write_table(pa.table(list(map(list, zip(*rows, strict=True))), header), path)
    elif extension == "xlsx":
        write_workbook(path, Sheet1=[header, *rows])
    else:
        delimiter = "," if extension == "csv" else "\t"
        path.write_text("".join(delimiter.join(row) + "\n" for row in [header, *rows]))
    expected_edges = [("a", "b", user) for user in [*users, None]]
    expected = OwnedGraph({"user_id"}, [("a", None), ("b", None)], expected_edges, [])
    assert read_owned_graph(path) == expected


def test_part_reader_keeps_owner_as_string(tmp_path):
    source = make_file_source(write_file(tmp_path, "source,target,user_id,cost\na,b,1.10,1.10\n"))
    source.find_owner_attributes(OWNER_ATTRIBUTES)
    [read_part] = source.split_into_parts(1).edge_readers
    assert collect_rows(read_part(["user_id", "cost"]), "@user_id", "@cost") == [("1.10", 1.1)]


@pytest.mark.parametrize(
    ("column", "expected_user"),
    [
        (pa.array([2**62 + 1]), 2**62 + 1),
        (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), str(uuid.UUID(int=1))),
        (pa.array(["1.10"]).dictionary_encode(), "1.10"),
        (pa.nulls(1), None),
    ],
)
def test_parquet_owner_column_of_any_type_is_read(tmp_path, column, expected_user):
    path = tmp_path / "graph.parquet"
    pq.write_table(pa.table({"source": ["a"], "target": ["b"], "user_id": column}), path)
    actual = read_owned_graph(path)
    assert actual.edge_rows == [("a", "b", expected_user)]
    assert actual.warnings == []


@pytest.mark.parametrize(
    "selection", [{"header": True}, {"columns": "source=user_id,target=item_id"}]
)
def test_endpoint_or_id_column_is_not_owner_attribute(tmp_path, selection):
    edge_path = write_file(tmp_path, "user_id,item_id\n1,2\n", "ratings.csv")
    vertex_path = write_file(tmp_path, "user_id,name\n1,Ann\n2,Tea\n", "users.csv")
    for vertex_table in (None, vertex_path):
        actual = read_owned_graph(edge_path, vertices=vertex_table, **selection)
        assert actual.owner_attributes == set()
        assert actual.vertex_rows == [("1", None), ("2", None)]
        assert actual.edge_rows == [("1", "2", None)]


def test_json_id_key_is_not_owner_attribute(tmp_path):
    path = write_file(tmp_path, '{"nodes": [{"key": "a", "team": 1}], "edges": []}', "graph.json")
    assert make_file_source(path).find_owner_attributes(["key", "team"]) == {"team"}


@pytest.mark.parametrize(
    ("header", "row"),
    [("id,user_id", "a,USER"), ("id,title,user_id", "USER,a,USER"), ("user_id,name", "USER,a")],
)
def test_duplicate_vertex_id_with_distinct_owners_is_accepted(tmp_path, header, row):
    vertex_path = write_file(tmp_path, f"{header}\n" + repeat_for_users(f"{row}\n"), "vertices.csv")
    actual = read_owned_graph(write_file(tmp_path, "source,target\na,a\n"), vertices=vertex_path)
    assert actual.owner_attributes == {"user_id"}
    assert actual.vertex_rows == [("a", user) for user in USERS]


def test_duplicate_vertex_id_without_owners_is_rejected(tmp_path):
    vertex_path = write_file(tmp_path, "id\na\na\n", "vertices.csv")
    with pytest.raises(InputError) as raised:
        read_owned_graph(write_file(tmp_path, "source,target\na,a\n"), vertices=vertex_path)
    assert_error(raised.value, "duplicate_vertex", "vertices.csv", "'a'")


@pytest.mark.parametrize(
    ("name", "document_template", "element_template"),
    [
        (
            "g.graphml",
            GRAPHML_TEMPLATE,
            '<node id="a"><data key="u">USER</data></node>'
            '<edge source="a" target="a"><data key="u">USER</data></edge>',
        ),
        (
            "g.gexf",
            GEXF_TEMPLATE,
            '<node id="a"><attvalues><attvalue for="0" value="USER"/></attvalues></node>'
            '<edge source="a" target="a">'
            '<attvalues><attvalue for="0" value="USER"/></attvalues></edge>',
        ),
        ("g.dot", "digraph {%s}", 'a [user_id="USER"]; a [label=A]; a -> a [user_id="USER"];'),
    ],
    ids=["GraphML", "GEXF", "DOT"],
)
def test_graph_file_keeps_vertex_and_edge_of_each_owner(
    tmp_path, name, document_template, element_template
):
    path = write_file(tmp_path, document_template % repeat_for_users(element_template), name)
    assert read_owned_graph(path) == SELF_LOOP_PER_USER


def test_gml_owner_attributes_are_read_from_vertices_and_edges(tmp_path):
    edge_text = repeat_for_users('edge [ source 1 target 1 user_id "USER" ] ')
    text = f'graph [ node [ id 1 label "a" user_id "007" ] {edge_text}]'
    expected = SELF_LOOP_PER_USER._replace(vertex_rows=[("a", "007")])
    assert read_owned_graph(write_file(tmp_path, text, "g.gml")) == expected


def test_dot_default_owner_applies_only_to_new_vertices(tmp_path):
    text = "digraph { a; subgraph { node [user_id=ann]; a -> b; c [user_id=bob] } d }"
    expected = [("a", None), ("b", "ann"), ("c", "bob"), ("d", None)]
    assert read_owned_graph(write_file(tmp_path, text, "g.dot")).vertex_rows == expected


def test_rdf_subject_with_several_owners_is_vertex_of_each(tmp_path):
    pytest.importorskip("rdflib")
    text = '<u:a> <u:uses> <u:b> ; <u:user_id> "1.1", "1.10" ; <u:tenant_id> "acme" .\n'
    actual = read_owned_graph(write_file(tmp_path, text, "g.ttl"))
    assert actual.owner_attributes == {"tenant_id", "user_id"}
    assert actual.vertex_rows == [("u:a", "1.1"), ("u:a", "1.10"), ("u:b", None)]
    assert actual.edge_rows == [("u:a", "u:b", None)]

    with pytest.raises(InputError) as raised:
        read_owned_graph(write_file(tmp_path, text + '<u:a> <u:tenant_id> "other" .\n', "g.ttl"))
    assert_error(raised.value, "ambiguous_input", "'user_id'", "'tenant_id'")


@pytest.mark.parametrize("container_key", [None, "properties", "attributes", "data"])
@pytest.mark.parametrize(
    ("vertex", "edge"),
    [
        ({"id": "a"}, {"source": "a", "target": "a"}),
        ({"id": "a"}, {"from": "a", "to": "a"}),
        ({"name": "a"}, {"from": "a", "to": "a", "relationType": "uses"}),
        ({"id": "a"}, {"start": {"id": "a"}, "end": {"id": "a"}}),
        ({"data": {"id": "a"}}, {"data": {"source": "a", "target": "a"}}),
        ({"key": "a"}, {"source": "a", "target": "a"}),
        ({"uuid": "a"}, {"source_node_uuid": "a", "target_node_uuid": "a"}),
        ({"name": "a"}, {"source": "a", "destination": "a"}),
        ({"name": "a"}, {"subject": "a", "object": "a"}),
    ],
)
def test_json_in_any_layout_keeps_vertex_and_edge_of_each_owner(
    tmp_path, vertex, edge, container_key
):
    def add_owner(record, user):
        if container_key is None:
            return record | {"user_id": user}
        return record | {container_key: record.get(container_key, {}) | {"user_id": user}}

    vertices = [add_owner(vertex, user) for user in USERS]
    edges = [add_owner(edge, user) for user in USERS]
    one_object = json.dumps({"nodes": vertices, "edges": edges})
    for content in (one_object, to_json_lines(vertices + edges)):
        assert read_owned_graph(write_file(tmp_path, content, "g.json")) == SELF_LOOP_PER_USER


def test_vertices_keyed_by_name_are_merged_per_requested_owner(tmp_path):
    vertices = [
        {"name": "a", "user_id": user, "group_id": index, "rank": index}
        for index, user in enumerate(["ann", "bob", "ann"])
    ]
    content = to_json_lines([*vertices, {"from": "a", "to": "a"}])
    source = make_file_source(write_file(tmp_path, content, "g.jsonl"))
    assert source.find_owner_attributes(OWNER_ATTRIBUTES) == {"user_id", "group_id"}
    rows = collect_rows(source.iter_vertices(["user_id", "rank"]), "@user_id", "@rank")
    assert rows == [("ann", 2), ("bob", 1)]
    assert collect_rows(source.iter_vertices(["rank"]), "@rank") == [(2,)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("g.csv", "source,target\na,b\n"),
        ("g.txt", "a b {'weight': 2}\n"),
        ("g.json", '[{"source": "a", "target": "b"}]'),
        (
            "g.graphml",
            GRAPHML_TEMPLATE % '<node id="a"/><node id="b"/><edge source="a" target="b"/>',
        ),
        ("g.dot", "digraph { a -> b }"),
        ("g.net", "*Vertices 2\n1 a\n2 b\n*Arcs\n1 2\n"),
    ],
)
def test_absent_owner_attributes_are_null(tmp_path, name, text):
    expected = OwnedGraph(set(), [("a", None), ("b", None)], [("a", "b", None)], [])
    assert read_owned_graph(write_file(tmp_path, text, name)) == expected


# The user of each invalid edge is a word that its error must contain.
MIXED_VALIDITY_EDGES = [
    {"source": "a", "target": "b", "weight": "secret", "user_id": "weight"},
    {"source": "a", "target": "b", "last_seen": "secret", "user_id": "time"},
    {"source": "a", "target": "b", "confidence": "secret", "user_id": "confidence"},
    {"source": "a", "user_id": "endpoint"},
    {"source": "a", "target": "b", "valid": False, "created_at": 5, "user_id": "expired"},
    {"source": "b", "target": "a", "user_id": "valid"},
]


def write_mixed_validity_edges(directory, file_format):
    """Write `MIXED_VALIDITY_EDGES` in `file_format`, and return the graph's path."""
    edges = MIXED_VALIDITY_EDGES
    names = list(dict.fromkeys(name for edge in edges for name in edge))
    rows = [[str(edge.get(name, "")) for name in names] for edge in edges]
    path = directory / f"g.{file_format}"
    match file_format:
        case "export":
            keys = {"source": "_from", "target": "_to"}
            edges = [{keys.get(key, key): value for key, value in edge.items()} for edge in edges]
            return write_collections(directory, "lines", [{"_id": "a"}, {"_id": "b"}], edges)
        case "parquet":
            columns = [[cell or None for cell in column] for column in zip(*rows, strict=True)]
            pq.write_table(pa.table(columns, names), path)
        case "csv":
            path.write_text("".join(",".join(row) + "\n" for row in [names, *rows]))
        case "json":
            path.write_text(json.dumps({"edges": edges}))
        case "jsonl":
            path.write_bytes(to_json_lines(edges))
        case "graphml":
            body = '<node id="a"/><node id="b"/>'
            for source, target, *cells in rows:
                entries = zip(names[2:], cells, strict=True)
                data = "".join(f'<data key="{name}">{cell}</data>' for name, cell in entries)
                body += f'<edge source="{source}" target="{target}">{data}</edge>'
            path.write_text(GRAPHML_TEMPLATE % body)
    return path


@pytest.mark.parametrize("file_format", ["export", "csv", "parquet", "json", "jsonl", "graphml"])
def test_excluded_edges_are_marked_and_keep_their_owner(tmp_path, file_format):
    path = write_mixed_validity_edges(tmp_path, file_format)
    source = make_file_source(path, window=9, min_confidence=0.5)
    source.estimate_graph_size()
    source.find_owner_attributes(OWNER_ATTRIBUTES)
    assert sorted(collect_rows(source.iter_vertices(OWNER_ATTRIBUTES), "_id")) == [("a",), ("b",)]

    batches = list(source.iter_edges(OWNER_ATTRIBUTES, mark_excluded=True))
    assert batches[0].schema.names[-3:] == EDGE_MARKS.names
    *invalid_rows, expired_row, valid_row = collect_rows(batches, "@user_id", "error", "has_ended")
    assert [user in error for user, error, _ in invalid_rows] == [True] * 4
    assert "secret" not in str(invalid_rows)
    assert expired_row == ("expired", None, True)
    assert valid_row == ("valid", None, False)
    report = source.build_report()
    assert report.fields["input"]["first_edge"]["source"] == "b"
    assert report.warnings == []

    with pytest.raises(InputError) as raised:
        list(source.iter_edges(OWNER_ATTRIBUTES))
    assert_error(raised.value, "invalid_value")


def test_non_integer_endpoint_is_marked_as_missing(tmp_path):
    path = tmp_path / "g.parquet"
    pq.write_table(pa.table({"source": [1.0, 1.5, float("nan")], "target": [2, 2, 2]}), path)
    expected = [("1", "2", None), (None, "2", None), (None, "2", None)]
    assert read_owned_graph(path).edge_rows == expected


@pytest.mark.parametrize(
    ("weights", "expected_is_invalid"),
    [(["0,5", "1.5", ""], [True, False, False]), (["0,5", "2", "x.y"], [False, False, True])],
)
def test_decimal_comma_is_marked_only_if_column_has_decimal_point(
    tmp_path, weights, expected_is_invalid
):
    text = "source;target;weight\n" + "".join(f"a;b;{weight}\n" for weight in weights)
    source = make_file_source(write_file(tmp_path, text))
    rows = collect_rows(source.iter_edges(mark_excluded=True), "error")
    assert [error is not None for (error,) in rows] == expected_is_invalid


def test_syntax_error_is_raised_even_with_mark_excluded(tmp_path):
    source = make_file_source(write_file(tmp_path, "source,target\na,b\na,b,c\n"))
    with pytest.raises(InputError) as raised:
        list(source.iter_edges(mark_excluded=True))
    assert_error(raised.value, "malformed_file", "line 3 ", "3 columns")
