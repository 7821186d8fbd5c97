"""The whole job on real-world graphs."""

import gzip
import json
from collections import Counter

import pytest

from tests.support.common import get_dataset_path
from tests.support.job_harness import compute_expected_bridge_scores


@pytest.mark.parametrize(
    ("dataset_name", "expected_counts", "min_modularity", "max_largest_fraction"),
    [("debian", (100_465, 563_204), 0.55, 0.10), ("codex", (17_050, 206_205), 0.45, 0.35)],
)
def test_public_graph_has_high_modularity_exact_bridges_and_stable_result(
    job, dataset_name, expected_counts, min_modularity, max_largest_fraction
):
    job.graph = get_dataset_path(f"data/{dataset_name}")
    record = job.run()
    assert (record.vertex_count, record.edge_count) == expected_counts
    assert record.modularity >= min_modularity
    assert record.largest_share <= max_largest_fraction
    finest_sizes = Counter(path[-1] for path in job.read_topic_paths().values())
    assert sum(size for size in finest_sizes.values() if size <= 500) >= 0.95 * finest_sizes.total()
    with gzip.open(job.graph / "MemoryEdges.jsonl.gz") as file:
        edges = [(edge["_from"], edge["_to"]) for edge in map(json.loads, file)]
    assert job.read_bridge_scores() == compute_expected_bridge_scores(
        edges, job.read_community_ids()
    )
    assert job.run().written == 0
