"""The declaration of a query, from which each interface derives its own form.

A query is a function whose first parameter is a `ScopeReader`, and which returns a `QueryResponse`.
Its other parameters are public: those before the `*` are a command's arguments, and the rest are
its flags.

Importing this module loads no third-party library, which keeps `--help` fast.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, get_args, get_type_hints

lazy from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from athena_analytics.scopes import ScopeFilter
lazy from athena_analytics.queries.reader import ScopeReader
lazy from athena_analytics.queries.responses import QueryResponse
lazy from athena_analytics.settings.base import to_usage_error
lazy from athena_analytics.stores.result_store import Storage

REQUIRED = inspect.Parameter.empty

type QueryFunction = Callable[..., QueryResponse]


class ParameterInfo:
    """The metadata of a query parameter, as the second argument of its `Annotated` type.

    Args:
        description: The text for `--help`, OpenAPI and MCP.
        metavar: The placeholder of the value in `--help`.
        http_overrides: Replacements for `rules` or for the `default` in the HTTP API, whose
            callers share one process.
        rules: Keyword arguments of pydantic's `Field`, such as `ge`.
    """

    def __init__(
        self,
        description: str,
        metavar: str | None = None,
        http_overrides: Mapping[str, Any] | None = None,
        **rules: Any,
    ) -> None:
        self.description = description
        self.metavar = metavar
        self.http_overrides = http_overrides or {}
        self.rules = rules


ENTITY_ID_HELP = "An entity's _id. Outside the HTTP API, a unique name is also accepted."
LIMIT_HELP = "Maximum number of rows."
OFFSET_HELP = "Number of rows to skip."
TENANT_HELP = "Select this tenant. An empty name means no tenant."
USER_HELP = "Select this user. An empty name means no user."

# These are not `type` aliases, because `get_args` must see their metadata.
EntityId = Annotated[str, ParameterInfo(ENTITY_ID_HELP, "ID")]
TopicId = Annotated[str | int, ParameterInfo("The id of a topic, at any level.", "ID")]
Limit = Annotated[
    int, ParameterInfo(LIMIT_HELP, "N", http_overrides={"default": 20, "le": 200}, ge=1, le=10_000)
]
Offset = Annotated[int, ParameterInfo(OFFSET_HELP, "N", ge=0, le=10**9)]
Relations = Annotated[
    Sequence[str],
    ParameterInfo("Keep only edges with one of these relations.", "NAME", max_length=100),
]
Since = Annotated[
    str | None,
    ParameterInfo("Keep only edges seen since a date, or within a duration such as 7d.", "WHEN"),
]
Until = Annotated[
    str | None,
    ParameterInfo("Keep only edges first seen by a date, or at least a duration ago.", "WHEN"),
]
MinConfidence = Annotated[
    float | None, ParameterInfo("Exclude edges with a lower confidence.", "X", allow_inf_nan=False)
]

# A Python caller may pass an id as an integer, but each key is validated as its value here.
_VALIDATED_TYPES = {str | int: str, str | int | None: str | None, Sequence[str]: list[str]}


@dataclass(frozen=True)
class QueryParameter:
    """One parameter of a query. `is_argument` is false if it is keyword-only, and so a flag."""

    name: str
    type: Any
    info: ParameterInfo
    default: Any
    is_argument: bool

    @property
    def is_repeatable(self) -> bool:
        """Whether the parameter takes a list of values."""
        return list[str] in (self.type, *get_args(self.type))


# Every query takes these. They select the partition of its `ScopeReader`, and are not passed on.
_SCOPE_PARAMETERS = (
    QueryParameter("tenant", str | None, ParameterInfo(TENANT_HELP, "T"), None, is_argument=False),
    QueryParameter("user", str | None, ParameterInfo(USER_HELP, "U"), None, is_argument=False),
)


@dataclass(frozen=True)
class Query:
    """One query, from which a route, a Python method, an MCP tool and a command are generated.

    Attributes:
        name: The public name of its command, its Python method and its MCP tool.
        target: Returns its function. The indirection defers the function's lazy import.
        summary: One sentence for help texts.
        route: Its HTTP route, which may contain an argument in angle brackets.
        http_method: The method of `route`.
        has_command: Whether the command line offers it.
        reads_runs: Whether it returns the records of runs, which describe other scopes too.
        command_target: Replaces `target` for a command with other parameters or more output.
    """

    name: str
    target: Callable[[], QueryFunction]
    summary: str
    route: str
    http_method: str = "GET"
    has_command: bool = True
    reads_runs: bool = False
    command_target: Callable[[], QueryFunction] | None = None

    @cached_property
    def function(self) -> QueryFunction:
        """The function that executes the query. The first access imports its module."""
        return self.target()

    @cached_property
    def command_variant(self) -> Query:
        """The variant of this query that the command line executes."""
        return replace(self, target=self.command_target) if self.command_target else self

    @cached_property
    def parameters(self) -> tuple[QueryParameter, ...]:
        """The parameters of `function` after its reader, followed by `tenant` and `user`."""
        type_hints = get_type_hints(self.function, include_extras=True)
        _reader, *declarations = inspect.signature(self.function).parameters.values()
        parameters = []
        for declaration in declarations:
            declared_type, info = get_args(type_hints[declaration.name])
            value_type = _VALIDATED_TYPES.get(declared_type, declared_type)
            default = [] if declaration.default == () else declaration.default
            is_argument = declaration.kind is not declaration.KEYWORD_ONLY
            parameters.append(
                QueryParameter(declaration.name, value_type, info, default, is_argument)
            )
        return (*parameters, *_SCOPE_PARAMETERS)

    @property
    def response_type(self) -> type[QueryResponse]:
        """The return type of `function`."""
        return_type: type[QueryResponse] = get_type_hints(self.function)["return"]
        return return_type

    def build_request_model(self, *, is_http: bool = False) -> type[BaseModel]:
        """Build the model that validates `parameters`, with the HTTP limits if `is_http`."""
        fields: dict[str, Any] = {}
        for parameter in self.parameters:
            info = parameter.info
            default = {} if parameter.default is REQUIRED else {"default": parameter.default}
            overrides = info.http_overrides if is_http else {}
            rules = {**default, **info.rules, **overrides}
            fields[parameter.name] = parameter.type, Field(description=info.description, **rules)
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=not is_http)
        return create_model(f"{self.name.title()}Request", __config__=config, **fields)

    def execute_request(
        self, storage: Storage, request: BaseModel, *, by_name: bool = False
    ) -> QueryResponse:
        """Call `function` on the scope of `storage` that the validated `request` selects.

        With `by_name`, an entity's name is accepted in place of its id.
        """
        arguments = dict(request)
        scope_filter = ScopeFilter(arguments.pop("tenant"), arguments.pop("user"))
        return self.function(ScopeReader(storage, scope_filter, by_name=by_name), **arguments)

    def execute_with_arguments(
        self, storage: Storage, arguments: Mapping[str, Any]
    ) -> QueryResponse:
        """Validate `arguments`, and execute the query on `storage`.

        A name is accepted in place of an id, and a single value in place of a list. A value of
        None is treated as absent.

        Raises:
            UsageError: An argument is missing, unknown or invalid.
        """
        list_names = {parameter.name for parameter in self.parameters if parameter.is_repeatable}
        values = {
            name: [value] if name in list_names and isinstance(value, str | int) else value
            for name, value in arguments.items()
            if value is not None
        }
        try:
            request = self._request_model.model_validate(values)
        except ValidationError as error:
            raise to_usage_error(error) from None
        return self.execute_request(storage, request, by_name=True)

    @cached_property
    def _request_model(self) -> type[BaseModel]:
        return self.build_request_model()
