"""The warnings, statistics and input summary that are collected while files are read."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.graph.edge_attributes import EDGE_ATTRIBUTES, ValueType
from athena_analytics.hints import Hint, format_message
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.edges import (
    MAX_NAMES_IN_WARNING,
    EdgeStatistics,
    RawEdges,
    select_edges,
)
from athena_analytics.sources.files.streams import File, format_excerpt
from athena_analytics.sources.timestamps import MIN_PLAUSIBLE_SECONDS

# The `EDGES` column of each key in the run record's `first_edge`.
_FIRST_EDGE_COLUMNS = {
    "source": "_from",
    "target": "_to",
    "weight": "weight",
    "relation": "relation",
}
_MAX_FIRST_EDGE_VALUE_LENGTH = 200
# A field such as `entityType` has a category, even if that is several words.
_CATEGORY_NAME_PATTERN = re.compile(r"(type|kind|category|labels)$", re.IGNORECASE)


@dataclass
class ReadDiagnostics:
    """The diagnostics of reading a graph. Small and picklable, so that Spark tasks can return them.

    Attributes:
        owner_attributes: The names passed to `find_owner_attributes`. Readers never merge distinct
            values of these attributes.
        edge_statistics: The statistics of the edges.
        column_names: The column names of the edge tables.
        directions: Contains True if some edge is directed, and False if some edge is undirected.
        input_summary: The run record's `input` field.
        warnings: The warnings, by deduplication key.
        redacted_warnings: By the same key, variants of the warnings that quote the graph.
        first_skip_warning: The first warning about content that was skipped.
    """

    owner_attributes: frozenset[str] = frozenset()
    edge_statistics: EdgeStatistics = field(default_factory=EdgeStatistics)
    column_names: set[str] = field(default_factory=set)
    directions: set[bool] = field(default_factory=set)
    input_summary: dict[str, Any] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)
    redacted_warnings: dict[str, str] = field(default_factory=dict)
    first_skip_warning: str = ""

    def add_warning(
        self, cause: str, *hints: Hint, key: str | None = None, quotation: str = ""
    ) -> None:
        """Add a warning of `cause` and `hints` once, however often the file is read.

        Args:
            cause: The warning's text, without the hints.
            *hints: The settings that may resolve it.
            key: The deduplication key, by default `cause`. Only a key's first warning is kept.
            quotation: The substring of `cause` that quotes the graph's content, if any.
        """
        key = key or cause
        self.warnings.setdefault(key, format_message(cause, hints))
        if quotation:
            self.redacted_warnings.setdefault(
                key, format_message(cause.replace(quotation, ""), hints)
            )

    def add_skip_warning(
        self, cause: str, *hints: Hint, key: str | None = None, quotation: str = ""
    ) -> None:
        """Warn about skipped content, with the parameters of `add_warning`.

        If no edge is read, the run fails with the first such warning.
        """
        self.add_warning(cause, *hints, key=key, quotation=quotation)
        self.first_skip_warning = self.first_skip_warning or format_message(cause, hints)

    def add_unread_text_warning(self, file: File, names: Iterable[str], *hints: Hint) -> None:
        """Warn for each of the fields `names` of `file` that its text is not read."""
        for name in islice(names, MAX_NAMES_IN_WARNING):
            if name not in self.owner_attributes and not _CATEGORY_NAME_PATTERN.search(name):
                cause = f"In {file}, the field {format_excerpt(name)!r} has text that is not read"
                self.add_warning(cause, *hints)

    def select_edges(self, raw_edges: RawEdges, selection: Selection) -> pa.RecordBatch:
        """Return the `raw_edges` that pass `selection` as an `EDGES` batch, and record them."""
        batch = select_edges(raw_edges, selection, self.edge_statistics)
        kept_edges = batch
        if self.edge_statistics.mark_excluded:
            is_marked = pc.or_(batch["error"].is_valid(), batch["has_ended"])
            if is_marked.true_count:
                kept_edges = batch.filter(pc.invert(is_marked))
        self._warn_about_small_timestamps(kept_edges)
        if len(kept_edges) and "first_edge" not in self.input_summary:
            self.input_summary["first_edge"] = _summarize_first_edge(kept_edges)
        return batch

    def merge_diagnostics(self, later: ReadDiagnostics) -> None:
        """Add the diagnostics of a `later` part of the graph. Existing entries take precedence."""
        self.edge_statistics.merge_statistics(later.edge_statistics)
        self.column_names |= later.column_names
        self.directions |= later.directions
        self.first_skip_warning = self.first_skip_warning or later.first_skip_warning
        self.input_summary |= later.input_summary | self.input_summary
        self.warnings |= later.warnings | self.warnings
        self.redacted_warnings |= later.redacted_warnings | self.redacted_warnings

    def _warn_about_small_timestamps(self, edges: pa.RecordBatch) -> None:
        """Warn if a timestamp column of `edges` is entirely below `MIN_PLAUSIBLE_SECONDS`."""
        for role, attribute in EDGE_ATTRIBUTES.items():
            if attribute.value_type is not ValueType.TIMESTAMP:
                continue
            max_seconds = pc.max(edges[role]).as_py() or 0
            if 0 < max_seconds < MIN_PLAUSIBLE_SECONDS:
                self.add_warning(
                    f"Timestamps below {MIN_PLAUSIBLE_SECONDS:,} were parsed as seconds since 1970,"
                    " but may be years or day numbers",
                    *attribute.make_hints("write dates as 2026-01-31, or check {}"),
                )


def _summarize_first_edge(edges: pa.RecordBatch) -> dict[str, Any]:
    """Return the run record's `first_edge` for the first row of `edges`."""
    summary = {}
    for key, column_name in _FIRST_EDGE_COLUMNS.items():
        value = edges[column_name][0].as_py()
        summary[key] = value[:_MAX_FIRST_EDGE_VALUE_LENGTH] if isinstance(value, str) else value
    return summary
