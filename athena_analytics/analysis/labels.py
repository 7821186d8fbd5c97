"""Selection of the entities whose names form the label of each topic."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from athena_analytics.analysis.limits import MAX_LABEL_NAMES
from athena_analytics.analysis.name_normalization import compute_name_keys
from athena_analytics.analysis.schemas import TEXT
from athena_analytics.analysis.topic_tree import TopicPaths, TopicTree
from athena_analytics.analysis.vertex_metrics import VertexMetrics
from athena_analytics.graph.types import Counts, Scores, Vertices
from athena_analytics.runtime.compilation import kernel, leaf_kernel

# Exceeds the size of a label, since several members may have the same name.
_CANDIDATE_COUNT = 8
# A candidate replaces a label member if their centrality ratio exceeds this.
_REPLACEMENT_RATIO = 2.0
# A shorter name does not count as a prefix or suffix of another.
_MIN_AFFIX_BYTES = 4


class _NameKeys(NamedTuple):
    """Normalized names in a form for kernels: that of vertex `v` is `data[starts[v]:stops[v]]`."""

    data: NDArray[np.uint8]
    starts: Counts
    stops: Counts
    alias_of: Vertices  # -1 for a vertex without aliases.


def select_label_vertices(
    tree: TopicTree,
    metrics: VertexMetrics,
    names: pa.Array,
    alias_of: Vertices,
    previous_labels: Vertices,
) -> Vertices:
    """Return the most central members of each topic of `tree`, with distinct names.

    A member of the previous label keeps its slot unless it has left the topic, or another member is
    more than `_REPLACEMENT_RATIO` times as central. Ties in centrality are broken by higher weight,
    higher degree, a name that does not start with a digit, and, between leaves, the shorter name.

    Args:
        tree: The current topics.
        metrics: The metrics of the vertices of `tree`.
        names: The display name of each vertex.
        alias_of: The alias representative of each vertex, or -1.
        previous_labels: The previous label vertices of each topic's id, shaped like the result.

    Returns:
        An array of shape (topic_count, `MAX_LABEL_NAMES`), padded with -1.
    """
    centrality = metrics.compute_centrality()
    starts_with_digit = pc.ascii_is_decimal(pc.utf8_slice_codeunits(names, 0, 1))
    is_word = ~np.array(starts_with_digit, np.bool_)
    leaf_brevity = -np.asarray(pc.binary_length(names)) * (metrics.degree <= 1)
    tie_breakers = np.stack([metrics.weight, metrics.degree, is_word, leaf_brevity], 1)
    candidates = find_top_members(
        tree.paths, len(tree.ids), centrality, tie_breakers, _CANDIDATE_COUNT
    )
    # The extra element absorbs the padding index -1. A singleton's name is never compared.
    is_compared = np.zeros(len(names) + 1, np.bool_)
    is_compared[candidates[tree.sizes > 1]] = True
    is_compared[previous_labels[tree.sizes > 1]] = True
    name_keys = _pack_name_keys(names, np.flatnonzero(is_compared[:-1]), alias_of)
    return _fill_labels(tree.paths, tree.levels, centrality, name_keys, candidates, previous_labels)


@kernel
def find_top_members(
    paths: TopicPaths, topic_count: int, scores: Scores, tie_breakers: Scores, member_count: int
) -> Vertices:
    """Return the `member_count` members of each topic with the highest `scores`, by insertion sort.

    Args:
        paths: (level_count, vertex_count) The topic of each vertex at each level, or -1.
        topic_count: The number of topics at all levels.
        scores: (level_count, vertex_count), or one row for all levels. A vertex with a negative
            score is excluded.
        tie_breakers: (vertex_count, k) Compared in order between equal scores. If all are equal,
            the lower vertex index ranks first.
        member_count: The max number of members for each topic.

    Returns:
        An array of shape (topic_count, member_count), padded with -1.
    """
    top_members = np.full((topic_count, member_count), -1, np.int32)
    thresholds = np.zeros(topic_count)
    for level in range(len(paths)):
        level_scores = scores[min(level, len(scores) - 1)]
        for v in range(paths.shape[1]):
            topic = paths[level, v]
            if topic < 0 or level_scores[v] < thresholds[topic]:
                continue
            slot = member_count
            while slot > 0 and (
                top_members[topic, slot - 1] < 0
                or _is_ranked_higher(level_scores, tie_breakers, v, top_members[topic, slot - 1])
            ):
                slot -= 1
                if slot + 1 < member_count:
                    top_members[topic, slot + 1] = top_members[topic, slot]
                top_members[topic, slot] = v
            last_member = top_members[topic, member_count - 1]
            if last_member >= 0:
                thresholds[topic] = level_scores[last_member]
    return top_members


@leaf_kernel
def _is_ranked_higher(scores: Scores, tie_breakers: Scores, u: int, v: int) -> bool:
    """Return whether `u` exceeds `v` in `scores`, or else in the first unequal tie breaker."""
    u_value = scores[u]
    v_value = scores[v]
    column = 0
    while u_value == v_value and column < tie_breakers.shape[1]:
        u_value = tie_breakers[u, column]
        v_value = tie_breakers[v, column]
        column += 1
    return u_value > v_value  # type: ignore[no-any-return]


def _pack_name_keys(names: pa.Array, vertices: Counts, alias_of: Vertices) -> _NameKeys:
    """Return the normalized `names` of `vertices`. All other vertices get an empty key."""
    selected_names = names.take(vertices)
    entities = pa.table({"name": selected_names, "scope": pa.nulls(len(vertices), TEXT)})
    keys = pc.coalesce(compute_name_keys(entities), selected_names)
    lengths = np.asarray(pc.binary_length(keys))
    starts, stops = np.zeros((2, len(names)), np.int64)
    stops[vertices] = np.cumsum(lengths)
    starts[vertices] = stops[vertices] - lengths
    data = np.array(keys.buffers()[2] or b"", np.uint8)
    return _NameKeys(data, starts, stops, alias_of)


@kernel
def _fill_labels(
    paths: TopicPaths,
    levels: np.ndarray,
    centrality: Scores,
    name_keys: _NameKeys,
    candidates: Vertices,
    previous_labels: Vertices,
) -> Vertices:
    """Return each topic's label: its `previous_labels` row, updated from its `candidates` row.

    `paths` and `centrality` are (level_count, vertex_count). `levels`, `candidates`,
    `previous_labels` and the result have one row for each topic.
    """
    labels = np.full((len(levels), MAX_LABEL_NAMES), -1, np.int32)
    for topic in range(len(levels)):
        label = labels[topic]
        scores = centrality[levels[topic]]
        for slot in range(MAX_LABEL_NAMES):
            v = previous_labels[topic, slot]
            is_member = v >= 0 and paths[levels[topic], v] == topic
            if is_member and not _has_equivalent_name(label, name_keys, v):
                label[slot] = v

        for v in candidates[topic]:
            if v < 0 or _has_equivalent_name(label, name_keys, v):
                continue
            # The first empty slot, or else the last slot with the min score.
            weakest_slot = 0
            for slot in range(MAX_LABEL_NAMES):
                if label[weakest_slot] >= 0 and (
                    label[slot] < 0 or scores[label[slot]] <= scores[label[weakest_slot]]
                ):
                    weakest_slot = slot
            weakest = label[weakest_slot]
            if weakest < 0 or scores[v] > _REPLACEMENT_RATIO * scores[weakest]:
                label[weakest_slot] = v

        changed_count = 0
        for slot in range(MAX_LABEL_NAMES):  # `ndarray.sum` would make numba import SciPy.
            changed_count += label[slot] != previous_labels[topic, slot]
        # The previous order is not worth preserving if most slots have changed.
        if changed_count > MAX_LABEL_NAMES // 2:
            _sort_label(label, scores)
    return labels


@leaf_kernel
def _sort_label(label: Vertices, scores: Scores) -> None:
    """Sort `label` in place by descending `scores`, stably, with the -1 padding last."""
    for last in range(1, len(label)):
        for i in range(last, 0, -1):
            if label[i] >= 0 and (label[i - 1] < 0 or scores[label[i]] > scores[label[i - 1]]):
                label[i - 1], label[i] = label[i], label[i - 1]


@kernel
def _has_equivalent_name(label: Vertices, name_keys: _NameKeys, v: int) -> bool:
    """Return whether `label` has an alias of `v`, or a name that is equivalent to that of `v`.

    Names are equivalent if their keys are equal, or if one is a prefix or suffix of the other and
    does not end in a digit: Postgres and PostgreSQL, or Kafka and Apache Kafka.
    """
    for u in label:
        if u < 0:
            continue
        shorter = name_keys.data[name_keys.starts[v] : name_keys.stops[v]]
        longer = name_keys.data[name_keys.starts[u] : name_keys.stops[u]]
        if len(shorter) > len(longer):
            shorter, longer = longer, shorter
        can_be_affix = len(shorter) >= _MIN_AFFIX_BYTES and not ord("0") <= shorter[-1] <= ord("9")
        is_prefix = can_be_affix or len(shorter) == len(longer)
        is_suffix = is_prefix
        for i in range(len(shorter)):
            is_prefix &= shorter[i] == longer[i]
            is_suffix &= shorter[i] == longer[len(longer) - len(shorter) + i]
        if is_prefix or is_suffix or name_keys.alias_of[v] == name_keys.alias_of[u] >= 0:
            return True
    return False
