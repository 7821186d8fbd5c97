"""The adjacency index of a snapshot's edges, in compressed sparse row (CSR) form.

A group of aliases is one vertex here, identified by its lowest position, so traversal between
aliases takes no hop. Each edge has one entry at each of its endpoints. A vertex's entries are
sorted by neighbour and then by weight, so no sum over them depends on the input order of the edges.
"""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from athena_analytics.analysis.decay import apply_decay
from athena_analytics.analysis.schemas import get_alias_representatives
from athena_analytics.queries.arrays import (
    BoolArray,
    FloatArray,
    IndexArray,
    get_numeric_column,
    round_mantissas,
    select_top_indices,
)
from athena_analytics.snapshot.snapshot import Snapshot
from athena_analytics.stores.run_record import RunRecord

# The entries are sorted block by block, which bounds the memory that sorting needs.
_MAX_BLOCK_COUNT = 16
_MIN_BLOCK_ENTRIES = 1 << 10


class EdgeFilter(NamedTuple):
    """The edges that a query follows. As in a run, a null time or confidence passes the filter."""

    relations: tuple[str, ...] = ()
    min_timestamp: float | None = None
    min_confidence: float | None = None
    max_timestamp: float | None = None  # For the time at which the edge was first seen.


class IncidentEdges(NamedTuple):
    """The edges of some entities, with one element for each edge of each entity.

    Attributes:
        entity_indices: The entity's index among the requested entities.
        neighbours: The position of the other endpoint.
        edge_rows: The edge's row in the snapshot.
    """

    entity_indices: IndexArray
    neighbours: IndexArray
    edge_rows: IndexArray


class NeighbourPairs(NamedTuple):
    """The edges of some entities, aggregated into pairs of an entity and a neighbour.

    Attributes:
        positions: The positions of the requested entities.
        entity_indices: For each pair, its entity's index among the requested entities.
        neighbours: For each pair, the neighbour's position.
        weights: For each pair, the sum of the decayed weights of its edges.
        edge_rows: For each edge, its row in the snapshot.
        edge_pairs: For each edge, the index of its pair.
    """

    positions: IndexArray
    entity_indices: IndexArray
    neighbours: IndexArray
    weights: FloatArray
    edge_rows: IndexArray
    edge_pairs: IndexArray


class EdgeIndex:
    """The adjacency of the n entities and m edges of `snapshot`, decayed as `record` specifies.

    Attributes:
        indptr: The entries of vertex `v` are `indptr[v]:indptr[v + 1]`. Shape (n + 1,).
        neighbours: Each entry's other endpoint. Shape (2m,).
        edge_rows: Each entry's row in the snapshot's edges. Shape (2m,).
        weights: Each entry's decayed weight, or 0 if both endpoints are one vertex. Shape (2m,).
        vertex_weights: The sum of each vertex's `weights`. Shape (n,).
    """

    def __init__(self, snapshot: Snapshot, record: RunRecord | None) -> None:
        self._snapshot = snapshot
        self._vertex_by_position = snapshot.get_derived_array(
            "vertex-by-position", lambda: get_alias_representatives(snapshot.entities)
        )
        self.indptr = snapshot.get_derived_array("edge-indptr", self._build_indptr)
        # The weights depend on decay settings that are not in the snapshot, so the key has them.
        self._selection = record.selection if record else None
        self._weights_as_of = record.weights_as_of if record else None
        decay_key = f"{self._weights_as_of}-{self._selection and self._selection.half_life}"
        entries = snapshot.get_derived_table(f"edge-entries-{decay_key}", self._build_entries)
        self.neighbours = get_numeric_column(entries, "other")
        self.edge_rows = get_numeric_column(entries, "row")
        self.weights = get_numeric_column(entries, "weight")
        self.vertex_weights = snapshot.get_derived_array(
            f"vertex-weights-{decay_key}", self._build_vertex_weights
        )

    @cached_property
    def sources(self) -> IndexArray:
        """The position of each edge's source, by edge row."""
        return self.get_column("source")

    @cached_property
    def targets(self) -> IndexArray:
        """The position of each edge's target, by edge row."""
        return self.get_column("target")

    def get_column(self, name: str) -> np.ndarray:
        """Return the numeric edge column `name` as one contiguous array, with NaN for null."""
        return self._snapshot.get_derived_array(
            f"edge-column-{name}", lambda: get_numeric_column(self._snapshot.edges, name)
        )

    def get_latest_times(self) -> FloatArray:
        """Return when each edge was last seen, or else created, or else NaN."""
        return self._snapshot.get_derived_array(
            "edge-latest-times",
            lambda: np.fmax(self.get_column("time"), self.get_column("created")),
        )

    def list_newest_rows(self, count: int) -> IndexArray:
        """Return the rows of the `count` edges that were seen last, in ascending order."""

        def select_rows() -> IndexArray:
            times = self.get_latest_times()
            rows = np.flatnonzero(~np.isnan(times))
            return np.sort(rows[select_top_indices(times[rows], count)])

        return self._snapshot.get_derived_array(f"newest-rows-{count}", select_rows)

    def get_vertices(self, positions: ArrayLike) -> IndexArray:
        """Return the vertex of the entity at each of `positions`."""
        vertices: IndexArray = self._vertex_by_position[np.asarray(positions, np.int64)]
        return vertices

    def list_entries(self, vertices: ArrayLike) -> tuple[IndexArray, IndexArray]:
        """Return the concatenated entry indices of `vertices`, and the count for each vertex."""
        vertices = np.asarray(vertices, np.int64)
        starts = self.indptr[vertices]
        stops = self.indptr[vertices + 1]
        counts = stops - starts
        return np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum()), counts

    def list_incident_edges(self, positions: ArrayLike) -> IncidentEdges:
        """Return the edges of the entities at the distinct `positions`, grouped by entity.

        The edges of their aliases are excluded. A self-loop occurs once.
        """
        positions = np.asarray(positions, np.int64)
        vertices = np.unique(self.get_vertices(positions))
        entries, counts = self.list_entries(vertices)
        entry_vertices = np.repeat(vertices, counts)
        edge_rows = self.edge_rows[entries]
        sources = self.sources[edge_rows]
        targets = self.targets[edge_rows]
        is_incoming = self.get_vertices(sources) != entry_vertices
        # An edge within one vertex has both entries there. The second stands for its target.
        internal = np.flatnonzero(self.neighbours[entries] == entry_vertices)
        is_incoming[internal[np.argsort(edge_rows[internal], kind="stable")][1::2]] = True
        origins = np.where(is_incoming, targets, sources)
        neighbours = np.where(is_incoming, sources, targets)
        order = np.argsort(positions)
        entity_indices = order.take(np.searchsorted(positions, origins, sorter=order), mode="clip")
        is_requested = positions[entity_indices] == origins
        is_repeated_loop = is_incoming & (origins == neighbours)
        selected = np.flatnonzero(is_requested & ~is_repeated_loop)
        selected = selected[np.argsort(entity_indices[selected], kind="stable")]
        return IncidentEdges(entity_indices[selected], neighbours[selected], edge_rows[selected])

    def aggregate_pairs(self, positions: IndexArray) -> NeighbourPairs:
        """Sum the edges of `positions` by neighbour, sorted by entity and then by neighbour."""
        entity_indices, neighbours, edge_rows = self.list_incident_edges(positions)
        is_not_loop = neighbours != positions[entity_indices]
        edge_rows = edge_rows[is_not_loop]
        entity_count = len(self.vertex_weights)
        edge_keys = (entity_indices * entity_count + neighbours)[is_not_loop]
        keys, edge_pairs = np.unique(edge_keys, return_inverse=True)
        weights = np.bincount(edge_pairs, self.compute_decayed_weights(edge_rows), len(keys))
        pair_entities, pair_neighbours = np.divmod(keys, entity_count)
        return NeighbourPairs(
            positions,
            pair_entities,
            pair_neighbours,
            round_mantissas(weights),
            edge_rows,
            edge_pairs,
        )

    def compute_decayed_weights(self, edge_rows: IndexArray) -> FloatArray:
        """Return the weights of `edge_rows`, decayed to the record's `weights_as_of`."""
        weights: FloatArray = self.get_column("weight")[edge_rows]
        if self._selection is None or self._weights_as_of is None:
            return weights
        times = self.get_column("time")[edge_rows]
        return apply_decay(weights, times, self._selection, self._weights_as_of)

    def evaluate_filter(self, edge_rows: IndexArray, edge_filter: EdgeFilter) -> BoolArray:
        """Return whether each of `edge_rows` passes `edge_filter`. Relations match in any case."""
        mask = np.ones(len(edge_rows), np.bool_)
        minimums = ("time", edge_filter.min_timestamp), ("confidence", edge_filter.min_confidence)
        for name, minimum in minimums:
            if minimum is not None:
                mask &= ~(self.get_column(name)[edge_rows] < minimum)  # NaN passes.
        if edge_filter.max_timestamp is not None:
            first_times = np.fmin(
                *(self.get_column(name)[edge_rows] for name in ("created", "time"))
            )
            mask &= ~(first_times > edge_filter.max_timestamp)
        if edge_filter.relations and len(edge_rows):
            table = self._snapshot.get_derived_table("edge-relation", self._build_relations)
            relations = table["relation"].chunk(0)
            requested_names = pc.utf8_lower(pa.array(edge_filter.relations, pa.large_string()))
            is_requested = pc.is_in(pc.utf8_lower(relations.dictionary), requested_names)
            mask &= np.array(is_requested.take(relations.indices.take(edge_rows)).fill_null(False))
        return mask

    def _build_relations(self) -> pa.Table:
        return self._snapshot.edges.select(["relation"]).unify_dictionaries()

    def _get_endpoint_vertices(self) -> tuple[IndexArray, IndexArray]:
        """Return the vertex of each edge's source, and that of each edge's target."""
        if self._snapshot.entities["alias_of"].null_count == len(self._vertex_by_position):
            return self.sources, self.targets
        return self._vertex_by_position[self.sources], self._vertex_by_position[self.targets]

    def _build_indptr(self) -> IndexArray:
        entity_count = len(self._vertex_by_position)
        degrees = sum(
            np.bincount(endpoints, minlength=entity_count)
            for endpoints in self._get_endpoint_vertices()
        )
        return np.append(0, np.cumsum(degrees))

    def _build_entries(self) -> pa.Table:
        sources, targets = self._get_endpoint_vertices()
        entry_count = self.indptr[-1]
        entity_count = len(self._vertex_by_position)
        neighbours = np.empty(entry_count, np.int32)
        edge_rows = np.empty(entry_count, np.int32)
        weights = np.empty(entry_count)
        block_count = min(entry_count // _MIN_BLOCK_ENTRIES + 1, _MAX_BLOCK_COUNT)
        vertex_bounds = np.searchsorted(self.indptr, np.linspace(0, entry_count, block_count + 1))
        for start, stop in pairwise(vertex_bounds.tolist()):
            outgoing = np.flatnonzero((sources >= start) & (sources < stop))
            incoming = np.flatnonzero((targets >= start) & (targets < stop))
            block_rows = np.append(outgoing, incoming)
            u = np.append(sources[outgoing], targets[incoming])
            v = np.append(targets[outgoing], sources[incoming])
            block_weights = np.where(u == v, 0, self.compute_decayed_weights(block_rows))
            order = _argsort_by_key_and_weight(u.astype(np.int64) * entity_count + v, block_weights)
            block = slice(self.indptr[start], self.indptr[stop])
            neighbours[block] = v[order]
            edge_rows[block] = block_rows[order]
            weights[block] = block_weights[order]
        return pa.table({"other": neighbours, "row": edge_rows, "weight": weights})

    def _build_vertex_weights(self) -> FloatArray:
        totals = np.zeros(len(self._vertex_by_position))
        non_isolated = np.flatnonzero(np.diff(self.indptr))
        totals[non_isolated] = np.add.reduceat(self.weights, self.indptr[non_isolated])
        return totals


def _argsort_by_key_and_weight(keys: IndexArray, weights: FloatArray) -> IndexArray:
    """Return the indices that sort by `keys` and then by `weights`.

    Sorting by two keys is several times slower, so it is applied only to the keys that repeat.
    """
    order = np.argsort(keys)
    equals_next = np.diff(keys[order]) == 0
    tied_ranks = np.flatnonzero(np.append(equals_next, False) | np.append(False, equals_next))
    tied_indices = order[tied_ranks]
    order[tied_ranks] = tied_indices[np.lexsort((weights[tied_indices], keys[tied_indices]))]
    return order
