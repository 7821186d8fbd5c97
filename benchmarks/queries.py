"""Latency of the admin API's look-ups: `python -m benchmarks.queries --edges 10000000`.

It generates a graph, runs the job into a state file, and times requests over loopback, each on a
new connection. A third of the entities asked about are the largest hubs. Each response is checked
against the generated edges, and `related` is compared with the exact ranking. The first request of
each kind may build an index, so it is timed apart.
"""

import argparse
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from scipy import sparse

from benchmarks.generate import PlantedGraph, generate_planted_graph, write_export
from benchmarks.processes import BenchmarkError, measure_command
from tests.support.cli import CLI_COMMAND
from tests.support.service import ServiceProcess

HUB_COUNT = 10
OTHER_VERTEX_COUNT = 20
NEAREST_COUNT = 10
_RUN_TIMEOUT_SECONDS = 3600

Items = list[dict[str, Any]]
# A row's name, a route, its parameters, whether it is about a hub, and a validator of the items.
Request = tuple[str, str, dict[str, Any], bool, Callable[[Items], bool]]


def select_vertices(graph: PlantedGraph) -> np.ndarray:
    """Return a fixed sample of `graph`: its `HUB_COUNT` largest hubs, then random vertices."""
    degree = np.bincount(np.append(graph.source, graph.target), minlength=len(graph.ids))
    others = np.random.default_rng(0).choice(
        np.flatnonzero(degree), OTHER_VERTEX_COUNT, replace=False
    )
    return np.append(np.argsort(-degree)[:HUB_COUNT], others)


def generate_requests(graph: PlantedGraph) -> Iterator[Request]:
    """Yield each kind of request for each selected vertex of `graph`."""
    selected = select_vertices(graph)
    for vertex, other in zip(selected, np.random.default_rng(0).permutation(selected), strict=True):
        yield from _generate_entity_requests(graph, vertex, other, vertex in selected[:HUB_COUNT])


def compute_exact_nearest(graph: PlantedGraph, vertices: np.ndarray) -> list[set[str]]:
    """Return the ids nearest to each of `vertices`, by power iteration over the whole graph."""
    endpoints = (graph.source, graph.target)
    size = len(graph.ids)
    weight = np.where(graph.source == graph.target, 0, graph.weight).astype(np.float32)
    matrix = sparse.csr_array((weight, endpoints), (size, size))
    matrix += matrix.T
    total = np.maximum(matrix.sum(axis=1), 1e-30)[:, None]
    start_cells = vertices, np.arange(len(vertices))
    residual = np.zeros((size, len(vertices)), np.float32)
    residual[start_cells] = 1
    visits = np.zeros_like(residual)
    for _ in range(50):
        residual = matrix @ (0.85 * residual / total)
        visits += residual
    visits[start_cells] = 0
    nearest = np.argpartition(-visits / np.sqrt(total), NEAREST_COUNT, axis=0)[:NEAREST_COUNT]
    return [set(graph.ids.take(column).to_pylist()) for column in nearest.T]


def _generate_entity_requests(
    graph: PlantedGraph, vertex: int, other: int, is_hub: bool
) -> Iterator[Request]:
    id_ = graph.ids[vertex].as_py()
    other_id = graph.ids[other].as_py()
    weights = graph.weight[(graph.source == vertex) | (graph.target == vertex)]
    heaviest = sorted(weights.tolist(), reverse=True)[:20]
    key = id_.partition("/")[2]

    def is_path(items: Items) -> bool:
        numbers = [graph.ids.index(item["_id"]).as_py() for item in items]
        is_connected = all(
            np.any(np.isin(graph.source, pair) & (graph.source + graph.target == sum(pair)))
            for pair in pairwise(numbers)
        )
        return is_connected and numbers[:1] + numbers[-1:] == [vertex, other]

    def make_descending_check(field: str) -> Callable[[Items], bool]:
        return lambda items: bool(items) and all(a[field] >= b[field] for a, b in pairwise(items))

    # A key may be the start of a heavier entity's, which then comes first.
    yield (
        "find",
        "/find",
        {"text": key.upper()},
        is_hub,
        lambda items: id_ in [e["_id"] for e in items],
    )
    yield "find, many matches", "/find", {"text": key[-2:]}, is_hub, bool
    yield "entity", f"/entities/{id_}", {}, is_hub, lambda items: items[0]["_id"] == id_
    yield (
        "neighbours",
        "/neighbours",
        {"id": id_},
        is_hub,
        lambda n: [e["weight"] for e in n] == heaviest,
    )
    yield (
        "recall",
        "/recall",
        {"text": f"Who had trouble with Entity {key}?"},
        is_hub,
        lambda facts: any(id_ in (f["source"]["_id"], f["target"]["_id"]) for f in facts),
    )
    yield "related", "/related", {"ids": id_}, is_hub, make_descending_check("score")
    yield "path", "/path", {"source": id_, "target": other_id}, is_hub, is_path
    yield "top", "/top", {"stage": "pagerank"}, False, make_descending_check("value")
    yield "communities", "/communities", {}, False, make_descending_check("size")
    yield "bridges", "/bridges", {}, False, make_descending_check("importance")


def time_requests(graph: PlantedGraph, state: Path) -> None:
    """Print each query's times, and the web process's peak memory."""
    rows: dict[str, list[tuple[float, bool, bool]]] = {}
    related: list[set[str]] = []
    requests = list(generate_requests(graph))
    responses = []
    peak = 0
    finished = threading.Event()

    def track_peak_memory(web_process: psutil.Process) -> None:
        nonlocal peak
        while not finished.wait(0.02):
            memory = web_process.memory_info()
            peak = max(peak, memory.rss - memory.shared)

    with ServiceProcess("--state", state) as service:
        watcher = threading.Thread(
            target=track_peak_memory, args=[psutil.Process(service.process.pid)]
        )
        watcher.start()
        try:
            for _, route, parameters, *_ in requests:
                start = time.perf_counter()
                response = service.get(route, params=parameters)
                responses.append((response, 1000 * (time.perf_counter() - start)))
        finally:
            finished.set()
            watcher.join()
    for (name, _, _, is_hub, is_valid), (response, milliseconds) in zip(
        requests, responses, strict=True
    ):
        body = response.json()
        if not (response.ok and is_valid(body.get("items", [body]))):
            raise BenchmarkError(f"{response.url} answered {response.text[:500]}")
        rows.setdefault(name, []).append((milliseconds, is_hub, body.get("cut_short", False)))
        if name == "related":
            related.append({item["_id"] for item in body["items"][:NEAREST_COUNT]})
    print(
        "| Query | Median, ms | For hubs | Worst | First | Cut short |\n|---|--:|--:|--:|--:|--:|"
    )
    for name, [(first, *_), *later_timings] in rows.items():
        times = [t for t, _, _ in later_timings]
        hub_times = [t for t, is_hub, _ in later_timings if is_hub]
        hubs = f"{statistics.median(hub_times):.0f}" if hub_times else ""
        cells = f"{statistics.median(times):.0f} | {hubs} | {max(times):.0f} | {first:.0f}"
        truncated_count = sum(is_truncated for *_, is_truncated in later_timings)
        print(f"| {name} | {cells} | {truncated_count} of {len(later_timings)} |")
    print(f"\nThe web process took {peak / 1e6:.0f} MB at most, besides the files that it maps.")
    exact = compute_exact_nearest(graph, select_vertices(graph))
    overlap_counts = [
        len(actual & expected) for actual, expected in zip(related, exact, strict=True)
    ]
    for kind, counts in (
        ("hubs", overlap_counts[:HUB_COUNT]),
        ("other entities", overlap_counts[HUB_COUNT:]),
    ):
        summary = f"{statistics.mean(counts):.1f} of the exact top {NEAREST_COUNT}"
        print(f"From {kind}, `related` found {summary} on average, and {min(counts)} at worst.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the look-ups over HTTP.")
    parser.add_argument("--edges", type=int, default=10_000_000)
    parser.add_argument("--vertices", type=int, help="a tenth of the edges by default")
    parser.add_argument("--state", type=Path, help="keep the state file here, or use it again")
    args = parser.parse_args()
    graph = generate_planted_graph(args.vertices or args.edges // 10, args.edges)
    with tempfile.TemporaryDirectory() as directory:
        state = args.state or Path(directory) / "state.db"
        if not state.exists():
            export = write_export(graph, Path(directory) / "graph", all_attributes=True)
            run = [*CLI_COMMAND, "run", "--graph", export, "--state", state, "--stage", "pagerank"]
            measure_command(run, _RUN_TIMEOUT_SECONDS)
        size = f"{state.stat().st_size / 1e6:.0f} MB"
        print(f"{len(graph.ids):,} vertices and {args.edges:,} edges, in a state file of {size}\n")
        time_requests(graph, state)


if __name__ == "__main__":
    main()
