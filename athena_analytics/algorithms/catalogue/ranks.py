"""Declarations of the degree and link analysis stages."""

from typing import Annotated, Literal

from pydantic import Field

from athena_analytics.algorithms.catalogue.fields import (
    Direction,
    NonEmptyString,
    RoundCount,
    estimate_view_bytes,
)
from athena_analytics.algorithms.catalogue.stage import Stage, StageParams


class DegreeParams(StageParams):
    """The parameters of the `degree` stage."""

    direction: Direction = Field(
        "both", description="Count incoming edges (`in`), outgoing edges (`out`), or `both`."
    )
    weighted: bool = Field(False, description="Sum edge weights instead of counting edges.")
    normalized: bool = Field(False, description="Divide by the number of other vertices.")

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of the columns and, if `weighted`, of two views."""
        view_bytes = 2 * estimate_view_bytes(vertex_count, edge_count) if self.weighted else 0
        return (48 if self.normalized else 28) * vertex_count + view_bytes


class IterationParams(StageParams):
    """The base for stages that iterate until their scores converge."""

    aliases = StageParams.aliases | {"threshold": "tolerance"}

    tolerance: float = Field(
        1e-9,
        ge=0,
        description="Stop when the scores change by less than this in one round. 0 runs exactly "
        "`max_rounds`.",
    )
    norm: Literal["sum", "max"] = Field(
        "sum", description="Compare `tolerance` with the `sum` or the `max` of absolute changes."
    )
    max_rounds: RoundCount = Field(1000, description="The maximum number of rounds.")


class RandomWalkParams(IterationParams):
    """The base for stages whose scores are the stationary distribution of a random walk."""

    damping: float = Field(
        0.85, ge=0, le=1, description="The probability of following an edge instead of restarting."
    )


class WeightedWalkParams(RandomWalkParams):
    """The parameters that `pagerank` and `personalized_pagerank` share."""

    weighted: bool = Field(True, description="Follow edges in proportion to their weights.")
    weight_attribute: NonEmptyString | None = Field(
        None, description="The edge attribute to use as the weight. A missing value is 1."
    )

    def get_edge_attributes(self) -> tuple[str, ...]:
        """Return `weight_attribute`, if it is set and `weighted` is true."""
        return (self.weight_attribute,) if self.weighted and self.weight_attribute else ()

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of the rank vectors, the matrix and any weights from an attribute."""
        attribute_bytes = 8 * edge_count * len(self.get_edge_attributes())
        matrix_bytes = _estimate_matrix_bytes(vertex_count, edge_count)
        return 40 * vertex_count + matrix_bytes + attribute_bytes


class PagerankParams(WeightedWalkParams):
    """The parameters of the `pagerank` stage."""

    aliases = WeightedWalkParams.aliases | {"sourceField": "start_attribute"}

    start_attribute: NonEmptyString | None = Field(
        None,
        description="The vertex attribute with the initial ranks (seeds). A vertex without a "
        "numeric value starts with its restart weight.",
    )
    restart: Literal["uniform", "collection"] = Field(
        "uniform",
        description="Each vertex's restart weight: 1 divided by the number of all vertices "
        "(`uniform`), or of the vertices in its `collection` (iRank). In iRank, the ranks sum to "
        "the number of collections.",
    )

    def get_vertex_attributes(self) -> tuple[str, ...]:
        """Return `start_attribute`, if it is set."""
        return (self.start_attribute,) if self.start_attribute else ()


class PersonalizedPagerankParams(WeightedWalkParams):
    """The parameters of the `personalized_pagerank` stage."""

    aliases = WeightedWalkParams.aliases | {"sources": "source"}

    source: str | Annotated[tuple[str, ...], Field(min_length=1, max_length=1000)] = Field(
        description="The id of the restart vertex, or several ids with equal restart probability: "
        "a list, or a comma-separated string that is not itself an id."
    )
    direction: Direction = Field(
        "out", description="Follow edges forwards (`out`), backwards (`in`), or `both` ways."
    )
    start: Literal["source", "uniform"] = Field(
        "source", description="The initial distribution of the ranks."
    )

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of `pagerank`, with each edge stored twice for direction `both`."""
        entry_count = 2 * edge_count if self.direction == "both" else edge_count
        return super().estimate_memory_bytes(vertex_count, entry_count)


class HitsParams(IterationParams):
    """The parameters of the `hits` stage."""

    variant: Literal["lanczos", "kleinberg", "pregel"] = Field(
        "lanczos",
        description="`kleinberg` updates the authorities, then the hubs from them. `lanczos` "
        "converges to the same limit in fewer rounds. `pregel` updates both simultaneously, and "
        "may not converge.",
    )
    weighted: bool = Field(True, description="Count each edge in proportion to its weight.")
    normalized: bool = Field(
        True, description="Scale each column to a sum of 1. Otherwise its Euclidean norm is 1."
    )

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of the float64 vectors, the matrix and its transpose."""
        vector_count = 21 if self.variant == "lanczos" else 8
        matrix_bytes = _estimate_matrix_bytes(vertex_count, edge_count)
        return 8 * vector_count * vertex_count + 2 * matrix_bytes


class LinerankParams(RandomWalkParams):
    """The parameters of the `linerank` stage."""

    variant: Literal["paper", "gae", "pregel"] = Field(
        "paper",
        description="`paper` is PageRank on the line graph. `pregel` discards the rank that "
        "reaches a dangling vertex. `gae` ranks each edge by the mean rank of its successor edges.",
    )

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of the rank vectors, the matrix and, for `gae`, a second view."""
        view_bytes = estimate_view_bytes(vertex_count, edge_count) if self.variant == "gae" else 0
        return 80 * vertex_count + _estimate_matrix_bytes(vertex_count, edge_count) + view_bytes


def _estimate_matrix_bytes(vertex_count: int, edge_count: int) -> int:
    """Return the bytes of one view, plus those of the `BlockedMatrix` that is built from it."""
    return estimate_view_bytes(vertex_count, edge_count) + 14 * edge_count


STAGES = (
    Stage(
        "degree",
        "The number of edges at each vertex, including parallel edges.",
        DegreeParams,
        {
            "degree": "The number of edges in `direction`. A self-loop is incoming and outgoing.",
            "degree_in": "The number of incoming edges.",
            "degree_out": "The number of outgoing edges.",
        },
    ),
    Stage(
        "pagerank",
        "PageRank: the stationary distribution of a random walk with restarts.",
        PagerankParams,
        {
            "pagerank": "The rank. Ranks sum to 1. The rank of a dangling vertex, which has no "
            "outgoing weight, is distributed over all vertices."
        },
    ),
    Stage(
        "personalized_pagerank",
        "PageRank of a random walk that always restarts at the source vertices.",
        PersonalizedPagerankParams,
        {"personalized_pagerank": "The rank. Ranks sum to 1; 0 if the vertex is unreachable."},
    ),
    Stage(
        "hits",
        "HITS: authorities, to which good hubs point, and hubs, which point to good authorities.",
        HitsParams,
        {"hits": "The authority score.", "hits_hub": "The hub score."},
        aliases={"hitskleinberg": {"variant": "kleinberg"}},
    ),
    Stage(
        "linerank",
        "A fast alternative to betweenness: the PageRank of the edges, summed per vertex.",
        LinerankParams,
        {"linerank": "The sum of the ranks of the vertex's incoming and outgoing edges."},
    ),
)
