"""Reads a database's contents through python-arango, independently of the product's readers."""

import base64
import json

from tests.support.stored_bytes import decompress_frames


def list_documents(db, collections):
    """Return all documents of `collections` in `db`."""
    query = "FOR d IN @@collection RETURN d"
    cursors = (db.aql.execute(query, bind_vars={"@collection": name}) for name in collections)
    return [document for cursor in cursors for document in cursor]


def read_revisions(db, collections):
    """Return the `_rev` of each document of `collections` in `db`, by `_id`."""
    return {document["_id"]: document["_rev"] for document in list_documents(db, collections)}


def decode_stored_text(documents, paths=()):
    """Return the job's `documents` and the files at `paths` as text, with blobs decompressed."""
    blobs = [base64.b64decode(document["data"]) for document in documents if "data" in document]
    blobs += [path.read_bytes() for path in paths if path.is_file()]
    document_text = json.dumps([document | {"data": None} for document in documents])
    return document_text + b"".join(map(decompress_frames, blobs)).decode("latin-1")


def read_stored_text(db, snapshot_directory=None):
    """Return the contents of the job's collections in `db` and of `snapshot_directory` as text."""
    names = [collection["name"] for collection in db.collections()]
    job_collections = [name for name in names if name.startswith("analytics")]
    paths = snapshot_directory.rglob("*") if snapshot_directory else ()
    return decode_stored_text(list_documents(db, job_collections), paths)
