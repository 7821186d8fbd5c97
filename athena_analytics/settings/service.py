"""Settings of the HTTP servers and their client.

Host and port are flags only, because Kubernetes sets ATHENA_ANALYTICS_PORT to a URL in every pod
that shares a namespace with a Service named athena-analytics.
"""

import os

from pydantic import AnyHttpUrl, Field, SecretStr, ValidationInfo, field_validator

from athena_analytics.settings.base import Settings

ANY_TENANT = "*"

_PUBLISHED_JWT_SECRET = "your-secret-key"


def parse_tenant_keys(text: SecretStr | None) -> dict[str, str]:
    """Return the tenant of each key in `text`, which has the form `key=tenant,key=*`.

    Raises:
        ValueError: An entry lacks its key or its tenant.
    """
    tenant_by_key = {}
    entries = (text.get_secret_value() if text else "").split(",")
    for number, entry in enumerate(entries, 1):
        key, _, tenant = map(str.strip, entry.partition("="))
        if key and tenant:
            tenant_by_key[key] = tenant
        elif entry.strip():
            raise ValueError(f"entry {number} is neither key=tenant nor key={ANY_TENANT}")
    return tenant_by_key


def _read_athena_secret() -> SecretStr | None:
    """Return Athena's JWT secret. It keeps the placeholder only while it accepts no tokens."""
    secret = os.environ.get("MEMORY_OS_JWT_SECRET", "")
    return None if secret.strip() in ("", _PUBLISHED_JWT_SECRET) else SecretStr(secret)


def _read_athena_keys() -> SecretStr:
    """Return Athena's list of keys, after its single key, which is for any tenant."""
    single_key = os.environ.get("MEMORY_OS_API_KEY", "").strip()
    entries = os.environ.get("MEMORY_OS_API_KEYS", "")
    return SecretStr(
        f"{single_key}={ANY_TENANT},{entries}" if single_key and "=" not in single_key else entries
    )


class ServiceSettings(Settings):
    """The credentials with which clients authenticate to a server, and Athena's address."""

    api_key: SecretStr | None = Field(
        None, description="The key that requests must send. If unset, only loopback is served."
    )
    read_key: SecretStr | None = Field(
        None, description="A read-only key, which cannot start or cancel a run."
    )

    jwt_secret: SecretStr | None = Field(
        default_factory=_read_athena_secret,
        description="The HMAC secret of Athena's JWTs. The default is MEMORY_OS_JWT_SECRET.",
    )
    tenant_keys: SecretStr | None = Field(
        default_factory=_read_athena_keys,
        description="Athena's keys, as key=tenant,key=*. The default is MEMORY_OS_API_KEYS.",
    )
    athena_url: AnyHttpUrl | None = Field(
        None, description="The address of Athena's HTTP API, whose search the service enriches."
    )

    @property
    def has_credentials(self) -> bool:
        """Whether any credential is configured, so that every request needs one."""
        return any((self.api_key, self.jwt_secret, self.tenant_keys))

    @field_validator("jwt_secret")
    @classmethod
    def _reject_published_secret(cls, secret: SecretStr | None) -> SecretStr | None:
        """Reject a `secret` with which anyone could sign a token."""
        if secret and secret.get_secret_value().strip() in ("", _PUBLISHED_JWT_SECRET):
            raise ValueError("the secret is blank, or is the placeholder that Athena publishes")
        return secret

    @field_validator("tenant_keys")
    @classmethod
    def _validate_tenant_keys(cls, keys: SecretStr | None) -> SecretStr | None:
        return keys if parse_tenant_keys(keys) else None

    @field_validator("api_key", "read_key")
    @classmethod
    def _normalize_key(cls, key: SecretStr | None) -> SecretStr | None:
        """Strip whitespace from `key`, and validate it as the value of an HTTP header."""
        # A Kubernetes Secret created with `echo` or from a file ends in a newline.
        stripped_key = key.get_secret_value().strip() if key else ""
        if not (stripped_key.isascii() and stripped_key.isprintable()):
            raise ValueError("the key must be one line of printable ASCII text")
        return SecretStr(stripped_key) if stripped_key else None

    @field_validator("read_key")
    @classmethod
    def _require_distinct_api_key(
        cls, read_key: SecretStr | None, info: ValidationInfo
    ) -> SecretStr | None:
        """Reject a `read_key` that restricts nothing, because `api_key` is unset or equal to it."""
        if read_key and info.data.get("api_key") in (None, read_key):
            raise ValueError("a read key requires ATHENA_ANALYTICS_API_KEY to be a different key")
        return read_key
