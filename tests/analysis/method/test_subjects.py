"""A memory graph is clustered by subject, and its labels and bridges match those subjects."""

import itertools
from collections import Counter, defaultdict

import numpy as np
import pytest

import athena_analytics as aa
from benchmarks.quality import (
    compute_adjusted_rand_index,
    count_true_bridges,
    get_community_ids,
    get_true_subjects,
    simulate_memory_growth,
    to_graph,
)
from benchmarks.simulation.memory import SimulatedMemory
from benchmarks.simulation.subjects import SUBJECTS
from tests.support.cli import run_cli
from tests.support.job_harness import make_member_ids, make_named_cliques
from tests.support.sample_graphs import make_clique_pairs, make_weighted_edge


def assert_verify_passes(harness):
    """Assert that `verify --strict` accepts the result that `harness` has stored."""
    completed = run_cli("verify", "--strict", *harness.flags)
    assert completed.returncode == 0, completed.stdout + completed.stderr


def make_speaker_edges(timestamp, *targets):
    """Return an edge from `Identities/me` to each of `targets`, created at `timestamp`."""
    return [
        {"_from": "Identities/me", "_to": target, "created_at": timestamp} for target in targets
    ]


def replace_timestamps(edges, get_timestamp):
    """Return `edges` with `get_timestamp(index, document)` as `created_at` and `last_seen`."""
    return [
        document | dict.fromkeys(("created_at", "last_seen"), get_timestamp(index, document))
        for index, document in enumerate(edges)
    ]


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_communities_match_subjects_and_are_labelled_by_project(job, seed):
    memory = SimulatedMemory(seed=seed)
    memory.write_collections(job.graph)
    job.run()
    assert compute_adjusted_rand_index(job.read_community_ids(), get_true_subjects(memory)) >= 0.9
    labels = [topic["names"] for topic in job.read_topics().values()]
    project_names = {subject.project for subject in SUBJECTS}
    assert len({names[0] for names in labels} & project_names) >= 17
    assert not {"Ada", "Ben", "Cleo"} & {*itertools.chain(*labels)}
    assert job.read_community_ids() == get_community_ids(aa.find_communities(to_graph(memory)))
    assert_verify_passes(job)
    assert job.run().written == 0
    assert count_true_bridges(seed) >= 7


def test_communities_of_growing_graph_match_subjects():
    final_rand_index, _ = simulate_memory_growth(seed=1, step=6)
    assert final_rand_index >= 0.85


@pytest.mark.slow
def test_communities_of_growing_graph_are_stable_between_runs():
    final_rand_index, moved_fractions = simulate_memory_growth(seed=2)
    assert final_rand_index >= 0.85
    assert np.mean(moved_fractions[-30:]) <= 0.01


def test_precomputed_communities_by_person_split_and_largest_cluster_keeps_id(job):
    memory = SimulatedMemory()
    weights_by_entity = defaultdict(Counter)
    for (source, target, _), document in memory.edges.items():
        if source.startswith("Identities/"):
            weights_by_entity[target][source] += document["weight"]
    people = sorted(v for v in memory.vertices if v.startswith("Identities/"))
    for v, document in memory.vertices.items():
        person = v if v in people else max(people, key=weights_by_entity[v].__getitem__)
        document["community_id"] = 1 + people.index(person)
    memory.write_collections(job.graph)
    job.run(backend="precomputed")
    previous_ids = job.read_community_ids()
    job.run()
    current_ids = job.read_community_ids()
    assert compute_adjusted_rand_index(current_ids, get_true_subjects(memory)) >= 0.9
    for community_id in (1, 2, 3):
        cluster_sizes = Counter(
            current_ids[v] for v in previous_ids if previous_ids[v] == community_id
        )
        assert cluster_sizes[community_id] == max(cluster_sizes.values())


def test_leaf_of_speaker_joins_community_of_cooccurring_entities(job):
    edges = make_named_cliques("abc") + make_speaker_edges(
        None, *make_member_ids("a"), *make_member_ids("b"), *make_member_ids("c")
    )
    for hour, name in enumerate("abc", 9):
        edges += make_speaker_edges(
            f"2026-01-05T{hour:02}:00:00Z", f"Tools/{name}", *make_member_ids(name)[:3]
        )
    job.run(edges)
    allowed_communities = {
        frozenset([*make_member_ids(name), f"Tools/{name}", *optional_speaker])
        for name in "abc"
        for optional_speaker in ([], ["Identities/me"])
    }
    assert job.read_communities() - {frozenset(["Identities/me"])} <= allowed_communities
    assert_verify_passes(job)

    # Without timestamps, at least two of the leaves are disconnected from their communities.
    job.write_graph(
        [item | {"created_at": None} if isinstance(item, dict) else item for item in edges]
    )
    assert run_cli("verify", *job.flags).stdout.count("connected") >= 2


@pytest.mark.parametrize(
    "get_timestamp",
    [
        lambda *_: "2026-01-05T10:11:12Z",
        lambda _, document: document["created_at"][:10],
        lambda *_: "some day",
    ],
    ids=["bulk import", "dates only", "unparsable"],
)
def test_uninformative_timestamps_do_not_affect_topics(job, other_job, get_timestamp):
    pairs = [
        *make_clique_pairs(make_member_ids("x", 3)),
        *make_clique_pairs(make_member_ids("y", 3)),
        ("Concepts/x0", "Concepts/y0"),
    ]
    edges = [make_weighted_edge(*pair, 1) | {"created_at": "2026-01-05"} for pair in pairs]
    edges += SimulatedMemory(30).edges.values()
    job.run(replace_timestamps(edges, lambda *_: None))
    other_job.run(replace_timestamps(edges, get_timestamp))
    assert other_job.read_topic_paths() == job.read_topic_paths()


def test_per_edge_import_timestamps_do_not_split_leaves_of_hub(job):
    edges = [
        make_weighted_edge(f"Tools/{hub}", leaf, 1)
        for hub in "abc"
        for leaf in make_member_ids(hub, 40)
    ]
    edges += [
        make_weighted_edge("Tools/a", "Tools/b", 1),
        make_weighted_edge("Tools/b", "Tools/c", 1),
    ]
    record = job.run(replace_timestamps(edges, lambda index, _: 1_767_600_001 + index // 4))
    assert record.topic_counts == [3]


def test_four_stars_connected_to_hub_form_one_topic_each(job):
    edges = [
        make_weighted_edge("Tools/host", "Tools/far", 1),
        make_weighted_edge("Tools/far", "Tools/farther", 5000),
    ]
    edges += [make_weighted_edge("Tools/host", v, 1) for v in make_member_ids("h", 20)]
    for star in "abcd":
        edges.append(make_weighted_edge("Tools/host", f"Identities/{star}", 8))
        edges += [make_weighted_edge(f"Identities/{star}", v, 1) for v in make_member_ids(star, 15)]
        edges += [make_weighted_edge("Tools/host", v, 1) for v in make_member_ids(star, 5)]
    assert job.run(edges).warnings == []
    finest_topics = {v: path[-1] for v, path in job.read_topic_paths().items()}
    assert len({finest_topics[f"Identities/{star}"] for star in "abcd"}) == 4
    for star in "abcd":
        assert {finest_topics[v] for v in make_member_ids(star, 15)} == {
            finest_topics[f"Identities/{star}"]
        }


def test_triangle_with_leaf_is_one_community_for_any_ids(job):
    edges = [pair for name in "abcdefgh" for pair in make_clique_pairs(make_member_ids(name, 3))]
    record = job.run(edges + [(f"Tools/{name}", f"Concepts/{name}0") for name in "abcdefgh"])
    assert (record.community_count, record.bridge_count) == (8, 0)


def test_isolated_entities_have_ids_and_are_counted_separately(job):
    vertices = [*make_member_ids("a"), *make_member_ids("b"), *make_member_ids("z", 5)]
    record = job.run(make_named_cliques("ab"), vertices)
    assert (record.community_count, record.topic_counts, record.lone_count) == (2, [2], 5)
    assert len(set(job.read_community_ids().values())) == 7


def test_aliases_have_same_topics_and_appear_once_per_label(job, tmp_path):
    aliases_path = tmp_path / "aliases.csv"
    aliases_path.write_text("source,target\nConcepts/a0,Concepts/b0\nTools/isolated,Concepts/a0\n")
    alias_ids = {"Concepts/a0", "Concepts/b0", "Tools/isolated"}
    edges = [make_weighted_edge(u, v, 3 if "0" in u else 1) for u, v in make_named_cliques("ab")]
    job.run(
        edges,
        [*make_member_ids("a"), *make_member_ids("b"), "Tools/isolated"],
        aliases=aliases_path,
    )
    topic_paths = job.read_topic_paths()
    assert len({tuple(topic_paths[v]) for v in alias_ids}) == 1
    assert all(len(alias_ids & {*topic["name_ids"]}) <= 1 for topic in job.read_topics().values())
    assert_verify_passes(job)
    assert job.run(aliases=aliases_path).written == 0
