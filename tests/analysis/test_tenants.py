"""No stored data of one tenant names an entity of another."""

import json
from collections import Counter

import pytest

from athena_analytics.errors import ErrorCode
from tests.support.cli import run_cli
from tests.support.job_harness import JobHarness, make_member_ids, make_named_cliques

OWNER_BY_CLIQUE = {"a": "ann", "b": "ann", "c": 7, "d": None}
CROSS_TENANT_EDGES = [
    (make_member_ids(source)[0], v)
    for source in "ab"
    for target in "cd"
    for v in make_member_ids(target)
]
EDGES = [
    *make_named_cliques("abcd"),
    (make_member_ids("a")[1], make_member_ids("b")[1]),
    *CROSS_TENANT_EDGES,
]


def make_vertices(owner_by_clique=OWNER_BY_CLIQUE):
    return {
        v: {"owner": owner, "community_id": name}
        for name, owner in owner_by_clique.items()
        for v in make_member_ids(name)
    }


def read_changes(job: JobHarness, record):
    return [row for row in job.read_table("changes") if row["run_id"] == record.id]


@pytest.mark.parametrize("backend", ["local", "precomputed"])
def test_cross_tenant_edges_are_excluded_and_counted(job, backend):
    record = job.run(EDGES, make_vertices(), tenant_attribute="owner", backend=backend)
    assert (record.cross_tenant_edges, record.edge_count) == (32, len(EDGES) - 32)
    assert job.read_communities() == {frozenset(make_member_ids(name)) for name in "abcd"}
    assert {v for v, score in job.read_bridge_scores().items() if score} == {
        "Concepts/a1",
        "Concepts/b1",
    }
    tenants = {topic["names"][0][0]: topic["tenant"] for topic in job.read_topics().values()}
    assert tenants == {"a": "ann", "b": "ann", "c": "7", "d": None}
    assert run_cli("verify", "--strict", *job.flags).returncode == 0


def test_missing_tenant_attribute_fails_run(job):
    record = job.attempt_run(make_named_cliques("ab"), tenant_attribute="ownr")
    assert (record.state, record.error_code) == ("failed", ErrorCode.MISSING_ATTRIBUTE)
    assert "'ownr'" in record.error
    assert job.read_entities() == {}


def test_owner_change_is_recorded_as_removal_and_addition(job):
    vertices = make_vertices() | {"Tools/bob": {"owner": "bob"}}
    job.run(EDGES, vertices, tenant_attribute="owner")
    vertices |= make_vertices(OWNER_BY_CLIQUE | {"b": "bob"})
    record = job.run(EDGES, vertices, tenant_attribute="owner")
    changes = read_changes(job, record)
    counts = Counter()
    for change in changes:
        counts[change["tenant"], change["kind"]] += change["count"]
    assert (counts["ann", "left"], counts["bob", "arrived"]) == (8, 8)
    assert "Concepts/a" not in json.dumps([row for row in changes if row["tenant"] == "bob"])


def test_first_partitioned_run_removes_other_tenants_names_from_labels(job):
    job.run(EDGES, make_vertices())
    record = job.run(tenant_attribute="owner")
    names = [
        name
        for change in read_changes(job, record)
        if change["tenant"] == "ann"
        for name in (change["names"] or []) + (change["other_names"] or [])
    ]
    assert names
    assert {name[0] for name in names} <= {"a", "b"}


def test_precomputed_id_in_two_scopes_fails_later_scope(job):
    vertices = make_vertices() | {"Concepts/c0": {"owner": 7, "community_id": "a"}}
    record = job.attempt_run(EDGES, vertices, tenant_attribute="owner", backend="precomputed")
    assert (record.failed_scope_count, record.error_code) == (1, ErrorCode.SCOPE_FAILED)
    # The tenant "7" sorts first, and so keeps the id.
    assert "tenant 'ann'" in record.error
    assert "community_id" in record.error
    assert job.read_entities().keys() == {*make_member_ids("c"), *make_member_ids("d")}
