"""The `forget` command, which erases a tenant or a user from the stored result."""

from athena_analytics.interfaces.cli.options import (
    JsonOption,
    StateOption,
    TenantOption,
    UserOption,
)
from athena_analytics.queries import text
from athena_analytics.scopes import ScopeFilter
lazy from athena_analytics.pipeline import wiring
lazy from athena_analytics.pipeline.forget import forget_scopes
lazy from athena_analytics.settings.job import JobSettings


def forget_owner(
    state: StateOption = None,
    tenant: TenantOption = None,
    user: UserOption = None,
    json_output: JsonOption = False,
) -> None:
    """Remove a tenant's or a user's scopes from the stored result immediately.

    The next run analyses them again unless they are also deleted from the graph. --user requires
    --tenant, unless the graph has no tenants.
    """
    settings = JobSettings.from_environment(state=state)
    storage = wiring.open_storage(settings)
    response = forget_scopes(storage, ScopeFilter(tenant, user), settings.deadline)
    print(text.format_as_json(response) if json_output else text.format_for_terminal(response))
