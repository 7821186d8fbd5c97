"""`find_communities`, which runs the job on a Graph in memory, and `list_topics`."""

import warnings
from typing import Any, Unpack

import pyarrow as pa

from athena_analytics.errors import AnalyticsError, ErrorCode, UsageError
from athena_analytics.interfaces.python.graph import Graph, require_graph, resolve_owner_settings
from athena_analytics.interfaces.python.keywords import (
    KeywordSettings,
    format_hints_as_keywords,
    to_builtin_value,
)
from athena_analytics.interfaces.python.settings import SearchSettings
from athena_analytics.pipeline import wiring
from athena_analytics.stores.memory import tables
from athena_analytics.stores.memory.store import MemoryResult

_SETTING_NAMES = tuple(SearchSettings.__annotations__)


def find_communities(
    graph: Graph, previous: Any = None, **settings: Unpack[SearchSettings]
) -> pa.Table:
    """Find the communities, topics and bridges of `graph`, as `athena-analytics run` does.

    Environment variables are ignored. Each warning of the run is emitted as a RuntimeWarning.

    Args:
        graph: The graph to analyse.
        previous: The result of the previous call or an `export` of the entities, as an Arrow table,
            a data frame or a dict of columns. Topics that persist keep their ids and labels.
        **settings: Settings of the job, such as `levels` and `half_life`. None selects the default.

    Returns:
        A table with the columns of `export` and one row per vertex, sorted by `tenant`, `user` and
        `_id`. `list_topics` reads the topics from its metadata.

    Raises:
        AnalyticsError: An argument or a setting is invalid, or the run failed.
    """
    for name in settings:
        if name not in _SETTING_NAMES:
            raise UsageError(
                f"Unknown setting {name!r}; choose from {', '.join(_SETTING_NAMES)}.",
                code=ErrorCode.INVALID_SETTING,
            )
    with format_hints_as_keywords():
        keywords = {name: to_builtin_value(value) for name, value in settings.items()}
        keywords |= resolve_owner_settings(
            graph, keywords.get("tenant_attribute"), keywords.get("user_attribute")
        )
        # The caller still has `previous`, so a graph that has shrunk cannot cause data loss.
        job_settings = KeywordSettings.from_keywords(
            backend=("local",), allow_shrink=True, **keywords
        )
        numbered_graph = require_graph(graph)
        previous_result = (
            MemoryResult() if previous is None else tables.convert_table_to_result(previous)
        )
        record, result = wiring.run_in_memory(job_settings, numbered_graph, previous_result)
    if record.state == "canceled":  # Only Ctrl-C can cancel this run.
        raise KeyboardInterrupt
    if record.state != "done":
        raise AnalyticsError(record.error, code=record.error_code)
    for warning in record.warnings:
        warnings.warn(warning, RuntimeWarning, stacklevel=2)
    return tables.convert_result_to_table(result, numbered_graph.ids.type)


def list_topics(table: Any) -> pa.Table:
    """Return the topics of `table`, a result of `find_communities`.

    Args:
        table: An Arrow table or a pandas data frame. The topics are in its metadata, which Parquet
            and pandas preserve.

    Returns:
        A table with one row per topic, sorted by level and descending size. The columns are
        `community_id` (the topic's id), `label`, `names`, `size`, `level`, `parent`, `tenant` and
        `user`.

    Raises:
        AnalyticsError: `table` does not have the metadata that `find_communities` writes.
    """
    return tables.read_topics(table)
