"""The source implementation for each URL scheme.

To add a source, write its module and add a factory to `_FACTORY_BY_SCHEME`. `runtime/urls.py` must
also accept its scheme. Each source is imported on first use, so a run on files never loads a
database client.
"""

from collections.abc import Callable

from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.hints import Hint
from athena_analytics.runtime.urls import Location, Url
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.settings.job import JobSettings
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.source import Source
lazy from athena_analytics.settings.hugegraph import HugeGraphSettings
lazy from athena_analytics.sources.arangodb.source import ArangoSource
lazy from athena_analytics.sources.files.source import FileSource
lazy from athena_analytics.sources.hugegraph.client import HugeGraphClient
lazy from athena_analytics.sources.hugegraph.source import HugeGraphSource

type SourceFactory = Callable[[JobSettings, Selection], Source]


def create_source(settings: JobSettings, selection: Selection) -> Source:
    """Return the source for `settings.graph`, filtered by `selection`.

    A path, or a URL whose scheme is not registered, is read as files. Without `settings.graph`, the
    source is the ArangoDB database at `ARANGODB_URL`.

    Raises:
        UsageError: If neither `settings.graph` nor `ARANGODB_URL` is set.
    """
    factory = _FACTORY_BY_SCHEME.get(_get_scheme(settings.graph), _create_file_source)
    return factory(settings, selection)


def read_graph_database_settings(settings: JobSettings) -> ArangoSettings | None:
    """Return the ArangoDB settings if the graph of `settings` is in ArangoDB, and else None."""
    if settings.graph:
        return None
    arango_settings = ArangoSettings.from_environment()
    return arango_settings if arango_settings.url else None


def _get_scheme(graph: Location | None) -> str:
    if graph is None:
        return "arangodb"
    return graph.scheme if isinstance(graph, Url) else "file"


def _create_file_source(settings: JobSettings, selection: Selection) -> Source:
    assert settings.graph is not None
    return FileSource(settings.graph, selection, settings.threads)


def _create_hugegraph_source(settings: JobSettings, selection: Selection) -> Source:
    assert isinstance(settings.graph, Url)
    return HugeGraphSource(
        HugeGraphClient(HugeGraphSettings.from_environment(), settings.graph), selection
    )


def _create_arangodb_source(settings: JobSettings, selection: Selection) -> Source:
    arango_settings = read_graph_database_settings(settings)
    if arango_settings is None:
        raise UsageError(
            "No graph is configured",
            Hint("pass {} with its directory or file, or set ARANGODB_URL", "graph"),
            code=ErrorCode.INVALID_SETTING,
        )
    return ArangoSource(arango_settings, selection)


_FACTORY_BY_SCHEME: dict[str, SourceFactory] = {
    "file": _create_file_source,
    "hugegraph": _create_hugegraph_source,
    "arangodb": _create_arangodb_source,
}
