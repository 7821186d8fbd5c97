"""Athena's `SearchMemory` route, which forwards to Athena and adds recalled facts to its results.

Athena alone decides who may search a session, so the route has no credential check of its own.
"""

import json
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, zip_longest
from typing import Any
from urllib.parse import quote

import requests
import structlog
from flask import Blueprint, Response, request
from werkzeug.exceptions import BadGateway, NotFound

from athena_analytics.errors import AnalyticsError
from athena_analytics.interfaces.web.access import public
from athena_analytics.interfaces.web.application import JsonObject
from athena_analytics.interfaces.web.credentials import Caller
from athena_analytics.interfaces.web.lookup_audit import LookupAudit
from athena_analytics.queries.catalogue import QUERIES
from athena_analytics.scopes import ScopeFilter
from athena_analytics.stores.result_store import Storage
lazy from athena_analytics.queries.facts import Fact

log = structlog.get_logger()

# How long after the request Athena's reply waits for the facts.
ENRICHMENT_TIMEOUT_SECONDS = 2.0
SOURCE_TYPE = "graph_fact"

_ATHENA_TIMEOUT_SECONDS = 30
_FORWARDED_HEADERS = (
    "Authorization",
    "X-API-Key",
    "X-JWT-Token",
    "Content-Type",
    "X-Request-ID",
    "traceparent",
)
_RETURNED_HEADERS = ("Content-Type", "WWW-Authenticate", "Retry-After", "Location", "X-Request-ID")
_DEFAULT_LIMIT = 5  # Athena's.
_MAX_FACTS = 20
_MAX_QUESTION_CHARACTERS = 2000
_MAX_CONCURRENT_ENRICHMENTS = 16
_RECALL = next(query for query in QUERIES if query.name == "recall")


def create_blueprint(athena_url: str, storage: Storage, audit: LookupAudit) -> Blueprint:
    """Return the blueprint of the search route, for the Athena at `athena_url`."""
    blueprint = Blueprint("search", __name__)
    executor = ThreadPoolExecutor(_MAX_CONCURRENT_ENRICHMENTS, "enrichment")
    free_workers = threading.Semaphore(_MAX_CONCURRENT_ENRICHMENTS)

    def recall_facts(session_url: str, headers: dict[str, str], body: bytes) -> list[Fact]:
        try:
            search = json.loads(body)
            scope_filter = _fetch_session_owner(session_url, headers)
            limit = int(search.get("limit") or 0)
            arguments = {
                "text": search["query"][:_MAX_QUESTION_CHARACTERS],
                "limit": min(limit if limit > 0 else _DEFAULT_LIMIT, _MAX_FACTS),
            }
            with audit.authorise_lookup(Caller("session", scope_filter), _RECALL, scope_filter):
                facts = _RECALL.execute_with_arguments(storage, arguments | scope_filter._asdict())
            return list(dict(facts)["items"])
        finally:
            free_workers.release()

    @blueprint.post("/api/v1/sessions/<session_id>/context/search")
    @public
    def search_memory(session_id: str) -> Response:
        if not session_id.strip("."):  # A dot segment would select another of Athena's routes.
            raise NotFound
        deadline = time.monotonic() + ENRICHMENT_TIMEOUT_SECONDS
        session_url = f"{athena_url.rstrip('/')}/api/v1/sessions/{quote(session_id, safe='')}"
        headers = {
            name: request.headers[name] for name in _FORWARDED_HEADERS if name in request.headers
        }
        body = request.get_data()
        facts = None
        if free_workers.acquire(blocking=False):
            facts = executor.submit(recall_facts, session_url, headers, body)
        reply = _forward_search(f"{session_url}/context/search", headers, body)
        content = reply.content
        if facts and reply.status_code == requests.codes.ok:
            content = _enrich_content(content, facts, deadline)
        returned_headers = {
            name: reply.headers[name] for name in _RETURNED_HEADERS if name in reply.headers
        }
        return Response(content, reply.status_code, returned_headers)

    return blueprint


def _forward_search(url: str, headers: dict[str, str], body: bytes) -> requests.Response:
    try:
        return _send_request("POST", url, headers, body, _ATHENA_TIMEOUT_SECONDS)
    except requests.RequestException as error:
        log.error("athena unreachable", error=type(error).__name__)
        raise BadGateway("Athena did not answer.") from None


def _fetch_session_owner(session_url: str, headers: dict[str, str]) -> ScopeFilter:
    """Return the scope of the session, or raise unless Athena shows it to the caller."""
    reply = _send_request("GET", session_url, headers, None, ENRICHMENT_TIMEOUT_SECONDS)
    reply.raise_for_status()
    session = reply.json()["session"]
    tenant, user = session["tenantId"], session["userId"]
    if not (tenant and user and isinstance(tenant, str) and isinstance(user, str)):
        raise ValueError("The session has no owner.")
    return ScopeFilter(tenant, user)


def _send_request(
    method: str, url: str, headers: dict[str, str], body: bytes | None, timeout_seconds: float
) -> requests.Response:
    """Send one request with only the caller's credentials: no cookie, `.netrc` or redirect."""
    return requests.request(
        method,
        url,
        headers=headers,
        data=body,
        auth=lambda prepared_request: prepared_request,
        timeout=timeout_seconds,
        allow_redirects=False,
    )


def _enrich_content(content: bytes, future_facts: Future[list[Fact]], deadline: float) -> bytes:
    """Return Athena's `content` with the facts interleaved, or unchanged on any failure."""
    try:
        facts = future_facts.result(max(deadline - time.monotonic(), 0))
        if not facts:
            return content
        reply = json.loads(content)
        our_results = [_to_search_result(fact, rank) for rank, fact in enumerate(facts)]
        # A client may cut the list at `limit`, so Athena's results and ours alternate.
        pairs = zip_longest(reply.get("results") or [], our_results)
        reply["results"] = [result for result in chain.from_iterable(pairs) if result is not None]
        return json.dumps(reply).encode()
    except Exception as error:
        # The message is not logged, since it may quote the question.
        cause = error.code if isinstance(error, AnalyticsError) else type(error).__name__
        log.warning("search not enriched", cause=str(cause))
        return content


def _to_search_result(fact: Fact, rank: int) -> JsonObject:
    """Return `fact` as one of Athena's results. Its score only reflects its `rank`."""
    result: dict[str, Any] = {
        "content": fact.prompt_line.removeprefix("- "),
        "similarityScore": round(1 - (rank + 1) / (2 * _MAX_FACTS), 3),
        "sourceType": SOURCE_TYPE,
        "sourceId": fact.sources[-1] if fact.sources else "",
    }
    if fact.time:
        result["timestamp"] = fact.time.isoformat().replace("+00:00", "Z")
    return result
