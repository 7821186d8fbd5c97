"""A graph and its stored result, in a state file or on a fake ArangoDB server."""

import base64
import gzip
import json
import re
from contextlib import contextmanager

import pytest

from athena_analytics.interfaces.report.offline import write_report
from athena_analytics.pipeline import wiring
from athena_analytics.scopes import ScopeFilter
from tests.support.common import write_export
from tests.support.fake_arangodb import FakeArangoDB
from tests.support.job_harness import JobHarness
from tests.support.sample_graphs import make_clique_pairs, make_weighted_edge
from tests.support.store_fixtures import StoreFixture

STORES = ["files", "arango"]


class ReportHarness(JobHarness):
    """A `JobHarness` that also writes reports, and whose storage a server process can share.

    `fake_server` is a `FakeArangoDB`, or None for files. `env` has the variables that select it.
    """

    def __init__(self, directory, fake_server=None):
        self.directory = directory
        self.fake_server = fake_server
        self.env = dict(fake_server.env) if fake_server else {}
        with self.apply_environment():
            super().__init__(directory, StoreFixture() if fake_server else None)

    @contextmanager
    def apply_environment(self):
        """Set the variables in `env` for the duration of the block."""
        with pytest.MonkeyPatch.context() as patch:
            for name, value in self.env.items():
                patch.setenv(name, value)
            yield

    def write_graph(self, edges, vertices=None):
        """Replace the graph. On the fake server, remaining vertices keep what a run wrote."""
        export_directory = write_export(self.directory / "graph", edges, vertices)
        if not self.fake_server:
            return
        database = self.fake_server.database
        previous_documents = {
            document["_id"]: document
            for collection in database.collections.values()
            for document in collection.list_documents()
        }
        for file in export_directory.glob("*.jsonl"):
            rows = map(json.loads, file.read_text().splitlines())
            merged_rows = (previous_documents.get(row.get("_id"), {}) | row for row in rows)
            file.write_text("".join(json.dumps(row) + "\n" for row in merged_rows))
        database.load_directory(export_directory)

    def attempt_run(self, edges=None, vertices=None, **options):
        """Write the graph if `edges` is given, run with `options`, and return the record."""
        if edges is not None:
            self.write_graph(edges, vertices)
        with self.apply_environment():
            return wiring.run_job(self.make_settings(**options))

    def write_report(self, tenant=None, user=None):
        """Write the report of the scope of `tenant` and `user`, and return its path."""
        path = self.directory / "report.html"
        write_report(self.storage, path, ScopeFilter(tenant, user))
        return path


@contextmanager
def open_report_harness(directory, store):
    """Yield a `ReportHarness` in `directory` for `store`, which is one of `STORES`."""
    if store == "files":
        yield ReportHarness(directory)
    else:
        with FakeArangoDB() as fake_server:
            yield ReportHarness(directory, fake_server)


def read_report_contents(report):
    """Return the decompressed contents of the report file `report`."""
    packed = re.search(r'<script id="contents"[^>]*>(.*?)</script>', report.read_text("utf-8"))[1]
    contents = json.loads(gzip.decompress(base64.b64decode(packed)))
    return contents | {"responses": json.loads(contents["responses"])}


def make_library_graph():
    """Return (edges, vertices): a community of three subtopics, 26 small communities, and a hub.

    The hub is the heaviest member of `shelf00`, and reaches all communities but one.
    """
    subtopics = [
        [f"Projects/{subtopic}{i}" for i in range(20)] for subtopic in ("mail", "web", "chat")
    ]
    communities = [[f"Concepts/shelf{s:02}-{i}" for i in range(6 - s // 13)] for s in range(26)]
    hub = "Tools/libc6"
    edges = [
        make_weighted_edge(*pair, 0.25)
        for subtopic in subtopics
        for pair in make_clique_pairs(subtopic)
    ]
    edges += [
        make_weighted_edge(first[i], second[i - step], 0.2)
        for first, second in make_clique_pairs(subtopics)
        for i in range(20)
        for step in range(3)
    ]
    edges += [
        make_weighted_edge(*pair, 9)
        for community in communities
        for pair in make_clique_pairs(community)
    ]
    edges += [
        make_weighted_edge(hub, member, 20) | {"relation": "USES"} for member in communities[0]
    ]
    edges += [make_weighted_edge(group[0], hub, 0.5) for group in (subtopics[0], *communities[2:])]
    vertices = {
        endpoint: {} for document in edges for endpoint in (document["_from"], document["_to"])
    }
    vertices["Concepts/shelf01-0"] = {"name": "Washington, D.C."}
    vertices["Concepts/shelf25-3"] = {"name": "Große Ångström"}
    for document in edges:  # This makes the name with a comma lead its label.
        document["weight"] += document["_from"] == "Concepts/shelf01-0"
    return edges, vertices
