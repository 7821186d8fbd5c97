"""Contract tests of ArangoDB's source and store, for a graph with owner attributes."""

import itertools
import json
import re

import pytest

from athena_analytics.errors import NotInResultError
from athena_analytics.scopes import Scope, ScopeFilter
from athena_analytics.sources.arangodb.scopes import ArangoScopes
from athena_analytics.sources.arangodb.transport import Transport
from athena_analytics.stores.arangodb import queries
from tests.stores.contract.scoped_graph import (
    CLIQUES_PER_SCOPE,
    EDGES_PER_SCOPE,
    MARKERS,
    VERTICES_PER_SCOPE,
    make_cliques,
    make_edge,
    make_owner_attributes,
    make_ring,
    make_scoped_graph,
)
from tests.stores.contract.stored_data import list_documents, read_revisions, read_stored_text
from tests.support.cli import run_cli
from tests.support.common import VERTEX_COLLECTIONS

ANN, BOB, OTHER_ANN, ZELDA = MARKERS
ALL_MARKERS = set(MARKERS.values())
GRAPH_COLLECTIONS = (*VERTEX_COLLECTIONS, "MemoryEdges")
WRITTEN_COLLECTIONS = (*VERTEX_COLLECTIONS, "analytics_communities", "analytics_stages")

with_and_without_index = pytest.mark.parametrize(
    "scoped_fixture", ["indexed", "unindexed"], indirect=True
)


@pytest.fixture
def scoped_fixture(request, arango_fixture):
    """The graph of `MARKERS` after a first run. By default it has Athena's scope index."""
    arango_fixture.load_graph(*make_scoped_graph())
    if getattr(request, "param", "indexed") == "indexed":
        arango_fixture.add_scope_indexes()
    assert arango_fixture.run_job(stages="degree").error is None
    return arango_fixture


@pytest.fixture
def received_bytes(monkeypatch):
    """The bodies of all responses that the job receives, in a bytearray that a test may clear."""
    buffer = bytearray()
    send_request = Transport.send_request

    def record_response(*arguments):
        status, content = send_request(*arguments)
        buffer.extend(content)
        return status, content

    monkeypatch.setattr(Transport, "send_request", record_response)
    return buffer


def read_vertices(fixture):
    """Return the vertices in the database of `fixture`, by `_id`."""
    return {vertex["_id"]: vertex for vertex in list_documents(fixture.db, VERTEX_COLLECTIONS)}


def assert_written_back(fixture, markers):
    """Assert that for `markers` each clique has its own id, and only ring endpoints are bridges."""
    vertices = read_vertices(fixture)
    cliques = [clique for marker in markers for clique in make_cliques(marker)]
    id_sets = [{vertices[vertex_id]["community_id"] for vertex_id in clique} for clique in cliques]
    assert all(len(ids) == 1 for ids in id_sets)
    assert len(set.union(*id_sets)) == len(cliques)
    actual_scores = {
        vertex_id: score
        for vertex_id in itertools.chain(*cliques)
        if (score := vertices[vertex_id].get("bridge_score"))
    }
    endpoints = [id_ for marker in markers for pair in make_ring(marker) for id_ in pair]
    assert actual_scores == dict.fromkeys(endpoints, 1)


def make_bridge_edge(marker, **attributes):
    """Return an edge between two non-bridge vertices in different cliques of `marker`."""
    first_clique, second_clique, _ = make_cliques(marker)
    return make_edge(marker, first_clique[3], second_clique[3], **attributes)


def insert_bridge_edge(fixture, scope, **attributes):
    """Insert an edge that creates two new bridges in `scope`, and return its document."""
    edge = make_bridge_edge(MARKERS[scope], **make_owner_attributes(scope), **attributes)
    return edge | fixture.db["MemoryEdges"].insert(edge)


def delete_scope(fixture, scope):
    """Delete all vertices and edges of `scope`."""
    query = "FOR d IN @@c FILTER [d.tenant_id, d.user_id] == @scope REMOVE d IN @@c"
    for collection in GRAPH_COLLECTIONS:
        fixture.db.aql.execute(query, bind_vars={"@c": collection, "scope": scope})


def read_catalogue_entries(fixture):
    """Return the entries of the stored catalogue, by scope."""
    results = fixture.open_storage().results
    catalogue = results.read_catalogue(results.read_head())
    return {entry.scope: entry for entry in catalogue.list_entries()}


def read_entities(fixture, scope):
    """Return the rows of the stored entities table of `scope`, by `_id`."""
    snapshot = fixture.open_storage().results.open_scope(ScopeFilter(*scope)).snapshot
    return {row["_id"]: row for row in snapshot.entities.to_pylist()}


def dump_rewritten_documents(fixture, revisions):
    """Return, as JSON, the documents whose revision differs from that in `revisions`."""
    documents = list_documents(fixture.db, WRITTEN_COLLECTIONS)
    return json.dumps(
        [document for document in documents if revisions.get(document["_id"]) != document["_rev"]]
    )


def find_markers(text):
    """Return the markers that occur in `text`."""
    return {marker for marker in ALL_MARKERS if marker in text}


@with_and_without_index
def test_first_run_writes_each_vertex_once_and_sets_owners_on_result_documents(scoped_fixture):
    assert_written_back(scoped_fixture, ALL_MARKERS)
    [record] = scoped_fixture.open_storage().log.list_runs(5)
    assert (record.scope_count, record.written) == (4, 4 * VERTICES_PER_SCOPE)
    vertices = read_vertices(scoped_fixture).values()

    topics = list_documents(scoped_fixture.db, ["analytics_communities"])
    actual_owners = {topic["community_id"]: (topic["tenant"], topic["user"]) for topic in topics}
    assert actual_owners == {
        vertex["community_id"]: (vertex["tenant_id"], vertex["user_id"]) for vertex in vertices
    }
    for topic in topics:
        assert find_markers(json.dumps(topic)) == {MARKERS[topic["tenant"], topic["user"]]}

    actual_owners = {
        document["vertex"]: (document["tenant"], document["user"])
        for document in list_documents(scoped_fixture.db, ["analytics_stages"])
    }
    assert actual_owners == {
        vertex["_id"]: (vertex["tenant_id"], vertex["user_id"]) for vertex in vertices
    }


@with_and_without_index
def test_unchanged_scope_is_not_received_stored_or_written_back(scoped_fixture, received_bytes):
    db = scoped_fixture.db
    previous_entries = read_catalogue_entries(scoped_fixture)
    previous_revisions = read_revisions(db, WRITTEN_COLLECTIONS)
    previous_blob_revisions = read_revisions(db, ["analytics_state"])
    received_bytes.clear()
    record = scoped_fixture.run_job(stages="degree")
    assert (record.error, record.changed_scope_count, record.written) == (None, 0, 0)
    assert find_markers(received_bytes.decode()) == set()
    assert read_revisions(db, WRITTEN_COLLECTIONS) == previous_revisions

    insert_bridge_edge(scoped_fixture, BOB)
    received_bytes.clear()
    record = scoped_fixture.run_job(stages="degree")
    assert (record.error, record.changed_scope_count, record.written) == (None, 1, 2)
    assert find_markers(received_bytes.decode()) == {MARKERS[BOB]}
    rewritten_text = dump_rewritten_documents(scoped_fixture, previous_revisions)
    assert find_markers(rewritten_text) == {MARKERS[BOB]}
    entries = read_catalogue_entries(scoped_fixture)
    assert [scope for scope in MARKERS if entries[scope] != previous_entries[scope]] == [BOB]
    blob_revisions = read_revisions(db, ["analytics_state"])
    for scope in (ANN, OTHER_ANN, ZELDA):
        [key] = previous_entries[scope].partition.blob_keys
        blob_id = f"analytics_state/{key}"
        assert blob_revisions[blob_id] == previous_blob_revisions[blob_id]


@pytest.mark.parametrize(
    ("tenant", "user", "expected_scopes"),
    [("acme", "ann", [ANN]), ("acme", None, [ANN, BOB]), (None, "ann", [ANN, OTHER_ANN])],
)
@with_and_without_index
def test_refresh_updates_only_matching_scopes(
    scoped_fixture, received_bytes, tenant, user, expected_scopes
):
    edges = {scope: insert_bridge_edge(scoped_fixture, scope) for scope in MARKERS}
    received_bytes.clear()
    record = scoped_fixture.refresh_scopes(tenant, user, stages="degree")
    assert (record.error, record.scope_count) == (None, 4)
    assert find_markers(received_bytes.decode()) == {MARKERS[scope] for scope in expected_scopes}
    vertices = read_vertices(scoped_fixture)
    updated_scopes = [
        scope for scope, edge in edges.items() if vertices[edge["_from"]].get("is_bridge")
    ]
    assert updated_scopes == expected_scopes
    assert scoped_fixture.run_job(stages="degree").changed_scope_count == 4 - len(expected_scopes)


@pytest.mark.parametrize("user", ["ann", None])
def test_refresh_read_count_is_independent_of_other_tenants(arango_fixture, user):
    def count_refresh_reads():
        edge = insert_bridge_edge(arango_fixture, ANN)
        record = arango_fixture.refresh_scopes("acme", user, stages="degree")
        assert (record.error, record.written) == (None, 2)
        arango_fixture.db["MemoryEdges"].delete(edge)
        assert arango_fixture.refresh_scopes("acme", user, stages="degree").written == 2
        return record.documents_read

    arango_fixture.load_graph(*make_scoped_graph())
    arango_fixture.add_scope_indexes()
    arango_fixture.run_job(stages="degree")
    baseline_read_count = count_refresh_reads()
    new_markers = {Scope(f"tenant{index}", "ann"): f"marker{index}" for index in range(10)}
    arango_fixture.insert_graph(*make_scoped_graph(new_markers))
    assert arango_fixture.run_job(stages="degree").scope_count == 14
    # A scan of any collection would read at least CLIQUES_PER_SCOPE documents of each new scope.
    assert count_refresh_reads() - baseline_read_count < CLIQUES_PER_SCOPE * len(new_markers)


@pytest.mark.parametrize("deleted_scopes", [[ZELDA], [ANN, BOB, ZELDA], list(MARKERS)], ids=len)
def test_deleted_scopes_are_erased_without_triggering_shrink_guard(
    scoped_fixture, monkeypatch, deleted_scopes
):
    monkeypatch.setattr("athena_analytics.pipeline.guards.MIN_GUARDED_COUNT", 1)
    for scope in deleted_scopes:
        delete_scope(scoped_fixture, scope)
    remaining_scopes = MARKERS.keys() - deleted_scopes
    record = scoped_fixture.run_job(stages="degree")
    assert record.error is None
    assert record.removed == VERTICES_PER_SCOPE * len(deleted_scopes)
    assert record.removed_scope_count == len(deleted_scopes)
    assert record.scope_count == len(remaining_scopes)
    assert read_catalogue_entries(scoped_fixture).keys() == remaining_scopes
    stored_text = read_stored_text(scoped_fixture.db)
    assert find_markers(stored_text) == {MARKERS[scope] for scope in remaining_scopes}
    assert "zelda" not in stored_text
    assert scoped_fixture.run_job(stages="degree").error is None


@with_and_without_index
def test_refresh_erases_deleted_scope(scoped_fixture):
    delete_scope(scoped_fixture, ZELDA)
    record = scoped_fixture.refresh_scopes(*ZELDA, stages="degree")
    assert (record.error, record.removed_scope_count) == (None, 1)
    assert find_markers(read_stored_text(scoped_fixture.db)) == ALL_MARKERS - {MARKERS[ZELDA]}


@pytest.mark.parametrize("uses_directory", [False, True])
def test_forget_erases_scope_from_job_storage_and_keeps_graph(
    arango_fixture, tmp_path, monkeypatch, uses_directory
):
    db = arango_fixture.db
    directory = tmp_path / "snapshots"
    arango_fixture.load_graph(*make_scoped_graph())
    with monkeypatch.context() as job_environment:
        if uses_directory:
            job_environment.setenv("ATHENA_ANALYTICS_SNAPSHOT_FOLDER", str(directory))
        arango_fixture.run_job(stages="degree")
        insert_bridge_edge(arango_fixture, ZELDA)
        arango_fixture.refresh_scopes(*ZELDA, stages="degree")
        insert_bridge_edge(arango_fixture, ZELDA, weight=-1)
        assert "zelda" in arango_fixture.run_job(stages="degree").error
    graph_revisions = read_revisions(db, GRAPH_COLLECTIONS)
    assert find_markers(read_stored_text(db, directory)) == ALL_MARKERS

    process = run_cli("forget", "--tenant", "initech", "--user", "zelda", "--json")
    [item] = json.loads(process.stdout)["items"]
    assert (item["user"], item["vertex_count"]) == ("zelda", VERTICES_PER_SCOPE)
    stored_text = read_stored_text(db, directory)
    assert find_markers(stored_text) == ALL_MARKERS - {MARKERS[ZELDA]}
    assert "zelda" not in stored_text
    assert "initech" not in stored_text
    assert any(directory.rglob("*")) == uses_directory
    assert read_revisions(db, GRAPH_COLLECTIONS) == graph_revisions
    with pytest.raises(NotInResultError):
        read_entities(arango_fixture, ZELDA)
    assert run_cli("verify", "--tenant", "acme", "--strict").returncode == 0


def test_forgotten_tenant_still_in_graph_gets_new_ids_in_next_run(scoped_fixture):
    previous_ids = {vertex["community_id"] for vertex in read_vertices(scoped_fixture).values()}
    assert run_cli("forget", "--tenant", "acme").returncode == 0
    assert find_markers(read_stored_text(scoped_fixture.db)) == {MARKERS[OTHER_ANN], MARKERS[ZELDA]}
    record = scoped_fixture.run_job(stages="degree")
    assert (record.changed_scope_count, record.written) == (2, 2 * VERTICES_PER_SCOPE)
    vertices = read_vertices(scoped_fixture).values()
    new_ids = {vertex["community_id"] for vertex in vertices if vertex["tenant_id"] == "acme"}
    assert new_ids.isdisjoint(previous_ids)


@with_and_without_index
def test_invalid_edge_fails_only_its_scope(scoped_fixture):
    db = scoped_fixture.db
    invalid_edge = insert_bridge_edge(scoped_fixture, BOB, weight="heavy")
    valid_edge = insert_bridge_edge(scoped_fixture, ZELDA)
    deleted_id = make_cliques(MARKERS[BOB])[2][4]
    db.delete_document(deleted_id)
    record = scoped_fixture.run_job(stages="degree")
    assert (record.state, record.failed_scope_count, record.changed_scope_count) == ("failed", 1, 1)
    assert record.error_code == "scope_failed"
    assert "'bob'" in record.error
    assert find_markers(record.model_dump_json()) == set()
    assert read_vertices(scoped_fixture)[valid_edge["_from"]]["is_bridge"]
    assert len(read_entities(scoped_fixture, BOB)) == VERTICES_PER_SCOPE - 1
    assert deleted_id.split("/")[1] not in read_stored_text(db)

    db["MemoryEdges"].update({"_key": invalid_edge["_key"], "weight": 1})
    record = scoped_fixture.run_job(stages="degree")
    assert (record.error, record.changed_scope_count) == (None, 1)
    assert read_vertices(scoped_fixture)[invalid_edge["_from"]]["is_bridge"]


@pytest.mark.parametrize(
    "method",
    [ArangoScopes.read_vertices, ArangoScopes.read_edges, ArangoScopes.find_modified_scopes],
)
@pytest.mark.parametrize("is_reverted", [False, True])
def test_change_during_run_is_detected_by_next_run(
    scoped_fixture, monkeypatch, method, is_reverted
):
    """A vertex's content is hashed, so a reverted change restores the digest of the first scan."""
    db = scoped_fixture.db
    vertex_id = make_cliques(MARKERS[ANN])[0][2]
    original_name = read_vertices(scoped_fixture)[vertex_id]["name"]

    def rename_vertex_and_call(*arguments):
        db.update_document({"_id": vertex_id, "name": "renamed"})
        return method(*arguments)

    insert_bridge_edge(scoped_fixture, ANN)
    with monkeypatch.context() as patch:
        patch.setattr(ArangoScopes, method.__name__, rename_vertex_and_call)
        assert scoped_fixture.run_job(stages="degree").error is None
    if is_reverted:
        db.update_document({"_id": vertex_id, "name": original_name})
    assert scoped_fixture.run_job(stages="degree").changed_scope_count == 1
    expected_name = original_name if is_reverted else "renamed"
    assert read_entities(scoped_fixture, ANN)[vertex_id]["name"] == expected_name


def test_recount_covers_only_scope_that_changed_during_read(arango_fixture, monkeypatch):
    endpoints = make_ring(MARKERS[BOB])[0]
    find_modified = ArangoScopes.find_modified_scopes
    make_query = queries.make_bridge_score_query
    recounted_keys = []

    def delete_edge_and_find_modified(*arguments):
        edges = list_documents(arango_fixture.db, ["MemoryEdges"])
        [ring_edge] = (edge for edge in edges if (edge["_from"], edge["_to"]) == endpoints)
        arango_fixture.db["MemoryEdges"].delete(ring_edge)
        return find_modified(*arguments)

    def record_keys_and_make_query(collection, keys, *arguments):
        recounted_keys.extend(keys)
        return make_query(collection, keys, *arguments)

    arango_fixture.load_graph(*make_scoped_graph())
    monkeypatch.setattr(ArangoScopes, "find_modified_scopes", delete_edge_and_find_modified)
    monkeypatch.setattr(queries, "make_bridge_score_query", record_keys_and_make_query)
    assert arango_fixture.run_job().error is None
    assert find_markers(str(recounted_keys)) == {MARKERS[BOB]}
    vertices = read_vertices(arango_fixture)
    for vertex_id in endpoints:
        assert vertices[vertex_id]["bridge_score"] == 0
        assert vertices[vertex_id]["is_bridge"] is False
    assert_written_back(arango_fixture, [MARKERS[ANN], MARKERS[ZELDA]])


@with_and_without_index
def test_external_overwrite_fails_verify_and_is_repaired_without_analysis(scoped_fixture):
    db = scoped_fixture.db
    assert run_cli("verify", "--strict").returncode == 0
    vertex_id = make_cliques(MARKERS[BOB])[0][0]
    db.update_document({"_id": vertex_id, "bridge_score": 7})
    topic = list_documents(db, ["analytics_communities"])[0]
    db["analytics_communities"].delete(topic)
    process = run_cli("verify")
    assert process.returncode == 1
    assert process.stderr.rstrip().endswith("[verification_failed]")
    assert re.search(r"\b1\b.*'acme'.*'bob'", process.stdout)
    assert find_markers(process.stdout + process.stderr) == set()
    assert run_cli("verify", "--tenant", "acme", "--user", "ann").returncode == 0
    assert vertex_id in run_cli("verify", "--tenant", "acme", "--user", "bob").stdout

    record = scoped_fixture.run_job(stages="degree")
    assert (record.changed_scope_count, record.written) == (0, 1)
    assert_written_back(scoped_fixture, ALL_MARKERS)
    assert db.document(topic["_id"])["summary"] == topic["summary"]
    assert run_cli("verify", "--strict").returncode == 0


def test_verify_skips_changed_scope_unless_strict(scoped_fixture):
    insert_bridge_edge(scoped_fixture, BOB)
    process = run_cli("verify")
    assert process.returncode == 0
    assert "1 of 4 scopes" in process.stdout
    assert run_cli("verify", "--strict").returncode == 1


def test_incremental_run_equals_full_read(arango_fixture, tmp_path):
    """The runs into a state file always read everything, and start from the same result."""
    db = arango_fixture.db
    state_path = tmp_path / "state.db"

    def export_tables(*flags):
        tables = {}
        for name in ("entities", "topics", "edges"):
            path = tmp_path / f"{name}.csv"
            assert run_cli("export", "--table", name, "--out", path, *flags).returncode == 0
            tables[name] = sorted(path.read_text().splitlines())
        return tables

    def assert_results_match(expected_changed_count):
        assert (
            arango_fixture.run_job(stages="degree", full_read=True, state=state_path).error is None
        )
        assert arango_fixture.run_job(stages="degree").changed_scope_count == expected_changed_count
        assert export_tables() == export_tables("--state", state_path)

    arango_fixture.load_graph(*make_scoped_graph())
    arango_fixture.add_scope_indexes()
    assert_results_match(4)
    edge = insert_bridge_edge(arango_fixture, ANN)
    db.update_document({"_id": make_cliques(MARKERS[BOB])[0][2], "name": "renamed"})
    assert_results_match(2)
    db["MemoryEdges"].update({"_key": edge["_key"], "weight": 2})
    db.delete_document(make_cliques(MARKERS[OTHER_ANN])[1][4])
    delete_scope(arango_fixture, ZELDA)
    assert_results_match(2)
    arango_fixture.insert_graph(*make_scoped_graph({Scope("acme", "cyd"): "tapir"}))
    assert_results_match(1)
    record = arango_fixture.run_job(stages="degree", full_read=True)
    assert (record.changed_scope_count, record.written) == (4, 0)


def test_owner_attributes_only_on_vertices_partition_graph(arango_fixture):
    arango_fixture.load_graph(*make_scoped_graph(get_edge_owner=lambda _: {}))
    assert arango_fixture.run_job().error is None
    assert list(read_catalogue_entries(arango_fixture)) == list(MARKERS)
    assert_written_back(arango_fixture, ALL_MARKERS)
    arango_fixture.db["MemoryEdges"].insert(make_bridge_edge(MARKERS[BOB]))
    record = arango_fixture.refresh_scopes(*BOB)
    assert (record.error, record.changed_scope_count, record.written) == (None, 1, 2)
    assert arango_fixture.run_job().changed_scope_count == 0
    assert run_cli("verify", "--strict").returncode == 0


def test_owner_attributes_only_on_edges_copy_vertices_and_skip_vertex_writes(arango_fixture):
    db = arango_fixture.db
    shared_markers = {ANN: "shared", BOB: "shared"}
    arango_fixture.load_graph(*make_scoped_graph(shared_markers, get_vertex_owner=lambda _: {}))
    vertex_revisions = read_revisions(db, VERTEX_COLLECTIONS)
    record = arango_fixture.run_job(stages="degree")
    assert (record.error, record.vertex_count, record.written) == (None, 2 * VERTICES_PER_SCOPE, 0)
    assert read_entities(arango_fixture, ANN).keys() == read_entities(arango_fixture, BOB).keys()
    assert read_revisions(db, VERTEX_COLLECTIONS) == vertex_revisions
    for collection, count_per_user in (
        ("analytics_communities", CLIQUES_PER_SCOPE),
        ("analytics_stages", VERTICES_PER_SCOPE),
    ):
        users = sorted(document["user"] for document in list_documents(db, [collection]))
        assert users == ["ann"] * count_per_user + ["bob"] * count_per_user
    assert arango_fixture.run_job(stages="degree").changed_scope_count == 0
    assert run_cli("verify", "--strict").returncode == 0


def test_group_id_is_fallback_tenant_attribute(arango_fixture, received_bytes):
    markers = {Scope("acme"): MARKERS[ANN], Scope("globex"): MARKERS[BOB]}

    def make_group_attribute(scope):
        return {"group_id": scope.tenant}

    arango_fixture.load_graph(
        *make_scoped_graph(markers, make_group_attribute, make_group_attribute)
    )
    arango_fixture.add_scope_indexes(["group_id"])
    assert arango_fixture.run_job().error is None
    assert list(read_catalogue_entries(arango_fixture)) == list(markers)
    assert_written_back(arango_fixture, markers.values())
    arango_fixture.db["MemoryEdges"].insert(make_bridge_edge(MARKERS[BOB], group_id="globex"))
    received_bytes.clear()
    assert arango_fixture.refresh_scopes("globex", None).written == 2
    assert arango_fixture.run_job().changed_scope_count == 0
    assert find_markers(received_bytes.decode()) == {MARKERS[BOB]}


@pytest.mark.parametrize("is_indexed", [False, True])
def test_equivalent_owner_values_share_scope_and_similar_strings_do_not(arango_fixture, is_indexed):
    representations = {
        Scope(): [{}, {"tenant_id": "", "user_id": None}],
        Scope("7", "1"): [{"tenant_id": 7, "user_id": "1"}, {"tenant_id": "7", "user_id": 1}],
    }
    for user in ("é", "e\u0301", "É", ""):
        representations[Scope("t", user)] = [make_owner_attributes(Scope("t", user))]
    markers = {scope: f"marker{index}" for index, scope in enumerate(representations)}
    cycles = {scope: itertools.cycle(values) for scope, values in representations.items()}

    def get_next_representation(scope):
        return next(cycles[scope])

    arango_fixture.load_graph(
        *make_scoped_graph(markers, get_next_representation, get_next_representation)
    )
    if is_indexed:
        arango_fixture.add_scope_indexes()
    assert arango_fixture.run_job().error is None
    sizes = {
        scope: (entry.figures.vertex_count, entry.figures.edge_count)
        for scope, entry in read_catalogue_entries(arango_fixture).items()
    }
    assert sizes == dict.fromkeys(markers, (VERTICES_PER_SCOPE, EDGES_PER_SCOPE))
    assert_written_back(arango_fixture, markers.values())
    revisions = read_revisions(arango_fixture.db, WRITTEN_COLLECTIONS)
    for scope in markers:
        record = arango_fixture.refresh_scopes(*scope)
        assert (record.error, record.changed_scope_count, record.removed) == (None, 0, 0)
    assert arango_fixture.run_job().changed_scope_count == 0
    assert read_revisions(arango_fixture.db, WRITTEN_COLLECTIONS) == revisions
