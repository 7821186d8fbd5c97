"""Write a stream of record batches to the staging directory, as Parquet files that fit one task."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import pyarrow as pa
import pyarrow.parquet as pq

from athena_analytics.analysis.schemas import BATCH_ROWS, format_attribute_column
from athena_analytics.pipeline.backends.spark.files import create_file, open_file
from athena_analytics.runtime.filesystems import Location
from athena_analytics.runtime.progress import Progress


@dataclass(frozen=True)
class InputFile:
    """A Parquet file in the staging directory."""

    location: Location
    row_count: int
    schema: pa.Schema


def write_input_files(
    batches: Iterable[pa.RecordBatch], directory: Location, max_rows: int, progress: Progress
) -> list[InputFile]:
    """Write `batches` to `directory` in files of at most `max_rows` rows, one batch at a time."""
    files: list[InputFile] = []
    offset_batches = _split_batches(batches, max_rows)
    for _, file_batches in groupby(offset_batches, key=lambda item: item[0] // max_rows):
        location = directory / f"{secrets.token_hex(8)}.parquet"
        file_offset, batch = next(file_batches)
        with (
            create_file(location) as file,
            pq.ParquetWriter(
                file, batch.schema, use_dictionary=False, write_statistics=False
            ) as writer,
        ):
            writer.write_batch(batch)
            row_count = len(batch)
            for _, batch in file_batches:  # noqa: B031 (This continues after the first item.)
                writer.write_batch(batch)
                row_count += len(batch)
                progress("staging the graph", file_offset + row_count)
        files.append(InputFile(location, row_count, batch.schema))
    return files


def assign_files_to_tasks(files: list[InputFile], max_rows: int) -> list[list[InputFile]]:
    """Split `files`, in order, into one or more lists that each have at most `max_rows` rows."""
    files_by_task: list[list[InputFile]] = [[]]
    for file in files:
        task_files = files_by_task[-1]
        if task_files and count_file_rows(task_files) + file.row_count > max_rows:
            files_by_task.append([])
        files_by_task[-1].append(file)
    return files_by_task


def count_file_rows(files: list[InputFile]) -> int:
    """Return the total number of rows in `files`."""
    return sum(file.row_count for file in files)


def read_input_files(files: list[InputFile], schema: pa.Schema) -> pa.Table:
    """Return the columns of `schema` from all `files`, as one table."""
    tables = [schema.empty_table()]
    for file in files:
        with open_file(file.location) as stream, pq.ParquetFile(stream) as parquet_file:
            tables.append(parquet_file.read(schema.names, use_threads=False).cast(schema))
    return pa.concat_tables(tables)


def append_attribute_fields(schema: pa.Schema, attributes: Sequence[str]) -> pa.Schema:
    """Return `schema` with an additional JSON field for each of `attributes`."""
    return pa.schema(
        [*schema, *((format_attribute_column(name), pa.json_()) for name in attributes)]
    )


def _split_batches(
    batches: Iterable[pa.RecordBatch], max_rows: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield `(row offset, slice)` over `batches`. No slice crosses a multiple of `max_rows`."""
    offset = 0
    for batch in batches:
        while len(batch):
            chunk = batch[: min(max_rows - offset % max_rows, BATCH_ROWS)]
            yield offset, chunk
            offset += len(chunk)
            batch = batch[len(chunk) :]
