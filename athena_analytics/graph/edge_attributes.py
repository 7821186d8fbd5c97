"""The table of edge attributes, from which every source and the snapshot's schema are derived.

An attribute that no filter uses needs a row in `EDGE_ATTRIBUTES` to be read and stored. To expose
it, also name it in `settings.selection.EDGE_ROLES`, `queries.responses.Edge` and the export.

The web process imports this module, so it must not import numba.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

lazy import pyarrow as pa

from athena_analytics.hints import Hint
from athena_analytics.settings.selection import Selection

GENERIC_RELATION = "RELATES_TO"  # The relation for which only a text says what it is.


class ValueType(Enum):
    """The type of an attribute's values, which determines the column that a reader must supply."""

    NUMBER = auto()  # float64, with NaN for a value that is not a number.
    STRING = auto()
    TIMESTAMP = auto()  # Any column that `parse_timestamps` accepts.
    EXPIRY_TIME = auto()  # A timestamp at which the edge expires, or true if it has expired.
    VALIDITY_FLAG = auto()  # False if the edge has expired.


class Expectation(NamedTuple):
    """The condition under which a run depends on an attribute, and warns if no edge has it."""

    applies_to: Callable[[Selection], bool]
    setting: str  # The setting that the warning's hint names.
    consequence: str  # The effect of the attribute's absence, for the warning.


@dataclass(frozen=True)
class EdgeAttribute:
    """One attribute that is read from every edge.

    Attributes:
        role: The attribute's key in `RawEdges.columns`, and its column name in `EDGES`.
        value_type: The type of its values.
        default_name: Its name in the input. If None, only the `columns` setting can select it.
        column_index: Its index in `EDGES`, or None if it only determines expiry.
        name_setting: The field of `Selection` that overrides `default_name`.
        synonyms: The normalised column names that match `default_name`, in order of preference.
        default_value: The replacement for a missing value.
        expectation: When its absence from every edge causes a warning.
    """

    role: str
    value_type: ValueType
    default_name: str | None
    column_index: int | None = None
    name_setting: str | None = None
    synonyms: tuple[str, ...] = ()
    default_value: float | None = None
    expectation: Expectation | None = None

    @property
    def arrow_type(self) -> pa.DataType:
        """The type of the normalised column. Times are in seconds since 1970."""
        return pa.large_string() if self.value_type is ValueType.STRING else pa.float64()

    @property
    def is_expiry(self) -> bool:
        """Whether the attribute determines when an edge expires."""
        return self.value_type in (ValueType.EXPIRY_TIME, ValueType.VALIDITY_FLAG)

    def make_hints(self, template: str) -> tuple[Hint, ...]:
        """Return a hint with `template` for `name_setting`, or no hint if there is no setting."""
        return () if self.name_setting is None else (Hint(template, self.name_setting),)


# Keyed by role. A run's record lists the input's columns in this order.
EDGE_ATTRIBUTES = {
    attribute.role: attribute
    for attribute in (
        EdgeAttribute(
            "weight",
            ValueType.NUMBER,
            default_name="weight",
            column_index=2,
            name_setting="weight_attribute",
            synonyms=("weight", "weights", "edgeweight", "wt", "w", "strength", "value"),
            default_value=1,
            expectation=Expectation(
                lambda selection: selection.weight_attribute != "weight",
                "weight_attribute",
                "every edge has weight 1",
            ),
        ),
        EdgeAttribute(
            "relation",
            ValueType.STRING,
            default_name="relation",
            column_index=3,
            synonyms=(
                "relation",
                "relationship",
                "predicate",
                "relationtype",
                "relationshiptype",
                "relationshipname",
                "relationname",
                "edgetype",
                "interaction",
                "label",
            ),
        ),
        EdgeAttribute(
            "context",
            ValueType.STRING,
            default_name="context_nuance",
            column_index=5,
            synonyms=("contextnuance", "context"),
        ),
        EdgeAttribute(
            "confidence",
            ValueType.NUMBER,
            default_name="confidence",
            column_index=6,
            expectation=Expectation(
                lambda selection: selection.min_confidence is not None,
                "min_confidence",
                "no edge is filtered by confidence",
            ),
        ),
        EdgeAttribute(
            "time",
            ValueType.TIMESTAMP,
            default_name="last_seen",
            column_index=4,
            name_setting="time_attribute",
            expectation=Expectation(
                lambda selection: selection.uses_time,
                "time_attribute",
                "every edge is treated as current",
            ),
        ),
        EdgeAttribute(
            "created",
            ValueType.TIMESTAMP,
            default_name="created_at",
            column_index=7,
            name_setting="created_attribute",
            synonyms=("createdat", "created"),
            expectation=Expectation(
                lambda selection: selection.created_attribute != "created_at",
                "created_attribute",
                "no edge has a creation time",
            ),
        ),
        # The ids of the conversations that support the edge, as text that `parse_sources` reads.
        EdgeAttribute("sources", ValueType.STRING, default_name="sources", column_index=8),
        EdgeAttribute("ended", ValueType.EXPIRY_TIME, default_name=None),
        # When the fact stops being true, as Graphiti, Cognee and mem0 name it.
        EdgeAttribute(
            "invalid_at",
            ValueType.EXPIRY_TIME,
            default_name="invalid_at",
            synonyms=("invalidat", "validto", "validuntil", "invalidatedat"),
        ),
        # When, or that, the tool learnt of an end. It counts only if the end itself is unknown.
        EdgeAttribute(
            "expired_at",
            ValueType.EXPIRY_TIME,
            default_name="expired_at",
            synonyms=("expiredat", "superseded"),
        ),
        EdgeAttribute("valid", ValueType.VALIDITY_FLAG, default_name="valid"),
    )
}


def list_output_attributes() -> list[EdgeAttribute]:
    """Return the attributes that are columns of `EDGES`, in column order."""
    attributes_by_index = {
        attribute.column_index: attribute
        for attribute in EDGE_ATTRIBUTES.values()
        if attribute.column_index is not None
    }
    return [attributes_by_index[index] for index in sorted(attributes_by_index)]


def resolve_input_names(selection: Selection) -> dict[str, str]:
    """Return, by role, the name under which `selection` reads each attribute from the input."""
    names = {}
    for role, attribute in EDGE_ATTRIBUTES.items():
        if attribute.name_setting is not None:
            names[role] = getattr(selection, attribute.name_setting)
        elif attribute.default_name is not None:
            names[role] = attribute.default_name
    return names
