"""The setup, the quality function and the result that the Louvain and Leiden stages share."""

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.catalogue.communities import LouvainParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.communities.level import Level, build_base_level
from athena_analytics.algorithms.communities.membership import compute_visit_order, make_singletons
from athena_analytics.algorithms.communities.modularity import compute_modularity_terms
from athena_analytics.algorithms.communities.moves import LocalMover, MoveRule
from athena_analytics.algorithms.support.attribute_weights import reweight_edges
from athena_analytics.algorithms.support.labels import summarise_labels
from athena_analytics.algorithms.support.sampling import compute_seeded_hashes
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Membership
from athena_analytics.runtime.progress import Progress


def build_base_mover(graph: NumberedGraph, params: LouvainParams, progress: Progress) -> LocalMover:
    """Return a mover for `graph`, with the weights, resolution and seed that `params` selects."""
    order = compute_visit_order(compute_seeded_hashes(graph, params.seed))
    if params.weighted and params.weight_attribute:
        graph = reweight_edges(graph, params.weight_attribute)
    elif not params.weighted and graph.weight is not None:
        graph = NumberedGraph(graph.ids, graph.source, graph.target)
    level = build_base_level(graph.undirected)
    level.penalty[:] = params.resolution / (level.strength.sum() or 1.0)
    return LocalMover(level, order, MoveRule(cohesion=0.0), progress)


def compute_level_modularity(level: Level, resolution: float) -> float:
    """Return the modularity with each vertex of `level` as a community, or 0 without weight."""
    total_strength = level.strength.sum() or 1.0
    terms = compute_modularity_terms(
        2 * level.inner_weight, level.strength, total_strength, resolution
    )
    return float(terms.sum())


def build_hierarchy_result(
    stage_name: str, dendrogram: list[Membership], top_level: Level, rounds: int, converged: bool
) -> StageResult:
    """Return the columns and the summary of the stage `stage_name`.

    Each array of `dendrogram` maps the vertices of one level to those of the next. The last maps
    to the vertices of `top_level`, which are the communities.
    """
    vertex_count = len(dendrogram[0])
    level_count = len(dendrogram)
    labels = make_singletons(vertex_count)
    labels_by_level = np.empty((vertex_count, level_count), np.int32)
    for depth, parents in enumerate(dendrogram):
        labels = parents[labels]
        labels_by_level[:, depth] = labels
    offsets = np.arange(vertex_count + 1) * level_count
    columns = {
        stage_name: pa.array(labels.astype(np.int64)),
        f"{stage_name}_levels": pa.LargeListArray.from_arrays(offsets, labels_by_level.ravel()),
    }
    modularity = compute_level_modularity(top_level, 1.0) if top_level.strength.any() else None
    summary = summarise_labels(labels) | {"modularity": modularity, "levels": level_count}
    return StageResult(columns, rounds, converged, summary)
