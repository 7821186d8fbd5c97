"""Benchmarks this package and its peers in turn, on one machine. See docs/performance.md."""

import argparse
import json
import os
import platform
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from athena_analytics.errors import AnalyticsError
from athena_analytics.runtime import resource_limits as machine
from benchmarks.generate import PlantedGraph, generate_planted_graph, generate_power_law_graph
from benchmarks.kernels.comparison import KERNEL_TARGETS, KernelBenchmark
from benchmarks.memories import list_memory_files
from benchmarks.report import Results, format_edge_count, render_report
from benchmarks.scope_lookups import time_lookups
from benchmarks.whole_job import JobBenchmark
lazy from benchmarks.plot import draw_results

PARTS = (
    "scopes",
    "lookups",
    "job",
    "attributes",
    "imported",
    "kernels",
    "threads",
    "shapes",
    "start",
    "compile",
)
_VERSIONS = ("athena-analytics", "numba", "duckdb", "pyarrow", "networkit", "igraph", "scipy")


def main() -> int:
    args = _create_parser().parse_args()
    if not all(map(find_spec, ("networkit", "igraph", "matplotlib"))):
        sys.exit("The peers are not installed; run `make bench`, or install the extra [bench].")
    results_path = args.out / "results.json"
    if not args.report:
        args.out.mkdir(parents=True, exist_ok=True)
        _run_and_save(args, results_path)
    results = Results(json.loads(results_path.read_text()))
    text = render_report(results)
    print(text)
    (args.out / "results.md").write_text(text)
    draw_results(results, args.out / "performance.png")
    return any("error" in row for row in results.rows)


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add_argument = parser.add_argument
    add_argument(
        "directories", nargs="*", type=Path, help="exports on which to run the whole job too"
    )
    add_argument(
        "--parts", nargs="*", choices=PARTS, default=PARTS, help="what to run on generated graphs"
    )
    add_argument(
        "--edges",
        nargs="+",
        type=_parse_positive_int,
        default=[10**5, 10**6, 10**7],
        help="edge counts of the generated graphs",
    )
    add_argument(
        "--scopes",
        type=_parse_positive_int,
        default=5000,
        help="users in the graph of Athena's shape",
    )
    add_argument(
        "--kernels",
        nargs="+",
        choices=KERNEL_TARGETS,
        default=[*KERNEL_TARGETS],
        metavar="NAME",
        help="kernels to compare",
    )
    add_argument(
        "--threads",
        type=_parse_positive_int,
        default=machine.get_cpu_count(),
        help="thread count for every implementation",
    )
    add_argument(
        "--repeats", type=_parse_positive_int, default=3, help="repetitions of each measurement"
    )
    add_argument(
        "--limit",
        type=_parse_positive_int,
        default=60,
        help="seconds after which a kernel is stopped",
    )
    add_argument(
        "--screening-edges",
        type=_parse_positive_int,
        default=10**6,
        help="size at which all peers are screened",
    )
    add_argument(
        "--usual-edges", type=int, default=10**6, help="largest size for the slow usual script"
    )
    add_argument("--out", type=Path, default=Path("build/bench"), help="directory for the results")
    add_argument(
        "--report", action="store_true", help="only print and draw the results in --out again"
    )
    return parser


def _parse_positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def _run_and_save(args: argparse.Namespace, results_path: Path) -> None:
    """Run the selected parts, and save the rows to `results_path` after each one."""
    args.edges.sort()
    args.screening_edges = min(args.screening_edges, args.edges[-1])
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(args.threads)
    setup = {
        "machine": f"{platform.machine()} with {machine.get_cpu_count()} cores",
        "python": platform.python_version(),
        **{name: version(name) for name in _VERSIONS},
        **{
            name: getattr(args, name) for name in ("threads", "repeats", "edges", "screening_edges")
        },
    }
    rows = []
    start = time.monotonic()
    results_path.write_text(json.dumps({"setup": setup, "rows": rows}))
    with tempfile.TemporaryDirectory(prefix="athena-bench-") as work_directory:
        for row in _run_parts(args, Path(work_directory)):
            rows.append(row)
            results_path.write_text(json.dumps({"setup": setup, "rows": rows}, indent=1))
            outcome = f"{row['seconds']:.2f} s" if "seconds" in row else row.get("error", "stopped")
            description = f"{row['part']}, {row['case']}, {row['contender']}"
            print(f"[{time.monotonic() - start:4.0f} s] {description}: {outcome}", file=sys.stderr)


def _run_parts(args: argparse.Namespace, work_directory: Path) -> Iterator[dict[str, Any]]:
    jobs = JobBenchmark(work_directory, args.threads, args.repeats)
    kernel_benchmark = KernelBenchmark(work_directory, args.threads, args.repeats, args.limit)
    parts = set(args.parts)
    max_edge_count = args.edges[-1]
    if args.directories or parts & {"scopes", "lookups", "job", "attributes", "imported", "shapes"}:
        jobs.warm_up()
    for directory in args.directories:
        yield from jobs.measure_export(directory, ["expert", "usual"])
    if parts & {"scopes", "lookups"} and not list_memory_files():
        print("Skipping Athena's shape: set ATHENA_ANALYTICS_TEST_DATA.", file=sys.stderr)
        parts -= {"scopes", "lookups"}
    if "scopes" in parts:
        yield from jobs.replay_scopes(args.scopes)
    if "lookups" in parts:
        yield from time_lookups(
            work_directory / "lookups", [max(args.scopes // 10, 1), args.scopes]
        )
    if "job" in parts:
        for edge_count in args.edges:
            scripts = ["expert", "usual"] if edge_count <= args.usual_edges else ["expert"]
            yield from jobs.measure_generated_graph(
                format_edge_count(edge_count), _generate_graph(edge_count), scripts
            )
    if "attributes" in parts:
        name = f"{format_edge_count(max_edge_count)}, all attributes"
        yield from jobs.measure_generated_graph(
            name, _generate_graph(max_edge_count), ["expert"], all_attributes=True
        )
    if "imported" in parts:
        graph = generate_power_law_graph(max(max_edge_count // 10, 1), max_edge_count)
        name = f"{format_edge_count(max_edge_count)}, power law"
        yield from jobs.measure_imported_graph(name, graph)
    if "start" in parts:
        yield from jobs.measure_start_up()
    if "threads" in parts:
        yield from kernel_benchmark.compare_thread_counts(_generate_graph(max_edge_count))
    if "kernels" in parts:
        yield from kernel_benchmark.compare_kernels(
            args.kernels, _generate_graph(args.screening_edges), _generate_graph(max_edge_count)
        )
    if "shapes" in parts:
        yield from jobs.measure_shapes(max(100, max_edge_count // 10))
    if "compile" in parts:
        yield from jobs.measure_compilation()


def _generate_graph(edge_count: int) -> PlantedGraph:
    return generate_planted_graph(max(100, edge_count // 10), edge_count)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (AnalyticsError, FileNotFoundError) as error:
        sys.exit(str(error))
