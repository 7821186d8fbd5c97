"""Who a request comes from, and which scopes they may reach. The API and MCP share this."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from pydantic import SecretStr
lazy import jwt

from athena_analytics.errors import AnalyticsError, ErrorCode
from athena_analytics.interfaces.web.access import matches_key
from athena_analytics.scopes import ALL_SCOPES, ScopeFilter
from athena_analytics.settings.service import ANY_TENANT, ServiceSettings, parse_tenant_keys

type CredentialKind = Literal[
    "operator", "read_key", "service_key", "tenant_key", "token", "session"
]

_JWT_ALGORITHMS = ("HS256", "HS384", "HS512")
_OWNER_CLAIMS = ("tenant_id", "user_id")


class AuthenticationError(AnalyticsError):
    """A request has no valid credential."""

    code = ErrorCode.AUTHENTICATION_FAILED


class PermissionDeniedError(AnalyticsError):
    """A request's credential does not allow it. The message is the same whatever is stored."""

    code = ErrorCode.PERMISSION_DENIED


class Caller(NamedTuple):
    """The `kind` of a request's credential, and the scopes that it may reach."""

    kind: CredentialKind
    scope_filter: ScopeFilter = ALL_SCOPES

    @property
    def may_read_runs(self) -> bool:
        """Whether it may read the records of runs, which describe all scopes."""
        return self.kind in ("operator", "read_key")

    def restrict_filter(self, requested: ScopeFilter) -> ScopeFilter:
        """Return `requested` with the owners that the credential fixes.

        Raises:
            PermissionDeniedError: `requested` names another owner.
        """
        for role, fixed, owner in zip(
            ScopeFilter._fields, self.scope_filter, requested, strict=True
        ):
            if fixed is not None and owner not in (None, fixed):
                raise PermissionDeniedError(f"Access is restricted to one {role}; omit `{role}`.")
        return ScopeFilter(
            *(
                owner if fixed is None else fixed
                for fixed, owner in zip(self.scope_filter, requested, strict=True)
            )
        )


class Authenticator:
    """Checks requests against the credentials in `settings`."""

    def __init__(self, settings: ServiceSettings) -> None:
        self.is_required = settings.has_credentials
        self._jwt_secret = settings.jwt_secret
        # If two keys are equal, the first applies, so that no key of Athena's gains rights.
        self._callers_by_key: list[tuple[SecretStr | None, Caller]] = [
            (
                SecretStr(key),
                Caller("service_key")
                if tenant == ANY_TENANT
                else Caller("tenant_key", ScopeFilter(tenant)),
            )
            for key, tenant in parse_tenant_keys(settings.tenant_keys).items()
            if tenant != ANY_TENANT or not (settings.api_key and matches_key(key, settings.api_key))
        ]
        self._callers_by_key += [
            (settings.api_key, Caller("operator")),
            (settings.read_key, Caller("read_key")),
        ]

    def identify_caller(self, get_header: Callable[[str], str | None]) -> Caller:
        """Return the caller of the request whose headers `get_header` returns.

        A token narrows a key that is sent with it to the token's user, as in Athena.

        Raises:
            AuthenticationError: There is no valid credential, or an invalid token.
        """
        if not self.is_required:
            return Caller("operator")
        scheme, _, value = (get_header("Authorization") or "").partition(" ")
        bearer_value = value.strip() if scheme.lower() == "bearer" else ""
        bearer_caller = self._find_key(bearer_value)
        key_caller = self._find_key(get_header("X-API-Key") or "") or bearer_caller
        token = value if scheme.lower() == "jwt" else get_header("X-JWT-Token")
        # An MCP client can usually send only a bearer token.
        if (
            token is None
            and not bearer_caller
            and self._jwt_secret
            and bearer_value.count(".") == 2
        ):
            token = bearer_value
        if token is None:
            if key_caller is None:
                raise AuthenticationError(
                    "The API key is missing or invalid; send it as X-API-Key or as a bearer token, "
                    "or send a JWT as X-JWT-Token."
                )
            return key_caller
        scope_filter = self._verify_token(token.strip())
        if key_caller and key_caller.scope_filter.tenant not in (None, scope_filter.tenant):
            raise AuthenticationError("The token and the key are of different tenants.")
        return Caller("token", scope_filter)

    def _find_key(self, candidate: str) -> Caller | None:
        callers = [
            caller for key, caller in self._callers_by_key if key and matches_key(candidate, key)
        ]
        return callers[0] if callers else None

    def _verify_token(self, token: str) -> ScopeFilter:
        """Return the scope that `token` names, or raise `AuthenticationError`."""
        if self._jwt_secret is None:
            raise AuthenticationError("This server has no JWT secret, and so accepts no token.")
        token_bytes = token.encode(errors="replace")
        try:
            algorithm = jwt.get_unverified_header(token_bytes).get("alg")
            if algorithm not in _JWT_ALGORITHMS:
                raise jwt.InvalidAlgorithmError
            claims = jwt.decode(
                token_bytes,
                jwt.Key.from_secret(self._jwt_secret.get_secret_value(), algorithm),
                _JWT_ALGORITHMS,
                # Athena checks neither the audience nor these claims.
                options={
                    "require": ["exp"],
                    "verify_aud": False,
                    "verify_iat": False,
                    "verify_sub": False,
                    "verify_jti": False,
                },
            )
        except jwt.ExpiredSignatureError:
            raise AuthenticationError("The token has expired.") from None
        except jwt.PyJWTError, TypeError, OverflowError:
            raise AuthenticationError(
                "The token is not a valid HMAC-signed JWT with `exp`."
            ) from None
        tenant, user = map(claims.get, _OWNER_CLAIMS)
        if not (tenant and user and isinstance(tenant, str) and isinstance(user, str)):
            raise AuthenticationError(
                "The token's `tenant_id` and `user_id` must be non-empty text."
            )
        return ScopeFilter(tenant, user)
