"""Community detection in which each connected component is independent of the others.

All components are searched together, but each uses its own 2m, and no decision reads data of
another component.
"""

import numpy as np

from athena_analytics.algorithms.communities.guarded_propagation import (
    WARM_START_HYSTERESIS,
    Communities,
    Hysteresis,
    search_level,
)
from athena_analytics.algorithms.communities.level import Level, build_base_level
from athena_analytics.algorithms.communities.membership import (
    count_largest_overlap,
    find_connected_components,
    intersect_memberships,
    make_singletons,
    renumber_communities,
)
from athena_analytics.algorithms.communities.modularity import compute_modularity_by_component
from athena_analytics.graph.types import Hashes, Mask, Membership, Undirected
from athena_analytics.graph.views import extract_group_subgraph
from athena_analytics.runtime.progress import Progress

# A component's clustering is collapsed if one community has more than this fraction of it.
_COLLAPSED_FRACTION = 0.9
_MIN_MODULARITY_GAIN = 1e-9
# A triangle with a leaf has the same modularity as one community and as two pairs, and so has a
# square. A reduced penalty keeps such small components in one community.
_MAX_SMALL_COMPONENT_SIZE = 4
_SMALL_COMPONENT_PENALTY_FACTOR = 0.9


def find_communities(
    view: Undirected,
    hashes: Hashes,
    initial_membership: Membership | None,
    *,
    resolution: float,
    max_rounds: int,
    progress: Progress,
    hysteresis: Hysteresis = WARM_START_HYSTERESIS,
) -> Communities:
    """Return connected communities of `view`, by guarded label propagation.

    A converged result is a fixed point: as `initial_membership` on the same graph, it is returned
    unchanged. Edges of weight 0 connect nothing. The result does not depend on the thread count.

    Args:
        view: The graph, with n vertices.
        hashes: Shape (n,). The hash of each vertex's id, which determines the visit order.
        initial_membership: Shape (n,). The previous run's communities, with -1 for a new vertex.
            Only the equality of the other values matters. None starts from singletons.
        resolution: The modularity resolution. Higher values yield smaller communities.
        max_rounds: The maximum number of refinement rounds.
        progress: The progress callback, which raises to cancel the search.
        hysteresis: The gain that a change to `initial_membership` needs.
    """
    level, components = _build_level_by_component(view, resolution)
    if initial_membership is None or (initial_membership < 0).all():
        return search_level(
            level,
            hashes,
            None,
            eager=True,
            max_rounds=max_rounds,
            progress=progress,
            components=components,
        )

    def recluster_components(is_selected: Mask, base_membership: Membership) -> Communities:
        """Return `base_membership`, with a cold start in each component that `is_selected`."""
        members = np.flatnonzero(is_selected[components]).astype(np.int32)
        result = find_communities(
            extract_group_subgraph(view, members, components),
            hashes[members],
            None,
            resolution=resolution,
            max_rounds=max_rounds,
            progress=progress,
        )
        membership = base_membership.copy()
        membership[members] = base_membership.max() + 1 + result.membership
        return result._replace(membership=membership)

    component_sizes = np.bincount(components)
    largest_initial_sizes = count_largest_overlap(
        initial_membership, components, len(component_sizes)
    )
    initial_membership = np.where(
        initial_membership < 0, -1, intersect_memberships(initial_membership, components)
    )
    is_new_component = largest_initial_sizes == 0
    if is_new_component.any():
        initial_membership = recluster_components(is_new_component, initial_membership).membership
    warm_result = search_level(
        level,
        hashes,
        initial_membership,
        eager=False,
        max_rounds=max_rounds,
        progress=progress,
        components=components,
        hysteresis=hysteresis,
    )

    # A collapsed clustering has nothing to preserve, and its first split can be a poor local
    # optimum. Where one was split, also try a cold start, and keep the higher modularity.
    collapsed_sizes = _COLLAPSED_FRACTION * component_sizes
    largest_sizes = count_largest_overlap(warm_result.membership, components, len(component_sizes))
    needs_cold_start = (largest_initial_sizes > collapsed_sizes) & (
        largest_sizes <= collapsed_sizes
    )
    if not needs_cold_start.any():
        return warm_result
    cold_result = recluster_components(needs_cold_start, warm_result.membership)
    cold_modularity = compute_modularity_by_component(
        view, cold_result.membership, components, resolution
    )
    warm_modularity = compute_modularity_by_component(
        view, warm_result.membership, components, resolution
    )
    is_cold_better = cold_modularity > warm_modularity + _MIN_MODULARITY_GAIN
    membership = np.where(
        is_cold_better[components], cold_result.membership, warm_result.membership
    )
    renumber_communities(membership, int(membership.max()) + 1, make_singletons(len(membership)))
    converged = warm_result.converged and cold_result.converged
    return Communities(membership, converged, warm_result.rounds)


def _build_level_by_component(view: Undirected, resolution: float) -> tuple[Level, Membership]:
    """Return the base level of `view`, and each vertex's connected component.

    The level's `penalty` is `resolution` divided by the 2m of each vertex's component.
    """
    level = build_base_level(view)
    components, _ = find_connected_components(level, np.zeros(len(level.strength), np.int32))
    volumes = np.bincount(components, level.strength)
    is_small = np.bincount(components) <= _MAX_SMALL_COMPONENT_SIZE
    penalty_factors = np.where(is_small, _SMALL_COMPONENT_PENALTY_FACTOR, 1)
    penalties = penalty_factors * resolution / np.where(volumes > 0, volumes, 1)
    level.penalty[:] = penalties[components]
    return level, components
