"""The input of the community search, extracted so that the edge list can be freed before it."""

from typing import NamedTuple

import numpy as np

from athena_analytics.algorithms.communities.affinity import find_view_conversations
from athena_analytics.algorithms.communities.conversation_keys import ConversationKeys
from athena_analytics.algorithms.communities.conversations import (
    Conversations,
    Edges,
)
from athena_analytics.algorithms.stages.wcc import compress_paths, union_edges
from athena_analytics.analysis import decay
from athena_analytics.graph import views
from athena_analytics.graph.types import Membership, Scores, Undirected, Vertices
from athena_analytics.pipeline.loading.graph import EdgeColumns, decay_by_group
from athena_analytics.settings.selection import Selection


class SearchInput(NamedTuple):
    """The graph in the form that the community search reads.

    Attributes:
        view: The undirected graph, with scaled weights.
        weight_unit: The true weight of a weight of 1 in `view`. With decay or several scopes, it
            has one value per vertex: that of its connected component.
        conversations: The co-occurrence edges and speaker counts.
    """

    view: Undirected
    weight_unit: Scores | float
    conversations: Conversations


def build_search_input(
    edges: EdgeColumns,
    keys: ConversationKeys,
    alias_of: Vertices,
    scopes: Membership,
    selection: Selection,
) -> SearchInput:
    """Return the search input for `edges`. No scope's weights depend on those of another.

    Args:
        edges: The edges, without decay.
        keys: The conversation keys of `edges`.
        alias_of: The alias representative of each vertex, from `get_alias_representatives`.
        scopes: The scope index of each vertex.
        selection: Has the half-life.
    """
    weights = edges.weight
    scale = np.ones(())
    if edges.time is not None and len(edges.time):
        # Each connected component decays to its own newest edge, so an old one keeps its structure.
        components = alias_of.copy()
        connecting_edges = slice(None) if weights is None else weights > 0
        union_edges(edges.source[connecting_edges], edges.target[connecting_edges], components)
        compress_paths(components)
        weights, as_of = decay_by_group(edges, components, selection, decay.MAX_COMPONENT_HALVINGS)
        scale = decay.compute_decay_factor(
            as_of, _compute_scope_maxima(as_of, scopes, scopes), selection
        )
    if weights is not None and scopes.any():
        # The view has 32-bit weights, in which those of one scope could underflow next to those of
        # another. So each scope is divided by the largest power of two up to its max weight.
        max_weights = _compute_scope_maxima(weights, scopes[edges.source], scopes)
        _, exponents = np.frexp(np.where(max_weights > 0, max_weights, 1))
        scope_units = np.ldexp(1.0, exponents - 1)
        weights = weights / scope_units[edges.source]
        scale = scale * scope_units
    view = views.build_undirected_view(len(alias_of), edges.source, edges.target, weights)
    weighted_edges = Edges.from_arrays(edges.source, edges.target, weights)
    conversations = find_view_conversations(view, weighted_edges, keys)
    return SearchInput(view, scale * views.compute_weight_unit(weights), conversations)


def _compute_scope_maxima(values: Scores, value_scopes: Membership, scopes: Membership) -> Scores:
    """Return for each of `scopes` the max of the `values` that `value_scopes` puts in it, or 0."""
    maxima = np.full(scopes.max(initial=0) + 1, -np.inf)
    np.maximum.at(maxima, value_scopes, values)
    return np.where(np.isfinite(maxima), maxima, 0)[scopes]
