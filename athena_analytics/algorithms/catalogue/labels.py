"""Declarations of the stages that propagate labels, or measure their distribution."""

from typing import Literal

from pydantic import Field

from athena_analytics.algorithms.catalogue.fields import (
    Direction,
    NonEmptyString,
    RoundCount,
    Seed,
    estimate_view_bytes,
)
from athena_analytics.algorithms.catalogue.stage import Stage, StageParams
from athena_analytics.runtime.parallel import get_thread_count

# The job attaches the current run's communities under this name, so it is never loaded.
COMMUNITY_ATTRIBUTE = "community_id"


class VotingParams(StageParams):
    """The parameters that label propagation and SLPA share. Both ignore direction and loops."""

    weighted: bool = Field(
        False, description="Weight a neighbour's vote by the total weight of its edges."
    )
    repeats: bool = Field(
        False,
        description="Count a neighbour's vote once per edge, so twice for a reciprocal pair. "
        "`weighted` implies this.",
    )
    seed: Seed = Field(0, description="The seed of every random choice.")


class LabelPropagationParams(VotingParams):
    """The parameters of the `label_propagation` stage."""

    synchronous: bool = Field(
        False,
        description="Update all vertices at once, which can oscillate indefinitely. Otherwise "
        "they are updated in random order.",
    )
    ties: Literal["random", "smallest", "smallest_or_own"] = Field(
        "random",
        description="The tie-break among the most frequent labels: `random` keeps the current "
        "label if it is tied, and otherwise draws one; `smallest` selects the smallest; "
        "`smallest_or_own` also considers the current label if no label has more than one vote.",
    )
    start_attribute: NonEmptyString | None = Field(
        None,
        description="The vertex attribute with the initial labels; by default, the ids. A vertex "
        "without a value is unlabelled until it adopts a neighbour's label.",
    )
    vote_attribute: NonEmptyString | None = Field(
        None,
        description="The vertex attribute that multiplies a vertex's vote. A missing value is 1.",
    )
    max_rounds: RoundCount = Field(100, description="The maximum number of rounds.")

    def get_vertex_attributes(self) -> tuple[str, ...]:
        """Return those of `start_attribute` and `vote_attribute` that must be loaded."""
        return _select_attributes_to_load(self.start_attribute, self.vote_attribute)

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of the label arrays and the undirected view."""
        return 96 * vertex_count + 16 * edge_count


class SlpaParams(VotingParams):
    """The parameters of the `slpa` stage."""

    aliases = VotingParams.aliases | {"maxCommunities": "k"}

    max_rounds: int = Field(
        30, ge=1, le=10_000, description="The number of rounds. SLPA has no convergence criterion."
    )
    speak: Literal["random", "commonest"] = Field(
        "random",
        description="A speaker sends a `random` entry of its memory, or its most frequent label "
        "(`commonest`).",
    )
    threshold: float = Field(
        0.1,
        ge=0,
        le=1,
        description="The minimum `share` of a listed label. The most frequent is always listed.",
    )
    k: int = Field(0, ge=0, description="The maximum number of labels per vertex. 0 is unlimited.")

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of the label memories, the output lists and the undirected view."""
        # Lists are far shorter than their upper bound: about two labels at the default threshold.
        typical_label_count = max(1, 0.2 / max(self.threshold, 0.025))
        label_count = min(self.k or self.max_rounds, typical_label_count)
        bytes_per_vertex = 192 + 4 * self.max_rounds + int(56 * label_count)
        return bytes_per_vertex * vertex_count + 16 * edge_count


class AttributePropagationParams(StageParams):
    """The parameters of the `attribute_propagation` stage."""

    start_attribute: NonEmptyString = Field(
        COMMUNITY_ATTRIBUTE,
        description="The vertex attribute with the initial labels: one value, or a list. `_id` "
        "assigns every vertex a unique label.",
    )
    direction: Direction = Field(
        "out", description="Follow edges forwards (`out`), backwards (`in`), or `both` ways."
    )
    max_rounds: RoundCount | None = Field(
        None,
        description="The maximum number of rounds. By default, run until no label set changes.",
    )
    synchronous: bool = Field(
        True,
        description="Propagate a label one edge per round. Otherwise vertices are updated in "
        "random order, and a label can cross several. Both converge to the same sets.",
    )
    seed: Seed = Field(0, description="The random seed of the update order.")
    max_labels: int = Field(
        10_000_000,
        ge=1,
        description="Fail if the total number of labels over all vertices exceeds this. The "
        "result can be quadratic in the number of vertices.",
    )

    def get_vertex_attributes(self) -> tuple[str, ...]:
        """Return `start_attribute`, if it must be loaded."""
        return _select_attributes_to_load(self.start_attribute)

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of one view, and of the largest result that `max_labels` allows."""
        view_bytes = estimate_view_bytes(
            vertex_count, edge_count, symmetric=self.direction == "both"
        )
        return 64 * vertex_count + view_bytes + 32 * min(self.max_labels, vertex_count**2)


class ParticipationParams(StageParams):
    """The parameters of the `participation` stage."""

    attribute: NonEmptyString = Field(
        COMMUNITY_ATTRIBUTE, description="The vertex attribute that identifies a vertex's group."
    )
    weighted: bool = Field(
        False, description="Weight a neighbour by the total weight of its edges."
    )

    def get_vertex_attributes(self) -> tuple[str, ...]:
        """Return `attribute`, if it must be loaded."""
        return _select_attributes_to_load(self.attribute)

    def estimate_memory_bytes(self, vertex_count: int, edge_count: int) -> int:
        """Estimate the bytes of each thread's weight accumulator and the undirected view."""
        return (56 + 8 * get_thread_count()) * vertex_count + 16 * edge_count


def _select_attributes_to_load(*names: str | None) -> tuple[str, ...]:
    """Return the distinct `names`, except None and the attributes that are always available."""
    built_in_names = (COMMUNITY_ATTRIBUTE, "_id")
    return tuple(dict.fromkeys(name for name in names if name and name not in built_in_names))


STAGES = (
    Stage(
        "label_propagation",
        "Label propagation: each vertex adopts the most frequent label of its neighbours.",
        LabelPropagationParams,
        {"label_propagation": "One of the initial labels; null if none reached the vertex."},
        aliases={"labelpropagation": {}},
    ),
    Stage(
        "slpa",
        "Overlapping communities, by speaker-listener label propagation.",
        SlpaParams,
        {
            "slpa": "The most frequent label in the vertex's memory. Labels are vertex ids.",
            "slpa_memberships": "Each `label` with its `share`, the fraction of the vertex's "
            "memory that it fills, in descending order.",
        },
    ),
    Stage(
        "attribute_propagation",
        "The labels of all vertices from which each vertex is reachable.",
        AttributePropagationParams,
        {"attribute_propagation": "A sorted list of labels, including the vertex's initial ones."},
    ),
    Stage(
        "participation",
        "The participation coefficient: the distribution of neighbours over communities.",
        ParticipationParams,
        {
            "participation": "1 minus the sum of the squared fraction of neighbours in each group "
            "(Guimerà and Amaral); 0 if all are in one group, or there are none. Neighbours "
            "without a group are excluded."
        },
    ),
)
