"""The fixed-point iteration of the link analysis stages."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from athena_analytics.algorithms.catalogue.ranks import IterationParams
from athena_analytics.runtime.progress import Progress


def iterate_until_converged(
    task: str, run_round: Callable[[], float], params: IterationParams, progress: Progress
) -> tuple[int, bool]:
    """Call `run_round` until it returns a change below `params.tolerance`.

    It stops after `params.max_rounds` at the latest, and reports progress under the name `task`.
    Return the number of rounds, and whether the iteration converged.
    """
    for round_index in range(params.max_rounds):
        progress(task, round_index)
        if run_round() < params.tolerance:
            return round_index + 1, True
    return params.max_rounds, False


def compute_norm(vector: ArrayLike, params: IterationParams) -> float:
    """Return the L1 norm or the maximum norm of `vector`, as `params.norm` selects.

    The norm of the norms of a vector's chunks equals the norm of that vector.
    """
    magnitudes = np.abs(vector)
    return float(magnitudes.sum() if params.norm == "sum" else magnitudes.max(initial=0))
