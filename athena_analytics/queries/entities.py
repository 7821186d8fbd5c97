"""The `entity` query, which explains one entity, and the `batch` query, which looks up many."""

import shlex
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from athena_analytics.analysis.limits import MAX_VIA_NEIGHBOURS
from athena_analytics.graph.statements import parse_statements
from athena_analytics.queries.activity import (
    ACTIVITY_HEADINGS,
    TopicActivity,
    compute_entity_activity,
)
from athena_analytics.queries.arrays import IndexArray, get_numeric_column
from athena_analytics.queries.declaration import EntityId, Limit, Offset, ParameterInfo
from athena_analytics.queries.indexes.edges import NeighbourPairs
from athena_analytics.queries.neighbours import Step, describe_steps, select_strongest_pairs
from athena_analytics.queries.reader import ScopeReader, get_topic_path, read_rows
from athena_analytics.queries.responses import (
    TOPIC_HEADINGS,
    Entity,
    Labelled,
    Named,
    OwnerFields,
    QueryResponse,
    TopicHeading,
)
from athena_analytics.queries.stages import StageValues, get_entity_stage_values
from athena_analytics.queries.text import (
    Table,
    TextBlocks,
    format_count,
    format_field,
    format_short_label,
    format_topic_id,
    format_topic_title,
    format_value,
    sanitize_text,
)

MAX_STRONGEST_NEIGHBOURS = 12  # The maximum length of `Explained.strongest`.
MAX_STATEMENTS = 100  # The maximum length of `Explained.statements`.
_MAX_NAMED_COMMUNITIES = 2  # In `Explained.explanation`.
_MAX_VALUE_CHARACTERS = 200
_WEIGHT_COLUMNS = ("weight", "own_weight", "next_weight", "importance")


class AdjacentCommunities(NamedTuple):
    """One element for each bridge and adjacent community, in the order of `Explained.joins`.

    Attributes:
        bridge_indices: The bridge's index among the requested entities. Shape (n,).
        neighbour_counts: The number of its neighbours in the community. Shape (n,).
        via: The positions of its strongest neighbours there, padded with -1.
            Its shape is (n, `MAX_VIA_NEIGHBOURS`).
    """

    bridge_indices: IndexArray
    neighbour_counts: IndexArray
    via: IndexArray


class Join(Labelled):
    """Another community in which a bridge has neighbours."""

    neighbours: int = Field(description="The number of the bridge's neighbours in the community.")
    via: list[Named] = Field(description="Up to three of those neighbours, by descending weight.")


class Explained(OwnerFields, Entity):
    """An entity, with a page of its adjacent communities in `joins`, by descending `neighbours`."""

    explanation: str
    joins: list[Join]
    next_offset: int | None
    cut_short: bool = Field(False, description="Always false, since every edge is read.")
    topics: list[TopicHeading] = Field(description="The entity's topics, from its community down.")
    degree: int | None = Field(description="The number of neighbours.")
    weight: float | None = Field(description="The total weight of the edges to all neighbours.")
    own_weight: float | None = Field(description="The part of `weight` within its own community.")
    next: Labelled | None = Field(
        description="The other community to which the entity is most strongly connected."
    )
    next_weight: float | None = Field(
        description="The part of `weight` to `next`. It is null if names or conversations, "
        "and not edges, chose `next`."
    )
    importance: float | None
    strongest: list[Step] = Field(
        description="The strongest neighbours, each with the attributes of its highest-weight edge "
        "and the total weight of its edges."
    )
    activity: list[TopicActivity] = Field(
        description="The activity of the entity's edges into each community."
    )
    aliases: list[Named] = Field(description="The entities that were declared as its aliases.")
    statements: list[str] = Field(
        description=f"Its first {MAX_STATEMENTS} descriptions, observations or memories."
    )
    statement_count: int
    stages: dict[str, StageValues]

    def render_blocks(self) -> TextBlocks:
        yield ""
        yield self.explanation
        yield (
            f"  {sanitize_text(self.id, _MAX_VALUE_CHARACTERS)}: "
            f"community {format_topic_id(self.community_id)}, bridge score {self.bridge_score:,}"
        )
        yield from self._render_fields()
        yield from (f"  - {text}" for text in self.statements)
        if self.statement_count > len(self.statements):
            yield f"  `recall` searches all {self.statement_count:,} statements."
        join_rows = [
            (
                format_topic_id(join.community_id),
                format_short_label(join),
                join.neighbours,
                ", ".join(neighbour.caption for neighbour in join.via),
            )
            for join in self.joins
        ]
        yield Table("It reaches", ["community id", "community", "neighbours", "through"], join_rows)
        if self.next_offset is not None:
            yield f"More with entity {shlex.quote(self.id)} --offset {self.next_offset}"
        activity_rows = [
            (format_topic_id(topic.community_id), format_short_label(topic), *topic.format_cells())
            for topic in self.activity
        ]
        headings = ["community id", "community", *ACTIVITY_HEADINGS]
        yield Table("Its activity", headings, activity_rows)

    def _render_fields(self) -> TextBlocks:
        """Yield the lines for the topics, the aliases, the weights and the stage values."""
        if len(self.topics) > 1:
            yield format_field("topics", " > ".join(map(format_topic_title, self.topics)))
        if self.aliases:
            yield format_field("aliases", ", ".join(alias.caption for alias in self.aliases))
        if self.own_weight is not None:
            weights = (
                f"{format_value(self.own_weight)} of {format_value(self.weight)} "
                "to its own community"
            )
            if self.next and self.next_weight is not None:
                weights += f", {format_value(self.next_weight)} to {format_topic_title(self.next)}"
            yield format_field("weight", weights)
            if (self.next_weight or 0) > self.own_weight:
                yield format_field(
                    "", "Weight alone does not place it: edges to hubs count for less."
                )
        for stage, result in self.stages.items():
            value = sanitize_text(format_value(result.values.get(stage)), _MAX_VALUE_CHARACTERS)
            rank = f" (rank {result.rank:,})" if result.rank else ""
            yield format_field(stage, value + rank)


class Batch(QueryResponse):
    """Entities in the order of the request, without repeats."""

    items: list[Entity]
    missing: list[str] = Field(description="The requested ids that are not in the result.")

    def render_blocks(self) -> TextBlocks:
        rows = [(entity.id, entity.name, *entity.format_topic_cells()) for entity in self.items]
        yield Table("Entities", ["_id", "name", *TOPIC_HEADINGS], rows)
        if self.missing:
            yield f"Missing: {', '.join(self.missing)}"


def get_entities(
    reader: ScopeReader,
    ids: Annotated[
        Sequence[str], ParameterInfo("The entities' ids.", http_overrides={"max_length": 1000})
    ],
) -> Batch:
    """Return the entities with `ids`, and those of `ids` that do not exist."""
    position_by_id = reader.find_positions(ids)
    missing_ids = [entity_id for entity_id in dict.fromkeys(ids) if entity_id not in position_by_id]
    return Batch(items=reader.describe_entities(list(position_by_id.values())), missing=missing_ids)


def explain_entity(
    reader: ScopeReader,
    entity_id: EntityId,
    *,
    limit: Limit = 10,
    offset: Offset = 0,
) -> Explained:
    """Return the details of `entity_id`. `limit` and `offset` select a page of its `joins`."""
    position = reader.resolve_entity(entity_id)
    [entity] = reader.describe_entities([position])
    [row] = read_rows(reader.snapshot.entities, [position])
    positions = np.array([position])
    pairs = reader.edges.aggregate_pairs(positions) if reader.has_edges else None
    adjacent = (
        compute_adjacent_communities(reader, pairs)
        if pairs
        else read_adjacent_communities(reader, positions)
    )
    join_count = len(adjacent.neighbour_counts)

    # The explanation names the first joins, whichever page is requested.
    join_indices = np.arange(join_count)
    named_indices = join_indices[:_MAX_NAMED_COMMUNITIES]
    selected = np.append(named_indices, join_indices[offset : offset + limit])
    joins = _describe_joins(reader, adjacent.neighbour_counts[selected], adjacent.via[selected])

    topic_rows = [
        topic_row
        for topic_row in map(reader.find_topic_row, get_topic_path(row))
        if topic_row is not None
    ]
    weights: dict[str, Any] = {
        name: reader.to_response_weight(row[name]) for name in _WEIGHT_COLUMNS
    }
    next_community = reader.get_topic_labels([row["next_id"]])[0] if row["next_id"] else None
    statements = parse_statements(row["statements"])
    return Explained(
        **vars(entity),
        **weights,
        **reader.owner_fields,
        explanation=_format_explanation(entity, next_community, joins[: len(named_indices)]),
        joins=joins[len(named_indices) :],
        next_offset=offset + limit if join_count > offset + limit else None,
        strongest=_describe_strongest_neighbours(reader, pairs) if pairs else [],
        topics=reader.get_topic_headings(topic_rows),
        degree=row["degree"],
        next=next_community,
        activity=compute_entity_activity(reader, position),
        aliases=_list_aliases(reader, position, row["alias_of"]),
        statements=[statement.text for statement in statements[:MAX_STATEMENTS]],
        statement_count=len(statements),
        stages=get_entity_stage_values(reader, position),
    )


def read_adjacent_communities(reader: ScopeReader, positions: IndexArray) -> AdjacentCommunities:
    """Return the communities adjacent to `positions`, for a result stored without its edges."""
    joins = reader.snapshot.get_table("joins")
    bridge_indices = pc.index_in(joins["bridge"], pa.array(positions, pa.int32()))
    joins = joins.append_column("bridge_index", bridge_indices).drop_null().sort_by("bridge_index")
    padded_via = pc.list_slice(joins["via"], 0, MAX_VIA_NEIGHBOURS, return_fixed_size_list=True)
    via = np.array(pc.list_flatten(padded_via).fill_null(-1)).reshape(-1, MAX_VIA_NEIGHBOURS)
    return AdjacentCommunities(
        get_numeric_column(joins, "bridge_index"), get_numeric_column(joins, "neighbours"), via
    )


def compute_adjacent_communities(reader: ScopeReader, pairs: NeighbourPairs) -> AdjacentCommunities:
    """Return the other communities in which the entities of `pairs` have neighbours.

    An entity's communities are sorted by descending neighbour count, and then by the lowest id
    among those neighbours.
    """
    entity_indices = pairs.entity_indices
    neighbours = pairs.neighbours
    membership = reader.topic_paths[0]
    neighbour_communities = membership[neighbours]
    is_foreign = neighbour_communities != membership[pairs.positions][entity_indices]
    crossing_pairs = np.flatnonzero(is_foreign & (neighbour_communities >= 0))

    # Group the crossing pairs by entity and community, each group by descending weight.
    keys = (entity_indices * len(reader.snapshot.topics) + neighbour_communities)[crossing_pairs]
    pair_order = np.lexsort((-pairs.weights[crossing_pairs], keys))
    crossing_pairs = crossing_pairs[pair_order]
    _, starts, counts = np.unique(keys[pair_order], return_index=True, return_counts=True)

    min_neighbours = np.minimum.reduceat(neighbours[crossing_pairs], starts)
    group_order = np.lexsort((min_neighbours, -counts, entity_indices[crossing_pairs[starts]]))
    starts = starts[group_order]
    counts = counts[group_order]
    via_offsets = np.arange(MAX_VIA_NEIGHBOURS)
    via = neighbours[crossing_pairs.take(starts[:, None] + via_offsets, mode="clip")]
    padded_via = np.where(via_offsets < counts[:, None], via, -1)
    return AdjacentCommunities(entity_indices[crossing_pairs[starts]], counts, padded_via)


def _list_aliases(
    reader: ScopeReader, position: int, canonical_position: int | None
) -> list[Named]:
    """Return the entities other than `position` whose `alias_of` is `canonical_position`."""
    if canonical_position is None:
        return []
    is_alias = pc.equal(reader.snapshot.entities["alias_of"], canonical_position)
    alias_positions = np.array(pc.indices_nonzero(is_alias))
    return reader.get_named_entities(alias_positions[alias_positions != position])


def _describe_strongest_neighbours(reader: ScopeReader, pairs: NeighbourPairs) -> list[Step]:
    """Return a step to each of the strongest neighbours in `pairs`, with the pair's weight."""
    pair_indices, edge_rows = select_strongest_pairs(reader, pairs, MAX_STRONGEST_NEIGHBOURS)
    steps = describe_steps(reader, pairs.positions, edge_rows)
    for step, weight in zip(steps, pairs.weights[pair_indices], strict=True):
        step.weight = reader.to_response_weight(weight)
    return steps


def _describe_joins(
    reader: ScopeReader, neighbour_counts: IndexArray, via: IndexArray
) -> list[Join]:
    """Return a `Join` for each element of `neighbour_counts` and row of `via`."""
    first_neighbours = read_rows(reader.snapshot.entities, via[:, 0], "community_id")
    labels = reader.get_topic_labels([row["community_id"] for row in first_neighbours])
    neighbours = iter(reader.get_named_entities(via[via >= 0]))
    return [
        Join(**vars(label), neighbours=int(count), via=[next(neighbours) for _ in row[row >= 0]])
        for label, count, row in zip(labels, neighbour_counts, via, strict=True)
    ]


def _format_explanation(
    entity: Entity, next_community: Labelled | None, joins: Sequence[Join]
) -> str:
    """Return a sentence that names the community of `entity` and those that it connects."""
    if entity.community_id is None:
        return f"{entity.title} is in no community."
    own_label = f"“{entity.label or entity.community_id}”"
    if not entity.is_bridge:
        return f"{entity.title} belongs to {own_label}, and is not a bridge."
    topic_by_id = {
        format_topic_id(topic.community_id): topic for topic in [next_community, *joins] if topic
    }
    labels = [f"“{topic.label or topic_id}”" for topic_id, topic in topic_by_id.items()]
    phrases = labels[:_MAX_NAMED_COMMUNITIES]
    unnamed_count = entity.bridge_score - len(phrases)
    if unnamed_count > 0:
        phrases.append(format_count(unnamed_count, "other community", "other communities"))
    enumeration = " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))
    suffix = "" if joins else ", which the next run will name"
    return f"{entity.title} connects {own_label} with {enumeration}{suffix}."
