"""The `scopes` query, which lists the scopes of the stored result."""

from datetime import datetime
from itertools import islice
from typing import Annotated, Literal

from pydantic import Field

from athena_analytics.queries.declaration import LIMIT_HELP, Offset, ParameterInfo
from athena_analytics.queries.reader import ScopeReader, make_page_fields
from athena_analytics.queries.responses import OwnerFields, Page
from athena_analytics.queries.text import TextBlocks
from athena_analytics.queries.times import to_datetime
from athena_analytics.snapshot.catalogue import ScopeEntry


class ScopeItem(OwnerFields):
    """One scope's entry in the catalogue."""

    vertex_count: int
    edge_count: int
    state: Literal["done", "failed"] = Field(
        description="The scope's outcome in the last run that checked it."
    )
    updated_at: datetime = Field(description="The start of the last run that analysed the scope.")
    error: str | None = Field(description="The error message, if the scope failed.")


class Scopes(Page[ScopeItem]):
    """Scopes, sorted by tenant and then by user."""

    def render_blocks(self) -> TextBlocks:
        rows = [
            (
                item.tenant or "(none)",
                item.user or "(none)",
                item.vertex_count,
                item.edge_count,
                item.state,
                f"{item.updated_at:%Y-%m-%d %H:%M}",
                item.error,
            )
            for item in self.items
        ]
        headings = ["tenant", "user", "vertices", "edges", "state", "updated", "error"]
        return self.render_table("Scopes", headings, rows)


def list_scopes(
    reader: ScopeReader,
    *,
    search: Annotated[
        str | None,
        ParameterInfo(
            "Keep only scopes whose tenant, user or state has each word.", "TEXT", max_length=200
        ),
    ] = None,
    limit: Annotated[
        int, ParameterInfo(LIMIT_HELP, "N", http_overrides={"le": 1000}, ge=1, le=10**6)
    ] = 100,
    offset: Offset = 0,
) -> Scopes:
    """Return up to `limit` scopes that match the filter of `reader` and `search`."""
    if search:
        words = search.casefold().split()
        matches = (entry for entry in reader.list_scopes() if _has_words(entry, words))
        entries = list(islice(matches, offset, offset + limit + 1))
    else:
        entries = reader.list_scopes(limit + 1, offset)
    items = [
        ScopeItem(
            tenant=entry.scope.tenant or None,
            user=entry.scope.user or None,
            vertex_count=entry.figures.vertex_count,
            edge_count=entry.figures.edge_count,
            state=_get_state(entry),
            updated_at=to_datetime(entry.updated_at),
            error=entry.error,
        )
        for entry in entries
    ]
    return Scopes(**make_page_fields(items, limit, offset))


def _get_state(entry: ScopeEntry) -> Literal["done", "failed"]:
    return "failed" if entry.error else "done"


def _has_words(entry: ScopeEntry, words: list[str]) -> bool:
    text = " ".join(entry.scope).casefold()
    return all(word in text or word == _get_state(entry) for word in words)
