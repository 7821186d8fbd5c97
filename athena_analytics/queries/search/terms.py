"""The terms of a question, and how strongly each entity, fact and topic of a scope matches them.

Besides its words, a question has a term for its subject, if it says "I" or comes with entities, and
one for its time. A strength is between 0 and 1, and stored in a byte. A term's weight is its
inverse document frequency, `log(1 + facts / matches)`, where each fact counts with its squared
strength.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from athena_analytics.queries.arrays import (
    FloatArray,
    IndexArray,
    concatenate_indices,
    select_deepest_topics,
    sort_unique,
)
from athena_analytics.queries.facts import select_members
from athena_analytics.queries.indexes.names import find_by_name
from athena_analytics.queries.indexes.tokenizer import NEGATION_TERM, extract_terms
from athena_analytics.queries.indexes.words import Postings, WordIndex, hash_terms
from athena_analytics.queries.reader import ScopeReader
from athena_analytics.queries.search.model import QueryModel
from athena_analytics.queries.search.periods import RECENCY_PATTERN, find_period
from athena_analytics.queries.search.similar_words import find_synonym_matches, find_typo_matches
from athena_analytics.settings.times import SECONDS_PER_DAY
from athena_analytics.snapshot.snapshot import Snapshot

type Strengths = NDArray[np.uint8]

FULL_STRENGTH = 255

_FIRST_PERSON_PATTERN = re.compile(r"\b(?:i|me|my|mine|myself|we|our)\b", re.IGNORECASE)
# Phrases that refer to the memory itself, and so say nothing about its facts.
_FRAME_PATTERN = re.compile(
    r"\b(?:(?:we|you) (?:know|remember|recall)|(?:talk|chat|speak)\w* about|(?:we|i) discuss\w*"
    r"|what happened|(?:kinds?|types?|sorts?) of)\b",
    re.IGNORECASE,
)
# Capitalised words that do not start a sentence, or that are the whole text.
_PROPER_NAME_PATTERN = re.compile(r"(?<=[\w,] )[A-Z]\w+(?: [A-Z]\w+)*|^[A-Z]\w+(?: [A-Z]\w+)*$")
_MAX_PROPER_NAMES = 5

# A question matches nothing unless one of its words has a match of this strength.
_MIN_ANSWER_STRENGTH = 0.3
# A name's strength is scaled from this to 1 by the fraction of its words that match.
_PARTIAL_NAME_FACTOR = 0.4
# A fact matches a word with these fractions of the strength of its topic's label and members.
_LABEL_FACTOR = 0.9
_MEMBER_FACTOR = 0.4
_LONE_TOPIC_FACTOR = 0.5
# `TermMatches.context_need` by the mean size of the scope's contexts, interpolated linearly.
_CONTEXT_NEED_BY_BYTES = {35: 1, 55: 0.05}
_TOPIC_EXPONENT = 3  # A synonym or a part of a name hardly names a subject.
# The strength of "lately" for a fact of at most this many days before the scope's newest.
_RECENCY_STRENGTHS = {90: 0.3, 30: 0.6, 7: 1.0}

# These limits bound the work, whatever the size of the graph.
_MAX_WORDS = 18  # The rarest words of a question are used.
_MAX_CANDIDATE_WORDS = 64
_MAX_NAME_MATCHES = 50_000
_MAX_RECENT_FACTS = 100_000
_MAX_TOTAL_MATCHES = 2_000_000  # Rarer words go first, and then the synonyms.


class _Term(NamedTuple):
    """The `matches` of one term, as pairs of a strength and postings, by ascending strength."""

    matches: list[tuple[float, Postings]]
    is_word: bool = False
    is_repeated: bool = False


class TermMatches:
    """The matches of the t terms of `question` among the n entities and m facts of `reader`.

    Args:
        reader: The scope.
        question: The question, in natural language.
        seed_positions: Entities that the question is about.
        model: The model that finds synonyms, if any.

    Attributes:
        has_answer: Whether any fact may answer the question.
        weights: The weight of each term, divided by `FULL_STRENGTH`. Shape (t,).
        word_index: The index in which the words were looked up.
        context_need: How far a fact needs its topic and its neighbours to be understood, up to 1.
            A whole sentence names its own subject, and a bare relation does not.
        total_weight: The score of a fact that fully matches all terms.
        vertex_strengths: The strength of each vertex's names. Shape (t, n).
        matched_vertices: The vertices with any strength, in ascending order.
        matched_edge_rows: For each term, the facts whose own text or time matches it.
    """

    def __init__(
        self,
        reader: ScopeReader,
        question: str,
        seed_positions: Sequence[int],
        model: QueryModel | None,
    ) -> None:
        self._reader = reader
        self._edges = reader.edges
        self.word_index = WordIndex(reader.snapshot)
        terms = self._find_terms(question, seed_positions, model)

        self.vertex_strengths = np.zeros((len(terms), reader.entity_count), np.uint8)
        self._text_strengths = np.zeros((len(terms), len(reader.snapshot.edges)), np.uint8)
        self.matched_edge_rows: list[IndexArray] = []
        self._fill_strengths(terms)
        weights = self._compute_weights()
        self.weights = weights / FULL_STRENGTH
        self.total_weight = float(weights.sum())
        is_word = np.array([term.is_word for term in terms], np.bool_)
        self._is_word = is_word
        self.context_need = _compute_context_need(reader.snapshot)
        self._topics = reader.snapshot.get_derived_array(
            "deepest-topics", lambda: select_deepest_topics(reader.topic_paths)
        )
        self._topic_strengths = self._compute_topic_strengths(is_word)
        self._discount_partial_names(is_word)
        self._repeated_terms = np.flatnonzero([term.is_repeated for term in terms])
        self.weights = np.append(self.weights, self.weights[self._repeated_terms])

    def compute_fact_strengths(self, edge_rows: IndexArray) -> Strengths:
        """Return the best strength of each fact's text, endpoints and topic. Shape (t, rows)."""
        sources = self._edges.get_vertices(self._edges.sources[edge_rows])
        targets = self._edges.get_vertices(self._edges.targets[edge_rows])
        members = select_members(self._reader, sources, targets)
        strengths: Strengths = self._text_strengths.take(edge_rows, axis=1)
        # A topic completes a fact whose own text matches, as in "struggle with in the project".
        text_fractions = strengths[self._is_word].max(axis=0, initial=0) / np.float32(FULL_STRENGTH)
        topic_factors = _LONE_TOPIC_FACTOR + (1 - _LONE_TOPIC_FACTOR) * text_fractions**2
        topic_strengths = self._topic_strengths.take(self._topics[members], axis=1) * topic_factors
        for endpoints in (sources, targets):
            np.maximum(strengths, self.vertex_strengths.take(endpoints, axis=1), out=strengths)
        # The topic fills a share of what is missing, so the member that it is named after leads.
        missing_fractions = (FULL_STRENGTH - strengths) / np.float32(FULL_STRENGTH)
        strengths += (topic_strengths * missing_fractions).astype(np.uint8)
        return strengths

    def extend_strengths(self, path_strengths: Strengths, edge_rows: IndexArray) -> Strengths:
        """Return `path_strengths` after each path is extended by one of `edge_rows`.

        A word that the question repeats, as in "child of the child", gets a further row of
        strengths, which only the text of a second fact can fill.
        """
        repeats = np.minimum(
            path_strengths[self._repeated_terms],
            self._text_strengths[np.ix_(self._repeated_terms, edge_rows)],
        )
        strengths = np.vstack([self.compute_fact_strengths(edge_rows), repeats])
        old_rows = strengths[: len(path_strengths)]
        np.maximum(old_rows, path_strengths, out=old_rows)
        return strengths

    def compute_scores(self, strengths: Strengths) -> FloatArray:
        """Return the weighted sum of each column of `strengths`."""
        scores: FloatArray = np.einsum("t,tk->k", self.weights[: len(strengths)], strengths)
        return scores

    def _find_terms(
        self, question: str, seed_positions: Sequence[int], model: QueryModel | None
    ) -> list[_Term]:
        """Return the terms of `question` that match anything, and set `has_answer`."""
        subjects: list[IndexArray] = [np.array(seed_positions, np.int64)]
        is_speaker = self._reader.is_speaker
        if _FIRST_PERSON_PATTERN.search(question) and is_speaker[subjects[0]].all():
            subjects.append(np.flatnonzero(is_speaker))
        subject_term = _Term([(1, Postings(subjects, []))])

        decisive_terms = list(self._find_stop_word_names(question))
        period = find_period(question, self._reader.now)
        if period:
            edge_rows = self._find_facts_in_period(period.start, period.stop)
            decisive_terms.append(_Term([(1, Postings([], [edge_rows]))]))
            if not period.is_absolute:
                question = question.replace(period.expression, " ")
        question, recency_count = RECENCY_PATTERN.subn(" ", question)
        question = _FRAME_PATTERN.sub(" ", question)
        words = extract_terms(question, is_query=True)
        counts = Counter(chain.from_iterable(map(extract_terms, question.split())))
        has_negation = words.pop(NEGATION_TERM, None)
        decisive_terms += [
            term._replace(is_repeated=counts[stem] > 1)
            for stem, term in self._match_words(words, model).items()
        ]

        other_terms = [subject_term]
        if recency_count and not period:
            other_terms.append(self._match_recent_facts())
        self.has_answer = any(
            strength >= _MIN_ANSWER_STRENGTH and postings.count_rows()
            for term in (decisive_terms if words or period or decisive_terms else other_terms)
            for strength, postings in term.matches
        )
        if has_negation:
            other_terms += self._match_words({NEGATION_TERM: NEGATION_TERM}, None).values()
        return [
            term
            for term in decisive_terms + other_terms
            if any(postings.count_rows() for _, postings in term.matches)
        ]

    def _find_stop_word_names(self, question: str) -> Iterator[_Term]:
        """Yield a term for each name such as Will or The Who, which only its capitals show."""
        for name in _PROPER_NAME_PATTERN.findall(question)[:_MAX_PROPER_NAMES]:
            if not extract_terms(name) and len(
                positions := find_by_name(self._reader.snapshot, name)
            ):
                yield _Term([(1, Postings([positions], []))])

    def _find_facts_in_period(self, start: datetime, stop: datetime) -> IndexArray:
        """Return the rows of the facts that were first or last seen from `start` to `stop`."""
        is_in_period = np.zeros(len(self._reader.snapshot.edges), np.bool_)
        for times in map(self._edges.get_column, ("created", "time")):
            is_in_period |= (times >= start.timestamp()) & (times < stop.timestamp())
        return np.flatnonzero(is_in_period)

    def _match_recent_facts(self) -> _Term:
        """Return the term of "lately", from at most the `_MAX_RECENT_FACTS` newest facts."""
        times = self._edges.get_latest_times()
        rows = self._edges.list_newest_rows(_MAX_RECENT_FACTS)
        ages = (times[rows].max(initial=0) - times[rows]) / SECONDS_PER_DAY
        return _Term(
            [
                (strength, Postings([], [rows[ages <= days]]))
                for days, strength in _RECENCY_STRENGTHS.items()
            ]
        )

    def _match_words(self, words: dict[str, str], model: QueryModel | None) -> dict[str, _Term]:
        """Return the terms of the rarest `words`. The keys of both are stems."""
        stems = sorted(words, key=lambda stem: (-len(stem), stem))[:_MAX_CANDIDATE_WORDS]
        keys = hash_terms(stems)
        counts = [postings.count_rows() for postings in self.word_index.find_postings(keys)]
        order = np.argsort([count or np.inf for count in counts], kind="stable")[:_MAX_WORDS]
        strengths_by_word: dict[int, dict[int, float]] = {index: {} for index in order.tolist()}
        if model:
            indexes = [index for index in strengths_by_word if words[stems[index]].isalpha()]
            synonyms = find_synonym_matches(
                [words[stems[index]] for index in indexes], self._reader.snapshot, model
            )
            strengths_by_word.update(zip(indexes, synonyms, strict=True))
        for index, strengths in strengths_by_word.items():
            if counts[index]:
                strengths[int(keys[index])] = 1
            else:
                vocabulary = self.word_index.get_vocabulary()
                strengths.update(find_typo_matches(words[stems[index]], vocabulary))
        terms = self._read_matches(list(strengths_by_word.values()))
        return {stems[index]: term for index, term in zip(strengths_by_word, terms, strict=True)}

    def _read_matches(self, strengths_by_word: list[dict[int, float]]) -> list[_Term]:
        """Return a term for each word's strengths by key, up to `_MAX_TOTAL_MATCHES` in all."""
        candidates = [
            (strength, word_index, key)
            for word_index, strengths in enumerate(strengths_by_word)
            for key, strength in strengths.items()
        ]
        candidates.sort(key=lambda candidate: -candidate[0])
        keys = np.array([key for _, _, key in candidates], np.int64)
        terms = [_Term([], is_word=True) for _ in strengths_by_word]
        all_postings = self.word_index.find_postings(keys)
        name_counts = [sum(map(len, postings.positions)) for postings in all_postings]
        # A word of very many names is uninformative, and is used only if no other name matches.
        has_rare_name = any(0 < count <= _MAX_NAME_MATCHES for count in name_counts)
        total_count = 0
        for (strength, word_index, _), postings, name_count in zip(
            candidates, all_postings, name_counts, strict=True
        ):
            if name_count > _MAX_NAME_MATCHES:
                positions = concatenate_indices([] if has_rare_name else postings.positions)
                postings = postings._replace(positions=[positions[:_MAX_NAME_MATCHES]])
            if not total_count or total_count + postings.count_rows() <= _MAX_TOTAL_MATCHES:
                total_count += postings.count_rows()
                terms[word_index].matches.insert(0, (strength, postings))
        return terms

    def _fill_strengths(self, terms: list[_Term]) -> None:
        """Fill the strengths of vertices and texts. A stronger match overwrites a weaker one."""
        all_vertices = []
        for index, term in enumerate(terms):
            edge_chunks = []
            for strength, postings in term.matches:
                value = min(round(strength * FULL_STRENGTH), FULL_STRENGTH)
                for positions in postings.positions:
                    all_vertices.append(self._edges.get_vertices(positions))
                    self.vertex_strengths[index, all_vertices[-1]] = value
                for edge_rows in postings.edge_rows:
                    self._text_strengths[index, edge_rows] = value
                edge_chunks += postings.edge_rows
            self.matched_edge_rows.append(concatenate_indices(edge_chunks))
        self.matched_vertices = sort_unique(concatenate_indices(all_vertices))

    def _compute_weights(self) -> FloatArray:
        indptr = self._edges.indptr
        degrees = indptr[self.matched_vertices + 1] - indptr[self.matched_vertices]
        name_strengths = self.vertex_strengths.take(self.matched_vertices, axis=1)
        match_counts = np.square(name_strengths, dtype=np.int64) @ degrees
        for index, edge_rows in enumerate(self.matched_edge_rows):
            strengths = self._text_strengths[index, edge_rows]
            match_counts[index] += np.square(strengths, dtype=np.int32).sum()
        fact_count = len(self._reader.snapshot.edges)
        weights: FloatArray = np.log1p(fact_count / np.maximum(match_counts / FULL_STRENGTH**2, 1))
        return weights

    def _discount_partial_names(self, is_word: NDArray[np.bool_]) -> None:
        cells = np.ix_(np.flatnonzero(is_word), self.matched_vertices)
        strengths = self.vertex_strengths[cells]
        word_counts = np.maximum(self.word_index.count_name_words()[self.matched_vertices], 1)
        fractions = np.minimum(strengths.sum(axis=0) / FULL_STRENGTH / word_counts, 1)
        factors = _PARTIAL_NAME_FACTOR + (1 - _PARTIAL_NAME_FACTOR) * fractions
        self.vertex_strengths[cells] = strengths * factors

    def _compute_topic_strengths(self, is_word: NDArray[np.bool_]) -> Strengths:
        """Return the strength of each topic, and then 0 for no topic. Shape (t, topics + 1)."""
        vertices = self.matched_vertices[~self._reader.is_speaker[self.matched_vertices]]
        topics = self._topics[vertices]
        snapshot = self._reader.snapshot
        is_in_label = snapshot.get_derived_array(
            "label-members", lambda: _find_label_members(snapshot)
        )[vertices]
        factors = self.context_need * np.where(is_in_label, _LABEL_FACTOR, _MEMBER_FACTOR)
        strengths = np.zeros((len(is_word), len(snapshot.topics) + 1), np.uint8)
        for index in np.flatnonzero(is_word):
            fractions = self.vertex_strengths[index, vertices] / FULL_STRENGTH
            values = (FULL_STRENGTH * factors * fractions**_TOPIC_EXPONENT).astype(np.uint8)
            np.maximum.at(strengths[index], topics, values)
        strengths[:, -1] = 0
        return strengths


def _find_label_members(snapshot: Snapshot) -> NDArray[np.bool_]:
    """Return whether each entity's name is in the label of any topic."""
    label_ids = pc.list_flatten(snapshot.topics["name_ids"]).combine_chunks()
    return np.array(pc.is_in(snapshot.entities["_id"], label_ids), np.bool_)


def _compute_context_need(snapshot: Snapshot) -> float:
    def compute_mean_bytes() -> list[float]:
        return [pc.mean(pc.binary_length(snapshot.edges["context"]).fill_null(0)).as_py() or 0.0]

    [mean_bytes] = snapshot.get_derived_array("mean-context-bytes", compute_mean_bytes)
    sizes, needs = zip(*_CONTEXT_NEED_BY_BYTES.items(), strict=True)
    return float(np.interp(mean_bytes, sizes, needs))
