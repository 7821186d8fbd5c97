"""Writes community ids, topic paths and bridge scores to the application's vertices."""

import threading
from collections.abc import Collection, Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import from_json

from athena_analytics.analysis.schemas import (
    TEXT,
    format_attribute_column,
    get_column_array,
    get_keys,
)
from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.hints import Hint, format_message
from athena_analytics.runtime.progress import Progress, ignore_progress
from athena_analytics.scopes import Partitioning, Scope
from athena_analytics.settings.selection import Selection
from athena_analytics.snapshot.catalogue import ScopeEntry
from athena_analytics.snapshot.packing import PackedPartition, SnapshotTables
from athena_analytics.sources.arangodb import cursor, errors
from athena_analytics.sources.arangodb.client import Client
from athena_analytics.sources.arangodb.errors import ArangoError
from athena_analytics.sources.source import Source
from athena_analytics.stores.arangodb import queries, schema
from athena_analytics.stores.arangodb.documents import WriteGuard
from athena_analytics.stores.arangodb.patching import Patch, Patcher, interleave_writes
from athena_analytics.stores.result_store import ReportingRun

# The lazy imports load numba, which the web process must not do when it forgets a scope.
lazy from athena_analytics.analysis.previous import compute_difference_mask
lazy from athena_analytics.sources.community_ids import canonicalize_ids
lazy from athena_analytics.sources.vertex_loading import load_vertices

_VERTICES_PER_CHUNK = 10_000  # The vertices of a collection that become patches at a time.
_VERTICES_PER_RECOUNT_QUERY = 1000
_RECOUNT_THREAD_COUNT = 2
_RESULT_COLUMNS = ["_id", "community_id", "is_bridge", "bridge_score", "scope"]
# The errors of a traversal along an edge into a collection that is not part of the graph.
_FOREIGN_COLLECTION_ERROR_NUMBERS = (
    errors.COLLECTION_NOT_IN_WITH,
    errors.COLLECTION_NOT_FOUND,
    errors.FORBIDDEN,
)


class _RecountAbortedError(Exception):
    """The server-side recount cannot be completed. The message is the reason, as a clause."""


def read_vertex_results(
    source: Source, tables: SnapshotTables, collections_without_paths: Collection[str]
) -> pa.Table:
    """Return the result attributes that the entities of `tables` now have in `source`.

    `subtopics` is copied from `tables` for a vertex whose `community_id` and `topic_path` are both
    as expected, and is null otherwise. Paths are not compared in `collections_without_paths`.
    """
    vertices = load_vertices(source, ["topic_path"], ignore_progress)
    entities = tables.read_table("entities", [*_RESULT_COLUMNS, "subtopics"])
    entity_indexes = pc.index_in(get_keys(vertices), get_keys(entities))
    expected = entities.take(entity_indexes.drop_null())
    actual = vertices.filter(entity_indexes.is_valid())
    actual_paths = canonicalize_ids(
        get_column_array(actual, format_attribute_column("topic_path")).storage.cast(TEXT)
    )
    collections = pc.replace_substring_regex(actual["_id"], "/.*", "")
    is_exempt = np.asarray(pc.is_in(collections, pa.array(list(collections_without_paths), TEXT)))
    is_mismatch = compute_difference_mask(actual_paths, _format_topic_paths(expected)) & ~is_exempt
    is_mismatch |= compute_difference_mask(actual["community_id"], expected["community_id"])
    subtopics = expected["subtopics"].take(pa.array(np.arange(len(is_mismatch)), mask=is_mismatch))
    return actual.select(_RESULT_COLUMNS).append_column("subtopics", subtopics)


class VertexWriter:
    """Writes to each vertex the result attributes that differ from its scope's partition.

    Args:
        client: Sends the queries.
        run: Receives the number of written vertices, the timing and the warnings.
        selection: Must list its collections explicitly.
        partitioning: The graph's owner attributes.
        rejecting_schemas: The collections whose schema rejects `topic_path`, each with a digest of
            that schema. The attribute is tried again once the digest has changed.
        guard: Called before each write, and raises to abort the writing.
        progress: Called between batches.
        stop_requested: Once it is set, the server-side recount is skipped.
    """

    def __init__(
        self,
        client: Client,
        run: ReportingRun,
        selection: Selection,
        partitioning: Partitioning,
        rejecting_schemas: dict[str, str],
        guard: WriteGuard,
        progress: Progress,
        stop_requested: threading.Event,
    ) -> None:
        self._client = client
        self._run = run
        self._selection = selection
        self._owner_attributes = partitioning.attributes
        self._progress = progress
        self._stop_requested = stop_requested
        # A vertex that belongs to several scopes cannot hold the result of each.
        self.collections = () if partitioning.shares_vertices else selection.vertex_collections
        self._patchers = [Patcher(client, collection, guard) for collection in self.collections]
        self.rejecting_schemas = {
            collection: digest
            for collection, digest in rejecting_schemas.items()
            if collection in self.collections
            and schema.read_schema_digest(client, collection) == digest
        }
        self._written_count = 0
        self._recounted_count = 0
        self._written_ids: list[pa.Array] = []
        self._keys_to_recount: dict[Patcher, list[str]] = {}
        self._can_recount = client.settings.bridge_pass == "aql" and not selection.uses_time

    def write_vertices(
        self,
        entries: Sequence[ScopeEntry],
        partitions: Sequence[PackedPartition],
        previously_written_scopes: Set[Scope],
    ) -> None:
        """Write each vertex of `entries` at most once, then recount changed scores on the server.

        Args:
            entries: The scopes to write.
            partitions: The partition of each of `entries`.
            previously_written_scopes: The scopes in which any vertex has a result attribute. The
                vertices of other scopes need no comparison.
        """
        expected = pa.concat_tables(
            self._read_expected_values(entry, partition, entry.scope in previously_written_scopes)
            for entry, partition in zip(entries, partitions, strict=True)
        )
        self._written_ids = []
        self._keys_to_recount = {patcher: [] for patcher in self._patchers}
        tasks = {
            patcher: self._write_rows(patcher, rows)
            for patcher, rows in self._split_by_collection(expected)
        }
        written_count = 0
        self._progress("storing vertices", written_count)
        for updated_count in interleave_writes(tasks):
            written_count += updated_count
            self._progress("storing vertices", written_count)
        try:
            with self._run.measure_time("bridges"):
                self._recount_bridges()
        except _RecountAbortedError as reason:
            self._can_recount = False
            self._run.add_warning(
                f"The server-side recount of bridge scores was skipped because {reason}"
            )
        self._written_count += pc.count_distinct(pa.chunked_array(self._written_ids, TEXT)).as_py()

    def update_run_record(self) -> None:
        """Add the number of written vertices, and any warnings, to the run's record."""
        self._run.update_record(written=self._written_count)
        if not self.collections:
            self._run.add_warning(
                "Only edges have owner attributes, so no result is written to the vertices."
            )
        if self.rejecting_schemas:
            self._run.add_warning(
                f"The schema of {', '.join(sorted(self.rejecting_schemas))} rejects `topic_path`, "
                "so only the other attributes were written to those vertices. Queries and exports "
                "still return their topic paths."
            )

    def _read_expected_values(
        self, entry: ScopeEntry, partition: PackedPartition, was_written: bool
    ) -> pa.Table:
        """Return the entities of `partition`, with boolean columns that control their writing."""
        entities = partition.read_table(
            "entities", ["_id", "community_id", "subtopics", "bridge_score"]
        )
        # The server cannot tell which edges had expired, or which a previous run's settings kept.
        is_from_current_run = entry.updated_at == self._run.record.started_at.timestamp()
        has_expired_edges = entry.figures.ended_edges > 0
        # A scope has this digest only if it did not change while it was read.
        was_read_consistently = entry.settings_digest is not None
        needs_recount = (
            self._can_recount
            and is_from_current_run
            and not has_expired_edges
            and not was_read_consistently
        )
        flags = {
            "writes_id": entry.figures.backend != "precomputed",
            "needs_recount": needs_recount,
            "was_written": was_written,
        }
        for name, value in flags.items():
            entities = entities.append_column(name, pa.repeat(value, len(entities)))
        return entities

    def _split_by_collection(self, expected: pa.Table) -> list[tuple[Patcher, pa.Table]]:
        """Return each collection's rows of `expected`, with a `_key` column, largest first."""
        groups = []
        for patcher in self._patchers:
            prefix = f"{patcher.collection}/"
            rows = expected.filter(pc.starts_with(expected["_id"], prefix)).combine_chunks()
            keys = pc.utf8_slice_codeunits(rows["_id"], len(prefix))
            groups.append((patcher, rows.append_column("_key", keys)))
        return sorted(groups, key=lambda group: len(group[1]), reverse=True)

    def _write_rows(self, patcher: Patcher, rows: pa.Table) -> Iterator[int]:
        """Write the differences from `rows`, and yield the vertices updated by each step."""
        for start in range(0, len(rows), _VERTICES_PER_CHUNK):
            patches = self._compute_patches(patcher, rows.slice(start, _VERTICES_PER_CHUNK))
            yield 0  # Lets the caller report progress, or switch to another collection.
            yield from self._apply_patches(patcher, patches)

    def _compute_patches(self, patcher: Patcher, rows: pa.Table) -> list[Patch]:
        """Return the patches that make the vertices equal to `rows`.

        The server compares the vertices that may already have result attributes. The keys of
        vertices whose new score needs a recount are queued for it.
        """
        keys = rows["_key"].to_pylist()
        community_ids = _parse_json_column(rows["community_id"])
        paths = _parse_json_column(_format_topic_paths(rows))
        scores = rows["bridge_score"].to_pylist()
        writes_id = rows["writes_id"].to_pylist()
        needs_recount = rows["needs_recount"].to_pylist()
        rows_to_compare = []
        differences = []
        for key, community_id, path, score, was_written in zip(
            keys, community_ids, paths, scores, rows["was_written"].to_pylist(), strict=True
        ):
            if was_written:
                rows_to_compare.append((key, community_id, path, score))
            else:
                differences.append((key, community_id is not None, path is not None, score > 0))
        if rows_to_compare:
            query = queries.make_stale_vertices_query(patcher.collection, rows_to_compare)
            differences += cursor.fetch_rows(self._client, query)
        index_by_key = {key: index for index, key in enumerate(keys)}
        patches = []
        for key, id_differs, path_differs, score_differs in differences:
            index = index_by_key[key]
            patch = {"_key": key}
            if id_differs and writes_id[index]:
                patch["community_id"] = community_ids[index]
            if path_differs:
                patch["topic_path"] = paths[index]
            if score_differs:
                patch |= _make_bridge_attributes(scores[index])
                if needs_recount[index]:
                    self._keys_to_recount[patcher].append(key)
            patches.append(patch)
        return patches

    def _apply_patches(self, patcher: Patcher, patches: list[Patch]) -> Iterator[int]:
        """Apply `patches`, and yield the number of vertices that each query updated.

        `topic_path` is omitted once the collection's schema has rejected a patch.
        """
        collection = patcher.collection
        if collection in self.rejecting_schemas:
            patches = [
                {name: value for name, value in patch.items() if name != "topic_path"}
                for patch in patches
            ]
        nonempty_patches = [patch for patch in patches if len(patch) > 1]  # Each has a `_key`.
        try:
            for keys in patcher.apply_patches(nonempty_patches):
                self._written_ids.append(pa.array([f"{collection}/{key}" for key in keys], TEXT))
                yield len(keys)
        except ArangoError as error:
            is_schema_error = error.error_number == errors.SCHEMA_VALIDATION_FAILED
            if not (is_schema_error and any("topic_path" in patch for patch in patches)):
                raise
            self.rejecting_schemas[collection] = schema.read_schema_digest(self._client, collection)
            yield from self._apply_patches(patcher, patches)

    def _recount_bridges(self) -> None:
        """Recount the queued bridge scores on the server, and correct those that differ."""
        with ThreadPoolExecutor(_RECOUNT_THREAD_COUNT, "arango-recount") as pool:
            for patcher, keys in self._keys_to_recount.items():
                key_batches = batched(keys, _VERTICES_PER_RECOUNT_QUERY, strict=False)
                query_scores = partial(self._query_bridge_scores, patcher.collection)
                for rows in pool.map(query_scores, key_batches, buffersize=_RECOUNT_THREAD_COUNT):
                    patches = [
                        {"_key": key, **_make_bridge_attributes(score)}
                        for key, score, is_stale in rows
                        if is_stale
                    ]
                    for _ in self._apply_patches(patcher, patches):
                        self._progress("scoring bridges", self._recounted_count)
                    self._recounted_count += len(rows)

    def _query_bridge_scores(self, collection: str, keys: Sequence[str]) -> list[list[Any]]:
        """Return `[key, score, is_stale]` for `keys`, halving a batch that exceeds a limit."""
        self._progress("scoring bridges", self._recounted_count)
        if self._stop_requested.is_set():
            raise _RecountAbortedError("the run is stopping.")
        query = queries.make_bridge_score_query(
            collection, keys, self._selection, self._owner_attributes
        )
        try:
            return cursor.fetch_rows(self._client, query)
        except ArangoError as error:
            if error.error_number in _FOREIGN_COLLECTION_ERROR_NUMBERS:
                details = error.format_redacted_message() if self._owner_attributes else str(error)
                raise _RecountAbortedError(
                    f"an edge refers to a collection outside the graph: {details}"
                ) from None
            if error.error_number not in (errors.QUERY_KILLED, errors.RESOURCE_LIMIT):
                raise
            if len(keys) == 1:
                raise _make_query_limit_error(collection, keys[0], error) from None
        # The cost is proportional to degree, so one hub can account for most of a batch.
        middle = len(keys) // 2
        first_half = self._query_bridge_scores(collection, keys[:middle])
        return first_half + self._query_bridge_scores(collection, keys[middle:])


def _make_query_limit_error(collection: str, key: str, cause: ArangoError) -> AnalyticsError:
    """Return the exception for the vertex `key`, whose recount alone failed with `cause`."""
    if cause.error_number == errors.QUERY_KILLED:
        code = ErrorCode.TIMEOUT
        setting = "query_seconds"
        problem = "exceeded the query time limit."
    else:
        code = ErrorCode.OUT_OF_MEMORY
        setting = "query_memory"
        problem = "exceeded the query memory limit."
    hints = (Hint("raise {}", setting), Hint("set {}", "bridge_pass", "local"))
    message = f"Recounting the bridge score of {collection}/{key} {problem}"
    redacted_message = f"Recounting the bridge score of a vertex of {collection} {problem}"
    error = AnalyticsError(message, *hints, code=code)
    return error.with_redacted_message(format_message(redacted_message, hints))


def _format_topic_paths(entities: pa.Table) -> pa.ChunkedArray:
    """Return the `topic_path` of each of `entities` as compact JSON: its id, then its subtopics."""
    comma = pa.scalar(",", TEXT)
    empty = pa.scalar("", TEXT)
    subtopics = pc.binary_join(entities["subtopics"].cast(pa.list_(TEXT)), comma)
    separators = pc.if_else(pc.equal(subtopics, empty), empty, comma)
    return pc.binary_join_element_wise(
        pa.scalar("[", TEXT),
        entities["community_id"],
        separators,
        subtopics,
        pa.scalar("]", TEXT),
        empty,
    )


def _parse_json_column(strings: pa.ChunkedArray) -> list[Any]:
    """Return the value of each JSON string in `strings`, or None for a null."""
    items = ",".join(strings.fill_null("null").to_pylist())
    return list(from_json(f"[{items}]"))


def _make_bridge_attributes(score: int) -> Patch:
    return {"is_bridge": score > 0, "bridge_score": score}
