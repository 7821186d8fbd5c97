"""`find` tolerates variations in spelling, and a name resolves only to an entity with that name."""

import random

import pytest

from athena_analytics.errors import ErrorCode, NotInResultError
from athena_analytics.queries.indexes import names as name_index
from tests.support.cli import run_cli
from tests.support.sentence_graphs import make_entity_id, store_facts

NAMES = [
    *("Ledger Service", "Product Market Fit", "Kubernetes", "C++", "C#", '"TEA"', "Zürich", "?"),
    *("バス", "パス", "ガス", "má", "Polish", "polish", "Node.js", "node js", "car tools"),
    *("photo", "photo archive", "street photography", "telephoto", "release 2024", "Kim"),
]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("names")


@pytest.fixture(scope="module")
def result(directory):
    # A later name has a higher weight, so sorting by weight alone would reverse the order.
    facts = [(name, None, "hub", {"weight": 1 + index}) for index, name in enumerate(NAMES)]
    return store_facts(directory, facts)


def find_names(result, text, **options):
    return [item["name"] for item in result.find(text, **options)["items"]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("service ledger", ["Ledger Service"]),
        ("product-market fit", ["Product Market Fit"]),
        ("fit productmarket", ["Product Market Fit"]),
        ("ZURICH", ["Zürich"]),
        ("c#", ["C#"]),
        ("?", ["?"]),
        ("photo", ["photo", "photo archive", "street photography", "telephoto"]),
        ("Polish", ["Polish", "polish"]),
        *((typo, ["Kubernetes"]) for typo in ("kubernets", "kuberentes", "cubernetes")),
        ("servicce legder", ["Ledger Service"]),
        *((text, []) for text in ("カス", "art", "release 2025", "kubrnets", ".*", "\\", "(")),
    ],
)
def test_find_returns_matching_names_in_rank_order(result, text, expected):
    assert find_names(result, text) == expected


def test_find_with_exact_id_returns_that_entity(result):
    assert find_names(result, make_entity_id("Kubernetes")) == ["Kubernetes"]


def test_find_with_tenant_returns_only_its_entities(tmp_path):
    facts = [("north:Kim", None, "north:hub"), ("Kubernetes", None, "hub")]
    result = store_facts(tmp_path, facts, tenant_attribute="owner")
    assert find_names(result, "kim", tenant="north") == ["Kim"]
    assert find_names(result, "kubernets", tenant="") == ["Kubernetes"]
    assert find_names(result, "kim", tenant="") == []
    assert find_names(result, "kubernets", tenant="north") == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((name, name) for name in ("パス", "Polish", "polish", "Node.js")),
        *(("NODE.JS", "Node.js"), ("tea", '"TEA"'), ("zurich", "Zürich"), ("ma", "má")),
    ],
)
def test_name_resolves_to_most_exact_match(result, text, expected):
    assert result.entity(text)["name"] == expected


@pytest.mark.parametrize(
    ("text", "expected_code"),
    [
        *((text, ErrorCode.NOT_FOUND) for text in ("カス", "mà", "C", "kubernets", "!")),
        *((text, ErrorCode.AMBIGUOUS_NAME) for text in ("POLISH", "node-js")),
    ],
)
def test_different_or_ambiguous_name_is_rejected(result, text, expected_code):
    with pytest.raises(NotInResultError) as raised:
        result.entity(text)
    assert raised.value.code == expected_code


def test_find_command_explains_exact_match_and_fails_without_match(result, directory):
    process = run_cli("find", "photo", "--state", directory / "state.db")
    assert result.entity("photo")["explanation"] in process.stdout
    assert "telephoto" in process.stdout
    process = run_cli("find", "zeppelin", "--state", directory / "state.db")
    assert process.returncode == 1
    assert process.stderr.endswith("[not_found]\n")


def test_find_across_batches_returns_all_matches_in_stable_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(name_index, "_BATCH_ROWS", 50)
    rng = random.Random(0)

    def generate_word(length):
        return "".join(rng.choices("uvwxy", k=length))

    names = {f"{generate_word(4)} {generate_word(4)}" for _ in range(300)}
    result = store_facts(tmp_path, [(name, None, "1") for name in sorted(names)])
    for _ in range(10):
        words = [generate_word(2), generate_word(3)]
        matches = find_names(result, " ".join(words), limit=300)
        assert {name for name in names if all(word in name for word in words)} <= set(matches)
        assert all(word in name.replace(" ", "") for name in matches for word in words)
        assert find_names(result, " ".join(words), limit=2, offset=1) == matches[1:3]
