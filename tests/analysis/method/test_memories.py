"""Semantic edges group a star-shaped memory by subject, and need the embedding model."""

import json
import re

import numpy as np
import pytest

import athena_analytics as aa
from athena_analytics.analysis import embeddings
from athena_analytics.errors import ErrorCode
from benchmarks.memories import load_demo_memories, read_labelled_memories
from benchmarks.quality import (
    compute_adjusted_rand_index,
    get_community_ids,
    grow_labelled_memory,
    replay_as_graph,
)
from tests.support.cli import run_cli
from tests.support.common import get_dataset_path
from tests.support.embedding_models import write_tiny_model
from tests.support.job_harness import compute_expected_bridge_scores, make_member_ids
from tests.support.memories import SPEAKER, list_subject_ids, make_star_edges

SUBJECTS = ("fruit", "music", "sport")
STAR_EDGES = make_star_edges(*SUBJECTS)
EXPECTED_GROUPS = {frozenset(list_subject_ids(subject)) for subject in SUBJECTS}
MISSING_MODEL = "nobody/missing-model"


def read_groups(harness):
    """Return the communities that `harness` has stored, without the speaker."""
    return {community - {SPEAKER} for community in harness.read_communities()} - {frozenset()}


def test_star_is_grouped_by_names_and_verifies(job):
    job.run(STAR_EDGES)
    assert read_groups(job) == EXPECTED_GROUPS
    community_ids = job.read_community_ids()
    assert job.read_bridge_scores() == compute_expected_bridge_scores(STAR_EDGES, community_ids)
    assert "user" not in " ".join(topic["label"] for topic in job.read_topics().values())
    assert run_cli("verify", "--strict", *job.flags).returncode == 0
    assert job.run().written == 0


def test_verify_rejects_community_that_semantic_edges_no_longer_connect(job):
    job.run(STAR_EDGES)
    vertices = {vertex: {} for edge in STAR_EDGES for vertex in edge}
    vertices["Concepts/apple"] = {"name": "unknown"}
    vertices["Concepts/violin"] = {"name": "unheard"}
    job.write_graph(STAR_EDGES, vertices)
    process = run_cli("verify", *job.flags)
    assert process.returncode == 1
    assert "connected" in process.stdout


def test_find_communities_equals_run_on_star(job):
    job.run(STAR_EDGES)
    table = aa.find_communities(aa.Graph.from_files(job.graph))
    assert get_community_ids(table) == job.read_community_ids()


@pytest.mark.parametrize(
    "edges",
    [
        make_star_edges("fruit"),
        [(SPEAKER, vertex) for vertex in make_member_ids("node", 30)],
        list(zip(*(list_subject_ids(subject) for subject in ("fruit", "music")), strict=True)),
    ],
    ids=["small star", "numbered names", "no speaker"],
)
def test_graph_without_memory_does_not_need_model(job, edges):
    assert not re.search("model", " ".join(job.run(edges, embedding_model=MISSING_MODEL).warnings))


def test_setting_selects_model_directory_or_none(job, tmp_path):
    job.run(STAR_EDGES, embedding_model="none")
    assert len(job.read_communities()) == 1
    job.run(embedding_model=str(write_tiny_model(tmp_path / "model")), full_read=False)
    assert read_groups(job) == EXPECTED_GROUPS


def test_first_run_without_model_warns_and_next_run_with_model_regroups(job, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(embeddings, "_models", {})
        patch.setattr(embeddings, "DEFAULT_MODEL_REVISION", "0" * 40)
        record = job.run(STAR_EDGES)
    assert any("from the edges alone" in warning for warning in record.warnings)
    assert len(job.read_communities()) == 1
    job.run(full_read=False)
    assert read_groups(job) == EXPECTED_GROUPS


def test_run_without_model_fails_and_keeps_result_made_with_model(job):
    job.run(STAR_EDGES)
    expected = job.read_entities()
    record = job.attempt_run(make_star_edges(*SUBJECTS, "pets"), embedding_model=MISSING_MODEL)
    assert (record.state, record.error_code) == ("failed", ErrorCode.MODEL_UNAVAILABLE)
    assert job.read_entities() == expected


def test_new_subject_gets_new_id_and_others_keep_theirs(job):
    job.run([*STAR_EDGES, (SPEAKER, "Concepts/dog"), (SPEAKER, "Concepts/cat")])
    previous_ids = job.read_community_ids()
    new_edges = [("Concepts/puppy", v) for v in ("Concepts/kitten", "Concepts/hamster")]
    job.run([*make_star_edges(*SUBJECTS, "pets"), *new_edges])
    current_ids = job.read_community_ids()
    assert current_ids["Concepts/puppy"] not in previous_ids.values()
    assert all(current_ids[target] == previous_ids[target] for _, target in STAR_EDGES)


@pytest.mark.parametrize("encode", [list, json.dumps, ",".join], ids=["list", "JSON", "commas"])
def test_conversations_come_from_sources_and_not_from_times(job, encode):
    groups = [make_member_ids(name, 4) for name in "abc"]
    # The times would group the entities by their number instead.
    edges = [
        {
            "_from": SPEAKER,
            "_to": target,
            "sources": encode(["pre-provenance", f"chain-{group[0]}"]),
            "created_at": f"2026-01-05T1{index}:00:00Z",
        }
        for group in groups
        for index, target in enumerate(group)
    ]
    job.run(edges)
    assert read_groups(job) == set(map(frozenset, groups))


@pytest.mark.parametrize(
    ("load_memories", "min_agreement"),
    [
        (load_demo_memories, 0.55),
        (lambda: read_labelled_memories(get_dataset_path("data/memories")), 0.40),
    ],
    ids=["demo", "extracted"],
)
def test_communities_match_subjects_fresh_and_grown(real_model, load_memories, min_agreement):
    memories = load_memories()
    fresh_agreements = [
        compute_adjusted_rand_index(
            get_community_ids(aa.find_communities(replay_as_graph(memory))),
            memory.get_true_subjects(),
        )
        for memory in memories
    ]
    assert np.mean(fresh_agreements) >= min_agreement
    assert np.mean([grow_labelled_memory(memory, 4)[0] for memory in memories]) >= min_agreement
