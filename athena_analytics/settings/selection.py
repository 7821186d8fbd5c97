"""Settings that control how a graph is read. They are stored in each run record."""

import codecs
import io
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError
from pydantic_settings import NoDecode

from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.runtime.urls import LocationSetting
from athena_analytics.scopes import (
    DEFAULT_TENANT_ATTRIBUTES,
    DEFAULT_USER_ATTRIBUTES,
    DISABLED_ATTRIBUTE,
)
from athena_analytics.settings.base import Names, drop_none_values, to_usage_error
from athena_analytics.settings.flags import Flag
from athena_analytics.settings.times import parse_datetime

# The roles that the `columns` setting can assign to the columns of an edge table.
EDGE_ROLES = (
    "source",
    "target",
    "weight",
    "relation",
    "context",
    "confidence",
    "time",
    "created",
    "sources",
    "ended",
)
VERTEX_ROLES = ("id", "name", "description")
_ROLES = (*EDGE_ROLES, *VERTEX_ROLES)

_DELIMITERS_BY_NAME = {"tab": "\t", "\\t": "\t", "space": " "}


def _parse_columns(value: Any) -> Any:
    """Convert a mapping, a JSON array or a comma-separated string `value` to a list of entries."""
    if isinstance(value, Mapping):
        return [f"{role}={name}" for role, name in value.items()]
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.lstrip().startswith("[") else value.split(",")


def _normalize_columns(entries: tuple[str, ...]) -> tuple[str, ...]:
    """Validate `entries`, and return them with whitespace stripped and roles in lower case.

    The entries are either all positional, or all of the form `ROLE=NAME`. A positional entry need
    not be a role.
    """
    split_entries = [[part.strip() for part in entry.split("=", 1)] for entry in entries]
    part_counts = {len(parts) for parts in split_entries}
    if len(part_counts) > 1:
        raise ValueError("columns must be either all by position or all of the form ROLE=NAME")
    is_positional = part_counts == {1}
    roles = []
    for parts in split_entries:
        if parts[0].lower() in _ROLES:
            parts[0] = parts[0].lower()
            roles.append(parts[0])
        elif not is_positional:
            raise ValueError(f"unknown role {parts[0]!r}; choose from {', '.join(_ROLES)}")
    if len(roles) > len(set(roles)):
        raise ValueError("each role may occur only once")
    if is_positional and not {"source", "target"} <= set(roles):
        raise ValueError("columns by position must include source and target")
    return tuple("=".join(parts) for parts in split_entries)


def _normalize_delimiter(delimiter: str) -> str:
    """Validate `delimiter`, and replace a name such as `tab` by its character."""
    character = _DELIMITERS_BY_NAME.get(delimiter.lower(), delimiter)
    if len(character) != 1 or not character.isascii() or character in '"\r\n\0':
        raise ValueError("must be `tab`, `space`, or one ASCII character other than a quote")
    return character


def _normalize_encoding(encoding: str) -> str:
    """Return the canonical name of `encoding`. Raise ValueError if it is not a text encoding."""
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise ValueError("unknown text encoding; examples are cp1252 and utf-16") from None
    return codecs.lookup(encoding).name


_Timestamp = Annotated[datetime, BeforeValidator(parse_datetime)]
_AbsoluteLocation = Annotated[LocationSetting, AfterValidator(lambda location: location.absolute())]
_Columns = Annotated[
    tuple[str, ...], NoDecode, BeforeValidator(_parse_columns), AfterValidator(_normalize_columns)
]
_Delimiter = Annotated[str, AfterValidator(_normalize_delimiter)]
_Encoding = Annotated[str, AfterValidator(_normalize_encoding)]


class SelectionSettings(BaseModel, frozen=True, allow_inf_nan=False):
    """The vertex and edge filters, the edge weighting, and the options of the file parsers."""

    vertex_collections: Names = Field(
        ("Identities", "Concepts", "Tools", "Projects"),
        min_length=1,
        description="The vertex collections.",
    )
    edge_collections: Names = Field(
        ("MemoryEdges",), min_length=1, description="The edge collections."
    )
    named_graph: str | None = Field(
        None, description="A named graph whose collections replace both lists of collections."
    )
    relations: Names = Field((), description="Include only edges whose `relation` is in this list.")
    min_confidence: Annotated[float | None, Flag("X", help_order=120)] = Field(
        None, description="Exclude edges with a lower `confidence`. Edges without one are included."
    )
    weight_attribute: str = Field(
        "weight", min_length=1, description="The edge weight attribute. A missing weight is 1."
    )
    half_life: Annotated[float | None, Flag("DAYS", help_order=160)] = Field(
        None, gt=0, description="Half-life of the exponential decay of edge weights, in days."
    )
    window: Annotated[float | None, Flag("DAYS", help_order=170)] = Field(
        None, gt=0, description="Exclude edges that are older than this number of days."
    )
    as_of: Annotated[_Timestamp | None, Flag("TIME", help_order=180)] = Field(
        None, description="Read the graph as it was at this time, and measure ages from this time."
    )
    time_attribute: Annotated[str, Flag("NAME", help_order=190)] = Field(
        "last_seen", min_length=1, description="The attribute that contains an edge's timestamp."
    )
    created_attribute: Annotated[str, Flag("NAME", help_order=200)] = Field(
        "created_at",
        min_length=1,
        description="The attribute that contains the creation time of a vertex or an edge.",
    )
    tenant_attribute: Annotated[str | None, Flag("NAME", help_order=140)] = Field(
        None,
        min_length=1,
        description="The attribute that identifies a tenant, or `-` for none. Default: "
        "`tenant_id`, else `group_id`, if the graph has it.",
    )
    user_attribute: Annotated[str | None, Flag("NAME", help_order=150)] = Field(
        None,
        min_length=1,
        description="The attribute that identifies a user, or `-` for none. Default: `user_id`, "
        "if the graph has it.",
    )
    vertices: Annotated[_AbsoluteLocation | None, Flag("FILE", help_order=210)] = Field(
        None, description="The vertex table that belongs to an edge table."
    )
    columns: Annotated[_Columns, Flag("A,B", help_order=220)] = Field(
        (),
        description="The roles of a table's columns, by position (source,relation,target) or by "
        "name (source=caller,target=callee,weight=calls).",
    )
    header: Annotated[bool | None, Flag(help_order=250)] = Field(
        None, description="Whether the first row of a table contains the column names."
    )
    delimiter: Annotated[_Delimiter | None, Flag("CHARACTER", help_order=230)] = Field(
        None, description="The field delimiter of a table: one character, `tab` or `space`."
    )
    encoding: Annotated[_Encoding | None, Flag("NAME", help_order=240)] = Field(
        None, description="The encoding of a text file. Default: UTF-8."
    )

    @property
    def named_owner_attributes(self) -> tuple[str | None, str | None]:
        """The pair of `tenant_attribute` and `user_attribute`."""
        return self.tenant_attribute, self.user_attribute

    @property
    def owner_candidates(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The attributes that may identify a tenant, and those that may identify a user."""
        explicit_attributes = self.named_owner_attributes

        def list_candidates(attribute: str | None, defaults: tuple[str, ...]) -> tuple[str, ...]:
            if attribute is None:
                return tuple(default for default in defaults if default not in explicit_attributes)
            return () if attribute == DISABLED_ATTRIBUTE else (attribute,)

        return (
            list_candidates(self.tenant_attribute, DEFAULT_TENANT_ATTRIBUTES),
            list_candidates(self.user_attribute, DEFAULT_USER_ATTRIBUTES),
        )

    @property
    def owner_candidate_names(self) -> list[str]:
        """The attributes in `owner_candidates`, as one list without duplicates."""
        return list(dict.fromkeys(name for names in self.owner_candidates for name in names))

    @property
    def uses_time(self) -> bool:
        """Whether `half_life`, `window` or `as_of` is set, so that edge timestamps are needed."""
        return any(value is not None for value in (self.half_life, self.window, self.as_of))


class Selection(SelectionSettings, frozen=True):
    """The settings for one read of a graph, with the reference time for the ages of edges."""

    clock: datetime = Field(
        default_factory=lambda fields: fields.get("as_of") or datetime.now(UTC),
        description="`as_of` if it is set, else the run's start time. `window` ends at this time.",
    )

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        """Return a selection from the `keywords` that are not None, ignoring the environment.

        Raises:
            UsageError: A keyword is unknown, or its value is invalid.
        """
        known_names = SelectionSettings.model_fields
        for name in keywords:
            if name not in known_names:
                raise UsageError(
                    f"Unknown setting {name!r}; choose from {', '.join(known_names)}.",
                    code=ErrorCode.INVALID_SETTING,
                )
        try:
            return cls(**drop_none_values(keywords))
        except ValidationError as error:
            raise to_usage_error(error, code=ErrorCode.INVALID_SETTING) from None
