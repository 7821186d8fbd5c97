"""Compares how often `recall`, Athena's search, BM25, dense and hybrid search retrieve the answer.

`python -m benchmarks.recall` asks questions that it makes from the simulation. With `--data DIR` it
adds conversations and public graphs, with their questions.
"""

import argparse
import gzip
import json
import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from Stemmer import Stemmer

from athena_analytics.analysis.embeddings import load_model
from athena_analytics.interfaces.python.job import run_job
from athena_analytics.pipeline import wiring
from athena_analytics.queries.arrays import select_top_indices
from athena_analytics.queries.facts import DEFAULT_MIN_CONFIDENCE
from athena_analytics.queries.indexes.edges import EdgeFilter
from athena_analytics.queries.reader import ScopeReader
from athena_analytics.queries.recall import rank_facts
from athena_analytics.settings.embeddings import DEFAULT_MODEL
from athena_analytics.settings.job import JobSettings
from athena_analytics.sources.demo.writer import write_export
from benchmarks import recall_questions
from benchmarks.memories import read_labelled_memories
from benchmarks.recall_questions import Facts, Question, tokenize
from benchmarks.simulation.memory import SimulatedMemory

# The numbers of top-ranked facts at which recall is measured.
SMALL_CUTOFF = 10
LARGE_CUTOFF = 50

Method = Callable[[str], list[int]]  # Returns the edge rows for a question, the best first.
Scorer = Callable[[str], np.ndarray]  # Returns the score of each edge row for a question.


class Trial(NamedTuple):
    """Questions about one graph. Trials with one `name` are reported together."""

    name: str
    reader: ScopeReader
    facts: Facts
    questions: list[Question]


def make_recall_method(reader: ScopeReader) -> Method:
    edge_filter = EdgeFilter(min_confidence=DEFAULT_MIN_CONFIDENCE)
    return lambda text: rank_facts(reader, text, [], edge_filter, LARGE_CUTOFF).edge_rows.tolist()


def make_athena_method(facts: Facts) -> Method:
    """Return Athena's search: five entities per long word, then their heaviest nearby facts."""
    names = [name.lower() for name in facts.names]

    def retrieve(text: str) -> list[int]:
        nearby = set()
        for word in (word for word in tokenize(text) if len(word) > 3):
            for start in [index for index, name in enumerate(names) if word in name][:5]:
                nearby |= {start, *(neighbour for _, neighbour in facts.adjacency[start])}
        rows = sorted(facts.find_incident_rows(nearby) & facts.confident)
        return sorted(rows, key=lambda row: -facts.edges[row]["weight"])

    return retrieve


def make_bm25_scorer(facts: Facts) -> Scorer:
    """Return BM25 on the stems of each fact's names, relation and context."""
    stemmer = Stemmer("english")
    postings = defaultdict(list)
    lengths = np.zeros(len(facts.edges))
    for row, sentence in enumerate(facts.list_sentences()):
        term_counts = Counter(stemmer.stemWords(tokenize(sentence)))
        lengths[row] = term_counts.total()
        for term, count in term_counts.items():
            postings[term].append((row, count))
    arrays = {term: np.transpose(pairs) for term, pairs in postings.items()}
    norms = 0.3 + 0.9 * lengths / lengths.mean()

    def score_facts(text: str) -> np.ndarray:
        scores = np.zeros(len(lengths))
        for term in sorted(arrays.keys() & stemmer.stemWords(tokenize(text))):
            rows, counts = arrays[term]
            idf = math.log(1 + len(lengths) / (len(rows) + 0.5))
            scores[rows] += idf * counts / (counts + norms[rows])
        return scores

    return score_facts


def make_dense_scorer(facts: Facts) -> Scorer:
    """Return the cosine of the question and each fact's sentence, under our own model."""
    model = load_model(DEFAULT_MODEL)
    vectors = model.encode(facts.list_sentences())
    return lambda text: vectors @ model.encode([text])[0]


def make_peer_methods(facts: Facts) -> dict[str, Method]:
    """Return the peers by name. The hybrid adds both scores, each divided by its maximum."""
    score_by_bm25 = make_bm25_scorer(facts)
    score_by_cosine = make_dense_scorer(facts)
    rows = np.array(sorted(facts.confident))

    def score_by_both(text: str) -> np.ndarray:
        both_scores = score_by_bm25(text), score_by_cosine(text)
        return sum(scores / max(scores.max(), 1e-9) for scores in both_scores)

    def to_method(score_facts: Scorer) -> Method:
        return lambda text: rows[select_top_indices(score_facts(text)[rows], LARGE_CUTOFF)].tolist()

    return {
        "Athena": make_athena_method(facts),
        "BM25": to_method(score_by_bm25),
        "Dense": to_method(score_by_cosine),
        "Hybrid": to_method(score_by_both),
    }


def measure_recall(method: Method, questions: list[Question]) -> np.ndarray:
    """Return the recall of `method` on each of `questions`, at both cutoffs."""
    return np.array(
        [
            [question.score_rows(rows[:count]) for count in (SMALL_CUTOFF, LARGE_CUTOFF)]
            for question in questions
            for rows in [method(question.text)]
        ]
    )


def run_and_open(graph: Path, state: Path, **settings: object) -> ScopeReader:
    """Run the job on `graph`, and return a reader of its result in `state`."""
    run_job(graph, state, **settings)
    return ScopeReader(wiring.open_storage(JobSettings.from_environment(state=state)))


def generate_conversation_trials(directory: Path, data: Path) -> Iterator[Trial]:
    """Yield LoCoMo's conversations, and each memory that has first-person questions."""
    for file in sorted(data.glob("locomo/*.json.gz")):
        conversation = json.loads(gzip.decompress(file.read_bytes()))
        graph = directory / f"{file.name}.parquet"
        rows = [
            fact | {"last_seen": fact["time"], "sources": ",".join(fact["turns"])}
            for fact in conversation["facts"]
        ]
        columns = ["source", "target", "context", "last_seen", "sources"]
        pq.write_table(pa.Table.from_pylist(rows).select(columns), graph)
        reader = run_and_open(graph, directory / f"{file.name}.db")
        facts = Facts(reader.snapshot)
        questions = recall_questions.make_turn_questions(facts, conversation["questions"])
        yield Trial("LoCoMo", reader, facts, questions)
    for memory in read_labelled_memories(data / "memories"):
        file = data / "memories" / f"{memory.name}.questions.jsonl"
        if file.exists():
            graph = write_export(directory / memory.name, [memory.replay()])
            asked_at = datetime.fromisoformat(memory.chains[-1]["time"]) + timedelta(days=1)
            reader = run_and_open(graph, directory / f"{memory.name}.db", as_of=asked_at)
            facts = Facts(reader.snapshot)
            questions = recall_questions.read_evidence_questions(facts, file)
            yield Trial("first-person questions", reader, facts, questions)


def generate_trials(directory: Path, data: Path | None, count: int, seed: int) -> Iterator[Trial]:
    """Yield `count` generated questions of each kind, and MuSiQue's own."""
    memory = SimulatedMemory(days=90, seed=seed)
    kinds = {
        "memory": {"a person in a subject": partial(recall_questions.make_subject_question, memory)}
    }
    graphs = {"memory": memory.write_collections(directory / "memory")}
    if data:
        podcasts = data / "extracted/lightrag-podcasts.graphml.gz"
        graphs |= {"codex": data / "codex", "podcasts": podcasts, "musique": data / "musique"}
        chains = {
            "three hops": partial(recall_questions.make_chain_question, 3),
            "two hops, loosely worded": partial(
                recall_questions.make_chain_question, 2, is_paraphrased=True
            ),
        }
        kinds["codex"] = chains | {"two conditions": recall_questions.make_intersection_question}
        kinds["musique"] = {"one fact": recall_questions.make_single_fact_question} | chains
        kinds["podcasts"] = {"no name": recall_questions.make_context_question}
    for name, graph in graphs.items():
        reader = run_and_open(graph, directory / f"{name}.db")
        facts = Facts(reader.snapshot)
        for kind, make_question in kinds[name].items():
            yield Trial(
                f"{name}: {kind}",
                reader,
                facts,
                recall_questions.draw_questions(partial(make_question, facts), count, seed),
            )
        if name == "musique":
            questions = recall_questions.read_questions(
                facts, data / "extracted/musique-questions.jsonl"
            )
            yield Trial("musique: people's questions", reader, facts, questions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a directory with codex, musique and extracted")
    parser.add_argument("--questions", type=int, default=100, help="of each generated kind")
    parser.add_argument("--seed", type=int, default=2)
    args = parser.parse_args()
    print(f"Percent answered by {SMALL_CUTOFF} / {LARGE_CUTOFF} facts")
    with tempfile.TemporaryDirectory() as directory:
        trials = chain(
            generate_conversation_trials(Path(directory), args.data) if args.data else (),
            generate_trials(Path(directory), args.data, args.questions, args.seed),
        )
        for name, group in groupby(trials, lambda trial: trial.name):
            recalls = defaultdict(list)
            for trial in group:
                methods = make_peer_methods(trial.facts) | {
                    "recall": make_recall_method(trial.reader)
                }
                for method_name, method in methods.items():
                    recalls[method_name] += measure_recall(method, trial.questions).tolist()
            cells = (
                "{} {:.0f} / {:.0f}".format(method_name, *100 * np.mean(rows, axis=0))
                for method_name, rows in recalls.items()
            )
            print(f"{name} ({len(recalls['recall'])})", *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
