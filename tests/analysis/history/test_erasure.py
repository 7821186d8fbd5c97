"""After a run, no stored data contains anything that was deleted from the graph."""

from itertools import pairwise

import pytest

from athena_analytics.stores.legacy_formats.json_tables import build_changes_table
from tests.stores.sqlite.tampering import store_tables
from tests.support.job_harness import make_member_ids, make_named_cliques


def make_clique_chain(*words, owners=None):
    """Return the edges and vertices of a chain with one clique for each of `words`.

    Each id, name and edge context of a clique contains its word. `owners` maps words to owners.
    """
    pairs = make_named_cliques(words, 4)
    pairs += [
        (make_member_ids(left)[0], make_member_ids(right)[0]) for left, right in pairwise(words)
    ]
    edges = [
        {"_from": u, "_to": v, "context_nuance": f"{u} {v}", "last_seen": "2026-01-01T10:00:00Z"}
        for u, v in pairs
    ]
    vertices = {
        v: {"name": f"{word} no {i}", "owner": (owners or {}).get(word, "everyone")}
        for word in words
        for i, v in enumerate(make_member_ids(word, 4))
    }
    return edges, vertices


@pytest.mark.parametrize("tenant_attribute", [None, "owner"])
def test_deleted_entities_remain_only_as_counts(store, tenant_attribute):
    def run_chain(*words):
        graph = make_clique_chain(*words, owners={"diabetes": "zacharias"})
        return store.run(*graph, tenant_attribute=tenant_attribute)

    run_chain("work", "home")
    addition = run_chain("work", "home", "diabetes")
    run_chain("work", "home", "diabetes", "bread")
    assert b"diabetes no" in store.read_stored_bytes()
    deletion = run_chain("work", "home", "bread")

    stored_bytes = store.read_stored_bytes()
    assert b"diabetes" not in stored_bytes
    assert b"zacharias" not in stored_bytes
    assert b"bread no" in stored_bytes
    assert deletion.changes["left"] == 4
    assert store.storage.log.find_run(addition.id).changes["arrived"] == 4
    changes_by_run = {run["run_id"]: run for run in store.open_result().changes()["items"]}
    assert "diabetes" not in str(changes_by_run)
    if not tenant_attribute:  # With tenants, these counts belonged to the removed scope.
        assert changes_by_run[deletion.id]["counts"]["left"] == 4
        assert changes_by_run[addition.id]["counts"]["arrived"] == 4


def test_historical_label_loses_only_name_of_deleted_entity(store):
    store.run(*make_clique_chain("work"))
    edges, vertices = make_clique_chain("work", "bread")
    addition = store.run(edges, vertices)
    topic = store.open_result().entity("Concepts/bread0")
    *expected_names, deleted_name = topic["names"]
    deleted_id = next(v for v in vertices if vertices[v]["name"] == deleted_name)
    del vertices[deleted_id]
    store.run([edge for edge in edges if deleted_id not in edge.values()], vertices)

    stored_bytes = store.read_stored_bytes()
    assert deleted_id.encode() not in stored_bytes
    assert deleted_name.encode() not in stored_bytes
    event = store.open_result().changes(run=addition.id)["items"][0]["events"][0]
    assert (event["kind"], event["names"]) == ("born", expected_names)
    assert store.open_result().history(topic["community_id"])["items"][1]["names"] == expected_names


def test_replaced_name_is_erased(store):
    store.run(*make_clique_chain("work"))
    edges, vertices = make_clique_chain("work", "bread")
    store.run(edges, vertices)
    store.run(edges, vertices | {v: {"name": "hidden"} for v in make_member_ids("bread", 4)})
    assert b"bread no" not in store.read_stored_bytes()


def test_deleted_name_is_erased_even_if_another_tenant_has_it(job):
    for tenants in (["bob"], ["ann", "bob"], ["bob"]):
        edges = [(f"Tools/{tenant}", f"Concepts/{tenant}") for tenant in tenants]
        edges.append(("Tools/x", "Tools/y"))
        vertices = {
            f"{collection}/{tenant}": {"owner": tenant, "name": "insulin"}
            for tenant in tenants
            for collection in ("Tools", "Concepts")
        }
        vertices |= {"Tools/x": {"owner": "ann"}, "Tools/y": {"owner": "ann"}}
        job.run(edges, vertices, tenant_attribute="owner", allow_shrink=True)
    rows = [row for name in ("changes", "history") for row in job.read_table(name)]
    ann_rows = [row for row in rows if row["tenant"] == "ann"]
    assert ann_rows
    assert "insulin" not in str(ann_rows)


def test_first_run_after_upgrade_erases_deleted_names_from_legacy_changes(job):
    record = job.run(*make_clique_chain("work"))
    events = [
        {"kind": "left", "_id": "Concepts/diabetes0", "name": "diabetes"},
        {"kind": "shrunk", "community_id": 1, "label": "diabetes, work no 1"},
    ]
    tables = {name: job.open_snapshot().get_table(name) for name in ("entities", "edges", "topics")}
    tables["changes"] = build_changes_table([(record.id, events)])
    store_tables(job.storage, tables, record)
    job.run(*make_clique_chain("work", "bread"))
    rows = job.open_snapshot().get_table("changes").to_pylist()
    assert "diabetes" not in str(rows)
    assert [row["names"] for row in rows if row["kind"] == "shrunk"] == [["work no 1"]]
