"""Fixtures that start admin services on a small graph, in files or in a fake ArangoDB."""

from contextlib import ExitStack
from dataclasses import dataclass, field

import pytest

from athena_analytics.pipeline import wiring
from athena_analytics.settings.job import JobSettings
from tests.support.fake_arangodb import FakeArangoDB
from tests.support.service import TEST_API_KEY, ServiceProcess, ThreadedService, write_two_cliques


@dataclass
class ServiceFactory:
    """Starts services on one graph and store. `exit_stack` stops them after the test."""

    exit_stack: ExitStack
    flags: dict = field(default_factory=dict)
    fake_arangodb: FakeArangoDB | None = None

    @property
    def cli_arguments(self):
        """The `flags` as command-line arguments."""
        return [word for name, value in self.flags.items() for word in (f"--{name}", value)]

    def start_thread(self, port=0, **settings):
        """Return a service on a thread, with more job `settings`."""
        service = ThreadedService(JobSettings.from_environment(**self.flags, **settings), port)
        return self.exit_stack.enter_context(service)

    def start_process(self, **options):
        """Return a service in a process. `options` are those of ServiceProcess."""
        return self.exit_stack.enter_context(ServiceProcess(*self.cli_arguments, **options))

    def read_record(self, run_id):
        """Return the record of the run `run_id` directly from the store."""
        return wiring.open_storage(JobSettings.from_environment(**self.flags)).log.find_run(run_id)


@pytest.fixture
def file_services(tmp_path, monkeypatch):
    """A ServiceFactory for a graph in files and the state file `tmp_path / "state.db"`."""
    monkeypatch.setenv("ATHENA_ANALYTICS_API_KEY", TEST_API_KEY)
    flags = {"graph": write_two_cliques(tmp_path / "graph"), "state": tmp_path / "state.db"}
    with ExitStack() as exit_stack:
        yield ServiceFactory(exit_stack, flags)


@pytest.fixture
def arango_services(tmp_path, monkeypatch):
    """A ServiceFactory for a fake ArangoDB, whose variables are set in the environment."""
    with FakeArangoDB() as server, ExitStack() as exit_stack:
        server.database.load_directory(write_two_cliques(tmp_path / "graph"))
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield ServiceFactory(exit_stack, fake_arangodb=server)


@pytest.fixture(params=["file_services", "arango_services"])
def services(request):
    """A ServiceFactory for each kind of store."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["file_services", pytest.param("arango_services", marks=pytest.mark.slow)])
def full_run_services(request):
    """`services` for a test that completes runs in child processes, which is slow on ArangoDB."""
    return request.getfixturevalue(request.param)
