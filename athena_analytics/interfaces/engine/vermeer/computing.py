"""A compute task: its algorithm, its statistics and its outputs."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from athena_analytics.algorithms.catalogue import parse_stage_request
from athena_analytics.analysis.schemas import BATCH_ROWS, TEXT
from athena_analytics.errors import UsageError
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.interfaces.engine.jobs import EngineJob
from athena_analytics.interfaces.engine.vermeer.algorithms import plan_compute_task
from athena_analytics.interfaces.engine.vermeer.hugegraph import HugeGraphWriter
from athena_analytics.interfaces.engine.vermeer.params import Delimiter, TaskParams
from athena_analytics.interfaces.engine.vermeer.paths import TaskLocations
from athena_analytics.interfaces.engine.vermeer.responses import TaskMetadata
from athena_analytics.interfaces.engine.vermeer.values import OUTPUT_PHASE, VertexValues
from athena_analytics.interfaces.engine.workspace import EngineRuntime
from athena_analytics.interfaces.export.atomic_file import write_atomically
from athena_analytics.runtime.filesystems import make_directory

# How long a task's values are retained after they were computed or last read.
RESULT_TTL = timedelta(minutes=10)

_FileCount = Annotated[int, Field(ge=1, le=1000)]
_OutputType = Literal["local", "hdfs", "hugegraph", "none"]
_MODULARITY_BYTES_PER_EDGE = 18


class ComputeTask:
    """A compute task on `graph`. The constructor raises UsageError if `params` are not valid.

    Attributes:
        warnings: The warnings about `params`.
    """

    def __init__(self, params: TaskParams, graph: NumberedGraph, locations: TaskLocations) -> None:
        self.warnings: list[str] = []
        self._graph = graph
        self._path_resolver = locations.select_resolver(params, "output")
        output_type = params.get_storage_type("output.type", _OutputType)
        self._plan = plan_compute_task(params, graph)
        self._stage_request = parse_stage_request(self._plan.stage, self._plan.params)
        self._retains_values = params.get_flag("output.need_query")
        self._delimiter = params.get_value("output.delimiter", Delimiter, ",")
        self._statistics_mode = self._parse_statistics_mode(params)
        file_count = params.get_value("output.parallel", _FileCount, 1)
        file_prefix = params.get_value("output.file_path")

        self._file_names: list[str] = []
        self._hugegraph_writer = None
        if output_type == "hugegraph":
            self._hugegraph_writer = HugeGraphWriter(
                params, locations.create_hugegraph_client(params, "output")
            )
        elif output_type != "none":
            if file_prefix:
                self._file_names = [f"{file_prefix}_{index}" for index in range(file_count)]
                self._path_resolver.resolve_path(self._file_names[0])  # Reject a bad path early.
            elif not (self._retains_values or self._statistics_mode):
                if output_type:
                    raise UsageError(f"output.type {output_type} requires output.file_path.")
                self.warnings.append(
                    "The values are discarded, because neither output.file_path nor "
                    "output.need_query is set."
                )

    def execute_job(self, runtime: EngineRuntime, job: EngineJob[TaskMetadata]) -> None:
        """Run the stage in `runtime`, write its values, and store them in `job` if requested."""
        graph = self._graph
        plan = self._plan
        extra_bytes = 0
        if self._statistics_mode == "modularity":
            extra_bytes = _MODULARITY_BYTES_PER_EDGE * graph.edge_count
        with runtime.run_stage(job, graph, self._stage_request, extra_bytes) as result:
            column = result.columns[plan.column_name or plan.stage]
            values = VertexValues(graph.ids, plan.convert_values(column))
            if not (result.converged or plan.is_depth_limited):
                job.warnings.append("The step limit was reached before the values were final.")
            if self._statistics_mode == "count":
                job.metadata.statistics["count"] = values.count_labels()
            elif self._statistics_mode == "modularity":
                job.metadata.statistics["modularity"] = values.compute_modularity(graph)
            self._write_files(values, job)
            if self._hugegraph_writer:
                self._hugegraph_writer.write_values(values, job)
        if self._retains_values:
            job.result = values
            job.result_expires_at = datetime.now(UTC) + RESULT_TTL

    def _parse_statistics_mode(self, params: TaskParams) -> str | None:
        """Return `count` or `modularity`, or None if `params` request no statistics."""
        if not params.get_flag("output.need_statistics"):
            return None
        mode = params.get_value("output.statistics_mode", Literal["count", "modularity"])
        if mode is None or not self._plan.produces_labels:
            raise UsageError(
                "output.need_statistics requires output.statistics_mode count or modularity, and "
                "compute.algorithm wcc, scc, lpa, louvain or louvain_weighted."
            )
        return str(mode)

    def _write_files(self, values: VertexValues, job: EngineJob[TaskMetadata]) -> None:
        """Write `values` in id order, divided equally among the output files, each atomically."""
        row_count = len(values.vertex_ids)
        file_count = len(self._file_names)
        for file_index, file_name in enumerate(self._file_names):
            path = self._path_resolver.resolve_path(file_name)
            start = row_count * file_index // file_count
            stop = row_count * (file_index + 1) // file_count
            make_directory(path.parent)
            with (
                write_atomically(path) as temporary_path,
                temporary_path.open("w", encoding="utf-8") as file,
            ):
                for offset in range(start, stop, BATCH_ROWS):
                    job.report_progress(OUTPUT_PHASE, offset, row_count)
                    vertex_ids, strings = values.format_rows(offset, min(BATCH_ROWS, stop - offset))
                    file.write(_format_lines(vertex_ids, strings, self._delimiter))


def _format_lines(vertex_ids: pa.Array, strings: pa.Array, delimiter: str) -> str:
    """Return one line for each vertex: its id, `delimiter`, and its value from `strings`."""
    newline = pa.scalar("\n", TEXT)
    separator = pa.scalar("", TEXT)
    lines = pc.binary_join_element_wise(
        vertex_ids, pa.scalar(delimiter, TEXT), strings, newline, separator
    )
    return "".join(lines.to_pylist())
