"""Exponential decay of edge weights with age, shared by runs and queries."""

import numpy as np

from athena_analytics.graph.types import Scores
from athena_analytics.settings.selection import Selection
from athena_analytics.settings.times import SECONDS_PER_DAY

# Decay stops after this many half-lives, so that no weight underflows to zero.
MAX_HALVINGS = 900
# The same limit for the community search, whose weights are 32-bit. It is relative to the newest
# edge of each connected component.
MAX_COMPONENT_HALVINGS = 90


def apply_decay(
    weights: Scores,
    timestamps: Scores,
    selection: Selection,
    as_of: Scores | float | None,
    max_halvings: int = MAX_HALVINGS,
) -> Scores:
    """Return `weights`, each halved for every half-life between its timestamp and `as_of`.

    Args:
        weights: The weight of each edge. It is returned as is without a half-life or `as_of`.
        timestamps: The time of each edge, in seconds. NaN counts as `selection.clock`.
        selection: Has the half-life and the clock.
        as_of: The reference time of all edges or of each, such as a record's `weights_as_of`. It
            is a whole number of half-lives after 1970, so it only scales weights by powers of two,
            and affects neither their ratios nor their rounding.
        max_halvings: The max number of half-lives by which a weight decays.
    """
    if as_of is None or selection.half_life is None:
        return weights
    reference = np.round(np.divide(as_of, selection.half_life * SECONDS_PER_DAY))
    half_lives = np.clip(_to_half_lives(timestamps, selection), reference - max_halvings, reference)
    whole_half_lives = np.ceil(half_lives)
    return np.ldexp(
        weights * np.exp2(half_lives - whole_half_lives),
        (whole_half_lives - reference).astype(np.int32),
    )


def compute_clock_factor(selection: Selection, as_of: float | None) -> float:
    """Return the factor that converts a weight stored at `as_of` to one at `selection.clock`."""
    if as_of is None or selection.half_life is None:
        return 1.0
    return float(
        np.exp2((as_of - selection.clock.timestamp()) / (selection.half_life * SECONDS_PER_DAY))
    )


def round_up_to_half_life(timestamps: Scores, selection: Selection) -> Scores:
    """Return `timestamps` rounded up to whole half-lives, which makes each a valid `as_of`."""
    assert selection.half_life is not None
    return np.ceil(_to_half_lives(timestamps, selection)) * (selection.half_life * SECONDS_PER_DAY)


def compute_decay_factor(
    old_as_of: Scores | float, new_as_of: Scores | float, selection: Selection
) -> Scores:
    """Return the factor that decays weights from `old_as_of` to the later `new_as_of`."""
    assert selection.half_life is not None
    halvings = np.round(np.subtract(new_as_of, old_as_of) / (selection.half_life * SECONDS_PER_DAY))
    factor: Scores = np.exp2(-np.minimum(halvings, MAX_HALVINGS))
    return factor


def _to_half_lives(timestamps: Scores, selection: Selection) -> Scores:
    """Return `timestamps` in half-lives since 1970. NaN and future times count as the clock."""
    assert selection.half_life is not None
    return np.fmin(timestamps, selection.clock.timestamp()) / (
        selection.half_life * SECONDS_PER_DAY
    )
