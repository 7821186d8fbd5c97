"""Harnesses that start the product's servers on a free loopback port, and clients for them."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from itertools import combinations
from pathlib import Path

import psutil
import requests
from prometheus_client.parser import text_string_to_metric_families
from werkzeug.serving import make_server

from athena_analytics.interfaces.http.app import create_app
from athena_analytics.interfaces.http.worker import process as worker_module
from athena_analytics.interfaces.http.worker.launcher import Launcher
from athena_analytics.pipeline import wiring
from athena_analytics.settings.service import ServiceSettings
from tests.support.cli import CLI_COMMAND
from tests.support.common import wait_until, write_export

API_PREFIX = "/api/v1/admin/analytics"
TEST_API_KEY = "a-key-for-tests"
TIMEOUT_SECONDS = 120
# Every run fails immediately under this limit, which saves time in tests that need only a run id.
INSUFFICIENT_MEMORY_LIMIT = "25MB"
INSUFFICIENT_MEMORY_ENV = {"ATHENA_ANALYTICS_MEMORY_LIMIT": INSUFFICIENT_MEMORY_LIMIT}
# The options of a run that computes until it is stopped.
ENDLESS_RUN_OPTIONS = {
    "stages": ["hits"],
    "params": {"hits": {"tolerance": 0, "max_rounds": 2**31 - 1}},
}

_RECORD_POLL_INTERVAL_SECONDS = 0.05


def write_two_cliques(directory):
    """Write two 4-cliques joined by one edge to `directory`, and return its path.

    The graph has 8 vertices, 13 edges, 2 communities and 2 bridges.
    """
    cliques = [[f"{collection}/{i}" for i in range(4)] for collection in ("Concepts", "Tools")]
    edges = [pair for clique in cliques for pair in combinations(clique, 2)]
    return write_export(directory, [*edges, ("Concepts/0", "Tools/0")])


def is_terminated(process):
    """Return whether the psutil `process` has exited, whether or not it has been reaped."""
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def assert_error_response(response, status, code):
    """Assert that `response` is an admin API error with `status` and `code`. Return its message."""
    body = response.json()
    assert (response.status_code, body["success"], body["code"]) == (status, False, code), body
    assert body["error"]
    return body["error"]


class BackgroundCommand:
    """The CLI with `arguments` as a background process, whose JSON log is readable while it runs.

    It is a context manager that stops the process on exit. `env` extends the environment.
    """

    def __init__(self, *arguments, env=None):
        log_descriptor, log_name = tempfile.mkstemp(suffix=".log")
        self._log_path = Path(log_name)
        self.process = subprocess.Popen(
            [*CLI_COMMAND, *map(str, arguments)],
            stdout=subprocess.DEVNULL,
            stderr=log_descriptor,
            env={**os.environ, **(env or {})},
        )
        os.close(log_descriptor)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        print(self.read_log(), file=sys.stderr)  # pytest shows it if the test fails.
        self._log_path.unlink()

    def stop(self, signal_number=signal.SIGTERM):
        """Send `signal_number` to the process, and return its exit status."""
        self.process.send_signal(signal_number)
        return self.process.wait(TIMEOUT_SECONDS)

    def read_log(self):
        """Return everything that the process has written to stderr."""
        return self._log_path.read_text()

    def read_events(self):
        """Return the complete JSON lines of the log, parsed."""
        complete_lines = self.read_log().split("\n")[:-1]
        return [json.loads(line) for line in complete_lines if line.startswith("{")]

    def wait_for_event(self, name, **fields):
        """Return the first log event `name` that has `fields`. Fail if the process exits first."""
        expected_items = ({"event": name} | fields).items()

        def find_event():
            has_exited = self.process.poll() is not None
            for event in self.read_events():
                if event.items() >= expected_items:
                    return event
            assert not has_exited, self.read_log()
            return None

        return wait_until(find_event)


class ServerProcess(BackgroundCommand):
    """A server command, `serve` or `engine`, that is listening on `url` and `port`.

    Every test starts its server processes through this class. `api_key` may be None.
    """

    def __init__(self, *arguments, env=None, api_key=TEST_API_KEY):
        super().__init__(*arguments, env={"ATHENA_ANALYTICS_API_KEY": api_key or "", **(env or {})})
        self.url = self.wait_for_event("listening")["url"]
        self.port = int(self.url.rpartition(":")[2])

    def list_mapped_files(self):
        """Return the paths of the files that the process has mapped, such as shared libraries."""
        return [mapping.path for mapping in psutil.Process(self.process.pid).memory_maps()]


class AdminApiMixin:
    """Requests to an admin service. A subclass defines `url`, `_headers` and `find_worker`."""

    def get(self, path, **options):
        """Send an authenticated GET request to `path` under `API_PREFIX`."""
        url = self.url + API_PREFIX + path
        return requests.get(url, headers=self._headers, timeout=TIMEOUT_SECONDS, **options)

    def post(self, path, **options):
        """Send an authenticated POST request to `path` under `API_PREFIX`."""
        url = self.url + API_PREFIX + path
        return requests.post(url, headers=self._headers, timeout=TIMEOUT_SECONDS, **options)

    def get_unauthenticated(self, path):
        """Send a GET request without a key to `path`, which is relative to the server's root."""
        return requests.get(self.url + path, timeout=TIMEOUT_SECONDS)

    def scrape_metrics(self):
        """Return the first scrape in which the store is up, keyed by `name` or `name:label`."""

        def scrape_once():
            samples = {}
            for family in text_string_to_metric_families(self.get_unauthenticated("/metrics").text):
                for sample in family.samples:
                    name = sample.name.removeprefix("memos_analytics_")
                    samples[":".join([name, *sample.labels.values()])] = sample.value
            return samples if samples["store_up"] else None

        return wait_until(scrape_once)

    def trigger_run(self, **body):
        """Trigger a run with the JSON `body`, and return its id."""
        response = self.post("/trigger", json=body or None)
        assert response.status_code == 200, response.text
        return response.json()["run_id"]

    def list_runs(self):
        """Return the first page of run records, newest first."""
        return self.get("/runs").json()["runs"]

    def fetch_record(self, run_id):
        """Return the current record of the run `run_id`."""
        return self.get(f"/runs/{run_id}").json()

    def wait_for_run(self, run_id):
        """Return the final record of the run `run_id`."""
        return self._wait_for_record(run_id, lambda record: record["finished_at"])

    def run_job(self, **body):
        """Trigger a run with the JSON `body`, and return its final record."""
        return self.wait_for_run(self.trigger_run(**body))

    def start_endless_run(self):
        """Trigger a run that never finishes, and return its id once its stage is iterating."""
        run_id = self.trigger_run(**ENDLESS_RUN_OPTIONS)

        def is_in_stage(record):
            assert not record["finished_at"], record
            activity = record["activity"]
            return activity and "hits" in activity["task"].lower() and activity["done"]

        self._wait_for_record(run_id, is_in_stage)
        return run_id

    def start_suspended_run(self):
        """Trigger a run and suspend its worker. Return the run's id and the worker process."""
        run_id = self.trigger_run()
        worker = self.find_worker(run_id)
        worker.suspend()
        return run_id, worker

    def _wait_for_record(self, run_id, predicate):
        def poll_record():
            time.sleep(_RECORD_POLL_INTERVAL_SECONDS)  # Busy polling would take CPU from the run.
            record = self.fetch_record(run_id)
            return record if predicate(record) else None

        return wait_until(poll_record)


class ServiceProcess(ServerProcess, AdminApiMixin):
    """The `serve` command with `arguments`: `with ServiceProcess("--graph", ...) as service`."""

    def __init__(self, *arguments, env=None, api_key=TEST_API_KEY):
        super().__init__("serve", "--port", 0, *arguments, env=env, api_key=api_key)
        self._headers = {"X-API-Key": api_key} if api_key else {}

    def find_worker(self, run_id):
        """Return the worker process of the run `run_id`, once it has started."""
        return psutil.Process(self.wait_for_event("worker started", run_id=run_id)["pid"])


class ThreadedService(AdminApiMixin):
    """The admin application with `settings` on a thread, which avoids a process's start-up time.

    Its runs are still child processes. `service_options` are further `ServiceSettings`.
    """

    def __init__(self, settings, port=0, **service_options):
        storage = wiring.open_storage(settings)
        self._launcher = Launcher(storage)
        app = create_app(
            settings,
            ServiceSettings(api_key=TEST_API_KEY, **service_options),
            storage,
            self._launcher,
        )
        self._server = make_server("127.0.0.1", port, app, threaded=True)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        self._headers = {"X-API-Key": TEST_API_KEY}
        threading.Thread(
            target=self._server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True
        ).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """Stop the server and its active run."""
        self._server.shutdown()
        self._server.server_close()
        self._launcher.close()

    def find_worker(self, run_id):
        """Return this process's worker child, once it has started. `run_id` must be active."""

        def find_child():
            for child in psutil.Process().children():
                with suppress(psutil.Error):
                    if worker_module.__name__ in child.cmdline():
                        return child
            return None

        return wait_until(find_child)
