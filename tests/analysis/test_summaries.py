"""Topic summaries and bridge rankings equal a reference implementation in plain Python."""

import json
import random
from collections import Counter, defaultdict

import pytest

from athena_analytics.pipeline.loading import slices
from tests.support.sample_graphs import make_clique_pairs, make_weighted_edge


def make_random_graph(seed):
    """Return planted topics with noise, parallel edges, self-loops, a hub and isolated vertices."""
    rng = random.Random(seed)
    ids = [f"{rng.choice(['Tools', 'Concepts'])}/v{i}" for i in range(700)]
    topics = [ids[start : start + 20] for start in range(0, 680, 20)]
    pairs = [rng.choices(topic, k=2) for topic in topics for _ in range(90)]
    pairs += [rng.sample(ids[:680], 2) for _ in range(300)]
    pairs += [(ids[0], v) for v in rng.sample(ids[:680], 300)]
    edges = [make_weighted_edge(u, v, rng.choice([1, 2, 4])) for u, v in pairs]
    vertices = {v: {} for v in ids}
    vertices |= {v: {"community_id": f"t{i}"} for i, topic in enumerate(topics) for v in topic[:18]}
    return edges, vertices


def build_adjacency(edges):
    """Return the total weight of each undirected pair in `edges`, without self-loops."""
    adjacency = defaultdict(Counter)
    for document in edges:
        u = document["_from"]
        v = document["_to"]
        if u != v:
            adjacency[u][v] += document["weight"]
            adjacency[v][u] += document["weight"]
    return adjacency


def group_external_neighbours(v, adjacency, community_ids):
    """Return (community id, neighbours) for each other community next to `v`, largest first."""
    groups = defaultdict(list)
    for u in sorted(adjacency[v]):
        are_assigned = None not in (community_ids[v], community_ids[u])
        if are_assigned and community_ids[u] != community_ids[v]:
            groups[community_ids[u]].append(u)
    return sorted(groups.items(), key=lambda group: -len(group[1]))


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(slices, "EDGES_PER_SLICE", 1700)


@pytest.mark.parametrize("backend", ["local", "precomputed"])
def test_summaries_and_rankings_equal_reference_implementation(job, backend):
    edges, vertices = make_random_graph(4)
    job.run(edges, vertices, backend=backend)
    adjacency = build_adjacency(edges)
    community_ids = job.read_community_ids()
    scores = job.read_bridge_scores()
    degree = {v: len(adjacency[v]) for v in community_ids}
    weight = {v: adjacency[v].total() for v in community_ids}
    hub_factors = {v: min(1, 30 / max(degree[v], 1)) for v in community_ids}
    internal_neighbours = {
        v: [u for u in adjacency[v] if community_ids[u] == community_ids[v]] for v in community_ids
    }

    def sum_weights(v, neighbours):
        return sum(adjacency[v][u] for u in neighbours)

    def sum_discounted_weights(v, neighbours):
        return sum(adjacency[v][u] * hub_factors[u] ** 2 for u in neighbours)

    def compute_centrality(v):
        total = sum_discounted_weights(v, adjacency[v]) or 1
        internal_fraction = sum_discounted_weights(v, internal_neighbours[v]) / total
        return sum_weights(v, internal_neighbours[v]) * internal_fraction**3

    summaries = job.open_result().communities(limit=200).typed.items
    expected_ids = {community_ids[v] for v in community_ids if adjacency[v]} - {None}
    assert {summary.community_id for summary in summaries} == expected_ids
    for summary in summaries:
        member_ids = sorted(v for v in community_ids if community_ids[v] == summary.community_id)
        assert summary.size == len(member_ids)
        assert summary.collections == Counter(v.split("/")[0] for v in member_ids)

        ranked = sorted(member_ids, key=lambda v: (-compute_centrality(v), -weight[v], -degree[v]))
        assert summary.label == ", ".join(v.split("/")[1] for v in ranked[:3])

        degree_sum = sum(degree[v] for v in member_ids)
        internal_degree_sum = sum(len(internal_neighbours[v]) for v in member_ids)
        expected_cohesion = internal_degree_sum / degree_sum if degree_sum else None
        assert summary.cohesion == pytest.approx(expected_cohesion, abs=6e-4)

        expected_members = sorted(member_ids, key=lambda v: -degree[v])
        assert [member.id for member in summary.members] == expected_members[:5]
        expected_bridges = sorted(filter(scores.get, member_ids), key=lambda v: -scores[v])
        assert [bridge.id for bridge in summary.bridges] == expected_bridges[:5]

        pair_counts = Counter(community_ids[u] for v in member_ids for u in adjacency[v])
        del pair_counts[None], pair_counts[summary.community_id]
        expected_links = sorted(pair_counts.items(), key=lambda link: (-link[1], str(link[0])))
        assert [(link.community_id, link.edges) for link in summary.links] == expected_links[:8]

    rows = job.read_entities()
    for v in filter(scores.get, community_ids):
        groups = group_external_neighbours(v, adjacency, community_ids)
        assert json.loads(rows[v]["joins"]) == groups[0][0]
        # The symbols are those of the formula in docs/results.md.
        a = sum_discounted_weights(v, internal_neighbours[v])
        b = max(sum_discounted_weights(v, neighbours) for _, neighbours in groups)
        k = sum_discounted_weights(v, adjacency[v])
        expected_importance = 2 * a * b / (a + b) * (4 * a * b / k**2) ** 2 * hub_factors[v] ** 2
        assert rows[v]["importance"] == pytest.approx(expected_importance, rel=1e-5)
        next_neighbours = dict(groups)[json.loads(rows[v]["next_id"])]
        assert sum_discounted_weights(v, next_neighbours) == pytest.approx(b)
        assert rows[v]["next_weight"] == sum_weights(v, next_neighbours)


def test_hub_ranks_first_by_score_but_not_by_importance_or_in_labels(job):
    topics = [[f"Concepts/t{topic}m{i}" for i in range(6)] for topic in range(12)]
    edges = [pair for topic in topics for pair in make_clique_pairs(topic)]
    edges += [("Identities/me", member) for topic in topics for member in topic]
    edges += [("Tools/docker", member) for member in topics[3][:4] + topics[4][:3]]
    job.run(edges)
    result = job.open_result()
    assert result.bridges(by="score")["items"][0]["name"] == "me"
    assert result.bridges()["items"][0]["name"] == "docker"
    assert not any("me" in topic["names"] for topic in job.read_topics().values())


def test_label_deduplicates_names_and_truncates_long_name(job):
    names = {"Projects/a": "vim", "Tools/a": "vim", "Tools/b": "x" * 50, "Tools/c": None}
    job.run(make_clique_pairs(names), {id_: {"name": name} for id_, name in names.items()})
    labels = [topic["label"] for topic in job.read_topics().values()]
    assert labels == [f"vim, {'x' * 39}…, Tools/c"]


def test_summaries_are_independent_of_row_order_and_thread_count(job, other_job):
    edges, vertices = make_random_graph(5)
    job.run(edges, vertices, backend="precomputed", threads=1)
    other_job.run(edges[::-1], vertices, backend="precomputed", threads=3)
    assert job.read_entities() == other_job.read_entities()
    assert job.read_topics() == other_job.read_topics()
