"""If both find the same communities, `spark` stores exactly the same result as `local`."""

import json
import random

import pytest

from athena_analytics.pipeline.backends.local import LocalBackend
from athena_analytics.snapshot.schema import SCHEMAS
from benchmarks.simulation.memory import SimulatedMemory
from tests.pipeline.backends.spark.graphs import plant_topic_pairs
from tests.pipeline.backends.spark.inline import InlineBackend, run_with_backend
from tests.support.common import write_export
from tests.support.job_harness import JobHarness, make_member_ids, make_named_cliques
from tests.support.memories import make_star_edges

# The record fields that may differ, in addition to the timestamps.
RUN_SPECIFIC_FIELDS = {
    "backend",
    "backend_details",
    "fingerprint",
    "graph",
    "id",
    "modularity",
    "peak_memory",
    "reading",
    "timings",
}
SECONDS_PER_DAY = 86_400


def read_stored_state(harness: JobHarness):
    """Return the next topic id and the rows of all tables, without run ids and read times."""
    tables = {
        name: sorted(
            str(row | {"run_id": None, "read_at": None}) for row in harness.read_table(name)
        )
        for name in SCHEMAS
    }
    return tables | {"next_id": harness.storage.results.read_head().next_id}


@pytest.fixture
def compare_backends(tmp_path):
    """A function that runs both back ends, asserts equal results, and returns Spark's record."""
    local = JobHarness(tmp_path / "local")
    spark = JobHarness(tmp_path / "spark")
    spark.graph = local.graph
    spark.state.parent.mkdir()

    def run_and_compare(task_edges, edges, vertices=None, **options):
        write_export(local.graph, edges, vertices)
        expected = run_with_backend(LocalBackend(), local.make_settings(**options))
        actual = run_with_backend(InlineBackend(task_edges), spark.make_settings(**options))
        assert expected.error is None
        assert actual.error is None
        assert read_stored_state(spark) == read_stored_state(local)
        timestamp_fields = {name for name in actual.model_dump() if name.endswith("_at")}
        excluded = dict.fromkeys(RUN_SPECIFIC_FIELDS | timestamp_fields, True)
        excluded["selection"] = {"clock"}
        assert actual.model_dump(exclude=excluded) == expected.model_dump(exclude=excluded)
        assert actual.modularity == pytest.approx(expected.modularity)
        return actual

    return run_and_compare


@pytest.mark.parametrize("task_edges", [10_000, 400])
def test_memories_match_local(compare_backends, task_edges):
    first_record = compare_backends(task_edges, make_star_edges("fruit", "music"))
    assert first_record.community_count == 2
    edges = [*make_star_edges("fruit", "music", "pets"), *make_named_cliques("ab")]
    assert compare_backends(task_edges, edges).community_count == 5


def make_owner_graph(owner, seed, topic_count=6, topic_size=12):
    """Return the edges and vertices of `owner`: `topic_count` topics with one `community_id`."""
    rng = random.Random(seed)
    vertex_count = topic_count * topic_size
    ids = [f"{rng.choice(['Concepts', 'Tools'])}/{rng.random():.6f}" for _ in range(vertex_count)]
    pairs = plant_topic_pairs(rng, ids, topic_size)
    pairs += [tuple(rng.sample(ids, 2)) for _ in range(vertex_count // 2)]
    start_time = 1_700_000_000 - 400 * SECONDS_PER_DAY * seed
    edges = [
        {
            "_from": source,
            "_to": target,
            "weight": rng.choice([0, 0.3, 1, 1, 2.5]),
            "relation": rng.choice(["USES", "KNOWS", None]),
            "last_seen": start_time + rng.randrange(90 * SECONDS_PER_DAY),
        }
        for source, target in pairs
    ]
    vertices = {
        vertex: {"owner": owner, "name": f"name {index % 50}", "community_id": 5 + seed}
        for index, vertex in enumerate(ids)
    }
    return edges, vertices


@pytest.mark.parametrize(
    ("task_edges", "options"), [(10_000, {}), (400, {"half_life": 300, "as_of": "2024-06-01"})]
)
@pytest.mark.usefixtures("one_scope_per_batch")
def test_components_that_fit_one_task_match_local(compare_backends, task_edges, options):
    """At a low resolution, each owner's graph is one community with its topics as subtopics."""
    edges = []
    vertices = {}
    for seed, owner in enumerate(["ann", 7, None, "bob"]):
        owner_edges, owner_vertices = make_owner_graph(owner, seed)
        edges += owner_edges
        vertices |= owner_vertices
    edges.append({"_from": edges[0]["_from"], "_to": edges[-1]["_to"]})  # Between two tenants.
    options = options | {"tenant_attribute": "owner", "resolution": 0.01}
    first_record = compare_backends(task_edges, edges, vertices, **options)
    assert first_record.topic_counts[1] > 3
    assert first_record.cross_tenant_edges == 1

    for vertex in random.Random(0).sample(sorted(vertices), 20):
        del vertices[vertex]
    new_edges, new_vertices = make_owner_graph("cy", 9, topic_count=2)
    vertices |= new_vertices
    second_record = compare_backends(task_edges, edges[20:] + new_edges, vertices, **options)
    assert second_record.removed == 20
    assert second_record.skipped_edges > 0

    third_record = compare_backends(task_edges, edges, vertices, **options | {"resolution": 1})
    assert third_record.moved > 0
    assert third_record.bridge_count > 0


def test_distributed_component_with_hub_and_unambiguous_communities_matches_local(compare_backends):
    hub_edges = [("Identities/me", vertex) for name in "abcde" for vertex in make_member_ids(name)]
    hub_edges += [{"_from": "Identities/me", "_to": "Concepts/a3", "weight": 2}]
    hub_edges += [{"_from": "Identities/me", "_to": "Concepts/e3", "weight": 0.5}]
    bridge_edges = [("Concepts/a0", "Concepts/b0"), ("Concepts/b1", "Concepts/c1")]
    leaf_edges = [("Tools/leaf", "Concepts/a1")]
    first_edges = make_named_cliques("abcde") + hub_edges + bridge_edges + leaf_edges
    assert compare_backends(40, first_edges).backend_details["hubs"] > 0

    second_edges = make_named_cliques("abcef") + [
        edge for edge in hub_edges if "Concepts/d" not in str(edge)
    ]
    second_edges += bridge_edges[1:] + leaf_edges
    second_edges += [("Tools/leaf", vertex) for vertex in make_member_ids("b")[:5]]
    assert compare_backends(40, second_edges).moved == 1


@pytest.mark.parametrize("task_edges", [100_000, 1500])
def test_cooccurrence_edges_and_aliases_match_local(compare_backends, tmp_path, task_edges):
    """With 1,500 edges per task, a conversation spans several tasks, and a component fits one."""
    edges = []
    for seed in range(4):
        export_directory = SimulatedMemory(days=15, seed=seed).write_collections(
            tmp_path / f"memory{seed}"
        )
        for line in (export_directory / "MemoryEdges.jsonl").read_text().splitlines():
            edge = json.loads(line)
            edges.append(edge | {key: f"{edge[key]}_{seed}" for key in ("_from", "_to")})
    random.Random(0).shuffle(edges)
    ids = sorted({edge["_to"] for edge in edges if edge["_to"].endswith("_0")})
    aliases_path = tmp_path / "aliases.csv"
    aliases_path.write_text(f"{ids[5]},{ids[-1]}\n{ids[9]},{ids[-1]}\n")
    assert compare_backends(task_edges, edges, aliases=aliases_path).community_count > 30
    assert compare_backends(task_edges, edges[50:]).changes


def test_empty_and_edgeless_graphs_match_local(compare_backends):
    assert compare_backends(10, [], stages=()).community_count == 0
    isolated_vertices = [f"Tools/{index}" for index in range(9)]
    assert compare_backends(10, [], isolated_vertices, half_life=3).lone_count == 9
