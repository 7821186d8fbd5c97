"""Verifies results with NumPy alone, by methods that no contender uses."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

from benchmarks.generate import PlantedGraph
from benchmarks.processes import BenchmarkError


def check_result(graph: PlantedGraph, file: Path) -> float:
    """Verify the vertices and bridge scores in `file`, and return its modularity on `graph`."""
    read_table = pyarrow.json.read_json if file.suffix == ".jsonl" else pyarrow.parquet.read_table
    result = read_table(file).sort_by("_id")
    if not result["_id"].cast(pa.large_string()).combine_chunks().equals(graph.ids):
        raise BenchmarkError("the result's vertices are not the graph's")
    if result["community_id"].null_count:
        raise BenchmarkError("a vertex has no community")
    labels = result["community_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    if not np.array_equal(result["bridge_score"].to_numpy(), count_bridges(graph, labels)):
        raise BenchmarkError("bridge scores are wrong")
    return compute_modularity(graph, labels)


def compute_modularity(graph: PlantedGraph, labels: np.ndarray) -> float:
    """Return the modularity of `labels` on `graph`, ignoring direction and self-loops."""
    weight = np.where(graph.source == graph.target, 0, graph.weight)
    total = weight.sum()
    if total == 0:
        return 0.0
    source_labels = labels[graph.source]
    target_labels = labels[graph.target]
    label_count = labels.max() + 1
    volumes = np.bincount(source_labels, weight, label_count)
    volumes += np.bincount(target_labels, weight, label_count)
    internal_weight = weight[source_labels == target_labels].sum()
    return float(internal_weight / total - ((volumes / (2 * total)) ** 2).sum())


def count_bridges(graph: PlantedGraph, labels: np.ndarray) -> np.ndarray:
    """Return, for each vertex, the number of distinct other `labels` among its neighbours."""
    crossing = labels[graph.source] != labels[graph.target]
    u, v = (endpoint[crossing].astype(np.int64) for endpoint in (graph.source, graph.target))
    pairs = np.sort(np.concatenate((u << 32 | labels[v], v << 32 | labels[u])))
    return np.bincount(pairs[np.diff(pairs, prepend=-1) != 0] >> 32, minlength=len(labels))


def is_same_clustering(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether the labels `actual` and `expected` define the same clustering."""
    actual, expected = (np.unique(labels, return_inverse=True)[1] for labels in (actual, expected))
    return len(np.unique(actual << 32 | expected)) == actual.max() + 1 == expected.max() + 1


def are_values_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether the arrays agree to 1e-6 of their maximum, and are non-finite together."""
    actual, expected = (np.where(np.isfinite(values), values, -1) for values in (actual, expected))
    return bool(np.abs(actual - expected).max() <= 1e-6 * np.abs(actual).max())


def are_known_values_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether at least 90% of `expected` is finite, and `actual` agrees with those items."""
    is_known = np.isfinite(expected)
    return bool(is_known.mean() >= 0.9) and are_values_close(actual[is_known], expected[is_known])
