"""The `precomputed` back end, which scores bridges over community ids that another job maintains.

It is also the fallback for a graph that does not fit in memory. It therefore keeps the edges on
disk, processes one range of vertices at a time, and holds only the edges between different topics.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

import numpy as np

from athena_analytics.analysis import decay
from athena_analytics.analysis.clustering import Clustering
from athena_analytics.analysis.links import TopicLinks, find_strongest_links
from athena_analytics.analysis.schemas import get_column_array
from athena_analytics.analysis.stable_ids import advance_high_water_mark, parse_integer_ids
from athena_analytics.analysis.topic_tree import (
    METHOD_KEYS,
    TopicTree,
)
from athena_analytics.analysis.vertex_metrics import VertexMetrics, measure_vertices
from athena_analytics.errors import BackendUnavailableError
from athena_analytics.graph import views
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.hints import Hint
from athena_analytics.pipeline.backends.backend import Backend, BackendResult, RunContext
from athena_analytics.pipeline.backends.in_process import (
    TopicAnalysis,
    build_result,
    can_warm_start,
    read_vertices,
    require_stage_memory,
)
from athena_analytics.pipeline.loading import memory_estimate
from athena_analytics.pipeline.loading.edge_scan import EdgeScan
from athena_analytics.pipeline.loading.graph import load_graph
from athena_analytics.pipeline.loading.previous_result import AlignedVertices, align_previous_result
from athena_analytics.pipeline.loading.slices import EdgeSlices, open_edge_slices

# The key in `backend_details` that records whether the source's ids came from this job.
_HAS_OWN_IDS_KEY = "keeps_our_ids"


class PrecomputedBackend(Backend):
    """Uses the `community_id` of each vertex in the source, unchanged."""

    name = "precomputed"

    @contextmanager
    def compute_result(self, context: RunContext) -> Iterator[BackendResult]:
        source = context.source
        progress = context.run.report_progress
        aligned = align_previous_result(context.previous_run, read_vertices(context))
        vertices = aligned.vertices
        size = source.estimate_graph_size()
        tree, has_own_ids = _read_source_topics(context, aligned)
        scan = EdgeScan(source.iter_edges(), vertices, progress)

        @cache
        def load_whole_graph() -> NumberedGraph:
            has_decay = bool(source.selection.half_life)
            require_stage_memory(
                context, memory_estimate.estimate_peak_bytes(size, has_decay=has_decay)
            )
            return load_graph(source, vertices, context.edge_attributes, progress).graph

        with open_edge_slices(len(vertices), size.edge_count, source.selection) as slices:
            slices.write_batches(scan, partial(context.snapshot.append_rows, "edges"))
            context.on_loaded(scan.counts)
            with context.run.measure_time("communities"):
                next_id = advance_high_water_mark(
                    parse_integer_ids(tree.ids), context.previous_run.next_id
                )
            with context.run.measure_time("bridges"):
                vertex_metrics, links, weights_as_of = _compute_metrics(context, slices, tree)

            # The other job may change its ids at any time. The digest lets `verify` detect that.
            clustering = Clustering.from_community_ids(get_column_array(vertices, "community_id"))
            details = {
                "ids_digest": clustering.compute_digest(scan.vertex_hashes),
                _HAS_OWN_IDS_KEY: has_own_ids,
            }
            previous_record = context.previous_run.record
            if previous_record and tree is aligned.previous.stored_tree and can_warm_start(context):
                details |= {key: previous_record.backend_details.get(key) for key in METHOD_KEYS}
            analysis = TopicAnalysis(
                tree=tree,
                next_id=next_id,
                vertex_metrics=vertex_metrics,
                links=links,
                get_graph=load_whole_graph,
                weights_as_of=weights_as_of,
                details=details,
            )
            yield build_result(context, aligned, analysis)


def _read_source_topics(context: RunContext, aligned: AlignedVertices) -> tuple[TopicTree, bool]:
    """Return the communities of the vertices in `aligned`, and whether this job assigned the ids.

    Subtopics cannot be computed without the graph in memory. If no community id has changed, the
    stored tree is returned, which preserves them.

    Raises:
        BackendUnavailableError: No vertex has a `community_id`, or the source's ids would replace
        stored ids
            although the `backend` setting was not set explicitly.
    """
    community_ids = get_column_array(aligned.vertices, "community_id")
    stored_tree = aligned.previous.stored_tree
    if len(community_ids) and community_ids.null_count == len(community_ids):
        location_clause = f" in {context.settings.graph}" if context.settings.graph else ""
        raise BackendUnavailableError(f"no vertex{location_clause} has a community_id.")
    source_tree = TopicTree.from_columns(community_ids)
    previous_record = context.previous_run.record
    if previous_record is None:
        return source_tree, False
    was_precomputed = previous_record.backend == "precomputed"
    if was_precomputed and not previous_record.backend_details.get(_HAS_OWN_IDS_KEY):
        return source_tree, False
    is_changed = source_tree.get_level(0).find_changed_vertices(stored_tree.get_level(0))
    if not is_changed.any():
        return stored_tree, True
    replaced_count = np.count_nonzero(is_changed & (stored_tree.paths[0] >= 0))
    if replaced_count and "backend" not in context.settings.model_fields_set:
        raise BackendUnavailableError(
            f"the graph's community_id values would replace the stored ids of {replaced_count:,} "
            "vertices",
            Hint("if that is intended, pass {}", "backend", "precomputed"),
        )
    return source_tree, not replaced_count


def _compute_metrics(
    context: RunContext, slices: EdgeSlices, tree: TopicTree
) -> tuple[VertexMetrics, TopicLinks, float | None]:
    """Return the vertex metrics, topic links and `weights_as_of` from two passes over `slices`."""
    selection = context.source.selection
    vertex_count = tree.paths.shape[1]
    leaf_topics = tree.paths.max(axis=0)

    # The second pass needs every neighbour's degree, and the latest timestamp of all slices.
    degrees = np.zeros(vertex_count, np.int32)
    latest_times = []
    for vertex_range, (source, target, _, time) in slices:
        start = vertex_range.start
        stop = vertex_range.stop
        indptr = views.build_undirected_view(vertex_count, source, target, None).indptr
        degrees[start:stop] = np.diff(indptr[start : stop + 1])
        if time is not None and len(time):
            latest_times.append(float(decay.round_up_to_half_life(time, selection).max()))
    weights_as_of = max(latest_times, default=None)

    vertex_metrics = VertexMetrics.allocate_arrays(tree.paths)
    cut_edges = [np.empty((2, 0), np.int32)]
    for vertex_range, (source, target, weight, time) in slices:
        context.run.report_progress("scoring bridges", vertex_range.start, vertex_count)
        if time is not None:
            weight = np.ones(len(source)) if weight is None else weight
            weight = decay.apply_decay(
                weight, time, selection, weights_as_of, decay.MAX_COMPONENT_HALVINGS
            )
        view = views.build_undirected_view(vertex_count, source, target, weight)
        measure_vertices(
            view,
            views.compute_weight_unit(weight),
            tree.paths,
            degrees,
            vertex_metrics,
            vertex_range,
        )
        # An edge may be in two slices, so it is taken only from the slice of its source.
        starts_in_range = (source >= vertex_range.start) & (source < vertex_range.stop)
        is_cut = (leaf_topics[source] != leaf_topics[target]) & starts_in_range
        cut_edges.append(np.stack([source[is_cut], target[is_cut]]))
    source, target = np.concatenate(cut_edges, axis=1)
    cut_view = views.build_undirected_view(vertex_count, source, target, None)
    return vertex_metrics, find_strongest_links(cut_view, tree, vertex_metrics), weights_as_of
