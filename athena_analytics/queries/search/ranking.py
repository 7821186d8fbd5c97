"""A beam search over paths of up to three facts. A single fact is the shortest such path.

With the weights and strengths of `terms.py`, a path scores

    sum over terms of weight * (its best strength along the path)
    - sum over the vertices between its facts of (HOP_COST + DEGREE_COST * log(degree))

since among many neighbours, one may match by chance. The best first facts add a bonus for the
cosine of their sentence and the question, and one for their conversation. A fact scores its own
path, plus a fraction of the lead of the best path that contains it.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.graph.edge_attributes import GENERIC_RELATION
from athena_analytics.queries.arrays import (
    FloatArray,
    IndexArray,
    argsort_by_rank,
    concatenate_indices,
    round_mantissas,
    select_top_indices,
    sort_unique,
)
from athena_analytics.queries.indexes.edges import EdgeFilter
from athena_analytics.queries.indexes.tokenizer import extract_terms
from athena_analytics.queries.indexes.words import get_entity_names, hash_terms
from athena_analytics.queries.reader import ScopeReader
from athena_analytics.queries.search.model import QueryModel
from athena_analytics.queries.search.terms import Strengths, TermMatches
from athena_analytics.snapshot.schema import TEXT

_HOP_COST = 0.5
# A third fact that adds less than this to the terms' score costs the difference.
_THIRD_FACT_GAIN = 3
_DEGREE_COST = 0.7
# The fraction of its best path's lead that a fact gains: at least the first, and up to the second
# as that path approaches the score of the best single fact.
_PATH_FRACTION = 0.4
_LEADING_FRACTION = 0.9
_WEIGHT_BONUS = 0.03  # Times log(1 + weight).
# These two are multiplied by the sum of the terms' weights.
_COSINE_BONUS = 0.5
_CONVERSATION_BONUS = 0.2

# These limits bound the work, whatever the size of the graph.
_MAX_TEXT_CANDIDATES = 100_000
_MAX_READS_PER_HOP = 30_000
_MAX_READS_PER_VERTEX = 10_000  # The facts of highest weight are read.
_BEAM_WIDTH = 2_000  # The paths that one hop keeps.
_MAX_NAME_EXPANSIONS = 20  # The paths that may continue from an entity with a similar name.
_MAX_RESCORED_FACTS = 200
_MAX_PARALLEL_TIES = 20  # Read past a page, since only their attributes order parallel edges.
_MAX_EMBEDDED_CHARACTERS = 500


class _Beam(NamedTuple):
    """Paths of one length, best first. Each array has one element, or column, for each path.

    Attributes:
        edge_rows: The path's last fact.
        vertices: The vertex at which the path ends.
        parents: The index, in the previous beam, of the path that this one extends.
        costs: The sum of the costs of its inner vertices, less the bonuses of its first fact.
        scores: Its score.
        strengths: The best strength of each term along it.
    """

    edge_rows: IndexArray
    vertices: IndexArray
    parents: IndexArray
    costs: FloatArray
    scores: FloatArray
    strengths: Strengths

    def select_paths(self, indices: IndexArray) -> _Beam:
        """Return the paths at `indices`."""
        columns: Iterable[Any] = (column.take(indices, axis=-1) for column in self)
        return _Beam(*columns)


class FactSearch:
    """The search for the facts of `reader` that pass `edge_filter` and best fit `matches`."""

    def __init__(self, reader: ScopeReader, matches: TermMatches, edge_filter: EdgeFilter) -> None:
        self._reader = reader
        self._edges = reader.edges
        self._matches = matches
        self._edge_filter = edge_filter
        self._candidate_rows = self._list_candidates()
        self._candidate_strengths = matches.compute_fact_strengths(self._candidate_rows)

    def rank_facts(self, question: str, model: QueryModel | None, count: int) -> IndexArray:
        """Return the edge rows of the `count` facts that best answer `question`, best first."""
        beams = [self._build_first_beam(question, model)]
        first_rows = beams[0].edge_rows
        first_scores = beams[0].scores.copy()
        beams[0] = self._add_similar_names(beams[0])
        for min_gain in (0, _THIRD_FACT_GAIN):
            beams.append(self._extend_paths(beams[-1], min_gain))
        # A distant answer is useless without the facts that lead to it.
        for beam, parent_beam in zip(beams[:0:-1], beams[-2::-1], strict=True):
            np.maximum.at(parent_beam.scores, beam.parents, beam.scores)

        path_rows = concatenate_indices([beam.edge_rows for beam in beams])
        edge_rows, fact_indices = np.unique(path_rows, return_inverse=True)
        own_scores = self._matches.compute_scores(self._matches.compute_fact_strengths(edge_rows))
        own_scores[edge_rows.searchsorted(first_rows)] = first_scores
        path_scores = own_scores.copy()
        np.maximum.at(path_scores, fact_indices, np.concatenate([beam.scores for beam in beams]))
        shortfalls = np.maximum(own_scores.max(initial=0) - path_scores, 0)
        leads = path_scores - own_scores
        gains = np.maximum(_PATH_FRACTION * leads, _LEADING_FRACTION * leads - shortfalls)
        scores = own_scores + gains * self._matches.context_need
        scores = round_mantissas(scores + self._compute_weight_bonuses(edge_rows))
        is_relevant = path_scores > 0
        edge_rows, scores = edge_rows[is_relevant], scores[is_relevant]

        top = self._select_top_facts(edge_rows, scores, count + _MAX_PARALLEL_TIES)
        edge_rows = edge_rows[top]
        ages = pa.array(-self._edges.get_latest_times()[edge_rows], from_pandas=True)
        facts = self._reader.snapshot.take_edges(edge_rows).add_column(0, "age", ages)
        return edge_rows[argsort_by_rank(-scores[top], facts)[:count]]

    def count_hidden_facts(self, listed_rows: IndexArray) -> int:
        """Return how many facts fail only `min_confidence`, and match as well as a listed one."""
        matches = self._matches
        scores = matches.compute_scores(self._candidate_strengths)
        listed_scores = matches.compute_scores(matches.compute_fact_strengths(listed_rows))
        min_score = max(listed_scores.min(initial=np.inf), scores.max(initial=0) / 2)
        rows = self._candidate_rows[scores >= min(min_score, scores.max(initial=0))]
        other_filter = self._edge_filter._replace(min_confidence=None)
        is_hidden = ~self._edges.evaluate_filter(rows, self._edge_filter)
        return int(np.count_nonzero(is_hidden & self._edges.evaluate_filter(rows, other_filter)))

    def _list_candidates(self) -> IndexArray:
        """Return the facts of the best-matching entities, and those whose texts have rare terms."""
        matches = self._matches
        vertices = matches.matched_vertices
        name_scores = matches.compute_scores(matches.vertex_strengths.take(vertices, axis=1))
        _, entries, _ = self._read_neighbourhoods(vertices, name_scores)
        chunks = [self._edges.edge_rows[entries]]
        text_count = 0
        for rows in sorted(filter(len, matches.matched_edge_rows), key=len):
            if text_count and text_count + len(rows) > _MAX_TEXT_CANDIDATES:
                break
            text_count += len(rows)
            if len(rows) > _MAX_TEXT_CANDIDATES:
                rows = rows[self._edges.evaluate_filter(rows, self._edge_filter)]
                weights = self._edges.compute_decayed_weights(rows)
                rows = rows[self._select_top_facts(rows, weights, _MAX_TEXT_CANDIDATES)]
            chunks.append(rows)
        return sort_unique(concatenate_indices(chunks))

    def _build_first_beam(self, question: str, model: QueryModel | None) -> _Beam:
        """Return the best single facts, each as one path to either endpoint."""
        passing = np.flatnonzero(
            self._edges.evaluate_filter(self._candidate_rows, self._edge_filter)
        )
        edge_rows = self._candidate_rows[passing]
        strengths = self._candidate_strengths.take(passing, axis=1)
        scores = self._matches.compute_scores(strengths)
        ranks = scores + self._compute_weight_bonuses(edge_rows)
        top = self._select_top_facts(edge_rows, ranks, _BEAM_WIDTH)
        bonuses = np.zeros(len(scores))
        best = top[:_MAX_RESCORED_FACTS]
        bonuses[best] = self._compute_bonuses(question, model, edge_rows[best], ranks[best])
        scores += bonuses
        top = top[np.argsort(-round_mantissas(scores[top]), kind="stable")].repeat(2)
        edge_rows = edge_rows[top]
        is_forward = np.arange(len(top)) % 2 == 0
        ends = np.where(is_forward, self._edges.targets[edge_rows], self._edges.sources[edge_rows])
        vertices = self._edges.get_vertices(ends)
        no_parents = np.full(len(top), -1)
        strengths = strengths.take(top, axis=1)
        return _Beam(edge_rows, vertices, no_parents, -bonuses[top], scores[top], strengths)

    def _extend_paths(self, beam: _Beam, min_gain: float) -> _Beam:
        """Return the best extensions by one fact of the best path to each vertex of `beam`."""
        edges = self._edges
        vertices, best_paths = np.unique(beam.vertices, return_index=True)
        # A speaker joins any two facts, so no path passes through one.
        is_passable = ~self._reader.is_speaker[vertices]
        vertices, best_paths = vertices[is_passable], best_paths[is_passable]
        frontier, entries, counts = self._read_neighbourhoods(vertices, beam.scores[best_paths])
        parents = np.repeat(best_paths[frontier], counts)
        costs = np.repeat(self._compute_vertex_costs(vertices[frontier]), counts)
        edge_rows = edges.edge_rows[entries]
        is_allowed = edges.evaluate_filter(edge_rows, self._edge_filter)
        is_allowed &= edge_rows != beam.edge_rows[parents]  # No path returns along its last fact.
        entries = entries[is_allowed]
        edge_rows = edge_rows[is_allowed]
        parents = parents[is_allowed]
        costs = costs[is_allowed] + beam.costs[parents]
        strengths = self._matches.extend_strengths(beam.strengths.take(parents, axis=1), edge_rows)
        scores = self._matches.compute_scores(strengths) - costs
        gains = scores + costs - (beam.scores + beam.costs)[parents]
        scores -= np.maximum(min_gain - gains, 0)
        paths = _Beam(edge_rows, edges.neighbours[entries], parents, costs, scores, strengths)
        return paths.select_paths(self._select_top_facts(edge_rows, scores, _BEAM_WIDTH))

    def _compute_vertex_costs(self, vertices: IndexArray) -> FloatArray:
        degrees = self._edges.indptr[vertices + 1] - self._edges.indptr[vertices]
        costs: FloatArray = _HOP_COST + _DEGREE_COST * np.log(np.maximum(degrees, 1))
        return costs

    def _compute_weight_bonuses(self, edge_rows: IndexArray) -> FloatArray:
        return _WEIGHT_BONUS * np.log1p(self._edges.compute_decayed_weights(edge_rows))

    def _read_neighbourhoods(
        self, vertices: IndexArray, scores: FloatArray
    ) -> tuple[IndexArray, IndexArray, IndexArray]:
        """Select the `vertices` with the best `scores` after their costs, within the read limits.

        Returns:
            Their indices in `vertices`, their adjacency entries, and the entry count of each.
        """
        indptr = self._edges.indptr
        priorities = round_mantissas(scores - self._compute_vertex_costs(vertices))
        selected = select_top_indices(priorities, _BEAM_WIDTH)
        degrees = indptr[vertices[selected] + 1] - indptr[vertices[selected]]
        counts = np.minimum(degrees, _MAX_READS_PER_VERTEX)
        selected_count = np.cumsum(counts).searchsorted(_MAX_READS_PER_HOP, "right")
        selected, counts = selected[:selected_count], counts[:selected_count]
        ends = np.cumsum(counts)
        entries = np.repeat(indptr[vertices[selected]] + counts - ends, counts)
        entries += np.arange(len(entries))
        for index in np.flatnonzero(counts < degrees[:selected_count]):
            start, stop = indptr[vertices[selected[index]] :][:2]
            heaviest = select_top_indices(self._edges.weights[start:stop], _MAX_READS_PER_VERTEX)
            entries[ends[index] - counts[index] : ends[index]] = start + heaviest
        return selected, entries, counts

    def _add_similar_names(self, beam: _Beam) -> _Beam:
        """Return `beam` with copies of its best paths that end at entities with similar names.

        Two names are similar if the terms of one are a subset of those of the other. An extractor
        writes "Dallas" in one fact and "Dallas, Texas" in the next. The jump has a cost too.
        """
        word_index = self._matches.word_index
        names = get_entity_names(
            self._reader.snapshot.entities, beam.vertices[:_MAX_NAME_EXPANSIONS]
        )
        terms_by_path = list(map(extract_terms, names.to_pylist()))
        term_counts = np.array(list(map(len, terms_by_path)), np.int64)
        postings = word_index.find_entities(
            hash_terms(term for terms in terms_by_path for term in terms)
        )
        # One pass serves all paths: each key encodes a path and an entity that shares a term.
        entity_count = self._reader.entity_count
        keys = [
            positions + path * entity_count
            for path, chunks in zip(
                np.repeat(np.arange(len(names)), term_counts), postings, strict=True
            )
            if sum(map(len, chunks)) <= _BEAM_WIDTH
            for positions in chunks
        ]
        unique_keys, shared_counts = np.unique(concatenate_indices(keys), return_counts=True)
        paths, positions = np.divmod(unique_keys, max(entity_count, 1))
        vertices = self._edges.get_vertices(positions)
        is_superset = shared_counts == term_counts[paths]
        is_subset = shared_counts >= word_index.count_name_words()[positions]
        is_similar = (is_superset | is_subset) & (vertices != beam.vertices[paths])
        paths = paths[is_similar]
        costs = _HOP_COST + _DEGREE_COST * np.log(np.bincount(paths)[paths])
        copies = beam.select_paths(paths)
        copies = copies._replace(
            vertices=vertices[is_similar], costs=copies.costs + costs, scores=copies.scores - costs
        )
        columns: list[Any] = [
            np.hstack([getattr(beam, name), getattr(copies, name)]) for name in _Beam._fields
        ]
        paths_with_copies = _Beam(*columns)
        order = np.argsort(-round_mantissas(paths_with_copies.scores), kind="stable")
        return paths_with_copies.select_paths(order)

    def _compute_bonuses(
        self, question: str, model: QueryModel | None, edge_rows: IndexArray, scores: FloatArray
    ) -> FloatArray:
        """Return the bonuses of `edge_rows` for their cosines and their conversations.

        A conversation is the facts with one time. Its bonus is its share of the softmax of the
        scores. Facts with equal `scores` share their mean bonus: no word of the question tells them
        apart, so the newer should come first.
        """
        total_weight = self._matches.total_weight
        bonuses = np.zeros(len(edge_rows))
        if model:
            vectors = model.embed_texts([question, *_build_sentences(self._reader, edge_rows)])
            bonuses += (
                _COSINE_BONUS * total_weight * np.maximum(vectors[1:] @ vectors[0], 0).round(4)
            )
        shares = np.exp(scores + bonuses - (scores + bonuses).max(initial=0))
        times = self._edges.get_latest_times()[edge_rows]
        _, conversations = np.unique(times, return_inverse=True)
        conversation_shares = np.bincount(conversations, shares)[conversations] / shares.sum()
        bonuses += _CONVERSATION_BONUS * total_weight * conversation_shares
        _, groups, sizes = np.unique(
            round_mantissas(scores), return_inverse=True, return_counts=True
        )
        return round_mantissas(np.bincount(groups, bonuses) / sizes)[groups]

    def _select_top_facts(
        self, edge_rows: IndexArray, scores: FloatArray, count: int
    ) -> IndexArray:
        """Return the indices of the `count` highest `scores`, best first.

        The rows depend on the input order, so ties go to the newer fact, and then by the endpoints.
        """
        scores = round_mantissas(scores)
        min_score = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
        indices = np.flatnonzero(scores >= min_score)
        rows = edge_rows[indices]
        endpoint_keys = self._edges.sources[rows].astype(np.int64) << 32 | self._edges.targets[rows]
        ages = -self._edges.get_latest_times()[rows]
        return indices[np.lexsort((endpoint_keys, ages, -scores[indices]))[:count]]


def _build_sentences(reader: ScopeReader, edge_rows: IndexArray) -> list[str]:
    """Return the source's name, the relation, the context and the target's name of each fact."""
    facts = reader.snapshot.take_edges(edge_rows)
    source_names, target_names = (
        get_entity_names(reader.snapshot.entities, facts[name].to_numpy())
        for name in ("source", "target")
    )
    relations = pc.replace_substring(facts["relation"], GENERIC_RELATION, "")
    parts = source_names, relations, facts["context"], target_names, pa.scalar(" ", TEXT)
    sentences = pc.binary_join_element_wise(*parts, null_handling="replace")
    sentences = pc.utf8_slice_codeunits(sentences, 0, _MAX_EMBEDDED_CHARACTERS)
    texts: list[str] = pc.replace_substring(sentences, "_", " ").to_pylist()
    return texts
