"""The latency of Athena's UPSERTs on a real ArangoDB server, alone and during a first run.

It needs the same variables as `benchmarks.arango_job`, and fails if any UPSERT fails or is lost.
"""

import argparse
import json
import random
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from arango.database import StandardDatabase

from athena_analytics.sources.demo.writer import VERTEX_COLLECTIONS
from benchmarks.arango_job import COMMANDS, create_database, load_scopes, run_command

_UPSERT = """
UPSERT {_key: @key}
INSERT {_key: @key, sources: [@chain], last_seen: @now}
UPDATE {last_seen: @now, sources: UNION_DISTINCT(OLD.sources || ["pre-provenance"], [@chain])}
IN @@collection"""
_BASELINE_SECONDS = 10


class UpsertWriter:
    """Adds a new source to one random vertex after another, without retries, as Athena does."""

    def __init__(self, database: StandardDatabase) -> None:
        self._database = database
        self._random = random.Random(0)
        self._acknowledged: set[str] = set()
        self.vertices = [
            vertex.split("/") for name in VERTEX_COLLECTIONS for vertex in database[name].ids()
        ]

    def measure_latencies(self, work: Callable[[], object]) -> list[float]:
        """Write until `work` returns, and return the seconds that each UPSERT took."""
        latencies = []
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(work)
            while not future.done():
                latencies.append(self._time_upsert())
        future.result()
        return latencies

    def count_lost_writes(self) -> int:
        """Return the number of acknowledged sources that no vertex has."""
        stored: set[str] = set()
        for name in VERTEX_COLLECTIONS:
            query = f"FOR v IN {name} FOR source IN v.sources RETURN DISTINCT source"
            stored.update(self._database.aql.execute(query))
        return len(self._acknowledged - stored)

    def _time_upsert(self) -> float:
        collection, key = self._random.choice(self.vertices)
        chain = secrets.token_hex(8)
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        bind_variables = {"@collection": collection, "key": key, "chain": chain, "now": now}
        start = time.perf_counter()
        self._database.aql.execute(_UPSERT, bind_vars=bind_variables)
        self._acknowledged.add(chain)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scopes", type=int, default=100)
    parser.add_argument("--shards", type=int, default=3)
    arguments = parser.parse_args()
    record = {}
    with create_database(arguments.shards) as (database, variables):
        load_scopes(database, arguments.scopes)
        writer = UpsertWriter(database)

        def run_job() -> None:
            record.update(json.loads(run_command(COMMANDS["athena-analytics"], variables).stdout))

        phases = {
            "Alone": writer.measure_latencies(lambda: time.sleep(_BASELINE_SECONDS)),
            "During a first run": writer.measure_latencies(run_job),
        }
        if lost_count := writer.count_lost_writes():
            raise SystemExit(f"{lost_count} acknowledged UPSERTs were lost.")
    print(f"{len(writer.vertices):,} vertices, a run of {record['timings']['total']:.1f} s\n")
    print("| UPSERTs | Count | Median ms | 99th percentile | Maximum |\n|---|--:|--:|--:|--:|")
    for name, latencies in phases.items():
        cells = " | ".join(
            f"{1000 * seconds:.0f}" for seconds in np.percentile(latencies, [50, 99, 100])
        )
        print(f"| {name} | {len(latencies):,} | {cells} |")


if __name__ == "__main__":
    main()
