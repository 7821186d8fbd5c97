"""Settings of the engine. Its API key, thread count and memory limit are the job's settings."""

from typing import Annotated, Literal

from pydantic import AfterValidator, DirectoryPath, Field

from athena_analytics.runtime.urls import Url, parse_location
from athena_analytics.settings.base import Names, Settings


def _validate_urls(locations: tuple[str, ...]) -> tuple[str, ...]:
    if not all(isinstance(parse_location(location), Url) for location in locations):
        raise ValueError("each location must be an hdfs://, s3:// or hugegraph:// URL")
    return locations


class EngineSettings(Settings):
    """The engine's allowlists of data locations, its authentication, and its job limits."""

    data_dir: DirectoryPath | None = Field(
        None, description="The only directory that Vermeer's `local` tasks may read and write."
    )
    engine_databases: Names = Field(
        (), description="Databases that requests may access. Default: only ARANGODB_DATABASE."
    )
    engine_locations: Annotated[Names, AfterValidator(_validate_urls)] = Field(
        (), description="URLs of the directories and graphs that Vermeer tasks may read and write."
    )
    engine_login: Literal["key", "arangodb"] = Field(
        "key", description="With `arangodb`, GAE clients may also authenticate as ArangoDB users."
    )
    engine_workers: int = Field(4, ge=1, le=256, description="Maximum number of concurrent jobs.")
    engine_queue: int = Field(100, ge=1, description="Maximum number of queued jobs.")
    engine_keep_jobs: int = Field(
        1000,
        ge=1,
        description="Number of finished jobs, with results, retained for each protocol and user.",
    )
