"""Fixed-point sums, whose value does not depend on the order of the terms or the thread count.

A sum is two int64 values: whole units, and 2**-31 fractions of a unit. The unit is the power of two
at which the largest possible sum just fits, so each term has an error of about 2**-92 of that sum.
"""

import math

import numpy as np

from athena_analytics.graph.types import Counts, Scores
from athena_analytics.runtime.compilation import leaf_kernel

_FRACTIONS_PER_UNIT = 2.0**31
_INTEGER_BITS = 62
_MIN_UNIT_EXPONENT = -960  # Keeps the reciprocal of one fraction finite.


def choose_unit(upper_bound: float) -> float:
    """Return the unit for sums below `upper_bound`, of up to 2**31 non-negative terms."""
    _, exponent = math.frexp(upper_bound)
    return math.ldexp(1, max(exponent - _INTEGER_BITS, _MIN_UNIT_EXPONENT))


def allocate_sums(sum_count: int) -> Counts:
    """Return zero sums, of shape (`sum_count`, 2). Two such arrays can be added with `+`."""
    return np.zeros((sum_count, 2), np.int64)


def decode_sums(sums: Counts, unit: float) -> Scores:
    """Convert the fixed-point `sums`, accumulated with `unit`, to float64."""
    return (sums[:, 0] + sums[:, 1] / _FRACTIONS_PER_UNIT) * unit


@leaf_kernel
def add_term(sums: Counts, index: int, term: float, unit: float) -> None:
    """Add the non-negative `term` to `sums[index]`, in multiples of `unit`."""
    units = term / unit
    whole_units = np.int64(units)
    sums[index, 0] += whole_units
    sums[index, 1] += np.int64((units - whole_units) * _FRACTIONS_PER_UNIT)
