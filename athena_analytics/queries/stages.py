"""The `top` query, and access to the values that stages stored."""

from contextlib import suppress
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, JsonValue

from athena_analytics.algorithms.catalogue import find_stage
from athena_analytics.errors import NotInResultError, UsageError
from athena_analytics.hints import Hint
from athena_analytics.queries.arrays import IndexArray, get_numeric_column, select_top_indices
from athena_analytics.queries.declaration import Limit, Offset, ParameterInfo
from athena_analytics.queries.reader import ScopeReader, make_page_fields, quote_input, read_rows
from athena_analytics.queries.responses import TOPIC_HEADINGS, Entity, Page, QueryResponse
from athena_analytics.queries.text import TextBlocks

# The first column of these stages is a group label or a list, so its values have no order.
UNRANKABLE_STAGES = frozenset(
    {"attribute_propagation", "label_propagation", "leiden", "louvain", "scc", "slpa", "wcc"}
)


class StageValues(QueryResponse):
    """The output of one stage for one entity."""

    values: dict[str, JsonValue] = Field(description="The values by column name.")
    rank: int | None = Field(
        description="1 for the highest value; null if `top` cannot rank the stage."
    )


class RankedEntity(Entity):
    """An entity and its values from one stage."""

    value: int | float = Field(description="The value of the stage's first column.")
    values: dict[str, JsonValue] = Field(description="The values by column name.")


class Top(Page[RankedEntity]):
    """Entities in descending order of a stage's value."""

    stage: str

    def render_blocks(self) -> TextBlocks:
        rows = [
            (entity.caption, entity.value, *entity.format_topic_cells()) for entity in self.items
        ]
        headings = ["name", self.stage, *TOPIC_HEADINGS]
        return self.render_table(f"Highest {self.stage}", headings, rows)


def list_top_entities(
    reader: ScopeReader,
    stage: Annotated[str, ParameterInfo("A stage of the last run, such as pagerank.", "STAGE")],
    *,
    topic: Annotated[
        str | int | None, ParameterInfo("Rank only this topic's members.", "ID")
    ] = None,
    limit: Limit = 10,
    offset: Offset = 0,
) -> Top:
    """Return a page of the entities, or of the members of `topic`, by descending `stage` value.

    The value is the stage's first column. Entities without one are omitted.
    """
    stage_name = _resolve_rankable_stage(reader, stage)
    table = get_stage_tables(reader)[stage_name]
    values = get_numeric_column(table, stage_name).astype(np.float64, copy=False)
    has_value = ~np.isnan(values)
    if topic is None:
        candidates: IndexArray = np.arange(len(values))
    else:
        candidates = reader.list_members(reader.resolve_topic(topic))
    candidates = candidates[has_value[candidates]]
    positions = candidates[select_top_indices(values[candidates], offset + limit + 1)[offset:]]
    entities = reader.describe_entities(positions)
    items = [
        RankedEntity(**vars(entity), value=row[stage_name], values=row)
        for entity, row in zip(entities, read_rows(table, positions), strict=True)
    ]
    return Top(**make_page_fields(items, limit, offset), stage=stage_name)


def get_entity_stage_values(reader: ScopeReader, position: int) -> dict[str, StageValues]:
    """Return the values and the rank of the entity at `position`, by stage name."""
    return {
        stage_name: StageValues(
            values=read_rows(table, [position])[0],
            rank=get_stage_ranks(reader, stage_name)[position].as_py(),
        )
        for stage_name, table in get_stage_tables(reader).items()
    }


def get_stage_ranks(reader: ScopeReader, stage_name: str) -> pa.ChunkedArray:
    """Return each entity's rank in `stage_name`: 1 plus the number of higher values.

    The rank is null if the entity has no value, or if the stage is in `UNRANKABLE_STAGES`.
    """
    if stage_name in UNRANKABLE_STAGES:
        return pa.chunked_array([pa.nulls(len(reader.snapshot.entities))])

    def build_ranks() -> pa.Table:
        values = get_stage_tables(reader)[stage_name][stage_name]
        rank_values = np.array(pc.rank(values, "descending", tiebreaker="min"), np.int64)
        is_missing = np.array(values.is_null(nan_is_null=True), np.bool_)
        return pa.table({"rank": pa.array(rank_values, mask=is_missing)})

    return reader.snapshot.get_derived_table(f"ranks-{stage_name}", build_ranks)["rank"]


def list_rankable_stages(reader: ScopeReader) -> list[str]:
    """Return the names of the stored stages that are not in `UNRANKABLE_STAGES`."""
    return [name for name in get_stage_tables(reader) if name not in UNRANKABLE_STAGES]


def get_stage_tables(reader: ScopeReader) -> dict[str, pa.Table]:
    """Return the table of each stored stage by name, in the order in which the stages ran."""
    names = reader.record.stages if reader.record else {}
    return {
        name: table
        for name in names
        if (table := reader.snapshot.get_stage_values(name)) is not None
    }


def _resolve_rankable_stage(reader: ScopeReader, requested_name: str) -> str:
    """Return the canonical name of the stage `requested_name`.

    Raises:
        UsageError: The stage cannot be ranked.
        NotInResultError: The result has no values of the stage.
    """
    name = requested_name
    hints = []
    with suppress(UsageError):
        name = find_stage(requested_name).name
        hints.append(Hint("run the job with {}", "stages", name))
    if name in UNRANKABLE_STAGES:
        raise UsageError(f"stage: the values of {name} are labels, so they cannot be ranked.")
    rankable_names = list_rankable_stages(reader)
    if name not in rankable_names:
        available = f", only of {', '.join(rankable_names)}" if rankable_names else ""
        raise NotInResultError(
            f"The stored result has no values of {quote_input(name)}{available}.", *hints
        )
    return name
