"""The `communities`, `community` and `members` queries, which navigate the topic tree."""

import json
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike
from pydantic import Field, JsonValue

from athena_analytics.errors import UsageError
from athena_analytics.queries.activity import (
    ACTIVITY_HEADINGS,
    Activity,
    compute_topic_activities,
    sort_topics_by_activity,
)
from athena_analytics.queries.arrays import (
    BoolArray,
    IndexArray,
    get_numeric_column,
    select_top_indices,
)
from athena_analytics.queries.declaration import Limit, Offset, ParameterInfo, TopicId
from athena_analytics.queries.reader import ScopeReader, make_page_fields, read_rows
from athena_analytics.queries.responses import (
    Entity,
    Labelled,
    Named,
    OwnerFields,
    Page,
    TopicHeading,
)
from athena_analytics.queries.text import (
    Table,
    TextBlocks,
    format_count,
    format_field,
    format_topic_id,
    format_topic_title,
    sanitize_text,
)

_MAX_LISTED_CHILDREN = 30
_MAX_LABEL_CHARACTERS = 200

TopicOrder = Literal["size", "activity"]
MemberOrder = Literal["id", "centrality"]
ParentId = Annotated[
    str | int | None, ParameterInfo("List the direct subtopics of this topic.", "ID")
]


class Member(Named):
    """A high-degree member of a topic."""

    degree: int = Field(description="The number of neighbours.")


class Scored(Named):
    """A member of a topic that is a bridge."""

    bridge_score: int


class Link(Labelled):
    """An adjacent topic with the same parent."""

    edges: int = Field(description="The number of adjacent vertex pairs between the two topics.")


class Community(OwnerFields, TopicHeading):
    """The summary of a topic at any level."""

    cohesion: float | None = Field(
        description="The fraction of its members' neighbours that are also members."
    )
    collections: dict[str, int] = Field(description="The number of members by collection.")
    members: list[Member] = Field(description="The best-connected members.")
    bridges: list[Scored] = Field(description="The members with the highest bridge scores.")
    links: list[Link] = Field(description="The most strongly linked sibling topics.")
    parent: JsonValue = Field(description="The id of the parent topic.")
    weight: float | None = Field(description="The sum of its members' weights.")
    activity: Activity | None = Field(
        description="The activity of the topic's own edges; null if they have no timestamp."
    )


class Communities(Page[Community]):
    """Topics with the same parent."""

    by: TopicOrder
    unlinked: int = Field(description="The number of isolated entities, which are not listed.")

    def render_blocks(self) -> TextBlocks:
        parent_id = self.items[0].parent if self.items else None
        title = "Communities" if parent_id is None else f"Topics under {format_topic_id(parent_id)}"
        metric_headings = ACTIVITY_HEADINGS if self.by == "activity" else ("cohesion", "activity")
        headings = ["topic id", "size", "subtopics", *metric_headings, "about"]
        rows = [
            (
                format_topic_id(topic.community_id),
                topic.size,
                topic.child_count,
                *self._format_metric_cells(topic),
                topic.label,
            )
            for topic in self.items
        ]
        yield from self.render_table(title, headings, rows)
        if self.unlinked:
            entities = format_count(self.unlinked, "entity", "entities")
            yield f"Not listed: {entities} without a neighbour."

    def _format_metric_cells(self, topic: Community) -> tuple[object, ...]:
        activity = topic.activity
        if self.by == "activity":
            return activity.format_cells() if activity else (None,) * len(ACTIVITY_HEADINGS)
        return _format_fraction(topic.cohesion), activity.state if activity else None


class OpenedTopic(Community):
    """A topic's summary, with its ancestors and subtopics."""

    trail: list[TopicHeading] = Field(description="The ancestors, from the community down.")
    children: list[TopicHeading] = Field(description="The 30 largest direct subtopics.")

    def render_blocks(self) -> TextBlocks:
        topic_id = format_topic_id(self.community_id)
        kind = "Topic" if self.trail else "Community"
        yield f"{kind} {topic_id}: {sanitize_text(self.label or '', _MAX_LABEL_CHARACTERS)}"
        yield from self._render_fields()
        child_rows = [
            (format_topic_id(child.community_id), child.size, child.child_count, child.label)
            for child in self.children
        ]
        yield Table("Its topics", ["topic id", "size", "subtopics", "about"], child_rows)
        if self.child_count > len(child_rows):
            yield f"More with communities --parent {topic_id} --offset {len(child_rows)}"
        link_rows = [
            (format_topic_id(link.community_id), link.edges, link.label) for link in self.links
        ]
        yield Table("Strongest links", ["topic id", "edges", "about"], link_rows)

    def _render_fields(self) -> TextBlocks:
        """Yield the lines for the ancestors, the metrics and the notable members."""
        if self.trail:
            yield format_field("part of", " > ".join(map(format_topic_title, self.trail)))
        sizes = ", ".join(
            f"{sanitize_text(name)} {size:,}" for name, size in self.collections.items()
        )
        yield format_field("size", f"{self.size:,} ({sizes})" if sizes else f"{self.size:,}")
        yield format_field("cohesion", _format_fraction(self.cohesion))
        if self.activity:
            last_date = self.activity.last_mentioned.date()
            yield format_field("activity", f"{self.activity.state}, last mentioned {last_date}")
        yield format_field("best connected", ", ".join(member.caption for member in self.members))
        bridge_names = ", ".join(bridge.caption for bridge in self.bridges)
        yield format_field("top bridges", bridge_names or "none")


class Members(Page[Entity]):
    """A topic's members."""

    topic: OpenedTopic

    def render_blocks(self) -> TextBlocks:
        yield from self.topic.render_blocks()
        rows = [
            (sanitize_text(member.title), member.id, member.bridge_score) for member in self.items
        ]
        yield from self.render_table("Members", ["name", "_id", "bridge score"], rows)


def list_topics_by_parent(
    reader: ScopeReader,
    *,
    parent: ParentId = None,
    by: Annotated[TopicOrder, ParameterInfo("Sort by descending size or activity.")] = "size",
    limit: Limit = 10,
    offset: Offset = 0,
) -> Communities:
    """Return a page of the communities, or of the direct subtopics of `parent`, sorted by `by`."""
    parent_row = None if parent is None else reader.resolve_topic(parent)
    topic_rows, isolated_count = _list_children(reader, parent_row)
    if by == "activity":
        topic_rows = sort_topics_by_activity(reader, topic_rows)
    items = _describe_topics(reader, topic_rows[offset : offset + limit + 1])
    return Communities(**make_page_fields(items, limit, offset), by=by, unlinked=isolated_count)


def get_topic(reader: ScopeReader, community_id: TopicId) -> OpenedTopic:
    """Return the summary, the ancestors and the largest subtopics of the topic `community_id`."""
    topic_row = reader.resolve_topic(community_id)
    parent_ids = reader.snapshot.topics["parent"]
    ancestor_rows: list[int] = []
    parent_row = reader.find_topic_row(parent_ids[topic_row].as_py())
    while parent_row is not None:
        ancestor_rows.insert(0, parent_row)
        parent_row = reader.find_topic_row(parent_ids[parent_row].as_py())
    [summary] = _describe_topics(reader, [topic_row])
    child_rows, _ = _list_children(reader, topic_row)
    return OpenedTopic(
        **dict(summary),
        trail=reader.get_topic_headings(ancestor_rows),
        children=reader.get_topic_headings(child_rows[:_MAX_LISTED_CHILDREN]),
    )


def list_topic_members(
    reader: ScopeReader,
    community_id: TopicId,
    *,
    by: Annotated[MemberOrder, ParameterInfo("Sort by id, or by descending centrality.")] = "id",
    limit: Limit = 10,
    offset: Offset = 0,
) -> Members:
    """Return a page of the members of the topic `community_id`, sorted by `by`."""
    topic = get_topic(reader, community_id)
    positions = reader.list_members(reader.resolve_topic(community_id))
    stop = offset + limit + 1
    if by == "centrality":
        centrality_by_level = reader.snapshot.entities["centrality"].take(positions)
        centrality = pc.list_element(centrality_by_level, topic.level - 1).fill_null(0)
        positions = positions[select_top_indices(np.array(centrality), stop)]
    items = reader.describe_entities(positions[offset:stop])
    return Members(**make_page_fields(items, limit, offset), topic=topic)


def list_topics_or_members(
    reader: ScopeReader,
    community_id: Annotated[
        str | int | None, ParameterInfo("Describe this topic, at any level, and its members.", "ID")
    ] = None,
    *,
    parent: ParentId = None,
    by: Annotated[
        Literal["size", "activity", "id", "centrality"] | None,
        ParameterInfo("Sort topics by size or activity, or a topic's members by id or centrality."),
    ] = None,
    limit: Limit = 10,
    offset: Offset = 0,
) -> Communities | Members:
    """Return a page of the members of `community_id`, or of the topics if that is None.

    Raises:
        UsageError: `by` does not apply to what is listed.
    """
    if community_id is None:
        if by == "id" or by == "centrality":
            raise UsageError(f"by: {by} sorts the members of a topic, so it requires a topic id.")
        return list_topics_by_parent(
            reader, parent=parent, by=by or "size", limit=limit, offset=offset
        )
    if by == "size" or by == "activity":
        raise UsageError(f"by: {by} sorts topics, so pass the topic id as `parent`.")
    return list_topic_members(reader, community_id, by=by or "id", limit=limit, offset=offset)


def sort_topics_by_size(reader: ScopeReader) -> tuple[IndexArray, BoolArray, IndexArray]:
    """Sort all topics of `reader` by descending size, and then by id.

    Returns:
        In that order: each topic's row, whether it is an isolated entity, and its parent's row
        or -1.
    """
    topics = reader.snapshot.topics

    def build_ranking() -> pa.Table:
        rows = pc.sort_indices(topics, [("size", "descending"), ("community_id", "ascending")])
        is_isolated = pc.and_(pc.equal(topics["size"], 1), pc.equal(topics["weight"], 0))
        columns = {
            "parent": pc.index_in(topics["parent"], topics["community_id"]).fill_null(-1),
            "unlinked": is_isolated.fill_null(False),
        }
        return pa.table(columns).take(rows).append_column("row", rows.cast(pa.int32()))

    ranking = reader.snapshot.get_derived_table("topics-by-size", build_ranking)
    return (
        get_numeric_column(ranking, "row"),
        get_numeric_column(ranking, "unlinked"),
        get_numeric_column(ranking, "parent"),
    )


def _list_children(reader: ScopeReader, parent_row: int | None) -> tuple[IndexArray, int]:
    """Return the subtopics of `parent_row`, largest first, and the omitted isolated count."""
    topic_rows, is_isolated, parent_rows = sort_topics_by_size(reader)
    is_child = parent_rows == (-1 if parent_row is None else parent_row)
    return topic_rows[is_child & ~is_isolated], int(np.count_nonzero(is_child & is_isolated))


def _describe_topics(reader: ScopeReader, topic_rows: ArrayLike) -> list[Community]:
    rows = read_rows(reader.snapshot.topics, topic_rows)
    linked_ids = [link["community_id"] for row in rows for link in row["links"]]
    link_labels = iter(reader.get_topic_labels(linked_ids))
    for row, activity in zip(rows, compute_topic_activities(reader, topic_rows), strict=True):
        row |= {
            "activity": activity,
            "community_id": json.loads(row["community_id"]),
            "parent": json.loads(row["parent"] or "null"),
            "weight": reader.to_response_weight(row["weight"]),
            "collections": {item["name"]: item["size"] for item in row["collections"]},
            "links": [
                Link(**dict(next(link_labels)), edges=link["edges"]) for link in row["links"]
            ],
        }
    return [Community(**row, **reader.owner_fields) for row in rows]


def _format_fraction(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.2f}"
