"""Type stubs for the look-up methods of `Result`.

The methods are generated from the catalogue of queries, which a type checker cannot evaluate, and a
ParamSpec cannot add the keywords `tenant` and `user`. A test compares the stubs with the catalogue.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

lazy from athena_analytics.interfaces.python.answer import Answer
lazy from athena_analytics.queries.bridges import Bridges
lazy from athena_analytics.queries.changes import Changes
lazy from athena_analytics.queries.duplicates import Duplicates
lazy from athena_analytics.queries.entities import Batch, Explained
lazy from athena_analytics.queries.find import Matches
lazy from athena_analytics.queries.history import History
lazy from athena_analytics.queries.neighbours import Neighbours
lazy from athena_analytics.queries.overview import Overview
lazy from athena_analytics.queries.paths import FoundPath
lazy from athena_analytics.queries.profile import Profile
lazy from athena_analytics.queries.recall import Facts
lazy from athena_analytics.queries.related import Related
lazy from athena_analytics.queries.scopes import Scopes
lazy from athena_analytics.queries.stages import Top
lazy from athena_analytics.queries.topics import Communities, Members, OpenedTopic


class ScopeOptions(TypedDict, total=False):
    """The keyword arguments of every look-up, which select its scope."""

    tenant: str | int | None
    user: str | int | None


class PageOptions(ScopeOptions, total=False):
    """The keyword arguments of a paginated look-up."""

    limit: int
    offset: int


class LookupStubs:
    """The base class of `Result`. It has no methods at run time."""

    if TYPE_CHECKING:

        def recall(
            self,
            text: str,
            *,
            entity: Sequence[str] = ...,
            since: str | None = ...,
            until: str | None = ...,
            min_confidence: float | None = ...,
            **options: Unpack[PageOptions],
        ) -> Answer[Facts]: ...
        def profile(
            self,
            *,
            max_characters: int = ...,
            min_confidence: float | None = ...,
            **options: Unpack[ScopeOptions],
        ) -> Answer[Profile]: ...
        def find(self, text: str, **options: Unpack[PageOptions]) -> Answer[Matches]: ...
        def entity(self, entity_id: str, **options: Unpack[PageOptions]) -> Answer[Explained]: ...
        def batch(self, ids: Sequence[str], **options: Unpack[ScopeOptions]) -> Answer[Batch]: ...
        def neighbours(
            self,
            id: str,
            *,
            relation: Sequence[str] = ...,
            since: str | None = ...,
            min_confidence: float | None = ...,
            **options: Unpack[PageOptions],
        ) -> Answer[Neighbours]: ...
        def related(
            self, ids: Sequence[str], **options: Unpack[PageOptions]
        ) -> Answer[Related]: ...
        def path(
            self,
            source: str,
            target: str,
            *,
            avoid: Sequence[str] = ...,
            relation: Sequence[str] = ...,
            since: str | None = ...,
            min_confidence: float | None = ...,
            **options: Unpack[ScopeOptions],
        ) -> Answer[FoundPath]: ...
        def top(
            self, stage: str, *, topic: str | int | None = ..., **options: Unpack[PageOptions]
        ) -> Answer[Top]: ...
        def community(
            self, community_id: str | int, **options: Unpack[ScopeOptions]
        ) -> Answer[OpenedTopic]: ...
        def members(
            self,
            community_id: str | int,
            *,
            by: Literal["id", "centrality"] = ...,
            **options: Unpack[PageOptions],
        ) -> Answer[Members]: ...
        def bridges(
            self, *, by: Literal["importance", "score"] = ..., **options: Unpack[PageOptions]
        ) -> Answer[Bridges]: ...
        def changes(
            self, *, since: str | None = ..., run: str | None = ..., **options: Unpack[PageOptions]
        ) -> Answer[Changes]: ...
        def history(
            self,
            id: str | int,
            *,
            kind: Literal["topic", "entity"] | None = ...,
            run: str | None = ...,
            **options: Unpack[PageOptions],
        ) -> Answer[History]: ...
        def duplicates(self, **options: Unpack[PageOptions]) -> Answer[Duplicates]: ...
        def scopes(
            self, *, search: str | None = ..., **options: Unpack[PageOptions]
        ) -> Answer[Scopes]: ...
        def overview(self, **options: Unpack[ScopeOptions]) -> Answer[Overview]: ...

        @overload
        def communities(
            self,
            *,
            parent: str | int | None = ...,
            by: Literal["size", "activity"] = ...,
            **options: Unpack[PageOptions],
        ) -> Answer[Communities]: ...
        @overload
        def communities(
            self,
            community_id: str | int,
            *,
            by: Literal["id", "centrality"] = ...,
            **options: Unpack[PageOptions],
        ) -> Answer[Members]: ...
        def communities(self, *_: Any, **__: Any) -> Any: ...
