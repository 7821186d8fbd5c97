"""Detection of likely duplicates, and the `--aliases` file that confirms them."""

import csv
import unicodedata

import pytest

from athena_analytics.analysis import duplicates
from benchmarks.simulation.memory import SimulatedMemory
from tests.support.cli import run_cli
from tests.support.job_harness import make_member_ids, make_named_cliques

SAME_NAMES = [
    ("Electrons", "electrons"),
    ("café", unicodedata.normalize("NFD", "café")),
    ("ice cream", "ice\u00a0cream"),
    ("Product\u2013Market Fit", "product_market_fit"),
    ("query", "Queries"),
    ("cache", "caches"),
    ("OKR", "OKRs"),
    ("ΟΔΟΣ", "οδός"),
]
SIMILAR_NAMES = [
    ("colour scheme", "color scheme"),
    ("Apache Spark", "Spark"),
    ("Microsoft Excel", "Excel"),
    ("MongoDB", "Mongo"),
    ("Node.js", "Node"),
    ("internationalization", "i18n"),
    ("Visual Studio Code", "VS Code"),
    ("Bank of England", "BoE"),
    ("TypeScript", "TS"),
    ("Elasticsearch", "Elastic"),
    ("Go", "Golang"),
    ("billing_service", "billing_microservice"),
    ("Raspberry Pi 4", "Raspberry Pi"),
    ("Lisbon Half Marathon", "Half Marathon"),
]
DIFFERENT_NAMES = [
    ("GPT-4", "GPT-4o"),
    ("Docker", "Docker Compose"),
    ("Python 3.1", "Python 31"),
    ("C", "C++"),
    ("F#", "F"),
    ("HTTP", "HTTPS"),
    ("java", "javascript"),
    ("Git", "GitHub"),
    ("market", "marketing"),
    ("rye flour", "flour"),
    ("-1", "1"),
    ("-18 °C", "18 °C"),
    ("\u22125 dB", "5 dB"),
    ("AB-", "AB"),
    (".NET", "net"),
    ("new", "news"),
    ("Windows", "window"),
    ("カス", "ガス"),
]
ALL_NAMES = SAME_NAMES + SIMILAR_NAMES + DIFFERENT_NAMES


def list_duplicate_pairs(result, field="_id", **options):
    """Return each likely pair of `result` as a frozenset of its entities' values of `field`."""
    items = result.duplicates(limit=200, **options)["items"]
    return [frozenset(entity[field] for entity in item["entities"]) for item in items]


def make_graph_of_pairs(name_pairs):
    """Return the edges and vertices of a graph with one topic for each of `name_pairs`."""
    edges = []
    vertices = {}
    for index, names in enumerate(name_pairs):
        hub = f"Concepts/{index}"
        vertices[hub] = {}
        for side, name in enumerate(names):
            vertex = f"Tools/{index}-{side}"
            vertices[vertex] = {"name": name}
            edges.append((vertex, hub))
    return edges, vertices


def test_duplicate_rules_pair_same_and_similar_names_only(store):
    record = store.run(*make_graph_of_pairs(ALL_NAMES))
    pairs = list_duplicate_pairs(store.open_result(), "name")
    assert set(pairs[: len(SAME_NAMES)]) == set(map(frozenset, SAME_NAMES))
    assert set(pairs[len(SAME_NAMES) :]) == set(map(frozenset, SIMILAR_NAMES))
    assert record.duplicate_count == len(pairs)


def test_duplicate_count_of_large_graph_includes_only_same_names(job, monkeypatch):
    monkeypatch.setattr(duplicates, "MAX_FULL_SEARCH_VERTICES", 0)
    assert job.run(*make_graph_of_pairs(ALL_NAMES)).duplicate_count == len(SAME_NAMES)
    assert job.run(make_named_cliques("ab"), allow_shrink=True).duplicate_count == 0


def test_initials_in_different_topics_are_not_paired(job):
    job.run(*make_graph_of_pairs([("machine learning", "GPU"), ("ML", "litre")]))
    assert list_duplicate_pairs(job.open_result()) == []


@pytest.mark.parametrize("seed", [1, 2])
def test_duplicates_of_simulated_memory_meet_recall_and_precision_floors(job, seed):
    memory = SimulatedMemory(seed=seed)
    job.run(list(memory.edges.values()), memory.vertices)
    pairs = set(list_duplicate_pairs(job.open_result()))
    true_positive_count = len(pairs & memory.duplicate_pairs)
    assert true_positive_count >= 0.7 * len(memory.duplicate_pairs)
    assert true_positive_count >= 0.85 * len(pairs)
    assert not pairs & memory.similar_name_pairs


def test_name_with_several_model_numbers_is_not_paired(job):
    job.run(*make_graph_of_pairs([("Ubuntu 22", "Ubuntu 24", "Ubuntu")]))
    assert list_duplicate_pairs(job.open_result()) == []


@pytest.mark.parametrize("is_adjacent", [False, True], ids=["second name", "partner"])
def test_user_is_paired_with_second_name_of_speaker_only(store, is_adjacent):
    edges = [("Identities/user", v) for v in make_member_ids("a", 20)]
    edges += [("Identities/ann", v) for v in make_member_ids("b", 4)]
    edges += [("Identities/user", "Identities/ann")] * is_adjacent
    store.run(edges)
    expected = [] if is_adjacent else [{"Identities/user", "Identities/ann"}]
    assert list_duplicate_pairs(store.open_result()) == expected


def test_equal_names_are_paired_with_max_weight_entity_within_tenant(job):
    vertices = {
        f"Tools/{tenant}{i}": {"name": "Go", "owner": tenant} for tenant in "ab" for i in range(50)
    }
    edges = [("Tools/a7", "Tools/a8"), ("Tools/a7", "Tools/a9")]
    record = job.run(edges, vertices, tenant_attribute="owner")
    result = job.open_result()
    assert [result.duplicates(tenant=tenant)["total"] for tenant in "ab"] == [49, 49]
    assert record.duplicate_count == 98
    pairs = list_duplicate_pairs(result, tenant="a")
    assert pairs[0] == {"Tools/a7", "Tools/a8"}
    assert set(pairs) == {frozenset({"Tools/a7", f"Tools/a{i}"}) for i in range(50) if i != 7}


def test_duplicates_output_file_is_accepted_as_aliases(tmp_path):
    graph_path = tmp_path / "graph.csv"
    alias_path = tmp_path / "aliases.csv"
    state_flags = ("--state", tmp_path / "state.db")
    graph_path.write_text('source,target\n@Tea,milk\n@tea,sugar\n"a, b",x\nA B,y\nCats,x\ncat,y\n')
    assert "3 likely pairs" in run_cli("run", "--graph", graph_path, *state_flags).stdout
    assert run_cli("duplicates", "--out", alias_path, *state_flags).returncode == 0
    assert ",@" not in alias_path.read_text()
    assert run_cli("duplicates", "--out", alias_path, *state_flags).returncode == 2
    alias_path.write_text("".join(row for row in alias_path.open() if "cat" not in row))

    process = run_cli("run", "--graph", graph_path, "--aliases", alias_path, *state_flags)
    assert process.returncode == 0
    assert "unknown id" not in process.stdout + process.stderr
    next_path = tmp_path / "next.csv"
    assert "1 pair of" in run_cli("duplicates", "--out", next_path, *state_flags).stdout
    reasons = [row["reason"] for row in csv.DictReader(next_path.open())]
    assert reasons == ["confirmed", "confirmed", duplicates.REASONS[0]]


@pytest.mark.parametrize("tenant", [None, "ann"])
def test_aliases_share_community_and_invalid_pairs_are_ignored(store, tmp_path, tenant):
    a, b, c, d = (make_member_ids(name, 4)[0] for name in "abcd")
    pairs = [(c, b), (a, b), (a, a), (a, "Tools/erased")]
    vertices = None
    if tenant:
        pairs.append((a, d))
        vertices = {
            v: {"tenant_id": "bob" if name == "d" else tenant}
            for name in "abcd"
            for v in make_member_ids(name, 4)
        }
    alias_path = tmp_path / "aliases.csv"
    alias_path.write_text("from,to\n" + "".join(f"{u},{v}\n" for u, v in pairs))
    record = store.run(make_named_cliques("abcd", 4), vertices, aliases=alias_path)

    rows = {row["_id"]: row for row in store.open_snapshot(tenant).entities.to_pylist()}
    alias_of = {v: row["alias_of"] for v, row in rows.items() if row["alias_of"] is not None}
    assert alias_of == {a: 0, b: 0, c: 0}
    assert rows[a]["community_id"] == rows[b]["community_id"] == rows[c]["community_id"]
    if tenant:
        assert store.open_snapshot("bob").entities["alias_of"].null_count == 4
    else:
        [warning] = [warning for warning in record.warnings if "aliases" in warning]
        assert ": 1." in warning
    assert store.open_result().path(
        make_member_ids("a")[1], make_member_ids("c")[1], tenant=tenant
    )["items"]
    assert b"erased" not in store.read_stored_bytes()


def test_alias_file_without_pairs_causes_no_warning(job, tmp_path):
    job.run(make_named_cliques("ab"))
    alias_path = tmp_path / "aliases.csv"
    assert run_cli("duplicates", "--out", alias_path, "--state", job.state).returncode == 0
    assert job.run(aliases=alias_path).warnings == []
