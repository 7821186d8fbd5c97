"""The error of each sampled stage against its exact answer, as docs/algorithms.md gives it.

`python -m benchmarks.sampling` uses a generated graph; `--graph PATH` any other.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from athena_analytics import Graph, run_algorithm
from benchmarks.generate import generate_planted_graph

SEEDS = range(5)
TOP_COUNT = 100
HOPS_IN = {"direction": "in", "weighted": False}

# A stage, its fixed parameters, the exact request that it estimates, and the samples to try.
TRIALS: list[tuple[str, dict[str, Any], tuple[str, dict[str, Any]], list[dict[str, Any]]]] = [
    ("betweenness", {}, ("betweenness", {}), [{"k": 100}, {"k": 1000}, {"sample_rate": 0.5}]),
    ("closeness", {}, ("closeness", {}), [{"k": 100}, {"k": 1000}, {"sample_rate": 0.5}]),
    ("apsp", HOPS_IN, ("apsp", HOPS_IN), [{"k": 100}, {"k": 1000}]),
    ("effective_closeness", {}, ("apsp", HOPS_IN), [{"precision": 6}, {"precision": 10}]),
]


def compute_scores(graph: Graph, name: str, params: dict[str, Any]) -> np.ndarray:
    """Return the main column of the stage `name` on `graph`, with 0 for null."""
    return run_algorithm(graph, name, **params)[name].fill_null(0).to_numpy()


def compute_errors(
    estimate: np.ndarray, exact: np.ndarray, *, is_distance: bool
) -> tuple[float, ...]:
    """Return the relative error overall and among the top vertices, and the recall of those."""
    absolute_error = np.abs(estimate - exact)
    overall = absolute_error.sum() / exact.sum()
    if is_distance:  # The smallest mean distances belong to tiny components, not to the centre.
        return (overall,)
    top, estimated_top = (
        np.argsort(-values, kind="stable")[:TOP_COUNT] for values in (exact, estimate)
    )
    return (
        overall,
        absolute_error[top].sum() / exact[top].sum(),
        len(np.intersect1d(top, estimated_top)) / TOP_COUNT,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graph", type=Path, help="An export, or an edge list.")
    if path := parser.parse_args().graph:
        graph = Graph.from_files(path)
    else:
        generated = generate_planted_graph(10_000, 100_000)
        graph = Graph.from_arrays(generated.source, generated.target)
    print(f"{graph.vertex_count:,} vertices, {graph.edge_count:,} edges, {len(SEEDS)} seeds\n")
    print(f"| Stage | Sample | Error | Error in the top {TOP_COUNT} | Top {TOP_COUNT} found |")
    print("|---|---|--:|--:|--:|")
    for name, fixed, (exact_name, exact_params), samples in TRIALS:
        exact = compute_scores(graph, exact_name, exact_params | {"force": True})
        for sample in samples:
            estimates = (
                compute_scores(graph, name, fixed | sample | {"seed": seed}) for seed in SEEDS
            )
            means = np.mean(
                [compute_errors(x, exact, is_distance=exact_name == "apsp") for x in estimates], 0
            )
            cells = [f"{mean:.1%}" for mean in means] + [""] * (3 - len(means))
            setting = " ".join(f"{key}={value}" for key, value in sample.items())
            print(f"| `{name}` | `{setting}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
