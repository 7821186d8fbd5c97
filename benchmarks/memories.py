"""A graph of Athena's shape: model-extracted conversations, replayed as many users.

Each input file has one conversation chain per line, with its `time`, `nodes` and `edges`.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from athena_analytics.sources.demo.users import load_demo_users
from athena_analytics.sources.demo.writer import (
    VERTEX_COLLECTIONS,
    Document,
    DocumentsByCollection,
    replay_chains,
)

USERS_PER_TENANT = 50


def list_memory_files() -> list[Path]:
    """List the memories in `data/memories` of the public data."""
    directory = Path(os.environ.get("ATHENA_ANALYTICS_TEST_DATA", "."), "data", "memories")
    return [file for file in sorted(directory.glob("*.jsonl")) if len(file.suffixes) == 1]


def read_memories() -> list[list[Document]]:
    """Return the chains of each memory."""
    if not (files := list_memory_files()):
        raise SystemExit("There are no memories to replay; set ATHENA_ANALYTICS_TEST_DATA.")
    return [[json.loads(line) for line in file.read_text().splitlines()] for file in files]


def get_owner(scope_index: int) -> tuple[str, str]:
    """Return the tenant and user of a scope. The same user ids occur in every tenant."""
    tenant_index, user_index = divmod(scope_index, USERS_PER_TENANT)
    return f"t{tenant_index}", f"u{user_index}"


def generate_scopes(scope_count: int, *, changed_fraction: float = 0) -> Iterator[dict[str, Any]]:
    """Yield the documents of each scope. Only `changed_fraction` of them have their last chain."""
    memories = read_memories()
    for index in range(scope_count):
        chains = memories[index % len(memories)]
        is_changed = int((index + 1) * changed_fraction) > int(index * changed_fraction)
        yield replay_chains(chains if is_changed else chains[:-1], *get_owner(index))


class LabelledMemory(NamedTuple):
    """The `chains` of one scope, and the model-labelled `subjects` of its vertices by `_id`."""

    name: str
    chains: list[Document]
    subjects: dict[str, list[str]]

    def replay(self, chain_count: int | None = None) -> DocumentsByCollection:
        """Return the documents after the first `chain_count` chains, or after all."""
        return replay_chains(self.chains[:chain_count], "", "")

    def get_true_subjects(self) -> dict[str, str]:
        """Return the subject of each stored vertex that has exactly one, by `_id`."""
        documents = self.replay()
        subjects_by_id = {
            f"{name}/{vertex['_key']}": self.subjects.get(f"{name}/{vertex['entity_id']}", [])
            for name in VERTEX_COLLECTIONS
            for vertex in documents[name]
        }
        return {id_: subjects[0] for id_, subjects in subjects_by_id.items() if len(subjects) == 1}


def read_labelled_memories(directory: Path) -> list[LabelledMemory]:
    """Return each memory `NAME.jsonl` in `directory` that has a `NAME.subjects.json`."""
    memories = []
    for subjects_file in sorted(directory.glob("*.subjects.json")):
        name = subjects_file.name.removesuffix(".subjects.json")
        lines = (directory / f"{name}.jsonl").read_text().splitlines()
        subjects = json.loads(subjects_file.read_text())
        memories.append(LabelledMemory(name, list(map(json.loads, lines)), subjects))
    return memories


def load_demo_memories() -> list[LabelledMemory]:
    """Return the memories of the demo's users."""
    return [LabelledMemory(user.user, user.chains, user.subjects) for user in load_demo_users()]
