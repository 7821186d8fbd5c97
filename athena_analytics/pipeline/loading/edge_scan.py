"""A streaming pass over a source's edges that replaces endpoint ids by vertex positions."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from athena_analytics.analysis.schemas import get_column_array, get_keys
from athena_analytics.graph.hashing import EdgeDigests, hash_ids
from athena_analytics.graph.id_index import IdIndex
from athena_analytics.pipeline.backends.backend import GraphCounts
from athena_analytics.runtime.progress import Progress
from athena_analytics.snapshot.scope_batch import make_vertex_keys

EDGE_PHASE = "loading edges"


class EdgeScan:
    """An iterable of the `EDGES` `batches`, with `source` and `target` as positions in `vertices`.

    `vertices` is the table from `load_vertices`. Dangling edges are counted and dropped, and
    `relation` is dictionary-encoded. Only one batch is in memory at a time.
    """

    def __init__(
        self, batches: Iterable[pa.RecordBatch], vertices: pa.Table, progress: Progress
    ) -> None:
        self._batches = batches
        self._progress = progress
        self._vertex_keys = get_keys(vertices)
        self.vertex_hashes = hash_ids(get_column_array(vertices, "_id"))
        self._digests = EdgeDigests(self.vertex_hashes)
        self._edge_count = 0
        self._dangling_count = 0
        self._untimed_count = 0

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        vertex_index = IdIndex(self._vertex_keys)
        for batch in self._batches:
            source = vertex_index.find_positions(_get_endpoint_keys(batch, "_from"))
            target = vertex_index.find_positions(_get_endpoint_keys(batch, "_to"))
            has_endpoints = (source >= 0) & (target >= 0)
            self._dangling_count += len(batch) - int(np.count_nonzero(has_endpoints))
            batch = batch.set_column(0, "source", source).set_column(1, "target", target)
            if not has_endpoints.all():
                batch = batch.filter(has_endpoints)
            batch = batch.set_column(3, "relation", batch["relation"].dictionary_encode())
            self._edge_count += len(batch)
            self._untimed_count += batch["time"].null_count
            self._digests.add_edges(batch)
            self._progress(EDGE_PHASE, self._edge_count + self._dangling_count)
            yield batch

    @property
    def counts(self) -> GraphCounts:
        """The counts and digests of the vertices, and of the edges yielded so far."""
        return GraphCounts(
            vertex_count=len(self._vertex_keys),
            edge_count=self._edge_count,
            skipped_edges=self._dangling_count,
            untimed_edges=self._untimed_count,
            digest=(int(self.vertex_hashes.sum()) + self._digests.endpoint_digest) % 2**64,
            weights_digest=self._digests.value_digest,
        )


def _get_endpoint_keys(batch: pa.RecordBatch, endpoint_column: str) -> pa.Array:
    if "scope" in batch.schema.names:
        return make_vertex_keys(batch[endpoint_column], batch["scope"])
    return batch[endpoint_column]
