"""Declarations of the stages that maximise modularity, with no cohesion threshold."""

from pydantic import Field

from athena_analytics.algorithms.catalogue.fields import NonEmptyString, RoundCount, Seed
from athena_analytics.algorithms.catalogue.stage import Stage, StageParams
from athena_analytics.runtime.parallel import get_thread_count


class LouvainParams(StageParams):
    """The parameters of the `louvain` stage."""

    resolution: float = Field(
        1.0,
        ge=0,
        le=1e9,
        description="The modularity resolution. Higher values yield more and smaller communities.",
    )
    weighted: bool = Field(
        True, description="Use edge weights. Otherwise every edge, parallel or not, has weight 1."
    )
    weight_attribute: NonEmptyString | None = Field(
        None, description="The edge attribute to use as the weight. A missing value is 1."
    )
    seed: Seed = Field(0, description="The random seed of the order in which vertices are visited.")
    max_levels: RoundCount = Field(100, description="The maximum number of levels.")
    max_sweeps: RoundCount = Field(
        100, description="The maximum number of sweeps over the vertices of one level."
    )
    tolerance: float = Field(
        1e-7, ge=0, description="Stop after a level whose modularity gain is at most this."
    )

    def get_edge_attributes(self) -> tuple[str, ...]:
        """Return `weight_attribute`, if it is set and `weighted` is true."""
        return (self.weight_attribute,) if self.weighted and self.weight_attribute else ()

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of the levels and of each thread's weight accumulator."""
        bytes_per_edge = 28 if self.weight_attribute else 20
        return (48 + 12 * get_thread_count()) * vertex_count + bytes_per_edge * edge_count


class LeidenParams(LouvainParams):
    """The parameters of the `leiden` stage."""

    passes: RoundCount = Field(
        20, description="The maximum number of passes. Each starts from the previous result."
    )
    tolerance: float = Field(
        1e-3, ge=0, description="Stop after a pass whose modularity gain is at most this."
    )

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of `louvain`, plus the subgraphs that refinement copies."""
        return super().estimate_memory_bytes(vertex_count, edge_count) + 8 * edge_count


STAGES = (
    Stage(
        "louvain",
        "Communities of high modularity, by the Louvain method.",
        LouvainParams,
        {
            "louvain": "The community, numbered from 0.",
            "louvain_levels": "The community at each level, from the finest to `louvain` itself.",
        },
    ),
    Stage(
        "leiden",
        "Connected communities of high modularity, by the Leiden method.",
        LeidenParams,
        {
            "leiden": "The community, numbered from 0.",
            "leiden_levels": "The subgroup at each level, from the finest to `leiden` itself.",
        },
    ),
)
