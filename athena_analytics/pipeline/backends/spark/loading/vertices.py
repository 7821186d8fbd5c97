"""Sort the vertices by id with a sample sort, which yields the same positions as `local`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import STORED_ENTITIES, TEXT, VERTICES, get_column_array
from athena_analytics.analysis.summaries import list_id_collections
from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.graph.arrays import Array
from athena_analytics.graph.hashing import hash_ids
from athena_analytics.graph.id_order import validate_unique_ids
from athena_analytics.pipeline.backends.spark.cluster import (
    Cluster,
    ShuffleOutput,
    TaskInput,
    TaskOutput,
)
from athena_analytics.pipeline.backends.spark.graph import NUMBERING_ACTIVITY
from athena_analytics.pipeline.backends.spark.loading.input_files import (
    InputFile,
    append_attribute_fields,
    assign_files_to_tasks,
    count_file_rows,
    read_input_files,
)
from athena_analytics.pipeline.backends.spark.loading.reading import StagedSource
from athena_analytics.pipeline.backends.spark.tables import StagedTable, VertexTable

_MAX_VERTICES = 2**31 - 1
_SAMPLES_PER_SHARD = 256


class ShardSummary(NamedTuple):
    """The size of a vertex shard, the sum of its id hashes, and its collection names if known."""

    vertex_count: int
    digest: int
    collection_names: list[str] | None


def choose_splitters(cluster: Cluster, source: StagedSource) -> list[str]:
    """Return the first id of each vertex shard except the first, from a sample of `source`.

    Every edge task later sends a shard one lookup request per distinct endpoint in it. A graph with
    more edges per vertex therefore gets smaller shards, so that the requests fit one task.

    Raises:
        InputError: The vertex positions would not fit in int32.
    """
    vertex_count = count_file_rows(source.vertex_files)
    edge_count = count_file_rows(source.edge_files)
    if vertex_count > _MAX_VERTICES:
        raise InputError(
            f"The graph has {vertex_count:,} vertices, and the limit is {_MAX_VERTICES:,}.",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    edge_task_count = len(assign_files_to_tasks(source.edge_files, cluster.max_task_edges))
    max_request_count = min(2 * edge_count, edge_task_count * vertex_count)
    shard_count = max(
        math.ceil(vertex_count / cluster.max_task_vertices),
        math.ceil(max_request_count / cluster.max_task_entries),
    )
    if shard_count <= 1:
        return []
    files_by_task = assign_files_to_tasks(source.vertex_files, cluster.max_task_vertices)

    def sample_ids(task: int, _: TaskInput) -> list[str]:
        ids = read_input_files(files_by_task[task], pa.schema([VERTICES.field("_id")]))["_id"]
        sample_size = _SAMPLES_PER_SHARD * shard_count * len(ids) // vertex_count + 1
        indexes = np.random.default_rng(task).integers(len(ids), size=sample_size)
        return list(ids.take(indexes).to_pylist())

    task_samples = cluster.run_job(NUMBERING_ACTIVITY, (len(files_by_task), sample_ids))
    sample = sorted(vertex_id for ids in task_samples for vertex_id in ids)
    return [sample[len(sample) * shard // shard_count] for shard in range(1, shard_count)]


def sort_vertices(
    cluster: Cluster,
    splitters: list[str],
    vertex_files: list[InputFile],
    stored_files: list[InputFile],
    attributes: Sequence[str],
) -> tuple[VertexTable, StagedTable, list[ShardSummary]]:
    """Shard the rows of `vertex_files` and `stored_files` by `splitters`, and sort the vertices.

    Returns:
        The sorted vertices with `attributes`, the stored entities, and a summary of each shard.

    Raises:
        InputError: A vertex id occurs more than once.
    """
    shard_count = len(splitters) + 1
    vertex_table = cluster.create_table("vertices", shard_count)
    stored_table = cluster.create_table("stored", shard_count)
    vertex_files_by_task = assign_files_to_tasks(vertex_files, cluster.max_task_vertices)
    stored_files_by_task = assign_files_to_tasks(stored_files, cluster.max_task_vertices)

    def route_rows(
        task: int, files_by_task: list[list[InputFile]], schema: pa.Schema
    ) -> ShuffleOutput:
        files = files_by_task[task] if task < len(files_by_task) else []
        rows = read_input_files(files, schema)
        return ShuffleOutput(find_id_shards(splitters, rows["_id"]), rows)

    def route_vertices(task: int, _: TaskInput) -> TaskOutput:
        vertex_schema = append_attribute_fields(VERTICES, attributes)
        return {
            "vertices": route_rows(task, vertex_files_by_task, vertex_schema),
            "stored": route_rows(task, stored_files_by_task, STORED_ENTITIES),
        }

    def sort_shard(shard: int, inputs: TaskInput) -> ShardSummary:
        rows = inputs["vertices"].sort_by("_id")
        ids = get_column_array(rows, "_id")
        validate_unique_ids(ids)
        hashes = hash_ids(ids)
        rows = rows.append_column("scope", pa.nulls(len(rows), TEXT))
        vertex_table.write_shard(shard, rows.append_column("hash", [hashes]))
        stored_table.write_shard(shard, inputs["stored"])
        return ShardSummary(len(rows), int(hashes.sum()), list_id_collections(ids))

    task_count = max(len(vertex_files_by_task), len(stored_files_by_task))
    summaries = cluster.run_job(
        NUMBERING_ACTIVITY, (task_count, route_vertices), (shard_count, sort_shard)
    )
    bounds = np.cumsum([0, *(summary.vertex_count for summary in summaries)])
    return VertexTable(vertex_table.directory, shard_count, bounds), stored_table, summaries


def find_id_shards(splitters: list[str], ids: pa.Array) -> Array:
    """Return the shard of each of `ids`, which is the number of `splitters` that are at most it."""
    return np.asarray(pc.search_sorted(pa.array(splitters, ids.type), ids, side="right"), np.int64)
