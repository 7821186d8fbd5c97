"""Loading of a source's vertices into one sorted table."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT, VERTICES, format_attribute_column, get_keys
from athena_analytics.graph.id_order import validate_unique_ids
from athena_analytics.runtime.allocator import release_allocator_memory
from athena_analytics.runtime.progress import Progress
from athena_analytics.snapshot.scope_batch import make_vertex_keys
from athena_analytics.sources.source import Source


def load_vertices(source: Source, attributes: Sequence[str], progress: Progress) -> pa.Table:
    """Return the vertices of `source` in one chunk, sorted by scope and id.

    The columns are those of `VERTICES`, one for each of `attributes`, and `scope`.

    Raises:
        InputError: An `_id` occurs more than once in a scope.
    """
    attributes = list(dict.fromkeys(attributes))
    fields = [
        *VERTICES,
        *(pa.field(format_attribute_column(name), pa.json_()) for name in attributes),
    ]
    scope_chunks: list[pa.Array] = []
    chunks_by_column: dict[str, list[pa.Array]] = {field.name: [] for field in fields}
    vertex_count = 0
    for batch in source.iter_vertices(attributes):
        for name, chunks in chunks_by_column.items():
            chunks.append(batch[name])
        if "scope" in batch.schema.names:
            scope_chunks.append(batch["scope"])
        vertex_count += len(batch)
        progress("loading vertices", vertex_count)

    chunks_by_column["_id"] = [concatenate_chunks(chunks_by_column["_id"], TEXT)]
    scope_codes = (
        concatenate_chunks(scope_chunks, TEXT) if scope_chunks else pa.nulls(vertex_count, TEXT)
    )
    order = pc.sort_indices(make_vertex_keys(chunks_by_column["_id"][0], scope_codes))
    # Each column's chunks are popped, so that they are freed as soon as it is sorted.
    columns = {
        field.name: concatenate_chunks(chunks_by_column.pop(field.name), field.type).take(order)
        for field in fields
    }
    columns["scope"] = scope_codes.take(order) if scope_chunks else scope_codes
    vertices = pa.table(columns)
    validate_unique_ids(get_keys(vertices))
    release_allocator_memory(vertex_count)
    return vertices


def concatenate_chunks(chunks: list[pa.Array], arrow_type: pa.DataType) -> pa.Array:
    """Concatenate zero or more `chunks` of `arrow_type`. A single chunk is not copied."""
    if len(chunks) == 1:
        return chunks[0]
    return pa.concat_arrays(chunks) if chunks else pa.nulls(0, arrow_type)
