"""The log line and the metrics of each look-up. Neither contains its arguments or its answer."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import structlog
from prometheus_client import CollectorRegistry, Counter, Histogram

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.interfaces.web.credentials import Caller, PermissionDeniedError
from athena_analytics.queries.declaration import Query
from athena_analytics.scopes import ScopeFilter

log = structlog.get_logger()

METRIC_NAMESPACE = "memos_analytics"

_BUCKET_SECONDS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_MAX_LOGGED_CHARACTERS = 200


class LookupAudit:
    """Authorises, logs and counts the look-ups of one server. `registry` has its metrics."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._lookups = Counter(
            "lookups",
            "Look-ups, by `ok` or the error code.",
            ["query", "outcome"],
            METRIC_NAMESPACE,
            registry=self.registry,
        )
        self._durations = Histogram(
            "lookup_duration_seconds",
            "Duration of look-ups.",
            ["query"],
            METRIC_NAMESPACE,
            registry=self.registry,
            buckets=_BUCKET_SECONDS,
        )
        self._refusals = Counter(
            "refusals",
            "Requests refused for their credentials.",
            ["code"],
            METRIC_NAMESPACE,
            registry=self.registry,
        )
        for code in (ErrorCode.AUTHENTICATION_FAILED, ErrorCode.PERMISSION_DENIED):
            self._refusals.labels(code)

    def count_refusal(self, code: ErrorCode) -> None:
        """Count a request that was refused with `code`."""
        self._refusals.labels(code).inc()

    @contextmanager
    def authorise_lookup(
        self, caller: Caller, query: Query, requested: ScopeFilter
    ) -> Iterator[ScopeFilter]:
        """Yield the filter with which `caller` may execute `query` in the block.

        Raises:
            PermissionDeniedError: `caller` may not read `requested`, or the records of runs.
        """
        start_time = time.perf_counter()
        scope_filter = requested
        outcome: str = ErrorCode.INTERNAL_ERROR
        try:
            if query.reads_runs and not caller.may_read_runs:
                raise PermissionDeniedError("Only the operator's keys may read the runs' records.")
            scope_filter = caller.restrict_filter(requested)
            yield scope_filter
            outcome = "ok"
        except AnalyticsError as error:
            outcome = error.code
            raise
        finally:
            self._lookups.labels(query.name, outcome).inc()
            self._durations.labels(query.name).observe(time.perf_counter() - start_time)
            tenant, user = (owner and owner[:_MAX_LOGGED_CHARACTERS] for owner in scope_filter)
            log.info(
                "look-up",
                query=query.name,
                credential=caller.kind,
                caller_tenant=caller.scope_filter.tenant,
                caller_user=caller.scope_filter.user,
                tenant=tenant,
                user=user,
                outcome=str(outcome),
            )
