"""Comparison of the current result with the stored one, which produces the history tables."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.edge_changes import BYTES_PER_EDGE, count_edge_changes
from athena_analytics.analysis.entity_changes import limit_listed_changes, sum_counts
from athena_analytics.analysis.entity_hashes import EntityHashes
from athena_analytics.analysis.erasure import erase_deleted_values
from athena_analytics.analysis.history import (
    add_current_activity,
    append_activity_columns,
    build_history_rows,
    measure_activity,
)
from athena_analytics.analysis.topic_changes import add_label_names, find_topic_changes
from athena_analytics.errors import CorruptDataError
from athena_analytics.pipeline.backends.backend import BackendResult, RunContext
from athena_analytics.snapshot.history_schema import (
    ACTIVITY,
    CHANGES,
    HISTORY_SCHEMAS,
    LATEST_MENTIONS,
    concatenate_with_schema,
)
from athena_analytics.snapshot.packing import PART_BYTES
from athena_analytics.snapshot.scope_batch import decode_scopes, encode_scopes
from athena_analytics.stores.run_record import apply_retention

_MIN_CHUNK_ROWS = 4096
_MAX_MEMORY_FRACTION = 0.25  # For comparing the edges.


def write_history_tables(
    context: RunContext, result: BackendResult, edge_count: int
) -> dict[str, int] | None:
    """Add the `HISTORY_SCHEMAS` tables for `result` to the snapshot of `context`.

    `edge_count` is the number of edges in that snapshot.

    Returns:
        The number of changes of each kind, or None if the batch has no stored result.
    """
    current_tables = context.snapshot.to_reader()
    previous_tables = context.previous_run.tables
    context.run.report_progress("comparing")
    clock = context.source.selection.clock.timestamp()
    mentions = measure_activity(current_tables, result.topics, clock)
    entity_changes = result.compute_movement() if context.previous_run.record else None
    flows = entity_changes.flows if entity_changes else None
    previous_activity = previous_tables.read_table("activity")
    previous_topics = append_activity_columns(context.previous_run.topics, previous_activity)
    topics = add_current_activity(result.topics, mentions, previous_topics, flows)
    if topics["last"].null_count < len(topics):
        context.snapshot.append_rows("activity", topics.select(ACTIVITY.names))
    previous_latest = previous_tables.read_table("latest")
    context.snapshot.append_rows(
        "latest", _update_latest_mentions(context, previous_latest, topics)
    )
    if entity_changes is None:
        return None

    topic_changes = find_topic_changes(previous_topics, topics, entity_changes.flows)
    changes = limit_listed_changes(pa.concat_tables([topic_changes, entity_changes.changes]))
    with suppress(CorruptDataError):  # This run replaces damaged edges.
        changes = pa.concat_tables([changes, _compare_edges(context, edge_count)])
    new_rows_by_table = {
        "changes": add_label_names(changes, previous_topics, topics),
        "history": build_history_rows(previous_topics, topics, topic_changes),
        "moves": entity_changes.moves,
    }
    # A result without `latest` is in a legacy format, which kept deleted entities. The history of a
    # scope may come from a differently partitioned result, whose labels have other scopes' names.
    current_values = None
    if entity_changes.requires_erasure or not len(previous_latest) or context.is_scoped:
        current_values = EntityHashes(
            current_tables.read_batches("entities", ["_id", "name", "scope"])
        )
    _append_to_retained_rows(context, new_rows_by_table, current_values)
    return {row["kind"]: row["count"] for row in sum_counts(changes, "kind").to_pylist()}


def _compare_edges(context: RunContext, edge_count: int) -> pa.Table:
    """Return `count_edge_changes` for `context`, whose snapshot has `edge_count` edges.

    There are no rows if either snapshot lacks its edges, or if they would take too much memory.
    """
    previous_tables = context.previous_run.tables
    previous_record = context.previous_run.record
    assert previous_record
    previous_count = previous_record.edge_count or 0
    if context.scope_count > 1:  # The record is that of one scope.
        previous_count = len(previous_tables.read_table("edges", ["source"]))
    counts = previous_count, edge_count
    tables = previous_tables, context.snapshot.to_reader()
    has_edges = all(
        not count or any(map(len, snapshot.read_batches("edges", ["source"])))
        for count, snapshot in zip(counts, tables, strict=True)
    )
    if (
        not has_edges
        or BYTES_PER_EDGE * sum(counts) > _MAX_MEMORY_FRACTION * context.settings.memory_limit
    ):
        return concatenate_with_schema(CHANGES)
    return count_edge_changes(*tables, counts, context.scope_count)


def _append_to_retained_rows(
    context: RunContext,
    new_rows_by_table: dict[str, pa.Table],
    current_values: EntityHashes | None,
) -> None:
    """Write each table's rows of the retained runs, chunk by chunk, and then its new rows."""
    keep_runs = context.settings.keep_runs
    retained_runs = apply_retention(context.run_log.list_runs(2 * keep_runs + 1), keep_runs)
    retained_ids = pa.array([run.id for run in retained_runs])
    for name, new_rows in new_rows_by_table.items():
        retained_chunks = (
            pa.table(batch.filter(pc.is_in(batch["run_id"], retained_ids)))
            for batch in context.previous_run.tables.read_batches(name)
        )
        new_rows = new_rows.set_column(0, "run_id", pa.repeat(context.run.record.id, len(new_rows)))
        for chunks in _group_small_chunks(chain(retained_chunks, [new_rows])):
            # A dictionary keeps strings that no row uses, so a chunk that changes is decoded.
            is_unchanged = (
                current_values is None and len(chunks) == 1 and chunks[0].nbytes <= PART_BYTES
            )
            rows = (
                chunks[0]
                if is_unchanged
                else concatenate_with_schema(HISTORY_SCHEMAS[name], *chunks)
            )
            if current_values is not None:
                rows = erase_deleted_values(rows, current_values)
            context.snapshot.append_rows(name, rows)


def _group_small_chunks(chunks: Iterable[pa.Table]) -> Iterator[list[pa.Table]]:
    """Yield the non-empty `chunks` in groups of at least `_MIN_CHUNK_ROWS` rows, except the last.

    Otherwise a small graph would accumulate hundreds of chunks, each with a fixed overhead.
    """
    group: list[pa.Table] = []
    for chunk in filter(len, chunks):
        group.append(chunk)
        if sum(map(len, group)) >= _MIN_CHUNK_ROWS:
            yield group
            group = []
    if group:
        yield group


def _update_latest_mentions(context: RunContext, latest: pa.Table, topics: pa.Table) -> pa.Table:
    """Return `latest` with a new row for each scope whose last mention in `topics` has changed."""
    scope_count = context.scope_count
    last_mentions = np.full(scope_count, np.nan)
    np.fmax.at(last_mentions, decode_scopes(topics["scope"]), np.array(topics["last"], np.float64))
    rows_by_scope: list[list[dict[str, Any]]] = [[] for _ in range(scope_count)]
    for index, row in zip(decode_scopes(latest["scope"]), latest.to_pylist(), strict=True):
        rows_by_scope[index].append(row)
    scope_codes = encode_scopes(np.arange(scope_count)).to_pylist() if scope_count > 1 else [None]

    previous_record = context.previous_run.record
    read_at = context.run.record.started_at.timestamp()
    all_rows = []
    for code, rows, timestamp in zip(
        scope_codes, rows_by_scope, last_mentions.tolist(), strict=True
    ):
        mention = None if math.isnan(timestamp) else timestamp
        if not rows and previous_record:
            rows.append({"read_at": previous_record.started_at.timestamp(), "mention": None})
        if not rows or rows[-1]["mention"] != mention:
            rows.append({"read_at": read_at, "mention": mention})
        all_rows += [row | {"scope": code} for row in rows[-context.settings.keep_runs :]]
    return pa.Table.from_pylist(all_rows, LATEST_MENTIONS)
