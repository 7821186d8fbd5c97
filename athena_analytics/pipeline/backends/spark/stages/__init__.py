"""The distributed stages, which have the parameters, columns and summaries of the local ones."""

from athena_analytics.pipeline.backends.spark.stages.inputs import StageInputs
from athena_analytics.pipeline.backends.spark.stages.runner import run_cluster_stage

__all__ = ["StageInputs", "run_cluster_stage"]
