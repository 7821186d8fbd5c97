"""In-memory collections, named graphs and users."""

import gzip
import itertools
import re
import threading
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.fake_arangodb.errors import ServerError
from tests.support.fake_arangodb.transactions import CollectionLock
from tests.support.fake_arangodb.values import parse_json

DOCUMENT_COLLECTION_TYPE = 2
EDGE_COLLECTION_TYPE = 3

_KEY_PATTERN = re.compile(r"[\w\-.@()+,=;$!*'%:]{1,254}", re.ASCII)
_COLLECTION_NAME_PATTERN = re.compile(r"[A-Za-z][\w\-]{0,255}", re.ASCII)
_ACCESS_LEVELS = ("none", "ro", "rw")
_id_counter = itertools.count(1000)


def generate_id():
    """Return a string of digits that is unique within this process."""
    return str(next(_id_counter))


@dataclass
class User:
    """An account with access levels: `database`, and `collections` by name or for `*`."""

    password: str = ""
    database: str = "rw"
    collections: dict = field(default_factory=lambda: {"*": "rw"})

    def get_access_level(self, collection_name):
        """Return the level on `collection_name`, or on the database if that is None."""
        if collection_name is None:
            return self.database
        return self.collections.get(collection_name, self.collections.get("*", "none"))

    def require_access(self, collection_name, required_level):
        """Raise `ServerError` if the level on `collection_name` is below `required_level`."""
        level = self.get_access_level(collection_name)
        if collection_name and required_level == "rw" and level == "ro":
            raise ServerError(403, 1004, f"read only: {collection_name}")
        if _ACCESS_LEVELS.index(level) < _ACCESS_LEVELS.index(required_level):
            raise ServerError(403, 11, "forbidden")


class Collection:
    """Documents by key. They are replaced and never mutated, so a list of them is a snapshot.

    The write methods have the names of AQL's operations, and return the old and the new document.
    A `selector` is a key, an id, or a document with a `_key`. With `check_revision`, its `_rev`
    must match. `validator`, if set, is the collection's schema, as a predicate on a document.
    """

    def __init__(self, database, name, collection_type, properties):
        self.name = name
        self.type = collection_type
        self.properties = properties
        self.id = generate_id()
        self.documents = {}
        self.indexes = []
        self.validator = None
        self.lock = CollectionLock()
        self._database = database
        self._edge_indexes = {"_from": {}, "_to": {}}

    @property
    def shards(self):
        """The names of the collection's shards."""
        return [f"s{self.id}{index}" for index in range(self.properties.get("numberOfShards", 1))]

    def list_documents(self):
        """Return all documents: in insertion order, or on a cluster grouped by a key hash."""
        with self._database.mutex:
            documents = list(self.documents.values())
        if self._database.is_sharded:
            documents.sort(key=lambda document: zlib.crc32(document["_key"].encode()) % 3)
        return documents

    def find_by_keys(self, keys):
        """Return the documents of the distinct `keys` that exist."""
        with self._database.mutex:
            return [self.documents[key] for key in dict.fromkeys(keys) if key in self.documents]

    def find_edges(self, endpoint_attribute, vertex_id):
        """Return the edges whose `endpoint_attribute`, `_from` or `_to`, is `vertex_id`."""
        return list(self._edge_indexes[endpoint_attribute].get(vertex_id, {}).values())

    def get_shard(self, document):
        """Return the name of the shard that holds `document`."""
        values = [document.get(name) for name in self.properties.get("shardKeys", ["_key"])]
        return self.shards[zlib.crc32(repr(values).encode()) % len(self.shards)]

    def get(self, selector, check_revision=False):
        """Return the document that `selector` identifies, or raise `ServerError`."""
        if type(selector) is not dict:
            selector = {"_key": selector}
        key = selector.get("_key")
        if type(key) is not str:
            raise ServerError(400, 1205, "illegal document identifier")
        document = self.documents.get(key.removeprefix(f"{self.name}/"))
        if document is None:
            raise ServerError(404, 1202, "document not found")
        if check_revision and selector.get("_rev", document["_rev"]) != document["_rev"]:
            header = get_document_header(document)
            raise ServerError(412, 1200, "conflict, _rev values do not match", **header)
        return document

    def insert(self, document, overwrite_mode="conflict"):
        """Insert `document`. `overwrite_mode` is conflict, ignore, replace or update."""
        if "_key" in document:
            self._require_user_keys()
        document = {"_key": generate_id(), **document}
        if type(document["_key"]) is not str or not _KEY_PATTERN.fullmatch(document["_key"]):
            raise ServerError(400, 1221, "illegal document key")
        with self._database.mutex:
            old = self.documents.get(document["_key"])
            if old is None:
                return self._store_document(None, document)
            if overwrite_mode == "conflict":
                raise ServerError(409, 1210, "unique constraint violated")
            if overwrite_mode == "ignore":
                return old, old
            return getattr(self, overwrite_mode)(document)

    def replace(self, document, check_revision=False):
        """Replace the stored document that has the key of `document`."""
        with self._database.mutex:
            return self._store_document(self.get(document, check_revision), document)

    def update(self, patch, check_revision=False, keep_null=True, merge_objects=True):
        """Apply `patch` to the stored document that has its key."""
        with self._database.mutex:
            old = self.get(patch, check_revision)
            return self._store_document(old, _apply_patch(old, patch, keep_null, merge_objects))

    def remove(self, selector, check_revision=False):
        """Delete the document that `selector` identifies."""
        with self._database.mutex:
            old = self.documents.pop(self.get(selector, check_revision)["_key"])
            self._unindex_edge(old)
            return old, None

    def restore_document(self, key, document):
        """Roll `key` back to `document`, which is None if the key did not exist."""
        self._unindex_edge(self.documents.get(key))
        if document is None:
            self.documents.pop(key, None)
        else:
            self._index_document(document)

    def _require_user_keys(self):
        """Raise `ServerError` unless a client may choose the key of a new document."""
        if self._database.is_sharded and self.properties.get("shardKeys", ["_key"]) != ["_key"]:
            raise ServerError(400, 1466, "must not specify _key for this collection")
        if not self.properties.get("keyOptions", {}).get("allowUserKeys", True):
            raise ServerError(400, 1222, "unexpected document key")

    def _store_document(self, old, document):
        new = {**document, "_id": f"{self.name}/{document['_key']}", "_rev": f"_{generate_id()}"}
        if self.validator and not self.validator(new):
            raise ServerError(400, 1620, "schema validation failed")
        is_edge = self.type == EDGE_COLLECTION_TYPE
        if is_edge and not all("/" in str(new.get(name)) for name in self._edge_indexes):
            raise ServerError(400, 1233, "edge attribute missing or invalid")
        self._unindex_edge(old)
        self._index_document(new)
        return old, new

    def _index_document(self, document):
        self.documents[document["_key"]] = document
        if self.type == EDGE_COLLECTION_TYPE:
            for attribute, index in self._edge_indexes.items():
                index.setdefault(document[attribute], {})[document["_key"]] = document

    def _unindex_edge(self, edge):
        if edge and self.type == EDGE_COLLECTION_TYPE:
            for attribute, index in self._edge_indexes.items():
                del index[edge[attribute]][edge["_key"]]


class Database:
    """Collections and named graphs. `database["Tools"]` returns a `Collection`."""

    def __init__(self, name, is_sharded):
        self.name = name
        self.is_sharded = is_sharded
        self.collections = {}
        self.graphs = {}
        self.mutex = threading.RLock()
        # Notified whenever the holders or waiters of a collection's lock change.
        self.lock_condition = threading.Condition(self.mutex)

    def __getitem__(self, name) -> Collection:
        if name not in self.collections:
            raise ServerError(404, 1203, f"collection or view not found: {name}")
        return self.collections[name]

    def create_collection(self, name, is_edge_collection=False, **properties) -> Collection:
        """Create and return the document or edge collection `name`."""
        if not _COLLECTION_NAME_PATTERN.fullmatch(name):
            raise ServerError(400, 1208, "illegal name")
        collection_type = EDGE_COLLECTION_TYPE if is_edge_collection else DOCUMENT_COLLECTION_TYPE
        with self.mutex:
            if name in self.collections:
                raise ServerError(409, 1207, "duplicate name")
            self.collections[name] = Collection(self, name, collection_type, properties)
            return self.collections[name]

    def create_graph(self, name, definitions, orphans=()):
        """Create the named graph `name`, and those of its collections that do not exist.

        Each of `definitions` has `collection`, `from` and `to`. `orphans` are additional vertex
        collections.
        """
        self.graphs[name] = {
            "_key": name,
            "_id": f"_graphs/{name}",
            "_rev": f"_{generate_id()}",
            "name": name,
            "edgeDefinitions": definitions,
            "orphanCollections": list(orphans),
        }
        vertex_names, edge_names = self.list_graph_collections(name)
        for missing_name in {*vertex_names, *edge_names} - set(self.collections):
            self.create_collection(missing_name, missing_name in edge_names)

    def get_graph(self, name):
        """Return the definition of the named graph `name`, or raise `ServerError`."""
        if name not in self.graphs:
            raise ServerError(404, 1924, f"graph '{name}' not found")
        return self.graphs[name]

    def list_graph_collections(self, name):
        """Return the names of the vertex collections and the edge collections of graph `name`."""
        graph = self.get_graph(name)
        vertex_names = []
        edge_names = []
        for definition in graph["edgeDefinitions"]:
            vertex_names += definition["from"] + definition["to"]
            edge_names.append(definition["collection"])
        return vertex_names + graph["orphanCollections"], edge_names

    def load_directory(self, directory):
        """Load each `NAME.jsonl` or `NAME.jsonl.gz` in `directory`, replacing collection NAME."""
        for path in sorted(Path(directory).glob("*.jsonl*")):
            name = path.name.split(".")[0]
            open_file = gzip.open if path.suffix == ".gz" else open
            with open_file(path, "rb") as lines:
                documents = parse_json(b"[%b]" % b",".join(filter(bytes.strip, lines)))
            self.collections.pop(name, None)
            is_edge = "_from" in documents[0] if documents else name.endswith("Edges")
            collection = self.create_collection(name, is_edge)
            for document in documents:
                collection.insert(document)


def get_document_header(document):
    """Return the `_id`, `_key` and `_rev` of `document`."""
    return {name: document[name] for name in ("_id", "_key", "_rev")}


def _apply_patch(old, patch, keep_null, merge_objects):
    new = dict(old)
    for name, value in patch.items():
        if value is None and not keep_null:
            new.pop(name, None)
        elif merge_objects and type(value) is dict and type(old.get(name)) is dict:
            new[name] = _apply_patch(old[name], value, keep_null, merge_objects)
        else:
            new[name] = value
    return new
