"""`neighbours`, `related` and `path` match NetworkX on every store, and respect their limits."""

import gzip
import itertools
import json
import random
from datetime import UTC, datetime, timedelta
from functools import partial

import networkx as nx
import numpy as np
import pytest

from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.queries import paths, personalized_pagerank
from tests.queries.oracle import (
    QueryClient,
    build_simple_graph,
    compute_path_likelihood,
    compute_related_scores,
    fetch_all_pages,
    generate_random_edges,
    list_expected_steps,
)
from tests.support.common import get_dataset_path
from tests.support.sample_graphs import make_weighted_edge

# The arguments of each edge filter, and the equivalent predicate on an edge document.
EDGE_FILTERS = [
    ({"relation": ["uses"]}, lambda document: document["relation"] == "USES"),
    ({"relation": ["none,KNOWS"]}, lambda document: document["relation"] == "KNOWS"),
    ({"min_confidence": 0.75}, lambda document: document["confidence"] != 0.25),
    ({"since": "2026-02-01"}, lambda document: document["last_seen"] != "2026-01-01T00:00:00Z"),
]


def get_ids(page):
    return [item.id for item in page.items]


def to_tuple(step):
    """Return `step` in the form of `list_expected_steps`."""
    return step.weight, step.id, step.direction, step.relation


def to_tuples(steps):
    return list(map(to_tuple, steps))


def assert_path_is_optimal(graph, source, target, response):
    """Assert that `response` is the most likely shortest path from `source` to `target`, if any."""
    assert not response.cut_short
    if not nx.has_path(graph, source, target):
        assert response.items == []
        return
    shortest_paths = list(nx.all_shortest_paths(graph, source, target))
    assert get_ids(response) in shortest_paths
    expected = max(compute_path_likelihood(graph, path) for path in shortest_paths)
    assert compute_path_likelihood(graph, get_ids(response)) == pytest.approx(expected)


def assert_related_is_exact(graph, seeds, response):
    """Assert that `response` has the exact scores from `seeds`, each with a shortest path."""
    scores = {entity.id: entity.score for entity in response.items}
    assert scores == pytest.approx(compute_related_scores(graph, seeds), rel=1e-3)
    ordered_scores = [entity.score for entity in response.items]
    assert ordered_scores == sorted(ordered_scores, reverse=True)
    assert not response.cut_short
    distances = nx.multi_source_dijkstra_path_length(graph, set(seeds), weight=lambda *_: 1)
    for entity in response.items:
        path = [*(step.id for step in entity.via), entity.id]
        assert path[0] in seeds
        assert nx.is_path(graph, path)
        assert len(entity.via) == distances[entity.id]


def assert_queries_match_networkx(client, edges, sample_size):
    """Check the edge queries of `client` on the hub of `edges` and on `sample_size` vertices."""
    graph = build_simple_graph(edges)
    hub = max(graph, key=graph.degree)
    hub_steps = fetch_all_pages(partial(client.neighbours, hub), 7)
    assert to_tuples(hub_steps) == list_expected_steps(edges, hub)
    vertices = [hub, "Tools/far", *random.Random(0).sample(sorted(graph), sample_size)]
    for vertex in vertices:
        steps = client.neighbours(vertex, limit=100).items
        assert to_tuples(steps) == list_expected_steps(edges, vertex)
        expected = sorted((-pair["weight"], neighbour) for neighbour, pair in graph[vertex].items())
        actual = [(-step.weight, step.id) for step in client.entity(vertex).strongest]
        assert actual == expected[:12]

    for source, target in [*itertools.pairwise(vertices), (hub, hub)]:
        response = client.path(source, target)
        assert_path_is_optimal(graph, source, target, response)
        for previous_step, step in itertools.pairwise(response.items):
            outgoing_steps = list_expected_steps(edges, previous_step.id)
            parallel_steps = [candidate for candidate in outgoing_steps if candidate[1] == step.id]
            assert to_tuple(step) in parallel_steps
            assert step.weight == parallel_steps[0][0]

    non_isolated = [vertex for vertex in vertices if graph.degree(vertex)]
    for seeds in (non_isolated[:1], non_isolated[1:2], non_isolated[-3:]):
        assert_related_is_exact(graph, seeds, client.related(seeds, limit=100))
    paged_items = fetch_all_pages(partial(client.related, [hub]), 15)
    assert paged_items == client.related([hub], limit=100).items


def test_edge_queries_match_networkx_on_every_store(store_fixture):
    edges = generate_random_edges(0)
    store_fixture.load_graph(edges)
    assert store_fixture.run_job().state == "done"
    assert_queries_match_networkx(QueryClient(store_fixture.open_storage()), edges, 4)


def test_edge_queries_match_networkx_after_each_run_without_graph_files(job):
    for seed in range(1, 5):
        edges = generate_random_edges(seed, 60, 30 * seed + 30)
        job.run(edges)
        for path in job.graph.iterdir():
            path.unlink()
        assert_queries_match_networkx(QueryClient(job.storage), edges, 20)


def test_path_minimises_hops_then_prefers_strong_edges_over_hubs(job):
    midpoint_weights = {"weak": 1, "strong": 5, "hub": 6}
    edges = [
        make_weighted_edge(f"Tools/{endpoint}", f"Tools/{midpoint}", weight)
        for midpoint, weight in midpoint_weights.items()
        for endpoint in "ab"
    ]
    edges += [make_weighted_edge("Tools/hub", f"Tools/leaf{i}", 6) for i in range(20)]
    job.run(
        [
            *edges,
            make_weighted_edge("Tools/strong", "Tools/c", 9),
            make_weighted_edge("Tools/c", "Tools/a", 0),
        ]
    )
    client = QueryClient(job.storage, by_name=True)
    actual = [(step.name, step.direction) for step in client.path("a", "b").items]
    assert actual == [("a", None), ("strong", "out"), ("b", "in")]
    assert get_ids(client.path("a", "c")) == ["Tools/a", "Tools/c"]


def test_filters_and_avoid_match_networkx_on_filtered_graph(job):
    edges = generate_random_edges(5, 40, 140)
    rng = random.Random(0)
    job.run(edges)
    client = QueryClient(job.storage)
    vertices = sorted(build_simple_graph(edges))
    for options, predicate in EDGE_FILTERS:
        filtered_edges = list(filter(predicate, edges))
        for _ in range(15):
            source, target, *avoided = rng.sample(vertices, 5)
            steps = client.neighbours(source, limit=99, **options).items
            assert to_tuples(steps) == list_expected_steps(filtered_edges, source)
            graph = build_simple_graph(filtered_edges)
            graph.add_nodes_from(vertices)
            graph.remove_nodes_from(avoided)
            response = client.path(source, target, avoid=[*avoided, source], **options)
            if nx.has_path(graph, source, target):
                assert get_ids(response) in list(nx.all_shortest_paths(graph, source, target))
            else:
                assert response.items == []
            for previous_step, step in itertools.pairwise(response.items):
                assert to_tuple(step) in list_expected_steps(filtered_edges, previous_step.id)


def test_since_duration_is_relative_to_now_or_as_of(job):
    current_time = datetime.now(UTC)
    ages_in_days = {"Tools/new": 1, "Tools/older": 10, "Tools/old": 20}
    edges = [
        make_weighted_edge("Tools/a", target, 1)
        | {"last_seen": str(current_time - timedelta(days))}
        for target, days in ages_in_days.items()
    ]
    job.run(edges)
    client = QueryClient(job.storage)
    assert get_ids(client.neighbours("Tools/a", since="7d")) == ["Tools/new"]
    assert get_ids(client.neighbours("Tools/a", since="2 weeks")) == ["Tools/new", "Tools/older"]
    assert get_ids(client.neighbours("Tools/a", since="12h")) == []
    assert len(client.neighbours("Tools/a", since="99999w").items) == 3
    for invalid_since in ("7", "2026", "lately", "-7d", ""):
        with pytest.raises(UsageError, match=f"since: {invalid_since!r}") as raised:
            client.neighbours("Tools/a", since=invalid_since)
        assert raised.value.code == ErrorCode.INVALID_ARGUMENT
    job.run(as_of=current_time - timedelta(9))
    assert get_ids(QueryClient(job.storage).neighbours("Tools/a", since="7d")) == ["Tools/older"]


def test_step_keeps_edge_attributes_at_maximum_timestamp(job):
    attributes = {"relation": "USES", "context_nuance": "to bake", "confidence": 0.8}
    times = {"created_at": "2026-01-02T03:04:05Z", "last_seen": "9999-12-31T23:59:59.9999999"}
    job.run([make_weighted_edge("Tools/a", "Tools/b", 2) | attributes | times], half_life=7)
    client = QueryClient(job.storage)
    for step in (
        client.neighbours("Tools/a").items[0],
        client.path("Tools/a", "Tools/b").items[1],
        client.entity("Tools/a").strongest[0],
    ):
        assert (step.relation, step.context, step.confidence) == tuple(attributes.values())
        assert f"{step.created:%FT%TZ}" == times["created_at"]
        assert step.time.year == 9999
        assert step.weight == pytest.approx(2, rel=1e-3)


def test_edge_queries_are_independent_of_input_order(job):
    rng = random.Random(0)
    edges = [
        document | {"weight": document["weight"] / 10}
        for document in generate_random_edges(6, 12, 200)
    ]
    vertices = sorted(build_simple_graph(edges))
    responses_by_run = []
    for _ in range(3):
        rng.shuffle(edges)
        job.run(edges)
        client = QueryClient(job.storage)
        responses = [
            (
                client.neighbours(u, limit=7),
                client.related([u]),
                client.path(u, v),
                client.entity(u).strongest,
            )
            for u, v in itertools.pairwise(vertices)
        ]
        responses_by_run.append(responses)
    assert responses_by_run[0] == responses_by_run[1] == responses_by_run[2]


def test_related_and_path_treat_aliases_as_one_vertex(job, tmp_path):
    aliases_path = tmp_path / "aliases.csv"
    aliases_path.write_text("source,target\nTools/pg,Tools/postgres\nTools/postgres,Tools/psql\n")
    pairs = [("api", "postgres"), ("pg", "backup"), ("pg", "psql"), ("backup", "s3")]
    job.run([(f"Tools/{u}", f"Tools/{v}") for u, v in pairs], aliases=aliases_path)
    client = QueryClient(job.storage, by_name=True)

    def list_path_names(source, target, **options):
        steps = client.path(source, target, **options).items
        return [f"={step.name}" if step.alias else step.name for step in steps]

    assert list_path_names("api", "s3") == ["api", "postgres", "=pg", "backup", "s3"]
    assert list_path_names("psql", "api") == ["psql", "=postgres", "api"]
    assert list_path_names("backup", "psql") == ["backup", "pg", "=psql"]
    assert list_path_names("pg", "psql") == ["pg", "=psql"]
    assert list_path_names("api", "s3", avoid=["psql"]) == []
    merged_graph = nx.Graph([("api", "pg"), ("pg", "backup"), ("backup", "s3")])
    expected_scores = compute_related_scores(merged_graph, ["pg"])
    entities = client.related(["psql"]).items
    assert {entity.name: entity.score for entity in entities} == pytest.approx(
        expected_scores, 1e-4
    )
    assert {entity.via[0].name for entity in entities} == {"psql"}
    assert [step.name for step in client.neighbours("pg").items] == ["backup", "psql"]
    assert [alias.name for alias in client.entity("postgres").aliases] == ["pg", "psql"]


def test_edge_queries_traverse_high_degree_hubs(job, monkeypatch):
    star_edges = [(f"Tools/{hub}", f"Tools/{hub}{i}") for hub in "ab" for i in range(30_000)]
    job.run([*star_edges, ("Tools/a7", "Tools/b")])
    client = QueryClient(job.storage, by_name=True)
    response = client.path("a1", "b1")
    assert [step.name for step in response.items] == ["a1", "a", "a7", "b", "b1"]
    assert not response.cut_short
    assert get_ids(client.neighbours("a", limit=2, offset=1)) == ["Tools/a1", "Tools/a10"]
    monkeypatch.setattr(personalized_pagerank, "MAX_EDGE_READS", 100)
    assert {"Tools/a", "Tools/a0"} <= set(get_ids(client.related(["a1"])))


def test_path_under_any_limit_is_optimal_or_cut_short(job, monkeypatch):
    edges = generate_random_edges(7, 80, 120)
    graph = build_simple_graph(edges)
    rng = random.Random(1)
    job.run(edges)
    client = QueryClient(job.storage)
    cut_short_values = set()
    for _ in range(100):
        monkeypatch.setattr(paths, "MAX_EDGE_READS", rng.randint(1, 80))
        monkeypatch.setattr(paths, "MAX_HOPS", rng.randint(1, 6))
        source, target = rng.sample(sorted(graph), 2)
        response = client.path(source, target)
        cut_short_values.add(response.cut_short)
        if response.cut_short:
            assert response.items == []
        else:
            assert_path_is_optimal(graph, source, target, response)
    assert cut_short_values == {True, False}


def test_related_is_cut_short_only_if_seed_degree_exceeds_budget(job, monkeypatch):
    edges = generate_random_edges(8, 400, 2000)
    job.run(edges)
    client = QueryClient(job.storage)
    vertices = sorted(build_simple_graph(edges))[:40]
    assert not any(client.related([vertex]).cut_short for vertex in vertices)
    monkeypatch.setattr(personalized_pagerank, "MAX_EDGE_READS", 100)
    for vertex in vertices:
        degree = sum((document["_from"], document["_to"]).count(vertex) for document in edges)
        assert client.related([vertex]).cut_short == (degree > 10)


def test_strongly_decayed_edges_keep_order_beside_recent_component(job):
    dates = {"Tools/older": "2024-01-01", "Tools/old": "2024-02-01"}
    edges = [
        make_weighted_edge("Tools/a", target, 1) | {"last_seen": date}
        for target, date in dates.items()
    ]
    recent_edge = make_weighted_edge("Tools/x", "Tools/y", 1) | {"last_seen": "2026-01-30"}
    job.run([*edges, recent_edge], half_life=7, as_of="2026-01-31")
    client = QueryClient(job.storage)
    expected = ["Tools/old", "Tools/older"]
    assert get_ids(client.neighbours("Tools/a")) == expected
    assert get_ids(client.related(["Tools/a"])) == expected


def test_response_weights_are_decayed_to_run_clock(store_fixture):
    dates = {"old": "2026-01-01", "new": "2026-01-21"}
    store_fixture.load_graph(
        [
            make_weighted_edge("Tools/a", f"Tools/{name}", 6) | {"last_seen": date}
            for name, date in dates.items()
        ]
    )
    assert store_fixture.run_job(half_life=10, as_of="2026-01-31").state == "done"
    client = QueryClient(store_fixture.open_storage())
    steps = client.neighbours("Tools/a", limit=5).items
    actual = [(step.name, step.weight, f"{step.time:%F}") for step in steps]
    assert actual == [("new", 3, dates["new"]), ("old", 0.75, dates["old"])]
    assert client.entity("Tools/a", limit=5).weight == 3.75
    assert client.communities(limit=5).items[0].weight == 7.5
    assert get_ids(client.related(["Tools/a"], limit=5)) == ["Tools/new", "Tools/old"]


def test_edge_queries_on_isolated_entity_return_no_items(store_fixture):
    store_fixture.load_graph(
        [make_weighted_edge("Tools/a", "Tools/b", 0)], ["Tools/a", "Tools/b", "Tools/alone"]
    )
    assert store_fixture.run_job().state == "done"
    client = QueryClient(store_fixture.open_storage())
    assert client.neighbours("Tools/alone", limit=5).items == []
    assert client.related(["Tools/alone", "Tools/a"], limit=5).items == []
    assert client.path("Tools/alone", "Tools/a").items == []


@pytest.mark.slow
def test_debian_queries_match_networkx_and_related_recalls_nine_of_top_ten(job):
    job.graph = get_dataset_path("data/debian")
    job.run()
    with gzip.open(job.graph / "MemoryEdges.jsonl.gz") as lines:
        edges = list(map(json.loads, lines))
    graph = build_simple_graph(edges)
    rng = random.Random(0)
    vertices = sorted(graph)
    adjacency = nx.to_scipy_sparse_array(graph, vertices, dtype=float)
    vertex_weights = adjacency.sum(axis=1)
    hubs = sorted(vertices, key=graph.degree)[-10:]
    client = QueryClient(job.storage)
    hit_counts = []
    for seed in [*rng.sample(vertices, 20), *hubs]:
        restart = np.array([vertex == seed for vertex in vertices], float)
        ranks = restart
        for _ in range(80):
            ranks = 0.15 * restart + 0.85 * (adjacency @ (ranks / vertex_weights))
        scores = dict(zip(vertices, ranks / np.sqrt(vertex_weights) * (1 - restart), strict=True))
        tenth_score = sorted(scores.values())[-10] * (1 - 1e-9)  # Any tied vertex is accepted.
        response = client.related([seed])
        hit_counts.append(sum(scores[vertex] >= tenth_score for vertex in get_ids(response)))
        assert not response.cut_short
    for source in [*rng.sample(vertices, 5), hubs[-1]]:
        steps = client.neighbours(source, limit=50).items
        assert to_tuples(steps) == list_expected_steps(edges, source)[:50]
        target = rng.choice(vertices)
        assert_path_is_optimal(graph, source, target, client.path(source, target))
    print(f"hits in the top ten: mean {np.mean(hit_counts):.2f}, all {hit_counts}")
    assert min(hit_counts) >= 9
