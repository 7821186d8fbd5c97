"""The guarantees of single and consecutive runs, with the tasks executed in this process."""

import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from athena_analytics.errors import ErrorCode
from athena_analytics.pipeline import wiring
from athena_analytics.pipeline.backends.spark import topics
from athena_analytics.settings.job import JobSettings
from athena_analytics.sources.files.tables.edge_table import EdgeTable
from tests.pipeline.backends.spark.graphs import assert_result_is_valid, make_topic_graph
from tests.pipeline.backends.spark.inline import InlineBackend, run_with_backend
from tests.support.common import write_export
from tests.support.fake_arangodb import FakeArangoDB
from tests.support.job_harness import JobHarness, make_member_ids, make_named_cliques

pytestmark = pytest.mark.slow

BACKEND_INDEPENDENT_FIELDS = {
    "bridge_count",
    "changes",
    "community_count",
    "edge_count",
    "graph_digest",
    "input",
    "largest_share",
    "moved",
    "removed",
    "skipped_edges",
    "vertex_count",
    "warnings",
    "written",
}
VERTEX = st.integers(0, 11)


def run_inline(harness: JobHarness, edges=None, vertices=None, task_edges=150, **options):
    """Write `edges` and `vertices` if given, run `InlineBackend`, and return the run's record."""
    if edges is not None:
        write_export(harness.graph, edges, vertices)
    return InlineBackend(task_edges).run_successfully(harness.make_settings(**options))


def make_ring_edges(clique_names):
    """Return one edge from each of `clique_names` to the next, and from the last to the first."""
    name_pairs = itertools.pairwise(clique_names + clique_names[0])
    return [(f"Concepts/{source}0", f"Concepts/{target}1") for source, target in name_pairs]


def test_distributed_run_is_valid_and_repeated_run_writes_nothing(job, staging):
    edges, vertices = make_topic_graph()
    record = run_inline(job, edges, vertices)
    assert record.backend_details["rounds"] > 0
    assert record.backend_details["hubs"] > 0
    assert_result_is_valid(job, record, edges)
    assert record.modularity >= 0.97 * job.run(fresh=True, dry_run=True).modularity
    repeated_record = run_inline(job)
    assert repeated_record.written == 0
    assert repeated_record.moved == 0
    assert list(staging.iterdir()) == []


def test_decay_without_other_changes_skips_search_and_writes_nothing(job):
    edges, vertices = make_topic_graph(5, 10)
    for index, edge in enumerate(edges[5:]):
        edge["last_seen"] = 1_700_000_000 + 20_000 * index
    assert run_inline(job, edges, vertices, half_life=30).backend_details["rounds"] > 0
    repeated_record = run_inline(job, half_life=30)
    assert repeated_record.written == 0
    assert repeated_record.backend_details["rounds"] == 0
    assert run_inline(job, half_life=3).backend_details["rounds"] > 0


def test_community_over_pair_limit_gets_warning_and_no_subtopics(job, monkeypatch):
    names = "abcdefgh"
    all_vertices = [vertex for name in names for vertex in make_member_ids(name)]
    job.run(list(itertools.combinations(all_vertices, 2)))
    monkeypatch.setattr(topics, "_MIN_PAIR_LIMIT", 0)
    monkeypatch.setattr(topics, "_PAIR_LIMIT_FACTOR", 1)
    edges = make_named_cliques(names) + make_ring_edges(names)
    record = run_inline(job, edges, task_edges=200, resolution=0.001, allow_shrink=True)
    assert record.topic_counts == [1]
    for expected_value in ("232", "ATHENA_ANALYTICS_SPARK_TASK_EDGES", "233"):
        assert expected_value in record.warnings[-1]
    assert run_inline(job, task_edges=233, resolution=0.001).topic_counts == [1, 8]


def test_alternating_backends_preserves_community_ids(job):
    job.run(*make_topic_graph())
    expected_ids = job.read_community_ids()
    assert run_inline(job).backend_details["rounds"] > 0
    job.run()
    assert job.read_community_ids() == expected_ids


def test_changed_weight_triggers_new_search(job):
    def make_edges(weight_to_a, weight_to_b):
        return [
            *make_named_cliques("ab"),
            {"_from": "Tools/x", "_to": "Concepts/a0", "weight": weight_to_a},
            {"_from": "Tools/x", "_to": "Concepts/b0", "weight": weight_to_b},
        ]

    run_inline(job, make_edges(1.5, 0.5), task_edges=40)
    previous_id = job.read_community_ids()["Tools/x"]
    run_inline(job, make_edges(0.5, 1.5), task_edges=40)
    community_ids = job.read_community_ids()
    assert community_ids["Tools/x"] != previous_id
    assert community_ids["Tools/x"] == community_ids["Concepts/b0"]


@pytest.mark.parametrize("task_edges", [10, 100])
def test_cliques_with_one_initial_id_are_split(job, task_edges):
    """With 10 edges per task, even the contracted ring of cliques does not fit one task."""
    names = "abcdefghijklmn"
    vertices = {
        vertex: {"community_id": "7"} for name in names for vertex in make_member_ids(name, 5)
    }
    run_inline(job, make_named_cliques(names, 5) + make_ring_edges(names), vertices, task_edges)
    assert job.read_communities() == {frozenset(make_member_ids(name, 5)) for name in names}


def test_hub_row_is_distributed_over_tasks(job):
    hub_degree = 6000
    ids = [f"Tools/{index:04}" for index in range(hub_degree)]
    star_edges = [
        {"_from": vertex, "_to": ids[index - index % 30], "weight": 9}
        for index, vertex in enumerate(ids)
    ]
    write_export(job.graph, star_edges + [("Identities/me", vertex) for vertex in ids])
    backend = InlineBackend(1500)
    record = backend.run_successfully(
        job.make_settings(
            stages=("wcc", "triangle_count", "degree", "pagerank"),
            params={"pagerank": {"max_rounds": 2}},
            embedding_model="none",  # One task gathers each component that may be a memory.
        )
    )
    assert record.community_count == 200
    assert record.backend_details["hubs"] == 1
    assert backend.cluster.max_input_rows < hub_degree


def test_input_order_and_task_retries_do_not_change_result(job, other_job):
    edges, vertices = make_topic_graph(6, 10)
    run_inline(job, edges, vertices, 100)
    shuffled_edges = random.Random(1).sample(edges, len(edges))
    write_export(other_job.graph, shuffled_edges, dict(reversed(vertices.items())))
    InlineBackend(100, should_retry_tasks=True).run_successfully(other_job.make_settings())
    assert other_job.read_entities() == job.read_entities()


@settings(max_examples=10)
@given(
    st.lists(st.tuples(VERTEX, VERTEX, st.sampled_from([0, 0.1, 1])), max_size=30),
    st.integers(0, 12),
    st.sampled_from([6, 15]),
)
def test_arbitrary_small_graph_with_default_staging_has_valid_result(
    tmp_path_factory, weighted_pairs, vertex_count, task_edges
):
    harness = JobHarness(tmp_path_factory.mktemp("arbitrary"))
    edges = [
        {"_from": f"Tools/{u}", "_to": f"Tools/{v}", "weight": weight}
        for u, v, weight in weighted_pairs
    ]
    vertices = [f"Tools/{index}" for index in range(vertex_count)]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.delenv("ATHENA_ANALYTICS_SPARK_STAGING")
        record = run_inline(harness, edges, vertices, task_edges)
    assert_result_is_valid(harness, record, edges)


def test_empty_graph_has_no_communities_and_no_modularity(job):
    record = run_inline(job, [], stages=("degree", "pagerank", "triangle_count", "wcc"))
    assert record.vertex_count == 0
    assert record.community_count == 0
    assert record.modularity is None


@pytest.mark.parametrize("relations", [(), "a", "none"])
def test_edge_list_is_read_once_and_keeps_endpoints_of_filtered_edges(
    tmp_path, monkeypatch, relations
):
    graph_path = tmp_path / "edges.csv"
    lines = ["source,target,relation\n"]
    for source in range(90, 130):
        target = source - 1 if source % 2 else source + 1
        relation = "a" if source % 3 else "b"
        lines.append(f"{source},{target:03},{relation}\n")
    graph_path.write_text("".join(lines))
    job_settings = JobSettings.from_environment(
        graph=graph_path, state=tmp_path / "state.db", relations=relations, dry_run=True
    )
    expected = wiring.run_job(job_settings)
    read_endpoints = EdgeTable._read_endpoints
    call_count = 0

    def count_calls(*arguments, **keywords):
        nonlocal call_count
        call_count += 1
        return read_endpoints(*arguments, **keywords)

    monkeypatch.setattr(EdgeTable, read_endpoints.__name__, count_calls)
    actual = InlineBackend(30).run_successfully(job_settings)
    fields = BACKEND_INDEPENDENT_FIELDS
    assert actual.model_dump(include=fields) == expected.model_dump(include=fields)
    assert call_count == 1


def test_loading_dense_graph_bounds_lookup_requests_per_task(job):
    """Each of the 24 edge tasks requests all 240 vertices, which makes 5,760 requests in total."""
    rng = random.Random(0)
    ids = [f"Tools/{index}" for index in range(240)]
    write_export(job.graph, [rng.sample(ids, 2) for _ in range(24_000)], ids)
    backend = InlineBackend(1000)
    run_with_backend(backend, job.make_settings(), cancel_after_loading=True)
    assert 1000 < backend.cluster.max_input_rows < 2500


def test_unchanged_arangodb_graph_is_written_only_by_first_run(job, monkeypatch):
    with FakeArangoDB("3.12") as server:
        server.database.load_directory(write_export(job.graph, *make_topic_graph(4, 10)))
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        first_record = InlineBackend(100).run_successfully(JobSettings.from_environment())
        second_record = InlineBackend(100).run_successfully(JobSettings.from_environment())
        local_record = wiring.run_job(JobSettings.from_environment())
    assert first_record.written == first_record.vertex_count
    assert second_record.written == 0
    assert local_record.written == 0
    assert first_record.graph_digest == local_record.graph_digest


def test_canceled_or_failed_run_keeps_previous_result_and_removes_staging(job, staging):
    run_inline(job, make_named_cliques("ab"))
    previous_rows = job.read_entities()
    write_export(job.graph, make_named_cliques("abc"))
    canceled = run_with_backend(InlineBackend(30), job.make_settings(), cancel_after_loading=True)
    assert canceled.state == "canceled"
    (job.graph / "Tools.jsonl").write_text('{"_id": "Concepts/a0"}\n')
    failed = run_with_backend(InlineBackend(30), job.make_settings())
    assert failed.error_code == ErrorCode.DUPLICATE_VERTEX
    assert "'Concepts/a0'" in failed.error
    assert job.read_entities() == previous_rows
    assert list(staging.iterdir()) == []


def test_run_removes_stale_staging_of_own_graph_only(job, staging):
    finished_record = run_inline(job, make_named_cliques("a"))
    for run_id in (finished_record.id, "another-graphs-run"):
        (staging / f"athena-analytics-run-{run_id}" / "edges").mkdir(parents=True)
    run_inline(job)
    assert [path.name for path in staging.iterdir()] == ["athena-analytics-run-another-graphs-run"]
