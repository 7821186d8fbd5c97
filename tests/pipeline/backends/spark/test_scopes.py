"""For a graph with scopes, the `spark` back end stores the same result as `local`."""

import random

import pytest

from athena_analytics.pipeline.scopes import batching
from tests.pipeline.scopes.population import change_some_users, make_users
from tests.support.multi_user_harness import MultiUserHarness

pytestmark = pytest.mark.spark


def test_batched_and_distributed_scopes_match_local(tmp_path, monkeypatch):
    users = make_users(seed=0)
    rng = random.Random(0)
    large_user = users[0]
    for _ in range(60):
        large_user.add_conversation()
    # Only `large_user` exceeds both limits, and so gets the distributed search.
    monkeypatch.setattr(batching, "MAX_BATCH_ROWS", 400)
    monkeypatch.setenv("ATHENA_ANALYTICS_SPARK_TASK_EDGES", str(len(large_user.edges) - 50))
    local = MultiUserHarness(tmp_path / "local")
    spark = MultiUserHarness(tmp_path / "spark")
    for _ in range(2):
        expected = local.run(users, stages=("degree",))
        actual = spark.run(users, stages=("degree",), backend=("spark",))
        assert actual.backend == "spark"
        assert actual.changed_scope_count == expected.changed_scope_count
        for name in ("entities", "topics", "edges"):
            assert spark.open_result().table(name).equals(local.open_result().table(name)), name
        change_some_users(users, rng)
    results = spark.store_fixture.open_storage().results
    entries = results.read_with_retry(lambda _, catalogue: catalogue.list_entries())
    distributed_scopes = [
        entry.scope for entry in entries if "hubs" in entry.figures.backend_details
    ]
    assert distributed_scopes == [large_user.scope]
