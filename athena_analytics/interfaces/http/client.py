"""An HTTP client that triggers a run on the admin service and polls it until it finishes."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import requests
import structlog
from pydantic import BaseModel, SecretStr, ValidationError
from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    stop_after_delay,
    wait_exponential,
)

from athena_analytics.errors import AnalyticsError, ErrorCode, LeaseHeldError, UsageError
from athena_analytics.interfaces.http.routes.openapi import API_PREFIX
from athena_analytics.interfaces.http.routes.runs import Accepted, RunsPage
from athena_analytics.interfaces.web.application import get_code_for_status
from athena_analytics.scopes import ALL_SCOPES, ScopeFilter
from athena_analytics.stores.run_record import RunRecord

log = structlog.get_logger()

_POLL_INTERVAL_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 5
_REQUEST_TIMEOUT_SECONDS = 30


class TransientServiceError(AnalyticsError):
    """The service or its store is unavailable, and a retry may succeed."""


class _TrackedRun(NamedTuple):
    """A run to poll. `is_own` is true if this client is known to have triggered it."""

    run_id: str
    is_own: bool


class ServiceClient:
    """A client of one admin service.

    Args:
        url: The service's base URL, or the URL of any of its API routes.
        api_key: The service's API key, if it has one.
        retry_timeout_seconds: How long `run_until_finished` retries during each outage.
        scope_filter: The scopes that a triggered run analyses.
    """

    def __init__(
        self,
        url: str,
        api_key: SecretStr | None,
        retry_timeout_seconds: float,
        scope_filter: ScopeFilter = ALL_SCOPES,
    ) -> None:
        self._scope_filter = scope_filter
        self._base_url = _parse_base_url(url)
        self._retry_timeout_seconds = retry_timeout_seconds
        self._session = requests.Session()
        if api_key:
            self._session.headers["X-API-Key"] = api_key.get_secret_value()

    def trigger_run(self) -> str:
        """Send one trigger request, without retries, and return the new run's id.

        Raises:
            LeaseHeldError: Another run is active.
        """
        filter_fields = self._scope_filter._asdict()
        body = {name: value for name, value in filter_fields.items() if value is not None}
        run_id = self._send_request("POST", "/trigger", Accepted, body or None).run_id
        log.info("run triggered", run_id=run_id)
        return run_id

    def run_until_finished(self) -> RunRecord:
        """Trigger a run or join the active one, and return its final record.

        A joined run counts only if both it and the request are full runs. Otherwise another run is
        triggered after it.
        """
        while True:
            run_id, is_own = self._trigger_or_join_run()
            record = self._poll_until_finished(run_id)
            # A run that was already active may have read a requested scope before it changed.
            if is_own or (record.is_full_run and not self._scope_filter.is_restrictive):
                return record
            log.info("that was not the requested run; triggering again", run_id=run_id)

    def _trigger_or_join_run(self) -> _TrackedRun:
        """Return a newly triggered run, or else the active one. Retry transient errors."""
        previous_run_id = self._call_with_retries(self._fetch_latest_run_id)
        was_trigger_sent = False

        def attempt_trigger() -> _TrackedRun:
            nonlocal was_trigger_sent
            if was_trigger_sent:
                # A trigger whose response was lost may have started a run, which may have finished.
                latest_run_id = self._fetch_latest_run_id()
                if latest_run_id and latest_run_id != previous_run_id:
                    return _TrackedRun(latest_run_id, is_own=False)
            was_trigger_sent = True
            try:
                return _TrackedRun(self.trigger_run(), is_own=True)
            except LeaseHeldError as error:
                log.info("following the active run", run_id=error.run_id)
                return _TrackedRun(error.run_id, is_own=False)

        return self._call_with_retries(attempt_trigger)

    def _fetch_latest_run_id(self) -> str | None:
        records = self._send_request("GET", "/runs?limit=1", RunsPage).runs
        return records[0].id if records else None

    def _poll_until_finished(self, run_id: str) -> RunRecord:
        """Return the final record of the run `run_id`, and log each state that is observed."""
        path = f"/runs/{quote(run_id, safe='')}"
        logged_state = None
        while True:
            record = self._call_with_retries(lambda: self._send_request("GET", path, RunRecord))
            if record.state != logged_state:
                logged_state = record.state
                log.info(f"run {record.state}", run_id=run_id, state=record.state)
            if record.is_finished:
                return record
            time.sleep(_POLL_INTERVAL_SECONDS)

    def _call_with_retries[T](self, function: Callable[[], T]) -> T:
        """Return `function()`, retrying transient errors with backoff until the retry timeout."""
        retrying = Retrying(
            retry=retry_if_exception_type(TransientServiceError),
            wait=wait_exponential(multiplier=_POLL_INTERVAL_SECONDS, max=_MAX_BACKOFF_SECONDS),
            stop=stop_after_delay(self._retry_timeout_seconds),
            before_sleep=_log_retry,
            reraise=True,
        )
        return retrying(function)

    def _send_request[Model: BaseModel](
        self, method: str, path: str, model: type[Model], body: dict[str, str] | None = None
    ) -> Model:
        """Send a request to `path` under the API prefix, and return the response as a `model`."""
        try:
            response = self._session.request(
                method,
                self._base_url + API_PREFIX + path,
                json=body,
                timeout=_REQUEST_TIMEOUT_SECONDS,
                allow_redirects=False,  # A redirect would send the API key to another address.
            )
        except requests.RequestException as error:
            raise TransientServiceError(
                f"No response from {self._base_url} ({type(error).__name__}).",
                code=ErrorCode.CONNECTION_FAILED,
            ) from None
        if response.status_code != 200:
            raise self._parse_error_response(response)
        try:
            return model.model_validate_json(response.content)
        except ValidationError:
            raise AnalyticsError(
                f"{self._base_url} is not an athena-analytics service.", code=ErrorCode.SERVER_ERROR
            ) from None

    def _parse_error_response(self, response: requests.Response) -> AnalyticsError:
        """Return the exception for `response`, with the service's error code if it has one."""
        status = response.status_code
        try:
            body: dict[str, Any] = dict(response.json())
        except TypeError, ValueError:  # A proxy's error page is not JSON.
            body = {}
        if status == 409 and "run_id" in body:
            return LeaseHeldError(body["run_id"])
        if status == 401:
            return AnalyticsError(
                f"{self._base_url} returned HTTP 401; "
                "set ATHENA_ANALYTICS_API_KEY to the service's key.",
                code=ErrorCode.AUTHENTICATION_FAILED,
            )
        try:
            code = ErrorCode(body.get("code", ""))
        except ValueError:  # The response is from a proxy, or from another release.
            code = get_code_for_status(status) if 400 <= status < 500 else ErrorCode.SERVER_ERROR
        is_transient = status >= 500 or status == 429
        error_class = TransientServiceError if is_transient else AnalyticsError
        reason = body.get("error", response.reason)
        return error_class(f"{self._base_url} returned HTTP {status}: {reason}", code=code)


def _log_retry(retry_state: RetryCallState) -> None:
    error = retry_state.outcome and retry_state.outcome.exception()
    log.warning("waiting for the service", error=str(error))


def _parse_base_url(url: str) -> str:
    """Return the service's base URL from `url`, which may also be the URL of an API route.

    Errors do not quote `url`, because it may contain a password.
    """
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise UsageError("--url must be an HTTP or HTTPS URL, such as http://127.0.0.1:8080.")
    if parts.username or parts.query:
        raise UsageError(
            "--url must not contain credentials or a query string; "
            "set the key in ATHENA_ANALYTICS_API_KEY."
        )
    base_path = parts.path.partition(API_PREFIX)[0].rstrip("/")
    return f"{parts.scheme}://{parts.netloc}{base_path}"
