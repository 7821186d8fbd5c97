"""Measure the time that the engine adds to a stage, and whether it releases memory.

python -m benchmarks.engine jobs DIRECTORY [ALGORITHM...]
python -m benchmarks.engine cycles DIRECTORY
python -m benchmarks.engine peaks DIRECTORY

The graphs are generated into DIRECTORY on first use.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from athena_analytics.algorithms.catalogue import parse_stage_request
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.interfaces.engine.loading import count_string_bytes, estimate_load_bytes
from athena_analytics.interfaces.engine.vermeer.algorithms import plan_compute_task
from athena_analytics.interfaces.engine.vermeer.params import TaskParams
from athena_analytics.runtime.progress import ignore_progress
from athena_analytics.sources.source import GraphSize
from benchmarks.generate import PlantedGraph, generate_planted_graph
from tests.interfaces.engine.harness import EngineProcess, VermeerClient

ALGORITHMS = ("wcc", "scc", "pagerank", "triangle_count")
REPEAT_COUNT = 6
CYCLE_COUNT = 100


def measure_job_overhead(directory: Path, *algorithms: str) -> None:
    """Print the best time of each of `algorithms` as an engine task, and as a direct call."""
    generated, files = _prepare_graph(directory, 10_000_000)
    graph = NumberedGraph(generated.ids, generated.source, generated.target)
    with EngineProcess(directory) as engine:
        seconds, _ = _time_call(engine.vermeer.run_task, "load", "graph", files)
        resident_megabytes = engine.read_resident_bytes() / 1e6
        print(
            f"load: {graph.vertex_count} vertices, {seconds:.1f} s, "
            f"{resident_megabytes:.0f} MB resident"
        )
        for name in algorithms or ALGORITHMS:
            _compare_with_direct_call(engine.vermeer, graph, name)
        output = {"compute.algorithm": "pagerank", "output.file_path": "ranks"}
        seconds, _ = _time_call(engine.vermeer.run_task, "compute", "graph", output)
        print(f"pagerank into a file: {seconds:.2f} s")


def measure_memory_cycles(directory: Path) -> None:
    """Print the engine's resident memory over repeated cycles of load, compute and delete."""
    _, files = _prepare_graph(directory, 500_000)
    with EngineProcess(directory) as engine:
        for cycle in range(1, CYCLE_COUNT + 1):
            engine.vermeer.run_task("load", "graph", files)
            engine.vermeer.run_task("compute", "graph", {"compute.algorithm": "scc"})
            loaded = engine.read_resident_bytes()
            engine.request_json("DELETE", "/graphs/graph")
            if cycle in (1, 5) or cycle % 10 == 0:
                deleted = engine.read_resident_bytes()
                print(f"cycle {cycle}: {loaded / 1e6:.0f} MB, then {deleted / 1e6:.0f} MB")


def measure_load_peaks(directory: Path) -> None:
    """Print the memory that a load adds to a warm engine, beside the engine's estimate."""
    for edge_count in (500_000, 10_000_000):
        graph, files = _prepare_graph(directory, edge_count)
        estimate = (
            estimate_load_bytes(
                GraphSize(len(graph.ids), edge_count, count_string_bytes(graph.ids))
            )
            / 1e6
        )
        for parameters in (files, {"load.edge_files": files["load.edge_files"]}):
            with EngineProcess(directory) as engine:
                engine.vermeer.load_graph("a b\n")
                before = engine.read_resident_bytes()
                engine.vermeer.run_task("load", "graph", parameters)
                peak = (engine.read_peak_bytes() - before) / 1e6
            print(
                f"{edge_count} edges, {', '.join(parameters)}: "
                f"{peak:.0f} MB, estimated {estimate:.0f} MB"
            )


def _compare_with_direct_call(vermeer: VermeerClient, graph: NumberedGraph, name: str) -> None:
    translation = plan_compute_task(TaskParams({"compute.algorithm": name}), graph)
    request = parse_stage_request(translation.stage, translation.params)
    # The engine keeps each result, and newly mapped memory is slower to fill than reused memory.
    direct_seconds = []
    task_seconds = []
    retained_results = []
    for _ in range(REPEAT_COUNT):
        seconds, result = _time_call(request.stage.run, graph, request.params, ignore_progress)
        direct_seconds.append(seconds)
        retained_results.append(result)
        seconds, task = _time_call(vermeer.run_algorithm, "graph", name)
        task_seconds.append(seconds)
    expected = result.columns[translation.stage][:10_000].to_pylist()
    page = vermeer.fetch_value_page(task, 0, len(expected))["vertices"]
    actual = [float(vertex["Value"]) for vertex in page]
    if isinstance(expected[0], str):
        assert graph.ids.take(np.int64(actual)).to_pylist() == expected
    else:
        np.testing.assert_allclose(actual, expected, rtol=1e-6)
    best_direct = min(direct_seconds)
    best_task = min(task_seconds)
    print(
        f"{name}: {best_direct:.3f} s directly, {best_task:.3f} s as a task, "
        f"{best_task / best_direct - 1:+.1%}"
    )


def _prepare_graph(directory: Path, edge_count: int) -> tuple[PlantedGraph, dict[str, str]]:
    array_path = directory / f"{edge_count}.npz"
    directory.mkdir(parents=True, exist_ok=True)
    if not array_path.exists():
        generate_planted_graph(edge_count // 10, edge_count).save(array_path)
    graph = PlantedGraph.load(array_path)
    files = {f"load.{part}_files": f"{edge_count}.{part}" for part in ("vertex", "edge")}
    vertex_file, edge_file = (directory / name for name in files.values())
    if not edge_file.exists():
        options = pyarrow.csv.WriteOptions(
            include_header=False, delimiter=" ", quoting_style="none"
        )
        endpoints = {"source": graph.ids.take(graph.source), "target": graph.ids.take(graph.target)}
        pyarrow.csv.write_csv(pa.table({"id": graph.ids}), vertex_file, options)
        pyarrow.csv.write_csv(pa.table(endpoints), edge_file, options)
    return graph, files


def _time_call(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


if __name__ == "__main__":
    commands = {
        "jobs": measure_job_overhead,
        "cycles": measure_memory_cycles,
        "peaks": measure_load_peaks,
    }
    commands[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
