"""Storage for a snapshot's blobs: in the state collection, or in a directory."""

import base64
import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Set
from contextlib import suppress
from itertools import batched
from pathlib import Path

from athena_analytics.runtime import filesystems
from athena_analytics.snapshot.manifest import compute_checksum
from athena_analytics.sources.arangodb import cursor
from athena_analytics.sources.arangodb.client import Client
from athena_analytics.stores.arangodb import queries
from athena_analytics.stores.arangodb.documents import DocumentWriter, WriteGuard
from athena_analytics.stores.arangodb.state import STATE_KEY

_BLOB_KEY_PATTERN = re.compile("[0-9a-f]{32}")
_KEYS_PER_QUERY = 100


class BlobStore(ABC):
    """A key-value store of blobs. Its string form is its location, for error messages."""

    @abstractmethod
    def read_blobs(self, keys: Collection[str]) -> dict[str, bytes]:
        """Return the blobs of those of `keys` that exist, without verifying their checksums."""

    @abstractmethod
    def write_blobs(self, blobs: Mapping[str, bytes]) -> None:
        """Store `blobs`, replacing any that have the same keys."""

    @abstractmethod
    def find_corrupt_keys(self, keys: Collection[str]) -> set[str]:
        """Return those of `keys` whose blobs are missing or fail their checksums."""

    @abstractmethod
    def delete_other_blobs(self, live_keys: Set[str]) -> None:
        """Delete every blob whose key is not in `live_keys`."""


def open_blob_store(
    client: Client, collection: str, directory: str | None, guard: WriteGuard = lambda: None
) -> BlobStore:
    """Return the blob store in `directory`, or in `collection` if `directory` is None.

    `guard` is called before each write or deletion, and raises to abort it.
    """
    if directory:
        return _DirectoryBlobStore(directory, guard)
    return _CollectionBlobStore(client, collection, guard)


class _CollectionBlobStore(BlobStore):
    """Stores a blob as a document, with an MD5 that the server can verify without sending it."""

    def __init__(self, client: Client, collection: str, guard: WriteGuard) -> None:
        self._client = client
        self._collection = collection
        self._document_writer = DocumentWriter(client, guard)

    def __str__(self) -> str:
        return self._collection

    def read_blobs(self, keys: Collection[str]) -> dict[str, bytes]:
        blobs = {}
        for key_batch in batched(keys, _KEYS_PER_QUERY, strict=False):
            query = queries.make_documents_query(self._collection, key_batch)
            for document in cursor.fetch_rows(self._client, query):
                with suppress(LookupError, TypeError, ValueError):  # It then counts as missing.
                    blobs[document["_key"]] = base64.b64decode(document["data"])
        return blobs

    def write_blobs(self, blobs: Mapping[str, bytes]) -> None:
        documents = []
        for key, blob in blobs.items():
            encoded = base64.b64encode(blob)
            md5 = hashlib.md5(encoded, usedforsecurity=False).hexdigest()
            documents.append({"_key": key, "data": encoded.decode(), "md5": md5})
        self._document_writer.put_documents(self._collection, documents)

    def find_corrupt_keys(self, keys: Collection[str]) -> set[str]:
        corrupt_keys: set[str] = set()
        for key_batch in batched(keys, _KEYS_PER_QUERY, strict=False):
            query = queries.make_corrupt_blobs_query(self._collection, key_batch)
            corrupt_keys.update(cursor.fetch_rows(self._client, query))
        return corrupt_keys

    def delete_other_blobs(self, live_keys: Set[str]) -> None:
        """Delete all documents but the state and `live_keys`, the lists of formats 1 and 2 too."""
        query = queries.make_other_keys_query(self._collection, [STATE_KEY, *live_keys])
        obsolete_keys = sorted(cursor.fetch_rows(self._client, query))
        self._document_writer.delete_documents(self._collection, obsolete_keys)


class _DirectoryBlobStore(BlobStore):
    """Stores a blob as a file that is named by its key, in a local or remote directory."""

    def __init__(self, directory: str, guard: WriteGuard) -> None:
        self._directory = filesystems.parse_location(directory)
        self._guard = guard

    def __str__(self) -> str:
        return str(self._directory)

    def read_blobs(self, keys: Collection[str]) -> dict[str, bytes]:
        blobs = {}
        for key in keys:
            with (
                suppress(filesystems.LocationNotFoundError),
                filesystems.open_input(self._directory / key) as file,
            ):
                blobs[key] = file.read()
        return blobs

    def write_blobs(self, blobs: Mapping[str, bytes]) -> None:
        self._guard()
        filesystems.make_directory(self._directory)
        for key, blob in blobs.items():
            self._guard()
            with filesystems.open_output(self._directory / key) as file:
                file.write(blob)
                # The file must be durable before the state document refers to it.
                if isinstance(self._directory, Path):
                    file.flush()
                    os.fsync(file.fileno())

    def find_corrupt_keys(self, keys: Collection[str]) -> set[str]:
        return {
            key for key in keys if compute_checksum(self.read_blobs([key]).get(key, b"")) != key
        }

    def delete_other_blobs(self, live_keys: Set[str]) -> None:
        if not filesystems.is_directory(self._directory):
            return
        other_names = set(filesystems.list_directory(self._directory)) - live_keys
        for key in filter(_BLOB_KEY_PATTERN.fullmatch, other_names):
            self._guard()
            location = self._directory / key
            with filesystems.translate_io_errors(self._directory, is_writing=True):
                if isinstance(location, Path):
                    location.unlink(missing_ok=True)
                else:
                    filesystem, path = filesystems.get_file_system(location)
                    filesystem.delete_file(path)
