"""Division of an in-memory graph into one subgraph per scope, by the same rules as in the job."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.algorithms.support.scopes import split_graph
from athena_analytics.analysis.schemas import TEXT
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Scores
from athena_analytics.pipeline.loading.graph import load_graph, load_vertices
from athena_analytics.pipeline.scopes.batch_source import BatchSource
from athena_analytics.pipeline.scopes.discovery import check_partitioning, open_scopes
from athena_analytics.runtime.progress import ignore_progress
from athena_analytics.scopes import Partitioning, Scope
from athena_analytics.settings.selection import Selection
from athena_analytics.snapshot.catalogue import Catalogue
from athena_analytics.sources.memory import MemorySource
from athena_analytics.sources.scoped_source import ScanRequest

_VERTEX_INDEX_ATTRIBUTE = "vertex_index"


def split_by_owner(
    graph: NumberedGraph, selection: Selection
) -> tuple[dict[Scope, NumberedGraph], int]:
    """Return the subgraph of each scope of `graph`, and the number of edges between scopes.

    If `graph` has none of the owner attributes of `selection`, there are no subgraphs.
    """
    index_graph = _build_index_graph(graph, selection)
    source = MemorySource(index_graph, selection) if index_graph else None
    scoped_source = open_scopes(source, ScanRequest()) if source else None
    partitioning = scoped_source.partitioning if scoped_source else Partitioning()
    empty_catalogue = Catalogue(None, lambda _: {})
    check_partitioning(selection, partitioning, empty_catalogue, lambda: graph.vertex_count)
    if source is None or scoped_source is None:
        return {}, 0
    with closing(scoped_source):
        scopes = sorted(scoped_source.summaries)
        batch_source = BatchSource(source, scoped_source, scopes, source.estimate_graph_size())
        vertices = load_vertices(batch_source, (), ignore_progress)
        batch_graph = load_graph(batch_source, vertices, (), ignore_progress).graph
    vertex_indexes = pc.index_in(batch_graph.ids, graph.ids.cast(TEXT))
    batch_graph = batch_graph.copy_with_attribute(_VERTEX_INDEX_ATTRIBUTE, vertex_indexes)
    subgraphs = [
        _extract_subgraph(graph, index_subgraph)
        for index_subgraph in split_graph(batch_graph, len(scopes))
    ]
    cross_scope_edge_count = int(batch_source.edge_counts["cross_tenant_edges"].sum())
    return dict(zip(scopes, subgraphs, strict=True)), cross_scope_edge_count


def _build_index_graph(graph: NumberedGraph, selection: Selection) -> NumberedGraph | None:
    """Return `graph` with only its owner attributes, and each edge's index plus 1 as its weight.

    The job's loader converts ids to strings and attributes to JSON, and drops expired edges. A
    stage must see the original data, so the loader runs on this graph, only to assign vertices and
    edges to scopes. The result is None if `graph` has no owner attribute.
    """

    def select_owner_columns(columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
        return {name: columns[name] for name in selection.owner_candidate_names if name in columns}

    vertex_attributes = select_owner_columns(graph.attributes)
    edge_attributes = select_owner_columns(graph.edge_attributes)
    if not vertex_attributes and not edge_attributes:
        return None
    return NumberedGraph(
        graph.ids,
        graph.source,
        graph.target,
        np.arange(1, graph.edge_count + 1, dtype=np.float64),
        attributes=vertex_attributes,
        edge_attributes=edge_attributes,
    )


def _extract_subgraph(graph: NumberedGraph, index_subgraph: NumberedGraph) -> NumberedGraph:
    """Return the vertices and edges of `graph` whose indexes are encoded in `index_subgraph`."""
    vertex_indexes = np.sort(np.asarray(index_subgraph.attributes[_VERTEX_INDEX_ATTRIBUTE]))
    edge_numbers = index_subgraph.weight
    if edge_numbers is None:  # The loader omits the weights if all of them are 1.
        edge_numbers = np.ones(index_subgraph.edge_count)
    edge_indexes = np.sort(edge_numbers.astype(np.int64) - 1)
    subgraph = NumberedGraph(
        graph.ids.take(vertex_indexes),
        np.searchsorted(vertex_indexes, graph.source[edge_indexes]).astype(np.int32),
        np.searchsorted(vertex_indexes, graph.target[edge_indexes]).astype(np.int32),
        None if graph.weight is None else graph.weight[edge_indexes],
        directed=graph.directed,
        attributes={name: values.take(vertex_indexes) for name, values in graph.attributes.items()},
    )
    if graph.undecayed_weight is not graph.weight:
        subgraph.undecayed_weight = (
            None if graph.undecayed_weight is None else graph.undecayed_weight[edge_indexes]
        )
        subgraph.weight = _rescale_decayed_weights(subgraph.weight, subgraph.undecayed_weight)
    return subgraph


def _rescale_decayed_weights(
    weights: Scores | None, undecayed_weights: Scores | None
) -> Scores | None:
    """Scale `weights` by the power of 2 that brings their largest decay factor into (1/2, 1].

    The job decays each scope's weights to that scope's newest edge. This removes the whole
    half-lives between that edge and the newest edge of the entire graph.
    """
    if weights is None:
        return None
    is_positive = weights > 0
    if not is_positive.any():
        return weights
    divisors = 1 if undecayed_weights is None else undecayed_weights[is_positive]
    max_decay_factor = (weights[is_positive] / divisors).max()
    return np.ldexp(weights, -int(np.ceil(np.log2(max_decay_factor))))
