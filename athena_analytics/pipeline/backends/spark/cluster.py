"""The execution model: a job is a sequence of steps whose tasks exchange Arrow tables.

Spark shuffles each table as one binary value, so the JVM never handles individual edges. A job
writes its output to the staging directory, and the next job reads it from there. No lineage
outlives a job, so losing an executor repeats only its tasks of the current job.
"""

import secrets
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from athena_analytics.analysis.schemas import BATCH_ROWS
from athena_analytics.graph.arrays import Array, TableLike, group_indexes_by_key, to_table
from athena_analytics.pipeline.backends.spark.tables import StagedTable, VertexTable
from athena_analytics.runtime.filesystems import Location, make_directory
from athena_analytics.runtime.parallel import use_threads
from athena_analytics.runtime.progress import Progress

_EDGES_PER_VERTEX = 4  # A vertex, with its id and name, counts as this many edges.


class ShuffleOutput(NamedTuple):
    """`rows` for the next step. `receiver` is a task index for each row, or one for all rows."""

    receiver: Array | int
    rows: TableLike


# Both are keyed by channel name. A task receives the rows of all senders, in order of sender.
type TaskInput = dict[str, pa.Table]
type TaskOutput = dict[str, ShuffleOutput]

# A task count, and a function of the task index and its input. In the last step of a job, the
# function returns a small result. In the others it returns a `TaskOutput`, with the same channels
# in every task. A task may be retried, so it must be deterministic and must not overwrite an input.
type Step = tuple[int, Callable[[int, TaskInput], Any]]


class ShuffleBlock(NamedTuple):
    """A chunk of the rows that task `sender` sends to task `receiver` on `channel`.

    `payload` is an Arrow IPC stream of the rows from `row_offset` on. A block with an empty
    `payload` only makes the receiver run.
    """

    receiver: int
    sender: int
    row_offset: int = 0
    channel: str = ""
    payload: bytes = b""


class Cluster(ABC):
    """Runs jobs. It exists only on the driver, so a task's function must not refer to it.

    Args:
        staging: The run's staging directory.
        max_task_edges: The number of edges that one task may hold.
        progress: Is called while a job runs.
    """

    def __init__(self, staging: Location, max_task_edges: int, progress: Progress) -> None:
        self.staging = staging
        self.max_task_edges = max_task_edges
        self.progress = progress

    @property
    def max_task_entries(self) -> int:
        """The number of matrix entries that one task may hold, at two entries per edge."""
        return 2 * self.max_task_edges

    @property
    def max_task_vertices(self) -> int:
        """The number of vertices that one task may hold, with their ids and names."""
        return self.max_task_edges // _EDGES_PER_VERTEX + 1

    @property
    @abstractmethod
    def shuffled_bytes(self) -> int:
        """The total size of all shuffled payloads so far, before compression."""

    @abstractmethod
    def run_job(self, activity: str, *steps: Step) -> list[Any]:
        """Run `steps` in sequence, and return the result of each task of the last step.

        `activity` names the job in progress reports and errors.
        """

    def fits_in_task(self, entry_count: int) -> bool:
        """Return whether one task can hold `entry_count` matrix entries."""
        return entry_count <= self.max_task_entries

    def create_directory(self, prefix: str) -> Location:
        """Create a directory in `staging` with a unique name that starts with `prefix`."""
        directory = self.staging / f"{prefix}-{secrets.token_hex(6)}"
        make_directory(directory)
        return directory

    def create_table(self, prefix: str, shard_count: int) -> StagedTable:
        """Return a table of `shard_count` unwritten shards, in a directory named after `prefix`."""
        return StagedTable(self.create_directory(prefix), shard_count)

    def create_vertex_table(self, prefix: str, *, like: VertexTable) -> VertexTable:
        """Return an unwritten table sharded as `like`, in a directory named after `prefix`."""
        return like.with_directory(self.create_directory(prefix))


def run_task(step: Step, task: int, blocks: Iterable[ShuffleBlock]) -> Any:
    """Run the task with index `task` of `step` on `blocks`, whose order does not matter."""
    chunks_by_channel = defaultdict(list)
    for block in sorted(blocks, key=lambda block: (block.sender, block.row_offset)):
        if block.payload:
            chunks_by_channel[block.channel].append(pa.ipc.open_stream(block.payload).read_all())
    _, task_function = step
    with use_threads(1):
        return task_function(
            task, {name: pa.concat_tables(chunks) for name, chunks in chunks_by_channel.items()}
        )


def serialise_output(
    task_output: TaskOutput, sender: int, receiver_count: int
) -> Iterator[ShuffleBlock]:
    """Yield the `task_output` of task `sender` as blocks of at most `BATCH_ROWS` rows.

    Task 0 also sends blocks without rows, so that every receiver runs and has every schema.
    """
    is_first_sender = sender == 0
    if is_first_sender:
        yield from (ShuffleBlock(receiver, sender) for receiver in range(receiver_count))
    min_row_count = 1 if is_first_sender else 0
    for channel, output in task_output.items():
        table = to_table(output.rows)
        for receiver, rows in enumerate(_split_rows(table, output.receiver, receiver_count)):
            for row_offset in range(0, max(len(rows), min_row_count), BATCH_ROWS):
                sink = pa.BufferOutputStream()
                with pa.ipc.new_stream(sink, table.schema) as writer:
                    writer.write_table(rows[row_offset : row_offset + BATCH_ROWS])
                payload = sink.getvalue().to_pybytes()
                yield ShuffleBlock(receiver, sender, row_offset, channel, payload)


def _split_rows(table: pa.Table, receiver: Array | int, receiver_count: int) -> Iterator[pa.Table]:
    """Yield the rows of `table` for each receiver in turn, in their original order."""
    table = table.combine_chunks()
    receivers = np.broadcast_to(receiver, len(table))
    for indexes in group_indexes_by_key(receivers, receiver_count):
        yield table if len(indexes) == len(table) else table.take(indexes)
