"""Compile the kernels into the installation, by running the job.

numba compiles a kernel when it is first called, and again for other types. So this runs every stage
with weights and without, directed and not, and then runs several times on a graph large enough
for the kernels that only large graphs use. The demo adds those for memories and scopes.
It must start from an empty cache, and fails if it leaves any kernel of the package uncompiled.
"""

import importlib
import json
import random
import tempfile
from pathlib import Path

import numpy as np
from numba.extending import is_jitted

import athena_analytics
from athena_analytics.algorithms.catalogue import get_all_stages
from athena_analytics.pipeline import wiring
from athena_analytics.pipeline.backends.spark.entries import Entries, sum_duplicates_by_row
from athena_analytics.pipeline.backends.spark.stages.triangle_count import _count_common_successors
from athena_analytics.settings.job import JobSettings
from athena_analytics.sources.demo.users import write_demo_graph

REQUIRED_PARAMETERS = {"source": "V/0", "attribute": "name", "start_attribute": "name"}


def compile_job_kernels(directory: Path) -> None:
    """Run the job in `directory` on enough graphs and settings to call every local kernel."""
    params = {
        name: {
            key: REQUIRED_PARAMETERS[key]
            for key, field in stage.params.model_fields.items()
            if field.is_required()
        }
        for name, stage in get_all_stages().items()
    }
    for max_weight in (1, 3):
        graph = directory / f"weights-to-{max_weight}"
        write_graph(graph, 400, max_weight)
        for undirected in (False, True):
            run_on_export(graph, stages=tuple(params), params=params, undirected=undirected)
        variants = {"sssp": params["sssp"] | {"max_rounds": 2}, "betweenness": {"weighted": True}}
        run_on_export(graph, stages=tuple(variants), params=variants)
        write_graph(graph, 30_000, max_weight)
        run_on_export(graph, fresh=True)
        write_graph(graph, 30_500, max_weight)
        run_on_export(graph)
        run_on_export(graph, backend=("precomputed",))
    for days in (60, 90):
        memory = write_demo_graph(directory / "memory", days)
        run_job(graph=memory, state=f"{memory}.db")
    run_job(graph=memory, state=f"{memory}.db", half_life=30)


def compile_spark_kernels() -> None:
    """Call the kernels that only Spark's executors use, on empty input."""
    vertices = np.zeros(0, np.int32)
    offsets = np.zeros(0, np.int64)
    sum_duplicates_by_row(Entries(vertices, vertices, np.zeros(0)), 0)
    _count_common_successors(
        offsets, vertices, offsets, vertices, vertices, offsets, vertices, offsets
    )


def find_uncompiled_kernels() -> list[str]:
    """Return the qualified names of the package's kernels that this process has not compiled."""
    root = Path(athena_analytics.__file__).parent
    names = []
    for file in sorted(root.rglob("*.py")):
        if "kernel" in file.read_text():
            module = ".".join(file.relative_to(root.parent).with_suffix("").parts)
            names += [
                f"{module}.{name}"
                for name, value in vars(importlib.import_module(module)).items()
                if is_jitted(value) and value.__module__ == module and not value.signatures
            ]
    return names


def write_graph(directory: Path, vertex_count: int, max_weight: int) -> None:
    """Write groups of 20 vertices, with some edges between them and weights up to `max_weight`."""
    rng = random.Random(0)
    vertices = (
        {"_key": str(v), "name": f"v{v}", "community_id": v // 20} for v in range(vertex_count)
    )
    edges = (
        {
            "_from": f"V/{v}",
            "_to": f"V/{(v // 20 * 20 + rng.randrange(25)) % vertex_count}",
            "weight": rng.randint(1, max_weight),
            # Only the weighted graph has conversations, which are guessed from the times.
            "created_at": 1_700_000_000 + v // 5 * 3600 if max_weight > 1 else None,
        }
        for v in range(vertex_count)
        for _ in range(6)
    )
    directory.mkdir(exist_ok=True)
    for name, documents in (("V", vertices), ("E", edges)):
        (directory / f"{name}.jsonl").write_text("".join(f"{json.dumps(d)}\n" for d in documents))


def run_on_export(graph: Path, **settings: object) -> None:
    run_job(
        graph=graph, state=f"{graph}.db", vertex_collections="V", edge_collections="E", **settings
    )


def run_job(**settings: object) -> None:
    record = wiring.run_job(JobSettings.from_environment(**settings))
    if record.state != "done":
        raise SystemExit(record.error)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        compile_job_kernels(Path(temporary_directory))
    compile_spark_kernels()
    if uncompiled := find_uncompiled_kernels():
        raise SystemExit(f"These kernels were not compiled: {', '.join(uncompiled)}")
