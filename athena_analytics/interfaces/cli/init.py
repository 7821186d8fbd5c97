"""The `init` command, which prepares an ArangoDB database for the job."""

lazy from athena_analytics.pipeline import wiring
lazy from athena_analytics.settings.job import JobSettings


def initialize_database() -> None:
    """Create the job's own ArangoDB collections and indexes, if they do not exist."""
    for name, was_created in wiring.create_collections(JobSettings.from_environment()).items():
        print(f"{name}: {'created' if was_created else 'already there'}")
