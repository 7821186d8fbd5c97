"""Copy a `Source` to the staging directory: on executors if it can be split, else on the driver."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT, VERTICES, format_attribute_column
from athena_analytics.graph.hashing import hash_ids
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleOutput,
    TaskInput,
    TaskOutput,
)
from athena_analytics.pipeline.backends.spark.loading.input_files import (
    InputFile,
    assign_files_to_tasks,
    read_input_files,
    write_input_files,
)
from athena_analytics.runtime.filesystems import Location, Url
from athena_analytics.runtime.progress import Progress, ignore_progress
from athena_analytics.sources.source import Source

_ACTIVITY = "reading the graph"
_JSON_BYTES_PER_EDGE = 128  # An estimate.
_MIN_PART_BYTES = 1 << 20  # A smaller part does not justify a task.


class StagedSource(NamedTuple):
    """The files of `VERTICES` rows and of `EDGES` rows, and the readers' diagnostics."""

    vertex_files: list[InputFile]
    edge_files: list[InputFile]
    diagnostics: list[Any]


def stage_source(
    cluster: Cluster,
    source: Source,
    directory: Location,
    vertex_attributes: Sequence[str],
    edge_attributes: Sequence[str],
) -> StagedSource:
    """Write all of `source` to `directory`, with `vertex_attributes` and `edge_attributes`."""
    max_vertices = cluster.max_task_vertices
    max_edges = cluster.max_task_edges
    parts = source.split_into_parts(max(_JSON_BYTES_PER_EDGE * max_edges, _MIN_PART_BYTES))
    if parts is None:
        write_files = partial(write_input_files, directory=directory, progress=cluster.progress)
        vertex_files = write_files(source.iter_vertices(vertex_attributes), max_rows=max_vertices)
        edge_files = write_files(source.iter_edges(edge_attributes), max_rows=max_edges)
        return StagedSource(vertex_files, edge_files, [])
    readers = [(reader, vertex_attributes) for reader in parts.vertex_readers]
    readers += [(reader, edge_attributes) for reader in parts.edge_readers]

    def stage_part(task: int, _: TaskInput, progress: Progress = ignore_progress) -> StagedSource:
        reader, attributes = readers[task]
        staged = StagedSource([], [], [])
        write_files = partial(write_input_files, directory=directory, progress=progress)

        def read_batches() -> Iterator[pa.RecordBatch]:
            diagnostics = yield from reader(attributes)
            staged.diagnostics.append(diagnostics)

        def read_edge_batches() -> Iterator[pa.RecordBatch]:
            """Yield the reader's edge batches, and write its vertex batches to separate files."""
            vertex_batches = []
            for batch in read_batches():
                if "_from" in batch.schema.names:
                    yield batch
                    continue
                vertex_batches.append(batch)
                if sum(map(len, vertex_batches)) >= max_vertices:
                    staged.vertex_files.extend(write_files(vertex_batches, max_rows=max_vertices))
                    vertex_batches.clear()
            staged.vertex_files.extend(write_files(vertex_batches, max_rows=max_vertices))

        if task < len(parts.vertex_readers):
            staged.vertex_files.extend(write_files(read_batches(), max_rows=max_vertices))
        else:
            staged.edge_files.extend(write_files(read_edge_batches(), max_rows=max_edges))
        return staged

    if readers and _can_executors_read(source, directory):
        staged_parts = cluster.run_job(_ACTIVITY, (len(readers), stage_part))
    else:
        staged_parts = [stage_part(task, {}, cluster.progress) for task in range(len(readers))]
    vertex_files = [file for part in staged_parts for file in part.vertex_files]
    edge_files = [file for part in staged_parts for file in part.edge_files]
    diagnostics = [item for part in staged_parts for item in part.diagnostics]
    if parts.has_implicit_vertices:
        vertex_files = _stage_distinct_vertices(
            cluster, directory, edge_files + vertex_files, vertex_attributes
        )
    return StagedSource(vertex_files, edge_files, diagnostics)


def _can_executors_read(source: Source, staging: Location) -> bool:
    """Return whether executors can open `source`. If `staging` is a URL, they share no disk."""
    if not isinstance(staging, Url):
        return True
    return not any(isinstance(location, Path) for location in source.list_files())


def _stage_distinct_vertices(
    cluster: Cluster, directory: Location, files: list[InputFile], attributes: Sequence[str]
) -> list[InputFile]:
    """Write one vertex per distinct id in `files`, which may contain edges or vertices.

    The name and all `attributes` of the vertices are null.
    """
    files_by_task = assign_files_to_tasks(files, cluster.max_task_edges)
    task_count = len(files_by_task)
    max_vertices = cluster.max_task_vertices

    def route_ids(task: int, _: TaskInput) -> TaskOutput:
        chunks = []
        for file in files_by_task[task]:
            id_names = ("_from", "_to") if "_from" in file.schema.names else ("_id",)
            rows = read_input_files([file], pa.schema(dict.fromkeys(id_names, TEXT)))
            chunks += [chunk for column in rows.columns for chunk in column.chunks]
        ids = pc.unique(pa.chunked_array(chunks, TEXT))
        receivers = (hash_ids(ids) % np.uint64(task_count)).astype(np.int64)
        return {"ids": ShuffleOutput(receivers, {"_id": ids})}

    def write_vertices(_task: int, inputs: TaskInput) -> list[InputFile]:
        ids = pc.unique(inputs["ids"]["_id"])
        columns = {field.name: pa.nulls(len(ids), field.type) for field in VERTICES} | {"_id": ids}
        columns |= {
            format_attribute_column(name): pa.nulls(len(ids), pa.json_()) for name in attributes
        }
        return write_input_files(
            [pa.record_batch(columns)], directory, max_vertices, ignore_progress
        )

    file_lists = cluster.run_job(_ACTIVITY, (task_count, route_ids), (task_count, write_vertices))
    return list(chain.from_iterable(file_lists))
