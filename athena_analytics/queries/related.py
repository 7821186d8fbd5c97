"""The `related` query, which lists the entities nearest to some seed entities.

An entity's score is its personalised PageRank from the seeds, divided by the square root of its
weight. Without that division, hubs would be related to everything.
"""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from athena_analytics.queries.declaration import ENTITY_ID_HELP, Limit, Offset, ParameterInfo
from athena_analytics.queries.personalized_pagerank import PersonalizedPageRank
from athena_analytics.queries.reader import ScopeReader, make_page_fields
from athena_analytics.queries.responses import TOPIC_HEADINGS, Entity, Named, Page
from athena_analytics.queries.text import TextBlocks


class RelatedEntity(Entity):
    """An entity that is near the requested entities."""

    score: float = Field(
        description="Personalised PageRank, divided by the square root of the entity's weight."
    )
    via: list[Named] = Field(
        description="The path to the entity: a requested entity, and then any intermediate ones."
    )


class Related(Page[RelatedEntity]):
    """Entities by descending score, without the requested entities."""

    entities: list[Named] = Field(description="The requested entities.")
    cut_short: bool = Field(
        description="The search reached its edge limit, so nearer entities may be missing."
    )

    def render_blocks(self) -> TextBlocks:
        # Every path starts at a seed, which is printed only if there are several seeds.
        first_step = 1 if len(self.entities) == 1 else 0
        rows = [
            (
                entity.caption,
                entity.score,
                " > ".join(step.caption for step in entity.via[first_step:]) or "an edge",
                *entity.format_topic_cells(),
            )
            for entity in self.items
        ]
        title = f"Related to {', '.join(entity.caption for entity in self.entities)}"
        yield from self.render_table(title, ["name", "nearness", "through", *TOPIC_HEADINGS], rows)
        if self.cut_short:
            yield "The search reached its bound, so nearer entities may be missing."


def list_related_entities(
    reader: ScopeReader,
    ids: Annotated[
        Sequence[str], ParameterInfo(ENTITY_ID_HELP, "ID", min_length=1, max_length=100)
    ],
    *,
    limit: Limit = 10,
    offset: Offset = 0,
) -> Related:
    """Return a page of the entities nearest to `ids`, by descending score and then by id."""
    edges = reader.edges
    seed_positions = list(dict.fromkeys(reader.resolve_entity(entity_id) for entity_id in ids))
    seed_vertices = edges.get_vertices(seed_positions)
    pagerank = PersonalizedPageRank(edges, np.unique(seed_vertices))
    vertices, scores = pagerank.rank_vertices(offset + limit + 1)
    paths = pagerank.trace_paths(vertices[offset:])
    # A seed is reported under the alias that was requested.
    position_by_seed = dict(zip(seed_vertices.tolist(), seed_positions, strict=True))
    path_positions = [position_by_seed.get(vertex, vertex) for path in paths for vertex in path]
    path_entities = iter(reader.get_named_entities(path_positions))
    entities = reader.describe_entities(vertices[offset:])
    items = [
        RelatedEntity(
            **vars(entity), score=float(f"{score:.6g}"), via=[next(path_entities) for _ in path]
        )
        for entity, score, path in zip(entities, scores[offset:], paths, strict=True)
    ]
    return Related(
        **make_page_fields(items, limit, offset),
        entities=reader.get_named_entities(seed_positions),
        cut_short=pagerank.is_truncated,
    )
