"""Loading of the previous run's entities, aligned with the current vertices."""

from typing import NamedTuple

import pyarrow as pa

from athena_analytics.analysis.previous import PreviousEntities
from athena_analytics.analysis.schemas import STORED_ENTITIES
from athena_analytics.pipeline.backends.backend import PreviousRun


class AlignedVertices(NamedTuple):
    """The `vertices` from `load_vertices`, and the `previous` result of each of them."""

    vertices: pa.Table
    previous: PreviousEntities


def align_previous_result(stored: PreviousRun, vertices: pa.Table) -> AlignedVertices:
    """Read the entities of `stored`, and align them with `vertices` from `load_vertices`."""
    entities = stored.tables.read_table("entities", STORED_ENTITIES.names)
    return AlignedVertices(
        vertices, PreviousEntities.from_rows(entities, vertices, is_first_run=stored.is_first_run)
    )
