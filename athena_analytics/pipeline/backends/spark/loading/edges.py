"""Replace the endpoint ids of the staged edges by vertex positions, and drop dangling edges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from athena_analytics.analysis.schemas import TEXT, get_column_array, to_record_batch
from athena_analytics.graph.arrays import Array, get_arrays
from athena_analytics.graph.hashing import EdgeDigests
from athena_analytics.graph.id_index import IdIndex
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
    read_input_files,
)
from athena_analytics.pipeline.backends.spark.loading.vertices import find_id_shards
from athena_analytics.pipeline.backends.spark.tables import StagedTable, VertexTable
from athena_analytics.sources.edges import EDGES

_SOURCE_COLUMN = EDGES.get_field_index("_from")
_TARGET_COLUMN = EDGES.get_field_index("_to")
_RELATION_COLUMN = EDGES.get_field_index("relation")


class EdgeTotals(NamedTuple):
    """The counts and checksums of a set of edges. Those of disjoint sets add up modulo 2**64."""

    edge_count: int
    dangling_count: int
    untimed_count: int
    endpoint_digest: int
    value_digest: int


def number_edges(
    cluster: Cluster,
    splitters: list[str],
    vertices: VertexTable,
    edge_files: list[InputFile],
    attributes: Sequence[str],
) -> tuple[StagedTable, EdgeTotals, float]:
    """Stage the edges of `edge_files`, with positions in `vertices` as their endpoints.

    The edges are not shuffled. Each task requests the position of each distinct id once, from the
    shard that `splitters` assigns to it, so a hub costs no more than any other vertex.

    Returns:
        The edges with `attributes`, their totals, and the maximum weight.
    """
    files_by_task = assign_files_to_tasks(edge_files, cluster.max_task_edges)
    task_count = len(files_by_task)
    encoded_table = cluster.create_table("encoded-edges", task_count)
    edge_table = cluster.create_table("edges", task_count)

    def request_positions(task: int, _: TaskInput) -> TaskOutput:
        edges = read_input_files(files_by_task[task], append_attribute_fields(EDGES, attributes))
        endpoints = pa.chunked_array(edges["_from"].chunks + edges["_to"].chunks, TEXT)
        encoded = endpoints.dictionary_encode().combine_chunks()
        edges = edges.set_column(_SOURCE_COLUMN, "source", encoded.indices[: len(edges)])
        edges = edges.set_column(_TARGET_COLUMN, "target", encoded.indices[len(edges) :])
        relations = get_column_array(edges, "relation").dictionary_encode()
        encoded_table.write_shard(task, edges.set_column(_RELATION_COLUMN, "relation", relations))
        ids = encoded.dictionary
        codes = np.arange(len(ids), dtype=np.int32)
        requests = {"_id": ids, "task": np.full_like(codes, task), "code": codes}
        return {"requests": ShuffleOutput(find_id_shards(splitters, ids), requests)}

    def look_up_positions(shard: int, inputs: TaskInput) -> TaskOutput:
        tasks, codes = get_arrays(inputs["requests"], "task", "code")
        shard_ids = get_column_array(vertices.read_shard(shard), "_id")
        row_indexes = IdIndex(shard_ids).find_positions(get_column_array(inputs["requests"], "_id"))
        # An unknown id has the row index -1, which selects the appended -1.
        positions = np.append(vertices.list_vertices(shard), np.int32(-1))[row_indexes]
        return {"responses": ShuffleOutput(tasks, {"code": codes, "position": positions})}

    def write_edges(task: int, inputs: TaskInput) -> tuple[EdgeTotals, float]:
        codes, positions = get_arrays(inputs["responses"], "code", "position")
        position_by_code = np.empty_like(positions)
        position_by_code[codes] = positions
        edges, totals = _decode_edges(encoded_table.read_shard(task), position_by_code, vertices)
        edge_table.write_shard(task, edges)
        return totals, float(np.asarray(edges["weight"]).max(initial=0))

    results = cluster.run_job(
        NUMBERING_ACTIVITY,
        (task_count, request_positions),
        (vertices.shard_count, look_up_positions),
        (task_count, write_edges),
    )
    encoded_table.delete_files()
    task_totals, max_weights = zip(*results, strict=True)
    sums = (sum(map(int, values)) % 2**64 for values in zip(*task_totals, strict=True))
    return edge_table, EdgeTotals(*sums), max(max_weights)


def _decode_edges(
    encoded_edges: pa.Table, position_by_code: Array, vertices: VertexTable
) -> tuple[pa.Table, EdgeTotals]:
    """Map the endpoints of `encoded_edges` through `position_by_code`, and compute their totals.

    An edge is dropped if an endpoint has the position -1.
    """
    is_known = position_by_code >= 0
    hash_by_code = np.zeros(len(position_by_code), np.uint64)
    hash_by_code[is_known] = vertices.look_up_column("hash", position_by_code[is_known])
    source_codes, target_codes = get_arrays(encoded_edges, "source", "target")
    edges = encoded_edges.filter(is_known[source_codes] & is_known[target_codes])
    digests = EdgeDigests(hash_by_code)
    digests.add_edges(to_record_batch(edges))
    totals = EdgeTotals(
        edge_count=len(edges),
        dangling_count=len(encoded_edges) - len(edges),
        untimed_count=edges["time"].null_count,
        endpoint_digest=digests.endpoint_digest,
        value_digest=digests.value_digest,
    )
    source_codes, target_codes = get_arrays(edges, "source", "target")
    edges = edges.set_column(_SOURCE_COLUMN, "source", [position_by_code[source_codes]])
    edges = edges.set_column(_TARGET_COLUMN, "target", [position_by_code[target_codes]])
    return edges, totals
