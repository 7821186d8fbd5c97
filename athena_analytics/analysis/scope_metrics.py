"""The metrics of each scope of a batch, equal to those of a run on that scope alone."""

from itertools import pairwise

import numpy as np

from athena_analytics.algorithms.communities.modularity import compute_modularity_from_strengths
from athena_analytics.analysis.clustering import Clustering
from athena_analytics.analysis.schemas import get_column_array
from athena_analytics.graph.types import Membership
from athena_analytics.snapshot.catalogue import ScopeMetrics
from athena_analytics.snapshot.packing import SnapshotTables
from athena_analytics.snapshot.scope_batch import decode_scopes


def measure_scopes(tables: SnapshotTables, scope_count: int) -> list[ScopeMetrics]:
    """Return the metrics of each of `scope_count` scopes, from the rows of `tables`.

    The entities must be sorted by scope.
    """
    entities = tables.read_table("entities")
    entity_scopes = decode_scopes(entities["scope"])
    edge_scopes = entity_scopes[np.asarray(tables.read_table("edges", ["source"])[0])]
    edge_counts = np.bincount(edge_scopes, minlength=scope_count).tolist()

    topics = tables.read_table("topics")
    topic_scopes = decode_scopes(topics["scope"])
    levels = np.asarray(topics["level"])
    sizes = np.asarray(topics["size"])
    is_isolated = (sizes == 1) & (np.asarray(topics["weight"]) == 0) & (levels == 1)
    isolated_counts = np.bincount(topic_scopes[is_isolated], minlength=scope_count).tolist()
    topic_counts = np.zeros((scope_count, levels.max(initial=1)), np.int64)
    np.add.at(topic_counts, (topic_scopes[~is_isolated], levels[~is_isolated] - 1), 1)
    max_sizes = np.zeros(scope_count, np.int64)
    np.maximum.at(max_sizes, topic_scopes, sizes)

    communities = Clustering.from_community_ids(
        get_column_array(entities, "community_id")
    ).membership
    internal_weights = np.array(entities["own_weight"].fill_null(0))
    total_weights = np.array(entities["weight"].fill_null(0))
    bridge_scores = np.array(entities["bridge_score"].fill_null(0))
    scope_offsets = np.searchsorted(entity_scopes, np.arange(scope_count + 1)).tolist()
    metrics = []
    for index, (start, stop) in enumerate(pairwise(scope_offsets)):
        rows = slice(start, stop)
        vertex_count = stop - start
        community_count, *subtopic_counts = topic_counts[index].tolist()
        modularity = compute_modularity_from_strengths(
            _renumber_communities(communities[rows]), internal_weights[rows], total_weights[rows]
        )
        metrics.append(
            ScopeMetrics(
                vertex_count=vertex_count,
                edge_count=edge_counts[index],
                lone_count=isolated_counts[index],
                topic_counts=(community_count, *filter(None, subtopic_counts)),
                modularity=modularity,
                largest_share=int(max_sizes[index]) / vertex_count if vertex_count else None,
                bridge_count=int(np.count_nonzero(bridge_scores[rows])),
            )
        )
    return metrics


def _renumber_communities(communities: Membership) -> Membership:
    """Return `communities` numbered consecutively from 0, preserving -1.

    This makes the cost for one scope independent of the size of the batch.
    """
    _, indexes = np.unique(np.append(communities, -1), return_inverse=True)
    return indexes[:-1].astype(np.int32) - 1
