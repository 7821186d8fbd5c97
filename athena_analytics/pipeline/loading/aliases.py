"""Loading of aliases: pairs of ids that the graph's owner has confirmed to be the same entity."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import structlog

from athena_analytics.graph.id_index import IdIndex
from athena_analytics.graph.types import Vertices
from athena_analytics.snapshot.scope_batch import decode_scopes
from athena_analytics.sources.edges import EDGES
from athena_analytics.sources.source import Source

_MAX_LOGGED_PAIRS = 10
# The apostrophe that `duplicates --out` puts before an id that a spreadsheet would evaluate.
_FORMULA_ESCAPE = r"^'(\s*[=+\-@]|[\t\r])"


class Aliases(NamedTuple):
    """The `positions` of the vertices with aliases, and the min position in the group of each."""

    positions: Vertices
    representatives: Vertices

    def to_column(self, start: int, stop: int) -> pa.Array:
        """Return the column `alias_of` for the positions `start:stop`."""
        alias_of = np.full(stop - start, -1, np.int32)
        is_in_range = (self.positions >= start) & (self.positions < stop)
        alias_of[self.positions[is_in_range] - start] = self.representatives[is_in_range]
        return pa.array(alias_of, mask=alias_of < 0)


def read_aliases(
    source: Source | None,
    vertices: Iterable[pa.RecordBatch],
    warn: Callable[[str], None],
    *,
    is_scoped: bool,
) -> Aliases:
    """Return the alias groups of `vertices`. A pair applies in every scope that has both its ids.

    Args:
        source: A source whose edges are the alias pairs, or None if there are none.
        vertices: Batches with the columns `_id` and `scope`, sorted by key.
        warn: Receives a warning if a pair has an unknown id.
        is_scoped: Suppresses that warning, since the id may be in a scope outside `vertices`.
    """
    if source is None:
        return Aliases(np.empty(0, np.int32), np.empty(0, np.int32))
    edges = pa.Table.from_batches(source.iter_edges(), EDGES)
    pairs = pa.table(
        {
            name: pc.replace_substring_regex(edges[name], _FORMULA_ESCAPE, r"\1")
            for name in ("_from", "_to")
        }
    )
    ids = pa.chunked_array(pairs["_from"].chunks + pairs["_to"].chunks, pairs["_to"].type).unique()
    occurrences = _find_occurrences(ids, vertices)

    matches = pa.table({name: pc.index_in(pairs[name], ids) for name in pairs.column_names})
    matches = matches.append_column("pair", [np.arange(len(pairs))])
    for endpoint, position_column in (("_from", "first"), ("_to", "second")):
        keys = [endpoint, "scope"] if "scope" in matches.column_names else [endpoint]
        endpoints = occurrences.rename_columns([endpoint, "scope", position_column])
        matches = matches.join(endpoints, keys, join_type="inner")

    is_unmatched = ~np.isin(np.arange(len(pairs)), matches["pair"])
    if not is_scoped and is_unmatched.any():
        # The warning is stored in the record, so it must not name a possibly erased entity.
        warn(
            f"Pairs of aliases with an unknown id were ignored: {is_unmatched.sum():,}. "
            f"The log lists up to {_MAX_LOGGED_PAIRS} of them."
        )
        logged_pairs = pairs.filter(is_unmatched)[:_MAX_LOGGED_PAIRS].to_pylist()
        structlog.get_logger().warning("aliases with an unknown id", pairs=logged_pairs)
    position_pairs = np.array([matches["first"], matches["second"]], np.int32)
    return _group_aliases(position_pairs[:, position_pairs[0] != position_pairs[1]])


def _find_occurrences(ids: pa.Array, vertices: Iterable[pa.RecordBatch]) -> pa.Table:
    """Return the index in `ids`, the scope and the position of each of `vertices` in `ids`."""
    id_index = IdIndex(ids)
    chunks = [pa.table(dict.fromkeys(("id", "scope", "position"), np.empty(0, np.int32)))]
    offset = 0
    for batch in vertices:
        indexes = id_index.find_positions(batch["_id"])
        rows = np.flatnonzero(indexes >= 0).astype(np.int32)
        scopes = decode_scopes(batch["scope"].take(rows))
        chunks.append(pa.table({"id": indexes[rows], "scope": scopes, "position": offset + rows}))
        offset += len(batch)
    return pa.concat_tables(chunks)


def _group_aliases(position_pairs: Vertices) -> Aliases:
    """Return the connected components of the (2, n) `position_pairs`, since aliases are transitive.

    Each round hooks the larger root of every pair onto the smaller, and then compresses the paths.
    """
    positions, endpoints = np.unique(position_pairs, return_inverse=True)
    endpoints = endpoints.reshape(position_pairs.shape)
    parents = np.arange(len(positions))
    while (parents[endpoints[0]] != parents[endpoints[1]]).any():
        roots = parents[endpoints]
        np.minimum.at(parents, roots.max(axis=0), roots.min(axis=0))
        while (parents != parents[parents]).any():
            parents = parents[parents]
    return Aliases(positions, positions[parents])
