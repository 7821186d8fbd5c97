"""The models of GAE's request bodies."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

type DataType = Literal["Bool", "String", "U64", "I64", "F64", "JSON"]

# `loaddata` and `loaddataaql` have different names for the same types.
_DATA_TYPE_BY_LOADDATA_NAME: dict[str, DataType] = {
    "string": "String",
    "float": "F64",
    "integer": "I64",
    "unsigned": "U64",
}
_RESERVED_ATTRIBUTES = ("id", "_id", "_key", "_rev", "_from", "_to")
_MAX_ATTRIBUTES = 100
_MAX_COLLECTIONS = 1000
_MAX_NAME_CHARACTERS = 256
_MAX_PHASES = 100
_MAX_QUERIES_PER_PHASE = 1000
_DEFAULT_MAX_SUPERSTEPS = 64


def _reject_boolean(value: Any) -> Any:
    """Return `value`, unless it is a boolean, which pydantic would convert to an integer."""
    if isinstance(value, bool):
        raise ValueError("an id must be an integer, not a boolean")
    return value


_Id = Annotated[int, BeforeValidator(_reject_boolean), Field(ge=0, lt=2**64)]
_Name = Annotated[str, Field(min_length=1, max_length=_MAX_NAME_CHARACTERS)]
_Count = Annotated[int, Field(ge=0, lt=2**31)]


class GaeBody(BaseModel):
    """The base of all bodies. As in GAE, unknown fields are ignored, and null means absent."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        alias_generator=to_camel,
        validate_by_name=True,
        loc_by_alias=False,
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_null_fields(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {name: value for name, value in data.items() if value is not None}


class LoginBody(GaeBody):
    """The body of `/_open/auth`."""

    username: str = ""
    password: str = ""


class CreateEngineBody(GaeBody):
    """The body that creates a managed engine. `size_id` is ignored, since there is one size."""

    type_id: Literal["gral"] = "gral"


class DatabaseBody(GaeBody):
    """The base of bodies that access ArangoDB. A `batch_size` of 0 selects the operator's."""

    database: _Name
    parallelism: _Count = 0
    batch_size: _Count = 0


class LoadDataBody(DatabaseBody):
    """The body of `loaddata`, which loads a named graph or whole collections."""

    graph_name: Annotated[str, Field(max_length=_MAX_NAME_CHARACTERS)] = ""
    vertex_collections: list[_Name] = Field([], max_length=_MAX_COLLECTIONS)
    edge_collections: list[_Name] = Field([], max_length=_MAX_COLLECTIONS)
    vertex_attributes: list[_Name] = Field([], max_length=_MAX_ATTRIBUTES)
    vertex_attribute_types: list[Literal["string", "float", "integer", "unsigned"]] = []

    @model_validator(mode="after")
    def _validate_type_count(self) -> Self:
        type_count = len(self.vertex_attribute_types)
        if type_count not in (0, len(self.vertex_attributes)):
            raise ValueError(
                f"vertex_attribute_types has length {type_count}, but must be empty or have the "
                f"length of vertex_attributes, {len(self.vertex_attributes)}"
            )
        return self

    @property
    def data_types(self) -> dict[str, DataType]:
        """The type of each vertex attribute, or an empty dict if the body declares no types."""
        data_types = [_DATA_TYPE_BY_LOADDATA_NAME[name] for name in self.vertex_attribute_types]
        return dict(zip(self.vertex_attributes, data_types, strict=False))


class AttributeDeclaration(GaeBody):
    """The name and the type of an attribute that `loaddataaql` loads."""

    name: _Name
    data_type: DataType


class LoadQuery(GaeBody):
    """An AQL query that returns vertices and edges, and its bind variables."""

    query: Annotated[str, Field(min_length=1)]
    bind_vars: dict[str, Any] = {}


class LoadPhase(GaeBody):
    """Queries that may run concurrently. Phases run in sequence."""

    queries: list[LoadQuery] = Field(max_length=_MAX_QUERIES_PER_PHASE)


class LoadDataAqlBody(DatabaseBody):
    """The body of `loaddataaql`, which loads the results of AQL queries."""

    phases: list[LoadPhase] = Field(min_length=1, max_length=_MAX_PHASES)
    vertex_attributes: list[AttributeDeclaration] = Field([], max_length=_MAX_ATTRIBUTES)
    edge_attributes: list[AttributeDeclaration] = Field([], max_length=_MAX_ATTRIBUTES)


class AlgorithmBody(GaeBody):
    """The base of bodies that run an algorithm on the graph `graph_id`."""

    graph_id: _Id


class IterativeBody(AlgorithmBody):
    """The base of the bodies of iterative algorithms."""

    maximum_supersteps: _Count = 0

    @property
    def max_rounds(self) -> int:
        """The iteration limit. 0 selects the default, because protobuf reads absent as 0."""
        return self.maximum_supersteps or _DEFAULT_MAX_SUPERSTEPS


class RankBody(IterativeBody):
    """The body of `pagerank`, `irank` and `linerank`."""

    damping_factor: float = Field(0.85, ge=0, le=1)
    seeding_attribute: str = ""


class BetweennessBody(AlgorithmBody):
    """The body of `betweennesscentrality`. `k` is the number of sources, or 0 for all."""

    k: Annotated[int, Field(ge=0, lt=2**64)] = 0
    undirected: bool = False
    normalized: bool = False


class PropagationBody(IterativeBody):
    """The body of `labelpropagation` and `attributepropagation`."""

    start_label_attribute: str = ""
    synchronous: bool = False
    random_tiebreak: bool = False
    backwards: bool = False


class AggregateComponentsBody(AlgorithmBody):
    """The body of `aggregatecomponents`. `job_id` is the WCC or SCC job that found them."""

    job_id: _Id
    aggregation_attribute: _Name


class StoreResultsBody(DatabaseBody):
    """The body of `storeresults`, which stores `job_ids[i]`'s result as `attribute_names[i]`."""

    target_collection: _Name
    job_ids: list[_Id] = Field(min_length=1, max_length=_MAX_ATTRIBUTES)
    attribute_names: list[_Name]
    vertex_collections: dict[str, str] = {}

    @model_validator(mode="after")
    def _validate_targets(self) -> Self:
        names = self.attribute_names
        if len(names) != len(self.job_ids):
            raise ValueError(
                f"attribute_names has length {len(names)}, but must have the length of job_ids, "
                f"{len(self.job_ids)}"
            )
        distinct_names = set(names)
        if len(distinct_names) < len(names) or distinct_names.intersection(_RESERVED_ATTRIBUTES):
            raise ValueError(
                "attribute_names must be distinct, and must not include "
                + ", ".join(_RESERVED_ATTRIBUTES)
            )
        if self.vertex_collections:
            raise ValueError("vertex_collections is not supported; use only target_collection")
        return self
