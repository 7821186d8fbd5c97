"""The composition root: selects the source, the storage and the backends of a run.

Implementations are imported lazily, so that the web process never loads numba and a run on files
never loads the database client.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from athena_analytics.algorithms.catalogue import parse_stage_requests
from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.hints import Hint, HintFormatter, format_as_flag, format_as_keyword
from athena_analytics.pipeline.active_run import ActiveRun, RecordCallback
from athena_analytics.pipeline.backends.spark import validate_spark_stages
from athena_analytics.runtime import logs
from athena_analytics.runtime.urls import parse_location
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.settings.job import JobSettings
from athena_analytics.settings.selection import Selection
from athena_analytics.settings.spark import SparkSettings
from athena_analytics.sources.registry import create_source, read_graph_database_settings
from athena_analytics.sources.source import Source
from athena_analytics.stores.result_store import ResultStore, Storage
from athena_analytics.stores.run_log import Lease, RunLog
from athena_analytics.stores.run_record import RunRecord
lazy from athena_analytics.graph.graph import NumberedGraph
lazy from athena_analytics.pipeline.backends.backend import Backend
lazy from athena_analytics.pipeline.backends.local import LocalBackend
lazy from athena_analytics.pipeline.backends.precomputed import PrecomputedBackend
lazy from athena_analytics.pipeline.backends.pregel import PregelBackend
lazy from athena_analytics.pipeline.backends.spark.backend import SparkBackend
lazy from athena_analytics.pipeline.job import Job
lazy from athena_analytics.pipeline.run import run_pipeline
lazy from athena_analytics.sources.arangodb.pregel import ArangoPregel
lazy from athena_analytics.sources.files.source import FileSource
lazy from athena_analytics.sources.memory import MemorySource
lazy from athena_analytics.stores.arangodb.run_log import ArangoRunLog
lazy from athena_analytics.stores.arangodb.store import ArangoResultStore
lazy from athena_analytics.stores.live_scopes import LiveScopes
lazy from athena_analytics.stores.memory.run_log import MemoryRunLog
lazy from athena_analytics.stores.memory.store import MemoryResult, MemoryResultStore
lazy from athena_analytics.stores.sqlite.run_log import SqliteRunLog
lazy from athena_analytics.stores.sqlite.store import SqliteResultStore

DEFAULT_STATE_PATH = Path("athena-analytics.db")


def run_job(
    settings: JobSettings,
    *,
    token: str | None = None,
    cancel_event: threading.Event | None = None,
    on_save: RecordCallback | None = None,
) -> RunRecord:
    """Execute one run with `settings` in this process, and return its final record.

    After the run has started, a failure is reported in the record instead of being raised.

    Args:
        settings: The settings of the run.
        token: The token of an existing lease to adopt. Without it, a new lease is acquired.
        cancel_event: An event that cancels the run when it is set.
        on_save: Called with the record whenever it is saved.

    Raises:
        UsageError: If `settings` are invalid.
        LeaseHeldError: If another run holds the lease.
    """
    check_request(settings)
    source = open_source(settings)
    return _run_with_lease(settings, source, open_storage(settings), token, cancel_event, on_save)


def run_in_memory(
    settings: JobSettings, graph: NumberedGraph, previous_result: MemoryResult
) -> tuple[RunRecord, MemoryResult]:
    """Execute one run on `graph` from `previous_result`, and return its record and new result."""
    source = MemorySource(graph, settings.selection)
    store = MemoryResultStore(previous_result)
    storage = Storage(MemoryRunLog(), store)
    record = _run_with_lease(settings, source, storage, hint_formatter=format_as_keyword)
    return record, store.result


def begin_run(settings: JobSettings, storage: Storage) -> Lease:
    """Acquire the lease of `storage` for a run with `settings`, or raise `LeaseHeldError`."""
    storage.results.release_disk_space()
    return storage.log.acquire_lease(
        RunRecord(dry_run=settings.dry_run, operation=settings.operation)
    )


def check_request(settings: JobSettings) -> None:
    """Raise `UsageError` for invalid stages or Spark settings in `settings`, without any I/O."""
    parse_stage_requests(settings.stages, settings.params)
    if "spark" in settings.backend:
        SparkSettings.from_environment()
    if settings.backend[0] == "spark":
        validate_spark_stages(settings.stages)


def get_state_path(settings: JobSettings) -> Path | None:
    """Return the path of the state file of `settings`, or None if the state is in ArangoDB."""
    if settings.state is None and read_graph_database_settings(settings):
        return None
    return settings.state or DEFAULT_STATE_PATH


def open_storage(settings: JobSettings) -> Storage:
    """Return the run log and the result store that `settings` select."""
    log, results = _open_stores(settings)
    arango_settings = read_graph_database_settings(settings)
    if arango_settings is None:
        return Storage(log, results)
    return Storage(log, results, LiveScopes(results, arango_settings).open_scope)


def _open_stores(settings: JobSettings) -> tuple[RunLog, ResultStore]:
    path = get_state_path(settings)
    if path is None:
        arango_settings = ArangoSettings.from_environment()
        selection = settings.selection
        run_log = ArangoRunLog(arango_settings, selection, settings.keep_runs)
        return run_log, ArangoResultStore(arango_settings, selection)
    if not (settings.graph or settings.state or path.exists()):
        raise UsageError(
            "No graph is configured, and no stored result exists",
            Hint("pass {} for a graph in files", "graph"),
            Hint("{} for a state file, or set ARANGODB_URL", "state"),
            code=ErrorCode.INVALID_SETTING,
        )
    return SqliteRunLog(path, settings.keep_runs), SqliteResultStore(path)


def open_source(settings: JobSettings, selection: Selection | None = None) -> Source:
    """Return the source that `settings` select. `selection` overrides `settings.selection`."""
    return create_source(settings, selection or settings.selection)


def open_recorded_source(record: RunRecord, settings: JobSettings) -> Source:
    """Return the source with the filters of `record`, at `settings.graph` or else at its path."""
    graph = settings.graph
    if not graph and record.graph:
        graph = parse_location(record.graph)
    return open_source(settings.model_copy(update={"graph": graph}), record.selection)


def create_collections(settings: JobSettings) -> dict[str, bool]:
    """Create the job's ArangoDB collections and indexes, and return by name whether each is new."""
    arango_settings = ArangoSettings.from_environment()
    if arango_settings.url is None:
        raise UsageError(
            "`init` requires ARANGODB_URL; a state file needs no initialization.",
            code=ErrorCode.INVALID_SETTING,
        )
    return ArangoRunLog(
        arango_settings, settings.selection, settings.keep_runs
    ).create_collections()


def _run_with_lease(
    settings: JobSettings,
    source: Source,
    storage: Storage,
    token: str | None = None,
    cancel_event: threading.Event | None = None,
    on_record: RecordCallback | None = None,
    hint_formatter: HintFormatter = format_as_flag,
) -> RunRecord:
    """Adopt the lease with `token` or acquire a new one, and run the pipeline while holding it."""
    logs.configure_structlog_default()
    lease = storage.log.adopt_lease(token) if token else begin_run(settings, storage)
    with closing(lease):
        # Resolve the lazy import first, so that it counts for neither the timings nor the deadline.
        pipeline = run_pipeline
        run = ActiveRun(lease, settings.deadline, cancel_event or threading.Event(), on_record)
        aliases = FileSource(settings.aliases, Selection(), 1) if settings.aliases else None
        make_backends = partial(_make_backends, settings)
        job = Job(settings, source, aliases, storage, make_backends, hint_formatter)
        return pipeline(run, job, lease)


def _make_backends(settings: JobSettings, names: Sequence[str]) -> Iterator[Backend]:
    """Yield the backends with `names`. A fallback is not imported unless it is reached."""
    for name in names:
        yield _BACKEND_FACTORIES[name](settings)


def _make_pregel_backend(settings: JobSettings) -> Backend:
    arango_settings = read_graph_database_settings(settings)
    return PregelBackend(ArangoPregel(arango_settings) if arango_settings else None)


_BACKEND_FACTORIES: dict[str, Callable[[JobSettings], Backend]] = {
    "local": lambda _: LocalBackend(),
    "precomputed": lambda _: PrecomputedBackend(),
    "pregel": _make_pregel_backend,
    "spark": lambda _: SparkBackend(),
}
