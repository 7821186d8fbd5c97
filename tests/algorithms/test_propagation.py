"""The label stages, against reference implementations of their definitions."""

from collections import Counter

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from athena_analytics.algorithms.support.sampling import compute_seeded_hashes
from athena_analytics.errors import ErrorCode, UsageError
from tests.algorithms.cases import GraphCase, draw_case
from tests.algorithms.stages import DIRECTIONS, compute_list, run_stage
from tests.support.common import make_graph

GRAPHALYTICS_PARAMS = {"synchronous": True, "ties": "smallest", "repeats": True}
VOTING_PARAMS = st.sampled_from([{}, {"repeats": True}, {"weighted": True}])


def count_votes(case, v, labels, multipliers=None, *, repeats=False, weighted=False):
    """Return the positive votes, by label, that `v` receives from its neighbours in `case`."""
    voters = [
        (target if source == v else source, weight if weighted else 1)
        for source, target, weight in case.edges
        if v in (source, target) and source != target
    ]
    if not weighted and not repeats:
        voters = set(voters)
    votes = Counter()
    for u, weight in voters:
        if labels[u] is not None:
            votes[labels[u]] += weight * (1 if multipliers is None else multipliers[u])
    return +votes


def find_top_labels(votes):
    """Return the labels with the maximum number of `votes`, sorted."""
    return sorted(label for label in votes if votes[label] == max(votes.values()))


def group_by_label(labels):
    """Return the sorted lists of vertices that have equal `labels`."""
    return sorted([v for v in range(len(labels)) if labels[v] == label] for label in set(labels))


def to_label_counts(memberships, memory_length):
    """Convert one vertex's `memberships` from SLPA to the number of occurrences of each label."""
    return {entry["label"]: round(entry["share"] * memory_length) for entry in memberships}


class TestLabelPropagation:
    @given(draw_case(), VOTING_PARAMS, st.integers(1, 12))
    def test_ties_smallest_selects_smallest_top_label(self, case, voting_params, max_rounds):
        vertices = range(case.vertex_count)
        expected = list(vertices)
        for _ in range(max_rounds):
            votes = [count_votes(case, v, expected, **voting_params) for v in vertices]
            expected = [min(find_top_labels(votes[v]), default=expected[v]) for v in vertices]
        params = {"synchronous": True, "ties": "smallest", "max_rounds": max_rounds}
        assert (
            compute_list("label_propagation", case.to_graph(), **params, **voting_params)
            == expected
        )

    @given(draw_case(), st.integers(1, 12))
    def test_ties_smallest_or_own_includes_current_label_without_repeated_votes(
        self, case, max_rounds
    ):
        def select_label(votes, current_label):
            if max(votes.values(), default=0) > 1:
                return find_top_labels(votes)[0]
            return min([current_label, *votes])

        vertices = range(case.vertex_count)
        expected = list(vertices)
        for _ in range(max_rounds):
            expected = [
                select_label(count_votes(case, v, expected, repeats=True), expected[v])
                for v in vertices
            ]
        params = GRAPHALYTICS_PARAMS | {"ties": "smallest_or_own", "max_rounds": max_rounds}
        assert compute_list("label_propagation", case.to_graph(), **params) == expected

    @given(
        draw_case(min_vertex_count=1),
        VOTING_PARAMS,
        st.sampled_from(["random", "smallest"]),
        st.data(),
    )
    def test_asynchronous_result_is_fixed_point(self, case, voting_params, ties, data):
        initial_labels = case.draw_vertex_values(data, st.sampled_from([None, "a", "b", "c"]))
        initial_labels[0] = "a"
        multipliers = case.draw_vertex_values(data, st.integers(0, 3))
        graph = case.to_graph(label=initial_labels, multiplier=multipliers)
        params = {"start_attribute": "label", "vote_attribute": "multiplier", "ties": ties}
        result = run_stage("label_propagation", graph, **params, **voting_params)
        labels = result.columns["label_propagation"].to_pylist()
        assert result.converged
        for v, label in enumerate(labels):
            if top_labels := find_top_labels(
                count_votes(case, v, labels, multipliers, **voting_params)
            ):
                assert label in (top_labels if ties == "random" else top_labels[:1])

    def test_label_reaches_unlabelled_vertices_in_its_component_only(self):
        graph = GraphCase(5, [(0, 1, 1), (2, 1, 1), (3, 4, 1)]).to_graph(label=["x", *[None] * 4])
        result = run_stage("label_propagation", graph, start_attribute="label")
        assert result.columns["label_propagation"].to_pylist() == ["x", "x", "x", None, None]
        assert result.summary == {"count": 1, "largest": 3}

    @pytest.mark.parametrize(("max_rounds", "expected"), [(10**9, [1, 2]), (10**9 + 1, [2, 1])])
    def test_oscillation_stops_early_in_state_of_last_round(self, max_rounds, expected):
        graph = make_graph([(1, 2)])
        result = run_stage("label_propagation", graph, max_rounds=max_rounds, **GRAPHALYTICS_PARAMS)
        assert result.columns["label_propagation"].to_pylist() == expected
        assert (result.rounds, result.converged) == (2, False)

    def test_modularity_on_planted_partition_is_within_one_percent_of_networkx(self):
        nx_graph = nx.planted_partition_graph(30, 20, 0.4, 0.004, seed=1)
        graph = GraphCase.from_networkx(nx_graph).to_graph()
        actual_total = 0
        expected_total = 0
        for seed in range(5):
            labels = compute_list("label_propagation", graph, seed=seed)
            actual_total += nx.community.modularity(nx_graph, group_by_label(labels))
            nx_communities = nx.community.asyn_lpa_communities(nx_graph, seed=seed)
            expected_total += nx.community.modularity(nx_graph, nx_communities)
        assert actual_total >= 0.99 * expected_total

    def test_negative_vote_attribute_is_rejected(self):
        graph = GraphCase(2, [(0, 1, 1)]).to_graph(trust=[1, -1])
        with pytest.raises(UsageError, match=r"'trust'.*vertex 1\b") as error_info:
            run_stage("label_propagation", graph, vote_attribute="trust")
        assert error_info.value.code == ErrorCode.INVALID_VALUE


class TestSlpa:
    @given(draw_case(), st.integers(1, 8))
    def test_memory_has_one_reachable_label_per_round(self, case, max_rounds):
        columns = run_stage("slpa", case.to_graph(), max_rounds=max_rounds, threshold=0).columns
        for v, memberships in enumerate(columns["slpa_memberships"].to_pylist()):
            counts = to_label_counts(memberships, max_rounds + 1)
            assert sum(counts.values()) == max_rounds + 1
            assert v in counts
            assert set(counts) <= set(nx.ego_graph(case.to_simple_graph(), v, max_rounds))
            assert list(counts) == sorted(counts, key=lambda label: (-counts[label], label))
            assert columns["slpa"][v].as_py() == memberships[0]["label"]

    def test_speak_commonest_matches_reference_implementation(self):
        """The weights are distinct powers of two, so no tie is broken at random."""
        pairs = nx.gnm_random_graph(10, 20, seed=3).edges()
        case = GraphCase(10, [(u, v, 2 ** (i * 7 % 20)) for i, (u, v) in enumerate(pairs)])
        expected_memories = [Counter([v]) for v in range(10)]
        sent_labels = list(range(10))
        for _ in range(9):
            votes = [count_votes(case, v, sent_labels, weighted=True) for v in range(10)]
            for v in range(10):
                received_label = find_top_labels(votes[v])[0]
                expected_memories[v][received_label] += 1
                if received_label in find_top_labels(expected_memories[v]):
                    sent_labels[v] = received_label
        params = {"speak": "commonest", "weighted": True, "max_rounds": 9, "threshold": 0}
        rows = run_stage("slpa", case.to_graph(), **params).columns["slpa_memberships"].to_pylist()
        assert [to_label_counts(memberships, 10) for memberships in rows] == expected_memories

    def test_speak_random_samples_memory_uniformly(self):
        """After one round both vertices of a pair have both labels, so each has probability 0.5."""
        graph = make_graph([(v, v + 1) for v in range(0, 4000, 2)])
        labels = compute_list("slpa", graph, max_rounds=2)
        unchanged_count = sum(v == label for v, label in enumerate(labels))
        assert unchanged_count / 4000 == pytest.approx(0.5, abs=0.03)

    @given(draw_case(), st.integers(0, 3), st.sampled_from([0, 0.2, 1]))
    def test_k_and_threshold_only_truncate_memberships(self, case, k, threshold):
        def compute_memberships(**params):
            result = run_stage("slpa", case.to_graph(), max_rounds=9, **params)
            return result.columns["slpa_memberships"].to_pylist()

        expected = [
            [top_entry, *(entry for entry in entries if entry["share"] >= threshold)][: k or None]
            for top_entry, *entries in compute_memberships(threshold=0)
        ]
        assert compute_memberships(k=k, threshold=threshold) == expected

    def test_vertex_in_two_cliques_has_both_labels(self):
        nx_graph = nx.compose(nx.complete_graph(range(11)), nx.complete_graph(range(10, 21)))
        graph = GraphCase.from_networkx(nx_graph).to_graph()
        columns = run_stage("slpa", graph, max_rounds=200, threshold=0.2).columns
        labels = columns["slpa"].to_pylist()
        assert group_by_label(labels[:10] + labels[11:]) == [list(range(10)), list(range(10, 20))]
        shared_vertex_labels = {entry["label"] for entry in columns["slpa_memberships"][10].as_py()}
        assert shared_vertex_labels == {labels[0], labels[20]}


class TestAttributePropagation:
    @given(draw_case(min_vertex_count=1), DIRECTIONS, st.sampled_from([None, 1, 2, 3]), st.data())
    def test_synchronous_result_matches_reference_implementation(
        self, case, direction, max_rounds, data
    ):
        label_lists = st.none() | st.lists(st.sampled_from("abcdef"), max_size=2)
        initial_labels = case.draw_vertex_values(data, label_lists)
        initial_labels[0] = ["a"]
        nx_graph = case.to_digraph(direction)

        def run_round(label_sets):
            return [
                label_sets[v].union(*(label_sets[u] for u in nx_graph.pred[v])) for v in nx_graph
            ]

        expected = [set(labels or ()) for labels in initial_labels]
        rounds = 0
        while rounds != max_rounds and run_round(expected) != expected:
            expected = run_round(expected)
            rounds += 1
        params = {"start_attribute": "tags", "direction": direction, "max_rounds": max_rounds}
        result = run_stage("attribute_propagation", case.to_graph(tags=initial_labels), **params)
        assert result.columns["attribute_propagation"].to_pylist() == list(map(sorted, expected))
        assert result.rounds == rounds
        assert result.converged == (run_round(expected) == expected)

    @given(draw_case(), DIRECTIONS, st.none() | st.integers(1, 3), st.integers(0, 9))
    def test_asynchronous_result_matches_reference_implementation(
        self, case, direction, max_rounds, seed
    ):
        graph = case.to_graph()
        nx_graph = case.to_digraph(direction)
        hashes = compute_seeded_hashes(graph, seed).tolist()

        def run_round(previous_sets, round_number):
            label_sets = list(previous_sets)
            multiplier = round_number * 0x9E3779B97F4A7C15 | 1
            for v in sorted(nx_graph, key=lambda v: hashes[v] * multiplier % 2**64):
                label_sets[v] = label_sets[v].union(*(label_sets[u] for u in nx_graph.pred[v]))
            return label_sets

        expected = [{v} for v in nx_graph]
        rounds = 0
        while rounds != max_rounds and run_round(expected, rounds + 1) != expected:
            rounds += 1
            expected = run_round(expected, rounds)
        params = {"start_attribute": "_id", "direction": direction, "max_rounds": max_rounds}
        result = run_stage("attribute_propagation", graph, **params, synchronous=False, seed=seed)
        assert result.columns["attribute_propagation"].to_pylist() == list(map(sorted, expected))
        assert result.rounds == rounds
        assert result.converged == (run_round(expected, rounds + 1) == expected)

    @given(draw_case())
    def test_id_labels_converge_to_ancestor_sets(self, case):
        nx_graph = case.to_digraph()
        expected = [sorted({v} | nx.ancestors(nx_graph, v)) for v in nx_graph]
        assert (
            compute_list("attribute_propagation", case.to_graph(), start_attribute="_id")
            == expected
        )

    def test_result_above_max_labels_is_rejected(self):
        graph = GraphCase.from_networkx(nx.cycle_graph(10, nx.DiGraph)).to_graph()
        result = run_stage("attribute_propagation", graph, start_attribute="_id", max_labels=100)
        assert result.summary == {"count": 10, "labels_held": 100}
        with pytest.raises(
            UsageError, match=r"99.*--param attribute_propagation\.max_labels"
        ) as error_info:
            run_stage("attribute_propagation", graph, start_attribute="_id", max_labels=99)
        assert error_info.value.code == ErrorCode.LIMIT_EXCEEDED


class TestParticipation:
    @given(draw_case(min_vertex_count=1), st.booleans(), st.data())
    def test_scores_match_definition(self, case, weighted, data):
        labels = case.draw_vertex_values(data, st.sampled_from([None, 0, 1, 2]))
        labels[0] = 0
        expected = []
        for v in range(case.vertex_count):
            votes = count_votes(case, v, labels, weighted=weighted)
            squared_fractions = [(weight / votes.total()) ** 2 for weight in votes.values()]
            expected.append(1 - sum(squared_fractions) if votes else 0)
        actual = compute_list(
            "participation", case.to_graph(community_id=labels), weighted=weighted
        )
        assert actual == pytest.approx(expected, abs=1e-6)

    def test_missing_community_attribute_is_computed(self):
        graph = GraphCase.from_networkx(nx.barbell_graph(5, 0)).to_graph()
        expected = [0] * 4 + [1 - 0.8**2 - 0.2**2] * 2 + [0] * 4
        assert compute_list("participation", graph) == pytest.approx(expected)
