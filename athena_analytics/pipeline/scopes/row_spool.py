"""A temporary file of record batches, with random access by row."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from athena_analytics.graph.types import Counts, Membership
from athena_analytics.snapshot.blobs import BlobSpool


class RowSpool:
    """Record batches in a temporary file, and named in-memory arrays with one value per row."""

    def __init__(self) -> None:
        self._spool = BlobSpool()
        self._batch_references: list[tuple[str, pa.Schema]] = []
        self._batch_offsets = [0]
        self._array_chunks: dict[str, list[np.ndarray]] = defaultdict(list)

    def __len__(self) -> int:
        return self._batch_offsets[-1]

    def append_batch(self, batch: pa.RecordBatch, arrays: dict[str, np.ndarray]) -> None:
        """Write `batch` to the file, and extend each named array by its chunk in `arrays`."""
        key = self._spool.write_blob(batch.serialize().to_pybytes())
        self._batch_references.append((key, batch.schema))
        self._batch_offsets.append(len(self) + len(batch))
        for name, values in arrays.items():
            self._array_chunks[name].append(values)

    def pop_array(self, name: str, dtype: type[np.generic] = np.uint64) -> np.ndarray:
        """Remove and return the array `name`, or an empty array of `dtype` if there is none."""
        return np.concatenate([np.empty(0, dtype), *self._array_chunks.pop(name, ())])

    def read_rows(
        self, rows: Counts, labels: Membership
    ) -> Iterator[tuple[pa.RecordBatch, Membership]]:
        """Yield the sorted row indexes `rows` in batches, each with its slice of `labels`."""
        bounds = np.searchsorted(rows, self._batch_offsets)
        for index in np.flatnonzero(np.diff(bounds)):
            key, schema = self._batch_references[index]
            batch = pa.ipc.read_record_batch(
                pa.py_buffer(self._spool.read_blobs([key])[key]), schema
            )
            selected = slice(bounds[index], bounds[index + 1])
            yield batch.take(rows[selected] - self._batch_offsets[index]), labels[selected]

    def close(self) -> None:
        """Delete the temporary file."""
        self._spool.close()
