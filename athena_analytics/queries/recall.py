"""The `recall` query, which lists the facts that answer a question. `search/` ranks them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Annotated, NamedTuple

from pydantic import Field

from athena_analytics.queries.arrays import IndexArray, concatenate_indices
from athena_analytics.queries.declaration import (
    Limit,
    MinConfidence,
    Offset,
    ParameterInfo,
    Since,
    Until,
)
from athena_analytics.queries.facts import DEFAULT_MIN_CONFIDENCE, Fact, describe_facts
from athena_analytics.queries.indexes.edges import EdgeFilter
from athena_analytics.queries.reader import ScopeReader, make_page_fields
from athena_analytics.queries.responses import EDGE_HEADINGS, Page
from athena_analytics.queries.search.model import get_model_name, load_query_model
from athena_analytics.queries.search.ranking import FactSearch
from athena_analytics.queries.search.terms import TermMatches
from athena_analytics.queries.text import (
    TextBlocks,
    format_count,
    format_prompt_text,
    format_result_age,
    format_short_label,
)

Question = Annotated[
    str, ParameterInfo("A question in natural language.", "TEXT", min_length=1, max_length=2000)
]
SeedEntities = Annotated[
    Sequence[str],
    ParameterInfo('An entity that the question is about, or that says "I".', "ID", max_length=20),
]


class Facts(Page[Fact]):
    """Facts, most relevant first."""

    hidden_count: int = Field(
        description="The number of matching facts that are below `min_confidence`."
    )
    updated_at: datetime | None = Field(description="When the facts were read from the graph.")
    matches_synonyms: bool = Field(description="Whether an embedding model was available.")

    def render_blocks(self) -> TextBlocks:
        rows = [fact.format_cells() for fact in self.items]
        headings = ("source", "relation", "target", *EDGE_HEADINGS, "topic")
        yield from self.render_table("Facts", headings, rows)
        yield self._format_notes()

    def render_prompt_lines(self) -> Iterator[str]:
        """Yield the facts grouped by topic, with the topics in the order of their best facts."""
        lines_by_label = defaultdict(list)
        for fact in self.items:
            label = format_short_label(fact.topic) if fact.topic else "Other"
            lines_by_label[label].append(fact.prompt_line)
        for label, lines in lines_by_label.items():
            yield f"# {format_prompt_text(label)}"
            yield from lines
        if not lines_by_label:
            yield "No facts match."
        yield self._format_notes()

    def _format_notes(self) -> str:
        notes = [format_result_age(self.updated_at)]
        if self.hidden_count:
            notes.append(f"Hidden for low confidence: {format_count(self.hidden_count, 'fact')}.")
        if not self.matches_synonyms:
            notes.append("Synonyms were not searched, for lack of an embedding model.")
        return " ".join(notes)


class RankedFacts(NamedTuple):
    """The `edge_rows` of the best facts, and the fields of `Facts` that describe the search."""

    edge_rows: IndexArray
    hidden_count: int
    matches_synonyms: bool


def recall_facts(
    reader: ScopeReader,
    text: Question,
    *,
    entity: SeedEntities = (),
    since: Since = None,
    until: Until = None,
    min_confidence: MinConfidence = DEFAULT_MIN_CONFIDENCE,
    limit: Limit = 20,
    offset: Offset = 0,
) -> Facts:
    """Return a page of the facts that best answer the question `text`, most relevant first.

    "I" in `text` means the scope's speakers, unless `entity` names someone else.
    """
    reader = reader.include_statements()
    seed_positions = sorted({reader.resolve_entity(entity_id) for entity_id in entity})
    edge_filter = reader.parse_edge_filter((), since, min_confidence, until)
    ranked = rank_facts(reader, text, seed_positions, edge_filter, offset + limit + 1)
    return Facts(
        **make_page_fields(describe_facts(reader, ranked.edge_rows[offset:]), limit, offset),
        hidden_count=ranked.hidden_count,
        updated_at=reader.updated_at,
        matches_synonyms=ranked.matches_synonyms,
    )


def rank_facts(
    reader: ScopeReader,
    question: str,
    seed_positions: Sequence[int],
    edge_filter: EdgeFilter,
    count: int,
) -> RankedFacts:
    """Return the `count` facts that pass `edge_filter` and best answer `question`."""
    model = load_query_model(get_model_name(reader.record))
    matches = TermMatches(reader, question, seed_positions, model)
    if not matches.has_answer:
        return RankedFacts(concatenate_indices([]), 0, model is not None)
    search = FactSearch(reader, matches, edge_filter)
    edge_rows = search.rank_facts(question, model, count)
    return RankedFacts(edge_rows, search.count_hidden_facts(edge_rows), model is not None)


def build_recall_indexes(reader: ScopeReader) -> None:
    """Build every index that `recall` reads, by asking questions that need them all."""
    facts = reader.include_statements().snapshot.edges
    if len(facts):
        first_name = reader.get_named_entities([facts["source"][0].as_py()])[0].title
        for time_expression in ("lately", "today"):
            question = f"{first_name[:100]} {time_expression}: what about Will and me?"
            recall_facts(reader, question, entity=[reader.get_named_entities([0])[0].id])
