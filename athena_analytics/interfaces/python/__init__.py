"""The public Python API, which the package re-exports and docs/python.md describes."""

from athena_analytics.interfaces.python.algorithms import algorithm_report, run_algorithm
from athena_analytics.interfaces.python.communities import find_communities, list_topics
from athena_analytics.interfaces.python.graph import Graph
from athena_analytics.interfaces.python.job import run_job
from athena_analytics.interfaces.python.result import open_result

__all__ = [
    "Graph",
    "algorithm_report",
    "find_communities",
    "list_topics",
    "open_result",
    "run_algorithm",
    "run_job",
]
