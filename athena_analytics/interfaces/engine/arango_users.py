"""Authentication of ArangoDB's users, which the engine delegates to ArangoDB."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

import jwt
import structlog
from pydantic import SecretStr
from werkzeug.exceptions import Unauthorized

from athena_analytics.errors import AnalyticsError, ErrorCode, UsageError
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.sources.arangodb.client import Client, build_api_path
from athena_analytics.sources.arangodb.errors import DATABASE_NOT_FOUND, ArangoError

log = structlog.get_logger()

_CREDENTIALS_REJECTED = (
    "ArangoDB rejected the credentials: they are invalid or expired, or the user has no access to "
    "any of the engine's databases."
)


@dataclass(frozen=True)
class Principal:
    """The sender of a request: the ArangoDB user `user`, or an API key holder if it is None."""

    user: str | None = None
    password: str = field(default="", repr=False)
    token: str = field(default="", repr=False)

    def apply_credentials(self, settings: ArangoSettings, database: str) -> ArangoSettings:
        """Return `settings` for access to `database` as this principal.

        For an ArangoDB user, all of the operator's credentials are replaced.
        """
        update: dict[str, object] = {"database": database}
        if self.user is not None:
            update |= {
                "user": self.user,
                "password": SecretStr(self.password),
                "password_file": None,
                "token": SecretStr(self.token) if self.token else None,
            }
        return settings.model_copy(update=update)


class ArangoAuthenticator:
    """Accepts the credentials of users who have access to at least one of `databases`.

    It queries the server for every request, so that revoked credentials fail immediately.
    """

    def __init__(self, settings: ArangoSettings, databases: Sequence[str]) -> None:
        if not settings.url:
            raise UsageError(
                "ENGINE_LOGIN=arangodb requires an ArangoDB server; set ARANGODB_URL.",
                code=ErrorCode.INVALID_SETTING,
            )
        self._settings = settings
        self._databases = databases
        self._is_authentication_confirmed = False

    def authenticate_token(self, token: str) -> Principal:
        """Return the user that `token` names, if the server accepts it. Else raise Unauthorized."""
        try:
            # The signature is verified by the server, before the user name is trusted.
            claims = jwt.decode(token, options={"verify_signature": False})
        except jwt.InvalidTokenError:
            claims = {}
        user = claims.get("preferred_username")
        if not isinstance(user, str):
            raise Unauthorized("The bearer token must be a user's JWT from ArangoDB's /_open/auth.")
        return self._verify_principal(Principal(user, token=token))

    def authenticate_password(self, user: str, password: str) -> Principal:
        """Return `user`, if the server accepts `password`. Otherwise raise Unauthorized."""
        return self._verify_principal(Principal(user, password))

    def request_token(self, user: str, password: str) -> str:
        """Log in to the server as `user`, and return the JWT that it issues."""
        body = {"username": user, "password": password}
        if response := self._send_request(Principal(user, password), "post", "/_open/auth", body):
            return str(response["jwt"])
        raise Unauthorized(_CREDENTIALS_REJECTED)

    def _verify_principal(self, principal: Principal) -> Principal:
        """Return `principal` if the server accepts it, and does not accept arbitrary users too."""
        # An access token is valid without a user name, but all such users would share a workspace.
        if not principal.user or not self._is_accepted(principal):
            raise Unauthorized(_CREDENTIALS_REJECTED)
        if not self._is_authentication_confirmed:
            nonexistent_user = Principal(secrets.token_hex(8), secrets.token_hex(8))
            if self._is_accepted(nonexistent_user):
                raise AnalyticsError(
                    "ArangoDB's authentication is disabled, so the engine cannot identify users.",
                    code=ErrorCode.UNSUPPORTED,
                )
            self._is_authentication_confirmed = True
        return principal

    def _is_accepted(self, principal: Principal) -> bool:
        return self._send_request(principal, "get", build_api_path("version")) is not None

    def _send_request(
        self, principal: Principal, method: str, path: str, body: object = None
    ) -> dict[str, object] | None:
        """Return the response of the first database that accepts `principal`, or None."""
        for database in self._databases:
            client = Client(principal.apply_credentials(self._settings, database), fail_fast=True)
            try:
                return dict(client.send_with_retries("verify credentials", method, path, body))
            except ArangoError as error:
                if error.status not in (401, 403) and error.error_number != DATABASE_NOT_FOUND:
                    # The error has the server's address, and the client is not yet authenticated.
                    log.warning("login not checked", error=str(error))
                    raise AnalyticsError(
                        "ArangoDB could not verify the credentials; see the engine's log.",
                        code=error.code,
                    ) from None
        return None
