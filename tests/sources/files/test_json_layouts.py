"""Every ordinary JSON layout gives the same graph, and `columns` describes any other."""

import json

import pytest

from tests.support.file_loading import (
    assert_load_fails,
    load_files,
    make_file_source,
    read_warnings,
    to_json_lines,
    write_file,
)

NAMED_NODES = [{"id": "n1", "name": "Noor"}, {"id": "n2", "name": "Oslo"}]
EXPECTED_FACTS = [("Noor", "lives_in", "Oslo")]


def make_document(source, target, relation="lives_in"):
    nodes = [{"id": name, "type": "Thing", "properties": {}} for name in (source, target)]
    edge = {"source": nodes[0], "target": nodes[1], "type": relation, "properties": {}}
    return {"nodes": nodes, "relationships": [edge]}


LAYOUTS = {
    "langchain": [make_document("Noor", "Oslo")],
    "langchain without nodes": make_document("Noor", "Oslo")["relationships"],
    "head and tail": [{"head": "Noor", "relation": "lives_in", "tail": "Oslo"}],
    "relationship_name": {
        "nodes": NAMED_NODES,
        "edges": [{"source": "n1", "target": "n2", "relationship_name": "lives_in"}],
    },
    "column names": {
        "nodes": NAMED_NODES,
        "edges": [
            {"source_node_id": "n1", "target_node_id": "n2", "relationship_name": "lives_in"}
        ],
    },
    "tuples": {
        "nodes": [["n1", {"name": "Noor"}], ["n2", {"name": "Oslo"}]],
        "edges": [["n1", "n2", "lives_in", {}]],
    },
    "facts": {
        "entities": [{"uuid": "u1", "name": "Noor"}, {"uuid": "u2", "name": "Oslo"}],
        "facts": [{"source_node_uuid": "u1", "target_node_uuid": "u2", "name": "lives_in"}],
    },
    "element ids": {
        "nodes": [
            {"element_id": f"4:x:{i}", "labels": ["Thing"], "properties": {"name": name}}
            for i, name in enumerate(["Noor", "Oslo"])
        ],
        "relationships": [
            {"start_element_id": "4:x:0", "end_element_id": "4:x:1", "type": "lives_in"}
        ],
    },
    "llamaindex property graph": {
        "nodes": {name: {"label": "entity", "name": name} for name in ("Noor", "Oslo")},
        "relations": {
            "Noor lives in Oslo": {"label": "lives_in", "source_id": "Noor", "target_id": "Oslo"}
        },
        "triplets": [["Noor", "lives_in", "Oslo"]],
    },
    "llamaindex simple graph": {"graph_dict": {"Noor": [["lives_in", "Oslo"]]}},
    "nested in a reply": {
        "ok": True,
        "data": {"rows": [{"src": "Noor", "dst": "Oslo", "predicate": "lives_in"}]},
    },
}


def load_facts(path, **selection):
    """Return each edge at `path` as its source's name, its relation and its target's name."""
    vertices = load_files(path, **selection).vertex_table.to_pylist()
    names = {vertex["_id"]: vertex["name"] or vertex["_id"] for vertex in vertices}
    batches = make_file_source(path, **selection).iter_edges()
    edges = [edge for batch in batches for edge in batch.to_pylist()]
    assert set(names) == {edge[key] for edge in edges for key in ("_from", "_to")}
    return [(names[edge["_from"]], edge["relation"], names[edge["_to"]]) for edge in edges]


def write_json(directory, value):
    return write_file(directory, json.dumps(value), "graph.json")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_loads_same_fact_without_warning(tmp_path, layout):
    path = write_json(tmp_path, LAYOUTS[layout])
    assert load_facts(path) == EXPECTED_FACTS
    assert read_warnings(path) == ""


def test_entities_repeated_across_documents_are_merged(tmp_path):
    path = write_json(tmp_path, [make_document("Noor", "Oslo"), make_document("Ivo", "Oslo")])
    assert load_facts(path) == [*EXPECTED_FACTS, ("Ivo", "lives_in", "Oslo")]


def test_marker_line_of_mcp_memory_is_skipped(tmp_path):
    lines = [
        {"type": "_aim", "source": "a-memory-server"},
        *({"type": "entity", "name": name, "observations": []} for name in ("Noor", "Oslo")),
        {"type": "relation", "from": "Noor", "to": "Oslo", "relationType": "lives_in"},
    ]
    assert load_facts(write_file(tmp_path, to_json_lines(lines), "m.jsonl")) == EXPECTED_FACTS


def test_apoc_edge_of_generic_type_has_its_name_as_relation(tmp_path):
    nodes = [
        {"type": "node", "id": str(i), "properties": {"name": name}}
        for i, name in enumerate(["Noor", "Oslo"])
    ]
    edges = [
        {"label": label, "properties": {"name": name}, "start": {"id": "0"}, "end": {"id": "1"}}
        for label, name in [("RELATES_TO", "lives_in"), ("VISITED", "trip")]
    ]
    path = write_file(tmp_path, to_json_lines([*nodes, *edges]), "apoc.jsonl")
    assert load_facts(path) == [*EXPECTED_FACTS, ("Noor", "VISITED", "Oslo")]


def test_cognee_archive_loads_and_names_skipped_files(tmp_path):
    entities = [{"external_id": node["id"], "name": node["name"]} for node in NAMED_NODES]
    fact = {
        "subject_ref": "n1",
        "predicate": "lives_in",
        "object_ref": "n2",
        "fact_text": "At home",
    }
    write_file(tmp_path, "{}", "manifest.json")
    write_file(tmp_path, to_json_lines(entities), "entities.jsonl")
    write_file(tmp_path, to_json_lines([fact]), "facts.jsonl")
    write_file(tmp_path, to_json_lines([{"text": "A long story"}]), "episodes.jsonl")
    assert load_facts(tmp_path) == EXPECTED_FACTS
    assert next(make_file_source(tmp_path).iter_edges())["context"].to_pylist() == ["At home"]
    assert read_warnings(tmp_path).endswith("skipped: episodes.jsonl")


def test_neo4j_browser_csv_keeps_nodes_with_equal_names_apart(tmp_path):
    rows = [
        "n,r,m",
        '"(:Person {name: Noor,age: 30})",[:lives_in],(:City {name: Oslo})',
        '"(:Person {name: Noor,age: 5})",[:visits {times: 2}],(:City {name: Oslo})',
    ]
    path = write_file(tmp_path, "\r\n".join(rows))
    assert load_facts(path) == [*EXPECTED_FACTS, ("Noor", "visits", "Oslo")]
    assert load_files(path).graph.vertex_count == 3


@pytest.mark.parametrize(
    ("value", "columns"),
    [
        (
            [{"who": "Noor", "verb": "lives_in", "what": "Oslo"}],
            "source=who,target=what,relation=verb",
        ),
        (
            {"x": {"y": [{"a": {"k": "Noor"}, "b": {"k": "Oslo"}, "r": {"k": "lives_in"}}]}},
            "source=a.k,target=b.k,relation=r.k",
        ),
        (
            {"nodes": NAMED_NODES, "edges": [{"Who": "n1", "What": "n2", "type": "lives_in"}]},
            "source=who,target=what",
        ),
        ([["Noor", "Oslo", "lives_in"]], "source,target,relation"),
        ({"rows": [["lives_in", "Noor", "Oslo"]]}, "relation,source,target"),
    ],
)
def test_unknown_layout_is_rejected_and_loads_with_columns(tmp_path, value, columns):
    path = write_json(tmp_path, value)
    assert_load_fails(path, "unsupported_format", "--columns")
    assert load_facts(path, columns=columns) == EXPECTED_FACTS


def test_dump_of_other_collections_is_read_by_structure_files(tmp_path):
    collections = {
        "people": (2, [{"_key": "1", "name": "Noor"}]),
        "cities": (2, [{"_key": "1", "name": "Oslo"}]),
        "_users": (2, [{"_key": "root"}]),
        "homes": (3, [{"_from": "people/1", "_to": "cities/1", "relation": "lives_in"}]),
    }
    for name, (collection_type, documents) in collections.items():
        structure = {"parameters": {"name": name, "type": collection_type}}
        write_file(tmp_path, json.dumps(structure), f"{name}.structure.json")
        write_file(tmp_path, to_json_lines(documents), f"{name}.data.json")
    athena_collections = {
        "vertex_collections": ["Identities", "Concepts", "Tools", "Projects"],
        "edge_collections": ["MemoryEdges"],
    }
    assert load_facts(tmp_path, **athena_collections) == EXPECTED_FACTS
