"""The statistics of a stage's column that are stored in the run record."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from athena_analytics.graph.graph import NumberedGraph


def summarise_scores(graph: NumberedGraph, scores: NDArray[Any]) -> dict[str, Any]:
    """Return the `mean` and `max` of `scores`, and as `top` the first id with that maximum.

    All three are None if `graph` has no vertices.
    """
    if len(scores) == 0:
        return {"mean": None, "max": None, "top": None}
    top_vertex = int(np.argmax(scores))
    return {
        "mean": float(scores.mean()),
        "max": scores[top_vertex].item(),
        "top": graph.ids[top_vertex].as_py(),
    }


def build_warnings_entry(warnings: list[str]) -> dict[str, Any]:
    """Return the summary entry for `warnings`, or an empty dict if there are none."""
    return {"warnings": warnings} if warnings else {}
