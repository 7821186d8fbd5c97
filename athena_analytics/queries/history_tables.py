"""Read access to a partition's history tables, which `changes` and `history` share."""

import json
import math
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.limits import MAX_LABEL_NAME_CHARACTERS
from athena_analytics.analysis.schemas import TEXT, get_column_array
from athena_analytics.queries.reader import ScopeReader


def get_history_start(reader: ScopeReader) -> float:
    """Return the start time of the first run from which the scope's history is complete."""
    read_times = reader.snapshot.get_table("latest")["read_at"]
    return float(read_times[0].as_py()) if len(read_times) else math.inf


def list_scope_run_ids(reader: ScopeReader) -> set[str]:
    """Return the ids of the runs that are known to have analysed the scope of `reader`."""
    run_ids = {reader.record.id} if reader.record else set()
    return run_ids | list_table_run_ids(reader, "changes") | list_table_run_ids(reader, "history")


def list_table_run_ids(reader: ScopeReader, table_name: str) -> set[str]:
    """Return the distinct run ids in the history table `table_name`."""
    return set(
        pc.unique(get_column_array(reader.snapshot.get_table(table_name), "run_id")).to_pylist()
    )


def filter_history_rows(
    reader: ScopeReader, table_name: str, column_name: str, values: Sequence[str]
) -> pa.Table:
    """Return the rows of the history table `table_name` whose `column_name` is in `values`."""
    table = reader.snapshot.get_table(table_name)
    # Only the dictionary is searched, since Arrow would first decode the whole column.
    encoded = pc.dictionary_encode(get_column_array(table, column_name))
    return table.filter(pc.is_in(encoded.dictionary, pa.array(values, TEXT)).take(encoded.indices))


def make_label_fields(json_id: str | None, names: list[str] | None) -> dict[str, Any]:
    """Return the fields of `Labelled` for a past topic with the id `json_id` and these `names`."""
    truncated_names = (
        name
        if len(name) <= MAX_LABEL_NAME_CHARACTERS
        else f"{name[: MAX_LABEL_NAME_CHARACTERS - 1]}…"
        for name in names or ()
    )
    label = ", ".join(truncated_names) or None
    return {"community_id": json.loads(json_id or "null"), "label": label, "names": names or []}
