"""Settings of the `spark` backend."""

from pydantic import Field
from pydantic_settings import SettingsConfigDict

from athena_analytics.runtime.urls import LocationSetting
from athena_analytics.settings.base import Settings


class SparkSettings(Settings):
    """The cluster's address and configuration, the staging location, and the task size."""

    model_config = SettingsConfigDict(env_prefix="ATHENA_ANALYTICS_SPARK_")

    master: str = Field("local[*]", description="Spark's master URL.")
    conf: dict[str, str | bool | int | float] = Field(
        {}, repr=False, description='Spark properties as JSON: `{"spark.executor.memory": "2g"}`.'
    )
    staging: LocationSetting | None = Field(
        None,
        description="An s3:// or hdfs:// URL, or a directory that the driver and every executor "
        "mount at the same path. With a local master, the default is the temporary directory.",
    )
    task_edges: int = Field(
        2_000_000,
        ge=1,
        le=50_000_000,
        description="Edges per task. A graph of at most this size is processed in a single task.",
    )

    @property
    def is_local(self) -> bool:
        """Whether the executors run on this machine."""
        return self.master.startswith("local")
