"""The `duplicates` query, which lists pairs of entities that are likely the same."""

import csv
import os
import re
from functools import partial
from typing import Annotated

import numpy as np
import pyarrow as pa
from pydantic import Field

from athena_analytics.analysis.duplicates import MAX_FULL_SEARCH_VERTICES, REASONS, find_duplicates
from athena_analytics.analysis.speakers import find_speakers
from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.queries.arrays import get_numeric_column
from athena_analytics.queries.declaration import Limit, Offset, ParameterInfo
from athena_analytics.queries.reader import ScopeReader, make_page_fields, quote_input
from athena_analytics.queries.responses import Entity, Page, QueryResponse
from athena_analytics.queries.text import TextBlocks, format_count

_CSV_HEADER = ["source", "target", "one", "other", "reason"]
# Matches the start of a cell that a spreadsheet would evaluate as a formula.
_FORMULA_START_PATTERN = r"^(?=\s*[=+\-@]|[\t\r])"


class Pair(QueryResponse):
    """Two entities that are likely duplicates."""

    entities: list[Entity] = Field(description="The entity with the higher weight comes first.")
    reason: str


class Duplicates(Page[Pair]):
    """Likely duplicates, by descending certainty and then weight, without confirmed aliases."""

    total: int = Field(description="The number of pairs on all pages.")

    def render_blocks(self) -> TextBlocks:
        rows = [(*(entity.caption for entity in pair.entities), pair.reason) for pair in self.items]
        title = f"{format_count(self.total, 'pair')} of likely duplicates"
        yield from self.render_table(title, ["one", "other", "reason"], rows)


def list_duplicates(reader: ScopeReader, *, limit: Limit = 10, offset: Offset = 0) -> Duplicates:
    """Return up to `limit` pairs of likely duplicates, skipping the first `offset`."""
    pairs = _get_duplicate_pairs(reader)
    page = pairs[offset : offset + limit + 1]
    first_entities = reader.describe_entities(get_numeric_column(page, "first"))
    second_entities = reader.describe_entities(get_numeric_column(page, "second"))
    items = [
        Pair(entities=[first, second], reason=REASONS[reason_index])
        for first, second, reason_index in zip(
            first_entities, second_entities, page["reason"].to_pylist(), strict=True
        )
    ]
    return Duplicates(total=len(pairs), **make_page_fields(items, limit, offset))


def list_and_export_duplicates(
    reader: ScopeReader,
    *,
    out: Annotated[
        str | None,
        ParameterInfo("Also write all pairs to a new CSV file, for `run --aliases`.", "FILE"),
    ] = None,
    limit: Limit = 10,
    offset: Offset = 0,
) -> Duplicates:
    """Return a page of likely duplicates, after writing all pairs to the file `out`, if set."""
    if out is not None:
        _write_new_csv(out, _list_export_rows(reader))
    return list_duplicates(reader, limit=limit, offset=offset)


def _get_duplicate_pairs(reader: ScopeReader) -> pa.Table:
    """Return the pairs that the run stored if they are complete, and else compute them."""
    snapshot = reader.snapshot
    stored_pairs = snapshot.get_table("duplicates")
    matches_record = reader.record and reader.record.duplicate_count == len(stored_pairs)
    if matches_record and reader.entity_count <= MAX_FULL_SEARCH_VERTICES:
        return stored_pairs
    return snapshot.get_derived_table(
        "duplicates",
        lambda: find_duplicates(
            snapshot.entities, find_speakers(snapshot.entities, snapshot.edges)
        ),
    )


def _list_export_rows(reader: ScopeReader) -> list[list[str]]:
    """Return a row under `_CSV_HEADER` for each confirmed alias, and then for each likely pair."""
    canonical_positions = get_numeric_column(reader.snapshot.entities, "alias_of")
    is_alias = canonical_positions < np.arange(len(canonical_positions))
    pairs = _get_duplicate_pairs(reader)
    sources = reader.get_named_entities(np.append(canonical_positions[is_alias], pairs["first"]))
    targets = reader.get_named_entities(np.append(np.flatnonzero(is_alias), pairs["second"]))
    reasons = ["confirmed"] * is_alias.sum()
    reasons += [REASONS[reason_index] for reason_index in pairs["reason"].to_pylist()]
    return [
        [source.id, target.id, source.title, target.title, reason]
        for source, target, reason in zip(sources, targets, reasons, strict=True)
    ]


def _write_new_csv(path: str, rows: list[list[str]]) -> None:
    """Write `rows` to `path`. An existing file is an error, since it may contain manual edits."""
    if not path.lower().endswith(".csv"):
        raise UsageError(f"out: the file name {quote_input(path)} must end in .csv.")
    # An apostrophe prevents formula injection, and `--aliases` strips it again.
    escaped_rows = ([re.sub(_FORMULA_START_PATTERN, "'", cell) for cell in row] for row in rows)
    try:
        opener = partial(os.open, mode=0o600)
        with open(path, "x", encoding="utf-8", newline="", opener=opener) as file:
            csv.writer(file).writerows([_CSV_HEADER, *escaped_rows])
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}.", code=ErrorCode.IO_ERROR
        ) from None
