"""Partitioning of any `Source` into scopes, by reading it once into a temporary file.

A vertex or an edge belongs to the scope that its own attributes name. If no edge has an owner
attribute, each edge inherits it from its source vertex. If no vertex has it, each vertex is copied
into every scope that has an edge incident to it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from athena_analytics.analysis.schemas import format_attribute_column
from athena_analytics.analysis.stable_ids import advance_high_water_mark, parse_integer_ids
from athena_analytics.graph.id_index import hash_strings
from athena_analytics.graph.types import Counts, Hashes, Mask, Membership
from athena_analytics.pipeline.scopes.row_hashes import combine_hashes, find_hashes, hash_rows
from athena_analytics.pipeline.scopes.row_spool import RowSpool
from athena_analytics.scopes import Scope
from athena_analytics.sources.owners import OwnerEncoder
from athena_analytics.sources.scoped_source import (
    ScanRequest,
    ScopedSource,
    ScopeSummary,
    choose_partitioning,
)
from athena_analytics.sources.source import Source

# A scope key has the tenant code in its high 32 bits, and the user code in its low 32 bits.
_CODE_BITS = 32
_ROLE_SHIFTS = (_CODE_BITS, 0)
_CODE_MASK = 2 ** (_CODE_BITS - 1) - 1  # Codes are non-negative 32-bit integers.


class _ScopeRows(NamedTuple):
    """Sorted row indexes of a spool, and a scope index for each. A shared row is repeated."""

    rows: Counts
    scope_indexes: Membership


class SpooledScopes(ScopedSource):
    """The scopes of `source`, partitioned by those of `owner_attributes` that have any value."""

    def __init__(
        self, source: Source, owner_attributes: Sequence[str], request: ScanRequest
    ) -> None:
        self._encoders = {name: OwnerEncoder() for name in owner_attributes}
        self._vertex_spool = RowSpool()
        self._edge_spool = RowSpool()
        self.max_community_id = 0
        self._spool_vertices(source, request)
        self._spool_edges(source, request)

        vertex_codes = self._pop_owner_codes(self._vertex_spool)
        edge_codes = self._pop_owner_codes(self._edge_spool)
        selection = source.selection
        self.partitioning = choose_partitioning(
            selection,
            {name for name, codes in vertex_codes.items() if codes.any()},
            {name for name, codes in edge_codes.items() if codes.any()},
        )
        filters_edges = selection.relations or selection.min_confidence or selection.uses_time
        self._assign_scopes(vertex_codes, edge_codes, keep_isolated=not filters_edges)
        self.summaries = {
            scope: summary
            for scope, summary in zip(self._index_by_scope, self._summarise_scopes(), strict=True)
            if request.scope_filter.matches(scope)
        }

    def read_vertices(self, scopes: Sequence[Scope]) -> Iterator[tuple[pa.RecordBatch, Membership]]:
        """Yield the vertices of `scopes` in batches, with each row's index in `scopes`."""
        return self._vertex_spool.read_rows(*self._select_rows(self._vertex_rows, scopes))

    def read_edges(self, scopes: Sequence[Scope]) -> Iterator[tuple[pa.RecordBatch, Membership]]:
        """Yield the edges of `scopes` in batches, with each row's index in `scopes`."""
        return self._edge_spool.read_rows(*self._select_rows(self._edge_rows, scopes))

    def has_vertices(self, ids: pa.Array) -> Mask:
        """Return a mask of the `ids` that are vertices of any scope."""
        return find_hashes(self._sorted_id_hashes, hash_strings(ids)) >= 0

    def close(self) -> None:
        """Delete the temporary files."""
        self._vertex_spool.close()
        self._edge_spool.close()

    def _spool_vertices(self, source: Source, request: ScanRequest) -> None:
        """Spool the vertices of `source` with their owner codes and hashes."""
        attributes = request.vertex_attributes
        for batch in source.iter_vertices(self._add_owner_attributes(attributes)):
            batch, owner_codes = self._encode_owners(batch, attributes)
            id_hashes = hash_strings(batch["_id"])
            row_hashes = combine_hashes(id_hashes, hash_rows([batch["name"], batch["statements"]]))
            hashes = {"id": id_hashes, "row": row_hashes}
            hashes |= _hash_attributes(batch, attributes, row_hashes)
            self._vertex_spool.append_batch(batch, owner_codes | hashes)
            community_ids = parse_integer_ids(batch["community_id"].drop_null())
            self.max_community_id = (
                advance_high_water_mark(community_ids, self.max_community_id + 1) - 1
            )
            request.progress("loading vertices", len(self._vertex_spool))

    def _spool_edges(self, source: Source, request: ScanRequest) -> None:
        """Spool the edges of `source`, even invalid and expired ones, with codes and hashes."""
        attributes = request.edge_attributes
        for batch in source.iter_edges(self._add_owner_attributes(attributes), mark_excluded=True):
            batch, owner_codes = self._encode_owners(batch, attributes)
            hashes = {name: hash_strings(batch[name]) for name in ("_from", "_to")}
            endpoint_hashes = combine_hashes(hashes["_from"], hashes["_to"])
            values = batch.drop_columns(["_from", "_to", *map(format_attribute_column, attributes)])
            hashes["row"] = combine_hashes(endpoint_hashes, hash_rows(values.columns))
            hashes |= _hash_attributes(batch, attributes, hashes["row"])
            self._edge_spool.append_batch(batch, owner_codes | hashes)
            request.progress("loading edges", len(self._edge_spool))

    def _add_owner_attributes(self, attributes: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*attributes, *self._encoders]))

    def _encode_owners(
        self, batch: pa.RecordBatch, requested_attributes: Sequence[str]
    ) -> tuple[pa.RecordBatch, dict[str, np.ndarray]]:
        """Return `batch` without unrequested owner columns, and the codes of each owner column."""
        codes: dict[str, np.ndarray] = {
            format_attribute_column(name): encoder.encode_values(
                batch[format_attribute_column(name)]
            )
            for name, encoder in self._encoders.items()
        }
        unrequested_columns = [
            format_attribute_column(name)
            for name in self._encoders
            if name not in requested_attributes
        ]
        return batch.drop_columns(unrequested_columns), codes

    def _pop_owner_codes(self, spool: RowSpool) -> dict[str, Membership]:
        return {
            name: spool.pop_array(format_attribute_column(name), np.int32)
            for name in self._encoders
        }

    def _assign_scopes(
        self,
        vertex_codes: dict[str, Membership],
        edge_codes: dict[str, Membership],
        *,
        keep_isolated: bool,
    ) -> None:
        """Assign each spooled row to its scopes, from its codes for each owner attribute."""
        id_hashes = self._vertex_spool.pop_array("id")
        source_hashes = self._edge_spool.pop_array("_from")
        target_hashes = self._edge_spool.pop_array("_to")
        id_order = np.argsort(id_hashes)
        self._sorted_id_hashes = id_hashes[id_order]

        vertex_keys = np.zeros(len(self._vertex_spool), np.int64)
        edge_keys = np.zeros(len(self._edge_spool), np.int64)
        vertex_key_mask = 0  # The bits of a scope key that come from vertex attributes.
        for attribute, shift in zip(self.partitioning, _ROLE_SHIFTS, strict=True):
            if attribute is None:
                continue
            codes = edge_codes[attribute.name]
            if not attribute.on_edges:
                # The appended code 0, for no owner, is that of a missing source vertex.
                sorted_codes = np.append(vertex_codes[attribute.name][id_order], 0)
                codes = sorted_codes[find_hashes(self._sorted_id_hashes, source_hashes)]
            vertex_keys |= vertex_codes[attribute.name].astype(np.int64) << shift
            edge_keys |= codes.astype(np.int64) << shift
            if attribute.on_vertices:
                vertex_key_mask |= _CODE_MASK << shift

        vertex_rows = np.arange(len(id_hashes))
        if self.partitioning.shares_vertices:
            endpoint_hashes = [
                combine_hashes(hashes, edge_keys & vertex_key_mask)
                for hashes in (source_hashes, target_hashes)
            ]
            vertex_rows, vertex_keys = _copy_shared_vertices(
                combine_hashes(id_hashes, vertex_keys),
                vertex_keys,
                endpoint_hashes,
                edge_keys,
                keep_isolated=keep_isolated,
            )

        encoded_keys = pa.array(np.concatenate([vertex_keys, edge_keys])).dictionary_encode()
        scope_indexes = np.asarray(encoded_keys.indices)
        self._vertex_rows = _ScopeRows(vertex_rows, scope_indexes[: len(vertex_rows)])
        self._edge_rows = _ScopeRows(np.arange(len(edge_keys)), scope_indexes[len(vertex_rows) :])
        tenants, users = (
            self._encoders[name].names if name else [""] for name in self.partitioning.names
        )
        self._index_by_scope = {
            Scope(tenants[key >> _CODE_BITS], users[key & _CODE_MASK]): index
            for index, key in enumerate(encoded_keys.dictionary.to_pylist())
        }

    def _summarise_scopes(self) -> list[ScopeSummary]:
        """Return each scope's summary, whose digest is an order-independent sum of row hashes."""
        scope_count = len(self._index_by_scope)
        hash_sums = {name: np.zeros(scope_count, np.uint64) for name in ("row", "attributes")}
        row_counts = []
        for spool, (rows, scope_indexes) in (
            (self._vertex_spool, self._vertex_rows),
            (self._edge_spool, self._edge_rows),
        ):
            for name, sums in hash_sums.items():
                hashes = spool.pop_array(name)
                if len(hashes):
                    np.add.at(sums, scope_indexes, hashes[rows])
            row_counts.append(np.bincount(scope_indexes, minlength=scope_count).tolist())
        return [
            ScopeSummary(f"{row_sum:x}/{attribute_sum:x}", vertex_count, edge_count)
            for row_sum, attribute_sum, vertex_count, edge_count in zip(
                hash_sums["row"].tolist(),
                hash_sums["attributes"].tolist(),
                *row_counts,
                strict=True,
            )
        ]

    def _select_rows(self, scope_rows: _ScopeRows, scopes: Sequence[Scope]) -> _ScopeRows:
        """Return those of `scope_rows` that belong to `scopes`, with indexes into `scopes`."""
        new_indexes = np.full(len(self._index_by_scope), -1, np.int32)
        new_indexes[[self._index_by_scope[scope] for scope in scopes]] = np.arange(len(scopes))
        scope_indexes = new_indexes[scope_rows.scope_indexes]
        is_selected = scope_indexes >= 0
        return _ScopeRows(scope_rows.rows[is_selected], scope_indexes[is_selected])


def _hash_attributes(
    batch: pa.RecordBatch, attributes: Sequence[str], row_hashes: Hashes
) -> dict[str, Hashes]:
    """Return the hashes of `attributes` combined with `row_hashes`, or {} without attributes."""
    if not attributes:
        return {}
    columns = batch.select(list(map(format_attribute_column, attributes))).columns
    return {"attributes": combine_hashes(row_hashes, hash_rows(columns))}


def _copy_shared_vertices(
    vertex_hashes: Hashes,
    vertex_keys: Counts,
    endpoint_hashes: list[Hashes],
    edge_keys: Counts,
    *,
    keep_isolated: bool,
) -> tuple[Counts, Counts]:
    """Return each vertex's row once per scope with an incident edge, and that scope's key.

    Args:
        vertex_hashes: The hash of each vertex's id and scope key.
        vertex_keys: The scope key of each vertex, which lacks the attributes that only edges have.
        endpoint_hashes: The corresponding hashes of the sources and of the targets.
        edge_keys: The scope key of each edge.
        keep_isolated: Whether a vertex without edges is kept, with its own key. It must be false
            if a filter may have removed the edges that name its owner.
    """
    order = np.argsort(vertex_hashes)
    sorted_hashes = vertex_hashes[order]
    matches = np.concatenate([find_hashes(sorted_hashes, hashes) for hashes in endpoint_hashes])
    rows = order[matches[matches >= 0]]
    keys = np.tile(edge_keys, 2)[matches >= 0]
    if keep_isolated:
        isolated_rows = np.flatnonzero(np.bincount(rows, minlength=len(order)) == 0)
        rows = np.append(rows, isolated_rows)
        keys = np.append(keys, vertex_keys[isolated_rows])
    pairs = pa.table({"row": rows, "key": keys}).group_by(["row", "key"]).aggregate([])
    pairs = pairs.sort_by([("row", "ascending"), ("key", "ascending")])
    return np.array(pairs["row"]), np.array(pairs["key"])
