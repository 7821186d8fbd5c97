"""Expose Arrow string arrays as the flat NumPy arrays that kernels read."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from athena_analytics.graph.types import Offsets

Bytes = NDArray[np.uint8]

_OFFSET_BYTES = 8


def get_string_buffers(strings: pa.Array) -> tuple[Offsets, Bytes]:
    """Return `(offsets, data)` such that `strings[i]` is `data[offsets[i]:offsets[i + 1]]`.

    Values of other types are cast to strings first.
    """
    strings = strings.cast(pa.large_string()) if len(strings) else pa.array([], pa.large_string())
    _, offset_buffer, data_buffer = strings.buffers()
    start_byte = strings.offset * _OFFSET_BYTES
    offsets = np.frombuffer(offset_buffer, np.int64, len(strings) + 1, start_byte)
    data = np.frombuffer(data_buffer or b"", np.uint8)
    # numba compiles a kernel once per combination of writable and read-only arguments.
    offsets.flags.writeable = False
    data.flags.writeable = False
    return offsets, data
