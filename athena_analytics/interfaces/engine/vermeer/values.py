"""The values of a compute task, their statistics, and Vermeer's string format for them."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.id_index import IdIndex

OUTPUT_PHASE = "Writing values"

_FLOAT_PATTERN = r"^(?P<sign>-?)(?P<integer>\d+)\.?(?P<fraction>\d*)(?:e\+?(?P<exponent>-?\d+))?$"


class VertexValues:
    """One value for each of `vertex_ids`. Values are formatted only when a client reads them."""

    def __init__(self, vertex_ids: pa.Array, values: pa.Array) -> None:
        self.vertex_ids = vertex_ids
        self._values = values

    @cached_property
    def numeric_values(self) -> pa.Array:
        """The values, in which a label that is a vertex id is replaced by that vertex's index."""
        if self._values.type != TEXT:
            return self._values
        return pa.array(IdIndex(self.vertex_ids).find_positions(self._values))

    def format_rows(self, offset: int, row_count: int) -> tuple[pa.Array, pa.Array]:
        """Return up to `row_count` vertex ids from `offset`, and their values as strings."""
        values = self.numeric_values.slice(offset, row_count)
        return self.vertex_ids.slice(offset, row_count), format_values(values)

    def count_labels(self) -> int:
        """Return the number of distinct values, which must be labels."""
        return int(np.count_nonzero(np.bincount(self._get_labels())))

    def compute_modularity(self, graph: NumberedGraph) -> float:
        """Return the modularity on `graph` of the values, which must be labels.

        Q = (internal edges) / m - sum over labels c of (degree sum of c / 2m)^2, for m unweighted
        edges. As in Vermeer, and unlike in the nightly job, self-loops count.
        """
        if graph.edge_count == 0:
            return 0.0
        labels = self._get_labels()
        source_labels = labels[graph.source]
        target_labels = labels[graph.target]
        degree_sums = np.bincount(source_labels, minlength=len(labels))
        degree_sums += np.bincount(target_labels, minlength=len(labels))
        degree_fractions = degree_sums / graph.edge_count / 2
        internal_fraction = np.mean(source_labels == target_labels)
        return float(internal_fraction - np.square(degree_fractions).sum())

    def _get_labels(self) -> np.typing.NDArray[np.int32]:
        return np.asarray(self.numeric_values.to_numpy(), dtype=np.int32)


def format_values(values: pa.Array) -> pa.Array:
    """Return `values` as strings.

    A float is formatted as Go's `strconv.FormatFloat(value, 'E', -1, 32)` does: in scientific
    notation, with the fewest digits that identify it as a float32, such as `1E+00`.
    """
    if not pa.types.is_floating(values.type):
        return values.cast(TEXT)
    # Arrow produces the shortest digits, but omits the exponent of most numbers.
    shortest = values.cast(pa.float32(), safe=False).cast(pa.string())
    sign, integer, fraction, exponent = pc.extract_regex(shortest, _FLOAT_PATTERN).flatten()
    digits = pc.utf8_ltrim(_concatenate_strings(integer, fraction), "0")

    # Move the decimal point to just after the first significant digit.
    exponent = pc.if_else(pc.equal(exponent, ""), "0", exponent).cast(pa.int32())
    integer_digit_count = pc.subtract(pc.binary_length(digits), pc.binary_length(fraction))
    exponent = pc.add(exponent, pc.subtract(integer_digit_count, 1))
    exponent = pc.if_else(pc.equal(digits, ""), 0, exponent)

    digits = pc.utf8_lpad(pc.utf8_rtrim(digits, "0"), 1, "0")
    mantissa = pc.utf8_rtrim(pc.utf8_replace_slice(digits, 1, 1, "."), ".")
    exponent_prefix = pc.if_else(pc.less(exponent, 0), "E-", "E+")
    exponent_digits = pc.utf8_lpad(pc.abs(exponent).cast(pa.string()), 2, "0")
    strings = _concatenate_strings(sign, mantissa, exponent_prefix, exponent_digits)
    return pc.if_else(pc.is_nan(values), "NaN", strings).cast(TEXT)


def _concatenate_strings(*arrays: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*arrays, "")
