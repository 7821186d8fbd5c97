"""Split the graph of a batch by scope, so that a stage can run on each scope separately."""

import numpy as np

from athena_analytics.algorithms.communities.membership import list_members, make_singletons
from athena_analytics.graph.graph import NumberedGraph


def split_graph(graph: NumberedGraph, scope_count: int) -> list[NumberedGraph]:
    """Return the subgraph of `graph` for each of its `scope_count` scopes, with its attributes.

    No edge may connect two scopes.
    """
    scopes = np.zeros(graph.vertex_count, np.int32) if graph.scopes is None else graph.scopes
    vertex_groups = list_members(scopes, scope_count, make_singletons(graph.vertex_count))
    edge_groups = list_members(scopes[graph.source], scope_count, make_singletons(graph.edge_count))
    vertices_by_scope = np.split(vertex_groups.members, vertex_groups.starts[1:-1])
    edges_by_scope = np.split(edge_groups.members, edge_groups.starts[1:-1])
    local_index = np.empty(graph.vertex_count, np.int32)
    subgraphs = []
    for vertices, edges in zip(vertices_by_scope, edges_by_scope, strict=True):
        local_index[vertices] = np.arange(len(vertices))
        subgraph = NumberedGraph(
            graph.ids.take(vertices),
            local_index[graph.source[edges]],
            local_index[graph.target[edges]],
            None if graph.weight is None else graph.weight[edges],
            directed=graph.directed,
            attributes={name: values.take(vertices) for name, values in graph.attributes.items()},
            edge_attributes={
                name: values.take(edges) for name, values in graph.edge_attributes.items()
            },
        )
        if graph.undecayed_weight is not graph.weight:
            subgraph.undecayed_weight = (
                None if graph.undecayed_weight is None else graph.undecayed_weight[edges]
            )
        subgraphs.append(subgraph)
    return subgraphs
