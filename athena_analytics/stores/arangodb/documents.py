"""Bulk writes to collections that the application does not write to, with per-item retries."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from athena_analytics.sources.arangodb import errors
from athena_analytics.sources.arangodb.client import Client, build_api_path

type Document = dict[str, Any]
# Called before each write request, including retries. It raises to abort the writing.
type WriteGuard = Callable[[], object]

_DOCUMENTS_PER_REQUEST = 500


def hash_to_key(text: str) -> str:
    """Return a hash of `text` that is a valid document key."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class DocumentWriter:
    """Writes documents in batches through `client`, calling `guard` before each request.

    A request may be applied twice, so every document must have a `_key` and absolute values.
    """

    def __init__(self, client: Client, guard: WriteGuard = lambda: None) -> None:
        self._client = client
        self._guard = guard

    def put_documents(self, collection: str, documents: Sequence[Document]) -> None:
        """Insert `documents` into `collection`, replacing any that have the same keys."""
        for start in range(0, len(documents), _DOCUMENTS_PER_REQUEST):
            batch = documents[start : start + _DOCUMENTS_PER_REQUEST]
            self._write_batch("post", collection, batch, {"overwriteMode": "replace"})

    def delete_documents(self, collection: str, keys: Sequence[str]) -> None:
        """Delete the documents `keys` from `collection`, ignoring any that do not exist."""
        for start in range(0, len(keys), _DOCUMENTS_PER_REQUEST):
            batch = [{"_key": key} for key in keys[start : start + _DOCUMENTS_PER_REQUEST]]
            self._write_batch("delete", collection, batch, {})

    def _write_batch(
        self, method: str, collection: str, batch: Sequence[Document], params: dict[str, Any]
    ) -> None:
        """Send `batch`, and resend the documents that fail with a transient error."""
        path = build_api_path("document", collection)
        pending_documents = list(batch)

        def write_pending_documents() -> None:
            self._guard()
            outcomes = self._client.send_without_retries(
                f"write {collection}",
                method,
                path,
                pending_documents,
                params=params,
                written_collection=collection,
            )
            # The status is 202 even if every item failed, and a failed item has no key.
            failed_documents = []
            item_errors = []
            for document, outcome in zip(pending_documents, outcomes, strict=True):
                if outcome.get("error") and outcome.get("errorNum") != errors.DOCUMENT_NOT_FOUND:
                    failed_documents.append(document)
                    operation = f"write {collection}/{document['_key']}"
                    item_errors.append(errors.make_arango_error(operation, outcome))
            pending_documents[:] = failed_documents
            if item_errors:
                # A permanent error takes precedence, as it ends the retries.
                raise min(item_errors, key=lambda error: error.is_transient)

        self._client.call_with_retries(write_pending_documents)
        self._client.traffic.add_counts(written=len(batch))
