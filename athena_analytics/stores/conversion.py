"""Conversion of tables that are not stored as partitions to an in-memory catalogue."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.regrouping import group_by_scope
from athena_analytics.analysis.scope_metrics import measure_scopes
from athena_analytics.scopes import OwnerAttribute, Partitioning, Scope
from athena_analytics.snapshot.blobs import BlobSpool, chain_readers
from athena_analytics.snapshot.catalogue import (
    Catalogue,
    CatalogueRoot,
    PartitionRef,
    ScopeEntry,
    write_catalogue,
)
from athena_analytics.snapshot.packing import PackedPartition, SnapshotWriter
from athena_analytics.snapshot.schema import SCHEMAS, TEXT, get_stage_table_name
from athena_analytics.snapshot.scope_batch import BatchTables, encode_scopes, split_batch
from athena_analytics.stores.run_record import RunRecord
from athena_analytics.stores.scope_records import extract_scope_metrics


def convert_legacy_result(record: RunRecord, legacy_result: PackedPartition) -> Catalogue:
    """Return a catalogue of `legacy_result`, which the run `record` stored: a scope per tenant."""
    tenant_attribute = record.selection.tenant_attribute if record.selection else None
    if tenant_attribute is None:
        return _build_single_scope_catalogue(record, legacy_result)
    entity_tenants = legacy_result.read_table("entities", ["scope"])[0].fill_null("")
    tenants = sorted(pc.unique(entity_tenants).to_pylist())
    if not any(tenants):  # Earlier releases accepted a tenant attribute that no vertex had.
        return _build_single_scope_catalogue(record, legacy_result)
    tables = BatchTables()
    for name in legacy_result.manifest.tables:
        rows = legacy_result.read_table(name)
        if name in SCHEMAS and name != "latest" and "scope" in rows.column_names:
            row_tenants = rows["scope"].cast(TEXT).fill_null("")
            scope_codes = encode_scopes(pc.index_in(row_tenants, pa.array(tenants, TEXT)))
            rows = rows.drop_columns("scope").append_column("scope", scope_codes)
        tables.append_rows(name, rows)
    scopes = [Scope(tenant) for tenant in tenants]
    return build_catalogue(record, tables, scopes, Partitioning(OwnerAttribute(tenant_attribute)))


def build_catalogue(
    record: RunRecord, tables: BatchTables, scopes: Sequence[Scope], partitioning: Partitioning
) -> Catalogue:
    """Split `tables`, whose scope codes index `scopes`, into partitions of the run `record`.

    The rows may be in any order. A row with a null code is dropped, as is a scope with no entity.
    """
    spool = BlobSpool()
    tables = group_by_scope(tables, len(scopes))
    writers = [SnapshotWriter(spool) for _ in scopes]
    split_batch(tables, writers)
    template = _make_entry_template(record, tables.table_names)
    # Readers recognise a result that was stored without its edges by `topic_counts` being None.
    has_edges = record.topic_counts is not None
    scope_metrics = measure_scopes(tables, len(scopes))
    entries = []
    for scope, writer, metrics in zip(scopes, writers, scope_metrics, strict=True):
        if not metrics.vertex_count:
            continue
        metrics = replace(
            metrics,
            weights_as_of=record.weights_as_of,
            backend=record.backend,
            backend_details=record.backend_details,
            topic_counts=metrics.topic_counts if has_edges else None,
        )
        entries.append(
            replace(template, scope=scope, partition=writer.finish_partition(), figures=metrics)
        )
    return write_catalogue(spool, CatalogueRoot(partitioning), entries, spool.read_blobs)


def _build_single_scope_catalogue(record: RunRecord, partition: PackedPartition) -> Catalogue:
    """Return a catalogue whose only scope has `partition`, without decoding it."""

    def read_parts(keys: Collection[str]) -> dict[str, bytes]:
        return {key: data for key in keys if (data := partition.fetch_part(key))}

    spool = BlobSpool()
    manifest = partition.manifest
    reference = PartitionRef(manifest.model_dump_json(), tuple(part.key for part in manifest.parts))
    entry = replace(_make_entry_template(record, list(manifest.tables)), partition=reference)
    return write_catalogue(
        spool, CatalogueRoot(), [entry], chain_readers(spool.read_blobs, read_parts)
    )


def _make_entry_template(record: RunRecord, table_names: Sequence[str]) -> ScopeEntry:
    """Return an entry for the run `record`, with no owner and no partition."""
    return ScopeEntry(
        scope=Scope(),
        partition=None,
        figures=extract_scope_metrics(record),
        context=record.dump_context(),
        updated_at=record.started_at.timestamp(),
        stages=tuple(name for name in record.stages if get_stage_table_name(name) in table_names),
    )
