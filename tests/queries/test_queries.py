"""Name resolution, the topic tree, rankings, tenant isolation, and queries on legacy results."""

import json
import re
from collections import Counter
from functools import partial

import networkx as nx
import pyarrow as pa
import pytest

import athena_analytics as aa
from athena_analytics.algorithms.catalogue import get_all_stages
from athena_analytics.errors import ErrorCode, NotInResultError, ResultTooOldError, UsageError
from athena_analytics.queries.stages import UNRANKABLE_STAGES
from tests.queries.oracle import (
    QUERY_BY_NAME,
    QueryClient,
    build_simple_graph,
    fetch_all_pages,
    generate_random_edges,
    make_nested_communities,
)
from tests.stores.sqlite.legacy_formats import restore_legacy_state
from tests.support.common import open_state_storage
from tests.support.sample_graphs import SAMPLE_EDGES, make_clique_pairs, make_weighted_edge

TENANT_BY_OWNER = {"ann": "ann", "bob": "bob", "nobody": ""}
OWNER_SUFFIX_PATTERN = re.compile("-(ann|bob|nobody)")


def get_ids(entities):
    return [entity.id for entity in entities]


def test_name_resolves_to_entity_only_if_unique(job):
    names = {"Tools/1": "Go", "Concepts/2": "Go", "Tools/3": "Gödel, Escher", "Tools/4": "Tools/1"}
    job.run(
        make_clique_pairs(names), {entity_id: {"name": name} for entity_id, name in names.items()}
    )
    client = QueryClient(job.storage, by_name=True)
    assert client.entity("godel, escher", limit=1).id == "Tools/3"
    assert client.entity("Tools/1", limit=1).name == "Go"
    assert "Gödel, Escher" in client.entity("Tools/1", limit=1).names
    with pytest.raises(NotInResultError, match="'Concepts/2', 'Tools/1'") as raised:
        client.neighbours("go", limit=1)
    assert raised.value.code == ErrorCode.AMBIGUOUS_NAME
    with pytest.raises(NotInResultError, match=r"'escher'.*'Tools/3'") as raised:
        client.neighbours("escher", limit=1)
    assert raised.value.code == ErrorCode.NOT_FOUND
    with pytest.raises(NotInResultError) as raised:
        QueryClient(job.storage).entity("Gödel, Escher", limit=1)
    assert raised.value.code == ErrorCode.NOT_FOUND


def test_topic_tree_and_rankings_match_nested_communities(store_fixture):
    edges = [
        item if isinstance(item, dict) else make_weighted_edge(*item, 1)
        for item in make_nested_communities()
    ]
    graph = build_simple_graph(edges)
    store_fixture.load_graph(edges)
    assert store_fixture.run_job(stages=["degree", "wcc"]).state == "done"
    client = QueryClient(store_fixture.open_storage())

    root = client.communities(limit=5).items[0]
    children = fetch_all_pages(partial(client.communities, parent=str(root.community_id)), 4)
    assert (root.level, root.parent, root.child_count, len(children)) == (1, None, 6, 6)
    assert sum(child.size for child in children) == root.size
    listed_children = client.community(str(root.community_id)).children
    assert [child.label for child in listed_children] == [child.label for child in children]

    child, *siblings = children
    child_id = str(child.community_id)
    members = client.members(child_id, limit=50, by="centrality")
    assert [ancestor.community_id for ancestor in members.topic.trail] == [root.community_id]
    assert {link.community_id for link in child.links} == {topic.community_id for topic in siblings}
    topic_paths = {tuple(member.topic_path) for member in members.items}
    assert topic_paths == {(child.parent, child.community_id)}
    subgraph = graph.subgraph(get_ids(members.items))
    rows = client.reader.snapshot.entities.to_pylist()
    centrality = {row["_id"]: row["centrality"] for row in rows}
    assert get_ids(members.items) == sorted(subgraph, key=lambda v: (-centrality[v][1], v))
    assert get_ids(client.members(child_id, limit=50).items) == sorted(subgraph)

    by_degree = sorted(graph, key=lambda v: (-graph.degree(v), v))
    actual = [(item.id, item.value) for item in client.top("degree", limit=5, offset=1).items]
    assert actual == [(v, graph.degree(v)) for v in by_degree[1:6]]
    ranked_members = fetch_all_pages(partial(client.top, "degree", topic=child_id), 5)
    assert get_ids(ranked_members) == [v for v in by_degree if v in subgraph]
    assert client.overview().stages == ["degree"]
    with pytest.raises(UsageError, match="wcc") as raised:
        client.top("wcc", limit=5)
    assert raised.value.code == ErrorCode.INVALID_ARGUMENT
    with pytest.raises(NotInResultError, match=r"degree.*--stage pagerank") as raised:
        client.top("pagerank", limit=5)
    assert raised.value.code == ErrorCode.NOT_FOUND

    hub = client.entity("Tools/hub", limit=5)
    assert (hub.weight, hub.own_weight, hub.next_weight, hub.degree) == (6, 3, 2, 3)
    assert hub.next.community_id == client.entity("Concepts/f1t0m0", limit=1).community_id
    assert [topic.community_id for topic in hub.topics] == hub.topic_path
    assert hub.stages["degree"].rank == len(graph)
    assert hub.stages["wcc"].rank is None


@pytest.mark.parametrize(
    ("options", "column"), [({}, "importance"), ({"by": "score"}, "bridge_score")]
)
def test_bridges_are_sorted_by_requested_metric(job, options, column):
    edges = generate_random_edges(2, 80, 160)
    job.run(edges, [*build_simple_graph(edges), "Tools/alone", "Tools/apart"])
    rows = job.read_entities()
    ranking = fetch_all_pages(partial(QueryClient(job.storage).bridges, **options), 7)
    values = [rows[bridge.id][column] for bridge in ranking]
    assert values == sorted(values, reverse=True)
    assert len(ranking) == sum(bool(row["bridge_score"]) for row in rows.values())


def test_communities_counts_isolated_entities_without_listing_them(job):
    edges = generate_random_edges(2, 80, 160)
    job.run(edges, [*build_simple_graph(edges), "Tools/alone", "Tools/apart"])
    client = QueryClient(job.storage)
    rows = job.read_entities()
    isolated_count = sum(not row["degree"] for row in rows.values())
    response = client.communities(limit=99)
    assert response.unlinked == isolated_count
    assert sum(topic.size for topic in response.items) == len(rows) - isolated_count
    assert client.members(client.entity("Tools/alone").community_id).items[0].id == "Tools/alone"


def test_entity_joins_count_neighbours_per_adjacent_community(job):
    edges = generate_random_edges(3, 80, 160)
    graph = build_simple_graph(edges)
    job.run(edges)
    membership = job.read_community_ids()
    client = QueryClient(job.storage)
    for vertex in graph:
        joins = client.entity(vertex, limit=50).joins
        weights = {v: attributes["weight"] for v, attributes in graph[vertex].items()}
        foreign_neighbours = sorted(v for v in weights if membership[v] != membership[vertex])
        expected_counts = Counter(membership[v] for v in foreign_neighbours).most_common()
        assert [(join.community_id, join.neighbours) for join in joins] == expected_counts
        foreign_neighbours.sort(key=weights.get, reverse=True)
        for join in joins:
            expected_via = [v for v in foreign_neighbours if membership[v] == join.community_id]
            assert get_ids(join.via) == expected_via[:3]


@pytest.mark.slow
def test_unrankable_stages_equal_stages_with_non_numeric_output():
    graph = aa.Graph.from_networkx(nx.relabel_nodes(nx.karate_club_graph(), str))
    parameter_values = {"source": "0", "sources": ["0"], "k": 2, "start_attribute": "club"}
    expected = {"leiden", "louvain"}  # Their integers are community labels.
    for name, stage in get_all_stages().items():
        arguments = {
            parameter: parameter_values[parameter]
            for parameter, field in stage.params.model_fields.items()
            if field.is_required()
        }
        output_type = aa.run_algorithm(graph, name, **arguments)[name].type
        if not (pa.types.is_integer(output_type) or pa.types.is_floating(output_type)):
            expected.add(name)
    assert expected == UNRANKABLE_STAGES


def make_tenant_graph():
    """Return the edges and vertices of `SAMPLE_EDGES` per owner, and one cross-tenant edge."""
    pairs = [
        item if isinstance(item, tuple) else (item["_from"], item["_to"]) for item in SAMPLE_EDGES
    ]
    edges = [
        {"_from": f"{u}-{owner}", "_to": f"{v}-{owner}", "confidence": 0.1 if "oven" in u else 1}
        for owner in TENANT_BY_OWNER
        for u, v in pairs
    ]
    edges.append({"_from": "Tools/go-ann", "_to": "Tools/go-bob"})
    vertices = {}
    for vertex_id in (document[key] for document in edges for key in ("_from", "_to")):
        attributes = {"name": "redis"} if "redis" in vertex_id else {}
        if tenant := TENANT_BY_OWNER[vertex_id.rpartition("-")[2]]:
            attributes["owner"] = tenant
        vertices[vertex_id] = attributes
    return edges, vertices


def assert_owner_is_isolated(storage, owner, vertex_ids):
    """Assert that the tenant of `owner` sees only its own data, which another cannot see."""
    tenant = TENANT_BY_OWNER[owner]
    docker_id = f"Tools/docker-{owner}"
    oven_id = f"Tools/oven-{owner}"
    client = QueryClient(storage, by_name=True, tenant=tenant)
    topic_id = str(client.entity(docker_id, limit=1).community_id)
    requests = {
        "find": {"text": "o"},
        "recall": {"text": "docker"},
        "profile": {},
        "batch": {"ids": vertex_ids},
        "entity": {"entity_id": docker_id},
        "neighbours": {"id": f"Tools/go-{owner}"},
        "related": {"ids": [docker_id, "redis"]},
        "path": {"source": oven_id, "target": "redis"},
        "top": {"stage": "degree"},
        "communities": {},
        "community": {"community_id": topic_id},
        "members": {"community_id": topic_id},
        "bridges": {"by": "importance"},
        "changes": {},
    }
    assert {*requests, "overview", "history", "duplicates", "scopes"} == {*QUERY_BY_NAME}
    for name, arguments in requests.items():
        response = QUERY_BY_NAME[name].execute_with_arguments(
            storage, arguments | {"tenant": tenant}
        )
        response_json = response.model_dump_json(exclude={"missing"})
        assert set(OWNER_SUFFIX_PATTERN.findall(response_json)) == {owner}, name

    other_tenant = "ann" if owner != "ann" else ""
    reused_names = ("entity", "neighbours", "related", "path", "members", "community")
    for name, arguments in [
        *((name, requests[name]) for name in reused_names),
        ("top", {"stage": "degree", "topic": topic_id}),
        ("path", {"source": docker_id, "target": docker_id, "avoid": [oven_id]}),
        ("history", {"id": docker_id}),
        ("communities", {"parent": topic_id}),
    ]:
        with pytest.raises(NotInResultError) as raised:
            QUERY_BY_NAME[name].execute_with_arguments(
                storage, arguments | {"tenant": other_tenant}
            )
        assert raised.value.code == ErrorCode.NOT_FOUND
        # The message quotes the requested id, and suggests no other.
        assert len(re.findall("'[^']*'", str(raised.value))) == 1
    assert QueryClient(storage, tenant=other_tenant).find(docker_id, limit=5).items == []


def test_queries_with_tenant_return_no_data_of_other_tenants(store_fixture):
    edges, vertices = make_tenant_graph()
    store_fixture.load_graph(edges, vertices)
    settings = {"tenant_attribute": "owner", "stages": ["degree"]}
    store_fixture.run_job(min_confidence=0.5)
    unpartitioned_run = store_fixture.run_job()
    store_fixture.run_job(min_confidence=0.5, **settings)
    last_run = store_fixture.run_job(**settings)
    assert last_run.state == "done"

    storage = store_fixture.open_storage()
    for owner in TENANT_BY_OWNER:
        assert_owner_is_isolated(storage, owner, list(vertices))

    client = QueryClient(storage, by_name=True, tenant="ann")
    with pytest.raises(NotInResultError) as raised:
        client.entity("docker", limit=1)
    assert OWNER_SUFFIX_PATTERN.findall(str(raised.value)) == ["ann"]
    with pytest.raises(NotInResultError, match="tenant 'eve'") as raised:
        QueryClient(storage, tenant="eve").communities(limit=5)
    assert raised.value.code == ErrorCode.NOT_FOUND
    with pytest.raises(NotInResultError, match="'Tools/go-bob'") as raised:
        client.path("Tools/go-ann", "Tools/go-bob")
    assert raised.value.code == ErrorCode.NOT_FOUND

    last_changes, _, unpartitioned_changes, *_ = client.changes().items
    assert last_run.changes == {kind: 3 * count for kind, count in last_changes.counts.items()}
    assert Counter(event.kind for event in last_changes.events) == last_changes.counts
    # The run from before the result was partitioned keeps only this tenant's changes.
    assert unpartitioned_changes.run_id == unpartitioned_run.id
    actual = [(event.kind, event.id) for event in unpartitioned_changes.events]
    assert actual == [("bridge_gained", "Tools/oven-ann")]
    assert unpartitioned_changes.counts == {"bridge_gained": 1}


def test_tenant_filter_on_unpartitioned_result_is_rejected(job):
    job.run(SAMPLE_EDGES)
    with pytest.raises(UsageError, match="--tenant-attribute") as raised:
        QueryClient(job.storage, tenant="ann").communities(limit=5)
    assert raised.value.code == ErrorCode.NOT_SCOPED


def test_overview_last_run_ignores_dry_runs(job):
    stored_run = job.run(SAMPLE_EDGES)
    failed_run = job.attempt_run([], [])
    for _ in range(3):
        job.attempt_run(SAMPLE_EDGES, dry_run=True, keep_runs=2)
    response = QueryClient(job.storage).overview()
    assert response.result.id == stored_run.id
    assert response.last_run.id == failed_run.id
    assert failed_run.error_code == ErrorCode.GRAPH_SHRANK
    assert response.last_run.error == failed_run.error


@pytest.mark.parametrize("version", [1, 2])
def test_legacy_result_without_edges_rejects_only_edge_queries(tmp_path, version):
    restore_legacy_state(tmp_path / "old.db", version)
    client = QueryClient(open_state_storage(tmp_path / "old.db"), by_name=True)
    [bridge] = client.bridges(limit=1).items
    assert bridge.id in get_ids(client.find(bridge.title, limit=50).items)
    entity = client.entity(bridge.id)
    assert entity.topic_path == [bridge.community_id]
    assert len(entity.joins) == (0 if version == 1 else bridge.bridge_score)  # Format 1 has none.
    assert client.members(bridge.community_id, by="centrality").items
    topic = client.members(json.dumps(bridge.community_id), limit=5).topic
    assert (topic.level, topic.children, ", ".join(topic.names)) == (1, [], bridge.label)
    for run_query in (
        partial(client.neighbours, bridge.id, limit=5),
        partial(client.related, [bridge.id], limit=5),
        partial(client.path, bridge.id, bridge.id),
    ):
        with pytest.raises(ResultTooOldError) as raised:
            run_query()
        assert raised.value.code == ErrorCode.RESULT_TOO_OLD
