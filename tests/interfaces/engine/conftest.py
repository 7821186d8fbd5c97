"""Engines that tests share. Each test uses its own graphs, files and collections."""

import pytest

from tests.interfaces.engine import users
from tests.interfaces.engine.harness import EngineProcess
from tests.support.fake_arangodb import FakeArangoDB


@pytest.fixture(scope="session")
def arango():
    """The fake ArangoDB of `engine`."""
    with FakeArangoDB() as server:
        yield server


@pytest.fixture(scope="session")
def engine(arango, tmp_path_factory):
    """An engine that accepts only the API key."""
    with EngineProcess(tmp_path_factory.mktemp("data"), arango.env) as engine:
        yield engine


@pytest.fixture(scope="session")
def multi_user_arango():
    """The fake ArangoDB of `multi_user_engine`, with several users and a small graph."""
    with FakeArangoDB(database=users.DATABASE) as server:
        users.populate_server(server)
        yield server


@pytest.fixture(scope="session")
def multi_user_engine(multi_user_arango, tmp_path_factory):
    """An engine with the variables of its Kubernetes Deployment, so it accepts ArangoDB's users."""
    env = users.read_deployment_env() | multi_user_arango.env
    with EngineProcess(tmp_path_factory.mktemp("multi_user"), env) as engine:
        yield engine


@pytest.fixture
def vermeer(engine):
    return engine.vermeer


@pytest.fixture
def gae(engine):
    return engine.gae
