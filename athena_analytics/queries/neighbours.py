"""The `neighbours` query, which lists the edges of one entity."""

import numpy as np
from pydantic import Field

from athena_analytics.graph.arrays import rank_within_runs
from athena_analytics.queries.arrays import (
    BoolArray,
    IndexArray,
    argsort_by_rank,
)
from athena_analytics.queries.declaration import (
    EntityId,
    Limit,
    MinConfidence,
    Offset,
    Relations,
    Since,
)
from athena_analytics.queries.indexes.edges import NeighbourPairs
from athena_analytics.queries.reader import ScopeReader, make_page_fields
from athena_analytics.queries.responses import (
    EDGE_HEADINGS,
    MAX_RELATION_CHARACTERS,
    TOPIC_HEADINGS,
    Direction,
    Edge,
    Entity,
    Named,
    Page,
)
from athena_analytics.queries.text import TextBlocks, sanitize_text

STEP_HEADINGS = ("relation", "name", *EDGE_HEADINGS, *TOPIC_HEADINGS)
_ARROWS = {"out": "→", "in": "←", "both": "↔"}


class Step(Edge, Entity):
    """An edge, and the entity at its other endpoint."""

    direction: Direction | None = Field(
        None, description="`out` if the edge points to this entity; `both` if it is undirected."
    )

    def format_cells(self) -> tuple[object, ...]:
        """Return the cells under `STEP_HEADINGS`."""
        relation_cell = ""
        if self.direction:
            relation = sanitize_text(self.relation or "", MAX_RELATION_CHARACTERS)
            relation_cell = f"{_ARROWS[self.direction]} {relation}"
        return relation_cell, self.caption, *self.format_edge_cells(), *self.format_topic_cells()


class Neighbours(Page[Step]):
    """An entity's edges, by descending weight."""

    entity: Named
    cut_short: bool = Field(False, description="Always false, since every edge is read.")

    def render_blocks(self) -> TextBlocks:
        rows = [step.format_cells() for step in self.items]
        return self.render_table(f"Edges of {self.entity.caption}", STEP_HEADINGS, rows)


def list_neighbours(
    reader: ScopeReader,
    id: EntityId,
    *,
    relation: Relations = (),
    since: Since = None,
    min_confidence: MinConfidence = None,
    limit: Limit = 10,
    offset: Offset = 0,
) -> Neighbours:
    """Return a page of the edges of entity `id` that pass the filters, in `argsort_edges` order."""
    edge_filter = reader.parse_edge_filter(relation, since, min_confidence)
    position = reader.resolve_entity(id)
    _, neighbours, edge_rows = reader.edges.list_incident_edges([position])
    passes_filter = reader.edges.evaluate_filter(edge_rows, edge_filter)
    neighbours = neighbours[passes_filter]
    edge_rows = edge_rows[passes_filter]
    stop = offset + limit + 1
    if len(edge_rows) > stop:  # For a hub, sort only the edges that can precede `stop`.
        weights = reader.edges.compute_decayed_weights(edge_rows)
        min_weight = np.partition(weights, -stop)[-stop]
        is_above = weights > min_weight
        is_tied = weights == min_weight
        tie_index = stop - np.count_nonzero(is_above) - 1
        last_neighbour = np.partition(neighbours[is_tied], tie_index)[tie_index]
        edge_rows = edge_rows[is_above | (is_tied & (neighbours <= last_neighbour))]
    edge_rows = edge_rows[argsort_edges(reader, position, edge_rows)[offset:stop]]
    items = describe_steps(reader, position, edge_rows)
    [entity] = reader.get_named_entities([position])
    return Neighbours(**make_page_fields(items, limit, offset), entity=entity)


def select_strongest_pairs(
    reader: ScopeReader, pairs: NeighbourPairs, count: int
) -> tuple[IndexArray, IndexArray]:
    """Select the `count` pairs of highest weight for each entity of `pairs`.

    Returns:
        The indices of those pairs, by entity and then by descending weight, and for each the row
        of its first edge in `argsort_edges` order.
    """
    pair_order = np.lexsort((-pairs.weights, pairs.entity_indices))
    selected_pairs = pair_order[rank_within_runs(pairs.entity_indices) < count]
    edge_indices = np.flatnonzero(np.isin(pairs.edge_pairs, selected_pairs))
    origins = pairs.positions[pairs.entity_indices[pairs.edge_pairs[edge_indices]]]
    edge_indices = edge_indices[argsort_edges(reader, origins, pairs.edge_rows[edge_indices])]
    sorted_pairs, first_indices = np.unique(pairs.edge_pairs[edge_indices], return_index=True)
    first_edges = edge_indices[first_indices[np.searchsorted(sorted_pairs, selected_pairs)]]
    return selected_pairs, pairs.edge_rows[first_edges]


def describe_steps(
    reader: ScopeReader, origins: int | IndexArray, edge_rows: IndexArray
) -> list[Step]:
    """Return a `Step` along each of `edge_rows`, from its endpoint in `origins` to the other."""
    neighbours, is_outgoing = _orient_edges(reader, origins, edge_rows)
    is_directed = reader.record and reader.record.directed
    entities = reader.describe_entities(neighbours)
    edges = reader.describe_edges(edge_rows)
    directions = (
        np.where(is_outgoing, "out", "in").tolist() if is_directed else ["both"] * len(edges)
    )
    return [
        Step(**vars(entity), **vars(edge), direction=direction)
        for entity, edge, direction in zip(entities, edges, directions, strict=True)
    ]


def argsort_edges(
    reader: ScopeReader, origins: int | IndexArray, edge_rows: IndexArray
) -> IndexArray:
    """Return the indices that sort `edge_rows`, each seen from its endpoint in `origins`.

    The keys are descending weight, the other endpoint, outgoing before incoming, and then the
    edge's attributes.
    """
    neighbours, is_outgoing = _orient_edges(reader, origins, edge_rows)
    keys = np.stack([~is_outgoing, neighbours, -reader.edges.compute_decayed_weights(edge_rows)])
    order = np.lexsort(keys)
    has_new_key = np.diff(keys[:, order], prepend=np.inf).any(axis=0)
    if has_new_key.all():
        return order
    attributes = reader.snapshot.take_edges(edge_rows[order]).select(Edge.model_fields)
    return order[argsort_by_rank(np.cumsum(has_new_key, dtype=np.int64), attributes)]


def _orient_edges(
    reader: ScopeReader, origins: int | IndexArray, edge_rows: IndexArray
) -> tuple[IndexArray, BoolArray]:
    """Return the endpoint of each of `edge_rows` opposite `origins`, and if it is the target."""
    sources = reader.edges.sources[edge_rows]
    targets = reader.edges.targets[edge_rows]
    is_outgoing = sources == origins
    return np.where(is_outgoing, targets, sources), is_outgoing
