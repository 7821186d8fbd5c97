"""A harness for a multi-user graph in files or in ArangoDB, and for its stored result."""

import pytest

from athena_analytics.pipeline import wiring
from tests.pipeline.scopes.population import merge_documents
from tests.support.common import VERTEX_COLLECTIONS
from tests.support.job_harness import JobHarness
from tests.support.stored_bytes import read_partitions

# Marks a test that also runs on the fake ArangoDB server in the default suite.
on_every_store = pytest.mark.parametrize("harness", ["files", "3.12-single", "real"], indirect=True)


class MultiUserHarness(JobHarness):
    """A `JobHarness` whose graph is given as a list of simulated users."""

    def __init__(self, directory, store_fixture=None):
        directory.mkdir(parents=True, exist_ok=True)
        super().__init__(directory, store_fixture)
        self.is_live = self.state is None
        self.state_flags = ["--state", self.state] if self.state else []
        self._written_documents = {name: {} for name in (*VERTEX_COLLECTIONS, "MemoryEdges")}

    def write_graph(self, users):
        """Replace the graph by that of `users`. In a database, only differences are written."""
        edges, vertices = merge_documents(users)
        if not self.is_live:
            self.store_fixture.load_graph(edges, vertices)
            return
        documents_by_collection = {name: {} for name in self._written_documents}
        for id_, vertex in vertices.items():
            collection, key = id_.split("/")
            documents_by_collection[collection][key] = dict(vertex)
        for user in users:
            for index, edge in enumerate(user.edges):
                documents_by_collection["MemoryEdges"][f"{user.marker}_{index}"] = dict(edge)
        for collection, documents in documents_by_collection.items():
            self._write_collection(collection, documents)

    def attempt_run(self, users=None, *, tenant=None, user=None, **options):
        """Write the graph if `users` is given, run with `options`, and return the record.

        `tenant` and `user` restrict the run to their scopes.
        """
        if users is not None:
            self.write_graph(users)
        settings = self.make_settings(**options)
        return wiring.run_job(settings.restrict_to_scopes(tenant, user))

    def read_digests(self):
        """Return the checksum of each partition, by scope."""
        partitions = read_partitions(self.storage.results)
        return {scope: partition.manifest.digest for scope, partition in partitions.items()}

    def read_stored_text(self):
        """Return all data that the job stores, decompressed and decoded as Latin-1."""
        return self.read_stored_bytes().decode("latin-1")

    def _write_collection(self, name, documents):
        """Make the collection `name` equal to `documents`, which maps keys to attributes."""
        db = self.store_fixture.db
        previous = self._written_documents[name]
        if not db.has_collection(name):
            db.create_collection(name, edge=name not in VERTEX_COLLECTIONS)
        removed_keys = [key for key in previous if key not in documents]
        db.aql.execute(f"FOR key IN @keys REMOVE key IN {name}", bind_vars={"keys": removed_keys})
        changed = [
            {"_key": key, **document}
            for key, document in documents.items()
            if previous.get(key) != document
        ]
        updated = [document for document in changed if document["_key"] in previous]
        db.aql.execute(f"FOR d IN @updated UPDATE d IN {name}", bind_vars={"updated": updated})
        if added := [document for document in changed if document["_key"] not in previous]:
            db[name].insert_many(added, raise_on_document_error=True)
        self._written_documents[name] = documents
