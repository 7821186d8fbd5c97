"""What a file says about one entity is stored, found, shown and erased, and adds no edge."""

import json

import numpy as np
import pytest

from athena_analytics import open_result, run_job
from athena_analytics.analysis.name_normalization import take_embedded_texts
from tests.support.cli import run_cli
from tests.support.file_loading import load_files, to_json_lines, write_file

ALLERGY = "Is allergic to walnuts"
QUESTION = "What is Noor allergic to?"
MCP_MEMORY = [
    {"type": "entity", "name": "Noor", "observations": ["Plays the oud"]},
    {"type": "entity", "name": "Ivo", "observations": ["Was born in spring"]},
    {"type": "entity", "name": "Noor", "observations": [ALLERGY]},
    {"type": "relation", "from": "Noor", "to": "Ivo", "relationType": "knows"},
]
MEM0_RELATION = {"source": "user_id:_noor", "relationship": "likes", "target": "figs"}
FILES = {
    "memory.jsonl": to_json_lines(MCP_MEMORY),
    "mem0.json": json.dumps(
        {"results": [{"memory": ALLERGY, "user_id": "Noor"}], "relations": [MEM0_RELATION]}
    ),
    "graphiti.json": json.dumps(
        {
            "nodes": [{"uuid": "1", "name": "Noor", "summary": ALLERGY}, {"uuid": "2"}],
            "edges": [{"source_node_uuid": "1", "target_node_uuid": "2", "fact": "Noor knows Ivo"}],
        }
    ),
    "lightrag.graphml": f"""<graphml><key id="d" for="node" attr.name="description"/><graph>
        <node id="Noor"><data key="d">Plays the oud&lt;SEP&gt;{ALLERGY}</data></node>
        <node id="Ivo"/><edge source="Noor" target="Ivo"/></graph></graphml>""",
}


def store_file(directory, name, content, **settings):
    state = directory / "state.db"
    run_job(graph=write_file(directory, content, name), state=state, **settings)
    return open_result(state)


@pytest.mark.parametrize("name", FILES)
def test_statement_is_recalled_and_shown_and_adds_no_edge(tmp_path, name):
    result = store_file(tmp_path, name, FILES[name])
    fact = result.recall(QUESTION)["items"][0]
    assert (fact["source"]["name"] or fact["source"]["_id"], fact["context"]) == ("Noor", ALLERGY)
    assert fact["target"] is None
    assert len(result.table("edges")) == 1
    entity = result.entity(fact["source"]["_id"])
    assert ALLERGY in entity["statements"]
    assert entity["degree"] == 1
    for arguments in (("entity", fact["source"]["_id"]), ("recall", QUESTION)):
        assert ALLERGY in run_cli(*arguments, "--state", tmp_path / "state.db").stdout


def test_memory_without_edges_is_searched(tmp_path):
    result = store_file(tmp_path, "memory.jsonl", to_json_lines(MCP_MEMORY[:-1]))
    assert result.recall(QUESTION)["items"][0]["context"] == ALLERGY
    assert result.entity("Noor")["statements"] == ["Plays the oud", ALLERGY]


def test_mem0_memories_and_relations_stay_with_their_users(tmp_path):
    memories = [
        {"memory": ALLERGY, "user_id": "noor", "created_at": "2024-01-01T00:00:00Z"},
        {"memory": "Is allergic to cats", "user_id": "noor", "created_at": "2026-01-01T00:00:00Z"},
        {"memory": "Is allergic to pollen", "user_id": "ivo"},
    ]
    content = json.dumps({"results": memories, "relations": [MEM0_RELATION]})
    result = store_file(tmp_path, "mem0.json", content, as_of="2025-01-01")
    edge_counts = {scope["user"]: scope["edge_count"] for scope in result.scopes()["items"]}
    assert edge_counts == {"ivo": 0, "noor": 1}
    for user, expected in [("noor", ALLERGY), ("ivo", "Is allergic to pollen")]:
        facts = result.recall("allergic", user=user)["items"]
        assert [fact["context"] for fact in facts if fact["context"]] == [expected]


def test_embedded_text_has_name_and_statements(tmp_path):
    vertices = load_files(write_file(tmp_path, FILES["memory.jsonl"], "memory.jsonl")).vertex_table
    assert take_embedded_texts(vertices, np.array([1])).to_pylist() == [
        f"Noor Plays the oud {ALLERGY}"
    ]
