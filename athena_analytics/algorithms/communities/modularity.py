"""Modularity: the fraction of weight inside communities, minus its expectation in a random graph.

    Q = sum over communities c of (W_c / 2m - resolution * (V_c / 2m) ** 2)

W_c is the weight inside c, counted from both endpoints, V_c is the total strength of its members,
and 2m is the total strength of all vertices.

Newman and Girvan, "Finding and Evaluating Community Structure in Networks", 2004. The resolution
is from Reichardt and Bornholdt, "Statistical Mechanics of Community Detection", 2006.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from athena_analytics.graph.types import Membership, Scores, Undirected
from athena_analytics.runtime.compilation import kernel
from athena_analytics.runtime.parallel import run_ranges


def compute_modularity_terms(
    internal_weight: NDArray[Any],
    volume: NDArray[Any],
    total_strength: Scores | float,
    resolution: float = 1.0,
) -> Scores:
    """Return each community's term of the modularity. Every back end uses this definition.

    Args:
        internal_weight: W_c for each community.
        volume: V_c for each community.
        total_strength: 2m, as a scalar or for each community.
        resolution: The factor of the expected fraction.
    """
    terms: Scores = internal_weight / total_strength - resolution * np.square(
        volume / total_strength
    )
    return terms


def compute_modularity_from_strengths(
    membership: Membership, internal_strength: Scores, strength: Scores
) -> float | None:
    """Return the modularity of `membership`, or None if the total `strength` is 0 or infinite.

    `internal_strength` is each vertex's weight to its own community. A vertex whose `membership`
    is -1 counts as a singleton community.
    """
    total_strength = strength.sum()
    if not 0 < total_strength < np.inf:
        return None
    is_unassigned = membership < 0
    internal_weight = np.bincount(membership + 1, internal_strength)[1:]
    volume = np.bincount(membership + 1, strength)[1:]
    terms = compute_modularity_terms(
        np.append(internal_weight, internal_strength[is_unassigned]),
        np.append(volume, strength[is_unassigned]),
        total_strength,
    )
    return math.fsum(terms)  # An exact sum does not depend on how the communities are numbered.


def compute_modularity(view: Undirected, membership: Membership) -> float | None:
    """Return the modularity of `membership` on `view`, or None if `view` has no weight."""
    return compute_modularity_from_strengths(membership, *_compute_strengths(view, membership))


def compute_modularity_by_component(
    view: Undirected, membership: Membership, components: Membership, resolution: float = 1.0
) -> Scores:
    """Return the modularity of `membership` in each of `components`, with that component's own 2m.

    No community may span two components.
    """
    internal_strength, strength = _compute_strengths(view, membership)
    internal_weight = np.bincount(membership, internal_strength)
    volume = np.bincount(membership, strength)
    component_by_community = np.zeros(len(volume), np.int32)
    component_by_community[membership] = components
    component_volume = np.bincount(components, strength)
    total_strength = np.where(component_volume > 0, component_volume, 1)[component_by_community]
    terms = compute_modularity_terms(internal_weight, volume, total_strength, resolution)
    return np.bincount(component_by_community, terms, len(component_volume)).astype(np.float64)


def _compute_strengths(view: Undirected, membership: Membership) -> tuple[Scores, Scores]:
    """Return each vertex's weight to its own community in `membership`, and its total weight."""
    internal_strength = np.empty(len(membership))
    strength = np.empty(len(membership))

    def fill_range(start: int, stop: int, _thread: int) -> None:
        _fill_strengths(view, membership, start, stop, internal_strength, strength)

    run_ranges(fill_range, len(membership))
    return internal_strength, strength


@kernel
def _fill_strengths(
    view: Undirected,
    membership: Membership,
    start: int,
    stop: int,
    internal_strength: Scores,
    strength: Scores,
) -> None:
    """Fill `internal_strength` and `strength` for the vertices in [`start`, `stop`)."""
    for v in range(start, stop):
        total_sum = internal_sum = 0.0
        for e in range(np.uint64(view.indptr[v]), np.uint64(view.indptr[v + 1])):
            is_internal = membership[np.uint32(view.indices[e])] == membership[v]
            total_sum += view.weights[e]
            internal_sum += view.weights[e] * is_internal
        internal_strength[v] = internal_sum * (membership[v] >= 0)
        strength[v] = total_sum
