"""The GraphML export, read back with NetworkX."""

import networkx as nx

from tests.support.cli import run_cli
from tests.support.sample_graphs import SAMPLE_EDGES, UNSAFE_NAMES, make_unsafe_name_graph


def export_to_networkx(state_path):
    output_path = state_path.with_name("graph.graphml")
    result = run_cli("export", "--state", state_path, "--out", output_path)
    assert result.returncode == 0, result.stderr
    return nx.read_graphml(output_path, force_multigraph=True)


def test_graphml_contains_vertex_results_and_edge_attributes(job):
    self_loop = {"_from": "Tools/go", "_to": "Tools/go", "relation": "USES", "weight": 2.5}
    dangling_edge = ("Tools/go", "Tools/nowhere")
    vertex_ids = {endpoint for edge in SAMPLE_EDGES if isinstance(edge, tuple) for endpoint in edge}
    job.run([*SAMPLE_EDGES, self_loop, dangling_edge], vertex_ids, stages=("degree", "louvain"))
    graph = export_to_networkx(job.state)
    assert dict(graph.nodes("community_id")) == job.read_community_ids()
    assert dict(graph.nodes("bridge_score")) == job.read_bridge_scores()
    docker = graph.nodes["Tools/docker"]
    assert (docker["label"], docker["is_bridge"], docker["degree"]) == ("docker", True, 9)
    assert docker["community_label"] == "billing, go, grpc"
    assert docker["louvain_levels"].startswith("[")
    assert graph.is_directed()
    assert graph.number_of_edges() == len(SAMPLE_EDGES) + 1
    assert graph.edges["Tools/go", "Tools/go", 0] == {"weight": 2.5, "relation": "USES"}


def test_graphml_omits_edges_that_the_run_filtered_out(job):
    edges = [{"_from": "Tools/a", "_to": f"Tools/{key}", "relation": key} for key in "bc"]
    job.run(edges, relations=("b",))
    assert list(export_to_networkx(job.state).edges()) == [("Tools/a", "Tools/b")]


def test_graphml_escapes_special_characters_in_names_and_ids(job):
    edges, vertices = make_unsafe_name_graph()
    special_ids = ['Tools/"<&>\t', "Tools/\x01", "Tools/\x02"]
    job.run([*edges, special_ids[:2]], vertices | {id_: {} for id_ in special_ids})
    graph = export_to_networkx(job.state)
    expected = [*UNSAFE_NAMES[:3], "%1B[2J%00bell%07\r\nnext\u2028", *UNSAFE_NAMES[4:]]
    assert [graph.nodes[id_]["name"] for id_ in vertices] == expected
    assert graph.has_edge(special_ids[0], "Tools/%01")
    assert len(graph) == 9


def test_graphml_export_succeeds_without_input_files(job, tmp_path):
    job.run(SAMPLE_EDGES)
    job.graph.rename(tmp_path / "moved")
    assert export_to_networkx(job.state).number_of_edges() == len(SAMPLE_EDGES)
