"""Tests that the files of other graph tools are read as intended, or rejected with a hint."""

import json

import networkx as nx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from athena_analytics.errors import InputError
from tests.sources.files.writers import write_workbook
from tests.support.common import get_dataset_path
from tests.support.file_loading import (
    assert_contains_all,
    assert_error,
    assert_load_fails,
    load_edges,
    load_files,
    load_vertex_column,
    make_file_source,
    read_edge_column,
    read_report,
    read_warnings,
    to_json_lines,
    write_file,
)

MCP_TEA = {"name": "tea", "entityType": "thing", "observations": []}
MCP_POT = MCP_TEA | {"name": "pot"}
MCP_EDGE = {"from": "tea", "to": "pot", "relationType": "in"}
LINK = {"source": "tea", "target": "pot", "label": "in"}
CYTOSCAPE_NODES = [{"data": {"id": "tea"}}, {"data": {"id": "pot"}}]
CYTOSCAPE_EDGES = [{"data": LINK}]
APOC_NODES = [{"type": "node", "id": name, "properties": {"id": 7}} for name in ("tea", "pot")]
APOC_EDGE = {"type": "relationship", "label": "in", "start": {"id": "tea"}, "end": {"id": "pot"}}
JSON_LAYOUTS = {
    "MCP without types": to_json_lines([MCP_TEA, MCP_POT, MCP_EDGE]),
    "MCP, relation first": to_json_lines([MCP_EDGE | {"type": "relation"}, MCP_TEA, MCP_POT]),
    "MCP, duplicate entity": to_json_lines([MCP_TEA, MCP_POT, MCP_EDGE, MCP_TEA]),
    "MCP in one object": {"entities": [MCP_TEA, MCP_POT, MCP_TEA], "relations": [MCP_EDGE]},
    "MCP in one array": [MCP_TEA, MCP_POT, MCP_EDGE],
    "kg-gen": {"entities": ["tea", "pot"], "edges": ["in"], "relations": [["tea", "in", "pot"]]},
    "Cytoscape": {"elements": {"nodes": CYTOSCAPE_NODES, "edges": CYTOSCAPE_EDGES}},
    "Cytoscape, flat": {"elements": CYTOSCAPE_NODES + CYTOSCAPE_EDGES},
    "Cytoscape, array": CYTOSCAPE_NODES + CYTOSCAPE_EDGES,
    "vis.js": {
        "nodes": [{"id": "tea"}, {"id": "pot"}],
        "edges": [{"from": "tea", "to": "pot", "label": "in"}],
    },
    "Graphiti": {
        "nodes": [{"uuid": "tea", "name": "Tea"}, {"uuid": "pot", "name": "Pot"}],
        "edges": [{"source_node_uuid": "tea", "target_node_uuid": "pot", "name": "in"}],
    },
    "Graphology": {
        "nodes": [{"key": "tea"}, {"key": "pot"}],
        "edges": [{"source": "tea", "target": "pot", "attributes": {"label": "in"}}],
    },
    "APOC in one object": {"nodes": APOC_NODES, "rels": [APOC_EDGE]},
    "mem0": {"relations": [{"source": "tea", "relationship": "in", "destination": "pot"}]},
    "triples": [{"subject": "tea", "predicate": "in", "object": "pot"}],
    "links by name": {"nodes": [{"name": "tea"}, {"name": "pot"}], "links": [LINK]},
    "links only": to_json_lines([LINK]),
}
PAJEK_TEXT = (
    '% made by hand\n*Vertices 3\n1 "green tea" 0.1 0.2\n2 pot\n3 lid\n*Arcs\n*Edges\n1 2 2.5\n'
)


@pytest.mark.parametrize("name", ["memory.json", "memory.txt"])
@pytest.mark.parametrize("content", JSON_LAYOUTS.values(), ids=JSON_LAYOUTS)
def test_json_in_any_layout_loads_same_graph(tmp_path, content, name):
    if not isinstance(content, bytes):
        content = json.dumps(content, indent=1)
    path = write_file(tmp_path, content, name)
    assert load_edges(path) == [("tea", "pot", 1)]
    assert read_edge_column(path, "relation") == ["in"]
    assert len(load_files(path).vertex_table) == 2
    assert read_warnings(path) == ""


def test_node_link_json_without_ids_uses_node_indexes(tmp_path):
    content = {"nodes": [{"name": "tea"}, {"name": "pot"}], "links": [{"source": 1, "target": 0}]}
    assert load_edges(write_file(tmp_path, json.dumps(content), "g.json")) == [("1", "0", 1)]


def test_mcp_memory_without_relations_loads_entities(tmp_path):
    path = write_file(tmp_path, to_json_lines([MCP_TEA, MCP_POT]), "g.json")
    assert len(load_files(path).vertex_table) == 2


@pytest.mark.parametrize("text", ["{}", '[{"id": 1, "name": "tea"}]', '{"nodes": [{"id": 1}]}'])
def test_json_without_edges_is_rejected(tmp_path, text):
    assert_load_fails(write_file(tmp_path, text, "g.json"), "unsupported_format", "`source`")


def test_empty_json_file_is_rejected(tmp_path):
    assert_load_fails(write_file(tmp_path, "", "g.json"), "malformed_file", "no records")


def test_graphiti_tables_load_names_relations_and_facts(tmp_path):
    write_file(tmp_path, "uuid,name,group_id\nu1,kim,g\nu2,tea,g\n", "nodes.csv")
    edge_header = "uuid,source_node_uuid,target_node_uuid,name,fact\n"
    write_file(tmp_path, edge_header + "e,u1,u2,LIKES,Kim likes it\n")
    assert load_vertex_column(tmp_path, "name") == ["kim", "tea"]
    assert load_edges(tmp_path) == [("u1", "u2", 1)]
    assert read_edge_column(tmp_path, "relation") == ["LIKES"]
    assert read_edge_column(tmp_path, "context") == ["Kim likes it"]
    assert read_warnings(tmp_path) == ""


def test_edge_text_attributes_are_concatenated_as_context(tmp_path):
    graph = nx.Graph()
    graph.add_edge("tea", "pot", keywords="brewing")
    graph.add_edge("pot", "lid", keywords="parts", description="It has one.<SEP>It fits.")
    graph.add_edge("lid", "knob")
    path = tmp_path / "g.graphml"
    nx.write_graphml(graph, path)
    assert read_edge_column(path, "context") == ["brewing", "It has one. | It fits. | parts", None]
    keywords = read_edge_column(path, "context", columns="context=keywords")
    assert keywords == ["brewing", "parts", None]
    assert read_edge_column(path, "context", columns="context=-") == [None] * 3


def test_optional_parquet_column_of_unreadable_type_is_ignored(tmp_path):
    columns = {
        "source": ["a"],
        "target": ["b"],
        "keywords": [["hot", "wet"]],
        "confidence": [[1]],
        "relation": [b"IN"],
        "fact": [b"\xff"],
        "last_seen": [{"day": 1}],
    }
    path = tmp_path / "g.parquet"
    pq.write_table(pa.table(columns), path)
    assert read_edge_column(path, "context") == ["hot, wet"]
    assert read_edge_column(path, "relation") == ["IN"]


def test_id_in_quotes_gets_unquoted_name(tmp_path):
    path = write_file(tmp_path, 'source,target\n"""TEA""",pot\n')
    assert load_vertex_column(path, "_id") == ['"TEA"', "pot"]
    assert load_vertex_column(path, "name") == ["TEA", None]


def test_neo4j_admin_header_files_apply_to_their_data_files(tmp_path):
    texts_by_name = {
        "nodes-header.csv": "id:ID;name\n",
        "nodes.csv": "1;tea\n2;pot\n",
        "nodes2_header.csv": "name;id:ID\n",
        "nodes2.csv": "lid;3\n",
        "rels-header.csv": ":START_ID;:END_ID;:TYPE",
        "rels-part1.csv": "1;2;IN\n",
        "rels-part2.csv": "3;2;ON\n",
    }
    for name, text in texts_by_name.items():
        write_file(tmp_path, text, name)
    assert load_edges(tmp_path) == [("1", "2", 1), ("3", "2", 1)]
    assert read_warnings(tmp_path) == ""
    assert load_vertex_column(tmp_path, "name") == ["tea", "pot", "lid"]


@pytest.mark.parametrize(
    ("texts_by_name", "graph_name", "expected_part"),
    [
        ({"head.csv": ":START_ID,:END_ID\n", "body.csv": "1,2\n"}, "", "body.csv"),
        ({"rels-header.csv": ":START_ID,:END_ID\n", "rels.dat": "1,2\n"}, "", "rels-header.csv"),
        ({"edges.csv": "source,target\n#tea,#pot\n"}, "edges.csv", "comments"),
    ],
)
def test_report_fails_if_content_was_skipped_and_no_edge_was_read(
    tmp_path, texts_by_name, graph_name, expected_part
):
    for name, text in texts_by_name.items():
        write_file(tmp_path, text, name)
    with pytest.raises(InputError) as raised:
        read_report(tmp_path / graph_name)
    assert_error(raised.value, "invalid_input", "No edge", expected_part)


def test_workbook_sheets_are_read_as_edge_and_vertex_tables(tmp_path):
    edge_rows = [["My links"], [], ["Source", "Target", "Weight"], [1, "#é, x", 1250.75], [2, 1]]
    vertex_rows = [["Id", "Label"], [1, "tea"], [2, "pot"], ["#é, x", "lid"]]
    expected_edges = [("1", "#é, x", 1250.75), ("2", "1", 1)]

    edges_path = write_workbook(tmp_path / "edges.xlsx", Sheet1=edge_rows, Sheet2=[])
    assert load_edges(edges_path) == expected_edges
    assert read_warnings(edges_path) == ""

    graph_path = tmp_path / "graph.xlsx"
    write_workbook(graph_path, Notes=[["hello"]], Nodes=vertex_rows, Edges=edge_rows)
    assert load_edges(graph_path) == expected_edges
    assert load_vertex_column(graph_path, "name") == ["lid", "tea", "pot"]
    assert "skipped: Notes" in read_warnings(graph_path)
    assert None not in load_vertex_column(edges_path, "name", vertices=graph_path)

    invalid_path = write_workbook(tmp_path / "invalid.xlsx", Sheet1=[*edge_rows, [2, 1, "x"]])
    assert_load_fails(invalid_path, "invalid_value", "sheet Sheet1, line 6 ", "Weight 'x'")


@pytest.mark.parametrize(
    ("text", "expected_edges", "is_directed"),
    [
        (PAJEK_TEXT, [("green tea", "pot", 2.5)], False),
        ("*Vertices 3\r\n*Arcs\r\n2 1\r\n2 1\r\n", [("2", "1", 1)] * 2, True),
    ],
)
def test_pajek_file_loads_edges_vertices_and_direction(tmp_path, text, expected_edges, is_directed):
    path = write_file(tmp_path, text, "g.net")
    assert load_edges(path) == expected_edges
    assert len(load_files(path).vertex_table) == 3
    assert make_file_source(path).is_directed == is_directed


@pytest.mark.parametrize(
    "text",
    [
        PAJEK_TEXT + "*Arcslist\n1 2 3\n",
        PAJEK_TEXT + "1 2 heavy\n",
        PAJEK_TEXT + "1 9\n",
        PAJEK_TEXT + "1\n",
        PAJEK_TEXT.replace("lid", "pot"),
    ],
)
def test_invalid_pajek_file_is_rejected(tmp_path, text):
    assert_load_fails(write_file(tmp_path, text, "g.net"), "malformed_file", "Pajek")


def test_dot_file_loads_subgraphs_ports_and_defaults(tmp_path):
    text = r"""digraph G { rankdir=LR; node [shape=box];
        "a: \"b\"":port -> {c d} [weight="2"]; // Two edges.
        subgraph cluster_x { edge [weight=3]; c:n -> d -> e; alone [label="All alone"] }
        e -> c }"""
    path = write_file(tmp_path, text, "g.dot")
    assert load_edges(path) == [
        ('a: "b"', "c", 2),
        ('a: "b"', "d", 2),
        ("c", "d", 3),
        ("d", "e", 3),
        ("e", "c", 1),
    ]
    assert load_vertex_column(path, "name") == [None, "All alone", None, None, None]
    assert make_file_source(path).is_directed
    assert read_warnings(path) == ""
    assert not make_file_source(write_file(tmp_path, "graph {\n a -- b\n}", "g.txt")).is_directed
    assert_load_fails(write_file(tmp_path, text[:-1], "g.gv"), "malformed_file", "DOT")


@pytest.mark.parametrize(
    "weights",
    ["1,250.75|2,000|0.5", "1.250,75|2.000|0,5", "1 250,75|2\xa0000|0,5", "1'250.75|2000|.5"],
)
def test_weights_with_thousands_separators_are_parsed(tmp_path, weights):
    rows = "".join(f"a;b;{weight}\n" for weight in weights.split("|"))
    path = write_file(tmp_path, f"source;target;weight\n{rows}")
    assert read_edge_column(path, "weight") == [1250.75, 2000, 0.5]


@pytest.mark.parametrize(
    ("text", "expected_layout"),
    [
        (",a,b\na,0,1\nb,1,0\n", "adjacency matrix"),
        ("who;a;b;c\na;;2;\nb;;;1\nc;3;;\n", "adjacency matrix"),
        ("a b c\na 0 1 1\nb 1 0 0\nc 1 0 0\n", "adjacency matrix"),
        (",1,2,3\n1,0,1,1\n2,1,0,0\n3,1,0,0\n", "adjacency matrix"),
        ("0 1 1\n1 0 0\n1 0 0\n", "adjacency matrix"),
        ("0.0e+00 2.5 1 0\n0 0 1 0\n0 0 0 1\n3 0 0 0\n", "adjacency matrix"),
        ("1,0,0,1\n0,1,1,0\n1,1,0,0\n", "adjacency matrix"),
        ("0 1 2 3\n1 2\n2\n3\n", "adjacency list"),
        ("1 2 3\n2 1\n3 1\n", "adjacency list"),
        ("ann: bob\nbob: cy\n", "adjacency list"),
        ("ann: bob, cy\nbob: cy\n", "adjacency list"),
        ("ann\tbob,cy\nbob\tcy\n", "adjacency list"),
        ("node,friends\nann,bob;cy\nbob,cy\ncy,ann\n", "adjacency list"),
    ],
)
def test_adjacency_matrix_or_list_is_rejected(tmp_path, text, expected_layout):
    assert_load_fails(write_file(tmp_path, text), "unsupported_format", expected_layout)


def test_edge_list_resembling_matrix_loads_with_explicit_columns(tmp_path):
    path = write_file(tmp_path, "0 1 1\n1 0 0\n1 0 0\n")
    assert_load_fails(path, "unsupported_format", "--columns")
    assert len(load_edges(path, columns="source,target,weight")) == 3
    assert len(load_edges(write_file(tmp_path, "1 2 3\n2 3 1\n3 4 2\n"))) == 3


@pytest.mark.parametrize("header", ["Id,Label", "uuid,name,group_id", "title,id", "key:ID,age"])
def test_vertex_table_as_graph_is_rejected_with_only_vertices_hint(tmp_path, header):
    names = header.split(",")
    csv_path = write_file(tmp_path, f"{header}\n{','.join('x' * len(names))}\n")
    parquet_path = tmp_path / "v.parquet"
    pq.write_table(pa.table({name: ["x"] for name in names}), parquet_path)
    for path in (csv_path, parquet_path):
        message = assert_load_fails(path, "unsupported_format", "--vertices")
        assert "--columns" not in message


def test_probable_vertex_table_as_graph_is_rejected_with_both_hints(tmp_path):
    path = write_file(tmp_path, "id,parent\na,b\n")
    assert_load_fails(path, "unsupported_format", "--vertices", "--columns")
    assert load_edges(path, columns="source=id,target=parent") == [("a", "b", 1)]
    assert load_edges(path, header=True) == [("a", "b", 1)]


def test_large_fraction_of_zero_weights_causes_warning(tmp_path):
    text = "source,target,weight\na,b,0.0\nb,c,0\nc,a,0\n"
    warnings = read_warnings(write_file(tmp_path, text + "x,y,1\n"))
    assert_contains_all(warnings, ["3 of 4", "weight 0"])
    assert read_warnings(write_file(tmp_path, text + "x,y,1\n" * 100)) == ""


@pytest.mark.parametrize(
    ("name", "text_column", "expected_vertex_count", "expected_text_count"),
    [
        ("lightrag-podcasts.graphml.gz", "context", 3442, 3782),
        ("kggen-apple.json.gz", "relation", 1188, 1386),
    ],
)
def test_model_extracted_graph_loads_with_expected_counts(
    name, text_column, expected_vertex_count, expected_text_count
):
    path = get_dataset_path(f"data/extracted/{name}")
    assert len(load_files(path).vertex_table) == expected_vertex_count
    assert sum(map(bool, read_edge_column(path, text_column))) == expected_text_count
