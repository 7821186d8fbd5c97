"""The Pregel API of ArangoDB 3.10 and 3.11. Each endpoint returns a status and a body."""

import random
from collections import Counter

from tests.support.fake_arangodb.database import Collection, generate_id
from tests.support.fake_arangodb.errors import ServerError


class Pregel:
    """The Pregel jobs of `server`. Each poll moves a job to its next state in `state_sequence`."""

    def __init__(self, server):
        self.is_supported = server.minor_version < (3, 12)
        self.jobs = {}
        self.state_sequence = ["loading", "running", "storing", "done"]
        self._server = server

    def start_job(self, server, request):
        """Run label propagation on the graph that `request` names, and return the job's id."""
        if server.minor_version >= (3, 11):
            request.user.require_access(None, "rw")
        body = request.body
        vertex_names = body.get("vertexCollections")
        edge_names = body.get("edgeCollections")
        if not (vertex_names and edge_names):
            vertex_names, edge_names = server.database.list_graph_collections(body.get("graphName"))
        vertex_collections = [server.database[name] for name in vertex_names]
        edge_collections = [server.database[name] for name in edge_names]
        shard_keys = [collection.properties.get("shardKeys") for collection in edge_collections]
        if server.is_cluster and any(keys != ["vertex"] for keys in shard_keys):
            raise ServerError(400, 10, "Edge collection needs to be sharded by shardKeyAttribute")
        params = body.get("params", {})
        edges = [(edge["_from"], edge["_to"]) for edge in _list_documents(edge_collections)]
        vertex_ids = [vertex["_id"] for vertex in _list_documents(vertex_collections)]
        labels, step_count = _propagate_labels(vertex_ids, edges, params.get("maxGSS", 500))
        job_id = generate_id()
        self.jobs[job_id] = {
            "status": {
                "id": job_id,
                "algorithm": body["algorithm"],
                "ttl": params.get("ttl", 600),
                "state": "none",
                "gss": 0,
            },
            "metrics": {
                "gss": step_count,
                "vertexCount": len(vertex_ids),
                "edgeCount": len(edges),
                "totalRuntime": 0.25,
                "computationTime": 0.125,
            },
            "states": iter(self.state_sequence),
            "labels": labels,
            "params": params,
        }
        return 200, job_id

    def list_jobs(self, server, request):
        """Return the status of every job."""
        return 200, [job["status"] for job in self.jobs.values()]

    def poll_job(self, server, request, job_id):
        """Move job `job_id` to its next state, and return its status."""
        job = self._get_job(job_id)
        status = job["status"]
        status["state"] = next(job["states"], status["state"])
        if status["state"] == "done" and "totalRuntime" not in status:
            status |= job["metrics"]
            if job["params"].get("store", True):
                for row in self.get_result(job_id, with_id=True):
                    server.database[row.pop("_id").split("/")[0]].update(row)
        return 200, status

    def cancel_job(self, server, request, job_id):
        """Move job `job_id` to the final state "canceled"."""
        job = self._get_job(job_id)
        job["status"]["state"] = "canceled"
        job["states"] = iter(())
        return 200, ""

    def get_result(self, job_id, with_id=False):
        """Return the rows of the AQL function PREGEL_RESULT: none unless job `job_id` is done."""
        job = self._get_job(str(job_id))
        if job["status"]["state"] != "done":
            return []
        field = job["params"].get("resultField", "result")
        return [
            {"_key": vertex_id.split("/")[1], field: label}
            | ({"_id": vertex_id} if with_id else {})
            for vertex_id, label in job["labels"].items()
        ]

    def _get_job(self, job_id):
        if job_id not in self.jobs:
            error_number = 1600 if self._server.minor_version < (3, 11) else 1202
            raise ServerError(404, error_number, "Execution number is invalid")
        return self.jobs[job_id]


def _list_documents(collections: list[Collection]):
    return [document for collection in collections for document in collection.list_documents()]


def _propagate_labels(vertex_ids, edges, max_steps):
    """Return each vertex's label after synchronous label propagation, and the number of steps.

    Labels travel only in the direction of `edges`. As on a server, their values differ by job.
    """
    labels = {vertex_id: index for index, vertex_id in enumerate(sorted(vertex_ids))}
    senders = {vertex_id: [vertex_id] for vertex_id in vertex_ids}
    for source, target in edges:
        if source in labels and target in labels:
            senders[target].append(source)
    step_count = 0
    previous_labels = None
    while step_count < max_steps and labels != previous_labels:
        previous_labels = labels
        labels = {}
        for vertex_id in vertex_ids:
            votes = Counter(sorted(previous_labels[sender] for sender in senders[vertex_id]))
            labels[vertex_id] = votes.most_common(1)[0][0]
        step_count += 1
    permutation = random.Random(generate_id()).sample(range(len(vertex_ids)), len(vertex_ids))
    return {vertex_id: permutation[label] for vertex_id, label in labels.items()}, step_count
