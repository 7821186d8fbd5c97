"""An independent check of stored tables against a graph, which shares no code with the scoring."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.algorithms.communities.conversation_keys import ConversationKeyCollector
from athena_analytics.algorithms.communities.conversations import Edges, find_conversations
from athena_analytics.algorithms.stages.wcc import union_edges
from athena_analytics.analysis.previous import PreviousEntities, compute_difference_mask
from athena_analytics.analysis.schemas import STORED_ENTITIES, TEXT, get_column_array
from athena_analytics.analysis.topic_tree import HAS_SEMANTIC_EDGES_KEY, TopicPaths, TopicTree
from athena_analytics.graph.types import Counts, Membership, Vertices
from athena_analytics.pipeline.loading.edge_scan import EdgeScan
from athena_analytics.pipeline.semantic_pairs import recompute_semantic_pairs
from athena_analytics.runtime.progress import Progress
from athena_analytics.settings.embeddings import MODEL_KEY
from athena_analytics.snapshot.catalogue import ScopeMetrics
from athena_analytics.snapshot.packing import SnapshotTables
from athena_analytics.snapshot.scope_batch import decode_scopes
from athena_analytics.sources.source import Source
from athena_analytics.sources.vertex_loading import load_vertices
from athena_analytics.stores.result_store import ResultStore

MAX_LISTED_ITEMS = 10


@dataclass(frozen=True)
class Recount:
    """The comparison of the stored tables of one batch with its graph.

    Attributes:
        vertices: The vertices of the graph.
        scan: The exhausted scan of its edges.
        bridge_scores: The stored `bridge_score` of each of `vertices`.
        mismatches: A message for each of the first `MAX_LISTED_ITEMS` mismatched vertices.
        mismatch_scopes: The scope index of every mismatched vertex.
        topic_errors: The scope index and the message of each invalid topic.
    """

    vertices: pa.Table
    scan: EdgeScan
    bridge_scores: Counts
    mismatches: list[str]
    mismatch_scopes: Membership
    topic_errors: list[tuple[int, str]]


def recount_batch(
    source: Source,
    tables: SnapshotTables,
    metrics: ScopeMetrics,
    store: ResultStore | None,
    progress: Progress,
) -> Recount:
    """Recompute every bridge score from the edges of `source`, and validate every topic.

    Args:
        source: The graph of the batch.
        tables: Its stored tables.
        metrics: The stored metrics, which name the backend that produced `tables`.
        store: If it writes results back to the vertices, those values are checked instead of
            the ones in `tables`.
        progress: The progress callback.
    """
    vertices = load_vertices(source, (), progress)
    entities = tables.read_table("entities", [*STORED_ENTITIES.names, "alias_of"])
    stored = PreviousEntities.from_rows(entities, vertices, is_first_run=False)
    checked = stored
    written_back = store.read_written_attributes(source, tables) if store else None
    if written_back is not None:
        written_back = written_back.append_column("name", pa.nulls(len(written_back), TEXT))
        checked = PreviousEntities.from_rows(written_back, vertices, is_first_run=False)

    paths = checked.stored_tree.paths
    # Another job's communities, and those of Pregel, are not guaranteed to be connected.
    must_be_connected = metrics.backend not in ("precomputed", "pregel")
    connected_paths = paths if must_be_connected else paths[:0]
    scan = EdgeScan(source.iter_edges(), vertices, progress)
    expected_scores, forests = _scan_edges(scan, paths[0], connected_paths, stored.rows)
    if must_be_connected and metrics.backend_details.get(HAS_SEMANTIC_EDGES_KEY):
        pairs = recompute_semantic_pairs(
            source, vertices, metrics.backend_details[MODEL_KEY], progress
        )
        _unite_within_topics(connected_paths, forests, *pairs)

    scores = checked.bridge_score
    is_bridge = checked.is_bridge
    has_wrong_score = (expected_scores != scores) | ((expected_scores > 0) != is_bridge)
    lacks_community = (paths[0] < 0) & (metrics.backend != "precomputed")
    mismatched = np.flatnonzero(has_wrong_score | lacks_community)
    ids = get_column_array(vertices, "_id")

    def format_mismatch(v: int) -> str:
        if lacks_community[v]:
            return f"{ids[v]} has no community_id"
        return (
            f"{ids[v]} has bridge_score {scores[v]} and is_bridge {str(is_bridge[v]).lower()}, "
            f"but its edges give {expected_scores[v]}"
        )

    removed = stored.removed_rows
    messages = [format_mismatch(v) for v in mismatched[:MAX_LISTED_ITEMS]]
    messages += [
        f"{id_} is stored, but is not in the graph" for id_ in removed["_id"][:MAX_LISTED_ITEMS]
    ]
    mismatch_scopes = np.append(
        decode_scopes(vertices["scope"])[mismatched], decode_scopes(removed["scope"])
    )
    topic_errors = []
    if metrics.topic_counts:
        topic_errors = _find_topic_errors(
            checked.stored_tree, forests, vertices, tables.read_table("topics")
        )
    return Recount(
        vertices, scan, scores, messages[:MAX_LISTED_ITEMS], mismatch_scopes, topic_errors
    )


def _scan_edges(
    scan: EdgeScan, communities: Membership, paths: TopicPaths, entities: pa.Table
) -> tuple[Counts, TopicPaths]:
    """Return each vertex's bridge score, and one union-find forest for each level of `paths`.

    The score is the number of distinct other `communities` among the neighbours. A forest unites
    two members of a topic if they share an edge or a co-occurrence edge, or are aliases in the
    stored `entities`.
    """
    pair_key_chunks = [np.empty(0, np.int64)]  # Each key is a vertex and an adjacent community.
    timed_edge_chunks = [np.empty((2, 0), np.int32)]
    key_collector = ConversationKeyCollector()
    forests = np.tile(np.arange(len(communities), dtype=np.int32), (len(paths), 1))

    unite_within_topics = partial(_unite_within_topics, paths, forests)

    for batch in scan:
        source = np.asarray(batch["source"])
        target = np.asarray(batch["target"])
        for u, v in ((source, target), (target, source)):
            u_community = communities[u]
            v_community = communities[v]
            is_crossing = (u_community != v_community) & (u_community >= 0) & (v_community >= 0)
            pair_key_chunks.append(u[is_crossing].astype(np.int64) << 32 | v_community[is_crossing])
        unite_within_topics(source, target)
        if len(paths):
            has_time = pc.or_(batch["time"].is_valid(), batch["created"].is_valid())
            has_key = pc.or_(has_time, batch["sources"].is_valid())
            can_cooccur = np.array(has_key, np.bool_) & (np.asarray(batch["weight"]) > 0)
            timed_edge_chunks.append(np.stack([source[can_cooccur], target[can_cooccur]]))
            key_collector.add_batch(
                batch.select(["time", "created", "sources"]).filter(can_cooccur)
            )

    source, target = np.concatenate(timed_edge_chunks, axis=1)
    degree = np.array(entities["degree"].fill_null(0))
    timed_edges = Edges.from_arrays(source, target, None)
    cooccurrences = find_conversations(
        timed_edges, key_collector.take_keys(), degree
    ).cooccurrence_edges
    unite_within_topics(cooccurrences.source, cooccurrences.target)

    aliased = np.flatnonzero(entities["alias_of"].is_valid()).astype(np.int32)
    alias_groups = entities["alias_of"].drop_null()
    first_in_group = np.array(pc.index_in(alias_groups, alias_groups), np.int64)
    unite_within_topics(aliased, aliased[first_in_group])

    pair_keys = np.concatenate(pair_key_chunks)
    pair_keys.sort()
    distinct_keys = pair_keys[np.diff(pair_keys, prepend=-1) != 0]
    return np.bincount(distinct_keys >> 32, minlength=len(communities)), forests


def _unite_within_topics(
    paths: TopicPaths, forests: TopicPaths, source: Vertices, target: Vertices
) -> None:
    """Unite `source[i]` and `target[i]` in `forests`, at each level where they share a topic."""
    for topics, parents in zip(paths, forests, strict=True):
        is_internal = topics[source] == topics[target]
        union_edges(source[is_internal], target[is_internal], parents)


def _find_topic_errors(
    tree: TopicTree, forests: TopicPaths, vertices: pa.Table, summaries: pa.Table
) -> list[tuple[int, str]]:
    """Return the scope index and a message for each violation by a topic of `tree`.

    A topic must be one tree of `forests`, lie in one scope of `vertices`, and have the size and the
    parent in `summaries`.
    """
    bin_count = len(tree.ids) + 1  # One more bin absorbs topic -1.
    summaries = summaries.take(pc.index_in(tree.ids, get_column_array(summaries, "community_id")))
    root_topics = tree.paths[: len(forests)][forests == np.arange(len(vertices))]
    component_counts = np.bincount(root_topics + 1, minlength=bin_count)[1:]
    parent_ids = pa.chunked_array([tree.ids.take(pa.array(tree.parents, mask=tree.parents < 0))])
    summary_sizes = np.asarray(summaries["size"].fill_null(0))

    vertex_scopes = decode_scopes(vertices["scope"])
    topic_scopes = np.zeros(bin_count, np.int32)
    spans_scopes = np.zeros(bin_count, np.bool_)
    for topics in tree.paths:
        topic_scopes[topics] = vertex_scopes
        spans_scopes[topics[topic_scopes[topics] != vertex_scopes]] = True

    mask_by_violation = {
        "is not connected": component_counts > 1,
        "has a member of another scope": spans_scopes[:-1],
        "differs in size from its summary": summary_sizes != tree.sizes,
        "differs in parent from its summary": compute_difference_mask(
            summaries["parent"], parent_ids
        ),
    }
    return [
        (topic_scopes[topic], f"topic {tree.ids[topic]} {violation}")
        for violation, is_violated in mask_by_violation.items()
        for topic in np.flatnonzero(is_violated)
    ]
