"""Dumps of ArangoDB 3.8 and older, which wrap each document as `{"type": 2300, "data": {...}}`."""

from contextlib import closing
from itertools import islice

import numpy as np
import pyarrow as pa

from athena_analytics.graph.types import Mask
from athena_analytics.sources.files.arangodb_export.json_scan import (
    JsonField,
    read_first_chunk,
    scan_json,
)
from athena_analytics.sources.files.streams import File

# The marker is 2300 for a document, 2301 for an edge and 2302 for a removal.
_DETECTION_FIELDS = {
    "own_key": JsonField(("_key",), "VARCHAR"),
    "own_id": JsonField(("_id",), "VARCHAR"),
    "own_from": JsonField(("_from",), "VARCHAR"),
    "marker": JsonField(("type",), "VARCHAR"),
}
_IS_ENVELOPE_SQL = (
    "coalesce(own_key, own_id, own_from) IS NULL AND marker IN ('2300', '2301', '2302')"
)
_KEY_FIELDS = {
    "marker": JsonField(("type",), "VARCHAR"),
    "inner_key": JsonField(("data", "_key"), "VARCHAR"),
    "outer_key": JsonField(("key",), "VARCHAR"),
}
_KEY_SQL = "coalesce(inner_key, outer_key)"
_IS_REMOVAL_SQL = "coalesce(marker = '2302', false)"


def has_envelopes(file: File) -> bool:
    """Return whether the first value of `file` is an envelope.

    A plain document may also have a `type`, but differs in having `_key`, `_id` or `_from`.
    """
    if b'"type"' not in read_first_chunk(file):
        return False
    with closing(scan_json(file, _DETECTION_FIELDS, _IS_ENVELOPE_SQL, 1)) as batches:
        return any(batch[0][0].as_py() for batch in islice(batches, 1))


def compute_live_row_mask(file: File, thread_count: int) -> Mask:
    """Return, for each envelope in `file`, whether it is neither a removal nor superseded.

    The oldest dumps are logs, in which only the last entry of each key is valid.
    """
    # Two hashes replace the key, which would take several times the memory.
    select_list = (
        f"hash({_KEY_SQL}), hash(reverse({_KEY_SQL})), {_KEY_SQL} IS NULL, {_IS_REMOVAL_SQL}"
    )
    table = pa.Table.from_batches(scan_json(file, _KEY_FIELDS, select_list, thread_count))
    hashes, reverse_hashes, lacks_key, is_removal = (column.to_numpy() for column in table.columns)
    # The sort is stable, so the entries of one key stay in file order.
    order = np.lexsort((reverse_hashes, hashes))
    rows = order[:-1]
    next_rows = order[1:]
    is_superseded = hashes[rows] == hashes[next_rows]
    is_superseded &= reverse_hashes[rows] == reverse_hashes[next_rows]
    is_live: Mask = ~is_removal
    is_live[rows[is_superseded & ~lacks_key[rows]]] = False
    return is_live
