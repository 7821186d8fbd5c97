"""Tests that `MemorySource` reports and reads owner attributes."""

import pytest

from athena_analytics.errors import InputError
from athena_analytics.graph.convert import from_frames
from athena_analytics.settings.selection import Selection
from athena_analytics.sources import memory
from athena_analytics.sources.memory import MemorySource
from tests.support.file_loading import OWNER_ATTRIBUTES, assert_error, collect_rows


def make_memory_source(edges, vertices=None, source_column="source", **selection) -> MemorySource:
    graph = from_frames(edges, source_column, "target", "weight", vertices, True)
    return MemorySource(graph, Selection(**selection))


@pytest.mark.parametrize("users", [["1.10", "1.1", None], [7, 8, None], [7, "007", None]])
def test_owner_attributes_are_read_from_vertices_and_edges(monkeypatch, users):
    monkeypatch.setattr(memory, "BATCH_ROWS", 2)
    edges = {"source": ["a"] * 3, "target": ["b"] * 3, "user_id": users, "weight": [1, 2, 3]}
    source = make_memory_source(edges, {"id": ["a"], "tenant_id": ["acme"], "group_id": [None]})
    assert source.find_owner_attributes(OWNER_ATTRIBUTES) == {"tenant_id", "user_id"}

    [vertex_batch] = source.iter_vertices(OWNER_ATTRIBUTES)
    assert collect_rows([vertex_batch], "@tenant_id") == [("acme",), (None,)]
    assert vertex_batch["@user_id"].null_count == 2

    edge_batches = list(source.iter_edges([*OWNER_ATTRIBUTES, "weight"]))
    rows = collect_rows(edge_batches, "@user_id", "@tenant_id", "@weight")
    assert rows == [(user, None, weight) for weight, user in enumerate(users, 1)]
    assert edge_batches[-1]["@user_id"].null_count == 1


def test_endpoint_column_is_not_owner_attribute():
    source = make_memory_source({"user_id": [1], "target": [2]}, source_column="user_id")
    assert source.find_owner_attributes(OWNER_ATTRIBUTES) == set()


def test_excluded_edges_are_marked_and_keep_their_owner():
    edges = {
        "source": ["a"] * 3,
        "target": ["b"] * 3,
        "user_id": ["ann", "bob", "cy"],
        "last_seen": ["never", None, None],
        "valid": [True, False, True],
    }
    source = make_memory_source(edges, window=1)
    batches = source.iter_edges(OWNER_ATTRIBUTES, mark_excluded=True)
    rows = collect_rows(batches, "@user_id", "error", "has_ended")
    expected = [("ann", True, False), ("bob", False, True), ("cy", False, False)]
    assert [(user, bool(error), is_expired) for user, error, is_expired in rows] == expected
    with pytest.raises(InputError) as raised:
        list(source.iter_edges())
    assert_error(raised.value, "invalid_value", "last_seen 'never'")
