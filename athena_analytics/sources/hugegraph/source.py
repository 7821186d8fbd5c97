"""The `Source` for a graph in HugeGraph."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from athena_analytics.analysis.schemas import TEXT, VERTICES, format_attribute_column
from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.graph.edge_attributes import EDGE_ATTRIBUTES, ValueType, resolve_input_names
from athena_analytics.graph.statements import STATEMENT_ATTRIBUTES, combine_statement_columns
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.edges import (
    EdgeRole,
    EdgeStatistics,
    RawEdges,
    select_edges,
    select_vertices,
)
from athena_analytics.sources.files.ids import make_vertices_from_ids
from athena_analytics.sources.hugegraph.client import Element, HugeGraphClient
from athena_analytics.sources.source import GraphSize, Source, SourceReport

_UNSUPPORTED_SETTINGS = ("vertex_collections", "edge_collections", "named_graph", "vertices")
_MAX_QUOTED_VALUE_LENGTH = 60


class HugeGraphSource(Source):
    """Reads a whole graph in pages. An edge's label is the default for its `relation`."""

    def __init__(self, client: HugeGraphClient, selection: Selection) -> None:
        self.selection = selection
        self._client = client
        self._statistics = EdgeStatistics()
        self._input_names = resolve_input_names(selection)
        # By vertex label, the owner attribute that is its whole primary key, and so its id.
        self._id_attributes: dict[str, str] = {}

    def estimate_graph_size(self) -> GraphSize:
        """Return a size of zero, because the server can only count a graph by scanning it."""
        return GraphSize(0, 0, 0)

    def iter_vertices(self, attributes: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """Yield the selected vertices with `attributes`, in one batch per page.

        Raises:
            UsageError: The selection names collections, a named graph or a vertex table.
        """
        for setting in _UNSUPPORTED_SETTINGS:
            if getattr(self.selection, setting) != Selection.model_fields[setting].default:
                raise UsageError(
                    f"{setting} cannot be set for {self._client.graph}, because all of its labels"
                    " are read.",
                    code=ErrorCode.INVALID_SETTING,
                )
        return select_vertices(self._read_all_vertices, attributes, self.selection)

    def iter_edges(
        self, attributes: Sequence[str] = (), *, mark_excluded: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """Yield the selected edges with `attributes`, in one batch per page."""
        self._statistics.start_pass(mark_excluded=mark_excluded)
        for page in self._client.iter_pages("edges"):
            for edge in page:
                edge["properties"].setdefault("relation", edge["label"])
            columns = {
                role: _convert_values(
                    extract_property_values(page, name), EDGE_ATTRIBUTES[role].value_type
                )
                for role, name in self._input_names.items()
            }
            raw_edges = RawEdges(
                extract_element_ids(page, "outV"),
                extract_element_ids(page, "inV"),
                partial(self._describe_value, page),
                attributes={
                    name: _to_json_array(extract_property_values(page, name)) for name in attributes
                },
                **columns,
            )
            yield select_edges(raw_edges, self.selection, self._statistics)

    def find_owner_attributes(self, names: Sequence[str]) -> set[str]:
        """Return those of `names` that the schema declares, other than as a sole primary key."""
        declared_names = {"label", *self._client.list_property_names("edge")}
        for label in self._client.schema["vertexlabels"]:
            primary_keys = label.get("primary_keys", [])
            if len(primary_keys) == 1 and primary_keys[0] in names:
                self._id_attributes[label["name"]] = primary_keys[0]
            declared_names |= set(label["properties"]) - {self._id_attributes.get(label["name"])}
        return declared_names.intersection(names)

    def build_report(self, part_diagnostics: Iterable[Any] = ()) -> SourceReport:
        """Return the warnings, the input's format and the edge counts."""
        list_attribute_names = partial(self._client.list_property_names, "edge")
        warnings = self._statistics.build_warnings(self.selection, list_attribute_names)
        input_summary = {"format": "HugeGraph", "directed": True}
        return SourceReport(
            warnings, {"input": input_summary, **self._statistics.counts.to_record_fields()}
        )

    def _read_all_vertices(self, attributes: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield every vertex with `attributes`. An attribute that is the vertex's id is null."""
        name_index = VERTICES.get_field_index("name")
        statements_index = VERTICES.get_field_index("statements")
        for page in self._client.iter_pages("vertices"):
            batch = make_vertices_from_ids(extract_element_ids(page, "id"), ())
            batch = batch.set_column(
                name_index, "name", convert_json_to_strings(extract_property_values(page, "name"))
            )
            statement_columns = [
                _to_json_array(extract_property_values(page, name)) for name in STATEMENT_ATTRIBUTES
            ]
            statements = combine_statement_columns(statement_columns, len(page))
            batch = batch.set_column(statements_index, "statements", statements)
            for name in attributes:
                attribute_values = [
                    None if self._id_attributes.get(vertex["label"]) == name else value
                    for vertex, value in zip(page, extract_property_values(page, name), strict=True)
                ]
                json_values = _to_json_array(attribute_values)
                batch = batch.append_column(format_attribute_column(name), json_values)
            yield batch

    def _describe_value(self, page: list[Element], role: EdgeRole, row: int) -> str:
        """Format the endpoints and the value of `role` of the edge `page[row]`."""
        edge = page[row]
        name = self._input_names[role]
        value = str(extract_property_values([edge], name)[0])[:_MAX_QUOTED_VALUE_LENGTH]
        return f"The edge from {edge['outV']!r} to {edge['inV']!r} has the {name} {value!r}"


def extract_element_ids(page: list[Element], field: str) -> pa.Array:
    """Return the id in `field` of each element of `page` as a string. Some labels have numbers."""
    return convert_json_to_strings([element[field] for element in page])


def extract_property_values(page: list[Element], name: str) -> list[Any]:
    """Return the property `name` of each element of `page`, or None. "label" selects the label."""
    if name == "label":
        return [element["label"] for element in page]
    return [element["properties"].get(name) for element in page]


def convert_json_to_strings(json_values: list[Any]) -> pa.Array:
    """Convert `json_values` to a string array. A value that is not a string is encoded as JSON."""
    strings = [
        value if isinstance(value, str | None) else json.dumps(value) for value in json_values
    ]
    return pa.array(strings, TEXT)


def _convert_values(json_values: list[Any], value_type: ValueType) -> pa.Array:
    """Convert `json_values` to the column that `RawEdges` requires for `value_type`."""
    if value_type is not ValueType.NUMBER:
        return convert_json_to_strings(json_values)
    numbers = [float(value) if type(value) in (int, float) else math.nan for value in json_values]
    return pa.array(numbers, pa.float64(), mask=[value is None for value in json_values])


def _to_json_array(json_values: list[Any]) -> pa.Array:
    strings = [None if value is None else json.dumps(value) for value in json_values]
    return pa.array(strings, pa.json_())
