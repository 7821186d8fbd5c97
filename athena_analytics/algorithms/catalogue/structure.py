"""Declarations of the stages for connected components, cores and neighbourhoods."""

from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from athena_analytics.algorithms.catalogue.fields import (
    Direction,
    ForceFlag,
    NonEmptyString,
    RoundCount,
    estimate_view_bytes,
)
from athena_analytics.algorithms.catalogue.stage import Stage, StageParams
from athena_analytics.algorithms.support.filters import list_filter_attributes, parse_filter
from athena_analytics.runtime.parallel import get_thread_count


class ComponentParams(StageParams):
    """The base for the component stages, which always run to completion and ignore `maxGSS`."""

    aliases: ClassVar[dict[str, str | None]] = {"maxGSS": None}


class WccParams(ComponentParams):
    """The parameters of the `wcc` stage."""

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of the union-find forest and the output column."""
        return 64 * vertex_count


class SccParams(ComponentParams):
    """The parameters of the `scc` stage."""

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of the search state, the output column and one view."""
        return 72 * vertex_count + estimate_view_bytes(vertex_count, edge_count)


class KcoreParams(StageParams):
    """The parameters of the `kcore` stage."""

    k: int | None = Field(
        None, ge=0, le=2**31 - 1, description="Also compute each vertex's degree in this k-core."
    )
    self_loops: bool = Field(False, description="Count a self-loop as one neighbour.")

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of the degrees, the queue and the undirected view."""
        return 40 * vertex_count + 16 * edge_count


class TriangleCountParams(StageParams):
    """The parameters of the `triangle_count` stage."""

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of each thread's counts, and of the undirected and oriented views."""
        return (32 + 9 * get_thread_count()) * vertex_count + 20 * edge_count


class ClusteringCoefficientParams(TriangleCountParams):
    """The parameters of the `clustering_coefficient` stage."""

    directed: bool = Field(
        False,
        description="Count an edge between two neighbours as one half unless it is reciprocal, as "
        "LDBC Graphalytics does.",
    )

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of `triangle_count` and, if `directed`, of the directed views."""
        directed_bytes = 24 * edge_count if self.directed else 0
        return super().estimate_memory_bytes(vertex_count, edge_count) + directed_bytes


class JaccardParams(StageParams):
    """The parameters of the `jaccard` stage."""

    source: str | None = Field(
        None,
        description="The id of the vertex to compare with. If unset, each vertex is compared "
        "with all others.",
    )
    k: int = Field(
        1, ge=1, le=1000, description="Without `source`: the maximum number of similar vertices."
    )
    threshold: float = Field(
        0.0, ge=0, le=1, description="Without `source`: the minimum similarity of a listed vertex."
    )
    force: ForceFlag = False

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of the undirected view and, without `source`, of the top-`k` lists."""
        bytes_per_vertex = 40
        if self.source is None:
            bytes_per_vertex += 72 * min(self.k, vertex_count) + 8 * get_thread_count()
        return bytes_per_vertex * vertex_count + 16 * edge_count


def _validate_filter(expression: str) -> str:
    """Return `expression`, or raise a ValueError if it is not a valid filter."""
    parse_filter(expression)
    return expression


_FilterExpression = Annotated[
    NonEmptyString, Field(max_length=2000), AfterValidator(_validate_filter)
]


class KoutAllParams(StageParams):
    """The parameters of the `kout_all` stage."""

    k: RoundCount = Field(2, description="Count the vertices at exactly this distance, in edges.")
    direction: Direction = Field(
        "out", description="Follow edges forwards (`out`), backwards (`in`), or `both` ways."
    )
    filter: _FilterExpression | None = Field(
        None,
        description='Count only vertices that match, as in `level >= 2 && name != "test"`. Numbers '
        "support `==`, `!=`, `<`, `<=`, `>` and `>=`; strings support `==` and `!=`; `&&`, `||`, "
        "`!` and parentheses combine comparisons. A comparison with a missing value is false.",
    )
    force: ForceFlag = False

    def get_vertex_attributes(self) -> tuple[str, ...]:
        """Return the names of the attributes that `filter` reads."""
        return list_filter_attributes(self.filter) if self.filter else ()

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of each thread's search state, and of two views."""
        view_bytes = estimate_view_bytes(
            vertex_count, edge_count, symmetric=self.direction == "both"
        )
        return (32 + 8 * get_thread_count()) * vertex_count + 2 * view_bytes


STAGES = (
    Stage(
        "wcc",
        "Weakly connected components: vertices connected by a path, ignoring edge direction.",
        WccParams,
        {"wcc": "The smallest id in the vertex's component."},
        aliases={"connectedcomponents": {}},
    ),
    Stage(
        "scc",
        "Strongly connected components: vertices that are reachable from each other.",
        SccParams,
        {"scc": "The smallest id in the vertex's component."},
    ),
    Stage(
        "kcore",
        "Core numbers. The k-core is the maximal subgraph whose minimum degree is at least k.",
        KcoreParams,
        {
            "kcore": "The core number: the largest k whose k-core contains the vertex.",
            "kcore_degree": "Only with `k`: the number of neighbours in that core; 0 outside it.",
        },
    ),
    Stage(
        "triangle_count",
        "The triangles at each vertex, ignoring direction, parallel edges and self-loops.",
        TriangleCountParams,
        {"triangle_count": "The number of adjacent pairs among the vertex's neighbours."},
    ),
    Stage(
        "clustering_coefficient",
        "The local clustering coefficient: the edge density among each vertex's neighbours.",
        ClusteringCoefficientParams,
        {
            "clustering_coefficient": "The fraction of pairs of neighbours that are adjacent; 0 "
            "if there is no pair."
        },
    ),
    Stage(
        "jaccard",
        "Jaccard similarity: the intersection over the union of two vertices' neighbour sets.",
        JaccardParams,
        {
            "jaccard": "The similarity to `source` or, if that is unset, to the most similar other "
            "vertex; 0 without a common neighbour.",
            "jaccard_similar": "Only without `source`: each `vertex` with its `similarity`, in "
            "descending order.",
        },
    ),
    Stage(
        "kout_all",
        "The number of vertices at a distance of exactly k edges from each vertex.",
        KoutAllParams,
        {"kout_all": "The number of vertices at distance `k` that match `filter`."},
    ),
)
