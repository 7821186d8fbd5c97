"""Formatting of the settings that the hints of the engine's errors name."""

from athena_analytics.hints import Hint, format_as_variable
from athena_analytics.settings.job import FLAGS
from athena_analytics.settings.selection import Selection


def format_engine_setting(hint: Hint) -> str | None:
    """Return the setting of `hint` as an environment variable.

    Return None, which omits the hint, for a stage parameter or a setting of the nightly job.
    """
    is_job_setting = hint.setting in {*FLAGS, *Selection.model_fields} - {"threads"}
    is_stage_parameter = "." in hint.setting
    return None if is_job_setting or is_stage_parameter else format_as_variable(hint)
