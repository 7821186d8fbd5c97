"""The documents that Athena's writer stores for the conversation chains of one scope.

A chain is the extractor's output for one conversation: its `time`, its `nodes` (each with `id`,
`label` and `name`) and its `edges` (each with `from`, `to`, `relation`, `context_nuance` and
`confidence`).
"""

import hashlib
import json
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

type Document = dict[str, Any]
type DocumentsByCollection = dict[str, list[Document]]

VERTEX_COLLECTIONS = ("Identities", "Concepts", "Tools", "Projects")
EDGE_COLLECTION = "MemoryEdges"
COLLECTIONS = (*VERTEX_COLLECTIONS, EDGE_COLLECTION)

_KEY_PREFIX_DIGITS = 16


def replay_chains(chains: Iterable[Document], tenant: str, user: str) -> DocumentsByCollection:
    """Return the documents of the scope of `tenant` and `user` after `chains` were written."""
    scope = f"{len(tenant.encode())}:{tenant}|{len(user.encode())}:{user}"
    prefix = f"s{hashlib.sha256(scope.encode()).hexdigest()[:_KEY_PREFIX_DIGITS]}_"
    documents: dict[str, dict[Any, Document]] = {name: {} for name in COLLECTIONS}
    for number, chain in enumerate(chains, 1):
        source = f"chain{number}"
        common = {"tenant_id": tenant, "user_id": user, "created_at": chain["time"]}
        vertex_ids = {}
        for node in chain["nodes"]:
            key = prefix + node["id"]
            vertex_ids[node["id"]] = f"{node['label']}/{key}"
            new_vertex = {"_key": key, "entity_id": node["id"], "name": node["name"], **common}
            vertex = documents[node["label"]].setdefault(key, new_vertex)
            _add_source(vertex, source, chain["time"])
        for extracted in chain["edges"]:
            if extracted["from"] not in vertex_ids or extracted["to"] not in vertex_ids:
                continue
            identity = {
                "_from": vertex_ids[extracted["from"]],
                "_to": vertex_ids[extracted["to"]],
                "relation": extracted["relation"],
            }
            edges = documents[EDGE_COLLECTION]
            new_edge = {"_key": f"{prefix}{len(edges)}", **identity, **common, "heat_score": 0.5}
            edge = edges.setdefault(tuple(identity.values()), new_edge)
            if _add_source(edge, source, chain["time"]):
                confidence = extracted["confidence"]
                edge["confidence"] = (edge.get("confidence", confidence) + confidence) / 2
                edge["weight"] = len(edge["sources"])
            edge["context_nuance"] = extracted["context_nuance"]
    return {name: list(by_key.values()) for name, by_key in documents.items()}


def write_export(directory: Path, scopes: Iterable[DocumentsByCollection]) -> Path:
    """Write the documents of `scopes` to `directory` as arangoexport does, and return it."""
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as exit_stack:
        files = {
            name: exit_stack.enter_context((directory / f"{name}.jsonl").open("w"))
            for name in COLLECTIONS
        }
        for scope in scopes:
            for name, documents in scope.items():
                for document in documents:
                    line = json.dumps({"_id": f"{name}/{document['_key']}", **document})
                    files[name].write(f"{line}\n")
    return directory


def _add_source(document: Document, source: str, time: str) -> bool:
    """Record that the chain `source` mentions `document`, and return whether it is new to it."""
    document["last_seen"] = time
    sources = document.setdefault("sources", [])
    if is_new := source not in sources:
        sources.append(source)
    return is_new
