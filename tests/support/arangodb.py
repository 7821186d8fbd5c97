"""A sample graph on a fake ArangoDB server, with helpers that run the job and inspect the result.

The job's settings come from the environment, and from the `options` that a helper takes.
"""

import itertools
from contextlib import contextmanager
from dataclasses import replace

from athena_analytics.interfaces.python.result import Result
from athena_analytics.pipeline import wiring
from athena_analytics.settings.job import JobSettings
from athena_analytics.snapshot.catalogue import list_partition_keys
from athena_analytics.stores.arangodb import queries
from tests.stores.contract.stored_data import decode_stored_text
from tests.support.common import VERTEX_COLLECTIONS, write_export
from tests.support.fake_arangodb import FakeArangoDB, faults

# Eight cliques of six vertices, connected in a ring. 16 of the 48 vertices have bridge score 1.
CLIQUES = [[f"{VERTEX_COLLECTIONS[i % 4]}/t{clique}v{i}" for i in range(6)] for clique in range(8)]
RING_EDGES = [(CLIQUES[clique - 1][0], CLIQUES[clique][1]) for clique in range(8)]
EDGES = [pair for clique in CLIQUES for pair in itertools.combinations(clique, 2)] + RING_EDGES
ROOT_WRITE_COUNT = 4  # Every run writes two replicas of the catalogue's root, and deletes two.
LEASE_EXPIRY_SECONDS = 61  # Longer than the default time to live of a lease.

_SMALL_BATCH_ENV = {"ATHENA_ANALYTICS_READ_BATCH": "10", "ATHENA_ANALYTICS_WRITE_BATCH": "5"}


@contextmanager
def serve_sample_graph(directory, monkeypatch, version="3.12", **server_options):
    """Yield a fake server with the sample graph, and point the environment at it.

    The graph is exported to `directory`. The job is set to use small batches.
    """
    with FakeArangoDB(version, **server_options) as server:
        server.database.load_directory(write_export(directory / "graph", EDGES))
        set_environment(monkeypatch, server.env | _SMALL_BATCH_ENV)
        yield server


def set_environment(monkeypatch, variables):
    """Set the environment `variables` until `monkeypatch` is undone."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def run_job(**options):
    """Run the job with `options`, and return its record."""
    return wiring.run_job(JobSettings.from_environment(**options))


def open_job_storage(**options):
    """Return the run log and the result store that `options` select."""
    return wiring.open_storage(JobSettings.from_environment(**options))


def open_job_source(**options):
    """Return the source that `options` select."""
    return wiring.open_source(JobSettings.from_environment(**options))


def open_result():
    """Return the stored result, through the Python interface."""
    return Result(open_job_storage(), JobSettings.from_environment())


def read_snapshot(**options):
    """Return the snapshot of the only scope in the result store that `options` select."""
    return open_job_storage(**options).results.open_scope().snapshot


def list_documents(server: FakeArangoDB, *collections):
    """Return all documents of `collections` on `server`."""
    return [document for name in collections for document in server.database[name].list_documents()]


def read_vertices(server):
    """Return the vertices on `server`, by id."""
    return {vertex["_id"]: vertex for vertex in list_documents(server, *VERTEX_COLLECTIONS)}


def read_community_ids(server):
    """Return the `community_id` of each vertex on `server` that has one."""
    return {
        vertex_id: vertex["community_id"]
        for vertex_id, vertex in read_vertices(server).items()
        if "community_id" in vertex
    }


def read_revisions(server):
    """Return the revision of each vertex, topic document and stage document on `server`."""
    documents = list_documents(
        server, *VERTEX_COLLECTIONS, "analytics_communities", "analytics_stages"
    )
    return {document["_id"]: document["_rev"] for document in documents}


def list_live_keys():
    """Return the keys of the blobs that the stored result refers to."""
    results = open_job_storage().results
    catalogue = results.read_catalogue(results.read_head())
    return catalogue.list_index_keys() | list_partition_keys(catalogue.list_entries())


def read_stored_text(server):
    """Return the contents of the job's collections on `server`, with every blob decompressed."""
    assert server.database["analytics_state"].documents.keys() == {"state", *list_live_keys()}
    names = [name for name in server.database.collections if name.startswith("analytics")]
    return decode_stored_text(list_documents(server, *names))


def list_vertex_writes(server):
    """Return the requests to `server` that patch vertices."""
    return list(filter(faults.is_vertex_write, server.requests))


def list_write_requests(server):
    """Return the requests to `server` that could modify a document or a collection."""
    non_query_writes = [
        request
        for request in server.requests
        if request.method != "GET"
        and not request.path.startswith(("/_api/cursor", "/_api/explain"))
    ]
    return non_query_writes + list_vertex_writes(server)


def get_bind_vars(request):
    """Return the bind parameters of the query in `request`."""
    return request.body["bindVars"]


def get_patches(request):
    """Return the patches in the vertex write `request`."""
    return get_bind_vars(request)["patches"]


def match_query(*bind_names):
    """Return a predicate for a request that starts a query with the parameters `bind_names`."""

    def is_match(request):
        return request.path == "/_api/cursor" and set(bind_names) <= set(get_bind_vars(request))

    return is_match


def match_bulk_write(collection):
    """Return a predicate for a request to the document endpoint of `collection` without a key."""
    return lambda request: request.path == f"/_api/document/{collection}"


is_query = match_query()
is_edge_query = match_query("weight")
is_bridge_query = match_query("keys", "within")


def disable_exclusive_lock(monkeypatch):
    """Make the job patch vertices under a shared lock, to show that a test detects conflicts."""
    make_exclusive_query = queries.make_patch_query

    def make_shared_query(*arguments):
        query = make_exclusive_query(*arguments)
        return replace(query, text=query.text.replace("exclusive: true", "exclusive: false"))

    monkeypatch.setattr(queries, "make_patch_query", make_shared_query)


def assert_sample_result(server):
    """Assert that on `server` each clique is a community and the ring's endpoints are bridges."""
    vertices = read_vertices(server)
    id_sets = [{vertices[vertex_id]["community_id"] for vertex_id in clique} for clique in CLIQUES]
    assert all(len(ids) == 1 for ids in id_sets)
    assert len(set.union(*id_sets)) == len(CLIQUES)
    actual_bridges = {
        vertex_id: (vertex["is_bridge"], vertex["bridge_score"])
        for vertex_id, vertex in vertices.items()
        if vertex.get("is_bridge")
    }
    assert actual_bridges == dict.fromkeys(itertools.chain(*RING_EDGES), (True, 1))
