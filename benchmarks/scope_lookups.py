"""Times each look-up over HTTP on a result of Athena's shape.

Every request is on a new connection. It is sent twice: the scope is not in the service's cache the
first time, and is the second time. The results of different sizes take turns, so that the machine's
drift affects all alike.
"""

import random
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from athena_analytics import open_result
from athena_analytics.sources.demo.writer import write_export
from benchmarks import memories
from benchmarks.processes import BenchmarkError, measure_command
from benchmarks.report import CHANGED_FRACTION, format_scope_count
from tests.support.cli import CLI_COMMAND
from tests.support.service import ServiceProcess

_SAMPLE_SIZE = 30
_EXTRA_SCOPE_COUNT = 16  # One for each look-up. They are not sampled, and are forgotten in turn.
_RUN_TIMEOUT_SECONDS = 1800

type Request = tuple[str, dict[str, Any]]  # A route and its parameters.


def time_lookups(directory: Path, scope_counts: Sequence[int]) -> Iterator[dict[str, Any]]:
    """Yield each look-up's uncached and cached median, and its first time after a run."""
    states = {count: _run_job_twice(directory / str(count), count) for count in scope_counts}
    samples = {count: _sample_requests(state, count) for count, state in states.items()}
    with ExitStack() as exit_stack:
        services = {
            n: exit_stack.enter_context(ServiceProcess("--state", s)) for n, s in states.items()
        }
        for name_index, name in enumerate(samples[scope_counts[0]][0]):
            seconds = defaultdict(list)
            cached_seconds = defaultdict(list)
            for count, state in states.items():
                # Like a run, this stores a new catalogue, which empties the service's cache.
                open_result(state).forget(*memories.get_owner(count + name_index))
                seconds[count].append(_time_request(services[count], samples[count][0][name]))
            for index in range(1, _SAMPLE_SIZE):
                for count, service in services.items():
                    requests = samples[count][index % len(samples[count])]
                    seconds[count].append(_time_request(service, requests[name]))
                    cached_seconds[count].append(_time_request(service, requests[name]))
            for count, (first, *others) in seconds.items():
                row: dict[str, Any] = {
                    "part": "lookup",
                    "case": format_scope_count(count),
                    "contender": name,
                }
                row["cached"] = statistics.median(cached_seconds[count])
                yield row | {"seconds": statistics.median(others), "first": first}


def _run_job_twice(directory: Path, scope_count: int) -> Path:
    graph = directory / "graph"
    state = directory / "state.db"
    for fraction in (0, CHANGED_FRACTION):
        write_export(
            graph,
            memories.generate_scopes(scope_count + _EXTRA_SCOPE_COUNT, changed_fraction=fraction),
        )
        run = [*CLI_COMMAND, "run", "--graph", graph, "--state", state, "--stage", "pagerank"]
        measure_command(run, _RUN_TIMEOUT_SECONDS)
    return state


def _sample_requests(state: Path, scope_count: int) -> list[dict[str, Request]]:
    """Return a request of each kind for each of some scopes. Each memory has an equal share."""
    rng = random.Random(0)
    result = open_result(state)
    memory_count = len(memories.list_memory_files())
    groups = range(scope_count // memory_count)
    samples = []
    for offset, group in enumerate(rng.sample(groups, min(_SAMPLE_SIZE, len(groups)))):
        tenant, user = memories.get_owner(group * memory_count + offset % memory_count)
        entities = result.table(tenant=tenant, user=user).to_pylist()
        requests = _make_requests(*rng.sample(entities, 2))
        owner = {"tenant": tenant, "user": user}
        samples.append({name: (route, query | owner) for name, (route, query) in requests.items()})
    return samples


def _make_requests(entity: dict[str, Any], other: dict[str, Any]) -> dict[str, Request]:
    id_ = entity["_id"]
    topic_id = entity["community_id"]
    return {
        "recall": ("/recall", {"text": f"What did we say about {entity['name']}?"}),
        "find": ("/find", {"text": entity["name"]}),
        "entity": (f"/entities/{id_}", {}),
        "neighbours": ("/neighbours", {"id": id_}),
        "related": ("/related", {"ids": id_}),
        "path": ("/path", {"source": id_, "target": other["_id"]}),
        "top": ("/top", {"stage": "pagerank"}),
        "communities": ("/communities", {}),
        "community": (f"/communities/{topic_id}", {}),
        "members": (f"/communities/{topic_id}/members", {}),
        "bridges": ("/bridges", {}),
        "changes": ("/changes", {}),
        "history": ("/history", {"id": topic_id}),
        "duplicates": ("/duplicates", {}),
        "overview": ("/overview", {}),
        "scopes": ("/scopes", {}),
    }


def _time_request(service: ServiceProcess, request: Request) -> float:
    route, parameters = request
    start = time.perf_counter()
    response = service.get(route, params=parameters)
    seconds = time.perf_counter() - start
    if not response.ok:
        raise BenchmarkError(f"{response.url} answered {response.text[:500]}")
    return seconds
