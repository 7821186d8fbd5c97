"""Seeded graphs with planted topics and hubs, as arrays and as Athena exports.

`python -m benchmarks.generate DIR --edges 1000000` writes one, and `--later` its next version.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.graph.graph import NumberedGraph

COLLECTIONS = ("Identities", "Concepts", "Tools", "Projects")
RELATIONS = ("RELATES_TO", "USES", "WORKS_ON")
TOPIC_SIZE = 50
HUB_FRACTION = 0.05
RANDOM_FRACTION = 0.15
_MIN_TOPIC_SIZE = 10
_IMPORT_TIMES = ',"created_at":"2026-01-01T09:30:15Z","last_seen":"2026-01-01T09:30:15Z"'
_ROWS_PER_WRITE = 200_000
_START_TIMESTAMP = 1_767_225_600  # 1 January 2026.
_PERIOD_SECONDS = 90 * 86_400
_VERBS = ("asked about", "compared it with", "depends on", "is replacing", "had trouble with")


@dataclass(frozen=True)
class PlantedGraph:
    """A graph and its true topics. Vertices are numbered in the order of their ids."""

    ids: pa.Array
    source: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    topics: np.ndarray

    def to_numbered_graph(self) -> NumberedGraph:
        return NumberedGraph(self.ids, self.source, self.target, self.weight)

    def save(self, file: Path) -> None:
        ids = self.ids.to_numpy(zero_copy_only=False).astype("S")
        np.savez(file, **{**vars(self), "ids": ids})

    @classmethod
    def load(cls, file: Path) -> Self:
        with np.load(file) as arrays:
            ids = pa.array(arrays["ids"].tolist(), pa.large_string())
            return cls(**{**arrays, "ids": ids})


def generate_planted_graph(
    vertex_count: int,
    edge_count: int,
    *,
    seed: int = 0,
    hub_fraction: float = HUB_FRACTION,
    random_fraction: float = RANDOM_FRACTION,
    key_length: int = 0,
) -> PlantedGraph:
    """Return a planted-partition graph with topics of about `TOPIC_SIZE` vertices.

    `hub_fraction` of the edges point at one vertex in a thousand, by Zipf's law, `random_fraction`
    point at any vertex, and the rest stay in their topic. Parallel edges and self-loops occur.
    Weights are between 0.5 and 1. Ids and edge order are independent of the topics.
    """
    rng = np.random.default_rng(seed)
    topics = rng.integers(max(1, vertex_count // TOPIC_SIZE), size=vertex_count, dtype=np.int32)
    ids = make_ids(vertex_count, key_length)
    return PlantedGraph(
        ids, *_draw_edges(rng, topics, edge_count, hub_fraction, random_fraction), topics
    )


def generate_power_law_graph(vertex_count: int, edge_count: int, *, seed: int = 0) -> PlantedGraph:
    """Return a graph whose degrees and topic sizes follow power laws, with exponents 2.5 and 2.

    Endpoints are drawn in proportion to a vertex's expected degree, as in Chung and Lu's model.
    All but `RANDOM_FRACTION` of the edges stay in their topic.
    """
    rng = np.random.default_rng(seed)
    sizes = np.minimum(_MIN_TOPIC_SIZE * (1 + rng.pareto(1, vertex_count)), vertex_count // 50 + 1)
    ends = np.cumsum(sizes.astype(np.int64))
    # A slot is a vertex's index when the vertices are sorted by topic.
    slot_topics = np.searchsorted(ends, np.arange(vertex_count), "right").astype(np.int32)
    cumulative_degrees = np.append(0, np.cumsum(1 + rng.pareto(1.5, vertex_count)))
    topic_bounds = cumulative_degrees[np.minimum(np.append(0, ends), vertex_count)]

    def draw_slots(low: np.ndarray | float, high: np.ndarray | float) -> np.ndarray:
        return cumulative_degrees.searchsorted(rng.uniform(low, high, edge_count), "right") - 1

    sources = draw_slots(0, cumulative_degrees[-1])
    is_random = rng.random(edge_count) < RANDOM_FRACTION
    targets = draw_slots(
        np.where(is_random, 0, topic_bounds[slot_topics[sources]]),
        np.where(is_random, cumulative_degrees[-1], topic_bounds[slot_topics[sources] + 1]),
    )
    vertex_by_slot = rng.permutation(vertex_count).astype(np.int32)
    weights = rng.integers(50, 101, size=edge_count) / 100
    topics = slot_topics[np.argsort(vertex_by_slot)]
    return PlantedGraph(
        make_ids(vertex_count), vertex_by_slot[sources], vertex_by_slot[targets], weights, topics
    )


def replace_edges(
    graph: PlantedGraph, changed_fraction: float = 0.01, *, seed: int = 1
) -> PlantedGraph:
    """Return `graph` with `changed_fraction` of its edges replaced by newly drawn ones."""
    rng = np.random.default_rng([seed, 1])
    count = round(changed_fraction * len(graph.source))
    changed = rng.choice(len(graph.source), count, replace=False)
    source = graph.source.copy()
    target = graph.target.copy()
    weight = graph.weight.copy()
    source[changed], target[changed], weight[changed] = _draw_edges(
        rng, graph.topics, count, HUB_FRACTION, RANDOM_FRACTION
    )
    return replace(graph, source=source, target=target, weight=weight)


def make_ids(count: int, key_length: int = 0) -> pa.Array:
    """Return `count` sorted ids across the four collections, with keys padded to `key_length`."""
    numbers = np.arange(count)
    collections = pa.array(COLLECTIONS).take(numbers % len(COLLECTIONS))
    keys = pc.utf8_lpad(_concatenate("k", numbers * 7 + 100_003), key_length, "x")
    return _concatenate(collections, "/", keys).sort()


def write_export(
    graph: PlantedGraph,
    directory: Path,
    *,
    seed: int = 0,
    all_attributes: bool = False,
    is_imported: bool = False,
) -> Path:
    """Write one file of JSON Lines per collection, with the vertices shuffled.

    With `all_attributes`, the documents have every attribute that Athena writes. With
    `is_imported`, all edges have one time, as after an import.
    """
    directory.mkdir(parents=True, exist_ok=True)
    shuffled = graph.ids.take(np.random.default_rng(seed).permutation(len(graph.ids)))
    for name in COLLECTIONS:
        ids = shuffled.filter(pc.starts_with(shuffled, f"{name}/"))
        _write_lines(
            directory / f"{name}.jsonl",
            len(ids),
            partial(_format_vertex_lines, ids, all_attributes),
        )
    _write_lines(
        directory / "MemoryEdges.jsonl",
        len(graph.source),
        partial(_format_edge_lines, graph, all_attributes, is_imported),
    )
    return directory


def _draw_edges(
    rng: np.random.Generator,
    topics: np.ndarray,
    count: int,
    hub_fraction: float,
    random_fraction: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    vertex_count = len(topics)
    members = np.argsort(topics, kind="stable").astype(np.int32)
    sizes = np.bincount(topics)
    source = rng.integers(vertex_count, size=count, dtype=np.int32)
    source_topics = topics[source]
    target = members[(np.cumsum(sizes) - sizes)[source_topics] + rng.integers(sizes[source_topics])]

    random_values = rng.random(count)
    is_to_hub = random_values < hub_fraction
    is_random = random_values >= 1 - random_fraction
    # Each hub is in a different topic, and is the same vertex in every version of the graph.
    hubs = members[::1000]
    zipf_weights = 1 / np.arange(1, len(hubs) + 1)
    target[is_to_hub] = rng.choice(hubs, is_to_hub.sum(), p=zipf_weights / zipf_weights.sum())
    target[is_random] = rng.integers(vertex_count, size=is_random.sum())
    return source, target, rng.integers(50, 101, size=count) / 100


def _format_vertex_lines(ids: pa.Array, all_attributes: bool, rows: slice) -> pa.Array:
    ids = ids[rows]
    keys = pc.list_element(pc.split_pattern(ids, "/"), 1)
    numbers = np.arange(rows.start, rows.stop)
    return _concatenate(
        *('{"_key":"', keys, '","_id":"', ids, '","_rev":"_jX4bQ2m---","name":"Entity ', keys, '"'),
        *(_format_times(numbers, numbers + 1) if all_attributes else ()),
        "}\n",
    )


def _format_edge_lines(
    graph: PlantedGraph, all_attributes: bool, is_imported: bool, rows: slice
) -> pa.Array:
    keys = np.arange(rows.start, rows.stop)
    source = graph.ids.take(graph.source[rows])
    target = graph.ids.take(graph.target[rows])
    relations = pa.array(RELATIONS).take(keys % len(RELATIONS))
    return _concatenate(
        *('{"_key":"', keys, '","_id":"MemoryEdges/', keys, '","_from":"', source),
        *('","_to":"', target, '","relation":"', relations, '","weight":', graph.weight[rows]),
        *(
            _format_optional_attributes(keys, graph.source[rows], graph.target[rows])
            if all_attributes
            else ()
        ),
        _IMPORT_TIMES if is_imported else "",
        "}\n",
    )


def _format_optional_attributes(keys: np.ndarray, source: np.ndarray, target: np.ndarray) -> list:
    """Return the JSON fragments of the edges' confidences, contexts and times.

    Half of a vertex's edges form one conversation, and a quarter are mentioned again later.
    """
    conversation = 2 * source.astype(np.int64) + keys % 2
    last_conversation = np.where(keys % 4 == 0, conversation + 2 * 10**7, conversation)
    verbs = pa.array(_VERBS).take(keys % len(_VERBS))
    return [
        *(',"confidence":', (50 + keys * 7 % 51) / 100),
        *(',"context_nuance":"', verbs, " topic", target % 5003, " in project", source % 997, '"'),
        *_format_times(conversation, last_conversation),
    ]


def _format_times(first: np.ndarray, last: np.ndarray) -> list:
    """Return JSON fragments for `created_at` and `last_seen`, hashed from `first` and `last`."""
    seconds = np.sort(
        [_START_TIMESTAMP + numbers * 2_654_435_761 % _PERIOD_SECONDS for numbers in (first, last)],
        0,
    )
    created, seen = (pa.array(np.datetime_as_string(s.astype("datetime64[s]"))) for s in seconds)
    return [',"created_at":"', created, 'Z","last_seen":"', seen, 'Z"']


def _concatenate(*parts: str | np.ndarray | pa.Array) -> pa.Array:
    strings = [
        pa.scalar(part, pa.large_string())
        if isinstance(part, str)
        else pc.cast(part, pa.large_string())
        for part in (*parts, "")
    ]
    return pc.binary_join_element_wise(*strings)


def _write_lines(file: Path, count: int, format_lines: Callable[[slice], pa.Array]) -> None:
    with file.open("wb") as stream:
        for start in range(0, count, _ROWS_PER_WRITE):
            _, offsets, text = format_lines(
                slice(start, min(count, start + _ROWS_PER_WRITE))
            ).buffers()
            end = np.frombuffer(offsets, np.int64)[min(count - start, _ROWS_PER_WRITE)]
            stream.write(text[: int(end)])


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a generated graph as an export.")
    parser.add_argument("directory", type=Path)
    parser.add_argument("--edges", type=int, default=1_000_000)
    parser.add_argument("--vertices", type=int, help="a tenth of the edges by default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--later", action="store_true", help="with 1%% of the edges changed")
    parser.add_argument("--whole", action="store_true", help="with all of Athena's attributes")
    args = parser.parse_args()
    graph = generate_planted_graph(
        args.vertices or max(1, args.edges // 10), args.edges, seed=args.seed
    )
    write_export(
        replace_edges(graph) if args.later else graph, args.directory, all_attributes=args.whole
    )


if __name__ == "__main__":
    main()
