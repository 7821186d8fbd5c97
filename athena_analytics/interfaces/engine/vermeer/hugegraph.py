"""Vermeer's `hugegraph` tasks: loading a graph, and writing values to its vertices."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import pyarrow as pa

from athena_analytics.errors import ErrorCode, InputError, UsageError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.id_index import IdIndex
from athena_analytics.interfaces.engine import loading
from athena_analytics.interfaces.engine.jobs import EngineJob
from athena_analytics.interfaces.engine.memory_budget import MemoryBudget
from athena_analytics.interfaces.engine.vermeer.params import TaskParams
from athena_analytics.interfaces.engine.vermeer.values import OUTPUT_PHASE, VertexValues
from athena_analytics.interfaces.engine.workspace import MAX_QUOTED_CHARACTERS
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.hugegraph.client import Element, HugeGraphClient
from athena_analytics.sources.hugegraph.source import (
    convert_json_to_strings,
    extract_element_ids,
    extract_property_values,
)
from athena_analytics.sources.source import GraphSize, Source

# HugeGraph's storage nodes implement these filters, and its HTTP API has no equivalent.
_UNSUPPORTED_FILTERS = ("hugegraph_vertex_condition", "hugegraph_edge_condition", "hg_partitions")
_ARROW_TYPE_BY_NUMERIC_TYPE = {
    "BYTE": "int64",
    "INT": "int64",
    "LONG": "int64",
    "FLOAT": "double",
    "DOUBLE": "double",
}
_WriteType = Literal["OLAP_COMMON", "OLAP_SECONDARY", "OLAP_RANGE"]
_WRITE_BATCH_ROWS = 500  # The default max of HugeGraph 1.5.
_POLL_INTERVAL_SECONDS = 0.2


class HugeGraphLoader(Source):
    """Loads the whole graph of `client`, with the properties that `params` list.

    A property may be listed by its id or its name, which then becomes the attribute's name.

    The nightly job's HugeGraphSource does not fit: it drops expired and invalid edges, validates
    weights, and returns attributes as JSON, whereas Vermeer loads every edge with typed properties.
    """

    def __init__(self, params: TaskParams, client: HugeGraphClient) -> None:
        for name in _UNSUPPORTED_FILTERS:
            if params.get_value(f"load.{name}"):
                raise UsageError(
                    f"load.{name} is not supported; the whole graph is always loaded.",
                    code=ErrorCode.UNSUPPORTED,
                )
        self.selection = Selection()
        self._client = client
        # A comma-separated list for each element type. An empty list selects all properties.
        self._property_lists: dict[str, str] = {}
        if params.get_flag("load.use_property"):
            for element_type in ("vertex", "edge"):
                property_list = params.get_value(f"load.{element_type}_property", str, "")
                self._property_lists[element_type] = property_list
        # HugeGraph's property keys, by name and by id.
        self._property_keys: dict[str, Element] = {"label": {"name": "label", "data_type": "TEXT"}}

    def load_graph(self, memory_budget: MemoryBudget, job: EngineJob[Any]) -> NumberedGraph:
        """Return the graph, read within `memory_budget`, and report progress to `job`."""
        for property_key in self._client.schema["propertykeys"]:
            self._property_keys[property_key["name"]] = property_key
            self._property_keys[str(property_key["id"])] = property_key
        vertex_properties = self._resolve_property_names("vertex")
        edge_properties = self._resolve_property_names("edge")
        return loading.load_source(self, vertex_properties, edge_properties, job, memory_budget)

    def estimate_graph_size(self) -> GraphSize:
        """Return a size of zero, because the server can count a graph only by scanning it."""
        return GraphSize(0, 0, 0)

    def iter_vertices(self, attributes: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """Yield one batch for each page of vertices, with the properties `attributes`."""
        for page in self._client.iter_pages("vertices"):
            yield loading.build_vertex_batch(
                extract_element_ids(page, "id"), self._build_columns(page, attributes)
            )

    def iter_edges(
        self, attributes: Sequence[str] = (), *, mark_excluded: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """Yield one batch for each page of edges, with the properties `attributes`."""
        for page in self._client.iter_pages("edges"):
            endpoints = extract_element_ids(page, "outV"), extract_element_ids(page, "inV")
            batch = loading.build_edge_batch(endpoints, self._build_columns(page, attributes))
            yield loading.append_edge_marks(batch) if mark_excluded else batch

    def _resolve_property_names(self, element_type: str) -> list[str]:
        """Return the distinct properties to load for `element_type`, `vertex` or `edge`."""
        if element_type not in self._property_lists:
            return []
        if property_list := self._property_lists[element_type]:
            names = [name.strip() for name in property_list.split(",")]
        else:
            names = ["label", *self._client.list_property_names(element_type)]
        for name in names:
            if name not in self._property_keys:
                raise UsageError(
                    f"load.{element_type}_property: the graph has no property "
                    f"{name[:MAX_QUOTED_CHARACTERS]!r}.",
                    code=ErrorCode.MISSING_ATTRIBUTE,
                )
        return list(dict.fromkeys(names))

    def _build_columns(self, page: list[Element], names: Sequence[str]) -> dict[str, pa.Array]:
        """Return the properties `names` of `page`: numeric for scalar numbers, else strings."""
        columns = {}
        for name in names:
            property_key = self._property_keys[name]
            column = convert_json_to_strings(extract_property_values(page, property_key["name"]))
            arrow_type = _ARROW_TYPE_BY_NUMERIC_TYPE.get(property_key["data_type"])
            if arrow_type and property_key["cardinality"] == "SINGLE":
                column = column.cast(arrow_type)
            columns[name] = column
        return columns


class HugeGraphWriter:
    """Writes values to the graph of `client` as an OLAP property.

    HugeGraph stores OLAP properties separately from a vertex's own (OLTP) properties.
    """

    def __init__(self, params: TaskParams, client: HugeGraphClient) -> None:
        self._client = client
        property_name = params.get_value("output.hugegraph_property")
        self._property_name = property_name or params.require_string("compute.algorithm")
        self._write_type = params.get_value(
            "output.hugegraph_write_type", _WriteType, "OLAP_COMMON"
        )

    def write_values(self, result: VertexValues, job: EngineJob[Any]) -> None:
        """Write `result` to the vertices that exist on the server, and warn `job` of the others.

        It iterates over the server's vertices, so each id keeps its type and no vertex is created.
        """
        data_type = "DOUBLE" if pa.types.is_floating(result.numeric_values.type) else "LONG"
        self._prepare_property(data_type, job)
        id_index = IdIndex(result.vertex_ids)
        written_count = 0
        for page in self._client.iter_pages("vertices", _WRITE_BATCH_ROWS):
            job.report_progress(OUTPUT_PHASE, written_count, len(result.vertex_ids))
            indices = id_index.find_positions(extract_element_ids(page, "id"))
            page_values = result.numeric_values.take(pa.array(indices, mask=indices < 0))
            updates = [
                self._build_update(vertex, value)
                for vertex, value in zip(page, page_values.to_pylist(), strict=True)
                if value is not None
            ]
            try:
                if updates:
                    self._client.send_request("POST", "graph/vertices/batch", json=updates)
            finally:
                self._clear_vertex_cache()
            written_count += len(updates)
        if skipped_count := len(result.vertex_ids) - written_count:
            job.warnings.append(
                f"Values not written, because HugeGraph lacks the vertex: {skipped_count:,}."
            )

    def _build_update(self, vertex: Element, value: float) -> Element:
        json_value = "NaN" if math.isnan(value) else value
        return {"id": vertex["id"], "properties": {self._property_name: json_value}}

    def _prepare_property(self, data_type: str, job: EngineJob[Any]) -> None:
        """Reject a write that would lose or overwrite data, and create the property if absent."""
        schema = self._client.schema
        if any(label["id_strategy"] == "CUSTOMIZE_UUID" for label in schema["vertexlabels"]):
            raise InputError(
                "The graph has a vertex label whose ids are UUIDs, and HugeGraph would lose the "
                "values of those vertices.",
                code=ErrorCode.UNSUPPORTED,
            )
        self._clear_vertex_cache()  # A user without this permission must fail before any write.
        for property_key in schema["propertykeys"]:
            if property_key["name"] != self._property_name:
                continue
            if property_key["write_type"] == "OLTP":
                raise UsageError(
                    f"{self._property_name} is one of the graph's own properties (OLTP); "
                    "set output.hugegraph_property to a new or an OLAP property.",
                    code=ErrorCode.CONFLICT,
                )
            return
        self._create_property(data_type, job)

    def _create_property(self, data_type: str, job: EngineJob[Any]) -> None:
        """Create the OLAP property with `data_type`, and wait for HugeGraph's schema task."""
        body = {
            "name": self._property_name,
            "data_type": data_type,
            "write_type": self._write_type,
            "check_exist": False,
        }
        task_id = self._client.send_request("POST", "schema/propertykeys", json=body)["task_id"]
        status = None if task_id else "success"
        while status != "success":
            if status in ("failed", "cancelled"):
                raise InputError(
                    f"HugeGraph did not create the property {self._property_name}: "
                    f"its task {task_id} has the status {status}.",
                    code=ErrorCode.SERVER_ERROR,
                )
            job.report_progress(OUTPUT_PHASE)
            time.sleep(_POLL_INTERVAL_SECONDS)
            status = self._client.send_request("GET", f"tasks/{task_id}")["task_status"]

    def _clear_vertex_cache(self) -> None:
        """Clear the server's vertex cache, by setting the read mode to its current value.

        An OLAP write replaces a cached vertex by one that lacks its label and its properties.
        """
        read_mode = self._client.send_request("GET", "graph_read_mode")["graph_read_mode"]
        self._client.send_request("PUT", "graph_read_mode", json=read_mode)
