"""The spark back end beside the local one, as a Markdown table: `python -m benchmarks.spark`.

Each run is the real command, from JSON Lines to a new state file, and `verify` checks its result.
A small graph goes first, so that no timed run compiles a kernel.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.generate import generate_planted_graph, write_export

COMMAND = [sys.executable, "-m", "athena_analytics"]
PEAKS = ("Driver, Python", "Driver, JVM", "Executor, JVM", "Executor, Python", "Staging")
COLUMNS = ("Edges", "Back end", "Seconds", "Ratio", "Modularity", "Shuffled", *PEAKS)
WARM_UP_EDGE_COUNT = 100_000


class RunMeasurement(NamedTuple):
    """One run. `peaks` has the highest sampled size in bytes of any one process of each kind."""

    record: dict
    seconds: float
    peaks: Counter[str]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vertices", type=int, default=1_000_000)
    parser.add_argument("--edges", type=int, default=10_000_000)
    parser.add_argument("--graph", type=Path, help="use this export, and generate none")
    parser.add_argument("--master", default="local-cluster[2,1,1024]")
    parser.add_argument("--task-edges", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory_name:
        small = write_export(
            generate_planted_graph(WARM_UP_EDGE_COUNT // 10, WARM_UP_EDGE_COUNT),
            Path(directory_name, "small"),
        )
        _run_and_verify(small, "local", {})
        _run_and_verify(small, "spark", _make_spark_settings("local[1]", WARM_UP_EDGE_COUNT // 2))
        graph = options.graph or write_export(
            generate_planted_graph(options.vertices, options.edges), Path(directory_name, "graph")
        )
        local = _run_and_verify(graph, "local", {})
        spark = _run_and_verify(
            graph, "spark", _make_spark_settings(options.master, options.task_edges)
        )
    rows = [
        COLUMNS,
        ["---"] * len(COLUMNS),
        _format_cells(local, local),
        _format_cells(spark, local),
    ]
    print("\n".join(f"| {' | '.join(cells)} |" for cells in rows))


def _make_spark_settings(master: str, task_edges: int) -> dict[str, str]:
    return {
        "ATHENA_ANALYTICS_SPARK_MASTER": master,
        "ATHENA_ANALYTICS_SPARK_TASK_EDGES": str(task_edges),
        "ATHENA_ANALYTICS_SPARK_CONF": '{"spark.driver.memory": "512m"}',
    }


def _run_and_verify(graph: Path, backend: str, settings: dict[str, str]) -> RunMeasurement:
    with tempfile.TemporaryDirectory() as directory_name:
        measurement = _run_job(graph, Path(directory_name), backend, settings)
        if measurement.record["state"] != "done":
            sys.exit(f"{backend}: {measurement.record['error']}")
        verify = [*COMMAND, "verify", "--strict", "--state", Path(directory_name) / "state.db"]
        subprocess.run(verify, check=True, stdout=subprocess.DEVNULL)
    return measurement


def _format_cells(measurement: RunMeasurement, local: RunMeasurement) -> list[str]:
    record, seconds, peaks = measurement
    sizes = [record["backend_details"].get("shuffled_bytes"), *(peaks[kind] for kind in PEAKS)]
    return [
        f"{record['edge_count']:,}",
        record["backend"],
        f"{seconds:.1f}",
        f"{seconds / local.seconds:.1f}",
        f"{record['modularity']:.4f}",
        *(f"{size / 1e6:,.0f} MB" if size else "" for size in sizes),
    ]


def _run_job(
    graph: Path, directory: Path, backend: str, settings: dict[str, str]
) -> RunMeasurement:
    flags = ["--graph", graph, "--state", directory / "state.db", "--backend", backend, "--json"]
    staging = directory / "staging"
    peaks = Counter()
    env = {k: v for k, v in os.environ.items() if not k.startswith("ATHENA_ANALYTICS_")}
    env |= settings | {"ATHENA_ANALYTICS_SPARK_STAGING": str(staging)}
    start = time.perf_counter()
    with tempfile.TemporaryFile() as stdout_file:
        process = subprocess.Popen(
            [*COMMAND, "run", *flags], env=env, stdout=stdout_file, stderr=subprocess.DEVNULL
        )
        while process.poll() is None:
            with suppress(psutil.Error, OSError):  # A process or a file may vanish meanwhile.
                driver = psutil.Process(process.pid)
                peaks |= Counter({PEAKS[0]: driver.memory_info().rss})
                for child in driver.children(recursive=True):
                    peaks |= Counter({_classify_process(child): child.memory_info().rss})
                files = [*staging.glob("*/*/*.arrow"), *staging.glob("*/*/*.parquet")]
                peaks |= Counter(Staging=sum(file.stat().st_size for file in files))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
        seconds = time.perf_counter() - start
        stdout_file.seek(0)
        return RunMeasurement(json.load(stdout_file), seconds, peaks)


def _classify_process(process: psutil.Process) -> str:
    if process.name() != "java":
        return "Executor, Python"
    return "Driver, JVM" if "org.apache.spark.deploy.SparkSubmit" in process.cmdline() else PEAKS[2]


if __name__ == "__main__":
    main()
