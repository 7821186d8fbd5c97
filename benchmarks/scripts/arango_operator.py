"""The usual replacement for Pregel: export, igraph's Louvain, bulk updates and a bridge query.

It follows the steps that Athena's operators run, without their modularity and silhouette reports.
"""

import os
from collections import defaultdict
from itertools import batched

import igraph
from arango.client import ArangoClient

VERTEX_COLLECTIONS = ("Identities", "Concepts", "Tools", "Projects")
BATCH_SIZE = 5000
BRIDGE_QUERY = """
WITH Identities, Concepts, Tools, Projects
FOR vertex IN @@collection
  LET score = LENGTH(
    FOR neighbour IN ANY vertex MemoryEdges
      FILTER neighbour.community_id NOT IN [null, vertex.community_id]
      RETURN DISTINCT neighbour.community_id
  )
  FILTER score > 0
  UPDATE vertex WITH {is_bridge: true, bridge_score: score} IN @@collection"""


def main() -> None:
    client = ArangoClient(os.environ["ARANGODB_URL"], request_timeout=3600)
    database = client.db(os.environ["ARANGODB_DATABASE"], "root", os.environ["ARANGODB_PASSWORD"])

    def read_rows(collection: str, expression: str) -> list:
        query = f"FOR d IN {collection} RETURN {expression}"
        return list(database.aql.execute(query, batch_size=BATCH_SIZE))

    ids = [vertex for name in VERTEX_COLLECTIONS for vertex in read_rows(name, "d._id")]
    indexes = {vertex: index for index, vertex in enumerate(ids)}
    pairs = read_rows("MemoryEdges", "[d._from, d._to]")
    graph = igraph.Graph(len(ids), [(indexes[source], indexes[target]) for source, target in pairs])
    updates = defaultdict(list)
    for vertex, community in zip(
        ids, graph.simplify().community_multilevel().membership, strict=True
    ):
        collection, key = vertex.split("/")
        updates[collection].append({"_key": key, "community_id": community})
    for collection, documents in updates.items():
        for batch in batched(documents, BATCH_SIZE, strict=False):
            database[collection].update_many(list(batch))
    for collection in VERTEX_COLLECTIONS:
        database.aql.execute(BRIDGE_QUERY, bind_vars={"@collection": collection})


if __name__ == "__main__":
    main()
