"""The protocol of a server that runs label propagation itself, for the `pregel` backend."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from athena_analytics.runtime.progress import Progress
from athena_analytics.settings.selection import Selection


class ServerPropagationResult(NamedTuple):
    """The server's result. `groups` has each vertex's `_id` and its non-negative `group`."""

    groups: Iterable[pa.RecordBatch]
    converged: bool
    details: dict[str, Any]


class PropagationServer(Protocol):
    """Runs label propagation on the server that stores the graph."""

    def start_propagation(
        self, selection: Selection, max_rounds: int
    ) -> AbstractContextManager[Callable[[Progress], ServerPropagationResult]]:
        """Start at most `max_rounds` rounds of label propagation on the graph in `selection`.

        Returns:
            A context manager whose value is a function that waits for the result. Its exit frees
            the server's memory.

        Raises:
            BackendUnavailableError: The server cannot run label propagation on this graph.
        """
