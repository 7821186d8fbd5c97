"""Converts a snapshot's topics and stage values to documents that users can query in AQL."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched

import pyarrow as pa
from pydantic_core import from_json, to_json

from athena_analytics.scopes import Scope
from athena_analytics.snapshot.packing import PackedPartition
from athena_analytics.snapshot.schema import get_stage_table_name
from athena_analytics.stores.arangodb.documents import Document, hash_to_key

DOCUMENTS_PER_CHUNK = 2000  # The documents that are built and compared at a time.

_MAX_NUMERIC_KEY_DIGITS = 19
# The digits for each byte of an id in `order`: two for printable ASCII, and five for other bytes.
_DIGITS_BY_BYTE = [f"{byte - 32:02}" if 32 <= byte < 127 else f"99{byte:03}" for byte in range(256)]


def make_topic_documents(
    partitions: Mapping[Scope, PackedPartition],
) -> Iterator[Sequence[Document]]:
    """Yield chunks of documents, with one document for each topic in `partitions`."""
    documents = (
        _make_topic_document(row, scope)
        for scope, partition in partitions.items()
        for row in _read_json_rows(partition.read_batches("topics"))
    )
    return batched(documents, DOCUMENTS_PER_CHUNK, strict=False)


def make_stage_documents(
    partitions: Mapping[Scope, PackedPartition], *, shares_vertices: bool
) -> Iterator[Sequence[Document]]:
    """Yield chunks of documents, with one document for each vertex and stage in `partitions`.

    With `shares_vertices` a vertex can be in several scopes, so a key also depends on the scope.
    """
    prefix = get_stage_table_name("")
    documents = (
        _make_stage_document(
            table_name.removeprefix(prefix), entity["_id"], values, scope, shares_vertices
        )
        for scope, partition in partitions.items()
        for table_name in partition.manifest.tables
        if table_name.startswith(prefix)
        for entity, values in zip(
            _read_json_rows(partition.read_batches("entities", ["_id"])),
            _read_json_rows(partition.read_batches(table_name)),
            strict=True,
        )
    )
    return batched(documents, DOCUMENTS_PER_CHUNK, strict=False)


def _make_owner_attributes(scope: Scope) -> Document:
    return {"tenant": scope.tenant or None, "user": scope.user or None}


def _make_topic_document(summary: Document, scope: Scope) -> Document:
    """Return the document for `summary`, a row of the topics table, which is modified in place."""
    del summary["scope"]
    summary |= _make_owner_attributes(scope)
    id_json = summary.pop("community_id")
    size = summary.pop("size")
    summary["parent"] = json.loads(summary["parent"] or "null")
    summary["collections"] = {
        collection["name"]: collection["size"] for collection in summary["collections"] or ()
    }
    for link in summary["links"] or ():
        link["community_id"] = json.loads(link["community_id"])
    is_numeric_key = id_json.isdecimal() and len(id_json) <= _MAX_NUMERIC_KEY_DIGITS
    return {
        "_key": id_json if is_numeric_key else hash_to_key(id_json),
        "community_id": json.loads(id_json),
        "size": size,
        "summary": summary,
        "parent": summary["parent"],
        **_make_owner_attributes(scope),
    }


def _make_stage_document(
    stage: str, vertex_id: str, values: Document, scope: Scope, shares_vertices: bool
) -> Document:
    identity = json.dumps([*scope, vertex_id]) if shares_vertices else vertex_id
    return {
        "_key": f"{stage}-{hash_to_key(identity)}",
        **_make_owner_attributes(scope),
        "stage": stage,
        "vertex": vertex_id,
        # These digits sort as the id's bytes do, under every collation.
        "order": "".join([_DIGITS_BY_BYTE[byte] for byte in vertex_id.encode()]),
        "values": values,
    }


def _read_json_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[Document]:
    """Yield the rows of `batches` after a JSON round trip, so that they equal the stored ones.

    Infinity and NaN become None, and tuples become lists.
    """
    for batch in batches:
        for start in range(0, len(batch), DOCUMENTS_PER_CHUNK):
            rows = batch.slice(start, DOCUMENTS_PER_CHUNK).to_pylist()
            yield from from_json(to_json(rows, inf_nan_mode="null"))
