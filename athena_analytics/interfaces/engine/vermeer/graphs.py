"""Listing and deleting graphs, and looking at their vertices and edges."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from flask import Blueprint
from pydantic import BaseModel, Field

from athena_analytics.algorithms.catalogue.fields import Direction
from athena_analytics.algorithms.support.inputs import find_vertex
from athena_analytics.analysis.schemas import TEXT
from athena_analytics.errors import ErrorCode, UsageError
from athena_analytics.interfaces.engine.core import Workspace
from athena_analytics.interfaces.engine.vermeer.responses import TaskInfo, show_graph
from athena_analytics.interfaces.engine.vermeer.values import as_text
from athena_analytics.interfaces.web.inputs import read_body, read_query

Reply = dict[str, Any]


class _CreateGraphBody(BaseModel):
    name: str


class _EdgesQuery(BaseModel):
    vertex_id: str
    direction: Direction = "both"


class _VerticesBody(BaseModel):
    vertices: list[str] = Field(min_length=1, max_length=10_000)


def graph_routes(space: Workspace[TaskInfo]) -> Blueprint:
    routes = Blueprint("graphs", __name__, url_prefix="/graphs")

    @routes.get("")
    def graphs() -> Reply:
        return {"errcode": 0, "graphs": [show_graph(entry) for entry in space.entries()]}

    @routes.post("/create")
    def create() -> Reply:
        read_body(_CreateGraphBody)  # As in Vermeer, it is a load that makes a graph.
        return {"errcode": 0}

    @routes.get("/<name>")
    def graph(name: str) -> Reply:
        return {"errcode": 0, "graph": show_graph(space.entry(name))}

    @routes.delete("/<name>")
    def delete(name: str) -> Reply:
        with space.lock:
            jobs = [job for job in space.jobs() if job.graph == name]
            for job in jobs:
                if job.active:
                    raise UsageError(
                        f"Task {job.id} uses graph {name}; wait for it, or cancel it.",
                        code=ErrorCode.CONFLICT,
                    )
            space.delete_graph(name)
            for job in jobs:
                job.spare = True  # Vermeer has no call that deletes a task's values.
        return {"errcode": 0, "message": "deleted ok", "deleted": "ok"}

    @routes.get("/<name>/edges")
    def edges(name: str) -> Reply:
        graph, query = space.entry(name).ready(), read_query(_EdgesQuery)
        vertex = find_vertex(graph, query.vertex_id)
        reply: Reply = {"errcode": 0, "in_edges": [], "out_edges": []}
        if query.direction != "in":
            reply["out_edges"] = graph.ids.take(graph.target[graph.source == vertex]).to_pylist()
        if query.direction != "out":
            rows = np.flatnonzero(graph.target == vertex)
            reply["in_edges"] = graph.ids.take(graph.source[rows]).to_pylist()
            if graph.edge_attributes:
                reply["in_edge_property"] = _properties(graph.edge_attributes, rows)
        return reply

    @routes.post("/<name>/vertices")
    def vertices(name: str) -> Reply:
        graph, wanted = space.entry(name).ready(), read_body(_VerticesBody).vertices
        hits = pc.indices_nonzero(pc.is_in(graph.ids, pa.array(wanted, TEXT)))
        known = dict(zip(graph.ids.take(hits).to_pylist(), hits.to_pylist(), strict=True))
        rows = [known[id_] if id_ in known else find_vertex(graph, id_) for id_ in wanted]
        found = zip(wanted, _properties(graph.attributes, rows), strict=True)
        return {"errcode": 0, "vertices": [{"id": id_, "property": own} for id_, own in found]}

    return routes


def _properties(attributes: dict[str, pa.Array], rows: Any) -> list[dict[str, str]]:
    """Return each row's properties as text, without those that it lacks."""
    texts = {name: as_text(values.take(rows)).to_pylist() for name, values in attributes.items()}
    return [
        {name: column[i] for name, column in texts.items() if column[i] is not None}
        for i in range(len(rows))
    ]
