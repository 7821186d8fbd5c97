"""Helpers that store a result with valid checksums, but with contents that no run would produce."""

import threading
from contextlib import closing

import pyarrow as pa

from athena_analytics.pipeline.active_run import ActiveRun
from athena_analytics.pipeline.commit import StoredResult
from athena_analytics.scopes import ALL_SCOPES, Partitioning, Scope
from athena_analytics.snapshot.blobs import BlobSpool
from athena_analytics.snapshot.catalogue import ScopeEntry
from athena_analytics.snapshot.packing import SnapshotWriter
from athena_analytics.stores.run_record import RunRecord
from athena_analytics.stores.scope_records import extract_scope_metrics
from tests.support.common import open_state_storage
from tests.support.stored_bytes import read_partitions

_DEADLINE_SECONDS = 600
_UNCOPIED_FIELDS = {"id", "state", "fingerprint", "finished_at"}


def store_tables(storage, tables, template_record=None, next_id=0):
    """Commit `tables` to `storage` as the only scope of a new run, with the given `next_id`.

    The run's record is a copy of `template_record`, apart from `_UNCOPIED_FIELDS`.
    """
    record = RunRecord(
        **{name: value for name, value in template_record or () if name not in _UNCOPIED_FIELDS}
    )
    with closing(storage.log.acquire_lease(record)) as lease, closing(BlobSpool()) as spool:
        writer = SnapshotWriter(spool)
        for name, rows in tables.items():
            writer.append_rows(name, rows)
        entry = ScopeEntry(
            Scope(),
            writer.finish_partition(),
            extract_scope_metrics(record),
            record.dump_context(),
            record.started_at.timestamp(),
            tuple(record.stages),
        )
        run = ActiveRun(lease, _DEADLINE_SECONDS, threading.Event(), None)
        stored_result = StoredResult.from_store(storage.results, ALL_SCOPES)
        stored_result.commit_entries(run, spool, Partitioning(), [entry], next_id)
        lease.finish_run(run.final_record)


def set_entity_value(state_path, vertex_id, column, value):
    """Set `column` of the entity `vertex_id` to `value` in the state file `state_path`.

    A `community_id` is JSON text. Setting `_id` to None deletes the entity.
    """
    storage = open_state_storage(state_path)
    [partition] = read_partitions(storage.results).values()
    tables = {name: partition.read_table(name) for name in partition.manifest.tables}
    rows = tables["entities"].to_pylist()
    for row in rows:
        if row["_id"] == vertex_id:
            row[column] = value
    remaining_rows = [row for row in rows if row["_id"]]
    tables["entities"] = pa.Table.from_pylist(remaining_rows, tables["entities"].schema)
    head = storage.results.read_head()
    store_tables(storage, tables, head.record, head.next_id)
