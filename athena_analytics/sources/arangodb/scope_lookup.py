"""Selects the documents of given scopes, through an index if the collection has one."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

from athena_analytics.scopes import Scope
from athena_analytics.sources.arangodb import cursor, layout, scope_queries
from athena_analytics.sources.arangodb.aql import FULL_SCAN, Loop
from athena_analytics.sources.arangodb.client import Client
from athena_analytics.sources.arangodb.scope_queries import DigestRow, OwnerNames


class ScopeLookup:
    """Builds loops that match every representation of a scope in `rows`, such as `7` and `"7"`."""

    def __init__(self, client: Client, rows: Iterable[DigestRow]) -> None:
        self._client = client
        self._is_indexed: dict[str, bool] = {}
        self._representations: dict[Scope, list[tuple[Any, Any]]] = defaultdict(list)
        for row in rows:
            self._representations[row.scope].append((row.tenant, row.user))

    def make_loop(self, collection: str, owner_names: OwnerNames, scopes: Sequence[Scope]) -> Loop:
        """Return a loop over the documents of `collection` that belong to one of `scopes`.

        `owner_names` are the attributes that hold a document's tenant and user.
        """
        attributes = [name for name in owner_names if name]
        if not attributes:
            return FULL_SCAN
        if collection not in self._is_indexed:
            self._is_indexed[collection] = layout.has_index(self._client, collection, attributes)
        owners = self._list_owners(owner_names, scopes)
        if self._is_indexed[collection]:
            return scope_queries.make_index_loop(attributes, owners)
        [hashes] = cursor.fetch_rows(self._client, scope_queries.make_owner_hash_query(owners))
        return scope_queries.make_scan_loop(attributes, hashes)

    def _list_owners(self, owner_names: OwnerNames, scopes: Sequence[Scope]) -> list[list[Any]]:
        """Return the distinct values that the attributes `owner_names` can have in `scopes`."""
        owner_by_json = {}
        for scope in scopes:
            # The job's own documents use this representation, and may be newer than the digests.
            canonical_values = (scope.tenant or None, scope.user or None)
            for values in (canonical_values, *self._representations[scope]):
                owner = list(compress(values, owner_names))
                owner_by_json[json.dumps(owner)] = owner
        return list(owner_by_json.values())
