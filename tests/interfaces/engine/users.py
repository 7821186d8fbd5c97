"""The users, the graph and the settings of the engine that accepts ArangoDB's credentials."""

import networkx as nx

from tests.ops.programs import load_manifest
from tests.support.fake_arangodb.database import User

DATABASE = "_system"  # The GAE client opens this database first, and the fake server has only one.
COLLECTION_FIELDS = {"vertex_collections": ["people"], "edge_collections": ["knows"]}
GRAPH = nx.relabel_nodes(nx.gnm_random_graph(12, 30, seed=1, directed=True), "people/{}".format)
PASSWORDS = {name: f"pass-of-{name}" for name in ("ann", "reader", "edges_only", "outsider")}


def populate_server(server):
    """Add `GRAPH`, and users with different permissions, to the fake ArangoDB `server`."""
    database = server.database
    database.create_graph("all", [{"collection": "knows", "from": ["people"], "to": ["people"]}])
    for vertex in GRAPH:
        database["people"].insert({"_key": vertex.split("/")[1]})
    for source, target in GRAPH.edges:
        database["knows"].insert({"_from": source, "_to": target})
    server.users |= {
        "ann": User(PASSWORDS["ann"]),
        "reader": User(PASSWORDS["reader"], "ro", {"*": "ro"}),
        "edges_only": User(PASSWORDS["edges_only"], "ro", {"knows": "ro"}),
        "outsider": User(PASSWORDS["outsider"], "none", {}),
    }


def read_deployment_env():
    """Return the environment variables that the engine's Kubernetes Deployment sets."""
    pod_spec = load_manifest("overlays/engine/deployment.yaml")["spec"]["template"]["spec"]
    return {variable["name"]: variable["value"] for variable in pod_spec["containers"][0]["env"]}
