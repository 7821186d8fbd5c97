"""Access control: a request needs a credential or, if none is set, must come from loopback."""

import hmac
import ipaddress
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, request
from pydantic import SecretStr
from werkzeug.exceptions import Forbidden

from athena_analytics.hints import Hint, format_message

_API_KEY_HINTS = (Hint("set {} to allow other clients", "api_key"),)


def public[View: Callable[..., Any]](view: View) -> View:
    """Mark `view` as requiring no API key. Apply it below the route's decorator."""
    vars(view)["public"] = True
    return view


def is_public(view: object) -> bool:
    """Return whether `view` is marked with the `public` decorator."""
    return getattr(view, "public", False)


def install_access_check(app: Flask, authenticate: Callable[[], None] | None) -> None:
    """Make every route of `app` require credentials, unless its view is marked `public`.

    Args:
        app: The application whose requests are checked.
        authenticate: Raises unless the current request has valid credentials. If None, only
            same-origin requests to a loopback host are accepted.
    """

    @app.before_request
    def check_access() -> None:
        if authenticate is None:
            reject_cross_site_request(request.scheme, request.host, request.origin)
        elif request.endpoint and not is_public(app.view_functions[request.endpoint]):
            authenticate()


def matches_key(candidate: str, key: SecretStr) -> bool:
    """Return whether `candidate` equals `key`, compared in constant time."""
    candidate_bytes = candidate.encode(errors="replace").strip()
    return hmac.compare_digest(candidate_bytes, key.get_secret_value().encode())


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or `localhost`.

    Host names are not resolved, because the owner of a name controls its DNS records.
    """
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def request_has_key(key: SecretStr) -> bool:
    """Return whether the current request has `key` in X-API-Key or as its bearer token."""
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    bearer_token = credentials if scheme.lower() == "bearer" else ""
    header_key = request.headers.get("X-API-Key", "")
    return matches_key(header_key, key) or matches_key(bearer_token, key)


def reject_cross_site_request(scheme: str, host_header: str, origin: str | None) -> None:
    """Raise Forbidden if another site's page sent the request through a local browser.

    Such a request has that site's name in its Host header (DNS rebinding) or its Origin header.
    """
    try:
        host = urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        host = ""
    if not is_loopback(host):
        raise Forbidden(
            format_message("The Host header must be a loopback address", _API_KEY_HINTS)
        )
    if origin not in (None, f"{scheme}://{host_header}"):
        raise Forbidden(
            format_message("The Origin header must be this server's origin", _API_KEY_HINTS)
        )
