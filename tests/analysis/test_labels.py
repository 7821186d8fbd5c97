"""A label names the most central members of its topic, and is stable between runs."""

import pytest

from tests.support.job_harness import JobHarness
from tests.support.sample_graphs import make_clique_pairs, make_weighted_edge

VERTEX_IDS = [f"Tools/{key}" for key in "abcdefgh"]


def run_clique(job: JobHarness, vertex_ids=VERTEX_IDS, attributes=None, **factors):
    """Run a clique, and return its label's names and the number of `relabelled` changes.

    `factors` multiplies the weights of all edges of a vertex, by its key.
    """
    edges = [
        make_weighted_edge(u, v, factors.get(u[-1], 1) * factors.get(v[-1], 1))
        for u, v in make_clique_pairs(vertex_ids)
    ]
    vertices = {v: (attributes or {}).get(v, {}) for v in vertex_ids}
    record = job.run(edges, vertices, resolution=0.1)
    [topic] = job.read_topics().values()
    return topic["names"], (record.changes or {}).get("relabelled")


def run_star(job: JobHarness, *names):
    """Run a star whose centre has the first of `names`, and return its label's names."""
    ids = [f"Concepts/v{i}" for i in range(len(names))]
    vertices = {v: {"name": name} for v, name in zip(ids, names, strict=True)}
    job.run([(ids[0], leaf) for leaf in ids[1:]], vertices)
    [topic] = job.read_topics().values()
    return topic["names"]


def test_new_label_lists_members_by_descending_weight(job):
    assert run_clique(job, h=4, f=3, d=2) == (["h", "f", "d"], None)


def test_label_name_is_replaced_only_above_double_weight(job):
    run_clique(job)
    assert run_clique(job, h=2, c=1.5) == (["a", "b", "c"], None)
    assert run_clique(job, h=5, c=1.5) == (["a", "h", "c"], 1)
    assert run_clique(job, h=5, c=1.5) == (["a", "h", "c"], None)


def test_label_name_of_removed_entity_is_replaced_at_same_index(job):
    run_clique(job)
    remaining_ids = [v for v in VERTEX_IDS if v != "Tools/b"]
    assert run_clique(job, remaining_ids, g=1.5) == (["a", "g", "c"], 1)


def test_label_of_renamed_entity_has_new_name_including_comma(job):
    run_clique(job)
    attributes = {"Tools/b": {"name": "Smith, Ann"}}
    assert run_clique(job, attributes=attributes) == (["a", "Smith, Ann", "c"], 1)


@pytest.mark.parametrize(
    ("name", "variants"),
    [
        ("Hazard", ["hazard", "HAZARD", "hazards"]),
        ("Café", ["cafe", "CAFÉ"]),
        ("Node-RED", ["node red", "NodeRED"]),
        ("PostgreSQL", ["Postgres"]),
        ("Kafka", ["Apache Kafka"]),
    ],
)
def test_label_omits_spelling_variants_of_its_names(job, name, variants):
    assert run_star(job, name, *variants, "fire drill plan") == [name, "fire drill plan"]


def test_label_keeps_names_that_differ_in_symbol_or_number(job):
    assert run_star(job, "C", "C#", "C++") == ["C", "C#", "C++"]
    assert run_star(job, "room 1", "room 10", "room 101") == ["room 1", "room 10", "room 101"]


def test_label_tie_between_leaves_prefers_short_non_numeric_names(job):
    names = ["1990", "a rather long aside", "another long aside", "yeast", "rye"]
    assert run_star(job, "bread", *names) == ["bread", "rye", "yeast"]
