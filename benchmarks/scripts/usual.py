"""The job as it is usually scripted: `usual.py DIR OUT.jsonl THREADS`. It uses one thread."""

import gzip
import json
import random
import sys
from pathlib import Path

import igraph


def read_documents(directory, name):
    (file,) = directory.glob(f"{name}.jsonl*")
    with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as lines:
        yield from map(json.loads, lines)


def main(directory, output_path):
    index_by_id = {}
    for name in ("Identities", "Concepts", "Tools", "Projects"):
        for vertex in read_documents(directory, name):
            index_by_id[vertex["_id"]] = len(index_by_id)
    edges = []
    weights = []
    for edge in read_documents(directory, "MemoryEdges"):
        if edge["_from"] in index_by_id and edge["_to"] in index_by_id:
            edges.append((index_by_id[edge["_from"]], index_by_id[edge["_to"]]))
            weights.append(edge.get("weight", 1))

    random.seed(0)
    graph = igraph.Graph(len(index_by_id), edges)
    labels = graph.community_label_propagation(weights=weights).membership

    with output_path.open("w") as lines:
        for vertex, v in index_by_id.items():
            score = len({labels[u] for u in graph.neighbors(v)} - {labels[v]})
            row = {"_id": vertex, "community_id": labels[v], "bridge_score": score}
            lines.write(json.dumps(row) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
