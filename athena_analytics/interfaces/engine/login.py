"""Authentication of the engine's clients."""

import secrets
from datetime import UTC, datetime, timedelta

import jwt
from flask import g, request
from pydantic import SecretStr
from werkzeug.datastructures import Authorization
from werkzeug.exceptions import Unauthorized

from athena_analytics.interfaces.engine.arango_users import ArangoAuthenticator, Principal
from athena_analytics.interfaces.web.access import matches_key

# Clients log in only once, so a token must outlast a long script.
_TOKEN_LIFETIME = timedelta(hours=24)
_JWT_ALGORITHM = "HS256"


def get_current_principal() -> Principal:
    """Return the sender of the current request, which must have passed the access check."""
    principal: Principal = g.get("principal", Principal())
    return principal


class Authenticator:
    """Accepts `api_key`, the engine's own tokens, and the users of `arango_authenticator`.

    The engine's tokens are signed with a secret of this process, and do not depend on `api_key`.
    """

    def __init__(
        self, api_key: SecretStr | None, arango_authenticator: ArangoAuthenticator | None
    ) -> None:
        if not api_key and arango_authenticator:
            # Without a key, loopback requests would skip authentication, and so would a proxy's.
            api_key = SecretStr(secrets.token_hex(32))
        self.api_key = api_key
        self._arango_authenticator = arango_authenticator
        self._signing_key = jwt.Key.from_secret(secrets.token_bytes(32), _JWT_ALGORITHM)

    def issue_token(self, user: str, password: str) -> str:
        """Return an engine JWT if `password` is the API key, or else ArangoDB's for `user`."""
        if self.api_key is None or matches_key(password, self.api_key):
            issued_at = datetime.now(UTC)
            claims = {"iss": "arangodb", "iat": issued_at, "exp": issued_at + _TOKEN_LIFETIME}
            return jwt.encode(claims, self._signing_key, _JWT_ALGORITHM)
        if self._arango_authenticator is None:
            raise Unauthorized("The password must be the API key.")
        return self._arango_authenticator.request_token(user, password)

    def authenticate_request(self, *, allow_arango_users: bool) -> bool:
        """Return whether the current request's Authorization header is valid.

        If `allow_arango_users`, a header with neither the API key nor an engine token is verified
        by ArangoDB. Its user becomes the current principal, or Unauthorized is raised.
        """
        header = request.headers.get("Authorization", "")
        authorization = Authorization.from_header(header) if header.isascii() else None
        token = header.rpartition(" ")[2]
        password = (authorization and authorization.password) or ""
        api_key = self.api_key
        if api_key and (matches_key(header, api_key) or matches_key(password, api_key)):
            return True
        if self._is_engine_token(token):
            return True
        if self._arango_authenticator is None or not allow_arango_users:
            return False
        if authorization and authorization.type == "basic":
            user = authorization.username or ""
            g.principal = self._arango_authenticator.authenticate_password(user, password)
        else:
            bearer_token = token if authorization else ""
            g.principal = self._arango_authenticator.authenticate_token(bearer_token)
        return True

    def _is_engine_token(self, token: str) -> bool:
        try:
            jwt.decode(token, self._signing_key, [_JWT_ALGORITHM])
        except jwt.InvalidTokenError:
            return False
        return True
