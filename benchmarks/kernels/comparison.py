"""Screens all peers on a small graph, and then compares ours with the fastest on a large one."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.checks import (
    are_known_values_close,
    are_values_close,
    compute_modularity,
    is_same_clustering,
)
from benchmarks.generate import PlantedGraph
from benchmarks.kernels.worker import MODULES, Worker, import_contender

# The target speed-up over the fastest peer, for each kernel that a peer implements.
KERNEL_TARGETS = {
    **dict.fromkeys(("label_propagation", "louvain", "leiden", "wcc", "triangle_count"), 3),
    **{"bridges": 3, "betweenness": 3, "pagerank": 2},
    **dict.fromkeys(("personalized_pagerank", "hits", "degree", "scc", "kcore"), 1),
    **dict.fromkeys(("clustering_coefficient", "jaccard", "bfs", "sssp", "closeness", "apsp"), 1),
}
Row = dict[str, Any]
_COMPARED_BY_MODULARITY = ("label_propagation", "louvain", "leiden")


@dataclass(frozen=True)
class KernelBenchmark:
    """Times kernels. Each public method yields a row for each measurement."""

    work_directory: Path
    threads: int
    repeats: int
    timeout_seconds: float

    def compare_kernels(
        self, names: list[str], screening_graph: PlantedGraph, final_graph: PlantedGraph
    ) -> Iterator[Row]:
        """Yield the timings of `names` on `screening_graph`, and then on `final_graph`."""
        fastest_peers = {}
        with self._start_workers(screening_graph) as workers:
            for name in names:
                peers = [
                    peer
                    for peer in list(MODULES)[1:]
                    if hasattr(import_contender(peer), f"run_{name}")
                ]
                rows = list(
                    self._run_round("screening", name, ["ours", *peers], screening_graph, workers)
                )
                fastest_peers[name] = _select_fastest(rows[1:])
                yield from rows
        with self._start_workers(final_graph) as workers:
            for name in names:
                libraries = ["ours", *fastest_peers[name]]
                for _ in range(self.repeats):
                    for row in self._run_round("final", name, libraries[:], final_graph, workers):
                        if "seconds" not in row:
                            libraries.remove(row["contender"])
                        yield row

    def compare_thread_counts(self, graph: PlantedGraph) -> Iterator[Row]:
        """Yield the timings of the community search on one and two threads, which must agree."""
        with self._start_workers(graph) as workers:
            for _ in range(self.repeats):
                expected = None
                for name in ("one_thread", "two_threads"):
                    row = workers["ours"].run(name, 10 * self.timeout_seconds)
                    if (result := row.pop("answer", None)) is not None:
                        expected = result if expected is None else expected
                        row["modularity"] = compute_modularity(graph, result)
                        if not np.array_equal(result, expected):
                            row = {"error": "the answer depends on the thread count"}
                    yield {"part": "threads", "case": name, "contender": "ours", **row}

    def _run_round(
        self,
        part: str,
        name: str,
        libraries: list[str],
        graph: PlantedGraph,
        workers: dict[str, Worker],
    ) -> Iterator[Row]:
        our_result = None
        for library in libraries:
            row = workers[library].run(name, self.timeout_seconds)
            if (result := row.pop("answer", None)) is None:
                pass
            elif name in _COMPARED_BY_MODULARITY:
                row["modularity"] = compute_modularity(graph, result.astype(np.int64))
            elif library == "ours":
                our_result = result
            elif our_result is not None and not _get_comparator(name, library)(our_result, result):
                row = {"error": "its answer differs from ours"}
            yield {"part": part, "case": name, "contender": library, **row}

    @contextmanager
    def _start_workers(self, graph: PlantedGraph) -> Iterator[dict[str, Worker]]:
        file = self.work_directory / "graph.npz"
        graph.save(file)
        with ExitStack() as exit_stack:
            yield {
                library: exit_stack.enter_context(closing(Worker(library, file, self.threads)))
                for library in MODULES
            }


def _select_fastest(peers: list[Row]) -> list[str]:
    """Return a list with the fastest of `peers`, regardless of its quality, or an empty list."""
    successful = [peer for peer in peers if "error" not in peer]
    return [
        peer["contender"] for peer in sorted(successful, key=lambda p: p.get("seconds", np.inf))[:1]
    ]


def _get_comparator(name: str, peer: str) -> Callable[[np.ndarray, np.ndarray], bool]:
    if name in ("closeness", "apsp"):
        return are_known_values_close
    if (name, peer) == ("betweenness", "NetworKit"):
        return lambda our_result, peer_result: 0.5 < peer_result.sum() / our_result.sum() < 2
    return is_same_clustering if name in ("wcc", "scc") else are_values_close
