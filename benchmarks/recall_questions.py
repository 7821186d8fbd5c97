"""Questions with known answers: made from a graph's own facts, or read from a file."""

import json
import random
import re
from collections import defaultdict
from collections.abc import Callable
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from athena_analytics.analysis.text_normalization import fold_text
from athena_analytics.snapshot.snapshot import Snapshot
from benchmarks.simulation.memory import SimulatedMemory

MAX_ANSWER_COUNT = 3  # A question with more answers than this is too easy, and is drawn again.


class Question(NamedTuple):
    """A question that is fully answered by `required_count` of its pieces of `evidence`.

    A piece is a set of edge rows, of which any one suffices.
    """

    text: str
    evidence: list[set[int]]
    required_count: int = 1

    def score_rows(self, edge_rows: list[int]) -> float:
        """Return the fraction of the required evidence that is among `edge_rows`."""
        found_count = sum(not rows.isdisjoint(edge_rows) for rows in self.evidence)
        return min(1, found_count / self.required_count)


class Facts:
    """A snapshot's entities and edges as plain lists."""

    def __init__(self, snapshot: Snapshot) -> None:
        entities = snapshot.entities.select(["_id", "name"]).to_pylist()
        self.ids = [entity["_id"] for entity in entities]
        self.names = [entity["name"] or entity["_id"] for entity in entities]
        self._words = [set(tokenize(name)) for name in self.names]
        self.edges = snapshot.edges.to_pylist()
        self.texts = [_format_fact(edge["relation"], edge["context"]) for edge in self.edges]
        self.confident = {
            row for row, e in enumerate(self.edges) if not (e["confidence"] or 1) < 0.5
        }
        self.adjacency: dict[int, list[tuple[int, int]]] = defaultdict(list)  # (row, neighbour)
        self._neighbours_by_text: dict[tuple[int, str], set[int]] = defaultdict(set)
        for row, edge in enumerate(self.edges):
            for entity_index, neighbour in permutations((edge["source"], edge["target"])):
                self.adjacency[entity_index].append((row, neighbour))
                self._neighbours_by_text[entity_index, self.texts[row]].add(neighbour)
        self.linked = list(self.adjacency)

    def list_sentences(self) -> list[str]:
        """Return each fact as its source's name, its text and its target's name."""
        return [
            f"{self.names[edge['source']]} {text} {self.names[edge['target']]}"
            for edge, text in zip(self.edges, self.texts, strict=True)
        ]

    def find_neighbours(self, entities: set[int], text: str) -> set[int]:
        """Return the neighbours of `entities` through facts with `text`, in either direction."""
        return set().union(
            *(self._neighbours_by_text.get((entity_index, text), ()) for entity_index in entities)
        )

    def find_similar_names(self, entity: int) -> list[int]:
        """Return the non-isolated entities whose words are a subset or superset of `entity`'s."""
        own_words = self._words[entity]
        return [
            entity_index
            for entity_index in self.linked
            if own_words <= self._words[entity_index] or own_words >= self._words[entity_index]
        ]

    def find_incident_rows(self, entities: set[int]) -> set[int]:
        """Return the rows of the edges incident to `entities`."""
        return {row for entity_index in entities for row, _ in self.adjacency[entity_index]}


def tokenize(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", fold_text(text))


def draw_questions(
    make_question: Callable[[random.Random], Question | None], count: int, seed: int
) -> list[Question]:
    """Return up to `count` questions from `make_question`, skipping its None results."""
    rng = random.Random(seed)
    candidates = (make_question(rng) for _ in range(1000 * count))
    return [question for _, question in zip(range(count), filter(None, candidates), strict=False)]


def make_single_fact_question(facts: Facts, rng: random.Random) -> Question | None:
    """Return a question for one fact, by an endpoint and its text. Hubs are drawn most often."""
    row = rng.randrange(len(facts.edges))
    entity_index = facts.edges[row][rng.choice(("source", "target"))]
    text = facts.texts[row]
    relevant_rows = {row for row, _ in facts.adjacency[entity_index] if facts.texts[row] == text}
    return Question(f"What {text} {facts.names[entity_index]}?", [relevant_rows])


def make_chain_question(
    hops: int, facts: Facts, rng: random.Random, *, is_paraphrased: bool = False
) -> Question | None:
    """Return a question for the end of a chain of `hops` facts, or None if it is too easy.

    People seldom use the stored words, so with `is_paraphrased` half of the hops have another
    fact's text, and each has a distractor word. An extractor names one thing in several ways, so
    such a chain may also continue from one of an entity's `find_similar_names`.
    """
    start = entity_index = rng.choice(facts.linked)
    answers = {start}
    visited = set()
    text = facts.names[start]
    for hop in range(hops):
        if is_paraphrased and hop and rng.random() < 0.3:
            entity_index = rng.choice(facts.find_similar_names(entity_index))
            answers = {entity_index}
        row, entity_index = rng.choice(facts.adjacency[entity_index])
        visited |= answers
        answers = facts.find_neighbours(answers, facts.texts[row]) - visited
        wording = (
            rng.choice(facts.texts) if is_paraphrased and rng.random() < 0.5 else facts.texts[row]
        )
        distractor = rng.choice(tokenize(rng.choice(facts.names)) or [""]) if is_paraphrased else ""
        text = f"the {distractor} {wording} of {text}"
        if entity_index not in answers or len(answers) > 10 * MAX_ANSWER_COUNT:
            return None
    if len(answers) > MAX_ANSWER_COUNT or answers & {
        neighbour for _, neighbour in facts.adjacency[start]
    }:
        return None
    return Question(f"What is {text}?", [facts.find_incident_rows(answers)])


def make_intersection_question(facts: Facts, rng: random.Random) -> Question | None:
    """Return a question for the common neighbours of two hubs, or None."""
    incident = facts.adjacency[rng.choice(facts.linked)]
    endpoints = [(facts.texts[row], neighbour) for row, neighbour in rng.choices(incident, k=2)]
    first, second = (facts.find_neighbours({neighbour}, text) for text, neighbour in endpoints)
    if min(len(first), len(second)) < 50 or len(first & second) > MAX_ANSWER_COUNT:
        return None
    conditions = " and ".join(f"{text} {facts.names[neighbour]}" for text, neighbour in endpoints)
    return Question(f"Who has {conditions}?", [facts.find_incident_rows(first & second)])


def make_context_question(facts: Facts, rng: random.Random) -> Question | None:
    """Return a question made of three long words of a fact's context that are in neither name."""
    row = rng.randrange(len(facts.edges))
    endpoints = " ".join(
        facts.names[facts.edges[row][endpoint]] for endpoint in ("source", "target")
    )
    own_words = sorted(
        {word for word in tokenize(facts.texts[row]) if len(word) > 4} - {*tokenize(endpoints)}
    )
    if len(own_words) < 3:
        return None
    return Question(f"What do we know about {' '.join(rng.sample(own_words, 3))}?", [{row}])


def make_subject_question(
    memory: SimulatedMemory, facts: Facts, rng: random.Random
) -> Question | None:
    """Return a question for a person's struggles or interests within one subject, or None."""
    phrases = {"STRUGGLES_WITH": "struggle with", "EXPRESSED_INTEREST": "take an interest in"}
    edge = rng.choice(facts.edges)
    subjects = memory.projects_by_vertex[facts.ids[edge["target"]]]
    if edge["relation"] not in phrases or len(subjects) != 1:
        return None
    relevant_rows = {
        row
        for row, neighbour in facts.adjacency[edge["source"]]
        if facts.edges[row]["relation"] == edge["relation"]
        and row in facts.confident
        and subjects <= memory.projects_by_vertex[facts.ids[neighbour]]
    }
    subject = rng.choice([min(subjects), rng.choice(min(subjects).split())])  # Whole, or one word.
    text = f"What does {facts.names[edge['source']]} {phrases[edge['relation']]} in the {subject}?"
    evidence = [{row} for row in relevant_rows]
    return Question(text, evidence, min(len(evidence), 10)) if evidence else None


def read_questions(facts: Facts, file: Path) -> list[Question]:
    """Return the questions in the JSON Lines `file`. A name matches if it contains an answer."""
    names = [f" {' '.join(tokenize(name))} " for name in facts.names]
    questions = []
    for line in map(json.loads, file.read_text().splitlines()):
        phrases = [f" {' '.join(tokenize(answer))} " for answer in line["answers"]]
        matching_entities = {
            entity_index
            for entity_index, name in enumerate(names)
            if any(p in name for p in phrases)
        }
        questions.append(Question(line["question"], [facts.find_incident_rows(matching_entities)]))
    return questions


def make_turn_questions(facts: Facts, items: list[dict]) -> list[Question]:
    """Return a question for each of `items`, whose evidence is the facts that cite its `turns`."""
    rows_by_turn = defaultdict(set)
    for row, edge in enumerate(facts.edges):
        for turn in (edge["sources"] or "").split(","):
            rows_by_turn[turn].add(row)
    return [
        Question(item["question"], [rows_by_turn[turn] for turn in turns], len(turns))
        for item in items
        if (turns := set(item["turns"]))
    ]


def read_evidence_questions(facts: Facts, file: Path) -> list[Question]:
    """Return the questions in `file`, whose evidence is triples of entity ids and a relation."""
    entity_ids = [entity_id.partition("_")[2] for entity_id in facts.ids]
    rows_by_triple = defaultdict(set)
    for row, edge in enumerate(facts.edges):
        triple = entity_ids[edge["source"]], edge["relation"], entity_ids[edge["target"]]
        rows_by_triple[triple].add(row)
    return [
        Question(
            line["question"],
            [rows_by_triple[tuple(triple)] for triple in line["evidence"]],
            len(line["evidence"]),
        )
        for line in map(json.loads, file.read_text().splitlines())
    ]


def _format_fact(relation: str | None, context: str | None) -> str:
    relation_text = "" if relation in (None, "RELATES_TO") else relation.replace("_", " ").lower()
    return f"{relation_text} {context or ''}".strip()
