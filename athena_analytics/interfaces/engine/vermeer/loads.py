"""A load task: its parameters, and a Source over its files."""

import json
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT, to_record_batch
from athena_analytics.errors import InputError, UsageError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.interfaces.engine import loading
from athena_analytics.interfaces.engine.jobs import EngineJob
from athena_analytics.interfaces.engine.memory_budget import MemoryBudget
from athena_analytics.interfaces.engine.vermeer.hugegraph import HugeGraphLoader
from athena_analytics.interfaces.engine.vermeer.lines import LineParser, ParsedChunk, PropertyField
from athena_analytics.interfaces.engine.vermeer.params import Delimiter, PositiveInt32, TaskParams
from athena_analytics.interfaces.engine.vermeer.paths import FilePattern, TaskLocations
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.files.ids import estimate_edge_list_size
from athena_analytics.sources.files.streams import File, sample_file_lines
from athena_analytics.sources.source import GraphSize, Source

_PROPERTY_TYPES = (pa.float32(), pa.int32(), TEXT)  # Indexed by Vermeer's type code.
_PROPERTY_FIELD_PATTERN = re.compile(r" *(?P<type_code>[012]) *, *(?P<position>[0-9]{1,2}) *")
_MAX_PROPERTIES = 100


class LoadTask:
    """A load task. The constructor raises UsageError if `params` are not valid.

    Attributes:
        warnings: The warnings about `params`.
    """

    def __init__(self, params: TaskParams, locations: TaskLocations) -> None:
        storage_type = params.get_storage_type("load.type", Literal["local", "hdfs", "hugegraph"])
        # These tune Vermeer's own storage. They are validated, and have no effect.
        params.get_value("load.parallel", PositiveInt32)
        params.get_value("load.edges_per_vertex", int)
        params.get_value("load.vertex_backend", Literal["db", "mem"])
        params.get_flag("load.use_outedge")
        params.get_flag("load.use_out_degree")
        self.warnings: list[str] = []
        if params.get_flag("load.use_undirected"):
            self.warnings.append("load.use_undirected is ignored, as in Vermeer.")
        self._loader: HugeGraphLoader | _FileLoader
        if storage_type == "hugegraph":
            self._loader = HugeGraphLoader(
                params, locations.create_hugegraph_client(params, "load")
            )
        else:
            self._loader = _FileLoader(params, locations)

    def load_graph(self, memory_budget: MemoryBudget, job: EngineJob[Any]) -> NumberedGraph:
        """Return the graph, read within `memory_budget`, and report progress to `job`."""
        return self._loader.load_graph(memory_budget, job)


class _FileLoader(Source):
    """Loads a graph from text files. Without vertex files, the vertices are the edges' endpoints.

    The Source methods are valid only during `load_graph`.
    """

    def __init__(self, params: TaskParams, locations: TaskLocations) -> None:
        self.selection = Selection()
        delimiter = params.get_value("load.delimiter", Delimiter, " ")
        vertex_schema = _parse_property_schema(params, "load.vertex_property")
        edge_schema = _parse_property_schema(params, "load.edge_property")
        self._vertex_parser = LineParser(1, delimiter, vertex_schema)
        self._edge_parser = LineParser(2, delimiter, edge_schema)
        self._resolver = locations.select_resolver(params, "load")
        edge_files = params.require_string("load.edge_files")
        self._edge_patterns = self._resolver.parse_patterns(edge_files, "load.edge_files")
        self._vertex_patterns: list[FilePattern] = []
        if vertex_files := params.get_value("load.vertex_files"):
            self._vertex_patterns = self._resolver.parse_patterns(vertex_files, "load.vertex_files")
        if vertex_schema and not self._vertex_patterns:
            raise UsageError("load.vertex_property requires load.vertex_files.")

    def load_graph(self, memory_budget: MemoryBudget, job: EngineJob[Any]) -> NumberedGraph:
        """Return the graph. Raise InputError if the files have edges, but all are dangling."""
        self._memory_budget = memory_budget
        self._job = job
        self._edge_line_count = 0
        self._vertex_files = self._resolver.expand_patterns(self._vertex_patterns)
        self._edge_files = self._resolver.expand_patterns(self._edge_patterns)
        vertex_properties = list(self._vertex_parser.properties)
        edge_properties = list(self._edge_parser.properties)
        graph = loading.load_source(self, vertex_properties, edge_properties, job, memory_budget)
        if self._edge_line_count and not graph.edge_count:
            raise InputError(
                f"All {self._edge_line_count:,} edges have an endpoint that is not in "
                "load.vertex_files; check that parameter and load.delimiter."
            )
        return graph

    def estimate_graph_size(self) -> GraphSize:
        edge_count, _ = self._estimate_lines_and_bytes(self._edge_files)
        if not self._vertex_files:
            with closing(self._read_endpoints()) as endpoint_chunks:
                # No memory is reserved yet, so only the first chunk is sampled.
                return estimate_edge_list_size(
                    endpoint_chunks, lambda: edge_count, max_counted_rows=1
                )
        vertex_count, vertex_bytes = self._estimate_lines_and_bytes(self._vertex_files)
        return GraphSize(vertex_count, edge_count, vertex_bytes)

    def iter_vertices(self, attributes: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        if self._vertex_files:
            yield from self._read_vertex_files()
            return
        id_chunks = (pc.unique(pa.chunked_array(endpoints)) for endpoints in self._read_endpoints())
        vertex_ids = loading.collect_distinct_ids(id_chunks, self._memory_budget)
        yield loading.build_vertex_batch(vertex_ids, {})

    def iter_edges(
        self, attributes: Sequence[str] = (), *, mark_excluded: bool = False
    ) -> Iterator[pa.RecordBatch]:
        for endpoints, property_columns in self._read_chunks(self._edge_files, self._edge_parser):
            self._edge_line_count += len(endpoints[0])
            batch = loading.build_edge_batch(endpoints, property_columns)
            yield loading.append_edge_marks(batch) if mark_excluded else batch

    def _read_vertex_files(self) -> Iterator[pa.RecordBatch]:
        """Yield the distinct vertices of the vertex files as one batch, unless there is none."""
        batch_stream = (
            loading.build_vertex_batch(chunk.id_columns[0], chunk.property_columns)
            for chunk in self._read_chunks(self._vertex_files, self._vertex_parser)
        )
        batches = list(
            loading.enforce_memory_budget(batch_stream, self._memory_budget, copy_count=3)
        )
        if not batches:
            return
        table = loading.drop_duplicate_rows(pa.Table.from_batches(batches), ["_id"])
        if duplicate_count := sum(map(len, batches)) - len(table):
            self._job.warnings.append(f"Duplicate vertex lines skipped: {duplicate_count:,}.")
        del batches
        yield to_record_batch(table)

    def _read_endpoints(self) -> Generator[list[pa.Array]]:
        """Yield the source ids and target ids of each chunk of edges, without their properties."""
        parser = LineParser(2, self._edge_parser.delimiter, {})
        return (chunk.id_columns for chunk in self._read_chunks(self._edge_files, parser))

    def _read_chunks(self, file_names: list[str], parser: LineParser) -> Iterator[ParsedChunk]:
        for file_name in file_names:
            with closing(parser.parse_file(self._resolver.resolve_path(file_name))) as chunks:
                for chunk in chunks:
                    self._job.raise_if_canceled()
                    yield chunk

    def _estimate_lines_and_bytes(self, file_names: list[str]) -> tuple[int, int]:
        """Estimate the total lines and uncompressed bytes of `file_names` from the largest file."""
        sizes = {
            name: File.from_path(self._resolver.resolve_path(name)).size for name in file_names
        }
        if not any(sizes.values()):
            return 0, 0
        largest_name = max(sizes, key=sizes.__getitem__)
        sampled_bytes, scale = sample_file_lines(self._resolver.resolve_path(largest_name))
        scale *= sum(sizes.values()) / sizes[largest_name]
        return round(sampled_bytes.count(b"\n") * scale), round(len(sampled_bytes) * scale)


def _parse_property_schema(params: TaskParams, parameter: str) -> dict[str, PropertyField]:
    """Return the properties that `parameter` declares, or none unless `load.use_property` is set.

    The value is JSON such as `{"age": "1,0"}`. It maps a name to a type code (0 for float32, 1 for
    int32, 2 for string) and a position.
    """
    if not params.get_flag("load.use_property"):
        return {}
    schema_json = params.get_value(parameter)
    if not schema_json:
        return {}
    try:
        schema = {
            name: _parse_property_field(declaration)
            for name, declaration in json.loads(schema_json).items()
            if name.encode()  # This skips an empty name, and raises for an unpaired surrogate.
        }
        if len(schema) <= _MAX_PROPERTIES:
            return schema
    except ValueError, TypeError, AttributeError, RecursionError:
        pass
    raise UsageError(
        f'{parameter} must be JSON such as {{"label": "2,0", "age": "1,1"}}: up to '
        f"{_MAX_PROPERTIES} names, each with a type from 0 to 2 and a position from 0 to 99."
    )


def _parse_property_field(declaration: str) -> PropertyField:
    """Parse a `declaration` of the form `TYPE,POSITION`, or raise ValueError."""
    match = _PROPERTY_FIELD_PATTERN.fullmatch(declaration)
    if match is None:
        raise ValueError(declaration)
    return PropertyField(_PROPERTY_TYPES[int(match["type_code"])], int(match["position"]))
