"""Declarations of the shortest-path centrality stages."""

from typing import Literal, Self

from pydantic import Field, model_validator

from athena_analytics.algorithms.catalogue.fields import (
    AllPairsParams,
    Direction,
    RoundCount,
    Seed,
    estimate_view_bytes,
)
from athena_analytics.algorithms.catalogue.stage import Stage, StageParams
from athena_analytics.runtime.parallel import get_thread_count


class CentralityParams(AllPairsParams):
    """The parameters that `betweenness` and `closeness` share."""

    weighted: bool = Field(False, description="Use each edge's weight as its length, instead of 1.")
    max_rounds: RoundCount | None = Field(
        None, description="The maximum number of edges on a path. Incompatible with `weighted`."
    )
    sample_rate: float = Field(
        1.0,
        ge=0,
        le=1,
        description="Keep each adjacent vertex pair with this probability, and score the "
        "remaining graph. Sampling sources with `k` is far more accurate.",
    )

    @model_validator(mode="after")
    def _reject_weighted_with_max_rounds(self) -> Self:
        if self.weighted and self.max_rounds:
            raise ValueError(
                f"max_rounds={self.max_rounds} limits unweighted paths only; unset it or weighted"
            )
        return self


class BetweennessParams(CentralityParams):
    """The parameters of the `betweenness` stage."""

    direction: Direction = Field(
        "out", description="Follow edges forwards (`out`), backwards (`in`), or `both` ways."
    )
    normalized: bool = Field(
        True, description="Divide by the number of vertex pairs whose paths could contain a vertex."
    )
    normalize_by: Literal["vertices", "reach"] = Field(
        "vertices",
        description="Count those pairs among all `vertices`, or among the maximum number of "
        "vertices that are reachable from one source (`reach`).",
    )
    endpoints: bool = Field(False, description="Also count a path for its two endpoints.")
    last_endpoint: bool = Field(
        True, description="If false, `endpoints` counts a path only for its first vertex."
    )

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of the scores, two views and each thread's shortest-path DAG."""
        view_bytes = estimate_view_bytes(
            vertex_count, edge_count, symmetric=self.direction == "both"
        )
        bytes_per_thread = (56 if self.weighted else 44) * vertex_count + edge_count
        return 48 * vertex_count + 2 * view_bytes + get_thread_count() * bytes_per_thread


class ClosenessParams(CentralityParams):
    """The parameters of the `closeness` stage."""

    direction: Direction = Field(
        "in", description="Measure incoming (`in`), outgoing (`out`) or undirected (`both`) paths."
    )
    wf_improved: bool = Field(
        True,
        description="Scale by the fraction of other vertices that have a path (Wasserman and "
        "Faust), so that the vertices of a small component do not score high.",
    )

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of each thread's distance sums, one view and the adaptive sample."""
        view_bytes = estimate_view_bytes(
            vertex_count, edge_count, symmetric=self.direction == "both"
        )
        sample_bytes = self.estimate_adaptive_sample_bytes(vertex_count, view_bytes)
        return (48 + 60 * get_thread_count()) * vertex_count + view_bytes + sample_bytes


class EffectiveClosenessParams(StageParams):
    """The parameters of the `effective_closeness` stage."""

    direction: Direction = Field(
        "in", description="Measure incoming (`in`), outgoing (`out`) or undirected (`both`) paths."
    )
    precision: int = Field(
        6, ge=4, le=12, description="The base-2 logarithm of the one-byte registers per sketch."
    )
    seed: Seed = Field(0, description="The seed of the sketches' hash function.")
    max_rounds: RoundCount = Field(1000, description="The maximum number of edges on a path.")

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of two sketches per vertex, and two views."""
        view_bytes = estimate_view_bytes(
            vertex_count, edge_count, symmetric=self.direction == "both"
        )
        return (64 + (2 << self.precision)) * vertex_count + 2 * view_bytes


STAGES = (
    Stage(
        "betweenness",
        "Betweenness centrality: the shortest paths through each vertex; exact or sampled.",
        BetweennessParams,
        {
            "betweenness": "The fraction of a pair's shortest paths that contain the vertex, "
            "summed over all pairs."
        },
    ),
    Stage(
        "closeness",
        "Closeness centrality: the inverse mean distance to each vertex; exact or sampled.",
        ClosenessParams,
        {"closeness": "The inverse mean distance of the vertices with a path; 0 if there is none."},
    ),
    Stage(
        "effective_closeness",
        "The mean distance of the other vertices, estimated with HyperLogLog sketches.",
        EffectiveClosenessParams,
        {
            "effective_closeness": "The mean number of edges on a shortest path, so that smaller "
            "is more central; 0 if there is no path.",
            "effective_closeness_reached": "The estimated number of vertices with such a path.",
        },
        aliases={"effectivecloseness": {}},
    ),
)
