"""A small graph with four scopes, in which every id and name contains a marker of its scope."""

import re
from itertools import combinations

# Each scope is a pair of tenant and user.
ANN = ("acme", "ann")
BOB = ("acme", "bob")
GLOBEX_ANN = ("globex", "ann")  # The same user id as ANN, in another tenant.
UNOWNED = (None, None)
# Each scope is two cliques of this size joined by one edge. The order is that of `scopes`.
CLIQUE_SIZES = {UNOWNED: 3, ANN: 4, BOB: 5, GLOBEX_ANN: 6}
SCOPES = list(CLIQUE_SIZES)


def get_marker(scope):
    """Return the substring that occurs in every id and name of `scope`, and in no other scope."""
    return f"scope{SCOPES.index(scope)}x"


def find_scopes(text):
    """Return the set of scopes whose marker occurs in `text`."""
    return {SCOPES[int(index)] for index in re.findall(r"scope(\d)x", text)}


def get_vertex_id(scope, name="left0"):
    """Return the `_id` of the vertex `name` in `scope`."""
    return f"Concepts/{get_marker(scope)}-{name}"


def get_counts(scope):
    """Return the `vertex_count` and `edge_count` of `scope`, as a dict."""
    clique_size = CLIQUE_SIZES[scope]
    return {"vertex_count": 2 * clique_size, "edge_count": clique_size * (clique_size - 1) + 1}


def get_owner(scope):
    """Return the `tenant` and `user` of `scope` as in a response, where a missing one is None."""
    return dict(zip(("tenant", "user"), scope, strict=True))


def get_filter(scope):
    """Return the request parameters that select `scope`, where a missing owner is ""."""
    return {role: name or "" for role, name in get_owner(scope).items()}


def get_flags(scope):
    """Return the command-line arguments that select `scope`."""
    parameters = get_filter(scope)
    return ["--tenant", parameters["tenant"], "--user", parameters["user"]]


def make_documents(scopes=SCOPES, *, grown=(), attributes=("tenant_id", "user_id")):
    """Return the edges and vertices of `scopes`, as arguments for `write_export`.

    Args:
        scopes: The scopes to include.
        grown: The scopes that get one additional vertex and edge.
        attributes: The names of the tenant attribute and the user attribute.
    """
    edges = []
    vertices = {}
    for scope in scopes:
        owner = {name: value for name, value in zip(attributes, scope, strict=True) if value}
        pairs = []
        for side in ("left", "right"):
            pairs += combinations([f"{side}{i}" for i in range(CLIQUE_SIZES[scope])], 2)
        pairs.append(("left0", "right0"))
        if scope in grown:
            pairs.append(("left1", "added"))
        for pair in pairs:
            source, target = (get_vertex_id(scope, name) for name in pair)
            edges.append({"_from": source, "_to": target, **owner})
            vertices |= {source: owner, target: owner}
    return edges, vertices


def make_invalid_documents(invalid_scope, grown=()):
    """Return the edges and vertices of all scopes, with one negative weight in `invalid_scope`."""
    edges, vertices = make_documents(grown=grown)
    invalid_edge = next(edge for edge in edges if edge["_from"] == get_vertex_id(invalid_scope))
    invalid_edge["weight"] = -1
    return edges, vertices
