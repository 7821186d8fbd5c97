"""The models that query responses share, in the API, the page, Python and `--json` alike.

Weights are decayed to the run's clock, and rounded to six significant digits. The docstring of a
model and the descriptions of its fields appear in the OpenAPI document.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from athena_analytics.queries.text import (
    Table,
    TextBlocks,
    format_compact_lines,
    format_short_label,
    format_topic_id,
    sanitize_text,
)

TOPIC_HEADINGS = ("topic id", "topic")
EDGE_HEADINGS = ("weight", "confidence", "seen", "context")
MAX_RELATION_CHARACTERS = 24
_MAX_NAME_CHARACTERS = 36
_MAX_ID_CHARACTERS = 100

# Not a `type` alias, which would become a named schema of the OpenAPI document.
Direction = Literal["out", "in", "both"]


class QueryResponse(BaseModel):
    """The base of all query responses. Each model builds its validator on first use."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True, defer_build=True)

    def render_blocks(self) -> TextBlocks:
        """Yield the lines and tables of this response, which `format_for_terminal` formats."""
        yield self.model_dump_json()

    def render_prompt_lines(self) -> Iterator[str]:
        """Yield the lines of the compact form of this response, which `format_for_prompt` joins."""
        return format_compact_lines(self.render_blocks())

    def mark_duplicate_names(self) -> Self:
        """Set `has_duplicate_name` on distinct entities that print the same name. Return `self`."""
        entities_by_name = defaultdict(list)
        for entity in _iterate_entities(self):
            entities_by_name[sanitize_text(entity.title, _MAX_NAME_CHARACTERS)].append(entity)
        for entities in entities_by_name.values():
            if len({entity.id for entity in entities}) > 1:
                for entity in entities:
                    entity.has_duplicate_name = True
        return self


class Page[T](QueryResponse):
    """One page of a list."""

    items: list[T]
    next_offset: int | None = Field(description="The offset of the next page; null on the last.")

    def render_table(
        self, title: str, headings: Sequence[str], rows: Sequence[Sequence[object]]
    ) -> TextBlocks:
        """Yield `rows` as a table, and then the `--offset` of the next page if there is one."""
        yield Table(title, headings, rows) if rows else "There are none."
        if self.next_offset is not None:
            yield f"More with --offset {self.next_offset}"


class OwnerFields(QueryResponse):
    """The tenant and user of the scope to which an item belongs."""

    tenant: str | None = Field(description="The scope's tenant, or null if it has none.")
    user: str | None = Field(description="The scope's user, or null if it has none.")


class Named(QueryResponse):
    """An entity's id and name."""

    id: str = Field(alias="_id")
    name: str | None
    has_duplicate_name: bool = Field(False, exclude=True, repr=False)

    @property
    def title(self) -> str:
        """The name, or the id if the entity has no name."""
        return self.name or self.id

    @property
    def caption(self) -> str:
        """The title truncated to fit a cell, followed by the id if `has_duplicate_name` is set."""
        name = sanitize_text(self.title, _MAX_NAME_CHARACTERS)
        if self.has_duplicate_name:
            return f"{name} ({sanitize_text(self.id, _MAX_ID_CHARACTERS)})"
        return name


class Labelled(QueryResponse):
    """A topic's id and label."""

    community_id: JsonValue = Field(description="An integer, unless another job assigned it.")
    label: str | None = Field(description="The names of the topic's most central members.")
    names: list[str] = Field(description="`label` as a list. A name may contain a comma.")


class TopicHeading(Labelled):
    """A topic's id, label, size and level in the topic tree."""

    size: int
    level: int = Field(description="The depth in the topic tree: 1 for a community.")
    child_count: int = Field(description="The number of direct subtopics.")


class Entity(Labelled, Named):
    """An entity and its community."""

    is_bridge: bool
    bridge_score: int = Field(
        description="The number of other communities in which the entity has neighbours."
    )
    topic_path: list[JsonValue] | None = Field(
        description="The ids of the entity's topics, from its community down. Null if it has none."
    )
    topic: Labelled | None = Field(description="The entity's deepest topic.")

    def format_topic_cells(self) -> tuple[str, str]:
        """Return the cells under `TOPIC_HEADINGS`."""
        if not self.topic:
            return "", ""
        return format_topic_id(self.topic.community_id), format_short_label(self.topic)


class Edge(QueryResponse):
    """An edge's attributes. An attribute that the graph lacks is null."""

    relation: str | None = None
    context: str | None = Field(None, description="The free-text description of the edge.")
    weight: float | None = Field(None, description="The edge's weight.")
    confidence: float | None = None
    time: datetime | None = Field(None, description="When the edge was last seen.")
    created: datetime | None = Field(None, description="When the edge was first seen.")

    def format_edge_cells(self) -> tuple[object, ...]:
        """Return the cells under `EDGE_HEADINGS`."""
        dates = dict.fromkeys(str(time.date()) for time in (self.created, self.time) if time)
        confidence = None if self.confidence is None else round(self.confidence, 2)
        return self.weight, confidence, " to ".join(dates), self.context


def _iterate_entities(value: object) -> Iterator[Named]:
    """Yield every `Named` in `value`, at any depth of models, lists and tuples."""
    if isinstance(value, Named):
        yield value
    if isinstance(value, QueryResponse | list | tuple):
        children = vars(value).values() if isinstance(value, QueryResponse) else value
        for child in children:
            yield from _iterate_entities(child)
