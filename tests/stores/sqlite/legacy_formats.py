"""Fixtures of state files in legacy formats, and the graphs from which they were produced."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.support.sample_graphs import HOME_IDS, SAMPLE_EDGES, WORK_IDS, make_clique_pairs

# The star's ids sort first, which moves the bridges past the first block of the table `crossings`.
STAR_EDGES = [("Concepts/a", f"Concepts/a{index}") for index in range(256)]
# The fixture of format 2 has two runs. The first read the star and the cliques `WORK_IDS` and
# `HOME_IDS`.
FORMAT_2_EDGES = [*STAR_EDGES, *SAMPLE_EDGES, ("Concepts/a", "Tools/oven")]
NAME_BY_ID = {"Tools/go": "Go", "Tools/grpc": "GO-grpc", "Tools/oven": "Öfen", "Tools/sqlc": None}

# The fixture of format 3 has two runs. The first read an edge from `ERASED_ID` in place of the last
# two of these edges, so the second left an unused vertex number.
ERASED_ID = "Concepts/diagnosis"
FORMAT_3_EDGES = [
    {"_from": u, "_to": v, "weight": 1 + i % 4 / 8, "relation": ("USES", "LIKES", None)[i % 3]}
    | {"last_seen": f"2026-03-{1 + i % 28:02}T10:00:{i:02}Z"}
    for i, (u, v) in enumerate(
        [
            *make_clique_pairs(WORK_IDS),
            *make_clique_pairs(HOME_IDS),
            (WORK_IDS[0], HOME_IDS[0]),
            (HOME_IDS[1],) * 2,
        ]
    )
]
FORMAT_3_SETTINGS = {
    "half_life": 30,
    "as_of": "2026-04-01",
    "tenant_attribute": "owner",
    "stages": "degree,pagerank",
}

# The compressed fixtures have three runs on `make_owned_graph`. Every id, name and context of a
# scope contains that scope's marker, so a search for the marker finds all of its data.
OWNER_BY_MARKER = {
    "apple": ("acme", "ann"),
    "birch": ("acme", "bob"),
    "cedar": ("globex", "ann"),
    "dogwood": (None, None),
}
# All its edges lead to another scope, so the legacy releases put its name in a topic label there.
CROSS_SCOPE_VERTEX = "Tools/birch-crossing"
FORMAT_4_SETTINGS = {"half_life": 30, "as_of": "2026-04-01", "stages": "degree,pagerank"}
_TOPICS_BY_RUN = ("abx", "abcx", "abc")


def make_owned_graph(run_index, *, has_owners=True):
    """Return the edges and the vertices of the run `run_index`, which is 0, 1 or 2.

    In each scope, run 1 adds the topic `c` and a bridge. Run 2 moves `b3` to the topic `a`, and
    deletes the topic `x`. Without `has_owners`, no document has an owner attribute.
    """
    edges = []
    vertices = {}
    for marker, (tenant, user) in OWNER_BY_MARKER.items():
        owner = {"tenant_id": tenant, "user_id": user} if has_owners and tenant else {}
        members = {topic: [f"Concepts/{marker}-{topic}{i}" for i in range(4)] for topic in "abcx"}
        pairs = []
        if marker == "apple":
            pairs += [(CROSS_SCOPE_VERTEX, member) for member in members["a"]] * 2
        if run_index == 2:
            members["a"].append(members["b"].pop())
        pairs += [
            pair
            for topic in _TOPICS_BY_RUN[run_index]
            for pair in make_clique_pairs(members[topic])
        ]
        if run_index > 0:
            pairs.append((members["a"][0], members["b"][0]))
        vertex_ids = {vertex_id for pair in pairs for vertex_id in pair} - {CROSS_SCOPE_VERTEX}
        vertices |= dict.fromkeys(sorted(vertex_ids), owner)
        if marker == "birch":
            vertices[CROSS_SCOPE_VERTEX] = owner
        edges += [
            {
                "_from": u,
                "_to": v,
                "relation": "USES",
                "context_nuance": f"{marker} context {i}",
                "weight": 1 + i % 3,
                "last_seen": f"2026-03-{10 + i % 9 + run_index}T10:00:00Z",
                **owner,
            }
            for i, (u, v) in enumerate(pairs)
        ]
    return edges, vertices


def make_vertex_documents(edges, **attributes):
    """Return a document for each endpoint of `edges`, with `attributes` and its `NAME_BY_ID`."""
    documents = {}
    for item in edges:
        for vertex_id in (item["_from"], item["_to"]) if isinstance(item, dict) else item:
            name = {"name": NAME_BY_ID[vertex_id]} if vertex_id in NAME_BY_ID else {}
            documents[vertex_id] = name | attributes
    return documents


def restore_legacy_state(state_path, version):
    """Create the state file `state_path` from the fixture `version`, and return its path."""
    with closing(sqlite3.connect(state_path)) as db:
        if str(version).startswith("4"):  # That release left no data in a page's unused space.
            db.execute("PRAGMA secure_delete = ON")
        db.executescript(_read_fixture(f"format{version}.sql"))
    return state_path


def read_recorded_output(version):
    """Return the query responses and exports of the release that wrote the fixture `version`."""
    return json.loads(_read_fixture(f"format{version}.json"))


def dump_database(state_path):
    """Return the SQL statements that recreate the database `state_path`."""
    with closing(sqlite3.connect(state_path)) as db:
        return list(db.iterdump())


def _read_fixture(file_name):
    """Return the text of `file_name` in this directory, or else of its gzipped variant."""
    path = Path(__file__).with_name(file_name)
    data = path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes())
    return data.decode()
