"""The stored result, which a run reads at its start and replaces at its end."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from athena_analytics.scopes import Partitioning, ScopeFilter
from athena_analytics.snapshot.blobs import BlobSpool, chain_readers
from athena_analytics.snapshot.catalogue import (
    Catalogue,
    ScopeEntry,
    list_partition_keys,
    write_catalogue,
)
from athena_analytics.stores.result_store import Head, ReportingRun, ResultStore, ResultUpdate


@dataclass(frozen=True)
class StoredResult:
    """The result that a run starts from.

    Attributes:
        store: The store that holds the result.
        scope_filter: Selects the scopes that the run may change.
        head: The head of `store` when the result was read.
        catalogue: The catalogue that `head` refers to.
        intact_keys: The keys of the stored blobs that are not known to be damaged.
        damaged_keys: The keys of the blobs that failed verification.
    """

    store: ResultStore
    scope_filter: ScopeFilter
    head: Head
    catalogue: Catalogue
    intact_keys: set[str]
    damaged_keys: set[str]

    @classmethod
    def from_store(cls, store: ResultStore, scope_filter: ScopeFilter) -> Self:
        """Read the catalogue of `store`, and verify its blobs and those in `scope_filter`."""
        head = store.read_head()
        catalogue = store.read_catalogue(head, with_edges=False)
        store.remove_stale_copies(catalogue)  # A run that was killed may have left some.
        if head.root is None:
            return cls(store, scope_filter, head, catalogue, set(), set())
        catalogue_keys = catalogue.list_index_keys()
        selected_keys = catalogue_keys | list_partition_keys(catalogue.list_entries(scope_filter))
        damaged_keys = store.find_corrupt_keys(head, selected_keys)
        all_keys = catalogue_keys | list_partition_keys(catalogue.list_entries())
        return cls(store, scope_filter, head, catalogue, all_keys - damaged_keys, damaged_keys)

    def is_intact(self, entry: ScopeEntry) -> bool:
        """Return whether no blob of the partition of `entry` is damaged."""
        return self.damaged_keys.isdisjoint(list_partition_keys([entry]))

    def list_unselected_entries(self) -> list[ScopeEntry]:
        """Return the entries outside `scope_filter`, which the run must keep unchanged."""
        entries = self.catalogue.list_entries()
        return [entry for entry in entries if not self.scope_filter.matches(entry.scope)]

    def commit_entries(
        self,
        run: ReportingRun,
        spool: BlobSpool,
        partitioning: Partitioning,
        entries: Collection[ScopeEntry],
        next_id: int,
    ) -> None:
        """Replace the stored result by a catalogue of `entries`.

        Args:
            run: The run whose final record is committed with the result.
            spool: Holds the blobs of the new partitions.
            partitioning: The owner attributes of the new catalogue.
            entries: The entries of all scopes.
            next_id: The new high-water mark of the topic ids.
        """
        record = run.record
        root = replace(self.catalogue.root, partitioning=partitioning)
        if record.is_full_run:
            root = replace(
                root, context=record.dump_context(), checked_at=record.started_at.timestamp()
            )
        read_blobs = chain_readers(spool.read_blobs, self.catalogue.read_blobs)
        catalogue = write_catalogue(spool, root, entries, read_blobs)
        live_keys = catalogue.list_index_keys() | list_partition_keys(entries)
        update = ResultUpdate(catalogue, live_keys, self.intact_keys, next_id, self.scope_filter)
        self.store.commit_update(update, run)
        self.store.remove_stale_copies(catalogue)
