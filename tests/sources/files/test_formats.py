"""Round-trip tests of each file format against an independent writer."""

import csv
import gzip
import json
import random
import re
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import rdflib
import scipy.io
import scipy.sparse

from athena_analytics.sources.files import formats
from tests.support.cli import run_cli
from tests.support.common import get_dataset_path
from tests.support.file_loading import (
    assert_contains_all,
    assert_load_fails,
    collect_rows,
    load_edges,
    load_files,
    make_file_source,
    read_report,
    read_warnings,
    to_json_lines,
    write_file,
)

SPECIAL_STRINGS = [*"é🥑\"',; ", "<&>", "#", "%01", "\\", "{", "|", "007", "NA", "\n"]
JANUARY_1_2026_SECONDS = 1_767_225_600
SECONDS_PER_DAY = 86_400
GRAPHML_TEMPLATE = '<graphml><graph edgedefault="directed">%s</graph></graphml>'


class GraphContent(NamedTuple):
    """A graph in a form that does not depend on row order."""

    attributes_by_id: dict  # Each vertex's name and tenant.
    edge_counts: Counter  # By source, target, weight, relation and time.
    is_directed: bool


def make_random_graph(seed, is_directed):
    """Return a multigraph that has a self-loop, a parallel edge and an isolated vertex."""
    rng = random.Random(seed)

    def make_string(number):
        return f"v{''.join(rng.choices(SPECIAL_STRINGS, k=3))}{number}"

    graph = nx.MultiDiGraph() if is_directed else nx.MultiGraph()
    for i in range(9):
        graph.add_node(make_string(i), name=make_string(i), tenant=rng.choice(["ann", "bob"]))
    ids = list(graph)[1:]
    pairs = [rng.sample(ids, 2) for _ in range(12)]
    for source, target in [*pairs, pairs[0], (ids[0], ids[0])]:
        last_seen = f"2026-01-{rng.randint(10, 28)}T00:00:00Z"
        weight = rng.randint(0, 99) / 8
        graph.add_edge(source, target, weight=weight, relation=make_string(0), last_seen=last_seen)
    return graph


def read_content(path, **selection):
    """Return the `GraphContent` that a source reads from `path`."""
    source = make_file_source(path, **selection)
    assert source.estimate_graph_size().edge_count > 0
    vertex_rows = collect_rows(source.iter_vertices(["tenant"]), "_id", "name", "@tenant")
    attributes_by_id = {vertex_id: (name, tenant) for vertex_id, name, tenant in vertex_rows}
    edge_rows = collect_rows(source.iter_edges(), "_from", "_to", "weight", "relation", "time")
    is_directed = source.is_directed
    assert source.build_report().fields["input"]["directed"] == is_directed
    return GraphContent(attributes_by_id, count_edges(edge_rows, is_directed), is_directed)


def count_edges(rows, is_directed):
    """Count the equal `rows`, ignoring the order of the endpoints unless `is_directed`."""
    if is_directed:
        return Counter(rows)
    return Counter((*sorted(row[:2]), *row[2:]) for row in rows)


def to_content(graph):
    """Return the `GraphContent` of a `graph` from `make_random_graph`."""
    edge_rows = []
    for source, target, attributes in graph.edges.data():
        day_of_month = int(attributes["last_seen"][8:10])
        seconds = JANUARY_1_2026_SECONDS + SECONDS_PER_DAY * (day_of_month - 1)
        edge_rows.append((source, target, attributes["weight"], attributes["relation"], seconds))
    attributes_by_id = {node: (name, tenant) for node, name, tenant in to_vertex_rows(graph)}
    is_directed = graph.is_directed()
    return GraphContent(attributes_by_id, count_edges(edge_rows, is_directed), is_directed)


def to_vertex_rows(graph):
    return [(node, *attributes.values()) for node, attributes in graph.nodes.items()]


def to_edge_rows(graph):
    return [(u, v, *attributes.values()) for u, v, attributes in graph.edges.data()]


def write_csv(path, header, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([header, *rows])


def write_gephi_tables(graph, directory):
    edge_type = "Directed" if graph.is_directed() else "Undirected"
    write_csv(directory / "nodes.csv", ["Id", "Label", "tenant"], to_vertex_rows(graph))
    header = ["Source", "Target", "Weight", "Label", "last_seen", "Type"]
    write_csv(directory / "edges.csv", header, [(*row, edge_type) for row in to_edge_rows(graph)])


def write_neo4j_admin_tables(graph, directory):
    vertex_header = [":ID(Thing)", "name", "tenant:string", ":LABEL"]
    vertex_rows = [(*row, "Thing") for row in to_vertex_rows(graph)]
    write_csv(directory / "some.csv", vertex_header, vertex_rows[:4], delimiter=";")
    write_csv(directory / "more.csv", vertex_header, vertex_rows[4:], delimiter=";")
    header = [":START_ID(Thing)", ":END_ID(Thing)", "weight:double", ":TYPE", "last_seen:datetime"]
    write_csv(directory / "knows.csv", header, to_edge_rows(graph), delimiter=";")


def write_parquet_tables(graph, directory):
    for name, header, rows in (
        ("vertices", ["id", "name", "tenant"], to_vertex_rows(graph)),
        ("edges", ["src", "dst", "weight", "relation", "last_seen"], to_edge_rows(graph)),
    ):
        columns = list(zip(*rows, strict=True))
        pq.write_table(pa.table(columns, header), directory / f"{name}.parquet")


def write_apoc_csv(graph, path):
    header = ["_id", "_labels", "name", "tenant", "_start", "_end", "weight", "_type", "last_seen"]
    vertex_rows = [(node, ":Thing", *values, *[""] * 5) for node, *values in to_vertex_rows(graph)]
    edge_rows = [(*[""] * 4, *row) for row in to_edge_rows(graph)]
    write_csv(path, header, vertex_rows + edge_rows)


def write_apoc_json(graph, path):
    vertices = [
        {"type": "node", "id": node, "properties": attributes}
        for node, attributes in graph.nodes.items()
    ]
    edges = [
        {
            "type": "relationship",
            "label": relation,
            "start": {"id": source},
            "end": {"id": target},
            "properties": {"weight": weight, "last_seen": last_seen},
        }
        for source, target, weight, relation, last_seen in to_edge_rows(graph)
    ]
    path.write_bytes(to_json_lines(vertices + edges))


def write_node_link_json(graph, path):
    path.write_text(json.dumps(nx.node_link_data(graph, edges="edges"), indent=1))


# By file or directory name, the writer and whether the format supports undirected graphs.
WRITERS = {
    "g.graphml": (nx.write_graphml, True),
    "g.graphml.gz": (nx.write_graphml, True),
    "graphml.xml": (partial(nx.write_graphml, encoding="utf-16"), True),
    "g.gexf": (nx.write_gexf, True),
    "g.gml": (nx.write_gml, True),
    "g.json": (write_node_link_json, True),
    "gephi": (write_gephi_tables, True),
    "neo4j": (write_neo4j_admin_tables, False),
    "parquet": (write_parquet_tables, False),
    "apoc.csv": (write_apoc_csv, False),
    "apoc.json": (write_apoc_json, False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_random_graph_in_any_format_round_trips(tmp_path, name):
    write_graph, supports_undirected = WRITERS[name]
    path = tmp_path / name
    if "." not in name:
        path.mkdir()
    selection = {"encoding": "utf-16"} if name == "graphml.xml" else {}
    for seed in range(6):
        graph = make_random_graph(seed, is_directed=not supports_undirected or seed % 2)
        write_graph(graph, path)
        assert read_content(path, **selection) == to_content(graph)
        assert all("spans lines" in warning for warning in read_report(path, **selection).warnings)


@pytest.mark.parametrize("seed", range(3))
def test_graph_keyed_by_name_round_trips_through_mcp_and_graphrag(tmp_path, seed):
    graph = make_random_graph(seed, is_directed=True)
    for node, attributes in graph.nodes.items():
        attributes["name"] = node
    expected = to_content(graph)

    entities = [{"type": "entity", **attributes} for attributes in graph.nodes.values()]
    relation_keys = ("from", "to", "weight", "relationType", "last_seen")
    relations = [
        {"type": "relation", **dict(zip(relation_keys, row, strict=True))}
        for row in to_edge_rows(graph)
    ]
    mcp_path = write_file(tmp_path, to_json_lines(entities + relations), "memory.json")
    assert read_content(mcp_path) == expected

    write_parquet_tables(graph, tmp_path)
    (tmp_path / "edges.parquet").rename(tmp_path / "relationships.parquet")
    (tmp_path / "vertices.parquet").unlink()
    graphrag_entities = [
        {"id": f"uuid-{index}", "human_readable_id": index, "title": title, "tenant": tenant}
        for index, (title, _, tenant) in enumerate(to_vertex_rows(graph))
    ]
    pq.write_table(pa.Table.from_pylist(graphrag_entities), tmp_path / "entities.parquet")
    assert read_content(tmp_path) == expected
    assert read_warnings(tmp_path) == ""


@pytest.mark.parametrize("seed", range(3))
def test_networkx_edge_list_round_trips(tmp_path, seed):
    path = tmp_path / "g.edgelist"
    for delimiter in " \t":
        graph = make_random_graph(seed, is_directed=True)
        graph = nx.relabel_nodes(graph, partial(re.sub, f"[\n{delimiter}]", "_"))
        nx.write_edgelist(graph, path, delimiter=delimiter)
        actual = read_content(path)
        assert actual.edge_counts == to_content(graph).edge_counts
        assert actual.is_directed


@pytest.mark.parametrize(("name", "syntax"), [("g.nt", "nt"), ("g.ttl", "turtle")])
def test_rdf_graph_round_trips(tmp_path, name, syntax):
    graph = make_random_graph(1, is_directed=True)
    iris = {node: rdflib.URIRef(f"urn:é:{index}%20#x") for index, node in enumerate(graph)}
    triples = rdflib.Graph()
    for node, label, tenant in to_vertex_rows(graph):
        triples.add((iris[node], rdflib.RDFS.label, rdflib.Literal(label, "en")))
        triples.add((iris[node], rdflib.RDFS.label, rdflib.Literal("anders", "de")))
        triples.add((iris[node], rdflib.URIRef("urn:p:tenant"), rdflib.Literal(tenant)))
    for u, v in graph.edges():
        triples.add((iris[u], rdflib.URIRef("urn:p:uses"), iris[v]))
    triples.serialize(tmp_path / name, syntax, encoding="utf-8")

    actual = read_content(tmp_path / name)
    assert actual.attributes_by_id == {
        str(iris[node]): (label, tenant) for node, label, tenant in to_vertex_rows(graph)
    }
    assert actual.edge_counts == {
        (str(iris[u]), str(iris[v]), 1, "urn:p:uses", None): 1 for u, v in graph.edges()
    }


def test_rdf_literal_with_invalid_datatype_is_kept_as_string_without_logging(tmp_path, caplog):
    text = f'<urn:a> <urn:tenant> "x"^^<{rdflib.XSD.integer}> ; <urn:p> <urn:a> .'
    actual = read_content(write_file(tmp_path, text, "g.ttl"))
    assert actual.attributes_by_id == {"urn:a": (None, "x")}
    assert caplog.text == ""


def test_rdf_blank_node_ids_are_deterministic(tmp_path):
    path = write_file(tmp_path, "<urn:a> <urn:p> [ <urn:p> _:x ] .", "g.ttl")
    first_edges = load_edges(path)
    assert len(first_edges) == 2
    assert load_edges(path) == first_edges


@pytest.mark.parametrize(
    ("column_count", "symmetry"), [(9, "general"), (9, "symmetric"), (5, "general")]
)
def test_matrix_market_file_round_trips(tmp_path, column_count, symmetry):
    matrix = scipy.sparse.random_array((9, column_count), density=0.3, rng=column_count)
    if symmetry == "symmetric":
        matrix = matrix + matrix.T
    scipy.io.mmwrite(tmp_path / "g.mtx", matrix, symmetry=symmetry)
    entries = (scipy.sparse.tril(matrix) if symmetry == "symmetric" else matrix).tocoo()
    is_square = column_count == 9
    row_prefix = "" if is_square else "row/"
    column_prefix = "" if is_square else "column/"
    expected_rows = [
        (f"{row_prefix}{row + 1}", f"{column_prefix}{column + 1}", weight, None, None)
        for row, column, weight in zip(entries.row, entries.col, entries.data, strict=True)
    ]

    actual = read_content(tmp_path / "g.mtx")
    assert actual.is_directed == (symmetry == "general")
    assert actual.edge_counts == count_edges(expected_rows, actual.is_directed)
    assert len(actual.attributes_by_id) == (9 if is_square else 14)


@pytest.mark.parametrize("seed", range(12))
def test_vertex_and_edge_tables_in_random_dialects_round_trip(tmp_path, seed):
    rng = random.Random(seed)
    graph = make_random_graph(seed, is_directed=True)
    column_order = rng.sample(range(5), 5)
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16"])

    def write_table(path, header, rows):
        rows.insert(rng.randrange(len(rows)), rng.choice([[], [""] * len(header)]))
        change_case = rng.choice([str.upper, str.title, str])
        delimiter = rng.choice(",;\t|")
        line_terminator = rng.choice(["\n", "\r\n"])
        title_rows = rng.choice([[], [["Exported in May"], []]])
        with path.open("w", newline="", encoding=encoding) as file:
            writer = csv.writer(file, delimiter=delimiter, lineterminator=line_terminator)
            writer.writerows([*title_rows, map(change_case, header), *rows])

    edge_table = [["subject", "object", "weight", "predicate", "last_seen"], *to_edge_rows(graph)]
    edge_header, *edge_rows = ([row[index] for index in column_order] for row in edge_table)
    write_table(tmp_path / "v.csv", ["id", "name", "tenant"], to_vertex_rows(graph))
    write_table(tmp_path / "e.csv", edge_header, edge_rows)
    actual = read_content(tmp_path / "e.csv", vertices=tmp_path / "v.csv", encoding=encoding)
    assert actual == to_content(graph)


def test_exported_graphml_with_control_characters_round_trips(tmp_path):
    ids = ["\x01", "%01", "%2501", "%\x01", "a%20b", " <\r\n> ", "\uffff", "%EF%BF%BF", "isolated"]
    graph = nx.MultiGraph()
    graph.add_nodes_from(ids, name=None)
    graph.add_nodes_from((node, {"name": f"{node} "}) for node in ids[1:])
    for index, (source, target) in enumerate([*nx.utils.pairwise(ids[:-1]), ids[:2]]):
        graph.add_edge(source, target, weight=index / 3, relation=source)
    input_path = tmp_path / "g.json"
    output_path = tmp_path / "out.graphml"
    state_path = tmp_path / "state.db"
    write_node_link_json(graph, input_path)

    assert run_cli("run", "--graph", input_path, "--state", state_path).returncode == 0
    assert run_cli("export", "--out", output_path, "--state", state_path).returncode == 0
    assert read_content(output_path) == read_content(input_path)
    networkx_graph = nx.read_graphml(output_path)
    assert len(networkx_graph) == len(ids)
    assert "a%20b" in networkx_graph
    assert load_files(output_path).vertex_table["community_id"].null_count == 0


def test_graphml_with_defaults_nesting_and_mixed_directions_loads_with_warnings(tmp_path):
    key = '<key id="w" for="edge" attr.name="weight" attr.type="int"><default>3</default></key>'
    body = (
        '<node id="a"><graph><node id="b"/></graph></node><hyperedge/>'
        '<edge source="a" target="b"/><edge source="b" target="c" directed="false"/>'
    )
    text = (GRAPHML_TEMPLATE % body).replace("<graph ", f"{key}<graph ", 1)
    path = write_file(tmp_path, text, "g.xml")
    assert load_edges(path) == [("a", "b", 3), ("b", "c", 3)]
    assert_contains_all(read_warnings(path), ["hyperedges", ": 1;", "--undirected", "'c'"])


@pytest.mark.parametrize(
    ("name", "text", "expected_code", "expected_part"),
    [
        (
            "g.graphml",
            '<!DOCTYPE g [<!ENTITY a "aa">]>' + GRAPHML_TEMPLATE % "&a;",
            "unsupported_format",
            "DOCTYPE",
        ),
        ("g.gexf", '<!DOCTYPE g SYSTEM "absent.dtd"><gexf/>', "unsupported_format", "DOCTYPE"),
        ("g.graphml", (GRAPHML_TEMPLATE % "")[:-4], "malformed_file", "XML"),
        (
            "g.graphml",
            GRAPHML_TEMPLATE % '\n<edge source="a"/>',
            "invalid_value",
            "line 2 has no target",
        ),
        ("g.graphml", GRAPHML_TEMPLATE % ('<node id="a"/>' * 2), "duplicate_vertex", "'a'"),
        ("g.graphml", "<html/>", "unsupported_format", "<html>"),
        ("g.gml", "graph [ node [ id 1 ]", "malformed_file", "GML"),
        ("g.gml", "graph [ node 1 ]", "malformed_file", "GML"),
        ("g.json", '{"nodes": [], "links": [', "malformed_file", "JSON"),
        ("g.json", '{"nodes": [1], "links": []}', "missing_attribute", "node 1 lacks id"),
        ("g.json", '{"a":' * 100_000, "limit_exceeded", "nested"),
        (
            "g.json",
            '{"nodes":[],"links":[{"source":1,"target":2,"weight":true}]}',
            "invalid_value",
            "edge 1 ",
        ),
        ("g.json", '{"_from": "V/a", "_to": "V/b"}\n', "unsupported_format", "collection"),
        (
            "g.jsonl",
            '{"type": "entity", "name": "a"}\n{"type": "x"}',
            "missing_attribute",
            "line 2 lacks name",
        ),
        ("g.jsonl", '{"type": "relationship", "start": 1}', "unsupported_format", "`source`"),
        ("g.txt", "a b {}\nb c d {}\n", "malformed_file", "line 2 "),
        ("g.txt", "a b {'weight': exit()}\n", "malformed_file", "line 1 "),
        (
            "g.mtx",
            "%%MatrixMarket matrix coordinate real general\n2 2 2\n1 2 1\n",
            "malformed_file",
            "Matrix Market",
        ),
        ("g.mtx", "1 2\n", "malformed_file", "Matrix Market"),
        ("g.nt", "<urn:a> <urn:p> <urn:b> .\n<urn:a> <urn:p> .\n", "malformed_file", "line 2 "),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_graph_file_is_rejected(tmp_path, name, text, expected_code, expected_part):
    assert_load_fails(write_file(tmp_path, text, name), expected_code, expected_part)


def test_size_of_in_memory_format_is_estimated_without_parsing(tmp_path):
    text = GRAPHML_TEMPLATE % ('<edge source="a" target="b"/>' * 50_000) + "and no longer XML"
    plain_path = write_file(tmp_path, text, "g.graphml")
    gzipped_path = write_file(tmp_path, gzip.compress(text.encode()), "g.graphml.gz")
    for path in (plain_path, gzipped_path):
        assert make_file_source(path).estimate_graph_size().reader_bytes > 10 * len(text)
    header = "%%MatrixMarket matrix coordinate pattern general\n2000000000 2000000000 0\n"
    matrix_path = write_file(tmp_path, header, "g.mtx")
    assert make_file_source(matrix_path).estimate_graph_size().vertex_count == 2_000_000_000


def test_input_docs_list_every_format_with_extensions():
    page = (Path(__file__).parents[3] / "docs/input.md").read_text()
    section = page.partition("## Formats")[2].partition("\n##")[0]
    _, *rows = (line[2:].split(" | ") for line in section.splitlines() if line.startswith("| "))
    actual = [(row[0], tuple(re.findall(r"`(\.\w+)`", row[1]))) for row in rows]
    expected = [(formats.ARANGO_DIRECTORY_FORMAT, ()), (formats.TABLE_DIRECTORY_FORMAT, ())]
    expected += [(entry.name, entry.extensions) for entry in formats.FILE_FORMATS]
    assert actual == expected


def test_published_graphs_load_with_expected_counts():
    football_path = get_dataset_path("data/edgelists/football.gml")
    graph = load_files(football_path).graph
    assert (graph.vertex_count, graph.edge_count) == (115, 613)
    assert not make_file_source(football_path).is_directed

    vertex_path = get_dataset_path("data/edgelists/asoiaf-all-nodes.csv")
    edge_path = vertex_path.with_name("asoiaf-all-edges.csv")
    vertex_table, graph, _ = load_files(edge_path, vertices=vertex_path)
    assert (graph.vertex_count, graph.edge_count) == (796, 2823)
    assert "Jon Snow" in vertex_table["name"].to_pylist()
    assert read_report(edge_path, vertices=vertex_path).warnings == []
