"""Helpers that tests of all packages share."""

import json
import os
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.pipeline import wiring
from athena_analytics.settings.job import JobSettings

VERTEX_COLLECTIONS = ("Identities", "Concepts", "Tools", "Projects")

_POLL_INTERVAL_SECONDS = 0.01


def get_dataset_path(relative_path):
    """Return `relative_path` under ATHENA_ANALYTICS_TEST_DATA, or skip the test if it is missing.

    That directory contains public data sets that are not in the repository.
    """
    root = os.environ.get("ATHENA_ANALYTICS_TEST_DATA")
    if not root or not (Path(root) / relative_path).exists():
        pytest.skip(f"ATHENA_ANALYTICS_TEST_DATA has no {relative_path}")
    return Path(root).resolve() / relative_path


def make_graph(edges, vertices=(), **options):
    """Return a NumberedGraph of `edges` and the additional `vertices`.

    Each edge is (source, target) or (source, target, weight). `options` go to the constructor.
    """
    ids = sorted({*vertices, *(endpoint for edge in edges for endpoint in edge[:2])})
    index_by_id = {vertex_id: index for index, vertex_id in enumerate(ids)}
    sources = np.array([index_by_id[edge[0]] for edge in edges], np.int32)
    targets = np.array([index_by_id[edge[1]] for edge in edges], np.int32)
    weights = np.array([edge[2] if len(edge) > 2 else 1 for edge in edges], np.float64)
    if (weights == 1).all():
        weights = None
    id_type = pa.int64() if ids and isinstance(ids[0], int) else pa.large_string()
    return NumberedGraph(pa.array(ids, id_type), sources, targets, weights, **options)


def write_export(directory, edges, vertices=None):
    """Write a graph to `directory` in the JSON Lines format of arangoexport; return `directory`.

    Args:
        directory: The output directory, which is created if necessary.
        edges: Edge documents, or (from, to) pairs.
        vertices: The `_id`s, or a dict from `_id` to further attributes. The default is the
            endpoints of `edges`.
    """
    edge_documents = [
        edge if isinstance(edge, dict) else {"_from": edge[0], "_to": edge[1]} for edge in edges
    ]
    if vertices is None:
        vertices = [edge[endpoint] for edge in edge_documents for endpoint in ("_from", "_to")]
    if not isinstance(vertices, dict):
        vertices = {vertex_id: {} for vertex_id in vertices}
    collections = {name: [] for name in VERTEX_COLLECTIONS} | {"MemoryEdges": edge_documents}
    for vertex_id, attributes in vertices.items():
        collection, key = vertex_id.split("/", 1)
        collections[collection].append({"_id": vertex_id, "_key": key, "name": key, **attributes})
    directory.mkdir(parents=True, exist_ok=True)
    for name, documents in collections.items():
        lines = (json.dumps(document) + "\n" for document in documents)
        (directory / f"{name}.jsonl").write_text("".join(lines))
    return directory


def open_state_storage(path):
    """Return the run log and the result store of the state file at `path`."""
    return wiring.open_storage(JobSettings(state=path, keep_runs=10))


def wait_until(condition, timeout_seconds=300):
    """Return the first truthy value of the polled `condition`, or fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, (
            f"The condition was still false after {timeout_seconds} s."
        )
        time.sleep(_POLL_INTERVAL_SECONDS)
    return value
