"""The `forget` operation, which removes scopes from the stored result without reading the graph."""

import threading
from contextlib import closing

from pydantic import Field

from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.hints import Hint
from athena_analytics.pipeline.active_run import ActiveRun
from athena_analytics.pipeline.commit import StoredResult
from athena_analytics.pipeline.failures import to_analytics_error
from athena_analytics.queries.responses import OwnerFields, QueryResponse
from athena_analytics.queries.text import Table, TextBlocks, format_count
from athena_analytics.scopes import ScopeFilter
from athena_analytics.snapshot.blobs import BlobSpool
from athena_analytics.snapshot.catalogue import Catalogue, ScopeEntry
from athena_analytics.stores.result_store import ResultStore, Storage, require_result
from athena_analytics.stores.run_record import RunRecord
from athena_analytics.stores.scope_records import aggregate_scope_metrics

# The fields that the record of a `forget` copies from that of the stored result.
_INHERITED_FIELDS = ("backend", "graph", "selection", "directed", "weights_as_of")


class ForgottenScope(OwnerFields):
    """A scope that was removed from the stored result, and its size."""

    vertex_count: int
    edge_count: int


class Forgotten(QueryResponse):
    """The scopes that `forget` removed."""

    items: list[ForgottenScope] = Field(description="Empty if no stored scope matched.")

    def render_blocks(self) -> TextBlocks:
        """Yield the number of removed scopes, and a table of them."""
        yield f"Removed {format_count(len(self.items), 'scope')} from the stored result."
        rows = [(item.tenant, item.user, item.vertex_count, item.edge_count) for item in self.items]
        yield Table("Removed", ["tenant", "user", "vertices", "edges"], rows)


def forget_scopes(storage: Storage, scope_filter: ScopeFilter, deadline: float) -> Forgotten:
    """Remove the scopes that match `scope_filter` from `storage`, within `deadline` seconds.

    Raises:
        UsageError: If `scope_filter` is empty, or does not fit the stored partitioning.
        LeaseHeldError: If a run is active.
    """
    if not scope_filter.is_restrictive:
        raise UsageError(
            "`forget` requires a tenant or a user",
            Hint("pass {}", "tenant"),
            Hint("{}", "user", conjunction=" or "),
        )
    require_result(storage.results.read_record())
    storage.results.release_disk_space()
    with closing(storage.log.acquire_lease(RunRecord(operation="forget"))) as lease:
        run = ActiveRun(lease, deadline, threading.Event(), None)
        try:
            with run:
                removed_entries = _remove_scopes(run, storage.results, scope_filter)
        except Exception as exception:
            error = to_analytics_error(exception)
            lease.finish_run(
                run.record.to_finished("failed", error.format_redacted_message(), code=error.code)
            )
            raise error from None
        lease.finish_run(run.final_record or run.finalize_record())
    return Forgotten(items=[_to_forgotten_scope(entry) for entry in removed_entries])


def _remove_scopes(
    run: ActiveRun, store: ResultStore, scope_filter: ScopeFilter
) -> list[ScopeEntry]:
    """Commit a catalogue without the entries that match `scope_filter`, and return those."""
    stored = StoredResult.from_store(store, scope_filter)
    previous_record = require_result(stored.head.record)
    catalogue = stored.catalogue
    _validate_scope_filter(scope_filter, catalogue)
    removed_entries = catalogue.list_entries(scope_filter)
    retained_entries = stored.list_unselected_entries()
    run.update_record(**{name: getattr(previous_record, name) for name in _INHERITED_FIELDS})
    run.update_record(
        **aggregate_scope_metrics(retained_entries),
        changed_scope_count=0,
        failed_scope_count=0,
        removed_scope_count=len(removed_entries),
        removed=sum(entry.figures.vertex_count for entry in removed_entries),
    )
    run.enter_phase("storing")
    with closing(BlobSpool()) as spool:
        partitioning = catalogue.root.partitioning
        stored.commit_entries(run, spool, partitioning, retained_entries, stored.head.next_id)
    return removed_entries


def _validate_scope_filter(scope_filter: ScopeFilter, catalogue: Catalogue) -> None:
    """Raise `UsageError` unless `scope_filter` fits the partitioning of `catalogue`."""
    partitioning = catalogue.root.partitioning
    for role, owner, attribute in zip(ScopeFilter._fields, scope_filter, partitioning, strict=True):
        # An empty response would hide that the owner's data may still be stored.
        if len(catalogue) and not attribute and (owner or not partitioning.is_scoped):
            summary = f"The stored result is not partitioned by {role}"
            raise UsageError(
                f"{summary}; a run on a graph with owner attributes partitions it.",
                code=ErrorCode.NOT_SCOPED,
            ).with_redacted_message(f"{summary}.")
    if partitioning.tenant and scope_filter.tenant is None:
        raise UsageError(
            "A user id is unique only within a tenant",
            Hint("pass {} too", "tenant"),
            code=ErrorCode.AMBIGUOUS_SCOPE,
        )


def _to_forgotten_scope(entry: ScopeEntry) -> ForgottenScope:
    return ForgottenScope(
        tenant=entry.scope.tenant or None,
        user=entry.scope.user or None,
        vertex_count=entry.figures.vertex_count,
        edge_count=entry.figures.edge_count,
    )
