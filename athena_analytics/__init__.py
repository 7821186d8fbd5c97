"""Community detection, bridge scores and graph algorithms for knowledge graphs.

The names in `__all__` are the public Python API. Every submodule is private.
"""

from athena_analytics.errors import AnalyticsError

# Lazy, because the CLI and the web process import this package and must not load numba or Arrow.
lazy from athena_analytics.interfaces.python import (
    Graph,
    algorithm_report,
    find_communities,
    list_topics,
    open_result,
    run_algorithm,
    run_job,
)

__all__ = [
    "AnalyticsError",
    "Graph",
    "algorithm_report",
    "find_communities",
    "list_topics",
    "open_result",
    "run_algorithm",
    "run_job",
]


def __dir__() -> list[str]:
    return __all__
