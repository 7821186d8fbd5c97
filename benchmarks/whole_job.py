"""The whole job, from files to a stored result, each run in a process of its own."""

import compileall
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

import athena_analytics
from athena_analytics.pipeline.loading import memory_estimate
from athena_analytics.pipeline.loading.graph import load_graph, load_vertices
from athena_analytics.runtime.progress import ignore_progress
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.demo import writer
from athena_analytics.sources.files.source import FileSource
from benchmarks import memories
from benchmarks.checks import check_result
from benchmarks.generate import (
    PlantedGraph,
    generate_planted_graph,
    make_ids,
    replace_edges,
    write_export,
)
from benchmarks.processes import BenchmarkError, measure_command
from benchmarks.report import (
    CHANGED_FRACTION,
    RUN_KINDS,
    SCOPES_CHANGED,
    UNCHANGED,
    format_scope_count,
)

COMMAND = [sys.executable, "-m", "athena_analytics"]
SCRIPTS = {"expert": "result.parquet", "usual": "result.jsonl"}
Row = dict[str, Any]
_TIMEOUT_SECONDS = 1800


@dataclass(frozen=True)
class JobBenchmark:
    """Runs contenders in a work directory. Each public method yields a row per measurement."""

    work_directory: Path
    threads: int
    repeats: int

    def measure_generated_graph(
        self, name: str, graph: PlantedGraph, scripts: list[str], *, all_attributes: bool = False
    ) -> Iterator[Row]:
        """Yield our first, unchanged and changed runs on `graph`, and the runs of `scripts`."""
        directory = write_export(
            graph, self.work_directory / "first", all_attributes=all_attributes
        )
        changed = replace_edges(graph)
        later_runs = {
            UNCHANGED: (graph, directory),
            RUN_KINDS[1]: (
                changed,
                write_export(changed, self.work_directory / "later", all_attributes=all_attributes),
            ),
        }
        yield from self._run_contenders(name, graph, directory, scripts, later_runs)

    def measure_imported_graph(self, name: str, graph: PlantedGraph) -> Iterator[Row]:
        """Yield our first run on `graph` with one time for all edges, and the expert's script."""
        directory = write_export(graph, self.work_directory / "first", is_imported=True)
        yield from self._run_contenders(name, graph, directory, ["expert"], {})

    def measure_export(self, directory: Path, scripts: list[str]) -> Iterator[Row]:
        """Yield the runs on the user's export in `directory`, whose later run has no changes."""
        graph = self._read_graph(directory)
        yield from self._run_contenders(
            str(directory), graph, directory, scripts, {UNCHANGED: (graph, directory)}
        )

    def replay_scopes(self, scope_count: int) -> Iterator[Row]:
        """Yield our runs on `scope_count` replayed users, and the expert's script."""
        versions = []
        for name, fraction in (("first", 0), ("later", CHANGED_FRACTION)):
            directory = self.work_directory / name
            shutil.rmtree(directory, ignore_errors=True)
            scopes = memories.generate_scopes(scope_count, changed_fraction=fraction)
            writer.write_export(directory, scopes)
            versions.append((self._read_graph(directory), directory))
        later_runs = {UNCHANGED: versions[0], SCOPES_CHANGED: versions[1]}
        yield from self._run_contenders(
            format_scope_count(scope_count), *versions[0], ["expert"], later_runs
        )

    def measure_shapes(self, count: int) -> Iterator[Row]:
        """Yield our first run on each worst-case shape, with about `count` vertices."""
        ids = make_ids(count + 1)
        others = np.arange(1, count + 1, dtype=np.int32)
        path_order = np.random.default_rng(0).permutation(count + 1).astype(np.int32)
        ones = np.ones(count)
        empty = np.empty(0, np.int32)
        graphs = {
            "one hub": PlantedGraph(ids, others, np.zeros_like(others), ones, empty),
            "long path": PlantedGraph(ids, path_order[:-1], path_order[1:], ones, empty),
            "singletons": PlantedGraph(ids, empty, empty, np.empty(0), empty),
            "long keys": generate_planted_graph(count // 4, count, key_length=254),
            "dense": generate_planted_graph(count // 50, 2 * count),
        }
        for name, graph in graphs.items():
            directory = write_export(graph, self.work_directory / "first")
            yield _measure_row(
                "shape",
                name,
                "first night",
                self._measure_job,
                graph,
                directory,
                self._create_state_path(),
            )

    def measure_compilation(self) -> Iterator[Row]:
        """Yield a tiny run with an empty kernel cache, and the same run with a warm one."""
        directory = write_export(
            generate_planted_graph(1000, 10_000), self.work_directory / "first"
        )
        cache = str(self.work_directory / "kernels")
        for name in ("tiny run, compiling", "tiny run, compiled"):
            command = [*COMMAND, "run", "--graph", directory, "--state", self._create_state_path()]
            yield _measure_row("start", name, "ours", _time_command, command, NUMBA_CACHE_DIR=cache)

    def measure_start_up(self) -> Iterator[Row]:
        """Yield the times of small commands, beside `import numpy` as a measure of the machine."""
        commands = {
            "import numpy": [sys.executable, "-c", "import numpy"],
            "--help": [*COMMAND, "--help"],
            "demo": [*COMMAND, "demo"],
        }
        scratch = str(self.work_directory)  # The demo leaves its files behind.
        _measure_row("start", "demo", "ours", _time_command, commands["demo"], TMPDIR=scratch)
        for _ in range(self.repeats):
            for name, command in commands.items():
                yield _measure_row("start", name, "ours", _time_command, command, TMPDIR=scratch)

    def warm_up(self) -> None:
        """Compile the kernels that the runs use, so that no measurement includes compilation."""
        # pip has done this for the peers' libraries, but does not for an editable installation.
        compileall.compile_dir(athena_analytics.__path__[0], quiet=2)
        for all_attributes in (False, True):
            graph = generate_planted_graph(5000, 50_000)
            state = self._create_state_path()
            for version in (graph, replace_edges(graph)):
                self._measure_job(
                    version,
                    write_export(
                        version, self.work_directory / "first", all_attributes=all_attributes
                    ),
                    state,
                )

    def _read_graph(self, directory: Path) -> PlantedGraph:
        source = FileSource(directory, Selection(), self.threads)
        graph, _ = load_graph(
            source, load_vertices(source, (), ignore_progress), (), ignore_progress
        )
        weight = np.ones(graph.edge_count) if graph.weight is None else graph.weight
        return PlantedGraph(graph.ids, graph.source, graph.target, weight, np.empty(0))

    def _run_contenders(
        self,
        name: str,
        graph: PlantedGraph,
        directory: Path,
        scripts: list[str],
        later_runs: dict[str, tuple[PlantedGraph, Path]],
    ) -> Iterator[Row]:
        for _ in range(self.repeats):
            state = self._create_state_path()
            yield _measure_row(
                "job", name, "first night", self._measure_job, graph, directory, state
            )
            for version, changed in later_runs.items():
                yield _measure_row(
                    "job", name, version, self._measure_job, *changed, self._copy_state(state)
                )
            for script in scripts:
                yield _measure_row(
                    "job", name, script, self._measure_script, graph, directory, script
                )

    def _measure_job(self, graph: PlantedGraph, directory: Path, state: Path) -> Row:
        flags = ["--graph", directory, "--state", state, "--json", "--threads", self.threads]
        _load_page_cache(directory, state.parent)
        seconds, peak, stdout, written = measure_command(
            [*COMMAND, "run", *flags], _TIMEOUT_SECONDS
        )
        record = json.loads(stdout)
        result_path = self.work_directory / "result.parquet"
        result_path.unlink(missing_ok=True)
        measure_command(
            [*COMMAND, "export", "--state", state, "--out", result_path], _TIMEOUT_SECONDS
        )
        quality = check_result(graph, result_path)
        # The record of several scopes has the mean of their modularities, not the whole graph's.
        is_inconsistent = (
            record["scope_count"] == 1 and abs(quality - (record["modularity"] or 0)) > 1e-4
        )
        if record["backend"] != "local" or is_inconsistent:
            raise BenchmarkError("the run record does not describe the stored result")
        size = FileSource(directory, Selection(), self.threads).estimate_graph_size()
        loads_whole_graph = not record["reading"] and record["scope_count"] == 1
        return {
            "seconds": seconds,
            "peak": peak,
            "bytes": written,
            "modularity": quality,
            **(
                {"estimate": memory_estimate.estimate_peak_bytes(size)} if loads_whole_graph else {}
            ),
            "size": asdict(size),
            **{field: record[field] for field in ("timings", "written")},
        }

    def _measure_script(self, graph: PlantedGraph, directory: Path, name: str) -> Row:
        result_path = self.work_directory / SCRIPTS[name]
        result_path.unlink(missing_ok=True)
        script = Path(__file__).parent / "scripts" / f"{name}.py"
        command = [sys.executable, script, directory, result_path, self.threads]
        _load_page_cache(directory)
        seconds, peak, *_ = measure_command(command, _TIMEOUT_SECONDS)
        return {"seconds": seconds, "peak": peak, "modularity": check_result(graph, result_path)}

    def _copy_state(self, state: Path) -> Path:
        """Return a copy of `state`, so that every later run starts from the first result."""
        directory = self.work_directory / "copy"
        shutil.rmtree(directory, ignore_errors=True)
        shutil.copytree(state.parent, directory)
        os.sync()  # The kernel counts a write to a page only if that page was clean.
        return directory / state.name

    def _create_state_path(self) -> Path:
        directory = self.work_directory / "state"
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        return directory / "state.db"


def _load_page_cache(*directories: Path) -> None:
    """Read the files in `directories`, which may have been evicted from the page cache."""
    for file in (
        file for directory in directories for file in directory.iterdir() if file.is_file()
    ):
        with file.open("rb") as stream:
            while stream.read(1 << 20):
                pass


def _time_command(command: list[object], **environment: str) -> Row:
    return {"seconds": measure_command(command, _TIMEOUT_SECONDS, **environment).seconds}


def _measure_row(
    part: str, case: str, contender: str, run: Callable[..., Row], *args: Any, **environment: str
) -> Row:
    """Return the row for `run(*args)`, which has `error` if that fails."""
    try:
        outcome = run(*args, **environment)
    except BenchmarkError as error:
        outcome = {"error": str(error)}
    return {"part": part, "case": case, "contender": contender, **outcome}
