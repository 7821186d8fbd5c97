"""Settings of the HugeGraph connection."""

from pydantic import Field, SecretStr
from pydantic_settings import SettingsConfigDict

from athena_analytics.settings.base import Settings


class HugeGraphSettings(Settings):
    """The address and credentials of the server against which `hugegraph://` URLs are resolved."""

    model_config = SettingsConfigDict(env_prefix="HUGEGRAPH_")

    url: str = Field("", description="The server's URL, such as `http://127.0.0.1:8080`.")
    user: str = Field("admin", description="The user name.")
    password: SecretStr = Field(SecretStr(""), description="The password of `user`.")
