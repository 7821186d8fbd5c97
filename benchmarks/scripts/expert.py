"""The job as an expert would script it: `expert.py DIR OUT.parquet THREADS`.

Arrow parses only the fields that are needed, on all threads; NetworKit finds communities; SciPy
counts bridges. Each step frees what the next does not need.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import networkit as nk
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet
from scipy import sparse


def read_collection(directory, name, **fields):
    (file,) = directory.glob(f"{name}.jsonl*")
    schema = pa.schema(fields)
    if file.stat().st_size == 0:
        return schema.empty_table()
    options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    return pyarrow.json.read_json(file, parse_options=options)


def load_graph(directory):
    """Return the ids, and the upper triangle of the undirected graph with parallel edges summed."""
    names = ("Identities", "Concepts", "Tools", "Projects")
    ids = pa.concat_tables(read_collection(directory, name, _id=pa.string()) for name in names)[
        "_id"
    ]
    edges = read_collection(
        directory, "MemoryEdges", _from=pa.string(), _to=pa.string(), weight=pa.float64()
    )
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        endpoints = pool.map(
            lambda endpoint: pc.index_in(endpoint, ids), edges.select(["_from", "_to"]).columns
        )
        u, v = (endpoint.fill_null(-1).to_numpy() for endpoint in endpoints)
    weight = edges["weight"].fill_null(1).to_numpy()
    del edges
    pa.default_memory_pool().release_unused()
    is_valid = (u >= 0) & (v >= 0) & (u != v)
    pairs = np.minimum(u, v)[is_valid], np.maximum(u, v)[is_valid]
    return ids, sparse.csr_array((weight[is_valid], pairs), shape=(len(ids), len(ids))).tocoo()


def find_communities(upper):
    graph = nk.Graph(upper.shape[0], weighted=True)
    graph.addEdges((upper.data, (upper.row.astype(np.uint64), upper.col.astype(np.uint64))))
    partition = nk.community.PLM(graph).run().getPartition()
    return np.array(partition.getVector(), np.int32)


def score_bridges(upper, labels):
    crossing = labels[upper.row] != labels[upper.col]
    u = upper.row[crossing]
    v = upper.col[crossing]
    coordinates = np.concatenate((u, v)), labels[np.concatenate((v, u))]
    shape = len(labels), labels.max() + 1
    return np.diff(sparse.csr_array((np.ones(2 * len(u), bool), coordinates), shape=shape).indptr)


def main(directory, output_path, threads):
    pa.set_cpu_count(threads)
    nk.setNumberOfThreads(threads)
    ids, upper = load_graph(directory)
    labels = find_communities(upper)
    result = {"_id": ids, "community_id": labels, "bridge_score": score_bridges(upper, labels)}
    pyarrow.parquet.write_table(pa.table(result), output_path)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
