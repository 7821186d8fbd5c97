"""Test fixtures that hold a graph and its results, in files or in ArangoDB, with one interface."""

import base64
import json
import os
import secrets
from contextlib import contextmanager

import pytest
from arango import ArangoClient

from athena_analytics.pipeline import wiring
from athena_analytics.settings.job import JobSettings
from athena_analytics.sources.arangodb.layout import JobCollections
from tests.support.common import VERTEX_COLLECTIONS, write_export
from tests.support.fake_arangodb import FakeArangoDB
from tests.support.stored_bytes import decompress_frames, read_state_bytes

REAL_SERVER_URL_VARIABLE = "ATHENA_ANALYTICS_TEST_ARANGO_URL"
FAKE_SERVER_KINDS = [
    f"{version}-{topology}"
    for version in ("3.10", "3.11", "3.12")
    for topology in ("single", "cluster")
]


class StoreFixture:
    """A graph and its storage, which the settings `flags` and the environment select.

    The `options` of a method are additional job settings.
    """

    def __init__(self, **flags):
        self.flags = flags

    def read_settings(self, **options):
        """Return the job's settings, with `options`."""
        return JobSettings.from_environment(**self.flags, **options)

    def open_source(self, **options):
        """Return the source of the graph, as filtered by `options`."""
        return wiring.open_source(self.read_settings(**options))

    def open_storage(self, **options):
        """Return the run log and the result store, configured by `options`."""
        return wiring.open_storage(self.read_settings(**options))

    def run_job(self, **options):
        """Run the job with `options`, and return its record."""
        return wiring.run_job(self.read_settings(**options))

    def refresh_scopes(self, tenant, user, **options):
        """Run the job on the scopes of `tenant` and `user`, and return its record."""
        return wiring.run_job(self.read_settings(**options).restrict_to_scopes(tenant, user))

    def load_graph(self, edges, vertices=None):
        """Create the graph from `edges` and `vertices`, in the form that `write_export` takes."""
        raise NotImplementedError

    def replace_graph(self, edges, vertices=None):
        """Create the graph, or replace all its documents by `edges` and `vertices`."""
        raise NotImplementedError

    def read_stored_bytes(self):
        """Return all bytes that are stored, both compressed and decompressed."""
        raise NotImplementedError

    def abandon_lease(self, lease):
        """Leave `lease` as it would be after its holder had died."""
        raise NotImplementedError


class FileStoreFixture(StoreFixture):
    """A graph in a directory of JSON Lines files, with its results in a state file."""

    def load_graph(self, edges, vertices=None):
        """Write `edges` and `vertices` to the graph's directory."""
        write_export(self.flags["graph"], edges, vertices)

    replace_graph = load_graph

    def read_stored_bytes(self):
        """Return the contents of the state file, its side files and its unpacked copies."""
        return read_state_bytes(self.flags["state"])

    def abandon_lease(self, lease):
        """Release the file lock of `lease` without ending its run."""
        lease.close()


class ArangoStoreFixture(StoreFixture):
    """A graph and its results in ArangoDB.

    It uses only the python-arango database `db`, so the server may be real or fake.
    """

    def __init__(self, db, temporary_directory):
        super().__init__()
        self.db = db
        self._temporary_directory = temporary_directory

    def load_graph(self, edges, vertices=None):
        """Create the graph's collections, and insert `edges` and `vertices`."""
        for name in (*VERTEX_COLLECTIONS, "MemoryEdges"):
            # A single server ignores `shard_count`.
            self.db.create_collection(name, edge=name not in VERTEX_COLLECTIONS, shard_count=3)
        self.insert_graph(edges, vertices)

    def insert_graph(self, edges, vertices=None):
        """Insert `edges` and `vertices` into the existing collections."""
        for path in write_export(self._temporary_directory, edges, vertices).iterdir():
            documents = list(map(json.loads, path.read_text().splitlines()))
            if documents:
                self.db[path.stem].insert_many(documents, raise_on_document_error=True)

    def replace_graph(self, edges, vertices=None):
        """Create or empty the graph's collections, and insert `edges` and `vertices`."""
        if not self.db.has_collection("MemoryEdges"):
            self.load_graph(edges, vertices)
            return
        for name in (*VERTEX_COLLECTIONS, "MemoryEdges"):
            self.db.aql.execute(f"FOR d IN {name} REMOVE d IN {name}")
        self.insert_graph(edges, vertices)

    def read_stored_bytes(self):
        """Return the documents of the job's collections as JSON, and its blobs decompressed."""
        documents = [
            document
            for collection in self.db.collections()
            if collection["name"].startswith("analytics")
            for document in self.db.aql.execute(f"FOR d IN {collection['name']} RETURN d")
        ]
        blobs = (base64.b64decode(document["data"]) for document in documents if "data" in document)
        return b"".join([json.dumps(documents).encode(), *map(decompress_frames, blobs)])

    def add_scope_indexes(self, fields=("tenant_id", "user_id")):
        """Add an index on `fields` to each collection of the graph. The default is Athena's."""
        for name in (*VERTEX_COLLECTIONS, "MemoryEdges"):
            self.db[name].add_index({"type": "persistent", "name": "idx_scope", "fields": fields})

    def abandon_lease(self, lease):
        """Set the expiry time of the stored lease to the past."""
        state_collection = JobCollections.from_selection(self.read_settings().selection, None).state
        self.db[state_collection].update({"_key": "state", "lease": {"expires": 0}})


@contextmanager
def open_store_fixture(kind, directory, monkeypatch):
    """Yield a `StoreFixture` of `kind`: "files", "real", or one of `FAKE_SERVER_KINDS`.

    Its files are in `directory`. For a server, `monkeypatch` points the environment at it.
    """
    if kind == "files":
        yield FileStoreFixture(graph=directory / "graph", state=directory / "state.db")
        return
    server = _create_real_database() if kind == "real" else _start_fake_server(kind)
    with server as env:
        for variable, value in {**env, "ATHENA_ANALYTICS_READ_BATCH": "7"}.items():
            monkeypatch.setenv(variable, value)
        client = ArangoClient(env["ARANGODB_URL"])
        # `requests` encodes a password as Latin-1, and the server expects UTF-8.
        password = env["ARANGODB_PASSWORD"].encode().decode("latin-1")
        db = client.db(env["ARANGODB_DATABASE"], "root", password)
        yield ArangoStoreFixture(db, directory / "export")
        client.close()


@contextmanager
def _start_fake_server(kind):
    """Yield the environment variables for a new fake server of `kind`."""
    version, topology = kind.split("-")
    with FakeArangoDB(version, is_cluster=topology == "cluster") as server:
        yield server.env


@contextmanager
def _create_real_database():
    """Yield the environment variables for a temporary database on the configured real server."""
    url = os.environ.get(REAL_SERVER_URL_VARIABLE)
    if not url:
        pytest.skip(f"{REAL_SERVER_URL_VARIABLE} is not set")
    password = os.environ.get("ATHENA_ANALYTICS_TEST_ARANGO_PASSWORD", "")
    system_db = ArangoClient(url).db("_system", "root", password)
    name = f"test_{secrets.token_hex(8)}"
    system_db.create_database(name)
    try:
        yield {"ARANGODB_URL": url, "ARANGODB_PASSWORD": password, "ARANGODB_DATABASE": name}
    finally:
        system_db.delete_database(name)
