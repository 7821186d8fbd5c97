"""The `Source` of one batch of scopes, which validates each scope independently."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.graph.id_index import hash_strings
from athena_analytics.graph.types import Hashes, Mask, Membership, Scores
from athena_analytics.pipeline.scopes.row_hashes import combine_hashes, find_hashes
from athena_analytics.scopes import Scope
from athena_analytics.settings.times import SECONDS_PER_DAY
from athena_analytics.snapshot.scope_batch import encode_scopes
from athena_analytics.sources.edges import EDGE_MARKS
from athena_analytics.sources.scoped_source import ScopedSource, ScopeSummary
from athena_analytics.sources.source import GraphSize, Source

# The fields of `ScopeMetrics` that are counted while the edges are read.
_EDGE_COUNT_FIELDS = ("skipped_edges", "cross_tenant_edges", "untimed_edges", "ended_edges")


class InvalidScopesError(AnalyticsError):
    """Some scopes of a batch cannot be analysed. No message in `errors` quotes the graph."""

    code = ErrorCode.SCOPE_FAILED

    def __init__(self, errors: dict[Scope, str]) -> None:
        super().__init__(" ".join(dict.fromkeys(errors.values())))
        self.errors = errors


class CommunityClaims:
    """Assigns each `community_id` in the source to the first scope that has it.

    With `is_strict`, another scope with the same id is invalid. Otherwise it gets a new id.
    """

    def __init__(self, *, is_strict: bool) -> None:
        self.is_strict = is_strict
        self._scope_by_id: dict[str, Scope] = {}

    def claim_ids(self, ids: pa.Array, scope_indexes: Membership, scopes: Sequence[Scope]) -> Mask:
        """Claim each `ids[i]` for `scopes[scope_indexes[i]]`, and return a mask of conflicts."""
        encoded = ids.dictionary_encode()
        distinct_ids = encoded.dictionary.to_pylist()
        pair_keys = np.array(encoded.indices.fill_null(-1), np.int64) * len(scopes) + scope_indexes
        distinct_keys, key_indexes = np.unique(pair_keys, return_inverse=True)
        has_conflict = np.zeros(len(distinct_keys), np.bool_)
        for i, key in enumerate(distinct_keys.tolist()):
            id_index, scope_index = divmod(key, len(scopes))
            if id_index >= 0:
                scope = scopes[scope_index]
                first_scope = self._scope_by_id.setdefault(distinct_ids[id_index], scope)
                has_conflict[i] = first_scope != scope
        return has_conflict[key_indexes]


class BatchSource(Source):
    """The vertices of `scopes`, and the edges that have both endpoints in their own scope.

    With several scopes, each record batch has a `scope` column. The vertices must be read before
    the edges. At its end, a pass raises `InvalidScopesError` if any scope was invalid.

    Attributes:
        edge_counts: After the edges were read, each of `_EDGE_COUNT_FIELDS` for each scope.
        expires_at: After the edges were read, the timestamp for each scope from which the clock
            alone can change its result, or infinity.
    """

    def __init__(
        self,
        graph: Source,
        scoped_source: ScopedSource,
        scopes: Sequence[Scope],
        size: GraphSize,
        claims: CommunityClaims | None = None,
    ) -> None:
        self.selection = graph.selection
        self._graph = graph
        self._scoped_source = scoped_source
        self._scopes = scopes
        self._size = size
        self._claims = claims
        self._sorted_vertex_hashes: Hashes = np.empty(0, np.uint64)
        self._errors: dict[Scope, str] = {}
        self._reset_counts()

    @property
    def is_directed(self) -> bool:
        """Whether the edges of the whole graph are directed."""
        return self._graph.is_directed

    def estimate_graph_size(self) -> GraphSize:
        """Return the estimated size of the batch."""
        return self._size

    def iter_vertices(self, attributes: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """Yield the vertices with the attributes of the `ScanRequest`, ignoring `attributes`."""
        hash_chunks = [np.empty(0, np.uint64)]
        scope_index_chunks = [np.empty(0, np.int32)]
        for batch, scope_indexes in self._scoped_source.read_vertices(self._scopes):
            hash_chunks.append(combine_hashes(hash_strings(batch["_id"]), scope_indexes))
            scope_index_chunks.append(scope_indexes)
            batch = self._claim_community_ids(batch, scope_indexes)
            yield self._add_scope_column(batch, scope_indexes)
        hashes = np.concatenate(hash_chunks)
        order = np.argsort(hashes)
        self._sorted_vertex_hashes = hashes[order]
        repeated_rows = order[1:][np.diff(self._sorted_vertex_hashes) == 0]
        invalid_scopes = np.concatenate(scope_index_chunks)[repeated_rows]
        self._reject_scopes(invalid_scopes, "A vertex id occurs more than once.")
        self._raise_if_invalid()

    def iter_edges(
        self, attributes: Sequence[str] = (), *, mark_excluded: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """Yield the edges with the attributes of the `ScanRequest`, ignoring both arguments."""
        self._reset_counts()
        for batch, scope_indexes in self._scoped_source.read_edges(self._scopes):
            for message in pc.unique(batch["error"].drop_null()).to_pylist():
                has_error = pc.equal(batch["error"], message).fill_null(False)
                self._reject_scopes(scope_indexes[np.asarray(has_error)], message)
            is_expired = np.asarray(batch["has_ended"])
            self._count_edges("ended_edges", scope_indexes[is_expired])
            is_valid = ~is_expired & np.asarray(batch["error"].is_null())
            is_used = is_valid & self._has_endpoints(batch, scope_indexes)
            is_unmatched = is_valid & ~is_used
            if is_unmatched.any():
                self._count_unmatched_edges(batch.filter(is_unmatched), scope_indexes[is_unmatched])
            if not is_used.all():
                batch = batch.filter(is_used)
                scope_indexes = scope_indexes[is_used]
            self._count_edges("untimed_edges", scope_indexes[np.asarray(batch["time"].is_null())])
            np.fmin.at(self.expires_at, scope_indexes, self._compute_expiry_times(batch))
            yield self._add_scope_column(batch.drop_columns(EDGE_MARKS.names), scope_indexes)
        self._raise_if_invalid()

    def _claim_community_ids(
        self, vertices: pa.RecordBatch, scope_indexes: Membership
    ) -> pa.RecordBatch:
        """Return `vertices` with null for each `community_id` that another scope has claimed."""
        ids = vertices["community_id"]
        if self._claims is None or ids.null_count == len(ids):
            return vertices
        has_conflict = self._claims.claim_ids(ids, scope_indexes, self._scopes)
        if self._claims.is_strict:
            message = "A precomputed community_id also occurs in another scope."
            self._reject_scopes(scope_indexes[has_conflict], message)
        column_index = vertices.schema.get_field_index("community_id")
        unclaimed_ids = pc.if_else(has_conflict, None, ids)
        return vertices.set_column(column_index, "community_id", unclaimed_ids)

    def _has_endpoints(self, edges: pa.RecordBatch, scope_indexes: Membership) -> Mask:
        """Return a mask of the `edges` that have both endpoints in their own scope."""

        def has_endpoint(endpoint_column: str) -> Mask:
            hashes = combine_hashes(hash_strings(edges[endpoint_column]), scope_indexes)
            return find_hashes(self._sorted_vertex_hashes, hashes) >= 0

        return has_endpoint("_from") & has_endpoint("_to")

    def _count_unmatched_edges(self, edges: pa.RecordBatch, scope_indexes: Membership) -> None:
        """Count each of `edges` as cross-scope if both its endpoints exist, else as dangling."""
        endpoint_ids = pa.concat_arrays([edges["_from"], edges["_to"]])
        crosses_scopes = self._scoped_source.has_vertices(endpoint_ids).reshape(2, -1).all(axis=0)
        self._count_edges("cross_tenant_edges", scope_indexes[crosses_scopes])
        self._count_edges("skipped_edges", scope_indexes[~crosses_scopes])

    def _compute_expiry_times(self, edges: pa.RecordBatch) -> Scores:
        """Return for each of `edges` the earliest time at which its effect changes, or NaN."""
        selection = self.selection
        if selection.as_of:
            return np.full(len(edges), np.nan)
        clock = selection.clock.timestamp()
        last_seen = np.array(edges["time"])
        expiry_times = np.array(edges["ends_at"])
        if selection.window:
            expiry_times = np.fmin(expiry_times, last_seen + selection.window * SECONDS_PER_DAY)
        if selection.half_life:
            # The decayed weight of an edge with no time or a future one depends on the clock.
            expiry_times = np.where(last_seen <= clock, expiry_times, clock)
        for timestamps in (last_seen, np.array(edges["created"])):
            # Activity ignores a timestamp until it is at most a day in the future.
            activation_times = np.where(
                timestamps > clock + SECONDS_PER_DAY, timestamps - SECONDS_PER_DAY, np.nan
            )
            expiry_times = np.fmin(expiry_times, activation_times)
        return expiry_times

    def _add_scope_column(self, batch: pa.RecordBatch, scope_indexes: Membership) -> pa.RecordBatch:
        if len(self._scopes) == 1:
            return batch
        return batch.append_column("scope", encode_scopes(scope_indexes))

    def _reset_counts(self) -> None:
        scope_count = len(self._scopes)
        self.edge_counts = {name: np.zeros(scope_count, np.int64) for name in _EDGE_COUNT_FIELDS}
        self.expires_at = np.full(scope_count, np.inf)

    def _count_edges(self, field_name: str, scope_indexes: Membership) -> None:
        self.edge_counts[field_name] += np.bincount(scope_indexes, minlength=len(self._scopes))

    def _reject_scopes(self, scope_indexes: Membership, message: str) -> None:
        for index in np.unique(scope_indexes):
            self._errors.setdefault(self._scopes[index], message)

    def _raise_if_invalid(self) -> None:
        if self._errors:
            raise InvalidScopesError(self._errors)


def estimate_size(summaries: Sequence[ScopeSummary], graph_size: GraphSize) -> GraphSize:
    """Return the total size of `summaries`, assuming the mean text length of `graph_size`."""
    vertex_count = sum(summary.vertex_count for summary in summaries)
    edge_count = sum(summary.edge_count for summary in summaries)
    text_bytes = graph_size.text_bytes * vertex_count // max(graph_size.vertex_count, 1)
    return GraphSize(vertex_count, edge_count, text_bytes)
