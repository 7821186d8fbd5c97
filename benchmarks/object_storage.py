"""Compares loading a graph from MinIO on loopback with loading the same files from a disk.

The server shares this machine's cores, and no network is involved. Each time is the best of several
alternating repeats, after one load that warms the kernels and the caches.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from athena_analytics import Graph
from benchmarks.generate import generate_planted_graph, write_export
from tests.support.servers.minio import (
    MISSING_MINIO_MESSAGE,
    Bucket,
    make_s3_variables,
    run_minio_server,
)


def write_graphs(edge_count: int, directory: Path) -> dict[str, Path]:
    """Write one generated graph to `directory` in two formats, and return their paths."""
    graph = generate_planted_graph(max(100, edge_count // 10), edge_count)
    endpoints = {"source": graph.ids.take(graph.source), "target": graph.ids.take(graph.target)}
    pyarrow.csv.write_csv(pa.table(endpoints), directory / "edges.csv")
    return {
        "Export folder": write_export(graph, directory / "export"),
        "CSV": directory / "edges.csv",
    }


def time_load(location: Path | str, edge_count: int) -> float:
    """Return the seconds that loading the graph at `location` takes."""
    start = time.perf_counter()
    if Graph.from_files(location).edge_count != edge_count:
        raise SystemExit(f"{location} did not give {edge_count:,} edges.")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if not shutil.which("minio"):
        raise SystemExit(f"This {MISSING_MINIO_MESSAGE}.")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    print(f"| {args.edges:,} edges | Disk | MinIO | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory, run_minio_server(Path(directory)) as endpoint:
        os.environ.update(make_s3_variables(endpoint))
        bucket = Bucket.create_empty(endpoint)
        for name, path in write_graphs(args.edges, Path(directory)).items():
            locations = path, bucket.put_object(path.name, path)
            timings = [
                [time_load(location, args.edges) for location in locations]
                for _ in range(args.repeats + 1)
            ]
            disk, minio = map(min, zip(*timings[1:], strict=True))
            print(f"| {name} | {disk:.2f} s | {minio:.2f} s | {minio / disk:.2f} |")


if __name__ == "__main__":
    main()
