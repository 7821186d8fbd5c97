"""`open_result` and `Result`, which has a method for each query in the catalogue."""

import inspect
from collections.abc import Callable
from os import PathLike
from typing import Any, Literal, Self, get_args

import pyarrow as pa

from athena_analytics.errors import UsageError
from athena_analytics.interfaces.export.table import build_result_table
from athena_analytics.interfaces.python.answer import Answer
from athena_analytics.interfaces.python.keywords import (
    format_hints_as_keywords,
    make_scope_filter,
    to_builtin_value,
)
from athena_analytics.interfaces.python.lookup_types import LookupStubs
from athena_analytics.pipeline import wiring
from athena_analytics.pipeline.forget import Forgotten, forget_scopes
from athena_analytics.queries.catalogue import QUERIES
from athena_analytics.queries.declaration import Query, QueryParameter
from athena_analytics.queries.responses import QueryResponse
from athena_analytics.runtime import logs
from athena_analytics.settings.job import JobSettings
from athena_analytics.stores.result_store import Storage, require_result

TableName = Literal["entities", "topics", "edges", "changes"]


class Result(LookupStubs):
    """The result in a state file or a database. Each call reads the most recently stored data.

    Each look-up method returns an `Answer`. A Result can be used as a context manager, but does not
    need to be closed.
    """

    def __init__(self, storage: Storage, settings: JobSettings) -> None:
        self._storage = storage
        self._settings = settings

    def table(
        self,
        name: TableName = "entities",
        *,
        tenant: str | int | None = None,
        user: str | int | None = None,
    ) -> pa.Table:
        """Return the table `name` of the stored result.

        Args:
            name: "entities", "topics", "edges" or "changes".
            tenant: Selects only the scopes of this tenant.
            user: Selects only the scopes of this user.

        Returns:
            The rows and columns that `export --table NAME` writes.

        Raises:
            AnalyticsError: `name` is unknown, or no scope matches `tenant` and `user`.
        """
        table_names = get_args(TableName)
        if name not in table_names:
            raise UsageError(f"Unknown table {name!r}; choose from {', '.join(table_names)}.")
        with format_hints_as_keywords():
            partitions = self._storage.results.open_scopes(make_scope_filter(tenant, user))
            return build_result_table(partitions, self._settings.threads, name)

    def forget(
        self, tenant: str | int | None = None, user: str | int | None = None
    ) -> Answer[Forgotten]:
        """Erase the scopes that match `tenant` and `user` from all stored data.

        Args:
            tenant: The tenant whose scopes to erase.
            user: The user whose scopes to erase. It requires `tenant` if the graph has tenants.

        Returns:
            An answer whose `items` are the erased scopes, with their vertex and edge counts.

        Raises:
            AnalyticsError: A required argument is None, or a run holds the lease.
        """
        logs.configure_structlog_default()
        with format_hints_as_keywords():
            scope_filter = make_scope_filter(tenant, user)
            return Answer(forget_scopes(self._storage, scope_filter, self._settings.deadline))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return None


def open_result(state: str | PathLike[str] | None = None) -> Result:
    """Open the result that is stored in `state`.

    Args:
        state: The SQLite state file. The default is the database at `ARANGODB_URL`, else
            `athena-analytics.db`.

    Returns:
        An object with the methods `table` and `forget`, and one for each look-up, such as `find`,
        `neighbours` and `related`.

    Raises:
        AnalyticsError: No result is stored, or the store is not readable.
    """
    with format_hints_as_keywords():
        settings = JobSettings.from_environment(state=state)
        storage = wiring.open_storage(settings)
        require_result(storage.results.read_record())
    return Result(storage, settings)


def _create_lookup_method(query: Query) -> Callable[..., Answer[QueryResponse]]:
    """Return a method of `Result` that executes `query`, with its signature and a docstring."""
    parameters = [_convert_parameter(parameter) for parameter in query.parameters]
    signature = inspect.Signature(parameters)

    def run_lookup(self: Result, /, *args: Any, **kwargs: Any) -> Answer[QueryResponse]:
        positional_values = to_builtin_value(args)
        if positional_values and query.parameters and query.parameters[0].is_repeatable:
            # The ids may be passed as separate arguments or as one list.
            positional_values = [_flatten_arguments(positional_values)]
        try:
            bound_arguments = signature.bind(*positional_values, **kwargs).arguments
        except TypeError as error:
            raise UsageError(f"{query.name}{signature}: {error}.") from None
        arguments = {name: to_builtin_value(value) for name, value in bound_arguments.items()}
        with format_hints_as_keywords():
            return Answer(query.execute_with_arguments(self._storage, arguments))

    run_lookup.__name__ = query.name
    run_lookup.__doc__ = _build_docstring(query)
    self_parameter = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    vars(run_lookup)["__signature__"] = inspect.Signature([self_parameter, *parameters])
    return run_lookup


def _convert_parameter(parameter: QueryParameter) -> inspect.Parameter:
    """Convert a query's `parameter` to that of a method. A command's flags are keyword-only."""
    default = () if parameter.default == [] else parameter.default
    if parameter.is_argument:
        return inspect.Parameter(
            parameter.name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default
        )
    return inspect.Parameter(parameter.name, inspect.Parameter.KEYWORD_ONLY, default=default)


def _flatten_arguments(arguments: list[Any]) -> list[Any]:
    """Return `arguments` with each list among them replaced by its elements."""
    values = []
    for argument in arguments:
        values += argument if isinstance(argument, list) else [argument]
    return values


def _build_docstring(query: Query) -> str:
    """Return the Google-style docstring of the method for `query`."""
    lines = [
        query.summary,
        "",
        "Args:",
        *(f"    {parameter.name}: {parameter.info.description}" for parameter in query.parameters),
        "",
        "Returns:",
        "    An `Answer`: a dict of the JSON response, with typed fields in its attribute `typed`.",
        "",
        "Raises:",
        "    AnalyticsError: An argument is invalid, or is not found in the stored result.",
    ]
    return "\n".join(lines)


def _add_lookup_methods() -> None:
    """Add a method to `Result` for each query in the catalogue."""
    for query in QUERIES:
        # Like the command, `communities` lists the members of a topic if it is passed an id.
        method_query = query.command_variant if query.name == "communities" else query
        setattr(Result, query.name, _create_lookup_method(method_query))


_add_lookup_methods()
