"""A graph in Athena's schema, in which each scope's ids, names and texts contain a marker word."""

import itertools

from athena_analytics.scopes import Scope
from tests.support.common import VERTEX_COLLECTIONS

MARKERS = {
    Scope("acme", "ann"): "quokka",
    Scope("acme", "bob"): "narwhal",
    Scope("globex", "ann"): "pangolin",
    Scope("initech", "zelda"): "axolotl",
}
CLIQUE_SIZE = 5
CLIQUES_PER_SCOPE = 3
VERTICES_PER_SCOPE = CLIQUES_PER_SCOPE * CLIQUE_SIZE
EDGES_PER_SCOPE = CLIQUES_PER_SCOPE * (CLIQUE_SIZE * (CLIQUE_SIZE - 1) // 2 + 1)


def make_owner_attributes(scope):
    """Return the attributes by which Athena's documents identify `scope`."""
    owners = zip(("tenant_id", "user_id"), scope, strict=True)
    return {attribute: owner for attribute, owner in owners if owner}


def make_clique(marker, index):
    """Return the vertex ids of clique number `index` in the scope with `marker`."""
    return [f"{VERTEX_COLLECTIONS[i % 4]}/{marker}_c{index}v{i}" for i in range(CLIQUE_SIZE)]


def make_cliques(marker):
    """Return the vertex ids of each clique in the scope with `marker`."""
    return [make_clique(marker, index) for index in range(CLIQUES_PER_SCOPE)]


def make_ring(marker):
    """Return the pairs that connect the cliques of `marker`. Each endpoint has bridge score 1."""
    cliques = make_cliques(marker)
    return [(cliques[index - 1][0], cliques[index][1]) for index in range(CLIQUES_PER_SCOPE)]


def make_edge(marker, source, target, **attributes):
    """Return an edge document from `source` to `target` with `marker` in its context."""
    return {
        "_from": source,
        "_to": target,
        "relation": "RELATES_TO",
        "context_nuance": f"{marker} context",
        **attributes,
    }


def make_scoped_graph(
    markers=MARKERS, get_vertex_owner=make_owner_attributes, get_edge_owner=make_owner_attributes
):
    """Return the edges and vertices, for `write_export`, of a ring of cliques for each scope.

    `markers` maps each scope to its marker. `get_vertex_owner` and `get_edge_owner` return the
    owner attributes of one document of a scope.
    """
    edges = []
    vertices = {}
    for scope, marker in markers.items():
        cliques = make_cliques(marker)
        pairs = [pair for clique in cliques for pair in itertools.combinations(clique, 2)]
        pairs += make_ring(marker)
        edges += [make_edge(marker, *pair, **get_edge_owner(scope)) for pair in pairs]
        vertices |= {vertex_id: get_vertex_owner(scope) for vertex_id in itertools.chain(*cliques)}
    return edges, vertices
