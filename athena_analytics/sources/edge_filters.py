"""The filters and validations that a `Selection` applies to one batch of edges.

Each function takes `columns` as `normalize_columns` returns them, and updates an `EdgeMask`. An
edge passes a filter on an attribute that it lacks, except for the relation filter.

The web process imports this module, so it must not import numba.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT
from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.graph.edge_attributes import EDGE_ATTRIBUTES
from athena_analytics.hints import Hint, format_message
from athena_analytics.settings import times
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.timestamps import parse_timestamps

ENDPOINTS_ROLE = "endpoints"  # The role under which a missing source or target is reported.

# Finding the line of an invalid edge may require a scan of its file.
_MAX_LOCATED_ERRORS = 10


@dataclass
class EdgeCounts:
    """The counts of one pass over the edges."""

    kept_count: int = 0
    zero_weight_count: int = 0  # Kept edges with weight 0.
    unparsable_expiry_count: int = 0  # Kept edges without a parsable expiry time.
    expired_count: int = 0
    next_expiry_time: float = math.inf  # The earliest expiry time of a kept edge.

    def merge_counts(self, other: EdgeCounts) -> None:
        """Add the counts `other` of another part of the graph."""
        self.kept_count += other.kept_count
        self.zero_weight_count += other.zero_weight_count
        self.unparsable_expiry_count += other.unparsable_expiry_count
        self.expired_count += other.expired_count
        self.next_expiry_time = min(self.next_expiry_time, other.next_expiry_time)

    def to_record_fields(self) -> dict[str, Any]:
        """Return the run record's fields `ended_edges` and `next_end`."""
        next_expiry = None
        if not math.isinf(self.next_expiry_time):
            next_expiry = times.convert_epoch_seconds(self.next_expiry_time)
        return {"ended_edges": self.expired_count or None, "next_end": next_expiry}


class EdgeMask:
    """The rows of one batch that have passed the filters so far, and the marks of the others.

    Args:
        row_count: The number of rows in the batch.
        describe_value: Formats the location and the value of a role in a row, for an error.
        locate_row: Formats the location of a row without its content, for a mark.
        mark_excluded: Whether to mark an invalid row instead of raising an error.
        located_count: The number of marks in previous batches that include a location.
    """

    def __init__(
        self,
        row_count: int,
        describe_value: Callable[[str, int], str],
        locate_row: Callable[[int], str] | None,
        *,
        mark_excluded: bool,
        located_count: int,
    ) -> None:
        self._describe_value = describe_value
        self._locate_row = locate_row
        self.mark_excluded = mark_excluded
        self.located_count = located_count
        self.is_kept = np.ones(row_count, bool)
        # The columns of `EDGE_MARKS`, by name. Empty without `mark_excluded`.
        self.marks: dict[str, pa.Array] = {}
        if mark_excluded:
            self.marks = {
                "error": pa.nulls(row_count, TEXT),
                "has_ended": pa.repeat(False, row_count),
                "ends_at": pa.nulls(row_count, pa.float64()),
            }

    def keep_rows(self, condition: pa.Array) -> None:
        """Exclude the rows in which `condition` is false. A null passes."""
        self.is_kept &= np.asarray(condition.fill_null(True))

    def find_kept_rows(self, condition: pa.Array) -> np.typing.NDArray[np.intp]:
        """Return the indexes of the kept rows in which `condition` is true."""
        return np.flatnonzero(self.is_kept & np.asarray(condition.fill_null(False)))

    def reject_rows(self, role: str, is_invalid: pa.Array, violation: str, *hints: Hint) -> None:
        """Raise `InputError` for the first kept row in which `is_invalid` is true.

        With `mark_excluded`, mark and exclude all such rows instead. `violation` is a predicate
        that describes the value of `role`, such as "is not a number".
        """
        if not is_invalid.true_count:
            return
        rows = self.find_kept_rows(is_invalid)
        if not len(rows):
            return
        if not self.mark_excluded:
            message = f"{self._describe_value(role, int(rows[0]))}, which {violation}."
            raise InputError(message, *hints, code=ErrorCode.INVALID_VALUE)

        if role == ENDPOINTS_ROLE:
            cause = "An edge lacks an endpoint."
        else:
            cause = f"An edge's {role} {violation}."
        messages = [format_message(cause, hints)] * len(rows)
        if self._locate_row is not None:
            located_rows = rows[: _MAX_LOCATED_ERRORS - self.located_count].tolist()
            for index, row in enumerate(located_rows):
                messages[index] = f"{self._locate_row(row)}: {messages[index]}"
            self.located_count += len(located_rows)
        is_rejected = self.is_kept & np.asarray(is_invalid.fill_null(False))
        errors = pa.array(messages, TEXT)
        self.marks["error"] = pc.replace_with_mask(self.marks["error"], is_rejected, errors)
        self.is_kept &= ~is_rejected


def filter_by_relation(
    mask: EdgeMask, columns: Mapping[str, pa.Array], selection: Selection
) -> None:
    """Exclude the edges whose relation is not in `selection.relations`, if that is not empty."""
    if not selection.relations:
        return
    relations = columns.get("relation")
    if relations is None:
        relations = pa.nulls(len(mask.is_kept), TEXT)
    mask.keep_rows(pc.is_in(relations, pa.array(selection.relations, TEXT)))


def filter_by_confidence(
    mask: EdgeMask, columns: Mapping[str, pa.Array], selection: Selection
) -> None:
    """Exclude the edges whose confidence is below `selection.min_confidence`."""
    confidences = columns.get("confidence")
    if selection.min_confidence is None or confidences is None:
        return
    hint = Hint("correct it, or unset {}", "min_confidence")
    mask.reject_rows("confidence", pc.is_nan(confidences), "is not a number", hint)
    mask.keep_rows(pc.greater_equal(confidences, selection.min_confidence))


def filter_by_time(mask: EdgeMask, columns: Mapping[str, pa.Array], selection: Selection) -> None:
    """Exclude the edges created after `selection.as_of`, or last seen before its `window`."""
    min_time, max_time = _compute_time_bounds(selection)
    created_times = columns.get("created")
    if selection.as_of and created_times is not None:
        _validate_timestamps(mask, "created", created_times)
        mask.keep_rows(pc.less_equal(created_times, max_time))

    last_seen_times = columns.get("time")
    if selection.uses_time and last_seen_times is not None:
        _validate_timestamps(mask, "time", last_seen_times)
        mask.keep_rows(pc.greater_equal(last_seen_times, min_time))
        # The time of last use replaces the creation time only where that is missing.
        first_seen_times = last_seen_times
        if created_times is not None:
            first_seen_times = pc.coalesce(created_times, last_seen_times)
        mask.keep_rows(pc.less_equal(first_seen_times, max_time))


def filter_by_expiry(
    mask: EdgeMask, columns: Mapping[str, pa.Array], selection: Selection
) -> EdgeCounts:
    """Exclude the edges that expire at or before `selection.clock`, and return their counts."""
    expiry_columns = {
        role: seconds for role, seconds in columns.items() if EDGE_ATTRIBUTES[role].is_expiry
    }
    if not expiry_columns:
        return EdgeCounts()
    for role, seconds in expiry_columns.items():
        _reject_ambiguous_dates(mask, role, seconds)

    if "invalid_at" in expiry_columns:
        # A flag has no time, so only `invalid_at` can tell whether it applied at `as_of`.
        has_end = pc.is_finite(expiry_columns["invalid_at"]).fill_null(False)
        for role in ("expired_at", "valid") if selection.as_of else ("expired_at",):
            if role in expiry_columns:
                expiry_columns[role] = pc.if_else(has_end, None, expiry_columns[role])

    # The minimum is NaN only if none of an edge's expiry times is parsable.
    expiry_times = pc.min_element_wise(*expiry_columns.values())
    is_expired = pc.less_equal(expiry_times, selection.clock.timestamp())
    counts = EdgeCounts(expired_count=len(mask.find_kept_rows(is_expired)))
    if mask.mark_excluded:
        mask.marks["has_ended"] = pc.and_(is_expired, mask.is_kept).fill_null(False)
        mask.marks["ends_at"] = pc.if_else(is_expired, None, nullify_non_finite(expiry_times))
    mask.keep_rows(pc.invert(is_expired))

    counts.unparsable_expiry_count = len(mask.find_kept_rows(pc.is_nan(expiry_times)))
    # With `as_of` the clock is fixed, so no further edge expires before a later run.
    if not selection.as_of:
        future_times = nullify_non_finite(expiry_times.filter(mask.is_kept))
        counts.next_expiry_time = pc.min(future_times).as_py() or math.inf
    return counts


def validate_endpoints(mask: EdgeMask, source: pa.Array, target: pa.Array) -> None:
    """Reject the edges whose `source` or `target` is null."""
    if source.null_count or target.null_count:
        is_missing = pc.or_(source.is_null(), target.is_null())
        hint = Hint("correct it, or check {}", "edge_collections")
        mask.reject_rows(ENDPOINTS_ROLE, is_missing, "is invalid for an edge", hint)


def validate_weights(mask: EdgeMask, columns: Mapping[str, pa.Array], *hints: Hint) -> int:
    """Reject negative and non-finite weights, and return the number of kept edges of weight 0."""
    weights = columns.get("weight")
    if weights is None or 0 < np.min(weights, initial=1) <= np.max(weights, initial=1) < math.inf:
        return 0
    is_valid = pc.and_(pc.is_finite(weights), pc.greater_equal(weights, 0))
    mask.reject_rows("weight", pc.invert(is_valid), "is not a finite number of 0 or more", *hints)
    return len(mask.find_kept_rows(pc.equal(weights, 0)))


def is_created_by(created_times: pa.Array, as_of: datetime) -> pa.Array:
    """Return a mask of the raw `created_times` that are missing, unparsable or at most `as_of`."""
    seconds = nullify_non_finite(parse_timestamps(created_times))
    return pc.less_equal(seconds, as_of.timestamp()).fill_null(True)


def nullify_non_finite(numbers: pa.Array) -> pa.Array:
    """Return `numbers` with null in place of each infinity and NaN."""
    is_finite = pc.is_finite(numbers)
    return pc.if_else(is_finite, numbers, None) if is_finite.false_count else numbers


def _compute_time_bounds(selection: Selection) -> tuple[float, float]:
    """Return the inclusive bounds that `selection` sets on an edge's time, in seconds."""
    min_time = -math.inf
    if selection.window is not None:
        min_time = round(selection.clock.timestamp() - selection.window * times.SECONDS_PER_DAY, 6)
    max_time = math.inf if selection.as_of is None else selection.as_of.timestamp()
    return min_time, max_time


def _validate_timestamps(mask: EdgeMask, role: str, seconds: pa.Array) -> None:
    """Reject the edges whose timestamp in `seconds` was ambiguous or unparsable."""
    _reject_ambiguous_dates(mask, role, seconds)
    hints = EDGE_ATTRIBUTES[role].make_hints("correct it, or check {}")
    mask.reject_rows(role, pc.is_nan(seconds), f"is not {times.EXPECTED_TIME_FORMATS}", *hints)


def _reject_ambiguous_dates(mask: EdgeMask, role: str, seconds: pa.Array) -> None:
    """Reject the edges for which `seconds` is infinity, which denotes an unknown day order."""
    violation = f"{times.AMBIGUOUS_DATE_REASON}; write dates as 2026-01-31"
    mask.reject_rows(role, pc.equal(seconds, math.inf), violation)
