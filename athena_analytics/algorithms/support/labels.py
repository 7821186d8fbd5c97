"""Helpers for the stages that read or assign one label per vertex."""

from typing import Any

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.catalogue.labels import COMMUNITY_ATTRIBUTE
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Membership
from athena_analytics.runtime.progress import Progress
from athena_analytics.settings.job import JobSettings
lazy from athena_analytics.algorithms.communities import find_communities
lazy from athena_analytics.algorithms.communities.affinity import compute_affinities


def summarise_labels(labels: Membership) -> dict[str, Any]:
    """Return the `count` of distinct `labels` and the `largest` frequency, excluding -1."""
    frequencies = np.bincount(labels + 1)[1:]
    return {"count": int(np.count_nonzero(frequencies)), "largest": int(frequencies.max(initial=0))}


def ensure_community_attribute(
    graph: NumberedGraph, attribute: str, progress: Progress
) -> NumberedGraph:
    """Return `graph`, with communities added if `attribute` is `community_id` and is absent.

    The communities come from a cold start with the default settings.
    """
    if attribute != COMMUNITY_ATTRIBUTE or attribute in graph.attributes:
        return graph
    defaults = JobSettings.model_construct()
    communities = find_communities(
        compute_affinities(graph.undirected),
        graph.hashes,
        None,
        resolution=defaults.resolution,
        max_rounds=defaults.max_rounds,
        progress=progress,
    )
    return graph.copy_with_attribute(attribute, pa.array(communities.membership, pa.int64()))
