"""Settings of the ArangoDB connection: address, credentials, batch sizes and query limits."""

import os
from contextlib import suppress
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, ByteSize, Field, FilePath, SecretStr, model_validator
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.runtime.urls import LocationSetting
from athena_analytics.settings.base import Settings

_DEFAULT_PORT = 8529
_MAX_DURATION_SECONDS = 86_400


def _normalize_urls(url_list: str) -> str:
    """Validate the comma-separated `url_list`, and strip spaces and trailing slashes from it."""
    urls = [url.strip().rstrip("/") for url in url_list.strip(", ").split(",")]
    for url in urls:
        if "@" in url:
            raise ValueError(
                "the URL must not contain credentials; set ARANGODB_USER and ARANGODB_PASSWORD"
            )
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("each URL must have the form http://HOST:PORT or https://HOST:PORT")
        if "/_db" in parts.path or parts.query or parts.fragment:
            raise ValueError(
                "the URL must not contain a database, a query or a fragment; set ARANGODB_DATABASE"
            )
    return ",".join(urls)


def _build_url(host: str, port: str) -> str:
    """Return the URL for `host` and `port`, the values of ARANGODB_HOST and ARANGODB_PORT."""
    if port.startswith("tcp://"):  # Kubernetes sets this form for a Service named arangodb.
        port = port.rpartition(":")[2]
    is_bare_ipv6_address = host.count(":") > 1 and not host.startswith("[")
    if is_bare_ipv6_address:
        host = f"[{host}]"
    if "/" not in host:
        with suppress(ValueError):
            return _normalize_urls(f"http://{host}:{port or _DEFAULT_PORT}")
    raise UsageError(
        "ARANGODB_HOST must be a host name and ARANGODB_PORT a port number; "
        "for any other address, set ARANGODB_URL.",
        code=ErrorCode.INVALID_SETTING,
    )


def _declare_job_field(name: str, default: Any, description: str, **constraints: Any) -> Any:
    """Return a field whose variable is `name` prefixed with ATHENA_ANALYTICS_, not ARANGODB_."""
    alias = f"ATHENA_ANALYTICS_{name}"
    return Field(default, validation_alias=alias, description=description, **constraints)


class _ArangoEnvSource(EnvSettingsSource):
    """Reads the job's variables, and falls back to Athena's for the URL and the password."""

    def __call__(self) -> dict[str, Any]:
        values = super().__call__()
        values.pop("token", None)
        host = os.environ.get("ARANGODB_HOST", "").strip()
        if host and "url" not in values:
            values["url"] = _build_url(host, os.environ.get("ARANGODB_PORT", "").strip())
        assigned_fields = {*values, *self.current_state}
        if assigned_fields.isdisjoint({"password", "password_file"}):
            values["password"] = os.environ.get("ARANGO_ROOT_PASSWORD", "")
        return values


class ArangoSettings(Settings):
    """The connection to ArangoDB. If `url` is None, no database is configured."""

    model_config = SettingsConfigDict(env_prefix="ARANGODB_", validate_by_name=True)

    url: Annotated[str, AfterValidator(_normalize_urls)] | None = Field(
        None, description="The server's URL, or a comma-separated list of coordinators' URLs."
    )
    database: str = Field("athena_ltm", description="The database that contains the graph.")
    user: str = Field("root", description="The user name.")
    password: SecretStr = Field(SecretStr(""), description="The password of `user`.")
    password_file: FilePath | None = Field(None, description="A file that contains the password.")
    token: SecretStr | None = Field(
        None, description="A bearer token that replaces the password. No variable sets it."
    )
    ca_file: FilePath | None = Field(None, description="Trusted CA certificates, in PEM format.")
    bridge_pass: Literal["aql", "local"] = _declare_job_field(
        "BRIDGE_PASS", "aql", "Compute bridge scores on the server, or in the job's process."
    )
    prefix: str | None = _declare_job_field(
        "COLLECTION_PREFIX",
        None,
        "The name prefix of the job's own collections.",
        pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,199}$",
    )
    snapshot_folder: LocationSetting | None = _declare_job_field(
        "SNAPSHOT_FOLDER", None, "A directory or URL that stores snapshots instead of the database."
    )
    read_batch: int = _declare_job_field(
        "READ_BATCH", 20_000, "Maximum rows per response.", ge=1, le=1_000_000
    )
    write_batch: int = _declare_job_field(
        "WRITE_BATCH", 1000, "Maximum vertices per write.", ge=1, le=10_000
    )
    lease_seconds: float = _declare_job_field(
        "LEASE_SECONDS", 60.0, "Lease time to live, in seconds.", ge=2, le=_MAX_DURATION_SECONDS
    )
    retry_seconds: float = _declare_job_field(
        "RETRY_SECONDS",
        30.0,
        "Timeout for retrying after conflicts and outages, in seconds.",
        ge=0,
        le=_MAX_DURATION_SECONDS,
    )
    query_seconds: float = _declare_job_field(
        "QUERY_SECONDS",
        60.0,
        "Server-side timeout of one query, in seconds.",
        gt=0,
        le=_MAX_DURATION_SECONDS,
    )
    query_memory: ByteSize = _declare_job_field(
        "QUERY_MEMORY", ByteSize(2**30), "Server-side memory limit of one query.", gt=0
    )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Return the sources in order of precedence: keyword arguments, then the environment."""
        return init_settings, _ArangoEnvSource(settings_cls)

    @model_validator(mode="after")
    def _validate_single_password_source(self) -> Self:
        if self.password_file and self.password.get_secret_value():
            raise ValueError("Set ARANGODB_PASSWORD or ARANGODB_PASSWORD_FILE, not both")
        return self

    @property
    def hosts(self) -> list[str]:
        """The URLs in `url`, as a list."""
        return self.url.split(",") if self.url else []

    def read_password(self) -> bytes:
        """Return the password. `password_file` is read on every call, so rotation needs no restart.

        Raises:
            UsageError: `password_file` is not readable.
        """
        if self.password_file is None:
            return self.password.get_secret_value().encode(errors="surrogateescape")
        try:
            return self.password_file.read_bytes().rstrip(b"\r\n")
        except OSError as error:
            raise UsageError(
                f"ARANGODB_PASSWORD_FILE cannot be read: {error.strerror}.",
                code=ErrorCode.INVALID_SETTING,
            ) from None
