"""Compares loading from ArangoDB with a plain python-arango loop, and with loading from files.

A process on loopback replays prepared cursor responses, so this measures only the client: a real
server will be slower. Each loader runs in a process of its own, and all must return the same graph.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json
from arango.client import ArangoClient
from pydantic_core import to_json

from athena_analytics.graph.edge_attributes import resolve_input_names
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.hashing import hash_ids
from athena_analytics.pipeline import wiring
from athena_analytics.pipeline.loading.graph import load_graph
from athena_analytics.runtime.progress import ignore_progress
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.settings.job import JobSettings
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.arangodb.aql import EDGE_FIELD_BY_ROLE
from athena_analytics.sources.arangodb.source import ArangoSource
from athena_analytics.sources.edges import EXPIRY_ATTRIBUTES
from athena_analytics.sources.source import Source
from athena_analytics.sources.vertex_loading import load_vertices
from benchmarks.generate import generate_planted_graph, write_export
from tests.support.fake_arangodb import FakeArangoDB, User

BATCH_SIZE = ArangoSettings.model_fields["read_batch"].default
[EDGE_COLLECTION] = Selection().edge_collections
SPAWN = multiprocessing.get_context("spawn")

# An edge's attributes, with the fields in which our query returns them.
_FIELDS = {"_from": "f", "_to": "t"} | {
    name: EDGE_FIELD_BY_ROLE[role]
    for role, name in resolve_input_names(Selection()).items()
    if role not in EXPIRY_ATTRIBUTES
}
_TIMES_AS_STRINGS = pyarrow.json.ParseOptions(
    pa.schema(dict.fromkeys(["last_seen", "created_at"], pa.string()))
)


def serve_responses(edge_count: int, directory: Path, parent: Connection) -> None:
    """Write a graph to `directory`, and serve it in the row formats of both loaders."""
    graph = generate_planted_graph(edge_count // 10, edge_count)
    write_export(graph, directory, all_attributes=True)
    ids = graph.ids.to_pylist()
    responses = {}
    documents = pyarrow.json.read_json(
        directory / f"{EDGE_COLLECTION}.jsonl", parse_options=_TIMES_AS_STRINGS
    )
    documents = documents.select(list(_FIELDS)).rename_columns(_FIELDS)
    null_expiry = dict.fromkeys(EDGE_FIELD_BY_ROLE[role] for role in EXPIRY_ATTRIBUTES)

    def prepare_responses(name: str, count: int, rows: Callable[[slice], list[Any]]) -> None:
        for number, start in enumerate(range(0, count, BATCH_SIZE), 1):
            has_more = start + BATCH_SIZE < count
            response = {
                "result": rows(slice(start, start + BATCH_SIZE)),
                "hasMore": has_more,
                "id": name,
            }
            responses[name, number] = to_json(response | {"nextBatchId": str(number + 1)})

    def handle_request(_: FakeArangoDB, request: Any) -> tuple[int, bytes]:
        if request.body:
            bind_variables = request.body["bindVars"]
            return 201, responses[
                bind_variables.get("@collection") or f"plain-{bind_variables['@plain']}", 1
            ]
        name, number = request.path.split("/")[-2:]
        return 200, responses[name, int(number)]

    with FakeArangoDB() as server:
        server.users["root"] = User()
        server.database.create_collection(EDGE_COLLECTION, is_edge_collection=True)
        prepare_responses(
            f"plain-{EDGE_COLLECTION}",
            edge_count,
            lambda row_slice: [[*e.values()] for e in documents[row_slice].to_pylist()],
        )
        keyed = documents.append_column("k", pa.array(np.arange(edge_count)).cast(pa.string()))
        prepare_responses(
            EDGE_COLLECTION,
            edge_count,
            lambda row_slice: [e | null_expiry for e in keyed[row_slice].to_pylist()],
        )
        for name in Selection().vertex_collections:
            server.database.create_collection(name)
            collection_ids = [vertex for vertex in ids if vertex.startswith(f"{name}/")]
            rows = [{"i": i, "n": f"Entity {i.split('/')[1]}", "c": None} for i in collection_ids]
            prepare_responses(
                name, len(collection_ids), [row | {"b": False, "s": 0} for row in rows].__getitem__
            )
            prepare_responses(
                f"plain-{name}",
                len(collection_ids),
                [list(row.values()) for row in rows].__getitem__,
            )
        count_response = (
            200,
            {"type": 3, "count": edge_count},
        )  # The loader chooses its options by the count.
        server.inject_fault(
            lambda *_: count_response, lambda r: r.path.endswith("/count"), times=float("inf")
        )
        server.inject_fault(
            handle_request, lambda request: request.method == "POST", times=float("inf")
        )
        parent.send(server.url)
        parent.poll(None)  # Until the parent ends.


def load_with_driver(url: str, _: Path) -> NumberedGraph:
    """Load the graph at `url` with python-arango, using the job's streaming and batch size."""
    database = ArangoClient(url).db("athena_ltm")

    def scan_collection(name: str, row: str) -> Any:
        query = f"FOR d IN @@plain RETURN {row}"
        bind_variables = {"@plain": name}
        return database.aql.execute(
            query, bind_vars=bind_variables, batch_size=BATCH_SIZE, stream=True, allow_retry=True
        )

    names = Selection().vertex_collections
    ids = sorted(
        row[0] for name in names for row in scan_collection(name, "[d._id, d.name, d.community_id]")
    )
    number = {vertex: i for i, vertex in enumerate(ids)}
    sources = []
    targets = []
    weights = []
    for source, target, weight, *_rest in scan_collection(
        EDGE_COLLECTION, f"[d.{', d.'.join(_FIELDS)}]"
    ):
        sources.append(number[source])
        targets.append(number[target])
        weights.append(weight)
    endpoints = np.array(sources, np.int32), np.array(targets, np.int32)
    return NumberedGraph(pa.array(ids, pa.large_string()), *endpoints, np.array(weights))


def load_from_arangodb(url: str, _: Path) -> NumberedGraph:
    return _load_source(ArangoSource(ArangoSettings(url=url), Selection()))


def load_from_files(_: str, directory: Path) -> NumberedGraph:
    return _load_source(wiring.open_source(JobSettings(graph=directory)))


def _load_source(source: Source) -> NumberedGraph:
    return load_graph(source, load_vertices(source, (), ignore_progress), (), ignore_progress)[0]


def measure_loader(
    load: Callable[[str, Path], NumberedGraph], url: str, directory: Path
) -> tuple[float, int, Any]:
    """Return the seconds, peak kilobytes and digest of `load`. numba's start-up is not timed."""
    hash_ids(generate_planted_graph(100, 100).to_numbered_graph().ids)
    start = time.perf_counter()
    graph = load(url, directory)
    seconds = time.perf_counter() - start
    # Unlike getrusage, this does not inherit the peak of the parent.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    pairs = graph.hashes[graph.source] * (graph.hashes[graph.target] >> np.uint64(1))
    digest = int(pairs.sum()), round(graph.weight.sum())
    return seconds, peak, digest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, default=3_000_000)
    edge_count = parser.parse_args().edges
    receiver, sender = SPAWN.Pipe()
    print(f"{edge_count // 10:,} vertices, {edge_count:,} edges\n")
    print("| Loader | Seconds | Million edges a second | Peak memory |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        SPAWN.Process(
            target=serve_responses, args=(edge_count, Path(directory), sender), daemon=True
        ).start()
        sender.close()
        url = receiver.recv()
        digests = set()
        for load in (load_from_arangodb, load_with_driver, load_from_files):
            with ProcessPoolExecutor(1, SPAWN) as pool:
                seconds, peak, digest = pool.submit(
                    measure_loader, load, url, Path(directory)
                ).result()
            digests.add(digest)
            name = load.__name__.replace("_", " ")
            speed = edge_count / seconds / 1e6
            print(f"| {name} | {seconds:.2f} | {speed:.2f} | {peak * 1024 / 1e6:.0f} MB |")
    if len(digests) != 1:
        raise SystemExit("The loaders do not agree on the graph.")


if __name__ == "__main__":
    main()
