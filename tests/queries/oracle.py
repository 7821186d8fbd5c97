"""Generated graphs, and reference answers about them from NetworkX."""

import itertools
import math
import random
from functools import partial

import networkx as nx

from athena_analytics.queries.catalogue import QUERIES
from athena_analytics.queries.reader import ScopeReader
from athena_analytics.scopes import ScopeFilter

QUERY_BY_NAME = {query.name: query for query in QUERIES}


class QueryClient:
    """A reader of `storage` that has each query as a method, under the query's public name."""

    def __init__(self, storage, by_name=False, tenant=None):
        self.reader = ScopeReader(storage, ScopeFilter(tenant), by_name=by_name)

    def __getattr__(self, name):
        return partial(QUERY_BY_NAME[name].function, self.reader)


def generate_random_edges(seed, vertex_count=40, edge_count=90):
    """Return `edge_count` random edges among `vertex_count` vertices, and some special cases.

    The graph has parallel edges, self-loops, equal weights, a hub and a disconnected pair.
    """
    rng = random.Random(seed)
    ids = [f"{rng.choice(['Tools', 'Concepts'])}/v{i}" for i in range(vertex_count)]
    pairs = [rng.choices(ids, k=2) for _ in range(edge_count)]
    hub_pairs = [(vertex_id, ids[0]) for vertex_id in ids[::3]]
    parallel_pairs = [pairs[0], pairs[1][::-1]]
    return [
        {
            "_from": u,
            "_to": v,
            "weight": rng.choice([0.5, 1, 1, 3]),
            "relation": rng.choice(["USES", "KNOWS"]),
            "context_nuance": rng.choice([None, "at work", "at home"]),
            "confidence": rng.choice([None, 0.25, 0.75, 1]),
            "last_seen": rng.choice([None, "2026-01-01T00:00:00Z", "2026-02-01T00:00:00Z"]),
        }
        for u, v in [*pairs, *hub_pairs, *parallel_pairs, ("Tools/far", "Tools/away")]
    ]


def build_simple_graph(edges):
    """Return the undirected graph of `edges`, without self-loops and with parallel edges summed."""
    graph = nx.Graph()
    for edge in edges:
        u = edge["_from"]
        v = edge["_to"]
        graph.add_nodes_from([u, v])
        if u != v:
            previous_weight = graph.get_edge_data(u, v, {"weight": 0})["weight"]
            graph.add_edge(u, v, weight=previous_weight + edge.get("weight", 1))
    return graph


def list_expected_steps(edges, vertex):
    """Return (weight, neighbour, direction, relation) for the `edges` of `vertex`, as sorted."""
    steps = []
    for edge in edges:
        if edge["_from"] == vertex:
            steps.append((edge.get("weight", 1), edge["_to"], "out", edge.get("relation")))
        elif edge["_to"] == vertex:
            steps.append((edge.get("weight", 1), edge["_from"], "in", edge.get("relation")))

    def get_sort_key(step):
        weight, neighbour, direction, relation = step
        return -weight, neighbour, direction == "in", relation or ""

    return sorted(steps, key=get_sort_key)


def compute_related_scores(graph, seeds):
    """Return the exact `related` score of each vertex of `graph` that `seeds` reach."""
    start = dict.fromkeys(seeds, 1)
    ranks = nx.pagerank(graph, personalization=start, nstart=start, tol=1e-13, max_iter=500)
    return {
        vertex: rank / math.sqrt(graph.degree(vertex, "weight"))
        for vertex, rank in ranks.items()
        if rank > 0 and vertex not in seeds
    }


def compute_path_likelihood(graph, path):
    """Return the value by which `path` is ranked among the paths of equal length in `graph`."""
    edge_product = math.prod(graph[u][v]["weight"] for u, v in itertools.pairwise(path))
    return edge_product / math.prod(graph.degree(vertex, "weight") for vertex in path[1:-1])


def fetch_all_pages(fetch_page, page_size=2):
    """Return the items of all pages of `fetch_page`, requesting `page_size` at a time."""
    items = []
    offset = 0
    while offset is not None:
        page = fetch_page(limit=page_size, offset=offset)
        items += page.items
        offset = page.next_offset
    return items


def make_nested_communities(community_count=3, topic_count=6, topic_size=12):
    """Return the edges of `community_count` communities, and of a hub that links them.

    Each community consists of `topic_count` linked cliques of `topic_size` entities.
    """
    edges = []
    for community in range(community_count):
        topics = [
            [f"Concepts/f{community}t{topic}m{i}" for i in range(topic_size)]
            for topic in range(topic_count)
        ]
        edges += [pair for topic in topics for pair in itertools.combinations(topic, 2)]
        for sources, targets in itertools.combinations(topics, 2):
            edges += zip(sources * 2, targets + targets[::-1], strict=True)
    hub_edges = [
        {"_from": "Tools/hub", "_to": f"Concepts/f{community}t0m0", "weight": 1 + community}
        for community in range(community_count)
    ]
    return edges + hub_edges
