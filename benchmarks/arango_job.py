"""The whole job on a real ArangoDB server, beside the script that it replaces.

It needs ATHENA_ANALYTICS_TEST_ARANGO_URL and the password of `root` in
ATHENA_ANALYTICS_TEST_ARANGO_PASSWORD. Each measurement creates and drops a database of its own.
"""

import argparse
import json
import os
import secrets
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import batched

from arango.client import ArangoClient
from arango.database import StandardDatabase

from athena_analytics.sources.demo.writer import (
    COLLECTIONS,
    EDGE_COLLECTION,
    VERTEX_COLLECTIONS,
    replay_chains,
)
from benchmarks.memories import generate_scopes, get_owner, read_memories
from benchmarks.processes import Measurement, measure_command

CHANGED_FRACTION = 0.03
_TIMEOUT_SECONDS = 3600
_PROGRAM = [sys.executable, "-m", "athena_analytics"]
COMMANDS = {
    "athena-analytics": [*_PROGRAM, "run", "--json"],
    "The operators' script": [sys.executable, "-m", "benchmarks.scripts.arango_operator"],
}
_VERTEX_INDEXES = (["community_id"], ["is_bridge"], ["bridge_score"], ["is_bridge", "bridge_score"])


@contextmanager
def create_database(shard_count: int) -> Iterator[tuple[StandardDatabase, dict[str, str]]]:
    """Yield a new database with Athena's collections and indexes, and variables that select it."""
    url = os.environ["ATHENA_ANALYTICS_TEST_ARANGO_URL"]
    password = os.environ.get("ATHENA_ANALYTICS_TEST_ARANGO_PASSWORD", "")
    name = f"bench_{secrets.token_hex(8)}"
    client = ArangoClient(url, request_timeout=600)
    system = client.db("_system", "root", password)
    system.create_database(name)
    try:
        database = client.db(name, "root", password)
        for collection in COLLECTIONS:
            is_edge = collection == EDGE_COLLECTION
            created = database.create_collection(collection, edge=is_edge, shard_count=shard_count)
            for fields in (["tenant_id", "user_id"], *(() if is_edge else _VERTEX_INDEXES)):
                created.add_index({"type": "persistent", "fields": fields})
        variables = {"URL": url, "DATABASE": name, "USER": "root", "PASSWORD": password}
        yield database, {f"ARANGODB_{key}": value for key, value in variables.items()}
    finally:
        system.delete_database(name)


def load_scopes(database: StandardDatabase, scope_count: int) -> None:
    for scopes in batched(generate_scopes(scope_count), 100, strict=False):
        for name in COLLECTIONS:
            database[name].import_bulk([document for scope in scopes for document in scope[name]])


def change_scopes(database: StandardDatabase, scope_count: int) -> None:
    """Store one more conversation for `CHANGED_FRACTION` of the scopes, as Athena would."""
    changed = generate_scopes(scope_count, changed_fraction=CHANGED_FRACTION)
    for before, after in zip(generate_scopes(scope_count), changed, strict=True):
        for name in COLLECTIONS if after != before else ():
            if documents := [document for document in after[name] if document not in before[name]]:
                database[name].import_bulk(documents, on_duplicate="update")


def run_command(command: list[str], variables: dict[str, str]) -> Measurement:
    return measure_command([*command], _TIMEOUT_SECONDS, **variables)


def count_vertices(database: StandardDatabase) -> int:
    """Return the number of vertices, after checking that each has a community."""
    for name in VERTEX_COLLECTIONS:
        if not database[name].find({"community_id": None}, limit=1).empty():
            raise SystemExit(f"A vertex of {name} has no community_id.")
    return sum(database[name].count() for name in VERTEX_COLLECTIONS)


def compare_first_runs(scope_count: int, shard_count: int, repeat_count: int) -> None:
    """Print the median seconds of a first run of each of COMMANDS."""
    durations: dict[str, list[float]] = {name: [] for name in COMMANDS}
    for _ in range(repeat_count):
        for name, command in COMMANDS.items():
            with create_database(shard_count) as (database, variables):
                load_scopes(database, scope_count)
                measurement = run_command(command, variables)
                vertex_count = count_vertices(database)
            durations[name].append(measurement.seconds)
            timings = json.loads(measurement.stdout)["timings"] if measurement.stdout else ""
            print(f"{name}: {measurement.seconds:.1f} s {timings}", file=sys.stderr)
    print(f"{vertex_count:,} vertices\n\n| First run | Median seconds |\n|---|--:|")
    for name, values in durations.items():
        print(f"| {name} | {statistics.median(values):.1f} |")


def measure_operation(
    name: str, arguments: list[str], database: StandardDatabase, variables: dict[str, str]
) -> None:
    """Run the command with `arguments`, and print its row of the table of operations."""
    measurement = run_command([*_PROGRAM, *arguments], variables)
    record = json.loads(database["analytics_state"].get("state")["run"])
    document_count = sum(database[collection].count() for collection in COLLECTIONS)
    received_count = record["documents_received"]
    cells = [
        name,
        f"{measurement.seconds:.1f}",
        f"{measurement.peak / 1e6:.0f} MB",
        f"{record['changed_scope_count']:,}",
        f"{received_count:,} of {document_count:,} ({received_count / document_count:.2%})",
        f"{record['documents_read']:,}",
        f"{record['written']:,}",
        f"{record['documents_written']:,}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def measure_operations(scope_count: int, shard_count: int) -> None:
    """Print the cost of a first run, and of each kind of later operation, on one database."""
    tenant, user = get_owner(0)
    owner_options = ["--tenant", tenant, "--user", user]
    with create_database(shard_count) as (database, variables):
        load_scopes(database, scope_count)
        print(
            "| Operation | Seconds | Peak memory | Scopes analysed | Rows received, of the "
            f"graph's documents | Read | Vertices written | All writes |\n|---|{'--:|' * 7}"
        )
        measure_operation("First run", ["run"], database, variables)
        change_scopes(database, scope_count)
        measure_operation(f"{CHANGED_FRACTION:.0%} changed", ["run"], database, variables)
        measure_operation("Nothing changed", ["run"], database, variables)
        for name, documents in replay_chains(read_memories()[0], tenant, user).items():
            database[name].import_bulk(documents, on_duplicate="update")
        measure_operation("Refresh of one user", ["run", *owner_options], database, variables)
        measure_operation("`forget` of one user", ["forget", *owner_options], database, variables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scopes", type=int, default=827, help="827 have 144,945 vertices")
    parser.add_argument("--shards", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--operations",
        action="store_true",
        help="measure later runs, a refresh and `forget` once, instead of comparing first runs",
    )
    arguments = parser.parse_args()
    if arguments.operations:
        measure_operations(arguments.scopes, arguments.shards)
    else:
        compare_first_runs(arguments.scopes, arguments.shards, arguments.repeats)


if __name__ == "__main__":
    main()
