"""Measures the communities' agreement with known groups, and their stability. See docs/method.md.

`python -m benchmarks.quality` uses the demo, the simulation and generated graphs. `--data DIR` adds
the extracted memories and the public graphs, in the tests' layout. `--month GRAPH` grows any graph
over 30 runs.
"""

import argparse
import gzip
import json
import random
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
lazy import igraph
lazy from scipy.cluster import hierarchy

import athena_analytics as aa
from athena_analytics.analysis.embeddings import load_model
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.interfaces.python.graph import require_graph
from athena_analytics.pipeline import wiring
from athena_analytics.settings.embeddings import DEFAULT_MODEL
from athena_analytics.settings.job import JobSettings
from athena_analytics.sources.demo.writer import VERTEX_COLLECTIONS, write_export
from benchmarks.generate import generate_planted_graph
from benchmarks.memories import LabelledMemory, load_demo_memories, read_labelled_memories
from benchmarks.simulation.memory import SIMULATED_DAYS, SimulatedMemory

SEEDS = range(1, 6)
RUN_COUNT = 30
GROWTH_FACTOR = 1.01


class StabilityMetrics(NamedTuple):
    """The changes in each of a series of runs, and the last run's modularity."""

    moved: list[float]  # The fraction of vertices whose community changed.
    moved_topic: list[float]  # The fraction of vertices whose finest topic changed.
    relabelled: list[float]  # The fraction of the 20 largest communities whose label changed.
    modularity: float
    fresh_modularity: float


def compute_adjusted_rand_index(clustering: dict, truth: dict) -> float:
    """Return the adjusted Rand index of `clustering` on the vertices of `truth`."""

    def count_pairs(groups) -> int:
        return sum(size * (size - 1) // 2 for size in Counter(groups).values())

    shared_pairs = count_pairs((clustering[vertex], group) for vertex, group in truth.items())
    predicted_pairs = count_pairs(clustering[vertex] for vertex in truth)
    true_pairs = count_pairs(truth.values())
    expected_pairs = predicted_pairs * true_pairs / count_pairs([0] * len(truth))
    return (shared_pairs - expected_pairs) / ((predicted_pairs + true_pairs) / 2 - expected_pairs)


def get_community_ids(table: pa.Table) -> dict:
    """Return the `community_id` of each `_id` in `table`."""
    return dict(zip(table["_id"].to_pylist(), table["community_id"].to_pylist(), strict=True))


def cluster_with_igraph(graph: aa.Graph) -> dict[str, dict]:
    """Return the clusterings of the undirected `graph` by igraph's methods, at their defaults."""
    numbered = require_graph(graph)
    peer_graph = igraph.Graph(
        numbered.vertex_count, np.stack([numbered.source, numbered.target], 1).tolist()
    )
    peer_graph.es["weight"] = 1.0 if numbered.weight is None else numbered.weight.tolist()
    peer_graph.simplify(combine_edges="sum")
    random.seed(0)
    clustering = {
        "Louvain": peer_graph.community_multilevel("weight"),
        "label propagation": peer_graph.community_label_propagation("weight"),
        "Leiden": peer_graph.community_leiden("modularity", "weight"),
        "Infomap": peer_graph.community_infomap("weight"),
    }
    ids = numbered.ids.to_pylist()
    return {name: dict(zip(ids, c.membership, strict=True)) for name, c in clustering.items()}


def cluster_embeddings(graph: aa.Graph, names: dict, cluster_count: int) -> dict:
    """Return `cluster_count` Ward clusters of the centred embeddings of the vertices' `names`."""
    ids = require_graph(graph).ids.to_pylist()
    vectors = load_model(DEFAULT_MODEL).encode([names[vertex].lower() for vertex in ids])
    vectors -= vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    clusters = hierarchy.fcluster(hierarchy.ward(vectors), cluster_count, "maxclust")
    return dict(zip(ids, clusters, strict=True))


def replay_as_graph(memory: LabelledMemory, chain_count: int | None = None) -> aa.Graph:
    """Return the graph of the first `chain_count` chains of `memory`, or of all."""
    with tempfile.TemporaryDirectory() as directory:
        return aa.Graph.from_files(write_export(Path(directory), [memory.replay(chain_count)]))


def grow_labelled_memory(memory: LabelledMemory, step: int = 2) -> tuple[float, float]:
    """Run after every `step` chains, and return the last agreement and the mean moved fraction."""
    table = None
    moved = []
    for chain_count in range(step, len(memory.chains) + step, step):
        previous = table
        table = aa.find_communities(replay_as_graph(memory, chain_count), previous)
        if previous:
            moved.append(
                _compute_changed_fraction(get_community_ids(previous), get_community_ids(table))
            )
    agreement = compute_adjusted_rand_index(get_community_ids(table), memory.get_true_subjects())
    return agreement, float(np.mean(moved))


def to_graph(memory: SimulatedMemory) -> aa.Graph:
    with tempfile.TemporaryDirectory() as directory:
        return aa.Graph.from_files(memory.write_collections(Path(directory)))


def get_true_subjects(memory: SimulatedMemory) -> dict:
    """Return the subject of each entity in `memory` that has exactly one."""
    return {
        vertex: min(vertex_subjects)
        for vertex, vertex_subjects in memory.projects_by_vertex.items()
        if len(vertex_subjects) == 1
    }


def simulate_memory_growth(seed: int, step: int = 1) -> tuple[float, list[float]]:
    """Run every `step` days of a memory, and return the last agreement and moved fractions."""
    table = None
    moved = []
    for days in range(step, SIMULATED_DAYS + 1, step):
        memory = SimulatedMemory(days, seed)
        previous = table
        table = aa.find_communities(to_graph(memory), previous)
        if previous:
            moved.append(
                _compute_changed_fraction(get_community_ids(previous), get_community_ids(table))
            )
    return compute_adjusted_rand_index(get_community_ids(table), get_true_subjects(memory)), moved


def count_true_bridges(seed: int) -> int:
    """Return how many of a memory's top ten bridges belong to at least two subjects."""
    memory = SimulatedMemory(seed=seed)
    with tempfile.TemporaryDirectory() as directory:
        aa.run_job(memory.write_collections(Path(directory, "graph")), Path(directory, "state.db"))
        top = aa.open_result(Path(directory, "state.db")).bridges(limit=10)["items"]
    return sum(len(memory.projects_by_vertex[bridge["_id"]]) > 1 for bridge in top)


def generate_hard_graphs() -> Iterator[tuple[str, aa.Graph, dict]]:
    """Yield graphs on which standard methods merge distinct groups, each with its true groups."""
    topics = generate_planted_graph(50_000, 500_000)
    graph = aa.Graph.from_arrays(topics.source, topics.target, topics.weight)
    yield "1,000 topics of 50, with hubs", graph, dict(enumerate(topics.topics.tolist()))
    rng = np.random.default_rng(0)
    source, random_target = rng.integers(9_999, size=(2, 100_000))
    target = np.where(
        rng.random(len(source)) < 0.2, random_target, random_target // 3 * 3 + source % 3
    )
    truth = {v: v % 3 for v in range(9_999)}
    yield "3 clusters, 20% of edges at random", aa.Graph.from_arrays(source, target), truth
    ring = aa.Graph.from_networkx(nx.ring_of_cliques(200, 6))
    yield "A ring of 200 six-cliques", ring, {v: v // 6 for v in range(1200)}


def load_public_graphs(data: Path) -> Iterator[tuple[str, aa.Graph, dict]]:
    """Yield the public graphs in `data`, each with its departments, conferences or articles."""
    lines = (data / "edgelists/email-Eu-core-department-labels.txt").read_text().splitlines()
    email = aa.Graph.from_files(data / "edgelists/email-Eu-core.txt", header=False)
    yield "email-Eu-core", email, dict(map(str.split, lines))
    football = nx.read_gml(data / "edgelists/football.gml")
    yield "football", aa.Graph.from_networkx(football), dict(football.nodes("value"))
    with gzip.open(data / "extracted/musique-articles.jsonl.gz") as file:
        articles = {row["_id"]: row["article"] for row in map(json.loads, file)}
    yield "MuSiQue", aa.Graph.from_files(data / "musique"), articles


def load_numbered_graph(path: Path) -> NumberedGraph:
    return require_graph(aa.Graph.from_files(path))


def simulate_graph_growth(graph: NumberedGraph, *, noise: bool, seed: int = 0) -> StabilityMetrics:
    """Run the job `RUN_COUNT` times on `graph`, with 1% more edges each time.

    With `noise`, the new edges join random vertices. Otherwise they are the graph's own, withheld
    at random so that the last run has all of them. Weights grow as Athena's do: before each run, 1%
    of the edges gain 1, drawn in proportion to their weight.
    """
    rng = np.random.default_rng(seed)
    weight = np.ones(graph.edge_count) if graph.weight is None else graph.weight
    edges = [graph.source, graph.target, weight]
    if noise:
        added_count = round(graph.edge_count * (GROWTH_FACTOR**RUN_COUNT - 1))
        endpoints = rng.integers(graph.vertex_count, size=(2, added_count), dtype=np.int32)
        added = [*endpoints, rng.choice(weight, added_count)]
        edges = [np.append(*parts) for parts in zip(edges, added, strict=True)]
    else:
        shuffle = rng.permutation(graph.edge_count)
        edges = [column[shuffle] for column in edges]

    fractions = []
    previous = None
    with tempfile.TemporaryDirectory() as directory:
        settings = JobSettings(
            graph=Path(directory, "edges.parquet"), state=Path(directory, "state.db")
        )
        for runs_left in range(RUN_COUNT, -1, -1):
            count = round(len(edges[0]) / GROWTH_FACTOR**runs_left)
            source, target, weight = (column[:count] for column in edges)
            np.add.at(weight, rng.choice(count, count // 100, p=weight / weight.sum()), 1)
            endpoints = {"source": graph.ids.take(source), "target": graph.ids.take(target)}
            pq.write_table(pa.table(endpoints | {"weight": weight}), settings.graph)
            record = wiring.run_job(settings)
            current = _read_assignments(settings)
            assert record.state == "done", record.error
            if previous:
                fractions.append(
                    [
                        _compute_changed_fraction(*pair)
                        for pair in zip(previous, current, strict=True)
                    ]
                )
            previous = current
        fresh = wiring.run_job(settings.model_copy(update={"fresh": True, "dry_run": True}))
    return StabilityMetrics(
        *map(list, zip(*fractions, strict=True)), record.modularity, fresh.modularity
    )


def _read_assignments(settings: JobSettings) -> tuple[dict, dict, dict]:
    """Read each vertex's community and finest topic, and the 20 largest communities' labels."""
    snapshot = wiring.open_storage(settings).results.open_scope().snapshot
    rows = snapshot.entities.select(["_id", "community_id", "subtopics"]).to_pydict()
    largest = snapshot.topics.filter(snapshot.topics["parent"].is_null())
    largest = largest.sort_by([("size", "descending")])[:20].to_pydict()
    labels = dict(zip(largest["community_id"], largest["label"], strict=True))
    paths = zip(rows["_id"], rows["community_id"], rows["subtopics"], strict=True)
    finest = {vertex: str(subtopics[-1]) if subtopics else top for vertex, top, subtopics in paths}
    return dict(zip(rows["_id"], rows["community_id"], strict=True)), finest, labels


def _compute_changed_fraction(previous: dict, current: dict) -> float:
    return float(
        np.mean([previous[key] != current[key] for key in previous.keys() & current.keys()])
    )


def _score_methods(graph: aa.Graph, truth: dict) -> dict[str, float]:
    clustering = {
        "ours": get_community_ids(aa.find_communities(graph)),
        **cluster_with_igraph(graph),
    }
    return {
        method: compute_adjusted_rand_index(groups, truth) for method, groups in clustering.items()
    }


def _score_labelled_memory(memory: LabelledMemory) -> dict[str, float]:
    graph = replay_as_graph(memory)
    truth = memory.get_true_subjects()
    documents = memory.replay()
    names = {
        f"{name}/{vertex['_key']}": vertex["name"]
        for name in VERTEX_COLLECTIONS
        for vertex in documents[name]
    }
    # This peer is told the true number of subjects, which the other methods must find.
    clusters = cluster_embeddings(graph, names, len(set(truth.values())))
    grown_agreement, moved_fraction = grow_labelled_memory(memory)
    return _score_methods(graph, truth) | {
        "embeddings": compute_adjusted_rand_index(clusters, truth),
        "ours, grown": grown_agreement,
        "% moved a step": 100 * moved_fraction,
    }


def _print_row(name: str, runs: list[dict[str, float]]) -> None:
    means = (f"{method} {np.mean([run[method] for run in runs]):.2f}" for method in runs[0])
    print(f"{name:36}", *means, sep="  ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="the directory with edgelists/, musique/ and so on"
    )
    parser.add_argument("--month", type=Path, help="an export or an edge list")
    parser.add_argument("--noise", action="store_true", help="add random edges, not its own")
    args = parser.parse_args()
    if args.month:
        stability = simulate_graph_growth(load_numbered_graph(args.month), noise=args.noise)
        print(
            f"A night: {np.mean(stability.moved):.2%} changed community "
            f"({max(stability.moved):.2%} at worst), "
            f"{np.mean(stability.moved_topic):.2%} their finest "
            f"topic, {np.mean(stability.relabelled):.2%} of the largest communities their label; "
            f"modularity {stability.modularity:.3f}, "
            f"{stability.modularity / stability.fresh_modularity - 1:+.1%} against a fresh run"
        )
        return
    if args.data:
        extracted_memories = read_labelled_memories(args.data / "memories")
        scores = list(map(_score_labelled_memory, extracted_memories))
        for memory, memory_scores in zip(extracted_memories, scores, strict=True):
            _print_row(memory.name, [memory_scores])
        _print_row("The extracted memories", scores)
    _print_row("The demo's memories", list(map(_score_labelled_memory, load_demo_memories())))
    memories = [SimulatedMemory(seed=seed) for seed in SEEDS]
    _print_row(
        "The simulation",
        [_score_methods(to_graph(memory), get_true_subjects(memory)) for memory in memories],
    )
    public = load_public_graphs(args.data) if args.data else ()
    for name, graph, truth in [*generate_hard_graphs(), *public]:
        _print_row(name, [_score_methods(graph, truth)])
    for seed in SEEDS:
        final_agreement, moved = simulate_memory_growth(seed)
        print(
            f"Simulation {seed}, grown nightly: {final_agreement:.2f}; "
            f"{np.mean(moved[-RUN_COUNT:]):.2%} changed "
            f"community a night in the last {RUN_COUNT}; "
            f"{count_true_bridges(seed)} real bridges in ten"
        )


if __name__ == "__main__":
    main()
