"""The whole job on graphs whose expected result is obvious."""

import itertools
import json

import pytest

from tests.support.job_harness import make_member_ids, make_named_cliques

A = make_member_ids("a")
B = make_member_ids("b")
C = make_member_ids("c")


def make_clique_communities(names):
    return {frozenset(make_member_ids(name)) for name in names}


@pytest.mark.parametrize("vertices", [[], A])
def test_graph_without_edges_has_only_isolated_vertices(job, vertices):
    record = job.run([], vertices)
    assert job.read_communities() == {frozenset([vertex]) for vertex in vertices}
    assert (record.community_count, record.lone_count, record.bridge_count) == (0, len(vertices), 0)
    assert record.modularity is None
    json.dumps(record.model_dump(), allow_nan=False, default=str)


@pytest.mark.parametrize(
    "edges",
    [
        [(A[0], A[1]), (A[0], A[1]), (A[1], A[0])],
        [(A[0], leaf) for leaf in A[1:]],
        make_named_cliques("a", 3),
    ],
    ids=["parallel edges", "star", "triangle"],
)
def test_tiny_connected_graph_converges_to_one_community(job, edges):
    record = job.run(edges)
    assert (record.community_count, record.converged, record.warnings) == (1, True, [])


def test_three_linked_cliques_have_three_bridges(job):
    bridges = [A[0], B[0], C[0]]
    record = job.run(make_named_cliques("abc") + list(itertools.combinations(bridges, 2)))
    assert job.read_communities() == make_clique_communities("abc")
    assert job.read_bridge_scores() == dict.fromkeys(A + B + C, 0) | dict.fromkeys(bridges, 2)
    assert record.bridge_count == 3


def test_hub_adjacent_to_every_vertex_does_not_merge_cliques(job):
    hub_edges = [("Identities/me", vertex) for name in "abcd" for vertex in make_member_ids(name)]
    job.run(make_named_cliques("abcd") + hub_edges)
    actual = {community - {"Identities/me"} for community in job.read_communities()}
    assert actual == make_clique_communities("abcd")
    assert job.read_bridge_scores()["Identities/me"] == 3


def test_former_bridge_has_flag_and_score_reset(job):
    job.run([*make_named_cliques("ab"), (A[0], B[0])])
    previous_ids = job.read_community_ids()
    assert job.read_entities()[A[0]]["is_bridge"]
    record = job.run(make_named_cliques("ab"))
    assert job.read_community_ids() == previous_ids
    rows = job.read_entities().values()
    assert {(row["is_bridge"], row["bridge_score"]) for row in rows} == {(False, 0)}
    assert (record.written, record.moved) == (2, 0)


def test_leaf_with_new_edges_is_only_vertex_that_moves(job):
    edges = [*make_named_cliques("ab"), (A[0], B[0]), ("Tools/leaf", A[1])]
    job.run(edges)
    previous_ids = job.read_community_ids()
    assert previous_ids["Tools/leaf"] == previous_ids[A[0]]
    record = job.run(edges + [("Tools/leaf", vertex) for vertex in B[:5]])
    assert job.read_community_ids() == previous_ids | {"Tools/leaf": previous_ids[B[0]]}
    assert record.moved == 1


def test_cliques_with_one_source_id_are_split(job):
    names = "abcdefghijklmnopqrst"
    links = [
        (make_member_ids(left)[0], make_member_ids(right)[1])
        for left, right in itertools.pairwise(names)
    ]
    vertices = {vertex: {"community_id": 5} for name in names for vertex in make_member_ids(name)}
    job.run(make_named_cliques(names) + links, vertices)
    assert job.read_communities() == make_clique_communities(names)
    assert min(job.read_community_ids().values()) == 5


def test_new_isolated_vertex_is_only_vertex_written(job):
    edges = [*make_named_cliques("ab"), (A[0], B[0])]
    job.run(edges)
    previous_ids = job.read_community_ids()
    record = job.run(edges, ["Concepts/0", *A, *B])
    current_ids = job.read_community_ids()
    assert current_ids.pop("Concepts/0") > max(previous_ids.values())
    assert current_ids == previous_ids
    assert (record.written, record.moved) == (1, 0)


def test_same_key_in_two_collections_is_two_vertices(job):
    record = job.run([], ["Tools/docker", "Concepts/docker"])
    assert (record.vertex_count, record.lone_count) == (2, 2)


def test_only_dangling_edges_are_counted_as_skipped(job):
    edges = [(A[0], A[1]), (A[0], A[1]), (A[0], A[0]), (A[0], "Tools/none"), ("Other/x", A[1])]
    record = job.run(edges, A[:2])
    assert (record.vertex_count, record.edge_count, record.skipped_edges) == (2, 3, 2)


def test_precomputed_ids_are_compared_as_json_values(job):
    source_ids = dict(zip(A, [0, 7, "7", None, 7.0], strict=False))
    vertices = {vertex: {"community_id": id_} for vertex, id_ in source_ids.items()}
    record = job.run(make_named_cliques("a", 5), vertices, backend="precomputed")
    assert job.read_community_ids() == source_ids
    assert job.read_bridge_scores() == {A[0]: 2, A[1]: 2, A[2]: 2, A[3]: 0, A[4]: 2}
    assert record.community_count == 3


def test_non_integer_source_ids_are_replaced_by_integers(job):
    id_by_clique = {"a": 0, "b": 7, "c": "7", "d": None}
    vertices = {
        v: {"community_id": id_}
        for name, id_ in id_by_clique.items()
        for v in make_member_ids(name)
    }
    record = job.run(make_named_cliques("abcd"), vertices)
    assert [job.read_community_ids()[make_member_ids(name)[0]] for name in "abcd"] == [0, 7, 8, 9]
    assert record.moved == 8


@pytest.mark.parametrize("weight", [0.1, 0.3, 1e-300, 1e300])
def test_uniform_weights_give_same_ids_as_unweighted_graph(job, other_job, weight):
    ring = make_member_ids("r", 30)
    pairs = [(ring[i], ring[(i + step) % 30]) for i in range(30) for step in (1, 2, 3)]
    job.run(pairs)
    record = other_job.run([{"_from": u, "_to": v, "weight": weight} for u, v in pairs])
    assert record.converged
    assert other_job.read_community_ids() == job.read_community_ids()
