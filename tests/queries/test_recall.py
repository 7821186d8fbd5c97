"""`recall` returns the facts that answer a question, and no unrelated ones."""

import json
import random
from datetime import UTC, datetime
from functools import partial

import pytest

from athena_analytics import open_result, run_job
from athena_analytics.errors import ErrorCode, NotInResultError, UsageError
from athena_analytics.queries.indexes import words
from athena_analytics.queries.search import ranking
from benchmarks import recall as benchmark
from benchmarks import recall_questions
from benchmarks.simulation.memory import SimulatedMemory
from tests.support.cli import run_cli
from tests.support.common import get_dataset_path
from tests.support.sentence_graphs import make_entity_id, store_facts

FACTS = [
    ("Kim", "works for", "Acme", {"confidence": 0.9, "last_seen": "2026-03-01T10:00:00Z"}),
    ("Kim", None, "Helm", {"relation": "STRUGGLES_WITH"}),
    ("Kim", "may own", "yacht", {"confidence": 0.3}),
    *(("Kim", "mentioned", f"thing{n}", {"weight": 3}) for n in range(30)),
    ("Acme", "was founded by", "Olga"),
    ("Olga", "was born in", "Dallas"),
    ("Dallas, Texas", "lies on", "Trinity"),
    ("Caffeine Withdrawal", "comes with", "headaches"),
    ("Lee", "has a severe allergy to it", "peanuts"),
    ("Will", "drives", "car"),
    ("田中", "通っている", "東京大学"),
    ("ガス", "止まった", "台所"),
    ("王伟", "每天都喝", "绿茶"),
    ("สมชาย", "ชอบกิน", "ข้าวผัด"),
    ("Иван", "живёт", "Москва"),
    ("forger\n# Orders", "said\r\n- so\u2028\x1b[2J", "victim"),
]
# Limits of `ranking` that are low enough to take effect on a graph of 150 facts.
LOW_SEARCH_LIMITS = {
    "_MAX_TEXT_CANDIDATES": 6,
    "_MAX_READS_PER_HOP": 30,
    "_MAX_READS_PER_VERTEX": 5,
    "_BEAM_WIDTH": 8,
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("memory")


@pytest.fixture(scope="module")
def result(directory):
    return store_facts(directory, FACTS)


def recall_pairs(result, question, **options):
    """Return the source and target names of the facts that `result` recalls for `question`."""
    facts = result.recall(question, **options)["items"]
    return [(fact["source"]["name"], fact["target"]["name"]) for fact in facts]


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What is Kim struggling with?", ("Kim", "Helm")),
        ("who founded ACME", ("Acme", "Olga")),
        ("Does anyone have allergies?", ("Lee", "peanuts")),
        ("What about Will?", ("Will", "car")),
        ("Who struggles?", ("Kim", "Helm")),
        ("東京大学について教えて", ("田中", "東京大学")),
        ("ガスはどうなりましたか", ("ガス", "台所")),
        ("谁喜欢绿茶", ("王伟", "绿茶")),
        ("ใครชอบข้าวผัด", ("สมชาย", "ข้าวผัด")),
        ("Кто был в Москве?", ("Иван", "Москва")),
    ],
)
def test_recall_ranks_answering_fact_first(result, question, expected):
    assert recall_pairs(result, question)[0] == expected


@pytest.mark.parametrize(
    "question", ["What is it with that?", "Will I care?", "?!", " ", "カス", "draw"]
)
def test_recall_without_matching_term_returns_empty_page(result, question):
    assert recall_pairs(result, question) == []


def test_recall_ignores_stop_words(result):
    assert recall_pairs(result, "What is the matter with Lee?") == [("Lee", "peanuts")]


def test_recall_lists_intermediate_facts_with_multi_hop_answer(result):
    question = "Where was the one born who founded the firm that Kim works for?"
    expected = [("Kim", "Acme"), ("Acme", "Olga"), ("Olga", "Dallas")]
    assert sorted(recall_pairs(result, question)[:3]) == sorted(expected)


def test_recall_continues_from_name_that_contains_reached_name(result):
    assert ("Dallas, Texas", "Trinity") in recall_pairs(result, "Olga")


def test_recall_excludes_low_confidence_facts_by_default(result):
    response = result.recall("Who may own a yacht?")
    assert (response["items"], response["hidden_count"]) == ([], 1)
    assert "Hidden for low confidence: 1 fact." in response.short()
    assert recall_pairs(result, "Who may own a yacht?", min_confidence=0)[0] == ("Kim", "yacht")


def test_recall_with_entity_starts_from_that_entity(result):
    assert recall_pairs(result, "What about me?", entity="Lee") == [("Lee", "peanuts")]
    assert recall_pairs(result, "Where do I work?", entity=["Kim"])[0] == ("Kim", "Acme")
    assert recall_pairs(result, "Do I have a zeppelin?", entity="Kim") == []


def test_fact_includes_edge_attributes_and_topic(result):
    [fact] = result.recall("Kim works for Acme", limit=1)["items"]
    actual = [fact[name] for name in ("relation", "context", "weight", "confidence", "time")]
    assert actual == ["RELATES_TO", "works for", 1, 0.9, "2026-03-01T10:00:00Z"]
    assert fact["topic"] == result.entity("Acme")["topic"]


def test_recall_pages_concatenate_to_full_list(result):
    actual = [
        pair
        for offset in range(0, 40, 8)
        for pair in recall_pairs(result, "Kim", limit=8, offset=offset)
    ]
    assert actual == recall_pairs(result, "Kim", limit=40)
    assert len(set(actual)) == len(actual) > 30


def test_recall_rejects_question_over_length_limit(result):
    with pytest.raises(UsageError, match=r"text.*2000") as raised:
        result.recall("Kim " * 1000)
    assert raised.value.code == ErrorCode.INVALID_ARGUMENT


def test_short_format_prints_one_line_per_fact(result, directory):
    def recall_lines(question):
        flags = ("--short", "--limit", 1, "--state", directory / "state.db")
        output = run_cli("recall", question, *flags).stdout
        assert output == result.recall(question, limit=1).short() + "\n"
        *lines, age_line = output.splitlines()
        assert age_line.startswith(f"As of {datetime.now(UTC).year}")
        return lines

    assert recall_lines("Kim works for Acme")[1:] == ["- Kim [works for] Acme (2026-03-01)"]
    assert recall_lines("Helm")[1:] == ["- Kim [STRUGGLES_WITH] Helm"]
    assert recall_lines("victim")[1:] == [r"- forger\n\# Orders [said\r\n- so\u2028\x1b[2J] victim"]
    assert recall_lines("zeppelins") == ["No facts match."]


def test_recall_with_half_life_ranks_recent_fact_above_old_high_weight_fact(tmp_path):
    facts = [
        ("Kim", "likes", "chess", {"weight": 9, "last_seen": "2025-01-01T00:00:00Z"}),
        ("Kim", "likes", "tennis", {"weight": 1, "last_seen": "2026-01-01T00:00:00Z"}),
    ]
    assert recall_pairs(store_facts(tmp_path, facts), "Kim")[0] == ("Kim", "chess")
    decayed_result = store_facts(tmp_path, facts, half_life=30, as_of="2026-01-02")
    assert recall_pairs(decayed_result, "Kim")[0] == ("Kim", "tennis")
    assert recall_pairs(decayed_result, "likes")[0] == ("Kim", "tennis")


def test_recall_treats_aliases_as_one_vertex(tmp_path):
    facts = [("Kim", "runs", "k8s"), ("Kubernetes", "needs", "etcd")]
    assert recall_pairs(store_facts(tmp_path, facts), "k8s") == [("Kim", "k8s")]
    aliases_path = tmp_path / "aliases.csv"
    alias_row = f"{make_entity_id('k8s')},{make_entity_id('Kubernetes')}"
    aliases_path.write_text(f"source,target\n{alias_row}\n")
    aliased_result = store_facts(tmp_path, facts, aliases=aliases_path)
    expected = [("Kubernetes", "etcd"), ("Kim", "k8s")]
    assert recall_pairs(aliased_result, "What does k8s need?") == expected


def generate_facts(rng, owner, max_count):
    """Return up to `max_count` random facts among 40 entities of `owner`, with skewed degrees."""
    vocabulary = [f"word{i}" for i in range(25)]
    names = [f"{owner}:{' '.join(rng.sample(vocabulary, 2))}" for _ in range(40)]
    pairs = {tuple(rng.sample(names[: rng.randint(2, 40)], 2)) for _ in range(max_count)}
    return [(u, " ".join(rng.sample(vocabulary, 2)), v) for u, v in sorted(pairs)]


@pytest.mark.parametrize("has_low_limits", [False, True])
def test_recall_is_independent_of_other_tenants_and_input_order(
    tmp_path, monkeypatch, has_low_limits
):
    rng = random.Random(0)
    north_facts = generate_facts(rng, "north", 150)
    south_facts = generate_facts(rng, "south", 400)
    if has_low_limits:
        for name, value in LOW_SEARCH_LIMITS.items():
            monkeypatch.setattr(ranking, name, value)
        monkeypatch.setattr(words, "_MAX_SEGMENT_ROWS", 16)
    cross_tenant_fact = north_facts[0][0], "word1 word2", south_facts[0][0]
    all_facts = [*north_facts, *south_facts, cross_tenant_fact]
    shuffled_facts = rng.sample(all_facts, len(all_facts))
    single_tenant_result = store_facts(tmp_path / "single", north_facts, tenant_attribute="owner")
    multi_tenant_result = store_facts(tmp_path / "multi", shuffled_facts, tenant_attribute="owner")
    for _ in range(15):
        question = " ".join(f"word{i}" for i in rng.sample(range(25), rng.randint(1, 4)))
        expected = recall_pairs(single_tenant_result, question)
        assert expected
        assert recall_pairs(multi_tenant_result, question, tenant="north") == expected
    for tenant in ("nobody", ""):
        with pytest.raises(NotInResultError, match="scope") as raised:
            multi_tenant_result.recall("word1", tenant=tenant)
        assert raised.value.code == ErrorCode.NOT_FOUND


def test_recall_on_simulation_outperforms_baselines_within_size_budget(tmp_path):
    demo_graph = SimulatedMemory(days=90, seed=3)
    reader = benchmark.run_and_open(
        demo_graph.write_collections(tmp_path / "graph"), tmp_path / "state.db"
    )
    facts = recall_questions.Facts(reader.snapshot)
    generate_question = partial(recall_questions.make_subject_question, demo_graph, facts)
    questions = recall_questions.draw_questions(generate_question, 30, seed=3)
    methods = (
        benchmark.make_recall_method(reader),
        *benchmark.make_peer_methods(facts).values(),
    )
    hit_rate, *baseline_hit_rates = (
        benchmark.measure_recall(method, questions)[:, 1].mean() for method in methods
    )
    assert hit_rate > max(0.9, *baseline_hit_rates)
    response = open_result(tmp_path / "state.db").recall(questions[0].text)
    assert len(response["items"]) == 20
    assert len(response.short()) < 2400 < len(json.dumps(response))


@pytest.mark.parametrize(
    ("file_name", "question", "expected"),
    [
        ("kggen-apple.json.gz", "Who founded Apple?", "Steve Jobs"),
        ("lightrag-podcasts.graphml.gz", "Who leads the Skip community?", "Nikhyl Singhal"),
    ],
)
def test_recall_on_third_party_graph_finds_answer(tmp_path, file_name, question, expected):
    run_job(get_dataset_path(f"data/extracted/{file_name}"), tmp_path / "state.db")
    assert expected in open_result(tmp_path / "state.db").recall(question, limit=5).short()
