"""The `profile` query, which describes a scope's user within a budget of characters."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice, starmap, zip_longest
from typing import Annotated

import numpy as np
from pydantic import Field

from athena_analytics.analysis.speakers import find_speakers
from athena_analytics.queries.activity import compute_topic_activities, sort_topics_by_activity
from athena_analytics.queries.arrays import (
    IndexArray,
    concatenate_indices,
    get_numeric_column,
    select_top_indices,
)
from athena_analytics.queries.bridges import Bridge, list_bridges
from athena_analytics.queries.declaration import MinConfidence, ParameterInfo
from athena_analytics.queries.facts import (
    DEFAULT_MIN_CONFIDENCE,
    Fact,
    describe_facts,
    select_members,
)
from athena_analytics.queries.indexes.edges import EdgeFilter
from athena_analytics.queries.reader import ScopeReader
from athena_analytics.queries.responses import Labelled, Named, QueryResponse
from athena_analytics.queries.text import TextBlocks, format_prompt_text, format_result_age
from athena_analytics.settings.times import SECONDS_PER_DAY

MaxCharacters = Annotated[
    int, ParameterInfo("Maximum length of the short form.", "N", ge=200, le=20_000)
]

_STRUGGLE_RELATION = "STRUGGLES_WITH"
_TRAIT_RELATION = "EXHIBITS"
_MAX_SUBJECTS = 12
_SUBJECTS_PER_ROUND = 3
_MAX_ITEMS_PER_LIST = 8
_MAX_BRIDGES = 4
_OTHER_LIST_COUNT = 3
_MIN_LINE_CHARACTERS = 40
_MIN_SUBJECT_SIZE = 2
_MAX_EXAMINED_SUBJECTS = 200  # By descending size.
_MAX_EXAMINED_MEMBERS = 200  # Of one subject, by descending weight.
_MAX_EXAMINED_FACTS = 5_000  # Of one list, by descending weight.
_HALF_LIFE_SECONDS = 30 * SECONDS_PER_DAY  # Of a fact's weight, when facts are ranked.


class Subject(Labelled):
    """A community, with its activity and its main facts."""

    state: str | None = Field(description="The activity state. Null if no edge has a time.")
    last_mentioned: datetime | None
    facts: list[Fact]

    def format_title(self) -> str:
        """Return the label, followed by the activity if it is known."""
        label = format_prompt_text(", ".join(self.names))
        return (
            f"{label} (last mentioned {self.last_mentioned.date()})"
            if self.last_mentioned
            else label
        )


class Profile(QueryResponse):
    """Who the scope's user is. It holds only what fits the requested length of the short form."""

    speakers: list[Named] = Field(description="The entities that stand for the user.")
    subjects: list[Subject] = Field(
        description="The subjects that are not dormant, most active first."
    )
    recent: list[Fact] = Field(description="Facts about entities that are in no topic yet.")
    struggles: list[Fact] = Field(description="What the user struggles with in those subjects.")
    traits: list[Fact] = Field(description="The user's traits, and statements about the user.")
    dropped: list[Subject] = Field(
        description="The dormant subjects, largest first, without facts."
    )
    bridges: list[Bridge]
    updated_at: datetime | None = Field(description="When the facts were read from the graph.")

    def render_blocks(self) -> TextBlocks:
        return self.render_prompt_lines()

    def render_prompt_lines(self) -> Iterator[str]:
        if self.speakers:
            names = (format_prompt_text(speaker.title) for speaker in self.speakers)
            yield f"# Speaker: {', '.join(dict.fromkeys(names))}"
        for subject in self.subjects:
            yield f"# Subject: {subject.format_title()}"
            yield from (fact.prompt_line for fact in subject.facts)
        sections = {
            "New": [fact.prompt_line for fact in self.recent],
            "Struggles": [fact.prompt_line for fact in self.struggles],
            "Traits": [fact.prompt_line for fact in self.traits],
            "Dropped subjects": [f"- {subject.format_title()}" for subject in self.dropped],
            "Bridges between subjects": list(map(_format_bridge, self.bridges)),
        }
        for heading, lines in sections.items():
            if lines:
                yield f"# {heading}"
                yield from lines
        yield format_result_age(self.updated_at)


def build_profile(
    reader: ScopeReader,
    *,
    max_characters: MaxCharacters = 2000,
    min_confidence: MinConfidence = DEFAULT_MIN_CONFIDENCE,
) -> Profile:
    """Return the profile of the scope's user, whose short form has at most `max_characters`."""
    profile = Profile(
        speakers=[],
        subjects=[],
        recent=[],
        struggles=[],
        traits=[],
        dropped=[],
        bridges=[],
        updated_at=reader.updated_at,
    )
    if not reader.entity_count:
        return profile
    active_by_row, dropped = _list_subjects(reader)
    # A short budget has room for only a few facts of each list, and only those are described.
    list_count = len(active_by_row) + _OTHER_LIST_COUNT
    fact_count = min(max_characters // (_MIN_LINE_CHARACTERS * list_count) + 1, _MAX_ITEMS_PER_LIST)
    fact_reader = reader.include_statements()
    row_lists = _select_facts(
        fact_reader, list(active_by_row), EdgeFilter(min_confidence=min_confidence)
    )
    row_lists = [edge_rows[:fact_count] for edge_rows in row_lists]
    facts = iter(describe_facts(fact_reader, concatenate_indices(row_lists)))
    recent, struggles, traits, *facts_by_subject = (
        list(islice(facts, len(rows))) for rows in row_lists
    )
    bridges = [
        bridge
        for bridge in list_bridges(reader, limit=_MAX_BRIDGES).items
        if bridge.next and bridge.next.names
    ]
    speakers = reader.get_named_entities(np.flatnonzero(reader.is_speaker)[:_MAX_ITEMS_PER_LIST])

    budget = _Budget(profile, max_characters)
    # Each round gives every list one more item, so that a small budget still has all sections.
    steps = [
        budget.append_items(profile.speakers, speakers),
        *starmap(
            budget.append_subject,
            enumerate(zip(active_by_row.values(), facts_by_subject, strict=True)),
        ),
        budget.append_items(profile.recent, recent),
        budget.append_items(profile.struggles, struggles),
        budget.append_items(profile.dropped, dropped),
        budget.append_items(profile.bridges, bridges),
        budget.append_items(profile.traits, traits),
    ]
    for _ in zip_longest(*steps):
        pass
    return profile


class _Budget:
    """Fills `profile` step by step, and keeps its short form within `max_characters`."""

    def __init__(self, profile: Profile, max_characters: int) -> None:
        self._profile = profile
        self._max_characters = max_characters
        self._length = self._measure_profile()

    def append_items[T](self, destination: list[T], items: Sequence[T]) -> Iterator[None]:
        """Append one of `items` to `destination`, a list of the profile, at each step."""
        for item in items:
            self._try_append(destination, item)
            yield

    def append_subject(
        self, rank: int, subject_and_facts: tuple[Subject, list[Fact]]
    ) -> Iterator[None]:
        """Append a subject, and then a fact of it at each step. A lower `rank` starts earlier."""
        subject, facts = subject_and_facts
        yield from [None] * (rank // _SUBJECTS_PER_ROUND)
        if self._try_append(self._profile.subjects, subject):
            yield from self.append_items(subject.facts, facts)

    def _try_append[T](self, destination: list[T], item: T) -> bool:
        destination.append(item)
        if isinstance(item, Fact) and len(destination) > 1:  # It adds no heading.
            length = self._length + len(item.prompt_line) + 1
        else:
            length = self._measure_profile()
        if length > self._max_characters:
            destination.pop()
            return False
        self._length = length
        return True

    def _measure_profile(self) -> int:
        return len("\n".join(self._profile.render_prompt_lines()))


def _select_facts(
    reader: ScopeReader, topic_rows: list[int], edge_filter: EdgeFilter
) -> list[IndexArray]:
    """Return the ranked rows of the new facts, struggles, traits, and each topic's facts."""
    edges = reader.edges
    communities = reader.topic_paths[0]
    speakers = np.flatnonzero(reader.is_speaker)
    speaker_rows = _rank_facts(reader, speakers, edge_filter)
    struggle_rows, trait_rows = (
        speaker_rows[edges.evaluate_filter(speaker_rows, EdgeFilter((relation,)))]
        for relation in (_STRUGGLE_RELATION, _TRAIT_RELATION)
    )
    trait_rows = np.append(trait_rows, speaker_rows[speaker_rows >= reader.edge_count])
    struggle_rows = struggle_rows[
        np.isin(communities[edges.targets[struggle_rows]], [*topic_rows, -1])
    ]
    listed_rows = np.append(struggle_rows, trait_rows)

    def rank_own_facts(topic_row: int) -> IndexArray:
        members = np.flatnonzero((communities == topic_row) & ~reader.is_speaker)
        members = members[select_top_indices(edges.vertex_weights[members], _MAX_EXAMINED_MEMBERS)]
        rows = _rank_facts(reader, members, edge_filter)
        is_own = (
            communities[select_members(reader, edges.sources[rows], edges.targets[rows])]
            == topic_row
        )
        own_rows: IndexArray = rows[is_own & ~np.isin(rows, listed_rows)]
        return own_rows

    snapshot = reader.snapshot
    name_pairs = find_speakers(snapshot.entities, snapshot.edges[: reader.edge_count]).name_pairs
    return [
        rank_own_facts(-1),
        *(_drop_repeated_facts(reader, rows, name_pairs) for rows in (struggle_rows, trait_rows)),
        *map(rank_own_facts, topic_rows),
    ]


def _drop_repeated_facts(
    reader: ScopeReader, edge_rows: IndexArray, name_pairs: IndexArray
) -> IndexArray:
    """Return `edge_rows` without edges that repeat one under the other name in `name_pairs`."""
    sources = reader.edges.sources[edge_rows]
    for generic_name, second_name in name_pairs:
        sources[sources == generic_name] = second_name
    statement_keys = np.where(edge_rows < reader.edge_count, -1, edge_rows)  # All are distinct.
    keys = np.stack([sources, reader.edges.targets[edge_rows], statement_keys], axis=1)
    _, first_indices = np.unique(keys, axis=0, return_index=True)
    return edge_rows[np.sort(first_indices)]


def _list_subjects(reader: ScopeReader) -> tuple[dict[int, Subject], list[Subject]]:
    """Return the active subjects by their topic rows, and the dormant ones."""
    topics = reader.snapshot.topics
    sizes = get_numeric_column(topics, "size")
    rows = np.flatnonzero((get_numeric_column(topics, "level") == 1) & (sizes >= _MIN_SUBJECT_SIZE))
    rows = rows[select_top_indices(sizes[rows], _MAX_EXAMINED_SUBJECTS)]
    labels = reader.get_topic_labels(topics["community_id"].take(rows).to_pylist())
    subjects = {
        int(row): Subject(
            **vars(label),
            state=activity and activity.state,
            last_mentioned=activity and activity.last_mentioned,
            facts=[],
        )
        for row, label, activity in zip(
            rows, labels, compute_topic_activities(reader, rows), strict=True
        )
    }
    active_rows = [
        row
        for row in sort_topics_by_activity(reader, rows).tolist()
        if subjects[row].state != "dormant"
    ]
    dropped = [subject for subject in subjects.values() if subject.state == "dormant"]
    return {row: subjects[row] for row in active_rows[:_MAX_SUBJECTS]}, dropped[
        :_MAX_ITEMS_PER_LIST
    ]


def _rank_facts(reader: ScopeReader, positions: IndexArray, edge_filter: EdgeFilter) -> IndexArray:
    """Return the facts of `positions` that pass `edge_filter`, by weight decayed with age."""
    edges = reader.edges
    entries, _ = edges.list_entries(edges.get_vertices(positions))
    entries = entries[select_top_indices(edges.weights[entries], _MAX_EXAMINED_FACTS)]
    edge_rows = np.array(list(dict.fromkeys(edges.edge_rows[entries].tolist())), np.int64)
    edge_rows = edge_rows[edges.evaluate_filter(edge_rows, edge_filter)]
    times = edges.get_latest_times()[edge_rows]
    ages = np.nan_to_num(np.fmax.reduce(times, initial=0) - times)
    scores = edges.compute_decayed_weights(edge_rows) * np.exp2(-ages / _HALF_LIFE_SECONDS)
    return edge_rows[select_top_indices(scores, len(scores))]


def _format_bridge(bridge: Bridge) -> str:
    assert bridge.next
    own_name, other_name = (format_prompt_text(topic.names[0]) for topic in (bridge, bridge.next))
    return f"- {format_prompt_text(bridge.title)}: {own_name} and {other_name}"
