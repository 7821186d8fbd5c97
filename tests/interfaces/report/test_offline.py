"""What the offline report holds, checked against the graph itself and against the queries."""

import json
import random
from collections import Counter, defaultdict
from itertools import islice

import pytest

from athena_analytics import open_result
from athena_analytics.interfaces.report import offline, page
from tests.stores.sqlite import legacy_formats as released
from tests.support.cli import run_cli
from tests.support.common import get_dataset_path
from tests.support.report_harness import ReportHarness, make_library_graph, read_report_contents
from tests.support.sample_graphs import SAMPLE_EDGES, make_weighted_edge


def group_by_entity(contents, table, *columns):
    """Return each entity's rows of `table`, which is `edges` or `joins`, by its id."""
    rows = zip(*(contents[table][column] for column in columns), strict=True)
    counts = zip(contents["entities"]["_id"], contents[table]["count"], strict=True)
    return {id_: list(islice(rows, count)) for id_, count in counts}


def make_random_graph(seed):
    """Return eight groups of ten, with cross edges, parallel edges, self-loops and tied weights."""
    rng = random.Random(seed)
    ids = [f"Tools/v{i}" for i in range(80)]
    endpoints = [(i, i // 10 * 10 + rng.randrange(10)) for i in range(80) for _ in range(5)]
    endpoints += [(rng.randrange(80), rng.randrange(80)) for _ in range(60)]
    edges = [
        make_weighted_edge(ids[a], ids[b], rng.choice([0.5, 1, 2]))
        | {"relation": rng.choice("AB"), "context_nuance": f"{a} and {b}"}
        for a, b in endpoints
    ]
    return edges, {id_: {"owner": i % 2} for i, id_ in enumerate([*ids, "Tools/alone"])}


@pytest.mark.parametrize("tenant", [None, "0", "1"])
def test_report_entities_match_query_responses(tmp_path, monkeypatch, tenant):
    monkeypatch.setattr("athena_analytics.interfaces.report.offline.columns._BATCH_SIZE", 30)
    edges, vertices = make_random_graph(1)
    harness = ReportHarness(tmp_path)
    harness.run(edges, vertices, stages=["degree", "wcc"], tenant_attribute=tenant and "owner")
    contents = read_report_contents(harness.write_report(tenant))
    result = open_result(harness.state)
    assert contents["responses"]["owner"] == {"tenant": tenant, "user": None}
    entities = contents["entities"]
    ids = contents["entities"]["_id"]
    topics = list(map(json.loads, contents["topics"]["community_id"]))
    strongest = group_by_entity(
        contents, "edges", "other", "outgoing", "relation", "weight", "context"
    )
    joins = group_by_entity(contents, "joins", "topic", "neighbours", "via")
    assert ids == sorted(v for v in vertices if tenant in (None, str(vertices[v]["owner"])))
    for row, id_ in enumerate(ids):
        entity = result.entity(id_, limit=99, tenant=tenant).typed
        topic = entities["topic"][row]
        assert topics[topic] == entity.topic_path[-1] if entity.degree else topic == -1
        for field in ("degree", "weight", "own_weight", "next_weight"):
            assert entities[field][row] == getattr(entity, field)
        assert [(ids[other], *fields) for other, *fields in strongest[id_]] == [
            (e.id, e.direction == "out", e.relation, e.weight, e.context) for e in entity.strongest
        ]
        assert [(topics[topic], count, ids[via]) for topic, count, via in joins[id_]] == [
            (join.community_id, join.neighbours, join.via[0].id) for join in entity.joins
        ]
        for name, stage in entity.stages.items():
            actual = {key: column[row] for key, column in contents["stages"][name].items()}
            assert actual == stage.values | {"rank": stage.rank}


def test_truncated_report_keeps_heaviest_members_of_each_topic(tmp_path, monkeypatch):
    monkeypatch.setattr(offline, "MAX_ENTITY_COUNT", 90)
    monkeypatch.setattr("athena_analytics.interfaces.report.offline.responses.MAX_LIST_LENGTH", 1)
    edges, vertices = make_library_graph()
    harness = ReportHarness(tmp_path)
    harness.run(edges, vertices)
    weights = Counter()
    members = defaultdict(set)
    for document in edges:
        weights.update({document["_from"]: document["weight"], document["_to"]: document["weight"]})
    for entity in open_result(harness.state).batch(list(vertices)).typed.items:
        members[entity.topic_path[-1]].add(entity.id)

    contents = read_report_contents(harness.write_report())
    included_ids = set(contents["entities"]["_id"])
    assert len(included_ids) == 90
    for group in members.values():
        assert len(group & included_ids) >= 3
        assert min(weights[v] for v in group & included_ids) >= max(
            weights[v] for v in group - included_ids
        )
    pairs = {frozenset((document["_from"], document["_to"])) for document in edges}
    for id_, neighbours in group_by_entity(contents, "edges", "other").items():
        assert neighbours
        assert all({id_, contents["entities"]["_id"][other]} in pairs for (other,) in neighbours)


def test_size_limit_drops_stage_values_before_entities(tmp_path, monkeypatch):
    rng = random.Random(2)
    edges, vertices = make_library_graph()
    harness = ReportHarness(tmp_path)
    names = {id_: {"name": rng.randbytes(450).hex()} for id_ in vertices}
    harness.run(edges, names, stages=["pagerank"])
    full_size = harness.write_report().stat().st_size
    empty_size = len(page.render_page({"live": False}).encode())

    def write_with_limit(limit):
        monkeypatch.setattr(offline, "MAX_BYTES", limit)
        report = harness.write_report()
        assert report.stat().st_size <= limit
        return len(read_report_contents(report)["entities"]["_id"]), read_report_contents(report)[
            "stages"
        ] is not None

    assert write_with_limit(full_size + 100) == (len(vertices), True)
    assert write_with_limit(full_size - 100) == (len(vertices), False)
    assert 0 < write_with_limit((full_size + empty_size) // 2)[0] < len(vertices)
    assert write_with_limit(empty_size + 2000)[0] == 0


def test_report_redacts_server_directories(tmp_path):
    harness = ReportHarness(tmp_path)
    harness.run(SAMPLE_EDGES)
    (harness.graph / "MemoryEdges.jsonl").write_text("{broken\n")
    assert str(harness.graph) in harness.attempt_run().error
    responses = read_report_contents(harness.write_report())["responses"]
    assert "MemoryEdges.jsonl" in responses["overview"]["last_run"]["error"]
    assert tmp_path.name not in json.dumps(responses)


def test_legacy_result_report_keeps_entities_and_joins(tmp_path):
    harness = ReportHarness(tmp_path)
    released.restore_legacy_state(harness.state, 2)
    contents = read_report_contents(harness.write_report())
    assert set(contents["entities"]["_id"]) == set(
        released.make_vertex_documents(released.FORMAT_2_EDGES)
    )
    joins = group_by_entity(contents, "joins", "neighbours", "via")["Tools/docker"]
    assert [(count, contents["entities"]["_id"][via]) for count, via in joins] == [
        (2, "Tools/zigbee"),
        (1, "Tools/oven"),
    ]


@pytest.mark.parametrize(
    ("out", "status", "code"),
    [("report.pdf", 2, "invalid_argument"), ("missing/report.html", 1, "io_error")],
)
def test_unwritable_report_fails_with_one_line(tmp_path, out, status, code):
    state = released.restore_legacy_state(tmp_path / "state.db", 2)
    process = run_cli("report", "--state", state, "--out", tmp_path / out)
    assert (process.returncode, process.stderr.count("\n")) == (status, 1)
    assert process.stderr.endswith(f"[{code}]\n")


@pytest.mark.slow
def test_debian_report_fits_in_ten_megabytes(tmp_path):
    harness = ReportHarness(tmp_path)
    harness.graph = get_dataset_path("data/debian")
    record = harness.run(stages=["pagerank"])
    report = harness.write_report()
    contents = read_report_contents(report)
    assert report.stat().st_size < 10_000_000
    assert len(contents["stages"]["pagerank"]["rank"]) == record.vertex_count == 100_465
    assert len(contents["topics"]["community_id"]) == sum(record.topic_counts)
    assert contents["edges"]["count"] == [min(n, 12) for n in contents["entities"]["degree"]]
    assert contents["joins"]["count"] == contents["entities"]["bridge_score"]
