"""Parameter types and memory estimates that several stages share."""

from typing import Annotated, Literal

from pydantic import Field

from athena_analytics.algorithms.catalogue.stage import StageParams

Direction = Literal["out", "in", "both"]
RoundCount = Annotated[int, Field(ge=1, le=2**31 - 1)]
Seed = Annotated[int, Field(ge=0, le=2**63 - 1)]
NonEmptyString = Annotated[str, Field(min_length=1)]
ForceFlag = Annotated[bool, Field(description="Run even if the estimated time is over 30 minutes.")]


class AllPairsParams(StageParams):
    """The base for stages that search from every vertex, or from a sample of vertices."""

    k: int = Field(
        0, ge=0, description="The number of sampled source vertices. 0 uses all, and is exact."
    )
    seed: Seed = Field(0, description="The random seed of the sample.")
    force: ForceFlag = False

    def uses_edge_lengths(self) -> bool:
        """Return True: shortest paths read weights as lengths."""
        return True

    def estimate_adaptive_sample_bytes(self, vertex_count: int, view_bytes: int) -> int:
        """Estimate the extra bytes of adaptive sampling, or return 0 if `k` is 0.

        It needs more sums for `vertex_count` vertices, and partial copies of a view whose size is
        `view_bytes`.
        """
        return 64 * vertex_count + 2 * view_bytes if self.k else 0


def estimate_view_bytes(vertex_count: int, edge_count: int, *, symmetric: bool = False) -> int:
    """Return the bytes of a weighted CSR view, which stores each edge twice if `symmetric`."""
    entry_count = 2 * edge_count if symmetric else edge_count
    return 8 * vertex_count + 12 * entry_count
