"""Look-ups on a scoped graph in ArangoDB follow its current documents, without a run."""

import json

import pytest

from athena_analytics.errors import AnalyticsError, ErrorCode, NotInResultError
from athena_analytics.queries.catalogue import QUERIES
from athena_analytics.stores import live_scopes
from tests.support.credentials import make_owned_graph, make_query_arguments
from tests.support.job_harness import JobHarness
from tests.support.store_fixtures import ArangoStoreFixture

ANN = {"tenant": "acme", "user": "ann"}
OWNER = {"tenant_id": "acme", "user_id": "ann"}


@pytest.fixture
def harness(store_fixture, tmp_path, monkeypatch):
    """A harness after two runs, so that the history names every entity but the speakers."""
    if not isinstance(store_fixture, ArangoStoreFixture):
        pytest.skip("needs a live database")
    monkeypatch.setattr(live_scopes, "MAX_AGE_SECONDS", 0)
    edges, vertices = make_owned_graph()
    store_fixture.load_graph([], {id_: v for id_, v in vertices.items() if id_.startswith("Id")})
    harness = JobHarness(tmp_path, store_fixture, stages=["degree", "wcc"])
    harness.run()
    harness.run(edges, vertices)
    return harness


def replace_documents(harness, *, without="\0", edges=(), vertices=None):
    """Store the usual graph with `edges` and `vertices`, less every document that has `without`."""
    all_edges, all_vertices = make_owned_graph()
    all_vertices |= vertices or {}
    harness.write_graph(
        [edge for edge in [*all_edges, *edges] if without not in json.dumps(edge)],
        {id_: vertex for id_, vertex in all_vertices.items() if without not in id_},
    )


def ask_all_queries(harness):
    """Return the JSON of every query's answer about Ann's kiln."""
    topic_id = harness.read_community_ids()["Concepts/zircon_kiln"]
    arguments_by_query = {
        query: make_query_arguments(query, "zircon", topic_id) for query in QUERIES
    }
    return "".join(
        query.execute_with_arguments(harness.storage, arguments | ANN).model_dump_json()
        for query, arguments in arguments_by_query.items()
    )


def test_erased_entity_and_replaced_name_leave_every_answer(harness):
    assert all(name in ask_all_queries(harness) for name in ("zircon glaze", "zircon wheel"))
    replace_documents(
        harness,
        without="zircon_glaze",
        vertices={"Concepts/zircon_wheel": {"name": "lathe", **OWNER}},
    )
    text = ask_all_queries(harness)
    assert ("glaze" in text, "zircon wheel" in text, "lathe" in text) == (False, False, True)
    assert harness.open_result().communities(**ANN)["items"][0]["size"] == 4


def test_erased_scope_is_not_found_and_others_stay(harness):
    replace_documents(harness, without="zircon")
    with pytest.raises(NotInResultError):
        harness.open_result().recall("kiln", **ANN)
    assert harness.open_result().recall("kiln", tenant="globex")["items"]


def test_recall_and_profile_see_new_facts_and_new_users(harness):
    cleo = OWNER | {"user_id": "cleo"}
    replace_documents(
        harness,
        edges=[
            {"_from": "Identities/zircon", "_to": "Tools/sponge", "relation": "USES", **OWNER},
            {"_from": "Identities/cleo", "_to": "Tools/rake", "relation": "USES", **cleo},
        ],
        vertices={"Tools/sponge": OWNER, "Identities/cleo": cleo, "Tools/rake": cleo},
    )
    result = harness.open_result()
    assert "[USES] sponge" in result.recall("sponge", **ANN).short()
    assert "[USES] sponge" in result.profile(**ANN).short()
    assert "sponge" in ask_all_queries(harness)
    assert "[USES] rake" in result.profile(tenant="acme", user="cleo").short()


def test_users_whose_names_differ_in_normal_form_stay_apart(harness):
    owners = {"rake": OWNER | {"user_id": "zo\u00e9"}, "hoe": OWNER | {"user_id": "zoe\u0301"}}
    replace_documents(
        harness,
        edges=[
            {"_from": f"Tools/{key}", "_to": f"Tools/{key}", **owner}
            for key, owner in owners.items()
        ],
        vertices={f"Tools/{key}": owner for key, owner in owners.items()},
    )
    for key, owner in owners.items():
        facts = harness.open_result().recall("rake hoe", tenant="acme", user=owner["user_id"])[
            "items"
        ]
        assert [fact["target"]["_id"] for fact in facts] == [f"Tools/{key}"]


def test_unchanged_scope_uses_stored_snapshot(harness):
    scope_filter = live_scopes.ScopeFilter(**ANN)
    opened = harness.storage.open_live_scope(scope_filter)
    assert opened.snapshot is harness.storage.results.open_scope(scope_filter).snapshot


def test_forgotten_scope_is_not_read_from_graph(harness):
    harness.open_result().forget(**ANN)
    with pytest.raises(NotInResultError):
        harness.open_result().recall("kiln", **ANN)


def test_large_scope_is_refused_once_it_has_lost_documents(harness, monkeypatch):
    monkeypatch.setattr(live_scopes, "MAX_LIVE_DOCUMENTS", 3)
    assert harness.open_result().recall("glaze", **ANN)["items"]
    replace_documents(harness, without="zircon_glaze")
    with pytest.raises(AnalyticsError) as raised:
        harness.open_result().recall("glaze", **ANN)
    assert raised.value.code == ErrorCode.CONFLICT


def test_lookup_is_refused_if_graph_cannot_be_read(harness):
    harness.store_fixture.db.delete_collection("MemoryEdges")
    with pytest.raises(AnalyticsError):
        harness.open_result().recall("kiln", **ANN)


def test_statements_follow_the_current_documents(harness):
    def recall_contexts():
        facts = harness.open_result().recall("porcelain", **ANN)["items"]
        return [fact["context"] for fact in facts if fact["target"] is None]

    wheel = {"name": "zircon wheel", **OWNER}
    described_wheel = wheel | {"description": "Throws porcelain", "observations": ["Wobbles"]}
    replace_documents(harness, vertices={"Concepts/zircon_wheel": described_wheel})
    assert recall_contexts() == ["Throws porcelain", "Wobbles"]
    harness.run()
    assert recall_contexts() == ["Throws porcelain", "Wobbles"]
    replace_documents(harness, vertices={"Concepts/zircon_wheel": wheel})
    assert recall_contexts() == []
