"""The input and the result of a distributed stage, and the summary of a score column."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from athena_analytics.pipeline.backends.spark.cluster import Cluster, TaskInput
from athena_analytics.pipeline.backends.spark.graph import StagedGraph
from athena_analytics.pipeline.backends.spark.matrix import StagedMatrix
from athena_analytics.pipeline.backends.spark.tables import VertexTable


@dataclass(frozen=True)
class StageInputs:
    """The staged data that a stage may read.

    Attributes:
        graph: The vertices and the directed edges.
        adjacency: The undirected matrix of `graph`.
        community_ids: The community id of each vertex, in the column `community`.
        is_undirected: Whether the stage must treat the edges as undirected.
    """

    graph: StagedGraph
    adjacency: StagedMatrix
    community_ids: VertexTable
    is_undirected: bool


@dataclass(frozen=True)
class StagedResult:
    """The result of a stage, whose per-vertex columns are in the staged `table`."""

    table: VertexTable
    rounds: int | None = None
    converged: bool = True
    summary: dict[str, Any] = field(default_factory=dict)


class _ShardScores(NamedTuple):
    max_score: Any
    top_vertex: int
    score_sum: float


def summarise_staged_scores(
    cluster: Cluster, vertices: VertexTable, scores: VertexTable, name: str
) -> dict[str, Any]:
    """Return the `mean` and `max` of column `name` of `scores`, and the id of the `top` vertex.

    The first vertex wins a tie. `vertices` has the ids, and must not be empty.
    """

    def summarise_shard(shard: int, _: TaskInput) -> _ShardScores | None:
        values = scores.read_column(shard, name)
        if not len(values):
            return None
        top_vertex = int(scores.list_vertices(shard)[values.argmax()])
        return _ShardScores(values.max().item(), top_vertex, float(values.sum()))

    results = cluster.run_job(name, (scores.shard_count, summarise_shard))
    shard_scores = [result for result in results if result is not None]
    best = max(shard_scores, key=attrgetter("max_score"))
    mean = sum(result.score_sum for result in shard_scores) / scores.vertex_count
    top_id = vertices.look_up_column("_id", np.array([best.top_vertex]))[0].as_py()
    return {"mean": mean, "max": best.max_score, "top": top_id}
