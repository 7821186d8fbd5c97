"""Declarations of the shortest-path stages."""

from typing import Self

from pydantic import Field, model_validator

from athena_analytics.algorithms.catalogue.fields import (
    AllPairsParams,
    Direction,
    RoundCount,
    estimate_view_bytes,
)
from athena_analytics.algorithms.catalogue.stage import Stage, StageParams
from athena_analytics.runtime.parallel import get_thread_count
from athena_analytics.settings.base import Names


class BfsParams(StageParams):
    """The parameters of the `bfs` stage."""

    source: str = Field(description="The id of the source vertex.")
    direction: Direction = Field(
        "out", description="Follow edges forwards (`out`), backwards (`in`), or `both` ways."
    )
    max_rounds: RoundCount | None = Field(
        None, description="The maximum number of edges on a path."
    )

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of the depths, the queue and one view."""
        view_bytes = estimate_view_bytes(
            vertex_count, edge_count, symmetric=self.direction == "both"
        )
        return 32 * vertex_count + view_bytes


class SsspParams(BfsParams):
    """The parameters of the `sssp` stage."""

    weighted: bool = Field(True, description="Use each edge's weight as its length, instead of 1.")

    def uses_edge_lengths(self) -> bool:
        """Return True: shortest paths read weights as lengths."""
        return True

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of `bfs`, plus one float64 distance per vertex."""
        return 8 * vertex_count + super().estimate_memory_bytes(vertex_count, edge_count)


class ApspParams(AllPairsParams):
    """The parameters of the `apsp` stage."""

    direction: Direction = Field(
        "out", description="Measure incoming (`in`), outgoing (`out`) or undirected (`both`) paths."
    )
    weighted: bool = Field(True, description="Use each edge's weight as its length, instead of 1.")
    landmarks: Names = Field(
        (),
        max_length=1000,
        description="The ids of the only target vertices. The distance to each is listed. "
        "Incompatible with `k`.",
    )

    @model_validator(mode="after")
    def _reject_landmarks_with_k(self) -> Self:
        if self.landmarks and self.k:
            raise ValueError(f"landmarks and k={self.k} are mutually exclusive; unset one")
        return self

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of the distance sums and lists, one view and the adaptive sample."""
        view_bytes = estimate_view_bytes(
            vertex_count, edge_count, symmetric=self.direction == "both"
        )
        sample_bytes = self.estimate_adaptive_sample_bytes(vertex_count, view_bytes)
        bytes_per_vertex = 48 + 56 * get_thread_count() + 9 * len(self.landmarks)
        return bytes_per_vertex * vertex_count + view_bytes + sample_bytes


STAGES = (
    Stage(
        "bfs",
        "Breadth-first search: the minimum number of edges from a source to each vertex.",
        BfsParams,
        {"bfs": "The number of edges from `source`, which has 0; null if unreachable."},
    ),
    Stage(
        "sssp",
        "Single-source shortest paths: the distance from a source to each vertex.",
        SsspParams,
        {"sssp": "The distance from `source`, which has 0; null if unreachable."},
    ),
    Stage(
        "apsp",
        "All-pairs shortest paths, summarised per vertex; exact, sampled or to landmarks.",
        ApspParams,
        {
            "apsp": "The mean distance to the other reachable targets; null if there is none.",
            "apsp_reached": "The number of those targets. By default every vertex is a target. "
            "With `k` the targets are a sample, which is larger for a vertex that reaches few.",
            "apsp_eccentricity": "The maximum distance to those targets; 0 if there is none.",
            "apsp_distances": "Only with `landmarks`: the distance to each; null if unreachable.",
        },
    ),
)
