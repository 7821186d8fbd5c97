"""A tenant's stage values are independent of the other tenants in the graph."""

import random

import pytest

import athena_analytics as aa
from athena_analytics.algorithms.catalogue import get_all_stages
from tests.support.common import write_export

SOURCE_PARAMS = {"source": "Tools/v0ann"}
REQUIRED_PARAMS = {
    "bfs": SOURCE_PARAMS,
    "sssp": SOURCE_PARAMS,
    "personalized_pagerank": SOURCE_PARAMS,
}
DEFAULT_REQUESTS = [
    (name, REQUIRED_PARAMS.get(name, {}))
    for name in get_all_stages()
    if name != "attribute_propagation"
]
NON_DEFAULT_REQUESTS = [
    ("degree", {"normalized": True, "weighted": True}),
    ("betweenness", {"k": 5, "weighted": True}),
    ("closeness", {"k": 5}),
    ("apsp", {"k": 5}),
    ("apsp", {"landmarks": ["Tools/v0ann"]}),
    ("pagerank", {"start_attribute": "rank"}),
    ("attribute_propagation", {"start_attribute": "_id", "synchronous": False, "max_rounds": 2}),
]


def make_tenant_graph(tenant, vertex_count, month, **attributes):
    """Return random edges, last seen in `month`, and vertices of `tenant` with `attributes`."""
    rng = random.Random(tenant)
    ids = [f"Tools/v{i}{tenant}" for i in range(vertex_count)]
    edges = [
        {
            "_from": rng.choice(ids),
            "_to": rng.choice(ids),
            "weight": rng.randint(1, 5),
            "last_seen": f"2025-{month:02}-{rng.randint(10, 28)}",
        }
        for _ in range(3 * vertex_count)
    ]
    return edges, {vertex_id: {"owner": tenant, **attributes} for vertex_id in ids}


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    """Ann's graph, and its union with a larger, newer graph whose ids interleave with hers."""

    def load_graph(edges, vertices):
        directory = write_export(tmp_path_factory.mktemp("graph"), edges, vertices)
        return aa.Graph.from_files(
            directory, tenant_attribute="owner", half_life=30, attributes=["rank"]
        )

    ann_edges, ann_vertices = make_tenant_graph("ann", 40, 1, rank=1)
    bob_edges, bob_vertices = make_tenant_graph("bob", 200, 9)
    return [
        load_graph(ann_edges, ann_vertices),
        load_graph(ann_edges + bob_edges, ann_vertices | bob_vertices),
    ]


@pytest.mark.parametrize(("stage", "params"), DEFAULT_REQUESTS + NON_DEFAULT_REQUESTS)
def test_stage_values_are_independent_of_other_tenants(graphs, stage, params):
    single_tenant_graph, multi_tenant_graph = graphs
    expected_rows = aa.run_algorithm(single_tenant_graph, stage, **params).to_pylist()
    all_rows = aa.run_algorithm(multi_tenant_graph, stage, **params).to_pylist()
    actual_rows = [row for row in all_rows if "ann" in row["_id"]]
    for expected, actual in zip(expected_rows, actual_rows, strict=True):
        for name, value in expected.items():
            assert actual[name] == (pytest.approx(value) if isinstance(value, float) else value)
