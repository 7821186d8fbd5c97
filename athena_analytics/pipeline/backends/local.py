"""The `local` back end, which holds the whole graph in memory."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.communities import find_communities
from athena_analytics.algorithms.communities.affinity import compute_affinities, merge_aliases
from athena_analytics.algorithms.communities.conversation_keys import ConversationKeyCollector
from athena_analytics.algorithms.communities.conversations import Conversations
from athena_analytics.algorithms.communities.memories import replace_affinities
from athena_analytics.analysis.links import find_strongest_links
from athena_analytics.analysis.schemas import get_alias_representatives, get_column_array
from athena_analytics.analysis.stable_ids import assign_stable_ids
from athena_analytics.analysis.topic_tree import (
    AFFINITY_METHOD,
    GROUPED_BY_KEY,
    TopicPaths,
    build_topic_paths,
)
from athena_analytics.analysis.vertex_metrics import (
    VertexMetrics,
    exclude_hubs,
    measure_vertices,
    to_hub_degrees,
)
from athena_analytics.errors import BackendUnavailableError
from athena_analytics.graph import views
from athena_analytics.graph.types import Hashes, Membership, Scores, Undirected, Vertices
from athena_analytics.pipeline.backends.backend import Backend, BackendResult, RunContext
from athena_analytics.pipeline.backends.in_process import (
    TopicAnalysis,
    build_result,
    can_warm_start,
    read_vertices,
)
from athena_analytics.pipeline.backends.memory_affinities import build_memory_affinities
from athena_analytics.pipeline.loading import memory_estimate
from athena_analytics.pipeline.loading.edge_scan import EdgeScan
from athena_analytics.pipeline.loading.graph import read_graph
from athena_analytics.pipeline.loading.previous_result import align_previous_result
from athena_analytics.pipeline.loading.search_input import build_search_input
from athena_analytics.runtime.allocator import release_allocator_memory
from athena_analytics.runtime.resource_limits import require_memory
from athena_analytics.snapshot.scope_batch import decode_scopes


@dataclass(frozen=True)
class SearchInput:
    """The input of a community search, in which each set of aliases is a single vertex.

    Attributes:
        affinity_view: The graph, weighted by affinity.
        get_ids: Returns the id of each vertex.
        hashes: The hash of each vertex's id.
        initial_membership: The previous run's communities, with -1 for a new vertex, or None for
            a cold start.
    """

    affinity_view: Undirected
    get_ids: Callable[[], pa.Array]
    hashes: Hashes
    initial_membership: Membership | None


@dataclass(frozen=True)
class SearchOutput:
    """The result of a community search. `membership` numbers the communities densely from 0."""

    membership: Membership
    converged: bool | None
    details: dict[str, Any]


type CommunitySearch = Callable[[SearchInput], SearchOutput]


class LocalBackend(Backend):
    """Finds communities by guarded propagation, with compiled kernels in this process."""

    name = "local"

    @contextmanager
    def compute_result(self, context: RunContext) -> Iterator[BackendResult]:
        def search_communities(search_input: SearchInput) -> SearchOutput:
            communities = find_communities(
                search_input.affinity_view,
                search_input.hashes,
                search_input.initial_membership,
                resolution=context.settings.resolution,
                max_rounds=context.settings.max_rounds,
                progress=context.run.report_progress,
            )
            details = {"rounds": communities.rounds}
            return SearchOutput(communities.membership, communities.converged, details)

        yield compute_in_memory(context, search_communities, AFFINITY_METHOD)


def compute_in_memory(
    context: RunContext, search_communities: CommunitySearch, method: str
) -> BackendResult:
    """Load the graph, call `search_communities`, and compute topics and bridges from its output.

    `method` names the search in the run record. Large arrays are deleted as early as possible,
    which lowers the peak memory.

    Raises:
        BackendUnavailableError: The estimated memory exceeds the memory limit.
    """
    settings = context.settings
    selection = context.source.selection
    progress = context.run.report_progress
    required_bytes = memory_estimate.estimate_peak_bytes(
        context.source.estimate_graph_size(), has_decay=bool(selection.half_life)
    )
    require_memory("the graph", required_bytes, settings.memory_limit, BackendUnavailableError)

    vertices = read_vertices(context)
    conversation_keys = ConversationKeyCollector()

    def collect_edges(batch: pa.RecordBatch) -> None:
        context.snapshot.append_rows("edges", batch)
        conversation_keys.add_batch(batch)

    scan = EdgeScan(context.source.iter_edges(context.edge_attributes), vertices, progress)
    with ThreadPoolExecutor(1) as pool:  # Reading the edges does not saturate two cores.
        aligned_future = pool.submit(align_previous_result, context.previous_run, vertices)
        graph, edges, weights_as_of, counts = read_graph(
            scan, vertices, context.edge_attributes, selection, collect_edges
        )
    aligned = aligned_future.result()
    stage_graphs = [graph] if context.stages else []  # Only stages need the edge list later.
    previous_tree = aligned.previous.seed_tree
    alias_of = get_alias_representatives(vertices)
    context.on_loaded(counts)

    with context.run.measure_time("communities"):
        scopes = decode_scopes(vertices["scope"])
        view, unit, conversations = build_search_input(
            edges, conversation_keys.take_keys(), alias_of, scopes, selection
        )
        del graph, edges
        release_allocator_memory(len(vertices))
        affinities = _build_affinities(context, view, conversations, vertices, method)
        memory_view = affinities.memory_view
        hub_degrees = affinities.hub_degrees
        affinity_view, representatives, representative_indexes = merge_aliases(
            affinities.view, alias_of
        )
        del conversations, affinities
        previous_paths = None
        initial_membership = None
        if len(previous_tree.ids) and can_warm_start(context, method):
            previous_paths = previous_tree.paths.take(representatives, axis=1)
            if memory_view is not None and context.model.is_changed_since(
                context.previous_run.record
            ):
                previous_paths[:, np.diff(memory_view.indptr)[representatives] > 0] = -1
            initial_membership = previous_paths[0].copy()
        ids = get_column_array(vertices, "_id")
        hashes = scan.vertex_hashes[representatives]
        search_output = search_communities(
            SearchInput(
                affinity_view, lambda: ids.take(representatives), hashes, initial_membership
            )
        )

    with context.run.measure_time("topics"):
        paths = build_topic_paths(
            affinity_view,
            hashes,
            search_output.membership,
            previous_paths,
            previous_tree.sizes,
            levels=settings.levels,
            max_rounds=settings.max_rounds,
            progress=progress,
            on_round_limit=lambda: search_output.details.update(topics_converged=False),
        ).take(representative_indexes, axis=1)
        non_hub_degrees = exclude_hubs(np.diff(view.indptr).astype(np.int32), hub_degrees)
        tree, next_id = assign_stable_ids(
            paths, previous_tree, context.previous_run.next_id, non_hub_degrees
        )
    del affinity_view

    progress("scoring bridges")
    with context.run.measure_time("bridges"):
        vertex_metrics = _measure_graph(view, unit, paths, hub_degrees)
        if memory_view is not None:
            vertex_metrics.apply_memory_affinities(
                _measure_graph(memory_view, unit, paths, hub_degrees)
            )
    model_details = context.model.make_details(has_semantic_edges=memory_view is not None)
    analysis = TopicAnalysis(
        tree=tree,
        next_id=next_id,
        vertex_metrics=vertex_metrics,
        links=find_strongest_links(view, tree, vertex_metrics),
        get_graph=lambda: stage_graphs[0],
        weights_as_of=weights_as_of,
        converged=search_output.converged,
        details=search_output.details | model_details | {GROUPED_BY_KEY: method},
    )
    del view
    release_allocator_memory(len(vertices))
    return build_result(context, aligned, analysis)


class _Affinities(NamedTuple):
    """The affinities of a graph.

    Attributes:
        view: The affinities of all components.
        memory_view: Only those of the memories, or None if there are no semantic edges.
        hub_degrees: The result of `to_hub_degrees` for each vertex.
    """

    view: Undirected
    memory_view: Undirected | None
    hub_degrees: Vertices


def _build_affinities(
    context: RunContext,
    view: Undirected,
    conversations: Conversations,
    vertices: pa.Table,
    method: str,
) -> _Affinities:
    """Return the affinities of `view`. Only this job's own `method` has semantic edges."""
    degrees = np.diff(view.indptr).astype(np.int32)
    memories = None
    if method == AFFINITY_METHOD:
        memories = build_memory_affinities(
            context, view, conversations.cooccurrence_edges, vertices
        )
    affinity_view = compute_affinities(view, conversations)
    if memories is None:
        return _Affinities(affinity_view, None, degrees)
    memory_view = views.build_undirected_view(len(vertices), *memories.edges, unit=1)
    degrees[memories.vertices] = to_hub_degrees(degrees[memories.vertices], memories.hub_ratios)
    return _Affinities(
        replace_affinities(affinity_view, memories.vertices, memory_view), memory_view, degrees
    )


def _measure_graph(
    view: Undirected, unit: Scores | float, paths: TopicPaths, hub_degrees: Vertices
) -> VertexMetrics:
    metrics = VertexMetrics.allocate_arrays(paths)
    measure_vertices(view, unit, paths, hub_degrees, metrics, range(len(hub_degrees)))
    return metrics
