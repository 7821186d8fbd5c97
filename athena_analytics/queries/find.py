"""The `find` query, which searches entities by the words of their names and ids."""

from typing import Annotated

from pydantic import Field

from athena_analytics.errors import NotInResultError
from athena_analytics.queries.declaration import OFFSET_HELP, Limit, Offset, ParameterInfo
from athena_analytics.queries.entities import Explained, explain_entity
from athena_analytics.queries.indexes.names import search_names
from athena_analytics.queries.reader import ScopeReader, make_page_fields, quote_input
from athena_analytics.queries.responses import TOPIC_HEADINGS, Entity, Page
from athena_analytics.queries.text import TextBlocks

_MAX_EXPLAINED_MATCHES = 3

SearchText = Annotated[
    str,
    ParameterInfo(
        "Words of a name or an _id, in any order.", "TEXT", min_length=1, max_length=1000
    ),
]
# A search must rank every match before the page, so the HTTP API has a lower maximum.
SearchOffset = Annotated[
    int, ParameterInfo(OFFSET_HELP, "N", http_overrides={"le": 10_000}, ge=0, le=10**9)
]


class Matches(Page[Entity]):
    """Matching entities, best match first."""

    explanations: list[Explained] = Field([], exclude=True)

    def render_blocks(self) -> TextBlocks:
        for explanation in self.explanations:
            yield from explanation.render_blocks()
        rows = [
            (entity.title, entity.id, entity.bridge_score, *entity.format_topic_cells())
            for entity in self.items
        ]
        if not rows or len(rows) > len(self.explanations) or self.next_offset:
            headings = ("name", "_id", "bridge score", *TOPIC_HEADINGS)
            yield from self.render_table("Matches", headings, rows)


def find_entities(
    reader: ScopeReader, text: SearchText, *, limit: Limit = 10, offset: SearchOffset = 0
) -> Matches:
    """Return a page of the entities that match the words of `text`. An exact id comes first."""
    stop = offset + limit + 1
    word_matches = search_names(reader.snapshot, text, stop).tolist()
    id_matches = reader.find_positions([text]).values()
    positions = list(dict.fromkeys([*id_matches, *word_matches]))
    items = reader.describe_entities(positions[offset:stop])
    return Matches(**make_page_fields(items, limit, offset))


def find_and_explain_entities(
    reader: ScopeReader, text: SearchText, *, limit: Limit = 10, offset: Offset = 0
) -> Matches:
    """Return the matches of `text`, with an explanation of the exact matches or of the only one.

    Raises:
        NotInResultError: Nothing matches, and `offset` is 0.
    """
    matches = find_entities(reader, text, limit=limit, offset=offset)
    if not (matches.items or offset):
        raise NotInResultError(f"No entity's name or id matches {quote_input(text)}.")
    exact_matches = [
        entity
        for entity in matches.items
        if text.lower() in (entity.title.lower(), entity.id.lower())
    ]
    selected = matches.items if len(matches.items) == 1 else exact_matches[:_MAX_EXPLAINED_MATCHES]
    matches.explanations = [explain_entity(reader, entity.id, limit=limit) for entity in selected]
    return matches
