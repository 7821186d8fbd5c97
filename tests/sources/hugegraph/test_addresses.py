"""Tests that only the operator's settings determine HugeGraph's address. They need no server."""

import pytest

from athena_analytics import Graph
from athena_analytics.errors import UsageError
from athena_analytics.interfaces.engine.vermeer.params import TaskParams
from athena_analytics.interfaces.engine.vermeer.paths import TaskLocations
from tests.support.file_loading import assert_error


def resolve_graph_url(hugegraph_name):
    """Return the URL that a load task's `hugegraph_name` selects among two allowed graphs."""
    locations = TaskLocations(None, ["hugegraph://memory", "hugegraph://space/g"])
    parameters = TaskParams({"load.hugegraph_name": hugegraph_name})
    return str(locations.create_hugegraph_client(parameters, "load").graph)


def test_allowed_graph_in_any_vermeer_notation_resolves_to_same_url():
    for name in ("memory", "DEFAULT/memory", "DEFAULT/memory/g"):
        assert resolve_graph_url(name) == "hugegraph://DEFAULT/memory"
    for name in ("space/g", "space/g/g"):
        assert resolve_graph_url(name) == "hugegraph://space/g"


@pytest.mark.parametrize("name", ["other", "space/memory/g", "DEFAULT/memory/../other/g"])
def test_graph_outside_engine_locations_is_rejected(name):
    with pytest.raises(UsageError) as raised:
        resolve_graph_url(name)
    assert_error(raised.value, "permission_denied", "ENGINE_LOCATIONS")


def test_missing_server_url_is_rejected_with_variable_name():
    with pytest.raises(UsageError) as raised:
        Graph.from_files("hugegraph://memory")
    assert_error(raised.value, "invalid_setting", "HUGEGRAPH_URL")
