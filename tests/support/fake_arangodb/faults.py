"""Faults to inject into the fake server, and predicates that select the requests to affect.

A fault is a function of the server and the request. It returns the status and body to send, or
None to close the connection without a response. `server.execute_request(request)` has the
request's normal effect.
"""

import random

from tests.support.fake_arangodb.errors import ServerError


def drop_response(server, request):
    """Execute `request`, and close the connection without a response."""
    server.execute_request(request)


def drop_request(server, request):
    """Close the connection without executing `request`."""


def truncate_response(server, request):
    """Execute `request`, and close the connection after half of the response's body."""
    request.is_response_truncated = True
    return server.execute_request(request)


def expire_cursors(server, request):
    """Delete all cursors of `server`, and then execute `request`."""
    server.cursors.clear()
    return server.execute_request(request)


def return_error(status, error_number, message="injected"):
    """Return a fault that responds with `status` and `error_number`, and executes nothing."""
    return lambda server, request: (status, ServerError(status, error_number, message).body)


def abort_query(status, error_number):
    """Return a fault like `return_error` that also deletes the request's cursor, if it has one.

    This happens on a cluster when a server that runs part of the query fails.
    """

    def delete_cursor_and_fail(server, request):
        cursor_id = request.path.removeprefix("/_api/cursor/").partition("/")[0]
        server.cursors.pop(cursor_id, None)
        return return_error(status, error_number)(server, request)

    return delete_cursor_and_fail


def fail_documents(fraction=1.0, seed=0, error_number=1200):
    """Return a fault in which a random `fraction` of the written documents get `error_number`.

    The default error is a write-write conflict.
    """
    rng = random.Random(seed)

    def choose_error_number(document):
        return error_number if rng.random() < fraction else None

    def execute_with_errors(server, request):
        request.get_injected_error_number = choose_error_number
        return server.execute_request(request)

    return execute_with_errors


def call_before_request(callback):
    """Return a fault that calls `callback()`, and then executes the request normally."""

    def call_and_execute(server, request):
        callback()
        return server.execute_request(request)

    return call_and_execute


service_unavailable = return_error(503, 503, "service unavailable")
internal_error = return_error(500, 4, "internal error")  # Of a bulk request, during a failover.
backend_unreachable = return_error(503, 1478, "a cluster backend could not be reached")
too_few_replicas = return_error(403, 1004, "read only")
query_killed = abort_query(410, 1500)
query_not_found = abort_query(404, 1591)


def match_any_request(request):
    """Return True for every `request`."""
    return True


def is_cursor_fetch(request):
    """Return whether `request` fetches a batch from an existing cursor."""
    return request.method == "POST" and request.path.startswith("/_api/cursor/")


def is_vertex_write(request):
    """Return whether `request` is the job's query that patches vertices."""
    return request.path == "/_api/cursor" and "patches" in request.body.get("bindVars", ())
