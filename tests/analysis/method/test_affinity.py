"""Affinities, against a reference implementation of their definition in NetworkX."""

import itertools
import random
from collections import Counter, defaultdict

import networkx as nx
import numpy as np
import pytest

from athena_analytics.algorithms.communities import conversations
from athena_analytics.algorithms.communities.affinity import (
    compute_affinities,
    find_view_conversations,
)
from athena_analytics.algorithms.communities.conversation_keys import (
    ConversationKeys,
    to_timestamp_keys,
)
from athena_analytics.algorithms.communities.conversations import Edges
from athena_analytics.graph import views
from athena_analytics.runtime.parallel import use_threads

VERTEX_COUNT = 150
SECONDS_PER_DAY = 86_400
CLOCK_TICKS_SECONDS = (0.001, 1)


def make_random_edges(seed):
    """Return (source, target, weight, created time, last seen time) tuples.

    They include hubs, self-loops, parallel edges, missing times, dates, and times one tick apart.
    """
    rng = random.Random(seed)
    random_times = [1e9 + rng.randrange(10**7) for _ in range(25)]
    adjacent_times = [random_times[0] + 1, random_times[1] + 1, random_times[2] + 0.001]
    times = [np.nan, SECONDS_PER_DAY, *random_times, *[77.5] * 6, *adjacent_times]
    edges = []
    for _ in range(400):
        source = rng.randrange(rng.choice([3, 3, VERTEX_COUNT]))
        target = rng.randrange(VERTEX_COUNT)
        weight = rng.choice([0, 1, 1, 2.5, 7])
        created_time = rng.choice(times)
        last_seen_time = rng.choice([created_time, rng.choice(times)])
        edges.append((source, target, weight, created_time, last_seen_time))
    return edges


def compute_window(seconds):
    """Return the index of the 65-second window that contains the time `seconds`."""
    return round(seconds * 1000) >> 16


def has_edge_at_adjacent_tick(graphs_by_time, vertex, time):
    """Return whether `vertex` has an edge one clock tick from `time`, in the same window."""
    return any(
        vertex in graph
        for other_time, graph in graphs_by_time.items()
        if round(abs(other_time - time), 4) in CLOCK_TICKS_SECONDS
        and compute_window(other_time) == compute_window(time)
    )


def compute_expected_affinities(edges):
    """Return the affinity of each unordered vertex pair of `edges`, by the definition."""
    edges = [edge for edge in edges if edge[0] != edge[1]]
    degrees = dict(nx.Graph(edge[:2] for edge in edges).degree)
    pair_weights = Counter()
    graphs_by_time = defaultdict(nx.MultiGraph)
    for u, v, weight, *times in edges:
        pair_weights[frozenset((u, v))] += weight
        for time in times:
            if weight and time % SECONDS_PER_DAY > 0:
                graphs_by_time[time].add_edge(u, v, weight=weight)

    speaker_counts = Counter()
    for time, graph in graphs_by_time.items():
        for component in nx.connected_components(graph):
            speaker = max(sorted(component), key=degrees.get)
            member_pairs = itertools.combinations(component - {speaker}, 2)
            cooccurring_pairs = [
                (u, v) for u, v in member_pairs if min(degrees[u], degrees[v]) <= 6
            ]
            if not cooccurring_pairs or len(component) > min(20, degrees[speaker]):
                continue
            if has_edge_at_adjacent_tick(graphs_by_time, speaker, time):
                continue
            speaker_counts[speaker] += 1
            min_weight = min(
                weight for *_, weight in graph.subgraph(component).edges(data="weight")
            )
            for pair in cooccurring_pairs:
                pair_weights[frozenset(pair)] += 4 * min_weight / (len(component) - 1)
    assert speaker_counts

    factors = {v: (degree * max(speaker_counts[v] / 2, 1)) ** -0.5 for v, degree in degrees.items()}
    return {
        pair: weight * min(np.prod([factors[v] for v in pair]), 0.4)
        for pair, weight in pair_weights.items()
    }


def compute_actual_affinities(edges, thread_count):
    """Return the affinity of each ordered vertex pair of `edges`, with `thread_count` threads."""
    source, target, weight, *time_columns = np.array(edges).T.copy()
    edge_list = Edges(source.astype(np.int32), target.astype(np.int32), weight)
    timestamp_columns = [to_timestamp_keys(column) for column in time_columns]
    with use_threads(thread_count):
        weight_view = views.build_undirected_view(VERTEX_COUNT, *edge_list)
        view = compute_affinities(
            weight_view,
            find_view_conversations(weight_view, edge_list, ConversationKeys(timestamp_columns)),
        )
    rows = np.repeat(np.arange(VERTEX_COUNT), np.diff(view.indptr)).tolist()
    pairs = zip(rows, view.indices.tolist(), strict=True)
    weights = (view.weights * views.compute_weight_unit(weight)).tolist()
    return dict(zip(pairs, weights, strict=True))


@pytest.mark.parametrize("seed", range(8))
def test_affinities_match_definition_for_any_edge_order_and_thread_count(seed, monkeypatch):
    monkeypatch.setattr(conversations, "_KEYS_PER_BLOCK", 50)
    edges = make_random_edges(seed)
    expected = {
        endpoints: weight
        for pair, weight in compute_expected_affinities(edges).items()
        for endpoints in itertools.permutations(pair)
    }
    actual = compute_actual_affinities(edges, thread_count=1)
    assert actual == pytest.approx(expected, rel=1e-6)
    assert compute_actual_affinities(edges[::-1], thread_count=3) == actual
