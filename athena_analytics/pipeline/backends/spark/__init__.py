"""The `spark` back end. Importing this module loads neither pyspark nor numba."""

from collections.abc import Iterable

from athena_analytics.errors import ErrorCode, UsageError

STAGES = ("degree", "pagerank", "triangle_count", "wcc")


def validate_spark_stages(stage_names: Iterable[str]) -> None:
    """Raise a `UsageError` that lists the `stage_names` that are not in `STAGES`, if any."""
    if unsupported_names := [name for name in stage_names if name not in STAGES]:
        raise UsageError(
            f"The spark back end cannot run {', '.join(unsupported_names)}; "
            f"it supports the stages {', '.join(STAGES)}.",
            code=ErrorCode.UNSUPPORTED,
        )
