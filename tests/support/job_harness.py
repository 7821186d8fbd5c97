"""A harness that runs the job on small exports, and reads back the stored result."""

import itertools
import json
from collections import defaultdict

import pytest

from athena_analytics.interfaces.python.result import Result
from athena_analytics.pipeline import wiring
from athena_analytics.scopes import ScopeFilter
from tests.support.store_fixtures import FileStoreFixture


class JobHarness:
    """Runs the job on a `StoreFixture`, by default on files inside `directory`.

    `default_options` are job settings for every run.
    """

    def __init__(self, directory, store_fixture=None, **default_options):
        self.store_fixture = store_fixture or FileStoreFixture(
            graph=directory / "graph", state=directory / "state.db"
        )
        self.state = self.store_fixture.flags.get("state")
        self._default_options = default_options
        self.storage = self.store_fixture.open_storage()

    @property
    def graph(self):
        """The path or URL of the graph, or None for ArangoDB. A test may replace it."""
        return self.store_fixture.flags.get("graph")

    @graph.setter
    def graph(self, location):
        self.store_fixture.flags["graph"] = location

    @property
    def flags(self):
        """The command-line arguments that select this graph and its storage."""
        settings = self.store_fixture.flags.items()
        return tuple(word for name, value in settings for word in (f"--{name}", value))

    def make_settings(self, **options):
        """Return the settings for this graph and its storage, with `options` applied."""
        return self.store_fixture.read_settings(**self._default_options | options)

    def write_graph(self, edges, vertices=None):
        """Replace the graph by `edges` and `vertices`, in the forms that `write_export` accepts."""
        self.store_fixture.replace_graph(edges, vertices)

    def attempt_run(self, edges=None, vertices=None, **options):
        """Write the graph if `edges` is given, run with `options`, and return the record.

        Without `edges`, `full_read` is the default, so that the run does not end early.
        """
        if edges is None:
            options.setdefault("full_read", True)
        else:
            self.write_graph(edges, vertices)
        return wiring.run_job(self.make_settings(**options))

    def run(self, *graph, **options):
        """Return the record of `attempt_run`, and assert that the run succeeded."""
        record = self.attempt_run(*graph, **options)
        assert record.state == "done", record.error
        return record

    def open_result(self):
        """Return the stored result as a `Result` of the Python API."""
        return Result(self.storage, self.make_settings())

    def read_stored_bytes(self):
        """Return all that the job stores, both compressed and decompressed."""
        return self.store_fixture.read_stored_bytes()

    def open_snapshot(self, tenant=None, user=None):
        """Return the snapshot of the one scope that matches `tenant` and `user`."""
        return self.storage.results.open_scope(ScopeFilter(tenant, user)).snapshot

    def read_table(self, name):
        """Return the rows of the table `name` in all scopes, each with its `tenant` and `user`."""
        return [
            row | {"tenant": opened.scope.tenant or None, "user": opened.scope.user or None}
            for opened in self.storage.results.open_scopes()
            for row in opened.snapshot.get_table(name).to_pylist()
        ]

    def read_entities(self):
        """Return the row of each entity, by entity id."""
        return {row["_id"]: row for row in self.read_table("entities")}

    def read_community_ids(self):
        """Return the decoded community id of each entity, by entity id."""
        return {id_: _decode_id(row["community_id"]) for id_, row in self.read_entities().items()}

    def read_topic_paths(self):
        """Return the topic ids of each entity from its community down, by entity id."""
        return {
            id_: [_decode_id(row["community_id"]), *row["subtopics"]]
            for id_, row in self.read_entities().items()
        }

    def read_topics(self):
        """Return the row of each topic with a decoded `parent`, by decoded topic id."""
        return {
            _decode_id(row["community_id"]): row | {"parent": _decode_id(row["parent"])}
            for row in self.read_table("topics")
        }

    def read_bridge_scores(self):
        """Return the bridge score of each entity, by entity id."""
        return {id_: row["bridge_score"] for id_, row in self.read_entities().items()}

    def read_communities(self):
        """Return the communities as a set of frozensets of entity ids."""
        members_by_community = defaultdict(set)
        for entity_id, community_id in self.read_community_ids().items():
            members_by_community[community_id].add(entity_id)
        return set(map(frozenset, members_by_community.values()))


def make_member_ids(name, size=8):
    """Return `size` vertex ids with the key prefix `name`."""
    return [f"Concepts/{name}{i}" for i in range(size)]


def make_named_cliques(names, size=8):
    """Return the edges of one clique of `size` vertices for each key prefix in `names`."""
    return [
        pair for name in names for pair in itertools.combinations(make_member_ids(name, size), 2)
    ]


def compute_expected_bridge_scores(edges, community_ids):
    """Return the reference bridge score of each vertex in `community_ids`, given `edges`."""
    adjacent_communities = {vertex: set() for vertex in community_ids}
    for u, v in edges:
        u_community = community_ids.get(u)
        v_community = community_ids.get(v)
        if u_community is not None and v_community is not None and u_community != v_community:
            adjacent_communities[u].add(v_community)
            adjacent_communities[v].add(u_community)
    return {vertex: len(adjacent) for vertex, adjacent in adjacent_communities.items()}


def _decode_id(json_text):
    return json.loads(json_text or "null")


@pytest.fixture
def job(tmp_path):
    """A harness in the test's temporary directory."""
    return JobHarness(tmp_path)


@pytest.fixture
def other_job(tmp_path_factory):
    """A second harness with its own graph and state file."""
    return JobHarness(tmp_path_factory.mktemp("other"))
