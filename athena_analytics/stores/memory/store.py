"""An in-memory `ResultStore`, which keeps the entities and the topics as Arrow tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from athena_analytics.analysis.regrouping import assign_scopes
from athena_analytics.analysis.schemas import STORED_ENTITIES, get_column_array
from athena_analytics.analysis.topic_tree import (
    AFFINITY_METHOD,
    GROUPED_BY_KEY,
    HAS_SEMANTIC_EDGES_KEY,
)
from athena_analytics.scopes import Partitioning, Scope
from athena_analytics.settings.embeddings import MODEL_KEY
from athena_analytics.snapshot.packing import PackedPartition, open_partitions
from athena_analytics.snapshot.schema import TOPICS
from athena_analytics.snapshot.scope_batch import BatchTables, encode_scopes, replace_column
from athena_analytics.stores.conversion import build_catalogue
from athena_analytics.stores.result_store import Head, ReportingRun, ResultStore, ResultUpdate
from athena_analytics.stores.run_record import RunRecord


@dataclass(frozen=True)
class MemoryResult:
    """A result in memory. The defaults describe an empty result.

    Attributes:
        record: The record of the run that produced it.
        next_id: The high-water mark of topic ids.
        entities: The entities, with the schema `STORED_ENTITIES`.
        topics: The topics, with the schema `TOPICS`.
        scopes: The scopes that the scope codes of both tables index.
        partitioning: The attributes that name the owners.
        method: The values of `METHOD_KEYS`, combined over all scopes.
    """

    record: RunRecord | None = None
    next_id: int = 0
    entities: pa.Table = field(default_factory=STORED_ENTITIES.empty_table)
    topics: pa.Table = field(default_factory=TOPICS.empty_table)
    scopes: Sequence[Scope] = ()
    partitioning: Partitioning = field(default_factory=Partitioning)
    method: dict[str, Any] = field(default_factory=dict)


class MemoryResultStore(ResultStore):
    """A store for one run, which reads `result` as its previous result and then replaces it."""

    keeps_edges = False

    def __init__(self, result: MemoryResult) -> None:
        super().__init__(disk_cache=None)
        self.result = result
        self._head = Head(None, result.next_id, None, lambda _: {})
        if result.record:
            tables = BatchTables()
            tables.append_rows("entities", result.entities)
            tables.append_rows("topics", result.topics)
            tables = assign_scopes(tables, get_column_array(result.entities, "scope"))
            catalogue = build_catalogue(result.record, tables, result.scopes, result.partitioning)
            self._head = Head(
                result.record, result.next_id, catalogue.replicas, catalogue.read_blobs
            )

    def read_head(self) -> Head:
        return self._head

    def commit_update(self, update: ResultUpdate, run: ReportingRun) -> None:
        catalogue = update.catalogue
        reference_by_scope = {
            entry.scope: entry.partition for entry in catalogue.list_entries() if entry.partition
        }
        partitions = open_partitions(list(reference_by_scope.values()), catalogue.read_blobs)
        self.result = MemoryResult(
            run.finalize_record(),
            update.next_id,
            _concatenate_tables(partitions, "entities", STORED_ENTITIES),
            _concatenate_tables(partitions, "topics", TOPICS),
            list(reference_by_scope),
            catalogue.root.partitioning,
            _combine_methods([entry.figures.backend_details for entry in catalogue.list_entries()]),
        )


def _combine_methods(scope_details: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the `METHOD_KEYS` of `scope_details`. The model is None unless all have the same."""
    models = {details.get(MODEL_KEY) for details in scope_details}
    return {
        GROUPED_BY_KEY: AFFINITY_METHOD,
        MODEL_KEY: models.pop() if len(models) == 1 else None,
        HAS_SEMANTIC_EDGES_KEY: any(
            details.get(HAS_SEMANTIC_EDGES_KEY) for details in scope_details
        ),
    }


def _concatenate_tables(
    partitions: Sequence[PackedPartition], name: str, schema: pa.Schema
) -> pa.Table:
    """Concatenate the table `name` of `partitions`, with each one's index as its scope code."""
    chunks = [partition.read_table(name, schema.names) for partition in partitions]
    scope_indices = np.repeat(np.arange(len(chunks)), list(map(len, chunks)))
    rows = pa.concat_tables([schema.empty_table(), *chunks])
    return replace_column(rows, "scope", encode_scopes(scope_indices))
