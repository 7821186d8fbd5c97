"""The `engine` command as a process, and a client for each of its protocols."""

import base64
import copy
import itertools
import json
import re
from pathlib import Path

import psutil
import requests

from tests.support.common import wait_until
from tests.support.service import TEST_API_KEY, ServerProcess

REQUEST_TIMEOUT_SECONDS = 600

_ENDLESS_PARAMS = {
    "compute.algorithm": "pagerank",
    "pagerank.diff_threshold": "0",
    "compute.max_step": str(2**31 - 1),
}
_name_counter = itertools.count()


class EngineProcess(ServerProcess):
    """The `engine` command, with the clients `gae` and `vermeer`. `data_directory` may be None."""

    def __init__(self, data_directory, env=None, api_key=TEST_API_KEY):
        flags = ("--data-dir", data_directory) if data_directory else ()
        super().__init__("engine", "--port", 0, *flags, env=env, api_key=api_key)
        self.data_directory = data_directory
        self._headers = {"Authorization": f"bearer {api_key}"} if api_key else {}
        self.gae = GaeClient(self)
        self.vermeer = VermeerClient(self)

    def send_request(self, method, path, body=None, headers=None):
        """Return the response to a request whose JSON or bytes `body` is sent as by `curl -d`.

        `headers` replace the default Authorization header.
        """
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        if headers is None:
            headers = self._headers
        headers = {"Content-Type": "application/x-www-form-urlencoded"} | headers
        return requests.request(
            method, self.url + path, data=data, headers=headers, timeout=REQUEST_TIMEOUT_SECONDS
        )

    def request_json(self, method, path, body=None, headers=None):
        """Call `send_request`, assert that the status is 200, and return the parsed body."""
        response = self.send_request(method, path, body, headers)
        assert response.status_code == 200, response.text
        return response.json()

    def copy_with_authorization(self, authorization):
        """Return a handle on the same process that sends the header value `authorization`."""
        handle = copy.copy(self)
        handle._headers = {"Authorization": authorization}
        handle.gae = GaeClient(handle)
        return handle

    def read_resident_bytes(self):
        """Return the process's current resident memory in bytes."""
        return psutil.Process(self.process.pid).memory_info().rss

    def read_peak_bytes(self):
        """Return the process's peak resident memory in bytes. It works only on Linux."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


class GaeClient:
    """Runs GAE jobs on `engine`, under the service id `any`."""

    def __init__(self, engine):
        self._engine = engine

    def wait_for_job(self, job_id):
        """Return the job `job_id` once it has succeeded or failed."""

        def poll_job():
            job = self._engine.request_json("GET", f"/v1/jobs/{job_id}")
            is_finished = job["error"] or job["progress"] >= job["total"]
            return job if is_finished else None

        return wait_until(poll_job)

    def try_job(self, route, **body):
        """Post `body` to `route`, and return the finished job, which may have failed."""
        response = self._engine.request_json("POST", f"/gral/any/v1/{route}", body)
        return self.wait_for_job(response["job_id"])

    def run_job(self, route, **body):
        """Post `body` to `route`, assert that the job succeeds, and return it."""
        job = self.try_job(route, **body)
        assert not job["error"], job
        return job


class VermeerClient:
    """Runs Vermeer tasks on `engine`."""

    def __init__(self, engine):
        self._engine = engine

    def write_graph_files(self, edges, vertices=None):
        """Write the file contents `edges` and `vertices`, and return the load parameters."""
        params = {"load.edge_files": self._write_file(edges)}
        if vertices is not None:
            params["load.vertex_files"] = self._write_file(vertices)
        return params

    def post_task(self, task_type, graph_name, params=None, wait=True):
        """Return the HTTP response to creating a task, synchronously if `wait`."""
        body = {"task_type": task_type, "graph": graph_name, "params": params}
        path = "/tasks/create/sync" if wait else "/tasks/create"
        return self._engine.send_request("POST", path, body)

    def run_task(self, task_type, graph_name, params=None, wait=True):
        """Call `post_task`, assert that it succeeds, and return the task."""
        response = self.post_task(task_type, graph_name, params, wait)
        assert response.status_code == 200, response.text
        return response.json()["task"]

    def run_failing_task(self, task_type, graph_name, params=None, wait=True):
        """Call `post_task`, assert that it fails with status 400, and return the message."""
        response = self.post_task(task_type, graph_name, params, wait)
        assert (response.status_code, response.json()["errcode"]) == (400, 1), response.text
        return response.json()["message"]

    def load_graph(self, edges, vertices=None, params=None):
        """Load the file contents `edges` and `vertices` as a new graph, and return its name."""
        graph_name = f"graph{next(_name_counter)}"
        self.run_task("load", graph_name, self.write_graph_files(edges, vertices) | (params or {}))
        return graph_name

    def run_algorithm(self, graph_name, algorithm, params=None):
        """Run `algorithm` so that its values can be queried, and return the finished task."""
        default_params = {"compute.algorithm": algorithm, "output.need_query": "1"}
        return self.run_task("compute", graph_name, default_params | (params or {}))

    def start_endless_task(self, graph_name):
        """Create and return a task that computes until it is canceled."""
        return self.run_task("compute", graph_name, _ENDLESS_PARAMS, wait=False)

    def wait_for_status(self, task, *statuses):
        """Return the current version of `task` once it has one of `statuses`."""

        def poll_task():
            current_task = self._engine.request_json("GET", f"/task/{task['id']}")["task"]
            return current_task if current_task["status"] in statuses else None

        return wait_until(poll_task)

    def cancel_task(self, task):
        """Cancel `task`, and wait until its status shows that."""
        self._engine.request_json("GET", f"/task/cancel/{task['id']}")
        self.wait_for_status(task, "canceled")

    def fetch_graph(self, graph_name):
        """Return the description of the graph `graph_name`."""
        return self._engine.request_json("GET", f"/graphs/{graph_name}")["graph"]

    def fetch_value_page(self, task, cursor, limit):
        """Return the response with up to `limit` of the values of `task`, from `cursor`."""
        return self._engine.request_json(
            "GET", f"/tasks/value/{task['id']}?cursor={cursor}&limit={limit}"
        )

    def fetch_values(self, task, value_type=str, limit=100_000):
        """Return all values of `task` as `value_type`, by vertex id, read in pages of `limit`."""
        value_by_id = {}
        page = self.fetch_value_page(task, 0, limit)
        while "vertices" in page:
            value_by_id |= {item["ID"]: value_type(item["Value"]) for item in page["vertices"]}
            page = self.fetch_value_page(task, page["cursor"], limit)
        assert page == {"errcode": 0, "message": "EOF"}
        return value_by_id

    def _write_file(self, content):
        """Write `content` to a new file, and return the parameter value that names the file."""
        file_name = f"file{next(_name_counter)}"
        content_bytes = content if isinstance(content, bytes) else content.encode()
        (self._engine.data_directory / file_name).write_bytes(content_bytes)
        return json.dumps({"127.0.0.1": file_name})


def format_lines(rows):
    """Return `rows` as the content of a Vermeer file: one line each, with spaces between fields."""
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def group_by_label(label_by_vertex):
    """Return the clustering that `label_by_vertex` defines, as a set of frozen vertex sets."""
    members_by_label = {}
    for vertex, label in label_by_vertex.items():
        members_by_label.setdefault(label, set()).add(vertex)
    return to_frozensets(members_by_label.values())


def to_frozensets(groups):
    """Return `groups` as a set of frozensets, so that their order does not matter."""
    return set(map(frozenset, groups))


def encode_basic_auth(user, password):
    """Return the Authorization header value for Basic authentication."""
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def build_store_body(database, collection_name, job):
    """Return a `storeresults` body that stores the result of `job` as the attribute `value`."""
    return {
        "database": database,
        "target_collection": collection_name,
        "job_ids": [job["job_id"]],
        "attribute_names": ["value"],
    }
