"""A fact, which is an edge or a statement, as `recall` and `profile` return it."""

from functools import cached_property

import numpy as np
import pyarrow as pa
from pydantic import Field

from athena_analytics.graph.edge_attributes import GENERIC_RELATION
from athena_analytics.graph.edge_sources import parse_sources
from athena_analytics.queries.arrays import IndexArray, get_numeric_column
from athena_analytics.queries.reader import ScopeReader, read_rows
from athena_analytics.queries.responses import MAX_RELATION_CHARACTERS, Edge, Entity, Labelled
from athena_analytics.queries.text import format_prompt_text, format_short_label, sanitize_text

DEFAULT_MIN_CONFIDENCE = 0.5  # As in Athena's own search.


class Fact(Edge):
    """An edge and its two endpoints, or a statement about `source`, whose text is `context`."""

    source: Entity
    target: Entity | None = Field(description="Null for a statement about one entity.")
    topic: Labelled | None = Field(
        description="The deepest topic of the endpoint with fewer neighbours."
    )
    sources: list[str] = Field(description="The ids of the conversations that support the fact.")

    def format_cells(self) -> tuple[object, ...]:
        """Return this fact as a row of the facts table."""
        return (
            self.source.caption,
            sanitize_text(self.relation or "", MAX_RELATION_CHARACTERS),
            self.target and self.target.caption,
            *self.format_edge_cells(),
            self.topic and format_short_label(self.topic),
        )

    @cached_property
    def prompt_line(self) -> str:
        """This fact as one line. The relation `RELATES_TO` is omitted beside a context."""
        is_redundant = self.relation == GENERIC_RELATION and self.context
        texts = filter(None, ["" if is_redundant else self.relation, self.context])
        predicate = ": ".join(map(format_prompt_text, texts)) or "linked to"
        source = format_prompt_text(self.source.title)
        date_suffix = f" ({self.time.date()})" if self.time else ""
        if self.target is None:
            return f"- {source}: {predicate}{date_suffix}"
        target = format_prompt_text(self.target.title)
        return f"- {source} [{predicate}] {target}{date_suffix}"


def select_members(reader: ScopeReader, sources: IndexArray, targets: IndexArray) -> IndexArray:
    """Return the endpoint whose topic each fact takes: the one with fewer neighbours.

    A hub spans many subjects.
    """
    degrees = get_numeric_column(reader.snapshot.entities, "degree")
    return np.where(degrees[sources] < degrees[targets], sources, targets)


def describe_facts(reader: ScopeReader, edge_rows: IndexArray) -> list[Fact]:
    """Return a `Fact` for each of `edge_rows`."""
    sources, targets = reader.edges.sources[edge_rows], reader.edges.targets[edge_rows]
    entities = reader.describe_entities(np.append(sources, targets))
    has_source_topic = select_members(reader, sources, targets) == sources
    source_lists: list[list[str]] = [[] for _ in edge_rows]
    texts = [row["sources"] for row in read_rows(reader.snapshot.edges, edge_rows, "sources")]
    indices, ids = parse_sources(pa.array(texts, pa.large_string()))
    for index, source_id in zip(indices.to_pylist(), ids.to_pylist(), strict=True):
        source_lists[index].append(source_id)
    facts = []
    for index, edge in enumerate(reader.describe_edges(edge_rows)):
        target_index = index + len(edge_rows)
        source = entities[index]
        target = entities[target_index]
        topic = source.topic if has_source_topic[index] else target.topic
        facts.append(
            Fact(
                **vars(edge),
                source=source,
                target=target if edge_rows[index] < reader.edge_count else None,
                topic=topic,
                sources=source_lists[index],
            )
        )
    return facts
