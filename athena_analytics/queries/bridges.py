"""The `bridges` query, which ranks the entities that connect communities."""

from typing import Annotated, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from athena_analytics.queries.arrays import get_numeric_column
from athena_analytics.queries.declaration import Limit, Offset, ParameterInfo
from athena_analytics.queries.reader import ScopeReader, make_page_fields, read_rows
from athena_analytics.queries.responses import Entity, Labelled, Page
from athena_analytics.queries.text import TextBlocks, format_short_label

BridgeOrder = Literal["importance", "score"]

_ORDER_HELP = (
    "Sort by the strength of membership in two communities (importance), or by the number of "
    "adjacent communities (score)."
)
_SORT_COLUMNS = {"importance": ["importance", "bridge_score"], "score": ["bridge_score"]}


class Bridge(Entity):
    """An entity that has neighbours in other communities."""

    importance: float | None = Field(
        description="The strength of the entity's membership in two communities."
    )
    next: Labelled | None = Field(
        description="The other community to which the entity is most strongly connected."
    )
    joins: Labelled | None = Field(
        description="The other community in which the entity has the most neighbours."
    )

    @property
    def other_community(self) -> Labelled | None:
        """The community `next`, or else `joins`."""
        return self.next or self.joins


class Bridges(Page[Bridge]):
    """Bridges, highest ranked first."""

    def render_blocks(self) -> TextBlocks:
        rows = [
            (
                bridge.caption,
                bridge.importance,
                bridge.bridge_score,
                format_short_label(bridge),
                format_short_label(bridge.other_community) if bridge.other_community else "",
            )
            for bridge in self.items
        ]
        headings = ["name", "importance", "bridge score", "connects", "with"]
        return self.render_table("Top bridges", headings, rows)


def list_bridges(
    reader: ScopeReader,
    *,
    by: Annotated[BridgeOrder, ParameterInfo(_ORDER_HELP)] = "importance",
    limit: Limit = 10,
    offset: Offset = 0,
) -> Bridges:
    """Return a page of the bridges, in descending order of the metric `by` and then by id."""
    entity_table = reader.snapshot.entities

    def build_ranking() -> pa.Table:
        positions = pc.indices_nonzero(pc.greater(entity_table["bridge_score"], 0))
        metrics = entity_table.select(_SORT_COLUMNS[by]).take(positions)
        order = pc.sort_indices(metrics, [(name, "descending") for name in _SORT_COLUMNS[by]])
        return pa.table({"position": positions.take(order).cast(pa.int32())})

    ranking = reader.snapshot.get_derived_table(f"bridges-by-{by}", build_ranking)
    page_positions = get_numeric_column(ranking, "position")[offset : offset + limit + 1]
    rows = read_rows(entity_table, page_positions, "importance", "next_id", "joins")
    next_labels = reader.get_topic_labels([row["next_id"] for row in rows])
    join_labels = reader.get_topic_labels([row["joins"] for row in rows])
    items = [
        Bridge(
            **vars(entity),
            importance=reader.to_response_weight(row["importance"]),
            next=next_label if row["next_id"] else None,
            joins=join_label if row["joins"] else None,
        )
        for entity, row, next_label, join_label in zip(
            reader.describe_entities(page_positions), rows, next_labels, join_labels, strict=True
        )
    ]
    return Bridges(**make_page_fields(items, limit, offset))
