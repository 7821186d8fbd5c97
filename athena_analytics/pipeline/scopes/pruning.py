"""Removal of deleted vertices and edges from the stored graph of a scope that has failed."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.previous import compute_difference_mask
from athena_analytics.analysis.schemas import (
    TEXT,
    VERTICES,
    format_attribute_column,
    get_column_array,
    to_record_batch,
)
from athena_analytics.graph.id_index import IdIndex
from athena_analytics.graph.types import Hashes, Mask
from athena_analytics.pipeline.scopes.row_hashes import find_hashes, hash_rows
from athena_analytics.scopes import Scope
from athena_analytics.settings.selection import Selection
from athena_analytics.snapshot.packing import SnapshotTables
from athena_analytics.snapshot.scope_batch import replace_column
from athena_analytics.sources.edges import make_edges_batch
from athena_analytics.sources.scoped_source import ScopedSource
from athena_analytics.sources.source import GraphSize, Source

# The columns that identify an edge. Its numeric values may have changed or become invalid.
_EDGE_KEY_COLUMNS = ("_from", "_to", "relation", "context")
_TEXT_COLUMNS = ("name", "statements")


class PrunedSource(Source):
    """The vertices and edges of `stored_tables` that `scope` still has, with their stored ids.

    Each vertex has its current name and statements, since a replaced text must be erased too.

    Attributes:
        is_complete: Whether no stored vertex or edge was deleted, and no vertex's text changed.
    """

    def __init__(
        self,
        stored_tables: SnapshotTables,
        scoped_source: ScopedSource,
        scope: Scope,
        selection: Selection,
    ) -> None:
        self.selection = selection
        self._stored_tables = stored_tables
        entities = stored_tables.read_table("entities", VERTICES.names)
        self._stored_ids = get_column_array(entities, "_id")
        current_texts, vertex_exists = self._read_current_texts(scoped_source, scope)
        has_changed_text = any(
            compute_difference_mask(entities[name], current_texts[name]).any()
            for name in _TEXT_COLUMNS
        )
        for name in _TEXT_COLUMNS:
            entities = replace_column(entities, name, get_column_array(current_texts, name))
        self._vertices = entities.filter(vertex_exists)

        hash_chunks = [_hash_edges(batch) for batch in self._read_stored_edges()]
        self._stored_edge_count = sum(map(len, hash_chunks))
        stored_hashes = np.unique(np.concatenate([np.empty(0, np.uint64), *hash_chunks]))
        edge_exists = np.zeros(len(stored_hashes) + 1, np.bool_)  # The last absorbs the index -1.
        for batch, _ in scoped_source.read_edges([scope]):
            edge_exists[find_hashes(stored_hashes, _hash_edges(batch))] = True
        edge_exists = edge_exists[:-1]
        self._existing_edge_hashes = stored_hashes[edge_exists]

        self.is_complete = bool(vertex_exists.all() and edge_exists.all() and not has_changed_text)

    def estimate_graph_size(self) -> GraphSize:
        """Return the size of the pruned graph, with an upper bound as its edge count."""
        return GraphSize(len(self._vertices), self._stored_edge_count, self._vertices.nbytes)

    def iter_vertices(self, attributes: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """Yield the vertices that still exist, with null for all `attributes`."""
        yield _add_null_attributes(to_record_batch(self._vertices), attributes)

    def iter_edges(
        self, attributes: Sequence[str] = (), *, mark_excluded: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """Yield the stored edges that still exist, with null for all `attributes`."""
        for batch in self._read_stored_edges():
            exists = find_hashes(self._existing_edge_hashes, _hash_edges(batch)) >= 0
            yield _add_null_attributes(batch.filter(exists), attributes)

    def _read_current_texts(
        self, scoped_source: ScopedSource, scope: Scope
    ) -> tuple[pa.Table, Mask]:
        """Return the `_TEXT_COLUMNS` in `scope` of each stored vertex, and whether it exists."""
        id_index = IdIndex(self._stored_ids)
        schema = pa.schema(dict.fromkeys(_TEXT_COLUMNS, TEXT) | {"position": pa.int32()})
        chunks = []
        for batch, _ in scoped_source.read_vertices([scope]):
            positions = id_index.find_positions(batch["_id"])
            chunk = batch.select(_TEXT_COLUMNS).append_column("position", pa.array(positions))
            chunks.append(chunk.filter(positions >= 0))
        matches = pa.Table.from_batches(chunks, schema)
        stored_positions = np.arange(len(self._stored_ids), dtype=np.int32)
        rows = pc.index_in(stored_positions, get_column_array(matches, "position"))
        return matches.take(rows), np.array(rows.is_valid(), np.bool_)

    def _read_stored_edges(self) -> Iterator[pa.RecordBatch]:
        """Yield the stored edges in the `EDGES` schema, with ids as their endpoints."""
        for batch in self._stored_tables.read_batches("edges"):
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            source_ids = self._stored_ids.take(columns.pop("source"))
            target_ids = self._stored_ids.take(columns.pop("target"))
            columns["relation"] = columns["relation"].cast(TEXT)
            yield make_edges_batch(source_ids, target_ids, **columns)


def _hash_edges(batch: pa.RecordBatch) -> Hashes:
    return hash_rows(batch.select(_EDGE_KEY_COLUMNS).columns)


def _add_null_attributes(batch: pa.RecordBatch, attributes: Sequence[str]) -> pa.RecordBatch:
    for name in attributes:
        batch = batch.append_column(format_attribute_column(name), pa.nulls(len(batch), pa.json_()))
    return batch
