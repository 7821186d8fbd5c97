"""The demo's users, whose conversations are in `data/`.

A file lists the user's entities by subject and collection, and then the conversations. Each line of
a conversation is `source | predicate | target`. A predicate in upper case is a relation. Any other
is the `context_nuance` of a `RELATES_TO` edge.
"""

import re
import tomllib
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
from typing import Any

from athena_analytics.sources.demo.writer import Document, replay_chains, write_export

DAY_COUNT = 90

_DATA_DIRECTORY = Path(__file__).parent / "data"
_CONFIDENCE = 0.9
_TIME_OF_DAY = time(18, 30)


@dataclass(frozen=True)
class DemoUser:
    """One scope of the demo.

    Attributes:
        chains: The conversations, in the form that `replay_chains` takes.
        subjects: The model-labelled subjects of each entity, by `collection/entity_id`.
    """

    tenant: str
    user: str
    chains: list[Document]
    subjects: dict[str, list[str]]


def load_demo_users(day_count: int = DAY_COUNT) -> list[DemoUser]:
    """Return the users with their first `day_count` days. Day `DAY_COUNT` is today."""
    return [
        _parse_user(tomllib.loads(path.read_text(encoding="utf-8")), day_count)
        for path in sorted(_DATA_DIRECTORY.glob("*.toml"))
    ]


def write_demo_graph(directory: Path, day_count: int = DAY_COUNT) -> Path:
    """Write the graph after `day_count` days to `directory` as an export, and return it."""
    users = load_demo_users(day_count)
    return write_export(
        directory, (replay_chains(user.chains, user.tenant, user.user) for user in users)
    )


def _parse_user(data: dict[str, Any], day_count: int) -> DemoUser:
    nodes_by_name = {}
    subjects: dict[str, list[str]] = defaultdict(list)
    for subject, names_by_collection in [(None, data["unassigned"]), *data["subjects"].items()]:
        for collection, names in names_by_collection.items():
            for name in names:
                entity_id = re.sub(r"[^a-z0-9]+", "_", name.lower())
                nodes_by_name[name] = {"id": entity_id, "label": collection, "name": name}
                subjects[f"{collection}/{entity_id}"] += [subject] if subject else []
    chains = [
        _parse_chain(conversation, nodes_by_name)
        for conversation in data["conversations"]
        if conversation["day"] <= day_count
    ]
    return DemoUser(data["tenant"], data["user"], chains, dict(subjects))


def _parse_chain(conversation: dict[str, Any], nodes_by_name: dict[str, Document]) -> Document:
    nodes = []
    edges = []
    for line in conversation["facts"].splitlines():
        source_name, predicate, target_name = line.split(" | ")
        source = nodes_by_name[source_name]
        target = nodes_by_name[target_name]
        nodes += [source, target]
        edges.append(
            {
                "from": source["id"],
                "to": target["id"],
                "relation": predicate if predicate.isupper() else "RELATES_TO",
                "context_nuance": "" if predicate.isupper() else predicate,
                "confidence": _CONFIDENCE,
            }
        )
    day = datetime.now(UTC).date() - timedelta(days=DAY_COUNT - conversation["day"])
    timestamp = f"{datetime.combine(day, _TIME_OF_DAY):%Y-%m-%dT%H:%M:%SZ}"
    return {"time": timestamp, "nodes": nodes, "edges": edges}
