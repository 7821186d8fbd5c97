"""The `pregel` back end, which gets its communities from ArangoDB's label propagation."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from athena_analytics.errors import BackendUnavailableError
from athena_analytics.graph.id_index import IdIndex
from athena_analytics.pipeline.backends.backend import Backend, BackendResult, RunContext
from athena_analytics.pipeline.backends.local import SearchInput, SearchOutput, compute_in_memory
from athena_analytics.sources.propagation import PropagationServer


class PregelBackend(Backend):
    """Runs Pregel without storing its labels, and assigns stable ids to its communities.

    Args:
        server: The database that runs Pregel, or None if the graph is not in one.
    """

    name = "pregel"

    def __init__(self, server: PropagationServer | None) -> None:
        self._server = server

    @contextmanager
    def compute_result(self, context: RunContext) -> Iterator[BackendResult]:
        if self._server is None:
            raise BackendUnavailableError("it runs inside ArangoDB, and this graph is in files.")
        if context.is_scoped:
            raise BackendUnavailableError("it does not support graphs with scopes.")
        # Only starting the Pregel job shows whether the server accepts the graph. The job then runs
        # while this process loads the graph.
        with self._server.start_propagation(
            context.source.selection, context.settings.max_rounds
        ) as wait_for_labels:

            def read_communities(search_input: SearchInput) -> SearchOutput:
                propagation = wait_for_labels(context.run.report_progress)
                id_index = IdIndex(search_input.get_ids())
                # A vertex created after Pregel loaded the graph keeps a unique negative label.
                labels = -1 - np.arange(len(search_input.hashes))
                for batch in propagation.groups:
                    positions = id_index.find_positions(batch["_id"])
                    is_known = positions >= 0
                    labels[positions[is_known]] = batch["group"].to_numpy()[is_known]
                # Pregel's labels differ between runs, so renumber them by first occurrence.
                membership = np.array(pa.array(labels).dictionary_encode().indices, np.int32)
                return SearchOutput(membership, propagation.converged, propagation.details)

            result = compute_in_memory(context, read_communities, self.name)
        # The timing includes the part of the server's runtime that overlapped with loading.
        timings = context.run.record.timings
        server_seconds = result.metrics.backend_details.get("runtime") or 0
        community_seconds = max(timings["communities"], server_seconds)
        context.run.update_record(timings=timings | {"communities": community_seconds})
        yield result
