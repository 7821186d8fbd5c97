"""A test graph for the `spark` back end, and assertions that are independent of any back end."""

import random

import networkx as nx
import pyarrow as pa
import pytest

from tests.support.common import VERTEX_COLLECTIONS
from tests.support.job_harness import JobHarness, compute_expected_bridge_scores


def plant_topic_pairs(rng, ids, topic_size):
    """Return four pairs per id, each to a random id in the same run of `topic_size` ids."""
    pairs = []
    for index, vertex in enumerate(ids):
        topic_start = index - index % topic_size
        pairs += [(vertex, ids[topic_start + rng.randrange(topic_size)]) for _ in range(4)]
    return pairs


def make_topic_graph(topic_count=8, topic_size=15, seed=0):
    """Return the edges and vertices of a weighted graph with `topic_count` planted topics.

    It also has two hubs, parallel edges, self-loops, a dangling edge and an isolated vertex.
    """
    rng = random.Random(seed)
    vertex_count = topic_count * topic_size
    ids = [f"{rng.choice(VERTEX_COLLECTIONS)}/k{rng.random():.6f}" for _ in range(vertex_count)]
    pairs = plant_topic_pairs(rng, ids, topic_size)
    pairs += [tuple(rng.sample(ids, 2)) for _ in range(vertex_count // 3)]
    pairs += [("Identities/owner", vertex) for vertex in ids]
    pairs += [(vertex, "Tools/git") for vertex in ids[::2]]
    pairs += [("Identities/owner", "Tools/git"), ("Tools/git", "Tools/git")]
    pairs += [("Tools/a", "Tools/b"), (ids[0], "Tools/missing")]
    edges = [
        {
            "_from": source,
            "_to": target,
            "weight": rng.choice([0, 0.5, 1, 1, 2]),
            "trust": rng.choice([None, 3]),
        }
        for source, target in pairs
    ]
    ids += ["Identities/owner", "Tools/git", "Tools/a", "Tools/b", "Projects/alone"]
    return edges, {vertex: {"seed": rng.choice([None, 0.01])} for vertex in ids}


def assert_result_is_valid(harness: JobHarness, record, edges):
    """Assert exact bridge scores for `edges`, connected communities, and NetworkX's modularity."""
    community_ids = harness.read_community_ids()
    pairs = [(edge["_from"], edge["_to"]) for edge in edges]
    assert harness.read_bridge_scores() == compute_expected_bridge_scores(pairs, community_ids)
    graph = nx.MultiGraph()
    graph.add_nodes_from(community_ids)
    for (u, v), edge in zip(pairs, edges, strict=True):
        weight = edge.get("weight", 1)
        if u != v and u in community_ids and v in community_ids and weight:
            graph.add_edge(u, v, weight=weight)
    communities = harness.read_communities()
    assert record.community_count + record.lone_count == len(communities)
    assert all(nx.is_connected(graph.subgraph(community)) for community in communities)
    expected_modularity = nx.community.modularity(graph, communities) if graph.size() else None
    assert record.modularity == pytest.approx(expected_modularity, abs=1e-6)


def read_stage_table(harness: JobHarness, stage_name):
    """Return the stored values of `stage_name` for all scopes, with the column `_id`."""
    snapshots = [opened.snapshot for opened in harness.storage.results.open_scopes()]
    return pa.concat_tables(
        snapshot.get_stage_values(stage_name).add_column(0, "_id", snapshot.entities["_id"])
        for snapshot in snapshots
    )


def assert_stages_equal(actual_harness, actual_record, expected_harness, expected_record):
    """Assert that two runs have the same stage reports and values, up to rounding."""
    assert actual_record.stages.keys() == expected_record.stages.keys()
    for stage_name, expected_report in expected_record.stages.items():
        actual_report = actual_record.stages[stage_name]
        assert actual_report.rounds == expected_report.rounds
        assert actual_report.converged == expected_report.converged
        assert actual_report.summary == pytest.approx(expected_report.summary)
        actual_table = read_stage_table(actual_harness, stage_name)
        expected_table = read_stage_table(expected_harness, stage_name)
        assert actual_table.schema == expected_table.schema
        for name, values in expected_table.to_pydict().items():
            is_float = pa.types.is_floating(expected_table[name].type)
            assert actual_table[name].to_pylist() == (pytest.approx(values) if is_float else values)
