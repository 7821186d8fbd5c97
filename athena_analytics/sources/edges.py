"""The schema of a `Source`'s edge batches, and the conversion of a reader's raw edges to it.

The web process imports this module, so it must not import numba.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT, format_attribute_column
from athena_analytics.graph.edge_attributes import (
    EDGE_ATTRIBUTES,
    ValueType,
    list_output_attributes,
    resolve_input_names,
)
from athena_analytics.hints import Hint, HintFormatter, format_as_flag, format_message
from athena_analytics.settings.selection import Selection
from athena_analytics.sources import edge_filters
from athena_analytics.sources.edge_filters import EdgeCounts, EdgeMask
from athena_analytics.sources.edge_normalization import normalize_columns

_OUTPUT_ATTRIBUTES = list_output_attributes()

# The edges that pass a `Selection`'s filters. `weight` is validated, not decayed, and 1 where it
# is missing. `time` is when an edge was last seen and `created` when it was first seen, in seconds
# since 1970. Requested attributes follow, as `pa.json_()` columns named by
# `format_attribute_column`.
EDGES = pa.schema(
    {"_from": TEXT, "_to": TEXT}
    | {attribute.role: attribute.arrow_type for attribute in _OUTPUT_ATTRIBUTES}
)

# The columns that `Source.iter_edges` appends with `mark_excluded`. An invalid edge has an `error`,
# which quotes no content of the graph. `ends_at` is null unless the edge expires in the future.
EDGE_MARKS = pa.schema({"error": TEXT, "has_ended": pa.bool_(), "ends_at": pa.float64()})

# The input attributes that determine when an edge expires. Each name is also its role.
EXPIRY_ATTRIBUTES = tuple(
    role
    for role, attribute in EDGE_ATTRIBUTES.items()
    if attribute.is_expiry and attribute.default_name is not None
)

MAX_NAMES_IN_WARNING = 20  # The maximum number of relations or attributes that a warning lists.
_MAX_LISTED_NAME_LENGTH = 60
_ZERO_WEIGHT_WARNING_PERCENT = 10

# A key of `EDGE_ATTRIBUTES`, or `ENDPOINTS_ROLE` for a missing source or target.
type EdgeRole = str


class RawEdges:
    """One batch of edges as a reader produces it, before any filter or validation.

    Args:
        source: The id of each edge's source.
        target: The id of each edge's target.
        describe_value: Formats the location and the value of a role in a row, such as
            "edges.csv, line 3 has the weight 'x'".
        attributes: The requested attributes by name, as `pa.json_()` columns.
        weight_hints: The hints for the error about an invalid weight.
        locate_row: Formats the location of a row without its content, such as "edges.csv, line 3".
        **columns: The column of each role in `EDGE_ATTRIBUTES`, as its `ValueType` specifies. A
            column is None or omitted if the input lacks it, and null where one edge lacks it.
    """

    def __init__(
        self,
        source: pa.Array,
        target: pa.Array,
        describe_value: Callable[[EdgeRole, int], str],
        *,
        attributes: Mapping[str, pa.Array] | None = None,
        weight_hints: tuple[Hint, ...] = (),
        locate_row: Callable[[int], str] | None = None,
        **columns: pa.Array | None,
    ) -> None:
        self.source = source
        self.target = target
        self.describe_value = describe_value
        self.attributes = attributes or {}
        self.weight_hints = weight_hints
        self.locate_row = locate_row
        self.columns: dict[EdgeRole, pa.Array] = {
            role: values for role, values in columns.items() if values is not None
        }


@dataclass
class EdgeStatistics:
    """Statistics of a graph's edges, from which settings that match no edge are detected."""

    # The first three describe the edges before any filter.
    has_edges: bool = False
    relations: set[str] = field(default_factory=set)  # The selected ones, and a sample of others.
    roles: set[EdgeRole] = field(default_factory=set)  # Those for which some edge has a value.
    counts: EdgeCounts = field(default_factory=EdgeCounts)
    mark_excluded: bool = False
    located_count: int = 0  # Invalid edges whose mark includes their location.

    def start_pass(self, *, mark_excluded: bool = False) -> None:
        """Reset the counts before a pass. `mark_excluded` is as in `Source.iter_edges`."""
        self.counts = EdgeCounts()
        self.mark_excluded = mark_excluded
        self.located_count = 0

    def record_batch(self, raw_edges: RawEdges, selection: Selection) -> None:
        """Record the roles and the relations that occur in `raw_edges`."""
        self.has_edges |= len(raw_edges.source) > 0
        self.roles |= {
            role for role, values in raw_edges.columns.items() if values.null_count < len(values)
        }
        selected_relations = set(selection.relations)
        if "relation" in raw_edges.columns and not self.relations >= selected_relations:
            batch_relations = pc.unique(raw_edges.columns["relation"]).drop_null().to_pylist()
            all_relations = self.relations.union(batch_relations)
            sample = sorted(all_relations)[: MAX_NAMES_IN_WARNING + 1]
            self.relations = set(sample) | (all_relations & selected_relations)

    def merge_statistics(self, other: EdgeStatistics) -> None:
        """Add the statistics `other` of another part of the graph."""
        self.has_edges |= other.has_edges
        self.relations |= other.relations
        self.roles |= other.roles
        self.counts.merge_counts(other.counts)

    def build_warnings(
        self,
        selection: Selection,
        list_attribute_names: Callable[[], Iterable[str]],
        format_setting: HintFormatter = format_as_flag,
    ) -> list[str]:
        """Return a warning for each setting that matched no edge, and for each unusual count.

        Args:
            selection: The settings with which the edges were read.
            list_attribute_names: Returns the edges' attributes. It is called only for a warning.
            format_setting: Formats the setting that a hint names.
        """
        if not self.has_edges:
            return []
        messages = []
        unmatched_relations = [name for name in selection.relations if name not in self.relations]
        if unmatched_relations:
            cause = (
                f"No edge has the relation {' or '.join(map(repr, unmatched_relations))}"
                f" (the graph's relations: {_format_names(self.relations)})"
            )
            messages.append(format_message(cause, (Hint("check {}", "relations"),), format_setting))
        for role, name in get_expected_attribute_names(selection).items():
            expectation = EDGE_ATTRIBUTES[role].expectation
            if expectation is not None and not self._has_values(role, selection):
                cause = (
                    f"No edge has the attribute {name!r}, so {expectation.consequence}"
                    f" (the edges' attributes: {_format_names(list_attribute_names())})"
                )
                hint = Hint("check {}", expectation.setting)
                messages.append(format_message(cause, (hint,), format_setting))
        messages.extend(self._iter_count_warnings(selection))
        return messages

    def _has_values(self, role: EdgeRole, selection: Selection) -> bool:
        """Return whether some edge has `role`, or a substitute that suffices for `selection`."""
        if role in self.roles:
            return True
        needs_edge_age = selection.half_life or selection.window
        return role == "time" and not needs_edge_age and "created" in self.roles

    def _iter_count_warnings(self, selection: Selection) -> Iterator[str]:
        """Yield the warnings about `selection.as_of`, zero weights and expiry times."""
        counts = self.counts
        if selection.as_of and "created" in self.roles:
            yield (
                f"The vertices and edges are those of {selection.as_of:%Y-%m-%d}, but the weights"
                " are the current ones, because the graph stores no weight history."
            )
        zero_count = counts.zero_weight_count
        if zero_count and 100 * zero_count >= _ZERO_WEIGHT_WARNING_PERCENT * counts.kept_count:
            yield (
                f"{zero_count:,} of {counts.kept_count:,} edges have weight 0, and do not affect"
                " the communities."
            )
        if counts.expired_count and not counts.kept_count:
            yield f"No edge remains, because {counts.expired_count:,} expired before the run."
        if counts.unparsable_expiry_count:
            yield (
                "Edges with an unparsable expiry time were treated as not expired:"
                f" {counts.unparsable_expiry_count:,}."
            )


def get_edge_attribute_names(selection: Selection) -> dict[EdgeRole, str]:
    """Return, by role, the input name under `selection` of each attribute in `EDGES`."""
    return {
        role: name
        for role, name in resolve_input_names(selection).items()
        if not EDGE_ATTRIBUTES[role].is_expiry
    }


def get_expected_attribute_names(selection: Selection) -> dict[EdgeRole, str]:
    """Return, by role, the input names of the attributes on which `selection` depends.

    The weight is optional, and is included only if `weight_attribute` is not the default.
    """
    names = {}
    for role, name in resolve_input_names(selection).items():
        expectation = EDGE_ATTRIBUTES[role].expectation
        if expectation is not None and expectation.applies_to(selection):
            names[role] = name
    return names


def select_edges(
    raw_edges: RawEdges, selection: Selection, statistics: EdgeStatistics
) -> pa.RecordBatch:
    """Return the `raw_edges` that pass the filters of `selection`, as an `EDGES` batch.

    An edge that one filter excludes is not validated further. An unparsable value is null unless
    a setting depends on it. The edges are also recorded in `statistics`.

    Raises:
        InputError: A kept edge is invalid, and `statistics.mark_excluded` is false.
    """
    columns = normalize_columns(raw_edges.columns)
    mask = EdgeMask(
        len(raw_edges.source),
        raw_edges.describe_value,
        raw_edges.locate_row,
        mark_excluded=statistics.mark_excluded,
        located_count=statistics.located_count,
    )
    edge_filters.filter_by_relation(mask, columns, selection)
    edge_filters.filter_by_confidence(mask, columns, selection)
    edge_filters.filter_by_time(mask, columns, selection)
    counts = edge_filters.filter_by_expiry(mask, columns, selection)
    edge_filters.validate_endpoints(mask, raw_edges.source, raw_edges.target)
    counts.zero_weight_count = edge_filters.validate_weights(mask, columns, *raw_edges.weight_hints)
    counts.kept_count = int(np.count_nonzero(mask.is_kept))

    statistics.record_batch(raw_edges, selection)
    statistics.counts.merge_counts(counts)
    statistics.located_count = mask.located_count

    batch = make_edges_batch(raw_edges.source, raw_edges.target, **_select_output_columns(columns))
    for name, values in raw_edges.attributes.items():
        batch = batch.append_column(format_attribute_column(name), values)
    return _apply_mask(batch, mask)


def select_vertices(
    read_batches: Callable[[Sequence[str]], Iterable[pa.RecordBatch]],
    attributes: Sequence[str],
    selection: Selection,
) -> Iterator[pa.RecordBatch]:
    """Yield `read_batches(attributes)`, without the vertices created after `selection.as_of`."""
    if selection.as_of is None:
        yield from read_batches(attributes)
        return
    created_name = selection.created_attribute
    created_column = format_attribute_column(created_name)
    unrequested_columns = [] if created_name in attributes else [created_column]
    for batch in read_batches(list(dict.fromkeys([*attributes, created_name]))):
        is_created = edge_filters.is_created_by(batch[created_column], selection.as_of)
        yield batch.filter(is_created).drop_columns(unrequested_columns)


def make_edges_batch(
    source: pa.Array, target: pa.Array, weight: pa.Array | None = None, **columns: pa.Array | None
) -> pa.RecordBatch:
    """Return an `EDGES` batch of the edges from `source` to `target`.

    `weight` and `columns` are keyed by role. A missing column is filled with its attribute's
    `default_value`, or with nulls.
    """
    row_count = len(source)
    columns["weight"] = weight
    arrays = [source, target]
    for attribute in _OUTPUT_ATTRIBUTES:
        values = columns.get(attribute.role)
        if values is not None:
            arrays.append(values)
        elif attribute.default_value is not None:
            arrays.append(np.full(row_count, attribute.default_value, np.float64))
        else:
            arrays.append(pa.nulls(row_count, attribute.arrow_type))
    return pa.record_batch(arrays, schema=EDGES)


def _select_output_columns(columns: Mapping[EdgeRole, pa.Array]) -> dict[EdgeRole, pa.Array]:
    """Return those of the normalised `columns` that are in `EDGES`.

    Unparsable values become null, except in an attribute with a default, which is never null.
    """
    output_columns = {}
    for attribute in _OUTPUT_ATTRIBUTES:
        values = columns.get(attribute.role)
        if values is None:
            continue
        if attribute.value_type is not ValueType.STRING and attribute.default_value is None:
            values = edge_filters.nullify_non_finite(values)
        output_columns[attribute.role] = values
    return output_columns


def _apply_mask(batch: pa.RecordBatch, mask: EdgeMask) -> pa.RecordBatch:
    """Return the kept rows of `batch`, and with `mask.mark_excluded` the marked rows and marks."""
    is_included = mask.is_kept
    if mask.mark_excluded:
        is_marked = pc.or_(mask.marks["error"].is_valid(), mask.marks["has_ended"])
        is_included = is_included | np.asarray(is_marked)
        for mark in EDGE_MARKS:
            batch = batch.append_column(mark, mask.marks[mark.name])
    return batch if is_included.all() else batch.filter(is_included)


def _format_names(names: Iterable[str]) -> str:
    """Return the first `MAX_NAMES_IN_WARNING` distinct `names` in sorted order, for a warning."""
    sorted_names = sorted(set(names))
    quoted_names = [
        repr(name[:_MAX_LISTED_NAME_LENGTH]) for name in sorted_names[:MAX_NAMES_IN_WARNING]
    ]
    suffix = " and more" if len(sorted_names) > MAX_NAMES_IN_WARNING else ""
    return (", ".join(quoted_names) or "none") + suffix
