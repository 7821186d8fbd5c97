"""Lower bounds on the quality metrics in docs/method.md."""

import numpy as np
import pytest

import athena_analytics as aa
from athena_analytics.algorithms.communities import find_communities
from athena_analytics.algorithms.communities.modularity import compute_modularity
from athena_analytics.runtime.progress import ignore_progress
from benchmarks.generate import generate_planted_graph
from benchmarks.quality import (
    compute_adjusted_rand_index,
    generate_hard_graphs,
    get_community_ids,
    load_public_graphs,
)
from tests.algorithms.clusterings import to_vertex_sets
from tests.support.common import get_dataset_path


def test_adjusted_rand_index_matches_known_values():
    ground_truth = dict(enumerate("aabb"))
    assert compute_adjusted_rand_index(dict(enumerate("bbaa")), ground_truth) == pytest.approx(1)
    assert compute_adjusted_rand_index(dict(enumerate("abab")), ground_truth) == pytest.approx(-0.5)
    assert compute_adjusted_rand_index(dict(enumerate("aabc")), ground_truth) == pytest.approx(
        4 / 7
    )


def test_communities_of_generated_graphs_match_ground_truth():
    for name, graph, ground_truth in generate_hard_graphs():
        actual = get_community_ids(aa.find_communities(graph, levels=1))
        assert compute_adjusted_rand_index(actual, ground_truth) >= 0.98, name


def test_communities_of_public_graphs_reach_min_adjusted_rand_index():
    min_scores = {"email-Eu-core": 0.39, "football": 0.84, "MuSiQue": 0.45}
    for name, graph, ground_truth in load_public_graphs(get_dataset_path("data")):
        actual = get_community_ids(aa.find_communities(graph))
        assert compute_adjusted_rand_index(actual, ground_truth) >= min_scores[name], name


@pytest.mark.parametrize("seed", range(6))
def test_warm_start_from_one_community_reaches_cold_start_modularity(seed):
    graph = generate_planted_graph(1000, 4000, seed=seed, random_fraction=0.5).to_numbered_graph()
    view = graph.undirected

    def find_membership(initial_membership):
        return find_communities(
            view,
            graph.hashes,
            initial_membership,
            resolution=1.0,
            max_rounds=50,
            progress=ignore_progress,
        ).membership

    warm_membership = find_membership(np.zeros(graph.vertex_count, np.int32))
    cold_membership = find_membership(None)
    assert (
        compute_modularity(view, warm_membership)
        >= compute_modularity(view, cold_membership) - 1e-12
    )
    assert to_vertex_sets(graph, find_membership(warm_membership)) == to_vertex_sets(
        graph, warm_membership
    )
