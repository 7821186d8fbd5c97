"""Subdivide the topics whose internal structure is stronger than that of a random graph.

Each topic is searched as a separate graph: its induced subgraph, with its own 2m. Any sparse graph
has a clustering of high modularity, so the subtopics' modularity is compared with an estimate for
a random graph with the same weights w:

    baseline = (sum over members v of sqrt(sum over neighbours u of w(v, u) ** 2)) / 2m
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from athena_analytics.algorithms.communities.components import find_communities
from athena_analytics.algorithms.communities.guarded_propagation import COHESION, Hysteresis
from athena_analytics.algorithms.communities.level import build_base_level
from athena_analytics.algorithms.communities.membership import intersect_memberships, list_members
from athena_analytics.algorithms.communities.modularity import compute_modularity_by_component
from athena_analytics.algorithms.communities.moves import MoveRule
from athena_analytics.algorithms.communities.splits import cluster_groups
from athena_analytics.graph.types import Hashes, Mask, Membership, Scores, Undirected, Vertices
from athena_analytics.graph.views import extract_group_subgraph
from athena_analytics.runtime.compilation import kernel
from athena_analytics.runtime.parallel import get_thread_count, use_threads
from athena_analytics.runtime.progress import Progress


class SubdivisionThreshold(NamedTuple):
    """The values that a topic must exceed to be subdivided.

    Attributes:
        member_count: The size of the topic.
        modularity_ratio: The modularity of its subtopics, divided by the random baseline.
    """

    member_count: int
    modularity_ratio: float


SUBDIVISION_THRESHOLD = SubdivisionThreshold(member_count=50, modularity_ratio=1.15)
# A topic that the previous run subdivided has a lower threshold, so that it does not oscillate.
KEEP_SUBDIVIDED_THRESHOLD = SubdivisionThreshold(member_count=40, modularity_ratio=1.05)

# One fast propagation, whose modularity is slightly below that of the full search, screens out
# most topics. The full search runs only above this ratio to the baseline.
_SCREENING_MODULARITY_RATIO = 1.05
# Subtopics are less distinct than communities, so they need more hysteresis to be stable.
_SUBTOPIC_HYSTERESIS = Hysteresis(stay_bias=2.0, subgroup_margin=0.5)
_ENTRIES_PER_BATCH = 1_000_000  # The approximate number of CSR entries that are copied at once.
_CONCURRENT_BATCHES = 2  # One batch uses the other cores while another is in a serial step.
# Without this factor, a few stars, which are clearly separate, would not exceed the baseline.
_LEAF_BASELINE_FACTOR = 0.5


def find_subtopics(
    view: Undirected,
    hashes: Hashes,
    topics: Membership,
    initial_subtopics: Membership,
    was_subdivided: Mask,
    *,
    max_rounds: int,
    progress: Progress,
    on_round_limit: Callable[[], None] = lambda: None,
) -> Membership:
    """Return each vertex's subtopic, or -1 if it has no topic or its topic is not subdivided.

    Subtopics are numbered from 0 across all topics.

    Args:
        view: The graph, with n vertices.
        hashes: Shape (n,). The hash of each vertex's id.
        topics: Shape (n,). Each vertex's topic, or -1.
        initial_subtopics: Shape (n,). The previous run's subtopics, with -1 where there is none.
        was_subdivided: Shape (topic count,). Whether `initial_subtopics` are the topic's own.
        max_rounds: The maximum number of refinement rounds of each search.
        progress: The progress callback, which raises to cancel the search.
        on_round_limit: Called if a search reaches `max_rounds`, so the next run may continue it.
    """
    topic_sizes = np.bincount(topics + 1, minlength=len(was_subdivided) + 1)[1:]
    size_thresholds = np.where(
        was_subdivided, KEEP_SUBDIVIDED_THRESHOLD.member_count, SUBDIVISION_THRESHOLD.member_count
    )
    is_large = np.append(topic_sizes > size_thresholds, False)  # The last entry is for topic -1.
    candidates = np.flatnonzero(is_large[topics]).astype(np.int32)
    groups = list_members(topics, len(topic_sizes), candidates)
    degrees = np.diff(view.indptr)[groups.members]
    entry_offsets = np.append(0, np.cumsum(degrees))[groups.starts]
    _, first_topics = np.unique(entry_offsets // _ENTRIES_PER_BATCH, return_index=True)
    batch_bounds = np.unique([*groups.starts[first_topics], len(candidates)])

    thread_count = get_thread_count()

    def subdivide_batch(start: int, stop: int) -> tuple[Vertices, Membership, bool]:
        """Return the members with a subtopic, its dense number, and whether the search ended."""
        progress("finding topics", int(start), len(candidates))
        members = groups.members[start:stop]
        batch_topics, local_topics = np.unique(topics[members], return_inverse=True)
        with use_threads(thread_count):
            batch = _TopicBatch(
                extract_group_subgraph(view, members, topics),
                hashes[members],
                local_topics.astype(np.int32),
                progress,
            )
            local_subtopics = batch.subdivide_topics(
                initial_subtopics[members], was_subdivided[batch_topics], max_rounds
            )
        has_subtopic = local_subtopics >= 0
        dense_subtopics = intersect_memberships(
            local_subtopics[has_subtopic], batch.topics[has_subtopic]
        )
        return members[has_subtopic], dense_subtopics, batch.converged

    subtopics = np.full(len(topics), -1, np.int32)
    subtopic_count = 0
    with ThreadPoolExecutor(min(thread_count, _CONCURRENT_BATCHES)) as pool:
        results = pool.map(subdivide_batch, batch_bounds[:-1], batch_bounds[1:])
        for members, dense_subtopics, converged in results:
            if not converged:
                on_round_limit()
            subtopics[members] = subtopic_count + dense_subtopics
            subtopic_count += int(dense_subtopics.max(initial=-1)) + 1
    return subtopics


class _TopicBatch:
    """Whole `topics`, numbered from 0, on a `view` that has no edge between two of them."""

    def __init__(
        self, view: Undirected, hashes: Hashes, topics: Membership, progress: Progress
    ) -> None:
        self.topics = topics
        self.converged = True
        self._view = view
        self._hashes = hashes
        self._progress = progress
        self._level = build_base_level(view)
        volumes = np.bincount(topics, self._level.strength)
        volumes = np.where(volumes > 0, volumes, np.inf)
        self._level.penalty[:] = (1 / volumes)[topics]
        self._baseline_modularity = np.bincount(topics, _compute_baseline_terms(view)) / volumes
        self._subtopics = np.full(len(topics), -1, np.int32)

    def subdivide_topics(
        self, initial_subtopics: Membership, was_subdivided: Mask, max_rounds: int
    ) -> Membership:
        """Return each vertex's subtopic, or -1. A number is unique only within its topic.

        A warm start from `initial_subtopics` is tried first, and then a cold start for the topics
        in which it failed. `was_subdivided` selects each topic's threshold for the warm start.
        """
        has_warm_start = np.bincount(self.topics, initial_subtopics >= 0) > 0
        min_ratios = np.where(
            was_subdivided,
            KEEP_SUBDIVIDED_THRESHOLD.modularity_ratio,
            SUBDIVISION_THRESHOLD.modularity_ratio,
        )
        is_subdivided = self._search_topics(
            has_warm_start, initial_subtopics, min_ratios, max_rounds
        )

        is_large = np.bincount(self.topics) > SUBDIVISION_THRESHOLD.member_count
        needs_cold_start = ~is_subdivided & is_large
        members = np.flatnonzero(needs_cold_start[self.topics]).astype(np.int32)
        if len(members):
            groups = list_members(self.topics, len(needs_cold_start), members)
            clusters = cluster_groups(self._level, groups, MoveRule(COHESION))
            modularity = compute_modularity_by_component(
                self._view, intersect_memberships(clusters, self.topics), self.topics
            )
            passes_screening = modularity > _SCREENING_MODULARITY_RATIO * self._baseline_modularity
            self._search_topics(
                needs_cold_start & passes_screening,
                None,
                SUBDIVISION_THRESHOLD.modularity_ratio,
                max_rounds,
            )
        return self._subtopics

    def _search_topics(
        self,
        is_selected: Mask,
        initial_subtopics: Membership | None,
        min_ratio: Scores | float,
        max_rounds: int,
    ) -> Mask:
        """Search each topic that `is_selected`, and return a mask of those that were subdivided.

        A topic's subtopics are stored if their modularity exceeds `min_ratio` times the baseline.
        """
        members = np.flatnonzero(is_selected[self.topics]).astype(np.int32)
        if not len(members):
            return is_selected
        view = extract_group_subgraph(self._view, members, self.topics)
        topics = self.topics[members]
        subtopics, converged, _ = find_communities(
            view,
            self._hashes[members],
            None if initial_subtopics is None else initial_subtopics[members],
            resolution=1.0,
            hysteresis=_SUBTOPIC_HYSTERESIS,
            max_rounds=max_rounds,
            progress=self._progress,
        )
        self.converged &= converged
        modularity = compute_modularity_by_component(view, subtopics, topics)
        modularity = np.pad(modularity, (0, len(is_selected) - len(modularity)))
        is_subdivided: Mask = is_selected & (modularity > min_ratio * self._baseline_modularity)
        has_subtopic = is_subdivided[topics]
        self._subtopics[members[has_subtopic]] = subtopics[has_subtopic]
        return is_subdivided


@kernel
def _compute_baseline_terms(view: Undirected) -> Scores:
    """Return the Euclidean norm of each row of `view`, halved for a vertex with one neighbour."""
    terms = np.empty(len(view.indptr) - 1)
    for v in range(len(terms)):
        sum_of_squares = 0.0
        for e in range(view.indptr[v], view.indptr[v + 1]):
            sum_of_squares += np.float64(view.weights[e]) * view.weights[e]
        is_leaf = view.indptr[v + 1] - view.indptr[v] == 1
        terms[v] = np.sqrt(sum_of_squares) * (_LEAF_BASELINE_FACTOR if is_leaf else 1.0)
    return terms
