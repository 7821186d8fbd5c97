"""Tests that `HugeGraphSource` reports and reads owner attributes, with a stub for the server."""

import pytest

from athena_analytics.errors import InputError
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.hugegraph.client import HugeGraphClient
from athena_analytics.sources.hugegraph.source import HugeGraphSource
from tests.support.file_loading import OWNER_ATTRIBUTES, assert_error, collect_rows


class StubClient(HugeGraphClient):
    """Serves one vertex whose label has `primary_keys`, and an edge per `edge_properties` entry."""

    def __init__(self, primary_keys, edge_properties):
        vertex = {"id": 1, "label": "person", "properties": {"name": "Ann", "user_id": "007"}}
        vertex_label = {
            "name": "person",
            "properties": list(vertex["properties"]),
            "primary_keys": primary_keys,
        }
        edges = [
            {"label": "knows", "outV": 1, "inV": 1, "properties": properties}
            for properties in edge_properties
        ]
        edge_label = {"properties": [name for properties in edge_properties for name in properties]}
        self._responses = {
            "schema": {"vertexlabels": [vertex_label], "edgelabels": [edge_label]},
            "graph/vertices": {"vertices": [vertex]},
            "graph/edges": {"edges": edges},
        }

    def send_request(self, method, route, **request_options):
        return self._responses[route] | {"page": None}


@pytest.mark.parametrize(
    ("primary_keys", "expected_names", "expected_user"),
    [
        ([], {"user_id"}, "007"),
        (["user_id", "name"], {"user_id"}, "007"),
        (["user_id"], set(), None),
    ],
)
def test_property_is_owner_attribute_unless_sole_primary_key(
    primary_keys, expected_names, expected_user
):
    source = HugeGraphSource(StubClient(primary_keys, []), Selection())
    assert source.find_owner_attributes(OWNER_ATTRIBUTES) == expected_names
    rows = collect_rows(source.iter_vertices(OWNER_ATTRIBUTES), "@user_id", "@tenant_id")
    assert rows == [(expected_user, None)]


def test_label_as_weight_attribute_is_rejected_with_its_value():
    source = HugeGraphSource(StubClient([], [{}]), Selection(weight_attribute="label"))
    with pytest.raises(InputError, match="'knows'"):
        list(source.iter_edges())


def test_excluded_edges_are_marked_and_keep_their_owner():
    edge_properties = [{"group_id": "a", "weight": "x"}, {"group_id": "b", "valid": False}, {}]
    source = HugeGraphSource(StubClient(["user_id"], edge_properties), Selection())
    assert source.find_owner_attributes(OWNER_ATTRIBUTES) == {"group_id"}
    batches = source.iter_edges(OWNER_ATTRIBUTES, mark_excluded=True)
    rows = collect_rows(batches, "@group_id", "error", "has_ended")
    expected = [("a", True, False), ("b", False, True), (None, False, False)]
    assert [(group, bool(error), is_expired) for group, error, is_expired in rows] == expected
    with pytest.raises(InputError) as raised:
        list(source.iter_edges())
    assert_error(raised.value, "invalid_value", "weight 'x'")
