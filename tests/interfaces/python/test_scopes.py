"""The Python API on graphs that have owner attributes."""

import random
import warnings

import networkx as nx
import pandas as pd
import pyarrow as pa
import pytest

import athena_analytics as aa
from athena_analytics.algorithms.catalogue import get_all_stages
from athena_analytics.errors import ErrorCode
from athena_analytics.stores.run_record import RunRecord
from tests.interfaces.python import round_trips
from tests.support.assertions import expect_error
from tests.support.cli import run_cli
from tests.support.common import write_export
from tests.support.four_scopes import (
    ANN,
    BOB,
    GLOBEX_ANN,
    SCOPES,
    UNOWNED,
    find_scopes,
    get_counts,
    get_filter,
    get_owner,
    make_documents,
)

DEFAULT_ATTRIBUTES = ("tenant_id", "user_id")
CUSTOM_ATTRIBUTES = ("company", "person")
CUSTOM_SETTINGS = {"tenant_attribute": "company", "user_attribute": "person"}
FAST_STAGES = ("wcc", "pagerank", "louvain", "attribute_propagation", "bfs")


def list_owners(table):
    return list(zip(table["tenant"].to_pylist(), table["user"].to_pylist(), strict=True))


def get_topic_paths(table):
    """Return the `topic_path` of each row of `table`, by tenant, user and `_id`."""
    rows = table.to_pylist()
    return {(row["tenant"], row["user"], row["_id"]): row["topic_path"] for row in rows}


def build_graph(edges, vertices=None):
    """Return a Graph of the documents `edges` and `vertices`, as `make_documents` returns them."""
    vertex_frame = None
    if vertices:
        vertex_frame = pd.DataFrame([{"_id": id_, **owner} for id_, owner in vertices.items()])
    return aa.Graph.from_dataframe(
        pd.DataFrame(edges), source="_from", target="_to", vertices=vertex_frame
    )


def make_edges_with_shared_ids(scopes=(ANN, BOB, GLOBEX_ANN)):
    """Return edges in which each of `scopes` divides v0 to v11 into two different cliques."""
    edges = []
    for seed, (tenant, user) in enumerate(scopes):
        ids = [f"v{number}" for number in random.Random(seed).sample(range(12), 12)]
        edges += [
            {"_from": ids[u], "_to": ids[v], "tenant_id": tenant, "user_id": user}
            for u, v in nx.barbell_graph(6, 0).edges
        ]
    return edges


def make_random_frames(seed, first_id):
    """Return an edge frame and a vertex frame whose integer ids sort differently as strings."""
    rng = random.Random(seed)
    ids = [first_id + 3 * index for index in range(40)]
    edges = []
    for _ in range(70):
        source, target = rng.choices(ids[:-1], k=2)
        edges.append(
            {
                "source": source,
                "target": target,
                "weight": rng.choice([0.5, 1, 2]),
                "expired_at": rng.choice([None, None, "2020-01-01"]),
            }
        )
    return pd.DataFrame(edges), pd.DataFrame({"id": ids, "team": rng.choices(range(4), k=40)})


def test_result_tables_and_lookups_return_only_selected_scopes(job):
    job.run(*make_documents())
    result = aa.open_result(job.state)
    for owner, scopes in [
        ({}, SCOPES),
        ({"user": "ann"}, [ANN, GLOBEX_ANN]),
        *((get_filter(scope), [scope]) for scope in SCOPES),
    ]:
        for table_name, count_key in {"entities": "vertex_count", "edges": "edge_count"}.items():
            expected = [scope for scope in scopes for _ in range(get_counts(scope)[count_key])]
            assert list_owners(result.table(table_name, **owner)) == expected
        assert find_scopes(str(result.table("topics", **owner).to_pylist())) == set(scopes)
    assert find_scopes(repr(result.communities(user="bob"))) == {BOB}
    assert list(result.scopes(tenant="acme").to_pandas()["user"]) == ["ann", "bob"]
    assert list(result.scopes(search="ANN acm done").to_pandas()["user"]) == ["ann"]
    assert result.scopes(search="failed")["items"] == []
    with expect_error(ErrorCode.AMBIGUOUS_SCOPE, "tenant=", "user="):
        result.recall("left0")
    with expect_error(ErrorCode.NOT_FOUND, "tenant 'initech'"):
        result.table(tenant="initech")


def test_forget_removes_scopes_from_open_result(job):
    job.run(*make_documents())
    result = aa.open_result(job.state)
    assert find_scopes(repr(result.bridges(user="bob"))) == {BOB}
    with expect_error(ErrorCode.INVALID_ARGUMENT, "tenant=", "user="):
        result.forget()
    lease = job.storage.log.acquire_lease(RunRecord())
    with expect_error(ErrorCode.LEASE_HELD, lease.record.id):
        result.forget("acme")
    lease.close()

    expected_items = [get_owner(scope) | get_counts(scope) for scope in (ANN, BOB)]
    assert result.forget("acme") == {"items": expected_items}
    assert set(list_owners(result.table())) == set(SCOPES) - {ANN, BOB}
    with expect_error(ErrorCode.NOT_FOUND, "'bob'"):
        result.bridges(user="bob")


def test_tenant_and_user_arguments_accept_integers(tmp_path):
    graph_path = tmp_path / "edges.csv"
    state_path = tmp_path / "state.db"
    edges = make_edges_with_shared_ids([(7, 1), (7, 2), (8, 1)])
    pd.DataFrame(edges).to_csv(graph_path, index=False)
    aa.run_job(graph_path, state_path)
    result = aa.open_result(state_path)
    tenant, user = pd.Series([7, 2]).to_numpy()
    assert result.bridges(tenant=tenant, user=user) == result.bridges(tenant="7", user="2")
    assert set(list_owners(result.table(tenant=tenant, user=user))) == {("7", "2")}
    record = aa.run_job(graph_path, state_path, tenant=7, user=2, full_read=True)
    assert record.changed_scope_count == 1
    assert [item["user"] for item in result.forget(tenant=7)["items"]] == ["1", "2"]
    with expect_error(ErrorCode.INVALID_ARGUMENT, "tenant", "list"):
        result.forget(tenant=["8"])


def test_run_job_with_owner_refreshes_only_that_scope(job):
    job.run(*make_documents())
    job.write_graph(*make_documents(grown=SCOPES))
    record = aa.run_job(job.graph, job.state, tenant="acme", user="bob")
    assert record.operation == "refresh"
    assert record.changed_scope_count == 1
    ids = aa.open_result(job.state).table()["_id"].to_pylist()
    assert find_scopes(" ".join(id_ for id_ in ids if id_.endswith("added"))) == {BOB}


@pytest.mark.parametrize(
    ("attributes", "settings"), [(DEFAULT_ATTRIBUTES, {}), (CUSTOM_ATTRIBUTES, CUSTOM_SETTINGS)]
)
def test_find_communities_detects_cliques_of_each_scope(tmp_path, attributes, settings):
    documents = make_documents(attributes=attributes)
    graph_path = write_export(tmp_path / "graph", *documents)
    aa.run_job(graph_path, tmp_path / "state.db", **settings)
    expected = get_topic_paths(aa.open_result(tmp_path / "state.db").table())
    for table in (
        aa.find_communities(build_graph(*documents), **settings),
        aa.find_communities(aa.Graph.from_files(graph_path, **settings)),
    ):
        assert get_topic_paths(table) == expected
        for row in table.to_pylist():
            assert find_scopes(row["_id"]) == {(row["tenant"], row["user"])}
        # The ids of one clique differ only in their last character.
        groups = table.to_pandas().groupby("community_id")["_id"]
        assert [len({id_[:-1] for id_ in ids}) for _, ids in groups] == [1] * 8
        for topic in aa.list_topics(table).to_pylist():
            assert find_scopes(topic["label"]) == {(topic["tenant"], topic["user"])}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_file_with_owners_on_edges_has_vertex_copy_in_each_scope(tmp_path, suffix):
    frame = pd.DataFrame(make_edges_with_shared_ids())
    path = tmp_path / f"edges.{suffix}"
    if suffix == "jsonl":
        renamed_frame = frame.rename(columns={"_from": "source", "_to": "target"})
        renamed_frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{suffix}")(path, index=False)
    graph = aa.Graph.from_files(path)
    community_table = aa.find_communities(graph)
    degree_table = aa.run_algorithm(graph, "degree")
    owners = list_owners(degree_table)
    assert owners == list_owners(community_table) == sorted([ANN, BOB, GLOBEX_ANN] * 12)
    for scope, edges in frame.groupby(list(DEFAULT_ATTRIBUTES)):
        oracle = nx.from_pandas_edgelist(edges, "_from", "_to")
        scope_mask = [owner == scope for owner in owners]
        degrees = degree_table.filter(scope_mask).to_pandas().set_index("_id")["degree"]
        assert degrees.to_dict() == dict(oracle.degree)
        oracle.remove_edges_from(list(nx.bridges(oracle)))
        expected = set(map(frozenset, nx.connected_components(oracle)))
        groups = community_table.filter(scope_mask).to_pandas().groupby("community_id")["_id"]
        assert {frozenset(ids) for _, ids in groups} == expected

    unscoped_settings = {"tenant_attribute": "-", "user_attribute": "-"}
    assert len(aa.find_communities(graph, **unscoped_settings)) == 12
    unscoped_table = aa.run_algorithm(aa.Graph.from_files(path, **unscoped_settings), "wcc")
    assert len(unscoped_table) == 12
    assert unscoped_table.column_names == ["_id", "wcc"]


def test_unloaded_owner_attribute_error_names_from_files_keyword(tmp_path):
    path = tmp_path / "edges.csv"
    path.write_text("source,target,company\na,b,x\na,c,y\n")
    with expect_error(ErrorCode.MISSING_ATTRIBUTE, "tenant_attribute='company'", "from_files"):
        aa.find_communities(aa.Graph.from_files(path), tenant_attribute="company")
    table = aa.find_communities(aa.Graph.from_files(path, tenant_attribute="company"))
    assert table["tenant"].to_pylist() == ["x", "x", "y", "y"]


@pytest.mark.parametrize("owner_location", ["vertices", "custom attributes", "edges"])
@pytest.mark.parametrize(
    "convert",
    [
        round_trips.keep_table,
        round_trips.convert_to_pandas,
        round_trips.round_trip_parquet,
        round_trips.round_trip_shuffled_pandas_parquet,
    ],
)
def test_previous_table_preserves_ids_and_labels_of_each_scope(tmp_path, convert, owner_location):
    settings = CUSTOM_SETTINGS if owner_location == "custom attributes" else {}
    # The added scope sorts first or is the largest, so ids that were not preserved would shift.
    if owner_location == "edges":
        first_graph = build_graph(make_edges_with_shared_ids([BOB, GLOBEX_ANN]))
        second_graph = build_graph(make_edges_with_shared_ids([BOB, GLOBEX_ANN, ANN]))
    else:
        attributes = CUSTOM_ATTRIBUTES if settings else DEFAULT_ATTRIBUTES
        first_graph = build_graph(*make_documents(SCOPES[:3], attributes=attributes))
        second_graph = build_graph(*make_documents(SCOPES, attributes=attributes))
    first = aa.find_communities(first_graph, **settings)
    second = aa.find_communities(second_graph, convert(first, tmp_path), **settings)
    assert get_topic_paths(first).items() < get_topic_paths(second).items()
    assert get_topic_paths(second) != get_topic_paths(aa.find_communities(second_graph, **settings))
    first_topics = aa.list_topics(first).to_pylist()
    second_topics = aa.list_topics(second).to_pylist()
    assert [topic for topic in second_topics if topic in first_topics] == first_topics
    assert len({topic["community_id"] for topic in second_topics}) == len(second_topics)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
@pytest.mark.parametrize("scopes", [(BOB, UNOWNED, ANN), ((2, 5), UNOWNED, (1, 5))])
def test_previous_table_from_export_of_several_scopes_preserves_ids(tmp_path, suffix, scopes):
    graph_path = tmp_path / "edges.csv"
    state_path = tmp_path / "state.db"
    output_path = tmp_path / f"out.{suffix}"
    for scope_count in (2, 3):
        edges = make_edges_with_shared_ids(scopes[:scope_count])
        pd.DataFrame(edges, dtype=object).to_csv(graph_path, index=False)
        aa.run_job(graph_path, state_path)
    assert run_cli("export", "--state", state_path, "--out", output_path).returncode == 0
    previous = round_trips.read_exported_table(output_path)
    graph = aa.Graph.from_files(graph_path)
    expected = get_topic_paths(aa.open_result(state_path).table())
    assert get_topic_paths(aa.find_communities(graph, previous)) == expected
    assert get_topic_paths(aa.find_communities(graph)) != expected


def test_previous_table_without_owner_columns_preserves_ids():
    graph = build_graph(*make_documents())
    first = aa.find_communities(graph, aa.find_communities(build_graph(*make_documents([ANN]))))
    assert get_topic_paths(first) != get_topic_paths(aa.find_communities(graph))
    second = aa.find_communities(graph, first.drop_columns(["tenant", "user"]))
    assert get_topic_paths(second) == get_topic_paths(first)


def test_merging_scopes_of_previous_table_requires_disabled_attributes():
    graph = build_graph(*make_documents(attributes=CUSTOM_ATTRIBUTES))
    previous = aa.find_communities(graph, **CUSTOM_SETTINGS)
    with expect_error(ErrorCode.PARTITIONING_CHANGED, "'company'", "tenant_attribute='-'"):
        aa.find_communities(graph, previous)
    merged = aa.find_communities(graph, previous, tenant_attribute="-", user_attribute="-")
    assert set(list_owners(merged)) == {UNOWNED}


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize(
    "stage_name",
    [
        name if name in FAST_STAGES else pytest.param(name, marks=pytest.mark.slow)
        for name in get_all_stages()
    ],
)
def test_stage_values_of_each_scope_equal_those_of_scope_alone(stage_name, directed):
    frames = {scope: make_random_frames(index, index) for index, scope in enumerate(SCOPES[:3])}
    all_edges = pd.concat(edges for edges, _ in frames.values()).sample(frac=1, random_state=0)
    all_vertices = pd.concat(
        vertices.assign(tenant_id=tenant, user_id=user)
        for (tenant, user), (_, vertices) in frames.items()
    )
    # The vertex 4 exists only in the scope ANN.
    param_values = {"source": 4, "sources": [4], "k": 2, "start_attribute": "team"}
    fields = get_all_stages()[stage_name].params.model_fields
    params = {key: param_values[key] for key, field in fields.items() if field.is_required()}

    def run_stage(edges, vertices):
        graph = aa.Graph.from_dataframe(edges, vertices=vertices, directed=directed)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return aa.run_algorithm(graph, stage_name, **params)

    table = run_stage(all_edges, all_vertices)
    assert table.column_names[-2:] == ["tenant", "user"]
    assert aa.algorithm_report(table).summary["scope_count"] == 3
    for scope, scope_frames in frames.items():
        scope_mask = [owner == scope for owner in list_owners(table)]
        actual = table.filter(scope_mask).drop_columns(["tenant", "user"])
        if params.keys() & {"source", "sources"} and scope != ANN:
            assert actual[stage_name].null_count == len(actual) == 40
        else:
            assert actual.equals(run_stage(*scope_frames))


def test_run_algorithm_on_single_scope_returns_stage_summary():
    table = aa.run_algorithm(build_graph(*make_documents([ANN])), "wcc")
    assert aa.algorithm_report(table).summary == {"count": 1, "largest": 8}
    assert set(list_owners(table)) == {ANN}


@pytest.fixture
def two_team_graph():
    """The path 1-2-3, in which only the vertex 3 has a different `team`."""
    attributes = {"team": pa.array(["a", "a", "b"])}
    return aa.Graph.from_arrays([1, 2], [2, 3], vertices=[1, 2, 3], attributes=attributes)


def test_cross_scope_edge_is_excluded_with_warning(two_team_graph):
    with pytest.warns(RuntimeWarning, match=r"scopes.*\b1\b"):
        table = aa.run_algorithm(two_team_graph, "degree", tenant_attribute="team")
    assert table["degree"].to_pylist() == [1, 1, 0]
    assert table["tenant"].to_pylist() == ["a", "a", "b"]


def test_run_algorithm_with_unknown_owner_attribute_raises(two_team_graph):
    with expect_error(ErrorCode.MISSING_ATTRIBUTE, "'tem'", "user_attribute="):
        aa.run_algorithm(two_team_graph, "degree", user_attribute="tem")


def test_run_algorithm_with_source_in_no_scope_raises(two_team_graph):
    with expect_error(ErrorCode.NOT_FOUND, "'9'"):
        aa.run_algorithm(two_team_graph, "bfs", source=9, tenant_attribute="team")
