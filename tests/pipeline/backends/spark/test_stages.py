"""The distributed stages agree with the local ones, which are tested against NetworkX."""

import random
from itertools import pairwise

import pytest

from tests.pipeline.backends.spark.graphs import (
    assert_stages_equal,
    make_topic_graph,
    read_stage_table,
)
from tests.pipeline.backends.spark.inline import InlineBackend, run_with_backend
from tests.support.common import write_export

pytestmark = pytest.mark.slow

STAGE_NAMES = ("degree", "pagerank", "triangle_count", "wcc")
ATTRIBUTE_PAGERANK = {"weight_attribute": "trust", "start_attribute": "seed", "max_rounds": 3}
COLLECTION_PAGERANK = {"restart": "collection", "weighted": False, "norm": "max", "tolerance": 1e-3}
NORMALIZED_IN_DEGREE = {"direction": "in", "normalized": True}


@pytest.mark.parametrize(
    ("task_edges", "undirected", "params"),
    [
        (120, False, {"pagerank": {"tolerance": 1e-4}}),
        (120, True, {"degree": {"weighted": True}, "pagerank": ATTRIBUTE_PAGERANK}),
        (120, False, {"degree": NORMALIZED_IN_DEGREE, "pagerank": COLLECTION_PAGERANK}),
        (10_000, True, {"pagerank": ATTRIBUTE_PAGERANK}),
    ],
)
def test_stage_values_and_reports_match_local(job, other_job, task_edges, undirected, params):
    options = {"stages": STAGE_NAMES, "undirected": undirected, "params": params}
    expected = other_job.run(*make_topic_graph(), **options)
    write_export(job.graph, *make_topic_graph())
    actual = InlineBackend(task_edges).run_successfully(job.make_settings(**options))
    assert_stages_equal(job, actual, other_job, expected)


@pytest.mark.parametrize("task_edges", [100, 200])
def test_wcc_of_long_path_is_one_component(job, task_edges):
    """With 100 edges per task, the 400 leaders do not fit one task, and need pointer jumping."""
    path = [f"Tools/{index:03}" for index in range(400)]
    random.Random(0).shuffle(path)
    write_export(job.graph, list(pairwise(path)))
    InlineBackend(task_edges).run_successfully(job.make_settings(stages=("wcc",)))
    assert set(read_stage_table(job, "wcc")["wcc"].to_pylist()) == {"Tools/000"}


def test_missing_attribute_fails_only_its_stage(job, other_job):
    options = {"stages": ("pagerank", "degree"), "params": {"pagerank": {"weight_attribute": "x"}}}
    expected = other_job.attempt_run(*make_topic_graph(3, 10), **options)
    write_export(job.graph, *make_topic_graph(3, 10))
    actual = run_with_backend(InlineBackend(100), job.make_settings(**options))
    assert actual.stages["pagerank"].state == "failed"
    assert actual.stages["pagerank"].error_code == "missing_attribute"
    assert actual.stages["pagerank"].error == expected.stages["pagerank"].error
    assert "'x'" in actual.stages["pagerank"].error
    assert len(read_stage_table(job, "degree")) == actual.vertex_count


@pytest.mark.parametrize("task_edges", [120, 10_000])
@pytest.mark.usefixtures("one_scope_per_batch")
def test_stage_values_per_tenant_match_local(job, other_job, task_edges):
    edges, vertex_ids = make_topic_graph(4, 10)
    owners = ["ann", "bob", None]
    vertices = {vertex: {"owner": owners[index // 20]} for index, vertex in enumerate(vertex_ids)}
    params = {
        "degree": {"normalized": True},
        "pagerank": {"max_rounds": 4, "restart": "collection"},
    }
    options = {"tenant_attribute": "owner", "stages": ("degree", "pagerank"), "params": params}
    other_job.run(edges, vertices, **options)
    job.write_graph(edges, vertices)
    InlineBackend(task_edges).run_successfully(job.make_settings(**options))
    for name in options["stages"]:
        expected = read_stage_table(other_job, name)[name].to_pylist()
        assert read_stage_table(job, name)[name].to_pylist() == pytest.approx(expected)
