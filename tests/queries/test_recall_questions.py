"""`recall` understands words, the speaker, time and topics as people use them in a question."""

from datetime import UTC, date, datetime

import numpy as np
import pytest

from athena_analytics.queries.search.periods import find_period
from athena_analytics.queries.text import format_as_json
from benchmarks import recall as benchmark
from tests.support.common import get_dataset_path
from tests.support.memories import list_subject_ids, make_mention_edges
from tests.support.sentence_graphs import store_facts

LONG_CONTEXT = f"after {'a long review, ' * 50}deploying at night is not allowed"
FACTS = [
    ("gateway", "pins", "libbar 2.3.11"),
    ("mailer", "pins", "libbar 2.11.3"),
    ("scanner", "has address", "192.168.7.1"),
    ("plotter", "has address", "192.168.1.7"),
    ("drops", "has dose", "1.5 ml"),
    ("tonic", "has dose", "5.1ml"),
    ("Ola", "writes from", "ola@mail.example.org"),
    ("Pia", "writes from", "mail@ola.example.org"),
    ("Ida", "has blood group", "B+"),
    ("Jon", "has blood group", "B-"),
    ("attic", "is kept at", "7 °C"),
    ("icebox", "is kept at", "-7 °C"),
    ("Noor", None, "rice", {"relation": "EATS"}),
    ("Noor", None, "beef", {"relation": "DOES_NOT_EAT"}),
    ("Raj", "isAfraidOf", "spiders"),
    ("checkout", "calls", "apply_coupon_code"),
    ("Sam", "programs in", "Go"),
    ("Tess", "adopted", "puppy"),
    ("Uma", "operates", "Kubernetes"),
    ("Vic", "lives in", "Bern", {"last_seen": "2024-02-01T09:00:00Z"}),
    ("Vic", "lives in", "Turin", {"last_seen": "2026-08-20T09:00:00Z", "sources": ["c1", "c2"]}),
    ("Wen", "visited", "Riga", {"last_seen": "2026-11-27T09:00:00Z"}),
    ("Wen", "visited", "Lima", {"last_seen": "2026-03-08T09:00:00Z", "weight": 5}),
    ("Xia", LONG_CONTEXT, "deployment"),
    ("# Yan", "hid\u200b\U000e0041 it", "cipher 👩\u200d💻"),
]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return store_facts(tmp_path_factory.mktemp("memory"), FACTS, as_of="2026-11-28T12:00:00Z")


def recall_targets(result, question, **options):
    return [fact["target"]["name"] for fact in result.recall(question, **options)["items"]]


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What pins libbar 2.11.3?", "libbar 2.11.3"),
        ("Who needs v2.3.11?", "libbar 2.3.11"),
        ("Which device has 192.168.1.7?", "192.168.1.7"),
        ("What has a dose of 5.1 ml?", "5.1ml"),
        ("Who is ola@mail.example.org?", "ola@mail.example.org"),
        ("Who is mail@ola.example.org?", "mail@ola.example.org"),
        ("Who has blood group B-?", "B-"),
        ("Who has blood group B+?", "B+"),
        ("What is kept at \u22127 °C?", "-7 °C"),
        ("What is kept at 7 °C?", "7 °C"),
        ("What does Noor not eat?", "beef"),
        ("What doesn't Noor eat?", "beef"),
        ("Who is afraid?", "spiders"),
        ("What handles a coupon?", "apply_coupon_code"),
        ("Who has a dog?", "puppy"),
        ("Who runs Kuberentes?", "Kubernetes"),
        ("Where does Vic live?", "Turin"),
        ("Where does Vic live now?", "Turin"),
        ("Where did Vic live in 2024?", "Bern"),
        ("What did Wen visit lately?", "Riga"),
        ("What did we talk about yesterday?", "Riga"),
        ("What happened on 8 March 2026?", "Lima"),
        ("What happened in August?", "Turin"),
    ],
)
def test_recall_ranks_expected_fact_first(result, question, expected):
    assert recall_targets(result, question)[0] == expected


@pytest.mark.parametrize("question", ["Where is it going?", "What happened today?", "Why not?"])
def test_recall_without_match_returns_nothing(result, question):
    assert recall_targets(result, question) == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"since": "2026-04-01"}, ["Riga"]),
        ({"since": "2d"}, ["Riga"]),
        ({"until": "2026-03-08"}, ["Lima"]),
        ({"until": "2026-03-07"}, []),
    ],
)
def test_since_and_until_filter_facts(result, options, expected):
    assert recall_targets(result, "Wen", **options) == expected


@pytest.mark.parametrize(
    ("expression", "start", "stop"),
    [
        ("yesterday", (2026, 11, 27), (2026, 11, 28)),
        ("in December", (2025, 12, 1), (2026, 1, 1)),
        ("May 3rd, 2024", (2024, 5, 3), (2024, 5, 4)),
        ("2026-01-31", (2026, 1, 31), (2026, 2, 1)),
        ("last week", (2026, 11, 16), (2026, 11, 23)),
        ("this past week", (2026, 11, 21), (2026, 11, 29)),
        ("the last 3 days", (2026, 11, 25), (2026, 11, 29)),
        ("two months ago", (2026, 9, 1), (2026, 10, 1)),
        ("last Monday", (2026, 11, 23), (2026, 11, 24)),
        ("last year", (2025, 1, 1), (2026, 1, 1)),
    ],
)
def test_period_of_expression_has_expected_days(expression, start, stop):
    period = find_period(f"What did I do {expression}?", datetime(2026, 11, 28, 12, tzinfo=UTC))
    assert (period.start.date(), period.stop.date()) == (date(*start), date(*stop))


@pytest.mark.parametrize("question", ["May I march?", "on 31 February", "999 years ago in 0000"])
def test_text_without_valid_period_has_none(question):
    assert find_period(question, datetime(900, 1, 1, tzinfo=UTC)) is None


def test_fact_lists_its_sources(result):
    assert [fact["sources"] for fact in result.recall("Vic")["items"]] == [["c1", "c2"], []]


def test_short_form_keeps_long_fact_whole(result):
    assert LONG_CONTEXT in result.recall("Xia", limit=1).short()


def test_short_form_and_json_escape_invisible_characters(result):
    response = result.recall("cipher", limit=1)
    assert "- \\# Yan [hid\\u200b\\U000e0041 it] cipher 👩\u200d💻" in response.short()
    assert "hid\\u200b\\udb40\\udc41 it" in format_as_json(response.typed)


def test_first_person_means_both_names_of_speaker_and_named_subject_leads(job):
    edges = [
        *make_mention_edges(1, list_subject_ids("fruit")),
        *make_mention_edges(2, ["Concepts/violin"], weight=5),
        *make_mention_edges(2, list_subject_ids("music")[1:], speaker="Identities/ann"),
        *make_mention_edges(
            3, ["Concepts/oboe"], speaker="Identities/ann", relation="STRUGGLES_WITH"
        ),
        *make_mention_edges(9, ["Concepts/plum"], relation="STRUGGLES_WITH", weight=3),
        *make_mention_edges(
            9, ["Concepts/harp"], speaker="Identities/bob", relation="STRUGGLES_WITH"
        ),
        ("Identities/user", "Identities/bob"),
    ]
    job.run(edges)

    def recall_ids(question):
        facts = job.open_result().recall(question, limit=2)["items"]
        return [fact["target"]["_id"] for fact in facts if fact["relation"] == "STRUGGLES_WITH"]

    assert recall_ids("What do I struggle with?") == ["Concepts/plum", "Concepts/oboe"]
    assert recall_ids("What do I struggle with on the violin?")[0] == "Concepts/oboe"
    assert len(job.open_result().recall("Who am I?")["items"]) == 20


def test_recall_on_conversations_reaches_targets(tmp_path, real_model):
    recalls = {"LoCoMo": [], "first-person questions": []}
    for trial in benchmark.generate_conversation_trials(tmp_path, get_dataset_path("data")):
        method = benchmark.make_recall_method(trial.reader)
        recalls[trial.name] += benchmark.measure_recall(method, trial.questions)[:, 0].tolist()
    assert np.mean(recalls["LoCoMo"]) >= 0.73
    assert np.mean(recalls["first-person questions"]) >= 0.70
